//! A run's stdin. What is sent before the command has started is kept, in case it has to start elsewhere.

use std::collections::VecDeque;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::api::Result;

/// As much as a channel's window takes without waiting a round trip.
const SENT_AHEAD: usize = 2 << 20;

pub enum Input {
    None,
    Bytes(Bytes),
    /// Ends when its sender is dropped. An error stops the run, which never sees end of file.
    Stream(mpsc::Receiver<Result<Bytes>>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Gate {
    Shut,
    Ahead,
    Open,
}

pub(super) struct Feed {
    stream: Option<mpsc::Receiver<Result<Bytes>>>,
    unsent: VecDeque<Bytes>,
    sent_ahead: Vec<Bytes>,
    ahead: usize,
    gate: Gate,
    empty: bool,
    failed: bool,
    on_failure: CancellationToken,
}

impl Feed {
    pub fn new(input: Input, on_failure: CancellationToken) -> Self {
        let empty = matches!(input, Input::None);
        let (stream, unsent) = match input {
            Input::None => (None, VecDeque::new()),
            Input::Bytes(bytes) => (None, [bytes].into()),
            Input::Stream(stream) => (Some(stream), VecDeque::new()),
        };
        Self {
            stream,
            unsent,
            sent_ahead: Vec::new(),
            ahead: 0,
            gate: Gate::Shut,
            empty,
            failed: false,
            on_failure,
        }
    }

    /// Gives nothing, not even end of file.
    pub fn shut() -> Self {
        Self::new(Input::None, CancellationToken::new())
    }

    pub fn is_empty(&self) -> bool {
        self.empty
    }

    /// Whether all of it is at hand.
    pub fn is_whole(&self) -> bool {
        self.stream.is_none()
    }

    /// Lets input follow the line, without waiting to hear that the command has started.
    pub fn send_ahead(&mut self) {
        self.gate = Gate::Ahead;
    }

    pub fn started(&mut self) {
        self.gate = Gate::Open;
        self.sent_ahead.clear();
    }

    /// Starts over for another channel.
    pub fn rewind(&mut self) {
        self.sent_ahead.drain(..).rev().for_each(|bytes| self.unsent.push_front(bytes));
        (self.ahead, self.gate) = (0, Gate::Shut);
    }

    /// The next bytes, or none at end of file. Cancel-safe.
    pub async fn next(&mut self) -> Option<Bytes> {
        let far_ahead = self.gate == Gate::Ahead && self.ahead > SENT_AHEAD && self.stream.is_some();
        if self.gate == Gate::Shut || far_ahead || self.failed {
            return std::future::pending().await;
        }
        let bytes = match self.unsent.pop_front() {
            Some(bytes) => bytes,
            None => match self.stream.as_mut()?.recv().await? {
                Ok(bytes) => bytes,
                Err(_) => {
                    self.failed = true;
                    self.on_failure.cancel();
                    return std::future::pending().await;
                }
            },
        };
        if self.gate == Gate::Ahead {
            self.ahead += bytes.len();
            self.sent_ahead.push(bytes.clone());
        }
        Some(bytes)
    }
}
