//! How many channels of a link may carry ranges at once.
//!
//! A channel moves one window a round trip, so a long fast link needs several. But whatever they have
//! in flight stands in front of the next command, so on a slow link only as many flow as fill it. All
//! the transfers on a link share its lanes, and leave channels over for commands.

use std::ops::Range;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::watch;

use super::ranges;
use crate::api::{InUse, Result, lock};
use crate::link::Link;
use crate::run::Remote;

/// OpenSSH allows ten channels unless it is told otherwise.
const MOST_LANES: usize = 6;
/// OpenSSH's window.
const WINDOW: f64 = (2 << 20) as f64;
/// The shortest time over which a rate is judged.
const PERIOD: Duration = Duration::from_millis(500);
/// At a shorter round trip than this, one window carries all that SSH can encrypt.
const NEAR: Duration = Duration::from_millis(2);

static BY_LINK: LazyLock<InUse<Lanes>> = LazyLock::new(InUse::default);

struct Lanes {
    link: Arc<Link>,
    /// From before the transfer, whose own queues would lengthen it.
    round_trip: Duration,
    state: watch::Sender<State>,
}

struct State {
    taken: usize,
    /// The tickets of the lanes that have begun to move bytes, oldest first.
    moving: Vec<u64>,
    tickets: u64,
    /// How many of those may go on.
    flowing: usize,
    since: Instant,
    moved: u64,
}

/// Runs `carry` on each piece of `missing`, several at a time. The first failure drops the rest.
pub async fn carry_all<T, F: Future<Output = Result<T>>>(
    remote: &Remote,
    missing: &[Range<u64>],
    carry: impl Fn(Remote, Range<u64>, Lane) -> F,
) -> Result<Vec<T>> {
    let (lanes, carry) = (&Lanes::of(remote.link().await?), &carry);
    let carry = |piece| async move {
        // Another login might reach another machine behind the same name, where there is no part.
        let remote = remote.clone().on(&lanes.link);
        carry(remote, piece, lanes.take().await).await
    };
    let at_once = if lanes.link.server.is_fragile() { 1 } else { MOST_LANES };
    // OpenSSH takes some 20 ms to grow each new channel's buffer, so there are no more pieces than it needs.
    let pieces = ranges::pieces(missing, at_once.min(lanes.state.borrow().flowing));
    stream::iter(pieces).map(carry).buffer_unordered(at_once).try_collect().await
}

impl Lanes {
    fn of(link: Arc<Link>) -> Arc<Self> {
        BY_LINK.get(link.id.to_string(), || {
            let (moving, since) = (Vec::new(), Instant::now());
            let flowing = if link.round_trip() < NEAR && is_paced(&link) { 1 } else { MOST_LANES };
            let state = State { taken: 0, moving, tickets: 0, flowing, since, moved: 0 };
            Self { round_trip: link.round_trip(), link, state: watch::Sender::new(state) }
        })
    }

    async fn take(self: &Arc<Self>) -> Lane {
        let mut changes = self.state.subscribe();
        let take = |state: &mut State| {
            let load = self.link.slots.load();
            // One channel for a command, and one to stop it.
            let room = load.limit().saturating_sub(2 + load.holders().count());
            // One more than flows is opened, to be ready when its turn comes.
            let free = state.taken < room.clamp(1, MOST_LANES.min(state.flowing + 1));
            state.taken += usize::from(free);
            free
        };
        while !self.state.send_if_modified(take) {
            let _ = changes.changed().await;
        }
        Lane { lanes: self.clone(), ticket: Mutex::new(None) }
    }

    /// Lets twice as much be in flight as the link has been carrying, so that the rate can still grow.
    fn judge(&self, state: &mut State) -> bool {
        let elapsed = state.since.elapsed();
        if elapsed < PERIOD.max(10 * self.round_trip) || !is_paced(&self.link) {
            return false;
        }
        let in_flight = state.moved as f64 * self.round_trip.as_secs_f64() / elapsed.as_secs_f64();
        // Numbers that divide the pieces evenly.
        let enough = |lanes: &usize| *lanes as f64 * WINDOW >= 2.0 * in_flight;
        state.flowing = [1, 2, 3].into_iter().find(enough).unwrap_or(MOST_LANES);
        (state.since, state.moved) = (Instant::now(), 0);
        true
    }
}

/// Other servers have smaller windows, and need every lane.
fn is_paced(link: &Link) -> bool {
    link.server.is_openssh()
}

/// The right to carry one piece.
pub struct Lane {
    lanes: Arc<Lanes>,
    ticket: Mutex<Option<u64>>,
}

impl Lane {
    /// Counts bytes that have moved, and waits while the link is full without this lane. Only a lane
    /// that has its channel may call this, or it could hold up the one whose channel it waits for.
    pub async fn moved(&self, bytes: u64) {
        let mut ticket = 0;
        self.lanes.state.send_if_modified(|state| {
            ticket = *lock(&self.ticket).get_or_insert_with(|| {
                if state.moving.is_empty() {
                    (state.since, state.moved) = (Instant::now(), 0);
                }
                state.tickets += 1;
                state.moving.push(state.tickets);
                state.tickets
            });
            state.moved += bytes;
            self.lanes.judge(state)
        });
        let flows = |state: &State| state.moving.iter().take(state.flowing).any(|held| *held == ticket);
        let _ = self.lanes.state.subscribe().wait_for(flows).await;
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        let ticket = *lock(&self.ticket);
        self.lanes.state.send_modify(|state| {
            state.taken -= 1;
            state.moving.retain(|held| Some(*held) != ticket);
        });
    }
}
