//! Serves requests about links, and about the daemon itself.

use std::time::{Duration, Instant};

use super::Routes;
use crate::api::links::{
    Borrow, Borrowed, Check, Checked, Close, Closed, DaemonInfo, Examine, Finding, ListLinks, Open, Opened,
    Status, Stop,
};
use crate::api::{Code, Error, Outcome, Report, Result};
use crate::daemon::{Action, Call};
use crate::events::{Recording, RunInfo, RunKind};
use crate::hosts::Host;
use crate::link::Link;
use crate::run::Input;

/// How long a request gets to end, or to turn out to be another client's stop, before it counts as work.
const BRIEF_REQUEST: Duration = Duration::from_millis(500);

pub fn add(routes: &mut Routes) {
    routes.add(open);
    routes.add(check);
    routes.add(close);
    routes.add(borrow);
    routes.add(examine);
    routes.add(stop);
    routes.add(|call: Call<ListLinks>, _| async move { Ok(call.daemon.info().links) });
    routes.add(|call: Call<Status>, _| async move { Ok(call.daemon.info()) });
}

async fn open(call: Call<Open>, open: Open) -> Result<Opened> {
    let remote = call.admit(&open.target, Action::Read).await?;
    let before = call.daemon.links.find(&remote.host.key).map(|link| link.id);
    let link = call.unless_cancelled(remote.link()).await?;
    let _used = link.slots.pin();
    if let Some(persist) = open.persist {
        link.set_persist(persist);
    }
    Ok(Opened { link: link.info(), reused: before == Some(link.id) })
}

async fn check(call: Call<Check>, check: Check) -> Result<Checked> {
    let remote = call.admit(&check.target, Action::Read).await?;
    let name = &remote.host.name;
    let link = call.daemon.links.find(&remote.host.key).ok_or_else(|| {
        Error::new(Code::NotFound, format!("no link to {name} is open"))
            .hint(format!("`towline open {name}` opens one"))
    })?;
    let round_trip = call.unless_cancelled(remote.probe(&link)).await?;
    Ok(Checked { link: link.info(), round_trip_ms: (round_trip.as_secs_f64() * 1e5).round() / 100.0 })
}

async fn close(call: Call<Close>, close: Close) -> Result<Closed> {
    let mut links = call.daemon.links.all();
    if let Some(target) = &close.target {
        // A link opened under this name counts too, in case the target has been edited or removed since.
        let resolved = call.resolve(target).await;
        let meant =
            |host: &Host| host.name == *target || resolved.as_ref().is_ok_and(|now| now.key == host.key);
        links.retain(|link| meant(&link.host));
        call.daemon.forwards.end(|_, host| meant(host)).await;
        if links.is_empty() {
            resolved?;
        }
    } else {
        call.daemon.forwards.end(|_, _| true).await;
    }
    let addresses: Vec<_> = links.iter().map(|link| link.host.address()).collect();
    // A shell's command is the shell's business: in tmux it goes on without the link.
    call.daemon.stop_runs(|run| run.info.shell.is_none() && addresses.contains(&run.info.address)).await;
    links.iter().for_each(|link| link.close());
    futures_util::future::join_all(links.iter().map(|link| link.closed())).await;
    Ok(Closed { closed: links.len(), targets: links.iter().map(|link| link.host.name.clone()).collect() })
}

async fn borrow(call: Call<Borrow>, Borrow { target, command }: Borrow) -> Result<()> {
    let holder = if command.is_some() { "towline ssh" } else { "an interactive login" };
    let remote = call.admit(&target, command.clone().map_or(Action::Login, Action::Change)).await?;
    let (link, _claim, _slot) = call.unless_cancelled(remote.lend(holder)).await?;
    let host = &remote.host;
    let recording = command.map(|command| {
        call.daemon.events.begin(RunInfo::new(
            RunKind::Exec,
            &host.name,
            host.address(),
            &call.caller,
            command,
        ))
    });
    call.item(&Borrowed {
        control_path: link.control_path.clone(),
        cwd: host.cwd.clone(),
        forward_agent: host.forward_agent,
        send_env: host.resolved.send_env().map(Into::into).collect(),
        id: recording.as_ref().map(Recording::id),
    })
    .await;
    match recording {
        Some(mut recording) => {
            let outcome = outcome_of_passenger(&call, &link, &recording).await;
            let hint = Some("it ran through `towline ssh`, whose input and output are not recorded".into());
            recording.end(&Report { hint, ..recording.report(outcome) });
        }
        None => call.cancel.cancelled().await,
    }
    remote.take_back(&link);
    Ok(())
}

async fn outcome_of_passenger(call: &Call<Borrow>, link: &Link, recording: &Recording) -> Outcome {
    let told = async {
        match call.take_input() {
            Input::Stream(mut input) => input.recv().await?.ok()?.first().copied(),
            _ => std::future::pending().await,
        }
    };
    let status = tokio::select! {
        biased;
        status = told => status,
        () = call.cancel.cancelled() => None,
        () = recording.stop().cancelled() => None,
    };
    match status {
        // ssh gives this status for a broken link too.
        Some(255) if !link.stands().await => Outcome::Lost(link.lost()),
        Some(status) => Outcome::Exited(status),
        // As with any ssh, closing the channel need not end the command.
        None => Outcome::Cancelled { stopped: false },
    }
}

async fn examine(call: Call<Examine>, examine: Examine) -> Result<Vec<Finding>> {
    let remote = call.admit(&examine.target, Action::Read).await?;
    call.unless_cancelled(crate::run::examine(&remote)).await
}

async fn stop(call: Call<Stop>, stop: Stop) -> Result<DaemonInfo> {
    let (daemon, until) = (&call.daemon, Instant::now() + BRIEF_REQUEST);
    while stop.if_idle && daemon.work().is_empty() && !daemon.requests.is_empty() && Instant::now() < until {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let info = daemon.info();
    if stop.if_idle && !(info.work.is_empty() && daemon.requests.is_empty()) {
        let held = if info.work.is_empty() { "a request in progress".into() } else { info.work.join(", ") };
        return Err(Error::new(Code::Busy, format!("the daemon holds {held}"))
            .hint("try again once that has ended, or leave out --if-idle to end it"));
    }
    call.daemon.stopping.cancel();
    Ok(info)
}
