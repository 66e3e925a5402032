//! The list of targets and shells.

use maud::{Html, html};

use super::{failure, icon};
use crate::api::Error;
use crate::api::shells::ShellStatus;
use crate::api::text::printable;
use crate::panel::places::{Places, Shell, Target, Usage};

/// `problem` is why the configured hosts are missing, if they are.
pub fn places(Places(targets): &Places, problem: Option<&Error>) -> Html {
    let is_used =
        |it: &Target| it.saved || it.usage.runs + it.usage.running as u64 > 0 || !it.shells.is_empty();
    let group_of = |it: &Target| match (it.open, is_used(it)) {
        (true, _) => "connected",
        (false, true) => "notConnected",
        (false, false) => "otherHosts",
    };
    html! {
        @for group in ["connected", "notConnected", "otherHosts"] {
            @let members: Vec<_> = targets.iter().filter(|(_, it)| group_of(it) == group).collect();
            @if !members.is_empty() { h2 data-t=(group) {} }
            @for (name, it) in members { (target(name, it)) }
        }
        @if let Some(problem) = problem { (failure(problem)) }
    }
}

fn count(usage: &Usage) -> Html {
    html! {
        @if usage.running > 0 {
            span.count.busy data-t-label="running" { (usage.running) }
        } @else if usage.runs > 0 {
            span.count data-number=(usage.runs) {}
        }
    }
}

fn target(name: &str, target: &Target) -> Html {
    let state = if target.open { "connected" } else { "notConnected" };
    let (live, past): (Vec<_>, Vec<_>) = target.shells.iter().partition(|(_, shell)| shell.live.is_some());
    html! {
        button.place type="button" data-action="go" data-target=(name) data-state=(state) data-address=(target.address)
            data-running=(target.usage.running) {
            span.dot {}
            span.name title=(name) { (printable(name)) }
            (count(&target.usage))
            @if !target.address.is_empty() { span.detail { (printable(&target.address)) } }
            @if !target.usage.owners.is_empty() {
                span.detail.owners { (icon("owner")) span { (printable(&target.usage.owners.join(", "))) } }
            }
        }
        @for (shell_name, it) in live.into_iter().chain(past) { (shell(name, shell_name, it)) }
        @for forward in &target.forwards {
            a.forward href={ "http://127.0.0.1:" (forward.local_port) } target="_blank" rel="noopener noreferrer" {
                (icon("forward")) (forward.port) " → 127.0.0.1:" (forward.local_port)
            }
        }
    }
}

fn shell(target: &str, name: &str, shell: &Shell) -> Html {
    let live = shell.live.as_ref();
    let status = live.map_or(ShellStatus::Ended, |live| live.status);
    let owner = live.map_or(shell.usage.owners.first(), |live| live.owner.as_ref());
    html! {
        button.place.shell type="button" data-action="go" data-target=(target) data-shell=(name) data-state=(status)
            data-id=[live.map(|live| &live.id)] data-address=[live.map(|live| &live.address)]
            data-running=(shell.usage.running) {
            (icon("shell"))
            span.name title=(name) { (printable(name)) }
            (count(&shell.usage))
            span.detail {
                span.state data-t=(status) {}
                @if let Some(live) = live { " · " (live.kind) }
                @if let Some(owner) = owner { " · " (printable(owner)) }
            }
        }
    }
}
