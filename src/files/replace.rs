//! Finding and replacing exact text in a file's bytes. Nothing outside a match ever changes.
//!
//! Nothing is decoded, so any encoding survives. The one allowance is for line ends, which people
//! and models cannot see: LF in `old` matches LF or CRLF, and `new` takes the line ends that it finds.

use std::collections::HashMap;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem, memrchr};

use crate::api::files::{Replace, TEXT_LIMIT, show_path};
use crate::api::text::printable;
use crate::api::{Code, Error, Result};

/// How many places an `ambiguous_match` lists.
const PLACES_SHOWN: usize = 8;
/// How many lines a `no_match` shows, and how much of each.
const NEAR_LINES: usize = 12;
const NEAR_WIDTH: usize = 240;

/// The content after `edit`, and how many places changed.
pub fn apply(content: &[u8], edit: &Replace) -> Result<(Vec<u8>, u64)> {
    let path = show_path(&edit.path);
    if edit.old.is_empty() {
        return Err(Error::invalid(format!("the text to replace in {path} is empty"))
            .hint("give the text next to the place, or write the whole file"));
    }
    // Whoever types a CR has seen the real line ends, and may be setting out to change them.
    let exact = edit.old.contains(&b'\r') && memmem::find(content, &edit.old).is_some();
    let folded = (!exact).then(|| (fold(content), fold(&edit.old)));
    let (haystack, needle) = folded.as_ref().map_or((content, &*edit.old), |(text, old)| (text, old));

    let Some(first) = memmem::find(haystack, needle) else { return Err(no_match(haystack, needle, &path)) };
    if !edit.all && memmem::find(&haystack[first + 1..], needle).is_some() {
        return Err(ambiguous(haystack, needle, &path));
    }

    let new_lf = fold(&edit.new);
    let new_crlf = new_lf.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n"[..]);
    // CRs that `old` brought too are its writer's habit. Otherwise they are meant.
    let new_lf: &[u8] = if needle.len() < edit.old.len() { &new_lf } else { &edit.new };
    let mut unfold = Unfold { content, folded: 0, real: 0 };
    let mut line_ends = LineEnds { content, known: None };
    let (mut result, mut copied, mut count) = (Vec::with_capacity(content.len()), 0, 0);
    for at in memmem::find_iter(haystack, needle) {
        let (place, new): (Range<usize>, &[u8]) = if exact {
            (at..at + needle.len(), &edit.new)
        } else {
            let place = unfold.offset(at)..unfold.offset(at + needle.len());
            let new = if line_ends.is_crlf(place.start) { &new_crlf } else { new_lf };
            (place, new)
        };
        result.extend_from_slice(&content[copied..place.start]);
        if exact {
            result.extend_from_slice(new);
        } else {
            push_keeping_line_ends(&mut result, &content[place.clone()], new);
        }
        (copied, count) = (place.end, count + 1);
        if result.len() as u64 > TEXT_LIMIT {
            break;
        }
    }
    result.extend_from_slice(&content[copied..]);
    if result.len() as u64 > TEXT_LIMIT {
        let message = format!("the edit would make {path} larger than {} MiB", TEXT_LIMIT >> 20);
        return Err(Error::new(Code::TooLarge, message).hint("`get` it, change it here, and `put` it back"));
    }
    Ok((result, count))
}

/// `text` with each CRLF as LF.
fn fold(text: &[u8]) -> Vec<u8> {
    let (mut folded, mut copied) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, b"\r\n") {
        folded.extend_from_slice(&text[copied..at]);
        copied = at + 1;
    }
    folded.extend_from_slice(&text[copied..]);
    folded
}

/// Turns rising offsets in the folded content into real ones.
struct Unfold<'a> {
    content: &'a [u8],
    folded: usize,
    real: usize,
}

impl Unfold<'_> {
    fn offset(&mut self, folded: usize) -> usize {
        while self.folded < folded {
            self.real += if self.content[self.real..].starts_with(b"\r\n") { 2 } else { 1 };
            self.folded += 1;
        }
        self.real
    }
}

