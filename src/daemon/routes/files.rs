//! Serves requests about remote files: checks access, has the work done, and puts it on record.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::Routes;
use crate::api::files::{
    Contents, Direction, Edit, Edited, Find, Found, Read, Transfer, Transferred, Write, Written, show_path,
};
use crate::api::hosts::Access;
use crate::api::{Code, Error, Outcome, Result, Stream};
use crate::daemon::{Action, Call};
use crate::events::{Recording, RunInfo, RunKind};
use crate::files;
use crate::files::transfer::Meter;
use crate::files::write::Content;
use crate::run::Remote;

/// How often a transfer says how far it has come.
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

pub fn add(routes: &mut Routes) {
    routes.add(read);
    routes.add(write);
    routes.add(edit);
    routes.add(find);
    routes.add(transfer);
}

async fn read(call: Call<Read>, op: Read) -> Result<Contents> {
    let remote = call.admit(&op.target, Action::Read).await?;
    let lines = op.lines.map(|lines| {
        format!(" --lines {}:{}", lines.first, lines.last.map_or_default(|last| last.to_string()))
    });
    let what = show_path(&op.path) + &lines.unwrap_or_default();
    let task = Task::begin(&call, remote, RunKind::Read, what, op.sudo);
    let reading = files::read::read(&task.remote, &op, |bytes| call.output(Stream::Stdout, bytes));
    let result = task.unless_stopped(reading).await;
    task.end(result)
}

async fn write(call: Call<Write>, mut op: Write) -> Result<Written> {
    let (remote, asks) = admit_change(&call, &op.target).await?;
    let task = Task::begin(&call, remote, RunKind::Write, show_path(&op.path), op.sudo);
    let writing = async {
        let content = match op.content.take() {
            Some(content) => Content::new(content.0.into()).await?,
            None => Content::gather(call.take_input(), &call.daemon.paths.data_dir).await?,
        };
        let mut plan = files::write::Plan::new(&task.remote, &op, content)?;
        if asks {
            call.allow(&task.remote, change(plan.describe().await?, op.sudo)).await?;
        }
        plan.commit(task.recording.id()).await
    };
    let result = task.unless_stopped(writing).await;
    task.end(result)
}

async fn edit(call: Call<Edit>, op: Edit) -> Result<Edited> {
    let (remote, asks) = admit_change(&call, &op.target).await?;
    let mut paths: Vec<String> = op.edits.iter().map(|edit| show_path(&edit.path)).collect();
    paths.dedup();
    let task = Task::begin(&call, remote, RunKind::Edit, paths.join(" "), op.sudo);
    let result = edit_files(&call, &task, &op, asks).await;
    task.end(result)
}

async fn edit_files(call: &Call<Edit>, task: &Task, op: &Edit, asks: bool) -> Result<Edited> {
    let mut plan = task.unless_stopped(files::edit::Plan::new(&task.remote, op)).await?;
    if let Some(diff) = asks.then(|| plan.describe()).filter(|diff| !diff.is_empty()) {
        task.unless_stopped(call.allow(&task.remote, change(diff, op.sudo))).await?;
    }
    // This is not given up when stopped, since it still has to find out what was written.
    let committed = task.stopping_runs(plan.commit()).await;
    for file in plan.written() {
        task.recording.output(Stream::Stdout, Bytes::from(file.diff.clone()));
        call.item(&file.path).await;
    }
    committed.map_err(|error| plan.account(error))?;
    Ok(Edited { id: task.recording.id(), files: plan.into_files() })
}

async fn find(call: Call<Find>, op: Find) -> Result<Found> {
    let remote = call.admit(&op.target, Action::Read).await?;
    let mut what = show_path(op.path.as_deref().unwrap_or(b"."));
    for (flag, pattern) in [("--name", &op.name), ("--grep", &op.grep)] {
        what.extend(pattern.as_ref().map(|pattern| format!(" {flag} {pattern}")));
    }
    let task = Task::begin(&call, remote, RunKind::Find, what, false);
    let result = task.unless_stopped(files::find::find(&task.remote, &op)).await;
    task.end(result)
}

