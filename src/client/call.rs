//! One request in progress.

use std::io::{self, Read, Write};
use std::marker::PhantomData;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use serde_json::value::to_raw_value;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::Gathered;
use super::connect::Connection;
use crate::api::prompts::PromptChange;
use crate::api::wire::{self, Control, Envelope, Kind};
use crate::api::{Caller, Code, Error, Op, Report, Result, RunId, RunResult, Size, Stream, descriptor, lock};

const INPUT_CHUNK: usize = 128 << 10;

/// What happens during a call.
pub enum Update<O: Op> {
    Output(Stream, Bytes),
    Item(O::Item),
    /// Only for a caller that is [attended](Caller::attended), which answers with
    /// [`AnswerPrompt`](crate::api::prompts::AnswerPrompt).
    Prompt(PromptChange),
    /// Always the last.
    Done(Result<O::Reply>),
}

/// Dropping it cancels the request.
pub struct Call<O> {
    stream: UnixStream,
    buffer: BytesMut,
    input_failure: Arc<Mutex<Option<Error>>>,
    op: PhantomData<fn(O)>,
}

impl<O: Op> Call<O> {
    pub(super) async fn send(
        connection: Connection,
        caller: &Caller,
        op: &O,
        input: Option<Box<dyn Read + Send>>,
    ) -> Result<Self> {
        let Connection { stream, buffer, .. } = connection;
        let unwritable = |cause| Error::invalid(format!("cannot put the request into words: {cause}"));
        let (caller, args) =
            (to_raw_value(caller).map_err(unwritable)?, to_raw_value(op).map_err(unwritable)?);
        let request = wire::encode(Kind::Request, &Envelope { op: O::NAME, caller: &caller, args: &args })?;
        let mut call = Self { stream, buffer, input_failure: Arc::default(), op: PhantomData };
        // A request that was not sent whole is not acted on.
        let sent = call.write(&request, input).await;
        sent.map_err(|cause| Error::new(Code::DaemonFailed, format!("cannot reach the daemon: {cause}")))?;
        Ok(call)
    }

    async fn write(&mut self, request: &[u8], input: Option<Box<dyn Read + Send>>) -> io::Result<()> {
        let Some(input) = input else { return self.stream.write_all(request).await };
        let ((theirs, ours), failure) = (io::pipe()?, self.input_failure.clone());
        let control = std::os::unix::net::UnixStream::from(self.stream.as_fd().try_clone_to_owned()?);
        descriptor::send(&self.stream, request[0], theirs.as_fd()).await?;
        self.stream.write_all(&request[1..]).await?;
        std::thread::spawn(move || match copy_input(input, ours) {
            Ok(true) => send_control(control.as_fd(), &Control::InputEnd),
            Ok(false) => {}
            Err(cause) => {
                *lock(&failure) = Some(Error::io("cannot read the input", cause));
                let _ = control.shutdown(Shutdown::Write);
            }
        });
        Ok(())
    }

    /// The next thing to happen. Cancel-safe.
    pub async fn next(&mut self) -> Update<O> {
        self.read().await.unwrap_or_else(|error| Update::Done(Err(error)))
    }

    async fn read(&mut self) -> Result<Update<O>> {
        let Ok(Some((kind, body))) = wire::read(&mut self.stream, &mut self.buffer).await else {
            return Err(Error::new(Code::LinkLost, "the daemon went away, and its links with it")
                .hint("the next command starts it again"));
        };
        Ok(match kind {
            Kind::Stdout => Update::Output(Stream::Stdout, body),
            Kind::Stderr => Update::Output(Stream::Stderr, body),
            Kind::Item => Update::Item(wire::parse(&body)?),
            Kind::Prompt => Update::Prompt(wire::parse(&body)?),
            _ => Update::Done(
                wire::parse::<Result<O::Reply>>(&body)?
                    .map_err(|error| self.input_failure().unwrap_or(error)),
            ),
        })
    }

    /// Waits for the reply, discarding output and items.
    pub async fn finish(mut self) -> Result<O::Reply> {
        loop {
            if let Update::Done(reply) = self.next().await {
                return reply;
            }
        }
    }
}

impl<O> Call<O> {
    /// Asks the daemon to stop the work. The reply still comes, and says how that went.
    pub fn cancel(&self) {
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Write);
    }

    /// Says that the terminal has a new size.
    pub fn resize(&self, size: Size) {
        send_control(self.stream.as_fd(), &Control::Resize(size));
    }

    /// Why the call was cancelled, if its input could not be read.
    pub fn input_failure(&self) -> Option<Error> {
        lock(&self.input_failure).clone()
    }

    pub(crate) fn socket(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

impl<O: Op<Reply = Report, Item = RunId>> Call<O> {
    /// Follows a run to its end, keeping its output as `--json` does. A request that failed becomes a result too.
    pub async fn collect(call: Result<Self>, target: &str) -> RunResult {
        let mut run = Gathered::new();
        let reply = match call {
            Ok(mut call) => loop {
                if let Some(reply) = run.take(call.next().await) {
                    break reply;
                }
            },
            Err(error) => Err(error),
        };
        run.into_result(reply, target)
    }
}

impl<O> Drop for Call<O> {
    fn drop(&mut self) {
        // The input's thread may hold the socket open for longer.
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Both);
    }
}

/// Controls are few and small, so the socket always has room for a whole one.
fn send_control(socket: BorrowedFd, control: &Control) {
    let _ = rustix::io::write(socket, &wire::encode(Kind::Control, control).unwrap_or_default());
}

/// Whether all of the input was wanted.
fn copy_input(mut input: impl Read, mut pipe: io::PipeWriter) -> io::Result<bool> {
    let (mut chunk, mut copied) = (vec![0; INPUT_CHUNK], 0_usize);
    loop {
        let length = match input.read(&mut chunk) {
            Ok(0) => return Ok(true),
            Ok(length) => length,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => return Err(cause),
        };
        if copied < INPUT_CHUNK && copied + length >= INPUT_CHUNK {
            descriptor::widen(pipe.as_fd());
        }
        copied = copied.saturating_add(length);
        if pipe.write_all(&chunk[..length]).is_err() {
            return Ok(false);
        }
    }
}