/// Says how the line at each of some rising offsets ends, reading no line twice.
struct LineEnds<'a> {
    content: &'a [u8],
    /// Where the last line that was asked about ends, and the answer.
    known: Option<(usize, bool)>,
}

impl LineEnds<'_> {
    /// An unfinished last line counts as ending like the one before it.
    fn is_crlf(&mut self, at: usize) -> bool {
        if let Some((_, crlf)) = self.known.filter(|(end, _)| at <= *end) {
            return crlf;
        }
        let ahead = memchr(b'\n', &self.content[at..]).map(|distance| at + distance);
        let end = ahead.or_else(|| memrchr(b'\n', self.content));
        let crlf = end.is_some_and(|end| self.content[..end].ends_with(b"\r"));
        self.known = Some((ahead.unwrap_or(usize::MAX), crlf));
        crlf
    }
}

/// Appends `new`, except that lines which it only repeats from the start and the end of `found` stay
/// as they were. In a file of mixed line ends, lines given as context then do not change.
fn push_keeping_line_ends(result: &mut Vec<u8>, found: &[u8], new: &[u8]) {
    fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
        text.split_inclusive(|byte| *byte == b'\n')
    }
    fn shared<'a>(pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> (usize, usize) {
        let same = pairs.take_while(|(found, new)| fold(found) == fold(new));
        same.fold((0, 0), |sum, (found, new)| (sum.0 + found.len(), sum.1 + new.len()))
    }
    // With one kind of line end there is nothing to keep, and `new` may be bringing in CRs on purpose.
    let crlfs = memmem::find_iter(found, b"\r\n").count();
    if crlfs == 0 || crlfs == memchr_iter(b'\n', found).count() {
        return result.extend_from_slice(new);
    }
    let head = shared(lines(found).zip(lines(new)));
    let (found_rest, new_rest) = (&found[head.0..], &new[head.1..]);
    let tail = shared(lines(found_rest).rev().zip(lines(new_rest).rev()));
    result.extend_from_slice(&found[..head.0]);
    // Lines in between take the ends of the lines that they replace, one for one while those last.
    let mut ends = lines(found_rest).filter(|line| line.ends_with(b"\n")).map(|line| line.ends_with(b"\r\n"));
    for line in lines(&new_rest[..new_rest.len() - tail.1]) {
        match (line.strip_suffix(b"\n"), ends.next()) {
            (Some(text), Some(crlf)) => {
                result.extend_from_slice(text.trim_suffix(b"\r"));
                result.extend_from_slice(if crlf { b"\r\n" } else { b"\n" });
            }
            _ => result.extend_from_slice(line),
        }
    }
    result.extend_from_slice(&found_rest[found_rest.len() - tail.0..]);
}

fn ambiguous(content: &[u8], old: &[u8], path: &str) -> Error {
    // Two matches that overlap are two places too.
    let count = memmem::find_iter(content, old).count().max(2);
    let mut lines: Vec<String> = memmem::find_iter(content, old)
        .take(PLACES_SHOWN)
        .map(|at| (memchr_iter(b'\n', &content[..at]).count() + 1).to_string())
        .collect();
    lines.dedup();
    let plural = if lines.len() > 1 { "s" } else { "" };
    let more = if count > PLACES_SHOWN { " and more" } else { "" };
    let message = format!("the text is in {path} {count} times, on line{plural} {}{more}", lines.join(", "));
    Error::new(Code::AmbiguousMatch, message)
        .hint("include neighbouring lines so that it is there once, or replace all of them (--all)")
}

