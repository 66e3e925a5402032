//! Remote ports on local loopback.
//!
//! The daemon holds the port, and passes each connection to a private socket on which the link's master
//! listens. So the port outlasts any link, and the first connection after a break logs in again.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::api::forwards::{Forward, ForwardInfo};
use crate::api::loopback::is_from_stranger;
use crate::api::{Code, Error, Paths, Result, lock, random_word};
use crate::events::{Event, Events};
use crate::hosts::{Host, Hosts};
use crate::link::{Link, Pin};
use crate::run::Remote;
use crate::ssh::mux::{self, Endpoint, Reply, Request};

const SOCKET_PREFIX: &str = "f-";
/// Small writes go at once, and bulk in pieces of this size.
const BUFFER: usize = 64 << 10;

pub struct Forwards {
    dir: PathBuf,
    events: Arc<Events>,
    open: Mutex<Vec<(Arc<Tunnel>, JoinHandle<()>)>>,
}

impl Forwards {
    /// First removes the sockets that a crashed daemon left behind.
    pub fn new(paths: &Paths, events: Arc<Events>) -> Self {
        let entries = std::fs::read_dir(&paths.runtime_dir).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(SOCKET_PREFIX)) {
            let _ = std::fs::remove_file(entry.path());
        }
        Self { dir: paths.runtime_dir.clone(), events, open: Mutex::default() }
    }

    pub fn list(&self) -> Vec<ForwardInfo> {
        lock(&self.open).iter().map(|(tunnel, _)| tunnel.info()).collect()
    }

    /// `hosts`' config says who may connect. `held` is dropped when the forward ends.
    pub async fn open(
        &self,
        remote: &Remote,
        request: &Forward,
        hosts: Arc<Hosts>,
        held: impl Send + 'static,
    ) -> Result<ForwardInfo> {
        if request.port == 0 {
            return Err(Error::invalid("0 is not a port").hint("name the port that the service listens on"));
        }
        remote.link().await?;
        let same = |tunnel: &Tunnel| {
            (&tunnel.remote.host.key, tunnel.info.port, &tunnel.info.owner)
                == (&remote.host.key, request.port, &remote.caller.owner)
                && request.local.is_none_or(|local| local == tunnel.info.local_port)
        };
        if let Some((tunnel, _)) = lock(&self.open).iter().find(|(tunnel, _)| same(tunnel)) {
            return Ok(tunnel.info());
        }
        let (listener, local_port) = listen(request).await?;
        let info = ForwardInfo {
            target: remote.host.name.clone(),
            port: request.port,
            local_port,
            url: format!("http://127.0.0.1:{local_port}"),
            owner: remote.caller.owner.clone(),
            problem: None,
        };
        let (dir, remote) = (self.dir.clone(), remote.apart());
        let tunnel = Arc::new(Tunnel {
            info: info.clone(),
            remote,
            hosts,
            dir,
            way: None.into(),
            problem: None.into(),
        });
        tunnel.socket().await?;
        let served = tunnel.clone();
        let task = tokio::spawn(async move {
            let _held = held;
            served.serve(listener).await
        });
        lock(&self.open).push((tunnel, task));
        self.events.publish(Event::Changed);
        Ok(info)
    }

    /// Ends the forwards that `which` picks, with their connections. Their ports are free on return.
    pub async fn end(&self, which: impl Fn(&ForwardInfo, &Host) -> bool) -> Vec<ForwardInfo> {
        let picked = |(tunnel, _): &mut (Arc<Tunnel>, _)| which(&tunnel.info, &tunnel.remote.host);
        let (picked, mut ended): (Vec<_>, _) =
            (lock(&self.open).extract_if(.., picked).collect(), Vec::new());
        picked.iter().for_each(|(_, task)| task.abort());
        for (tunnel, task) in picked {
            let _ = task.await;
            if let Some(way) = tunnel.way.lock().await.take() {
                // A master that has gone listens to nothing anyway.
                let _ =
                    mux::ask(&way.link.control_path, &Request::CloseForward(way.forward(tunnel.info.port)))
                        .await;
            }
            ended.push(tunnel.info());
            self.events.publish(Event::Changed);
        }
        ended
    }
}

