//! The handle through which every operation reaches a host.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::feed::Input;
use super::follow::Told;
use super::life::Run;
use super::pool::Pool;
use super::spec::{Ended, Spec, Work};
use crate::api::prompts::{Answer, PromptKind};
use crate::api::text::excerpt;
use crate::api::{Caller, Capture, Code, Command, Error, Launch, Outcome, Result, Size, Stream, lock};
use crate::hosts::Host;
use crate::link::{Channel, Claim, Link, Links, Load, Login, Slot};
use crate::prompts::credential;
use crate::ssh::SessionRequest;

/// Holds each link's spares.
pub struct Runner {
    links: Arc<Links>,
    pools: Mutex<HashMap<u64, Arc<Pool>>>,
}

impl Runner {
    pub fn new(links: Arc<Links>) -> Arc<Self> {
        Arc::new(Self { links, pools: Mutex::default() })
    }

    pub fn remote(self: &Arc<Self>, login: Login, cancel: CancellationToken) -> Remote {
        let (host, caller) = (login.host.clone(), login.caller.clone());
        Remote { host, caller, cancel, runner: self.clone(), login, sudo_password: Arc::default(), via: None }
    }
}

/// A host, as one caller reaches it. It logs in when first needed.
#[derive(Clone)]
pub struct Remote {
    pub host: Arc<Host>,
    pub caller: Arc<Caller>,
    /// Stops every run that has not ended.
    pub cancel: CancellationToken,
    runner: Arc<Runner>,
    login: Login,
    /// Kept for this request alone, whose later steps and whose stopping need it too.
    sudo_password: Arc<tokio::sync::Mutex<Option<SecretString>>>,
    via: Option<Arc<Link>>,
}

impl Remote {
    /// The same host and caller, for work that outlives the request.
    #[must_use]
    pub fn apart(&self) -> Self {
        let mut apart = Self { cancel: CancellationToken::new(), via: None, ..self.clone() };
        apart.login.asker.desk = None;
        apart
    }

    /// Uses this link and no other.
    #[must_use]
    pub fn on(mut self, link: &Arc<Link>) -> Self {
        self.via = Some(link.clone());
        self
    }

    pub async fn link(&self) -> Result<Arc<Link>> {
        match &self.via {
            Some(link) if link.is_closed() => Err(link.lost()),
            Some(link) => Ok(link.clone()),
            None => self.runner.links.get(&self.login).await,
        }
    }

    /// How this host's commands start, as far as is known without logging in.
    pub fn launch(&self) -> Launch {
        self.runner.links.find(&self.host.key).map_or(self.host.launch, |link| self.launch_on(&link))
    }

    /// Starts a run, which takes one round trip on a warm link.
    pub fn start(&self, mut spec: Spec, input: Input) -> Process {
        spec.stop = spec.stop.child_token();
        let ((out, told), (sizes, resized)) =
            (mpsc::channel(2), watch::channel(spec.tty.unwrap_or_default()));
        let process = Process { told, ended: None, sizes };
        tokio::spawn(Run { remote: self.clone(), spec, out }.live(input, resized));
        process
    }

    /// Runs to the end, keeping the head and tail of each stream within `limit`.
    pub async fn capture(&self, spec: Spec, input: Input, limit: usize) -> Captured {
        let mut process = self.start(spec, input);
        let mut streams = [Capture::new(limit), Capture::new(limit)];
        while let Some((stream, bytes)) = process.next().await {
            streams[stream as usize].push(&bytes);
        }
        let [stdout, stderr] = streams.map(Capture::into_bytes);
        Captured { outcome: process.end().await.outcome, stdout, stderr }
    }

