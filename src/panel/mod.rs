//! The panel: a page on which a person watches every run and steps in.
//!
//! It is a face like the command line, and reaches the daemon through [`Client`](crate::Client).
//! It lives in the daemon's process on a thread of its own, so rendering never delays a run.
//! Nothing listens until somebody has asked for it.

mod actions;
mod feed;
mod guard;
mod output;
mod places;
mod server;
mod sessions;
mod transcript;
mod view;

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::DropGuard;

use crate::api::panel::{ClosePanel, OpenPanel, PanelLink};
use crate::api::{Error, Paths, Result, lock};
use crate::daemon::{Call, Routes};
use sessions::{CODE_LIFE, Sessions};

const REFUSAL: &str = "the panel is for a person";

struct Panel {
    sessions: Arc<Sessions>,
    /// By port. Dropping one stops it.
    servers: Mutex<BTreeMap<u16, DropGuard>>,
}

/// Hands the panel to a daemon that is starting, and takes up the pages that the last one served.
pub fn routes(routes: &mut Routes) {
    let Ok(paths) = Paths::from_env() else { return };
    let panel = Arc::new(Panel { sessions: Arc::new(Sessions::load(paths)), servers: Mutex::default() });
    panel.resume();
    let same = panel.clone();
    routes.add(move |call: Call<OpenPanel>, op| std::future::ready(same.open(&call, &op)));
    routes.add(move |call: Call<ClosePanel>, _| {
        let panel = panel.clone();
        async move {
            call.for_a_person(REFUSAL)?;
            let served = !std::mem::take(&mut *lock(&panel.servers)).is_empty();
            let ended = tokio::task::spawn_blocking(move || panel.sessions.end(|_| true)).await;
            ended.map_err(|_| Error::cancelled())?.map(|()| served)
        }
    });
}

impl Panel {
    fn open(&self, call: &Call<OpenPanel>, op: &OpenPanel) -> Result<PanelLink> {
        call.for_a_person(REFUSAL)?;
        let served = lock(&self.servers).keys().copied().find(|port| op.port.is_none_or(|it| it == *port));
        let port = served.map_or_else(|| self.serve(op.port.unwrap_or(0)), Ok)?;
        let (code, spent) = self.sessions.invite(port, (*call.caller).clone());
        // An open page keeps the daemon awake by its calls. Until there is one, the link has to.
        let hold = call.daemon.holds.enter("a panel link that has not been opened");
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CODE_LIFE, spent.cancelled()).await;
            drop(hold);
        });
        Ok(PanelLink { url: format!("http://127.0.0.1:{port}/#code={code}"), port, code })
    }

    fn serve(&self, port: u16) -> Result<u16> {
        let failed = |cause| {
            Error::io(format!("cannot serve the panel on port {port}"), cause)
                .hint("choose another with --port, or leave that out for any free one")
        };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(failed)?;
        let port = listener.local_addr().map_err(failed)?.port();
        let server = server::start(listener, port, self.sessions.clone()).map_err(failed)?;
        lock(&self.servers).insert(port, server);
        Ok(port)
    }

    fn resume(&self) {
        for port in self.sessions.ports() {
            // The last daemon lets go of its lock a moment before its port.
            let served = [0, 10, 40, 150].into_iter().any(|wait| {
                std::thread::sleep(Duration::from_millis(wait));
                self.serve(port).is_ok()
            });
            if !served {
                // Whoever has the port now can serve a page that reads those tokens.
                let _ = self.sessions.end(|of| of == port);
            }
        }
    }
}
