//! Serves requests about shells.

use tokio::time::Instant;

use super::Routes;
use crate::api::hosts::Access;
use crate::api::shells::{
    AttachShell, FollowShell, KillShell, ListShells, OpenShell, OpenedShell, ShellEnd, ShellInfo, ShellRead,
    ShellRun, ShellScreen, ShellSend,
};
use crate::api::{Code, Error, Outcome, Report, Result, Stream};
use crate::daemon::{Action, Call};
use crate::run::{Input, Remote};
use crate::shells::{Attachment, Frames, Seeker, Started, Typing, Update};

pub fn add(routes: &mut Routes) {
    routes.add(open);
    routes.add(run);
    routes.add(send);
    routes.add(read);
    routes.add(follow);
    routes.add(attach);
    routes.add(kill);
    routes.add(list);
}

async fn admit<O>(call: &Call<O>, target: &str, action: Action) -> Result<Seeker> {
    Ok(seeker(call, call.admit(target, action).await?))
}

fn seeker<O>(call: &Call<O>, remote: Remote) -> Seeker {
    let owners = call.daemon.owners.clone();
    Seeker { remote, is_present: Box::new(move |owner| owners.is_present(owner)) }
}

async fn open(call: Call<OpenShell>, open: OpenShell) -> Result<OpenedShell> {
    let seeker = admit(&call, &open.target, Action::Change("open a shell".into())).await?;
    call.unless_cancelled(call.daemon.shells.open(&seeker, &open)).await
}

async fn run(call: Call<ShellRun>, run: ShellRun) -> Result<Report> {
    let deadline = run.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let shells = &call.daemon.shells;
    let seeker =
        admit(&call, &run.shell.target, Action::Change(format!("in {}: {}", run.shell, run.script))).await?;
    let taken = call.unless_cancelled(shells.take(&seeker, &run.shell));
    let shell = match deadline {
        None => taken.await?,
        Some(deadline) => match tokio::time::timeout_at(deadline, taken).await {
            Ok(taken) => taken?,
            Err(_) => {
                let name = &seeker.remote.host.name;
                return Ok(Report::new(None, name, Outcome::NotStarted(Error::timed_out_connecting(name))));
            }
        },
    };
    let started = shells.run(shell, &call.caller, run.script, deadline)?;
    call.item(&started.id).await;
    relay(&call, started).await
}

/// Passes a run's output and report to its caller.
pub(super) async fn relay<O>(call: &Call<O>, mut run: Started) -> Result<Report> {
    let stop = run.stopper();
    let stopping = async {
        call.cancel.cancelled().await;
        stop.cancel();
        std::future::pending().await
    };
    let passing = async {
        loop {
            match run.next().await {
                Some(Update::Output(bytes)) => call.output(Stream::Stdout, bytes).await,
                Some(Update::Done(report)) => return Ok(report),
                None => return Err(Error::new(Code::DaemonFailed, "the run's task failed")),
            }
        }
    };
    tokio::select! {
        biased;
        report = passing => report,
        never = stopping => never,
    }
}

async fn send(call: Call<ShellSend>, send: ShellSend) -> Result<ShellScreen> {
    let (id, typing) = (send.shell.clone(), Typing::new(send)?);
    let action = if typing.types_anything() { Action::Change(typing.describe()) } else { Action::Read };
    let seeker = admit(&call, &id.target, action).await?;
    call.unless_cancelled(async { typing.into_shell(&*call.daemon.shells.take(&seeker, &id).await?).await })
        .await
}

async fn read(call: Call<ShellRead>, ShellRead { shell, lines }: ShellRead) -> Result<ShellScreen> {
    let seeker = admit(&call, &shell.target, Action::Read).await?;
    Ok(call.unless_cancelled(call.daemon.shells.find(&seeker, &shell)).await?.read(lines))
}

async fn follow(call: Call<FollowShell>, FollowShell { shell }: FollowShell) -> Result<ShellEnd> {
    let seeker = admit(&call, &shell.target, Action::Read).await?;
    call.unless_cancelled(async {
        let shell = call.daemon.shells.find(&seeker, &shell).await?;
        let mut frames = Frames::new(shell.clone());
        while let Some(frame) = frames.next().await {
            call.item(&frame).await;
        }
        shell.how_it_ended()
    })
    .await
}

async fn attach(call: Call<AttachShell>, AttachShell { shell, kind, size }: AttachShell) -> Result<ShellEnd> {
    let seeker = admit(&call, &shell.target, Action::Login).await?;
    let open = OpenShell { target: shell.target, name: Some(shell.name), kind };
    let (shell, _) = call.unless_cancelled(call.daemon.shells.start(&seeker, &open, size)).await?;
    let mut attachment = Attachment::new(shell.clone(), size).await;
    call.item(&shell.info()).await;
    let showing = async {
        while let Some(bytes) = attachment.next().await {
            call.output(Stream::Stdout, bytes).await;
        }
    };
    let typing = async {
        let Input::Stream(mut input) = call.take_input() else { return std::future::pending().await };
        while let Some(Ok(keys)) = input.recv().await {
            // Keys for a shell that has ended go nowhere, and `showing` ends the call.
            let _ = shell.type_keys(&keys).await;
        }
    };
    let resizing = async {
        let mut sizes = call.sizes.clone();
        while sizes.changed().await.is_ok() {
            let size = *sizes.borrow();
            shell.resize(size).await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = showing => {}
        () = typing => {}
        () = resizing => {}
        () = call.cancel.cancelled() => {}
    }
    call.output(Stream::Stdout, attachment.parting()).await;
    shell.how_it_ended()
}

async fn kill(call: Call<KillShell>, KillShell { shell: id }: KillShell) -> Result<ShellInfo> {
    let action = || Action::Change(format!("end the shell {id}"));
    let found = async { call.daemon.shells.find(&admit(&call, &id.target, action()).await?, &id).await };
    let shell = match call.unless_cancelled(found).await {
        // Its target may have been edited or removed since, and it must still be possible to end it.
        Err(error) if error.code == Code::NotFound || error.is_transport() => {
            let shell = call.daemon.shells.stranded(&call.caller, &id).ok_or(error)?;
            call.admit_host(shell.host(), action()).await?;
            shell
        }
        found => found?,
    };
    shell.end().await
}

async fn list(call: Call<ListShells>, ListShells { target }: ListShells) -> Result<Vec<ShellInfo>> {
    let Some(target) = target else {
        let mut shells = Vec::new();
        for (host, info) in
            call.daemon.shells.list(&call.caller, &|owner| call.daemon.owners.is_present(owner))
        {
            if call.access(&host).await? != Access::Deny {
                shells.push(info);
            }
        }
        return Ok(shells);
    };
    let seeker = admit(&call, &target, Action::Read).await?;
    call.unless_cancelled(call.daemon.shells.list_on(&seeker, &target)).await
}
