//! Terminal launch: `exec` on a temporary terminal, for gateways that allow nothing else.
//!
//! The command is typed readably, since such a gateway audits what it sees echoed. The values of
//! variables are not echoed.

use super::ready;
use super::run::{Run, Script, before_start};
use super::shell::Shell;
use super::terminal;
use super::typed::Echo;
use crate::api::shells::ShellId;
use crate::api::text::{quote, quote_all, quote_path};
use crate::api::{Code, Command, Error, Outcome};
use crate::run::{Remote, Spec, Work};

pub(super) async fn exec(mut run: Run, remote: Remote, spec: Spec) {
    let id = ShellId { target: remote.host.name.clone(), name: "exec".into() };
    let opened = tokio::select! {
        opened = terminal::open(id, &remote, spec.tty.unwrap_or_default()) => opened.map_err(Outcome::NotStarted),
        stopped = run.asked_to_stop() => Err(unprepared(stopped(true), &remote.host.name)),
    };
    let outcome = match &opened {
        Ok(shell) => steps(&mut run, shell, &spec).await,
        Err(outcome) => outcome.clone(),
    };
    let report = run.report(outcome);
    run.finish(report).await;
    if let Ok(shell) = opened {
        let _ = shell.kill().await;
    }
}

async fn steps(run: &mut Run, shell: &Shell, spec: &Spec) -> Outcome {
    let target = &shell.id.target;
    // The folders are entered below, where a missing one can be named.
    shell.change(|state| state.fresh = false);
    let prepared = tokio::select! {
        prepared = ready::prompt(shell) => prepared.map(drop),
        stopped = run.asked_to_stop() => return unprepared(stopped(true), target),
    };
    if let Err(error) = prepared {
        if error.code == Code::LinkLost {
            return Outcome::NotStarted(error);
        }
        let screen = shell.read(Some(5)).screen;
        let message = format!("{target} gave a terminal but no shell; it shows:\n{screen}");
        let hint =
            format!("if that is a menu, use `towline shell open {target}/NAME --no-tmux`, then `shell send`");
        return Outcome::NotStarted(Error::new(Code::NoPosixShell, message).hint(hint));
    }

    let folders =
        spec.cwd.iter().map(|folder| [&br"\cd -- "[..], &quote_path(folder), b" >/dev/null 2>&1"].concat());
    let bad_cwd =
        Error::new(Code::BadCwd, format!("{target} has no folder {}", spec.folder().unwrap_or_default()))
            .hint("create it, or name another with --cwd");
    let exports =
        spec.env.iter().map(|(name, value)| [br"\export ", name.as_bytes(), b"=", &quote(value)].concat());
    let bad_env = Error::invalid(format!("the shell on {target} refused a variable"));
    let no_sudo = Error::new(
        Code::PromptNeeded,
        format!("sudo on {target} wants a password, which the gateway would record"),
    )
    .hint(format!("run it in a shell: `towline shell {target} --no-tmux`"));
    let preparations = [
        (folders.collect::<Vec<_>>(), Echo::Shown, bad_cwd),
        (exports.collect(), Echo::Secret, bad_env),
        (Vec::from_iter(spec.sudo.then(|| b"sudo -n true >/dev/null 2>&1".to_vec())), Echo::Shown, no_sudo),
    ];
    for (commands, echo, failure) in preparations.into_iter().filter(|(commands, ..)| !commands.is_empty()) {
        match run.script(shell, Script { text: &commands.join(&b" && "[..]), echo, may_ask: false }).await {
            Outcome::Exited(0) => {}
            Outcome::Exited(_) => return Outcome::NotStarted(failure),
            Outcome::Lost(error) => return Outcome::NotStarted(error),
            other => return unprepared(other, target),
        }
    }
    run.script(shell, Script { text: &command(spec), echo: Echo::Shown, may_ask: false }).await
}

fn unprepared(outcome: Outcome, target: &str) -> Outcome {
    before_start(outcome, Error::timed_out_connecting(target))
}

/// The command in a subshell, so that `exit` and `exec` leave the shell to report the status.
fn command(spec: &Spec) -> Vec<u8> {
    let source = match &spec.work {
        Work::User(Command::Argv(words)) => [&b"exec "[..], &quote_all(words)].concat(),
        Work::User(Command::Script(script)) => [&b"eval "[..], &quote(script)].concat(),
        Work::Helper { script, args } => {
            [&b"exec sh -c "[..], &quote(script), b" sh ", &quote_all(args)].concat()
        }
        Work::Errand(errand) => [&b"exec sh -c "[..], &quote(&errand.whole())].concat(),
    };
    let source = match spec.sudo {
        true => {
            let names: Vec<&str> = spec.env.iter().map(|(name, _)| name.as_str()).collect();
            let keep =
                if names.is_empty() { String::new() } else { format!("--preserve-env={} ", names.join(",")) };
            [b"exec sudo -n ", keep.as_bytes(), b"sh -c ", &quote(&source)].concat()
        }
        false => source,
    };
    // The same command would not meet a person's aliases or a terminal on its input under `exec` elsewhere.
    let input: &[u8] = if spec.tty.is_some() { b"" } else { b" </dev/null" };
    [&br"(\unalias -a 2>/dev/null; "[..], &source, b")", input].concat()
}
