//! Input that makes no sense gets an error that names the cause, and nothing runs.

use super::*;

#[test]
fn bad_usage_names_the_culprit_and_reaches_no_host() {
    let host = TestHost::start();
    for (options, culprit) in [
        (&["--timeout", "soon"][..], "soon"),
        (&["--timeout", "10"], "10"),
        (&["--timeout=-1s"], "-1s"),
        (&["--env", "NOVALUE"], "NOVALUE"),
        (&["--frobnicate"], "--frobnicate"),
        (&["--sh", "true"], "--sh"),
    ] {
        let done = host.towline(["exec", "dev"]).args(options).args(["--", "touch", "ran"]).finish();

        assert!(done.code == Some(2) && done.stdout.is_empty() && done.stderr.contains(culprit), "{done:?}");
    }
    assert_eq!(host.run(["exec", "dev"]).code, Some(2));
    assert_eq!(host.connections(), 0);
}

#[test]
fn a_variable_needs_a_real_name() {
    let host = TestHost::start();
    for name in ["A;touch ran", "1A", ""] {
        for (verb, flag, value) in [("exec", "--env", "hunter2"), ("each", "--env-from", "HOME")] {
            let done = host.run([verb, "dev", "--json", flag, &format!("{name}={value}"), "--", "true"]);

            assert_error(&done.json(), "invalid_argument", name);
            assert!(done.code == Some(2) && !done.stdout.contains("hunter2"), "{done:?}");
        }
    }
    assert_eq!(host.connections(), 0);
}

#[test]
fn bad_usage_is_json_when_json_was_asked_for() {
    let host = TestHost::start();

    let done = host.run(["exec", "dev", "--json", "--timeout", "soon", "--", "true"]);

    assert_error(&done.json(), "invalid_argument", "soon");
    assert_eq!(done.code, Some(2));
}

#[test]
fn a_host_that_is_down_is_unreachable() {
    let (host, down) = (TestHost::start(), ClosedPort::reserve());
    let target = format!("127.0.0.1:{}", down.port());

    let reply = host.json(["exec", &target, "--", "true"]);
    assert_fields(&reply, json!({"outcome": "not_started", "transportOk": false, "code": null}));
    assert_error(&reply, "unreachable", "127.0.0.1");

    let done = host.run(["exec", &target, "--", "true"]);
    assert_eq!((done.code, done.stdout.as_str()), (Some(255), ""));
    assert!(done.stderr.starts_with("towline: ") && done.stderr.contains("hint: "), "{done:?}");
}

#[test]
fn a_host_that_comes_back_works_at_once() {
    let host = TestHost::start();
    host.refuse_connections(true);
    assert_error(&host.exec_json(["true"]), "unreachable", "dev");

    host.refuse_connections(false);

    assert_prints(&host.exec_json(["true"]), "");
}

#[test]
fn a_timeout_covers_connecting() {
    let (host, silent) = (TestHost::start(), Listener::silent());

    let reply =
        host.json(["exec", &format!("127.0.0.1:{}", silent.port()), "--timeout", "300ms", "--", "true"]);

    assert_fields(&reply, json!({"ok": false, "code": null}));
    assert!(reply["durationMs"].as_u64() < Some(10_000), "{reply}");
}

#[test]
fn a_target_that_cannot_be_a_host_is_refused() {
    let host = TestHost::start();
    for target in ["", "two words", "dev:99999", "dev;touch ran", "@dev", "$(touch ran)"] {
        let reply = host.json(["exec", target, "--", "true"]);

        let code = reply["error"]["code"].as_str();
        assert!(matches!(code, Some("unknown_target" | "invalid_argument")), "{target:?}: {reply}");
    }
    assert_eq!(host.connections(), 0);
    assert!(!host.local_path("ran").exists());
}

#[test]
fn a_machine_without_ssh_is_told_so() {
    let host = TestHost::start();

    let reply =
        host.towline(["exec", "dev", "--json", "--", "true"]).env("PATH", host.local_home()).finish().json();

    assert_error(&reply, "no_ssh", "ssh");
    assert_prints(&host.exec_json(["true"]), "");
}

#[test]
fn a_broken_config_line_is_named_and_nothing_runs() {
    let host = TestHost::start();
    for line in ["port = ", "port = \"many\"", "acess = \"deny\"", "launch = \"fast\""] {
        host.write_config(format!("[targets.dev]\ndest = \"dev\"\n{line}\n"));

        let reply = host.exec_json(["true"]);

        assert_error(&reply, "bad_config", "config.toml");
        assert_error(&reply, "bad_config", "3");
    }
    assert_eq!(host.connections(), 0);
}

#[test]
fn a_broken_ssh_config_line_is_named() {
    let host = TestHost::start();
    host.prepend_ssh_config("Frobnicate yes");

    assert_error(&host.exec_json(["true"]), "bad_config", "line 1");
}

#[test]
fn an_unknown_host_key_is_never_accepted_for_the_user() {
    let host = TestHost::builder().unknown_host_key().start();

    assert_error(&host.exec_json(["true"]), "host_key_unknown", "");

    assert_eq!(std::fs::read_to_string(host.known_hosts_path()).unwrap(), "");
    assert_eq!(host.logins(), 0);
}
