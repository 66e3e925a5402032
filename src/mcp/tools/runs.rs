//! Tools that start, follow and stop runs.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};

use super::shells::{self, session};
use super::{Effect, LINES, SUDO, Tool, target};
use crate::api::forwards::ListForwards;
use crate::api::history::{Gap, GetRun, Output, RunRecord};
use crate::api::jobs::{Job, Kill, ListJobs, Wait};
use crate::api::shells::{ListShells, ShellId, ShellRun};
use crate::api::text::counted;
use crate::api::{Blob, Command, Error, Exec, Op, Outcome, Report, Result, RunId, RunResult, Stream};
use crate::client::{Call, Update};
use crate::mcp::args::{Args, Kind, TIMEOUT_MS, WAIT_MS, optional, required};
use crate::mcp::output::{self, MAX_BYTES, Streams};
use crate::mcp::reply::Reply;
use crate::mcp::task::Task;

/// Under the minute after which some clients give up on a call.
pub const USUAL_WAIT: Duration = Duration::from_secs(45);
const LONGEST_TITLE: usize = 200;

pub const EXEC: Tool = Tool {
    name: "remote_exec",
    about: "Run a shell command on a remote host; returns its true exit code, stdout and stderr. Give hostRef for a \
            clean run (no state carries over) or sessionId to run in an open shell. If it outlasts waitMs it keeps \
            running and you get an id for remote_output. cwd, env, stdin, sudo, login and detach need hostRef.",
    effect: Effect::Any,
    params: &[
        required("command", Kind::Word, ""),
        optional("hostRef", Kind::Word, "A remote_search name, user@host:port or a pasted ssh command"),
        optional("sessionId", Kind::Word, "From remote_open"),
        optional("timeoutMs", TIMEOUT_MS, "Stop the command after this long. Default: never"),
        optional("waitMs", WAIT_MS, "Stop waiting after this long. Default 45000"),
        optional("cwd", Kind::Word, ""),
        optional("env", Kind::Variables, ""),
        optional("stdin", Kind::Word, ""),
        SUDO,
        optional("login", Kind::Flag, "Read the login profile first"),
        optional("detach", Kind::Flag, "Return at once; it outlives the connection and you"),
        MAX_BYTES,
    ],
    run: |task, args| Box::pin(exec(task, args)),
};

async fn exec(task: &mut Task, args: &Args) -> Result<Reply> {
    let patience =
        Patience { wait: args.duration("waitMs").unwrap_or(USUAL_WAIT), bytes: output::limit(args) };
    let result = match (args.has("hostRef"), args.has("sessionId")) {
        (true, false) => on_clean_channel(task, args, patience).await?,
        (false, true) => {
            let for_clean_runs = ["cwd", "env", "stdin", "sudo", "login", "detach"];
            if let Some(name) = for_clean_runs.iter().find(|name| args.has(name)) {
                return Err(Error::invalid(format!("`{name}` works with `hostRef`, not with `sessionId`"))
                    .hint("in a shell, write it in the command: cd, export, a heredoc, sudo"));
            }
            let turn = task.owner.turn(args.text("sessionId").into()).await;
            let (shell, script) = (session(task, args).await?, args.text("command").into());
            in_shell(task, ShellRun { shell, script, timeout: args.duration("timeoutMs") }, turn, patience)
                .await
        }
        _ => {
            return Err(Error::invalid("give exactly one of `hostRef` and `sessionId`")
                .hint("hostRef for a clean run, or the sessionId of a shell from remote_open"));
        }
    };
    Ok(with_next_step(result))
}

async fn on_clean_channel(task: &mut Task, args: &Args, mut patience: Patience) -> Result<RunResult> {
    let target = target(task, args).await?;
    let exec = Exec {
        cwd: args.maybe("cwd").map(Blob::from),
        env: args.variables("env").map(|(name, value)| (name.clone(), value.into())).collect(),
        stdin: args.maybe("stdin").map(Blob::from),
        login: args.has("login"),
        sudo: args.has("sudo"),
        timeout: args.duration("timeoutMs"),
        detach: args.has("detach"),
        ..Exec::new(&target, Command::script(args.text("command")))
    };
    if exec.detach {
        // Its own `running` comes once it is safe on the host, which ours would not promise.
        patience.wait = Duration::MAX;
    }
    Ok(follow(task, task.client.start(exec).await, &target, None, patience).await)
}

/// `turn` is given up once the shell has the command in its queue.
pub async fn in_shell(
    task: &Task,
    run: ShellRun,
    turn: OwnedMutexGuard<()>,
    patience: Patience,
) -> RunResult {
    let target = run.shell.target.clone();
    follow(task, task.client.start(run).await, &target, Some(turn), patience).await
}

/// How long to wait for a run, and how much of its output to keep.
#[derive(Clone, Copy)]
pub struct Patience {
    pub wait: Duration,
    pub bytes: usize,
}

