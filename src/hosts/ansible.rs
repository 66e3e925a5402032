//! Reads an Ansible inventory through `ansible-inventory`, keeping only how to reach each host.
//! Passwords and all other variables are dropped as they are read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::config::bad_line;
use super::host_file::{Entry, Listing, Origin};
use super::login::{self, Login};
use super::stamps::{Stamps, children};
use crate::api::{Caller, Result, show_duration, text};

const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// How long the answer of a script or a plugin is kept.
const DYNAMIC_FOR: Duration = Duration::from_mins(5);
const DEEPEST: usize = 4;

#[derive(Deserialize)]
struct Inventory {
    #[serde(rename = "_meta")]
    meta: Meta,
    #[serde(flatten)]
    groups: BTreeMap<String, Group>,
}

#[derive(Deserialize)]
struct Meta {
    hostvars: HashMap<String, Vars>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    hosts: Vec<Value>,
    children: Vec<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Vars {
    ansible_connection: Value,
    ansible_host: Value,
    ansible_ssh_host: Value,
    ansible_port: Value,
    ansible_ssh_port: Value,
    ansible_user: Value,
    ansible_ssh_user: Value,
    ansible_private_key_file: Value,
    ansible_ssh_private_key_file: Value,
    ansible_ssh_common_args: Value,
    ansible_ssh_extra_args: Value,
}

/// Stamps an inventory, and the variables that Ansible finds beside it.
pub(super) fn watch(path: &Path, stamps: &mut Stamps) {
    watch_tree(path, stamps, DEEPEST);
    if let Some(folder) = path.parent().filter(|_| !path.is_dir()) {
        watch_tree(&folder.join("host_vars"), stamps, DEEPEST);
        watch_tree(&folder.join("group_vars"), stamps, DEEPEST);
    }
    let is_dynamic = |file: &Path| {
        let is_plugin = |text: String| text.lines().any(|line| line.starts_with("plugin:"));
        file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
            || std::fs::read_to_string(file).is_ok_and(is_plugin)
    };
    if is_dynamic(path) || children(path).iter().any(|file| is_dynamic(file)) {
        stamps.expire_in(DYNAMIC_FOR);
    }
}

fn watch_tree(path: &Path, stamps: &mut Stamps, depth: usize) {
    stamps.watch(path);
    for child in children(path).iter().filter(|_| depth > 0) {
        watch_tree(child, stamps, depth - 1);
    }
}

pub(super) async fn read(origin: &Origin, caller: &Caller) -> Result<Listing> {
    let failed = |problem: String| {
        bad_line(&origin.path, None, &problem)
            .hint("make `ansible-inventory --list -i FILE` work, or drop the inventory")
    };
    let mut command = caller.command("ansible-inventory");
    // By default an inventory that cannot be parsed is a warning and an empty list.
    command.env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "true").args(["--list", "-i"]).arg(&origin.path);
    let answer = match tokio::time::timeout(LONGEST_WAIT, command.output()).await {
        Err(_) => return Err(failed(format!("ansible-inventory took over {}", show_duration(LONGEST_WAIT)))),
        Ok(Err(cause)) if cause.kind() == ErrorKind::NotFound && !origin.required => {
            return Ok(Listing::default());
        }
        Ok(answer) => answer.map_err(|cause| failed(format!("cannot run ansible-inventory: {cause}")))?,
    };
    if !answer.status.success() {
        // Its complaints quote the inventory's lines, passwords included.
        let said = String::from_utf8_lossy(&answer.stderr);
        let place =
            regex::Regex::new(r"(?:\.\w+|hosts|inventory):(\d+)").ok().and_then(|it| it.captures(&said));
        let line = place.map_or_default(|place| format!(" at line {}", text::printable(&place[1])));
        return Err(failed(format!("ansible-inventory cannot read it{line}")));
    }
    let inventory = serde_json::from_slice(&answer.stdout)
        .map_err(|_| failed("ansible-inventory did not answer with an inventory".into()))?;
    Ok(listing(&inventory, origin.path.parent().unwrap_or(&origin.path)))
}

fn listing(inventory: &Inventory, folder: &Path) -> Listing {
    let mut tags: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for name in inventory.groups.keys() {
        let (mut waiting, mut seen) = (vec![name.clone()], BTreeSet::new());
        while let Some(next) = waiting.pop() {
            let Some(group) = inventory.groups.get(&next).filter(|_| seen.insert(next)) else { continue };
            waiting.extend(group.children.iter().filter_map(scalar));
            for host in group.hosts.iter().filter_map(scalar) {
                let is_tag = !matches!(name.as_str(), "all" | "ungrouped");
                tags.entry(host).or_default().extend(is_tag.then_some(name.as_str()));
            }
        }
    }
    let (mut listing, none) = (Listing::default(), Vars::default());
    for (name, tags) in tags {
        if let Some(login) = reach(&name, inventory.meta.hostvars.get(&name).unwrap_or(&none)) {
            let tags = tags.into_iter().map(str::to_owned).collect();
            listing.push(Entry { name, login: login.anchored(folder), credential: None, tags });
        }
    }
    listing
}

/// None for a host that we could not reach as Ansible does: not over SSH, through a template that only
/// a playbook fills in, or through a ProxyCommand. Guessing could reach another machine.
fn reach(name: &str, vars: &Vars) -> Option<Login> {
    if scalar(&vars.ansible_connection).is_some_and(|it| !it.contains("ssh") && it != "smart") {
        return None;
    }
    let either = |first, second| scalar(first).or_else(|| scalar(second));
    let host = either(&vars.ansible_ssh_host, &vars.ansible_host);
    let port = either(&vars.ansible_ssh_port, &vars.ansible_port);
    let user = either(&vars.ansible_ssh_user, &vars.ansible_user);
    let key = either(&vars.ansible_ssh_private_key_file, &vars.ansible_private_key_file);
    let args = [&vars.ansible_ssh_common_args, &vars.ansible_ssh_extra_args].map(scalar);
    let words = shlex::split(&args.into_iter().flatten().collect::<Vec<_>>().join(" "))?;
    let mut jump = None;
    for (index, word) in words.iter().enumerate() {
        let option = word.trim_prefix("-o");
        let (keyword, value) = option.split_once(['=', ' ']).unwrap_or((option, ""));
        match keyword.to_ascii_lowercase().as_str() {
            "proxycommand" | "hostname" | "port" => return None,
            _ if word.starts_with("-F") => return None,
            "proxyjump" => jump = Some(value),
            _ if word == "-J" => jump = Some(words.get(index + 1)?),
            _ => jump = word.strip_prefix("-J").or(jump),
        }
    }
    login::host(name).ok()?;
    Some(Login {
        host: login::host(host.as_deref().unwrap_or(name)).ok()?,
        port: port.as_deref().map(login::port).transpose().ok()?,
        user: user.as_deref().map(login::user).transpose().ok()?,
        identity: key.filter(|it| !it.contains("{{")).and_then(|it| login::identity(&it).ok()),
        jump: jump.map(login::jump).transpose().ok()?,
    })
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        // Ansible wraps text that a plugin supplied.
        other => Some(other.get("__ansible_unsafe").and_then(scalar).unwrap_or_else(|| other.to_string())),
    }
}
