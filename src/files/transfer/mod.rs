//! `put` and `get`. A small file takes one round trip, a tree is one tar stream, and a large file
//! travels as ranges over several channels. Each lands under a temporary name, is checked, and only
//! then takes its place.

mod get;
mod lanes;
mod pack;
mod put;
mod ranges;
mod roots;
mod unpack;

use std::ffi::OsStr;
use std::fs::Metadata;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use roots::Roots;

use crate::api::files::{Direction, Progress, Transfer, Transferred, show_path};
use crate::api::text::counted;
use crate::api::{Blob, Code, Error, Paths, Result, RunId, blocking, lock};
use crate::run::Remote;

/// A file above this size is worth the round trips that several channels cost, and can resume.
const LARGE: u64 = 8 << 20;

/// How far a transfer has come, for whoever looks.
#[derive(Clone, Default)]
pub struct Meter(Arc<Mutex<Progress>>);

impl Meter {
    pub fn get(&self) -> Progress {
        *lock(&self.0)
    }

    fn expect(&self, total: u64) {
        lock(&self.0).total = Some(total);
    }

    fn add(&self, bytes: u64) {
        lock(&self.0).done += bytes;
    }
}

/// What a transfer carries.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    files: u64,
    bytes: u64,
    resumed: u64,
    skipped: u64,
}

impl Tally {
    fn file(bytes: u64) -> Self {
        Self { files: 1, bytes, ..Self::default() }
    }

    fn count(&mut self, found: &Metadata) {
        self.files += u64::from(found.is_file() || found.is_symlink());
        self.bytes += if found.is_file() { found.len() } else { 0 };
        self.skipped += u64::from(!(found.is_file() || found.is_symlink() || found.is_dir()));
    }
}

/// A transfer whose local side has been checked. The host has not been asked for anything yet.
pub struct Plan {
    op: Transfer,
    /// Absolute, and otherwise as it was given.
    local: PathBuf,
    roots: Roots,
    /// What a `put` will send.
    source: Option<put::Source>,
}

impl Plan {
    pub async fn new(op: Transfer, cwd: &Path, ours: &Paths) -> Result<Self> {
        let (cwd, ours) = (cwd.to_owned(), ours.clone());
        blocking(move || {
            let local = cwd.join(OsStr::from_bytes(&op.local));
            if op.local.is_empty() || op.local.contains(&0) || !local.is_absolute() {
                return Err(Error::invalid(format!("{:?} is not a local path", op.local.lossy()))
                    .hint("give an absolute path, or `.` for the working folder"));
            }
            let roots = Roots::new(op.roots.as_deref(), &cwd, &ours);
            roots.check_path(&local)?;
            let source =
                (op.direction == Direction::Put).then(|| put::Source::open(&local, op.recursive, &roots));
            Ok(Self { source: source.transpose()?, op, local, roots })
        })
        .await
    }

    /// The paths, for a person to approve.
    pub fn describe(&self) -> String {
        let Tally { files, bytes, .. } = self.source.as_ref().map_or_default(put::Source::tally);
        format!(
            "put {} ({}, {bytes} bytes) to {}",
            show(&self.local),
            counted(files, "file"),
            show_path(&self.op.remote)
        )
    }

    /// Dropping the future leaves the destination as it was, and a large file's part beside it.
    pub async fn run(self, remote: &Remote, id: RunId, meter: &Meter) -> Result<Transferred> {
        let began = Instant::now();
        let (destination, tally) = match &self.source {
            Some(source) => put::put(remote, &self, source, meter).await?,
            None => get::get(remote, &self, meter).await?,
        };
        Ok(Transferred {
            id,
            destination,
            files: tally.files,
            bytes: tally.bytes,
            resumed_bytes: tally.resumed,
            skipped: tally.skipped,
            duration_ms: began.elapsed().as_millis() as u64,
        })
    }
}

/// The name that a copy of `path` gets inside a folder. As with `cp`, `.` has none: what is in it is copied.
fn name_of(path: &[u8]) -> Option<&[u8]> {
    path.rsplit(|byte| *byte == b'/')
        .find(|part| !part.is_empty())
        .filter(|name| !matches!(*name, b"." | b".."))
}

/// `name` in `folder`, if there is a name.
fn inside(folder: &[u8], name: Option<&[u8]>) -> Blob {
    match name {
        Some(name) => [folder.trim_suffix(b"/"), b"/", name].concat().into(),
        None => folder.into(),
    }
}

fn show(path: &Path) -> String {
    show_path(path.as_os_str().as_bytes())
}

/// Explains a failure with a path on this machine.
fn local_error(path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = show(path);
    move |cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::new(Code::NotFound, format!("there is no {path} on this machine"))
            .hint("check the path; a destination's folder has to exist"),
        io::ErrorKind::PermissionDenied => {
            Error::new(Code::Denied, format!("permission denied for {path} on this machine"))
                .hint("change its permissions, or choose another path")
        }
        _ => Error::io(format!("{path} on this machine"), cause).hint("check the path and the free space"),
    }
}

fn not_a_file(path: &Path) -> Error {
    Error::invalid(format!("{} is a FIFO, a socket or a device, not a file", show(path)))
        .hint("for streams, use `towline read` and `towline write`")
}

/// Makes names of the shape that [`super::temp_name`] does.
fn temp_builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".towline-").rand_bytes(12).suffix(".tmp");
    builder
}
