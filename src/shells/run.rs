//! One script in a shell: its turn in the queue, its clean output, its question, and its end.
//!
//! The end and the status come from a marker with this run's nonce, and are never guessed from silence.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{FusedFuture, FutureExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::foreground::Shown;
use super::interrupt::interrupt;
use super::ready;
use super::shell::{Order, Shell};
use super::state::End;
use super::typed::{self, Echo};
use crate::api::shells::ShellKind;
use crate::api::{Code, Error, Outcome, Report, RunId, Stream, random_word};
use crate::events::Recording;
use crate::pty::Cleaner;

/// How long a command is quiet before the host is asked whether it is reading.
const QUIET: Duration = Duration::from_millis(250);
/// The same where only its text can tell.
const QUIET_UNCHECKED: Duration = Duration::from_millis(1200);
/// What shells print as they end. It is held back until it turns out to be output.
const FAREWELLS: [&str; 2] = ["logout\n", "exit\n"];

/// What the caller of a run is told.
pub enum Update {
    Output(Bytes),
    /// The end, or a question after which the run goes on without its caller.
    Done(Report),
}

/// The caller's end of a run. Dropping it before the report stops the run.
pub struct Started {
    pub id: RunId,
    updates: mpsc::Receiver<Update>,
    cancel: CancellationToken,
    stop: Option<DropGuard>,
}

impl Started {
    /// Cancel-safe.
    pub async fn next(&mut self) -> Option<Update> {
        let update = self.updates.recv().await?;
        if matches!(update, Update::Done(_)) {
            self.stop.take().map(DropGuard::disarm);
        }
        Some(update)
    }

    /// Cancel this to stop the run. Its report still comes.
    pub fn stopper(&self) -> CancellationToken {
        self.cancel.clone()
    }
}

/// The run's own end: where its output goes, and what stops it.
pub(super) struct Run {
    recording: Recording,
    caller: Option<mpsc::Sender<Update>>,
    deadline: Option<Instant>,
    cancel: CancellationToken,
    /// Why it is being stopped, once it is. The argument says whether that was confirmed.
    stopping: Option<fn(bool) -> Outcome>,
    /// While it is being stopped, a caller that has read nothing by then gets no more output.
    patient_until: Instant,
}

/// What to type, and how.
#[derive(Clone, Copy)]
pub(super) struct Script<'a> {
    pub text: &'a [u8],
    pub echo: Echo,
    /// Whether anybody could answer a question.
    pub may_ask: bool,
}

impl Run {
    pub fn new(recording: Recording, deadline: Option<Instant>) -> (Self, Started) {
        let (caller, updates) = mpsc::channel(4);
        let cancel = recording.stop().child_token();
        let started = Started {
            id: recording.id(),
            updates,
            cancel: cancel.clone(),
            stop: Some(cancel.clone().drop_guard()),
        };
        (
            Self {
                recording,
                caller: Some(caller),
                deadline,
                cancel,
                stopping: None,
                patient_until: Instant::now(),
            },
            started,
        )
    }

    /// Runs `script` in its turn, and reports.
    pub async fn in_shell(mut self, shell: Arc<Shell>, script: Vec<u8>) {
        let asked = shell.until(|state| state.question().is_some());
        let turn = tokio::select! {
            biased;
            turn = shell.queue.lock() => Ok(turn),
            () = asked => Err(Outcome::NotStarted(if shell.look(|state| state.end.is_some()) { shell.gone() } else { ready::busy(&shell) })),
            stopped = self.asked_to_stop() => Err(before_start(stopped(true), out_of_time(&shell, "its turn"))),
        };
        let began = Instant::now();
        let outcome = match &turn {
            Ok(_) => self.script(&shell, Script { text: &script, echo: Echo::Shown, may_ask: true }).await,
            Err(outcome) => outcome.clone(),
        };
        shell.remote.changed(began.elapsed());
        if turn.is_ok() && shell.look(|state| state.has_exited()) {
            // A gateway now either hangs up or shows its menu again.
            let _ = timeout(QUIET, shell.ended()).await;
        }
        let mut report = self.report(outcome);
        let ended = match shell.look(|state| state.end.clone()) {
            Some(End::Lost(_) | End::Released) => shell.kind == ShellKind::Pty,
            _ => shell.look(|state| state.has_exited()),
        };
        if ended && !matches!(report.outcome, Outcome::NotStarted(_)) {
            report.shell_ended = true;
            report.hint =
                Some(format!("the shell has ended; `towline shell open {}` starts a new one", shell.id));
        }
        self.recording.end(&report);
        drop(turn);
        self.tell(report).await;
    }

    pub fn report(&self, outcome: Outcome) -> Report {
        Report { merged: true, ..self.recording.report(outcome) }
    }

    pub async fn finish(mut self, report: Report) {
        self.recording.end(&report);
        self.tell(report).await;
    }

    async fn tell(self, report: Report) {
        // The run closes first, so that whoever is told of its end finds it closed.
        let Self { recording, caller, .. } = self;
        drop(recording);
        if let Some(caller) = caller {
            let _ = caller.send(Update::Done(report)).await;
        }
    }

