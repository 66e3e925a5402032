//! Which links are open. However many ask at once, a login is made once.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::dial::{CONTROL_PREFIX, Dialed, Dialer};
use super::{Link, Login};
use crate::api::prompts::Askpass;
use crate::api::{Code, Error, InUse, Paths, Result, lock};
use crate::events::{Event, Events};
use crate::ssh::mux;

/// Held while dialling. It keeps the last failure for those who waited on that same attempt.
type Turn = tokio::sync::Mutex<Option<(Instant, Error)>>;

pub struct Links {
    dialer: Dialer,
    events: Arc<Events>,
    logins: AtomicU64,
    state: Mutex<State>,
    turns: InUse<Turn>,
}

#[derive(Default)]
struct State {
    open: BTreeMap<u64, Arc<Link>>,
    /// By key, the link that takes new work.
    current: HashMap<String, u64>,
}

impl Links {
    /// First ends the masters that a crashed daemon left behind.
    pub async fn new(paths: &Paths, askpass: PathBuf, events: Arc<Events>) -> Arc<Self> {
        for entry in std::fs::read_dir(&paths.runtime_dir).into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with(CONTROL_PREFIX) {
                let path = entry.path();
                let _ = tokio::time::timeout(
                    Duration::from_millis(500),
                    mux::ask(&path, &mux::Request::Terminate),
                )
                .await;
                let _ = std::fs::remove_file(path);
            }
        }
        Arc::new(Self {
            dialer: Dialer::new(paths.clone(), askpass),
            events,
            logins: 0.into(),
            state: Mutex::default(),
            turns: InUse::default(),
        })
    }

    /// The open link for a host's key.
    pub fn find(&self, key: &str) -> Option<Arc<Link>> {
        let state = lock(&self.state);
        state.open.get(state.current.get(key)?).filter(|link| !link.is_closed()).cloned()
    }

    /// Every open link, oldest first.
    pub fn all(&self) -> Vec<Arc<Link>> {
        lock(&self.state).open.values().filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn logins(&self) -> u64 {
        self.logins.load(Ordering::Relaxed)
    }

    /// The host's link, logging in if there is none.
    pub async fn get(self: &Arc<Self>, login: &Login) -> Result<Arc<Link>> {
        self.get_other_than(login, None).await
    }

    /// A link to use in place of one that has gone quiet. The old one keeps the work that it has,
    /// since it may only be slow.
    pub async fn replace(self: &Arc<Self>, login: &Login, quiet: &Link) -> Result<Arc<Link>> {
        if quiet.host.single_use {
            return Err(quiet.lost());
        }
        let link = self.get_other_than(login, Some(quiet.id)).await?;
        quiet.retire();
        Ok(link)
    }

    /// A second login that takes no other work and closes once it is unused.
    pub async fn extra(self: &Arc<Self>, login: &Login) -> Result<Arc<Link>> {
        let link = self.adopt(login, self.dialer.dial(login).await?);
        link.retire();
        Ok(link)
    }

    /// Answers a question from one of our ssh processes. None means that its login has ended.
    pub(crate) async fn askpass(&self, question: Askpass) -> Option<String> {
        self.dialer.relay(question).await
    }

    async fn get_other_than(self: &Arc<Self>, login: &Login, shunned: Option<u64>) -> Result<Arc<Link>> {
        let key = &login.host.key;
        let found = || self.find(key).filter(|link| Some(link.id) != shunned);
        if let Some(link) = found() {
            return Ok(link);
        }
        let (turn, waiting_since) = (self.turns.get(key.clone(), Turn::default), Instant::now());
        let mut failure = turn.lock().await;
        if let Some(link) = found() {
            return Ok(link);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(when, _)| *when >= waiting_since) {
            let could_do_better = login.caller.password.is_some()
                || (login.caller.attended && matches!(error.code, Code::PromptNeeded | Code::HostKeyUnknown));
            if !could_do_better {
                return Err(error.clone());
            }
        }
        let dialed = self
            .dialer
            .dial(login)
            .await
            .inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        let link = self.adopt(login, dialed);
        lock(&self.state).current.insert(key.clone(), link.id);
        Ok(link)
    }

    fn adopt(self: &Arc<Self>, login: &Login, Dialed { master, attended }: Dialed) -> Arc<Link> {
        let id = self.logins.fetch_add(1, Ordering::Relaxed) + 1;
        let link = Arc::new(Link::new(id, login, &master, attended));
        lock(&self.state).open.insert(id, link.clone());
        let (links, kept) = (self.clone(), link.clone());
        tokio::spawn(async move {
            links.events.publish(Event::Changed);
            kept.keep(master).await;
            let mut state = lock(&links.state);
            state.open.remove(&id);
            state.current.retain(|_, current| *current != id);
            drop(state);
            links.events.publish(Event::Changed);
        });
        link
    }
}
