//! What a person does on the page. Each is one or two of the daemon's operations.

use axum::response::Response;
use axum::routing::{MethodRouter, post};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::server::{Lines, answer};
use super::{output, transcript};
use crate::api::explain::{Event, Explain, Prepare, Question};
use crate::api::history::{Clear, Export, GetRun, Output};
use crate::api::jobs::Kill;
use crate::api::links::{Close, Open};
use crate::api::prompts::AnswerPrompt;
use crate::api::shells::{KillShell, OpenShell, ShellId, ShellInfo, ShellKind, ShellRun, ShellSend};
use crate::api::text::{printable, quote_all};
use crate::api::{Blob, Code, Command, Error, Exec, Op, Report, Result, RunId};
use crate::client::{Client, Update};
use crate::pty::Cleaner;

/// The most text that is handed to the page at once, to copy or to save.
const LONGEST_TEXT: usize = 32 << 20;

pub fn routes() -> Router {
    Router::new()
        .route("/api/runs", action(transcript::earlier))
        .route("/api/output", action(output::fill))
        .route("/api/command", action(command))
        .route("/api/text", action(|client, GetRun { id }| text(client, Output::new(id))))
        .route("/api/export", action(text::<Export>))
        .route("/api/clear", plain::<Clear>())
        .route("/api/connect", action(connect))
        .route("/api/disconnect", plain::<Close>())
        .route("/api/run", action(run))
        .route("/api/stop", action(stop))
        .route("/api/answer", plain::<AnswerPrompt>())
        .route("/api/shell/open", action(open_shell))
        .route("/api/shell/send", action(send))
        .route("/api/shell/kill", plain::<KillShell>())
        .route("/api/explain", post(explain))
        .route(
            "/api/explain/probe",
            action(|client, question| async move { client.call(Prepare { question }).await }),
        )
}

fn action<A, T, F>(handler: fn(Client, A) -> F) -> MethodRouter
where
    A: DeserializeOwned + Send + 'static,
    T: Serialize,
    F: Future<Output = Result<T>> + Send + 'static,
{
    post(move |Extension(client), Json(args)| async move { answer(handler(client, args).await) })
}

/// An operation that the page asks for in its own words.
fn plain<O: Op>() -> MethodRouter {
    action(|client, op: O| async move { client.call(op).await })
}

/// All of a run's command, of which the transcript may show only the start.
async fn command(client: Client, op: GetRun) -> Result<String> {
    Ok(printable(&client.call(op).await?.info.command).into_owned())
}

/// An operation's output as clean text.
async fn text<O: Op>(client: Client, op: O) -> Result<String> {
    let (mut call, mut cleaners, mut text) =
        (client.start(op).await?, <[Cleaner; 2]>::default(), String::new());
    while text.len() <= LONGEST_TEXT {
        match call.next().await {
            Update::Output(stream, bytes) => cleaners[stream as usize].push(&bytes, &mut text),
            Update::Done(reply) => {
                cleaners.iter_mut().for_each(|cleaner| cleaner.finish(&mut text));
                return reply.map(|_| text);
            }
            Update::Item(_) | Update::Prompt(_) => {}
        }
    }
    Err(Error::new(Code::TooLarge, format!("that is more than {} MiB of text", LONGEST_TEXT >> 20))
        .hint("`towline output` and `towline history export` print any amount"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Connection {
    host: String,
    port: String,
    user: String,
    identity: String,
    password: String,
}

impl Connection {
    /// The fields as one target, which the daemon parses like any other.
    fn target(&self) -> String {
        let fields = [("-p", &self.port), ("-l", &self.user), ("-i", &self.identity)];
        let given = fields.iter().filter(|(_, value)| !value.trim().is_empty());
        let options = quote_all(given.flat_map(|(flag, value)| [*flag, value.trim()]));
        format!("{} {}", self.host.trim(), Blob(options)).trim().into()
    }
}

/// Logs in, and gives the name under which runs there are recorded.
async fn connect(mut client: Client, form: Connection) -> Result<String> {
    let target = form.target();
    client.caller_mut().password = Some(form.password).filter(|password| !password.is_empty());
    Ok(client.call(Open { target, persist: None }).await?.link.target)
}

#[derive(Deserialize)]
struct Typed {
    target: String,
    shell: Option<ShellId>,
    script: Blob,
}

async fn run(client: Client, Typed { target, shell, script }: Typed) -> Result<RunId> {
    match shell {
        Some(shell) => launch(client, ShellRun { shell, script, timeout: None }).await,
        None => launch(client, Exec::new(target, Command::Script(script))).await,
    }
}

/// Answers once the run has an id. The run goes on apart from the request, so that a reload leaves it alone.
async fn launch<O: Op<Reply = Report, Item = RunId>>(client: Client, op: O) -> Result<RunId> {
    let (mut call, (tell, told)) = (client.start(op).await?, oneshot::channel());
    tokio::spawn(async move {
        let begun = loop {
            match call.next().await {
                Update::Item(id) => break Ok(id),
                Update::Done(reply) => {
                    let failure =
                        |report: &Report| report.outcome.error().cloned().unwrap_or_else(Error::cancelled);
                    return drop(
                        tell.send(reply.and_then(|report| report.id.ok_or_else(|| failure(&report)))),
                    );
                }
                Update::Output(..) | Update::Prompt(_) => {}
            }
        };
        let _ = tell.send(begun);
        let _ = call.finish().await;
    });
    told.await.map_err(|_| Error::cancelled())?
}

async fn stop(client: Client, GetRun { id }: GetRun) -> Result<()> {
    client.call(Kill { id, forget: false }).await.map(drop)
}

#[derive(Deserialize)]
struct Wanted {
    target: String,
    name: Option<String>,
}

/// Opens a shell in tmux, or on a plain terminal where the host has none.
async fn open_shell(client: Client, Wanted { target, name }: Wanted) -> Result<ShellInfo> {
    let open = OpenShell { target, name, kind: ShellKind::Tmux };
    let opened = match client.call(open.clone()).await {
        Err(error) if matches!(error.code, Code::NoTmux | Code::ExecRefused | Code::NoPosixShell) => {
            client.call(OpenShell { kind: ShellKind::Pty, ..open }).await
        }
        opened => opened,
    };
    Ok(opened?.shell)
}

#[derive(Deserialize)]
struct Keys {
    shell: ShellId,
    /// Typed, and followed by Enter unless there are keys.
    text: Blob,
    keys: Vec<String>,
}

async fn send(client: Client, Keys { shell, text, keys }: Keys) -> Result<()> {
    // The page follows the screen, so there is nothing to wait for.
    let wait = Some(std::time::Duration::ZERO);
    client
        .call(ShellSend { text, enter: keys.is_empty(), keys, wait, ..ShellSend::new(shell) })
        .await
        .map(drop)
}

async fn explain(Extension(client): Extension<Client>, Json(question): Json<Question>) -> Response {
    Lines::answer(|page| async move {
        let reply = async {
            let mut call = client.start(Explain { question }).await?;
            loop {
                match call.next().await {
                    Update::Item(progress) => page.send([Event::Progress(progress)]).await?,
                    Update::Done(reply) => return reply,
                    Update::Output(..) | Update::Prompt(_) => {}
                }
            }
        };
        let last = Event::from(reply.await);
        let _ = page.send([last]).await;
    })
}
