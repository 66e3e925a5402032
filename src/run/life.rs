//! A run's whole life, and cutting it short.

use std::pin::Pin;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::feed::{Feed, Input};
use super::flight::Flight;
use super::follow::{Told, follow, linger};
use super::launch::{Launcher, Stage};
use super::remote::Remote;
use super::spec::{Ended, Spec};
use super::stop::{self, Victim};
use crate::api::{Code, Error, Launch, Outcome, Size};

/// How long a shell that is still starting gets to say who it is, and a stopped one to close its channel.
const SETTLE: Duration = Duration::from_secs(2);

type Life = (Ended, Option<Flight>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Why {
    Timeout,
    Cancelled,
}

impl Why {
    fn outcome(self, stopped: bool) -> Outcome {
        match self {
            Self::Timeout => Outcome::Timeout { stopped },
            Self::Cancelled => Outcome::Cancelled { stopped },
        }
    }
}

pub(super) struct Run {
    pub remote: Remote,
    pub spec: Spec,
    pub out: mpsc::Sender<Told>,
}

impl Run {
    pub async fn live(self, input: Input, mut sizes: watch::Receiver<Size>) {
        let (stage, halt) = (watch::Sender::new(Stage::Connecting), CancellationToken::new());
        let mut feed = Feed::new(input, self.spec.stop.clone());
        let mut started_at = None;
        let (ended, flight) = {
            let life = async {
                let mut launcher = Launcher {
                    remote: &self.remote,
                    spec: &self.spec,
                    feed: &mut feed,
                    stage: &stage,
                    halt: &halt,
                };
                match launcher.launch().await {
                    Ok(started) => {
                        started_at = Some(Instant::now());
                        let (ended, flight) = follow(started, &mut feed, &self.out, &mut sizes).await;
                        (ended, Some(flight))
                    }
                    Err(outcome) => (outcome.into(), None),
                }
            };
            tokio::pin!(life);
            tokio::select! {
                biased;
                why = self.interruption() => {
                    halt.cancel();
                    (self.cut_short(why, life, stage.subscribe()).await.into(), None)
                }
                life = &mut life => life,
            }
        };
        let took_no_spare =
            flight.as_ref().and_then(|flight| flight.clerk.as_ref()).is_some_and(|clerk| clerk.errands > 0);
        let mut flight = match (flight, &ended.outcome) {
            // A signal may have ended the clerk too, and so has a failure with input.
            (Some(flight), Outcome::Exited(status @ 0..128))
                if flight.clerk.is_some() && (*status == 0 || feed.is_empty()) =>
            {
                self.remote.pool(flight.link()).keep_clerk(flight.for_next_errand());
                None
            }
            (flight, _) => flight.filter(|_| ended.background),
        };
        if let Some(claim) = flight.as_mut().and_then(|flight| flight.channel.control.claim.as_mut()) {
            claim.last(&self.spec.name);
        }
        drop(self.out.send(Told::Ended(ended)).await);
        // The caller's answer goes out first.
        tokio::task::yield_now().await;
        let stage = stage.borrow().clone();
        if let Stage::Sent { link, .. } = stage
            && self.remote.launch_on(&link) == Launch::Warm
            && !(took_no_spare && self.spec.read_only)
        {
            self.remote.pool(&link).ran(started_at.filter(|_| !self.spec.read_only).map(|at| at.elapsed()));
        }
        if let Some(flight) = flight {
            self.background(flight).await;
        }
    }

    async fn interruption(&self) -> Why {
        tokio::select! {
            biased;
            () = self.spec.stop.cancelled() => Why::Cancelled,
            () = self.remote.cancel.cancelled() => Why::Cancelled,
            () = self.out.closed() => Why::Cancelled,
            Some(()) = async { sleep_until(self.spec.deadline?).await; Some(()) } => Why::Timeout,
        }
    }

    /// Stops the command while `life` goes on passing its output along.
    async fn cut_short(
        &self,
        why: Why,
        mut life: Pin<&mut impl Future<Output = Life>>,
        mut stage: watch::Receiver<Stage>,
    ) -> Outcome {
        let now = stage.borrow().clone();
        let Stage::Sent { link, marker, framed, .. } = now else { return self.never_sent(why, &now) };
        if !framed || self.spec.urgent {
            return why.outcome(false);
        }
        let patience = SETTLE + link.round_trip();
        let stopping = async {
            let known =
                timeout(patience, stage.wait_for(|stage| !matches!(stage, Stage::Sent { pid: None, .. })));
            let Ok(Ok(Stage::Sent { pid: Some(pid), .. })) =
                known.await.map(|stage| stage.map(|stage| stage.clone()))
            else {
                return None;
            };
            let victim = Victim { pid, marker: &marker, ended: false, sudo: self.spec.sudo };
            Some(stop::stop(&self.remote, &link, victim).await)
        };
        tokio::pin!(stopping);
        let (confirmed, lived) = tokio::select! {
            confirmed = &mut stopping => (confirmed, None),
            lived = &mut life => match lived {
                (Ended { outcome: Outcome::NotStarted(_), .. }, _) => return why.outcome(true),
                lived => (stopping.await, Some(lived)),
            },
        };
        let Some(confirmed) = confirmed else { return why.outcome(false) };
        let closed = async {
            let (ended, flight) = match lived {
                Some(lived) => lived,
                None => life.await,
            };
            if let Some(mut flight) = flight.filter(|_| ended.background) {
                linger(&mut flight, &self.out).await;
            }
        };
        // A listing cannot find every escapee, but one that still holds the output keeps the channel open.
        let closed = tokio::select! { biased; () = closed => true, () = self.stalled(patience) => false };
        why.outcome(confirmed && closed)
    }

    /// Returns after `patience`, unless it is our own reader that is slow.
    async fn stalled(&self, patience: Duration) {
        sleep(patience).await;
        while self.out.capacity() == 0 && !self.out.is_closed() {
            sleep(patience).await;
        }
    }

    fn never_sent(&self, why: Why, stage: &Stage) -> Outcome {
        let name = &self.remote.host.name;
        Outcome::NotStarted(match (why, stage) {
            (Why::Cancelled, _) => return why.outcome(true),
            (_, Stage::Connecting) => Error::timed_out_connecting(name),
            (_, Stage::Asking) => Error::new(
                Code::PromptNeeded,
                format!("the timeout passed while sudo on {name} waited for a password"),
            ),
            _ => Error::new(Code::Busy, format!("the timeout passed while waiting for a channel to {name}"))
                .hint("run fewer commands at once, allow more time, or raise MaxSessions on the server"),
        })
    }

    /// Follows the children that the command left behind, and stops them if asked to.
    async fn background(&self, mut flight: Flight) {
        let (link, marker, pid) = (flight.link().clone(), flight.marker.clone(), flight.pid);
        let stop_when_asked = async {
            self.spec.stop.cancelled().await;
            if let Some(pid) = pid {
                stop::stop(
                    &self.remote,
                    &link,
                    Victim { pid, marker: &marker, ended: true, sudo: self.spec.sudo },
                )
                .await;
            }
        };
        let (lingering, asked) = (linger(&mut flight, &self.out), &self.spec.stop);
        tokio::pin!(lingering, stop_when_asked);
        tokio::select! {
            // The channel may close on TERM while other children still need KILL.
            () = &mut lingering => if asked.is_cancelled() { stop_when_asked.await },
            () = &mut stop_when_asked => tokio::select! { () = lingering => {}, () = self.out.closed() => {} },
            () = self.out.closed(), if !asked.is_cancelled() => {}
        }
    }
}
