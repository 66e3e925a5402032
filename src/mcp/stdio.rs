//! The transport: one JSON message a line.
//!
//! rmcp's own passes over a line that it cannot parse, such as one with half of a surrogate pair, which
//! leaves the client waiting for ever. Here each such request is answered, and none ends the server.

use std::io::{self, BufRead, BufReader, Read};

use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

const LONGEST_LINE: u64 = 32 << 20;

/// A message, or the answer to a line that was none.
type Incoming = Result<ClientJsonRpcMessage, ServerJsonRpcMessage>;

pub struct Stdio {
    incoming: mpsc::UnboundedReceiver<Incoming>,
    write: fn(&[u8]),
    /// Cancelled when the input has ended.
    pub(super) ended: CancellationToken,
    /// Until we have asked something, any response is a stray one, on which rmcp would give up.
    has_asked: bool,
}

impl Stdio {
    /// Reads `input` on a thread of its own. `write` is given whole lines.
    pub fn new(input: impl Read + Send + 'static, write: fn(&[u8])) -> Self {
        let (messages, incoming) = mpsc::unbounded_channel();
        let ended = CancellationToken::new();
        let reading = ended.clone().drop_guard();
        std::thread::spawn(move || {
            let _reading = reading;
            read_all(BufReader::with_capacity(64 << 10, input), &messages)
        });
        Self { incoming, write, ended, has_asked: false }
    }

    fn write(&self, message: &ServerJsonRpcMessage) {
        let mut line = serde_json::to_vec(message).unwrap_or_default();
        line.push(b'\n');
        (self.write)(&line);
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = !;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = Result<(), !>> + Send + 'static {
        self.has_asked |= matches!(message, JsonRpcMessage::Request(_));
        self.write(&message);
        std::future::ready(Ok(()))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.incoming.recv().await? {
                Ok(JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)) if !self.has_asked => {}
                Ok(message) => return Some(message),
                Err(refusal) => self.write(&refusal),
            }
        }
    }

    async fn close(&mut self) -> Result<(), !> {
        Ok(())
    }
}

fn read_all(mut input: impl BufRead, messages: &mpsc::UnboundedSender<Incoming>) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        let length = (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut line)?;
        let incoming = match length as u64 {
            0 => return Ok(()),
            LONGEST_LINE if !line.ends_with(b"\n") => {
                let why =
                    format!("a message holds at most {} MiB; remote_copy moves more", LONGEST_LINE >> 20);
                let mut whole = BufReader::new(line.chain(RestOfLine(Some(&mut input))));
                let refusal = refuse(&mut whole, ErrorData::invalid_request(why, None));
                io::copy(&mut whole, &mut io::sink())?;
                refusal.map(Err)
            }
            _ if line.trim_ascii().is_empty() => None,
            _ => parse(&line),
        };
        if incoming.is_some_and(|incoming| messages.send(incoming).is_err()) {
            return Ok(());
        }
    }
}

fn parse(line: &[u8]) -> Option<Incoming> {
    let error = match serde_json::from_slice(line) {
        Ok(message) => return Some(Ok(message)),
        Err(cause) if cause.is_data() => {
            ErrorData::invalid_request("this is not a JSON-RPC message of MCP", None)
        }
        Err(cause) => ErrorData::parse_error(format!("cannot read the message: {cause}"), None),
    };
    refuse(line, error).map(Err)
}

/// The answer to a bad line, under its id if that can be made out. Only requests are answered.
fn refuse(line: impl Read, error: ErrorData) -> Option<ServerJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Outline {
        id: Option<RequestId>,
        method: Option<IgnoredAny>,
    }
    match serde_json::from_reader(line) {
        Ok(Outline { id: None, method: Some(_) }) => None,
        Ok(Outline { id, method }) => Some(JsonRpcMessage::error(error, id.filter(|_| method.is_some()))),
        Err(_) => Some(JsonRpcMessage::error(error, None)),
    }
}

/// Reads up to the next line end and no further.
struct RestOfLine<R>(Option<R>);

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(input) = &mut self.0 else { return Ok(0) };
        let mut part = Vec::new();
        let length = input.take(buffer.len() as u64).read_until(b'\n', &mut part)?;
        buffer[..length].copy_from_slice(&part);
        self.0.take_if(|_| part.ends_with(b"\n"));
        Ok(length)
    }
}
