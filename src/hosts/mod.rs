//! Who to dial: saved targets, host files, ssh aliases and pasted commands.
//!
//! Every answer reflects the files as they are now, so an edited target never reaches the old machine.
//! While they stay as they are, an answer costs one `stat` a file and starts no process.

mod access;
mod ansible;
mod catalog;
mod config;
mod edit;
mod host;
mod host_file;
mod learned;
mod login;
mod memo;
mod search;
mod ssh_config;
mod stamps;
mod user_file;

use std::sync::{Arc, Mutex};

use futures_util::future::try_join_all;

use crate::api::{Caller, Paths, Result, lock};
use access::Addresses;
use catalog::{Catalog, Scope};
use config::Config;
#[cfg(test)]
pub use config::VERBS;
pub use config::{ExplainSettings, HistoryLimits, Settings, bad_line, check_variable, line_at, with_hint};
pub use host::Host;
pub use learned::OpenLink;
pub use login::address;
pub use user_file::rewrite;

/// Callers with different ssh configs or host files each have a catalog. Past this many the oldest goes.
const MOST_CATALOGS: usize = 16;

pub struct Hosts {
    paths: Paths,
    config: Mutex<Option<Config>>,
    catalogs: Mutex<Vec<Arc<Catalog>>>,
    /// The scope of this process, and the same without `TOWLINE_SSH_CONFIG`.
    usual_scopes: [Scope; 2],
    addresses: Addresses,
}

impl Hosts {
    pub fn new(paths: Paths) -> Self {
        let own = Scope::of(&Caller::current());
        let mut plain = own.clone();
        plain.ssh_config = None;
        Self {
            paths,
            config: Mutex::default(),
            catalogs: Mutex::default(),
            usual_scopes: [own, plain],
            addresses: Addresses::default(),
        }
    }

    /// What `config.toml` says now.
    pub fn settings(&self) -> Result<Arc<Settings>> {
        let mut kept = lock(&self.config);
        let config = match kept.take().filter(|config| config.stamps.hold()) {
            Some(config) => config,
            None => Config::load(&self.paths.config_file())?,
        };
        Ok(kept.insert(config).settings.clone())
    }

    /// Tries a saved name, a host file's name, an ssh alias, `[user@]host[:port]` and a pasted ssh command.
    pub async fn resolve(&self, target: &str, caller: &Caller) -> Result<Arc<Host>> {
        self.catalog(caller)?.resolve(target, caller).await
    }

    fn catalog(&self, caller: &Caller) -> Result<Arc<Catalog>> {
        self.catalog_of(Scope::of(caller))
    }

    fn catalog_of(&self, scope: Scope) -> Result<Arc<Catalog>> {
        let settings = self.settings()?;
        let mut catalogs = lock(&self.catalogs);
        let index = catalogs.iter().position(|catalog| catalog.scope == scope);
        if let Some(current) = index.map(|index| &catalogs[index]).filter(|it| it.is_current(&settings)) {
            return Ok(current.clone());
        }
        let old = index.map(|index| catalogs.remove(index));
        if catalogs.len() >= MOST_CATALOGS {
            catalogs.remove(0);
        }
        let catalog = Arc::new(Catalog::new(scope, settings, &self.paths.config_dir, old.as_deref()));
        catalogs.push(catalog.clone());
        Ok(catalog)
    }

    /// The catalogs of the usual scopes and of other callers.
    fn other_catalogs(&self, own: &Catalog) -> Result<Vec<Arc<Catalog>>> {
        let mut scopes: Vec<Scope> = lock(&self.catalogs).iter().map(|it| it.scope.clone()).collect();
        for scope in &self.usual_scopes {
            if !scopes.contains(scope) {
                scopes.push(scope.clone());
            }
        }
        scopes.into_iter().filter(|scope| *scope != own.scope).map(|scope| self.catalog_of(scope)).collect()
    }
}

/// Awaits work a few pieces at a time, since each may start an `ssh -G`.
async fn in_batches<T>(work: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    let (mut work, mut done) = (work.into_iter(), Vec::new());
    while work.len() > 0 {
        done.extend(try_join_all(work.by_ref().take(8)).await?);
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_names_for_one_login_have_one_key() {
        let home = tempfile::tempdir().unwrap();
        let ssh_config = home.path().join("ssh_config");
        std::fs::write(&ssh_config, "Host a b\nHostName 127.0.0.1\nPort 2200\n").unwrap();
        std::fs::write(home.path().join("config.toml"), "[targets.c]\ndest = 'a'\naccess = 'ask'\n").unwrap();
        let hosts = Hosts::new(Paths::at(home.path()).unwrap());
        let mut caller = Caller::current();
        caller.env.insert("TOWLINE_SSH_CONFIG".into(), ssh_config.display().to_string());

        let work = tokio::spawn(async move {
            let first = hosts.resolve("a", &caller).await.unwrap();
            for name in ["b", "c", "127.0.0.1:2200", "ssh -p2200 127.0.0.1"] {
                assert_eq!(hosts.resolve(name, &caller).await.unwrap().key, first.key, "{name}");
            }
            assert_ne!(hosts.resolve("a:2201", &caller).await.unwrap().key, first.key);
            hosts.access(&first, &caller).await.unwrap()
        });

        assert_eq!(work.await.unwrap(), crate::api::hosts::Access::Ask);
    }
}
