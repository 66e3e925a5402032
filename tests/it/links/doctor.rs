//! `towline doctor` names each problem with its fix.

use serde_json::{Value, json};

use crate::support::{Drive, TestHost, assert_fields};

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    let checks = report["checks"].as_array().unwrap();
    checks.iter().rfind(|check| check["name"] == name).unwrap_or_else(|| panic!("no {name} in {report}"))
}

#[test]
fn it_reports_on_a_working_host() {
    let host = TestHost::builder().sshd_config("MaxSessions 6").without_tools(["tmux", "rg"]).start();

    let report = host.json(["doctor", "dev"]);

    assert_eq!(report["ok"], true, "{report}");
    for name in ["ssh", "config", "daemon", "history", "login", "shell", "round trip"] {
        assert_eq!(check(&report, name)["status"], "ok");
    }
    assert!(check(&report, "channels")["detail"].as_str().unwrap().ends_with(" at once"), "{report}");
    assert_eq!(check(&report, "launch")["detail"], "warm: nothing wraps the shell");
    assert_fields(check(&report, "tools"), json!({ "status": "warn", "fix": "install rg on the host" }));
    assert_eq!(host.logins(), 1);
}

#[test]
fn it_says_why_a_launch_was_chosen() {
    let host = TestHost::builder().forced_command("exec sh -c \"$SSH_ORIGINAL_COMMAND\"").start();

    assert!(host.run(["doctor", "dev"]).ok().contains("plain: a forced command wraps the shell"));
}

#[test]
fn a_failure_comes_with_its_fix() {
    let host = TestHost::builder().unknown_host_key().start();
    let no_ssh = host.towline(["doctor", "--json"]).env("PATH", "/nonexistent").finish();
    let no_login = host.run(["doctor", "dev", "--json"]);
    host.write_config("persist = 'soon'");
    let no_config = host.run(["doctor", "--json"]);

    for (run, name) in [(no_ssh, "ssh"), (no_login, "login"), (no_config, "config")] {
        let report = run.json();
        assert_eq!((run.code, &check(&report, name)["status"]), (Some(1), &json!("fail")));
        assert!(check(&report, name)["fix"].is_string(), "{report}");
    }
}
