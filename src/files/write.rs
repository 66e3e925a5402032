//! Writing one file in one round trip. The host is not asked for anything until all of the content
//! is here, so a caller that dies part of the way changes nothing.

use std::fs::File;
use std::io::Write as _;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::fault::stale;
use super::job::{Request, feed};
use super::sum::{Hash, Summer, Sums, Tool};
use super::turn::Turn;
use super::{diff, read, script, temp_name};
use crate::api::files::{Amount, Contents, Read, TEXT_LIMIT, Write, Written, show_path};
use crate::api::{Code, Error, Result, RunId, blocking};
use crate::run::{Input, Remote};

/// Content up to this size is summed on the daemon's own thread, which is quicker than handing it over.
const SMALL: usize = 64 << 10;

/// All of a file's new content.
pub struct Content {
    held: Held,
    size: u64,
    sums: Sums,
}

enum Held {
    Memory(Bytes),
    /// In a file that has no name.
    Spooled(Arc<File>),
}

impl Content {
    pub async fn new(bytes: Bytes) -> Result<Self> {
        let small = bytes.len() <= SMALL;
        let make =
            move || Ok(Self { size: bytes.len() as u64, sums: Sums::of(&bytes), held: Held::Memory(bytes) });
        if small { make() } else { blocking(make).await }
    }

    /// Takes in all of `input`. What is too much for memory waits in `spool_dir`.
    pub async fn gather(input: Input, spool_dir: &Path) -> Result<Self> {
        let mut stream = match input {
            Input::None => return Self::new(Bytes::new()).await,
            Input::Bytes(bytes) => return Self::new(bytes).await,
            Input::Stream(stream) => stream,
        };
        let mut head = Vec::new();
        while head.len() as u64 <= TEXT_LIMIT {
            match stream.recv().await {
                Some(chunk) => head.extend_from_slice(&chunk?),
                None => return Self::new(head.into()).await,
            }
        }
        let spool_dir = spool_dir.to_owned();
        blocking(move || {
            let failed = |cause| {
                Error::io(format!("cannot hold the content in {}", spool_dir.display()), cause)
                    .hint("free some space there, or copy a file with `towline put`")
            };
            let mut file = tempfile::tempfile_in(&spool_dir).map_err(failed)?;
            let (mut summers, mut size) = ([Tool::Cksum.start(), Tool::Md5sum.start()], 0);
            for chunk in std::iter::once(Ok(head.into())).chain(std::iter::from_fn(|| stream.blocking_recv()))
            {
                let chunk: Bytes = chunk?;
                file.write_all(&chunk).map_err(failed)?;
                summers.iter_mut().for_each(|summer| summer.update(&chunk));
                size += chunk.len() as u64;
            }
            let [cksum, md5sum] = summers.map(Summer::finish);
            Ok(Self { held: Held::Spooled(Arc::new(file)), size, sums: Sums { cksum, md5sum } })
        })
        .await
    }
}

/// What the file must be for a write to go ahead.
#[derive(Clone, PartialEq)]
pub(super) enum Expect {
    Anything,
    Absent,
    Hash(Hash),
}

impl Expect {
    /// No file has a hash that we cannot read.
    pub fn given(hash: Option<&str>, path: &[u8]) -> Result<Self> {
        let Some(hash) = hash else { return Ok(Self::Anything) };
        Hash::parse(hash).map(Self::Hash).ok_or_else(|| {
            Error::new(Code::StaleFile, format!("{} does not have the hash {hash:?}", show_path(path)))
                .hint("nothing was written; read it again, and pass the `hash` that comes with it")
        })
    }
}

/// The arguments that `write.sh` and `write_all.sh` take for a file, but for its size.
pub(super) fn file_args(request: Request, path: &[u8], expect: &Expect, sums: &Sums) -> Result<Request> {
    let (command, sum) = match expect {
        Expect::Anything => ("any", ""),
        Expect::Absent => ("absent", ""),
        Expect::Hash(hash) => hash.recipe(),
    };
    let request = request.path(path)?.arg(temp_name()).arg(command).arg(sum);
    Ok(request.arg(sums.cksum.as_str()).arg(sums.md5sum.as_str()))
}

/// What `write.sh` reports.
pub(super) struct Saved {
    tool: Tool,
    created: bool,
    /// The path was a folder, and the file went into it.
    pub into: bool,
}

