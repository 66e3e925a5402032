//! Detached runs. One keeps its output and status in a private folder on its host, holds no channel, and
//! outlives the link and the daemon. It starts at most once, and is `lost` only when its host says so: a
//! host that cannot be reached leaves it as it stood. The folder goes once the history has all of it.

mod job;
mod scripts;
mod ticket;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use tokio::sync::OnceCell;
use tokio::time::Instant;

pub use job::Job;

use crate::api::history::RunInfo;
use crate::api::text::excerpt;
use crate::api::{Blob, Code, Error, Outcome, Report, Result, RunId, blocking, lock, random_word};
use crate::events::{Events, Recording};
use crate::history::History;
use crate::link::Links;
use crate::run::{Input, Remote, Spec};
use ticket::Ticket;

pub struct Jobs {
    events: Arc<Events>,
    history: Arc<History>,
    links: Arc<Links>,
    /// Those that still have a folder on their host.
    all: Mutex<BTreeMap<RunId, Arc<Job>>>,
    restored: OnceCell<()>,
}

impl Jobs {
    pub fn new(events: Arc<Events>, history: Arc<History>, links: Arc<Links>) -> Arc<Self> {
        Arc::new(Self { events, history, links, all: Mutex::default(), restored: OnceCell::new() })
    }

    /// Oldest first, earlier daemons' included.
    pub async fn all(self: &Arc<Self>) -> Vec<Arc<Job>> {
        self.restore().await;
        lock(&self.all).values().cloned().collect()
    }

    pub async fn find(self: &Arc<Self>, id: RunId) -> Option<Arc<Job>> {
        self.restore().await;
        lock(&self.all).get(&id).cloned()
    }

    async fn restore(self: &Arc<Self>) {
        let restore = async || {
            let dir = self.history.tickets();
            for ticket in blocking(move || Ok(Ticket::read_all(&dir))).await.unwrap_or_default() {
                let run = self.history.revive(ticket.run.clone()).await;
                Job::new(self, ticket, run);
            }
        };
        self.restored.get_or_init(restore).await;
    }

    /// Starts a run of `target` and leaves it running. The spec's deadline is kept on the host.
    pub async fn start(
        self: &Arc<Self>,
        remote: &Remote,
        target: &str,
        spec: Spec,
        input: Input,
        mut recording: Recording,
    ) -> Report {
        self.restore().await;
        let spec = Spec { stop: recording.stop().clone(), ..spec };
        let launched = self.launch(remote, target, spec, input, &recording).await;
        let outcome =
            launched.as_ref().map_or_else(|error| Outcome::NotStarted(error.clone()), |_| Outcome::Running);
        let mut report = recording.report(outcome);
        recording.end(&report);
        let id = recording.id();
        drop(recording);
        let Ok((job, doubt)) = launched else { return report };
        job.mind(remote);
        let Some(doubt) = doubt else { return report };
        // The host knows, and once asked it never starts a run that it has not started yet.
        let asked = matches!(doubt, Outcome::Lost(_))
            && matches!(remote.cancel.run_until_cancelled(job.refresh(remote)).await, Some(Ok(())));
        match job.run.record().report.outcome {
            unstarted @ Outcome::NotStarted(_) => report.outcome = unstarted,
            _ if asked => {}
            _ => {
                report.outcome = doubt;
                report.hint =
                    Some(format!("it may have started all the same: `towline wait {id}` finds out"));
            }
        }
        report
    }

    /// Fails if it certainly has not started. Where that is in doubt, also gives what became of the launch.
    async fn launch(
        self: &Arc<Self>,
        remote: &Remote,
        target: &str,
        spec: Spec,
        input: Input,
        recording: &Recording,
    ) -> Result<(Arc<Job>, Option<Outcome>)> {
        let folder = prepare(remote, &spec, input).await?;
        let run = self.history.find(recording.id()).await?;
        let run = run.ok_or_else(|| Error::new(Code::DaemonFailed, "the run was not recorded"))?;
        let (target, ssh_config) = (target.into(), remote.caller.ssh_config());
        let job =
            Job::new(self, Ticket { run: RunInfo::clone(&run.info()), target, ssh_config, folder }, run);
        let _turn = job.turn.lock().await;
        // Without its ticket it still runs, and is known for as long as this daemon lives.
        if let Err(error) = self.note(job.ticket.clone()).await {
            crate::history::log_problem(&error.message);
        }
        let spec = Spec { enclosure: Some(scripts::enclosure(&job.ticket.folder)), ..spec };
        let launched = remote.capture(spec, Input::None, 4096).await;
        let failure =
            || Error::io(format!("cannot detach on {}", remote.host.name), excerpt(&launched.stderr));
        let doubt = match launched.outcome.clone() {
            Outcome::NotStarted(error) => {
                job.clear_up(&remote.apart()).await;
                return Err(error);
            }
            Outcome::Exited(0) => None,
            // As when the command signals its own group at once.
            Outcome::Exited(_) => Some(Outcome::Lost(failure())),
            outcome => Some(outcome),
        };
        Ok((job.clone(), doubt))
    }

    /// Makes an open job another owner's.
    pub async fn give(&self, job: &Job, owner: Option<String>) -> Result<()> {
        self.history.reassign(&job.run, owner);
        self.note(Ticket { run: RunInfo::clone(&job.run.info()), ..job.ticket.clone() }).await
    }

    async fn note(&self, ticket: Ticket) -> Result<()> {
        let dir = self.history.tickets();
        blocking(move || ticket.write(&dir)).await
    }

    async fn discard(&self, ticket: &Ticket) {
        lock(&self.all).remove(&ticket.run.id);
        // One that stays is cleared up again by the next daemon.
        let _ = tokio::fs::remove_file(ticket.path(&self.history.tickets())).await;
    }
}

/// Makes the run's folder on the host, with its input in it.
async fn prepare(remote: &Remote, spec: &Spec, input: Input) -> Result<Blob> {
    if spec.tty.is_some() {
        return Err(
            Error::invalid("a detached run has no terminal").hint("leave out --tty, or use `towline shell`")
        );
    }
    let name = format!(".towline-job-{}", random_word(16));
    let timeout = spec.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let prepare = Spec {
        deadline: spec.deadline,
        stop: spec.stop.clone(),
        ..scripts::prepare(&name, spec.sudo, timeout)
    };
    let doing = format!("cannot detach on {}", remote.host.name);
    let folder = remote.capture(prepare, input, 4096).await.success(&doing)?;
    match folder.starts_with(b"/") && folder.ends_with(format!("/{name}").as_bytes()) {
        true => Ok(folder.into()),
        false => Err(Error::io(doing, format!("it answered {:?}", excerpt(&folder)))),
    }
}
