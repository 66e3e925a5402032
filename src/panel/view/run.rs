//! One run in the transcript.

use maud::{Html, html};

use super::{failure, icon, icon_button};
use crate::api::history::{RunKind, RunRecord};
use crate::api::text::printable;
use crate::api::{Outcome, show_duration};
use crate::pty::Cleaner;

fn is_command(run: &RunRecord) -> bool {
    matches!(run.info.kind, RunKind::Exec | RunKind::Detached | RunKind::Shell)
}

/// How a run looks, and the label that says how it stands.
fn standing(run: &RunRecord) -> (&'static str, &'static str) {
    match run.report.outcome {
        Outcome::Exited(0) => ("ok", if is_command(run) { "exit" } else { "done" }),
        Outcome::Exited(_) => ("failed", if is_command(run) { "exit" } else { "failed" }),
        Outcome::Running => ("running", "running"),
        Outcome::WaitingInput { .. } => ("waiting", "waiting_input"),
        Outcome::Timeout { .. } => ("stopped", "timeout"),
        Outcome::Cancelled { .. } => ("stopped", "cancelled"),
        Outcome::NotStarted(_) => ("failed", "notStarted"),
        Outcome::Lost(_) => ("failed", "lost"),
    }
}

/// `found` is a line of its output that a search has found.
pub fn run(run: &RunRecord, found: Option<&str>, chunks: &Html, unfinished: &Html) -> Html {
    let (info, written) = (&run.info, &run.written);
    html! {
        article.run id=(info.id) tabindex="-1" data-state=(standing(run).0) data-kind=(info.kind) data-open[run.open]
            data-recall[is_command(run) && info.recorded && !info.sudo]
            data-end=(if info.recorded { written.end() } else { 0 })
            data-lines=(written.stdout_lines + written.stderr_lines) {
            header {
                (title(run))
                (result(run))
                (facts(run))
            }
            @if let Some(line) = found { div.found { (icon("search")) span { (printable(&Cleaner::clean::<String>(line.as_bytes()))) } } }
            @if matches!(info.kind, RunKind::Put | RunKind::Get) { div.transfer { progress {} span {} } }
            div.output {
                div.window { div.text { div.chunks { (chunks) } div.unfinished { (unfinished) } } }
                button.fold type="button" data-action="fold" {}
            }
            (notes(run))
        }
    }
}

fn title(run: &RunRecord) -> Html {
    let info = &run.info;
    html! {
        div.title {
            @if is_command(run) {
                span.sigil aria-hidden="true" { "$" }
            } @else {
                span.badge.kind data-t={ "kind_" (info.kind) } {}
            }
            @if info.sudo { span.badge.sudo { "sudo" } }
            @if info.recorded {
                code.command { (printable(&info.command)) }
            } @else {
                span.unrecorded data-t="notRecorded" {}
            }
        }
    }
}

fn result(run: &RunRecord) -> Html {
    let report = &run.report;
    html! {
        div.result {
            span.status {
                span data-t=(standing(run).1) data-n=[report.outcome.code()] {}
                @if let Some(signal) = report.outcome.signal().filter(|_| is_command(run)) { " " (signal) }
            }
            @if run.ended() {
                span.duration { (show_duration(report.duration)) }
            } @else {
                span.duration data-since=(run.info.started_at) {}
            }
            @if run.open {
                button.stop type="button" data-action="stop" { (icon("stop")) span data-t="stop" {} }
            }
        }
    }
}

fn facts(run: &RunRecord) -> Html {
    let info = &run.info;
    html! {
        div.facts {
            time data-at=(info.started_at) {}
            button.where type="button" title=(info.address) data-action="go" data-target=(info.target)
                data-shell=[&info.shell] { (printable(&run.place())) }
            @if let Some(owner) = &info.owner { span.owner title=(owner) { (icon("owner")) span { (printable(owner)) } } }
            @if let Some(cwd) = &info.cwd { span.folder title=(cwd) { (icon("folder")) span { (printable(cwd)) } } }
            @if info.kind == RunKind::Detached { span.badge data-t="detached" {} }
            span.id { (info.id) }
        }
        @if info.recorded {
            div.tools {
                (icon_button("copyCommand", "shell"))
                (icon_button("copyOutput", "copy"))
                (icon_button("explainRun", "spark"))
            }
        }
    }
}

/// Whatever the status alone does not say.
fn notes(run: &RunRecord) -> Html {
    let report = &run.report;
    html! {
        div.notes {
            @if let Some(error) = report.outcome.error() { (failure(error)) }
            @match &report.outcome {
                Outcome::Lost(_) => p data-t="mayHaveRun" {},
                Outcome::Timeout { stopped: false } | Outcome::Cancelled { stopped: false } => {
                    p.failure data-t="notStopped" {}
                }
                Outcome::WaitingInput { question } => p { (printable(question)) },
                _ => {}
            }
            @if report.background && run.open { p data-t="background" {} }
            @if report.shell_ended { p data-t="shellEnded" {} }
        }
    }
}
