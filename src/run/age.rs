//! How long a waiting shell can be relied on.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Bounds how long a change that we cannot see goes unnoticed, and stays under usual `TMOUT`s.
const MAX_AGE: Duration = Duration::from_secs(120);

pub(super) struct Age {
    pub since: Instant,
    wall: SystemTime,
}

impl Age {
    pub fn start() -> Self {
        Self { since: Instant::now(), wall: SystemTime::now() }
    }

    pub fn expiry(&self) -> Instant {
        self.since + MAX_AGE
    }

    /// The two clocks part when this machine sleeps, after which the link may be dead.
    pub fn has_expired(&self) -> bool {
        let (age, wall) = (self.since.elapsed(), self.wall.elapsed().unwrap_or_default());
        age >= MAX_AGE || wall > age + Duration::from_secs(2)
    }
}
