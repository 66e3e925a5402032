//! Serves requests about work that goes on after its call, and decides who may reach which run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};

use super::Routes;
use super::history::pass_on;
use crate::api::history::{RunInfo, RunKind};
use crate::api::jobs::{self, Kill, Killed, ListJobs, Select, Wait, Waited};
use crate::api::{Caller, Code, Error, Face, Outcome, Result, RunId, lock};
use crate::daemon::{Action, Call};
use crate::history::{Run, Sink};
use crate::hosts::Host;
use crate::jobs::Job;
use crate::run::Remote;

/// How long a host gets to say how its detached runs stand, where the caller has asked for a quick answer.
const ASK_LIMIT: Duration = Duration::from_secs(10);
/// How long a run gets to close once it has been told to stop.
const STOP_LIMIT: Duration = Duration::from_secs(30);

pub fn add(routes: &mut Routes) {
    routes.add(list);
    routes.add(wait);
    routes.add(kill);
    routes.add(|call: Call<Select>, Select { selector }| async move {
        call.daemon.hosts.select(&selector, &call.caller).await
    });
}

fn is_visible<O>(call: &Call<O>, run: &RunInfo) -> bool {
    let orphaned = || run.owner.as_ref().is_some_and(|owner| !call.daemon.owners.is_present(owner));
    call.caller.sees(run.owner.as_deref()) || run.kind == RunKind::Detached && orphaned()
}

/// A run that the caller may know of, and its job while it has a folder on its host.
pub(super) async fn find<O>(call: &Call<O>, id: RunId) -> Result<(Arc<Run>, Option<Arc<Job>>)> {
    let job = call.daemon.jobs.find(id).await;
    let run = match &job {
        Some(job) => Some(job.run.clone()),
        None => call.daemon.history.find(id).await?,
    };
    let run = run.filter(|run| is_visible(call, &run.info())).ok_or_else(|| {
        Error::new(Code::NotFound, format!("there is no run {id}"))
            .hint("it may have been cleared, or never recorded; `towline history` lists the others")
    })?;
    Ok((run, job))
}

/// The machine that a run began on, whatever its target has come to mean since.
async fn host_of<O>(call: &Call<O>, run: &RunInfo, job: Option<&Job>) -> Result<Arc<Host>> {
    let (mut caller, mut target) = (call.caller.clone(), run.target.as_str());
    if let Some((given, config)) = job.map(Job::origin) {
        target = given;
        let config = config.map_or_default(|path| path.to_string_lossy().into_owned());
        Arc::<Caller>::make_mut(&mut caller).env.insert("TOWLINE_SSH_CONFIG".into(), config);
    }
    let hosts = &call.daemon.hosts;
    if let Some(host) = hosts.resolve(target, &caller).await.ok().filter(|host| host.address() == run.address)
    {
        return Ok(host);
    }
    let host = hosts.resolve(&run.address, &caller).await?;
    if job.is_some() && host.address() != run.address {
        return Err(Error::new(
            Code::UnknownTarget,
            format!("{} is no longer {}, where {} began", run.target, run.address, run.id),
        )
        .hint(format!("put the target back, or give the run up with `towline kill {} --forget`", run.id)));
    }
    Ok(host)
}

/// A run whose host has admitted the caller.
pub(super) struct Reached {
    pub run: Arc<Run>,
    job: Option<Arc<Job>>,
    remote: Remote,
}

impl Reached {
    /// A tool thereby takes a detached run whose owner has gone.
    pub async fn admit<O>(call: &Call<O>, id: RunId, action: impl FnOnce(String) -> Action) -> Result<Self> {
        let (run, job) = find(call, id).await?;
        let record = run.record();
        let host = call.unless_cancelled(host_of(call, &record.info, job.as_deref())).await?;
        let remote =
            call.admit_host(host, if record.open { action(record.title()) } else { Action::Read }).await?;
        if let Some(job) = &job
            && call.caller.face == Face::Tool
            && record.info.owner != call.caller.owner
        {
            call.daemon.jobs.give(job, call.caller.owner.clone()).await?;
        }
        Ok(Self { run, job, remote })
    }

    pub async fn refresh(&self) -> Result<()> {
        match &self.job {
            Some(job) => job.refresh(&self.remote).await,
            None => Ok(()),
        }
    }

    /// Keeps a detached run's record up to date while `reading` goes on.
    pub async fn following<T>(
        &self,
        reading: impl Future<Output = Result<T>>,
        trouble: &Mutex<Option<Error>>,
    ) -> Result<T> {
        let Some(job) = &self.job else { return reading.await };
        tokio::select! {
            read = reading => read,
            error = job.follow(&self.remote, trouble) => Err(error),
        }
    }

    async fn collect(&self) {
        if let Some(job) = &self.job {
            job.collect(&self.remote).await;
        }
    }
}

