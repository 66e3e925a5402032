//! Tools that open, type into and close shells.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Effect, HOST_REF, KEYS, SESSION_ID, Tool, target};
use crate::api::forwards::{ListForwards, StopForward};
use crate::api::shells::{
    KillShell, ListShells, OpenShell, ShellId, ShellInfo, ShellKind, ShellRead, ShellScreen, ShellSend,
    ShellStatus,
};
use crate::api::text::counted;
use crate::api::{Code, Error, Result};
use crate::mcp::args::{Args, Kind, WAIT_MS, optional};
use crate::mcp::output::{USUAL_BYTES, shorten};
use crate::mcp::reply::Reply;
use crate::mcp::task::Task;

pub const LONGEST_MOTD: usize = 4 << 10;

/// The call's `sessionId`, ready to be logged in to: a durable shell may have outlived its link.
pub async fn session(task: &mut Task, args: &Args) -> Result<ShellId> {
    let unknown =
        |error| Error { code: Code::NotFound, ..error }.hint("pass the sessionId that remote_open gave");
    let shell: ShellId = args.parse_required("sessionId").map_err(unknown)?;
    task.prepare_login(&shell.target, false).await?;
    Ok(shell)
}

pub fn fields(shell: &ShellInfo) -> Value {
    json!({
        "sessionId": shell.id,
        "name": shell.name,
        "type": "ssh",
        "pid": shell.pid,
        "status": {"kind": shell.status},
        "hostname": shell.hostname,
        "durable": shell.kind == ShellKind::Tmux,
    })
}

pub fn state(shell: &ShellInfo) -> String {
    format!("{}{}", shell.status, if shell.kind == ShellKind::Tmux { ", durable" } else { "" })
}

pub const OPEN: Tool = Tool {
    name: "remote_open",
    about: "Open a shell that keeps its state (cd, exports) and can run interactive programs; returns a sessionId. \
            Not needed for single commands or files. A name that is in use returns that shell.",
    effect: Effect::Adds,
    params: &[
        HOST_REF,
        optional("name", Kind::Word, ""),
        optional("durable", Kind::Flag, "Keep it in tmux, so that it outlives the connection and you"),
    ],
    run: |task, args| Box::pin(open(task, args)),
};

async fn open(task: &mut Task, args: &Args) -> Result<Reply> {
    let kind = if args.has("durable") { ShellKind::Tmux } else { ShellKind::Pty };
    let target = target(task, args).await?;
    let opened = task.call(OpenShell { target, name: args.owned("name"), kind }).await?;
    let (shell, motd) = (&opened.shell, shorten(&opened.motd, LONGEST_MOTD));
    let mut fields = fields(shell);
    (fields["motd"], fields["created"]) = (motd.as_str().into(), opened.created.into());
    let head = format!(
        "sessionId {}: {} shell on {}{}, {}",
        shell.id,
        if opened.created { "a new" } else { "an existing" },
        shell.hostname.as_ref().unwrap_or(&shell.target),
        shell.pid.map_or_default(|pid| format!(", pid {pid}")),
        state(shell),
    );
    let busy = (shell.status == ShellStatus::Busy)
        .then(|| "it is not at a prompt; drive it with remote_send".into());
    Ok(Reply::new(head, fields).hint(busy).body(motd))
}

pub const SEND: Tool = Tool {
    name: "remote_send",
    about: "Type into a shell and return its screen: answer a question, drive a REPL, menu or editor, or interrupt. \
            With nothing to type it only reads the screen.",
    effect: Effect::Any,
    params: &[
        SESSION_ID,
        optional("text", Kind::Word, "Literal text, typed before keys"),
        KEYS,
        optional("enter", Kind::Flag, "Enter after text. Default true unless keys are given"),
        optional("waitFor", Kind::Word, "Regex to wait for, up to waitMs (30000)"),
        optional("waitMs", WAIT_MS, ""),
    ],
    run: |task, args| Box::pin(send(task, args)),
};

