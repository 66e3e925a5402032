//! A started command: passing its output on, and reading its end.

use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::feed::Feed;
use super::flight::{Flight, Step};
use super::frame::Mark;
use super::launch::Started;
use super::spec::Ended;
use crate::api::{Code, Error, Launch, Outcome, Size, Stream};

/// After the end markers, end of file follows at once unless a child holds the pipes. These are how
/// long to wait for it once SSH has reported the shell's exit, and before that.
const END_OF_FILE_GRACE: (Duration, Duration) = (Duration::from_millis(40), Duration::from_millis(250));
/// How long one end marker waits in silence for the other, where that one's stream may lead nowhere.
const SECOND_MARKER_GRACE: Duration = Duration::from_secs(2);

/// What a run tells its [`Process`](super::Process).
pub(super) enum Told {
    Output(Stream, Bytes),
    Ended(Ended),
}

/// Passes output on until the command has ended.
pub(super) async fn follow(
    started: Started,
    feed: &mut Feed,
    out: &mpsc::Sender<Told>,
    sizes: &mut watch::Receiver<Size>,
) -> (Ended, Flight) {
    let Started { mut flight, framed, mut ends } = started;
    let mut deadline: Option<Instant> = None;
    loop {
        let step = match flight.queued_step() {
            Some(step) => Some(step),
            None if ends.len() >= 2
                && (flight.stdout_ended()
                    || flight.clerk.is_some()
                    || deadline.is_some_and(|at| at <= Instant::now())) =>
            {
                break;
            }
            None => tokio::select! {
                biased;
                step = flight.step(feed) => step,
                Ok(()) = sizes.changed() => {
                    flight.channel.control.resize(*sizes.borrow());
                    continue;
                }
                Some(()) = async { sleep_until(deadline?).await; Some(()) } => break,
            },
        };
        let both_before = ends.len() >= 2;
        match step {
            None => break,
            // Once nobody listens, output is still drained so that the run can be stopped and seen to end.
            Some(Step::Output(stream, bytes)) => drop(out.send(Told::Output(stream, bytes)).await),
            Some(Step::Mark(Mark::End(status))) => ends.push(status),
            Some(Step::Mark(_) | Step::Changed) => {}
        }
        let grace = if flight.status().is_some() { END_OF_FILE_GRACE.0 } else { END_OF_FILE_GRACE.1 };
        deadline = match ends.len() {
            0 => None,
            // The rest of a stream is only late, and so is the status from a server that sends it at once.
            1 if flight.lacks_end() || is_direct(&flight) && flight.status().is_none() => None,
            1 => Some(Instant::now() + SECOND_MARKER_GRACE),
            _ => deadline.filter(|_| both_before).into_iter().chain([Instant::now() + grace]).min(),
        };
    }
    let background = !flight.stdout_ended() && flight.clerk.is_none();
    if !background {
        flight.drain_stderr();
        while let Some(step) = flight.queued_step() {
            if let Step::Output(stream, bytes) = step {
                drop(out.send(Told::Output(stream, bytes)).await);
            }
        }
    }
    flight.channel.control.ends_by_itself = !background;
    // A status can overtake output, so short of both markers the streams count only if the link outlived them.
    let outcome = match ends.len() >= 2 || flight.link().stands().await {
        true => outcome(&mut flight, framed, &ends),
        false => Outcome::Lost(flight.link().lost()),
    };
    (Ended { outcome, background }, flight)
}

/// Whether nothing stands between the server and the shell.
fn is_direct(flight: &Flight) -> bool {
    flight.link().launch().0 == Launch::Warm
}

fn outcome(flight: &mut Flight, framed: bool, ends: &[u8]) -> Outcome {
    let (link, reported) = (flight.link().clone(), flight.status());
    // A gateway or a forced command may report 0 for anything.
    let honest = !framed || is_direct(flight);
    match (ends, reported) {
        ([status, _, ..], _) | ([status], Some(_)) => Outcome::Exited(*status),
        ([], Some(status)) if honest || status != 0 => Outcome::Exited(status),
        ([status], None) if !flight.is_over() => Outcome::Exited(*status),
        (_, None) => Outcome::Lost(link.lost()),
        (_, Some(_)) => Outcome::Lost(Error::new(
            Code::LinkLost,
            "the channel closed before the command's status arrived",
        )),
    }
}

/// Passes on what the command's children write, until they let go of the channel.
pub(super) async fn linger(flight: &mut Flight, out: &mpsc::Sender<Told>) {
    flight.channel.stdin = None;
    let mut feed = Feed::shut();
    while let Some(step) = flight.step(&mut feed).await {
        if let Step::Output(stream, bytes) = step {
            drop(out.send(Told::Output(stream, bytes)).await);
        }
    }
}
