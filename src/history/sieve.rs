//! Picks lines out of a run's output: a range, those that match, the last few. It goes on from where it
//! stopped, so the same code serves a finished run and one that is being followed. All of it blocks.

use std::ops::{ControlFlow, RangeInclusive};

use memchr::memchr_iter;

use super::block::{STREAMS, Tally};
use super::lines::{Lines, Pattern};
use super::log::{Frame, Reader};
use super::sink::Sink;
use crate::api::history::Output;
use crate::api::{Result, Stream};

/// What is wanted of one stream.
struct Lane {
    stream: Stream,
    range: RangeInclusive<u64>,
    grep: Option<Pattern>,
    numbered: bool,
    lines: Lines,
    /// How many matching lines have been seen, and how many of them are passed over.
    seen: u64,
    skip: u64,
}

impl Lane {
    fn new(stream: Stream, request: &Output, grep: Option<Pattern>) -> Self {
        let range =
            request.lines.map_or(1..=u64::MAX, |lines| lines.first.max(1)..=lines.last.unwrap_or(u64::MAX));
        Self { stream, range, grep, numbered: request.numbered, lines: Lines::default(), seen: 0, skip: 0 }
    }

    /// Whether any line from the one at `from` to the one at `to` is in its range.
    fn meets(&self, from: &Tally, to: &Tally) -> bool {
        from.line(self.stream) <= *self.range.end() && to.lines(self.stream) >= *self.range.start()
    }

    fn push(&mut self, frame: &Frame, sink: &mut Sink) {
        if !self.meets(&frame.before, &frame.after) {
            return;
        }
        let number = frame.before.line(self.stream);
        let start_of = |line: u64| match line.saturating_sub(number) {
            0 => 0,
            _ if line > frame.after.line(self.stream) => frame.bytes.len(),
            ahead => memchr_iter(b'\n', frame.bytes)
                .nth(ahead as usize - 1)
                .map_or(frame.bytes.len(), |end| end + 1),
        };
        let (start, end) = (start_of(*self.range.start()), start_of(self.range.end().saturating_add(1)));
        let bytes = &frame.bytes[start..end.max(start)];
        if self.grep.is_none() && !self.numbered {
            return sink.write(self.stream, bytes);
        }
        let mut lines = std::mem::take(&mut self.lines);
        lines.push(number.max(*self.range.start()), bytes, |number, text| self.whole(number, text, sink));
        self.lines = lines;
    }

    fn flush(&mut self, sink: &mut Sink) {
        std::mem::take(&mut self.lines).flush(|number, text| self.whole(number, text, sink));
    }

    fn whole(&mut self, mut number: u64, text: &[u8], sink: &mut Sink) {
        let mut write = |number: u64, line: &[u8]| {
            self.seen += 1;
            if self.seen > self.skip {
                if self.numbered {
                    sink.write(self.stream, format!("{number}:").as_bytes());
                }
                sink.write(self.stream, line);
                if !line.ends_with(b"\n") {
                    sink.write(self.stream, b"\n");
                }
            }
        };
        let Some(grep) = &self.grep else {
            return text
                .split_inclusive(|byte| *byte == b'\n')
                .zip(number..)
                .for_each(|(line, number)| write(number, line));
        };
        let mut counted = 0;
        for (offset, line) in grep.lines(text) {
            if self.numbered {
                number += memchr_iter(b'\n', &text[counted..offset]).count() as u64;
                counted = offset;
            }
            write(number, line);
        }
    }
}

pub struct Sieve {
    lanes: Vec<Lane>,
    /// How far it has read.
    at: Tally,
}

