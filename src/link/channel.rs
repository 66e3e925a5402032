//! A session channel that counts against its link's limit until it has really closed.

use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::net::unix::pipe;
use tokio::time::Instant;

use super::Link;
use super::slots::{Claim, Slot};
use crate::api::{Result, Size};
use crate::ssh::{Opening, Session, SessionRequest, Streams};

/// How long a shell gets to end by itself once its input is closed.
const PARTING: Duration = Duration::from_secs(2);

/// Most commands end within this, so on a fragile link the next channel waits that long for them.
const SHORT_COMMAND: Duration = Duration::from_millis(200);

/// Dropping it closes the channel.
#[derive(Debug)]
pub struct Channel {
    /// Take and drop it to send end of file.
    pub stdin: Option<pipe::Sender>,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
    pub control: Control,
}

/// The part of a channel that carries no bytes.
#[derive(Debug)]
pub struct Control {
    pub link: Arc<Link>,
    pub claim: Option<Claim>,
    /// The remote side is about to end by itself, so closing need not be forced.
    pub ends_by_itself: bool,
    /// Missing only when it is about to be dropped.
    held: Option<(Session, Slot)>,
}

impl Channel {
    /// Opens a channel in `slot`, which takes one round trip. None means that the server refused.
    pub async fn open(link: &Arc<Link>, mut slot: Slot, request: SessionRequest<'_>) -> Result<Option<Self>> {
        if link.server.is_fragile() {
            slot.go_alone(SHORT_COMMAND + 2 * link.round_trip()).await;
        }
        let began = Instant::now();
        let requested =
            Session::request(&link.control_path, request, link.host.forward_agent, &link.env).await;
        let (session, Streams { stdin, stdout, stderr }) = requested.map_err(|cause| link.broke(&cause))?;
        // If this is abandoned, the shell that the server goes on to start finds its input closed.
        let mut control =
            Control { link: link.clone(), claim: None, ends_by_itself: true, held: Some((session, slot)) };
        let (session, slot) = control.held.as_mut().expect("held until dropped");
        let opening = session.opening().await.map_err(|cause| link.broke(&cause))?;
        link.measured(began.elapsed());
        if let Opening::Refused = opening {
            slot.refused(began.elapsed());
            control.held = None;
            return Ok(None);
        }
        slot.confirm();
        control.ends_by_itself = false;
        Ok(Some(Self { stdin: Some(stdin), stdout, stderr, control }))
    }
}

impl Control {
    pub fn session(&mut self) -> &mut Session {
        &mut self.held.as_mut().expect("held until dropped").0
    }

    /// Waits for the channel to close, and gives the status that SSH reported. Cancel-safe.
    pub async fn closed(&mut self) -> Option<u8> {
        self.session().closed().await
    }

    pub fn resize(&mut self, size: Size) {
        // The master reads sizes only when signalled, so the new one has to be in place first.
        if self.session().set_size(size).is_ok()
            && !self.link.is_closed()
            && let Some(master) = i32::try_from(self.link.pid).ok().and_then(Pid::from_raw)
        {
            let _ = rustix::process::kill_process(master, Signal::WINCH);
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let Some((mut session, mut slot)) = self.held.take() else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if session.is_closed() {
            return;
        }
        slot.begin_closing();
        let (ends_by_itself, round_trip) = (self.ends_by_itself, self.link.round_trip());
        runtime.spawn(async move {
            if !ends_by_itself || tokio::time::timeout(PARTING + round_trip, session.closed()).await.is_err()
            {
                drop(session);
                tokio::time::sleep(round_trip).await;
            }
            drop(slot);
        });
    }
}
