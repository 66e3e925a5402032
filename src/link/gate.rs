//! Keeps many logins at once from being dropped. By default sshd begins to refuse connections once ten
//! have yet to log in, which `each` would reach through one jump host.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

use crate::api::InUse;
use crate::ssh::Resolved;

const AT_ONCE: usize = 8;
/// A login that takes longer gives up its place, so that dead hosts behind a jump host block no others.
const LONGEST_STAY: Duration = Duration::from_secs(2);

/// One for each server that is dialled directly.
#[derive(Default)]
pub(super) struct Gates(InUse<Semaphore>);

impl Gates {
    /// Waits for a place, which is given up when the result is dropped.
    pub async fn pass(&self, host: &Resolved) -> oneshot::Sender<()> {
        let server = match host.get("proxyjump").and_then(|jumps| jumps.split(',').next()) {
            Some(first) => first.into(),
            None => format!("{}:{}", host.hostname, host.port),
        };
        pass(self.0.get(server, || Semaphore::new(AT_ONCE)), LONGEST_STAY).await
    }
}

/// Takes a place at `gate` until the result is dropped, or for `longest_stay`.
pub(super) async fn pass(gate: Arc<Semaphore>, longest_stay: Duration) -> oneshot::Sender<()> {
    hold(gate.acquire_owned().await, longest_stay)
}

/// Keeps `place` until the result is dropped, or for `longest_stay`.
pub fn hold(place: impl Send + 'static, longest_stay: Duration) -> oneshot::Sender<()> {
    let (passing, passed) = oneshot::channel();
    tokio::spawn(async move {
        let _ = tokio::time::timeout(longest_stay, passed).await;
        drop(place);
    });
    passing
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn hosts_behind_one_jump_host_queue_and_others_do_not() {
        let gates = Gates::default();
        let behind = |port| Resolved {
            port,
            options: vec![("proxyjump".into(), "gate".into())],
            ..Resolved::default()
        };
        let passing: Vec<_> =
            (0..=AT_ONCE as u16).map(|port| gates.pass(&behind(port)).now_or_never()).collect();

        assert_eq!(passing.iter().position(Option::is_none), Some(AT_ONCE));
        assert!(gates.pass(&Resolved::default()).now_or_never().is_some());
        gates.pass(&behind(99)).await;
    }
}
