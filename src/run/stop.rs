//! Ending what runs on the host. Closing a channel leaves its command running, so this takes another.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::feed::Input;
use super::frame::Marker;
use super::remote::Remote;
use super::spec::Spec;
use crate::api::{Code, Outcome};
use crate::link::Link;

/// Sends TERM, then KILL, to a process's family, and confirms by listing. Its header gives its arguments.
pub const SCRIPT: &str = include_str!("stop.sh");
/// Covers a login, the signals and the checks.
const LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub(super) struct Victim<'a> {
    /// The wrapper's process id.
    pub pid: u32,
    pub marker: &'a Marker,
    /// The wrapper has gone, and only its children are left.
    pub ended: bool,
    pub sudo: bool,
}

/// Whether the run on `link` is confirmed to have ended.
pub(super) async fn stop(remote: &Remote, link: &Arc<Link>, victim: Victim<'_>) -> bool {
    let spec = |same_link: bool| {
        let mode = if victim.ended { "gone" } else { "wrapper" };
        let proof = if same_link { "" } else { victim.marker.secret() };
        Spec { sudo: victim.sudo, ..Spec::helper(SCRIPT, [&victim.pid.to_string(), mode, proof]) }
    };
    let remote = remote.apart();
    let (same, quiet) = (remote.clone().on(link), link.silence());
    let other = match tokio::select! { outcome = urgently(&same, spec(true)) => Some(outcome), () = quiet => None }
    {
        None => remote.replace(link).await,
        Some(Outcome::NotStarted(error)) if error.code == Code::Busy => remote.extra_link().await,
        // Stopping twice does no harm.
        Some(Outcome::NotStarted(error) | Outcome::Lost(error)) if error.code == Code::LinkLost => {
            remote.link().await
        }
        Some(outcome) => return outcome == Outcome::Exited(0),
    };
    let Ok(other) = other else { return false };
    // An urgent run makes no claim, and an extra link closes as soon as it looks idle.
    let _pin = other.slots.pin();
    // With the wrapper gone there is nothing to prove the machine by, so only a live link to it will do.
    let proven = victim.ended
        && !link.is_closed()
        && other.hostname().is_none_or(|name| Some(name) == link.hostname());
    urgently(&remote.on(&other), spec(proven)).await == Outcome::Exited(0)
}

/// Takes a command back from a shell whose link has gone quiet, over a new link. True proves that it
/// has not started and never will. `room` is the folder that the shell has open while it waits.
pub(super) async fn recall(remote: &Remote, quiet: &Link, pid: u32, marker: &Marker, room: &str) -> bool {
    let Ok(link) = remote.replace(quiet).await else { return false };
    let spec = Spec::helper(include_str!("recall.sh"), [&pid.to_string(), marker.secret(), room]);
    urgently(&remote.apart().on(&link), spec).await == Outcome::Exited(0)
}

async fn urgently(remote: &Remote, spec: Spec) -> Outcome {
    let spec = Spec { urgent: true, read_only: true, deadline: Some(Instant::now() + LIMIT), ..spec };
    remote.start(spec, Input::None).end().await.outcome
}
