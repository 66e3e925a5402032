//! Has our tmux clients come and go in turn.
//!
//! If a session starts or ends, or a client leaves, while a control client is still introducing itself,
//! tmux (3.3a and 3.5a, at least) crashes and takes every shell with it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::sync::{RwLock, oneshot};

use crate::api::InUse;
use crate::link::{Link, hold};

/// One that is slower than this is far enough ahead of the next. Round trips come on top.
const ENTERING: Duration = Duration::from_secs(1);
const LEAVING: Duration = Duration::from_millis(30);

static BY_ACCOUNT: LazyLock<InUse<RwLock<()>>> = LazyLock::new(InUse::default);

fn door(link: &Link) -> Arc<RwLock<()>> {
    let login = &link.host.resolved;
    BY_ACCOUNT.get(format!("{}@{}:{}", login.user, login.hostname, login.port), RwLock::default)
}

/// Waits for a turn to attach, which ends when the result is dropped.
pub async fn enter(link: &Link) -> oneshot::Sender<()> {
    hold(door(link).write_owned().await, ENTERING + 3 * link.round_trip())
}

/// Waits until nobody is attaching, and keeps it so for long enough to end a session or to detach.
pub async fn leave(link: &Link) {
    let (turn, takes) = (door(link).read_owned().await, LEAVING + link.round_trip());
    tokio::spawn(async move {
        tokio::time::sleep(takes).await;
        drop(turn);
    });
}
