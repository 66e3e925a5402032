//! Hosts that another program's file lists: a `remote-hosts.yaml` or an Ansible inventory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_saphyr::Spanned;
use tokio::sync::OnceCell;

use super::ansible;
use super::config::{bad_line, check_tag, is_variable, read_text};
use super::login::{self, Login};
use super::stamps::Stamps;
use crate::api::hosts::Source;
use crate::api::{Caller, Error, Result, blocking};

/// Which file, and of what kind.
#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    pub path: PathBuf,
    pub source: Source,
    /// `config.toml` names it, so its absence is a mistake.
    pub required: bool,
}

/// One such file. It is read when first needed.
pub(super) struct HostFile {
    pub origin: Origin,
    pub stamps: Stamps,
    listing: OnceCell<Listing>,
}

#[derive(Default)]
pub(super) struct Listing {
    pub entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
}

pub(super) struct Entry {
    pub name: String,
    pub login: Login,
    pub credential: Option<String>,
    pub tags: Vec<String>,
}

impl Listing {
    /// Names ignore case.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(&name.to_lowercase()).map(|index| &self.entries[*index])
    }

    pub fn push(&mut self, entry: Entry) {
        self.by_name.entry(entry.name.to_lowercase()).or_insert(self.entries.len());
        self.entries.push(entry);
    }
}

impl HostFile {
    pub fn new(origin: Origin) -> Self {
        let mut stamps = Stamps::default();
        match origin.source {
            Source::Ansible => ansible::watch(&origin.path, &mut stamps),
            _ => stamps.watch(&origin.path),
        }
        Self { origin, stamps, listing: OnceCell::new() }
    }

    pub async fn listing(&self, caller: &Caller) -> Result<&Listing> {
        let Origin { path, source, required } = &self.origin;
        let read = async || match (path.exists(), source) {
            (false, _) if *required => Err(bad_line(path, None, "there is no such file")
                .hint("correct or remove its path in config.toml")),
            (false, _) => Ok(Listing::default()),
            (true, Source::Ansible) => ansible::read(&self.origin, caller).await,
            (true, _) => {
                let path = path.clone();
                blocking(move || read_yaml(&path)).await
            }
        };
        self.listing.get_or_try_init(read).await
    }
}

// Keys that we do not know are left alone, since the file is shared with other programs. So `hosts` and
// `port` must be there: a slip in either would otherwise pass for no hosts, or for port 22.
#[derive(Deserialize)]
struct Yaml {
    #[serde(deserialize_with = "Option::deserialize")]
    hosts: Option<Vec<Spanned<YamlHost>>>,
}

#[derive(Deserialize)]
struct YamlHost {
    name: Spanned<String>,
    host: Spanned<String>,
    port: Spanned<String>,
    #[serde(alias = "user")]
    username: Option<Spanned<String>>,
    #[serde(rename = "tokenRef")]
    token_ref: Option<Spanned<String>>,
    #[serde(default)]
    tags: Vec<Spanned<String>>,
}

fn read_yaml(path: &Path) -> Result<Listing> {
    let yaml: Option<Yaml> = serde_saphyr::from_str(&read_text(path)?).map_err(|error| {
        let line = error.location().map(|at| at.line() as usize);
        bad_line(path, line, &error.without_snippet().to_string())
    })?;
    let mut listing = Listing::default();
    for host in yaml.and_then(|yaml| yaml.hosts).unwrap_or_default() {
        let YamlHost { name, host, port, username, token_ref, tags } = host.value;
        if listing.get(name.value.trim()).is_some() {
            return Err(refuse(path, &name, "an earlier host has this name, and case is ignored"));
        }
        listing.push(Entry {
            name: field(path, &name, entry_name)?,
            login: Login {
                host: field(path, &host, |it| login::host(it.trim_matches(['[', ']'])))?,
                port: Some(field(path, &port, login::port)?),
                user: username.map(|it| field(path, &it, login::user)).transpose()?,
                ..Login::default()
            },
            credential: token_ref.map(|it| field(path, &it, token_reference)).transpose()?,
            tags: tags.iter().map(|it| field(path, it, check_tag)).collect::<Result<_>>()?,
        });
    }
    Ok(listing)
}

fn field<T>(path: &Path, text: &Spanned<String>, check: impl Fn(&str) -> Result<T>) -> Result<T> {
    check(text.value.trim()).map_err(|error| refuse(path, text, &error.message))
}

fn refuse(path: &Path, at: &Spanned<String>, problem: &str) -> Error {
    bad_line(path, Some(at.referenced.line() as usize), problem)
}

fn entry_name(name: &str) -> Result<String> {
    let fits = login::is_word(name, ".-");
    fits.then(|| name.into())
        .ok_or_else(|| Error::invalid("a name has only letters, digits, `_`, `.` and `-`"))
}

fn token_reference(name: &str) -> Result<String> {
    (is_variable(name).then(|| format!("env:{name}"))).ok_or_else(|| {
        Error::invalid("tokenRef is the name of an environment variable, never the secret itself")
    })
}
