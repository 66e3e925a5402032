//! A link's spares: shells that have read their start-up files and wait for a command.
//!
//! A spare must behave as a new `ssh host command` would. So one is opened whenever a run ends and
//! the newest is taken. Older ones serve only for about as long as a new one takes to start, which
//! keeps commands that come back to back at one round trip each. The last spare is kept for stopping
//! runs while there is more than one.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until, timeout};

use super::age::Age;
use super::feed::Feed;
use super::flight::{Flight, Step};
use super::frame::{Mark, Marker};
use super::hello::{FirstHello, Hello};
use super::script::{self, Dialect};
use super::spec::{Spares, Spec};
use crate::api::{Launch, lock};
use crate::hosts::Host;
use crate::link::{Channel, Link, Slot};
use crate::ssh::SessionRequest;

/// How many spares an idle link keeps, and how many a busy one may grow to.
const DEPTH: (usize, usize) = (3, 6);
/// After this long without a run, outdated spares are replaced.
const QUIET: Duration = Duration::from_secs(1);
/// A run that takes this long may be an installer, so no older spare serves after it.
const LONG_RUN: Duration = Duration::from_secs(1);
/// How long a run's caller has the processor to itself, before the next spare is opened.
const COURTESY: Duration = Duration::from_millis(1);
/// Where a shell takes longer than this to start, spares are replaced as they lapse. One fresh spare
/// would leave the second command after a pause to wait.
const SLOW_START: Duration = Duration::from_millis(20);
const HELLO_LIMIT: Duration = Duration::from_secs(10);
/// How long to do without spares after one failed to start.
const BACK_OFF: Duration = Duration::from_secs(30);

struct Spare {
    id: u64,
    age: Age,
    /// Set once a later run may have changed what a new shell would see.
    good_until: Option<Instant>,
    /// It cannot tell whether its start-up files have changed.
    blind: bool,
    /// A run is waiting for it.
    promised: bool,
    opening: AbortHandle,
    ready: Option<Flight>,
}

impl Spare {
    fn is_good(&self) -> bool {
        self.good_until.is_none_or(|until| Instant::now() < until)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.opening.abort();
    }
}

#[derive(Default)]
struct State {
    dialect: Dialect,
    /// Oldest first.
    spares: Vec<Spare>,
    /// Between errands.
    clerk: Option<Flight>,
    last_id: u64,
    /// Spares to open once there is room.
    owed: usize,
    /// Runs that found none ready.
    misses: usize,
    /// How long a shell takes from the request to its hello.
    startup: Duration,
    refill_at: Option<Instant>,
    /// When the next outdated spare stops serving commands.
    lapse_at: Option<Instant>,
    /// No spare is opened before this.
    paused_until: Option<Instant>,
    /// Since when every new spare has found a start-up file newer than itself.
    stale_since: Option<Instant>,
    /// The start-up files, as the last spare that was not stale found them.
    files: Option<String>,
    failed_at: Option<Instant>,
    stdin_is_eaten: bool,
    is_watched: bool,
}

impl State {
    fn replace_lapsed(&mut self) {
        let good = self.spares.iter().filter(|spare| spare.is_good());
        if self.lapse_at.is_some_and(|when| when <= Instant::now()) {
            self.owed = self.owed.max(DEPTH.0.saturating_sub(good.clone().count()));
        }
        self.lapse_at = good.filter_map(|spare| spare.good_until).min().filter(|_| self.startup > SLOW_START);
    }
}

pub(super) struct Pool {
    link: Arc<Link>,
    /// Held by a link's first run until it has said hello, so that a burst cannot fill every channel
    /// before one has been set aside for stopping.
    pub first_run: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    changed: Notify,
}

impl Pool {
    pub fn new(link: Arc<Link>) -> Self {
        let dialect = Dialect { shell: None, shared_group: link.server.is_dropbear() };
        let state = Mutex::new(State { dialect, ..State::default() });
        Self { link, first_run: tokio::sync::Mutex::new(()), state, changed: Notify::new() }
    }

