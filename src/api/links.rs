//! Requests about links and the daemon that holds them.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Launch, RunId, op};

/// An open link.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LinkInfo {
    /// The name that it was opened by.
    pub target: String,
    pub host: String,
    pub port: u16,
    pub username: String,
    /// What the host calls itself, once a run has shown it.
    pub hostname: Option<String>,
    /// The ssh master's process id.
    pub pid: u32,
    /// The server's version string.
    pub server: String,
    pub launch: Launch,
    /// Channels that hold work.
    pub channels: usize,
    pub age_ms: u64,
    /// How long it stays open when idle. A link made with a single-use token has no limit.
    pub persist_ms: Option<u64>,
}

/// Logs in unless there is a link already.
#[derive(Serialize, Deserialize)]
pub struct Open {
    pub target: String,
    pub persist: Option<Duration>,
}
op!(Open, "open" => Opened);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opened {
    #[serde(flatten)]
    pub link: LinkInfo,
    /// The link was there before.
    pub reused: bool,
}

/// Proves an open link with a real round trip. It never logs in.
#[derive(Serialize, Deserialize)]
pub struct Check {
    pub target: String,
}
op!(Check, "check" => Checked);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checked {
    #[serde(flatten)]
    pub link: LinkInfo,
    pub round_trip_ms: f64,
}

/// Stops the runs on a link, or on every link, and closes it.
#[derive(Serialize, Deserialize)]
pub struct Close {
    pub target: Option<String>,
}
op!(Close, "close" => Closed);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Closed {
    pub closed: usize,
    pub targets: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct ListLinks {}
op!(ListLinks, "links" => Vec<LinkInfo>);

/// Holds one channel slot for the caller's own `ssh` until the call is dropped.
///
/// A command is recorded as a run. The call's input is then one byte, that `ssh`'s exit status, and the
/// reply comes once that is recorded or the run is to be stopped.
#[derive(Serialize, Deserialize)]
pub struct Borrow {
    pub target: String,
    /// What will run; none for a person's interactive login.
    pub command: Option<String>,
}
op!(Borrow, "borrow" => (), Borrowed);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Borrowed {
    pub control_path: PathBuf,
    pub cwd: Option<String>,
    pub forward_agent: bool,
    /// The `SendEnv` patterns of the ssh config.
    #[serde(default)]
    pub send_env: Vec<String>,
    /// The run that it is recorded as.
    pub id: Option<RunId>,
}

/// Asks the daemon about itself.
#[derive(Serialize, Deserialize)]
pub struct Status {}
op!(Status, "daemon.status" => DaemonInfo);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DaemonInfo {
    pub pid: u32,
    pub version: String,
    pub socket: PathBuf,
    pub uptime_ms: u64,
    pub links: Vec<LinkInfo>,
    /// Logins made since it started.
    pub logins: u64,
    /// What would end with it.
    pub work: Vec<String>,
}

/// Ends the daemon, after stopping its runs and closing its links.
#[derive(Serialize, Deserialize)]
pub struct Stop {
    /// Answer `busy` rather than end live work.
    pub if_idle: bool,
}
op!(Stop, "daemon.stop" => DaemonInfo);

/// Logs in if need be, and reports on the host. A failed login is the error.
#[derive(Serialize, Deserialize)]
pub struct Examine {
    pub target: String,
}
op!(Examine, "examine" => Vec<Finding>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Something works less well than it could.
    Warn,
    Fail,
}

/// One line of `towline doctor`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub name: String,
    pub status: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

impl Finding {
    pub fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status: Verdict::Ok, detail: detail.into(), fix: None }
    }

    pub fn warn(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Verdict::Warn, fix: Some(fix.into()), ..Self::ok(name, detail) }
    }

    pub fn failed(name: &str, error: super::Error) -> Self {
        Self { status: Verdict::Fail, fix: error.hint, ..Self::ok(name, error.message) }
    }
}
