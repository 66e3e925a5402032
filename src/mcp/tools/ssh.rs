//! The `ssh_*` tools: other names for PTY shells. Only the names, and which one is active, live here.

use std::time::Duration;

use serde_json::{Value, json};

use super::runs::{self, Patience};
use super::shells::{LONGEST_MOTD, screen_reply};
use super::{Effect, KEYS, Tool};
use crate::api::history::{ListRuns, Output, Scope};
use crate::api::shells::{
    KillShell, ListShells, OpenShell, ShellId, ShellInfo, ShellKind, ShellRun, ShellSend, ShellStatus,
};
use crate::api::text::{counted, quote_all};
use crate::api::{Blob, Code, Error, Outcome, Result, RunId, RunResult, lock, random_word};
use crate::mcp::args::{Args, Kind, PORT, Param, WAIT_MS, optional, required};
use crate::mcp::output::{self, USUAL_BYTES, shorten};
use crate::mcp::reply::Reply;
use crate::mcp::task::Task;

const USUAL_WAIT: Duration = Duration::from_secs(12);
const MOST_STEPS: usize = 20;
const CONNECTION_ID: Param = optional("connectionId", Kind::Word, "Default: the active connection");

#[derive(Clone)]
struct Connection {
    id: String,
    label: String,
    shell: ShellId,
    /// `user@host:port`.
    address: String,
    last_run: Option<RunId>,
    steps: u64,
}

/// One owner's connections. The last is the active one.
#[derive(Default)]
pub struct Connections(Vec<Connection>);

impl Connections {
    fn position(&self, id: Option<&str>) -> Result<usize> {
        self.0.iter().rposition(|connection| id.is_none_or(|id| id == connection.id)).ok_or_else(|| {
            let message =
                id.map_or("no connection is open".into(), |id| format!("there is no connection {id:.100}"));
            Error::new(Code::NotFound, message).hint("ssh_connect opens one, and ssh_list lists yours")
        })
    }

    fn get(&self, id: Option<&str>) -> Result<Connection> {
        Ok(self.0[self.position(id)?].clone())
    }

    fn activate(&mut self, id: Option<&str>) -> Result<Connection> {
        let position = self.position(id)?;
        self.0[position..].rotate_left(1);
        self.get(None)
    }

    fn remove(&mut self, id: &str) -> Option<Connection> {
        Some(self.0.remove(self.position(Some(id)).ok()?))
    }
}

impl Connection {
    /// As fields and as a line, given the shells that are open.
    fn describe(&self, shells: &[ShellInfo]) -> (Value, String) {
        let shell = shells.iter().find(|shell| shell.id == self.shell);
        let status = shell.map_or(ShellStatus::Ended, |shell| shell.status);
        let fields = json!({
            "connectionId": self.id,
            "label": self.label,
            "target": self.address,
            "connected": status != ShellStatus::Ended,
            "exited": status == ShellStatus::Ended,
            "busy": !matches!(status, ShellStatus::Idle | ShellStatus::Ended),
            "lastActivityAt": shell.map(|shell| shell.used_at),
            "stepCount": self.steps,
        });
        (fields, format!("connectionId {} ({}) to {}: {status}", self.id, self.label, self.address))
    }
}

pub const CONNECT: Tool = Tool {
    name: "ssh_connect",
    about: "Open an SSH connection with a shell of its own, and make it the active one. Returns its connectionId.",
    effect: Effect::Adds,
    params: &[
        required("host", Kind::Word, "An address, an ssh alias or a saved name"),
        optional("user", Kind::Word, ""),
        optional("port", PORT, ""),
        optional("password", Kind::Word, "Used once and never recorded. Prefer a key"),
        optional("identity", Kind::Word, "Path of a local private key"),
        optional("label", Kind::Word, ""),
        optional("connectionId", Kind::Word, "Use this id, closing any connection that has it"),
    ],
    run: |task, args| Box::pin(connect(task, args)),
};

