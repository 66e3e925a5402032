//! Work that goes on after its call: detached runs, `jobs`, `wait`, `kill` and `forward`.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

/// Goes on once the test has made the file `go`.
const GATE: &str = "until [ -e go ]; do sleep 0.05; done";

fn detach_with(host: &TestHost, options: &[&str], script: &str) -> String {
    let reply = host.json([&["exec", "dev", "--detach"], options, &["--sh", script]].concat());
    assert_fields(&reply, json!({"ok": true, "transportOk": true, "outcome": "running", "code": null}));
    reply["id"].as_str().unwrap().into()
}

fn detach(host: &TestHost, script: &str) -> String {
    detach_with(host, &[], script)
}

fn jobs(host: &TestHost) -> Vec<Value> {
    let reply = host.json(["jobs"]);
    reply["jobs"].as_array().unwrap_or_else(|| panic!("no jobs in {reply}")).clone()
}

/// The folders that detached runs have on the host.
fn folders(host: &TestHost) -> Vec<PathBuf> {
    let found = host.at_console(r#"find "$HOME" "$TMPDIR" -type d -name '.towline-job-*'"#).stdout;
    found.lines().map(Into::into).collect()
}

fn kill_daemon(host: &TestHost) {
    let pid = host.daemon_pid();
    send_signal(pid, Signal::KILL);
    eventually(|| !is_alive(pid));
}

#[test]
fn a_detached_run_gives_back_both_streams_and_its_status_and_leaves_nothing() {
    let host = TestHost::builder().without_tools(["tmux", "setsid", "nohup"]).start();
    host.mkdir("app");
    let script = format!(r#"echo "$KEY in ${{PWD##*/}}"; cat; {GATE}; printf '\377\0' >&2; exit 7"#);
    let id = detach_with(&host, &["--cwd", "app", "--env", "KEY=a b"], &script);

    assert_fields(
        &jobs(&host)[0],
        json!({"id": id, "kind": "detached", "outcome": "running", "command": script}),
    );
    assert_eq!(host.at_console(&format!("stat -c %a {}", folders(&host)[0].display())).ok(), "700\n");
    let early = host.run(["wait", &id, "--timeout", "200ms", "--json"]);
    assert_eq!((early.code, &early.json()["outcome"]), (Some(124), &json!("running")));
    host.write("app/go", "");

    let waited = host.run(["wait", &id]);
    assert_eq!(
        (waited.code, waited.stdout.as_str(), &waited.stderr_bytes[..]),
        (Some(7), "a b in app\n", &b"\xff\0"[..])
    );
    eventually(|| folders(&host).is_empty());
    assert!(jobs(&host).is_empty());
    assert_fields(&host.json(["wait", &id]), json!({"ok": false, "outcome": "exited", "code": 7}));
}

#[test]
fn detaching_works_under_every_login_shell() {
    for shell in [Shell::Dash, Shell::Zsh, Shell::Fish, Shell::Tcsh] {
        let host = TestHost::builder().shell(shell).start();
        let reply =
            host.json(["exec", "dev", "--detach", "--", "sh", "-c", r#"echo "$0"; exit 5"#, "a 'b' \\!"]);
        let waited = host.json(["wait", reply["id"].as_str().unwrap()]);
        assert_fields(&waited, json!({"code": 5, "stdout": "a 'b' \\!\n", "stderr": ""}));
    }
}

#[test]
fn a_start_up_file_that_merges_the_streams_mixes_nothing_up() {
    let host = TestHost::builder().rc("echo noise; exec 2>&1").start();
    let id = detach(&host, &format!("echo a; echo b >&2; {GATE}; echo c; echo d >&2"));
    host.run(["wait", &id, "--for", "^b$"]).ok();
    host.write("go", "");

    assert_fields(&host.json(["wait", &id]), json!({"code": 0, "stdout": "a\nc\n", "stderr": "b\nd\n"}));
}

#[test]
fn a_detached_script_has_its_own_pid_streams_and_group() {
    let host = TestHost::builder().rc("greet() { echo hello; }").start();
    let server = detach(&host, "echo $$ >pid; echo one >/dev/stderr; echo two >/dev/stderr; exec sleep 300");
    let brief = detach(&host, "greet; kill -TERM 0");

    assert_fields(&host.json(["wait", &brief]), json!({"code": 143, "stdout": "hello\n"}));
    assert_eq!(host.run(["wait", &server, "--for", "two"]).stderr, "one\ntwo\n");
    send_signal(host.read("pid").trim().parse().unwrap(), Signal::KILL);
    assert_fields(&host.json(["wait", &server]), json!({"code": 137, "signal": "KILL"}));
}

#[test]
fn detaching_and_killing_work_with_busybox_on_dropbear() {
    let host = TestHost::builder().server(Server::Dropbear).busybox_tools().start();
    let (first, second) = (detach(&host, "echo up; sleep 301"), detach(&host, &format!("{GATE}; echo done")));
    host.run(["wait", &first, "--for", "up"]).ok();

    assert_fields(&host.json(["kill", &first]), json!({"ok": true, "outcome": "cancelled", "stopped": true}));

    host.write("go", "");
    assert_fields(&host.json(["wait", &second]), json!({"code": 0, "stdout": "done\n"}));
    assert!(!host.is_running("sleep 301"));
}

#[test]
fn a_detached_run_outlives_the_link_and_the_daemon_and_runs_once() {
    let host = TestHost::builder().relay().start();
    let id = detach(&host, &format!("echo once >>count; seq 40000; {GATE}; echo late; echo bad >&2; exit 3"));
    host.run(["wait", &id, "--for", "^40000$"]).ok();

    host.relay().cut();
    assert_eq!(host.run(["output", &id, "--tail", "1"]).ok(), "40000\n");
    host.run(["close", "--all"]).ok();
    kill_daemon(&host);
    assert_eq!(jobs(&host)[0]["id"], id);
    host.run(["daemon", "stop"]).ok();
    host.write("go", "");

    let numbers: String = (1..=40000).map(|number| format!("{number}\n")).collect();
    assert_fields(
        &host.json(["wait", &id]),
        json!({"code": 3, "stdout": numbers + "late\n", "stderr": "bad\n"}),
    );
    assert_eq!(host.read("count"), "once\n");
}

#[test]
fn a_daemon_killed_at_once_still_leaves_the_run_to_the_next() {
    let host = TestHost::start();
    let id = detach(&host, &format!("{GATE}; echo done"));
    kill_daemon(&host);
    host.write("go", "");

    assert_fields(&host.json(["wait", &id]), json!({"code": 0, "stdout": "done\n"}));
}

#[test]
fn a_wait_goes_on_through_a_cut_and_a_silent_link() {
    let host = TestHost::builder().relay().start();
    let id = detach(&host, &format!("echo early; {GATE}; echo late"));
    let waiting = host.towline(["wait", &id]).start();
    waiting.wait_for_stdout("early");

    host.relay().cut();
    eventually(|| host.logins() == 2);
    // What a laptop finds when it wakes.
    host.relay().silence();
    host.write("go", "");

    assert_eq!(waiting.finish().ok(), "early\nlate\n");
}

#[test]
fn a_host_that_cannot_be_reached_does_not_make_a_run_lost() {
    let host = TestHost::start();
    let id = detach(&host, &format!("{GATE}; echo done"));
    host.run(["close", "dev"]).ok();
    host.refuse_connections(true);

    assert_fields(&jobs(&host)[0], json!({"outcome": "running", "unconfirmed": {"code": "unreachable"}}));
    assert_fields(
        &host.json(["wait", &id, "--timeout", "2s"]),
        json!({"ok": false, "error": {"code": "unreachable"}}),
    );
    assert_fields(&host.json(["kill", &id]), json!({"ok": false, "error": {"code": "unreachable"}}));

    host.refuse_connections(false);
    host.write("go", "");
    assert_fields(&host.json(["wait", &id]), json!({"code": 0, "stdout": "done\n"}));
}

#[test]
fn a_run_on_a_host_that_is_gone_for_good_can_be_given_up() {
    let host = TestHost::start();
    let id = detach(&host, GATE);
    host.run(["daemon", "stop"]).ok();
    host.refuse_connections(true);

    assert_fields(
        &host.json(["kill", &id, "--forget"]),
        json!({"ok": true, "killed": false, "outcome": "lost"}),
    );

    host.run(["daemon", "stop"]).ok();
    assert!(jobs(&host).is_empty());
}

#[test]
fn after_a_reboot_a_run_is_lost_with_its_output_so_far() {
    let host = TestHost::start();
    let id = detach(&host, "echo once >>count; echo before; sleep 302");
    eventually(|| host.is_running("sleep 302"));

    host.reboot();

    let waited = host.run(["wait", &id, "--json"]);
    assert_fields(
        &waited.json(),
        json!({"ok": false, "outcome": "lost", "code": null, "stdout": "before\n"}),
    );
    assert_eq!((waited.code, host.read("count").as_str()), (Some(255), "once\n"));
}

#[test]
fn a_reused_pid_is_never_signalled() {
    let host = TestHost::start();
    let id = detach(&host, "sleep 303");
    eventually(|| host.is_running("sleep 303"));
    host.run(["daemon", "stop"]).ok();
    host.reboot();
    let stranger = host.at_console("setsid sleep 304 </dev/null >/dev/null 2>&1 & echo $!").ok();
    let file = folders(&host)[0].join("pid");
    let noted = fs::read_to_string(&file).unwrap();
    host.write(&file, format!("{} {}", stranger.trim(), noted.split_once(' ').unwrap().1));

    let killed = host.json(["kill", &id]);

    let stranger = stranger.trim().parse().unwrap();
    let survived = is_alive(stranger);
    send_signal(stranger, Signal::KILL);
    assert!(survived);
    assert_fields(&killed, json!({"killed": false, "outcome": "lost"}));
}

#[test]
fn a_target_that_now_names_another_machine_is_not_asked() {
    let host = TestHost::start();
    let other = TestHost::builder().beside(&host).alias("other").start();
    let id = detach(&host, &format!("{GATE}; echo done"));
    host.run(["daemon", "stop"]).ok();
    host.prepend_ssh_config(&format!("Host dev\n  Port {}", other.port()));
    host.write("go", "");

    assert_fields(&host.json(["wait", &id]), json!({"code": 0, "stdout": "done\n"}));
    assert_eq!(other.connections(), 0);
}

#[test]
fn kill_ends_all_of_a_detached_run_and_keeps_its_output() {
    let host = TestHost::start();
    let id = detach(&host, "trap '' TERM; echo up; setsid sleep 305 & sleep 306 | cat");
    let bystander = detach(&host, "sleep 307");
    eventually(|| ["sleep 305", "sleep 306", "sleep 307"].iter().all(|command| host.is_running(command)));

    assert_fields(&host.json(["kill", &id]), json!({"ok": true, "killed": true, "stopped": true}));

    assert!(!host.is_running("sleep 305") && !host.is_running("sleep 306") && host.is_running("sleep 307"));
    assert_fields(&host.json(["wait", &id]), json!({"outcome": "cancelled", "stdout": "up\n"}));
    assert_eq!(jobs(&host)[0]["id"], bystander);
    assert_fields(&host.json(["kill", &id]), json!({"ok": true, "killed": false}));
}

#[test]
fn a_timeout_is_kept_by_the_host_while_nobody_is_connected() {
    let host = TestHost::start();
    let slow = detach_with(&host, &["--timeout", "3s"], "sleep 308");
    let quick = detach_with(&host, &["--timeout", "309s"], "echo quick");
    host.run(["daemon", "stop"]).ok();

    eventually(|| !host.processes().iter().any(|process| process.name() == "sleep"));

    assert_fields(&host.json(["wait", &slow]), json!({"outcome": "timeout", "stopped": true}));
    assert_fields(&host.json(["wait", &quick]), json!({"code": 0, "stdout": "quick\n"}));
}

#[test]
fn wait_for_a_line_sees_earlier_output_either_stream_and_a_prompt() {
    let host = TestHost::start();
    let id = detach(&host, &format!("echo listening on 80 >&2; {GATE}; printf 'ready> '; sleep 310"));

    let first = host.run(["wait", &id, "--for", r"on \d+$", "--json"]);
    assert_eq!(first.code, Some(0));
    assert_fields(&first.json(), json!({"ok": true, "outcome": "running", "matched": "listening on 80"}));
    assert_eq!(host.run(["wait", &id, "--for", "ready>", "--timeout", "300ms"]).code, Some(124));
    host.write("go", "");
    assert_eq!(host.run(["wait", &id, "--for", "ready>"]).ok(), "ready> ");
    assert_eq!(host.run(["wait", &id, "--for", "listening"]).code, Some(0));

    let failing = detach(&host, "echo no; exit 9");
    assert_eq!(host.run(["wait", &failing, "--for", "yes"]).code, Some(9));
}

#[test]
fn leaving_a_wait_leaves_the_run() {
    let host = TestHost::start();
    let id = detach(&host, &format!("echo up; {GATE}"));
    let waiting = host.towline(["wait", &id]).start();
    waiting.wait_for_stdout("up");

    waiting.signal(Signal::INT);
    waiting.finish();

    host.write("go", "");
    assert_eq!(host.json(["wait", &id])["code"], 0);
}

#[test]
fn detached_runs_hold_no_channel() {
    let host = TestHost::builder().sshd_config("MaxSessions 2").start();
    let ids: Vec<_> = (0..6).map(|number| detach(&host, &format!("{GATE}; echo {number}"))).collect();
    let waits: Vec<_> = ids.iter().map(|id| host.towline(["wait", id]).start()).collect();

    assert_eq!(host.sh_json("touch go")["ok"], true);

    for (number, wait) in waits.into_iter().enumerate() {
        assert_eq!(wait.finish().ok(), format!("{number}\n"));
    }
    assert_eq!(host.logins(), 1);
}

#[test]
fn a_detached_run_that_cannot_start_says_so() {
    let host = TestHost::start();

    let reply = host.json(["exec", "dev", "--detach", "--cwd", "missing", "--", "touch", "ran"]);
    assert_fields(&reply, json!({"outcome": "not_started", "error": {"code": "bad_cwd"}}));
    assert_eq!(
        host.json(["exec", "dev", "--detach", "--tty", "--", "touch", "ran"])["error"]["code"],
        "invalid_argument"
    );

    assert!(!host.path("ran").exists() && folders(&host).is_empty() && jobs(&host).is_empty());
}

#[test]
fn a_detached_run_takes_its_input_along() {
    let host = TestHost::start();
    let mut exec = host.towline(["exec", "dev", "--detach", "--stdin", "--sh", &format!("{GATE}; wc -c")]);
    let id = exec.finish_with(vec![b'x'; 300_000]).ok();

    host.write("go", "");

    assert_eq!(host.run(["wait", id.trim()]).ok().trim(), "300000");
}

#[test]
fn a_detached_run_under_sudo_is_read_and_killed_under_sudo() {
    let host = TestHost::builder().sudo(Sudo::NoPassword).start();
    let id = detach_with(&host, &["--sudo"], "id -u; sleep 311");

    assert_eq!(host.run(["wait", &id, "--for", "."]).ok(), format!("{}\n", host.sudo_uid()));
    assert_fields(&host.json(["kill", &id]), json!({"killed": true, "stopped": true}));
    assert!(!host.is_running("sleep 311"));
}

#[test]
fn an_unrecorded_detached_run_waits_on_the_host_for_its_reader() {
    let host = TestHost::start();
    let id = detach_with(&host, &["--no-record"], "yes okapi | head -n 30000");
    eventually(|| jobs(&host)[0]["code"] == 0);
    host.run(["daemon", "stop"]).ok();

    assert_eq!(host.run(["wait", &id]).ok(), "okapi\n".repeat(30000));

    eventually(|| folders(&host).is_empty());
    assert_eq!(
        host.command("grep").args(["-rqa", "-D", "skip", "okapi"]).arg(host.towline_home()).finish().code,
        Some(1)
    );
    assert_error(&host.json(["output", &id]), "not_found", &id);
}

#[test]
fn a_background_child_shows_in_jobs_and_can_be_killed() {
    let host = TestHost::start();
    let script = format!("({GATE}; echo child; exec sleep 312) & echo ok");
    for detached in [false, true] {
        let id = if detached {
            detach(&host, &script)
        } else {
            host.sh_json(&script)["id"].as_str().unwrap().into()
        };
        assert_fields(&host.json(["wait", &id]), json!({"code": 0, "background": true}));
        host.write("go", "");

        assert_eq!(host.run(["wait", &id, "--for", "child"]).ok(), "ok\nchild\n");
        assert_fields(&jobs(&host)[0], json!({"id": id, "background": true}));
        assert_fields(&host.json(["kill", &id]), json!({"ok": true, "killed": true, "code": 0}));
        assert!(!host.is_running("sleep 312") && jobs(&host).is_empty());
        fs::remove_file(host.path("go")).unwrap();
    }
}

#[test]
fn kill_stops_a_run_that_another_client_waits_for() {
    let host = TestHost::start();
    let exec = host.towline(["exec", "dev", "--sh", "echo up; sleep 313"]).start();
    exec.wait_for_stdout("up");

    assert_fields(&host.json(["kill", "r1"]), json!({"ok": true, "outcome": "cancelled", "stopped": true}));

    assert_eq!(exec.finish().code, Some(130));
    assert!(!host.is_running("sleep 313"));
}

#[test]
fn access_levels_reach_a_run_through_its_host() {
    let host = TestHost::start();
    let id = detach(&host, "echo up; sleep 314");
    let guard =
        |level| host.write_config(format!("[targets.guarded]\ndest = \"dev\"\naccess = \"{level}\"\n"));

    guard("read-only");
    assert_eq!(host.run(["wait", &id, "--for", "up"]).ok(), "up\n");
    assert_eq!(host.json(["kill", &id])["error"]["code"], "denied");
    guard("deny");
    assert_eq!(host.json(["output", &id])["error"]["code"], "denied");
    assert_eq!(host.json(["wait", &id])["error"]["code"], "denied");

    assert_eq!(jobs(&host)[0]["outcome"], "running");
}

/// A service on the host's loopback, which answers with what it was sent, reversed, once that has ended.
fn mirror() -> Listener {
    Listener::start(|mut client: TcpStream| {
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            client.read_to_end(&mut bytes)?;
            bytes.reverse();
            client.write_all(&bytes)
        });
    })
}

fn through(port: u16, text: &str) -> std::io::Result<String> {
    let (mut socket, mut answer) = (TcpStream::connect(("127.0.0.1", port))?, String::new());
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.write_all(text.as_bytes())?;
    socket.shutdown(Shutdown::Write)?;
    socket.read_to_string(&mut answer).map(|_| answer)
}

fn forward(host: &TestHost, service: &Listener) -> u16 {
    let reply = host.json(["forward", "dev", &service.port().to_string()]);
    reply["localPort"].as_u64().unwrap_or_else(|| panic!("{reply}")) as u16
}

/// Where the daemon and its masters listen for TCP, as the kernel spells it.
#[cfg(target_os = "linux")]
fn listening(port: u16) -> Vec<String> {
    let tables = ["tcp", "tcp6"]
        .map(|name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default())
        .concat();
    let rows =
        tables.lines().map(|row| row.split_whitespace().collect::<Vec<_>>()).filter(|row| row[3] == "0A");
    rows.filter_map(|row| row[1].strip_suffix(&format!(":{port:04X}")).map(Into::into)).collect()
}

#[test]
fn a_forward_is_on_loopback_only_and_is_restored_after_a_reconnect() {
    let host = TestHost::builder().relay().ssh_config("GatewayPorts yes").start();
    let service = mirror();
    let local = forward(&host, &service);

    assert_eq!(through(local, &"ab".repeat(500_000)).unwrap(), "ba".repeat(500_000));
    #[cfg(target_os = "linux")]
    assert_eq!(listening(local), ["0100007F"]);
    assert_eq!(forward(&host, &service), local);

    host.relay().cut();
    eventually(|| through(local, "abc").is_ok_and(|answer| answer == "cba"));
    assert_eq!(host.logins(), 2);

    assert_eq!(host.json(["forward", "dev", &service.port().to_string(), "--stop"])["ok"], true);
    assert!(TcpStream::connect(("127.0.0.1", local)).is_err());
    assert_error(&host.json(["forward", "dev", &service.port().to_string(), "--stop"]), "not_found", "dev");
}

#[test]
fn a_forward_keeps_its_link_open_and_ends_when_that_is_closed() {
    let host = TestHost::start();
    let service = mirror();
    host.run(["open", "dev", "--persist", "1s"]).ok();
    let local = forward(&host, &service);
    assert_eq!(host.json(["jobs"])["forwards"][0]["localPort"], local);

    host.run(["close", "dev"]).ok();

    assert!(TcpStream::connect(("127.0.0.1", local)).is_err());
    assert_eq!(host.json(["forward"])["forwards"], json!([]));
}

/// The host's account is another user when root runs the tests, and otherwise this one.
#[test]
fn a_forward_is_for_its_own_user_unless_the_config_shares_it() {
    let (host, service) =
        (TestHost::start(), Listener::start(|mut stream| drop(stream.write_all(b"private"))));
    let local = forward(&host, &service);
    let read = |address| host.at_console(&format!("bash -c 'cat </dev/tcp/{address}/{local}'")).stdout;
    let is_ours = host.uid() == rustix::process::geteuid().as_raw();

    for address in ["127.0.0.1", "::ffff:127.0.0.1"].into_iter().take(1 + usize::from(has_ipv6())) {
        assert_eq!(read(address), if is_ours { "private" } else { "" });
    }
    eventually(|| is_ours != host.run(["forward"]).stderr.contains("shared_forwards"));

    host.write_config("shared_forwards = true\n");
    assert_eq!(read("127.0.0.1"), "private");
}

fn has_ipv6() -> bool {
    TcpListener::bind("[::1]:0").is_ok()
}

#[test]
fn a_forward_that_cannot_work_says_why() {
    let host = TestHost::builder().sshd_config("AllowTcpForwarding no").start();
    let open = TestHost::builder().beside(&host).alias("open").start();
    let (service, taken) = (mirror(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (port, taken_port) = (service.port().to_string(), taken.local_addr().unwrap().port().to_string());

    assert_error(&open.json(["forward", "open", &port, "--local", &taken_port]), "busy", &taken_port);
    assert_eq!(host.json(["forward"])["forwards"], json!([]));

    assert_eq!(through(forward(&host, &service), "abc").unwrap_or_default(), "");
    eventually(|| host.run(["forward"]).stderr.contains("forbids forwarding"));
}

#[test]
fn an_old_folder_whose_run_never_began_is_cleared_by_a_later_one() {
    let host = TestHost::start();
    let make = "for name in stray fresh begun; do mkdir .towline-job-$name; touch .towline-job-$name/in; done
                touch -t 202001010000 .towline-job-stray/in .towline-job-begun/in .towline-job-begun/begun";
    host.at_console(make).ok();

    host.run(["exec", "dev", "--detach", "--", "true"]).ok();

    let left = ["stray", "fresh", "begun"].map(|name| host.path(format!(".towline-job-{name}")).exists());
    assert_eq!(left, [false, true, true]);
}
