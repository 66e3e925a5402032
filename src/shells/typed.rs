//! The lines that we type into a shell. They hold printable ASCII only, so that no line editor,
//! history expansion or terminal driver can change them, and commands stay readable in them.

use std::fmt::Write;

use super::marker::Dialect;
use crate::api::Size;
use crate::api::text::{printable, quote_path};
use crate::run::script::code_lines;

/// A terminal that edits lines itself takes 1024 bytes on macOS, and so does busybox's editor.
const LONGEST_PLAIN_LINE: usize = 1000;
/// Past this, a line editor is slower than the second round trip of a long line.
const LONGEST_EDITED_LINE: usize = 4000;
/// How much of a script is shown on the screen in place of what was typed, counted once it is escaped.
const SHOWN: usize = 480;
/// A line editor's last words are hidden with the echo. This stands in for them, and clears the row.
const EDITOR_OFF: &str = "\x1b[?2004l\x1b[?1l\x1b>\x1b[K";

/// A line to type, and what follows it.
#[derive(Debug)]
pub struct Typed {
    pub keys: Vec<u8>,
    /// A line to send once the shell asks for it.
    pub long_line: Option<Vec<u8>>,
    /// What the screen shows in place of the line's echo.
    pub shown: String,
}

/// Where a line is typed.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub size: Size,
    /// The cursor's column.
    pub column: usize,
    /// tmux draws a screen of its own, from which the shell has to erase the echo.
    pub tmux: bool,
    /// A gateway reads commands from their echo.
    pub audited: bool,
    /// The line editor takes marked pastes, in which no key is bound to anything.
    pub pastes: bool,
}

/// Whether a script may be seen on the terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Echo {
    Shown,
    Secret,
}

/// Gives a shell its hooks, after moving it to `cwd`. The typed part is valid in fish and tcsh too,
/// where it starts a POSIX shell instead, and has to be typed again.
pub fn hooks(cwd: Option<&str>, place: Place) -> Typed {
    // No marker is spelled out, since a theme may print the line with its escapes interpreted.
    const POSIX: &str = "command -v bash >/dev/null && exec bash; exec sh";
    const LOAD: &str = r#"_tl_t=$(\stty -g); \stty -icanon -echo; \printf "\033]%s;L\007" 6973; _tl_c=$(\head -n 1); \stty "$_tl_t"; \eval "$(\printf %b "$_tl_c")""#;
    let (line, erase) = with_eraser(place, 0, |erase| {
        format!(
            r#" test '\\' = "\\" && exec sh -c 'printf "{erase}\033]%s;F\007" 6973; {POSIX}'; eval '{LOAD}'"#
        )
    });
    let mut script = format!("\\printf '{erase}'\n").into_bytes();
    if place.tmux {
        // The user's own tmux commands must not reach our server.
        script.extend(b"\\unset TMUX TMUX_PANE\n");
    }
    if place.audited {
        // A gateway does not pass the shell's exit status on.
        script.extend(b"\\trap '_tl_m \"X;$$;$?\"' EXIT\n");
    }
    if let Some(cwd) = cwd {
        let fail = br" 2>/dev/null || \printf '\033]6973;C\007'";
        script.extend([&b"\\cd -- "[..], &quote_path(cwd.as_bytes()), fail, b"\n"].concat());
    }
    for line in code_lines(include_str!("hooks.sh")) {
        script.extend([line.as_bytes(), b"\n"].concat());
    }
    Typed {
        keys: keys(&line, Place { pastes: false, ..place }),
        long_line: Some((escape(&script) + "\r").into_bytes()),
        shown: format!("\r{EDITOR_OFF}"),
    }
}

