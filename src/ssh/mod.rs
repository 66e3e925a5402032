//! OpenSSH: its configuration, its master process and its multiplexing protocol.

mod diagnose;
mod master;
pub mod mux;
pub mod resolve;
mod session;

pub use diagnose::{classify_prompt, exec_was_refused};
pub use master::{Master, MasterOptions, Progress, cannot_run_ssh, version};
pub use resolve::Resolved;
pub use session::{Opening, Session, SessionRequest, Streams};
