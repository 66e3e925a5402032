//! `towline history`, `output` and `watch`.

pub mod paint;
mod watch;

use serde_json::{Value, json};

use super::{Context, out, terminal};
use crate::api::history::{
    Clear, Export, ExportFormat, Gap, LineRange, ListRuns, Output, Page, RunRecord, Scope,
};
use crate::api::text::counted;
use crate::api::{Capture, Op, Result, RunId, RunResult, Stream, show_duration};
use crate::client::Update;
use crate::pty::Cleaner;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Print a run's output, or part of it, whether or not it has ended
    Output(OutputArgs),
    /// List, search, export or clear the record of runs
    History(HistoryArgs),
    /// Show every command as it starts, with its output and outcome
    Watch {
        /// Only this target or shell
        #[arg(value_name = "TARGET[/NAME]")]
        place: Option<String>,
        /// Only this owner's runs
        #[arg(long, value_name = "NAME")]
        owner: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The run, such as r42
    id: String,
    /// Read stderr rather than stdout
    #[arg(long)]
    stderr: bool,
    /// Read both, each to its own stream
    #[arg(long, conflicts_with = "stderr")]
    both: bool,
    /// Only these lines, counted from 1, both ends included
    #[arg(long, value_name = "A:B", allow_hyphen_values = true)]
    lines: Option<LineRange>,
    /// Only lines that match
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only the last N lines
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Begin each line with its number
    #[arg(short = 'n', long)]
    line_numbers: bool,
    /// Go on until the run has ended
    #[arg(short, long)]
    follow: bool,
}

#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this target or shell
    #[arg(value_name = "TARGET[/NAME]")]
    place: Option<String>,
    /// Only runs whose command or output holds this text, in any case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    grep: Option<String>,
    /// Only runs that failed
    #[arg(long)]
    failed: bool,
    /// Only this owner's runs
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only runs before this one
    #[arg(long, value_name = "ID")]
    before: Option<RunId>,
    /// How many of the newest to list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=ListRuns::MOST as i64))]
    limit: u16,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Erase one target's or shell's runs from the disk
    Clear {
        #[arg(value_name = "TARGET[/NAME]")]
        place: String,
    },
    /// Print one target's or shell's runs and output, with secret-shaped text masked
    Export {
        #[arg(value_name = "TARGET[/NAME]")]
        place: String,
        /// --json means jsonl
        #[arg(long, value_enum, default_value_t)]
        format: ExportFormat,
    },
}

pub async fn run(verb: Verb, context: &Context) -> Result<u8> {
    match verb {
        Verb::Output(args) => output(args, context).await,
        Verb::Watch { place, owner } => watch::run(scope(place, owner), context).await,
        Verb::History(HistoryArgs { action: Some(Action::Clear { place }), .. }) => {
            let cleared = context.call(Clear { scope: Scope::of(&place) }).await?;
            context.show(&cleared, |cleared| {
                out::line(format_args!("cleared {} of {place}", counted(cleared.cleared, "run")));
                if cleared.kept > 0 {
                    out::note(format_args!(
                        "kept {} still going; see `towline jobs`",
                        counted(cleared.kept, "run")
                    ));
                }
            })
        }
        Verb::History(HistoryArgs { action: Some(Action::Export { place, format }), .. }) => {
            let format = if context.json { ExportFormat::Jsonl } else { format };
            if context.call(Export { scope: Scope::of(&place), format }).await? == 0 {
                out::note(format_args!("No runs of {place} are recorded."));
            }
            Ok(0)
        }
        Verb::History(args) => list(args, context).await,
    }
}

fn scope(place: Option<String>, owner: Option<String>) -> Scope {
    Scope { owner, ..place.as_deref().map_or_default(Scope::of) }
}

async fn list(args: HistoryArgs, context: &Context) -> Result<u8> {
    let HistoryArgs { place, grep: text, failed, owner, before, limit, .. } = args;
    let request =
        ListRuns { scope: scope(place, owner), failed, text, before, after: None, limit: Some(limit.into()) };
    let Page { runs, found, more, problem } = context.call(request).await?;
    let found =
        |run: &RunRecord| found.iter().find(|(id, _)| *id == run.info.id).map(|(_, line)| line.as_str());
    if context.json {
        let objects = runs.iter().map(|run| {
            let mut object = run.to_json();
            object.extend(found(run).map(|line| ("found".into(), line.into())));
            object
        });
        out::json_ok(&json!({ "runs": Value::from_iter(objects), "more": more, "problem": problem }));
        return Ok(0);
    }
    table(&runs, |run| found(run).map(|line| Cleaner::clean(line.as_bytes())));
    match runs.first() {
        None => out::note("No such runs are recorded."),
        Some(first) if more => out::note(format_args!("For earlier runs, add --before {}", first.info.id)),
        Some(_) => {}
    }
    if let Some(problem) = problem {
        out::failure(&problem, false);
    }
    Ok(0)
}

