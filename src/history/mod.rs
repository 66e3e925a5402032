//! The record of every run: who, where, when, what came of it, and its output.
//!
//! Recording never fails a run and does not wait for the database. Output can be read the moment it has
//! been published. A store that is damaged or newer is reported to whoever reads it, and left as it is.
//! Who may see what is for the caller to decide, by narrowing the scope.

mod block;
mod export;
mod feed;
mod ids;
mod limits;
mod lines;
mod log;
mod place;
mod read;
mod recorder;
mod rows;
mod run;
mod sieve;
mod sink;
mod spool;
mod writer;

use std::io::Write;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rusqlite::Connection;
use tokio_util::sync::CancellationToken;

pub use feed::Feed;
pub use lines::Pattern;
pub use run::Run;
pub use sink::{Sent, Sink};

use crate::api::history::{Activity, Cleared, ListRuns, Page, RunInfo, Scope, Source};
use crate::api::{Error, Paths, Result, RunId, blocking, lock};
use crate::events::Events;
use crate::hosts::Hosts;
use place::Place;
use recorder::{Memory, Recorder};
use rows::Detail;
use run::State;
use sieve::Lookout;
use writer::{Health, Order, Writer};

/// How long a reader waits for the writer to catch up.
const SAVE_DEADLINE: Duration = Duration::from_secs(30);

pub struct History {
    recorder: Arc<Recorder>,
}

impl History {
    /// Begins to record `events`, within the limits of `hosts`' config, and continues their ids from where
    /// the last daemon left off.
    pub fn open(paths: &Paths, events: &Arc<Events>, hosts: Arc<Hosts>) -> Self {
        let place = Place::new(paths);
        // The writer runs into the same failure, and reports it.
        let _ = Paths::make_dir(&paths.data_dir);
        let ids = ids::Ids::open(&place.ids(), place.last_id());
        let (inherited, (writer, orders)) = (ids.last(), mpsc::channel());
        let memory = Memory {
            runs: [].into(),
            unsaved: [].into(),
            viewers: Default::default(),
            ids,
            writer: Some(writer),
        };
        let recorder = Arc::new(Recorder {
            place,
            hosts,
            spool: Arc::new(spool::Spool::new()),
            memory: Mutex::new(memory),
        });
        let (writer, tap) = (Writer::new(recorder.clone(), inherited), recorder.clone());
        if let Err(cause) =
            std::thread::Builder::new().name("history".into()).spawn(move || writer.serve(&orders))
        {
            log_problem(&cause.to_string());
        }
        events.record_with(inherited, move |event| tap.take(event));
        Self { recorder }
    }

    /// Saves all that has been published, and says what is wrong with the store if anything is.
    pub async fn save(&self) -> Result<()> {
        let recorder = self.recorder.clone();
        blocking(move || recorder.save()?.map_or(Ok(()), Err)).await
    }

    /// The same for the last time, before the daemon exits.
    pub async fn close(&self) -> Result<()> {
        let recorder = self.recorder.clone();
        blocking(move || recorder.health(Order::Close)?.map_or(Ok(()), Err)).await
    }

    /// A run that is in memory or in the store.
    pub async fn find(&self, id: RunId) -> Result<Option<Arc<Run>>> {
        if let Some(run) = lock(&self.recorder.memory).runs.get(&id) {
            return Ok(Some(run.clone()));
        }
        let spool = &self.recorder.spool;
        Ok(self.load(id).await?.map(|state| Run::new(state, spool)))
    }

    /// The runs that are open in this daemon, oldest first.
    pub fn open_runs(&self) -> Vec<Arc<Run>> {
        lock(&self.recorder.memory).runs.values().filter(|run| lock(&run.state).open).cloned().collect()
    }

    /// The folder in which each detached run has a file, named by its id, for as long as it is open.
    /// Any other run that an earlier daemon left open is marked `lost`.
    pub fn tickets(&self) -> PathBuf {
        self.recorder.place.tickets()
    }

    /// Takes up a detached run of an earlier daemon, with whatever the store has of it.
    pub async fn revive(&self, info: RunInfo) -> Arc<Run> {
        let (stored, info) = (self.load(info.id).await.ok().flatten(), Arc::new(info));
        let state = match stored {
            Some(stored) if !stored.open => return Run::new(stored, &self.recorder.spool),
            Some(stored) => State { info, ..stored },
            None => self.recorder.fresh(info),
        };
        self.recorder.admit(&mut lock(&self.recorder.memory), state)
    }

    /// Gives an open run to another owner.
    pub fn reassign(&self, run: &Run, owner: Option<String>) {
        let memory = &mut *lock(&self.recorder.memory);
        let state = &mut *lock(&run.state);
        Arc::make_mut(&mut state.info).owner = owner;
        memory.touch(&state.info);
    }

    pub fn watch(&self, scope: Scope) -> Feed {
        Feed::new(&self.recorder, scope)
    }

