//! The scripts in `sh/`, made small: a warm shell reads them byte by byte, and a gateway logs them.
//!
//! Each becomes a function. Comments and indentation go, lines are joined, and of `functions.sh` only
//! what is used is sent. So a script keeps comments on lines of their own, and no quoted text runs
//! over a line's end.

use std::sync::LazyLock;

use memchr::memmem;

use crate::run::script::code_lines;

pub struct Script {
    /// Of its function.
    pub name: &'static str,
    /// Defines that function, and all that it needs.
    pub library: String,
}

macro_rules! scripts {
    ($($name:ident = $file:literal,)*) => {
        $(pub static $name: LazyLock<Script> =
            LazyLock::new(|| assemble(stringify!($name), include_str!(concat!("sh/", $file))));)*

        #[cfg(test)]
        static ALL: &[&LazyLock<Script>] = &[$(&$name),*];
    };
}

scripts! {
    READ = "read.sh",
    READ_ALL = "read_all.sh",
    WRITE = "write.sh",
    WRITE_ALL = "write_all.sh",
    FIND = "find.sh",
    PUT_BEGIN = "put_begin.sh",
    PUT_RANGE = "put_range.sh",
    PUT_END = "put_end.sh",
    PUT_TREE = "put_tree.sh",
    DISCARD = "discard.sh",
    GET = "get.sh",
    GET_RANGE = "get_range.sh",
    GET_BLOCKS = "get_blocks.sh",
}

fn assemble(name: &'static str, source: &str) -> Script {
    let mut text = format!("{name}() {{ {} }};", compact(source));
    for paragraph in include_str!("sh/functions.sh").split("\n\n") {
        let function = compact(paragraph);
        let Some((name, _)) = function.split_once("()") else { continue };
        // `expect` calls `stamp` by a name that it is given.
        let called = |name: &str| memmem::find(text.as_bytes(), name.as_bytes()).is_some();
        if called(name) || (name == "stamp" && called("expect()")) {
            text.insert_str(0, &function);
        }
    }
    Script { name, library: compact(include_str!("sh/base.sh")) + &text }
}

fn compact(source: &str) -> String {
    let mut text = String::new();
    for line in code_lines(source) {
        let last = line.rsplit(' ').next().unwrap_or_default();
        let goes_on = matches!(last, "{" | "do" | "then" | "else" | "in" | "|" | "&&" | "||" | ";;");
        text.extend([line, if goes_on { " " } else { ";" }]);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_script_is_still_shell_once_it_is_one_line() {
        for Script { name: file, library: text } in ALL.iter().map(|script| &***script) {
            let checked = std::process::Command::new("sh").args(["-nc", text]).output().unwrap();
            assert!(checked.status.success(), "{file}: {}", String::from_utf8_lossy(&checked.stderr));
            assert!(!text.contains('\n') && text.len() < 3000, "{file} has {} bytes", text.len());
        }
    }
}
