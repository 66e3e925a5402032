//! Operations that run a command. Each command counts itself, and prints text that only it prints.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::Turn;
use super::ledger::{self, excuse};
use crate::support::{Drive, Finished, Signal, wait_for};

/// A command that waits to be stopped is this, and its number.
pub const SLEEPER: &str = "sleep 3600.";
/// Clients share these, so their commands queue. The last needs no tmux.
pub const SHELLS: [&str; 3] = ["dev/one", "dev/two", "dev/pty"];

/// A script, and what must come of it.
struct Script {
    text: String,
    stdout: String,
    stderr: String,
    code: u64,
}

impl Turn<'_> {
    fn count(&self) -> String {
        format!("echo {} >>~/{}", self.number, ledger::FILE)
    }

    fn script(&mut self, stdout_lines: &[u64], stderr_lines: &[u64]) -> Script {
        let (out, err) = (self.dice.pick(stdout_lines), self.dice.pick(stderr_lines));
        let (number, code) = (self.number, self.dice.pick(&[0, 0, 0, 1, 124, 255]));
        let pause = self.dice.pick(&["", "", "", "sleep 0.1; "]);
        let lines = |label, count| (1..=count).map(|line| format!("{label} {number} {line}\n")).collect();
        let print = format!("seq -f 'out {number} %.0f' {out}; {pause}seq -f 'err {number} %.0f' {err} >&2");
        let text = format!("{}; {print}; (exit {code})", self.count());
        Script { text, stdout: lines("out", out), stderr: lines("err", err), code }
    }

    fn usual_script(&mut self) -> Script {
        self.script(&[0, 1, 1, 1, 10, 10, 300, 20_000], &[0, 0, 0, 1, 1, 3000])
    }

    fn sleeper(&self) -> Script {
        let text = format!("{}; echo {1}; {SLEEPER}{1} | cat", self.count(), self.number);
        Script { text, stdout: format!("{}\n", self.number), stderr: String::new(), code: 0 }
    }

    /// A run that exited has all of its output and its own status. Any other has a beginning of that output.
    #[track_caller]
    fn judge(&self, reply: &Value, script: &Script, also_excused: &[&str]) -> String {
        self.ledger.ran(self.number, reply);
        let (outcome, mut brief) = (reply["outcome"].as_str().unwrap(), reply.clone());
        for stream in ["stdout", "stderr"] {
            brief[stream] = format!("{:.200}", reply[stream].as_str().unwrap()).into();
        }
        for (stream, expected) in [("stdout", &script.stdout), ("stderr", &script.stderr)] {
            let found = reply[stream].as_str().unwrap();
            assert!(expected.starts_with(found), "{stream} is not that of `{}`: {brief}", script.text);
            assert!(
                outcome != "exited" || found == expected,
                "{stream} of `{}` is cut: {brief}",
                script.text
            );
        }
        assert_eq!(reply["ok"], outcome == "exited" && script.code == 0, "{brief}");
        match outcome {
            "exited" => {
                assert_eq!(reply["code"], script.code, "{brief}");
                "done".into()
            }
            "timeout" | "cancelled" if script.text.contains(SLEEPER) => {
                if reply["stopped"] == true { "done" } else { "unconfirmed" }.into()
            }
            _ => format!("{outcome} ({})", excuse(&brief, also_excused)),
        }
    }

    #[track_caller]
    fn judge_exec(&self, done: &Finished, script: &Script) -> String {
        let reply = done.json();
        assert_eq!(done.code == Some(0), reply["ok"], "{done:?}");
        self.judge(&reply, script, &[])
    }
}

pub fn exec(turn: &mut Turn) -> String {
    let script = turn.usual_script();
    let (text, variable) = (script.text.as_str(), format!("SCRIPT={}", script.text));
    let with_child = format!("sleep 0.3 & {text}");
    let forms: [&[&str]; 7] = [
        &["--sh", text],
        &["--sh", text],
        &["--", "sh", "-c", text],
        &["--cwd", "/", "--env", &variable, "--sh", "eval \"$SCRIPT\""],
        &["--login", "--sh", text],
        &["--no-record", "--sh", text],
        &["--sh", &with_child],
    ];
    let done = turn.host.towline(["exec", "dev", "--json"]).args(turn.dice.pick(&forms)).finish();
    turn.judge_exec(&done, &script)
}

