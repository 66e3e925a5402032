//! However a link breaks, the next command works and nothing runs twice.

use serde_json::json;

use crate::support::{Drive, Running, Signal, TestHost, assert_fields, eventually, send_signal};

/// Runs until a spare is certainly waiting.
fn warm(host: &TestHost) {
    host.exec_json(["true"]);
    eventually(|| host.processes().iter().filter(|process| process.command.contains("_q D")).count() >= 6);
    assert_eq!(host.json(["check", "dev"])["ok"], true);
}

fn start_counted(host: &TestHost) -> Running {
    let run =
        host.towline(["exec", "dev", "--json", "--sh", "echo x >>count; echo begun; sleep 302"]).start();
    eventually(|| host.is_running("sleep 302"));
    run
}

fn survives(breakage: impl Fn(&TestHost)) {
    let host = TestHost::builder().relay().start();
    warm(&host);
    let run = start_counted(&host);

    breakage(&host);

    let run = run.finish();
    assert_fields(&run.json(), json!({ "outcome": "lost", "ok": false, "transportOk": false, "code": null }));
    assert_eq!(run.code, Some(255));
    assert_fields(&host.sh_json("echo y >>count"), json!({ "ok": true }));
    assert_eq!(host.read("count"), "x\ny\n");
    eventually(|| host.masters().len() == 1);
}

#[test]
fn a_cut_link() {
    survives(|host| host.relay().cut());
}

#[test]
fn kill_does_not_take_a_lost_run_for_one_that_has_ended() {
    let host = TestHost::builder().relay().start();
    let run = start_counted(&host);
    host.relay().cut();
    let id = run.finish().json()["id"].as_str().unwrap().to_owned();

    let killed = host.run(["kill", &id, "--json"]);

    assert!(host.is_running("sleep 302"));
    assert_fields(
        &killed.json(),
        json!({ "ok": false, "killed": false, "stopped": false, "outcome": "lost" }),
    );
    assert_eq!(killed.code, Some(1));
}

#[test]
fn a_silent_link() {
    survives(|host| host.relay().silence());
}

#[test]
fn a_killed_master() {
    survives(|host| send_signal(host.masters()[0].pid, Signal::KILL));
}

#[test]
fn a_killed_daemon() {
    survives(|host| send_signal(host.daemon_pid(), Signal::KILL));
}

#[test]
fn output_that_the_link_took_with_it_is_no_success_even_if_the_status_came() {
    for launch in ["auto", "raw"] {
        let host = TestHost::start();
        host.run(["add", "box", "dev", "--launch", launch]).ok();
        // The master holds all of this for a reader that is slow, and passes the status on ahead of it.
        let script = "(towline exec box --sh 'head -c 2000000 /dev/zero; touch written'; echo $? >&2) |
                      (until [ -e go ]; do sleep 0.05; done; wc -c)";
        let run = host.command("sh").args(["-c", script]).start();
        eventually(|| host.path("written").exists());
        host.run(["exec", "box", "--", "sleep", "0.2"]).ok();

        send_signal(host.masters()[0].pid, Signal::KILL);
        eventually(|| host.masters().is_empty());
        host.write_local("go", "");

        let done = run.finish();
        assert!(done.stdout != "2000000\n" && done.stderr.ends_with("\n255\n"), "{launch}: {done:?}");
    }
}

#[test]
fn a_command_sent_into_silence_is_taken_back_and_runs_once() {
    let host = TestHost::builder().relay().start();
    warm(&host);
    host.relay().silence();

    let reply =
        host.towline(["exec", "dev", "--json", "--stdin", "--sh", "cat >>count"]).finish_with("x\n").json();
    host.relay().restore();

    assert_fields(&reply, json!({ "ok": true }));
    eventually(|| {
        host.masters().len() == 1 && host.processes().iter().all(|process| !process.command.contains("count"))
    });
    assert_eq!((host.read("count").as_str(), host.logins()), ("x\n", 2));
}

#[test]
fn a_plain_launch_into_silence_runs_once_even_if_the_link_comes_back() {
    let host = TestHost::builder().relay().start();
    host.run(["open", "dev"]).ok();
    host.relay().silence();

    assert_fields(&host.sh_json("echo x >>count"), json!({ "ok": true }));
    host.relay().restore();

    eventually(|| {
        host.masters().len() == 1 && host.processes().iter().all(|process| !process.command.contains("count"))
    });
    assert_eq!(host.read("count"), "x\n");
}

#[test]
fn a_run_on_a_silent_link_is_stopped_over_a_new_one() {
    let host = TestHost::builder().relay().start();
    warm(&host);
    let run = start_counted(&host);
    host.relay().silence();

    run.signal(Signal::INT);

    assert_eq!(run.finish().json()["outcome"], "cancelled");
    assert!(!host.is_running("sleep 302"));
}

#[test]
fn a_short_silence_loses_nothing() {
    let host = TestHost::builder().relay().start();
    warm(&host);
    host.relay().silence_all();
    let run = host.towline(["exec", "dev", "--sh", "echo x >>count; cat count"]).start();
    eventually(|| host.masters().len() == 2);

    host.relay().restore();

    assert_eq!(run.finish().ok(), "x\n");
    assert_eq!(host.read("count"), "x\n");
}

#[test]
fn a_link_that_ended_during_a_suspend_is_replaced() {
    let host = TestHost::builder().relay().start();
    warm(&host);
    let sleepers = [host.daemon_pid(), host.masters()[0].pid];
    sleepers.iter().for_each(|pid| send_signal(*pid, Signal::STOP));
    host.relay().cut();
    eventually(|| host.processes().is_empty());
    sleepers.iter().for_each(|pid| send_signal(*pid, Signal::CONT));
    eventually(|| host.masters().is_empty());

    assert_fields(&host.sh_json("echo x >>count; cat count"), json!({ "ok": true, "stdout": "x\n" }));
}

#[test]
fn a_control_socket_that_has_gone_is_replaced() {
    let host = TestHost::start();
    host.run(["open", "dev"]).ok();
    host.local_sh("rm \"$TOWLINE_HOME\"/run/m-*").ok();

    assert_eq!(host.exec_json(["true"])["ok"], true);
    eventually(|| host.masters().len() == 1);
}

#[test]
fn check_sees_a_silence_that_the_master_does_not() {
    let host = TestHost::builder().relay().start();
    host.run(["open", "dev"]).ok();
    assert_eq!(host.json(["check", "dev"])["ok"], true);

    host.relay().silence();

    assert_fields(&host.json(["check", "dev"]), json!({ "ok": false, "error": { "code": "link_lost" } }));
}

#[test]
fn one_client_leaving_does_not_touch_anothers_command() {
    let host = TestHost::start();
    let leaver = start_counted(&host);
    let stayer =
        host.towline(["exec", "dev", "--sh", "echo waiting; until [ -e go ]; do sleep 0.05; done"]).start();
    stayer.wait_for_stdout("waiting");

    drop(leaver);
    eventually(|| !host.is_running("sleep 302"));
    host.write("go", "");

    stayer.finish().ok();
    assert_eq!(host.logins(), 1);
}

#[test]
fn a_client_that_dies_never_passes_for_the_end_of_its_input() {
    let host = TestHost::start();
    let mut run = host.towline(["exec", "dev", "--stdin", "--sh", "cat; touch complete"]).start();
    run.send("half");
    run.wait_for_stdout("half");

    run.signal(Signal::KILL);

    eventually(|| host.json(["daemon", "status"])["work"] == json!([]));
    assert!(!host.path("complete").exists());
}
