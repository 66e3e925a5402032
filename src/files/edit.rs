//! Edits over any number of files in two round trips: one to read them all, one to write them all.
//! Nothing is written unless every edit applies and every file is still as it was read.

use std::time::Duration;

use bytes::Bytes;
use memchr::{memchr, memmem};

use super::fault::{stale, too_large};
use super::job::{Job, Request};
use super::sum::{Hash, Sums, Tool};
use super::turn::Turn;
use super::write::{Expect, file_args};
use super::{diff, read, replace, script};
use crate::api::files::{Amount, Contents, Edit, EditedFile, Read, Replace, TEXT_LIMIT, show_path};
use crate::api::{Blob, Code, Error, Result, blocking, random_word};
use crate::run::{Input, Remote};

const MOST_EDITS: usize = 1000;
/// Each file adds to a script that some hosts take as one argument.
const MOST_FILES: usize = 200;
/// How long to spend on finding out what an interrupted request wrote.
const INQUIRY: Duration = Duration::from_secs(10);

/// Edits that apply, and have not been written yet.
pub struct Plan<'a> {
    remote: &'a Remote,
    op: &'a Edit,
    changes: Vec<Change>,
    /// The new content of each file that changes, one after the other.
    contents: Bytes,
    _turn: Turn,
}

struct Change {
    file: EditedFile,
    was: Hash,
    sums: Sums,
    size: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The edits leave it as it is.
    Same,
    NotWritten,
    Unknown,
    Written,
}

impl<'a> Plan<'a> {
    pub async fn new(remote: &'a Remote, op: &'a Edit) -> Result<Self> {
        let paths = paths(op)?;
        let turn = Turn::take(&remote.host.resolved.hostname, paths.iter().map(|path| &**path)).await;
        let boundary = random_word(24);
        let request = Request::reading(&script::READ_ALL).sudo(op.sudo).arg(&boundary).arg(TEXT_LIMIT + 1);
        let request = paths.iter().try_fold(request, |request, path| request.path(path))?;
        let mut job = request.start(remote, Input::None);
        let tool = Tool::parse(&job.line().await?).ok_or_else(|| job.garbled())?;
        let Some(printed) = job.rest(TEXT_LIMIT as usize + paths.len() * (boundary.len() + 4)).await? else {
            return Err(oversize(&paths));
        };
        let (edits, garbled) = (op.edits.clone(), job.garbled());
        let (changes, contents) = blocking(move || {
            let files = split(&printed, &boundary, paths.len()).ok_or(garbled)?;
            work_out(&paths, &files, &edits, tool)
        })
        .await?;
        Ok(Self { remote, op, changes, contents, _turn: turn })
    }

    /// The diffs of all the files.
    pub fn describe(&self) -> String {
        self.changes.iter().map(|change| change.file.diff.as_str()).collect()
    }

    /// Whether it ends well or not, [`Self::written`] then says what is known to have been written.
    pub async fn commit(&mut self) -> Result<()> {
        let mut pending: Vec<_> =
            self.changes.iter_mut().filter(|change| change.state != State::Same).collect();
        let several = match pending.len() {
            0 => return Ok(()),
            count => Some(count).filter(|count| *count > 1),
        };
        let mut request = match several {
            Some(count) => Request::new(&script::WRITE_ALL).arg(count).arg(self.contents.len()),
            None => Request::new(&script::WRITE),
        };
        for change in &pending {
            let expect = Expect::Hash(change.was.clone());
            request = file_args(request, &change.file.path, &expect, &change.sums)?.arg(change.size);
        }
        pending.iter_mut().for_each(|change| change.state = State::Unknown);
        let mut job = request.sudo(self.op.sudo).start(self.remote, Input::Bytes(self.contents.clone()));
        let ended = follow(&mut job, &mut pending).await;
        let rest = match (&ended, job.has_reported_all()) {
            (Ok(()), _) => State::Written,
            (Err(_), true) => State::NotWritten,
            (Err(_), false) => State::Unknown,
        };
        pending
            .iter_mut()
            .filter(|change| change.state == State::Unknown)
            .for_each(|change| change.state = rest);
        let _ = tokio::time::timeout(INQUIRY, self.inquire()).await;
        ended
    }

    /// Looks at the files that a lost link or a stop left in doubt.
    async fn inquire(&mut self) -> Result<()> {
        let remote = self.remote.apart();
        for change in self.changes.iter_mut().filter(|change| change.state == State::Unknown) {
            let op = Read::new(&self.op.target, change.file.path.clone());
            let op = Read { amount: Amount::Head(0), sudo: self.op.sudo, ..op };
            if let Contents::File(now) = read::read(&remote, &op, |_| async {}).await? {
                if now.hash == change.file.hash {
                    change.state = State::Written;
                } else if now.hash == change.was.to_string() {
                    change.state = State::NotWritten;
                }
            }
        }
        Ok(())
    }

    pub fn written(&self) -> impl Iterator<Item = &EditedFile> {
        self.changes.iter().filter(|change| change.state == State::Written).map(|change| &change.file)
    }