async fn send(task: &mut Task, args: &Args) -> Result<Reply> {
    let send = ShellSend {
        text: args.text("text").into(),
        enter: args.flag("enter").unwrap_or(args.has("text") && !args.has("keys")),
        keys: args.words("keys"),
        wait_for: args.owned("waitFor"),
        wait: args.duration("waitMs"),
        ..ShellSend::new(session(task, args).await?)
    };
    let only_reads = send.text.is_empty() && !send.enter && send.keys.is_empty() && send.wait_for.is_none();
    let screen = match only_reads {
        true => task.call(ShellRead { shell: send.shell, lines: None }).await,
        false => task.call(send).await,
    };
    screen.map(screen_reply)
}

pub fn screen_reply(shown: ShellScreen) -> Reply {
    let screen = shorten(&shown.screen, USUAL_BYTES);
    let mut fields = json!({"sessionId": shown.id, "status": {"kind": shown.status}, "screen": screen});
    let mut head = format!("the screen of {}, {}", shown.id, shown.status);
    if let Some(run) = shown.run {
        head += &format!(", in run {run}");
        fields["id"] = json!(run);
    }
    if shown.full_screen {
        let (row, column) = (shown.cursor.row + 1, shown.cursor.column + 1);
        head += &format!(", cursor at row {row}, column {column}");
        fields["cursor"] = json!({"row": row, "column": column});
    }
    if let Some(matched) = shown.matched {
        head += if matched { "; waitFor matched" } else { "; waitFor did not match" };
        fields["matched"] = matched.into();
    }
    Reply::new(head, fields).body(screen)
}

pub const CLOSE: Tool = Tool {
    name: "remote_close",
    about: "Close a shell, ending whatever runs in it.",
    effect: Effect::Any,
    params: &[SESSION_ID],
    run: |task, args| Box::pin(close(task, args)),
};

async fn close(task: &mut Task, args: &Args) -> Result<Reply> {
    let shell = session(task, args).await?;
    let shell = task.call(KillShell { shell }).await?;
    Ok(Reply::new(format!("closed {}", shell.id), json!({"closed": true, "host": shell.target})))
}

pub const CLOSE_ALL: Tool = Tool {
    name: "remote_close_all",
    about: "Close all of your shells, durable ones too, and your port forwards.",
    effect: Effect::Any,
    params: &[],
    run: |task, _| Box::pin(close_all(task)),
};

async fn close_all(task: &Task) -> Result<Reply> {
    let (mut shells, mut forwards) =
        tokio::try_join!(task.call(ListShells::default()), task.call(ListForwards {}))?;
    // The list also has durable shells that are free to take, which does not make them ours to end.
    shells.retain(|shell| shell.owner.as_ref() == Some(&task.owner.name));
    forwards.retain(|forward| forward.owner.as_ref() == Some(&task.owner.name));
    let killed = join_all(shells.iter().map(|shell| task.call(KillShell { shell: shell.id.clone() }))).await;
    let (mut hosts, mut stopped, mut failures) = (Vec::new(), 0, Vec::new());
    for (shell, killed) in shells.iter().zip(killed) {
        match killed {
            Ok(_) => hosts.push(&shell.target),
            Err(error) => failures.push((shell.id.to_string(), error)),
        }
    }
    for forward in forwards {
        let stop =
            StopForward { target: forward.target, port: forward.port, local: Some(forward.local_port) };
        match task.call(stop).await {
            Ok(_) => stopped += 1,
            Err(error) => failures.push((forward.url, error)),
        }
    }
    let closed = hosts.len();
    hosts.sort();
    hosts.dedup();
    let names: String = hosts.iter().map(|host| format!("\nhost {host}")).collect();
    let head = format!("closed {} and {}{names}", counted(closed, "shell"), counted(stopped, "forward"));
    let reply = Reply::new(head, json!({"closed": closed, "hosts": hosts, "forwards": stopped}));
    failures.retain(|(_, error)| error.code != Code::NotFound);
    let Some((_, first)) = failures.first() else { return Ok(reply) };
    let open: Vec<_> =
        failures.iter().map(|(name, error)| format!("{name} is still open: {error}")).collect();
    Ok(reply.failure(&Error { message: open.join("\n"), ..first.clone() }))
}
