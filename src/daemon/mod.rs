//! The daemon: one per user and machine. It owns every link, and serves each operation over its socket.
//!
//! It runs on one thread, so nothing in it may block.

mod access;
mod call;
mod connection;
mod life;
mod register;
mod routes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use access::Action;
pub use call::Call;
pub use life::main;
pub use register::Register;
pub use routes::Routes;

use crate::api::links::DaemonInfo;
use crate::api::{Paths, VERSION};
use crate::events::{Events, LiveRun, RunKind};
use crate::forwards::Forwards;
use crate::history::History;
use crate::hosts::Hosts;
use crate::jobs::Jobs;
use crate::link::Links;
use crate::prompts::Prompts;
use crate::run::Runner;
use crate::shells::Shells;

/// How long runs get to be stopped before their link goes anyway.
const STOP_LIMIT: Duration = Duration::from_secs(8);

pub struct Daemon {
    pub paths: Paths,
    pub events: Arc<Events>,
    pub hosts: Arc<Hosts>,
    pub history: Arc<History>,
    pub jobs: Arc<Jobs>,
    pub forwards: Forwards,
    pub links: Arc<Links>,
    pub prompts: Arc<Prompts>,
    pub runner: Arc<Runner>,
    pub shells: Shells,
    /// The owners that are connected.
    pub owners: Register,
    /// Whatever else would be lost if the daemon ended, by name. It does not idle out while there is any.
    pub holds: Register,
    /// Cancelled when it begins to shut down.
    pub stopping: CancellationToken,
    calls: Register,
    /// The calls that a stop would cut short: all but those that only look on, and so all that have yet to speak.
    requests: Register,
    started: Instant,
}

impl Daemon {
    async fn new(paths: Paths, binary: PathBuf) -> Arc<Self> {
        let (events, hosts) = (Arc::new(Events::default()), Arc::new(Hosts::new(paths.clone())));
        let history = Arc::new(History::open(&paths, &events, hosts.clone()));
        let links = Links::new(&paths, binary, events.clone()).await;
        Arc::new(Self {
            jobs: Jobs::new(events.clone(), history.clone(), links.clone()),
            forwards: Forwards::new(&paths, events.clone()),
            history,
            runner: Runner::new(links.clone()),
            shells: Shells::new(events.clone()),
            prompts: Arc::default(),
            owners: Register::default(),
            holds: Register::default(),
            calls: Register::default(),
            requests: Register::default(),
            stopping: CancellationToken::new(),
            started: Instant::now(),
            paths,
            events,
            hosts,
            links,
        })
    }

    /// What would be lost if the daemon ended now.
    pub fn work(&self) -> Vec<String> {
        let runs = self.attached_runs().map(|run| format!("run {} on {}", run.info.id, run.info.target));
        let links = self.links.all().into_iter().filter(|link| link.precious || !link.slots.load().is_idle());
        runs.chain(self.shells.work())
            .chain(self.holds.names())
            .chain(links.map(|link| format!("the link to {}", link.host.name)))
            .collect()
    }

    /// Stops the runs that `which` picks, other than detached ones, and waits for them to close.
    pub async fn stop_runs(&self, which: impl Fn(&LiveRun) -> bool) {
        let runs: Vec<_> = self.attached_runs().filter(which).collect();
        runs.iter().for_each(|run| run.stop.cancel());
        let closed = futures_util::future::join_all(runs.iter().map(|run| run.closed.cancelled()));
        let _ = tokio::time::timeout(STOP_LIMIT, closed).await;
    }

    fn attached_runs(&self) -> impl Iterator<Item = LiveRun> {
        self.events.live().into_iter().filter(|run| run.info.kind != RunKind::Detached)
    }

    fn info(&self) -> DaemonInfo {
        DaemonInfo {
            pid: std::process::id(),
            version: VERSION.into(),
            socket: self.paths.socket(),
            uptime_ms: u64::try_from(self.started.elapsed().as_millis()).unwrap_or(u64::MAX),
            links: self.links.all().iter().map(|link| link.info()).collect(),
            logins: self.links.logins(),
            work: self.work(),
        }
    }
}
