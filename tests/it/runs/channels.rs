//! Many commands share one login, within the server's limit on channels.

use super::*;

fn limited(sessions: usize) -> TestHost {
    TestHost::builder().sshd_config(&format!("MaxSessions {sessions}")).start()
}

#[test]
fn a_hundred_commands_make_one_login() {
    let host = TestHost::start();

    for n in 0..100 {
        assert_prints(&host.exec_json(["echo", &n.to_string()]), &format!("{n}\n"));
    }

    assert_eq!(host.logins(), 1);
}

#[test]
fn a_warm_command_runs_in_a_shell_that_was_already_waiting() {
    let host = warm(openssh().rc("LOADED=$$; echo $$ >>shells"));
    let waiting = host.read("shells");

    let used = host.run(["exec", "dev", "--sh", "echo $LOADED"]).ok();

    assert!(waiting.lines().any(|pid| pid == used.trim()), "{used} is not among {waiting}");
}

#[test]
fn thirty_runs_at_once_each_run_once_on_one_login() {
    for host in [openssh().start(), limited(2)] {
        let script = |n| format!("echo {n} >>ran; sleep 0.1; echo {n}");
        let runs: Vec<_> =
            (0..30).map(|n| host.towline(["exec", "dev", "--json", "--sh", &script(n)]).start()).collect();

        for (n, run) in runs.into_iter().enumerate() {
            assert_prints(&run.finish().json(), &format!("{n}\n"));
        }
        assert_eq!((host.read("ran").lines().count(), host.logins()), (30, 1));
    }
}

#[test]
fn thirty_runs_at_once_can_each_be_stopped() {
    for sessions in [10, 2] {
        let host = limited(sessions);
        let runs: Vec<_> =
            (0..30).map(|_| host.towline(["exec", "dev", "--json", "--", "sleep", "300"]).start()).collect();
        eventually(|| host.is_running("sleep 300"));
        eventually(|| host.json(["daemon", "status"])["work"].to_string().matches("run r").count() == 30);

        runs.iter().for_each(|run| run.signal(Signal::INT));

        for reply in runs.into_iter().map(|run| run.finish().json()) {
            assert!(reply["stopped"] == true || reply["outcome"] == "not_started", "{reply}");
        }
        assert!(!host.is_running("sleep 300"));
        assert_prints(&host.exec_json(["true"]), "");
    }
}

#[test]
fn commands_in_a_row_fit_through_a_single_channel() {
    let host = limited(1);

    for _ in 0..40 {
        assert_prints(&host.sh_json("echo >>ran"), "");
    }

    assert_eq!((host.read("ran").len(), host.logins()), (40, 1));
}

#[test]
fn a_timeout_covers_the_wait_for_a_channel() {
    let host = limited(1);
    let mut holder = host.towline(["exec", "dev", "--stdin", "--", "cat"]).start();
    holder.send("holding\n");
    holder.wait_for_stdout("holding");

    let reply = host.json(["exec", "dev", "--timeout", "300ms", "--", "touch", "ran"]);

    assert_eq!(reply["ok"], false, "{reply}");
    holder.finish().ok();
    assert_prints(&host.exec_json(["true"]), "");
    assert!(!host.path("ran").exists());
}

#[test]
fn children_that_hold_every_channel_are_named_and_give_it_back_when_they_end() {
    let host = limited(3);
    let ids: Vec<_> = (0..3).map(|_| host.sh_json("sleep 300 & echo $! >>children")["id"].clone()).collect();

    let reply = host.exec_json(["touch", "ran"]);

    ids.iter().for_each(|id| assert_error(&reply, "busy", id.as_str().unwrap()));
    assert!(!host.path("ran").exists());
    host.at_console("kill $(head -1 children)").ok();
    eventually(|| host.exec_json(["true"])["ok"] == true);
    assert_eq!(host.logins(), 1);
}
