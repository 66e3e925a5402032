//! The one thread that writes the database. It saves changed runs in batches, keeps the store within its
//! limits, and sleeps while nothing changes. When it cannot write, runs wait in memory, up to a limit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::limits::{self, Pruning};
use super::recorder::Recorder;
use super::rows;
use crate::api::history::{Cleared, Scope};
use crate::api::{Code, Error, Outcome, Result, RunId, lock};
use crate::hosts::HistoryLimits;

/// How long a change waits for others to share its transaction. A crash loses no more than this.
const BATCH: Duration = Duration::from_millis(200);
const RETRY: Duration = Duration::from_secs(5);
/// How many old runs one transaction removes, so that new ones are not kept waiting.
const PRUNED_AT_ONCE: usize = 2000;
/// How much memory closed runs may take while they cannot be saved.
const MOST_UNSAVED: usize = 8 << 20;

pub enum Order {
    /// Something has changed.
    Soon,
    Save(Sender<Health>),
    /// Save, and leave everything in the database's own file.
    Close(Sender<Health>),
    Clear(Scope, Sender<Result<Cleared>>),
}

/// An error if the store cannot even be read; otherwise why it cannot be written, if it cannot.
pub type Health = Result<Option<Error>>;

pub struct Writer {
    recorder: Arc<Recorder>,
    /// The last id of earlier daemons, until what they left has been put in order.
    inherited: Option<RunId>,
    store: Option<Connection>,
    problem: Option<Error>,
    due: Option<Instant>,
    pruning: Pruning,
}

impl Writer {
    pub fn new(recorder: Arc<Recorder>, inherited: RunId) -> Self {
        // Even the first opening waits, to stay out of the way of the command that started the daemon.
        Self {
            pruning: Pruning::new(limits::configured(&recorder.hosts)),
            recorder,
            inherited: Some(inherited),
            store: None,
            problem: None,
            due: Some(Instant::now() + BATCH),
        }
    }

    pub fn serve(mut self, orders: &Receiver<Order>) {
        loop {
            let order = match self.due {
                Some(due) => orders.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => orders.recv().map_err(Into::into),
            };
            match order {
                Ok(Order::Soon) => self.due = self.due.or(Some(Instant::now() + BATCH)),
                Ok(Order::Save(reply)) => drop(reply.send(self.save())),
                Ok(Order::Close(reply)) => {
                    let health = self.save();
                    drop(self);
                    return drop(reply.send(health));
                }
                Ok(Order::Clear(scope, reply)) => drop(reply.send(self.clear(&scope))),
                Err(RecvTimeoutError::Timeout) => drop(self.save()),
                Err(RecvTimeoutError::Disconnected) => return drop(self.save()),
            }
        }
    }

    fn save(&mut self) -> Health {
        self.due = None;
        let batch = std::mem::take(&mut lock(&self.recorder.memory).unsaved);
        let problem = self.write(batch.iter().copied()).err();
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.problem) {
            super::log_problem(&problem.message);
        }
        self.problem = problem.clone();
        let memory = &mut *lock(&self.recorder.memory);
        if problem.is_some() {
            memory.unsaved.extend(batch);
            self.due = (!memory.unsaved.is_empty()).then(|| Instant::now() + RETRY);
        }
        let mut room = MOST_UNSAVED;
        let done = memory.runs.iter().rev().filter(|(id, run)| {
            let state = lock(&run.state);
            if !state.open {
                room = room.saturating_sub(1024 + state.info.command.len() + state.log.last.encoded().len());
            }
            !state.open && (!memory.unsaved.contains(id) || problem.is_some() && room == 0)
        });
        for id in done.map(|(id, _)| *id).collect::<Vec<_>>() {
            memory.runs.remove(&id);
            if memory.unsaved.remove(&id) {
                let _ = self.recorder.place.remove_spill(id);
            }
        }
        match (&self.store, problem) {
            (None, Some(problem)) => Err(problem),
            (_, problem) => {
                Ok(problem.or_else(|| Some(self.recorder.place.failure(self.recorder.spool.problem()?))))
            }
        }
    }

    fn write(&mut self, batch: impl Iterator<Item = RunId>) -> Result<()> {
        let recorder = &*self.recorder;
        let explain = |cause| recorder.place.explain(&cause);
        let store = match &mut self.store {
            Some(store) => store,
            unopened => unopened.insert(recorder.place.write()?),
        };
        if let Some(inherited) = self.inherited {
            recover(store, recorder, inherited).map_err(explain)?;
            self.inherited = None;
        }
        let limits = self.pruning.follow(limits::configured(&recorder.hosts), Instant::now());
        let pruned = save_and_prune(store, recorder, batch, limits).map_err(explain)?;
        if pruned > 0 {
            shrink(store).map_err(explain)?;
        }
        if pruned == PRUNED_AT_ONCE {
            self.due = Some(Instant::now());
        }
        Ok(())
    }

    fn clear(&mut self, scope: &Scope) -> Result<Cleared> {
        // Only a store that cannot be opened stands in the way: a full disk is a reason to clear.
        self.save()?;
        let Recorder { place, memory, .. } = &*self.recorder;
        let Some(store) = &mut self.store else { return Err(place.failure("it is not open")) };
        let explain = |cause| place.explain(&cause);
        let mut runs = BTreeMap::from_iter(rows::ids(store, scope).map_err(explain)?);
        lock(memory).runs.retain(|id, run| {
            let state = lock(&run.state);
            let meant = state.info.recorded && scope.holds(&state.info);
            if meant {
                runs.insert(*id, state.open);
            }
            !meant || state.open
        });
        let closed: Vec<RunId> = runs.iter().filter(|(_, open)| !**open).map(|(id, _)| *id).collect();
        closed.iter().try_for_each(|id| place.erase_spill(*id)).map_err(|cause| place.failure(cause))?;
        match erase(store, &closed).map_err(explain)? {
            true => Ok(Cleared { cleared: closed.len() as u64, kept: (runs.len() - closed.len()) as u64 }),
            false => Err(Error::new(
                Code::Busy,
                "the runs are removed, but a reader keeps their bytes on the disk",
            )
            .hint("clear again once whatever is reading history.db has finished")),
        }
    }
}