    /// Adds to the error that ended [`Self::commit`] what became of each file.
    pub fn account(&self, mut error: Error) -> Error {
        let all_as_before = |change: &Change| matches!(change.state, State::Same | State::NotWritten);
        if self.changes.len() == 1
            && !matches!(error.code, Code::LinkLost | Code::Cancelled)
            && self.changes.iter().all(all_as_before)
        {
            return error;
        }
        for (state, label) in [
            (State::Written, "written"),
            (State::Unknown, "may have been written"),
            (State::NotWritten, "not written"),
        ] {
            let in_state = self.changes.iter().filter(|change| change.state == state);
            let paths: Vec<String> = in_state.map(|change| show_path(&change.file.path)).collect();
            if !paths.is_empty() {
                error.message += &format!("; {label}: {}", paths.join(", "));
            }
        }
        match self.changes.iter().all(all_as_before) {
            true => error,
            false => {
                error.hint("read any file that is in doubt, and repeat only the edits that were not written")
            }
        }
    }

    pub fn into_files(self) -> Vec<EditedFile> {
        self.changes.into_iter().map(|change| change.file).collect()
    }
}

/// Marks each file as the script reports it.
async fn follow(job: &mut Job, pending: &mut [&mut Change]) -> Result<()> {
    let mut pending = pending.iter_mut();
    while let Some(line) = job.field(b'\n').await? {
        if line == b"wrote"
            && let Some(change) = pending.next()
        {
            change.state = State::Written;
        }
    }
    Ok(())
}

/// Each path once, in order.
fn paths(op: &Edit) -> Result<Vec<Blob>> {
    if op.edits.is_empty() {
        return Err(Error::invalid("there are no edits").hint("give a path, the old text and the new text"));
    }
    let mut paths = Vec::new();
    for edit in op.edits.iter().take(MOST_EDITS) {
        if !paths.contains(&edit.path) {
            paths.push(edit.path.clone());
        }
    }
    if op.edits.len() > MOST_EDITS || paths.len() > MOST_FILES {
        let message = format!("one request makes at most {MOST_EDITS} edits in {MOST_FILES} files");
        return Err(Error::new(Code::TooLarge, message).hint("split it into several"));
    }
    Ok(paths)
}

fn oversize(paths: &[Blob]) -> Error {
    match paths {
        [path] => too_large(&show_path(path), None)
            .hint("copy it with `towline get`, change it here and `put` it back, or run sed on the host"),
        _ => too_large("the content of these files together", None)
            .hint("edit fewer at once; one that is too large by itself can be copied with `towline get`"),
    }
}

/// For each path, the index of the first one that names the same file, and for that one the content.
fn split<'a>(mut printed: &'a [u8], boundary: &str, count: usize) -> Option<Vec<(usize, &'a [u8])>> {
    let mut files = Vec::new();
    for index in 0..count {
        let (number, rest) = printed.split_at(memchr(b'\n', printed)? + 1);
        let first = str::from_utf8(number).ok()?.trim().parse::<usize>().ok()?.checked_sub(1)?;
        let (content, after) = match files.get(first) {
            Some((same, _)) if *same == first => (&[][..], rest),
            None if first == index => {
                let end = memmem::find(rest, boundary.as_bytes())?;
                (&rest[..end], &rest[end + boundary.len()..])
            }
            _ => return None,
        };
        files.push((first, content));
        printed = after;
    }
    Some(files)
}

fn work_out(
    paths: &[Blob],
    files: &[(usize, &[u8])],
    edits: &[Replace],
    tool: Tool,
) -> Result<(Vec<Change>, Bytes)> {
    let file_of =
        |edit: &Replace| paths.iter().position(|path| *path == edit.path).map(|index| files[index].0);
    let (mut changes, mut contents) = (Vec::new(), Vec::new());
    for (index, (path, (_, old))) in
        paths.iter().zip(files).enumerate().filter(|(at, (_, file))| file.0 == *at)
    {
        if old.len() as u64 > TEXT_LIMIT {
            return Err(oversize(std::slice::from_ref(path)));
        }
        let (mut new, mut replacements) = (None::<Vec<u8>>, 0);
        for (number, edit) in edits.iter().enumerate().filter(|(_, edit)| file_of(edit) == Some(index)) {
            if matches!(Expect::given(edit.if_hash.as_deref(), path)?, Expect::Hash(hash) if !hash.describes(old))
            {
                return Err(stale(&show_path(path)));
            }
            let (result, count) =
                replace::apply(new.as_deref().unwrap_or(old), edit).map_err(|mut error| {
                    if edits.len() > 1 {
                        error.message.insert_str(
                            0,
                            &format!("edit {} of {}, so none was made: ", number + 1, edits.len()),
                        );
                    }
                    error
                })?;
            (new, replacements) = (Some(result), replacements + count);
        }
        let mut new = new.unwrap_or_default();
        let (sums, diff) = (Sums::of(&new), diff::unified(&show_path(path), old, &new));
        let state = if new == *old { State::Same } else { State::NotWritten };
        let file = EditedFile { path: path.clone(), replacements, hash: sums.hash(tool).to_string(), diff };
        changes.push(Change { file, was: Hash::of(tool, old), sums, size: new.len(), state });
        match state {
            State::Same => {}
            _ if contents.is_empty() => contents = new,
            _ => contents.append(&mut new),
        }
        if contents.len() as u64 > TEXT_LIMIT {
            return Err(oversize(paths));
        }
    }
    Ok((changes, contents.into()))
}
