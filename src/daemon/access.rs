//! The one access check. A handler can reach a host only through a [`Remote`], and gets one only here.

use std::sync::Arc;

use super::Call;
use crate::api::hosts::Access;
use crate::api::prompts::{Answer, PromptKind};
use crate::api::{Code, Error, Face, Result};
use crate::hosts::{Host, OpenLink};
use crate::link::Login;
use crate::prompts::Asker;
use crate::run::Remote;

pub enum Action {
    /// Changes nothing on the host.
    Read,
    /// Anything else, in the words that a person would approve.
    Change(String),
    /// A person's own interactive login, which no level binds. It needs a terminal.
    Login,
}

impl<O> Call<O> {
    /// Resolves a target, and checks that the caller may do `action` there.
    pub async fn admit(&self, target: &str, action: Action) -> Result<Remote> {
        let host = self.unless_cancelled(self.resolve(target)).await?;
        self.admit_host(host, action).await
    }

    /// Resolves a target, which may be the name that an open link's host gave itself.
    pub async fn resolve(&self, target: &str) -> Result<Arc<Host>> {
        let host = self.daemon.hosts.resolve(target, &self.caller).await?;
        match host.guessed {
            true => self.daemon.hosts.learned(host, &self.open_links()).await,
            false => Ok(host),
        }
    }

    pub fn open_links(&self) -> Vec<OpenLink> {
        self.daemon
            .links
            .all()
            .iter()
            .map(|link| OpenLink { host: link.host.clone(), info: link.info() })
            .collect()
    }

    /// The same as [`Self::admit`], for a host that was resolved earlier, as a shell's was.
    pub async fn admit_host(&self, host: Arc<Host>, action: Action) -> Result<Remote> {
        let login = Login {
            host,
            caller: self.caller.clone(),
            asker: self.asker()?,
            settings: self.daemon.hosts.settings()?,
        };
        let remote = self.daemon.runner.remote(login, self.cancel.clone());
        self.allow(&remote, action).await?;
        Ok(remote)
    }

    /// The level that binds this caller on `host`.
    pub async fn access(&self, host: &Host) -> Result<Access> {
        match self.caller.face {
            Face::Panel => Ok(Access::Allow),
            _ => self.daemon.hosts.access(host, &self.caller).await,
        }
    }

    /// Checks a further action on a host that has been admitted.
    pub async fn allow(&self, remote: &Remote, action: Action) -> Result<()> {
        let name = &remote.host.name;
        let denied = |why: String| {
            Err(Error::new(Code::Denied, why).hint("only the person who owns the config can change that"))
        };
        let change = match (self.access(&remote.host).await?, action) {
            (_, Action::Login) if self.caller.face == Face::Cli && self.caller.attended => return Ok(()),
            (Access::Allow, _) | (Access::Ask | Access::ReadOnly, Action::Read) => return Ok(()),
            (Access::Deny, _) => return denied(format!("access to {name} is denied")),
            (Access::ReadOnly, _) => {
                return denied(format!("{name} is read-only: only read, find and get are allowed"));
            }
            (Access::Ask, Action::Login) => "an interactive login".into(),
            (Access::Ask, Action::Change(change)) => change,
        };
        match self.unless_cancelled(self.asker()?.ask(PromptKind::Approval, name, &change)).await {
            Ok(Answer::Yes) => Ok(()),
            Ok(_) => Err(Error::new(Code::Denied, format!("a person declined this on {name}"))),
            Err(error) if error.code == Code::PromptNeeded => Err(Error { code: Code::Denied, ..error }),
            Err(error) => Err(error),
        }
    }

    /// Refuses a tool, in these words.
    pub fn for_a_person(&self, refusal: &str) -> Result<()> {
        match self.caller.face {
            Face::Tool => Err(Error::new(Code::Denied, refusal)),
            _ => Ok(()),
        }
    }

    fn asker(&self) -> Result<Asker> {
        let limit = self.daemon.hosts.settings()?.prompt_timeout;
        Ok(Asker {
            prompts: self.daemon.prompts.clone(),
            caller: self.caller.clone(),
            desk: self.desk.clone(),
            limit,
        })
    }
}