/// Only the message's first line is free of the file's content.
fn no_match(content: &[u8], old: &[u8], path: &str) -> Error {
    let mut message = format!("the text is not in {path}");
    if content.starts_with(b"\xff\xfe") || content.starts_with(b"\xfe\xff") {
        return Error::new(Code::NoMatch, message + ", which is UTF-16")
            .hint("edits match bytes; convert the file with iconv, or `get` it and `put` it back");
    }
    let mut hint = "read the file again, and give the text exactly as it is there";
    if let Some(first) = nearest(content, old) {
        let count = old.split(|byte| *byte == b'\n').count().min(NEAR_LINES);
        let near: Vec<&[u8]> = content.split(|byte| *byte == b'\n').skip(first).take(count).collect();
        let visible = |text: &[u8]| text.iter().copied().filter(u8::is_ascii_graphic).collect::<Vec<u8>>();
        if near.iter().any(|line| str::from_utf8(line).is_err()) {
            hint = "the file is not UTF-8 and edits match bytes, so leave out the characters shown as \\xNN";
        } else if visible(&near.concat()) == visible(old) && old.is_ascii() {
            hint = "only white space or invisible characters differ; copy the lines exactly";
        }
        message += "\nThe nearest lines are:";
        for (index, line) in near.iter().enumerate() {
            let text = crate::api::text::spell(&line[..line.len().min(NEAR_WIDTH)]);
            message += &format!("\n{}: {}", first + index + 1, printable(&text));
        }
    }
    Error::new(Code::NoMatch, message).hint(hint)
}