/// Closes the runs that an earlier daemon left open, and removes files whose rows it never saved.
fn recover(store: &mut Connection, recorder: &Recorder, inherited: RunId) -> rusqlite::Result<()> {
    let place = &recorder.place;
    let abandoned = |id: &RunId| *id <= inherited && !place.tickets().join(id.to_string()).exists();
    let store = store.transaction()?;
    for id in rows::open_ids(&store)?.into_iter().filter(abandoned) {
        let Some((mut record, log)) = rows::load(&store, place, id)? else { continue };
        if !record.ended() {
            let error = Error::new(Code::DaemonFailed, "the daemon ended while this was running");
            record.report.outcome =
                Outcome::Lost(error.hint("it may have finished, or may still be running"));
            record.report.duration = Duration::ZERO;
        }
        let log = log.recover();
        (record.open, record.report.background, record.written) = (false, false, log.written());
        rows::save(&store, &record, &log)?;
    }
    let files = std::fs::read_dir(place.spills()).into_iter().flatten().flatten();
    for id in files.filter_map(|file| file.file_name().to_str()?.parse().ok()).filter(abandoned) {
        if rows::load(&store, place, id)?.is_none() {
            let _ = place.remove_spill(id);
        }
    }
    store.commit()
}

/// Says how many runs were removed.
fn save_and_prune(
    store: &mut Connection,
    recorder: &Recorder,
    batch: impl Iterator<Item = RunId>,
    limits: HistoryLimits,
) -> rusqlite::Result<usize> {
    let store = store.transaction()?;
    for run in batch.filter_map(|id| lock(&recorder.memory).runs.get(&id).cloned()) {
        let (record, log) = run.snapshot();
        rows::save(&store, &record, &log)?;
    }
    // No row may speak of a block that its file does not have.
    recorder.spool.drain();
    let cutoff = super::now().saturating_sub(limits.max_age.as_millis().try_into().unwrap_or(i64::MAX));
    let surplus = rows::surplus(&store, cutoff, limits.max_total, PRUNED_AT_ONCE)?;
    for id in &surplus {
        rows::remove(&store, *id)?;
        // What stays is removed by the next daemon.
        let _ = recorder.place.remove_spill(*id);
    }
    store.commit().map(|()| surplus.len())
}

/// Gives free pages back to the disk.
fn shrink(store: &Connection) -> rusqlite::Result<()> {
    store.pragma_query(None, "incremental_vacuum", |_| Ok(()))
}

/// Removes runs and every old copy of their pages. False if a reader kept the journal from being emptied.
fn erase(store: &mut Connection, ids: &[RunId]) -> rusqlite::Result<bool> {
    let removal = store.transaction()?;
    ids.iter().try_for_each(|id| rows::remove(&removal, *id))?;
    removal.commit()?;
    // Deleting overwrites a row, but not the copy that can stay behind in a page that it once moved out of.
    // Rebuilding needs room, and without it deleting has to do.
    if !ids.is_empty() && store.execute_batch("VACUUM").is_err() {
        shrink(store)?;
    }
    store.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).map(|busy: bool| !busy)
}
