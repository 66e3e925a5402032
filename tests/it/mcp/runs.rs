//! Running commands, on clean channels and in shells.

use serde_json::{Value, json};

use super::agent::Agent;
use crate::support::{TestHost, assert_fields, eventually};

#[test]
fn a_failing_command_is_a_result_in_both_forms() {
    let host = TestHost::start();

    let answer = Agent::start(&host).exec("printf out; echo err >&2; exit 255");

    let fields = json!({
        "ok": false, "transportOk": true, "exitCode": 255, "waitReason": "exited", "code": null, "outcome": null,
        "stdout": "out", "stderr": "err\n", "truncated": false,
    });
    assert_fields(&answer.ok(), fields);
    assert!(answer.text().starts_with("exit code 255 (r1 on dev, "), "{answer:?}");
    assert!(answer.text().ends_with("\nstdout:\nout\nstderr:\nerr\n"), "{answer:?}");
}

#[test]
fn folder_variables_and_input_arrive() {
    let host = TestHost::start();
    host.write("a b/note", "note ");
    let mut agent = Agent::start(&host);
    let input = "日本語\n".repeat(100_000);

    let command = r#"cat note; printf '%s ' "$A"; wc -c"#;
    let arguments =
        json!({"hostRef": "dev", "command": command, "cwd": "a b", "env": {"A": "$x'"}, "stdin": input});
    assert_eq!(agent.call("remote_exec", arguments).ok()["stdout"], "note $x' 1000000\n");

    let answer = agent.call("remote_exec", json!({"hostRef": "dev", "command": "true", "cwd": "gone"}));
    answer.assert_error("bad_cwd", "gone");
    assert_eq!(answer.fields()["waitReason"], "not_started");
}

#[test]
fn long_output_keeps_head_tail_and_errors_and_names_the_way_to_the_rest() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);

    let answer = agent.exec("seq 100000; echo failed >&2");

    let run = answer.ok();
    let stdout = run["stdout"].as_str().unwrap();
    assert!(
        stdout.starts_with("1\n2\n") && stdout.ends_with("\n100000\n") && stdout.contains("bytes left out")
    );
    assert!((31_000..=32_768).contains(&stdout.len()), "{}", stdout.len());
    assert_fields(&run, json!({"truncated": true, "stdoutBytes": 588_895, "stderr": "failed\n"}));
    assert!(
        answer.text().contains(run["hint"].as_str().unwrap())
            && answer.text().contains("remote_output (id r1")
    );

    let mut part = |mut arguments: Value| {
        arguments["id"] = run["id"].clone();
        agent.call("remote_output", arguments).ok()["stdout"].clone()
    };
    assert_eq!(part(json!({"lines": "50000:50001"})), "50000\n50001\n");
    assert_eq!(part(json!({"grep": "^77777$"})), "77777:77777\n");
    assert_eq!(part(json!({"tail": 1})), "100000\n");
    let most = part(json!({"maxBytes": 9_999_999})).as_str().unwrap().len();
    assert!((260_000..=262_144).contains(&most), "{most}");
}

#[test]
fn a_flood_or_an_endless_escape_takes_bounded_memory() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);

    let answer = agent.exec(r"printf '\033]0;<b>'; head -c 100000000 /dev/zero | tr '\0' x");

    assert_eq!(answer.ok()["stdoutBytes"], 100_000_007);
    assert!(answer.text().len() < 34_000 && answer.text().contains("]0;<b>xxx"));
    let server =
        host.local_processes().into_iter().find(|process| process.pid == agent.server.pid()).unwrap();
    assert!(server.peak_memory() < 64 << 20, "{}", server.peak_memory());
}

#[test]
fn a_command_that_outlasts_the_wait_goes_on_and_runs_once() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    let id = agent.leave_running(
        "echo x >> count; echo ready; until [ -e go ]; do sleep 0.05; done; seq 200000; exit 3",
    );

    let waiting = agent.call("remote_output", json!({"id": id, "waitFor": "^ready"})).ok();
    assert_fields(
        &waiting,
        json!({"waitReason": "running", "exitCode": null, "matched": true, "stdout": "ready\n"}),
    );
    assert_eq!(agent.call("remote_output", json!({})).ok()["runs"][0]["id"], id);
    host.write("go", "");

    let ended = agent.call("remote_output", json!({"id": id, "waitMs": 60000, "tail": 1})).ok();
    assert_fields(&ended, json!({"waitReason": "exited", "exitCode": 3, "stdout": "200000\n"}));
    assert_eq!(host.read("count"), "x\n");
}

#[test]
fn a_flood_does_not_hold_back_the_answer() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    agent.exec("true");

    let arguments = json!({"hostRef": "dev", "command": "timeout 50 yes", "waitMs": 100});
    let run = agent.call("remote_exec", arguments).ok();

    assert_eq!(run["waitReason"], "running");
    assert_eq!(agent.call("remote_kill", json!({"id": run["id"]})).ok()["stopped"], true);
}

