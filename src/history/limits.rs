//! How much is kept. It follows `config.toml`, but an accident in saving that file must not erase runs.

use std::time::{Duration, Instant};

use crate::hosts::{HistoryLimits, Hosts};

/// How long a lower limit has to stand before runs go for it. An editor may empty the file on its way to
/// saving it, or save half a number.
const SETTLING: Duration = Duration::from_secs(5);

/// What the config says now. One that does not parse removes nothing.
pub fn configured(hosts: &Hosts) -> HistoryLimits {
    let all = HistoryLimits { max_total: u64::MAX, max_age: Duration::MAX, ..HistoryLimits::default() };
    hosts.settings().map_or(all, |settings| settings.history)
}

/// The limits by which old runs are removed.
pub struct Pruning {
    settled: HistoryLimits,
    latest: HistoryLimits,
    since: Instant,
}

impl Pruning {
    pub fn new(limits: HistoryLimits) -> Self {
        Self { settled: limits, latest: limits, since: Instant::now() }
    }

    /// Takes what the config says at `now`, and gives the limits in force.
    pub fn follow(&mut self, limits: HistoryLimits, now: Instant) -> HistoryLimits {
        if limits != self.latest {
            (self.latest, self.since) = (limits, now);
        }
        let HistoryLimits { max_total, max_age, .. } =
            if now.duration_since(self.since) < SETTLING { self.settled } else { limits };
        self.settled = HistoryLimits {
            max_total: limits.max_total.max(max_total),
            max_age: limits.max_age.max(max_age),
            ..limits
        };
        self.settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_limit_holds_at_once_and_a_lower_one_when_it_has_stood() {
        let usual = HistoryLimits::default();
        let high = HistoryLimits { max_total: 9 * usual.max_total, max_age: 9 * usual.max_age, ..usual };
        let (mut pruning, start) = (Pruning::new(usual), Instant::now());

        for (step, configured, in_force) in
            [(0, high, high), (1, usual, high), (2, high, high), (3, usual, high), (4, usual, usual)]
        {
            assert_eq!(pruning.follow(configured, start + step * SETTLING), in_force, "step {step}");
        }
    }
}
