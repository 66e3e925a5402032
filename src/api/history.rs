//! Requests about the record of runs.
//!
//! A run's two streams are recorded as one sequence, in the order that they arrived. A *position*
//! counts bytes of that sequence from 0, whether they were kept or not, so the same position means
//! the same byte in a [`Slice`], in the live feed and in a `Wait`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Blob, Caller, Error, Outcome, Report, RunId, Stream, op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunKind {
    Exec,
    Detached,
    Shell,
    Read,
    Write,
    /// Its output is the diff.
    Edit,
    Find,
    Put,
    Get,
}

impl fmt::Display for RunKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// What is known of a run when it begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunInfo {
    pub id: RunId,
    pub kind: RunKind,
    pub target: String,
    /// `user@host:port`.
    pub address: String,
    /// The name of the shell that it runs in.
    pub shell: Option<String>,
    pub owner: Option<String>,
    pub cwd: Option<String>,
    /// The command, or a file operation's paths.
    pub command: String,
    pub sudo: bool,
    /// Milliseconds since 1970.
    pub started_at: i64,
    /// Whether it goes into the history.
    pub recorded: bool,
}

impl RunInfo {
    /// The id is given when the run begins.
    pub fn new(kind: RunKind, target: &str, address: String, caller: &Caller, command: String) -> Self {
        Self {
            id: RunId(0),
            kind,
            target: target.into(),
            address,
            shell: None,
            owner: caller.owner.clone(),
            cwd: None,
            command,
            sudo: false,
            started_at: jiff::Timestamp::now().as_millisecond(),
            recorded: true,
        }
    }
}

/// How much a run has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Written {
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    pub stdout_lines: u64,
    pub stderr_lines: u64,
    /// The history holds less than that: usually the head and the tail.
    pub truncated: bool,
}

impl Written {
    /// The position after the last byte.
    pub fn end(&self) -> u64 {
        self.stdout_bytes + self.stderr_bytes
    }
}

/// A run as the history has it, apart from its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunRecord {
    pub info: RunInfo,
    /// Until it ends the outcome is `Running`, and the duration is its age. `background` is set only
    /// while the child is still there.
    pub report: Report,
    pub written: Written,
    /// More output, or its outcome, may still come.
    pub open: bool,
}

impl RunRecord {
    /// Whether its outcome is known. A background child may still be writing.
    pub fn ended(&self) -> bool {
        !matches!(self.report.outcome, Outcome::Running | Outcome::WaitingInput { .. })
    }

    /// Whether it is open, or was let go of without its end being confirmed.
    pub fn may_be_running(&self) -> bool {
        use Outcome::{Cancelled, Lost, Timeout};
        self.open
            || matches!(
                self.report.outcome,
                Cancelled { stopped: false } | Timeout { stopped: false } | Lost(_)
            )
    }

    /// `TARGET`, or `TARGET/NAME` for a run in a shell.
    pub fn place(&self) -> String {
        match &self.info.shell {
            Some(shell) => format!("{}/{shell}", self.info.target),
            None => self.info.target.clone(),
        }
    }

    /// How it stands, in a few words.
    pub fn status(&self) -> String {
        self.report.status()
    }

    /// What was asked: a command as it is, or an operation and its paths. Untrusted text.
    pub fn title(&self) -> String {
        let RunInfo { kind, command, sudo, recorded, .. } = &self.info;
        let sudo = if *sudo { "sudo " } else { "" };
        match kind {
            _ if command.is_empty() && !recorded => "(not recorded)".into(),
            RunKind::Exec | RunKind::Detached | RunKind::Shell => format!("{sudo}{command}"),
            _ => format!("{sudo}{kind} {command}"),
        }
    }

    /// The flat object that `--json` prints: what was asked, and the run's object without its output.
    pub fn to_json(&self) -> serde_json::Map<String, serde_json::Value> {
        let none = || super::Capture::new(0);
        let result = super::RunResult::new(self.report.clone(), none(), none());
        let parts =
            [serde_json::json!(result), serde_json::json!(self.info), serde_json::json!(self.written)];
        let mut flat = serde_json::Map::new();
        for part in parts {
            if let serde_json::Value::Object(fields) = part {
                flat.extend(fields);
            }
        }
        flat.retain(|name, _| name != "stdout" && name != "stderr");
        flat
    }
}