#[test]
fn timeout_kill_and_cancel_each_stop_the_command() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    let id = agent.leave_running("sleep 301");
    let call = agent.begin("remote_exec", json!({"hostRef": "dev", "command": "sleep 302"}));
    eventually(|| host.is_running("sleep 301") && host.is_running("sleep 302"));

    let timed =
        agent.call("remote_exec", json!({"hostRef": "dev", "command": "sleep 303", "timeoutMs": 1500}));
    assert_fields(
        &timed.ok(),
        json!({"ok": false, "waitReason": "timeout", "stopped": true, "exitCode": null}),
    );
    assert!(!host.is_running("sleep 303"));

    assert_fields(
        &agent.call("remote_kill", json!({"id": id})).ok(),
        json!({"stopped": true, "killed": true}),
    );
    assert!(!host.is_running("sleep 301") && host.is_running("sleep 302"));

    agent.cancel(call);
    eventually(|| !host.is_running("sleep 302"));
    agent.exec("true").ok();
    assert_eq!(agent.unread, [] as [Value; 0], "a cancelled call gets no answer");
}

#[test]
fn a_cut_link_is_lost_and_says_so() {
    let host = TestHost::builder().relay().start();
    let mut agent = Agent::start(&host);
    let call = agent.begin("remote_exec", json!({"hostRef": "dev", "command": "sleep 300"}));
    eventually(|| host.is_running("sleep 300"));

    host.relay().cut();

    let answer = agent.answer(call);
    answer.assert_error("link_lost", "dev");
    assert!(answer.text().starts_with("lost: it may have run"), "{answer:?}");
    assert_eq!(agent.exec("echo back").ok()["stdout"], "back\n");
}

#[test]
fn calls_run_at_once_and_report_progress() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    agent.meta = json!({"progressToken": "p"});
    let command = "echo compiling; until [ -e go ]; do sleep 0.05; done";
    let first = agent.begin("remote_exec", json!({"hostRef": "dev", "command": command}));
    agent.meta = json!({});

    let progress = agent.take(|message| message["params"]["message"] == "compiling");
    agent.exec("touch go").ok();

    assert_fields(&progress, json!({"method": "notifications/progress", "params": {"progressToken": "p"}}));
    assert_eq!(agent.answer(first).ok()["exitCode"], 0);
}

#[test]
fn a_shell_keeps_state_and_takes_calls_in_order() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    let opened = agent.call("remote_open", json!({"hostRef": "dev", "name": "app"})).ok();
    assert_fields(&opened, json!({"sessionId": "dev/app", "type": "ssh", "status": {"kind": "idle"}}));
    assert!(opened["pid"].is_number() && opened["hostname"].is_string() && opened["motd"].is_string());

    let add = |n| json!({"sessionId": "dev/app", "command": format!("seen+={n}; echo $seen")});
    let calls: Vec<_> = (0..10).map(|n| agent.begin("remote_exec", add(n))).collect();

    for (n, call) in calls.into_iter().enumerate() {
        assert_eq!(agent.answer(call).ok()["stdout"], format!("{}\n", &"0123456789"[..=n]));
    }
    assert_fields(
        &agent.call("remote_close", json!({"sessionId": "dev/app"})).ok(),
        json!({"closed": true, "host": "dev"}),
    );
    let gone = agent.exec_in(&opened["sessionId"], "true");
    gone.assert_error("not_found", "dev/app");
    assert!(gone.text().contains("remote_open") && !gone.text().contains("towline shell"), "{gone:?}");
}

#[test]
fn a_question_in_a_shell_is_answered_by_sending() {
    let host = TestHost::start();
    let mut agent = Agent::start(&host);
    let shell = agent.open();

    let asked = agent.exec_in(&shell, r#"read -p 'Name? ' name; echo "hello $name""#).ok();
    assert_fields(&asked, json!({"waitReason": "waiting_input", "exitCode": null}));
    let screen =
        agent.call("remote_send", json!({"sessionId": shell, "text": "Ada", "waitFor": "hello Ada"}));

    assert!(screen.ok()["matched"] == true && screen.text().contains("hello Ada"), "{screen:?}");
    assert_eq!(agent.call("remote_output", json!({"id": asked["id"], "waitMs": 60000})).ok()["exitCode"], 0);
}

#[test]
fn a_detached_run_is_not_called_running_before_it_has_started() {
    let host = TestHost::builder().rc("sleep 0.3").start();
    let arguments =
        json!({"hostRef": "dev", "command": "true", "cwd": "nowhere", "detach": true, "waitMs": 1});

    let answer = Agent::start(&host).call("remote_exec", arguments);

    answer.assert_error("bad_cwd", "nowhere");
}
