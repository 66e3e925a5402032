//! From the host to this machine. Every local name comes from the request, or from a checked tar.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

use super::lanes::{Lane, carry_all};
use super::ranges::{self, Layout, MIB};
use super::roots::resolve;
use super::{
    LARGE, Meter, Plan, Tally, inside, local_error, name_of, not_a_file, show, temp_builder, unpack,
};
use crate::api::files::show_path;
use crate::api::{Blob, Code, Error, Result, blocking};
use crate::files::job::{Job, Request};
use crate::files::script;
use crate::files::sum::{PieceSum, Sum, Tool};
use crate::run::{Input, Remote};

/// How much of a range is gathered before it is written.
const BATCH: u64 = 512 << 10;
/// After this long, an interrupted transfer is taken to be abandoned.
const PART_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Returns where the copy is.
pub async fn get(remote: &Remote, plan: &Plan, meter: &Meter) -> Result<(Blob, Tally)> {
    let request =
        Request::reading(&script::GET).path(&plan.op.remote)?.optional(plan.op.recursive.then_some("r"));
    let mut job = request.arg(LARGE).start(remote, Input::None);
    let header = job.line().await?;
    let (tool, size, mode) = match header.split(' ').collect::<Vec<_>>()[..] {
        ["folder"] => {
            let (shown, destination) = destination(plan, Kind::Tree).await?;
            return Ok((shown, get_tree(&mut job, plan, destination, meter).await?));
        }
        ["file", tool, size, mode] => match (Tool::parse(tool), size.parse::<u64>()) {
            (Some(tool), Ok(size)) => (tool, size, parse_mode(mode)),
            _ => return Err(job.garbled()),
        },
        _ => return Err(job.garbled()),
    };
    meter.expect(size);
    let (shown, destination) = destination(plan, Kind::File).await?;
    let download = Download { remote, path: &plan.op.remote, destination, tool, size, mode, meter };
    Ok((shown, if size > LARGE { download.in_ranges(job).await? } else { download.at_once(job).await? }))
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    File,
    Tree,
}

/// Where the copy goes, as the caller would write it and as a real path.
async fn destination(plan: &Plan, kind: Kind) -> Result<(Blob, PathBuf)> {
    let name = match &plan.op.remote[..] {
        b"~" | b"~/" => Some(&b"home"[..]),
        path => name_of(path),
    };
    let (name, given) = (name.map(<[u8]>::to_vec), plan.op.local.clone());
    let (mut path, roots) = (plan.local.clone(), plan.roots.clone());
    blocking(move || {
        let name = name.filter(|_| path.is_dir());
        path.extend(name.as_deref().map(OsStr::from_bytes));
        roots.check_path(&path)?;
        let failed = local_error(&path);
        match (path.metadata(), kind) {
            (Ok(found), Kind::Tree) if found.is_dir() => {}
            (Ok(found), Kind::File) if found.is_file() => {
                rustix::fs::access(&path, rustix::fs::Access::WRITE_OK)
                    .map_err(|cause| failed(cause.into()))?;
            }
            (Ok(found), Kind::File) if !found.is_dir() => return Err(not_a_file(&path)),
            (Ok(_), _) => {
                let message = format!("{} is a folder on one side and not on the other", show(&path));
                return Err(Error::invalid(message).hint("choose another destination"));
            }
            (Err(cause), Kind::File) if name.is_none() && given.ends_with(b"/") => return Err(failed(cause)),
            (Err(cause), _) if cause.kind() != io::ErrorKind::NotFound => return Err(failed(cause)),
            (Err(_), _) => {}
        }
        let real = resolve(&path).ok_or_else(|| failed(io::Error::from_raw_os_error(libc::ELOOP)))?;
        Ok((inside(&given, name.as_deref()), real))
    })
    .await
}

/// From `ls -l`'s `-rwxr-x---`, without the set-id and sticky bits.
fn parse_mode(listed: &str) -> u32 {
    listed.bytes().skip(1).take(9).fold(0, |mode, letter| mode << 1 | u32::from(letter.is_ascii_lowercase()))
}

struct Download<'a> {
    remote: &'a Remote,
    path: &'a [u8],
    destination: PathBuf,
    tool: Tool,
    size: u64,
    mode: u32,
    meter: &'a Meter,
}