async fn connect(task: &mut Task, args: &Args) -> Result<Reply> {
    let target = target_of(args)?;
    match args.owned("password") {
        Some(password) => task.client.caller_mut().password = Some(password),
        None => task.prepare_login(&target, false).await?,
    }
    // A name is never used again, so an ended connection cannot come to mean a later shell.
    let name = format!("ssh-{}", random_word(6));
    let opened = task.call(OpenShell { target, name: Some(name.clone()), kind: ShellKind::Pty }).await?;
    let connection = Connection {
        id: args.owned("connectionId").unwrap_or(name),
        label: args.owned("label").unwrap_or_else(|| args.text("host").into()),
        shell: opened.shell.id.clone(),
        address: opened.shell.address.clone(),
        last_run: None,
        steps: 0,
    };
    let (mut fields, line) = connection.describe(&[opened.shell]);
    let replaced = {
        let mut connections = lock(&task.owner.connections);
        let replaced = connections.remove(&connection.id);
        connections.0.push(connection);
        replaced
    };
    let left = match replaced {
        Some(replaced) => close(task, &replaced).await.err(),
        None => None,
    };
    let motd = shorten(&opened.motd, LONGEST_MOTD);
    fields["logTail"] = motd.as_str().into();
    Ok(Reply::new(line, fields)
        .hint(left.map(|error| format!("the old connection is still open: {error}")))
        .body(motd))
}

/// The arguments as a pasted ssh command, in which each stays one word whatever it holds.
fn target_of(args: &Args) -> Result<String> {
    let host = args.text("host");
    if host.starts_with('-') || host.contains(char::is_whitespace) {
        return Err(
            Error::invalid("`host` must be an address or a name").hint("give user, port and identity apart")
        );
    }
    let port = args.count("port").map(|port: u16| port.to_string());
    let flags = [("-l", args.maybe("user")), ("-p", port.as_deref()), ("-i", args.maybe("identity"))];
    let flags: Vec<_> =
        flags.into_iter().filter_map(|(flag, value)| Some([flag, value?])).flatten().collect();
    Ok(match flags.is_empty() {
        true => host.into(),
        false => Blob(quote_all([&["ssh"], &flags[..], &[host]].concat())).to_string(),
    })
}

pub const EXEC: Tool = Tool {
    name: "ssh_exec",
    about: "Run a command in a connection's shell, after those queued before it; returns its output and true exit \
            code. If it outlasts waitMs it keeps running, and an empty command waits for it again.",
    effect: Effect::Any,
    params: &[
        required("command", Kind::Text, ""),
        CONNECTION_ID,
        optional("waitMs", WAIT_MS, "Default 12000"),
        optional("input", Kind::Flag, "Type command into the running program instead, and return the screen"),
        KEYS,
    ],
    run: |task, args| Box::pin(exec(task, args)),
};

async fn exec(task: &Task, args: &Args) -> Result<Reply> {
    let Connection { id, shell, last_run, .. } =
        lock(&task.owner.connections).activate(args.maybe("connectionId"))?;
    let patience = Patience { wait: args.duration("waitMs").unwrap_or(USUAL_WAIT), bytes: USUAL_BYTES };
    let command = args.text("command");
    let mut reply = if args.has("input") || args.has("keys") {
        let (text, keys) = (command.into(), args.words("keys"));
        let send = ShellSend { text, enter: keys.is_empty(), keys, ..ShellSend::new(shell) };
        let mut reply = screen_reply(task.call(send).await.map_err(with_tool_hint)?);
        rename(&mut reply.fields, "screen", "output");
        reply
    } else if command.is_empty() {
        let run =
            last_run.ok_or_else(|| Error::invalid("`command` is empty, and there is none to wait for"))?;
        run_reply(runs::recorded(task, Output::new(run), None, patience).await?.0)
    } else {
        let turn = task.owner.turn(shell.to_string()).await;
        let result =
            runs::in_shell(task, ShellRun { shell, script: command.into(), timeout: None }, turn, patience)
                .await;
        let mut connections = lock(&task.owner.connections);
        if let Some(connection) = connections.0.iter_mut().find(|connection| connection.id == id)
            && !matches!(result.report.outcome, Outcome::NotStarted(_))
        {
            (connection.last_run, connection.steps) =
                (connection.last_run.max(result.report.id), connection.steps + 1);
        }
        run_reply(result)
    };
    reply.fields["connectionId"] = id.into();
    Ok(reply)
}

