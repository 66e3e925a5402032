//! The handle to one shell, whichever its kind: its state, its keyboard and its queue.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::foreground::Foreground;
use super::state::{End, Saved, State};
use super::tmux;
use crate::api::shells::{ShellId, ShellInfo, ShellKind, ShellScreen, ShellStatus};
use crate::api::{Code, Error, Result, Size, lock};
use crate::hosts::Host;
use crate::link::Link;
use crate::run::{Input, Remote, Spec};

/// How long the host gets to answer a question about a shell, apart from the round trip.
const ASKING_LIMIT: Duration = Duration::from_secs(5);
/// How long a shell that is being killed gets to stop its run, and then to end.
const PARTING: Duration = Duration::from_secs(8);

/// What the task that holds a shell's channel is told to do.
#[derive(Debug)]
pub enum Order {
    Keys(Vec<u8>),
    Resize(Size),
    Save(Saved),
    Kill,
    /// Stop following a tmux shell, which stays on the host.
    Release,
}

pub struct Shell {
    pub id: ShellId,
    pub kind: ShellKind,
    /// Tied to `link`, and to no request.
    pub(super) remote: Remote,
    pub(super) link: Arc<Link>,
    pub(super) opened: Instant,
    /// Held by the run whose turn it is. Waiters are served in order.
    pub(super) queue: Arc<tokio::sync::Mutex<()>>,
    /// Held by whoever types, so that nobody's keys land in the middle of another's line.
    pub(super) keyboard: tokio::sync::Mutex<()>,
    /// Cancelled once it is being killed.
    pub(super) closing: CancellationToken,
    pub(super) changes: watch::Sender<()>,
    state: Mutex<State>,
    orders: mpsc::Sender<Order>,
}

impl Shell {
    pub(super) fn new(
        id: ShellId,
        kind: ShellKind,
        remote: &Remote,
        link: &Arc<Link>,
        state: State,
    ) -> (Arc<Self>, mpsc::Receiver<Order>) {
        let (orders, received) = mpsc::channel(64);
        let shell = Self {
            id,
            kind,
            remote: remote.apart().on(link),
            link: link.clone(),
            opened: Instant::now(),
            queue: Arc::default(),
            keyboard: tokio::sync::Mutex::default(),
            closing: CancellationToken::new(),
            changes: watch::Sender::new(()),
            state: Mutex::new(state),
            orders,
        };
        (Arc::new(shell), received)
    }

    pub(super) fn look<T>(&self, look: impl FnOnce(&mut State) -> T) -> T {
        look(&mut lock(&self.state))
    }

