//! From a run's recorded bytes to chunks of HTML, in amounts that a page can bear.
//!
//! Each chunk says which positions it covers. Wherever two do not meet, the page offers to [`fill`] the
//! gap, so a folded run, a flood and a reconnection are all the same case.

use maud::Html;
use serde::Deserialize;

use super::view;
use crate::Client;
use crate::api::history::{Part, Piece, RunKind, RunRecord, Slice, Sliced};
use crate::api::{Result, RunId, Stream};
use crate::pty::{Cleaner, Span};

#[derive(Clone, Copy)]
pub struct Amount {
    pub bytes: usize,
    pub lines: usize,
}

/// What a run brings with it into the transcript: a little more than a folded one shows.
const PREVIEW: Amount = Amount { bytes: 4 << 10, lines: 16 };
/// A diff is read from its start, and is worth more room.
const DIFF: Amount = Amount { bytes: 32 << 10, lines: 200 };
/// What one click adds.
const MORE: Amount = Amount { bytes: 256 << 10, lines: 5000 };
/// An unfinished line that is longer is not sent again each time it grows.
const LONGEST_UNFINISHED: usize = 4 << 10;

/// Drops all but the last `most` of `pieces`, at the start of a line if there is one.
pub fn keep_last(pieces: &mut Vec<Piece>, most: Amount) {
    let Amount { mut bytes, mut lines } = most;
    for index in (0..pieces.len()).rev() {
        let text = &pieces[index].bytes;
        let start = text.len().saturating_sub(bytes);
        let breaks = || memchr::memrchr_iter(b'\n', &text[start..]).map(|at| start + at + 1);
        let by_size = || (start > 0).then(|| breaks().rfind(|at| *at < text.len()).unwrap_or(start));
        if let Some(cut) = breaks().nth(lines).or_else(by_size).or((lines == 0).then_some(text.len())) {
            pieces[index].bytes.0.drain(..cut);
            pieces[index].position += cut as u64;
            pieces[index].skipped = 0;
            pieces.drain(..index);
            return;
        }
        // Each change of stream begins a line too.
        (bytes, lines) = (bytes - text.len(), lines.saturating_sub(breaks().count().max(1)));
    }
}

/// Drops what follows the first `lines` lines, and what lies at or past `end`.
fn keep_first(pieces: &mut Vec<Piece>, mut lines: usize, end: u64) {
    pieces.retain_mut(|piece| {
        if lines == 0 || piece.position - piece.skipped >= end {
            return false;
        }
        let past = piece.position.saturating_sub(end);
        (piece.position, piece.skipped) = (piece.position - past, piece.skipped - past);
        let text = &mut piece.bytes.0;
        text.truncate(usize::try_from(end - piece.position).unwrap_or(usize::MAX));
        text.truncate(memchr::memchr_iter(b'\n', text).nth(lines - 1).map_or(usize::MAX, |at| at + 1));
        lines -= memchr::memchr_iter(b'\n', text).count().max(1);
        true
    });
}

/// Paints one run's output as it comes. Chunks end where lines do.
pub struct Painter {
    kind: RunKind,
    cleaners: [Cleaner; 2],
    stream: Stream,
    /// The chunk in hand covers `from..settled`, and the unfinished line `settled..next`.
    from: u64,
    settled: u64,
    next: u64,
    blocks: Vec<(Stream, Vec<Span>)>,
    chunks: String,
}

impl Painter {
    pub fn new(kind: RunKind, position: u64) -> Self {
        Self {
            kind,
            cleaners: Default::default(),
            stream: Stream::Stdout,
            from: position,
            settled: position,
            next: position,
            blocks: Vec::new(),
            chunks: String::new(),
        }
    }