async fn transfer(call: Call<Transfer>, op: Transfer) -> Result<Transferred> {
    let (local, there) = (show_path(&op.local), show_path(&op.remote));
    let ((remote, asks), kind, what) = match op.direction {
        Direction::Put => (admit_change(&call, &op.target).await?, RunKind::Put, format!("{local} {there}")),
        Direction::Get => {
            ((call.admit(&op.target, Action::Read).await?, false), RunKind::Get, format!("{there} {local}"))
        }
    };
    let (task, meter) = (Task::begin(&call, remote, kind, what, false), Meter::default());
    let copying = async {
        let plan = files::transfer::Plan::new(op, &call.caller.cwd, &call.daemon.paths).await?;
        if asks {
            call.allow(&task.remote, change(plan.describe(), false)).await?;
        }
        tokio::select! {
            copied = plan.run(&task.remote, task.recording.id(), &meter) => copied,
            never = report_progress(&call, &task.recording, &meter) => never,
        }
    };
    let result = task.unless_stopped(copying).await;
    task.end(result)
}

async fn report_progress<T>(call: &Call<Transfer>, recording: &Recording, meter: &Meter) -> T {
    let mut reported = meter.get();
    loop {
        tokio::time::sleep_until(Instant::now() + PROGRESS_EVERY).await;
        let progress = meter.get();
        // Until bytes move, a person may be answering a login's questions on the same terminal.
        if progress.done != reported.done {
            recording.progress(progress.done, progress.total);
            call.item(&progress).await;
            reported = progress;
        }
    }
}

/// Admits a request that will change something, and says whether a person has to approve the change
/// once it is known. A level that allows no change refuses here, before any work.
async fn admit_change<O>(call: &Call<O>, target: &str) -> Result<(Remote, bool)> {
    let remote = call.admit(target, Action::Read).await?;
    match call.access(&remote.host).await? {
        Access::Allow => Ok((remote, false)),
        Access::Ask => Ok((remote, true)),
        _ => call.allow(&remote, Action::Change("change a file".into())).await.map(|()| (remote, true)),
    }
}

fn change(text: String, sudo: bool) -> Action {
    Action::Change(if sudo { format!("with sudo:\n{text}") } else { text })
}

/// One operation, as the record sees it.
struct Task {
    /// Its runs stop when the call is cancelled, or when the operation is stopped by its id.
    remote: Remote,
    recording: Recording,
}

impl Task {
    fn begin<O>(call: &Call<O>, mut remote: Remote, kind: RunKind, what: String, sudo: bool) -> Self {
        let host = &remote.host;
        let info = RunInfo::new(kind, &host.name, host.address(), &call.caller, what);
        let recording = call.daemon.events.begin(RunInfo { cwd: host.cwd.clone(), sudo, ..info });
        remote.cancel = remote.cancel.child_token();
        Self { remote, recording }
    }

    /// Awaits `work`, whose runs end early if the operation is stopped.
    async fn stopping_runs<T>(&self, work: impl Future<Output = T>) -> T {
        tokio::pin!(work);
        tokio::select! {
            biased;
            result = &mut work => return result,
            () = self.recording.stop().cancelled() => self.remote.cancel.cancel(),
        }
        work.await
    }

    async fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = self.stopping_runs(self.remote.cancel.run_until_cancelled(work)).await;
        result.unwrap_or_else(|| Err(Error::cancelled()))
    }

    fn end<T>(mut self, result: Result<T>) -> Result<T> {
        let outcome = match &result {
            Ok(_) => Outcome::Exited(0),
            Err(error) if error.code == Code::Cancelled => Outcome::Cancelled { stopped: true },
            Err(error) if error.code == Code::LinkLost => Outcome::Lost(error.clone()),
            Err(error) if error.is_transport() => Outcome::NotStarted(error.clone()),
            Err(error) => {
                // Later lines may quote the file.
                let summary = error.message.lines().next().unwrap_or_default();
                self.recording.output(Stream::Stderr, format!("{}: {summary}\n", error.code).into());
                Outcome::Exited(1)
            }
        };
        let report = self.recording.report(outcome);
        self.recording.end(&report);
        result
    }
}
