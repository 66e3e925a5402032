//! `towline each`: an `exec` on every target, a bounded number at a time, shown as each ends.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{Cursor, Read};
use std::time::Instant;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use tokio_util::sync::CancellationToken;

use crate::api::jobs::Select;
use crate::api::{Code, Error, Exec, Outcome, Report, Result, RunResult, Stream, show_duration};
use crate::cli::history::paint::{Paint, one_line};
use crate::cli::{Context, exec, out, terminal};
use crate::client::Gathered;
use crate::pty::Cleaner;

/// Stdin is held in memory, since every target gets all of it.
const LARGEST_INPUT: usize = 256 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Targets: a,b,c or 'web-*' or @tag
    selector: String,
    /// How many to run at once
    #[arg(short, long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    #[command(flatten)]
    options: exec::Options,
}

pub async fn run(Args { selector, jobs, options }: Args, context: &Context) -> Result<u8> {
    let began = Instant::now();
    let targets = context.call(Select { selector }).await?;
    let input = options.stdin.then(read_input).transpose()?;
    let (interrupted, bar) = (on_interrupt(), progress_bar(targets.len(), context));
    let runs =
        targets.iter().map(|target| one(options.request(target), input.clone(), &interrupted, context));
    let (mut results, mut tally) = (stream::iter(runs).buffer_unordered(jobs as usize), Tally::default());
    while let Some(result) = results.next().await {
        let first_alike = tally.add(&result);
        bar.suspend(|| if context.json { out::json(&result) } else { show(&result, first_alike) });
        bar.inc(1);
    }
    bar.finish_and_clear();
    let failed = tally.groups.iter().any(|group| !group.ok);
    if !context.json {
        tally.summarize(&targets, &show_duration(began.elapsed()));
    }
    Ok(failed.into())
}

fn read_input() -> Result<Bytes> {
    let mut input = Vec::new();
    let read = terminal::Stdin::default().take(LARGEST_INPUT as u64 + 1).read_to_end(&mut input);
    if read.map_err(|cause| Error::io("cannot read stdin", cause))? > LARGEST_INPUT {
        let message = format!("`each` takes at most {} MiB on stdin", LARGEST_INPUT >> 20);
        return Err(Error::new(Code::TooLarge, message).hint("send a file with `towline put`"));
    }
    Ok(input.into())
}

/// Cancelled by the first Ctrl-C. A second ends this process, which cancels the runs too.
fn on_interrupt() -> CancellationToken {
    let interrupted = CancellationToken::new();
    if let Ok(mut signals) = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt()) {
        let interrupted = interrupted.clone();
        tokio::spawn(async move {
            signals.recv().await;
            interrupted.cancel();
            signals.recv().await;
            std::process::exit(130)
        });
    }
    interrupted
}

/// It draws on stderr, and only on a terminal. It does not tick by itself, so that it leaves a question alone.
fn progress_bar(length: usize, context: &Context) -> ProgressBar {
    if context.json {
        return ProgressBar::hidden();
    }
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} hosts")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length as u64).with_style(style);
    bar.tick();
    bar
}

async fn one(
    exec: Exec,
    input: Option<Bytes>,
    interrupted: &CancellationToken,
    context: &Context,
) -> RunResult {
    let (target, mut run) = (exec.target.clone(), Gathered::new());
    let reply = async {
        if interrupted.is_cancelled() {
            return Ok(Report::new(None, &target, Outcome::NotStarted(Error::cancelled())));
        }
        let mut call = match input {
            Some(input) => context.client.start_with(exec, Cursor::new(input)).await?,
            None => context.client.start(exec).await?,
        };
        let mut cancelled = false;
        loop {
            tokio::select! {
                update = context.next(&mut call) => if let Some(reply) = run.take(update) { return reply },
                () = interrupted.cancelled(), if !cancelled => {
                    call.cancel();
                    cancelled = true;
                }
            }
        }
    }
    .await;
    run.into_result(reply, &target)
}

fn show(result: &RunResult, first_alike: Option<&str>) {
    let (report, paint) = (&result.report, Paint::for_stdout());
    let mut facts = vec![show_duration(report.duration)];
    facts.extend(report.id.map(|id| id.to_string()));
    facts.extend(result.truncated.then(|| "its middle is left out".into()));
    facts.extend(
        first_alike
            .filter(|_| result.stdout_bytes + result.stderr_bytes > 0)
            .map(|first| format!("same as {first}")),
    );
    let status = paint.verdict(&report.outcome, &report.status());
    let mut text = format!(
        "{}  {status}  {}\n",
        paint.bold(&one_line(&report.target)),
        paint.faint(&one_line(&facts.join("  ")))
    );
    let advice =
        report.outcome.error().into_iter().flat_map(|error| [Some(&error.message), error.hint.as_ref()]);
    let advice =
        advice.chain([report.hint.as_ref()]).flatten().map(|line| format!("{line}\n")).collect::<String>();
    let parts = [
        (paint.faint("│"), &result.stdout[..]),
        (paint.with(31, "!"), &result.stderr),
        (" ".into(), advice.as_bytes()),
    ];
    for (mark, bytes) in parts.iter().filter(|_| first_alike.is_none()) {
        let mut cleaner = Cleaner::default();
        let clean = paint.clean(&mut cleaner, Some(bytes)) + &paint.clean(&mut cleaner, None);
        clean.lines().for_each(|line| text.extend([mark, " ", line, "\n"]));
    }
    out::write(Stream::Stdout, text.as_bytes());
}

/// Targets whose outcome and output were the same.
struct Group {
    status: String,
    ok: bool,
    targets: Vec<String>,
}

#[derive(Default)]
struct Tally {
    hasher: RandomState,
    groups: Vec<Group>,
    by_digest: HashMap<u64, usize>,
}

impl Tally {
    /// Gives the first target that had the same result, unless this is the first.
    fn add(&mut self, result: &RunResult) -> Option<&str> {
        let RunResult { report, stdout, stderr, truncated, .. } = result;
        let status = report.status();
        // What was left out may have differed.
        let unlike_any = truncated.then_some(&report.target);
        let digest = self.hasher.hash_one((
            stdout,
            stderr,
            &status,
            report.outcome.error().map(|error| &error.message),
            unlike_any,
        ));
        let index = *self.by_digest.entry(digest).or_insert(self.groups.len());
        if index == self.groups.len() {
            self.groups.push(Group { status, ok: report.outcome.ok(), targets: vec![report.target.clone()] });
            return None;
        }
        self.groups[index].targets.push(report.target.clone());
        Some(&self.groups[index].targets[0])
    }

    /// Names the hosts that agreed and those that failed, the failures last.
    fn summarize(mut self, order: &[String], took: &str) {
        let places: HashMap<_, _> = order.iter().zip(0..).collect();
        self.groups.sort_by_key(|group| !group.ok);
        out::note("");
        for group in self.groups.iter_mut().filter(|group| !group.ok || group.targets.len() > 1) {
            group.targets.sort_by_key(|target| places.get(target).copied());
            let alike = if group.targets.len() > 1 { ", alike" } else { "" };
            out::note(format_args!("{}{alike}: {}", group.status, group.targets.join(", ")));
        }
        let count = |ok| {
            self.groups.iter().filter(|group| group.ok == ok).map(|group| group.targets.len()).sum::<usize>()
        };
        out::note(format_args!("{} ok, {} failed, in {took}", count(true), count(false)));
    }
}
