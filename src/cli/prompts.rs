//! Answering questions at a terminal, `towline secret`, and our role as ssh's askpass.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use tokio::sync::mpsc;

use super::terminal::{self, Echo};
use super::{Context, out};
use crate::api::prompts::{
    Answer, AnswerPrompt, Askpass, AttendPrompts, ListPrompts, Prompt, PromptChange, PromptKind,
};
use crate::api::{Caller, Error, Paths, Result, Stream};
use crate::client::Client;
use crate::prompts::credential;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Answer passwords, one-time codes, host keys and approvals as they come
    Prompts,
    /// Keep a secret in the system keyring, for a keyring:NAME credential
    #[command(subcommand)]
    Secret(Secret),
}

#[derive(clap::Subcommand)]
pub enum Secret {
    /// Store one, typed at the terminal or read from stdin
    Set { name: String },
    /// Remove one
    Remove { name: String },
}

pub async fn run(verb: Verb, context: &Context) -> Result<u8> {
    let (name, done) = match verb {
        Verb::Prompts => return attend(context).await,
        Verb::Secret(Secret::Set { name }) => {
            credential::store(&name, read_secret(&name).await?.into()).await?;
            (name, "stored")
        }
        Verb::Secret(Secret::Remove { name }) => {
            credential::remove(&name).await?;
            (name, "removed")
        }
    };
    context.show(&serde_json::json!({ "name": name }), |_| out::line(format_args!("{done} keyring:{name}")))
}

async fn read_secret(name: &str) -> Result<String> {
    let read = match std::io::stdin().is_terminal() {
        true => terminal::ask(&format!("Secret for {name}: "), Echo::Hidden).await,
        false => std::io::stdin().lines().next().transpose(),
    };
    let secret = read.map_err(|cause| Error::io("cannot read the secret", cause))?;
    secret
        .filter(|secret| !secret.is_empty())
        .ok_or_else(|| Error::invalid("the secret is empty, so nothing was stored"))
}

async fn attend(context: &Context) -> Result<u8> {
    if context.json {
        let waiting = context.client.call_if_running(ListPrompts {}).await?.unwrap_or_default();
        return context.show(&serde_json::json!({ "prompts": waiting }), |_| {});
    }
    if !context.client.caller().attended {
        return Err(Error::invalid("`towline prompts` needs a terminal")
            .hint("a person answers these, there or in `towline panel`"));
    }
    let call = context.client.start(AttendPrompts {}).await?;
    out::note("Waiting for questions. Ctrl-C to leave.");
    context.finish(call, |change| context.put_to_person(change)).await?;
    out::note("The daemon has stopped.");
    Ok(0)
}

/// Puts questions to the person one at a time, withdrawing any that is answered elsewhere.
pub(super) async fn answer_all(client: Client, mut changes: mpsc::UnboundedReceiver<PromptChange>) {
    let mut waiting = VecDeque::<Prompt>::new();
    loop {
        let current = waiting.pop_front();
        let answered = async {
            match &current {
                Some(prompt) => (prompt.id, put(prompt).await),
                None => std::future::pending().await,
            }
        };
        tokio::pin!(answered);
        loop {
            tokio::select! {
                change = changes.recv() => match change {
                    None => return,
                    Some(PromptChange::Asked(prompt)) => waiting.push_back(prompt),
                    Some(PromptChange::Closed(id)) if current.as_ref().is_some_and(|prompt| prompt.id == id) => {
                        break out::note("(no longer waiting)");
                    }
                    Some(PromptChange::Closed(id)) => waiting.retain(|prompt| prompt.id != id),
                },
                (id, answer) = &mut answered => {
                    if let Some(answer) = answer {
                        let _ = client.call(AnswerPrompt { id, answer }).await;
                    }
                    break;
                }
            }
            if current.is_none() {
                break;
            }
        }
    }
}

async fn put(prompt: &Prompt) -> Option<Answer> {
    let Prompt { kind, target, text, .. } = prompt;
    let who = prompt.owner.as_ref().map_or_default(|owner| format!(", for {owner}"));
    let question = match kind {
        PromptKind::Notice => {
            out::note(format_args!("[{target}{who}] {text}"));
            return None;
        }
        // Indented, so that nothing in it can pass for our own words.
        PromptKind::Approval => format!(
            "[{target}{who}]\n    {}\nAllow this on {target}? [y/N] ",
            text.trim_end().replace('\n', "\n    ")
        ),
        PromptKind::Confirm => format!("[{target}{who}] {text} [y/N] "),
        _ => format!("[{target}{who}] {text}"),
    };
    let typed = terminal::ask(&question, if kind.is_secret() { Echo::Hidden } else { Echo::Shown })
        .await
        .ok()
        .flatten();
    Some(match typed {
        Some(secret) if kind.is_secret() => Answer::Text(secret),
        Some(word) if ["y", "yes"].contains(&word.trim().to_lowercase().as_str()) => Answer::Yes,
        Some(pasted) if *kind == PromptKind::HostKey && is_fingerprint_in(pasted.trim(), text) => Answer::Yes,
        _ => Answer::No,
    })
}

fn is_fingerprint_in(pasted: &str, text: &str) -> bool {
    pasted.starts_with("SHA256:") && text.split_whitespace().any(|word| word.trim_end_matches('.') == pasted)
}

/// If ssh has run us to ask a question, relays it to the daemon and gives the exit status.
pub(super) fn as_askpass(args: &[OsString]) -> Option<u8> {
    let [_, text] = args else { return None };
    let variable = std::env::var("TOWLINE_ASKPASS").ok()?;
    let (ticket, socket) = variable.split_once(':')?;
    let asker = rustix::process::getppid()?;
    let question = Askpass {
        ticket: ticket.into(),
        asker: asker.as_raw_nonzero().get().unsigned_abs(),
        style: std::env::var("SSH_ASKPASS_PROMPT").ok(),
        text: text.to_string_lossy().into_owned(),
    };
    let dir = Path::new(socket).parent()?;
    let paths = Paths { home: None, config_dir: dir.into(), data_dir: dir.into(), runtime_dir: dir.into() };
    let notice = question.style.as_deref() == Some("none");
    if let Ok(Ok(Some(answer))) =
        super::block_on(Client::with(paths, Caller::default()).ask_any_version(question))
    {
        out::write(Stream::Stdout, format!("{answer}\n").as_bytes());
        return Some(0);
    }
    // If we merely failed, ssh would try an empty password, which can lock the account.
    if !notice && rustix::process::getppid() == Some(asker) && !asker.is_init() {
        let _ = rustix::process::kill_process(asker, rustix::process::Signal::KILL);
    }
    Some(1)
}