    /// Bytes that it has had before are passed over.
    pub fn push(&mut self, piece: &Piece) {
        if piece.position > self.next {
            self.skip_to(piece.position);
        }
        let seen = usize::try_from(self.next - piece.position).unwrap_or(usize::MAX);
        let Some(bytes) = piece.bytes.get(seen..).filter(|bytes| !bytes.is_empty()) else { return };
        if piece.stream != self.stream {
            self.settle(Cleaner::flush);
            self.stream = piece.stream;
        }
        let (lines, rest) = bytes.split_at(memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1));
        if !lines.is_empty() {
            self.next += lines.len() as u64;
            self.settle(|cleaner, spans| cleaner.push(lines, spans));
        }
        self.next += rest.len() as u64;
        let (cleaner, mut early, mut held) =
            (&mut self.cleaners[self.stream as usize], Vec::new(), String::new());
        cleaner.push(rest, &mut early);
        cleaner.peek(&mut held);
        if !early.is_empty() || held.len() > LONGEST_UNFINISHED {
            self.settle(|cleaner, spans| {
                spans.extend(early);
                cleaner.flush(spans);
            });
        }
    }

    /// The same for pieces from the history, where what was skipped is gone for good.
    fn push_stored(&mut self, pieces: &[Piece]) {
        for piece in pieces {
            if piece.skipped > 0 {
                self.skip_to(piece.position);
                self.chunks += &view::not_kept(piece.position - piece.skipped..piece.position).into_string();
            }
            self.push(piece);
        }
    }

    fn skip_to(&mut self, position: u64) {
        self.finish();
        let chunks = self.take().into_string();
        *self = Self { chunks, ..Self::new(self.kind, position) };
    }

    /// Lets `write` add to the chunk in hand, which then reaches to `next`.
    fn settle(&mut self, write: impl FnOnce(&mut Cleaner, &mut Vec<Span>)) {
        let mut spans = self.blocks.pop_if(|(stream, _)| *stream == self.stream).map_or_default(|it| it.1);
        write(&mut self.cleaners[self.stream as usize], &mut spans);
        self.blocks.extend((!spans.is_empty()).then_some((self.stream, spans)));
        self.settled = self.next;
    }

    /// Ends the unfinished line.
    pub fn finish(&mut self) {
        self.settle(Cleaner::finish);
    }

    /// The chunks since the last call.
    pub fn take(&mut self) -> Html {
        if self.settled > self.from {
            self.chunks +=
                &view::chunk(self.kind, self.from..self.settled, &std::mem::take(&mut self.blocks))
                    .into_string();
            self.from = self.settled;
        }
        Html::from_already_escaped(std::mem::take(&mut self.chunks))
    }

    pub fn unfinished(&self) -> Html {
        let mut spans = Vec::new();
        self.cleaners[self.stream as usize].peek(&mut spans);
        view::block(self.stream, &spans)
    }

    fn of_stored(kind: RunKind, pieces: &[Piece], or_at: u64) -> Self {
        let mut painter =
            Self::new(kind, pieces.first().map_or(or_at, |piece| piece.position - piece.skipped));
        painter.push_stored(pieces);
        painter
    }
}

/// Reads what ends at `part`, no further back than `from`.
async fn read_back(client: &Client, id: RunId, part: Part, from: u64, most: Amount) -> Result<Sliced> {
    // One byte more than is kept, so that a slice that begins inside a line is cut.
    let room = if let Part::Before(end) = part { end.saturating_sub(from) } else { u64::MAX };
    let max_bytes = room.min(most.bytes as u64 + 1) as usize;
    let mut sliced = client.call(Slice { id, part, max_bytes }).await?;
    keep_last(&mut sliced.pieces, most);
    Ok(sliced)
}

/// Paints the start of the range `from..to`.
async fn paint_start(
    client: &Client,
    id: RunId,
    from: u64,
    to: u64,
    most: Amount,
) -> Result<(RunRecord, Painter)> {
    let Sliced { run, mut pieces, .. } =
        client.call(Slice { id, part: Part::From(from), max_bytes: most.bytes }).await?;
    keep_first(&mut pieces, most.lines, to);
    let mut painter = Painter::of_stored(run.info.kind, &pieces, from);
    if painter.next >= to.min(run.written.end()) || painter.settled == from {
        painter.finish();
    }
    Ok((run, painter))
}

