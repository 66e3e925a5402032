//! Opening, finding again, listing and killing; owners, access levels and gateways.

use serde_json::json;

use super::{APP, App, Case, Kind, cases};
use crate::support::{
    ClosedPort, Drive, Shell, Signal, TestHost, assert_error, assert_fields, eventually, is_alive,
    send_signal,
};

cases!(names_are_exact, a_menu_can_be_driven_before_any_shell_exists);
cases!([Bash bash]: opening_reports_the_banner_and_the_host, killing_ends_what_runs_there, it_starts_in_the_targets_folder, access_levels_bind_every_use, a_cut_link_loses_the_run);

const TMUX: Case = Case { kind: Kind::Tmux, shell: Shell::Bash };

fn names_are_exact(case: Case) {
    let app = App { host: case.host().start(), kind: case.kind };
    app.open("dev/app-2");

    for verb in ["kill", "read"] {
        assert_error(&app.host.json(["shell", verb, APP]), "not_found", APP);
    }
    assert_error(&app.run("true"), "not_found", APP);
    assert_error(&app.open("dev/a:b"), "invalid_argument", "a:b");
    assert_fields(&app.open("dev/v1.2"), json!({"created": true}));
    assert_fields(&app.open("dev/v1.2"), json!({"created": false}));
    let free = if case.kind == Kind::Tmux { "dev/tmux1" } else { "dev/sh1" };
    assert_fields(&app.open("dev"), json!({"id": free, "created": true}));

    let listed = app.host.json(["shell", "list", "dev"]);
    let mut ids: Vec<_> =
        listed["shells"].as_array().unwrap().iter().map(|shell| shell["id"].as_str().unwrap()).collect();
    ids.sort_unstable();
    assert_eq!(ids, ["dev/app-2", free, "dev/v1.2"]);
}

#[test]
fn shells_that_come_and_go_at_once_leave_the_others_standing() {
    let app = App { host: TMUX.host().sshd_config("MaxSessions 30").start(), kind: Kind::Tmux };
    app.open(APP);
    app.output("kept=yes");
    let at_once = |verb: &str, round: usize| -> Vec<_> {
        (0..5).map(|n| app.host.towline(["shell", verb, &format!("dev/s{round}-{n}")]).start()).collect()
    };

    for round in 0..12 {
        let killing = (round > 0).then(|| at_once("kill", round - 1)).into_iter().flatten();
        killing.chain(at_once("open", round)).for_each(|call| drop(call.finish().ok()));
    }

    assert_eq!(app.output("echo $kept"), "yes\n");
}

fn opening_reports_the_banner_and_the_host(case: Case) {
    let app = App { host: case.host().file(".bash_profile", "echo Welcome aboard").start(), kind: case.kind };

    let opened = app.open(APP);

    assert!(opened["motd"].as_str().unwrap().ends_with("Welcome aboard"), "{opened}");
    assert_eq!(opened["hostname"], app.host.at_console("uname -n").ok().trim());
    assert_eq!(app.output("echo $$"), format!("{}\n", opened["pid"]));
    assert_eq!(app.host.json(["daemon", "status"])["links"][0]["hostname"], opened["hostname"]);
}

fn killing_ends_what_runs_there(case: Case) {
    let app = case.open();
    let pid = app.output("echo $$").trim().parse().unwrap();
    app.output("sleep 315 &");
    let run = app.host.towline(["shell", "run", APP, "sleep 316", "--json"]).start();
    eventually(|| app.host.is_running("sleep 316"));

    assert_fields(&app.host.json(["shell", "kill", APP]), json!({"ok": true, "status": "ended"}));

    assert_fields(&run.finish().json(), json!({"outcome": "cancelled", "stopped": true}));
    eventually(|| !is_alive(pid) && !app.host.is_running("sleep 315") && !app.host.is_running("sleep 316"));
    assert_fields(&app.host.json(["shell", "list", "dev"]), json!({"shells": []}));
}

fn it_starts_in_the_targets_folder(case: Case) {
    let app = App { host: case.host().start(), kind: case.kind };
    app.host.write_config("[targets.dev]\ndest = 'dev'\ncwd = '~/my app'\n");

    assert_error(&app.open(APP), "bad_cwd", "my app");
    app.host.mkdir("my app");

    assert_fields(&app.open(APP), json!({"created": true}));
    assert_eq!(app.output("basename \"$PWD\""), "my app\n");
}

