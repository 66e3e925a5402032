//! Getting a command started, at most once: choosing a channel, and reading what comes before the start marker.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use secrecy::ExposeSecret;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::clerk::{self, Clerk, Errand};
use super::feed::Feed;
use super::flight::{Flight, Step};
use super::frame::{Mark, Marker};
use super::hello::{self, Hello};
use super::pool::{self, Pool};
use super::remote::Remote;
use super::script::{self, Scripts};
use super::spec::{Spares, Spec, Work};
use super::stop;
use crate::api::text::excerpt;
use crate::api::{Code, Error, Launch, Outcome, Result};
use crate::link::{Channel, Claim, Link};
use crate::ssh::{self, SessionRequest};

/// How often a run tries again after a link or a spare failed it, and after a server with no channel
/// of ours open refused one.
const RETRIES: usize = 8;

/// A link that has been quiet for this long may be dead.
const IN_DOUBT: Duration = Duration::from_secs(1);

/// How far a run has come, for whoever has to stop it.
#[derive(Clone)]
pub(super) enum Stage {
    Connecting,
    Queued,
    /// sudo waits for a password that has not been sent.
    Asking,
    /// It may be running.
    Sent {
        link: Arc<Link>,
        marker: Marker,
        pid: Option<u32>,
        framed: bool,
    },
}

/// A command that has started.
pub(super) struct Started {
    pub flight: Flight,
    pub framed: bool,
    /// An end marker that overtook the start marker on the other stream.
    pub ends: Vec<u8>,
}

/// Why a try did not start the command.
enum Miss {
    /// It provably did not start.
    Again(Error),
    /// The server had no channel to give.
    Refused,
    Failed(Outcome),
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        match error.code {
            Code::LinkLost => Self::Again(error),
            _ => Self::Failed(Outcome::NotStarted(error)),
        }
    }
}

pub(super) struct Launcher<'a> {
    pub remote: &'a Remote,
    pub spec: &'a Spec,
    pub feed: &'a mut Feed,
    pub stage: &'a watch::Sender<Stage>,
    /// Once cancelled, nothing more is sent.
    pub halt: &'a CancellationToken,
}

/// One try, on one link.
struct Attempt<'a> {
    link: Arc<Link>,
    pool: &'a Arc<Pool>,
    began: Instant,
    first_run: Option<tokio::sync::MutexGuard<'a, ()>>,
    /// The command went to a waiting shell.
    warm: bool,
}

