//! Requests about remote files.
//!
//! A remote path is bytes. `~` is the remote home, and a relative path starts at the target's `cwd`.
//! A hash is opaque: it names one state of a whole file, and is good for `if_hash` only.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize, Serializer};

use super::history::LineRange;
use super::{Blob, RunId, op};

/// The largest file that can be edited, and the most that `read --json` returns.
pub const TEXT_LIMIT: u64 = 8 << 20;

/// How much of a file, or of a range of its lines, comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    /// All of it, as the call's stdout. The reply's `content` is empty.
    Stream,
    /// All of it in the reply, or `too_large` past this many bytes (at most [`TEXT_LIMIT`]).
    Whole(u64),
    /// As many whole lines as fit in this many bytes (at most [`TEXT_LIMIT`]), in the reply.
    /// A first line that is longer is cut between characters.
    Head(u64),
}

/// Reads a file's exact bytes, or lists a folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub target: String,
    pub path: Blob,
    pub lines: Option<LineRange>,
    pub amount: Amount,
    pub sudo: bool,
}
op!(Read, "files.read" => Contents);

impl Read {
    /// The whole file, in the reply.
    pub fn new(target: impl Into<String>, path: impl Into<Blob>) -> Self {
        let amount = Amount::Whole(TEXT_LIMIT);
        Self { target: target.into(), path: path.into(), lines: None, amount, sudo: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Contents {
    File(FileContents),
    Folder(Listing),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileContents {
    #[serde(serialize_with = "compactly")]
    pub content: Blob,
    /// Of the whole file, however little of it was read.
    pub hash: String,
    /// Of the whole file, in bytes.
    pub size: u64,
    /// Of the whole file. It is not counted for a part of a very large one.
    pub total_lines: Option<u64>,
    /// [`Amount::Head`] left out some of what was asked for.
    pub truncated: bool,
    /// Where to go on reading when `truncated`.
    pub next_line: Option<u64>,
}

/// A NUL is valid UTF-8, but takes six bytes in JSON, so binary content goes as base64 either way.
fn compactly<S: Serializer>(content: &Blob, serializer: S) -> Result<S::Ok, S::Error> {
    match content.contains(&0) {
        true => serializer.collect_map([("base64", BASE64_STANDARD.encode(content))]),
        false => content.serialize(serializer),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// Sorted by name, hidden ones too.
    pub entries: Vec<Entry>,
    /// The folder holds more than these.
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: Blob,
    pub kind: EntryKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntryKind {
    File,
    Folder,
    Link,
    /// A FIFO, a socket or a device.
    Other,
}

/// The name, safe to print, with `/` after a folder's and `@` after a link's.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = match self.kind {
            EntryKind::Folder => "/",
            EntryKind::Link => "@",
            EntryKind::File | EntryKind::Other => "",
        };
        write!(f, "{}{mark}", show_path(&self.name))
    }
}

/// A path on one line and safe to print.
pub fn show_path(path: &[u8]) -> String {
    super::text::printable(&super::text::spell(path)).replace('\n', "\\n")
}

/// Replaces or creates a file, and makes its parent folders. Mode, owner and links stay.
#[derive(Clone, Serialize, Deserialize)]
pub struct Write {
    pub target: String,
    pub path: Blob,
    /// None takes the content, of any size, from the call's input.
    pub content: Option<Blob>,
    /// Answer `stale_file` unless the file still has this hash.
    pub if_hash: Option<String>,
    pub sudo: bool,
}
op!(Write, "files.write" => Written);

impl Write {
    pub fn new(target: impl Into<String>, path: impl Into<Blob>, content: impl Into<Blob>) -> Self {
        let content = Some(content.into());
        Self { target: target.into(), path: path.into(), content, if_hash: None, sudo: false }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {
    pub id: RunId,
    pub hash: String,
    pub bytes: u64,
    /// There was no such file before.
    pub created: bool,
}

/// Replaces exact text in one or more files. Edits apply in order, each to the result of those
/// before it, and all are checked before any file is written.
///
/// Each file that has been written comes as an item. If the request fails after that, the error's
/// message also says which files were written and which were not.
#[derive(Clone, Serialize, Deserialize)]
pub struct Edit {
    pub target: String,
    pub edits: Vec<Replace>,
    pub sudo: bool,
}
op!(Edit, "files.edit" => Edited, Blob);

impl Edit {
    pub fn new(target: impl Into<String>, edits: impl IntoIterator<Item = Replace>) -> Self {
        Self { target: target.into(), edits: edits.into_iter().collect(), sudo: false }
    }
}

/// One edit. A line end in `old` matches LF and CRLF alike, and `new` takes the file's line ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct Replace {
    pub path: Blob,
    pub old: Blob,
    pub new: Blob,
    /// Replace every match. Otherwise more than one is `ambiguous_match`.
    pub all: bool,
    /// Answer `stale_file` unless the file had this hash before the request.
    pub if_hash: Option<String>,
}

impl Replace {
    pub fn new(path: impl Into<Blob>, old: impl Into<Blob>, new: impl Into<Blob>) -> Self {
        Self { path: path.into(), old: old.into(), new: new.into(), all: false, if_hash: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edited {
    pub id: RunId,
    /// One for each file, in the order in which they were first named.
    pub files: Vec<EditedFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EditedFile {
    pub path: Blob,
    pub replacements: u64,
    /// Of the file as it is now.
    pub hash: String,
    /// A unified diff, for display: bytes that are not UTF-8 are spelled `\xNN`. One that is very
    /// long is cut, and its last line says so.
    pub diff: String,
}

/// Searches below a folder, skipping `.git`, what git ignores and, for `grep`, binary files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Find {
    pub target: String,
    /// A folder or one file. None is the target's `cwd`.
    pub path: Option<Blob>,
    /// A glob for the file's name or, if it holds a `/`, for its path below `path`.
    pub name: Option<String>,
    /// A pattern in the `regex` crate's syntax, matched against each line. None lists files.
    pub grep: Option<String>,
    /// The most matches to return, up to [`Find::MOST`].
    pub limit: usize,
}
op!(Find, "files.find" => Found);

impl Find {
    pub const DEFAULT_LIMIT: usize = 1000;
    pub const MOST: usize = 20_000;

    pub fn new(target: impl Into<String>) -> Self {
        Self { target: target.into(), path: None, name: None, grep: None, limit: Self::DEFAULT_LIMIT }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Sorted by path and line.
    pub matches: Vec<Match>,
    /// The search stopped at a limit, so there may be more.
    pub truncated: bool,
    /// Some files or folders could not be read, so there may be more.
    #[serde(default)]
    pub unreadable: bool,
}

impl Found {
    pub(crate) const UNREADABLE: &str = "some files or folders could not be read, and were not searched";
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Match {
    /// It begins with the folder as that was given, so it can be passed to [`Read`].
    pub path: Blob,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The line, or of a long one the part around the match.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}

/// `path` or `path:line:text`, safe to print.
impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&show_path(&self.path))?;
        match (self.line, &self.text) {
            (Some(line), Some(text)) => write!(f, ":{line}:{}", super::text::printable(text)),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From this machine to the host.
    Put,
    /// From the host to this machine.
    Get,
}

/// Copies a file or a tree. Destinations are as with `cp`. Progress comes as items.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    pub target: String,
    pub direction: Direction,
    /// A relative path starts at the caller's working folder.
    pub local: Blob,
    pub remote: Blob,
    /// Copy a folder with all that is in it. Without this a folder is an error.
    pub recursive: bool,
    /// When given, every local path that is read or written must lie within one of these folders once
    /// links are followed, and outside `.git` and Towline's own folders; anything else is `denied`.
    /// An empty list denies everything.
    pub roots: Option<Vec<Blob>>,
}
op!(Transfer, "files.transfer" => Transferred, Progress);

impl Transfer {
    pub fn put(target: impl Into<String>, local: impl Into<Blob>, remote: impl Into<Blob>) -> Self {
        let (target, local, remote) = (target.into(), local.into(), remote.into());
        Self { target, direction: Direction::Put, local, remote, recursive: false, roots: None }
    }

    pub fn get(target: impl Into<String>, remote: impl Into<Blob>, local: impl Into<Blob>) -> Self {
        Self { direction: Direction::Get, ..Self::put(target, local, remote) }
    }
}

/// Bytes moved so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub done: u64,
    /// Unknown for a tree that comes from the host.
    pub total: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transferred {
    pub id: RunId,
    /// Where the copy is, with the source's name added if the destination was a folder.
    pub destination: Blob,
    /// How many files and links.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// How much of that an interrupted transfer had already moved.
    pub resumed_bytes: u64,
    /// How many FIFOs, sockets and devices in a tree were left out.
    pub skipped: u64,
    pub duration_ms: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_shown_on_one_line() {
        assert_eq!(show_path(b"a\nb\xff\x1b"), r"a\nb\xff\u{1b}");
    }
}
