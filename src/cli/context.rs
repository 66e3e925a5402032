//! What every verb shares: the client, `--json`, and putting the daemon's questions to the person.

use std::sync::OnceLock;

use serde::Serialize;
use tokio::sync::mpsc;

use super::terminal::{self, Interruptible};
use super::{out, prompts};
use crate::api::prompts::PromptChange;
use crate::api::{Caller, Error, Op, Outcome, Paths, Report, Result, RunId, show_duration};
use crate::client::{Call, Client, Gathered, Update};

pub struct Context {
    pub client: Client,
    pub json: bool,
    questions: OnceLock<mpsc::UnboundedSender<PromptChange>>,
}

impl Context {
    pub fn new(json: bool) -> Result<Self> {
        let caller = Caller { attended: terminal::is_attended(), ..Caller::current() };
        let binary =
            std::env::current_exe().map_err(|cause| Error::io("cannot find the towline binary", cause))?;
        Ok(Self {
            client: Client::with(Paths::from_env()?, caller).binary(binary),
            json,
            questions: OnceLock::new(),
        })
    }

    /// The next update other than a prompt. Prompts are put to the person meanwhile, one at a time. Cancel-safe.
    pub async fn next<O: Op>(&self, call: &mut Call<O>) -> Update<O> {
        loop {
            match call.next().await {
                Update::Prompt(change) => self.put_to_person(change),
                update => return update,
            }
        }
    }

    pub(super) fn put_to_person(&self, change: PromptChange) {
        let questions = self.questions.get_or_init(|| {
            let (questions, changes) = mpsc::unbounded_channel();
            tokio::spawn(prompts::answer_all(self.client.clone(), changes));
            questions
        });
        let _ = questions.send(change);
    }

    /// Makes a request and waits for its reply.
    pub async fn call<O: Op>(&self, op: O) -> Result<O::Reply> {
        self.finish(self.client.start(op).await?, drop).await
    }

    /// Follows a call to its reply. Output goes to stdout and stderr as it comes, and items to `on_item`.
    pub async fn finish<O: Op>(
        &self,
        mut call: Call<O>,
        mut on_item: impl FnMut(O::Item),
    ) -> Result<O::Reply> {
        loop {
            match self.next(&mut call).await {
                Update::Output(stream, bytes) => out::write(stream, &bytes),
                Update::Item(item) => on_item(item),
                Update::Prompt(_) => {}
                Update::Done(reply) => return reply,
            }
        }
    }

    /// Prints a verb's result: as an object with `ok` under `--json`, and otherwise by `for_people`.
    pub fn show<T: Serialize>(&self, result: &T, for_people: impl FnOnce(&T)) -> Result<u8> {
        match self.json {
            true => out::json_ok(result),
            false => for_people(result),
        }
        Ok(0)
    }

    /// Follows a run to its end and prints it. Ctrl-C cancels the call.
    pub async fn show_run<O: Op<Reply = Report, Item = RunId>>(
        &self,
        mut call: Result<Call<O>>,
        target: &str,
    ) -> Report {
        let _interruptible = call.as_ref().ok().map(|call| Interruptible::new(call.socket()));
        let (mut run, mut resized) = (Gathered::new(), terminal::Resizes::default());
        let reply = match &mut call {
            Ok(call) => loop {
                tokio::select! {
                    biased;
                    update = self.next(call) => match update {
                        Update::Output(stream, bytes) if !self.json => out::write(stream, &bytes),
                        update => if let Some(reply) = run.take(update) { break reply },
                    },
                    size = resized.next() => call.resize(size),
                }
            },
            Err(error) => Err(error.clone()),
        };
        terminal::restore();
        let mut result = run.into_result(reply, target);
        if let Some(failure) = call.ok().and_then(|call| call.input_failure()) {
            result.report.hint = Some(failure.message);
        }
        match self.json {
            true => out::json(&result),
            false => explain_outcome(&result.report),
        }
        result.report
    }
}

/// Says on stderr whatever the exit status alone does not.
pub fn explain_outcome(report: &Report) {
    let id = report.id.map_or_default(|id| id.to_string());
    let stopping = |stopped| if stopped { "it has been stopped" } else { "it may still be running" };
    match &report.outcome {
        Outcome::Exited(status) if report.shell_ended => {
            out::note(format_args!("towline: the shell ended with status {status}"))
        }
        Outcome::Exited(_) => {}
        Outcome::Running => {
            out::note(format_args!("towline: {id} is running; follow it with `towline wait {id}`"))
        }
        Outcome::WaitingInput { question } => {
            out::note(format_args!("towline: {id} is waiting for input: {question}"))
        }
        Outcome::Timeout { stopped } => {
            out::note(format_args!(
                "towline: timed out after {}; {}",
                show_duration(report.duration),
                stopping(*stopped)
            ));
        }
        Outcome::Cancelled { stopped } => {
            out::note(format_args!("towline: cancelled; {}", stopping(*stopped)))
        }
        Outcome::NotStarted(error) => drop(out::failure(error, false)),
        Outcome::Lost(error) => {
            let message = format!("{}\nThe command may have run, and was not run again.", error.message);
            out::failure(&Error { message, ..error.clone() }, false);
        }
    }
    report.hint.iter().for_each(|hint| out::note(format_args!("hint: {hint}")));
}
