//! A channel with a frame on it: writes what is queued, reads both streams, and reports what happens.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use super::clerk::Clerk;
use super::feed::Feed;
use super::frame::{Mark, Marker, Piece, Scanner};
use crate::api::{Capture, Stream, descriptor};
use crate::link::{Channel, Link};

/// Reads begin small, since most output is, and grow while they come back full.
const READ_SIZES: (usize, usize) = (2 << 10, 128 << 10);
const NOISE_KEPT: usize = 8 << 10;
/// A terminal has no lasting end of file, only a key that says it once.
const END_OF_FILE_KEY: (&[u8], Duration) = (b"\x04", Duration::from_millis(250));

pub(super) enum Step {
    Output(Stream, Bytes),
    Mark(Mark),
    /// A stream ended, a status arrived or the channel closed.
    Changed,
}

struct Reader {
    scanner: Scanner,
    buffer: Vec<u8>,
    size: usize,
    open: bool,
}

impl Reader {
    fn new(marker: &Marker) -> Self {
        Self { scanner: Scanner::new(marker), buffer: Vec::new(), size: READ_SIZES.0, open: true }
    }

    /// The next bytes, or none at end of file. Cancel-safe.
    async fn read(&mut self, pipe: &mut pipe::Receiver) -> Option<Bytes> {
        self.buffer.reserve_exact(self.size);
        let length = pipe.read_buf(&mut self.buffer).await.ok().filter(|length| *length > 0)?;
        if length <= self.size / 4 {
            // Those who keep the bytes should not keep a mostly empty buffer too.
            let bytes = Bytes::copy_from_slice(&self.buffer);
            self.buffer.clear();
            return Some(bytes);
        }
        if length == self.size && self.size < READ_SIZES.1 {
            self.size *= 4;
            if self.size == READ_SIZES.1 {
                descriptor::widen(pipe.as_fd());
            }
        }
        Some(std::mem::take(&mut self.buffer).into())
    }
}

pub(super) struct Flight {
    pub channel: Channel,
    pub marker: Marker,
    /// The wrapper's process id, from its hello.
    pub pid: Option<u32>,
    /// Set if the shell stays on after the end markers.
    pub clerk: Option<Clerk>,
    /// What came before the start markers.
    noise: Capture,
    terminal: bool,
    readers: [Reader; 2],
    steps: VecDeque<Step>,
    /// What came on stderr ahead of the hello, which was written first but may be read later.
    overtaking: Option<Vec<Step>>,
    outbox: VecDeque<Bytes>,
    queued: usize,
    written: usize,
    /// A clerk has been given all of its errand's input.
    sated: bool,
    next_end_of_file: Option<Instant>,
}

impl Flight {
    pub fn new(channel: Channel, marker: Marker, terminal: bool) -> Self {
        Self {
            channel,
            readers: [Reader::new(&marker), Reader::new(&marker)],
            marker,
            pid: None,
            clerk: None,
            noise: Capture::new(NOISE_KEPT),
            terminal,
            steps: VecDeque::new(),
            overtaking: Some(Vec::new()),
            outbox: VecDeque::new(),
            queued: 0,
            written: 0,
            sated: false,
            next_end_of_file: None,
        }
    }

    /// The same clerk, ready for its next errand.
    pub fn for_next_errand(self) -> Self {
        let Self { mut channel, marker, pid, mut clerk, .. } = self;
        channel.control.claim = None;
        clerk.iter_mut().for_each(|clerk| clerk.errands += 1);
        Self { pid, clerk, overtaking: None, ..Self::new(channel, marker, false) }
    }

    pub fn link(&self) -> &Arc<Link> {
        &self.channel.control.link
    }

    /// Takes everything as output.
    pub fn unframe(&mut self) {
        self.readers.iter_mut().for_each(|reader| reader.scanner.start());
        self.overtaking = None;
    }

    /// Queues bytes of our own, ahead of the command's input.
    pub fn send(&mut self, bytes: impl Into<Bytes>) {
        let bytes = bytes.into();
        self.queued += bytes.len();
        self.outbox.push_back(bytes);
    }

    /// Whether all that was queued has left this process. If not, it has not arrived.
    pub fn delivered(&self) -> bool {
        self.written >= self.queued
    }

    pub fn noise(&self) -> Vec<u8> {
        self.noise.clone().into_bytes()
    }

    pub fn forget_noise(&mut self) {
        self.noise = Capture::new(NOISE_KEPT);
    }

    pub fn stdout_ended(&self) -> bool {
        !self.readers[0].open
    }

    /// Whether some of the command's own output may be still to come.
    pub fn lacks_end(&self) -> bool {
        self.readers.iter().any(|reader| reader.scanner.lacks_end())
    }

    pub fn status(&mut self) -> Option<u8> {
        self.channel.control.session().status()
    }

