//! Running one of our scripts and reading its answer. The answer is not trusted: every field is
//! bounded, and a script has succeeded only once its status says so.

use std::collections::VecDeque;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::sync::mpsc;

use super::fault::Said;
use super::script::Script;
use super::sum::CHUNK;
use crate::api::files::show_path;
use crate::api::text::{quote, quote_path};
use crate::api::{Blob, Capture, Code, Error, Outcome, Result, Stream, blocking};
use crate::run::{Errand, Input, Process, Remote, Spares, Spec, Work};

const LONGEST_PATH: usize = 4096;
const LONGEST_FIELD: usize = 4 * LONGEST_PATH;
const MOST_LINES: usize = 1000;
const STDERR_KEPT: usize = 8 << 10;

/// A script and its arguments.
pub struct Request {
    script: &'static Script,
    words: Vec<u8>,
    /// What errors are about, by number.
    paths: Vec<Blob>,
    sudo: bool,
    read_only: bool,
    spares: Spares,
}

impl Request {
    pub fn new(script: &'static Script) -> Self {
        Self {
            script,
            words: Vec::new(),
            paths: Vec::new(),
            sudo: false,
            read_only: false,
            spares: Spares::Any,
        }
    }

    /// For a script that changes nothing.
    pub fn reading(script: &'static Script) -> Self {
        Self { read_only: true, ..Self::new(script) }
    }

    /// For one of several scripts that carry a large file. No shell would see a change in its hidden part.
    pub fn bulk(self) -> Self {
        Self { spares: Spares::Leave, read_only: true, ..self }
    }

    pub fn sudo(self, sudo: bool) -> Self {
        Self { sudo, ..self }
    }

    /// Adds a path as a caller writes it, with `~` for the home folder.
    pub fn path(self, path: &[u8]) -> Result<Self> {
        if path.is_empty() || path.contains(&0) || path.len() > LONGEST_PATH {
            return Err(Error::invalid(format!("\"{:.200}\" is not a path", show_path(path))).hint(format!(
                "a path has 1 to {LONGEST_PATH} bytes and no NUL; `.` is the working folder"
            )));
        }
        Ok(self.about(path).word(&quote_path(path)))
    }

    /// Names a path for errors, without passing it.
    pub fn about(mut self, path: &[u8]) -> Self {
        self.paths.push(path.into());
        self
    }

    pub fn bytes(self, argument: &[u8]) -> Self {
        self.word(&quote(argument))
    }

    pub fn arg(self, argument: impl Display) -> Self {
        self.bytes(argument.to_string().as_bytes())
    }

    /// None is an empty argument.
    pub fn optional(self, argument: Option<impl Display>) -> Self {
        self.arg(argument.map_or_default(|argument| argument.to_string()))
    }

    fn word(mut self, word: &[u8]) -> Self {
        self.words.push(b' ');
        self.words.extend_from_slice(word);
        self
    }

    pub fn start(self, remote: &Remote, input: Input) -> Job {
        let call = [self.script.name.as_bytes(), &self.words].concat();
        let mut spec = Spec::new(Work::Errand(Errand { library: &self.script.library, call }));
        (spec.sudo, spec.read_only, spec.spares) = (self.sudo, self.read_only, self.spares);
        spec.name = "a file operation".into();
        if self.paths.iter().any(|path| !matches!(path.first(), Some(b'/' | b'~'))) {
            spec = spec.in_folder(&remote.host, None);
        }
        Job {
            process: remote.start(spec, input),
            target: remote.host.name.clone(),
            paths: self.paths,
            unread: Bytes::new(),
            stderr: Capture::new(STDERR_KEPT),
            outcome: None,
        }
    }

    /// Runs a script that takes no input and prints little.
    pub async fn lines(self, remote: &Remote) -> Result<Vec<String>> {
        self.start(remote, Input::None).lines().await
    }
}

/// A script that is running. Dropping it before its end stops it.
pub struct Job {
    process: Process,
    target: String,
    paths: Vec<Blob>,
    unread: Bytes,
    stderr: Capture,
    outcome: Option<Outcome>,
}