/// Runs `write.sh`. A copy has a name, for when `path` is a folder, and a mode, for when it is new.
pub(super) async fn save(
    remote: &Remote,
    request: Request,
    (path, expect): (&[u8], &Expect),
    content: &Content,
    copy: Option<(&[u8], u32)>,
) -> Result<Saved> {
    // Without a size it is read to its end, which is quicker for bulk.
    let size = matches!(content.held, Held::Memory(_)).then_some(content.size);
    let mut request = file_args(request, path, expect, &content.sums)?.optional(size);
    if let Some((name, mode)) = copy {
        request = request.bytes(name).arg(format!("{mode:o}"));
    }
    let lines = match &content.held {
        Held::Memory(bytes) => request.start(remote, Input::Bytes(bytes.clone())).lines().await?,
        Held::Spooled(file) => {
            let (input, sender) = feed();
            let mut job = request.start(remote, input);
            job.lines_while(sender.send_file(file, 0..content.size, |_| async {})).await?
        }
    };
    let tool = lines.first().and_then(|tool| Tool::parse(tool)).unwrap_or(Tool::Cksum);
    let said = |word: &str| lines.iter().any(|line| line == word);
    Ok(Saved { tool, created: said("created"), into: said("into") })
}

/// A write that has not happened yet.
pub struct Plan<'a> {
    remote: &'a Remote,
    op: &'a Write,
    content: Content,
    expect: Expect,
}

impl<'a> Plan<'a> {
    pub fn new(remote: &'a Remote, op: &'a Write, content: Content) -> Result<Self> {
        if [&b"/"[..], b"/.", b"/.."].iter().any(|end| op.path.ends_with(end)) {
            return Err(
                Error::invalid(format!("{} is a folder", show_path(&op.path))).hint("name a file in it")
            );
        }
        Ok(Self { remote, op, content, expect: Expect::given(op.if_hash.as_deref(), &op.path)? })
    }

    /// The change, for a person to approve. It takes a round trip, and the write then goes ahead only
    /// on the file that was shown.
    pub async fn describe(&mut self) -> Result<String> {
        let Write { target, path, sudo, .. } = self.op;
        let shown = show_path(path);
        let op = Read { amount: Amount::Head(TEXT_LIMIT), sudo: *sudo, ..Read::new(target, path.clone()) };
        let old = match read::read(self.remote, &op, |_| async {}).await {
            Ok(Contents::File(file)) => Some(file),
            Ok(Contents::Folder(_)) => {
                return Err(Error::invalid(format!("{shown} is a folder")).hint("name a file in it"));
            }
            Err(error) if error.code == Code::NotFound => None,
            Err(error) => return Err(error),
        };
        let found = match &old {
            Some(file) => Expect::given(Some(&file.hash), path)?,
            None => Expect::Absent,
        };
        if self.expect != Expect::Anything && self.expect != found {
            return Err(stale(&shown));
        }
        self.expect = found;

        let size = self.content.size;
        let mut text = match &old {
            Some(file) => format!("replace {shown} ({} bytes) with {size} bytes\n", file.size),
            None => format!("create {shown} with {size} bytes\n"),
        };
        match &self.content.held {
            Held::Memory(new) if old.as_ref().is_none_or(|file| !file.truncated) => {
                let (old, new) = (old.map_or_default(|file| file.content), new.clone());
                text += &blocking(move || Ok(diff::unified(&shown, &old, &new))).await?;
            }
            _ => text += "It is too large for its content to be shown.\n",
        }
        Ok(text)
    }

    pub async fn commit(self, id: RunId) -> Result<Written> {
        let Self { remote, op, content, expect } = self;
        let _turn = Turn::take(&remote.host.resolved.hostname, [&*op.path]).await;
        let request = Request::new(&script::WRITE).sudo(op.sudo);
        let saved = save(remote, request, (&op.path, &expect), &content, None).await.map_err(unconfirmed)?;
        let hash = content.sums.hash(saved.tool).to_string();
        Ok(Written { id, hash, bytes: content.size, created: saved.created })
    }
}

/// Says what a lost link means for the one file that was on its way.
pub(super) fn unconfirmed(error: Error) -> Error {
    match error.code {
        Code::LinkLost => error.hint("the file is whole, as it was or as it was to be; read it to see which"),
        _ => error,
    }
}