    /// Opens a channel for long-lived work, which `holder` names to those who find every channel held.
    /// The request is made again if the link fails before the server has answered, so its command must be
    /// harmless to repeat.
    pub async fn channel(&self, holder: &str, request: SessionRequest<'_>) -> Result<Channel> {
        let mut failures = 0;
        loop {
            let link = self.link().await?;
            let claim = link.slots.claim(&self.host.name, Some(holder)).await?;
            let error = match self.open_or_replace(&link, request).await {
                Ok(Some(mut channel)) => {
                    channel.control.claim = Some(claim);
                    return Ok(channel);
                }
                Ok(None) => refuses_channels(&link),
                Err(error) if error.code == Code::LinkLost => error,
                Err(error) => return Err(error),
            };
            drop(claim);
            failures += 1;
            if failures > 6 {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(5) * (1 << failures)).await;
        }
    }

    /// Sets a channel aside for an `ssh` of the caller's own, which cannot retry a refusal. Until the
    /// server has shown that there is room, the spares make way.
    pub async fn lend(&self, holder: &str) -> Result<(Arc<Link>, Claim, Slot)> {
        let link = self.link().await?;
        let claim = link.slots.claim(&self.host.name, Some(holder)).await?;
        let mut slot = link.slots.slot().await;
        slot.lend();
        self.pool(&link).make_way();
        let fits = |load: &Load| load.channels <= load.limit_for_spares() || load.closing == 0;
        let _ = tokio::time::timeout(Duration::from_secs(3), link.slots.watch().wait_for(fits)).await;
        Ok((link, claim, slot))
    }

    /// Says that a lent channel's work has ended. One new spare takes the place of all, which are outdated,
    /// so that the next to be lent finds room.
    pub fn take_back(&self, link: &Arc<Link>) {
        if self.launch_on(link) == Launch::Warm {
            let pool = self.pool(link);
            pool.clear();
            pool.ran(None);
        }
    }

    /// Times a real round trip on an open link, and gives the link up if it has gone quiet.
    pub async fn probe(&self, link: &Arc<Link>) -> Result<Duration> {
        let answered = async {
            if self.launch_on(link) != Launch::Warm {
                return link.ping().await;
            }
            let spec = Spec { read_only: true, urgent: true, ..Spec::new(Work::User(Command::argv([":"]))) };
            let began = tokio::time::Instant::now();
            match self.clone().on(link).capture(spec, Input::None, 0).await.status() {
                Err(error) if error.code == Code::Busy => link.ping().await,
                status => status.map(|_| began.elapsed()),
            }
        };
        tokio::select! {
            answered = answered => answered,
            () = link.silence() => {
                if !link.precious && link.slots.load().claims() == 0 {
                    link.close();
                }
                Err(Error::new(Code::LinkLost, format!("the link to {} does not answer", self.host.name)))
            }
        }
    }

    /// Says that something other than a run, such as a shell, may have changed what a new shell would see.
    pub fn changed(&self, took: Duration) {
        if let Some(link) =
            self.runner.links.find(&self.host.key).filter(|link| self.launch_on(link) == Launch::Warm)
        {
            self.pool(&link).ran(Some(took));
        }
    }

    pub(super) fn launch_on(&self, link: &Link) -> Launch {
        match (self.host.launch, link.launch().0) {
            (Launch::Auto, Launch::Auto) if link.server.has_no_shell() => {
                link.learn_launch(Launch::Raw, "this kind of server has no POSIX shell");
                Launch::Raw
            }
            (Launch::Auto | Launch::Warm, learned) => learned,
            (chosen, _) => chosen,
        }
    }

    pub(super) fn pool(&self, link: &Arc<Link>) -> Arc<Pool> {
        let new = || {
            let (pool, runner, id) = (Arc::new(Pool::new(link.clone())), self.runner.clone(), link.id);
            let kept = pool.clone();
            tokio::spawn(async move {
                kept.keep().await;
                lock(&runner.pools).remove(&id);
            });
            pool
        };
        lock(&self.runner.pools).entry(link.id).or_insert_with(new).clone()
    }

    pub(super) async fn replace(&self, quiet: &Link) -> Result<Arc<Link>> {
        self.runner.links.replace(&self.login, quiet).await
    }

    pub(super) async fn extra_link(&self) -> Result<Arc<Link>> {
        self.runner.links.extra(&self.login).await
    }

