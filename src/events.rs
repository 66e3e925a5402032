//! What is happening now: the runs in progress, and their events, which the history takes in order and
//! passes on to its viewers. Publishing never waits.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use crate::api::history::{RunInfo, RunKind};
use crate::api::{Code, Error, Outcome, Report, RunId, Stream, lock};

#[derive(Debug)]
pub enum Event {
    Started(Arc<RunInfo>),
    Output {
        id: RunId,
        stream: Stream,
        bytes: Bytes,
    },
    /// Bytes moved by a transfer.
    Progress {
        id: RunId,
        done: u64,
        total: Option<u64>,
    },
    /// The outcome is known. With a background child, output may still follow.
    Ended {
        id: RunId,
        report: Arc<Report>,
    },
    /// Nothing more will come from this run.
    Closed {
        id: RunId,
    },
    /// A link, shell, forward or target has come, gone or changed.
    Changed,
}

/// A run that has not closed yet.
#[derive(Clone, Debug)]
pub struct LiveRun {
    pub info: Arc<RunInfo>,
    /// Cancel this to stop it.
    pub stop: CancellationToken,
    /// Cancelled once it has closed.
    pub closed: CancellationToken,
}

type Tap = Box<dyn Fn(&Event) + Send + Sync>;

#[derive(Default)]
pub struct Events {
    last_id: AtomicU64,
    live: Mutex<BTreeMap<RunId, LiveRun>>,
    changes: watch::Sender<()>,
    tap: OnceLock<Tap>,
}

impl Events {
    /// Gives the history every event, in order, and continues its ids. `tap` must not block.
    pub fn record_with(&self, last_id: RunId, tap: impl Fn(&Event) + Send + Sync + 'static) {
        self.last_id.fetch_max(last_id.0, Ordering::Relaxed);
        self.tap.get_or_init(|| Box::new(tap));
    }

    /// Tells of each [`Event::Changed`] from now on.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn publish(&self, event: Event) {
        if let Some(tap) = self.tap.get() {
            tap(&event);
        }
        if matches!(event, Event::Changed) {
            self.changes.send_replace(());
        }
    }

    /// Gives a run its id and announces it.
    pub fn begin(self: &Arc<Self>, mut info: RunInfo) -> Recording {
        info.id = RunId(self.last_id.fetch_add(1, Ordering::Relaxed) + 1);
        let recording = self.resume(info);
        self.publish(Event::Started(recording.run.info.clone()));
        recording
    }

    /// Takes up a run that was announced earlier, perhaps by another daemon.
    pub fn resume(self: &Arc<Self>, info: RunInfo) -> Recording {
        let run = LiveRun {
            info: Arc::new(info),
            stop: CancellationToken::new(),
            closed: CancellationToken::new(),
        };
        lock(&self.live).insert(run.info.id, run.clone());
        Recording { events: self.clone(), run, began: Instant::now(), ended: false }
    }

    /// The runs that have not closed, oldest first.
    pub fn live(&self) -> Vec<LiveRun> {
        lock(&self.live).values().cloned().collect()
    }

    pub fn find(&self, id: RunId) -> Option<LiveRun> {
        lock(&self.live).get(&id).cloned()
    }
}

/// The publishing end of one run. Dropping it closes the run, as `lost` if it had not ended.
pub struct Recording {
    events: Arc<Events>,
    run: LiveRun,
    began: Instant,
    ended: bool,
}

impl Recording {
    pub fn id(&self) -> RunId {
        self.run.info.id
    }

    /// Cancelled when somebody asks for this run to be stopped.
    pub fn stop(&self) -> &CancellationToken {
        &self.run.stop
    }

    pub fn output(&self, stream: Stream, bytes: Bytes) {
        self.events.publish(Event::Output { id: self.id(), stream, bytes });
    }

    pub fn progress(&self, done: u64, total: Option<u64>) {
        self.events.publish(Event::Progress { id: self.id(), done, total });
    }

    /// A report on this run as of now.
    pub fn report(&self, outcome: Outcome) -> Report {
        Report {
            duration: self.began.elapsed(),
            ..Report::new(Some(self.id()), &self.run.info.target, outcome)
        }
    }

    /// Publishes the outcome. `Running` leaves a detached run open in the history.
    pub fn end(&mut self, report: &Report) {
        self.ended = true;
        self.events.publish(Event::Ended { id: self.id(), report: Arc::new(report.clone()) });
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if !self.ended {
            let error = Error::new(Code::DaemonFailed, "the daemon let go of this run before it ended");
            self.end(&self.report(Outcome::Lost(error)));
        }
        lock(&self.events.live).remove(&self.id());
        self.events.publish(Event::Closed { id: self.id() });
        self.run.closed.cancel();
    }
}
