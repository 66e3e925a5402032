//! Terminal text: a run's lines and a shell's screen, with their colours.

use std::ops::Range;

use maud::{Html, html};

use crate::api::Stream;
use crate::api::history::RunKind;
use crate::api::shells::ShellFrame;
use crate::api::text::printable;
use crate::pty::{Color, Span, Style, rgb};

/// A colour as the page's script sets it, since the content security policy allows no `style` attribute.
fn paint(color: Color) -> String {
    match (color, rgb(color)) {
        (Color::Indexed(index), None) => format!("var(--ansi-{index})"),
        (_, exact) => exact.map_or_default(|(r, g, b)| format!("#{r:02x}{g:02x}{b:02x}")),
    }
}

fn spans(spans: &[Span]) -> Html {
    html! {
        @for Span { text, style } in spans {
            @if *style == Style::default() {
                (printable(text))
            } @else {
                span.ink.bold[style.bold].faint[style.faint].italic[style.italic].underline[style.underline]
                    .struck[style.strikethrough].inverse[style.inverse]
                    data-fg=[style.foreground.map(paint)] data-bg=[style.background.map(paint)] { (printable(text)) }
            }
        }
    }
}

/// Consecutive lines of one stream.
pub fn block(stream: Stream, text: &[Span]) -> Html {
    let name = if stream == Stream::Stdout { "stdout" } else { "stderr" };
    html! { @if !text.is_empty() { div class=(name) { (spans(text)) } } }
}

/// The lines of a unified diff.
pub fn diff(text: &str) -> Html {
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let begins = |at: usize, with: &str| lines.get(at).is_some_and(|line| line.starts_with(with));
    // A removed `-- comment` looks like a file's name, but no hunk follows it.
    let heads_file = |at: usize| begins(at, "--- ") && begins(at + 1, "+++ ") && begins(at + 2, "@@");
    let kind = |at: usize| match lines[at].as_bytes() {
        _ if heads_file(at) || at > 0 && heads_file(at - 1) => "file",
        [b'@', b'@', ..] => "hunk",
        [b'+', ..] => "added",
        [b'-', ..] => "removed",
        _ => "same",
    };
    html! { div.diff { @for (at, line) in lines.iter().enumerate() { div class=(kind(at)) { (printable(line)) } } } }
}

/// The output between two positions.
pub fn chunk(kind: RunKind, range: Range<u64>, blocks: &[(Stream, Vec<Span>)]) -> Html {
    let all = || blocks.iter().flat_map(|(_, spans)| spans);
    let lines = all().map(|span| span.text.matches('\n').count() + span.text.len() / 200).sum::<usize>();
    html! {
        div.chunk data-from=(range.start) data-to=(range.end) data-lines=(lines.max(1)) {
            @for (stream, text) in blocks {
                @if (kind, *stream) == (RunKind::Edit, Stream::Stdout) {
                    (diff(&text.iter().map(|span| span.text.as_str()).collect::<String>()))
                } @else {
                    (block(*stream, text))
                }
            }
        }
    }
}

/// Stands for output that the history does not have.
pub fn not_kept(range: Range<u64>) -> Html {
    html! {
        div.chunk.missing data-from=(range.start) data-to=(range.end) data-lines="1"
            data-t="notKept" data-bytes=(range.end - range.start) {}
    }
}

pub fn screen(frame: &ShellFrame) -> Html {
    let used = frame.rows.iter().rposition(|row| !row.is_empty()).unwrap_or(0).max(frame.cursor.row);
    html! {
        @for (number, row) in frame.rows.iter().enumerate().take(used + 1) {
            div.row data-cursor=[(frame.cursor.visible && number == frame.cursor.row).then_some(frame.cursor.column)] {
                (spans(row))
            }
        }
    }
}
