//! `towline add`, `remove`, `show`, `list` and `search`. Only `search` starts a daemon, for its cache.

use std::num::NonZeroU16;

use serde_json::json;

use super::{Context, out};
use crate::api::hosts::{Access, Described, List, Listed, Matches, Search, Show, Target};
use crate::api::{Launch, Result};
use crate::hosts::{Hosts, address};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Show the saved targets and the state of their links
    List,
    /// Save a target, or replace one
    Add(Add),
    /// Forget a saved target
    Remove { name: String },
    /// Show where a target leads, without logging in
    Show { name: String },
    /// Find hosts among open links, saved targets, host files and ssh aliases
    Search {
        /// Words to find in a name, address, user or tag; @TAG for exactly that tag
        query: Vec<String>,
        /// Show at most this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
}

#[derive(clap::Args)]
pub struct Add {
    name: String,
    /// An ssh alias, USER@HOST:PORT or part of that, or a pasted ssh command
    dest: String,
    #[arg(long, value_name = "N")]
    port: Option<NonZeroU16>,
    /// The remote folder that commands start in
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// A private key
    #[arg(long, value_name = "FILE")]
    identity: Option<String>,
    /// A label to select it by, as @T
    #[arg(long = "tag", value_name = "T")]
    tags: Vec<String>,
    /// Where its password is kept: env:NAME, keyring:NAME or command:…
    #[arg(long, value_name = "REF")]
    credential: Option<String>,
    /// What may be done on this host and port, under any name
    #[arg(long)]
    access: Option<Access>,
    /// How commands reach its shell
    #[arg(long)]
    launch: Option<Launch>,
    /// Let commands there use your ssh agent
    #[arg(long)]
    forward_agent: bool,
}

fn hosts(context: &Context) -> Hosts {
    Hosts::new(context.client.paths().clone())
}

pub async fn run(verb: Verb, context: &Context) -> Result<u8> {
    let caller = context.client.caller();
    match verb {
        Verb::List => list(context).await,
        Verb::Add(Add {
            name,
            dest,
            port,
            cwd,
            identity,
            tags,
            credential,
            access,
            launch,
            forward_agent,
        }) => {
            let target =
                Target { dest, port, cwd, identity, tags, credential, access, launch, forward_agent };
            let replaced = hosts(context).add(&name, &target, caller)?;
            context.show(&json!({ "name": name, "replaced": replaced }), |_| {
                out::line(format_args!("{} {name}", if replaced { "replaced" } else { "saved" }));
            })
        }
        Verb::Remove { name } => {
            hosts(context).remove(&name)?;
            context.show(&json!({ "name": name }), |_| out::line(format_args!("removed {name}")))
        }
        Verb::Show { name } => {
            let described = match context.client.call_if_running(Show { target: name.clone() }).await? {
                Some(described) => described,
                None => hosts(context).show(&name, &[], caller).await?,
            };
            context.show(&described, show_one)
        }
        Verb::Search { query, limit } => {
            context.show(&context.call(Search { query: query.join(" "), limit }).await?, show_matches)
        }
    }
}

pub async fn list(context: &Context) -> Result<u8> {
    let listed = match context.client.call_if_running(List {}).await? {
        Some(listed) => listed,
        None => hosts(context).list(&[], context.client.caller()).await?,
    };
    context.show(&listed, show_list)
}

fn place(user: Option<&str>, host: &str, port: u16) -> String {
    address(user, host, Some(port).filter(|port| *port != 22))
}

fn place_of(described: &Described) -> String {
    place(described.username.as_deref(), &described.host, described.target.port.map_or(22, NonZeroU16::get))
}

fn state(open: bool) -> String {
    if open { "open" } else { "closed" }.into()
}

fn show_list(Listed { targets, links }: &Listed) {
    let mut rows = vec![["NAME", "HOST", "LINK", "ACCESS", "CWD", "TAGS"].map(String::from).to_vec()];
    rows.extend(targets.iter().map(|it| {
        let Target { access, cwd, tags, .. } = &it.target;
        let access = access.map_or_default(|access| access.to_string());
        vec![
            it.name.clone(),
            place_of(it),
            state(it.open),
            access,
            cwd.clone().unwrap_or_default(),
            tags.join(","),
        ]
    }));
    let saved: Vec<_> = targets.iter().filter_map(|it| Some(it.link.as_ref()?.pid)).collect();
    let others = links.iter().filter(|link| !saved.contains(&link.pid));
    rows.extend(
        others.map(|it| vec![it.target.clone(), place(Some(&it.username), &it.host, it.port), state(true)]),
    );
    match rows.len() {
        1 => out::note(
            "No targets are saved. `towline add NAME USER@HOST` saves one, and any ssh alias works as it is.",
        ),
        _ => out::table(&rows),
    }
}

fn show_one(described: &Described) {
    let target = described.target.clone();
    let facts = [
        ("name", Some(described.name.clone())),
        ("dest", Some(target.dest)),
        ("host", Some(place_of(described))),
        ("cwd", target.cwd),
        ("identity", target.identity),
        ("tags", Some(target.tags.join(", ")).filter(|tags| !tags.is_empty())),
        ("credential", target.credential),
        ("access", target.access.map(|access| access.to_string())),
        ("launch", target.launch.map(|launch| launch.to_string())),
        ("agent", target.forward_agent.then(|| "forwarded".into())),
        ("link", Some(state(described.open))),
    ];
    out::table(
        &facts.into_iter().filter_map(|(key, value)| Some(vec![key.into(), value?])).collect::<Vec<_>>(),
    );
}

fn show_matches(Matches { hosts, total }: &Matches) {
    let rows = hosts.iter().map(|it| {
        let source = if it.open { state(true) } else { it.source.to_string().replace('_', " ") };
        vec![it.name.clone(), place(it.username.as_deref(), &it.host, it.port), source, it.tags.join(",")]
    });
    out::table(&rows.collect::<Vec<_>>());
    match total - hosts.len() {
        0 if *total == 0 => out::note("no host matches"),
        0 => {}
        more => out::note(format_args!("and {more} more")),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_verb_can_name_a_target() {
        for verb in crate::cli::Cli::command().get_subcommands() {
            assert!(
                crate::hosts::VERBS.contains(&verb.get_name()),
                "{} is missing from VERBS",
                verb.get_name()
            );
        }
    }
}
