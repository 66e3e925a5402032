//! Requests, results and errors: the words that every other module shares. No operation is done here.

mod blob;
mod caller;
mod capture;
pub(crate) mod descriptor;
mod duration;
mod error;
pub mod explain;
pub mod files;
pub mod forwards;
pub mod history;
pub mod hosts;
mod in_use;
pub mod jobs;
pub mod links;
pub(crate) mod loopback;
pub mod mask;
pub mod owners;
pub mod panel;
mod paths;
pub mod prompts;
mod run;
pub mod shells;
pub mod text;
#[doc(hidden)]
pub mod wire;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use blob::Blob;
pub use caller::{Caller, Face};
pub use capture::Capture;
pub use duration::{parse_duration, show_duration};
pub use error::{Code, Error, Result};
pub(crate) use in_use::InUse;
pub use paths::Paths;
pub use run::{Command, Exec, Launch, Outcome, Report, RunId, RunResult, Size, Stream};

/// This build's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A request that the daemon serves.
pub trait Op: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its name on the daemon's socket.
    const NAME: &'static str;
    /// What it ends with.
    type Reply: Serialize + DeserializeOwned + Send + 'static;
    /// What it reports on the way, apart from output.
    type Item: Serialize + DeserializeOwned + Send + 'static;
}

/// Declares a request: `op!(Type, "name" => Reply)` or `op!(Type, "name" => Reply, Item)`.
macro_rules! op {
    ($op:ty, $name:literal => $reply:ty) => {
        $crate::api::op!($op, $name => $reply, ());
    };
    ($op:ty, $name:literal => $reply:ty, $item:ty) => {
        impl $crate::api::Op for $op {
            const NAME: &'static str = $name;
            type Reply = $reply;
            type Item = $item;
        }
    };
}
pub(crate) use op;

/// Locks a mutex. A panic in one request must not take down the others, so poison is ignored.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Does work that would hold up the daemon's one thread. It goes on even if this is dropped.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|cause| Error::new(Code::DaemonFailed, format!("work in the daemon broke off: {cause}")))?
}

/// `length` random letters and digits, fit for markers and tokens.
pub(crate) fn random_word(length: usize) -> String {
    const LETTERS: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes.iter().map(|byte| char::from(LETTERS[usize::from(byte % 32)])).collect()
}