    pub fn dialect(&self) -> Dialect {
        lock(&self.state).dialect.clone()
    }

    /// How long a shell takes from the request to its hello.
    pub fn startup(&self) -> Duration {
        lock(&self.state).startup
    }

    /// Whether something on the host reads all of stdin before our script can.
    pub fn stdin_is_eaten(&self) -> bool {
        lock(&self.state).stdin_is_eaten
    }

    /// Whether something may audit commands, which then have to be readable in the SSH request.
    pub fn is_watched(&self) -> bool {
        lock(&self.state).is_watched
    }

    pub fn learn_stdin_is_eaten(&self) {
        lock(&self.state).stdin_is_eaten = true;
    }

    pub fn learn(self: &Arc<Self>, hello: FirstHello, host: &Host, startup: Duration) {
        let (launch, why) = hello.launch(host, &self.link);
        self.link.learn_launch(launch, why);
        self.link.learn_hostname(&hello.hostname);
        let mut state = lock(&self.state);
        state.is_watched = hello.watcher(host, &self.link).is_some();
        (state.dialect.shell, state.startup, state.misses) = (Some(hello.shell), startup, DEPTH.0 - 1);
        if matches!(host.launch, Launch::Auto | Launch::Warm) {
            state.owed = usize::from(self.link.slots.load().claims() > 1);
            self.tend(&mut state);
        }
    }

    /// Says that a run has ended. `took` is missing if it changed nothing.
    pub fn ran(self: &Arc<Self>, took: Option<Duration>) {
        let (mut state, now) = (lock(&self.state), Instant::now());
        if let Some(took) = took {
            let grace = state.startup * 3 / 2 + Duration::from_millis(30);
            for spare in &mut state.spares {
                let until = if took >= LONG_RUN || spare.blind { now } else { now + grace };
                spare.good_until = Some(spare.good_until.map_or(until, |earlier| earlier.min(until)));
            }
        }
        state.owed = (state.owed + 1 + std::mem::take(&mut state.misses)).min(DEPTH.1);
        state.refill_at = Some(now + QUIET);
        state.paused_until.get_or_insert(now + COURTESY);
        self.changed.notify_waiters();
    }

    /// Drops every waiting shell.
    pub fn clear(&self) {
        let mut state = lock(&self.state);
        state.spares.clear();
        state.clerk = None;
    }

    pub fn take_clerk(&self) -> Option<Flight> {
        let mut state = lock(&self.state);
        self.review_clerk(&mut state);
        state.clerk.take().filter(|clerk| !clerk.has_hung_up())
    }

    /// Keeps a clerk for the next errand, unless there is one already.
    pub fn keep_clerk(&self, clerk: Flight) {
        let mut state = lock(&self.state);
        state.clerk.get_or_insert(clerk);
        self.review_clerk(&mut state);
    }

    /// A clerk stays only while it takes no channel that a command or a spare could want.
    fn review_clerk(&self, state: &mut State) {
        let crowded = {
            let load = self.link.slots.load();
            load.wanted > 0 || load.limit_for_spares() <= load.claims() + DEPTH.1
        };
        state
            .clerk
            .take_if(|flight| crowded || flight.clerk.as_ref().is_none_or(|clerk| clerk.age.has_expired()));
    }

    /// Drops the spares that a lent channel may need the place of.
    pub fn make_way(&self) {
        let mut state = lock(&self.state);
        self.review_clerk(&mut state);
        let excess = {
            let load = self.link.slots.load();
            (load.channels - load.closing).saturating_sub(load.limit_for_spares()).min(state.spares.len())
        };
        state.spares.drain(..excess);
    }

