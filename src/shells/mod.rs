//! Terminals that keep state, in tmux on the host or on an SSH terminal channel.
//!
//! One queue, one framing and one screen serve both kinds. A shell is taught a few functions
//! (hooks.sh) that print invisible markers where a run starts and ends and where the prompt is.
//! This file knows which shells there are, and who may use which.

mod control;
mod door;
mod foreground;
mod interrupt;
mod launch;
mod login;
mod marker;
mod ready;
mod run;
mod send;
mod shell;
mod state;
mod terminal;
mod tmux;
mod typed;
mod view;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub use run::{Started, Update};
pub use send::Typing;
pub use shell::Shell;
pub use view::{Attachment, Frames};

use self::run::Run;
use self::state::{Prompt, State};
use self::tmux::{Reached, Wanted};
use crate::api::shells::{OpenShell, OpenedShell, ShellId, ShellInfo, ShellKind, ShellStatus};
use crate::api::{Blob, Caller, Code, Command, Error, Face, Result, RunId, Size, lock};
use crate::events::{Event, Events, Recording, RunInfo, RunKind};
use crate::hosts::Host;
use crate::pty::Cleaner;
use crate::run::{Remote, Spec, Work};

/// How long opening waits to learn the banner and the host's name.
const GREETING: Duration = Duration::from_secs(5);
/// A terminal that has shown something other than a shell's prompt for this long is a menu.
const MENU: Duration = Duration::from_millis(600);

/// How many tmux shells on one host are followed before unused ones give their channels back. Servers
/// usually allow ten channels, and commands need some.
const MOST_FOLLOWED: usize = 6;
/// Time for a shell's task to give up its channel.
const RELEASING: Duration = Duration::from_millis(10);

/// A host's key and a shell's name.
type Key = (String, String);

/// Who looks for a shell, on which host.
pub struct Seeker {
    pub remote: Remote,
    /// Whether an owner is still there.
    pub is_present: Box<dyn Fn(&str) -> bool + Send + Sync>,
}

/// A tool may use its owner's shells, and the tmux shells of nobody who is present.
fn may_use(caller: &Caller, is_present: &dyn Fn(&str) -> bool, kind: ShellKind, owner: Option<&str>) -> bool {
    caller.sees(owner) || kind == ShellKind::Tmux && !owner.is_some_and(is_present)
}

impl Seeker {
    fn may_use(&self, shell: &Shell) -> bool {
        may_use(&self.remote.caller, &self.is_present, shell.kind, shell.owner().as_deref())
    }

    fn key(&self, name: &str) -> Key {
        (self.remote.host.key.clone(), name.into())
    }
}

#[derive(Default)]
struct Known {
    live: HashMap<Key, Arc<Shell>>,
    /// tmux shells that were followed earlier.
    detached: HashMap<Key, (Arc<Host>, ShellInfo)>,
}

pub struct Shells {
    events: Arc<Events>,
    known: Arc<Mutex<Known>>,
    /// The names that are being opened, so that two requests for one get the same shell.
    opening: watch::Sender<HashSet<Key>>,
}

struct Opening<'a>(&'a Shells, Key);

impl Drop for Opening<'_> {
    fn drop(&mut self) {
        self.0.opening.send_modify(|names| _ = names.remove(&self.1));
    }
}

impl Shells {
    pub fn new(events: Arc<Events>) -> Self {
        Self { events, known: Arc::default(), opening: watch::Sender::default() }
    }

    /// What would be lost if the daemon ended.
    pub fn work(&self) -> Vec<String> {
        let infos = self.live().into_iter().map(|shell| shell.info());
        let held =
            infos.filter(|info| info.kind == ShellKind::Pty || info.run.is_some() || info.attached > 0);
        held.map(|info| format!("the shell {}", info.id)).collect()
    }

    /// Closes an owner's PTY shells. Its tmux shells stay, for a later owner to take.
    pub fn owner_left(&self, owner: &str) {
        for shell in self.live() {
            if shell.kind == ShellKind::Pty && shell.owner().as_deref() == Some(owner) {
                tokio::spawn(async move { shell.kill().await });
            }
        }
    }

