//! The command line: it parses, calls and renders.

mod bench;
mod context;
mod daemon;
mod doctor;
mod exec;
mod explain;
mod files;
mod forwards;
mod history;
mod hosts;
mod jobs;
mod links;
mod mcp;
mod out;
mod panel;
mod prompts;
mod setup;
mod shells;
mod ssh;
mod terminal;

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};

use context::Context;

use crate::api::{Error, Result};

pub type Cli = Line<Verb>;

/// A remote machine that feels local to a coding agent, over one SSH login
#[derive(Parser)]
#[command(
    name = "towline",
    version,
    after_help = "With no verb, towline lists targets. `towline TARGET` is an interactive login on the shared link."
)]
pub struct Line<V: Subcommand> {
    /// Print the result as JSON
    #[arg(long, global = true, display_order = 900)]
    json: bool,
    #[command(subcommand)]
    verb: Option<V>,
}

#[derive(Subcommand)]
pub enum ExecVerb {
    /// Run a command on a clean channel
    Exec(exec::Args),
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Verb {
    #[command(flatten)]
    Hosts(hosts::Verb),
    #[command(flatten)]
    Links(links::Verb),
    #[command(flatten)]
    Exec(ExecVerb),
    #[command(flatten)]
    Jobs(jobs::Verb),
    #[command(flatten)]
    History(history::Verb),
    #[command(flatten)]
    Files(files::Verb),
    #[command(flatten)]
    Forwards(forwards::Verb),
    #[command(flatten)]
    Shells(shells::Verb),
    /// Stand in for ssh on the shared link, as for GIT_SSH_COMMAND or rsync -e
    #[command(disable_help_flag = true)]
    Ssh(ssh::Args),
    #[command(flatten)]
    Panel(panel::Verb),
    #[command(flatten)]
    Prompts(prompts::Verb),
    #[command(flatten)]
    Explain(explain::Verb),
    #[command(flatten)]
    Mcp(mcp::Verb),
    #[command(flatten)]
    Setup(setup::Verb),
    /// Time a fresh login, ssh on a ControlMaster, and towline
    Bench(bench::Args),
    /// Check each thing that has to work, and say how to fix what does not
    Doctor(doctor::Args),
    /// Ask about the daemon, or stop it
    #[command(subcommand)]
    Daemon(daemon::Verb),
    #[command(external_subcommand)]
    Login(Vec<String>),
}

/// Gives the exit status.
pub fn main(args: &[OsString]) -> u8 {
    if let Some(status) = prompts::as_askpass(args) {
        return status;
    }
    let Cli { json, verb } = match parse(args) {
        Ok(cli) => cli,
        Err(error) => return usage(&error, args),
    };
    let status = match verb {
        Some(Verb::Daemon(daemon::Verb::Run)) => crate::daemon::main(panel::routes).map(|()| 0),
        verb => Context::new(json).and_then(|context| block_on(Box::pin(run(verb, &context)))?),
    };
    status.unwrap_or_else(|error| out::failure(&error, json))
}

/// Defining every verb would take a tenth of a command's time, so those that agents repeat are first
/// tried with their own group alone.
fn parse(args: &[OsString]) -> Result<Cli, clap::Error> {
    fn among<V: Subcommand>(args: &[OsString], group: fn(V) -> Verb) -> Option<Cli> {
        args.get(1)?.to_str().filter(|name| V::has_subcommand(name))?;
        let Line { json, verb } = Line::<V>::try_parse_from(args).ok()?;
        Some(Cli { json, verb: verb.map(group) })
    }
    (among(args, Verb::Exec).or_else(|| among(args, Verb::Files)))
        .or_else(|| among(args, Verb::Shells))
        .map_or_else(|| Cli::try_parse_from(args), Ok)
}

fn block_on<T>(work: impl Future<Output = T>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("cannot start", cause))?;
    let result = runtime.block_on(work);
    // A thread that is blocked on stdin must not keep the process waiting.
    runtime.shutdown_background();
    Ok(result)
}

async fn run(verb: Option<Verb>, context: &Context) -> Result<u8> {
    let Some(verb) = verb else { return hosts::list(context).await };
    match verb {
        Verb::Hosts(verb) => hosts::run(verb, context).await,
        Verb::Links(verb) => links::run(verb, context).await,
        Verb::Exec(ExecVerb::Exec(args)) => exec::run(args, context).await,
        Verb::Jobs(verb) => jobs::run(verb, context).await,
        Verb::History(verb) => history::run(verb, context).await,
        Verb::Files(verb) => files::run(verb, context).await,
        Verb::Forwards(verb) => forwards::run(verb, context).await,
        Verb::Shells(verb) => shells::run(verb, context).await,
        Verb::Ssh(args) => ssh::run(args, context).await,
        Verb::Panel(verb) => panel::run(verb, context).await,
        Verb::Prompts(verb) => prompts::run(verb, context).await,
        Verb::Explain(verb) => explain::run(verb, context).await,
        Verb::Mcp(verb) => mcp::run(verb, context).await,
        Verb::Setup(verb) => setup::run(verb, context).await,
        Verb::Bench(args) => bench::run(args, context).await,
        Verb::Doctor(args) => doctor::run(args, context).await,
        Verb::Daemon(verb) => daemon::run(verb, context).await,
        Verb::Login(words) => ssh::login(words, context).await,
    }
}

/// Reports what clap has to say, as JSON where that was asked for.
fn usage(error: &clap::Error, args: &[OsString]) -> u8 {
    let json = args.iter().take_while(|arg| *arg != "--").any(|arg| arg == "--json");
    if matches!(error.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayVersion) {
        let _ = error.print();
        return 0;
    }
    if !json {
        let _ = error.print();
        return 2;
    }
    let text = error.to_string();
    let cause: Vec<_> = text
        .trim_start_matches("error: ")
        .lines()
        .take_while(|line| !line.is_empty())
        .map(str::trim)
        .collect();
    out::misuse(&Error::invalid(cause.join(" ")).hint("--help shows the usage"), true)
}