impl Sieve {
    /// Finds where to begin. A tail is counted from the end that `reader` has.
    pub fn new(request: &Output, grep: Option<&Pattern>, reader: &Reader, sink: &mut Sink) -> Result<Self> {
        let fresh = || -> Vec<Lane> {
            let streams =
                STREAMS.into_iter().filter(|stream| request.stream.is_none_or(|wanted| wanted == *stream));
            streams.map(|stream| Lane::new(stream, request, grep.cloned())).collect()
        };
        let mut lanes = fresh();
        if let (Some(tail), Some(_)) = (request.tail, grep) {
            // Counting first keeps memory flat however long the tail is.
            let mut counting = Self::begin(fresh(), reader);
            counting.lanes.iter_mut().for_each(|lane| lane.skip = u64::MAX);
            counting.read(reader, sink, false)?;
            for (lane, mut counted) in lanes.iter_mut().zip(counting.lanes) {
                // When following, a line that has not ended may yet turn out otherwise.
                if !request.follow {
                    counted.flush(sink);
                }
                lane.skip = counted.seen.saturating_sub(tail);
            }
        } else if let Some(tail) = request.tail {
            for lane in &mut lanes {
                let (first, last) = lane.range.clone().into_inner();
                lane.range =
                    first.max(reader.end().lines(lane.stream).min(last).saturating_sub(tail) + 1)..=last;
            }
        }
        Ok(Self::begin(lanes, reader))
    }

    fn begin(lanes: Vec<Lane>, reader: &Reader) -> Self {
        let at =
            reader.locate(|tally| lanes.iter().all(|lane| tally.lines(lane.stream) < *lane.range.start()));
        Self { lanes, at }
    }

    /// Sends what is wanted of all that `reader` has beyond the last pass.
    pub fn pass(&mut self, reader: &Reader, sink: &mut Sink) -> Result<()> {
        self.read(reader, sink, true)
    }