fn access_levels_bind_every_use(case: Case) {
    let app = case.open();
    let guard =
        |level: &str| app.host.write_config(format!("[targets.prod]\ndest = 'dev'\naccess = '{level}'\n"));

    for level in ["read-only", "ask", "deny"] {
        guard(level);
        for args in [
            &["run", APP, "touch made"][..],
            &["send", APP, "touch made"],
            &["kill", APP],
            &["open", "dev/new"],
        ] {
            assert_fields(&app.host.json(["shell"].iter().chain(args)), json!({"error": {"code": "denied"}}));
        }
        assert_eq!(app.host.json(["shell", "read", APP])["ok"], level != "deny");
    }
    assert_fields(&app.host.json(["shell", "list"]), json!({"shells": []}));

    let mut person = app.host.terminal(["shell", APP]);
    person.wait_for("attached");
    person.send_line("echo $((6 * 7))");
    person.wait_for("42");
    assert!(!app.host.path("made").exists());
}

fn a_cut_link_loses_the_run(case: Case) {
    let app = case.open_on(case.host().relay());
    let script = "kept=yes; echo once >>count; until [ -e go ]; do sleep 0.05; done";
    let run = app.host.towline(["shell", "run", APP, script, "--json"]).start();
    eventually(|| app.host.path("count").exists());

    app.host.relay().cut();

    assert_fields(&run.finish().json(), json!({"outcome": "lost", "error": {"code": "link_lost"}}));
    if case.kind == Kind::Pty {
        return assert_error(&app.run("true"), "not_found", APP);
    }
    assert_error(&app.run("echo no"), "busy", APP);
    app.host.write("go", "");
    app.wait_for_status("idle");
    assert_eq!(app.output("echo $kept; cat count"), "yes\nonce\n");
}

#[test]
fn a_tmux_shell_outlives_the_daemon() {
    let app = TMUX.open_on(TMUX.host().file("notes.txt", "some text\n"));
    app.output("cd /; kept=yes; PS1='[mine] '; seq 100");
    app.wait_for_screen("\n[mine]");
    let before = app.host.run(["shell", "read", APP, "--lines", "150"]).ok();

    app.host.run(["daemon", "stop"]).ok();
    assert_fields(
        &app.host.json(["shell", "list", "dev"])["shells"][0],
        json!({"id": APP, "status": "detached"}),
    );
    assert_eq!(app.host.run(["shell", "read", APP, "--lines", "150"]).ok(), before);
    assert_eq!(app.output("echo $kept $PWD"), "yes /\n");

    app.send(["vi ~/notes.txt", "--for", "some text"]);
    send_signal(app.host.daemon_pid(), Signal::KILL);
    eventually(|| app.host.json(["shell", "read", APP])["fullScreen"] == true);
    assert!(app.screen().starts_with("some text\n~"));
    assert_error(&app.run("echo no"), "busy", APP);
    app.send([":q"]);
    app.wait_for_status("idle");
    assert_eq!(app.output("echo $kept"), "yes\n");
}

#[test]
fn keys_typed_through_tmux_itself_are_not_typed_over() {
    let app = TMUX.open();

    app.host.at_console("tmux -L towline send-keys -t =app: 'cat >swallowed' Enter").ok();
    eventually(|| app.host.path("swallowed").exists());

    assert_error(&app.run("echo no"), "busy", APP);
    assert_eq!(app.host.read("swallowed"), "");
}

#[test]
fn without_tmux_it_says_so_and_the_rest_works() {
    let app = App { host: TestHost::builder().without_tools(["tmux"]).start(), kind: Kind::Pty };

    let refused = app.host.json(["shell", "open", APP]);

    assert_error(&refused, "no_tmux", "dev");
    assert!(refused["error"]["hint"].as_str().unwrap().contains("--no-tmux"));
    assert_fields(&app.host.exec_json(["true"]), json!({"ok": true}));
    assert_error(&app.run("true"), "not_found", APP);
    app.open(APP);
    assert_eq!(app.output("echo works"), "works\n");
}

#[test]
fn more_tmux_shells_than_channels_can_be_used() {
    let host = TestHost::builder().sshd_config("MaxSessions 4").start();
    let ids: Vec<String> = (0..8).map(|number| format!("dev/s{number}")).collect();

    for id in &ids {
        host.run(["shell", "open", id]).ok();
        host.run(["shell", "run", id, &format!("mine={id}")]).ok();
    }

    for id in &ids {
        assert_eq!(host.run(["shell", "run", id, "echo $mine"]).ok().trim(), id);
    }
    assert_eq!(host.json(["shell", "list"])["shells"].as_array().unwrap().len(), 8);
    assert_eq!(host.logins(), 1);
}