/// Has detached runs looked at in the background, where their links are open.
pub(super) async fn mind_jobs<O>(call: &Call<O>) {
    let jobs = call.daemon.jobs.all().await;
    let open: Vec<_> = call.daemon.links.all().iter().map(|link| link.host.address()).collect();
    for job in jobs.iter().filter(|job| open.contains(&job.run.info().address)) {
        if let Ok(remote) = reach(call, job).await {
            job.mind(&remote);
        }
    }
}

async fn reach<O>(call: &Call<O>, job: &Job) -> Result<Remote> {
    call.admit_host(host_of(call, &job.run.info(), Some(job)).await?, Action::Read).await
}

async fn within<T>(deadline: Instant, run: &RunInfo, asking: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Error::new(Code::Unreachable, format!("{} did not answer in time", run.target));
    timeout_at(deadline, asking).await.map_err(silent)?
}

async fn list(call: Call<ListJobs>, list: ListJobs) -> Result<Vec<jobs::Job>> {
    let wanted = |run: &RunInfo| {
        is_visible(&call, run) && list.target.as_ref().is_none_or(|target| *target == run.target)
    };
    let (detached, deadline) = (call.daemon.jobs.all().await, Instant::now() + ASK_LIMIT);
    let asked = detached.iter().filter(|job| wanted(&job.run.info())).map(async |job| {
        let refreshed = async { job.refresh(&reach(&call, job).await?).await };
        let unconfirmed = within(deadline, &job.run.info(), refreshed).await.err();
        jobs::Job { run: job.run.record(), unconfirmed }
    });
    let mut listed = call.unless_cancelled(async { Ok(join_all(asked).await) }).await?;
    // What is not recorded can be had only until somebody has waited for it.
    listed.retain(|job| job.run.open || !job.run.info.recorded);
    let attached = call.daemon.history.open_runs().into_iter().map(|run| run.record());
    let attached = attached.filter(|run| run.info.kind != RunKind::Detached && wanted(&run.info));
    listed.extend(attached.map(|run| jobs::Job { run, unconfirmed: None }));
    listed.sort_by_key(|job| job.run.info.id);
    mind_jobs(&call).await;
    Ok(listed)
}

async fn wait(call: Call<Wait>, wait: Wait) -> Result<Waited> {
    let deadline = wait.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let reached = Reached::admit(&call, wait.id, |_| Action::Read).await?;
    let info = reached.run.info();
    let first = async {
        match deadline {
            Some(deadline) => {
                within(deadline.max(Instant::now() + ASK_LIMIT), &info, reached.refresh()).await
            }
            None => reached.refresh().await,
        }
    };
    let unreached = |error: Error| match error.hint {
        None if error.is_transport() => {
            error.hint(format!("{} is not affected; wait for it again later", wait.id))
        }
        _ => error,
    };
    call.unless_cancelled(first).await.map_err(unreached)?;
    let ((sink, sent), trouble) = (Sink::new(), Mutex::default());
    // A run that has asked something would never end by itself. A line that is sought may still come.
    let asked = async {
        match info.kind == RunKind::Shell && wait.until.is_none() {
            true => call.daemon.shells.asked(wait.id).await,
            false => std::future::pending().await,
        }
    };
    let waiting = reached.following(reached.run.wait(&wait, deadline, asked, sink), &trouble);
    let mut waited = pass_on(&call, waiting, sent, |gap| gap).await.map_err(unreached)?;
    if !waited.run.open {
        reached.collect().await;
    } else if let Some(question) = call.daemon.shells.question(wait.id) {
        waited.run.report.outcome = Outcome::WaitingInput { question };
    } else if let Some(error) = lock(&trouble).take() {
        waited.run.report.hint = Some(format!("this is how it last stood, since {error}"));
    }
    Ok(waited)
}

async fn kill(call: Call<Kill>, Kill { id, forget }: Kill) -> Result<Killed> {
    if forget {
        return give_up(&call, id).await;
    }
    let mut reached =
        Reached::admit(&call, id, |command| Action::Change(format!("stop {id}: {command}"))).await?;
    let mut killed = false;
    if let Some(live) = call.daemon.events.find(id) {
        live.stop.cancel();
        // Past the limit, the record shows that it is still open.
        let _ = call.cancel.run_until_cancelled(timeout(STOP_LIMIT, live.closed.cancelled())).await;
        // A detached run is live only while it is being launched.
        (killed, reached.job) = (true, call.daemon.jobs.find(id).await);
    }
    if let Some(job) = reached.job.as_ref().filter(|job| job.run.record().open) {
        killed |= call.unless_cancelled(job.kill(&reached.remote)).await?;
        reached.collect().await;
    }
    Ok(Killed { run: reached.run.record(), killed })
}

async fn give_up(call: &Call<Kill>, id: RunId) -> Result<Killed> {
    match find(call, id).await? {
        (run, Some(job)) if call.caller.face != Face::Tool => {
            job.forget().await;
            Ok(Killed { run: run.record(), killed: false })
        }
        _ => Err(Error::invalid(format!("{id} is not a detached run that is waiting on its host"))
            .hint("leave out --forget")),
    }
}