    pub fn is_watched(&self, run: &RunInfo) -> bool {
        lock(&self.recorder.memory).viewers.any(run)
    }

    pub async fn sources(&self) -> Result<Vec<Source>> {
        self.query(|store, _| rows::sources(store)).await.map(|(sources, _)| sources)
    }

    pub async fn list(&self, request: ListRuns) -> Result<Page> {
        let pattern = request.text.as_deref().map(Pattern::literal).transpose()?;
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        let listed = self.query(move |store, recorder| page(store, recorder, &request, pattern, &dropped));
        listed.await.map(|(page, problem)| Page { problem, ..page })
    }

    pub async fn clear(&self, scope: Scope) -> Result<Cleared> {
        if scope.target.is_none() {
            return Err(Error::invalid("name the target or shell to clear"));
        }
        let recorder = self.recorder.clone();
        blocking(move || {
            let cleared = recorder.order(|reply| Order::Clear(scope.clone(), reply)).recv();
            lock(&recorder.memory).viewers.tell_all(&Activity::Cleared(scope));
            cleared.map_err(|_| recorder.place.failure("its writer has stopped"))?
        })
        .await
    }

    async fn load(&self, id: RunId) -> Result<Option<State>> {
        let (found, _) = self.query(move |store, recorder| rows::load(store, &recorder.place, id)).await?;
        Ok(found.map(|(run, log)| State {
            info: run.info.into(),
            report: run.report.into(),
            open: run.open,
            log,
        }))
    }

    /// Reads the store once it has all that has been published, and says why if it does not.
    async fn query<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, &Recorder) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<(T, Option<Error>)> {
        let recorder = self.recorder.clone();
        blocking(move || {
            let problem = recorder.save()?;
            let found =
                read(&recorder.place.read()?, &recorder).map_err(|cause| recorder.place.explain(&cause))?;
            Ok((found, problem))
        })
        .await
    }
}

/// The writer saves once more and ends.
impl Drop for History {
    fn drop(&mut self) {
        lock(&self.recorder.memory).writer = None;
    }
}

impl Recorder {
    fn order<T>(&self, order: impl FnOnce(mpsc::Sender<T>) -> Order) -> mpsc::Receiver<T> {
        let (reply, replied) = mpsc::channel();
        if let Some(writer) = &lock(&self.memory).writer {
            // If it has gone, no reply comes, which tells the caller.
            let _ = writer.send(order(reply));
        }
        replied
    }

    fn save(&self) -> Health {
        self.health(Order::Save)
    }

    fn health(&self, order: fn(mpsc::Sender<Health>) -> Order) -> Health {
        self.order(order)
            .recv_timeout(SAVE_DEADLINE)
            .map_err(|_| self.place.failure("its writer does not answer"))?
    }
}

fn page(
    store: &Connection,
    recorder: &Recorder,
    request: &ListRuns,
    pattern: Option<Pattern>,
    dropped: &CancellationToken,
) -> rusqlite::Result<Page> {
    let limit = request.limit.unwrap_or(50).min(ListRuns::MOST);
    let mut page = Page { runs: Vec::new(), found: Vec::new(), more: false, problem: None };
    let mut search = pattern.map(|pattern| (Lookout::new(pattern.clone()), pattern));
    let detail = if search.is_some() { Detail::Output } else { Detail::Record };
    rows::scan(store, request, detail, |row| {
        let mut line = None;
        if let Some((lookout, pattern)) = &mut search {
            lookout.reset();
            let _ = rows::log(row, &recorder.place)?.read(&recorder.spool).frames(0, |frame| {
                match lookout.push(&frame) {
                    true => ControlFlow::Break(()),
                    false => ControlFlow::Continue(()),
                }
            });
            line = lookout.found();
            if line.is_none() && !pattern.is_in(rows::command(row)?.as_bytes()) {
                return Ok(!dropped.is_cancelled());
            }
        }
        page.more = page.runs.len() == limit;
        if !page.more {
            let mut run = rows::record(row)?;
            shorten(&mut run.info.command);
            page.found.extend(line.map(|line| (run.info.id, line)));
            page.runs.push(run);
        }
        Ok(!page.more)
    })?;
    page.runs.sort_by_key(|run| run.info.id);
    Ok(page)
}

/// Cuts a command to what lists and the feed hold.
fn shorten(command: &mut String) {
    if let Some((end, _)) = command.char_indices().nth(ListRuns::LONGEST_COMMAND) {
        *command = format!("{}…", &command[..end]);
    }
}

/// Reads the whole of a store that opens, and fails if any of it is damaged. It changes nothing.
pub async fn verify(paths: &Paths) -> Result<PathBuf> {
    let place = Place::new(paths);
    blocking(move || place.verify().map(|()| place.database())).await
}

/// Milliseconds since 1970.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

/// Into the daemon's log, which may be on the same full disk.
pub(crate) fn log_problem(problem: &str) {
    let _ = writeln!(std::io::stderr(), "{} history: {problem}", jiff::Timestamp::now());
}
