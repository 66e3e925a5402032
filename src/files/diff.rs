//! Unified diffs of bytes, in bounded time and memory.

use std::fmt::Write;
use std::time::{Duration, Instant};

use memchr::{memchr_iter, memrchr_iter};
use similar::{Algorithm, DiffOp, DiffTag};

use crate::api::text::spell;

const CONTEXT: usize = 3;
/// How many lines of each side are compared at a time.
const WINDOW: usize = 20_000;
/// After this the diff is still right, but may be longer than it needs to be.
const PATIENCE: Duration = Duration::from_millis(500);
/// Where a diff is cut.
const LONGEST: usize = 1 << 20;

/// Empty if nothing differs. One that is cut says so in its last line.
pub fn unified(path: &str, mut old: &[u8], mut new: &[u8]) -> String {
    if old == new {
        return String::new();
    }
    let deadline = Instant::now() + PATIENCE;
    let mut text = format!("--- {path}\n+++ {path}\n");
    let (mut old_line, mut new_line) = (0, 0);
    while old != new && text.len() <= LONGEST {
        let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let skip = memrchr_iter(b'\n', &old[..same]).nth(CONTEXT).map_or(0, |at| at + 1);
        let skipped = memchr_iter(b'\n', &old[..skip]).count();
        (old, new, old_line, new_line) = (&old[skip..], &new[skip..], old_line + skipped, new_line + skipped);

        let (before, after) = (window(old), window(new));
        let mut ops =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &before, &after, Some(deadline));
        let mut used = (before.len(), after.len());
        if used.0.max(used.1) == WINDOW {
            used = end_at_last_gap(&mut ops).unwrap_or(used);
        }
        for hunk in similar::group_diff_ops(ops, CONTEXT) {
            push_hunk(&mut text, &hunk, (&before, old_line), (&after, new_line));
        }
        let length = |lines: &[&[u8]]| lines.iter().map(|line| line.len()).sum::<usize>();
        (old, new) = (&old[length(&before[..used.0])..], &new[length(&after[..used.1])..]);
        (old_line, new_line) = (old_line + used.0, new_line + used.1);
    }
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text += "\n\\ The rest of this diff is left out\n";
    }
    text
}

fn window(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').take(WINDOW).collect()
}

/// What seems to differ at a window's end may only be cut off, so it is left for the next window.
/// Returns how many lines of each side the remaining `ops` cover.
fn end_at_last_gap(ops: &mut Vec<DiffOp>) -> Option<(usize, usize)> {
    let is_gap = |op: &DiffOp| op.tag() == DiffTag::Equal && op.old_range().len() > 2 * CONTEXT;
    ops.truncate(ops.iter().rposition(is_gap)? + 1);
    ops.last().map(|gap| (gap.old_range().end - CONTEXT, gap.new_range().end - CONTEXT))
}

/// Each side is its lines, and how many came before them.
fn push_hunk(text: &mut String, hunk: &[DiffOp], old: (&[&[u8]], usize), new: (&[&[u8]], usize)) {
    let Some(first) = hunk.first() else { return };
    let span = |start: usize, count: usize| format!("{},{count}", start + usize::from(count > 0));
    let _ = writeln!(
        text,
        "@@ -{} +{} @@",
        span(old.1 + first.old_range().start, hunk.iter().map(|op| op.old_range().len()).sum()),
        span(new.1 + first.new_range().start, hunk.iter().map(|op| op.new_range().len()).sum()),
    );
    let mut push = |sign: char, lines: &[&[u8]]| {
        for line in lines {
            if text.len() > LONGEST {
                return;
            }
            text.push(sign);
            *text += &spell(&line[..line.len().min(LONGEST)]);
            if !line.ends_with(b"\n") {
                *text += "\n\\ No newline at end of file\n";
            }
        }
    };
    for op in hunk {
        if op.tag() == DiffTag::Equal {
            push(' ', &old.0[op.old_range()]);
        } else {
            push('-', &old.0[op.old_range()]);
            push('+', &new.0[op.new_range()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_changes_with_context() {
        let diff = unified("f", b"1\n2\n3\n4\n5\ncaf\xe9", b"1\n2\n3\n4\n5\ntea\n");
        let expected =
            "--- f\n+++ f\n@@ -3,4 +3,4 @@\n 3\n 4\n 5\n-caf\\xe9\n\\ No newline at end of file\n+tea\n";
        assert_eq!(diff, expected);
    }

    #[test]
    fn changes_far_apart_in_a_long_file_make_two_short_hunks() {
        let old: String = (1..=3 * WINDOW).map(|line| format!("line {line}\n")).collect();
        let new = old.replace("line 2\n", "").replace("line 50000\n", "changed\n");
        let diff = unified("f", old.as_bytes(), new.as_bytes());
        let heads: Vec<&str> = diff.lines().filter(|line| line.starts_with("@@")).collect();
        assert_eq!(heads, ["@@ -1,5 +1,4 @@", "@@ -49997,7 +49996,7 @@"]);
    }

    #[test]
    fn a_huge_diff_says_that_it_was_cut() {
        let diff = unified("f", b"", &b"line\n".repeat(LONGEST));
        assert!(diff.len() < LONGEST + 100 && diff.ends_with("left out\n"));
    }
}