/// Without `--json`, the exit status is all that a caller has.
pub fn plain(turn: &mut Turn) -> String {
    let script = turn.usual_script();
    let done = turn.host.run(["exec", "dev", "--sh", &script.text]);
    assert!(script.stdout.starts_with(&done.stdout), "{done:?}");
    if done.code == Some(255) && done.stderr.contains("towline: ") {
        turn.ledger.ran(turn.number, &Value::Null);
        return "failed".into();
    }
    let (code, ok) = (done.code, done.code == Some(0));
    let reply =
        json!({"outcome": "exited", "ok": ok, "code": code, "stdout": done.stdout, "stderr": done.stderr});
    turn.judge(&reply, &script, &[])
}

pub fn on_terminal(turn: &mut Turn) -> String {
    let mut script = turn.script(&[1, 10, 300], &[0]);
    script.stdout = script.stdout.replace('\n', "\r\n");
    turn.judge_exec(&turn.host.run(["exec", "dev", "--json", "--tty", "--sh", &script.text]), &script)
}

pub fn with_input(turn: &mut Turn) -> String {
    let (text, stdout) = (format!("{}; cat", turn.count()), turn.text("in"));
    let script = Script { text, stdout, stderr: String::new(), code: 0 };
    let mut command = turn.host.towline(["exec", "dev", "--json", "--stdin", "--sh", &script.text]);
    turn.judge_exec(&command.finish_with(script.stdout.as_str()), &script)
}

pub fn timed_out(turn: &mut Turn) -> String {
    let (script, timeout) = (turn.sleeper(), format!("{}ms", 1 + turn.dice.below(800)));
    let reply = turn.host.json(["exec", "dev", "--timeout", &timeout, "--sh", &script.text]);
    turn.judge(&reply, &script, &["busy"])
}

/// At any moment from before it has connected to after it has started.
pub fn cancelled(turn: &mut Turn) -> String {
    let script = turn.sleeper();
    let run = turn.host.towline(["exec", "dev", "--json", "--sh", &script.text]).start();
    sleep(Duration::from_millis(turn.dice.below(800)));
    // Not INT, which a test that was started in the background passes on as ignored.
    run.signal(turn.dice.pick(&[Signal::TERM, Signal::TERM, Signal::KILL]));
    let done = run.finish();
    if done.stdout.is_empty() && done.code != Some(0) {
        turn.ledger.ran(turn.number, &Value::Null);
        return "killed".into();
    }
    turn.judge_exec(&done, &script)
}

/// No fault may lose a detached run: once it has an id, the host says whether it ran.
pub fn detached(turn: &mut Turn) -> String {
    let script = turn.usual_script();
    let begun = turn.host.json(["exec", "dev", "--detach", "--sh", &script.text]);
    let Some(id) = begun["id"].as_str().filter(|_| begun["outcome"] != "not_started") else {
        return turn.judge(&begun, &script, &[]);
    };
    turn.ledger.ran(turn.number, &begun);
    let is_certain = begun["outcome"] == "running";
    let ended = wait_for(|| {
        let reply = turn.host.json(["wait", id]);
        let is_answer = reply["outcome"].is_string() || reply["error"]["code"] == "not_found";
        if !is_answer {
            excuse(&reply, &[]);
        }
        is_answer.then_some(reply)
    });
    assert!(!is_certain || ended["outcome"] == "exited", "{begun} became {:.600}", ended.to_string());
    match ended["outcome"].is_string() {
        true => turn.judge(&ended, &script, &[]),
        false => turn.judge(&begun, &script, &[]),
    }
}

pub fn in_shell(turn: &mut Turn) -> String {
    let (shell, script) = (turn.dice.pick(&SHELLS), turn.script(&[0, 1, 10, 300], &[0]));
    let mut reply = turn.host.json(["shell", "run", shell, &script.text]);
    if reply["outcome"] == "not_started" && reply["error"]["code"] == "not_found" {
        let kind = (shell == SHELLS[2]).then_some("--no-tmux");
        let opened = turn.host.json(["shell", "open", shell].into_iter().chain(kind));
        if opened["ok"] == false {
            turn.ledger.ran(turn.number, &reply);
            return format!("not opened ({})", excuse(&opened, &[]));
        }
        reply = turn.host.json(["shell", "run", shell, &script.text]);
    }
    turn.judge(&reply, &script, &["not_found"])
}
