//! A run's updates, gathered into its result. Whoever follows a run decides only how to wait for them.

use super::Update;
use crate::api::{Capture, Op, Report, Result, RunId, RunResult};

/// What a call has said of its run so far. It keeps as much output as `--json` prints.
pub(crate) struct Gathered {
    id: Option<RunId>,
    streams: [Capture; 2],
}

impl Gathered {
    pub fn new() -> Self {
        Self { id: None, streams: [Capture::JSON_LIMIT; 2].map(Capture::new) }
    }

    /// Gives the reply, if this is it.
    pub fn take<O: Op<Reply = Report, Item = RunId>>(&mut self, update: Update<O>) -> Option<Result<Report>> {
        match update {
            Update::Output(stream, bytes) => self.streams[stream as usize].push(&bytes),
            Update::Item(id) => self.id = Some(id),
            Update::Prompt(_) => {}
            Update::Done(reply) => return Some(reply),
        }
        None
    }

    /// A request that failed becomes a result too, which says whether it may have run.
    pub fn into_result(self, reply: Result<Report>, target: &str) -> RunResult {
        let [stdout, stderr] = self.streams;
        RunResult::new(reply.unwrap_or_else(|error| Report::failed(self.id, target, error)), stdout, stderr)
    }
}
