//! The library: sends requests to the daemon, which it finds or starts.

mod call;
mod connect;
mod gathered;

use std::io::Read;
use std::path::{Path, PathBuf};

pub use call::{Call, Update};
pub(crate) use gathered::Gathered;

use crate::api::links::{DaemonInfo, Status, Stop};
use crate::api::{Caller, Exec, Op, Paths, Result, RunResult};

/// A handle on the user's daemon. It is cheap to clone, and any number of calls may run at once.
#[derive(Clone, Debug)]
pub struct Client {
    paths: Paths,
    binary: PathBuf,
    caller: Caller,
}

impl Client {
    /// Acts for this process. The daemon is started from `TOWLINE_BIN`, or else `towline` on `PATH`.
    pub fn new() -> Result<Self> {
        Ok(Self::with(Paths::from_env()?, Caller::current()))
    }

    /// Acts for `caller`, on the daemon that keeps its files in `paths`.
    pub fn with(paths: Paths, caller: Caller) -> Self {
        Self { paths, binary: caller.var("TOWLINE_BIN").unwrap_or("towline").into(), caller }
    }

    /// Starts the daemon from this `towline` binary.
    #[must_use]
    pub fn binary(mut self, binary: impl Into<PathBuf>) -> Self {
        self.binary = binary.into();
        self
    }

    pub fn binary_path(&self) -> &Path {
        &self.binary
    }

    pub fn paths(&self) -> &Paths {
        &self.paths
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn caller_mut(&mut self) -> &mut Caller {
        &mut self.caller
    }

    /// Makes a request and waits for its reply. Dropping the future cancels it.
    pub async fn call<O: Op>(&self, op: O) -> Result<O::Reply> {
        self.start(op).await?.finish().await
    }

    /// Makes a request, for a caller that wants its output and items as they come.
    pub async fn start<O: Op>(&self, op: O) -> Result<Call<O>> {
        Call::send(self.connect().await?, &self.caller, &op, None).await
    }

    /// The same, with input, which is read on a thread of its own. If reading fails, the call is cancelled.
    pub async fn start_with<O: Op>(&self, op: O, input: impl Read + Send + 'static) -> Result<Call<O>> {
        Call::send(self.connect().await?, &self.caller, &op, Some(Box::new(input))).await
    }

    /// Makes a request only if a daemon is running.
    pub async fn call_if_running<O: Op>(&self, op: O) -> Result<Option<O::Reply>> {
        if self.greet().await?.is_none() {
            return Ok(None);
        }
        self.call(op).await.map(Some)
    }

    /// Runs a command to its end. Every failure is part of the result.
    pub async fn exec(&self, exec: Exec) -> RunResult {
        let target = exec.target.clone();
        Call::collect(self.start(exec).await, &target).await
    }

    /// The running daemon, whatever its version.
    pub async fn daemon_status(&self) -> Result<Option<DaemonInfo>> {
        self.ask_any_version(Status {}).await
    }

    /// Stops the running daemon, and waits until it has gone.
    pub async fn stop_daemon(&self, stop: Stop) -> Result<Option<DaemonInfo>> {
        let stopped = self.ask_any_version(stop).await?;
        if stopped.is_some() {
            self.await_exit().await?;
        }
        Ok(stopped)
    }

    pub(crate) async fn ask_any_version<O: Op>(&self, op: O) -> Result<Option<O::Reply>> {
        let Some(connection) = self.greet().await? else { return Ok(None) };
        Call::send(connection, &self.caller, &op, None).await?.finish().await.map(Some)
    }
}
