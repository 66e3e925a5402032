//! Sharing a link's channels under a limit that the server never states.
//!
//! Work first gets a [`Claim`], in order of arrival, and claims leave one channel over for stopping
//! runs. A [`Slot`] is a channel itself, held from the request until the channel has closed. Spare
//! shells have slots but no claims, and give way when [`Load::wanted`] says so.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, oneshot, watch};
use tokio::time::Instant;

use crate::api::{Code, Error, Result};

/// Our own limit, for servers that refuse nothing.
pub const MAX_CHANNELS: usize = 64;
/// Each holds a connection to the daemon, whose descriptors must not run out.
const MAX_QUEUED: usize = 1000;
/// How long a limit learned from a refusal is believed.
const BELIEVED_FOR: Duration = Duration::from_secs(30);
/// A server may still count a channel for this long after we saw it close.
const CLOSE_LAG: Duration = Duration::from_millis(20);

/// What a link is carrying.
#[derive(Debug, Default)]
pub struct Load {
    /// Claims that will end by themselves.
    pub runs: usize,
    /// Claims that may be held for ever, by what holds them.
    lasting: BTreeMap<u64, String>,
    /// How many claims and pins there have ever been.
    uses: u64,
    /// Slots, whatever their state.
    pub channels: usize,
    confirmed: usize,
    /// The most channels that the server has had open for us at once.
    most_seen: usize,
    /// Slots that another process opens, at a time that we do not see.
    lent: usize,
    pub closing: usize,
    /// Claims that are waiting for a slot.
    pub wanted: usize,
    /// Work that is waiting for a claim.
    queued: usize,
    /// Reasons to stay open that need no channel.
    pins: usize,
    learned: Option<(usize, Instant)>,
    /// When the latest channels closed, oldest first.
    closes: VecDeque<Instant>,
}

impl Load {
    pub fn limit(&self) -> usize {
        self.learned
            .filter(|(_, when)| when.elapsed() < BELIEVED_FOR)
            .map_or(MAX_CHANNELS, |(limit, _)| limit)
    }

    /// The limit that a refusal last showed, however long ago.
    pub fn last_limit(&self) -> Option<usize> {
        self.learned.map(|(limit, _)| limit)
    }

    /// How many channels spares may fill the link up to. They must not race another process for an unproven one.
    pub fn limit_for_spares(&self) -> usize {
        if self.lent > 0 { self.limit().min(self.most_seen) } else { self.limit() }
    }

    pub fn claims(&self) -> usize {
        self.runs + self.lasting.len()
    }

    pub fn holders(&self) -> impl Iterator<Item = &str> {
        self.lasting.values().map(String::as_str)
    }

    pub fn uses(&self) -> u64 {
        self.uses
    }

    pub fn is_idle(&self) -> bool {
        self.claims() == 0 && self.pins == 0
    }

    /// A refusal amid many openings and closings can show too low a limit. Before work is turned away
    /// for that, the most that were open at once gets another try, but only one.
    fn doubt_limit(&mut self, lasting: bool) {
        if let Some((limit, _)) = &mut self.learned {
            *limit = self.most_seen.max(*limit);
        }
        // Work that is refused all the same has not used the try up.
        if self.admits(lasting) {
            self.most_seen = self.confirmed - self.lent;
        }
    }

    /// With no run to stop, a run may have the last channel too. Lasting work never takes it from commands.
    fn admits(&self, lasting: bool) -> bool {
        let (claims, limit) = (self.claims(), self.limit());
        claims + 1 < limit || claims == 0 || (!lasting && self.runs == 0 && claims < limit)
    }
}

#[derive(Clone, Debug)]
pub struct Slots {
    load: watch::Sender<Load>,
    queue: Arc<Mutex<()>>,
    /// See [`Slot::go_alone`].
    alone: Arc<Semaphore>,
}

impl Default for Slots {
    fn default() -> Self {
        Self { load: watch::Sender::default(), queue: Arc::default(), alone: Arc::new(Semaphore::new(1)) }
    }
}

impl Slots {
    pub fn load(&self) -> watch::Ref<'_, Load> {
        self.load.borrow()
    }

    pub fn watch(&self) -> watch::Receiver<Load> {
        self.load.subscribe()
    }

    /// Waits for a turn. `holder` names work that may last for ever.
    pub async fn claim(&self, target: &str, holder: Option<&str>) -> Result<Claim> {
        if self.load().queued >= MAX_QUEUED {
            return Err(Error::new(
                Code::Busy,
                format!("{MAX_QUEUED} runs are already waiting for {target}"),
            )
            .hint("start fewer at once"));
        }
        let _queued = self.count(|load| &mut load.queued);
        let _turn = self.queue.lock().await;
        self.until(|load| load.admits(holder.is_some()) || load.runs == 0).await;
        if !self.load().admits(holder.is_some()) {
            self.load.send_modify(|load| load.doubt_limit(holder.is_some()));
        }
        if !self.load().admits(holder.is_some()) {
            let holders = self.load().holders().collect::<Vec<_>>().join(", ");
            return Err(Error::new(
                Code::Busy,
                format!("every channel that {target} allows is held, by: {holders}"),
            )
            .hint("end one of them, or raise MaxSessions on the server"));
        }
        self.load.send_modify(|load| {
            load.runs += 1;
            load.uses += 1;
        });
        let mut claim = Claim { slots: self.clone(), holder: None };
        if let Some(holder) = holder {
            claim.last(holder);
        }
        Ok(claim)
    }

    /// Waits for a channel to be free, while spares give way.
    pub async fn slot(&self) -> Slot {
        if let Some(slot) = self.free_slot() {
            return slot;
        }
        let _wanting = self.count(|load| &mut load.wanted);
        loop {
            self.until(|load| load.channels < load.limit()).await;
            if let Some(slot) = self.free_slot() {
                return slot;
            }
        }
    }

    pub fn free_slot(&self) -> Option<Slot> {
        let took = self.load.send_if_modified(|load| {
            let free = load.channels < load.limit();
            load.channels += usize::from(free);
            free
        });
        took.then(|| Slot { slots: self.clone(), confirmed: false, lent: false, alone: None, closing: false })
    }

    /// Keeps the link from closing for idleness.
    pub fn pin(&self) -> Pin {
        self.count(|load| &mut load.pins)
    }

    fn count(&self, field: fn(&mut Load) -> &mut usize) -> Pin {
        self.load.send_modify(|load| {
            *field(load) += 1;
            load.uses += 1;
        });
        Pin { slots: self.clone(), field }
    }

    async fn until(&self, holds: impl Fn(&Load) -> bool) {
        let mut load = self.watch();
        // A learned limit lapses without any change being announced.
        while !holds(&load.borrow_and_update()) {
            let _ = tokio::time::timeout(Duration::from_secs(2), load.changed()).await;
        }
    }
}

