//! The web server: its thread, its addresses, and the two shapes of answer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::{Listener, ListenerExt};
use axum::{Json, Router};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::guard::{self, Guard};
use super::sessions::Sessions;
use super::{actions, feed, view};
use crate::api::{Error, Result};

/// The largest request from somebody who has shown no token.
const LARGEST_GREETING: usize = 1024;
/// Any local user can connect, and must not be able to use up the descriptors that runs need.
const MOST_CONNECTIONS: usize = 256;

macro_rules! assets {
    ($($name:literal $(= [$($part:literal),*])?),*) => { [$(($name, assets!(@text $name $($($part)*)?))),*] };
    (@text $name:literal) => { include_str!(concat!("assets/", $name)) };
    (@text $name:literal $($part:literal)*) => { concat!($(assets!(@text $part)),*) };
}

/// Each file's name and content. The page's styles go as one, which saves requests.
pub const ASSETS: &[(&str, &str)] = &assets![
    "main.js",
    "api.js",
    "appearance.js",
    "composer.js",
    "connection.js",
    "dom.js",
    "explain.js",
    "keys.js",
    "labels.js",
    "output.js",
    "places.js",
    "prompts.js",
    "screen.js",
    "transcript.js",
    "view.js",
    "panel.css" = ["theme.css", "layout.css", "inputs.css", "transcript.css"],
    "explain.css",
    "icon.svg"
];

/// Takes a connection only while there is a seat for it.
struct Door {
    listener: TcpListener,
    seats: Arc<Semaphore>,
}

/// It stands in for a connection's address, which axum keeps for as long as the connection lasts.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub peer: Option<SocketAddr>,
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Listener for Door {
    type Io = TcpStream;
    type Addr = Seat;

    async fn accept(&mut self) -> (TcpStream, Seat) {
        let _permit = self.seats.clone().acquire_owned().await.ok().map(Arc::new);
        let (stream, peer) = Listener::accept(&mut self.listener).await;
        (stream, Seat { peer: Some(peer), _permit })
    }

    fn local_addr(&self) -> io::Result<Seat> {
        Ok(Seat::default())
    }
}

/// Serves until the result is dropped.
pub fn start(listener: std::net::TcpListener, port: u16, sessions: Arc<Sessions>) -> io::Result<DropGuard> {
    let stop = CancellationToken::new();
    let stopped = stop.clone();
    listener.set_nonblocking(true)?;
    let serve = move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = TcpListener::from_std(listener)?;
            let door = Door { listener, seats: Arc::new(Semaphore::new(MOST_CONNECTIONS)) };
            let service = router(Guard { port, sessions }).into_make_service_with_connect_info::<Seat>();
            let served =
                axum::serve(door.tap_io(|stream| drop(stream.set_nodelay(true))), service).into_future();
            stopped.run_until_cancelled(served).await.unwrap_or(Ok(()))
        })
    };
    std::thread::Builder::new().name("panel".into()).spawn(serve)?;
    Ok(stop.drop_guard())
}

fn router(guard: Guard) -> Router {
    let page = view::page().into_string();
    let mut open = Router::new()
        .route("/", get(move || std::future::ready(Html(page.clone()))))
        .route("/api/session", post(guard::redeem))
        .route("/api/proof", post(guard::prove))
        .layer(DefaultBodyLimit::max(LARGEST_GREETING));
    for &(name, content) in ASSETS {
        let kind = match name.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            _ => "image/svg+xml",
        };
        open = open
            .route(&format!("/assets/{name}"), get(move || async move { ([(CONTENT_TYPE, kind)], content) }));
    }
    actions::routes()
        .route("/api/feed", post(feed::serve))
        .layer(from_fn_with_state(guard.clone(), guard::check_token))
        .merge(open.with_state(guard.clone()))
        .layer(from_fn_with_state(guard, guard::check_site))
}

/// An answer in one piece: `{"ok":true,"value":…}`, or a failure as `--json` prints it.
pub fn answer(result: Result<impl Serialize>) -> Json<Value> {
    Json(match result {
        Ok(value) => json!({ "ok": true, "value": value }),
        Err(error) => json!({ "ok": false, "error": error }),
    })
}

/// The writing end of an answer that is one JSON object a line.
#[derive(Clone)]
pub struct Lines(mpsc::Sender<Vec<u8>>);

impl Lines {
    /// Streams what `work` sends. It is dropped when the page leaves.
    pub fn answer<F: Future<Output = ()> + Send + 'static>(work: impl FnOnce(Self) -> F) -> Response {
        let (lines, mut written) = mpsc::channel(1);
        let work = work(Self(lines.clone()));
        tokio::spawn(async move {
            tokio::select! {
                () = work => {}
                () = lines.closed() => {}
            }
        });
        let body = futures_util::stream::poll_fn(move |context| {
            written.poll_recv(context).map(|line| line.map(Ok::<_, !>))
        });
        let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
        (headers, Body::from_stream(body)).into_response()
    }

    /// Sends `messages` in one write. It waits while the page is behind.
    pub async fn send<T: Serialize>(&self, messages: impl IntoIterator<Item = T>) -> Result<()> {
        let mut bytes = Vec::new();
        for message in messages {
            serde_json::to_writer(&mut bytes, &message).map_err(|cause| Error::invalid(cause.to_string()))?;
            bytes.push(b'\n');
        }
        if bytes.is_empty() {
            return Ok(());
        }
        self.0.send(bytes).await.map_err(|_| Error::cancelled())
    }
}
