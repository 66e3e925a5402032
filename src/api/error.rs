//! Our own failures. A remote command's failure is data, not an error.

use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The stable name of a failure, for callers that branch on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    UnknownTarget,
    Unreachable,
    AuthFailed,
    HostKeyUnknown,
    HostKeyChanged,
    PromptNeeded,
    LinkLost,
    BadCwd,
    NoPosixShell,
    /// The server opens terminals but runs no commands.
    ExecRefused,
    NoTmux,
    NotFound,
    NoMatch,
    AmbiguousMatch,
    StaleFile,
    Busy,
    Denied,
    TooLarge,
    InvalidArgument,
    /// A file that people edit does not make sense.
    BadConfig,
    /// No usable `ssh` on this machine.
    NoSsh,
    /// A credential could not be read.
    NoCredential,
    /// No language model is configured, or it failed.
    NoModel,
    /// The record of runs cannot be used.
    StoreFailed,
    /// The daemon could not be started or reached, or it went away.
    DaemonFailed,
    /// The caller gave up.
    Cancelled,
    /// Reading or writing failed, here or on the host.
    Io,
}

/// A failure that names its cause, and where there is one, the next step.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
    pub hint: Option<String>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), hint: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// A local failure while `doing` something, such as "cannot read config.toml".
    pub fn io(doing: impl fmt::Display, cause: impl fmt::Display) -> Self {
        Self::new(Code::Io, format!("{doing}: {cause}"))
    }

    pub fn cancelled() -> Self {
        Self::new(Code::Cancelled, "cancelled")
    }

    pub(crate) fn timed_out_connecting(target: &str) -> Self {
        Self::new(Code::Unreachable, format!("the timeout passed while connecting to {target}"))
            .hint("check the address and the network, or allow more time")
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Whether the connection is the cause.
    pub fn is_transport(&self) -> bool {
        use Code::*;
        matches!(
            self.code,
            UnknownTarget
                | Unreachable
                | AuthFailed
                | HostKeyUnknown
                | HostKeyChanged
                | PromptNeeded
                | LinkLost
                | NoSsh
                | NoCredential
                | DaemonFailed
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