/// The index of the line where the run of lines most like `old` begins, by the runs of three bytes
/// that they share. It takes one pass, however large the file.
fn nearest(content: &[u8], old: &[u8]) -> Option<usize> {
    let height = old.split(|byte| *byte == b'\n').count();
    let lines = |text| <[u8]>::split(text, |byte| *byte == b'\n').map(<[u8]>::trim_ascii);
    let mut wanted: HashMap<&[u8], usize> = HashMap::new();
    for triple in lines(old).flat_map(|line| line.windows(3)).take(20_000) {
        *wanted.entry(triple).or_default() += 1;
    }
    let wanted_total: usize = wanted.values().sum();
    let mut held: HashMap<&[u8], usize> = HashMap::new();
    let (mut shared, mut total, mut best) = (0, 0, (0.0, None));
    let mut leaving = lines(content);
    for (index, line) in lines(content).enumerate() {
        let left = if index >= height { leaving.next().unwrap_or_default() } else { &[] };
        for (triple, limit) in left.windows(3).filter_map(|triple| wanted.get_key_value(triple)) {
            let count = held.entry(triple).or_default();
            shared -= usize::from(*count <= *limit);
            *count -= 1;
        }
        for (triple, limit) in line.windows(3).filter_map(|triple| wanted.get_key_value(triple)) {
            let count = held.entry(triple).or_default();
            *count += 1;
            shared += usize::from(*count <= *limit);
        }
        total = total + line.len().saturating_sub(2) - left.len().saturating_sub(2);
        // `old` is often part of a line, so what else the lines hold counts for little.
        let score = shared as f64 / (wanted_total as f64 + 0.1 * total as f64);
        if score > best.0 {
            best = (score, Some((index + 1).saturating_sub(height)));
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn edit(content: &[u8], old: &[u8], new: &[u8]) -> Result<Vec<u8>> {
        apply(content, &Replace::new("f", old, new)).map(|(result, _)| result)
    }

    #[test]
    fn new_text_takes_the_line_ends_that_it_finds() {
        assert_eq!(edit(b"a\r\nb\r\nc\r\n", b"a\nb", b"x\ny\nz").unwrap(), b"x\r\ny\r\nz\r\nc\r\n");
        assert_eq!(edit(b"a\r\nb", b"b", b"b\nc").unwrap(), b"a\r\nb\r\nc");
        assert_eq!(edit(b"a\r\nb\r\n", b"\nb", b"").unwrap(), b"a\r\n");
        assert_eq!(edit(b"a\r\nb\nc\r\n", b"b", b"x\ny").unwrap(), b"a\r\nx\ny\nc\r\n");
        assert_eq!(edit(b"a\nb\n", b"a\r\nb", b"c\r\nd").unwrap(), b"c\nd\n");
    }

    #[test]
    fn context_lines_keep_their_mixed_line_ends() {
        assert_eq!(edit(b"a\r\nb\nc\r\nd\n", b"a\nb\nc\nd\n", b"a\nB\nc\nd\n").unwrap(), b"a\r\nB\nc\r\nd\n");
    }

    #[test]
    fn line_ends_can_be_changed_on_purpose() {
        assert_eq!(edit(b"a\r\nb\r\n", b"a\r\n", b"a\n").unwrap(), b"a\nb\r\n");
        assert_eq!(edit(b"a\nb\n", b"a\n", b"a\r\n").unwrap(), b"a\r\nb\n");
    }

    #[test]
    fn overlapping_matches_and_those_that_differ_in_line_ends_are_ambiguous() {
        assert_eq!(edit(b"aaa", b"aa", b"b").unwrap_err().code, Code::AmbiguousMatch);
        let error = edit(b"a\nb\na\r\nb\n", b"a\nb", b"c").unwrap_err();
        assert_eq!(error.message, "the text is in f 2 times, on lines 1, 3");
    }

    #[test]
    fn no_match_shows_the_nearest_lines() {
        let content = b"use a;\n\nfn main() {\n\tstart(1);\n}\n\nfn other() {}\n";
        let error = edit(content, b"fn main() {\n    start(1);", b"").unwrap_err();
        assert!(error.message.ends_with("\n3: fn main() {\n4: \tstart(1);"), "{error}");
        assert!(error.hint.unwrap().contains("white space"));
    }

    #[test]
    fn a_result_past_the_limit_is_refused() {
        let edit = Replace { all: true, ..Replace::new("f", "a", vec![b'b'; 1 << 20]) };
        assert_eq!(apply(&[b'a'; 100_000], &edit).unwrap_err().code, Code::TooLarge);
    }

    /// Awkward bytes: line ends of each kind, a BOM, Latin-1, NUL and UTF-8.
    fn awkward() -> impl Strategy<Value = Vec<u8>> {
        let pieces: Vec<&[u8]> =
            vec![b"a", b"bc", b" ", b"\n", b"\r\n", b"\r", b"\xef\xbb\xbf", b"\xe9", b"\0", "日".as_bytes()];
        prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|pieces| pieces.concat())
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn an_edit_changes_only_its_match(
            gaps in prop::collection::vec(awkward(), 2..5), inner in awkward(), new in awkward(), typed_lf: bool,
        ) {
            // The brackets are nowhere else, so the places are known without searching.
            let found = [b"<", &inner[..], b">"].concat();
            let new = [b"{", &new[..], b"}"].concat();
            let old = if typed_lf { fold(&found) } else { found.clone() };
            prop_assume!(!(typed_lf && memmem::find(&found, b"\r\r\n").is_some()));
            let edit = Replace { all: gaps.len() > 2, ..Replace::new("f", old, new.clone()) };

            let (result, count) = apply(&gaps.join(&found[..]), &edit).unwrap();

            let parts: Vec<&[u8]> = result.split(|byte| b"{}".contains(byte)).collect();
            prop_assert_eq!(count as usize, gaps.len() - 1);
            prop_assert_eq!(parts.iter().step_by(2).collect::<Vec<_>>(), gaps.iter().collect::<Vec<_>>());
            let without_cr = |text: &[u8]| text.iter().copied().filter(|byte| *byte != b'\r').collect::<Vec<_>>();
            for part in parts.iter().skip(1).step_by(2) {
                prop_assert_eq!(without_cr(part), without_cr(&new[1..new.len() - 1]));
            }
        }

        #[test]
        fn without_crs_it_is_plain_replacement(content in "[ab\n]{0,30}", old in "[ab\n]{1,3}", new in "[bc\n]{0,3}") {
            let edit = Replace { all: true, ..Replace::new("f", &*old, &*new) };
            match apply(content.as_bytes(), &edit) {
                Ok((result, _)) => prop_assert_eq!(result, content.replace(&old, &new).into_bytes()),
                Err(error) => prop_assert!(error.code == Code::NoMatch && !content.contains(&old)),
            }
        }
    }
}
