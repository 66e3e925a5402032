//! Reads `config.toml`. Whatever makes no sense in it is an error that names the line: a misspelt
//! `access` must not pass for no limit at all.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::login::{self, Login};
use super::stamps::Stamps;
use crate::api::hosts::{Access, Target};
use crate::api::{Code, Error, Launch, Result, parse_duration, text};

/// `towline NAME` logs in, so a target cannot have one of these names.
pub const VERBS: &[&str] = &[
    "add",
    "bench",
    "check",
    "close",
    "completions",
    "daemon",
    "doctor",
    "each",
    "edit",
    "exec",
    "explain",
    "find",
    "forward",
    "get",
    "help",
    "history",
    "jobs",
    "kill",
    "list",
    "mcp",
    "open",
    "output",
    "panel",
    "prompts",
    "put",
    "read",
    "remove",
    "search",
    "secret",
    "setup",
    "shell",
    "show",
    "ssh",
    "wait",
    "watch",
    "write",
];

/// What `config.toml` says.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The level of a host that no target sets one for.
    pub default_access: Access,
    /// How long an idle link stays open.
    #[serde(deserialize_with = "duration")]
    pub persist: Duration,
    /// How long the daemon stays with nothing to hold.
    #[serde(deserialize_with = "limit")]
    pub daemon_idle: Duration,
    #[serde(deserialize_with = "limit")]
    pub connect_timeout: Duration,
    /// How long a question waits for a person.
    #[serde(deserialize_with = "limit")]
    pub prompt_timeout: Duration,
    /// Other users of this machine may connect to forwarded ports.
    pub shared_forwards: bool,
    /// Files in the form of `remote-hosts.yaml`, besides the usual two.
    #[serde(deserialize_with = "one_or_many")]
    pub host_files: Vec<String>,
    #[serde(deserialize_with = "one_or_many")]
    pub ansible_inventories: Vec<String>,
    /// The gateways that may be sent `JUMPSERVER_PASSWORD`.
    #[serde(deserialize_with = "logins")]
    pub(super) jumpservers: Vec<Login>,
    pub history: HistoryLimits,
    pub explain: Option<ExplainSettings>,
    pub(super) targets: BTreeMap<Name, Saved>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryLimits {
    /// Bytes of one run's output. Past that, its head and its tail.
    #[serde(deserialize_with = "size")]
    pub max_run: u64,
    /// Bytes in all. Past that, the oldest runs go.
    #[serde(deserialize_with = "size")]
    pub max_total: u64,
    #[serde(deserialize_with = "limit")]
    pub max_age: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExplainSettings {
    pub model: String,
    pub provider: Option<String>,
    pub base_url: Option<String>,
    /// Where the API key is kept.
    #[serde(default, deserialize_with = "credential")]
    pub credential: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            default_access: Access::Allow,
            persist: Duration::from_mins(10),
            daemon_idle: Duration::from_mins(30),
            connect_timeout: Duration::from_secs(10),
            prompt_timeout: Duration::from_mins(5),
            shared_forwards: false,
            host_files: Vec::new(),
            ansible_inventories: Vec::new(),
            jumpservers: Vec::new(),
            history: HistoryLimits::default(),
            explain: None,
            targets: BTreeMap::new(),
        }
    }
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self { max_run: 64 << 20, max_total: 1 << 30, max_age: Duration::from_hours(30 * 24) }
    }
}

/// A saved target's name.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        if VERBS.contains(&name.as_str()) {
            return Err(Error::invalid(format!(
                "`{name}` is one of towline's verbs, so it cannot name a target"
            ))
            .hint("choose another name"));
        }
        if name.len() > 255 || !login::is_word(&name, ".-") {
            return Err(Error::invalid(
                "a target's name has only letters, digits, `_`, and inside it `.` and `-`",
            )
            .hint("choose a name like web-1"));
        }
        Ok(Self(name))
    }
}

impl std::borrow::Borrow<str> for Name {
    fn borrow(&self) -> &str {
        &self.0
    }
}

/// One `[targets.NAME]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a `dest`")]
pub(super) struct Saved {
    #[serde(deserialize_with = "dest")]
    pub dest: Login,
    #[serde(default, deserialize_with = "port")]
    pub port: Option<u16>,
    pub cwd: Option<String>,
    #[serde(default, deserialize_with = "identity")]
    pub identity: Option<String>,
    #[serde(default, rename = "tag", alias = "tags", deserialize_with = "tags")]
    pub tags: Vec<String>,
    #[serde(default, deserialize_with = "credential")]
    pub credential: Option<String>,
    pub access: Option<Access>,
    pub launch: Option<Launch>,
    #[serde(default, rename = "forward-agent", alias = "forward_agent")]
    pub forward_agent: bool,
}

impl Saved {
    /// Without its credential, which holds only for the login as saved.
    pub fn target(&self) -> Target {
        Target {
            dest: self.dest.to_string(),
            port: self.port.and_then(NonZeroU16::new),
            cwd: self.cwd.clone(),
            identity: self.identity.clone(),
            tags: self.tags.clone(),
            credential: None,
            access: self.access,
            launch: self.launch,
            forward_agent: self.forward_agent,
        }
    }
}