impl Download<'_> {
    fn folder(&self) -> PathBuf {
        self.destination.parent().unwrap_or(&self.destination).into()
    }

    fn changed(&self) -> Error {
        Error::new(Code::StaleFile, format!("{} changed while it was being copied", show_path(self.path)))
            .hint("nothing was written; copy it again once nothing is writing to it")
    }

    async fn at_once(self, mut job: Job) -> Result<Tally> {
        let sum = Sum::parse(&job.line().await?);
        let bytes = job.rest(LARGE as usize).await?.ok_or_else(|| self.changed())?;
        let (folder, changed, size) = (self.folder(), self.changed(), bytes.len() as u64);
        let Self { destination, tool, mode, size: listed, .. } = self;
        blocking(move || {
            if listed > 0 && sum != Some(tool.sum(&bytes)) {
                return Err(changed);
            }
            let temp = temp_builder().tempfile_in(&folder).map_err(local_error(&folder))?;
            let written = temp.as_file().write_all_at(&bytes, 0);
            written
                .and_then(|()| place(temp.as_file(), temp.path(), &destination, mode))
                .map_err(local_error(&destination))
        })
        .await?;
        self.meter.add(size);
        Ok(Tally::file(size))
    }

    async fn in_ranges(self, job: Job) -> Result<Tally> {
        let source = [self.remote.host.address().as_bytes(), self.path, &self.size.to_le_bytes()].concat();
        let part = self.folder().join(ranges::part_name(self.destination.as_os_str().as_bytes(), &source));
        let opening = part.clone();
        let (file, is_new) = blocking(move || open_part(&opening)).await?;

        let fetched = self.fetch(job, &file, &part, is_new).await;
        if let Err(error) = &fetched
            && ranges::can_resume(error)
        {
            return Err(ranges::resume_hint(error.clone(), &show(&part)));
        }
        let Self { destination, mode, size, .. } = self;
        blocking(move || {
            let placed = fetched.and_then(|resumed| {
                place(&file, &part, &destination, mode).map_err(local_error(&destination))?;
                Ok(Tally { resumed, ..Tally::file(size) })
            });
            let _ = fs::remove_file(&part);
            placed
        })
        .await
    }

    /// Fills the part, and checks it against the sum that `job` is working out. Returns how much of it
    /// was already there.
    async fn fetch(&self, mut job: Job, file: &Arc<File>, part: &Path, is_new: bool) -> Result<u64> {
        let layout = Layout { size: self.size };
        let here = async {
            let blocks = Request::reading(&script::GET_BLOCKS).path(self.path)?;
            let blocks = blocks.arg(layout.block_mib()).arg(layout.blocks());
            let theirs = if is_new { Vec::new() } else { blocks.lines(self.remote).await? };
            let missing = layout.missing(file, part, self.tool, theirs).await?;
            let resumed = self.size - ranges::length(&missing);
            self.meter.add(resumed);
            let receive = |remote, piece, lane| self.receive(remote, file, piece, lane);
            let pieces = carry_all(self.remote, &missing, receive).await?;
            match (self.tool, resumed) {
                (Tool::Cksum, 0) => Ok((PieceSum::join(pieces), resumed)),
                _ => Ok((layout.sum(file, part, self.tool).await?, resumed)),
            }
        };
        let link = self.remote.link().await?;
        let (there, (here, resumed)) = match link.server.is_fragile() {
            true => (job.lines().await?, here.await?),
            false => tokio::try_join!(job.lines(), here)?,
        };
        let is_whole = there.first().and_then(|line| Sum::parse(line)) == Some(here);
        if is_whole { Ok(resumed) } else { Err(self.changed()) }
    }

    async fn receive(
        &self,
        remote: Remote,
        file: &Arc<File>,
        piece: Range<u64>,
        lane: Lane,
    ) -> Result<PieceSum> {
        let request = Request::reading(&script::GET_RANGE).bulk().path(self.path)?.arg(piece.start / MIB);
        let mut job = request.arg((piece.end - piece.start).div_ceil(MIB)).start(&remote, Input::None);
        let (mut sum, mut batch) = (PieceSum::starting_at(piece.start), Vec::new());
        let (mut written, mut received) = (piece.start, piece.start);
        while let Some(mut chunk) = job.chunk().await? {
            // A file that has grown sends more than was asked for.
            chunk.truncate((piece.end - received).min(chunk.len() as u64) as usize);
            received += chunk.len() as u64;
            sum.update(&chunk);
            batch.push(chunk);
            if received - written < BATCH && received < piece.end {
                continue;
            }
            let (file, batch, failed) =
                (file.clone(), std::mem::take(&mut batch), local_error(&self.destination));
            let write =
                move |at, chunk: &Bytes| file.write_all_at(chunk, at).map(|()| at + chunk.len() as u64);
            blocking(move || batch.iter().try_fold(written, write).map_err(failed)).await?;
            self.meter.add(received - written);
            lane.moved(received - written).await;
            written = received;
        }
        if written == piece.end { Ok(sum) } else { Err(self.changed()) }
    }
}

