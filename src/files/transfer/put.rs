//! From this machine to the host.

use std::fs::{File, Metadata};
use std::io::{BufWriter, Read};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::lanes::{Lane, carry_all};
use super::ranges::{self, Layout, MIB};
use super::roots::Roots;
use super::{LARGE, Meter, Plan, Tally, inside, local_error, name_of, not_a_file, pack, show};
use crate::api::files::show_path;
use crate::api::{Blob, Error, Result, blocking};
use crate::files::job::{Request, feed};
use crate::files::sum::{PieceSum, Sum, Tool};
use crate::files::write::{Content, Expect, save, unconfirmed};
use crate::files::{script, temp_name};
use crate::run::{Input, Remote};

pub enum Source {
    File(Arc<File>, Box<Metadata>),
    /// Its real path.
    Tree(PathBuf, Tally),
}

impl Source {
    /// Blocks.
    pub fn open(path: &Path, recursive: bool, roots: &Roots) -> Result<Self> {
        let failed = local_error(path);
        let found = path.metadata().map_err(&failed)?;
        if found.is_dir() && !recursive {
            return Err(Error::invalid(format!("{} is a folder", show(path)))
                .hint("add -r to copy all that is in it"));
        }
        if found.is_dir() {
            let real = path.canonicalize().map_err(failed)?;
            return pack::survey(&real, roots).map(|tally| Self::Tree(real, tally));
        }
        if !found.is_file() {
            return Err(not_a_file(path));
        }
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(failed)?;
        Ok(Self::File(Arc::new(file), Box::new(found)))
    }

    pub fn tally(&self) -> Tally {
        match self {
            Self::File(_, found) => Tally::file(found.len()),
            Self::Tree(_, tally) => *tally,
        }
    }
}

/// Returns where the copy is.
pub async fn put(remote: &Remote, plan: &Plan, source: &Source, meter: &Meter) -> Result<(Blob, Tally)> {
    meter.expect(source.tally().bytes);
    let (path, name) = (&plan.op.remote, name_of(&plan.op.local));
    let (into, tally) = match source {
        Source::Tree(root, tally) => (put_tree(remote, plan, root, meter).await?, *tally),
        Source::File(file, found) => {
            let (name, mode) = (name.unwrap_or_default(), found.mode() & 0o777);
            let upload = Upload { remote, plan, file, found, name, mode, meter };
            if found.len() > LARGE { upload.in_ranges().await? } else { upload.at_once().await? }
        }
    };
    Ok((inside(path, name.filter(|_| into)), tally))
}

/// Each way of sending also says whether the destination was a folder.
struct Upload<'a> {
    remote: &'a Remote,
    plan: &'a Plan,
    file: &'a Arc<File>,
    found: &'a Metadata,
    name: &'a [u8],
    mode: u32,
    meter: &'a Meter,
}