/// The settings, and the means to tell that they are current.
pub(super) struct Config {
    pub settings: Arc<Settings>,
    pub stamps: Stamps,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut stamps = Stamps::default();
        stamps.watch(path);
        Ok(Self { settings: Arc::new(parse(path, &read_text(path)?)?), stamps })
    }
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Settings> {
    toml_edit::de::from_str(text).map_err(|error| {
        let line = error.span().map(|span| line_at(text.as_bytes(), span.start));
        bad_line(path, line, error.message())
    })
}

/// A file that people edit. One that does not exist is empty.
pub(super) fn read_text(path: &Path) -> Result<String> {
    let bytes = match std::fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => Vec::new(),
        read => read.map_err(|cause| bad_line(path, None, &cause.to_string()))?,
    };
    String::from_utf8(bytes).map_err(|error| {
        let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
        bad_line(path, Some(line), "this is not UTF-8 text").hint("save the file as UTF-8")
    })
}

pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|byte| **byte == b'\n').count()
}

/// The line itself is not shown, since someone may have put a password on it.
pub fn bad_line(path: &Path, line: Option<usize>, problem: &str) -> Error {
    let line = line.map_or_default(|line| format!(", line {line}"));
    Error::new(Code::BadConfig, format!("{}{line}: {}", path.display(), text::printable(problem.trim())))
        .hint("correct the file and try again")
}

/// A path from the config: `~` is the caller's home, and a relative one starts at the config's folder.
pub(super) fn local_path(path: &str, home: &Path, folder: &Path) -> PathBuf {
    path.strip_prefix("~/").map_or_else(|| folder.join(path), |below| home.join(below))
}

pub fn check_variable(name: &str) -> Result<()> {
    is_variable(name).ok_or_else(|| {
        Error::invalid(format!("{name:?} cannot name a variable"))
            .hint("use letters, digits and _, and no digit first")
    })
}

pub(super) fn is_variable(name: &str) -> bool {
    name.is_ascii() && login::is_word(name, "") && !name.starts_with(|c: char| c.is_ascii_digit())
}

pub(super) fn check_credential(reference: &str) -> Result<String> {
    match reference.split_once(':') {
        Some(("env", name)) if is_variable(name) => Ok(reference.into()),
        Some(("keyring" | "command", rest)) if !rest.trim().is_empty() => Ok(reference.into()),
        _ => Err(Error::invalid("a credential says where a secret is kept, and is never the secret itself")
            .hint("write env:NAME, keyring:NAME or command:…")),
    }
}

pub(super) fn check_tag(tag: &str) -> Result<String> {
    if login::is_word(tag, ".-:=/") {
        return Ok(tag.into());
    }
    Err(Error::invalid(format!("{tag:?} is not a tag")).hint("write one word, like web or eu-west"))
}

fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: Option<u64> = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit).map(|(number, unit)| number * unit as f64);
    (bytes.filter(|bytes| (0.0..1e18).contains(bytes)).map(|bytes| bytes as u64))
        .ok_or_else(|| Error::invalid(format!("{text:?} is not a size")).hint("write it like 64MiB or 1GiB"))
}

/// A text or a number, as text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text in quotes")]
enum Scalar {
    Text(String),
    Number(i64),
}

/// Reads one value through `check`, so that its refusal is reported at the value's own line.
pub(super) fn checked<'de, D: Deserializer<'de>, T>(
    from: D,
    check: impl FnOnce(&str) -> Result<T>,
) -> Result<T, D::Error> {
    let text = match Scalar::deserialize(from)? {
        Scalar::Text(text) => text,
        Scalar::Number(number) => number.to_string(),
    };
    check(&text).map_err(|error| D::Error::custom(with_hint(error)))
}

pub fn with_hint(error: Error) -> String {
    error.hint.map_or(error.message.clone(), |hint| format!("{}; {hint}", error.message))
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    checked(from, parse_duration)
}

fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    Some(duration(from)?).filter(|it| !it.is_zero()).ok_or_else(|| D::Error::custom("this cannot be zero"))
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    checked(from, parse_size)
}

fn dest<'de, D: Deserializer<'de>>(from: D) -> Result<Login, D::Error> {
    checked(from, Login::parse)
}

fn port<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u16>, D::Error> {
    checked(from, |text| login::port(text).map_err(|error| Error::invalid(error.message))).map(Some)
}

fn identity<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    checked(from, login::identity).map(Some)
}

fn credential<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    checked(from, check_credential).map(Some)
}

fn one_or_many<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected text in quotes, or a list of such")]
    enum Either {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Either::deserialize(from)? {
        Either::One(one) => vec![one],
        Either::Many(many) => many,
    })
}

fn each_checked<'de, D: Deserializer<'de>, T>(
    from: D,
    check: fn(&str) -> Result<T>,
) -> Result<Vec<T>, D::Error> {
    one_or_many(from)?
        .iter()
        .map(|it| check(it).map_err(|error| D::Error::custom(with_hint(error))))
        .collect()
}

fn tags<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    each_checked(from, check_tag)
}

fn logins<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Login>, D::Error> {
    each_checked(from, Login::destination)
}
