//! Unpacking a tar from the host, which is not trusted. All of it blocks.
//!
//! The tree is built in an empty private folder, where an entry may only go into a folder that an
//! earlier entry made. Only a whole tree is moved to its destination, and no link is followed there.

use std::cell::Cell;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use tar::{Archive, Entry, EntryType};
use tempfile::TempDir;

use super::roots::Roots;
use super::{Tally, local_error, show, temp_builder};
use crate::api::{Code, Error, Result};

/// The most that may stand between one file's content and the next, since names are read into memory.
const LONGEST_HEADER: u64 = 1 << 20;

/// A tree that is not in place yet. Dropping it removes it.
pub struct Staged {
    holder: TempDir,
    destination: PathBuf,
    /// Each folder's path below the top, and the mode that it gets last of all.
    modes: Vec<(PathBuf, u32)>,
    /// The last folder that was found to be a real one.
    checked: PathBuf,
    tally: Tally,
}

/// `destination` is a real path. `moved` is called with the size of each piece of content.
pub fn unpack(from: impl Read, destination: &Path, roots: &Roots, moved: &dyn Fn(u64)) -> Result<Staged> {
    let beside = if destination.is_dir() { destination } else { destination.parent().unwrap_or(destination) };
    let holder = temp_builder().permissions(Permissions::from_mode(0o700)).tempdir_in(beside);
    let mut staged = Staged {
        holder: holder.map_err(local_error(beside))?,
        destination: destination.into(),
        modes: Vec::new(),
        checked: PathBuf::new(),
        tally: Tally::default(),
    };
    fs::create_dir(staged.top()).map_err(local_error(beside))?;
    let allowance = Cell::new(LONGEST_HEADER);
    let mut archive = Archive::new(Allowed { from, allowance: &allowance });
    let damaged =
        |cause| Error::io("the host sent a damaged tar", cause).hint("nothing was copied; try again");
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        allowance.set(entry.size().saturating_add(LONGEST_HEADER));
        staged.add(&mut entry, roots, moved)?;
        allowance.set(LONGEST_HEADER);
    }
    Ok(staged)
}

impl Staged {
    fn top(&self) -> PathBuf {
        self.holder.path().join("tree")
    }

    fn add(&mut self, entry: &mut Entry<impl Read>, roots: &Roots, moved: &dyn Fn(u64)) -> Result<()> {
        let kind = entry.header().entry_type();
        if kind == EntryType::XGlobalHeader {
            return Ok(());
        }
        let failed = local_error(&self.destination.clone());
        let below = self.admit(&entry.path().map_err(&failed)?)?;
        let (path, real) = (self.top().join(&below), self.destination.join(&below));
        roots.check_entry(&real)?;
        // The host does not get to plant a set-user-id program.
        let mode = entry.header().mode().map_err(&failed)? & 0o777;
        let target = entry.link_name().map_err(&failed)?.unwrap_or_default().into_owned();
        let made = match kind {
            EntryType::Directory => {
                self.modes.push((below.clone(), mode));
                if below.is_empty() { Ok(()) } else { fs::create_dir(&path) }
            }
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                self.tally.files += 1;
                self.tally.bytes += entry.size();
                write_file(entry, &path, mode, moved)
            }
            EntryType::Symlink => {
                roots.check_link(&real, &target)?;
                self.tally.files += 1;
                symlink(target, &path)
            }
            EntryType::Link => {
                let first = self.top().join(self.admit(&target)?);
                if !first.symlink_metadata().is_ok_and(|found| found.is_file()) {
                    return Err(unsafe_entry(&below, "is a second name for something that is not a file"));
                }
                self.tally.files += 1;
                fs::hard_link(first, &path)
            }
            _ => {
                self.tally.skipped += 1;
                Ok(())
            }
        };
        made.map_err(local_error(&real))
    }

    /// `name` as a path below the top, all of whose parents are folders that we made.
    fn admit(&mut self, name: &Path) -> Result<PathBuf> {
        let mut below = PathBuf::new();
        for part in name.components() {
            match part {
                Component::CurDir => {}
                Component::Normal(part) => below.push(part),
                _ => return Err(unsafe_entry(name, "points outside the tree")),
            }
        }
        // Nothing here is ever replaced, so a folder that was real stays real.
        let parents = below.ancestors().skip(1).take_while(|parent| !self.checked.starts_with(parent));
        for parent in parents {
            if !self.top().join(parent).symlink_metadata().is_ok_and(|found| found.is_dir()) {
                return Err(unsafe_entry(name, "is not in one of the tree's own folders"));
            }
        }
        self.checked = below.parent().unwrap_or(&below).into();
        Ok(below)
    }

    /// Moves the tree to its destination. Folders that are there keep their modes and what else they hold.
    pub fn place(mut self) -> Result<Tally> {
        let (top, destination) = (self.top(), &self.destination);
        self.modes.retain(|(below, _)| !destination.join(below).is_dir());
        merge(&top, destination, &|_, _| Ok(()))?;
        merge(&top, destination, &|from, to| fs::rename(from, to)).map_err(|error| {
            error.hint("part of the tree is in place; remove the cause and copy it again")
        })?;
        for (below, mode) in self.modes.iter().rev() {
            let path = destination.join(below);
            fs::set_permissions(&path, Permissions::from_mode(*mode)).map_err(local_error(&path))?;
        }
        Ok(self.tally)
    }
}