/// A run as it stands now, and a painter that holds what the transcript shows of its output.
pub async fn preview(client: &Client, run: RunRecord) -> (RunRecord, Painter) {
    let (id, kind, end) = (run.info.id, run.info.kind, run.written.end());
    let whole_diff = kind == RunKind::Edit && !run.open;
    let painted = async move {
        if whole_diff {
            return paint_start(client, id, 0, end, DIFF).await;
        }
        let Sliced { run, pieces, next } = read_back(client, id, Part::Tail, 0, PREVIEW).await?;
        let mut painter = Painter::of_stored(kind, &pieces, next);
        if !run.open {
            painter.finish();
        }
        Result::Ok((run, painter))
    };
    let painted = if end > 0 && run.info.recorded { painted.await.ok() } else { None };
    // Output that cannot be read shows as a gap, and filling that says why.
    match painted {
        Some((mut now, painter)) => {
            now.info.command = run.info.command;
            (now, painter)
        }
        None => (run, Painter::new(kind, end)),
    }
}

#[derive(Deserialize)]
pub struct Gap {
    id: RunId,
    from: u64,
    to: u64,
    /// Fill it from its end.
    #[serde(default)]
    backwards: bool,
}

/// Chunks for a gap, or for as much of it as one click adds.
pub async fn fill(client: Client, Gap { id, from, to, backwards }: Gap) -> Result<String> {
    if !backwards {
        return Ok(paint_start(&client, id, from, to, MORE).await?.1.take().into_string());
    }
    let Sliced { run, pieces, next } = read_back(&client, id, Part::Before(to), from, MORE).await?;
    let mut painter = Painter::of_stored(run.info.kind, &pieces, next);
    painter.finish();
    Ok(painter.take().into_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(writes: &[(Stream, &[u8])]) -> Vec<Piece> {
        let mut next = 0;
        let piece = |(stream, bytes): &(Stream, &[u8])| {
            next += bytes.len() as u64;
            Piece { stream: *stream, position: next - bytes.len() as u64, skipped: 0, bytes: (*bytes).into() }
        };
        writes.iter().map(piece).collect()
    }

    fn text(html: &str) -> String {
        regex::Regex::new("<[^>]*>").unwrap().replace_all(html, "").into()
    }

    #[test]
    fn paints_the_same_wherever_the_bytes_are_split_or_repeated() {
        let bytes = "a<b>\n 10%\r100%\n\x1b[31m日本\x1b[m\nend".as_bytes();
        for at in 0..=bytes.len() {
            let (mut painter, mut html) = (Painter::new(RunKind::Exec, 0), String::new());
            let split = pieces(&[(Stream::Stdout, &bytes[..at]), (Stream::Stdout, &bytes[at..])]);
            for piece in [&split[0], &split[0], &split[1]] {
                painter.push(piece);
                html += &painter.take().into_string();
            }
            assert_eq!(text(&html), "a&lt;b&gt;\n100%\n日本\n", "split at {at}");
            assert_eq!(text(&painter.unfinished().into_string()), "end");
            assert_eq!(painter.from, bytes.len() as u64 - 3);
        }
    }

    #[test]
    fn cuts_at_lines_and_keeps_positions() {
        let all = pieces(&[(Stream::Stdout, b"one\ntwo\n"), (Stream::Stderr, b"three\nfour\n")]);
        let left = |pieces: &[Piece]| {
            (pieces[0].position, pieces.iter().map(|it| it.bytes.lossy()).collect::<String>())
        };
        for (bytes, lines, position, kept) in [
            (99, 3, 4, "two\nthree\nfour\n"),
            (8, 99, 14, "four\n"),
            (3, 99, 16, "ur\n"),
            (99, 4, 0, "one\ntwo\nthree\nfour\n"),
        ] {
            let mut last = all.clone();
            keep_last(&mut last, Amount { bytes, lines });
            assert_eq!(left(&last), (position, kept.into()));
        }
        for (lines, end, kept) in [(3, 99, "one\ntwo\nthree\n"), (99, 6, "one\ntw")] {
            let mut first = all.clone();
            keep_first(&mut first, lines, end);
            assert_eq!(left(&first), (0, kept.into()));
        }
    }
}
