//! Other people's start-up files and sparse hosts: a run behaves as `ssh host command` would.

use super::*;

/// Tries `rc` under the two shells that read a start-up file and also run our script.
fn with_rc(rc: &str, test: impl Fn(&TestHost)) {
    for shell in [Shell::Bash, Shell::Zsh] {
        println!("{shell:?} with {rc}");
        in_both_launches(|| TestHost::builder().shell(shell).rc(rc), &test);
    }
}

/// Tries `rc`, which may keep spares from working, on a cold link and on an open one.
fn with_hostile_rc(rc: &str, test: impl Fn(&TestHost)) {
    println!("{rc}");
    let host = TestHost::builder().rc(rc).start();
    for _ in 0..4 {
        test(&host);
    }
}

fn assert_clean_run(host: &TestHost) {
    host.write("count", "");

    let reply = host.sh_json("/bin/echo ran >>count; /bin/echo out; /bin/echo err >&2; /bin/sh -c 'exit 3'");

    assert_fields(&reply, json!({"outcome": "exited", "code": 3, "stdout": "out\n", "stderr": "err\n"}));
    assert_eq!(host.read("count"), "ran\n");
}

#[test]
fn noise_stays_out_of_the_output() {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Fish, Shell::Tcsh] {
        let noise = "echo welcome; sh -c 'echo warning >&2'; seq 30000; printf 'no newline'";
        in_both_launches(|| TestHost::builder().shell(shell).rc(noise), assert_clean_run);
    }
}

#[test]
fn shell_options_do_not_break_a_run() {
    for rc in ["set -eu -o pipefail", "set -vx", "set -aC", "IFS=:"] {
        with_rc(rc, assert_clean_run);
    }
}

#[test]
fn exporting_everything_exports_nothing_of_ours() {
    with_rc("set -a", |host| {
        assert_prints(&host.sh_json("env | grep -c distinctive; true"), "0\n");
    });
}

#[test]
fn redefined_builtins_do_not_break_or_repeat_a_run() {
    for name in ["echo", "printf", "read", "cd", "test", "trap", "export", "exit", "eval", "exec", "command"]
    {
        with_hostile_rc(&format!("{name}() {{ :; }}"), assert_clean_run);
    }
    with_hostile_rc(
        "shopt -s expand_aliases; alias echo=false read=false eval=false cd=false",
        assert_clean_run,
    );
}

#[test]
fn functions_and_variables_work_as_under_ssh() {
    with_rc("greet() { echo \"hi $1\"; }; PLAIN=one; export EXPORTED=two", |host| {
        assert_prints(&host.sh_json("greet $PLAIN; printenv EXPORTED"), "hi one\ntwo\n");
        assert_prints(&host.exec_json(["greet", "you there"]), "hi you there\n");
    });
}

#[test]
fn a_start_up_file_that_reads_stdin_does_not_hang_a_run() {
    with_hostile_rc("read -r line", assert_clean_run);
    with_hostile_rc("cat >/dev/null", assert_clean_run);
}

#[test]
fn a_start_up_file_that_merges_the_streams_is_followed() {
    with_hostile_rc("exec 2>&1", |host| {
        assert_fields(
            &host.sh_json("echo out; echo err >&2; exit 3"),
            json!({"code": 3, "stdout": "out\nerr\n"}),
        );
    });
}

#[test]
fn a_start_up_file_that_exits_is_never_a_success() {
    with_hostile_rc("exit 0", |host| {
        assert_eq!(host.exec_json(["touch", "ran"])["ok"], false);
    });
}

#[test]
fn spares_that_the_host_has_ended_are_not_missed() {
    let host = warm(openssh().rc("TMOUT=1; echo $$ >>shells"));
    let shells = host.read("shells");

    eventually(|| !shells.lines().any(|pid| is_alive(pid.parse().unwrap())));

    assert_clean_run(&host);
}

#[test]
fn the_next_command_sees_an_edit_to_the_start_up_file() {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Tcsh, Shell::Fish] {
        let host = warm(TestHost::builder().shell(shell).rc("# empty"));
        for round in 0..10 {
            let line = if shell == Shell::Tcsh { "setenv ROUND " } else { "export ROUND=" };
            assert_prints(&host.sh_json(&format!("echo '{line}{round}' >>{}", shell.rc_file())), "");

            assert_prints(&host.exec_json(["printenv", "ROUND"]), &format!("{round}\n"));
        }
    }
}

#[test]
fn the_next_command_sees_a_start_up_file_made_replaced_or_removed() {
    let host = warm(openssh());
    for (change, expected) in [
        ("echo STATE=made >.bashrc", "made\n"),
        ("echo STATE=moved >new; touch -d 2001-01-01 new; mv new .bashrc", "moved\n"),
        ("rm .bashrc", "\n"),
    ] {
        wait_for_spare(&host);
        assert_prints(&host.sh_json(change), "");

        assert_prints(&host.sh_json("echo $STATE"), expected);
    }
}

