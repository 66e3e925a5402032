//! One run in memory: open, or closed and not yet saved, or read back. Holding it keeps it readable.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::futures::Notified;

use super::log::Log;
use super::spool::Spool;
use crate::api::history::{RunInfo, RunRecord};
use crate::api::{Report, lock};

pub struct Run {
    pub(super) state: Mutex<State>,
    pub(super) changed: Notify,
    pub(super) spool: Arc<Spool>,
}

pub(super) struct State {
    pub info: Arc<RunInfo>,
    pub report: Arc<Report>,
    pub open: bool,
    pub log: Log,
}

impl State {
    pub fn record(&self) -> RunRecord {
        let mut report = Report::clone(&self.report);
        report.background &= self.open;
        aged(RunRecord {
            info: RunInfo::clone(&self.info),
            report,
            written: self.log.written(),
            open: self.open,
        })
    }
}

/// Gives a run that is still going its age as its duration.
pub(super) fn aged(mut record: RunRecord) -> RunRecord {
    if record.open && !record.ended() {
        let age = super::now().saturating_sub(record.info.started_at).max(0);
        record.report.duration = Duration::from_millis(age.unsigned_abs());
    }
    record
}

impl Run {
    pub(super) fn new(state: State, spool: &Arc<Spool>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::new(state), changed: Notify::new(), spool: spool.clone() })
    }

    pub fn info(&self) -> Arc<RunInfo> {
        lock(&self.state).info.clone()
    }

    pub fn record(&self) -> RunRecord {
        lock(&self.state).record()
    }

    /// Completes at the first change after this call. Call it before looking, so that none is missed.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// How it stands and what it has written, as of one moment.
    pub(super) fn snapshot(&self) -> (RunRecord, Log) {
        let state = lock(&self.state);
        (state.record(), state.log.clone())
    }
}