    /// The shells that are being followed, oldest first.
    fn live(&self) -> Vec<Arc<Shell>> {
        let mut shells: Vec<_> = lock(&self.known).live.values().cloned().collect();
        shells.retain(|shell| shell.look(|state| state.end.is_none()));
        shells.sort_by_key(|shell| shell.opened);
        shells
    }

    fn get(&self, key: &Key) -> Option<Arc<Shell>> {
        let shell = lock(&self.known).live.get(key).cloned();
        shell.filter(|shell| shell.look(|state| state.end.is_none()) && !shell.link.is_closed())
    }

    async fn reserve(&self, key: Key) -> Opening<'_> {
        let mut names = self.opening.subscribe();
        while !self.opening.send_if_modified(|names| names.insert(key.clone())) {
            let _ = names.changed().await;
        }
        Opening(self, key)
    }

    /// Lets go of the longest unused tmux shell on a host that has at least `crowd` shells.
    fn make_room(&self, host: &str, crowd: usize) -> bool {
        let mut shells = self.live();
        shells.retain(|shell| shell.remote.host.key == host);
        shells.sort_by_key(|shell| shell.look(|state| state.used_at));
        shells.len() >= crowd && shells.iter().any(|shell| shell.release())
    }

    /// Joins or starts a shell, making room for it where the server allows no further channel.
    async fn connect(
        &self,
        remote: &Remote,
        id: &ShellId,
        create: Option<(ShellKind, Size)>,
    ) -> Result<Reached> {
        let key = (remote.host.key.clone(), id.name.clone());
        let was_in_tmux = lock(&self.known).detached.contains_key(&key);
        self.make_room(&key.0, MOST_FOLLOWED);
        loop {
            let reached = match create {
                Some((ShellKind::Tmux, size)) => tmux::reach(id.clone(), remote, Wanted::Either(size)).await,
                Some((ShellKind::Pty, _)) if !was_in_tmux => Ok(Reached::Missing),
                _ => tmux::reach(id.clone(), remote, Wanted::Existing).await,
            };
            let reached = match (reached, create) {
                (Ok(Reached::Missing), Some((_, size))) => {
                    terminal::open(id.clone(), remote, size).await.map(Reached::Created)
                }
                (reached, _) => reached,
            };
            match reached {
                Err(error) if error.code == Code::Busy && self.make_room(&key.0, 1) => {
                    tokio::time::sleep(RELEASING).await
                }
                reached => return reached,
            }
        }
    }

    /// Keeps `shell` until it ends, and announces each change of its status.
    fn keep(&self, key: Key, shell: &Arc<Shell>) {
        let mut known = lock(&self.known);
        known.detached.remove(&key);
        known.live.insert(key.clone(), shell.clone());
        let (known, events, shell) = (self.known.clone(), self.events.clone(), shell.clone());
        tokio::spawn(async move {
            let mut told = None;
            let mut changes = shell.changes.subscribe();
            while shell.look(|state| state.end.is_none()) {
                let now =
                    Some(shell.look(|state| {
                        (state.status(), state.attached, state.question().map(|_| state.stirred))
                    }));
                if std::mem::replace(&mut told, now) != now {
                    events.publish(Event::Changed);
                }
                let _ = changes.changed().await;
                let _ = timeout(Duration::from_millis(100), shell.ended()).await;
            }
            let (mut known, info) = (lock(&known), shell.info());
            if known.live.get(&key).is_some_and(|kept| Arc::ptr_eq(kept, &shell)) {
                known.live.remove(&key);
                if info.status == ShellStatus::Detached {
                    known.detached.insert(
                        key,
                        (shell.remote.host.clone(), ShellInfo { run: None, attached: 0, ..info }),
                    );
                }
            }
            drop(known);
            events.publish(Event::Changed);
        });
    }

    /// The shell of this name, whoever's it is, and whether it is new. Without `create`, none is made.
    async fn reach(
        &self,
        seeker: &Seeker,
        id: &ShellId,
        create: Option<(ShellKind, Size)>,
    ) -> Result<Option<(Arc<Shell>, bool)>> {
        let (remote, key) = (&seeker.remote, seeker.key(&id.name));
        let _opening = self.reserve(key.clone()).await;
        if let Some(shell) = self.get(&key) {
            return Ok(Some((shell, false)));
        }
        let (shell, created) = match self.connect(remote, id, create).await? {
            Reached::Found(shell) => (shell, false),
            Reached::Created(shell) => (shell, true),
            Reached::Missing => {
                lock(&self.known).detached.remove(&key);
                return Ok(None);
            }
        };
        if created {
            shell.change(|state| state.saved.owner.clone_from(&remote.caller.owner));
            let (shell, turn) = (shell.clone(), shell.queue.clone().lock_owned().await);
            tokio::spawn(async move { drop((ready::prompt(&shell).await, turn)) });
        }
        self.keep(key, &shell);
        Ok(Some((shell, created)))
    }

    /// The shell that `id` names, to look at. A tmux shell is taken up again if need be.
    pub async fn find(&self, seeker: &Seeker, id: &ShellId) -> Result<Arc<Shell>> {
        let shell = match self.get(&seeker.key(&id.name)) {
            Some(shell) => Some(shell),
            None => self.reach(seeker, id, None).await?.map(|(shell, _)| shell),
        };
        let shell = shell.filter(|shell| seeker.may_use(shell));
        shell.inspect(|shell| shell.look(|state| state.used_at = jiff::Timestamp::now())).ok_or_else(|| {
            Error::new(Code::NotFound, format!("there is no shell {id}")).hint(format!(
                "`towline shell list {}` shows those there are, and `towline shell open {id}` starts it",
                id.target
            ))
        })
    }

    /// A shell on a channel by the very id that it was opened with, which may no longer lead to its host.
    pub fn stranded(&self, caller: &Caller, id: &ShellId) -> Option<Arc<Shell>> {
        let matches = |shell: &Arc<Shell>| {
            shell.id == *id && shell.kind == ShellKind::Pty && caller.sees(shell.owner().as_deref())
        };
        self.live().into_iter().find(matches)
    }

    /// Finds a shell to type into. A tool's owner becomes the shell's.
    pub async fn take(&self, seeker: &Seeker, id: &ShellId) -> Result<Arc<Shell>> {
        let shell = self.find(seeker, id).await?;
        adopt(&shell, &seeker.remote.caller);
        Ok(shell)
    }

    /// Opens a shell or finds it, without waiting for its prompt.
    pub async fn start(&self, seeker: &Seeker, open: &OpenShell, size: Size) -> Result<(Arc<Shell>, bool)> {
        let taken = match (&open.name, open.kind) {
            (None, ShellKind::Tmux) => tmux::list(&open.target, &seeker.remote).await?,
            _ => Vec::new(),
        };
        for number in 1.. {
            let name = match &open.name {
                Some(name) if number == 1 => name.clone(),
                Some(name) => format!("{name}-{number}"),
                // A shell on a channel must not hide one in tmux, which is not asked.
                None if open.kind == ShellKind::Pty => format!("sh{number}"),
                None => format!("tmux{number}"),
            };
            if taken.iter().any(|info| info.name == name) {
                continue;
            }
            let id = ShellId::new(&open.target, name)?;
            match self.reach(seeker, &id, Some((open.kind, size))).await? {
                Some((shell, created)) if created || open.name.is_some() && seeker.may_use(&shell) => {
                    adopt(&shell, &seeker.remote.caller);
                    return Ok((shell, created));
                }
                _ => {}
            }
        }
        unreachable!("there are more numbers than shells")
    }

    pub async fn open(&self, seeker: &Seeker, open: &OpenShell) -> Result<OpenedShell> {
        let (shell, created) = self.start(seeker, open, Size::default()).await?;
        if created {
            let _ = timeout(GREETING, greeted(&shell)).await;
        }
        let (ended, bad_cwd) = shell.look(|state| (state.end.is_some(), state.bad_cwd));
        if bad_cwd {
            let error = ready::prompt(&shell).await.err();
            shell.kill().await?;
            return Err(error.unwrap_or_else(|| shell.gone()));
        }
        if ended {
            shell.how_it_ended()?;
            let message = format!(
                "the shell on {} ended as it started; it showed:\n{}",
                open.target,
                shell.read(Some(10)).screen
            );
            return Err(
                Error::new(Code::NoPosixShell, message).hint("check that an ordinary login works there")
            );
        }
        let shown = shell.look(|state| state.banner.clone()).unwrap_or_else(|| shell.read(Some(200)).screen);
        let before_login: String = Cleaner::clean(shell.link.banner.as_bytes());
        let motd =
            [before_login.trim_end(), shown.trim_matches('\n')].join("\n").trim_matches('\n').to_owned();
        Ok(OpenedShell { shell: shell.info(), created, motd })
    }

    /// Queues a script in a shell, as a run like any other.
    pub fn run(
        &self,
        shell: Arc<Shell>,
        caller: &Caller,
        script: Blob,
        deadline: Option<Instant>,
    ) -> Result<Started> {
        let command = Command::Script(script.clone());
        let host = &shell.remote.host;
        let mut info = RunInfo::new(RunKind::Shell, &host.name, host.address(), caller, command.to_string());
        Spec::new(Work::User(command)).check()?;
        (info.shell, info.cwd) = (Some(shell.id.name.clone()), shell.look(|state| state.cwd.clone()));
        let (task, started) = Run::new(self.events.begin(info), deadline);
        tokio::spawn(task.in_shell(shell, script.0));
        Ok(started)
    }

    /// What a run has asked, while it waits for the answer.
    pub fn question(&self, id: RunId) -> Option<String> {
        let asked =
            |state: &mut State| state.question().filter(|(run, _)| *run == id).map(|(_, text)| text.into());
        self.live().iter().find_map(|shell| shell.look(asked))
    }

    /// Returns once a run waits for an answer. It may still be queued, so every shell is watched.
    pub async fn asked(&self, id: RunId) {
        let mut changes = self.events.changes();
        while self.question(id).is_none() {
            let _ = changes.changed().await;
        }
    }

    /// Runs `spec` on a temporary terminal, for a host that refuses anything else.
    pub fn exec_in_terminal(&self, remote: &Remote, spec: Spec, recording: Recording) -> Started {
        let (task, started) = Run::new(recording, spec.deadline);
        tokio::spawn(launch::exec(task, remote.clone(), spec));
        started
    }

    /// The shells that are known without asking any host, each with its host.
    pub fn list(&self, caller: &Caller, is_present: &dyn Fn(&str) -> bool) -> Vec<(Arc<Host>, ShellInfo)> {
        let mut shells: Vec<_> = lock(&self.known).detached.values().cloned().collect();
        shells.sort_by_key(|(_, info)| info.used_at);
        shells.extend(self.live().iter().map(|shell| (shell.remote.host.clone(), shell.info())));
        shells.retain(|(_, info)| may_use(caller, is_present, info.kind, info.owner.as_deref()));
        shells
    }

    /// The shells on one host, which is asked for those in tmux.
    pub async fn list_on(&self, seeker: &Seeker, target: &str) -> Result<Vec<ShellInfo>> {
        let (remote, key) = (&seeker.remote, &seeker.remote.host.key);
        let mut shells = tmux::list(target, remote).await?;
        lock(&self.known)
            .detached
            .retain(|(host, name), _| host != key || shells.iter().any(|info| info.name == *name));
        for live in self.live().iter().filter(|shell| shell.remote.host.key == *key).map(|shell| shell.info())
        {
            match shells.iter_mut().find(|info| info.name == live.name) {
                Some(info) => *info = live,
                None => shells.push(live),
            }
        }
        shells.retain(|info| may_use(&remote.caller, &seeker.is_present, info.kind, info.owner.as_deref()));
        Ok(shells)
    }
}

fn adopt(shell: &Shell, caller: &Caller) {
    if caller.face == Face::Tool && shell.owner() != caller.owner {
        shell.change(|state| state.saved.owner.clone_from(&caller.owner));
    }
}

/// Returns when a new shell is at its prompt, or has settled on a menu or a question.
async fn greeted(shell: &Shell) {
    let settled = async {
        loop {
            tokio::time::sleep(MENU / 10).await;
            let waits = |state: &mut State| {
                // An empty line is more often a login that is still on its way.
                let settled = if state.screen.cursor_row().0.is_empty() { 6 * MENU } else { MENU };
                !state.awaits_answer() && state.prompt == Prompt::Away && state.stirred.elapsed() > settled
            };
            if shell.look(waits) {
                return;
            }
        }
    };
    tokio::select! {
        () = shell.until(|state| state.prompt == Prompt::Drawn || state.run.is_some()) => {}
        () = settled => {}
    }
}
