//! Links: one authenticated connection each, shared by everything that goes to the same login.

mod channel;
mod dial;
mod gate;
mod registry;
mod server;
mod slots;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use channel::Channel;
pub use dial::Login;
pub use gate::hold;
pub use registry::Links;
use server::Server;
pub use slots::{Claim, Load, Pin, Slot, Slots};

use crate::api::links::LinkInfo;
use crate::api::{Caller, Code, Error, Launch, Result, lock};
use crate::hosts::Host;
use crate::ssh::mux::{self, Endpoint, Forward, Request};
use crate::ssh::{Master, Progress};

/// With a few round trips, how long a link may leave a request unanswered before it is doubted.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Link {
    pub id: u64,
    pub host: Arc<Host>,
    /// The master's process id.
    pub pid: u32,
    pub control_path: PathBuf,
    pub server: Server,
    /// What the server printed before the login.
    pub banner: String,
    /// It took a person or a single-use token, so it cannot simply be made again.
    pub precious: bool,
    pub slots: Slots,
    /// Variables that the ssh config asks to send.
    env: Vec<String>,
    opened: Instant,
    /// How long it stays open when idle.
    persist: watch::Sender<Option<Duration>>,
    closing: CancellationToken,
    closed: CancellationToken,
    facts: Mutex<Facts>,
}

#[derive(Debug)]
struct Facts {
    round_trip: Option<Duration>,
    heard: Instant,
    killed: bool,
    hostname: Option<String>,
    launch: (Launch, &'static str),
}

impl Link {
    fn new(id: u64, login: &Login, master: &Master, attended: bool) -> Self {
        let host = &login.host;
        Self {
            id,
            host: host.clone(),
            pid: master.pid(),
            control_path: master.control_path().into(),
            server: Server { version: master.server().unwrap_or_default().into() },
            banner: master.banner(),
            precious: attended || host.single_use,
            slots: Slots::default(),
            env: sent_env(host, &login.caller),
            opened: Instant::now(),
            persist: watch::Sender::new((!host.single_use).then_some(login.settings.persist)),
            closing: CancellationToken::new(),
            closed: CancellationToken::new(),
            facts: Mutex::new(Facts {
                round_trip: None,
                heard: Instant::now(),
                killed: false,
                hostname: None,
                launch: (Launch::Auto, "nothing has run yet"),
            }),
        }
    }

    pub fn info(&self) -> LinkInfo {
        let resolved = &self.host.resolved;
        let millis = |duration: Duration| u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        LinkInfo {
            target: self.host.name.clone(),
            host: resolved.hostname.clone(),
            port: resolved.port,
            username: resolved.user.clone(),
            hostname: self.hostname(),
            pid: self.pid,
            server: self.server.version.clone(),
            launch: self.launch().0,
            channels: self.slots.load().claims(),
            age_ms: millis(self.opened.elapsed()),
            persist_ms: self.persist.borrow().map(millis),
        }
    }

    /// What the host calls itself.
    pub fn hostname(&self) -> Option<String> {
        lock(&self.facts).hostname.clone()
    }

    /// Ignores anything that could not be a host's name.
    pub fn learn_hostname(&self, name: &str) {
        let plausible = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        if plausible && name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.len() <= 253 {
            lock(&self.facts).hostname = Some(name.into());
        }
    }

    /// How runs start here and why; `Auto` until that is known.
    pub fn launch(&self) -> (Launch, &'static str) {
        lock(&self.facts).launch
    }

    pub fn learn_launch(&self, launch: Launch, why: &'static str) {
        lock(&self.facts).launch = (launch, why);
    }

    /// A recent round trip, leaning to the quickest.
    pub fn round_trip(&self) -> Duration {
        lock(&self.facts).round_trip.unwrap_or_default()
    }

    fn measured(&self, sample: Duration) {
        let mut facts = lock(&self.facts);
        facts.round_trip = Some(facts.round_trip.map_or(sample, |known| sample.min(known + known / 8)));
        facts.heard = Instant::now();
    }

    /// Notes a sign of life from the server.
    pub fn heard(&self) {
        lock(&self.facts).heard = Instant::now();
    }

    pub fn quiet_for(&self) -> Duration {
        lock(&self.facts).heard.elapsed()
    }

