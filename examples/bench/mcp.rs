//! The agent tools, through MCP.

use serde_json::{Value, json};

use crate::agent::Agent;
use crate::files::source;
use crate::rig::{PACED, Rig, in_turns, median, timed};

/// execkit-mcp, the fastest MCP server for SSH that we know. `scripts/bench` installs it.
fn execkit(rig: &Rig, program: &str) -> f64 {
    let host = &rig.host;
    let mut agent = Agent::start(&mut host.command(program));
    let text = |result: Value| result["content"][0]["text"].as_str().unwrap().parse::<Value>().unwrap();
    let login = json!({"transport": "ssh", "host": "127.0.0.1", "port": host.port(), "user": host.user(), "key_path": host.identity()});
    let session = text(agent.call("session_create", login));
    let exec = json!({"session_id": session["session_id"], "command": "true", "timeout_secs": 3});
    median(rig.count(), PACED, || {
        timed(|| assert_eq!(text(agent.call("session_exec", exec.clone()))["exit_code"], 0))
    })
}

pub fn run(rig: &Rig) {
    let host = &rig.host;
    let mut bytes = 0;
    let mut listed = || {
        let mut agent = Agent::start(&mut host.towline(["mcp"]));
        bytes = agent.ask("tools/list", json!({})).to_string().len();
        agent
    };
    let start = median(20, PACED, || timed(&mut listed));
    println!("from start to tools/list, {bytes} bytes: {start:.2} ms");

    let ssh = [("ssh", rig.paced("ssh dev true"))];
    let execkit = std::env::var("EXECKIT_MCP").ok().map(|program| ("execkit-mcp", execkit(rig, &program)));
    host.write("source", source(400));
    host.write_local("work/source", source(400));
    let mut agent =
        Agent::start(host.towline(["mcp", "--tools", "all"]).current_dir(host.local_path("work")));
    let run = agent.call("remote_exec", json!({"hostRef": "dev", "command": "seq 100"}))["structuredContent"]
        ["id"]
        .take();
    agent.call("remote_open", json!({"hostRef": "dev", "name": "bench"}));
    agent.call("ssh_connect", json!({"host": "dev"}));
    let mut time = |count, tool: &str, arguments: &dyn Fn(usize) -> Value| {
        let mut turn = 0..;
        median(count, PACED, || timed(|| agent.call(tool, arguments(turn.next().unwrap()))))
    };
    for (case, tool, arguments) in [
        ("remote_exec, hostRef", "remote_exec", json!({"hostRef": "dev", "command": "true"})),
        ("remote_exec, sessionId", "remote_exec", json!({"sessionId": "dev/bench", "command": "true"})),
        ("ssh_exec", "ssh_exec", json!({"command": "true"})),
    ] {
        let times = in_turns(10, 2, |side| match side {
            0 => time(rig.count() / 10, tool, &|_| arguments.clone()),
            _ => rig.median(rig.count() / 10, PACED, "ssh dev true"),
        });
        rig.report(case, times[0], &[&[("ssh", times[1])], execkit.as_slice()].concat());
    }
    let edit = |turn| json!({"hostRef": "dev", "edits": [{"path": "source", "old": format!("value{turn} "), "new": "v"}]});
    rig.report("remote_edit", time(15, "remote_edit", &edit), &ssh);
    for (tool, arguments) in [
        ("remote_read", json!({"hostRef": "dev", "path": "source"})),
        ("remote_write", json!({"hostRef": "dev", "path": "source", "content": source(400)})),
        ("remote_find", json!({"hostRef": "dev", "grep": "value19 "})),
        ("remote_copy", json!({"hostRef": "dev", "direction": "put", "local": "source", "remote": "copy"})),
        ("remote_send", json!({"sessionId": "dev/bench", "text": "true"})),
        ("remote_output", json!({"id": run})),
        ("remote_kill", json!({"id": run})),
        ("remote_search", json!({"query": "dev"})),
        ("remote_forward", json!({"hostRef": "dev", "port": host.port()})),
        ("ssh_status", json!({})),
        ("ssh_list", json!({})),
    ] {
        rig.report(tool, time(15, tool, &|_| arguments.clone()), &ssh);
    }
    rig.report(
        "remote_open",
        time(3, "remote_open", &|turn| json!({"hostRef": "dev", "name": format!("n{turn}")})),
        &[],
    );
    rig.report(
        "remote_close",
        time(3, "remote_close", &|turn| json!({"sessionId": format!("dev/n{turn}")})),
        &[],
    );
    for tool in ["ssh_disconnect", "remote_close_all"] {
        rig.report(tool, time(1, tool, &|_| json!({})), &[]);
    }
}
