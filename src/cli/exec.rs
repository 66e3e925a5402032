//! `towline exec`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;

use super::{Context, terminal};
use crate::api::{Blob, Command, Exec, Outcome, Result, parse_duration};
use crate::hosts::{check_variable, with_hint};

#[derive(clap::Args)]
pub struct Args {
    /// A saved name, an ssh alias, or user@host:port
    target: String,
    #[command(flatten)]
    options: Options,
}

// What `exec` and `each` have in common.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("command").required(true).args(["sh", "argv"]))]
pub struct Options {
    /// The remote folder; a relative one starts from the target's
    #[arg(long, value_name = "DIR")]
    cwd: Option<OsString>,
    /// Set a variable; its value is never stored, or shown in the host's `ps`
    #[arg(long, value_name = "K=V", value_parser = Variable(given))]
    env: Vec<(String, Blob)>,
    /// Set a variable from a local one, of the same name unless another is given
    #[arg(long, value_name = "K[=LOCAL]", value_parser = Variable(local))]
    env_from: Vec<(String, Blob)>,
    /// Pass stdin on; otherwise it is at end of file
    #[arg(long)]
    pub stdin: bool,
    /// Run on a terminal, which merges stderr into stdout
    #[arg(long)]
    tty: bool,
    /// Read the login profile first
    #[arg(long)]
    login: bool,
    /// Run as root, with the target's credential or a prompt for the password
    #[arg(long)]
    sudo: bool,
    /// Stop it after this long, like 30s or 10m; queueing and connecting count
    #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
    timeout: Option<Duration>,
    /// Leave it running on the host, and print its id
    #[arg(long, conflicts_with = "tty")]
    detach: bool,
    /// Keep it out of the history
    #[arg(long)]
    no_record: bool,
    /// A script for the remote shell
    #[arg(long, value_name = "SCRIPT", allow_hyphen_values = true)]
    sh: Option<OsString>,
    /// The program and its arguments, which arrive exactly as given
    #[arg(last = true)]
    argv: Vec<OsString>,
}

/// For clap, which shows only an error's text.
pub fn duration(text: &str) -> Result<Duration, String> {
    parse_duration(text).map_err(|error| format!("not a duration; {}", error.hint.unwrap_or_default()))
}

/// Reads `NAME[=REST]`, and gets the value from those two. Unlike clap's own errors, its errors never
/// repeat what follows the name, which may be a secret.
#[derive(Clone)]
struct Variable(fn(&str, Option<&OsStr>) -> Result<Blob, String>);

impl TypedValueParser for Variable {
    type Value = (String, Blob);

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &OsStr,
    ) -> Result<Self::Value, clap::Error> {
        let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default().to_string_lossy().into_owned();
        let value = check_variable(&name).map_err(with_hint).and_then(|()| self.0(&name, parts.next()));
        Ok((name, value.map_err(|why| clap::Error::raw(ErrorKind::ValueValidation, why + "\n"))?))
    }
}

fn given(name: &str, value: Option<&OsStr>) -> Result<Blob, String> {
    Ok(value
        .ok_or(format!("--env {name} has no value; write it as NAME=VALUE, or use --env-from"))?
        .as_bytes()
        .into())
}

fn local(name: &str, local: Option<&OsStr>) -> Result<Blob, String> {
    let local = local.unwrap_or(name.as_ref());
    Ok(std::env::var_os(local).ok_or(format!("--env-from: {local:?} is not set here"))?.into())
}

impl Options {
    pub fn request(&self, target: &str) -> Exec {
        let command = match &self.sh {
            Some(script) => Command::script(script.clone()),
            None => Command::argv(self.argv.iter().cloned()),
        };
        Exec {
            cwd: self.cwd.clone().map(Blob::from),
            env: [&self.env[..], &self.env_from].concat(),
            tty: self.tty.then(|| terminal::size().unwrap_or_default()),
            login: self.login,
            sudo: self.sudo,
            timeout: self.timeout,
            detach: self.detach,
            no_record: self.no_record,
            ..Exec::new(target, command)
        }
    }
}

pub async fn run(Args { target, options }: Args, context: &Context) -> Result<u8> {
    let exec = options.request(&target);
    let call = match options.stdin {
        true => context.client.start_with(exec, terminal::Stdin::default()).await,
        false => context.client.start(exec).await,
    };
    let _raw = (options.tty && options.stdin && !context.json).then(terminal::Raw::enter);
    let report = context.show_run(call, &target).await;
    if report.outcome != Outcome::Running {
        return Ok(report.outcome.exit_status());
    }
    if let Some(id) = report.id.filter(|_| !context.json) {
        super::out::line(id);
    }
    Ok(0)
}
