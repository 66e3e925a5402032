//! Tools that find hosts and reach their ports.

use serde_json::json;

use super::{Effect, HOST_REF, Tool, target};
use crate::api::Result;
use crate::api::forwards::{Forward, StopForward};
use crate::api::hosts::{Found, Search};
use crate::api::text::counted;
use crate::mcp::args::{Args, Kind, PORT, optional, required};
use crate::mcp::reply::Reply;
use crate::mcp::task::Task;

const MOST_HOSTS: usize = 50;

pub const SEARCH: Tool = Tool {
    name: "remote_search",
    about: "Find SSH hosts by name, address, user or @tag; open ones come first. Each name is a hostRef.",
    effect: Effect::Reads,
    params: &[required("query", Kind::Text, "Empty lists all")],
    run: |task, args| Box::pin(search(task, args)),
};

async fn search(task: &Task, args: &Args) -> Result<Reply> {
    let found = task.call(Search { query: args.text("query").into(), limit: Some(MOST_HOSTS) }).await?;
    let hint = match found.total {
        0 => Some("try fewer words; user@host:port or a pasted ssh command is a hostRef too".into()),
        total if total > found.hosts.len() => {
            Some(format!("these are the first {MOST_HOSTS}; narrow the query"))
        }
        _ => None,
    };
    let lines: String = found.hosts.iter().map(line).collect();
    Ok(Reply::new(counted(found.total, "host"), json!(found)).hint(hint).body(lines))
}

fn line(Found { name, host, port, username, tags, open, .. }: &Found) -> String {
    let user = username.as_ref().map_or_default(|user| format!("{user}@"));
    let tags: String = tags.iter().map(|tag| format!(" @{tag}")).collect();
    format!("{name}: {user}{host} port {port}{tags}{}\n", if *open { " (open)" } else { "" })
}

pub const FORWARD: Tool = Tool {
    name: "remote_forward",
    about: "Make a port on a host's loopback, such as a dev server's, reachable from this machine. Returns the local URL.",
    effect: Effect::Adds,
    params: &[
        HOST_REF,
        required("port", PORT, "The remote port"),
        optional("stop", Kind::Flag, "End the forward"),
    ],
    run: |task, args| Box::pin(forward(task, args)),
};

async fn forward(task: &mut Task, args: &Args) -> Result<Reply> {
    let (target, port) = (target(task, args).await?, args.count("port").unwrap_or_default());
    if args.has("stop") {
        let stopped = task.call(StopForward { target, port, local: None }).await?.len();
        return Ok(Reply::new(
            format!("stopped {}", counted(stopped, "forward")),
            json!({"stopped": stopped}),
        ));
    }
    let forward = task.call(Forward { target, port, local: None }).await?;
    Ok(Reply::new(format!("port {port} on {} is at {}", forward.target, forward.url), json!(forward)))
}
