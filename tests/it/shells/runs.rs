//! `shell run`.

use serde_json::json;

use super::{APP, App, Case, cases};
use crate::support::{Drive, Shell, Signal, Sudo, assert_error, assert_fields, eventually};

cases!(
    state_carries_from_run_to_run,
    scripts_run_as_written,
    a_syntax_error_fails_and_the_shell_goes_on,
    the_shells_end_is_reported_with_its_status,
    runs_queue_in_order_whatever_they_print,
    output_is_clean_and_whole,
    a_question_comes_back_and_quiet_does_not,
    sudo_asks_for_its_password,
    a_timeout_interrupts_and_keeps_the_shell,
    a_timeout_in_the_queue_is_not_started,
);
cases!([Zsh zsh]: a_themed_prompt_leaves_output_exact);
cases!([Bash bash]: prompt_commands_leave_output_exact, runs_are_like_any_other, a_locked_down_bash_works, stopping_reaches_the_command, a_flood_passes_in_bounded_memory, a_replaced_shell_is_taken_up_again);
cases!([Fish fish, Tcsh tcsh, Busybox busybox, Ksh ksh, Mksh mksh]: other_login_shells_give_exact_output);

fn state_carries_from_run_to_run(case: Case) {
    let app = case.open();
    app.host
        .write("env/activate", "old=$PS1; PS1=\"(env) $PS1\"; export ENV_NAME=env; greet() { echo hi $1; }");

    assert_eq!(app.output("cd env && . ./activate; count=3"), "");
    assert_eq!(app.output("greet $count; printenv ENV_NAME; basename \"$PWD\""), "hi 3\nenv\nenv\n");
    assert_fields(
        &app.run("echo out; echo err >&2; (exit 42)"),
        json!({"ok": false, "code": 42, "stdout": "out\nerr\n", "stderr": ""}),
    );
    assert_eq!(app.output("echo $?"), "42\n");
    assert_eq!(app.output("PS1='new: '; set -u"), "");
    let plain = app.host.run(["shell", "run", APP, "printf 'no newline'; (exit 3)"]);
    assert_eq!((plain.code, &plain.stdout[..]), (Some(3), "no newline"));
}

fn scripts_run_as_written(case: Case) {
    let app = case.open();

    assert_eq!(app.output("cat <<'E'\n$a\t`b` \\n\n\n it's é 日本\nE"), "$a\t`b` \\n\n\n it's é 日本\n");
    assert_eq!(app.output("echo one # note"), "one\n");
    assert_eq!(app.output("printf '%s\\n' 'a\tb' \"hi!there\" '!!' 100%"), "a\tb\nhi!there\n!!\n100%\n");
    assert_eq!(app.output(""), "");
    for length in [900, 3_000, 100_000] {
        let line = "x'\\".repeat(length / 3);
        assert_eq!(app.output(&format!("cat <<'E'\n{line}\nE")), line + "\n");
    }
    app.output("sleep 311 &");
    eventually(|| app.host.is_running("sleep 311"));
    assert_eq!(app.output("echo after"), "after\n");
}

fn a_syntax_error_fails_and_the_shell_goes_on(case: Case) {
    let app = case.open();
    app.output("kept=yes");

    for script in
        ["echo 'unclosed", "echo \"unclosed", "if true; then", "echo )", "echo ${unset?}; echo after"]
    {
        let reply = app.run(script);
        assert_fields(&reply, json!({"outcome": "exited", "ok": false}));
        assert!(reply["stdout"].as_str().unwrap().ends_with('\n'), "{reply}");
        assert_eq!(app.output("echo $kept"), "yes\n");
    }
}

fn the_shells_end_is_reported_with_its_status(case: Case) {
    let app = case.open();

    assert_fields(
        &app.run("echo bye; exit 7"),
        json!({"outcome": "exited", "code": 7, "shellEnded": true, "stdout": "bye\n"}),
    );
    assert_error(&app.run("true"), "not_found", APP);

    assert_fields(&app.open(APP), json!({"created": true}));
    assert_fields(&app.run("set -e"), json!({"code": 0, "shellEnded": null}));
    assert_fields(
        &app.run("false; echo no"),
        json!({"outcome": "exited", "code": 1, "shellEnded": true, "stdout": ""}),
    );
}

/// Starts a run, and waits until it has its place in the queue.
fn queue(app: &App, script: &str) -> crate::support::Running {
    let queued = || app.host.json(["daemon", "status"])["work"].to_string().matches("run r").count();
    let before = queued();
    let run = app.host.towline(["shell", "run", APP, script, "--json"]).start();
    eventually(|| queued() > before);
    run
}

