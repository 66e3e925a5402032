//! The test harness: throwaway SSH hosts, and ways to drive the real binary against them.
//!
//! ```ignore
//! let host = TestHost::builder().shell(Shell::Zsh).rc("echo noise").start();
//! host.write("notes.txt", "hello\n");
//!
//! assert_eq!(host.exec_json(["cat", "notes.txt"])["stdout"], "hello\n");
//! assert_eq!(host.logins(), 1);
//! ```
//!
//! Everything listens on loopback and lives in temporary folders. Dropping a [`TestHost`] ends
//! every process that it caused. Every wait has a deadline, and a failure panics with what was seen.

mod account;
mod builder;
mod command;
mod gateway;
mod host;
mod json;
mod local;
mod mounts;
mod net;
mod process;
mod relay;
mod remote;
mod server;
mod sudo;
mod terminal;
mod wait;

pub use builder::{HostBuilder, Server, Shell, Sudo};
pub use command::{Drive, Finished, Running};
pub use gateway::{Audit, Gateway, Rules};
pub use host::{Args, TestHost};
pub use json::{assert_error, assert_fields};
pub use local::towline_binary;
pub use net::{ClosedPort, Listener};
pub use process::{Process, is_alive, program, send_signal};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use terminal::Terminal;
pub use wait::{PATIENCE, eventually, wait_for, wait_until};