    /// Changes the state, and tells those who wait on it.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let saved = (self.kind == ShellKind::Tmux).then(|| state.saved.clone());
        let result = change(&mut state);
        if saved.is_some_and(|saved| saved != state.saved) {
            let _ = self.orders.try_send(Order::Save(state.saved.clone()));
        }
        self.changes.send_replace(());
        result
    }

    /// Waits until `holds`, or until the shell has ended. Cancel-safe.
    pub(super) async fn until(&self, mut holds: impl FnMut(&mut State) -> bool) {
        let mut changes = self.changes.subscribe();
        while !self.look(|state| state.end.is_some() || holds(state)) {
            let _ = changes.changed().await;
        }
    }

    pub(super) async fn ended(&self) {
        self.until(|_| false).await;
    }

    /// Takes what the terminal printed. A run's reader that is behind holds the terminal back.
    pub(super) async fn hear(&self, bytes: &[u8]) {
        let effects = self.change(|state| state.hear(bytes));
        if !effects.answer.is_empty() {
            // A program that asks and never reads gets no more answers.
            let _ = self.orders.try_send(Order::Keys(effects.answer));
        }
        if let Some((run, output)) = effects.output {
            let _ = run.send(output.into()).await;
        }
    }

    pub(super) async fn order(&self, order: Order) -> Result<()> {
        self.orders.send(order).await.map_err(|_| self.gone())
    }

    /// Gives a tmux shell's channel back, unless it is in use.
    pub(super) fn release(&self) -> bool {
        let unused = self.kind == ShellKind::Tmux
            && self.queue.try_lock().is_ok()
            && self.look(|state| state.is_unused());
        if unused {
            self.change(|state| state.finish(End::Released));
            let _ = self.orders.try_send(Order::Release);
        }
        unused
    }

    /// Types keys that come from a person or from `send`.
    pub async fn type_keys(&self, keys: &[u8]) -> Result<()> {
        let _keyboard = self.keyboard.lock().await;
        let room = self.orders.reserve().await.map_err(|_| self.gone())?;
        self.change(|state| state.typed(keys));
        room.send(Order::Keys(keys.to_vec()));
        Ok(())
    }

    pub async fn resize(&self, size: Size) {
        // tmux says what size it has settled on.
        if self.kind == ShellKind::Pty {
            self.change(|state| state.screen.resize(size));
        }
        let _ = self.order(Order::Resize(size)).await;
    }

    /// Runs a script of ours beside the shell, with the shell's pid, terminal and tmux session as its
    /// arguments, and then `more`. None where the host cannot be asked or does not answer.
    pub(super) async fn beside(&self, script: &str, more: &str) -> Option<String> {
        let hello = self.look(|state| state.saved.hello.clone().filter(|_| state.direct))?;
        let session = if self.kind == ShellKind::Tmux { tmux::session(&self.id.name) } else { String::new() };
        let mut spec = Spec::helper(script, [hello.pid.to_string(), hello.tty, session, more.into()]);
        spec.read_only = true;
        let limit = ASKING_LIMIT + 4 * self.link.round_trip();
        let captured = timeout(limit, self.remote.capture(spec, Input::None, 64 << 10)).await.ok()?;
        captured.status().ok().map(|_| String::from_utf8_lossy_owned(captured.stdout))
    }

    pub(super) async fn foreground(&self) -> Option<Foreground> {
        Foreground::parse(&self.beside(include_str!("foreground.sh"), "").await?)
    }

    /// Stops its run, then hangs up on it as the end of a login would.
    pub(super) async fn kill(&self) -> Result<()> {
        self.closing.cancel();
        let _turn = timeout(PARTING, self.queue.lock()).await;
        let ends = async {
            let _ = self.order(Order::Kill).await;
            self.ended().await;
        };
        let _ = timeout(PARTING, ends).await;
        match self.look(|state| state.end.clone()) {
            Some(End::Exited(_) | End::Killed) => Ok(()),
            Some(End::Lost(_)) if self.kind == ShellKind::Pty => Ok(()),
            Some(End::Lost(error)) => Err(error),
            _ => {
                Err(Error::new(Code::Unreachable, format!("the host did not confirm the end of {}", self.id))
                    .hint(format!("`towline close {}` drops the link; then try again", self.id.target)))
            }
        }
    }

    /// Kills it, and describes it as it was.
    pub async fn end(&self) -> Result<ShellInfo> {
        let info = self.info();
        self.kill().await.map(|()| ShellInfo { status: ShellStatus::Ended, ..info })
    }

    /// The error for using it after its end.
    pub(super) fn gone(&self) -> Error {
        match self.look(|state| state.end.clone()) {
            Some(End::Lost(error)) => error,
            Some(End::Released) => {
                Error::new(Code::Busy, format!("{} was being put aside", self.id)).hint("try again")
            }
            _ => Error::new(Code::NotFound, format!("the shell {} has ended", self.id))
                .hint(format!("`towline shell open {}` starts a new one", self.id)),
        }
    }

    pub(super) fn owner(&self) -> Option<String> {
        self.look(|state| state.saved.owner.clone())
    }

    pub fn host(&self) -> Arc<Host> {
        self.remote.host.clone()
    }

    pub fn info(&self) -> ShellInfo {
        self.look(|state| ShellInfo {
            status: state.status(),
            cwd: state.cwd.clone(),
            run: state.run.as_ref().and_then(|run| run.id),
            attached: state.attached,
            used_at: state.used_at.as_millisecond(),
            ..state.saved.info(self.id.clone(), self.kind, &self.remote.host)
        })
    }

    /// The screen, or its last so many lines together with the scrollback.
    pub fn read(&self, lines: Option<usize>) -> ShellScreen {
        self.look(|state| ShellScreen {
            id: self.id.clone(),
            status: state.status(),
            run: state.run.as_ref().and_then(|run| run.id),
            screen: match lines {
                Some(count) => state.screen.last_lines(count),
                None => state.screen.text(),
            },
            cursor: state.screen.cursor(),
            size: state.screen.size(),
            full_screen: state.screen.full_screen(),
            matched: None,
        })
    }
}