fn run_reply(mut result: RunResult) -> Reply {
    let next = match &mut result.report.outcome {
        Outcome::Running => Some(
            "it goes on: ssh_exec with an empty command waits for it, and with keys [\"C-c\"] interrupts it",
        ),
        Outcome::WaitingInput { .. } => {
            Some("answer with ssh_exec and input: true; an empty command then gives the outcome")
        }
        Outcome::NotStarted(error) => {
            *error = with_tool_hint(error.clone());
            None
        }
        _ => None,
    };
    let cut =
        result.truncated.then(|| "output was cut: send it to a file, and read that in parts".to_owned());
    let exited = result.report.shell_ended;
    if exited {
        result.report.hint = Some("ssh_connect opens another connection".into());
    }
    let mut reply = output::run_reply(result).hint(next.map(str::to_owned)).hint(cut);
    rename(&mut reply.fields, "stdout", "output");
    reply.fields["exited"] = exited.into();
    reply
}

fn rename(fields: &mut Value, old: &str, new: &str) {
    fields[new] = fields.as_object_mut().and_then(|fields| fields.remove(old)).unwrap_or_default();
}

fn with_tool_hint(error: Error) -> Error {
    match error.code {
        Code::NotFound => error.hint("the connection has ended; ssh_connect opens another"),
        Code::Busy => error.hint("ssh_exec with input: true or keys types into what is running"),
        _ => error,
    }
}

pub const STATUS: Tool = Tool {
    name: "ssh_status",
    about: "Whether a connection is open and busy, and its latest commands.",
    effect: Effect::Reads,
    params: &[CONNECTION_ID],
    run: |task, args| Box::pin(status(task, args)),
};

async fn status(task: &Task, args: &Args) -> Result<Reply> {
    let connection = lock(&task.owner.connections).get(args.maybe("connectionId"))?;
    let scope = Scope {
        target: None,
        shell: Some(connection.shell.name.clone()),
        owner: Some(task.owner.name.clone()),
    };
    let latest = ListRuns { scope, limit: Some(MOST_STEPS), ..ListRuns::default() };
    let (shells, page) = tokio::try_join!(task.call(ListShells::default()), task.call(latest))?;
    let (mut fields, line) = connection.describe(&shells);
    fields["steps"] = page.runs.iter().map(runs::summary).collect();
    Ok(Reply::new(line, fields).body(page.runs.iter().map(runs::summary_line).collect::<String>()))
}

pub const LIST: Tool = Tool {
    name: "ssh_list",
    about: "List your connections, and which one is active.",
    effect: Effect::Reads,
    params: &[],
    run: |task, _| Box::pin(list(task)),
};

async fn list(task: &Task) -> Result<Reply> {
    let shells = task.call(ListShells::default()).await?;
    let Connections(connections) = &*lock(&task.owner.connections);
    let (sessions, lines): (Vec<_>, Vec<_>) =
        connections.iter().map(|connection| connection.describe(&shells)).unzip();
    let active = connections.last().map(|connection| &connection.id);
    let head =
        counted(sessions.len(), "connection") + &active.map_or_default(|id| format!("; {id} is active"));
    Ok(Reply::new(head, json!({"sessions": sessions, "activeConnectionId": active})).body(lines.join("\n")))
}

pub const DISCONNECT: Tool = Tool {
    name: "ssh_disconnect",
    about: "Close a connection, ending whatever runs in it.",
    effect: Effect::Any,
    params: &[CONNECTION_ID],
    run: |task, args| Box::pin(disconnect(task, args)),
};

async fn disconnect(task: &Task, args: &Args) -> Result<Reply> {
    let connection = lock(&task.owner.connections).get(args.maybe("connectionId"))?;
    close(task, &connection).await?;
    let Connection { id, address, .. } = connection;
    lock(&task.owner.connections).remove(&id);
    let fields = json!({"connectionId": id, "disconnected": true, "target": address});
    Ok(Reply::new(format!("disconnected {id} from {address}"), fields))
}

async fn close(task: &Task, connection: &Connection) -> Result<()> {
    match task.call(KillShell { shell: connection.shell.clone() }).await {
        Err(error) if error.code != Code::NotFound => Err(error),
        _ => Ok(()),
    }
}