/// Whether a screen ends in the echo of a line of ours that asks for a long one, so that the shell still
/// waits for that. An empty line ends the wait, and runs no script.
pub fn awaits_long_line(screen: &str) -> bool {
    let text: String = screen.split_whitespace().collect();
    let after_run =
        text.rsplit_once(r"_tl_l-echo&&\test").and_then(|(_, it)| it.split_once("{_tl_e;}2>/dev/null"));
    text.ends_with(r#"%b"$_tl_c")"'"#) || matches!(after_run, Some((_, "" | ";}")))
}

/// Runs `script` in the shell itself, between markers that carry `nonce`.
pub fn run(script: &[u8], nonce: &str, last_status: u8, echo: Echo, dialect: Dialect, place: Place) -> Typed {
    let shown = if echo == Echo::Shown { summary(script) } else { String::new() };
    // Our own commands come between two runs, and would otherwise hide the first one's status.
    let escaped = match last_status != 0 && memchr::memmem::find(script, b"$?").is_some() {
        true => format!("(exit {last_status}) && :; {}", escape(script)),
        false => escape(script),
    };
    // Each shell has its own way to carry on to the end marker after a syntax error.
    let rest = match dialect {
        Dialect::Bash => r#"&& \eval "$_tl_c"; { _tl_e; } 2>/dev/null"#,
        Dialect::Zsh => r#"&& { \eval "$_tl_c"; } always { { _tl_e; } 2>/dev/null; }"#,
        Dialect::Posix => r#"&& \command eval "$_tl_c"; { _tl_e; } 2>/dev/null"#,
    };
    let summary = escape(shown.as_bytes());
    let line = |load: &str, script: &str| {
        let build = |erase: &str| match place.tmux {
            true => {
                let tidy = quote(&format!(r"{erase}{summary}\n"));
                format!(" {load}_tl_b {nonce} {script} {tidy} {rest}")
            }
            false => format!(" {load}_tl_b {nonce} {script} {rest}"),
        };
        with_eraser(place, place.column, build).0
    };
    let longest = match dialect {
        Dialect::Posix => LONGEST_PLAIN_LINE,
        _ => LONGEST_EDITED_LINE,
    };
    // An echo that has scrolled off the screen cannot be erased.
    let room = usize::from(place.size.columns) * usize::from(place.size.rows.saturating_sub(2));
    let longest = if place.tmux { longest.min(room) } else { longest };
    let short = (echo == Echo::Shown && escaped.len() < longest).then(|| line("", &quote(&escaped)));
    let (line, long_line) = match short.filter(|line| line.len() <= longest) {
        Some(line) => (line, None),
        None => {
            let mode = if place.audited && echo == Echo::Shown { "echo" } else { "-echo" };
            // If the link breaks half way, the next Enter ends the line, and what has come must not run.
            let load = format!(r#"_tl_l {mode} && \test "${{#_tl_c}}" = {} && "#, escaped.len());
            (line(&load, r#""$_tl_c""#), Some((escaped + "\r").into_bytes()))
        }
    };
    let shown = format!("{EDITOR_OFF}{}\r\n", shown.replace('\n', "\r\n"));
    Typed { keys: keys(&line, place), long_line, shown }
}

/// Builds a line around a `printf` format that erases that very line's echo, back to `column`.
fn with_eraser(place: Place, column: usize, build: impl Fn(&str) -> String) -> (String, String) {
    if !place.tmux {
        return (build(""), String::new());
    }
    // Erasing from the very corner would make tmux keep the screen in its history, hence the space.
    let eraser = |rows: usize| format!(r"\033[{rows:04}A\033[{}G\033[K \033[J\b", column + 1);
    let columns = usize::from(place.size.columns.max(1));
    let end = place.column + build(&eraser(0)).len();
    let erase = eraser(end / columns + 1);
    // Shells differ on whether a line that ends in the last column takes another row.
    (build(&erase) + if end.is_multiple_of(columns) { " " } else { "" }, erase)
}

fn keys(line: &str, place: Place) -> Vec<u8> {
    let (open, close) = if place.pastes { ("\x1b[200~", "\x1b[201~") } else { ("", "") };
    // Ctrl-U, so that nothing left on the line can run. On an empty line it would ring the bell.
    format!("{open} {close}\x15{open}{line}{close}\r").into_bytes()
}

/// What `printf %b` turns back into `bytes`.
fn escape(bytes: &[u8]) -> String {
    let mut escaped = String::with_capacity(bytes.len());
    for &byte in bytes {
        match byte {
            b'\\' => escaped.push_str(r"\\"),
            b'\n' => escaped.push_str(r"\n"),
            b'\t' => escaped.push_str(r"\t"),
            b' '..=b'~' => escaped.push(byte.into()),
            _ => write!(escaped, r"\0{byte:03o}").expect("writing to a string cannot fail"),
        }
    }
    escaped
}

/// One word. Unlike `text::quote` it never writes two quotes in a row, which zsh's `rc_quotes` reads as one.
fn quote(text: &str) -> String {
    let quoted = |part: &str| if part.is_empty() { String::new() } else { format!("'{part}'") };
    match text {
        "" => "\"\"".into(),
        _ => text.split('\'').map(quoted).collect::<Vec<_>>().join(r"\'"),
    }
}

fn summary(script: &[u8]) -> String {
    let text = String::from_utf8_lossy(&script[..script.len().min(2 * SHOWN)]);
    let text = printable(text.trim_end());
    let mut length = 0;
    let mut too_long = |(_, c): &(usize, char)| {
        length += match c {
            '\'' => 4,
            '\\' | '\n' | '\t' => 2,
            ' '..='~' => 1,
            _ => 5 * c.len_utf8(),
        };
        length > SHOWN
    };
    match text.char_indices().find(&mut too_long) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place =
        Place { size: Size { columns: 80, rows: 24 }, column: 2, tmux: true, audited: false, pastes: false };

    #[test]
    fn any_script_is_typed_as_one_short_printable_line() {
        let every_byte: Vec<u8> = (1..=255).collect();
        for script in [&every_byte[..], &every_byte.repeat(400), &[b'\''; 600], b""] {
            let Typed { keys, long_line, .. } = run(script, "n", 0, Echo::Shown, Dialect::Posix, PLACE);
            let line = &keys[2..];
            assert!(line.len() <= LONGEST_PLAIN_LINE + 1);
            for line in [Some(line), long_line.as_deref()].into_iter().flatten() {
                let (enter, text) = line.split_last().unwrap();
                assert!(*enter == b'\r' && text.iter().all(|byte| (b' '..=b'~').contains(byte)));
            }
        }
    }

    #[test]
    fn a_secret_is_neither_typed_at_the_prompt_nor_shown() {
        let typed =
            run(b"export A=hunter2", "n", 0, Echo::Secret, Dialect::Bash, Place { audited: true, ..PLACE });
        let keys = String::from_utf8(typed.keys).unwrap();
        assert!(keys.contains("-echo") && !keys.contains("hunter2") && !typed.shown.contains("hunter2"));
    }
}
