//! A command to run, and what came of it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use super::text::quote_all;
use super::{Blob, Capture, Error, op};

/// Names a run, as in `r42`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RunId(pub u64);

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&format!("r{}", self.0))
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.trim_prefix('r').parse().map(Self).map_err(|_| {
            Error::new(super::Code::NotFound, format!("there is no run {text:?}"))
                .hint("ids look like r42; `towline history` lists them")
        })
    }
}

impl From<RunId> for String {
    fn from(id: RunId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for RunId {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A terminal's size in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl Default for Size {
    fn default() -> Self {
        Self { columns: 160, rows: 40 }
    }
}

/// How commands reach a host's shell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Launch {
    /// The fastest way that the host has shown to be safe
    #[default]
    Auto,
    /// On a shell that was started ahead of time
    Warm,
    /// Readably, in the SSH request
    Plain,
    /// Exactly as given, for hosts without a POSIX shell
    Raw,
    /// Typed into a terminal, for gateways that allow nothing else
    Terminal,
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// A program and its arguments, which arrive exactly as given.
    Argv(Vec<Blob>),
    /// Text for the login shell where that is a POSIX one, else for bash or `sh`.
    Script(Blob),
}

impl Command {
    pub fn argv(words: impl IntoIterator<Item = impl Into<Blob>>) -> Self {
        Self::Argv(words.into_iter().map(Into::into).collect())
    }

    pub fn script(script: impl Into<Blob>) -> Self {
        Self::Script(script.into())
    }

    /// The command as a POSIX shell would read it.
    pub fn source(&self) -> Vec<u8> {
        match self {
            Self::Argv(words) => quote_all(words),
            Self::Script(script) => script.to_vec(),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        Blob(self.source()).fmt(f)
    }
}

/// Runs one command on a clean channel. Its id comes as an item, then its output as it is written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Exec {
    pub target: String,
    pub command: Command,
    pub cwd: Option<Blob>,
    pub env: Vec<(String, Blob)>,
    /// All of its input, in place of the call's. A person who approves the command sees this too.
    pub stdin: Option<Blob>,
    /// Run on a terminal of this size. Both streams then come as stdout.
    pub tty: Option<Size>,
    /// Read the login profile first.
    pub login: bool,
    pub sudo: bool,
    /// Stop it after this long, counting from the request.
    pub timeout: Option<Duration>,
    /// Leave it running on the host, apart from the link.
    pub detach: bool,
    /// Keep it out of the history.
    pub no_record: bool,
}
op!(Exec, "exec" => Report, RunId);

impl Exec {
    pub fn new(target: impl Into<String>, command: Command) -> Self {
        Self {
            target: target.into(),
            command,
            cwd: None,
            env: Vec::new(),
            stdin: None,
            tty: None,
            login: false,
            sudo: false,
            timeout: None,
            detach: false,
            no_record: false,
        }
    }
}

/// How a run stands. A status is never invented.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(u8),
    Running,
    /// In a shell, it has asked something and waits for the answer.
    WaitingInput {
        question: String,
    },
    /// We stopped it; `stopped` says whether its end was confirmed.
    Timeout {
        stopped: bool,
    },
    Cancelled {
        stopped: bool,
    },
    /// It certainly did not run, so a retry is safe.
    NotStarted(Error),
    /// It may have run, and we never run it again.
    Lost(Error),
}

impl Outcome {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exited(_) => "exited",
            Self::Running => "running",
            Self::WaitingInput { .. } => "waiting_input",
            Self::Timeout { .. } => "timeout",
            Self::Cancelled { .. } => "cancelled",
            Self::NotStarted(_) => "not_started",
            Self::Lost(_) => "lost",
        }
    }

    /// The command's verdict.
    pub fn ok(&self) -> bool {
        matches!(self, Self::Exited(0) | Self::Running | Self::WaitingInput { .. })
    }

    /// The connection's verdict.
    pub fn transport_ok(&self) -> bool {
        match self {
            Self::NotStarted(error) => !error.is_transport(),
            Self::Lost(_) => false,
            _ => true,
        }
    }

    pub fn code(&self) -> Option<u8> {
        match self {
            Self::Exited(code) => Some(*code),
            _ => None,
        }
    }

    /// As in any shell, 128+n is read as a signal. The numbers are Linux's.
    pub fn signal(&self) -> Option<&'static str> {
        const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                             CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
        NAMES.split(' ').nth(usize::from(self.code()?.checked_sub(129)?))
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::NotStarted(error) | Self::Lost(error) => Some(error),
            _ => None,
        }
    }

    /// The exit status of the command line that reports it.
    pub fn exit_status(&self) -> u8 {
        match self {
            Self::Exited(code) => *code,
            Self::Running | Self::WaitingInput { .. } | Self::Timeout { .. } => 124,
            Self::Cancelled { .. } => 130,
            Self::NotStarted(_) | Self::Lost(_) => 255,
        }
    }
}

