//! `towline TARGET` and `towline ssh`: the real `ssh` as a passenger on the shared link.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;

use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::{Context, out};
use crate::api::links::{Borrow, Borrowed};
use crate::api::text::{quote_all, quote_path};
use crate::api::{Blob, Error, Result};
use crate::client::Update;
use crate::run::script::for_any_login_shell;
use crate::ssh::cannot_run_ssh;

/// Options that concern one session, or that make no difference to where it goes.
const SESSION_OPTIONS: &str = "batchmode clearallforwardings compression connecttimeout controlmaster escapechar forwardagent \
                               forwardx11 loglevel permitlocalcommand remotecommand requesttty sendenv serveralivecountmax \
                               serveraliveinterval setenv stdinnull";

#[derive(clap::Args)]
pub struct Args {
    /// As for ssh. Flags that would change the connection, other than -p, -l, -i and -J, are refused
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "SSH ARGS")]
    args: Vec<OsString>,
}

/// An ssh command line, taken apart.
#[derive(Debug, Default, PartialEq)]
struct Invocation {
    /// Flags that say where to log in.
    login: Vec<String>,
    destination: String,
    /// Flags for the passenger.
    session: Vec<String>,
    command: Vec<OsString>,
    /// `-G` or `-V`: nothing is to be dialled.
    query: bool,
}

impl Invocation {
    /// Like ssh, takes flags on both sides of the destination.
    fn parse(args: Vec<OsString>) -> Result<Self> {
        let (mut parsed, mut args) = (Self::default(), args.into_iter());
        let mut flags_ended = false;
        while let Some(arg) = args.next() {
            let text = arg.to_string_lossy().into_owned();
            match text.strip_prefix('-').filter(|_| !flags_ended) {
                Some("-") => flags_ended = true,
                Some(flags) => parsed.flags(flags, &mut args)?,
                None if parsed.destination.is_empty() => parsed.destination = text,
                None => parsed.command = [arg].into_iter().chain(&mut args).collect(),
            }
        }
        Ok(parsed)
    }

    fn flags(&mut self, flags: &str, rest: &mut impl Iterator<Item = OsString>) -> Result<()> {
        for (at, flag) in flags.char_indices() {
            match flag {
                'G' | 'V' => self.query = true,
                '4' | '6' | 'A' | 'a' | 'C' | 'n' | 'q' | 's' | 'T' | 't' | 'v' | 'x' => {
                    self.session.push(format!("-{flag}"))
                }
                'p' | 'l' | 'i' | 'J' | 'o' | 'e' | 'W' => {
                    let attached = Some(flags[at + 1..].to_owned()).filter(|value| !value.is_empty());
                    let value = attached.or_else(|| Some(rest.next()?.to_string_lossy().into_owned()));
                    return self.valued(
                        flag,
                        value.ok_or_else(|| Error::invalid(format!("-{flag} needs a value")))?,
                    );
                }
                'L' | 'R' | 'D' | 'N' | 'f' => {
                    return Err(refused(&format!("-{flag}")).hint("`towline forward` forwards a port"));
                }
                _ => return Err(refused(&format!("-{flag}"))),
            }
        }
        Ok(())
    }

    fn valued(&mut self, flag: char, value: String) -> Result<()> {
        let (name, setting) = value.split_once(['=', ' ']).unwrap_or((&value, ""));
        let (list, flag, value) = match (flag, name.to_lowercase().as_str()) {
            ('o', "port") => (&mut self.login, 'p', setting.trim().into()),
            ('o', "user") => (&mut self.login, 'l', setting.trim().into()),
            ('o', option) if !SESSION_OPTIONS.split(' ').any(|known| known == option) => {
                return Err(refused(&format!("-o {name}")));
            }
            ('o' | 'e' | 'W', _) => (&mut self.session, flag, value),
            _ => (&mut self.login, flag, value),
        };
        list.extend([format!("-{flag}"), value]);
        Ok(())
    }

    fn target(&self) -> String {
        match self.login.is_empty() {
            true => self.destination.clone(),
            false => format!("ssh {}", Blob(quote_all(self.login.iter().chain([&self.destination])))),
        }
    }

    /// What a person would be approving, and what is recorded. None for their own interactive login.
    fn describe(&self) -> Option<String> {
        let words: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
        // Only these, since another flag may hold a variable's value.
        let does_work =
            |flag: &&[String]| flag[0] == "-W" || flag[1].to_lowercase().starts_with("remotecommand");
        let flags: Vec<_> = self.session.windows(2).filter(does_work).map(|flag| flag.join(" ")).collect();
        match (words.is_empty(), flags.is_empty()) {
            (false, true) => Some(words.join(" ")),
            (_, false) => Some(format!("ssh {} {}", flags.join(" "), words.join(" ")).trim_end().into()),
            (true, true) => {
                (!std::io::stdin().is_terminal()).then(|| "a shell that reads its commands from stdin".into())
            }
        }
    }
}

/// A link that is already open would silently ignore it.
fn refused(flag: &str) -> Error {
    Error::invalid(format!("{flag} cannot apply to a shared link"))
        .hint("put the setting in your ssh config, under the host's alias")
}