/// Opens and locks a part, says whether it is empty, and clears away those of no more use. Blocks.
fn open_part(part: &Path) -> Result<(Arc<File>, bool)> {
    let folder = part.parent().unwrap_or(part);
    let failed = local_error(folder);
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(part).map_err(&failed)?;
    let found = file.metadata().map_err(&failed)?;
    // Its name can be guessed, so in a shared folder it may be somebody else's.
    let shared = folder.metadata().map_err(&failed)?.mode() & 0o002 != 0;
    let foreign = shared && found.uid() != rustix::process::geteuid().as_raw();
    if foreign
        || !found.is_file()
        || found.nlink() > 1
        || matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
    {
        return Err(Error::new(Code::Busy, format!("{} is in use by something else", show(part)))
            .hint("wait for the other copy to end, or choose another destination"));
    }
    for other in folder.read_dir().into_iter().flatten().flatten().filter(|other| other.path() != part) {
        let (path, name) = (other.path(), other.file_name());
        let is_part =
            name.len() == part.file_name().map_or(0, OsStr::len) && name.as_bytes().starts_with(b".towline-");
        let is_old = || {
            other
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|when| when.elapsed().is_ok_and(|age| age > PART_LIFE))
        };
        if is_part && (path.file_stem() == part.file_stem() || is_old()) {
            let _ = fs::remove_file(path);
        }
    }
    Ok((Arc::new(file), found.len() == 0))
}

/// Makes `file`, which is at `temp`, the content of `destination`. As with `cp`, a file that is
/// there keeps its mode, owner and links. Blocks.
fn place(mut file: &File, temp: &Path, destination: &Path, mode: u32) -> io::Result<()> {
    let old = destination.metadata().ok();
    if let Some(old) = &old
        && (old.nlink() > 1 || fchown(file, Some(old.uid()), Some(old.gid())).is_err())
    {
        // It grows first, so that a full disk is met while the old bytes are whole.
        let mut target = File::options().write(true).open(destination)?;
        file.seek(io::SeekFrom::Start(old.len()))?;
        target.seek(io::SeekFrom::End(0))?;
        io::copy(&mut file, &mut target).inspect_err(|_| drop(target.set_len(old.len())))?;
        file.rewind()?;
        target.rewind()?;
        io::copy(&mut file.take(old.len()), &mut target)?;
        return target.set_len(file.metadata()?.len());
    }
    file.set_permissions(Permissions::from_mode(old.map_or(mode, |old| old.mode() & 0o777)))?;
    fs::rename(temp, destination)
}

async fn get_tree(job: &mut Job, plan: &Plan, destination: PathBuf, meter: &Meter) -> Result<Tally> {
    let (sender, chunks) = mpsc::channel(8);
    let (roots, meter) = (plan.roots.clone(), meter.clone());
    let unpacking = blocking(move || {
        let from = Arriving { chunks, chunk: Bytes::new() };
        unpack::unpack(from, &destination, &roots, &|bytes| meter.add(bytes))
    });
    let receiving = async move {
        // After a tar's end comes padding, which nobody takes. Only the status says that it is whole.
        while let Some(chunk) = job.chunk().await? {
            let _ = sender.send(chunk).await;
        }
        Ok(())
    };
    // Where the link fails, the tar is cut short as well, and the link's error is the one to give.
    let ((), staged) = tokio::try_join!(biased; receiving, unpacking)?;
    blocking(move || staged.place()).await
}

/// Chunks from the daemon's thread, for a reader that blocks.
struct Arriving {
    chunks: mpsc::Receiver<Bytes>,
    chunk: Bytes,
}

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() {
            self.chunk = self.chunks.blocking_recv().unwrap_or_default();
        }
        let count = self.chunk.len().min(buffer.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}
