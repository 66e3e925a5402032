//! What OpenSSH's configuration makes of a destination. Only `ssh -G` knows that for certain.

use std::ffi::OsString;
use std::time::Duration;

use super::diagnose::{cannot_run_ssh, no_ssh};
use crate::api::{Caller, Code, Error, Result, show_duration, text};

/// `Match exec` and `CanonicalizeHostname` can make `ssh -G` wait on anything.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

/// The answer of `ssh -G`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolved {
    pub hostname: String,
    pub port: u16,
    pub user: String,
    /// Every line, as a lower-case keyword and its value.
    pub options: Vec<(String, String)>,
}

impl Resolved {
    /// Asks the caller's `ssh` about `args`: options, `--` and a destination. It connects to nothing.
    pub async fn ask(args: &[OsString], caller: &Caller) -> Result<Self> {
        let mut ssh = caller.command("ssh");
        let answer = tokio::time::timeout(LONGEST_WAIT, ssh.args(["-G", "-T"]).args(args).output()).await;
        let answer = answer.map_err(|_| {
            Error::new(Code::BadConfig, format!("`ssh -G` gave no answer in {}", show_duration(LONGEST_WAIT)))
                .hint("look for a slow `Match exec` or `CanonicalizeHostname` in your ssh config")
        })?;
        let answer = answer.map_err(|cause| cannot_run_ssh(&cause))?;
        if !answer.status.success() {
            let said = text::excerpt(&answer.stderr);
            return Err(Error::new(Code::BadConfig, format!("ssh cannot use its configuration: {said}"))
                .hint("correct it until `ssh -G HOST` works"));
        }
        Self::parse(&String::from_utf8_lossy(&answer.stdout))
            .ok_or_else(|| no_ssh("the `ssh` on PATH does not answer -G as OpenSSH does"))
    }

    fn parse(answer: &str) -> Option<Self> {
        let lines = answer.lines().filter_map(|line| line.split_once(' '));
        let options = lines.map(|(name, value)| (name.to_ascii_lowercase(), value.to_owned())).collect();
        let all = Self { options, ..Self::default() };
        Some(Self {
            hostname: all.get("hostname")?.into(),
            port: all.get("port")?.parse().ok()?,
            user: all.get("user")?.into(),
            ..all
        })
    }

    /// The first value of a lower-case keyword.
    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.options.iter().find(|(name, _)| name == keyword).map(|(_, value)| value.as_str())
    }

    /// The patterns that name the local variables to send.
    pub fn send_env(&self) -> impl Iterator<Item = &str> {
        self.options.iter().filter(|(keyword, _)| keyword == "sendenv").map(|(_, pattern)| pattern.as_str())
    }

    /// The `ProxyJump` and `ProxyCommand` that lead to the host.
    pub fn route(&self) -> (Option<&str>, Option<&str>) {
        let set = |keyword| self.get(keyword).filter(|value| *value != "none");
        (set("proxyjump"), set("proxycommand"))
    }

    /// The lines that decide which machine is reached, and how one logs in there.
    pub fn login_lines(&self) -> impl Iterator<Item = &(String, String)> {
        // `%n` and `%k` carry the alias into a ProxyCommand or a file name.
        let alias_matters =
            self.options.iter().any(|(_, value)| value.contains("%n") || value.contains("%k"));
        self.options.iter().filter(move |(keyword, _)| match keyword.as_str() {
            "host" => alias_matters,
            // A link overrides all of these.
            "controlmaster"
            | "controlpath"
            | "controlpersist"
            | "dynamicforward"
            | "localforward"
            | "remoteforward"
            | "forkafterauthentication"
            | "loglevel"
            | "remotecommand"
            | "requesttty"
            | "sessiontype" => false,
            _ => true,
        })
    }
}