#[test]
fn a_shell_can_be_ended_after_its_target_is_gone() {
    let host = TestHost::start();
    host.write_config("[targets.old]\ndest = 'dev'\n");
    host.run(["shell", "open", "old/app", "--no-tmux"]).ok();

    host.write_config(format!(
        "[targets.old]\ndest = '127.0.0.1'\nport = {}\n",
        ClosedPort::reserve().port()
    ));

    assert_fields(&host.json(["shell", "kill", "old/app"]), json!({"ok": true}));
    assert_fields(&host.json(["shell", "list"]), json!({"shells": []}));
}

#[test]
fn two_opens_at_once_get_one_shell() {
    let host = TestHost::start();

    let opens = [(); 4].map(|()| host.towline(["shell", "open", APP, "--no-tmux", "--json"]).start());

    let created = opens.map(|open| open.finish().json()["created"].as_bool().unwrap());
    assert_eq!(created.iter().filter(|created| **created).count(), 1);
}

/// The menu is the login's first word for a terminal channel, and a profile's for tmux.
fn a_menu_can_be_driven_before_any_shell_exists(case: Case) {
    let menu = "echo '1) web'; printf 'Choose: '; read choice; echo \"$choice\" >~/chosen";
    let host = match (case.kind, case.shell) {
        (Kind::Pty, _) => case.host().forced_command(&format!("{menu}; exec \"$SHELL\" -l")),
        (Kind::Tmux, Shell::Zsh) => case.host().file(".zprofile", menu),
        (Kind::Tmux, Shell::Bash) => case.host().file(".bash_profile", menu),
        (Kind::Tmux, _) => case.host().file(".profile", menu),
    };
    let app = case.open_on(host);

    app.wait_for_screen("1) web\nChoose:");
    assert_error(&app.run("echo no"), "busy", "Choose:");
    app.send(["1"]);

    assert_eq!(app.output("cat ~/chosen"), "1\n");
}

#[test]
fn a_link_cut_in_the_middle_of_output_holds_nothing_up_on_the_host() {
    let app = TMUX.open_on(TMUX.host().relay());
    let script = "yes & until [ -e go ]; do sleep 0.05; done; kill $!; seq 50000; touch over";
    let run = app.host.towline(["shell", "run", APP, script, "--json"]).start();

    app.host.relay().cut_after(300_000);
    assert_eq!(run.finish().json()["outcome"], "lost");
    app.host.write("go", "");

    eventually(|| app.host.path("over").exists());
    app.host.run(["shell", "kill", APP]).ok();
    eventually(|| app.host.processes().iter().all(|process| process.name() != "tmux"));
}

#[test]
fn a_shell_whose_link_was_cut_while_it_was_being_set_up_works() {
    let app = App { host: TMUX.host().relay().start(), kind: Kind::Tmux };
    app.host.run(["open", "dev"]).ok();
    app.host.relay().set_delay(std::time::Duration::from_secs(1));
    let open = app.host.towline(["shell", "open", APP]).start();
    eventually(|| app.host.is_running("head -n 1"));

    app.host.relay().cut();
    app.host.relay().set_delay(std::time::Duration::ZERO);
    open.finish();

    assert_eq!(app.output("echo hi"), "hi\n");
}

/// Leaves the shell waiting for the rest of a script, of which it has the beginning.
fn cut_in_the_middle_of_a_script(shell: Shell) -> App {
    let case = Case { shell, ..TMUX };
    let app = case.open_on(case.host().relay());
    app.output("kept=yes");
    let script = format!("touch ran; : {}", "x".repeat(100_000));
    app.host.relay().cut_after(100_000);
    assert_eq!(app.run(&script)["outcome"], "lost");
    eventually(|| app.host.is_running("head -n 1"));
    app
}

#[test]
fn a_script_that_was_cut_on_its_way_never_runs_and_swallows_no_keys() {
    for shell in [Shell::Bash, Shell::Zsh, Shell::Dash] {
        let app = cut_in_the_middle_of_a_script(shell);

        app.send(["echo sent $kept"]);

        app.wait_for_screen("sent yes");
        assert_eq!(app.output("echo $kept"), "yes\n");
        assert!(!app.host.path("ran").exists(), "{shell:?}");
    }
}

#[test]
fn enter_in_tmux_itself_does_not_run_half_a_script() {
    let app = cut_in_the_middle_of_a_script(Shell::Bash);

    app.host.sh_json("tmux -L towline send-keys -t =app: Enter");

    eventually(|| !app.host.is_running("head -n 1"));
    app.wait_for_status("idle");
    assert_eq!(app.output("echo $kept; ls"), "yes\n");
}
