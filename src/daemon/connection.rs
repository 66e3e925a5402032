//! One connection to the daemon: its request, its input, and the frames that go back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf, pipe};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::call::{Call, Frame};
use super::{Daemon, Routes};
use crate::api::history::Watch;
use crate::api::links::{Status, Stop};
use crate::api::owners::HoldOwner;
use crate::api::prompts::{AttendPrompts, PromptChange};
use crate::api::shells::FollowShell;
use crate::api::wire::{self, Control, Envelope, Kind, Peer};
use crate::api::{Caller, Error, Op, Result, Size, descriptor};
use crate::run::Input;

const INPUT_CHUNK: usize = 128 << 10;
/// Requests that are no work of their own, however long they stay.
const ONLOOKERS: [&str; 6] =
    [Status::NAME, Stop::NAME, HoldOwner::NAME, AttendPrompts::NAME, Watch::NAME, FollowShell::NAME];

pub(super) async fn serve(daemon: Arc<Daemon>, routes: Arc<Routes>, mut stream: UnixStream) {
    // A client that is not greeted goes on to the next daemon.
    if daemon.stopping.is_cancelled() {
        return;
    }
    let (_call, request_in_progress) = (daemon.calls.enter(""), daemon.requests.enter(""));
    if !stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw()) {
        return;
    }
    let mut buffer = BytesMut::new();
    let Ok(Some((request, input))) = greet(&mut stream, &mut buffer).await else { return };
    let (reader, writer) = stream.split();
    let (cancel, input_complete) = (daemon.stopping.child_token(), CancellationToken::new());
    let ((frames, outgoing), (desk, prompts)) = (mpsc::channel(2), mpsc::unbounded_channel());
    let (resize, sizes) = watch::channel(Size::default());
    let handled = async {
        let envelope: Envelope = wire::parse(&request)?;
        let _counted = (!ONLOOKERS.contains(&envelope.op)).then_some(request_in_progress);
        let caller: Caller = wire::parse(envelope.caller.get().as_bytes())?;
        let input =
            input.map_or(Input::None, |pipe| read_input(pipe, input_complete.clone(), cancel.clone()));
        let desk = caller.attended.then_some(desk);
        let call = Call::new(
            daemon.clone(),
            Arc::new(caller),
            cancel.clone(),
            sizes,
            Mutex::new(input),
            frames.clone(),
            desk,
        );
        routes.dispatch(envelope.op, call, envelope.args.get()).await
    };
    let replied = async {
        let reply = handled.await.or_else(|error| wire::encode(Kind::Reply, &Result::<()>::Err(error)));
        let _ = frames.send(Frame::Last(reply.unwrap_or_default())).await;
    };
    let listened = async {
        listen(reader, buffer, &input_complete, &resize).await;
        cancel.cancel();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(biased; replied, write(writer, outgoing, prompts, &cancel)) } => {}
        () = listened => {}
    }
}

/// Says hello, and reads the request with the pipe that may be attached to it.
async fn greet(
    stream: &mut UnixStream,
    buffer: &mut BytesMut,
) -> io::Result<Option<(Bytes, Option<OwnedFd>)>> {
    stream.write_all(&wire::encode(Kind::Hello, &Peer::this()).map_err(io::Error::other)?).await?;
    buffer.resize(8 << 10, 0);
    let (length, input) = descriptor::receive(stream, buffer).await?;
    buffer.truncate(length);
    Ok(match wire::read(stream, buffer).await? {
        Some((Kind::Request, request)) => Some((request, input)),
        _ => None,
    })
}

/// Returns once the client has cancelled or gone.
async fn listen(
    mut reader: ReadHalf<'_>,
    mut buffer: BytesMut,
    input_complete: &CancellationToken,
    resize: &watch::Sender<Size>,
) {
    while let Ok(Some((Kind::Control, body))) = wire::read(&mut reader, &mut buffer).await {
        match wire::parse(&body) {
            Ok(Control::InputEnd) => input_complete.cancel(),
            Ok(Control::Resize(size)) => drop(resize.send_replace(size)),
            Err(_) => return,
        }
    }
}

/// Writes frames whole and in order, up to the reply.
async fn write(
    mut writer: WriteHalf<'_>,
    mut outgoing: mpsc::Receiver<Frame>,
    mut prompts: mpsc::UnboundedReceiver<PromptChange>,
    cancel: &CancellationToken,
) {
    loop {
        let frame = tokio::select! {
            biased;
            Some(change) = prompts.recv() => Frame::Whole(wire::encode(Kind::Prompt, &change).unwrap_or_default()),
            Some(frame) = outgoing.recv() => frame,
            else => return,
        };
        let written = match frame {
            Frame::Output(kind, bytes) => {
                writer.write_all_buf(&mut Buf::chain(&wire::header(kind, bytes.len())[..], bytes)).await
            }
            Frame::Whole(frame) => writer.write_all(&frame).await,
            Frame::Last(frame) => return drop(writer.write_all(&frame).await),
        };
        if written.is_err() {
            return cancel.cancel();
        }
    }
}

/// The client's pipe as a stream. Its end counts only once the client has vouched for it, so that a
/// client's death never passes for the end of a file.
fn read_input(pipe: OwnedFd, complete: CancellationToken, cancel: CancellationToken) -> Input {
    let (chunks, stream) = mpsc::channel(1);
    tokio::spawn(async move {
        let copied = async {
            let failed = |cause| Error::io("cannot read the input", cause);
            let mut pipe = pipe::Receiver::from_owned_fd(pipe).map_err(failed)?;
            loop {
                let mut chunk = Vec::with_capacity(INPUT_CHUNK);
                if pipe.read_buf(&mut chunk).await.map_err(failed)? == 0 {
                    complete.cancelled().await;
                    return Ok(());
                }
                if chunk.len() < INPUT_CHUNK / 2 {
                    chunk.shrink_to_fit();
                }
                let _ = chunks.send(Ok(chunk.into())).await;
            }
        };
        let copied = tokio::select! {
            biased;
            () = chunks.closed() => Ok(()),
            () = cancel.cancelled() => Err(Error::cancelled()),
            copied = copied => copied,
        };
        if let Err(error) = copied {
            let _ = chunks.send(Err(error)).await;
        }
    });
    Input::Stream(stream)
}