    fn read(&mut self, reader: &Reader, sink: &mut Sink, tell_gaps: bool) -> Result<()> {
        let _ = reader.frames(self.at.position(), |frame| {
            let mut lost = 0;
            for lane in self.lanes.iter_mut().filter(|lane| lane.meets(&self.at, &frame.before)) {
                let bytes = frame.before.bytes[lane.stream as usize]
                    .saturating_sub(self.at.bytes[lane.stream as usize]);
                if bytes > 0 {
                    lane.flush(sink);
                    lost += bytes;
                }
            }
            if lost > 0 && tell_gaps {
                sink.gap(lost);
            }
            self.lanes
                .iter_mut()
                .filter(|lane| lane.stream == frame.stream)
                .for_each(|lane| lane.push(&frame, sink));
            self.at = frame.after;
            if self.is_past_the_range() || sink.wanted().is_err() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        sink.wanted()
    }

    pub fn is_past_the_range(&self) -> bool {
        self.lanes.iter().all(|lane| self.at.line(lane.stream) > *lane.range.end())
    }

    /// Takes the lines that have not ended as they are.
    pub fn finish(&mut self, sink: &mut Sink) {
        self.lanes.iter_mut().for_each(|lane| lane.flush(sink));
    }
}

/// Looks for the first line of either stream that matches.
pub struct Lookout {
    pattern: Pattern,
    lines: [Lines; 2],
    next: Option<u64>,
    found: Option<String>,
}

impl Lookout {
    pub fn new(pattern: Pattern) -> Self {
        Self { pattern, lines: Default::default(), next: None, found: None }
    }

    /// Whether it has found one by now.
    pub fn push(&mut self, frame: &Frame) -> bool {
        if self.next.replace(frame.after.position()).is_some_and(|next| next != frame.before.position()) {
            // The two sides of a gap make no line.
            self.found();
            self.lines = Default::default();
        }
        if self.found.is_none() {
            self.lines[frame.stream as usize].push(0, frame.bytes, |_, text| {
                self.found = self.found.take().or_else(|| self.pattern.excerpt(text));
            });
        }
        self.found.is_some()
    }

    /// The line, which may be one that has not ended.
    pub fn found(&mut self) -> Option<String> {
        self.found = self
            .found
            .take()
            .or_else(|| self.lines.iter().find_map(|lines| self.pattern.excerpt(lines.partial())));
        self.found.clone()
    }

    /// Begins again, for another run.
    pub fn reset(&mut self) {
        (self.lines, self.next, self.found) = Default::default();
    }
}

#[cfg(test)]
mod tests {
    use proptest::option;
    use proptest::prelude::*;

    use super::super::log::tests::{logged, seeded, writes};
    use super::super::sink::Sent;
    use super::super::spool::Spool;
    use super::*;
    use crate::api::RunId;
    use crate::api::history::LineRange;

    fn sifted(request: &Output, reader: Reader) -> Vec<Sent> {
        let (mut sink, mut sent) = Sink::new();
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let grep = request.grep.as_deref().map(|grep| Pattern::new(grep).unwrap());
                let mut sieve = Sieve::new(request, grep.as_ref(), &reader, &mut sink).unwrap();
                sieve.pass(&reader, &mut sink).unwrap();
                sieve.finish(&mut sink);
                sink.flush();
            });
            std::iter::from_fn(|| sent.blocking_recv()).collect()
        })
    }

    /// The same selection, made in the plainest way.
    fn expected(request: &Output, text: &[u8]) -> Vec<u8> {
        let grep = regex::bytes::Regex::new(request.grep.as_deref().unwrap_or("")).unwrap();
        let LineRange { first, last } = request.lines.unwrap_or(LineRange { first: 1, last: None });
        let lines: Vec<_> = (text.split_inclusive(|byte| *byte == b'\n').zip(1..))
            .filter(|(_, number)| (first..=last.unwrap_or(u64::MAX)).contains(number))
            .filter(|(line, _)| grep.is_match(line.trim_suffix(b"\n")))
            .collect();
        let kept =
            &lines[lines.len().saturating_sub(request.tail.map_or(usize::MAX, |tail| tail as usize))..];
        let shown = kept.iter().flat_map(|(line, number)| {
            let number = if request.numbered { format!("{number}:") } else { String::new() };
            let ended = line.ends_with(b"\n") || !request.numbered && request.grep.is_none();
            [number.as_bytes(), line, if ended { b"" } else { b"\n" }].concat()
        });
        shown.collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn selects_what_sed_grep_and_tail_would(
            writes in writes(),
            lines in option::of((1..150_u64, option::of(0..80_u64))),
            grep in option::of(prop::sample::select(&["ab", "^a", "b$", r"a\s+b", "^$"][..])),
            tail in option::of(0..40_u64),
            numbered: bool,
        ) {
            let lines = lines.map(|(first, more)| LineRange { first, last: more.map(|more| first + more) });
            let request = Output { lines, grep: grep.map(Into::into), tail, numbered, ..Output::new(RunId(1)) };
            let spool = Spool::new();
            let sent = sifted(&request, logged(8000, &writes, &spool).read(&spool));
            for stream in STREAMS {
                let text: Vec<u8> = writes.iter().filter(|write| write.0 == stream).flat_map(|write| write.1.clone()).collect();
                let got = sent.iter().flat_map(|sent| match sent {
                    Sent::Output(of, bytes) if *of == stream => &bytes[..],
                    _ => &[],
                });
                prop_assert_eq!(got.copied().collect::<Vec<_>>(), expected(&request, &text));
            }
        }
    }

    #[test]
    fn lines_keep_their_numbers_past_a_gap_which_is_told_only_where_it_matters() {
        let text: String = (1..=1000).map(|number| format!("{number}\n")).collect();
        let spool = Spool::new();
        let log = logged(512, &[(Stream::Stdout, text.into_bytes())], &spool);
        let lines = |range: &str| {
            let request = Output { lines: range.parse().ok(), ..Output::new(RunId(1)) };
            sifted(&request, log.clone().read(&spool))
        };
        assert_eq!(lines("2:3"), [Sent::Output(Stream::Stdout, "2\n3\n".into())]);
        assert_eq!(lines("990:991"), [Sent::Output(Stream::Stdout, "990\n991\n".into())]);
        assert!(matches!(lines("500:501")[..], [Sent::Gap(_)]));
    }
}