    /// Returns when the run should be stopped, and never once that has begun. Cancel-safe.
    pub async fn asked_to_stop(&self) -> fn(bool) -> Outcome {
        let timed_out = async {
            match self.deadline {
                Some(deadline) => sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = std::future::pending(), if self.stopping.is_some() => unreachable!(),
            () = self.cancel.cancelled(), if self.stopping.is_none() => |stopped| Outcome::Cancelled { stopped },
            () = timed_out, if self.stopping.is_none() => |stopped| Outcome::Timeout { stopped },
        }
    }

    /// Types `script` at the shell's prompt and follows it to its end. The caller holds the queue.
    pub async fn script(&mut self, shell: &Shell, script: Script<'_>) -> Outcome {
        let keyboard = tokio::select! {
            biased;
            stopped = self.asked_to_stop() => return before_start(stopped(true), out_of_time(shell, "the prompt")),
            ready = ready::prompt(shell) => match ready {
                Ok(keyboard) => keyboard,
                Err(error) => return Outcome::NotStarted(error),
            },
        };
        let (sender, output) = mpsc::channel(4);
        let keys = shell.change(|state| {
            let (nonce, dialect) = (random_word(10), state.saved.hello.as_ref()?.dialect);
            let typed =
                typed::run(script.text, &nonce, state.last_status, script.echo, dialect, state.place());
            state.begin_run(Some(self.recording.id()), nonce, sender);
            Some(state.begin_line(typed))
        });
        let outcome = match keys {
            Some(keys)
                if shell.look(|state| state.end.is_none())
                    && shell.order(Order::Keys(keys.clone())).await.is_ok() =>
            {
                let unanswered = async {
                    if ready::answered(shell, keyboard).await {
                        std::future::pending::<()>().await;
                    }
                };
                tokio::select! {
                    outcome = self.follow(shell, output, script.may_ask) => outcome,
                    () = unanswered => {
                        // Ctrl-C also drops the line, if it is still waiting to be read.
                        let _ = timeout(QUIET, shell.order(Order::Keys(vec![0x03]))).await;
                        let error = Error::new(Code::Io, format!("{} did not say that it started the command", shell.id));
                        Outcome::Lost(error.hint(format!("`towline shell read {}` shows what happened", shell.id)))
                    }
                }
            }
            _ => Outcome::NotStarted(shell.gone()),
        };
        shell.change(super::state::State::end_run);
        outcome
    }

    async fn follow(&mut self, shell: &Shell, mut output: mpsc::Receiver<Bytes>, may_ask: bool) -> Outcome {
        let mut text = Text::default();
        let mut interrupted = std::pin::pin!(interrupt(shell).fuse());
        let mut closing = std::pin::pin!(shell.closing.cancelled());
        // Kept across turns of the loop, and begun again whenever the command prints.
        let mut question = Box::pin(asks(shell, LastLine::default()));
        let (mut listening, mut gave_up) = (may_ask, false);
        while !gave_up {
            tokio::select! {
                biased;
                () = &mut interrupted, if self.stopping.is_some() => gave_up = shell.look(|state| !state.run_is_over()),
                stopped = self.asked_to_stop() => self.stopping = Some(stopped),
                () = &mut closing, if self.stopping.is_none() => self.stopping = Some(|stopped| Outcome::Cancelled { stopped }),
                bytes = output.recv() => {
                    let Some(bytes) = bytes else { break };
                    let clean = text.push(&bytes);
                    self.deliver(shell, clean).await;
                    question.set(asks(shell, text.last_line()));
                    listening = may_ask;
                }
                question = &mut question, if listening && self.stopping.is_none() => {
                    listening = false;
                    self.deliver(shell, text.flush()).await;
                    self.pass_on(shell, question).await;
                }
                // An answer that is not echoed may be followed by another silent question.
                () = shell.until(|state| state.question().is_none()), if may_ask && !listening && shell.look(|state| state.end.is_none()) => {
                    question.set(asks(shell, text.last_line()));
                    listening = true;
                }
            }
        }
        if self.stopping.is_some() && !interrupted.is_terminated() {
            interrupted.await;
        }
        let (status, end) =
            shell.look(|state| (state.run.as_ref().and_then(|run| run.status), state.end.clone()));
        self.deliver(shell, text.finish(shell.look(|state| state.has_exited()))).await;
        match (self.stopping, status, end) {
            (_, None, Some(End::Lost(error))) => Outcome::Lost(error),
            (Some(stopped), status, end) => stopped(status.is_some() || matches!(end, Some(End::Exited(_)))),
            (None, Some(status), _) | (None, None, Some(End::Exited(Some(status)))) => {
                Outcome::Exited(status)
            }
            (None, None, _) => {
                Outcome::Lost(Error::new(Code::Io, format!("the shell {} ended without a status", shell.id)))
            }
        }
    }

    async fn pass_on(&mut self, shell: &Shell, question: String) {
        shell.change(|state| state.run.iter_mut().for_each(|run| run.question = Some(question.clone())));
        let Some(caller) = self.caller.take() else { return };
        let mut report = self.report(Outcome::WaitingInput { question });
        let (id, run) = (&shell.id, self.recording.id());
        report.hint = Some(format!(
            "answer with `towline shell send {id} TEXT`, then `towline wait {run}` for the rest"
        ));
        // The caller may be slow, and the run must stay stoppable.
        tokio::spawn(async move { caller.send(Update::Done(report)).await });
    }

    /// A slow caller holds the command back, but not its stopping.
    async fn deliver(&mut self, shell: &Shell, mut text: String) {
        if self.stopping.is_some() {
            text = text.replace("^C\n", "").replace("^C", "");
        }
        if text.is_empty() {
            return;
        }
        let bytes = Bytes::from(text);
        self.recording.output(Stream::Stdout, bytes.clone());
        let Some(caller) = self.caller.clone() else { return };
        let room = tokio::select! {
            biased;
            room = caller.reserve() => room.ok(),
            stopped = self.asked_to_stop() => {
                self.stopping = Some(stopped);
                None
            }
            () = shell.closing.cancelled() => None,
            () = tokio::time::sleep_until(self.patient_until), if self.stopping.is_some() => None,
        };
        if let Some(room) = room {
            room.send(Update::Output(bytes));
            self.patient_until = Instant::now() + QUIET;
        }
    }
}

/// An outcome from before the command was typed. A timeout then means that a retry is safe.
pub(super) fn before_start(outcome: Outcome, timed_out: Error) -> Outcome {
    if matches!(outcome, Outcome::Timeout { .. }) { Outcome::NotStarted(timed_out) } else { outcome }
}

fn out_of_time(shell: &Shell, awaited: &str) -> Error {
    Error::new(Code::Busy, format!("the timeout passed while waiting for {awaited} in {}", shell.id))
        .hint("allow more time, or use another shell")
}

#[derive(Clone, Default)]
struct LastLine {
    text: String,
    unfinished: bool,
}

/// Returns the question once the command waits for an answer. It asks the host less often as time passes.
async fn asks(shell: &Shell, last: LastLine) -> String {
    let began = Instant::now();
    let direct = shell.look(|state| state.direct);
    let mut pause = if direct { QUIET } else { QUIET_UNCHECKED };
    loop {
        tokio::time::sleep(pause).await;
        pause = (began.elapsed() / 10).clamp(Duration::from_secs(1), Duration::from_secs(30));
        // Keys that were just sent may be on their way to it.
        let stirred = shell.look(|state| state.stirred);
        if stirred.elapsed() < QUIET / 2 || shell.look(|state| state.awaits_answer()) {
            pause = QUIET;
            continue;
        }
        let foreground = shell.foreground().await;
        let question = shell.look(|state| {
            let draws = state.screen.full_screen() || !state.screen.cursor().visible;
            let shown = Shown { line: &last.text, unfinished: last.unfinished, draws };
            let asking = match &foreground {
                Some(facts) => facts.is_asking(&shown),
                None => began.elapsed() >= QUIET_UNCHECKED && shown.looks_like_asking(),
            };
            let line =
                if state.screen.full_screen() { state.screen.last_lines(1) } else { last.text.clone() };
            (asking && state.stirred == stirred).then(|| line.trim().to_owned())
        });
        if let Some(question) = question {
            return question;
        }
    }
}

/// A run's output on its way to being clean text.
#[derive(Default)]
struct Text {
    cleaner: Cleaner,
    /// A last line that may be the shell's own.
    held: String,
    last_whole_line: String,
    /// The start of the unfinished line, which has gone out already.
    flushed: String,
}

impl Text {
    const LONGEST_QUESTION: usize = 1000;