/// Follows a run until it ends or the wait is over. The wait begins when it has an id to be found by.
async fn follow<O: Op<Reply = Report, Item = RunId>>(
    task: &Task,
    call: Result<Call<O>>,
    target: &str,
    mut turn: Option<OwnedMutexGuard<()>>,
    patience: Patience,
) -> RunResult {
    let (mut streams, mut id, mut began) = (Streams::new(patience.bytes), None, Instant::now());
    let mut call = match call {
        Ok(call) => call,
        Err(error) => return streams.into_result(Report::failed(None, target, error)),
    };
    let report = loop {
        let update = tokio::select! {
            biased;
            () = sleep(patience.wait.saturating_sub(began.elapsed())), if id.is_some() => {
                // The daemon stops a run whose call ends, and the history has its output.
                tokio::spawn(task.owner.ending.clone().run_until_cancelled_owned(call.finish()));
                break Report { duration: began.elapsed(), ..Report::new(id, target, Outcome::Running) };
            }
            update = task.next(&mut call) => update,
        };
        match update {
            Update::Output(stream, bytes) => streams.push(stream, &bytes),
            Update::Item(started) => {
                (id, began) = (Some(started), Instant::now());
                turn.take();
            }
            Update::Prompt(_) => {}
            Update::Done(reply) => break reply.unwrap_or_else(|error| Report::failed(id, target, error)),
        }
    };
    streams.into_result(report)
}

fn with_next_step(result: RunResult) -> Reply {
    let id = result.report.id.map_or_default(|id| id.to_string());
    let next = match &result.report.outcome {
        Outcome::Running => Some(format!(
            "it goes on: follow it with remote_output (id {id}, waitMs or waitFor, tail) or stop it with remote_kill"
        )),
        Outcome::WaitingInput { .. } => Some(format!(
            "answer with remote_send, then remote_output (id {id}) has the outcome; only a person types a password"
        )),
        _ if result.report.background => Some(format!(
            "a background child goes on: remote_output (id {id}) reads it and remote_kill stops it"
        )),
        _ => None,
    };
    let cut = result
        .truncated
        .then(|| format!("output was cut: read more with remote_output (id {id}, and grep, lines or tail)"));
    output::run_reply(result).hint(next).hint(cut)
}

pub const OUTPUT: Tool = Tool {
    name: "remote_output",
    about: "Get a run's output and outcome, finished or not, optionally waiting first. Without id, lists your running \
            commands, shells and forwards.",
    effect: Effect::Reads,
    params: &[
        optional("id", Kind::Word, "Like r42"),
        optional("waitMs", WAIT_MS, "Wait this long for its end. Default 0, or 45000 with waitFor"),
        optional("waitFor", Kind::Word, "Regex; stop waiting once a line matches"),
        optional("grep", Kind::Word, "Regex; only matching lines, numbered"),
        LINES,
        optional("tail", Kind::Count(1, u32::MAX as u64), "Only the last N lines"),
        MAX_BYTES,
    ],
    run: |task, args| Box::pin(read_output(task, args)),
};

async fn read_output(task: &mut Task, args: &Args) -> Result<Reply> {
    let Some(id) = args.parse("id")? else {
        return match ["waitFor", "grep", "lines", "tail"].iter().find(|name| args.has(name)) {
            Some(name) => Err(Error::invalid(format!("`{name}` needs an `id`"))
                .hint("remote_output with no arguments lists your runs")),
            None => overview(task).await,
        };
    };
    let (lines, grep, until) = (args.parse("lines")?, args.owned("grep"), args.owned("waitFor"));
    let wanted =
        Output { lines, numbered: grep.is_some(), grep, tail: args.count("tail"), ..Output::new(id) };
    let wait = args.duration("waitMs").unwrap_or(if until.is_some() { USUAL_WAIT } else { Duration::ZERO });
    prepare_login_for(task, id).await?;
    let (result, matched) =
        recorded(task, wanted, until, Patience { wait, bytes: output::limit(args) }).await?;
    let mut reply = with_next_step(result);
    if args.has("waitFor") {
        let matched = matched.map(|line| output::shorten(&line, LONGEST_TITLE));
        reply.head += &matched
            .as_ref()
            .map_or("\nwaitFor did not match".into(), |line| format!("\nwaitFor matched {line:?}"));
        (reply.fields["matched"], reply.fields["matchedLine"]) = (matched.is_some().into(), json!(matched));
    }
    Ok(reply)
}