/// One line a run, cut to the terminal if there is one, and under it whatever `remark` has.
pub fn table(runs: &[RunRecord], remark: impl Fn(&RunRecord) -> Option<String>) {
    let owners = runs.iter().any(|run| run.info.owner.is_some());
    let cells = |run: &RunRecord| {
        let owner = run.info.owner.clone().unwrap_or_default();
        let facts = [run.info.id.to_string(), paint::when(run.info.started_at), run.place()].into_iter();
        let facts =
            facts.chain(owners.then_some(owner)).chain([run.status(), show_duration(run.report.duration)]);
        facts.map(|fact| paint::one_line(&fact)).collect::<Vec<_>>()
    };
    let rows: Vec<_> = runs.iter().map(cells).collect();
    let (widths, paint) = (out::widths(&rows), paint::Paint::for_stdout());
    let indent = widths.iter().map(|width| width + 2).sum::<usize>();
    let room = terminal::size()
        .filter(|_| paint.is_terminal)
        .map_or(200, |size| usize::from(size.columns).saturating_sub(indent).max(30));
    let mut text = String::new();
    for (run, row) in runs.iter().zip(&rows) {
        for (column, (cell, width)) in row.iter().zip(&widths).enumerate() {
            let cell = format!("{cell:width$}  ");
            text += &if column + 2 == row.len() { paint.verdict(&run.report.outcome, &cell) } else { cell };
        }
        text += &format!("{}\n", paint::cut(&paint::one_line(&run.title()), room));
        if let Some(remark) = remark(run) {
            text += &format!("{}\n", paint.faint(&format!("    {}", paint::one_line(remark.trim()))));
        }
    }
    out::write(Stream::Stdout, text.as_bytes());
}

async fn output(args: OutputArgs, context: &Context) -> Result<u8> {
    let OutputArgs { id, stderr, both, lines, grep, tail, line_numbers: numbered, follow } = args;
    let stream = (!both).then_some(if stderr { Stream::Stderr } else { Stream::Stdout });
    let request = Output { id: id.parse()?, stream, lines, grep, tail, numbered, follow };
    let (run, read) = read(request, context, stderr).await?;
    if context.json {
        // The verb has succeeded, whatever became of the run.
        let mut result = json!(read.result(&run));
        (result["ok"], result["stdoutLines"], result["stderrLines"]) =
            (true.into(), run.written.stdout_lines.into(), run.written.stderr_lines.into());
        out::json(&result);
        return Ok(0);
    }
    if stream == Some(Stream::Stdout) && run.written.stdout_bytes == 0 && run.written.stderr_bytes > 0 {
        out::note(format_args!("hint: {} wrote only to stderr; add --stderr", run.info.id));
    }
    let is_silent = run.written.stdout_bytes + run.written.stderr_bytes == 0;
    run.report
        .hint
        .iter()
        .filter(|_| run.open || is_silent)
        .for_each(|hint| out::note(format_args!("hint: {hint}")));
    Ok(0)
}

/// Output that was kept for `--json`.
pub struct Read {
    streams: [Capture; 2],
    gap: bool,
}

impl Read {
    /// The run's object, which counts all that it wrote.
    pub fn result(self, run: &RunRecord) -> RunResult {
        let [stdout, stderr] = self.streams;
        let result = RunResult::new(run.report.clone(), stdout, stderr);
        let (stdout_bytes, stderr_bytes) = (run.written.stdout_bytes, run.written.stderr_bytes);
        RunResult { stdout_bytes, stderr_bytes, truncated: result.truncated || self.gap, ..result }
    }
}

/// Makes a request that sends a run's output, and prints that unless `--json` is given.
pub async fn read<O: Op<Item = Gap>>(
    request: O,
    context: &Context,
    all_to_stdout: bool,
) -> Result<(O::Reply, Read)> {
    let mut call = context.client.start(request).await?;
    let mut read = Read { streams: [Capture::JSON_LIMIT; 2].map(Capture::new), gap: false };
    loop {
        match context.next(&mut call).await {
            Update::Output(stream, bytes) if context.json => read.streams[stream as usize].push(&bytes),
            Update::Output(stream, bytes) => {
                out::write(if all_to_stdout { Stream::Stdout } else { stream }, &bytes)
            }
            Update::Item(_) if context.json => read.gap = true,
            Update::Item(Gap { bytes }) => {
                out::note(format_args!("towline: {bytes} bytes of output were not kept here"))
            }
            Update::Prompt(_) => {}
            Update::Done(reply) => return Ok((reply?, read)),
        }
    }
}
