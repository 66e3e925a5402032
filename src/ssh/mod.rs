//! OpenSSH: its configuration, its master process and its multiplexing protocol.

mod diagnose;
mod master;
pub mod mux;
pub mod resolve;
mod session;

pub use diagnose::{cannot_run_ssh, classify_prompt, exec_was_refused};
pub use master::{Master, MasterOptions, Progress, version};
pub use resolve::Resolved;
pub use session::{Opening, Session, SessionRequest, Streams};
