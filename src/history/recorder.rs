//! Turns events into runs in memory. This is all that a command waits for: the writer saves them later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use super::block::{Block, Layout, Tally};
use super::feed::Viewers;
use super::ids::Ids;
use super::log::Log;
use super::place::Place;
use super::run::{Run, State};
use super::spool::{Spill, Spool};
use super::writer::Order;
use crate::api::history::{Activity, RunInfo, RunKind};
use crate::api::{Outcome, Report, RunId, lock};
use crate::events::Event;
use crate::hosts::Hosts;

pub struct Recorder {
    pub place: Place,
    /// Its config has the limits.
    pub hosts: Arc<Hosts>,
    pub spool: Arc<Spool>,
    pub memory: Mutex<Memory>,
}

/// Lock this before a run's state, never after.
pub struct Memory {
    /// The runs that are open or not yet saved.
    pub runs: BTreeMap<RunId, Arc<Run>>,
    /// Those that have changed since they were saved.
    pub unsaved: BTreeSet<RunId>,
    pub viewers: Viewers,
    pub ids: Ids,
    /// Gone once the history has been dropped.
    pub writer: Option<Sender<Order>>,
}

impl Memory {
    /// The writer is woken only by the first change, so that a busy daemon makes no call for the rest.
    pub fn touch(&mut self, info: &RunInfo) {
        if info.recorded
            && self.unsaved.insert(info.id)
            && self.unsaved.len() == 1
            && let Some(writer) = &self.writer
        {
            // Without a writer, the problem is reported to whoever reads the history.
            let _ = writer.send(Order::Soon);
        }
    }
}

impl Recorder {
    /// The state of a run that has only just begun.
    pub fn fresh(&self, info: Arc<RunInfo>) -> State {
        let limits = super::limits::configured(&self.hosts);
        let layout = Layout::keeping(limits.max_run.min(limits.max_total / 2));
        let spill = Spill::new(self.place.spill(info.id), !info.recorded, false);
        let report = Arc::new(Report::new(Some(info.id), &info.target, Outcome::Running));
        State { info, report, open: true, log: Log::new(layout, Block::new(0, Tally::default(), 0), spill) }
    }

    pub fn admit(&self, memory: &mut Memory, state: State) -> Arc<Run> {
        memory.viewers.tell(&state.info, || Activity::Started(state.record().into()));
        memory.touch(&state.info);
        let (id, run) = (state.info.id, Run::new(state, &self.spool));
        memory.runs.insert(id, run.clone());
        run
    }

    pub fn take(&self, event: &Event) {
        let memory = &mut *lock(&self.memory);
        let id = match event {
            Event::Changed => return memory.viewers.tell_all(&Activity::Changed),
            Event::Started(info) => {
                memory.ids.note(info.id);
                return drop(self.admit(memory, self.fresh(info.clone())));
            }
            Event::Output { id, .. }
            | Event::Progress { id, .. }
            | Event::Ended { id, .. }
            | Event::Closed { id } => *id,
        };
        let Some(run) = memory.runs.get(&id).cloned() else { return };
        let state = &mut *lock(&run.state);
        match event {
            // A detached run's output has to wait somewhere for its reader, even if it is never saved.
            Event::Output { stream, bytes, .. }
                if state.info.recorded || state.info.kind == RunKind::Detached =>
            {
                memory.viewers.output(&state.info, *stream, state.log.end.position(), bytes);
                state.log.push(*stream, bytes, &self.spool);
            }
            &Event::Progress { done, total, .. } => {
                return memory.viewers.tell(&state.info, || Activity::Progress { id, done, total });
            }
            Event::Ended { report, .. } => {
                state.report = report.clone();
                if !matches!(report.outcome, Outcome::Running) {
                    memory.viewers.tell(&state.info, || Activity::Ended(state.record().into()));
                }
            }
            // A detached run that is let go of while it is running stays open, for the next daemon.
            Event::Closed { .. }
                if state.info.kind == RunKind::Detached && (state.report.outcome == Outcome::Running) =>
            {
                return;
            }
            Event::Closed { .. } => {
                state.open = false;
                memory.viewers.tell(&state.info, || Activity::Closed { id });
                if !state.info.recorded {
                    memory.runs.remove(&id);
                }
            }
            _ => return,
        }
        memory.touch(&state.info);
        run.changed.notify_waiters();
    }
}