fn runs_queue_in_order_whatever_they_print(case: Case) {
    let app = case.open();
    app.open("dev/other");
    app.output("earlier=$_tl_n");
    let markers = r"printf '\033]6973;E;%s;9\007\033]6973;R\007\033]6973;S;%s\007\033]6973;X;1;9\007' $earlier $earlier";

    let runs = [
        queue(&app, "until [ -e go ]; do sleep 0.05; done; order=1; echo $order"),
        queue(&app, &format!("{markers}; sleep 0.1; order=${{order}}2; echo $order")),
        queue(&app, "order=${order}3; echo $order"),
        queue(&app, "order=${order}4; echo $order"),
    ];
    app.host.run(["shell", "run", "dev/other", "touch go"]).ok();

    for (run, printed) in runs.into_iter().zip(["1\n", "12\n", "123\n", "1234\n"]) {
        assert_fields(&run.finish().json(), json!({"code": 0, "stdout": printed}));
    }
}

fn output_is_clean_and_whole(case: Case) {
    let app = case.open_on(
        case.host().file(".gitconfig", "[core]\npager = less\n[user]\nname = t\nemail = t@example.com\n"),
    );

    assert_eq!(
        app.output(r"for n in 10 50 100; do printf '\r\033[32m%3d%%\033[0m' $n; done; echo"),
        "100%\n"
    );
    let numbers: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
    assert!(app.output("seq 50000") == numbers);
    assert!(app.host.run(["shell", "read", APP, "--lines", "1000"]).ok().starts_with("49002\n"));
    assert!(app.host.run(["shell", "read", APP, "--lines", "50000"]).ok().lines().count() < 6000);

    app.output(
        "git init -q repo && cd repo && seq 200 >../message && git commit -q --allow-empty -F ../message",
    );
    assert_eq!(
        app.output("git log --format=%B").trim_end(),
        numbers[..numbers.find("\n201\n").unwrap()].to_owned()
    );
}

fn a_question_comes_back_and_quiet_does_not(case: Case) {
    let app = case.open();
    let ask = if case.shell == Shell::Zsh { "read 'name?Your name: '" } else { "read -p 'Your name: ' name" };

    let asked = app.host.run(["shell", "run", APP, &format!("echo hello; {ask}; echo got $name"), "--json"]);
    assert_eq!(asked.code, Some(124));
    assert_fields(
        &asked.json(),
        json!({"ok": true, "outcome": "waiting_input", "question": "Your name:", "stdout": "hello\nYour name: "}),
    );
    let refused = app.run("echo no");
    assert_error(&refused, "busy", "waits for input");
    assert_fields(&refused, json!({"outcome": "not_started", "transportOk": true}));

    app.send(["Ada"]);
    assert_eq!(app.output("echo $name"), "Ada\n");
    app.wait_for_screen("got Ada");

    assert_fields(&app.run("cat >/dev/null"), json!({"outcome": "waiting_input", "question": ""}));
    app.send(["--key", "C-d"]);
    assert_eq!(app.output("printf 'Continue? '; sleep 2; echo done"), "Continue? done\n");
}

fn sudo_asks_for_its_password(case: Case) {
    let app = case.open_on(case.host().sudo(Sudo::Password("s3cret-pass")));

    let asked = app.run("sudo id -u >who");
    assert_fields(&asked, json!({"outcome": "waiting_input"}));
    assert!(asked["question"].as_str().unwrap().contains("password"), "{asked}");
    app.send(["s3cret-pass"]);

    assert_eq!(app.output("cat who"), format!("{}\n", app.host.sudo_uid()));
    assert!(!app.screen().contains("s3cret"));
}

fn a_timeout_interrupts_and_keeps_the_shell(case: Case) {
    let app = case.open();
    app.output("kept=yes");

    let scripts = [
        "sleep 312; echo no",
        "sh -c \"trap '' INT TERM; sleep 312\" | cat; echo no",
        "while :; do sleep 312; done",
        "sh -c \"trap 'exit 0' INT; sleep 312\"; echo no",
    ];
    for script in scripts {
        let reply = app.host.json(["shell", "run", APP, &format!("echo begun; {script}"), "--timeout", "1s"]);
        assert_fields(&reply, json!({"outcome": "timeout", "stopped": true, "code": null}));
        assert!(!reply["stdout"].as_str().unwrap().contains("no\n"), "{reply}");
        assert!(!app.host.is_running("sleep 312"));
        assert_eq!(app.output("echo $kept"), "yes\n");
    }
}

fn a_timeout_in_the_queue_is_not_started(case: Case) {
    let app = case.open();
    let first = queue(&app, "touch begun; until test -e go; do sleep 0.05; done");
    eventually(|| app.host.path("begun").exists());

    let reply = app.host.json(["shell", "run", APP, "touch ran", "--timeout", "200ms"]);

    assert_fields(&reply, json!({"outcome": "not_started", "transportOk": true}));
    assert_error(&reply, "busy", "timeout");
    app.host.write("go", "");
    first.finish().ok();
    assert_eq!(app.output("test -e ran || echo absent"), "absent\n");
}