    /// A spare, waiting for one that will be ready sooner than a plain launch would. To stop a run, any will do.
    pub async fn take(self: &Arc<Self>, spec: &Spec) -> Option<Flight> {
        let (urgent, any) = match spec.spares {
            Spares::Leave => return None,
            spares => (spec.urgent, spares == Spares::Any),
        };
        let mut awaited: Option<(u64, Instant)> = None;
        loop {
            let changed = self.changed.notified();
            {
                let mut state = lock(&self.state);
                state.spares.retain(|spare| {
                    !spare.age.has_expired() && !spare.ready.as_ref().is_some_and(Flight::has_hung_up)
                });
                if !urgent && state.spares.len() <= 1 && self.link.slots.load().claims() > 1 {
                    (state.owed, state.paused_until) = (state.owed.max(1 - state.spares.len()), None);
                    self.tend(&mut state);
                    return None;
                }
                let serves = |spare: &Spare| urgent || any || spare.is_good();
                let ready = |spare: &Spare| spare.ready.is_some() && serves(spare);
                let mut spares = state.spares.iter();
                if let Some(index) = if any { spares.position(ready) } else { spares.rposition(ready) } {
                    let flight = state.spares.remove(index).ready.take();
                    state
                        .spares
                        .iter_mut()
                        .filter(|spare| Some(spare.id) == awaited.map(|(id, _)| id))
                        .for_each(|spare| spare.promised = false);
                    return flight;
                }
                let still_opening =
                    |id| state.spares.iter().any(|spare| spare.id == id && spare.ready.is_none());
                match awaited {
                    Some((id, until)) if still_opening(id) && Instant::now() < until => {}
                    Some(_) => return None,
                    None => {
                        state.paused_until = None;
                        self.tend(&mut state);
                        state.misses += usize::from(
                            state.spares.iter().filter(|spare| spare.is_good()).count() < DEPTH.1 - 1,
                        );
                        let (head_start, patience) =
                            (self.link.round_trip() * 9 / 10, state.startup * 2 + Duration::from_millis(50));
                        let near = |spare: &Spare| {
                            urgent
                                || head_start < Duration::from_millis(2)
                                || spare.age.since.elapsed() >= head_start
                        };
                        let spare = state
                            .spares
                            .iter_mut()
                            .find(|spare| serves(spare) && !spare.promised && near(spare))?;
                        spare.promised = true;
                        awaited = Some((spare.id, spare.age.since + patience));
                    }
                }
            }
            let _ = tokio::time::timeout_at(awaited?.1, changed).await;
        }
    }

    /// Looks after the spares until the link closes.
    pub async fn keep(self: &Arc<Self>) {
        let mut load = self.link.slots.watch();
        loop {
            let changed = self.changed.notified();
            let wake = {
                let mut state = lock(&self.state);
                self.tend(&mut state);
                let expiry = state.spares.first().map(|oldest| oldest.age.expiry());
                [state.refill_at, state.lapse_at, state.paused_until, expiry].into_iter().flatten().min()
            };
            tokio::select! {
                () = self.link.closed() => return self.clear(),
                () = changed => {}
                _ = load.changed() => {}
                Some(()) = async { sleep_until(wake?).await; Some(()) } => {}
            }
        }
    }

