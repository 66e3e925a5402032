//! `towline watch`: a live transcript. Every line begins with its run's id, so runs may interleave, and
//! no output can pass for a line of ours.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until};

use super::paint::{self, Paint, one_line};
use crate::api::history::{Activity, Piece, RunRecord, Scope, Watch};
use crate::api::text::printable;
use crate::api::{Error, Result, RunId, Stream, show_duration};
use crate::cli::{Context, out};
use crate::client::Update;
use crate::pty::Cleaner;

/// How long a line that has not ended, such as a question, waits to be shown.
const SETTLE: Duration = Duration::from_millis(500);
/// A progress bar never goes quiet, so it is shown this often.
const REDRAW: Duration = Duration::from_secs(5);
const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

pub async fn run(scope: Scope, context: &Context) -> Result<u8> {
    let mut transcript = Transcript { paint: Paint::for_stdout(), runs: HashMap::new(), text: String::new() };
    let mut call = context.client.start(Watch { scope: scope.clone() }).await?;
    loop {
        let due = transcript.runs.values().filter_map(|run| run.due).min();
        tokio::select! {
            update = call.next() => match update {
                Update::Item(activity) if context.json => out::json_ok(&as_json(activity)),
                Update::Item(activity) => transcript.take(activity),
                Update::Done(Ok(())) => {
                    out::note("towline: the daemon was stopped");
                    return Ok(0);
                }
                Update::Done(Err(error)) if !error.is_transport() => return Err(error),
                Update::Done(Err(Error { message, .. })) => {
                    out::note(format_args!("towline: {message}"));
                    tokio::time::sleep(SETTLE).await;
                    transcript.runs.clear();
                    call = context.client.start(Watch { scope: scope.clone() }).await?;
                }
                _ => {}
            },
            Some(()) = async { sleep_until(due?).await; Some(()) } => transcript.settle(),
        }
        out::write(Stream::Stdout, std::mem::take(&mut transcript.text).as_bytes());
    }
}

fn as_json(activity: Activity) -> Value {
    match activity {
        Activity::Started(run) => json!({ "event": "started", "id": run.info.id, "run": run.to_json() }),
        Activity::Ended(run) => json!({ "event": "ended", "id": run.info.id, "run": run.to_json() }),
        Activity::Output { id, piece } => {
            json!({ "event": "output", "id": id, "stream": piece.stream, "skipped": piece.skipped, "data": piece.bytes })
        }
        Activity::Progress { id, done, total } => {
            json!({ "event": "progress", "id": id, "done": done, "total": total })
        }
        Activity::Closed { id } => json!({ "event": "closed", "id": id }),
        Activity::Cleared(scope) => {
            json!({ "event": "cleared", "target": scope.target, "shell": scope.shell })
        }
        Activity::Ready | Activity::Changed | Activity::Missed => json!({ "event": activity }),
    }
}

#[derive(Default)]
struct Shown {
    cleaners: [Cleaner; 2],
    /// When to show the lines that have not ended, and the latest that this may be put off to.
    due: Option<Instant>,
    latest: Option<Instant>,
}

struct Transcript {
    paint: Paint,
    runs: HashMap<RunId, Shown>,
    /// Ready to print.
    text: String,
}

impl Transcript {
    fn take(&mut self, activity: Activity) {
        match activity {
            Activity::Started(run) => self.started(&run),
            Activity::Output { id, piece } => self.output(id, &piece),
            Activity::Ended(run) => self.ended(&run),
            Activity::Closed { id } => {
                self.flush(id);
                self.runs.remove(&id);
            }
            Activity::Ready => out::note("Watching. Ctrl-C leaves, and stops nothing."),
            Activity::Missed => {
                self.runs.clear();
                out::note(
                    "towline: this viewer fell behind and skipped some runs; `towline history` has them",
                );
            }
            Activity::Progress { .. } | Activity::Changed | Activity::Cleared(_) => {}
        }
    }

    fn line(&mut self, id: RunId, mark: &str, text: &str) {
        // Neighbouring runs differ in colour, and none is red or green.
        let id = self.paint.with([36, 35, 34, 33][(id.0 % 4) as usize], &format!("{id:>5}"));
        self.text.extend([&id, " ", mark, " ", text, "\n"]);
    }

    fn started(&mut self, run: &RunRecord) {
        let (id, paint) = (run.info.id, self.paint);
        let mut facts = vec![paint::when(run.info.started_at), run.place()];
        facts.extend(run.info.cwd.iter().map(|cwd| format!("in {cwd}")));
        facts.extend(run.info.owner.iter().map(|owner| format!("by {owner}")));
        self.line(id, "┌", &paint.faint(&one_line(&facts.join("  "))));
        for (index, line) in printable(run.title().trim_end()).lines().enumerate() {
            self.line(id, if index == 0 { "$" } else { ">" }, &paint.bold(line));
        }
        self.runs.insert(id, Shown::default());
    }

    fn output(&mut self, id: RunId, piece: &Piece) {
        if piece.skipped > 0 {
            self.flush(id);
            self.runs.insert(id, Shown::default());
            let note = format!("skipped {} bytes; see `towline output {id}`", piece.skipped);
            self.line(id, "┊", &self.paint.faint(&note));
        }
        let (shown, now) = (self.runs.entry(id).or_default(), Instant::now());
        shown.due = Some((now + SETTLE).min(*shown.latest.get_or_insert(now + REDRAW)));
        let text = self.paint.clean(&mut shown.cleaners[piece.stream as usize], Some(&piece.bytes));
        if piece.bytes.ends_with(b"\n") {
            shown.latest = None;
        }
        self.lines(id, piece.stream, &text);
    }

    fn lines(&mut self, id: RunId, stream: Stream, text: &str) {
        let mark = if stream == Stream::Stdout { self.paint.faint("│") } else { self.paint.with(31, "!") };
        text.lines().for_each(|line| self.line(id, &mark, line));
    }

    fn flush(&mut self, id: RunId) {
        for stream in STREAMS {
            let Some(shown) = self.runs.get_mut(&id) else { return };
            (shown.due, shown.latest) = (None, None);
            let text = self.paint.clean(&mut shown.cleaners[stream as usize], None);
            self.lines(id, stream, &text);
        }
    }

    fn settle(&mut self) {
        let due = self.runs.iter().filter(|(_, run)| run.due.is_some_and(|due| due <= Instant::now()));
        due.map(|(id, _)| *id).collect::<Vec<_>>().into_iter().for_each(|id| self.flush(id));
    }

    fn ended(&mut self, run: &RunRecord) {
        self.flush(run.info.id);
        let (outcome, paint) = (&run.report.outcome, self.paint);
        let why = outcome.error().map_or_default(|error| format!(": {}", one_line(&error.message)));
        let status = paint.verdict(outcome, &format!("{}{why}", run.status()));
        self.line(
            run.info.id,
            "└",
            &format!("{status}  {}", paint.faint(&show_duration(run.report.duration))),
        );
    }
}