#[test]
fn a_start_up_file_restored_from_an_older_copy_is_seen() {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Tcsh, Shell::Fish] {
        let set = if shell == Shell::Tcsh { "setenv STATE " } else { "export STATE=" };
        let host = warm(openssh().shell(shell).rc(&format!("{set}rc")));
        for restore in ["mv", "cp"] {
            let (keep, file) = (if restore == "cp" { "-p" } else { "" }, shell.rc_file());
            wait_for_spare(&host);

            let backup = format!("echo {set}{restore} >backup; touch -d 2001-01-01 backup");
            host.at_console(&format!("{backup}; {restore} {keep} backup {file}")).ok();

            assert_prints(&host.exec_json(["printenv", "STATE"]), &format!("{restore}\n"));
        }
    }
}

#[test]
fn a_shell_that_was_starting_when_its_file_changed_is_not_used() {
    // A slow start has the daemon replace all three spares at once.
    let rc =
        "STATE=old; test ! -e hold || echo $$ >>held; sleep 0.05; while test -e hold; do sleep 0.02; done";
    for (change, expected) in
        [("rm .bashrc", "\n"), ("echo STATE=new >new; touch -d 2001-01-01 new; mv new .bashrc", "new\n")]
    {
        let host = warm(openssh().rc(rc).file("held", ""));
        assert_prints(&host.sh_json("touch hold"), "");
        eventually(|| host.read("held").lines().count() >= 3);

        host.at_console(&format!("{change}; rm hold")).ok();
        // Time for those shells to report in.
        std::thread::sleep(std::time::Duration::from_millis(300));

        assert_prints(&host.sh_json("echo $STATE"), expected);
    }
}

#[test]
fn a_command_is_left_no_copy_of_the_start_up_file() {
    with_rc("# distinctive", |host| assert_prints(&host.sh_json("set | grep -c '# d[i]st'; true"), "0\n"));
}

#[test]
fn an_edit_made_by_someone_else_is_seen() {
    let host = warm(TestHost::builder().rc("STATE=old"));

    host.ssh(["dev", "echo STATE=new >.bashrc"]).finish().ok();

    assert_prints(&host.sh_json("echo $STATE"), "new\n");
}

#[test]
fn an_edit_to_a_sourced_file_is_seen_after_a_moment() {
    let host = warm(openssh().rc(". ./settings; echo $STATE >>loaded").file("settings", "STATE=old"));

    assert_prints(&host.sh_json("echo STATE=new >settings"), "");
    eventually(|| host.read("loaded").contains("new"));
    // The moment in question: for the shell that has just loaded it to report in.
    std::thread::sleep(std::time::Duration::from_secs(1));

    assert_prints(&host.sh_json("echo $STATE"), "new\n");
}

#[test]
fn a_start_up_file_dated_in_the_future_does_no_harm() {
    let host = warm(TestHost::builder().rc("# empty"));
    host.at_console("touch -d '+1 year' .bashrc").ok();

    for _ in 0..4 {
        assert_clean_run(&host);
    }
}

#[test]
fn a_host_with_only_busybox_and_nowhere_to_write_runs_and_stops_commands() {
    let sparse = || {
        let builder = TestHost::builder().shell(Shell::Busybox).busybox_tools();
        builder.without_tools(["timeout", "setsid"]).env("TMPDIR", "/nonexistent")
    };
    in_both_launches(sparse, |host| {
        host.at_console("chmod 555 .").ok();

        assert_prints(&host.sh_json("echo a | tr a b"), "b\n");
        let reply = host.json(["exec", "dev", "--timeout", "1s", "--sh", "sleep 300 | cat"]);
        assert_fields(&reply, json!({"outcome": "timeout"}));
        assert!(reply["stopped"] == true && !host.is_running("sleep 300"), "{reply}");
    });
}

#[test]
fn a_noexec_temp_folder_and_a_read_only_home_stop_no_kind_of_run() {
    let host = TestHost::builder().noexec_temp().start();
    host.at_console("chmod 555 .").ok();
    assert_eq!(host.sh_json("cp /bin/true $TMPDIR; $TMPDIR/true")["code"], 126);

    assert_prints(&host.sh_json("echo attached"), "attached\n");
    let id =
        host.run(["exec", "dev", "--detach", "--timeout", "2s", "--sh", "echo detached; sleep 300"]).ok();
    assert_fields(&host.json(["wait", id.trim()]), json!({"outcome": "timeout", "stdout": "detached\n"}));
    host.run(["shell", "open", "dev/app"]).ok();
    assert_eq!(host.run(["shell", "run", "dev/app", "echo typed"]).ok(), "typed\n");
}

#[test]
fn fish_without_bash_still_runs_scripts() {
    let builder = || TestHost::builder().shell(Shell::Fish).without_tools(["bash"]);
    in_both_launches(builder, |host| assert_prints(&host.sh_json("x=1; echo $((x + 1))"), "2\n"));
}

#[test]
fn running_commands_leaves_no_file_on_the_host() {
    let host = TestHost::start();
    let listing = || host.at_console("find . $TMPDIR").ok();
    let before = listing();

    for _ in 0..3 {
        assert_prints(&host.json(["exec", "dev", "--env", "A=b", "--sh", "echo $A"]), "b\n");
    }

    assert_eq!(listing(), before);
}
