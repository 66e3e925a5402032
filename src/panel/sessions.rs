//! Who may use the panel. A single-use *code* is swapped for a *token*, which lets requests in, and a *key*.
//!
//! While no daemon runs, any local user can serve a page on the port, and that page can read what the tab
//! has stored. So the token, which a tab stores, ends with the daemon. The key gets a new one from the next
//! daemon, and an open page holds it in memory only.
//!
//! What is written down lets nobody in: a key's hash, and only the variables that say where things are.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::Client;
use crate::api::{Caller, Error, Face, Paths, Result, lock, random_word};

pub const CODE_LIFE: Duration = Duration::from_secs(600);
/// A session ends when no page has used it for this long.
const SESSION_LIFE: Duration = Duration::from_hours(24);
/// How stale the time of a session's last use may be, so that few requests write to the disk.
const SEEN_WITHIN: Duration = Duration::from_mins(10);
/// Past this many codes, or sessions, the oldest goes.
const MOST: usize = 64;
/// The owner of what is run from the panel.
const OWNER: &str = "panel";
/// The variables that are written down. Any other may hold a secret.
const SAVED: &str = "HOME PATH USER LOGNAME SHELL LANG LC_ALL TMPDIR XDG_RUNTIME_DIR SSH_AUTH_SOCK KRB5CCNAME \
                     TOWLINE_HOME TOWLINE_SSH_CONFIG DSH_HOME ANSIBLE_INVENTORY DBUS_SESSION_BUS_ADDRESS";

struct Invitation {
    session: Session,
    _spent: DropGuard,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    /// Of its key. Comparing hashes also keeps the time that a comparison takes from telling anything.
    hash: String,
    port: u16,
    seen: SystemTime,
    caller: Caller,
    /// Missing until its page has come to this daemon.
    #[serde(skip)]
    access: Option<Access>,
}

#[derive(Clone)]
pub struct Access {
    pub token: String,
    pub key: String,
}

impl Session {
    fn has_token(&self, its_hash: &str) -> bool {
        self.access.as_ref().is_some_and(|access| hash(&access.token) == its_hash)
    }

    fn age(&self) -> Duration {
        self.seen.elapsed().unwrap_or_default()
    }
}

pub struct Sessions {
    paths: Paths,
    invitations: Mutex<Vec<Invitation>>,
    /// The most recently used last.
    sessions: Mutex<Vec<Session>>,
}