impl Report {
    /// How it stands, in a few words: `exit 1`, `running`, `timeout, not stopped`.
    pub fn status(&self) -> String {
        let outcome = &self.outcome;
        let status = match (outcome, outcome.signal()) {
            (Outcome::Exited(code), Some(signal)) => format!("exit {code} ({signal})"),
            (Outcome::Exited(code), None) => format!("exit {code}"),
            (Outcome::Timeout { stopped: false } | Outcome::Cancelled { stopped: false }, _) => {
                format!("{}, not stopped", outcome.name())
            }
            _ => outcome.name().replace('_', " "),
        };
        if self.background { status + ", background" } else { status }
    }
}

/// Which runs are meant. What is left out does not narrow them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    /// As the runs name it. Its shells' runs are included.
    pub target: Option<String>,
    pub shell: Option<String>,
    pub owner: Option<String>,
}

impl Scope {
    /// Reads `TARGET` or `TARGET/NAME`.
    pub fn of(place: &str) -> Self {
        // A pasted ssh command may hold a path, and a shell's name holds no space.
        let (target, shell) = match place.rsplit_once('/').filter(|_| !place.contains(' ')) {
            Some((target, shell)) => (target, Some(shell.into())),
            None => (place, None),
        };
        Self { target: Some(target.into()), shell, owner: None }
    }

    pub fn holds(&self, run: &RunInfo) -> bool {
        self.target.as_ref().is_none_or(|target| *target == run.target)
            && (self.shell.is_none() || self.shell == run.shell)
            && (self.owner.is_none() || self.owner == run.owner)
    }
}

/// Lists the targets, shells and owners that have history, the most recently used first.
#[derive(Serialize, Deserialize)]
pub struct ListSources {}
op!(ListSources, "history.sources" => Vec<Source>);

/// One combination of target, shell and owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    pub target: String,
    pub shell: Option<String>,
    pub owner: Option<String>,
    pub runs: u64,
    /// When its newest run began, in milliseconds since 1970.
    pub last_at: i64,
}

/// One page of runs, open ones included: the newest that match, or with `after` the oldest.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ListRuns {
    pub scope: Scope,
    /// Only runs that are not `ok`.
    pub failed: bool,
    /// Only runs whose command or output holds this text, in any case.
    pub text: Option<String>,
    pub before: Option<RunId>,
    pub after: Option<RunId>,
    /// At most [`ListRuns::MOST`]; by default 50.
    pub limit: Option<usize>,
}
op!(ListRuns, "history.list" => Page);

impl ListRuns {
    pub const MOST: usize = 1000;
    /// In a page, a command is cut to this many characters. [`GetRun`] has all of it.
    pub const LONGEST_COMMAND: usize = 4096;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    /// Oldest first.
    pub runs: Vec<RunRecord>,
    /// For each run in whose output `text` was found, a line that holds it.
    pub found: Vec<(RunId, String)>,
    /// There are further matches: before the first run, or with `after`, past the last.
    pub more: bool,
    /// Why new runs are not being saved, if they are not.
    pub problem: Option<Error>,
}

#[derive(Serialize, Deserialize)]
pub struct GetRun {
    pub id: RunId,
}
op!(GetRun, "history.run" => RunRecord);

/// Consecutive bytes of one stream. It may begin or end inside a line, a character or an escape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub stream: Stream,
    pub position: u64,
    /// How many bytes were passed over just before it: not kept, or too fast for a viewer.
    pub skipped: u64,
    pub bytes: Blob,
}

/// Which part of a run's output a [`Slice`] takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// From this position on.
    From(u64),
    /// What ends at this position.
    Before(u64),
    Tail,
}

