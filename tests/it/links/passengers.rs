//! `towline ssh`: real git and real rsync on the shared link.

use serde_json::json;

use crate::support::{Drive, TestHost, assert_fields};

#[test]
fn git_clones_and_pushes_on_one_login() {
    let host = TestHost::start();
    host.at_console("git init -q --bare -b main repo").ok();
    host.write_config("[targets.app]\ndest = 'dev'\n");

    host.local_sh(
        "export GIT_SSH_COMMAND='towline ssh' && git clone -q app:repo work && cd work && echo hi >file && git add file \
         && git -c user.name=t -c user.email=t@example.com commit -qm first && git push -q origin HEAD:main",
    )
    .ok();
    let url = format!("ssh://{}{}", host.destination(), host.path("repo").display());
    host.local_sh(&format!("GIT_SSH_COMMAND='towline ssh' git clone -q {url} again")).ok();

    assert_eq!(std::fs::read_to_string(host.local_path("again/file")).unwrap(), "hi\n");
    assert_eq!(host.logins(), 1);
}

#[test]
fn rsync_goes_both_ways_even_with_two_channels() {
    let host = TestHost::builder().sshd_config("MaxSessions 2").start();
    host.write_local("tree/a b/file", "content");
    host.exec_json(["true"]);

    host.local_sh("rsync -a -e 'towline ssh' tree/ dev:copy/ && rsync -a -e 'towline ssh' dev:copy/ back/ && diff -r tree back").ok();

    assert_eq!((host.read("copy/a b/file").as_str(), host.logins()), ("content", 1));
}

#[test]
fn the_status_and_streams_are_the_commands() {
    let host = TestHost::start();

    let run = host.towline(["ssh", "dev", "cat; echo err >&2; exit", "9"]).finish_with("in");

    assert_eq!((run.code, run.stdout.as_str(), run.stderr.as_str()), (Some(9), "in", "err\n"));
}

#[test]
fn access_levels_bind_it() {
    let host = TestHost::start();
    host.write_config("[targets.app]\ndest = 'dev'\naccess = 'read-only'\n");

    assert_eq!(host.run(["ssh", "dev", "touch ran"]).code, Some(255));
    assert!(!host.towline(["dev"]).finish_with("touch ran\n").status.success());
    assert!(!host.path("ran").exists());
}

#[test]
fn a_flag_that_would_change_the_connection_is_refused() {
    let host = TestHost::start();

    let run = host.run(["ssh", "-o", "HostName=elsewhere", "dev", "touch ran"]);

    assert!(run.code == Some(255) && run.stderr.contains("HostName"), "{}", run.stderr);
    assert_eq!(host.connections(), 0);
}

#[test]
fn the_history_has_the_command_and_its_status_but_none_of_its_bytes() {
    let host = TestHost::start();
    host.towline(["ssh", "dev", "cat; exit", "9"]).env("TOWLINE_OWNER", "agent").finish_with("private");
    host.towline(["ssh", "dev"]).finish_with("exit 255 # private\n");

    let history = host.json(["history"]);

    let first = json!({ "command": "cat; exit 9", "owner": "agent", "code": 9, "stdoutBytes": 0 });
    assert_fields(&history["runs"][0], first);
    assert_fields(&history["runs"][1], json!({ "outcome": "exited", "code": 255 }));
    assert!(host.run(["output", "r1"]).stderr.contains("not recorded"));
    assert!(!host.run(["history", "export", "dev"]).ok().contains("private"));
}

#[test]
fn a_command_that_is_cut_off_is_not_recorded_as_having_ended() {
    let host = TestHost::builder().relay().start();
    let begin = || {
        let run = host.towline(["ssh", "dev", "while echo begun; do sleep 0.1; done"]).start();
        run.wait_for_stdout("begun");
        run
    };

    let killed = begin();
    assert_fields(&host.json(["kill", "r1"]), json!({ "outcome": "cancelled", "stopped": false }));
    assert_eq!(killed.finish().code, Some(255));

    let cut = begin();
    host.relay().cut();
    assert_eq!(cut.finish().code, Some(255));
    assert_fields(&host.json(["wait", "r2"]), json!({ "outcome": "lost", "code": null }));
}

#[test]
fn the_variables_that_ssh_would_send_arrive_and_no_others() {
    let host = TestHost::builder().sshd_config("AcceptEnv *").ssh_config("SendEnv APP_*_ID").start();
    let local = "APP_A_ID=1 APP_KEY=2 ASKED=3 LC_NAME=4";
    let script = "'echo $APP_A_ID,$APP_KEY,$ASKED,$LC_NAME,$SET'";
    let flags = "-o SendEnv=ASKED -o SetEnv=SET=5";

    assert_eq!(host.local_sh(&format!("{local} towline ssh {flags} dev {script}")).ok(), "1,,3,,5\n");
    assert_eq!(host.local_sh(&format!("{local} towline exec dev --sh {script}")).ok(), "1,,,,\n");
    assert!(host.run(["ssh", "-A", "dev", "true"]).stderr.contains("--forward-agent"));
}
