//! Towline gives a coding agent a remote machine that feels local, over one SSH login.
//!
//! [`Client`] sends the requests in [`api`] to the daemon, which it starts on demand. The other
//! modules are the `towline` binary's own, and change freely.
//!
//! ```no_run
//! use towline::api::{Command, Exec, Outcome};
//!
//! # async fn example() -> towline::Result<()> {
//! let client = towline::Client::new()?;
//! let result = client.exec(Exec::new("dev", Command::argv(["git", "status", "--short"]))).await;
//! match result.report.outcome {
//!     Outcome::Exited(0) => print!("{}", result.stdout),
//!     Outcome::NotStarted(error) => eprintln!("safe to retry: {error}"),
//!     other => eprintln!("{other:?}: {}", result.stderr),
//! }
//! # Ok(())
//! # }
//! ```
//!
//! Every other operation is a request for [`Client::call`]; `examples/library.rs` shows more.

pub mod api;
pub mod client;

#[doc(hidden)]
pub mod cli;

mod daemon;
mod events;
mod explain;
mod files;
mod forwards;
mod history;
mod hosts;
mod jobs;
mod link;
mod mcp;
mod panel;
mod prompts;
mod pty;
mod run;
mod setup;
mod shells;
mod ssh;

/// What the tests in `tests/` call directly. The rest is private, so that dead code is reported.
#[doc(hidden)]
pub mod internals {
    pub use crate::hosts::Hosts;
    pub use crate::pty::Cleaner;
    pub use crate::run::frame;
    pub use crate::ssh::mux;
}

pub use api::{Error, Result};
pub use client::Client;