fn hash(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

fn file(paths: &Paths) -> PathBuf {
    paths.data_dir.join("panel.json")
}

fn push<T>(list: &mut Vec<T>, item: T) {
    list.drain(..(list.len() + 1).saturating_sub(MOST));
    list.push(item);
}

impl Sessions {
    pub fn load(paths: Paths) -> Self {
        let saved = std::fs::read(file(&paths)).unwrap_or_default();
        let mut sessions: Vec<Session> = serde_json::from_slice(&saved).unwrap_or_default();
        sessions.retain(|session| session.age() < SESSION_LIFE);
        Self { paths, invitations: Mutex::default(), sessions: Mutex::new(sessions) }
    }

    pub fn ports(&self) -> BTreeSet<u16> {
        lock(&self.sessions).iter().map(|session| session.port).collect()
    }

    /// A new code, and a token that is cancelled once the code is spent.
    pub fn invite(&self, port: u16, caller: Caller) -> (String, CancellationToken) {
        let (code, spent) = (random_word(26), CancellationToken::new());
        let owner = Some(OWNER.into());
        let caller = Caller { face: Face::Panel, owner, attended: false, password: None, ..caller };
        let session = Session { hash: hash(&code), port, seen: SystemTime::now(), caller, access: None };
        push(&mut lock(&self.invitations), Invitation { session, _spent: spent.clone().drop_guard() });
        (code, spent)
    }

    /// Gives a session's token and key for either of them, or begins one for a code, which is then spent.
    pub fn enter(&self, port: u16, secret: &str) -> Option<Access> {
        let hashed = hash(secret);
        let access = |key| Access { token: random_word(52), key };
        let matches = |it: &mut Invitation| it.session.hash == hashed && it.session.port == port;
        let invited = lock(&self.invitations).extract_if(.., matches).next().map(|it| it.session);
        let sessions = &mut *lock(&self.sessions);
        if let Some(session) = invited.filter(|session| session.age() <= CODE_LIFE) {
            let new = access(random_word(52));
            push(sessions, Session { hash: hash(&new.key), access: Some(new.clone()), ..session });
            // On a full disk the page still works, until the daemon ends.
            let _ = self.save(sessions);
            return Some(new);
        }
        let mut living = sessions.iter_mut().filter(|it| it.age() < SESSION_LIFE);
        let session = living.find(|it| it.hash == hashed || it.has_token(&hashed))?;
        Some(session.access.get_or_insert_with(|| access(secret.into())).clone())
    }

    /// A client that acts for the holder of `token`.
    pub fn admit(&self, port: u16, token: &str) -> Option<Client> {
        let (token, sessions) = (hash(token), &mut *lock(&self.sessions));
        let session = sessions.iter_mut().find(|it| it.has_token(&token) && it.age() < SESSION_LIFE)?;
        // With no binary to start, a page cannot bring back a daemon that is being stopped.
        let client = Client::with(self.paths.clone(), session.caller.clone()).binary("");
        // A proxy goes on to the port of the newest link, and that is the one to take up next time.
        if session.age() > SEEN_WITHIN || session.port != port {
            (session.seen, session.port) = (SystemTime::now(), port);
            sessions.sort_by_key(|session| session.seen);
            let _ = self.save(sessions);
        }
        Some(client)
    }

    /// Shows a page that has lost us that we know its key, before it sends that.
    pub fn proofs(&self, nonce: &str) -> Vec<String> {
        lock(&self.sessions).iter().map(|session| hash(&format!("{nonce}:{}", session.hash))).collect()
    }

    /// Ends the codes and sessions of the ports that `which` picks.
    pub fn end(&self, which: impl Fn(u16) -> bool) -> Result<()> {
        lock(&self.invitations).retain(|invitation| !which(invitation.session.port));
        let sessions = &mut *lock(&self.sessions);
        sessions.retain(|session| !which(session.port));
        self.save(sessions).map_err(|cause| Error::io(file(&self.paths).display(), cause))
    }

    fn save(&self, sessions: &[Session]) -> std::io::Result<()> {
        if sessions.is_empty() {
            let removed = std::fs::remove_file(file(&self.paths));
            return if file(&self.paths).exists() { removed } else { Ok(()) };
        }
        let mut sessions = sessions.to_vec();
        for session in &mut sessions {
            session.caller.env.retain(|name, _| SAVED.split(' ').any(|saved| saved == name));
        }
        let mut draft = tempfile::NamedTempFile::new_in(&self.paths.data_dir)?;
        draft.write_all(&serde_json::to_vec(&sessions)?)?;
        draft.persist(file(&self.paths))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_and_sessions_expire() {
        let home = tempfile::tempdir().unwrap();
        let sessions = Sessions::load(Paths::at(home.path()).unwrap());
        let [(late, _), (prompt, _)] = [(); 2].map(|()| sessions.invite(1, Caller::default()));

        lock(&sessions.invitations)[0].session.seen -= CODE_LIFE + Duration::from_secs(1);
        assert!(sessions.enter(1, &late).is_none());
        assert!(sessions.enter(2, &prompt).is_none());

        let Access { token, key } = sessions.enter(1, &prompt).unwrap();
        assert!(sessions.admit(1, &token).is_some());
        assert!(sessions.admit(1, &key).is_none());
        lock(&sessions.sessions)[0].seen -= SESSION_LIFE;
        assert!(sessions.admit(1, &token).is_none());
        assert!(sessions.enter(1, &key).is_none());
    }
}
