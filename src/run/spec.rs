//! What to run, and how it ended.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::clerk::Errand;
use crate::api::{Blob, Code, Command, Error, Exec, Outcome, Result, Size};
use crate::hosts::{Host, check_variable};

/// The most that a command, its folder and its variables may hold together. A shell reads them a
/// byte at a time, so bulk belongs on stdin.
const MAX_SCRIPT: usize = 1 << 20;

#[derive(Clone)]
pub enum Work {
    /// The caller's command, with their start-up files' functions and variables.
    User(Command),
    /// A script of ours for `/bin/sh`, which reads `args` as `"$1"` and so on.
    Helper {
        script: Blob,
        args: Vec<Blob>,
    },
    Errand(Errand),
}

/// Which waiting shells a run may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spares {
    /// One that sees what earlier runs have changed.
    Fresh,
    /// The oldest, since nothing that start-up files set matters to it.
    Any,
    /// None: it is long and in no hurry, so it leaves them to commands.
    Leave,
}

/// Shell text around a command, which puts it in the background. A newline may stand only in single quotes.
#[derive(Clone)]
pub struct Enclosure {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

#[derive(Clone)]
pub struct Spec {
    pub work: Work,
    /// Entered in turn: the target's folder, then the caller's.
    pub cwd: Vec<Blob>,
    pub env: Vec<(String, Blob)>,
    pub tty: Option<Size>,
    pub login: bool,
    pub sudo: bool,
    pub enclosure: Option<Enclosure>,
    /// It changes nothing, so the shells that were started before it are still fresh.
    pub read_only: bool,
    pub spares: Spares,
    /// Stops it as timed out. Queueing and connecting count.
    pub deadline: Option<Instant>,
    /// Stops it as cancelled, or stops the children that it left behind.
    pub stop: CancellationToken,
    /// Names it to those who find every channel held.
    pub name: String,
    /// It stops another run, so it does not queue.
    pub(crate) urgent: bool,
}

impl Spec {
    pub fn new(work: Work) -> Self {
        Self {
            work,
            cwd: Vec::new(),
            env: Vec::new(),
            tty: None,
            login: false,
            sudo: false,
            enclosure: None,
            read_only: false,
            spares: Spares::Fresh,
            deadline: None,
            stop: CancellationToken::new(),
            name: "a background process".into(),
            urgent: false,
        }
    }

    /// Comment lines and indentation are left out of `script`, so none of its strings may span lines.
    pub fn helper(script: &str, args: impl IntoIterator<Item = impl Into<Blob>>) -> Self {
        let script = super::script::compact(script).into();
        Self::new(Work::Helper { script, args: args.into_iter().map(Into::into).collect() })
    }

    /// What `exec` asks for on `host`.
    pub fn exec(exec: &Exec, host: &Host) -> Self {
        Self {
            env: exec.env.clone(),
            tty: exec.tty,
            login: exec.login,
            sudo: exec.sudo,
            ..Self::new(Work::User(exec.command.clone())).in_folder(host, exec.cwd.as_ref())
        }
    }

    /// Runs in `cwd`, which unless it is absolute starts from the target's folder.
    #[must_use]
    pub fn in_folder(mut self, host: &Host, cwd: Option<&Blob>) -> Self {
        let absolute = cwd.is_some_and(|cwd| matches!(cwd.first(), Some(b'/' | b'~')));
        let base = host.cwd.as_deref().filter(|_| !absolute).map(Blob::from);
        self.cwd = base.into_iter().chain(cwd.cloned()).collect();
        self
    }

    /// The folder, for people to read.
    pub fn folder(&self) -> Option<String> {
        self.cwd
            .iter()
            .map(Blob::to_string)
            .reduce(|base, below| format!("{}/{below}", base.trim_end_matches('/')))
    }

    /// Refuses what no shell could be given.
    pub fn check(&self) -> Result<()> {
        let words: Vec<&[u8]> = match &self.work {
            Work::User(Command::Argv(words)) if words.first().is_none_or(|program| program.is_empty()) => {
                return Err(Error::invalid("there is no command to run"));
            }
            Work::User(Command::Argv(words)) => words.iter().map(|word| &**word).collect(),
            Work::User(Command::Script(script)) => vec![script],
            Work::Helper { script, args } => args.iter().chain([script]).map(|word| &**word).collect(),
            Work::Errand(errand) => vec![errand.library.as_bytes(), &errand.call],
        };
        if self.cwd.iter().any(|folder| folder.is_empty()) {
            return Err(Error::new(Code::BadCwd, "the folder to run in is empty text")
                .hint("name one, or leave it out"));
        }
        for (name, _) in &self.env {
            check_variable(name)?;
        }
        let settings = self.cwd.iter().chain(self.env.iter().map(|(_, value)| value));
        let texts = words.into_iter().chain(settings.map(|text| &**text));
        if texts.clone().any(|text| text.contains(&0)) {
            return Err(Error::invalid("a command, folder or variable cannot hold a NUL byte")
                .hint("send such data on stdin"));
        }
        if texts.map(|text| text.len() + 1).sum::<usize>() > MAX_SCRIPT {
            let message = format!("a command and its variables hold at most {} MiB", MAX_SCRIPT >> 20);
            return Err(Error::new(Code::TooLarge, message).hint("send the bulk on stdin"));
        }
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub struct Ended {
    pub outcome: Outcome,
    /// A child still holds its output.
    pub background: bool,
}

impl From<Outcome> for Ended {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, background: false }
    }
}