    fn tend(self: &Arc<Self>, state: &mut State) {
        self.review_clerk(state);
        let failed_lately = state.failed_at.is_some_and(|when| when.elapsed() < BACK_OFF);
        let warm = self.link.launch().0 == Launch::Warm && !state.stdin_is_eaten && !failed_lately;
        state.paused_until.take_if(|until| *until <= Instant::now());
        let quiet = state.refill_at.take_if(|when| *when <= Instant::now()).is_some();
        if quiet || state.spares.first().is_some_and(|spare| spare.age.has_expired()) {
            state.spares.retain(|spare| spare.is_good() && !spare.age.has_expired());
            state.owed = DEPTH.0.saturating_sub(state.spares.len());
        }
        state.replace_lapsed();
        let (limit, claims, wanted, staying) = {
            let load = self.link.slots.load();
            (load.limit(), load.claims(), load.wanted, load.channels - load.closing)
        };
        if wanted > 0 {
            let excess = (staying + wanted).saturating_sub(limit).min(state.spares.len());
            state.spares.drain(..excess);
            return;
        }
        let room = self.link.slots.load().limit_for_spares().saturating_sub(claims).min(DEPTH.1);
        state.owed = if warm { state.owed.min(room) } else { 0 };
        while state.owed > 0 && state.paused_until.is_none() {
            if state.spares.len() >= room {
                // Under load the last one stays, outdated or not: it is there for stopping runs.
                let replaceable = state.spares[0].good_until.is_some()
                    && !state.spares[0].promised
                    && (room > 1 || claims == 0);
                if !replaceable {
                    state.owed = 0;
                    return;
                }
                state.spares.remove(0);
            }
            let Some(slot) = self.link.slots.free_slot() else { return };
            state.owed -= 1;
            state.last_id += 1;
            state.spares.push(Spare {
                id: state.last_id,
                age: Age::start(),
                good_until: None,
                blind: false,
                promised: false,
                opening: tokio::spawn(self.clone().open(state.last_id, slot, state.dialect.clone()))
                    .abort_handle(),
                ready: None,
            });
        }
    }

    async fn open(self: Arc<Self>, id: u64, slot: Slot, dialect: Dialect) {
        let marker = Marker::random();
        let request =
            SessionRequest { command: &script::spare(&marker, &dialect), ..SessionRequest::default() };
        let mut greeted = None;
        if let Ok(Some(channel)) = Channel::open(&self.link, slot, request).await {
            let mut flight = Flight::new(channel, marker, false);
            greeted =
                timeout(HELLO_LIMIT, greet(&mut flight)).await.ok().flatten().map(|hello| (flight, hello));
            if greeted.is_none() {
                lock(&self.state).failed_at = Some(Instant::now());
            }
        }
        self.opened(id, greeted);
        self.changed.notify_waiters();
    }

    fn opened(&self, id: u64, greeted: Option<(Flight, Hello)>) {
        let mut state = lock(&self.state);
        let Some(index) = state.spares.iter().position(|spare| spare.id == id) else { return };
        let Some((flight, hello)) = greeted else { return drop(state.spares.remove(index)) };
        state.stale_since = hello.is_stale().then(|| state.stale_since.unwrap_or_else(Instant::now));
        // At first this means an edit while the shell was starting. If it lasts, the host's clocks
        // cannot be compared, and a spare serves only until the next run ends.
        if state.stale_since.is_some_and(|since| since.elapsed() < QUIET) {
            return drop(state.spares.remove(index));
        }
        // Removing a file or restoring a backup leaves no new date to tell that it happened while a shell
        // was starting. So after any change, every shell so far may have read the old file and noted the new.
        if !hello.is_stale() && state.files.replace(hello.files.clone()).is_some_and(|old| old != hello.files)
        {
            state.spares.clear();
            state.clerk = None;
            state.refill_at.get_or_insert(Instant::now() + QUIET);
            return;
        }
        state.startup = (state.startup * 3 + state.spares[index].age.since.elapsed()) / 4;
        let spare = &mut state.spares[index];
        (spare.ready, spare.blind) = (Some(flight), hello.is_stale());
        if spare.blind {
            spare.good_until = spare.good_until.map(|_| Instant::now());
        }
        while state.spares.len() > DEPTH.0 && !state.spares[0].is_good() && !state.spares[0].promised {
            state.spares.remove(0);
        }
    }
}

/// Waits for the hello of a shell that was asked to wait for a command.
pub(super) async fn greet(flight: &mut Flight) -> Option<Hello> {
    flight.channel.control.ends_by_itself = true;
    flight.send(script::PADDING);
    let mut feed = Feed::shut();
    loop {
        if let Step::Mark(Mark::Hello(text)) = flight.step(&mut feed).await? {
            let hello = Hello::parse(&text);
            flight.pid = hello.pid;
            flight.forget_noise();
            return Some(hello);
        }
    }
}
