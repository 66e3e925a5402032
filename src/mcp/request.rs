//! One tool call as the protocol sees it: progress, approvals, cancelling, and the result.
//!
//! The tool runs in a task of its own. Under revision 2026-07-28 an approval ends the MCP request, and
//! the client repeats it with the answer. The task is parked meanwhile, and is never started twice, so
//! what runs is exactly what the person saw.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rmcp::model::{
    CallToolResponse, InputRequest, InputRequiredResult, InputResponses, JsonObject,
    ProgressNotificationParam, ServerRequest,
};
use rmcp::service::PeerRequestOptions;
use serde_json::json;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::args::Args;
use super::owner::Owner;
use super::reply::Reply;
use super::task::Task;
use super::tools::Tool;
use super::{Context, approval};
use crate::api::prompts::{Answer, AnswerPrompt, Prompt, PromptChange, PromptKind};
use crate::api::{Code, Error, Result, lock, random_word, show_duration};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// Some clients give up on a call that is silent.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const PARKING_LIMIT: Duration = Duration::from_secs(3600);
const FORM: &str = "approval";

/// What a repeated call must have in common with the one that it continues.
#[derive(PartialEq)]
pub struct Asked {
    pub tool: &'static str,
    pub owner: String,
    /// Kept only for a client that can be asked to repeat.
    pub arguments: Option<JsonObject>,
}

/// Dropping it cancels the tool, and with it whatever the daemon is doing for it.
pub struct Request {
    asked: Asked,
    owner: Arc<Owner>,
    reply: oneshot::Receiver<Reply>,
    prompts: mpsc::UnboundedReceiver<PromptChange>,
    doing: watch::Receiver<String>,
    _running: DropGuard,
}

impl Request {
    pub fn start(asked: Asked, mut task: Task, tool: &'static Tool, args: Args) -> Self {
        let ((done, reply), (desk, prompts)) = (oneshot::channel(), mpsc::unbounded_channel());
        let (owner, doing) = (task.owner.clone(), task.doing.subscribe());
        let running = owner.ending.child_token();
        task.desk = Some(desk);
        tokio::spawn(running.clone().run_until_cancelled_owned(async move {
            let reply = async {
                task.owner.present().await?;
                (tool.run)(&mut task, &args).await
            };
            let _ = done.send(reply.await.unwrap_or_else(Reply::from).wanting(task.wanted));
        }));
        Self { asked, owner, reply, prompts, doing, _running: running.drop_guard() }
    }

    /// Follows the tool until it has a result, or needs the client to repeat the call.
    pub async fn attend(mut self, context: &Context, parked: &Parked) -> CallToolResponse {
        let progress = report_progress(context, self.doing.clone());
        tokio::pin!(progress);
        // Dropping one withdraws it.
        let mut forms = HashMap::new();
        loop {
            let change = tokio::select! {
                biased;
                () = context.ct.cancelled() => return Reply::from(Error::cancelled()).into(),
                reply = &mut self.reply => return reply.unwrap_or_else(|_| Error::cancelled().into()).into(),
                Some(change) = self.prompts.recv() => change,
                never = &mut progress => match never {},
            };
            match change {
                PromptChange::Asked(prompt) if prompt.kind != PromptKind::Approval => {}
                PromptChange::Asked(prompt) if approval::is_by_retry(context) => {
                    let form = InputRequest::Elicitation(approval::form(&prompt, context));
                    let state = parked.park(self, prompt.id);
                    return InputRequiredResult::new(Some([(FORM.into(), form)].into()), Some(state)).into();
                }
                PromptChange::Asked(prompt) => {
                    drop(forms.insert(prompt.id, self.show_form(&prompt, context)))
                }
                PromptChange::Closed(id) => drop(forms.remove(&id)),
            }
        }
    }

    fn show_form(&self, prompt: &Prompt, context: &Context) -> DropGuard {
        let (owner, peer, id) = (self.owner.clone(), context.peer.clone(), prompt.id);
        let form = ServerRequest::ElicitRequest(approval::form(prompt, context));
        let withdrawn = CancellationToken::new();
        let showing = withdrawn.clone().drop_guard();
        tokio::spawn(async move {
            let Ok(mut sent) = peer.send_cancellable_request(form, PeerRequestOptions::no_options()).await
            else {
                return pass_on(&owner, id, Answer::No).await;
            };
            match withdrawn.run_until_cancelled(&mut sent.rx).await {
                Some(Ok(Ok(filled))) => pass_on(&owner, id, approval::answer(&json!(filled))).await,
                Some(_) => pass_on(&owner, id, Answer::No).await,
                None => drop(sent.cancel(Some("the question is no longer waiting".into())).await),
            }
        });
        showing
    }
}

async fn pass_on(owner: &Owner, id: u64, answer: Answer) {
    // It fails if a person has answered elsewhere, and the call's own result then says what came of that.
    let _ = owner.client.call_if_running(AnswerPrompt { id, answer }).await;
}

async fn report_progress(context: &Context, mut doing: watch::Receiver<String>) -> ! {
    let Some(token) = context.meta.get_progress_token() else { std::future::pending().await };
    let (began, mut reported) = (Instant::now(), None::<Instant>);
    loop {
        sleep(PROGRESS_EVERY).await;
        if doing.has_changed().unwrap_or(false)
            || reported.is_none_or(|last| last.elapsed() >= LONGEST_SILENCE)
        {
            reported = Some(Instant::now());
            let message = Some(doing.borrow_and_update().clone()).filter(|doing| !doing.is_empty());
            let message =
                message.unwrap_or_else(|| format!("waiting for {}", show_duration(began.elapsed())));
            let progress = ProgressNotificationParam::new(token.clone(), began.elapsed().as_secs_f64());
            let _ = context.peer.notify_progress(progress.with_message(message)).await;
        }
    }
}

/// Calls that wait for their client to come back with an approval, by a name that cannot be guessed.
#[derive(Default)]
pub struct Parked(Arc<Mutex<HashMap<String, (Request, u64)>>>);

impl Parked {
    fn park(&self, request: Request, prompt: u64) -> String {
        let state = random_word(26);
        lock(&self.0).insert(state.clone(), (request, prompt));
        let (parked, expired) = (self.0.clone(), state.clone());
        tokio::spawn(async move {
            sleep(PARKING_LIMIT).await;
            lock(&parked).remove(&expired);
        });
        state
    }

    /// Each state serves once, for the very call that it was given to.
    pub fn resume(&self, state: &str, asked: &Asked, responses: Option<InputResponses>) -> Result<Request> {
        let found = lock(&self.0).remove(state).filter(|(request, _)| request.asked == *asked);
        let (request, prompt) = found.ok_or_else(|| {
            Error::new(Code::Denied, "this approval has expired, has been used, or was for another call")
                .hint("make the call afresh")
        })?;
        let filled = responses.and_then(|mut responses| responses.remove(FORM)).unwrap_or_default();
        let owner = request.owner.clone();
        tokio::spawn(async move { pass_on(&owner, prompt, approval::answer(&filled)).await });
        Ok(request)
    }
}
