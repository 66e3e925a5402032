//! `towline jobs`, `wait`, `kill` and `each`.

mod each;

use std::time::Duration;

use serde_json::{Value, json};

use super::context::explain_outcome;
use super::{Context, exec, forwards, history, out};
use crate::api::forwards::ListForwards;
use crate::api::history::RunKind;
use crate::api::jobs::{Kill, Killed, ListJobs, Wait, Waited};
use crate::api::{Code, Error, Outcome, Result};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Run one command on many targets at once
    Each(Box<each::Args>),
    /// List what is still going: running, detached or left in the background
    Jobs {
        /// Only this target's
        target: Option<String>,
    },
    /// Wait for a run to end, or for a line of its output; print its output and exit with its status
    Wait {
        /// The run, such as r42
        id: String,
        /// Stop waiting once a line matches, even one that was printed earlier
        #[arg(long = "for", value_name = "REGEX", allow_hyphen_values = true)]
        until: Option<String>,
        /// Stop waiting after this long; the run goes on
        #[arg(long, value_name = "D", value_parser = exec::duration, allow_hyphen_values = true)]
        timeout: Option<Duration>,
        /// Leave out the output
        #[arg(short, long)]
        quiet: bool,
    },
    /// Stop a run and all that it started
    Kill {
        /// The run, such as r42
        id: String,
        /// Mark a detached run as lost without asking its host, as when that is gone for good
        #[arg(long)]
        forget: bool,
    },
}

pub async fn run(verb: Verb, context: &Context) -> Result<u8> {
    match verb {
        Verb::Each(args) => each::run(*args, context).await,
        Verb::Jobs { target } => list(target, context).await,
        Verb::Wait { id, until, timeout, quiet } => {
            wait(Wait { until, timeout, quiet, ..Wait::new(id.parse()?) }, context).await
        }
        Verb::Kill { id, forget } => kill(Kill { id: id.parse()?, forget }, context).await,
    }
}

async fn list(target: Option<String>, context: &Context) -> Result<u8> {
    let jobs = context.call(ListJobs { target: target.clone() }).await?;
    let mut forwards = context.call(ListForwards {}).await?;
    forwards.retain(|forward| target.as_ref().is_none_or(|target| *target == forward.target));
    let objects = jobs.iter().map(|job| {
        let mut object = job.run.to_json();
        object.extend(job.unconfirmed.iter().map(|error| ("unconfirmed".into(), json!(error))));
        object
    });
    context.show(&json!({ "jobs": Value::from_iter(objects), "forwards": forwards }), |_| {
        history::table(&Vec::from_iter(jobs.iter().map(|job| job.run.clone())), |run| {
            let error = jobs.iter().find(|job| job.run.info.id == run.info.id)?.unconfirmed.as_ref()?;
            Some(format!("as it last stood, since {error}"))
        });
        forwards.iter().for_each(forwards::show);
        if jobs.is_empty() && forwards.is_empty() {
            out::note("Nothing is running.");
        }
    })
}

async fn wait(request: Wait, context: &Context) -> Result<u8> {
    let sought = request.until.is_some();
    let (Waited { mut run, matched }, read) = match history::read(request, context, false).await {
        Ok(waited) => waited,
        // As with `exec`, 255 keeps our own failure apart from the command's 1.
        Err(error) if error.is_transport() => {
            out::failure(&error, context.json);
            return Ok(255);
        }
        Err(error) => return Err(error),
    };
    if sought && matched.is_none() && run.ended() {
        run.report.hint.get_or_insert_with(|| "it ended without printing a line that matches".into());
    }
    let found = matched.is_some() && !run.ended();
    if context.json {
        let mut result = json!(read.result(&run));
        if sought {
            result["matched"] = json!(matched);
        }
        out::json(&result);
    } else if !found {
        explain_outcome(&run.report);
    }
    Ok(match run.report.outcome.exit_status() {
        _ if found => 0,
        // The time ran out while a background child had yet to print the line.
        0 if sought && matched.is_none() && run.open => 124,
        status => status,
    })
}

async fn kill(request: Kill, context: &Context) -> Result<u8> {
    let (id, forget) = (request.id, request.forget);
    let Killed { run, killed } = context.call(request).await?;
    // A detached run is lost only once its host has found it gone, or a person has given it up.
    let gone =
        !killed && run.info.kind == RunKind::Detached && matches!(run.report.outcome, Outcome::Lost(_));
    let failure = (run.may_be_running() && !gone).then(|| {
        let message = match killed || run.open {
            true => format!("{id} was told to stop, but some of it may still be running"),
            false => format!("{id} is out of reach ({}), and may still be running", run.status()),
        };
        Error::new(Code::Busy, message)
            .hint(format!("look for it with `towline exec {} -- ps -ef`", run.info.target))
    });
    if context.json {
        let mut object = run.to_json();
        object.extend([("ok".into(), failure.is_none().into()), ("killed".into(), killed.into())]);
        object.extend((killed || failure.is_some()).then(|| ("stopped".into(), failure.is_none().into())));
        object.extend(failure.iter().map(|error| ("error".into(), json!(error))));
        out::json(&object);
        return Ok(failure.is_some().into());
    }
    match (failure, killed) {
        (Some(error), _) => return Err(error),
        (None, true) => out::line(format_args!("stopped {id}")),
        (None, false) if forget => out::line(format_args!("gave up on {id}")),
        (None, false) => out::line(format_args!("{id} had ended already: {}", run.status())),
    }
    Ok(0)
}
