//! Turns what `find.sh` prints into exact matches. Bytes in, no I/O.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use regex::bytes::Regex;

use super::ignored::Ignored;
use super::pattern::bad_pattern;
use crate::api::files::{Find, Found, Match};
use crate::api::text::spell;
use crate::api::{Error, Result};

/// How much of a line, a path or a file of rules is looked at.
const LONGEST_FIELD: usize = 8 << 20;
/// How much the host may send before the search ends as truncated.
const MOST_SIFTED: u64 = 256 << 20;
/// How much of a matching line is kept.
const WIDTH: usize = 400;

/// What the next field is.
enum Field {
    Kind,
    RulesPath,
    Rules(PathBuf),
    Path,
    Line(Option<Vec<u8>>),
}

pub struct Sifter {
    /// The path as the caller gave it.
    given: Vec<u8>,
    is_folder: bool,
    name: Option<GlobMatcher>,
    grep: Option<Regex>,
    limit: usize,
    ignored: Ignored,
    next: Field,
    field: Vec<u8>,
    sifted: u64,
    matches: BTreeSet<Match>,
    truncated: bool,
    unreadable: bool,
}

impl Sifter {
    pub fn new(op: &Find) -> Result<Self> {
        let name = op.name.as_deref().map(|glob| {
            let built = GlobBuilder::new(glob.trim_start_matches("./")).literal_separator(true).build();
            built.map(|glob| glob.compile_matcher()).map_err(|cause| {
                Error::invalid(cause.to_string()).hint("a name is a glob, such as '*.rs' or 'src/**/*.{c,h}'")
            })
        });
        Ok(Self {
            given: op.path.clone().unwrap_or_default().0,
            is_folder: true,
            name: name.transpose()?,
            grep: op.grep.as_deref().map(Regex::new).transpose().map_err(bad_pattern)?,
            limit: op.limit.clamp(1, Find::MOST),
            ignored: Ignored::default(),
            next: Field::Kind,
            field: Vec::new(),
            sifted: 0,
            matches: BTreeSet::new(),
            truncated: false,
            unreadable: false,
        })
    }

    /// Whether more input would be of no use.
    pub fn is_full(&self) -> bool {
        self.matches.len() > self.limit || self.sifted > MOST_SIFTED
    }

    pub fn push(&mut self, mut bytes: &[u8]) {
        self.sifted += bytes.len() as u64;
        while !bytes.is_empty() && self.matches.len() <= self.limit {
            let end = memchr::memchr(
                if matches!(self.next, Field::Kind | Field::Line(_)) { b'\n' } else { 0 },
                bytes,
            );
            let part = &bytes[..end.unwrap_or(bytes.len())];
            let room = LONGEST_FIELD - self.field.len();
            self.truncated |= part.len() > room;
            self.field.extend_from_slice(&part[..part.len().min(room)]);
            let Some(end) = end else { return };
            bytes = &bytes[end + 1..];
            let field = std::mem::take(&mut self.field);
            self.take(&field);
        }
    }

    pub fn finish(self) -> Found {
        let truncated = self.truncated || self.is_full();
        let matches = self.matches.into_iter().take(self.limit).collect();
        Found { matches, truncated, unreadable: self.unreadable }
    }

    fn take(&mut self, field: &[u8]) {
        self.next = match std::mem::replace(&mut self.next, Field::Path) {
            Field::Kind => {
                self.is_folder = field == b"folder";
                Field::RulesPath
            }
            Field::RulesPath if field.is_empty() => Field::Path,
            Field::RulesPath => Field::Rules(OsStr::from_bytes(field).into()),
            Field::Rules(path) => {
                self.ignored.learn(&path, field);
                Field::RulesPath
            }
            Field::Path if field.is_empty() => {
                self.unreadable = true;
                Field::Path
            }
            Field::Path if self.grep.is_some() => Field::Line(self.wanted(field)),
            Field::Path => {
                let found =
                    self.wanted(field).map(|path| Match { path: path.into(), line: None, text: None });
                self.matches.extend(found);
                Field::Path
            }
            Field::Line(path) => {
                let found = path.and_then(|path| self.matching(path, field));
                self.matches.extend(found);
                Field::Path
            }
        };
    }