fn stopping_reaches_the_command(case: Case) {
    let app = case.open();

    for signal in [Signal::INT, Signal::KILL] {
        let run = queue(&app, "sleep 313");
        eventually(|| app.host.is_running("sleep 313"));
        run.signal(signal);
        let ended = run.finish();
        if signal == Signal::INT {
            assert_fields(&ended.json(), json!({"outcome": "cancelled", "stopped": true, "stdout": ""}));
        }
        assert_eq!(app.output("echo next"), "next\n");
        assert!(!app.host.is_running("sleep 313"));
    }
}

fn a_themed_prompt_leaves_output_exact(case: Case) {
    let theme = r#"
        setopt prompt_subst rc_quotes auto_cd extended_glob
        precmd() { print -P '%F{blue}[%?]%f'; print -n '\e]0;title\a'; PROMPT=$'%B%~%b $(echo main)\n%F{green}=>%f '; }
        preexec() { echo "running $1"; }
        zle-line-init() { print -n '\e[5 q'; }; zle -N zle-line-init
        RPROMPT='%*'; bindkey -v; alias printf='echo wrong'
    "#;
    let app = case.open_on(case.host().file(".zshrc", theme));

    assert_eq!(app.output("cd /; echo \"it's\" \"''\""), "it's ''\n");
    assert_fields(&app.run("false"), json!({"code": 1, "stdout": ""}));
    assert_eq!(app.output(". ~/.zshrc; pwd"), "/\n");
    assert_eq!(app.output("echo again"), "again\n");
}

fn prompt_commands_leave_output_exact(case: Case) {
    let theme = r#"theme() { echo "[$?]"; PS1='\[\e[1m\]\w\[\e[0m\]\n> '; }; PROMPT_COMMAND=theme; set -o vi; alias printf='echo wrong'"#;
    let app = case.open_on(case.host().file(".bash_profile", theme));

    assert_eq!(app.output("cd /; pwd"), "/\n");
    assert_fields(&app.run("false"), json!({"code": 1, "stdout": ""}));
    assert_eq!(app.output(". ~/.bash_profile; pwd"), "/\n");
    assert_eq!(app.output("echo again"), "again\n");
}

fn a_locked_down_bash_works(case: Case) {
    let app =
        case.open_on(case.host().file(".bash_profile", "readonly PROMPT_COMMAND=: HISTIGNORE=; set -u"));

    assert_eq!(app.output("PATH=/nowhere; PS1=changed"), "");

    assert_eq!(app.output(&format!(": {}; echo long", "x".repeat(5000))), "long\n");
}

fn runs_are_like_any_other(case: Case) {
    let app = case.open();

    let asked = app.run("read -p 'First? ' a; read -p 'Second? ' b; echo $a $b; (exit 4)");
    let id = asked["id"].as_str().unwrap();
    app.send(["one"]);
    assert_fields(&app.host.json(["wait", id]), json!({"outcome": "waiting_input", "question": "Second?"}));
    app.send(["two"]);
    assert_fields(
        &app.host.json(["wait", id]),
        json!({"code": 4, "stdout": "First? one\nSecond? two\none two\n"}),
    );
    assert_eq!(app.host.run(["output", id, "--tail", "1"]).ok(), "one two\n");

    let stuck = app.run("python3 -q");
    app.host.run(["kill", stuck["id"].as_str().unwrap()]).ok();
    assert_eq!(app.output("echo free"), "free\n");

    app.send(["echo typed-by-hand"]);
    let history = app.host.run(["history"]).ok();
    assert!(history.contains("echo free") && !history.contains("typed-by-hand"), "{history}");
}

fn other_login_shells_give_exact_output(case: Case) {
    let app = case.open();

    assert_eq!(app.output("word='é!\\n'; cd /"), "");
    assert_fields(
        &app.run("printf '%s %s\\n' \"$word\" \"$PWD\"; (exit 5)"),
        json!({"code": 5, "stdout": "é!\\n /\n"}),
    );
    assert_eq!(app.output(&format!("echo {} | wc -c", "x".repeat(5000))).trim(), "5001");
    assert_fields(&app.run("exit 7"), json!({"code": 7, "shellEnded": true}));
}

fn a_flood_passes_in_bounded_memory(case: Case) {
    let app = case.open();

    let counted = app
        .host
        .local_sh(&format!("towline shell run {APP} 'yes {} | head -c 50000000' | wc -c", "x".repeat(99)));

    assert_eq!(counted.ok().trim(), "50000000");
    let pid = app.host.daemon_pid();
    let daemon = app.host.local_processes().into_iter().find(|process| process.pid == pid).unwrap();
    assert!(daemon.peak_memory() < 100 << 20, "{} bytes", daemon.peak_memory());
}

fn a_replaced_shell_is_taken_up_again(case: Case) {
    let app = case.open();

    app.send(["export KEPT=yes; exec dash"]);
    app.wait_for_screen("\n$");
    assert_eq!(app.output("echo $KEPT ${BASH_VERSION-none}"), "yes none\n");

    // A shell inside it might be on another machine.
    app.send(["PS1='inner$ ' dash"]);
    app.wait_for_screen("\ninner$");
    assert_error(&app.run("echo no"), "busy", "inner$");
}
