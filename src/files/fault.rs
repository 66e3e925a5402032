//! What a script's failure means: the word that `fail` printed, and what the host's tools said.

use crate::api::files::{TEXT_LIMIT, show_path};
use crate::api::text::excerpt;
use crate::api::{Blob, Code, Error};

/// What a script said on stderr.
pub struct Said {
    /// The word, and the number of the path that it is about.
    fault: Option<(String, usize)>,
    pub tools: String,
}

impl Said {
    pub fn parse(stderr: &[u8]) -> Self {
        let (mut fault, mut tools) = (None, Vec::new());
        for line in stderr.split_inclusive(|byte| *byte == b'\n') {
            let marked =
                str::from_utf8(line).ok().and_then(|line| line.strip_prefix('!')?.trim().split_once(' '));
            match marked.and_then(|(word, number)| Some((word.to_owned(), number.parse().ok()?))) {
                Some(found) => fault = Some(found),
                // bash says this as it starts, whatever it is to run.
                None if memchr::memmem::find(line, b"warning: setlocale").is_some() => {}
                None => tools.extend_from_slice(line),
            }
        }
        Self { fault, tools: excerpt(&tools) }
    }

    pub fn has_fault(&self) -> bool {
        self.fault.is_some()
    }

    /// `paths` are those of the request, in order.
    pub fn into_error(self, target: &str, paths: &[Blob]) -> Error {
        let (word, number) = self.fault.unwrap_or_default();
        let path = paths.get(number.saturating_sub(1)).map_or_default(|path| show_path(path));
        let path = format!("{path} on {target}");
        let said = if self.tools.is_empty() { String::new() } else { format!(": {}", self.tools) };
        let refused = said.contains("Permission denied") || said.contains("Operation not permitted");
        let sudo = "change its permissions, or use sudo (--sudo on read, write and edit)";
        let (code, message, hint) = match word.as_str() {
            "missing" | "io" if refused => {
                (Code::Denied, format!("permission denied for {path}{said}"), sudo)
            }
            "missing" => (
                Code::NotFound,
                format!("there is no {path}"),
                "read its folder to list what is there, or find it by name",
            ),
            "parent" => (
                Code::NotFound,
                format!("the folder for {path} does not exist"),
                "create it first, with `mkdir -p`",
            ),
            "folder" => (Code::InvalidArgument, format!("{path} is a folder"), "name a file in it"),
            "tree" => {
                (Code::InvalidArgument, format!("{path} is a folder"), "add -r to copy all that is in it")
            }
            "notfolder" => {
                (Code::InvalidArgument, format!("{path} is not a folder"), "choose another destination")
            }
            "clash" => (
                Code::InvalidArgument,
                format!("something in {path} is a folder on one side and not on the other{said}"),
                "nothing was copied; move it out of the way, or choose another destination",
            ),
            "special" => (
                Code::InvalidArgument,
                format!("{path} is a FIFO, a socket or a device, not a file"),
                "run a command, such as cat or dd, to use it",
            ),
            "unreadable" => (Code::Denied, format!("permission denied to read {path}"), sudo),
            "unwritable" => (Code::Denied, format!("permission denied to write {path}"), sudo),
            "large" => return too_large(&path, None),
            "stale" => return stale(&path),
            "damaged" => (
                Code::Io,
                format!("what arrived for {path} does not match what was sent{said}"),
                "nothing was changed; try again, once nothing is writing to the source",
            ),
            "torn" => (
                Code::Io,
                format!("{path} had to be written in place, and that failed part of the way{said}"),
                "free some space, then copy the new content over it",
            ),
            "partly" => (
                Code::Io,
                format!("only part of the tree could be moved into {path}{said}"),
                "remove the cause and copy it again",
            ),
            _ if said.contains("as we read it") => (
                Code::StaleFile,
                format!("{path} changed while it was being copied{said}"),
                "copy it again once nothing is writing to it",
            ),
            _ => (
                Code::Io,
                format!("the operation on {path} failed{said}"),
                "check the path, the free space and the permissions on the host",
            ),
        };
        Error::new(code, message).hint(hint)
    }
}

pub fn stale(path: &str) -> Error {
    Error::new(Code::StaleFile, format!("{path} has changed since it was read"))
        .hint("nothing was written; read it again, and make the change on what is there now")
}

/// `limit` is in bytes, and none is the usual one.
pub fn too_large(path: &str, limit: Option<u64>) -> Error {
    let limit = match limit.unwrap_or(TEXT_LIMIT) {
        bytes if bytes % (1 << 20) == 0 => format!("{} MiB", bytes >> 20),
        bytes => format!("{bytes} bytes"),
    };
    Error::new(Code::TooLarge, format!("{path} is larger than {limit}"))
        .hint("copy it with `towline get`, or read a range of its lines")
}
