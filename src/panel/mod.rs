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
use std::io;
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
    /// By port.
    servers: Mutex<BTreeMap<u16, Server>>,
}

struct Server {
    /// Its port was an earlier daemon's. A page that somebody else served there in between may still be in
    /// the browser, and could read a new link's code.
    inherited: bool,
    _stop: DropGuard,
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
        let fits = |(port, server): &(&u16, &Server)| op.port.map_or(!server.inherited, |it| it == **port);
        let served = lock(&self.servers).iter().find(fits).map(|(port, _)| *port);
        let port = served.map_or_else(|| self.serve_anew(op.port.unwrap_or(0)), Ok)?;
        let (code, spent) = self.sessions.invite(port, (*call.caller).clone());
        // An open page keeps the daemon awake by its calls. Until there is one, the link has to.
        let hold = call.daemon.holds.enter("a panel link that has not been opened");
        tokio::spawn(async move {
            let _ = tokio::time::timeout(CODE_LIFE, spent.cancelled()).await;
            drop(hold);
        });
        Ok(PanelLink { url: format!("http://127.0.0.1:{port}/#code={code}"), port, code })
    }

    fn serve_anew(&self, port: u16) -> Result<u16> {
        listen(port).and_then(|listener| self.serve(listener)).map_err(|cause| {
            Error::io(format!("cannot serve the panel on port {port}"), cause)
                .hint("choose another with --port, or leave that out for any free one")
        })
    }

    fn serve(&self, listener: TcpListener) -> io::Result<u16> {
        let port = listener.local_addr()?.port();
        let inherited = self.sessions.ports().contains(&port);
        let _stop = server::start(listener, port, self.sessions.clone())?;
        lock(&self.servers).insert(port, Server { inherited, _stop });
        Ok(port)
    }

    fn resume(&self) {
        let mut listeners = Vec::new();
        for port in self.sessions.ports() {
            // The last daemon lets go of its lock a moment before its port.
            let listener = [0, 10, 40, 150].into_iter().find_map(|wait| {
                std::thread::sleep(Duration::from_millis(wait));
                listen(port).ok()
            });
            match listener {
                Some(listener) => listeners.push(listener),
                // Before any port is served: whoever has this one could pass our proofs on, and be sent keys.
                None => drop(self.sessions.end(|of| of == port)),
            }
        }
        listeners.into_iter().for_each(|listener| drop(self.serve(listener)));
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port))
}