    fn push(&mut self, bytes: &[u8]) -> String {
        let mut text = std::mem::take(&mut self.held);
        self.cleaner.push(bytes, &mut text);
        if text.contains('\n') {
            self.flushed.clear();
        }
        if let Some(line) = text.lines().rfind(|line| !line.trim().is_empty()) {
            self.last_whole_line = tail(line).into();
        }
        let last = text.trim_end_matches('\n').rfind('\n').map_or(0, |newline| newline + 1);
        if FAREWELLS.contains(&&text[last..]) {
            self.held = text.split_off(last);
        }
        text
    }

    fn last_line(&self) -> LastLine {
        let mut unfinished = self.flushed.clone();
        self.cleaner.peek(&mut unfinished);
        match unfinished.trim().is_empty() {
            true => LastLine { text: self.last_whole_line.clone(), unfinished: false },
            false => LastLine { text: tail(&unfinished).into(), unfinished: true },
        }
    }

    fn flush(&mut self) -> String {
        let mut unfinished = String::new();
        self.cleaner.flush(&mut unfinished);
        self.flushed = tail(&(self.flushed.clone() + &unfinished)).into();
        std::mem::take(&mut self.held) + &unfinished
    }

    fn finish(mut self, shell_ended: bool) -> String {
        let mut text = if shell_ended { String::new() } else { self.held };
        self.cleaner.finish(&mut text);
        text
    }
}

fn tail(line: &str) -> &str {
    &line[line.ceil_char_boundary(line.len().saturating_sub(Text::LONGEST_QUESTION))..]
}
