//! The record as a document that may leave the machine: plain text, with secret-shaped parts masked.
//! Memory stays flat however much there is.

use std::ops::ControlFlow;

use serde_json::Value;

use super::History;
use super::lines::Lines;
use super::log::{Log, Reader};
use super::rows::{self, Detail};
use super::sink::Sink;
use crate::api::history::{Export, ExportFormat, ListRuns, RunRecord};
use crate::api::mask::{Masker, mask};
use crate::api::text::printable;
use crate::api::{Result, RunId, Stream, blocking, show_duration};
use crate::pty::Cleaner;

/// How many runs are read at once. The database is let go of in between, as the reader may be slow.
const BATCH: usize = 64;

impl History {
    /// Says how many runs there were.
    pub async fn export(&self, request: Export, mut sink: Sink) -> Result<u64> {
        let (mut after, mut count) = (RunId(0), 0);
        loop {
            let page = ListRuns { scope: request.scope.clone(), after: Some(after), ..ListRuns::default() };
            let batch = self.query(move |store, recorder| {
                let mut batch: Vec<(RunRecord, Log)> = Vec::new();
                rows::scan(store, &page, Detail::Output, |row| {
                    batch.push((rows::record(row)?, rows::log(row, &recorder.place)?));
                    Ok(batch.len() < BATCH)
                })?;
                Ok(batch)
            });
            let (batch, _) = batch.await?;
            let Some((last, _)) = batch.last() else { return Ok(count) };
            (after, count) = (last.info.id, count + batch.len() as u64);
            let spool = self.recorder.spool.clone();
            let written = blocking(move || {
                for (run, log) in batch {
                    match request.format {
                        ExportFormat::Markdown => markdown(&run, &log.read(&spool), &mut sink),
                        ExportFormat::Jsonl => json(&run, &log.read(&spool), &mut sink),
                    }
                }
                sink.flush();
                sink.wanted().map(|()| sink)
            });
            sink = written.await?;
        }
    }
}

/// Every untrusted part is code, inline or indented, which nothing in it can end.
fn markdown(run: &RunRecord, output: &Reader, sink: &mut Sink) {
    let safe = |text: &str| mask(&printable(text)).into_owned();
    let code = |text: &str| format!("`{}`", safe(text).replace('`', "'").replace('\n', " "));
    let began = jiff::Timestamp::from_millisecond(run.info.started_at).unwrap_or_default();
    let mut facts = vec![format!("{began:.0}"), run.status(), show_duration(run.report.duration)];
    facts.extend(run.info.cwd.as_deref().map(|cwd| format!("in {}", code(cwd))));
    facts.extend(run.info.owner.as_deref().map(|owner| format!("by {}", code(owner))));
    facts.extend(run.report.outcome.error().map(|error| code(&error.message)));
    let heading = format!("## {} on {}\n\n{}\n\n", run.info.id, code(&run.place()), facts.join(" · "));
    sink.write(Stream::Stdout, heading.as_bytes());
    let indented = |sink: &mut Sink, text: &str| {
        for line in text.lines() {
            ["    ", line, "\n"].iter().for_each(|part| sink.write(Stream::Stdout, part.as_bytes()));
        }
    };
    indented(sink, &format!("$ {}", safe(&run.title()).replace('\n', "\n> ")));
    text(output, None, sink, indented);
    sink.write(Stream::Stdout, b"\n");
}

fn json(run: &RunRecord, output: &Reader, sink: &mut Sink) {
    let mut facts = Value::Object(run.to_json());
    mask_all(&mut facts);
    let facts = facts.to_string();
    sink.write(Stream::Stdout, &facts.as_bytes()[..facts.len() - 1]);
    for (stream, name) in [(Stream::Stdout, "stdout"), (Stream::Stderr, "stderr")] {
        sink.write(Stream::Stdout, format!(",\"{name}\":\"").as_bytes());
        text(output, Some(stream), sink, |sink, text| {
            let quoted = Value::from(text).to_string();
            sink.write(Stream::Stdout, &quoted.as_bytes()[1..quoted.len() - 1]);
        });
        sink.write(Stream::Stdout, b"\"");
    }
    sink.write(Stream::Stdout, b"}\n");
}

fn mask_all(value: &mut Value) {
    match value {
        Value::String(text) => *text = mask(text).into_owned(),
        Value::Object(fields) => fields.values_mut().for_each(mask_all),
        _ => {}
    }
}

/// One stream on its way from terminal bytes to masked lines.
#[derive(Default)]
struct Lane {
    cleaner: Cleaner,
    lines: Lines,
    masker: Masker,
}

impl Lane {
    /// With no bytes, gives up the line that has not ended.
    fn push(&mut self, bytes: Option<&[u8]>, mut write: impl FnMut(&str)) {
        let mut clean = String::new();
        match bytes {
            Some(bytes) => self.cleaner.push(bytes, &mut clean),
            None => self.cleaner.finish(&mut clean),
        }
        let mut each = |_, text: &[u8]| write(&self.masker.mask(&String::from_utf8_lossy(text)));
        self.lines.push(0, clean.as_bytes(), &mut each);
        if bytes.is_none() {
            self.lines.flush(each);
        }
    }
}

/// Writes one stream or both, with a line in place of what was not kept.
fn text(output: &Reader, only: Option<Stream>, sink: &mut Sink, write: impl Fn(&mut Sink, &str)) {
    let wanted = |stream: &Stream| only.is_none_or(|only| only == *stream);
    let (mut lanes, mut read) = (<[Lane; 2]>::default(), [0; 2]);
    let _ = output.frames(0, |frame| {
        let streams = super::block::STREAMS.into_iter().filter(wanted).map(|stream| stream as usize);
        let lost: u64 = streams.map(|index| frame.before.bytes[index].saturating_sub(read[index])).sum();
        if lost > 0 {
            lanes.iter_mut().for_each(|lane| lane.push(None, |text| write(sink, text)));
            write(sink, &format!("\n[{lost} bytes were not kept]\n"));
        }
        if wanted(&frame.stream) {
            lanes[frame.stream as usize].push(Some(frame.bytes), |text| write(sink, text));
        }
        read = frame.after.bytes;
        if sink.wanted().is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    lanes.iter_mut().for_each(|lane| lane.push(None, |text| write(sink, text)));
}