impl Job {
    /// The next of its output, or none once it has succeeded.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        loop {
            if !self.unread.is_empty() {
                return Ok(Some(std::mem::take(&mut self.unread)));
            }
            match &self.outcome {
                Some(Outcome::Exited(0)) => return Ok(None),
                Some(Outcome::Exited(_)) => return Err(self.said().into_error(&self.target, &self.paths)),
                Some(outcome) => return Err(outcome.error().cloned().unwrap_or_else(Error::cancelled)),
                None => {}
            }
            match self.process.next().await {
                Some((Stream::Stdout, bytes)) => self.unread = bytes,
                Some((Stream::Stderr, bytes)) => self.stderr.push(&bytes),
                None => self.outcome = Some(self.process.end().await.outcome),
            }
        }
    }

    /// What comes before the next `end`, or none once the script has succeeded.
    pub async fn field(&mut self, end: u8) -> Result<Option<Vec<u8>>> {
        let mut field = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            let at = memchr::memchr(end, &chunk);
            field.extend_from_slice(&chunk[..at.unwrap_or(chunk.len())]);
            if field.len() > LONGEST_FIELD {
                return Err(self.garbled());
            }
            if let Some(at) = at {
                self.unread = chunk.slice(at + 1..);
                return Ok(Some(field));
            }
        }
        Ok(None)
    }

    /// A line that has to be there.
    pub async fn line(&mut self) -> Result<String> {
        let line = self.field(b'\n').await?.ok_or_else(|| self.garbled())?;
        Ok(String::from_utf8_lossy_owned(line))
    }

    /// The remaining lines, once the script has succeeded.
    pub async fn lines(&mut self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        while let Some(line) = self.field(b'\n').await? {
            if lines.len() == MOST_LINES {
                return Err(self.garbled());
            }
            lines.push(String::from_utf8_lossy_owned(line));
        }
        Ok(lines)
    }

    /// [`Self::lines`], while `feeding` supplies the input. If that fails, the script sees its input
    /// end early, and is left to clean up after itself.
    pub async fn lines_while(&mut self, feeding: impl Future<Output = Result<()>>) -> Result<Vec<String>> {
        let lines = self.lines();
        tokio::pin!(lines);
        tokio::select! {
            biased;
            fed = feeding => { let lines = lines.await; fed.and(lines) }
            // Success needs all of the input, so the feeding has nothing left to do.
            lines = &mut lines => lines,
        }
    }

    /// The remaining output, or none if it is longer than `limit`.
    pub async fn rest(&mut self, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut rest = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if rest.len() + chunk.len() > limit {
                return Ok(None);
            }
            rest.extend_from_slice(&chunk);
        }
        Ok(Some(rest))
    }

    /// Whether it did nothing but what it has reported.
    pub fn has_reported_all(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Exited(0..128) | Outcome::NotStarted(_)))
    }

    /// Fails if a part of a pipeline called `fail`, which the script's status does not show.
    pub fn check_pipelines(&self) -> Result<()> {
        let said = self.said();
        if said.has_fault() { Err(said.into_error(&self.target, &self.paths)) } else { Ok(()) }
    }

    /// Fails if any tool complained.
    pub fn check_silent(&self) -> Result<()> {
        let said = self.said();
        if said.tools.is_empty() { Ok(()) } else { Err(said.into_error(&self.target, &self.paths)) }
    }

    pub fn garbled(&self) -> Error {
        let said = Some(self.said().tools).filter(|said| !said.is_empty()).map(|said| format!(": {said}"));
        let message =
            format!("{} gave an answer that makes no sense{}", self.target, said.unwrap_or_default());
        Error::new(Code::Io, message)
            .hint("files need sh, the usual POSIX tools, and cksum or md5sum on the host")
    }

    fn said(&self) -> Said {
        Said::parse(&self.stderr.clone().into_bytes())
    }
}

/// A script's input, which ends when every clone of the [`Feeder`] has gone.
pub fn feed() -> (Input, Feeder) {
    let (sender, receiver) = mpsc::channel(1);
    (Input::Stream(receiver), Feeder(sender))
}

#[derive(Clone)]
pub struct Feeder(mpsc::Sender<Result<Bytes>>);

impl Feeder {
    /// Whether the script has stopped listening. Its own outcome says why.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    /// Awaits `moved` on each chunk once the script's channel has taken it.
    pub async fn send_file<F: Future<Output = ()>>(
        self,
        file: &Arc<File>,
        range: Range<u64>,
        mut moved: impl FnMut(&[u8]) -> F,
    ) -> Result<()> {
        // Fresh memory for every chunk would cost more in page faults than the copying does.
        let mut sent: VecDeque<Bytes> = VecDeque::new();
        for at in range.clone().step_by(CHUNK) {
            let free =
                if sent.len() > 2 { sent.pop_front().and_then(|old| old.try_into_mut().ok()) } else { None };
            let (file, mut chunk) = (file.clone(), free.unwrap_or_else(|| BytesMut::zeroed(CHUNK)));
            chunk.truncate((range.end - at).min(CHUNK as u64) as usize);
            let reading = blocking(move || match file.read_exact_at(&mut chunk, at) {
                Ok(()) => Ok(chunk.freeze()),
                Err(cause) => Err(Error::io("cannot read the file that is being copied", cause)
                    .hint("copy it again once nothing is writing to it")),
            });
            let chunk = reading.await?;
            if self.0.send(Ok(chunk.clone())).await.is_err() || self.0.reserve().await.is_err() {
                break;
            }
            moved(&chunk).await;
            sent.push_back(chunk);
        }
        Ok(())
    }
}

/// For a thread that may block.
impl io::Write for Feeder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