    /// The path as the caller would write it, unless it is not wanted.
    fn wanted(&self, mut field: &[u8]) -> Option<Vec<u8>> {
        // Where a file turns out to be binary after a match, rg says so in a line among the results.
        while let Some(at) = memchr::memmem::find(field, b"byte around offset ") {
            field = &field[at + memchr::memchr(b'\n', &field[at..])? + 1..];
        }
        let parts = Path::new(OsStr::from_bytes(field)).components();
        let below: PathBuf = parts.filter(|part| matches!(part, Component::Normal(_))).collect();
        let name = Path::new(below.file_name()?);
        let named =
            |glob: &GlobMatcher| glob.is_match(if glob.glob().glob().contains('/') { &below } else { name });
        if !self.name.as_ref().is_none_or(named) || self.ignored.covers(&below) {
            return None;
        }
        let below = below.as_os_str().as_bytes();
        Some(match &self.given[..] {
            _ if !self.is_folder => self.given.clone(),
            // Without the dot, it would be read back as a home folder.
            b"" | b"." if below.starts_with(b"~") => [b"./", below].concat(),
            b"" | b"." => below.into(),
            [.., b'/'] => [&self.given, below].concat(),
            folder => [folder, b"/", below].concat(),
        })
    }

    fn matching(&self, path: Vec<u8>, field: &[u8]) -> Option<Match> {
        let (number, line) = field.split_at(memchr::memchr(b':', field)?);
        let number: u64 = str::from_utf8(number).ok()?.parse().ok()?;
        let line = line[1..].trim_suffix(b"\r");
        let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| number == 1).unwrap_or(line);
        let at = self.grep.as_ref()?.find(line)?.start();
        Some(Match { path: path.into(), line: Some(number), text: Some(around(line, at)) })
    }
}

fn around(line: &[u8], at: usize) -> String {
    let boundary = |at: usize| {
        let inside = |index: &usize| line.get(*index).is_some_and(|byte| byte & 0xc0 == 0x80);
        (at..at + 4).find(|index| !inside(index)).unwrap_or(at)
    };
    let start = at.saturating_sub(WIDTH / 4).min(line.len().saturating_sub(WIDTH));
    let (start, end) =
        (if start > 0 { boundary(start) } else { 0 }, boundary((start + WIDTH).min(line.len())));
    let dots = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", dots(start > 0), spell(&line[start..end]), dots(end < line.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_matches_come_however_the_input_is_split() {
        let printed: &[u8] =
            b"folder\n/r/src\0\0/r/.git\0\0/r/.gitignore\0*.log\n\0./.gitignore\0!kept.log\r\n\0\0\
            ./b:1\n.c\x007:int x;\r\n./a.log\x001:int\n./kept.log\x002:int\n./c\x003:print\n";
        let op = Find { path: Some("src".into()), grep: Some(r"\bint\b".into()), ..Find::new("dev") };
        for split in 0..printed.len() {
            let mut sifter = Sifter::new(&op).unwrap();
            sifter.push(&printed[..split]);
            sifter.push(&printed[split..]);
            let shown: Vec<String> = sifter.finish().matches.iter().map(Match::to_string).collect();
            assert_eq!(shown, [r"src/b:1\n.c:7:int x;", "src/kept.log:2:int"]);
        }
    }

    #[test]
    fn a_long_line_is_cut_around_the_match_and_between_characters() {
        let line = format!("{0}needle{0}", "日".repeat(1000));
        let text = around(line.as_bytes(), 3000);
        assert!(
            text.starts_with("…日") && text.contains("needle") && text.ends_with("日…") && text.len() < 420
        );
    }
}