/// What came of a run, apart from its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// Missing when the request failed before it became a run.
    pub id: Option<RunId>,
    pub target: String,
    pub outcome: Outcome,
    pub duration: Duration,
    /// A child still holds its output, which goes on being recorded.
    pub background: bool,
    /// It ran on a terminal, so both streams came as stdout.
    pub merged: bool,
    /// The shell that it ran in has ended with it.
    pub shell_ended: bool,
    /// Advice on a result that often surprises.
    pub hint: Option<String>,
}

impl Report {
    /// For a request that failed as a whole. It may have run if it had become a run, or the connection was lost.
    pub fn failed(id: Option<RunId>, target: impl Into<String>, error: Error) -> Self {
        let mut target = target.into();
        // A target that was refused may have been written `user:password@host`.
        if let (Some(colon), Some(at)) = (target.find(':'), target.rfind('@'))
            && colon < at
            && error.code == super::Code::InvalidArgument
        {
            target.replace_range(colon + 1..at, "…");
        }
        let outcome = match error.code {
            super::Code::LinkLost => Outcome::Lost(error),
            super::Code::Cancelled => Outcome::Cancelled { stopped: id.is_none() },
            _ if id.is_some() => Outcome::Lost(error),
            _ => Outcome::NotStarted(error),
        };
        Self::new(id, target, outcome)
    }

    pub fn new(id: Option<RunId>, target: impl Into<String>, outcome: Outcome) -> Self {
        Self {
            id,
            target: target.into(),
            outcome,
            duration: Duration::ZERO,
            background: false,
            merged: false,
            shell_ended: false,
            hint: None,
        }
    }
}

/// A run with its output. It serializes as the object that `--json` prints.
#[derive(Clone, Debug)]
pub struct RunResult {
    pub report: Report,
    pub stdout: Blob,
    pub stderr: Blob,
    /// How much was written, kept or not.
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// The middle of a stream was left out.
    pub truncated: bool,
}

impl RunResult {
    pub fn new(report: Report, stdout: Capture, stderr: Capture) -> Self {
        Self {
            report,
            stdout_bytes: stdout.total(),
            stderr_bytes: stderr.total(),
            truncated: stdout.truncated() || stderr.truncated(),
            stdout: stdout.into_bytes().into(),
            stderr: stderr.into_bytes().into(),
        }
    }
}

impl Serialize for RunResult {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeMap;

        let Report { outcome, .. } = &self.report;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.report.id)?;
        map.serialize_entry("target", &self.report.target)?;
        map.serialize_entry("ok", &outcome.ok())?;
        map.serialize_entry("transportOk", &outcome.transport_ok())?;
        map.serialize_entry("outcome", outcome.name())?;
        map.serialize_entry("code", &outcome.code())?;
        map.serialize_entry("signal", &outcome.signal())?;
        for (name, bytes) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let text = bytes.lossy();
            map.serialize_entry(name, &text)?;
            if matches!(text, std::borrow::Cow::Owned(_)) {
                map.serialize_entry(&format!("{name}Base64"), &BASE64_STANDARD.encode(bytes))?;
            }
        }
        map.serialize_entry("stdoutBytes", &self.stdout_bytes)?;
        map.serialize_entry("stderrBytes", &self.stderr_bytes)?;
        map.serialize_entry("truncated", &self.truncated)?;
        map.serialize_entry("durationMs", &self.report.duration.as_millis())?;
        match outcome {
            Outcome::Timeout { stopped } | Outcome::Cancelled { stopped } => {
                map.serialize_entry("stopped", stopped)?
            }
            Outcome::WaitingInput { question } => map.serialize_entry("question", question)?,
            Outcome::NotStarted(error) | Outcome::Lost(error) => map.serialize_entry("error", error)?,
            Outcome::Exited(_) | Outcome::Running => {}
        }
        let flags = [
            ("background", self.report.background),
            ("merged", self.report.merged),
            ("shellEnded", self.report.shell_ended),
        ];
        for (name, _) in flags.iter().filter(|(_, set)| *set) {
            map.serialize_entry(name, &true)?;
        }
        if let Some(hint) = &self.report.hint {
            map.serialize_entry("hint", hint)?;
        }
        map.end()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Code;

    #[test]
    fn a_failure_after_the_run_began_never_says_that_a_retry_is_safe() {
        let outcome = |id| Report::failed(id, "dev", Error::new(Code::DaemonFailed, "")).outcome.name();
        assert_eq!((outcome(None), outcome(Some(RunId(1)))), ("not_started", "lost"));
    }
}
