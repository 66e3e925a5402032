//! Where the history's files are, and how they are opened. A store that is damaged, foreign or newer is
//! refused before anything is written to it.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::api::{Code, Error, Paths, Result, RunId};

/// Only ever append to this: stores in use have had the earlier steps. Its length is the format's version.
const STEPS: &[&str] = &[include_str!("schema-1.sql")];
const APPLICATION_ID: i64 = 0x546f_776c;
/// How long another process may hold the database before that is reported.
const BUSY: Duration = Duration::from_secs(2);
const PRAGMAS: &str =
    "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608";

#[derive(Clone)]
pub struct Place {
    dir: PathBuf,
}

impl Place {
    pub fn new(paths: &Paths) -> Self {
        Self { dir: paths.data_dir.clone() }
    }

    pub fn database(&self) -> PathBuf {
        self.dir.join("history.db")
    }

    pub fn ids(&self) -> PathBuf {
        self.dir.join("last-run")
    }

    pub fn spills(&self) -> PathBuf {
        self.dir.join("history.output")
    }

    pub fn spill(&self, id: RunId) -> PathBuf {
        self.spills().join(id.to_string())
    }

    /// The folder in which each detached run has a file, named by its id, for as long as it is open.
    pub fn tickets(&self) -> PathBuf {
        self.dir.join("jobs")
    }

    /// The highest stored id, unless the store cannot say at once. It writes nothing.
    pub(super) fn last_id(&self) -> Option<RunId> {
        if fs::metadata(self.database()).map_or(true, |found| found.len() == 0) {
            return Some(RunId(0));
        }
        self.check_header().ok()?;
        let store = self.read().ok()?;
        store.busy_timeout(Duration::ZERO).ok()?;
        let last: i64 =
            store.query_row("SELECT coalesce(max(id), 0) FROM runs", [], |row| row.get(0)).ok()?;
        last.try_into().ok().map(RunId)
    }

    pub(super) fn read(&self) -> Result<Connection> {
        self.connect(OpenFlags::SQLITE_OPEN_READ_ONLY)
    }

    pub(super) fn verify(&self) -> Result<()> {
        let found = self.read()?.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
        match found.map_err(|cause| self.explain(&cause))?.lines().last() {
            Some("ok") => Ok(()),
            fault => Err(self.damaged(fault.unwrap_or_default())),
        }
    }

    /// Opens the store for writing, creating or migrating it where that is needed. This process must have
    /// no other connection to it: closing a file gives up the process's locks on it.
    pub(super) fn write(&self) -> Result<Connection> {
        Paths::make_dir(&self.dir)?;
        // SQLite would let others read it, and gives its side files the same mode.
        let created = OpenOptions::new().append(true).create(true).mode(0o600).open(self.database());
        drop(created.map_err(|cause| self.failure(cause))?);
        self.check_header()?;
        let mut store = self.connect(OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let quiet_close =
            |store: &Connection, on| store.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, on);
        let facts = "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)
                     FROM pragma_user_version, pragma_application_id";
        let (version, application, tables): (i64, i64, i64) = quiet_close(&store, true)
            .and_then(|_| store.query_row(facts, [], |row| row.try_into()))
            .map_err(|cause| self.explain(&cause))?;
        self.check_version(version)?;
        if tables > 0 && application != APPLICATION_ID {
            return Err(self.damaged("it is some other program's database"));
        }
        let first = if tables == 0 { "PRAGMA auto_vacuum = INCREMENTAL;" } else { "" };
        let set_up = store.execute_batch(&format!("{PRAGMAS}; {first} PRAGMA journal_mode = WAL"));
        set_up.map_err(|cause| self.explain(&cause))?;
        migrate(&mut store, version as usize).map_err(|cause| self.failure(cause))?;
        quiet_close(&store, false).map_err(|cause| self.explain(&cause))?;
        Ok(store)
    }

    fn connect(&self, flags: OpenFlags) -> Result<Connection> {
        Connection::open_with_flags(self.database(), flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)
            .and_then(|store| store.busy_timeout(BUSY).map(|()| store))
            .map_err(|cause| self.explain(&cause))
    }

    /// Reads the file itself, since SQLite makes side files even to read.
    fn check_header(&self) -> Result<()> {
        let mut header = Vec::new();
        let read = File::open(self.database()).and_then(|file| file.take(64).read_to_end(&mut header));
        match (read.map_err(|cause| self.failure(cause))?, header.last_chunk()) {
            (0, _) => Ok(()),
            (64, Some(version)) if header.starts_with(b"SQLite format 3\0") => {
                self.check_version(u32::from_be_bytes(*version).into())
            }
            _ => Err(self.damaged("it is not a database")),
        }
    }

    fn check_version(&self, version: i64) -> Result<()> {
        if (0..=STEPS.len() as i64).contains(&version) {
            return Ok(());
        }
        let (path, known) = (self.database(), STEPS.len());
        let message = format!(
            "{} was written by a newer towline (format {version}; this one knows {known}), so runs are not being recorded",
            path.display()
        );
        Err(Error::new(Code::StoreFailed, message).hint("upgrade towline, then run `towline daemon stop`"))
    }

    pub(super) fn explain(&self, cause: &rusqlite::Error) -> Error {
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => self.damaged(cause),
            _ => self.failure(cause),
        }
    }

    pub(super) fn failure(&self, cause: impl std::fmt::Display) -> Error {
        Error::new(Code::StoreFailed, format!("cannot use the history in {}: {cause}", self.dir.display()))
            .hint("see that its disk has room and that no other program holds history.db; commands still run")
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        let hint = format!(
            "it has been left as it is; to begin a new one, run `towline daemon stop` and move {}/history.* away",
            self.dir.display()
        );
        Error::new(Code::StoreFailed, format!("{} is damaged: {cause}", self.database().display())).hint(hint)
    }

    /// Removes a run's file of output, if it has one.
    pub(super) fn remove_spill(&self, id: RunId) -> io::Result<()> {
        fs::remove_file(self.spill(id)).or_else(ignore_missing)
    }

    /// Overwrites it first, as SQLite does with what it deletes.
    pub(super) fn erase_spill(&self, id: RunId) -> io::Result<()> {
        let file = match OpenOptions::new().write(true).open(self.spill(id)) {
            Ok(file) => file,
            Err(cause) => return ignore_missing(cause),
        };
        let (zeros, length) = (vec![0; 1 << 20], file.metadata()?.len());
        let overwritten = (0..length).step_by(zeros.len()).try_for_each(|offset| {
            file.write_all_at(&zeros[..zeros.len().min((length - offset) as usize)], offset)
        });
        // A full copy-on-write disk refuses to overwrite, and there it would not have helped.
        let _ = overwritten.and_then(|()| file.sync_data());
        self.remove_spill(id)
    }
}

/// Takes the steps after the first `taken`: all of them, or none.
fn migrate(store: &mut Connection, taken: usize) -> rusqlite::Result<()> {
    if taken == STEPS.len() {
        return Ok(());
    }
    let change = store.transaction()?;
    STEPS[taken..].iter().try_for_each(|step| change.execute_batch(step))?;
    change.pragma_update(None, "user_version", STEPS.len() as i64)?;
    change.commit()
}

fn ignore_missing(cause: io::Error) -> io::Result<()> {
    if cause.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(cause) }
}