    /// Whether nothing more can come.
    pub fn is_over(&mut self) -> bool {
        self.steps.is_empty()
            && self.readers.iter().all(|reader| !reader.open)
            && self.channel.control.session().is_closed()
    }

    /// Whether a shell that is not being read has gone.
    pub fn has_hung_up(&self) -> bool {
        let mut stdout = [PollFd::new(&self.channel.stdout, PollFlags::IN)];
        rustix::event::poll(&mut stdout, Some(&Timespec::default())).is_err()
            || stdout[0].revents().contains(PollFlags::HUP)
    }

    /// Reads what stderr holds now. The master ends stdout only after it has written all of stderr,
    /// which may be later than the end markers if a process substitution carried it.
    pub fn drain_stderr(&mut self) {
        let mut chunk = [0; READ_SIZES.0];
        while let Ok(length @ 1..) = rustix::io::read(&self.channel.stderr, &mut chunk) {
            self.scan(Stream::Stderr, Some(Bytes::copy_from_slice(&chunk[..length])));
        }
    }

    /// What has been read and not yet reported, without waiting.
    pub fn queued_step(&mut self) -> Option<Step> {
        self.steps.pop_front()
    }

    /// The next thing to happen, or none once the channel is over. Cancel-safe.
    pub async fn step(&mut self, feed: &mut Feed) -> Option<Step> {
        loop {
            if let Some(step) = self.steps.pop_front() {
                return Some(step);
            }
            if self.is_over() {
                return None;
            }
            let Channel { stdin, stdout, stderr, control } = &mut self.channel;
            let (session, [out, err]) = (control.session(), &mut self.readers);
            let wants_input = stdin.is_some() && self.outbox.is_empty() && !self.sated;
            let next_key = self.next_end_of_file;
            let held = self.overtaking.as_ref().is_some_and(|steps| !steps.is_empty());
            let input = async {
                if let Some(when) = next_key {
                    tokio::time::sleep_until(when).await;
                }
                feed.next().await
            };
            tokio::select! {
                Some(wrote) = async { Some(stdin.as_mut()?.write(self.outbox.front()?).await) } => self.wrote(wrote),
                bytes = input, if wants_input => self.fed(bytes),
                bytes = out.read(stdout), if out.open => self.scan(Stream::Stdout, bytes),
                bytes = err.read(stderr), if err.open && !held => self.scan(Stream::Stderr, bytes),
                () = session.changed(), if !session.is_closed() => return Some(Step::Changed),
            }
        }
    }

    fn wrote(&mut self, wrote: io::Result<usize>) {
        let (Ok(length), Some(front)) = (wrote, self.outbox.front_mut()) else {
            // The command has stopped reading, which is its right.
            self.channel.stdin = None;
            return self.outbox.clear();
        };
        front.advance(length);
        if front.is_empty() {
            self.outbox.pop_front();
        }
        let bulk = |written| written > READ_SIZES.1 / 2;
        if bulk(self.written) {
            // The pipe empties only as the server widens the window.
            self.link().heard();
        } else if let Some(stdin) = self.channel.stdin.as_ref().filter(|_| bulk(self.written + length + 1)) {
            descriptor::widen(stdin.as_fd());
        }
        self.written += length;
    }

    fn fed(&mut self, bytes: Option<Bytes>) {
        match bytes {
            Some(bytes) if bytes.is_empty() => {}
            Some(bytes) => self.outbox.push_back(bytes),
            None if self.terminal => {
                self.outbox.push_back(END_OF_FILE_KEY.0.into());
                self.next_end_of_file = Some(Instant::now() + END_OF_FILE_KEY.1);
            }
            None if self.clerk.is_some() => self.sated = true,
            None => self.channel.stdin = None,
        }
    }

    fn scan(&mut self, stream: Stream, bytes: Option<Bytes>) {
        let reader = &mut self.readers[stream as usize];
        let mut emit = |piece| {
            let step = match piece {
                Piece::Noise(bytes) => return self.noise.push(&bytes),
                Piece::Output(bytes) => Step::Output(stream, bytes),
                Piece::Mark(mark) => Step::Mark(mark),
            };
            let is_hello = matches!(step, Step::Mark(Mark::Hello(_)));
            match &mut self.overtaking {
                Some(held) if stream == Stream::Stderr && !is_hello => held.push(step),
                _ => {
                    self.steps.extend([step].into_iter().chain(self.overtaking.take().into_iter().flatten()))
                }
            }
        };
        match bytes {
            Some(bytes) => {
                reader.scanner.push(bytes, &mut emit);
                self.link().heard();
            }
            None => {
                reader.scanner.finish(&mut emit);
                reader.open = false;
                if stream == Stream::Stdout {
                    self.steps.extend(self.overtaking.take().into_iter().flatten());
                }
                self.steps.push_back(Step::Changed);
            }
        }
    }
}
