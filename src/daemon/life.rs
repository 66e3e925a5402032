//! The daemon's process: leaving its starter behind, taking the socket, idling out, and shutting down.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Resource;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep};

use super::{Daemon, Routes, connection};
use crate::api::{Code, Error, Paths, Result};

/// How long a daemon that is shutting down may keep the lock from its successor.
const LOCK_LIMIT: Duration = Duration::from_secs(15);
const LONGEST_LOG: u64 = 1 << 20;
const CHECK_EVERY: Duration = Duration::from_secs(5);

/// Runs the daemon, with the routes that `more` adds. Its starter learns that it is listening when
/// stderr closes, and finds any failure there.
pub fn main(more: fn(&mut Routes)) -> Result<()> {
    detach();
    let paths = Paths::from_env()?;
    paths.make_runtime_dir()?;
    let Some(lock) = take_lock(&paths)? else { return Ok(()) };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|cause| Error::io("cannot start the daemon", cause))?;
    let served = runtime.block_on(async {
        let binary =
            std::env::current_exe().map_err(|cause| Error::io("cannot find the towline binary", cause))?;
        let listener = listen(&paths)?;
        leave_streams(&paths);
        let mut routes = Routes::all();
        more(&mut routes);
        let daemon = Daemon::new(paths, binary).await;
        serve(&daemon, listener, Arc::new(routes), &lock).await;
        shut_down(&daemon).await;
        Ok(())
    });
    runtime.shutdown_timeout(Duration::from_millis(200));
    served
}

/// Leaves the starter's session, folder and descriptors, any of which could keep a pipeline waiting.
fn detach() {
    let _ = rustix::process::setsid();
    let _ = std::env::set_current_dir("/");
    let open = std::fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let inherited: Vec<i32> = open.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in inherited.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: this process has opened nothing that it still holds, so nothing owns these.
        unsafe { libc::close(descriptor) };
    }
    // Each channel takes four, and macOS refuses more than 10,240.
    let mut limit = rustix::process::getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(u64::MAX).min(10_240)));
    let _ = rustix::process::setrlimit(Resource::Nofile, limit);
}

/// The lock, or none if another daemon is serving.
fn take_lock(paths: &Paths) -> Result<Option<File>> {
    let (lock, began) = (Paths::open_lock(&paths.daemon_lock())?, std::time::Instant::now());
    while lock.try_lock().is_err() {
        if std::os::unix::net::UnixStream::connect(paths.socket()).is_ok() {
            return Ok(None);
        }
        if began.elapsed() > LOCK_LIMIT {
            return Err(Error::new(
                Code::DaemonFailed,
                format!("another daemon holds {}", paths.daemon_lock().display()),
            ));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(Some(lock))
}

fn listen(paths: &Paths) -> Result<UnixListener> {
    let socket = paths.socket();
    let _ = std::fs::remove_file(&socket);
    UnixListener::bind(&socket)
        .map_err(|cause| Error::io(format!("cannot listen on {}", socket.display()), cause))
}

fn leave_streams(paths: &Paths) {
    let _ = Paths::make_dir(&paths.data_dir);
    let long = paths.log_file().metadata().is_ok_and(|log| log.len() > LONGEST_LOG);
    if long {
        let _ = std::fs::remove_file(paths.log_file());
    }
    let log = File::options().create(true).append(true).mode(0o600).open(paths.log_file());
    if let Ok(log) = log.or_else(|_| File::create("/dev/null")) {
        let _ = (rustix::stdio::dup2_stderr(&log), rustix::stdio::dup2_stdout(&log));
    }
}

async fn serve(daemon: &Arc<Daemon>, mut listener: UnixListener, routes: Arc<Routes>, lock: &File) {
    let signals = [SignalKind::terminate(), SignalKind::interrupt()].map(signal);
    let [Ok(mut terminate), Ok(mut interrupt)] = signals else { return };
    let (mut last_busy, mut trimmed_after) = (Instant::now(), None);
    let check = sleep(Duration::ZERO);
    tokio::pin!(check);
    loop {
        tokio::select! {
            biased;
            () = daemon.stopping.cancelled() => break,
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(tokio::spawn(connection::serve(daemon.clone(), routes.clone(), stream))),
                Err(cause) => {
                    let _ = writeln!(std::io::stderr(), "cannot accept a connection: {cause}");
                    sleep(Duration::from_millis(50)).await;
                }
            },
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            () = &mut check => {
                // Whatever cleans /tmp may take the socket. With the lock gone too, no client can find us again.
                let findable = lock.metadata().is_ok_and(|lock| lock.nlink() > 0);
                if findable && !daemon.paths.socket().exists() {
                    listener = listen(&daemon.paths).unwrap_or(listener);
                }
                let limit = daemon.hosts.settings().map_or(Duration::from_secs(60), |settings| settings.daemon_idle);
                if !daemon.calls.is_empty() || !daemon.holds.is_empty() || !daemon.links.all().is_empty() {
                    last_busy = Instant::now();
                }
                let quiet_since = daemon.calls.last_left().filter(|left| left.elapsed() >= CHECK_EVERY);
                if quiet_since > trimmed_after {
                    trimmed_after = quiet_since;
                    give_back_memory();
                }
                let idle = daemon.calls.last_left().map_or(last_busy, |left| left.max(last_busy)).elapsed();
                if !findable && daemon.calls.is_empty() {
                    return daemon.stopping.cancel();
                }
                if idle >= limit.max(Duration::from_millis(500)) {
                    break;
                }
                check.as_mut().reset(Instant::now() + (limit / 4).clamp(Duration::from_millis(100), CHECK_EVERY));
            }
        }
    }
    let _ = std::fs::remove_file(daemon.paths.socket());
    daemon.stopping.cancel();
}

/// glibc would keep the most that a burst of work has ever needed.
fn give_back_memory() {
    // SAFETY: it only releases pages that hold no allocation.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0)
    };
}

async fn shut_down(daemon: &Daemon) {
    daemon.stop_runs(|_| true).await;
    let links = daemon.links.all();
    links.iter().for_each(|link| link.close());
    futures_util::future::join_all(links.iter().map(|link| link.closed())).await;
    // Calls in progress have been cancelled, and get a moment to say so.
    let until = Instant::now() + Duration::from_millis(500);
    while !daemon.calls.is_empty() && Instant::now() < until {
        sleep(Duration::from_millis(2)).await;
    }
    if let Err(error) = daemon.history.close().await {
        let _ = writeln!(std::io::stderr(), "{error}");
    }
}