async fn listen(request: &Forward) -> Result<(TcpListener, u16)> {
    let bind = async |port: u16| {
        let listener = TcpListener::bind(("127.0.0.1", port)).await?;
        listener.local_addr().map(|address| (listener, address.port()))
    };
    let wanted = request.local.unwrap_or(request.port);
    let bound = match bind(wanted).await {
        Err(_) if request.local.is_none() => bind(0).await,
        bound => bound,
    };
    bound.map_err(|cause| {
        let code = if cause.kind() == std::io::ErrorKind::AddrInUse { Code::Busy } else { Code::Io };
        Error::new(code, format!("cannot listen on local port {wanted}: {cause}"))
            .hint("choose another with --local, or leave that out to get a free one")
    })
}

struct Tunnel {
    info: ForwardInfo,
    remote: Remote,
    hosts: Arc<Hosts>,
    dir: PathBuf,
    way: tokio::sync::Mutex<Option<Way>>,
    /// What went wrong with the last connection.
    problem: Mutex<Option<String>>,
}

/// A socket on which one link's master listens. It keeps that link open.
struct Way {
    link: Arc<Link>,
    socket: String,
    _pin: Pin,
}

impl Way {
    fn forward(&self, port: u16) -> mux::Forward<'_> {
        // By name, so that a service on either 127.0.0.1 or ::1 is found.
        mux::Forward {
            remote: false,
            listen: Endpoint::Unix(&self.socket),
            connect: Endpoint::Tcp("localhost", port),
        }
    }
}

impl Drop for Way {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}

impl Tunnel {
    fn info(&self) -> ForwardInfo {
        ForwardInfo { problem: lock(&self.problem).clone(), ..self.info.clone() }
    }

    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((client, peer)) => {
                    let tunnel = self.clone();
                    connections.spawn(async move {
                        let problem = tunnel.pass(client, peer).await.err().map(|error| error.message);
                        *lock(&tunnel.problem) = problem;
                    });
                }
                // Out of descriptors, most likely, until some connection ends.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    /// A service on a host's loopback often has no login of its own.
    fn admit(&self, peer: SocketAddr) -> Result<()> {
        if is_from_stranger(peer, self.info.local_port) && !self.hosts.settings()?.shared_forwards {
            let why = "the last connection was another local user's, and was refused; \
                       `shared_forwards = true` in config.toml lets them in";
            return Err(Error::new(Code::Denied, why));
        }
        Ok(())
    }

    async fn pass(&self, mut client: TcpStream, peer: SocketAddr) -> Result<()> {
        self.admit(peer)?;
        let mut master = match UnixStream::connect(self.socket().await?).await {
            Ok(master) => master,
            // The master has only just gone.
            Err(_) => {
                tokio::time::sleep(Duration::from_millis(100)).await;
                UnixStream::connect(self.socket().await?)
                    .await
                    .map_err(|cause| Error::io("cannot reach the link", cause))?
            }
        };
        let _ = client.set_nodelay(true);
        let ((mut from_client, mut to_client), (mut from_host, mut to_host)) =
            (client.split(), master.split());
        let (_, answered) =
            tokio::join!(relay(&mut from_client, &mut to_host), relay(&mut from_host, &mut to_client));
        if answered {
            return Ok(());
        }
        let ForwardInfo { target, port, .. } = &self.info;
        let why = format!(
            "the last connection got no answer: nothing listens on port {port} of {target}, or its sshd forbids forwarding"
        );
        Err(Error::new(Code::Unreachable, why))
    }

    /// The socket of the host's present link, which it logs in for if need be.
    async fn socket(&self) -> Result<String> {
        let mut way = self.way.lock().await;
        let link = self.remote.link().await?;
        if let Some(way) = way.as_ref().filter(|way| way.link.id == link.id) {
            return Ok(way.socket.clone());
        }
        let socket =
            self.dir.join(format!("{SOCKET_PREFIX}{}", random_word(10))).to_string_lossy().into_owned();
        let new = Way { socket, _pin: link.slots.pin(), link };
        match mux::ask(&new.link.control_path, &Request::OpenForward(new.forward(self.info.port))).await {
            Ok(Reply::Refused(why)) => Err(Error::io("ssh would not forward the port", why)),
            Ok(_) => Ok(way.insert(new).socket.clone()),
            Err(_) => Err(new.link.lost()),
        }
    }
}

/// Copies one direction to its end, passes that end on, and says whether anything came.
async fn relay(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> bool {
    let mut from = BufReader::with_capacity(BUFFER, from);
    let any = from.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty());
    // Either side may hang up at any time, and the other learns of it from the end of its stream.
    let _ = tokio::io::copy_buf(&mut from, to).await;
    let _ = to.shutdown().await;
    any
}