pub async fn run(Args { args }: Args, context: &Context) -> Result<u8> {
    let ridden = async {
        let invocation = Invocation::parse(args.clone())?;
        // git asks this way whether we understand OpenSSH's flags.
        if invocation.query {
            let config =
                context.client.caller().ssh_config().into_iter().flat_map(|file| ["-F".into(), file]);
            let status =
                wait_for(Command::new("ssh").args(config).args(&args), std::future::pending()).await?;
            return Ok(status.unwrap_or(255));
        }
        ride(invocation, context).await
    };
    // As with ssh, 255 is our own failure.
    Ok(ridden.await.inspect_err(|error| _ = out::failure(error, false)).unwrap_or(255))
}

pub async fn login(words: Vec<String>, context: &Context) -> Result<u8> {
    match <[String; 1]>::try_from(words) {
        Ok([destination]) => ride(Invocation { destination, ..Invocation::default() }, context).await,
        Err(words) => {
            let (first, json) = (&words[0], context.json || words.iter().any(|word| word == "--json"));
            let hint = format!(
                "`towline --help` lists the verbs; to run a command on a target, `towline exec {first} -- COMMAND`"
            );
            Ok(out::misuse(&Error::invalid(format!("{first} is not a verb")).hint(hint), json))
        }
    }
}

async fn ride(mut invocation: Invocation, context: &Context) -> Result<u8> {
    let command = invocation.describe();
    let interactive = command.is_none();
    let (input, mut tell) = std::io::pipe().map_err(|cause| Error::io("cannot make a pipe", cause))?;
    let mut call = context.client.start_with(Borrow { target: invocation.target(), command }, input).await?;
    let Borrowed { control_path, cwd, forward_agent, send_env, id } = match context.next(&mut call).await {
        Update::Item(borrowed) => borrowed,
        Update::Done(Err(error)) => return Err(error),
        _ => return Err(Error::cancelled()),
    };
    if let Some(cwd) = cwd.filter(|_| interactive) {
        let script = [b"cd ", &quote_path(cwd.as_bytes())[..], b"; exec \"$SHELL\" -l"].concat();
        invocation.session.push("-t".into());
        invocation.command.push(Blob(for_any_login_shell(&script)).into());
    }
    if !forward_agent && invocation.session.iter().any(|flag| flag == "-A") {
        out::note("towline: -A has no effect, since this target was not added with --forward-agent");
    }
    let mut ssh = Command::new("ssh");
    // Were the master to refuse, ssh would log in by itself; with this proxy it cannot.
    ssh.args(["-F", "none", "-oProxyCommand=false", "-oControlMaster=no", "-S"]);
    ssh.arg(control_path.to_string_lossy().replace('%', "%%"))
        .args(forward_agent.then_some("-A"))
        .args(send_env.iter().map(|pattern| format!("-oSendEnv={pattern}")))
        .args(&invocation.session);
    ssh.args(["-oLogLevel=ERROR", "--", "towline-link"]).args(&invocation.command);
    let stopped = async {
        match (id, call.next().await) {
            (Some(id), Update::Done(Ok(()))) => {
                out::note(format_args!("towline: {id} was cancelled; it may still be running"))
            }
            _ => std::future::pending().await,
        }
    };
    let Some(status) = wait_for(&mut ssh, stopped).await? else { return Ok(255) };
    if id.is_some() && tell.write_all(&[status]).is_ok() {
        // Trouble with the record is not the command's.
        let _ = call.finish().await;
    }
    Ok(status)
}

/// The status of `ssh`, or none if a signal or `stopped` has made us end it.
async fn wait_for(ssh: &mut Command, stopped: impl Future<Output = ()>) -> Result<Option<u8>> {
    let mut terminate =
        signal(SignalKind::terminate()).map_err(|cause| Error::io("cannot handle signals", cause))?;
    let mut child = ssh.kill_on_drop(true).spawn().map_err(|cause| cannot_run_ssh(&cause))?;
    tokio::select! {
        status = child.wait() => {
            let status = status.map_err(|cause| cannot_run_ssh(&cause))?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.and_then(|code| code.try_into().ok()));
        }
        _ = terminate.recv() => {}
        () = stopped => {}
    }
    // Not KILL, so that ssh can put the terminal back.
    let pid = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid.try_into().ok()?));
    pid.map(|pid| rustix::process::kill_process(pid, rustix::process::Signal::TERM));
    tokio::select! {
        _ = child.wait() => {}
        _ = terminate.recv() => {}
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Invocation> {
        Invocation::parse(line.split(' ').map(OsString::from).collect())
    }

    #[test]
    fn flags_after_the_command_belong_to_it() {
        let parsed = parse("-o SendEnv=GIT_PROTOCOL -p2222 dev -T -l me rsync --server -l .").unwrap();
        assert_eq!(parsed.target(), "ssh -p 2222 -l me dev");
        assert_eq!(parsed.session, ["-o", "SendEnv=GIT_PROTOCOL", "-T"]);
        assert_eq!(parsed.command, ["rsync", "--server", "-l", "."]);
    }

    #[test]
    fn a_variable_is_no_part_of_what_is_recorded() {
        let described = parse("-o SetEnv=KEY=hunter2 -T -W db:22 dev").unwrap().describe();
        assert_eq!(described.as_deref(), Some("ssh -W db:22"));
        assert_eq!(parse("-W db:22 dev ls").unwrap().describe().as_deref(), Some("ssh -W db:22 ls"));
    }

    #[test]
    fn a_flag_that_the_link_would_ignore_is_refused() {
        for line in ["-oHostName=other dev ls", "-F other dev ls", "-L 1:x:2 dev", "-p"] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