/// Counts for as long as it is held.
#[derive(Debug)]
pub struct Pin {
    slots: Slots,
    field: fn(&mut Load) -> &mut usize,
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.slots.load.send_modify(|load| *(self.field)(load) -= 1);
    }
}

/// The right to one channel.
#[derive(Debug)]
pub struct Claim {
    slots: Slots,
    holder: Option<u64>,
}

impl Claim {
    /// Says that this work may go on for ever, so nobody should queue behind it.
    pub fn last(&mut self, holder: &str) {
        self.slots.load.send_modify(|load| {
            let key = *self.holder.get_or_insert_with(|| {
                load.runs -= 1;
                load.uses += 1;
                load.uses
            });
            load.lasting.insert(key, holder.into());
        });
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.slots.load.send_modify(|load| match self.holder {
            Some(key) => drop(load.lasting.remove(&key)),
            None => load.runs -= 1,
        });
    }
}

/// One channel, as the server counts them.
#[derive(Debug)]
pub struct Slot {
    slots: Slots,
    confirmed: bool,
    lent: bool,
    alone: Option<oneshot::Sender<()>>,
    closing: bool,
}

impl Slot {
    /// Waits until every other slot that did this has closed or has been open for `head_start`.
    pub(super) async fn go_alone(&mut self, head_start: Duration) {
        self.alone = Some(super::gate::pass(self.slots.alone.clone(), head_start).await);
    }

    pub fn confirm(&mut self) {
        self.confirmed = true;
        self.slots.load.send_modify(|load| {
            load.confirmed += 1;
            load.most_seen = load.most_seen.max(load.confirmed - load.lent);
            if let Some((limit, _)) = &mut load.learned {
                *limit = load.confirmed.max(*limit);
            }
        });
    }

    pub fn lend(&mut self) {
        (self.confirmed, self.lent) = (true, true);
        self.slots.load.send_modify(|load| (load.confirmed, load.lent) = (load.confirmed + 1, load.lent + 1));
    }

    /// Learns the limit from a refusal that took `round_trip` to arrive.
    pub fn refused(&self, round_trip: Duration) {
        self.slots.load.send_modify(|load| {
            // The server may still have counted each channel that has closed since. Leaving several
            // of those out would make commands queue beside free channels.
            let raced = load.closes.iter().filter(|when| when.elapsed() < round_trip + CLOSE_LAG).count();
            let at_least = load.confirmed + raced.min(1);
            let limit = (load.confirmed + raced).min(load.most_seen).max(at_least);
            load.learned = Some((limit.max(1), Instant::now()));
        });
    }

    pub fn begin_closing(&mut self) {
        self.closing = true;
        self.slots.load.send_modify(|load| load.closing += 1);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.slots.load.send_modify(|load| {
            load.channels -= 1;
            load.lent -= usize::from(self.lent);
            load.closing -= usize::from(self.closing);
            if self.confirmed {
                load.confirmed -= 1;
                load.closes.push_back(Instant::now());
                if load.closes.len() > MAX_CHANNELS {
                    load.closes.pop_front();
                }
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_queue_refuses_at_once() {
        let slots = Slots::default();
        let mut claims: Vec<_> = (1..MAX_CHANNELS + MAX_QUEUED)
            .map(|_| Box::pin(tokio::task::unconstrained(slots.claim("dev", None))))
            .collect();
        let held: Vec<_> = claims.iter_mut().filter_map(|claim| claim.now_or_never()).collect();

        assert_eq!(held.len(), MAX_CHANNELS - 1);
        assert_eq!(slots.claim("dev", None).await.unwrap_err().code, Code::Busy);
    }

    #[tokio::test]
    async fn a_limit_below_what_was_open_is_tried_once_more_before_work_is_refused() {
        for holder in [None, Some("another shell")] {
            let slots = Slots::default();
            let open = || {
                let mut slot = slots.free_slot().unwrap();
                slot.confirm();
                slot
            };
            let refuse = || {
                slots.load.send_modify(|load| load.closes.clear());
                slots.free_slot().unwrap().refused(Duration::ZERO);
            };
            let _shell = (slots.claim("dev", Some("a shell")).await.unwrap(), open());
            drop([open(), open()]);

            refuse();
            assert!(slots.claim("dev", holder).await.is_ok(), "{holder:?}");
            refuse();
            assert_eq!(slots.claim("dev", holder).await.unwrap_err().code, Code::Busy);
        }
    }
}