/// A bounded part of a run's output, both streams in order, exactly as written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Slice {
    pub id: RunId,
    pub part: Part,
    /// At most [`Slice::MOST`].
    pub max_bytes: usize,
}
op!(Slice, "history.slice" => Sliced);

impl Slice {
    pub const MOST: usize = 4 << 20;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sliced {
    pub run: RunRecord,
    pub pieces: Vec<Piece>,
    /// Where the next slice would begin; `run.written.end()` when there is no more.
    pub next: u64,
}

/// Lines `first` to `last`, counted from 1, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineRange {
    pub first: u64,
    /// None means to the end.
    pub last: Option<u64>,
}

/// Reads `A:B`, `A:`, `:B` or `A`.
impl FromStr for LineRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let number = |part: &str| (!part.trim().is_empty()).then(|| part.trim().parse::<u64>()).transpose();
        let (first, last) = text.split_once(':').unwrap_or((text, text));
        match (number(first), number(last)) {
            (Ok(first), Ok(last))
                if first != Some(0) && last.is_none_or(|last| last >= first.unwrap_or(1)) =>
            {
                Ok(Self { first: first.unwrap_or(1), last })
            }
            _ => Err(Error::invalid(format!("{text:?} is not a range of lines"))
                .hint("write it like 10:20; lines count from 1, and both ends are included")),
        }
    }
}

/// Sends a run's output, finished or not, as the call's output. `lines`, `grep` and `tail` narrow it
/// in that order, and apply to each stream by itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    pub id: RunId,
    /// None means both, in the order that they were written.
    pub stream: Option<Stream>,
    pub lines: Option<LineRange>,
    pub grep: Option<String>,
    pub tail: Option<u64>,
    /// Begin each line with its number and a colon.
    pub numbered: bool,
    /// Go on until the run has closed.
    pub follow: bool,
}
op!(Output, "output" => RunRecord, Gap);

impl Output {
    /// All of both streams.
    pub fn new(id: RunId) -> Self {
        Self { id, stream: None, lines: None, grep: None, tail: None, numbered: false, follow: false }
    }
}

/// At this point of the output, something that might have been wanted was not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    pub bytes: u64,
}

/// Follows what happens until cancelled. It begins with `Started` for each open run, then `Ready`.
/// A run that is not recorded shows without its command and output.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Watch {
    pub scope: Scope,
}
op!(Watch, "watch" => (), Activity);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// Output from `written.end()` on will follow.
    Started(Box<RunRecord>),
    /// Everything from here on is new.
    Ready,
    /// A viewer that falls behind a flood gets its newest part, with `skipped` set.
    Output { id: RunId, piece: Piece },
    /// Bytes moved by a transfer.
    Progress { id: RunId, done: u64, total: Option<u64> },
    /// The outcome is known. With a background child, output may still follow.
    Ended(Box<RunRecord>),
    /// Nothing more will come from this run.
    Closed { id: RunId },
    /// A link, shell, forward or target has come, gone or changed.
    Changed,
    /// These runs have been removed from the history.
    Cleared(Scope),
    /// The viewer was too slow and has missed whole runs, so it should list them again. `Started` for
    /// each open run follows, then `Ready`.
    Missed,
}

/// Erases the closed runs of one target or shell from the disk.
#[derive(Serialize, Deserialize)]
pub struct Clear {
    /// It must name a target.
    pub scope: Scope,
}
op!(Clear, "history.clear" => Cleared);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cleared {
    pub cleared: u64,
    /// Runs that stay because they are still open.
    pub kept: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ExportFormat {
    /// A transcript to read
    #[default]
    #[value(alias = "md")]
    Markdown,
    /// One JSON object a run, one a line
    #[value(alias = "json")]
    Jsonl,
}

/// Sends runs and their output as the call's stdout, oldest first, as plain text with secret-shaped
/// parts masked. The reply is how many there were.
#[derive(Serialize, Deserialize)]
pub struct Export {
    pub scope: Scope,
    pub format: ExportFormat,
}
op!(Export, "history.export" => u64);