/// A run as the history has it after a wait, and the line that matched `until`.
pub async fn recorded(
    task: &Task,
    wanted: Output,
    until: Option<String>,
    patience: Patience,
) -> Result<(RunResult, Option<String>)> {
    let narrowed = wanted.lines.is_some() || wanted.grep.is_some() || wanted.tail.is_some();
    let (mut streams, mut gaps) = (Streams::new(patience.bytes), false);
    let wait = Wait { until, timeout: Some(patience.wait), quiet: narrowed, ..Wait::new(wanted.id) };
    let waited = task.follow(wait, |update| keep(update, &mut streams, &mut gaps)).await?;
    let run = match narrowed {
        true => task.follow(wanted, |update| keep(update, &mut streams, &mut gaps)).await?,
        false => waited.run,
    };
    let result = streams.into_result(run.report);
    let (stdout_bytes, stderr_bytes) = (run.written.stdout_bytes, run.written.stderr_bytes);
    Ok((
        RunResult { stdout_bytes, stderr_bytes, truncated: result.truncated || gaps, ..result },
        waited.matched,
    ))
}

fn keep<O: Op<Item = Gap>>(update: Update<O>, streams: &mut Streams, gaps: &mut bool) {
    match update {
        Update::Output(stream, bytes) => streams.push(stream, &bytes),
        Update::Item(gap) => {
            *gaps = true;
            streams.push(Stream::Stdout, output::left_out(gap.bytes).as_bytes());
        }
        Update::Prompt(_) | Update::Done(_) => {}
    }
}

/// A detached run may have outlived its link.
async fn prepare_login_for(task: &mut Task, id: RunId) -> Result<()> {
    if !task.has_credential_store() {
        return Ok(());
    }
    match task.call(GetRun { id }).await {
        Ok(run) if run.open => task.prepare_login(&run.info.target, run.info.sudo).await,
        _ => Ok(()),
    }
}

/// A run without its output.
pub fn summary(run: &RunRecord) -> Value {
    let shell = |name: &String| ShellId { target: run.info.target.clone(), name: name.clone() };
    output::respell(json!({
        "id": run.info.id,
        "target": run.info.target,
        "sessionId": run.info.shell.as_ref().map(shell),
        "kind": run.info.kind,
        "command": output::shorten(&run.title(), LONGEST_TITLE),
        "outcome": run.report.outcome.name(),
        "code": run.report.outcome.code(),
        "durationMs": run.report.duration.as_millis(),
    }))
}

pub fn summary_line(run: &RunRecord) -> String {
    format!(
        "{} on {}, {}: {:?}\n",
        run.info.id,
        run.place(),
        run.status(),
        output::shorten(&run.title(), LONGEST_TITLE)
    )
}

async fn overview(task: &Task) -> Result<Reply> {
    let (jobs, shells, forwards) = tokio::try_join!(
        task.call(ListJobs::default()),
        task.call(ListShells::default()),
        task.call(ListForwards {})
    )?;
    let (mut body, mut runs) = (String::new(), Vec::new());
    for Job { run, unconfirmed } in &jobs {
        let mut fields = summary(run);
        body += &summary_line(run);
        if let Some(error) = unconfirmed {
            body += &format!("  as last seen: {error}\n");
            fields["unconfirmed"] = error.message.as_str().into();
        }
        runs.push(fields);
    }
    body.extend(shells.iter().map(|shell| format!("shell {}, {}\n", shell.id, shells::state(shell))));
    body.extend(forwards.iter().map(|it| format!("port {} on {} is at {}\n", it.port, it.target, it.url)));
    let counts =
        [counted(jobs.len(), "open run"), counted(shells.len(), "shell"), counted(forwards.len(), "forward")];
    let shells: Vec<_> = shells.iter().map(shells::fields).collect();
    Ok(Reply::new(counts.join(", "), json!({"runs": runs, "shells": shells, "forwards": forwards}))
        .body(body))
}

pub const KILL: Tool = Tool {
    name: "remote_kill",
    about: "Stop a run and every process that it started. A shell that it ran in stays open.",
    effect: Effect::Any,
    params: &[required("id", Kind::Word, "Like r42")],
    run: |task, args| Box::pin(kill(task, args)),
};

async fn kill(task: &mut Task, args: &Args) -> Result<Reply> {
    let id = args.parse_required("id")?;
    prepare_login_for(task, id).await?;
    let killed = task.call(Kill { id, forget: false }).await?;
    let (run, mut fields) = (&killed.run, summary(&killed.run));
    let stopped = !run.may_be_running();
    let verdict = match (stopped, killed.killed) {
        (true, true) => "has been stopped",
        (true, false) => "had already ended",
        (false, _) => "may still be running",
    };
    (fields["ok"], fields["stopped"], fields["killed"]) =
        (stopped.into(), stopped.into(), killed.killed.into());
    let mut reply = Reply::new(format!("{id} {verdict}"), fields).body(summary_line(run));
    reply.failed = !stopped;
    Ok(reply.hint((!stopped).then(|| "its end could not be confirmed; look for it with ps".into())))
}