    /// Opens a channel, or fails as `link_lost` once a new link stands in for one that does not answer.
    pub(super) async fn open_or_replace(
        &self,
        link: &Arc<Link>,
        request: SessionRequest<'_>,
    ) -> Result<Option<Channel>> {
        let replaced = async {
            link.silence().await;
            // If no new link can be had, this one may still be only slow. Its keepalives will tell.
            if self.replace(link).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        let slot = link.slots.slot().await;
        tokio::select! {
            biased;
            opened = Channel::open(link, slot, request) => opened,
            () = replaced => Err(link.lost()),
        }
    }

    /// The password for sudo. A second request in one run means that the first was wrong.
    pub(super) async fn sudo_password(&self, again: bool) -> Result<SecretString> {
        let (name, mut kept) = (&self.host.name, self.sudo_password.lock().await);
        if again {
            *kept = None;
            return Err(Error::new(Code::AuthFailed, format!("sudo on {name} refused the password")));
        }
        // A gateway's credential is the gateway's, and must not reach the machine behind it.
        let password = match (&*kept, self.host.credential.as_ref().filter(|_| !self.host.gateway)) {
            (Some(password), _) => password.clone(),
            (None, Some(reference)) => credential::resolve(reference, &self.caller).await?,
            (None, None) => {
                let question = format!("[sudo] password for {}: ", self.host.address());
                match self.login.asker.ask(PromptKind::Password, name, &question).await? {
                    Answer::Text(password) => password.into(),
                    _ => return Err(Error::new(Code::AuthFailed, format!("sudo on {name} was declined"))),
                }
            }
        };
        // Whatever followed a line end would become the command's input.
        if password.expose_secret().contains(['\n', '\r']) {
            return Err(Error::new(Code::NoCredential, "the password for sudo holds a line end"));
        }
        Ok(kept.insert(password).clone())
    }
}

pub(super) fn refuses_channels(link: &Link) -> Error {
    Error::new(Code::Busy, format!("{} refuses to open a channel", link.host.name))
        .hint("check MaxSessions on the server; `towline close` starts afresh")
}

/// A run in progress. Dropping it before its end stops it; dropping it afterwards leaves its children be.
pub struct Process {
    told: mpsc::Receiver<Told>,
    ended: Option<Ended>,
    sizes: watch::Sender<Size>,
}

impl Process {
    /// The next output, or none at the command's end. Called on after that, it gives what background
    /// children write, and then none. Cancel-safe.
    pub async fn next(&mut self) -> Option<(Stream, Bytes)> {
        match self.told.recv().await {
            Some(Told::Output(stream, bytes)) => return Some((stream, bytes)),
            Some(Told::Ended(ended)) => self.ended = Some(ended),
            None if self.ended.is_some() => {}
            None => {
                self.ended =
                    Some(Outcome::Lost(Error::new(Code::DaemonFailed, "the run's task failed")).into())
            }
        }
        None
    }

    /// Waits for the end, discarding any output that has not been read. Cancel-safe.
    pub async fn end(&mut self) -> Ended {
        loop {
            match &self.ended {
                Some(ended) => return ended.clone(),
                None => drop(self.next().await),
            }
        }
    }

    pub fn resize(&self, size: Size) {
        self.sizes.send_replace(size);
    }
}

#[derive(Debug)]
pub struct Captured {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Captured {
    /// The status of a run that ended by itself; anything else is an error.
    pub fn status(&self) -> Result<u8> {
        match &self.outcome {
            Outcome::Exited(status) => Ok(*status),
            Outcome::NotStarted(error) | Outcome::Lost(error) => Err(error.clone()),
            Outcome::Timeout { .. } => Err(Error::new(Code::Unreachable, "the host did not finish in time")),
            _ => Err(Error::cancelled()),
        }
    }

    /// The stdout of a run that succeeded. Otherwise the error says what failed while `doing` it.
    pub fn success(self, doing: &str) -> Result<Vec<u8>> {
        match self.status()? {
            0 => Ok(self.stdout),
            _ => Err(Error::io(doing, excerpt(&self.stderr))),
        }
    }
}