    /// Returns once nothing has been heard for long enough that a request made now should have been answered.
    pub async fn silence(&self) {
        let mut since = Instant::now();
        loop {
            tokio::time::sleep_until(since + PATIENCE + 4 * self.round_trip()).await;
            let heard = lock(&self.facts).heard;
            if heard <= since {
                return;
            }
            since = heard;
        }
    }

    /// Times a real round trip without opening a channel, on which a forced command would fire:
    /// it asks for a forward that no server can grant.
    pub async fn ping(&self) -> Result<Duration> {
        let nowhere = Endpoint::Unix("/dev/null/towline-check");
        let request = Request::OpenForward(Forward { remote: true, listen: nowhere, connect: nowhere });
        let began = Instant::now();
        mux::ask(&self.control_path, &request).await.map_err(|cause| self.broke(&cause))?;
        self.measured(began.elapsed());
        Ok(began.elapsed())
    }

    /// Whether the master still serves. One that is ending closes its channels just as the server would.
    pub async fn stands(&self) -> bool {
        !self.is_closed() && mux::ask(&self.control_path, &Request::Alive).await.is_ok()
    }

    /// A link made with a single-use token stays open regardless.
    pub fn set_persist(&self, persist: Duration) {
        self.persist.send_modify(|current| *current = current.and(Some(persist)));
    }

    /// Ends the master. Whatever is still running on it is lost.
    pub fn close(&self) {
        self.closing.cancel();
    }

    /// Closes it as soon as nothing uses it.
    fn retire(&self) {
        self.persist.send_replace(Some(Duration::ZERO));
    }

    pub fn is_closed(&self) -> bool {
        self.closing.is_cancelled()
    }

    /// Returns once the master has gone.
    pub async fn closed(&self) {
        self.closed.cancelled().await;
    }

    /// Waits for the master to go, and says whether it had no chance to finish what it was doing.
    pub async fn was_killed(&self) -> bool {
        self.closed().await;
        lock(&self.facts).killed
    }

    /// The error for work that the link took with it.
    pub fn lost(&self) -> Error {
        let error = Error::new(Code::LinkLost, format!("the link to {} was lost", self.host.name));
        match self.host.single_use {
            true => error.hint("its token worked only once; get a new token from the gateway"),
            false => error.hint("the next command logs in again"),
        }
    }

    /// The error for a failed exchange with the master, which is given up unless the fault is our own.
    fn broke(&self, cause: &io::Error) -> Error {
        if let Some(libc::EMFILE | libc::ENFILE | libc::ENOSPC | libc::ENOMEM | libc::EAGAIN) =
            cause.raw_os_error()
        {
            return Error::io("cannot open a channel", cause);
        }
        self.close();
        self.lost()
    }

    /// Owns the master until it exits, is closed, or has been idle for long enough.
    async fn keep(&self, mut master: Master) {
        tokio::select! {
            () = async { while let Progress::Spoke = master.progress().await {} } => {}
            () = self.closing.cancelled() => {}
            () = self.idle() => {}
        }
        self.close();
        let killed = !master.end().await;
        lock(&self.facts).killed = killed;
        self.closed.cancel();
    }

    async fn idle(&self) {
        let (mut load, mut persist) = (self.slots.watch(), self.persist.subscribe());
        loop {
            let _ = load.wait_for(Load::is_idle).await;
            let used = load.borrow().uses();
            let limit = persist.borrow_and_update().unwrap_or(Duration::MAX);
            tokio::select! {
                // Even a link that is not to persist must outlast the request that opened it.
                () = tokio::time::sleep(limit.max(Duration::from_millis(100))) => return,
                _ = async { load.wait_for(|load| load.uses() != used).await.is_ok() } => {}
                _ = persist.changed() => {}
            }
        }
    }
}

/// The caller's variables that the ssh config's `SendEnv` names.
fn sent_env(host: &Host, caller: &Caller) -> Vec<String> {
    let patterns = host.resolved.send_env().filter_map(|pattern| globset::Glob::new(pattern).ok());
    let wanted = globset::GlobSet::new(patterns).unwrap_or_default();
    let sent = caller.env.iter().filter(|(name, _)| wanted.is_match(name));
    sent.map(|(name, value)| format!("{name}={value}")).collect()
}
