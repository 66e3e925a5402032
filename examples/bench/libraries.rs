//! The Rust library and the Node module.

use towline::api::files::{Edit, Find, Read, Replace, Transfer, Write};
use towline::api::shells::{ShellId, ShellRun};
use towline::api::{Command, Exec};

use crate::files::source;
use crate::rig::{PACED, Rig, in_turns, median, timed};
use crate::support::Drive;

pub fn run(rig: &Rig) {
    rig.once("towline shell open dev/app");
    rust(rig);
    node(rig);
}

fn rust(rig: &Rig) {
    let (host, client) = (&rig.host, rig.host.client());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let compare = |case: &str, peer: &str, ours: &mut dyn FnMut()| {
        let times = in_turns(5, 2, |side| match side {
            0 => median(rig.count() / 10, PACED, || timed(&mut *ours)),
            _ => rig.median(rig.count() / 10, PACED, peer),
        });
        rig.report(&format!("Rust: {case}"), times[0], &[(peer.split(' ').next().unwrap(), times[1])]);
    };
    macro_rules! call {
        ($op:expr) => {
            runtime.block_on(client.call($op)).unwrap()
        };
    }
    compare("exec", "ssh dev /bin/true", &mut || {
        let exec = client.exec(Exec::new("dev", Command::argv(["/bin/true"])));
        assert!(runtime.block_on(exec).report.outcome.ok());
    });
    compare("shell run", "ssh dev true", &mut || {
        let shell = ShellId::new("dev", "app").unwrap();
        assert!(call!(ShellRun { shell, script: "true".into(), timeout: None }).outcome.ok());
    });
    for lines in [400, 4000] {
        let (text, mut line) = (source(lines), 100..);
        let local = host.write_local("source", &text).display().to_string();
        let time = |verb: &str, peer: &str, ours: &mut dyn FnMut()| {
            compare(&format!("{verb}, {lines} lines"), peer, ours)
        };
        time("write", "ssh dev 'cat >source' <source", &mut || {
            drop(call!(Write::new("dev", "source", &*text)))
        });
        time("read", "ssh dev cat source", &mut || drop(call!(Read::new("dev", "source"))));
        time("edit", "ssh dev sed -i s/value7/v/ source", &mut || {
            call!(Edit::new("dev", [Replace::new("source", format!("value{} ", line.next().unwrap()), "v")]));
        });
        time("find", "ssh dev rg -n value398 source", &mut || {
            call!(Find { path: Some("source".into()), grep: Some("value398".into()), ..Find::new("dev") });
        });
        time("put", "scp source dev:copy", &mut || drop(call!(Transfer::put("dev", &*local, "copy"))));
        time("get", "scp dev:copy source", &mut || drop(call!(Transfer::get("dev", "copy", &*local))));
    }
}

/// Prints each function's median, and last that of starting the peer's command line from Node.
const NODE: &str = r#"
    import { execFile } from "node:child_process";
    import { promisify } from "node:util";
    const [module, count, ...ssh] = process.argv.slice(1);
    const towline = await import(module);
    const cases = [
        [count, "sshExec", () => ["dev", ["/bin/true"]]],
        [count, "sshOpen", () => ["dev"]],
        [5, "sshShellOpen", (turn) => [`dev/n${turn}`]],
        [5, "sshShellSend", () => ["dev/app", "true"]],
        [count, "sshShellRead", () => ["dev/app"]],
        [5, "sshShellKill", (turn) => [`dev/n${turn}`]],
        [1, "sshClose", () => ["dev"]],
        [count, "ssh", () => ["ssh", ssh]],
    ];
    for (const [count, name, args] of cases) {
        const [work, times] = [towline[name] ?? promisify(execFile), []];
        while (times.length < count) {
            await new Promise((resolve) => setTimeout(resolve, 30));
            const began = performance.now();
            if ((await work(...args(times.length))).ok === false) throw new Error(`${name} failed`);
            times.push(performance.now() - began);
        }
        console.log(name, times.sort((a, b) => a - b)[count >> 1]);
    }
"#;

fn node(rig: &Rig) {
    let module = concat!(env!("CARGO_MANIFEST_DIR"), "/integrations/node/index.js");
    let mut node = rig.host.command("node");
    node.args(["--input-type=module", "-e", NODE, module, &(rig.count() / 2).to_string()])
        .args(rig.command("ssh dev /bin/true").get_args());
    let printed = node.finish().ok();
    let times = printed.lines().map(|line| line.split_once(' ').unwrap());
    let mut times: Vec<(&str, f64)> = times.map(|(name, time)| (name, time.parse().unwrap())).collect();
    let ssh = [("a command by ssh, from Node", times.pop().unwrap().1)];
    times.into_iter().for_each(|(name, time)| rig.report(&format!("Node: {name}"), time, &ssh));
}