/// Calls `put` on each thing that has to move, and fails where a folder meets something else.
fn merge(from: &Path, to: &Path, put: &dyn Fn(&Path, &Path) -> io::Result<()>) -> Result<()> {
    let is_dir = |path: &Path| path.symlink_metadata().map(|found| found.is_dir());
    match (is_dir(from).map_err(local_error(to))?, is_dir(to)) {
        (true, Ok(true)) => {
            let names =
                from.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
            let names: Vec<_> = names.map_err(local_error(to))?;
            names.iter().try_for_each(|name| merge(&from.join(name), &to.join(name), put))
        }
        (false, Ok(false)) | (_, Err(_)) => put(from, to).map_err(local_error(to)),
        _ => Err(Error::invalid(format!("{} is a folder on one side and not on the other", show(to)))
            .hint("nothing was copied; move it out of the way, or choose another destination")),
    }
}

fn write_file(entry: &mut Entry<impl Read>, path: &Path, mode: u32, moved: &dyn Fn(u64)) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    let mut left = entry.size();
    while left > 0 {
        let count = io::copy(&mut entry.by_ref().take(1 << 20), &mut file)?;
        if count == 0 {
            return Err(io::Error::other("the host sent only part of it"));
        }
        moved(count);
        left = left.saturating_sub(count);
    }
    file.set_permissions(Permissions::from_mode(mode))
}

fn unsafe_entry(name: &Path, why: &str) -> Error {
    Error::new(Code::Denied, format!("the host sent {}, which {why}", show(name)))
        .hint("nothing was copied; an honest tar does not send this, so do not trust the host")
}

/// A reader that fails once its allowance is used up.
struct Allowed<'a, R> {
    from: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Allowed<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.from.read(buffer)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry's name is too long"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tar of `(kind, name, target)`, written past the checks that the crate's builder makes.
    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (kind, name, target) in entries {
            let content: &[u8] = if kind.is_file() { b"planted" } else { b"" };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(*kind);
            header.set_mode(0o4755);
            header.set_size(content.len() as u64);
            header.set_cksum();
            tar.append(&header, content).unwrap();
        }
        tar.into_inner().unwrap()
    }

    fn get(tar: &[u8], destination: &Path) -> Result<Tally> {
        unpack(tar, destination, &Roots::default(), &|_| {})?.place()
    }

    #[test]
    fn nothing_is_written_outside_the_destination() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let local = tempfile::tempdir().unwrap();
        let outside = local.path().to_str().unwrap();
        let victim = format!("{outside}/victim");
        fs::write(&victim, "whole").unwrap();
        let tars: &[&[_]] = &[
            &[(Regular, "../../victim", "")],
            &[(Directory, "a", ""), (Regular, "a/../../../victim", "")],
            &[(Regular, &victim, "")],
            &[(Symlink, "a", outside), (Regular, "a/victim", "")],
            &[(Symlink, "a", outside), (Directory, "a", ""), (Regular, "a/victim", "")],
            &[(Symlink, "a", &victim), (Regular, "a", "")],
            &[(Symlink, ".", outside), (Regular, "victim", "")],
            &[(Link, "a", &victim), (Regular, "a", "")],
            &[(Symlink, "a", outside), (Link, "b", "a/victim")],
        ];
        for entries in tars {
            assert!(get(&tar(entries), &local.path().join("copy")).is_err(), "{entries:?}");
            assert_eq!(fs::read(&victim).unwrap(), b"whole");
            assert_eq!(local.path().read_dir().unwrap().count(), 1, "{entries:?}");
        }
    }

    #[test]
    fn a_link_from_an_earlier_copy_is_not_followed() {
        use EntryType::{Directory, Regular, Symlink};
        let local = tempfile::tempdir().unwrap();
        let copy = local.path().join("copy");
        get(&tar(&[(Symlink, "a", ".."), (Symlink, "b", "../victim")]), &copy).unwrap();

        assert!(get(&tar(&[(Directory, "a", ""), (Regular, "a/victim", "")]), &copy).is_err());
        get(&tar(&[(Regular, "b", "")]), &copy).unwrap();

        assert!(!local.path().join("victim").exists());
        assert_eq!(copy.join("b").symlink_metadata().unwrap().permissions().mode() & 0o7777, 0o755);
    }
}