impl Launcher<'_> {
    pub async fn launch(&mut self) -> Result<Started, Outcome> {
        self.spec.check().map_err(Outcome::NotStarted)?;
        let mut failures = 0;
        loop {
            self.stage.send_replace(Stage::Connecting);
            if self.halt.is_cancelled() {
                return Err(Outcome::NotStarted(Error::cancelled()));
            }
            let link = self.remote.link().await.map_err(Outcome::NotStarted)?;
            self.stage.send_replace(Stage::Queued);
            let error = match self.attempt(link.clone()).await {
                Ok(started) => return Ok(started),
                Err(Miss::Failed(outcome)) => return Err(outcome),
                Err(Miss::Again(error)) => Some(error),
                Err(Miss::Refused) => {
                    let alone = link.slots.load().channels == 0;
                    tokio::time::sleep(Duration::from_millis(5) * (1 << failures)).await;
                    alone.then(|| super::remote::refuses_channels(&link))
                }
            };
            failures += usize::from(error.is_some());
            if let Some(error) = error.filter(|_| failures > RETRIES) {
                return Err(Outcome::NotStarted(error));
            }
            self.feed.rewind();
        }
    }

    async fn attempt(&mut self, link: Arc<Link>) -> Result<Started, Miss> {
        let _pin = link.slots.pin();
        let claim = self.claim(&link).await?;
        let pool = self.remote.pool(&link);
        let mut attempt = Attempt { link, pool: &pool, began: Instant::now(), first_run: None, warm: false };
        if self.remote.launch_on(&attempt.link) == Launch::Auto {
            let turn = timeout(Duration::from_secs(2), pool.first_run.lock()).await.ok();
            attempt.first_run = turn.filter(|_| attempt.link.launch().0 == Launch::Auto);
        }
        let launch = self.remote.launch_on(&attempt.link);
        let mut flight = match launch {
            Launch::Terminal => return Err(exec_refused(&attempt.link).into()),
            Launch::Raw => self.raw(&attempt).await?,
            Launch::Warm if self.spec.tty.is_none() => {
                let clerk = self.errand().and_then(|_| pool.take_clerk());
                match if clerk.is_some() { clerk } else { pool.take(self.spec).await } {
                    Some(shell) => self.warm(&mut attempt, shell),
                    None => self.plain(&mut attempt).await?,
                }
            }
            _ => self.plain(&mut attempt).await?,
        };
        flight.channel.control.claim = claim;
        flight.channel.control.ends_by_itself = false;
        self.sent(&flight, launch != Launch::Raw);
        if launch == Launch::Raw {
            self.feed.started();
            return Ok(Started { flight, framed: false, ends: Vec::new() });
        }
        // Under sudo, input could be taken for a password; a terminal would echo it.
        if !self.spec.sudo && self.spec.tty.is_none() {
            self.feed.send_ahead();
        }
        self.await_start(attempt, flight).await
    }

    async fn claim(&self, link: &Link) -> Result<Option<Claim>> {
        if !self.spec.urgent {
            return link.slots.claim(&self.remote.host.name, None).await.map(Some);
        }
        let load = link.slots.load();
        match load.claims() < load.limit() {
            true => Ok(None),
            false => Err(Error::new(Code::Busy, "no channel is left")),
        }
    }

    fn sent(&self, flight: &Flight, framed: bool) {
        let (link, marker) = (flight.link().clone(), flight.marker.clone());
        self.stage.send_replace(Stage::Sent { link, marker, pid: flight.pid, framed });
    }

    /// The work, if a clerk can do it.
    fn errand(&self) -> Option<&Errand> {
        let Spec { work: Work::Errand(errand), spares: Spares::Any, sudo: false, .. } = self.spec else {
            return None;
        };
        self.feed.is_whole().then_some(errand)
    }

    /// Gives the command to a shell that waits. A spare that gets an errand becomes a clerk.
    fn warm(&self, attempt: &mut Attempt, mut shell: Flight) -> Flight {
        attempt.warm = true;
        let scripts = Scripts { spec: self.spec, marker: &shell.marker, dialect: &attempt.pool.dialect() };
        let lines = match self.errand() {
            Some(errand) => {
                let hire = if shell.clerk.is_none() {
                    script::clerk(&shell.marker, scripts.dialect)
                } else {
                    Vec::new()
                };
                let clerk = shell.clerk.get_or_insert_with(Clerk::new);
                [hire, scripts.errand_line(errand, clerk, !self.feed.is_empty())].concat()
            }
            None => scripts.warm_line(),
        };
        shell.send(lines);
        shell
    }

    async fn plain(&mut self, attempt: &mut Attempt<'_>) -> Result<Flight, Miss> {
        let (spec, marker, dialect) = (self.spec, Marker::random(), attempt.pool.dialect());
        // A server takes no input until the command has started, so waiting for a line costs a round trip.
        // Without that gate a request can be withdrawn only by closing the link, which other work may need.
        let shared = spec.urgent || attempt.link.slots.load().claims() > 1;
        let in_doubt = shared && attempt.link.quiet_for() > IN_DOUBT;
        // With stdin left open, a start-up file that reads it needs the padding that comes before the line.
        let prefers_gate = in_doubt || spec.sudo || spec.tty.is_some();
        let gated =
            !spec.env.is_empty() || !self.feed.is_empty() || (prefers_gate && !attempt.pool.stdin_is_eaten());
        let (command, line) = Scripts { spec, marker: &marker, dialect: &dialect }.plain(gated);
        if command.len() > attempt.link.server.longest_request() {
            return self.on_stdin(attempt, marker).await;
        }
        let request = SessionRequest { command: &command, terminal: spec.tty, raw: !spec.env.is_empty() };
        let channel = if gated {
            self.open(attempt, request).await?
        } else {
            self.open_ungated(attempt, &marker, request).await?
        };
        let mut flight = Flight::new(channel, marker, spec.tty.is_some());
        if gated {
            flight.send(line);
        }
        Ok(flight)
    }

    /// Sends a command that no SSH request could hold to a shell opened for it.
    async fn on_stdin(&mut self, attempt: &mut Attempt<'_>, marker: Marker) -> Result<Flight, Miss> {
        let (link, pool) = (attempt.link.clone(), attempt.pool);
        let is_audited = || self.remote.host.launch == Launch::Plain || pool.is_watched();
        let readable_only = || match self.spec.tty.is_some() || is_audited() {
            true => Err(too_long(&link)),
            false => Ok(()),
        };
        readable_only()?;
        let request = SessionRequest {
            command: &script::spare(&marker, &attempt.pool.dialect()),
            ..SessionRequest::default()
        };
        let mut flight = Flight::new(self.open(attempt, request).await?, marker, false);
        let hello = timeout(Duration::from_secs(30), pool::greet(&mut flight)).await.ok().flatten();
        self.learn(attempt, hello.ok_or_else(|| too_long(&link))?);
        readable_only()?;
        Ok(self.warm(attempt, flight))
    }

    async fn raw(&mut self, attempt: &Attempt<'_>) -> Result<Flight, Miss> {
        let spec = self.spec;
        let no_shell = |what| {
            Error::new(
                Code::NoPosixShell,
                format!("{} has no POSIX shell, which {what}", self.remote.host.name),
            )
            .hint("only plain commands run there")
        };
        let Work::User(command) = &spec.work else { return Err(no_shell("this operation needs").into()) };
        if !spec.cwd.is_empty() || !spec.env.is_empty() || spec.login || spec.sudo {
            return Err(no_shell("a folder, variables, --login and --sudo need").into());
        }
        let (command, marker) = (command.source(), Marker::random());
        if command.len() > attempt.link.server.longest_request() {
            return Err(too_long(&attempt.link).into());
        }
        if command.is_empty() {
            return Err(Error::invalid("there is no command to run").into());
        }
        let request = SessionRequest { command: &command, terminal: spec.tty, raw: false };
        let mut flight =
            Flight::new(self.open_ungated(attempt, &marker, request).await?, marker, spec.tty.is_some());
        flight.unframe();
        Ok(flight)
    }

    /// Opens a channel on which nothing runs until we say so. It can be abandoned at any moment.
    async fn open(&self, attempt: &Attempt<'_>, request: SessionRequest<'_>) -> Result<Channel, Miss> {
        self.remote.open_or_replace(&attempt.link, request).await?.ok_or(Miss::Refused)
    }

    /// Opens a channel whose command starts as soon as the server has the request.
    async fn open_ungated(
        &self,
        attempt: &Attempt<'_>,
        marker: &Marker,
        request: SessionRequest<'_>,
    ) -> Result<Channel, Miss> {
        let link = &attempt.link;
        let slot = link.slots.slot().await;
        if link.is_closed() {
            return Err(link.lost().into());
        }
        let framed = self.remote.launch_on(link) != Launch::Raw;
        self.stage.send_replace(Stage::Sent {
            link: link.clone(),
            marker: marker.clone(),
            pid: None,
            framed,
        });
        let withdraw_if_silent = async {
            link.silence().await;
            let alone = || !self.spec.urgent && link.slots.load().claims() <= 1;
            if alone() && self.remote.replace(link).await.is_ok() && alone() {
                link.close();
            }
            std::future::pending().await
        };
        match tokio::select! { opened = Channel::open(link, slot, request) => opened, never = withdraw_if_silent => never }
        {
            Ok(channel) => channel.ok_or(Miss::Refused),
            // A master tells us that the channel is open as it sends the command. Only a kill comes between the two.
            Err(error) if error.code == Code::LinkLost && link.was_killed().await => {
                Err(Miss::Failed(Outcome::Lost(error)))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn learn(&self, attempt: &mut Attempt, hello: Hello) {
        if let Some(first) = hello.first {
            attempt.pool.learn(first, &self.remote.host, attempt.began.elapsed());
        }
        attempt.first_run = None;
    }

    async fn await_start(&mut self, mut attempt: Attempt<'_>, mut flight: Flight) -> Result<Started, Miss> {
        let (remote, link) = (self.remote, attempt.link.clone());
        let waiting =
            flight.pid.filter(|_| attempt.warm && !self.spec.urgent).map(|pid| (pid, flight.marker.clone()));
        let room = clerk::waiting_room(flight.clerk.as_ref().map_or(0, |clerk| clerk.errands));
        let recalled = async {
            if let Some((pid, marker)) = waiting {
                link.silence().await;
                if stop::recall(remote, &link, pid, &marker, room).await {
                    return;
                }
            }
            std::future::pending().await
        };
        tokio::pin!(recalled);
        let (mut ends, mut refusal, mut passwords) = (Vec::new(), None, 0);
        let mut answered = false;
        while ends.len() < 2 {
            let step = tokio::select! {
                biased;
                step = flight.step(self.feed) => step,
                () = &mut recalled, if !answered => return Err(Miss::Again(link.lost())),
            };
            let Some(step) = step else { break };
            let Step::Mark(mark) = step else { continue };
            answered = true;
            match mark {
                Mark::Start => {
                    self.feed.started();
                    return Ok(Started { flight, framed: true, ends });
                }
                Mark::Hello(text) => {
                    let hello = Hello::parse(&text);
                    flight.pid = hello.pid;
                    self.sent(&flight, true);
                    self.learn(&mut attempt, hello);
                }
                Mark::Password => {
                    passwords += 1;
                    self.give_password(&mut flight, passwords).await?;
                }
                Mark::Ready => {
                    flight.send(
                        Scripts { spec: self.spec, marker: &flight.marker, dialect: &attempt.pool.dialect() }
                            .sudo_line(),
                    );
                }
                Mark::End(status) => ends.push(status),
                Mark::Declined | Mark::NoLine | Mark::BadCwd => refusal = Some(mark),
            }
        }
        flight.channel.control.ends_by_itself = true;
        let miss = self.unstarted(&attempt, &mut flight, refusal, ends.len() == 2);
        // What start-up files or a terminal had printed by then is no explanation of a broken link.
        if matches!(miss, Miss::Failed(Outcome::Lost(_))) && !link.stands().await {
            return Err(Miss::Failed(Outcome::Lost(link.lost())));
        }
        Err(miss)
    }

    async fn give_password(&self, flight: &mut Flight, asked: usize) -> Result<()> {
        self.stage.send_replace(Stage::Asking);
        let password = self.remote.sudo_password(asked > 1).await?;
        flight.send(Bytes::from(format!("{}\n", password.expose_secret())));
        self.sent(flight, true);
        Ok(())
    }

    /// What it means that a channel came to its end with no start marker.
    fn unstarted(&self, attempt: &Attempt, flight: &mut Flight, refusal: Option<Mark>, ended: bool) -> Miss {
        let (name, link, noise) = (&self.remote.host.name, &attempt.link, flight.noise());
        let said = excerpt(&noise);
        let not_started = |error| Miss::Failed(Outcome::NotStarted(error));
        let no_start = |code| Error::new(code, format!("the command did not start on {name}: {said}"));
        match refusal {
            Some(Mark::BadCwd) => {
                let folder = self.spec.folder().unwrap_or_default();
                let why = said
                    .lines()
                    .last()
                    .and_then(|line| line.rsplit(": ").next())
                    .filter(|why| !why.contains('/'));
                let message = format!(
                    "cannot enter {folder} on {name}: {}",
                    why.unwrap_or("no such folder, or no permission")
                );
                return not_started(
                    Error::new(Code::BadCwd, message).hint("check --cwd and the target's cwd"),
                );
            }
            Some(Mark::Declined) => {
                attempt.pool.clear();
                return Miss::Again(no_start(Code::Io));
            }
            Some(_) if attempt.warm => return Miss::Again(no_start(Code::Io)),
            Some(_) if self.spec.env.is_empty() && self.feed.is_empty() => {
                attempt.pool.learn_stdin_is_eaten();
                return Miss::Again(no_start(Code::Io));
            }
            Some(_) => {
                let message = format!("a start-up file or a forced command on {name} reads all of stdin");
                return not_started(
                    Error::new(Code::Io, message)
                        .hint("stdin and variables cannot get past it; guard that read"),
                );
            }
            None => {}
        }
        if ended && !script::rereads_startup_files(self.spec) {
            return not_started(no_start(if self.spec.sudo { Code::Denied } else { Code::Io }));
        }
        if attempt.warm && !flight.delivered() {
            return Miss::Again(link.lost());
        }
        if flight.pid.is_none() && ssh::exec_was_refused(&noise) {
            link.learn_launch(Launch::Terminal, "the server refuses commands without a terminal");
            return not_started(exec_refused(link));
        }
        if flight.status().is_none() && noise.is_empty() {
            return Miss::Failed(Outcome::Lost(link.lost()));
        }
        if flight.pid.is_none() && link.launch().0 == Launch::Auto && hello::is_rejection(&noise) {
            link.learn_launch(Launch::Raw, "the host's command line is not a POSIX shell");
            // Such a command line may still have run what followed a separator in the command.
            let separators = |command: &[u8]| command.iter().any(|byte| b";&|\n`(".contains(byte));
            if !matches!(&self.spec.work, Work::User(command) if separators(&command.source())) {
                return Miss::Again(no_start(Code::NoPosixShell));
            }
        }
        let status = flight.status().map_or("no status".into(), |status| format!("status {status}"));
        let message = format!("{name} gave no sign of running the command, and ended with {status}. {said}");
        Miss::Failed(Outcome::Lost(Error::new(Code::NoPosixShell, message.trim_end()).hint(
            "a gateway may have refused it, or a forced command ignored it; for a host without a POSIX shell use --launch raw",
        )))
    }
}

fn too_long(link: &Link) -> Error {
    let message = format!(
        "{} takes commands of at most {} bytes, once quoted",
        link.host.name,
        link.server.longest_request()
    );
    Error::new(Code::TooLarge, message).hint("send the bulk on stdin")
}

fn exec_refused(link: &Link) -> Error {
    Error::new(Code::ExecRefused, format!("{} runs commands only in a terminal", link.host.name))
        .hint("`exec` and shells work there; file operations do not")
}
