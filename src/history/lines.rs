//! Whole lines out of a stream that comes in pieces, and the lines that match a pattern. No I/O is done here.

use memchr::{memchr, memchr_iter, memrchr};
use regex::bytes::{Regex, RegexBuilder};

use crate::api::{Error, Result};

/// A longer line is taken in parts, cut at a space where there is one.
const LONGEST_LINE: usize = 1 << 20;

/// Holds back the line that has not ended.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
    /// The number of that line.
    number: u64,
}

impl Lines {
    /// `number` is the line that the first of `bytes` belongs to. `each` gets one or more whole lines at a
    /// time, and the number of the first.
    pub fn push(&mut self, mut number: u64, mut bytes: &[u8], mut each: impl FnMut(u64, &[u8])) {
        if !self.partial.is_empty()
            && let Some(end) = memchr(b'\n', bytes)
        {
            self.partial.extend_from_slice(&bytes[..=end]);
            self.flush(&mut each);
            (number, bytes) = (number + 1, &bytes[end + 1..]);
        }
        let (whole, rest) = bytes.split_at(memrchr(b'\n', bytes).map_or(0, |end| end + 1));
        if !whole.is_empty() {
            each(number, whole);
        }
        self.number = number + memchr_iter(b'\n', whole).count() as u64;
        self.partial.extend_from_slice(rest);
        if self.partial.len() >= LONGEST_LINE {
            let space = self.partial.iter().rev().take(LONGEST_LINE / 2).position(u8::is_ascii_whitespace);
            let rest = self.partial.split_off(self.partial.len() - space.unwrap_or(0));
            each(self.number, &std::mem::replace(&mut self.partial, rest));
        }
    }

    pub fn partial(&self) -> &[u8] {
        &self.partial
    }

    /// Gives up the line that has not ended, if there is one.
    pub fn flush(&mut self, mut each: impl FnMut(u64, &[u8])) {
        if !self.partial.is_empty() {
            each(self.number, &self.partial);
            self.partial.clear();
        }
    }
}

/// A pattern that is matched against one line at a time, without its line end.
#[derive(Clone)]
pub struct Pattern {
    regex: Regex,
    /// Searching many lines at once finds every line that matches, and perhaps more.
    in_bulk: bool,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self> {
        Self::build(pattern, false)
    }

    /// Matches `text` itself, in any case.
    pub fn literal(text: &str) -> Result<Self> {
        Self::build(&regex::escape(text), true)
    }

    fn build(pattern: &str, any_case: bool) -> Result<Self> {
        let built = RegexBuilder::new(pattern).multi_line(true).crlf(true).case_insensitive(any_case).build();
        let regex = built.map_err(|cause| {
            Error::invalid(format!("that is not a usable pattern: {cause}")).hint(
                r"patterns are regular expressions: put \ before ( ) [ { . * + ? or | to mean it literally",
            )
        })?;
        // These anchor to the ends of the text rather than of a line, or may turn that on.
        let anchored = pattern.contains(r"\A")
            || pattern.contains(r"\z")
            || pattern.contains("(?") && pattern.contains('-');
        Ok(Self { regex, in_bulk: !anchored })
    }

    /// Whether it is anywhere in `text`, lines aside.
    pub fn is_in(&self, text: &[u8]) -> bool {
        self.regex.is_match(text)
    }

    /// The lines of `text` that match, each with its line end and its offset.
    pub fn lines<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let (mut at, mut in_bulk) = (0, self.in_bulk);
        std::iter::from_fn(move || {
            while at < text.len() {
                let mut start = at;
                let mut found_end = None;
                if in_bulk {
                    let found = self.regex.find_at(text, at)?;
                    start += memrchr(b'\n', &text[at..found.start()]).map_or(0, |end| end + 1);
                    found_end = Some(found.end());
                }
                at = memchr(b'\n', &text[start..]).map_or(text.len(), |end| start + end + 1);
                let line = &text[start..at];
                let bare = line.trim_suffix(b"\n").trim_suffix(b"\r");
                // A pattern that runs over line ends would search the same text again for every line.
                in_bulk = found_end.is_some_and(|end| end <= start + bare.len());
                if !line.is_empty() && (in_bulk || self.regex.is_match(bare)) {
                    return Some((start, line));
                }
            }
            None
        })
    }

    /// The first line of `text` that matches, or the part of a long one around the match.
    pub fn excerpt(&self, text: &[u8]) -> Option<String> {
        const REACH: usize = 200;
        let line = self.lines(text).next()?.1;
        let from = self.regex.find(line).map_or(0, |found| found.start().saturating_sub(REACH));
        Some(
            String::from_utf8_lossy(line[from..line.len().min(from + 3 * REACH)].trim_ascii_end())
                .into_owned(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_sees_one_line_at_a_time() {
        let matching = |pattern| {
            let pattern = Pattern::new(pattern).unwrap();
            pattern.lines(b"ab\r\n\nb a\nb\n").map(|(offset, _)| offset).collect::<Vec<_>>()
        };
        assert_eq!(matching("b$"), [0, 9]);
        assert_eq!(matching("^$"), [4]);
        assert_eq!(matching(r"\Ab"), [5, 9]);
        assert_eq!(matching(r"a\sb"), [0; 0]);
        assert_eq!(matching("b[^x]*a"), [5]);
        assert_eq!(matching(""), [0, 4, 5, 9]);
    }

    #[test]
    fn an_endless_line_is_taken_in_parts_between_words() {
        let (mut lines, mut parts) = (Lines::default(), 0);
        for _ in 0..40 {
            lines.push(1, &b"rd wo".repeat(20_000), |_, part| parts += usize::from(part.ends_with(b"word ")));
        }
        assert_eq!(parts, 3);
        assert!(lines.partial().len() < LONGEST_LINE);
    }
}