impl Upload<'_> {
    async fn at_once(&self) -> Result<(bool, Tally)> {
        let (file, failed) = (self.file.clone(), local_error(&self.plan.local));
        // Files under /proc claim to be empty.
        let most = if self.found.len() == 0 { LARGE } else { self.found.len() };
        let bytes = blocking(move || {
            let mut bytes = Vec::new();
            (&*file).take(most).read_to_end(&mut bytes).map(|_| bytes).map_err(failed)
        });
        let bytes = bytes.await?;
        let (size, content) = (bytes.len() as u64, Content::new(bytes.into()).await?);
        let (request, place) = (Request::new(&script::WRITE), (&*self.plan.op.remote, &Expect::Anything));
        let saved = save(self.remote, request, place, &content, Some((self.name, self.mode))).await;
        let into = saved.map_err(unconfirmed)?.into;
        self.meter.add(size);
        Ok((into, Tally::file(size)))
    }

    async fn in_ranges(&self) -> Result<(bool, Tally)> {
        let Self { remote, plan, file, found, name, .. } = *self;
        let (layout, mode) = (Layout { size: found.len() }, format!("{:o}", self.mode));
        // Only one version of one file ever writes into a part, even if two transfers overlap.
        let part = ranges::part_name(&inside(&plan.op.remote, Some(name)), version(found).as_bytes());
        let request = Request::new(&script::PUT_BEGIN).path(&plan.op.remote)?.arg(temp_name()).bytes(name);
        let request = request.arg(&mode).arg(part).arg(layout.block_mib()).arg(layout.blocks());
        let mut job = request.start(remote, Input::None);
        let tool = Tool::parse(&job.line().await?).ok_or_else(|| job.garbled())?;
        let into = job.line().await? == "into";
        let part = job.field(0).await?.ok_or_else(|| job.garbled())?;
        let missing = layout.missing(file, &plan.local, tool, job.lines().await?).await?;
        drop(job);
        let resumed = layout.size - ranges::length(&missing);
        self.meter.add(resumed);

        let path = inside(&plan.op.remote, into.then_some(name));
        let sum = match self.fill((&path, &part), &missing, tool).await {
            Ok(sum) => sum,
            Err(error) if ranges::can_resume(&error) => {
                return Err(ranges::resume_hint(error, &show_path(&part)));
            }
            Err(error) => {
                // A full disk is the likely cause, and the part is what filled it.
                let _ = Request::new(&script::DISCARD).about(&path).bytes(&part).lines(remote).await;
                return Err(error);
            }
        };
        let request = Request::new(&script::PUT_END).path(&path)?.bytes(&part).arg(mode).arg(sum.as_str());
        request.lines(remote).await.map_err(unconfirmed)?;
        Ok((into, Tally { resumed, ..Tally::file(layout.size) }))
    }

    /// Sends what the part lacks, and gives the sum that it should then have.
    async fn fill(&self, place: (&[u8], &[u8]), missing: &[Range<u64>], tool: Tool) -> Result<Sum> {
        let layout = Layout { size: self.found.len() };
        let read_again = || layout.sum(self.file, &self.plan.local, tool);
        let sent =
            carry_all(self.remote, missing, |remote, piece, lane| self.send(remote, place, piece, lane));
        if tool != Tool::Cksum || ranges::length(missing) < layout.size {
            return tokio::try_join!(sent, read_again()).map(|(_, sum)| sum);
        }
        let (pieces, file) = (sent.await?, self.file.clone());
        // The pieces' sums say what was sent, which is no state of a file that changed meanwhile.
        let now = blocking(move || Ok(file.metadata().ok().as_ref().map(version))).await?;
        if now == Some(version(self.found)) { Ok(PieceSum::join(pieces)) } else { read_again().await }
    }

    async fn send(
        &self,
        remote: Remote,
        (path, part): (&[u8], &[u8]),
        piece: Range<u64>,
        lane: Lane,
    ) -> Result<PieceSum> {
        let ((input, sender), mut sum) = (feed(), PieceSum::starting_at(piece.start));
        let request = Request::new(&script::PUT_RANGE).bulk().about(path).bytes(part).arg(piece.start / MIB);
        let moved = |chunk: &[u8]| {
            sum.update(chunk);
            self.meter.add(chunk.len() as u64);
            lane.moved(chunk.len() as u64)
        };
        request.start(&remote, input).lines_while(sender.send_file(self.file, piece, moved)).await?;
        Ok(sum)
    }
}

/// Differs once a file has been written to or replaced.
fn version(found: &Metadata) -> String {
    format!("{} {} {} {}", found.ino(), found.len(), found.mtime(), found.mtime_nsec())
}

async fn put_tree(remote: &Remote, plan: &Plan, root: &Path, meter: &Meter) -> Result<bool> {
    let path = &plan.op.remote;
    let path = &path[..path.iter().rposition(|byte| *byte != b'/').map_or(path.len(), |at| at + 1)];
    let request = Request::new(&script::PUT_TREE).path(path)?.arg(temp_name());
    let (input, sender) = feed();
    let mut job = request.bytes(name_of(&plan.op.local).unwrap_or_default()).start(remote, input);
    let (root, roots, meter) = (root.to_owned(), plan.roots.clone(), meter.clone());
    let packing = blocking(move || {
        let to = BufWriter::with_capacity(64 << 10, sender.clone());
        match pack::pack(&root, &roots, to, &|bytes| meter.add(bytes)) {
            // The host has stopped listening, and will say why.
            Err(_) if sender.is_closed() => Ok(()),
            packed => packed,
        }
    });
    Ok(job.lines_while(packing).await?.iter().any(|line| line == "into"))
}
