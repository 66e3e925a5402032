//! Input and output: exact, prompt and in bounded memory.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

const MIB: u64 = 1 << 20;

fn daemon_peak_memory(host: &TestHost) -> u64 {
    let pid = host.daemon_pid();
    host.local_processes().iter().find(|process| process.pid == pid).unwrap().peak_memory()
}

#[test]
fn stdin_is_at_its_end_unless_asked_for() {
    in_every_shell(|host| {
        let mut cat = host.towline(["exec", "dev", "--json", "--", "cat"]).start();
        let _held_open = cat.take_stdin();

        assert_prints(&cat.finish().json(), "");
    });
}

#[test]
fn streams_that_the_caller_closed_are_not_taken_for_the_socket() {
    let host = TestHost::start();

    let done =
        host.local_sh("towline exec dev --stdin --sh 'cat; echo out; echo err >&2; exit 7' <&- >&- 2>&-");

    assert_eq!(done.code, Some(7));
}

#[test]
fn a_run_leaves_the_callers_stdin_alone() {
    let host = TestHost::start();

    let done = host.local_sh("printf 'a\\nb\\n' | while read -r x; do towline exec dev -- echo $x; done");

    assert_eq!(done.ok(), "a\nb\n");
}

#[test]
fn stdin_arrives_raw() {
    let bytes: Vec<u8> = (0..=255).cycle().take(300_000).collect();
    in_every_shell(|host| {
        let done = host.towline(["exec", "dev", "--stdin", "--", "cat"]).finish_with(bytes.clone());

        assert!(done.code == Some(0) && done.stdout_bytes == bytes, "{}", done.stderr);
    });
}

#[test]
fn stdin_may_be_a_file_or_nothing() {
    let host = TestHost::start();
    host.write_local("input", "from a file\n");

    assert_eq!(host.local_sh("towline exec dev --stdin -- cat <input").ok(), "from a file\n");
    assert_eq!(host.local_sh("towline exec dev --stdin -- cat </dev/null").ok(), "");
}

#[test]
fn a_command_may_end_without_reading_its_input() {
    in_both_launches(TestHost::builder, |host| {
        assert_eq!(host.local_sh("yes | towline exec dev --stdin -- head -1").ok(), "y\n");

        let mut run = host.towline(["exec", "dev", "--stdin", "--", "true"]).start();
        let _held_open = run.take_stdin();
        run.finish().ok();
    });
}

#[test]
fn a_local_diff_applies_on_the_host() {
    let project = "mkdir app && cd app && git init -q && echo old >file && git add file";
    in_both_launches(TestHost::builder, |host| {
        host.at_console(project).ok();
        host.local_sh(&format!("{project} && echo new >file")).ok();

        let done =
            host.local_sh("git -C app diff | towline exec dev --json --stdin --cwd app -- git apply -");

        assert_prints(&done.json(), "");
        assert_eq!(host.read("app/file"), "new\n");
    });
}

#[test]
fn output_streams_as_it_comes_even_without_a_newline() {
    in_both_launches(TestHost::builder, |host| {
        let dialogue = "printf 'name? '; read -r a; printf \"hello $a\" >&2; read -r b; printf \"$b\"";
        let mut run = host.towline(["exec", "dev", "--stdin", "--sh", dialogue]).start();

        run.wait_for_stdout("name? ");
        run.send("you\n");
        run.wait_for_stderr("hello you");
        run.send("bye\n");

        let done = run.finish();
        assert_eq!((done.ok().as_str(), done.stderr.as_str()), ("name? bye", "hello you"));
    });
}

#[test]
fn bytes_that_are_not_utf8_come_exactly() {
    let bytes = b"\xd6\xd0\xce\xc4\0\r\n\r";
    in_both_launches(TestHost::builder, |host| {
        host.write("gbk", bytes);
        let script = "cat gbk; cat gbk >&2";

        let done = host.run(["exec", "dev", "--sh", script]);
        assert_eq!((&done.stdout_bytes[..], &done.stderr_bytes[..]), (&bytes[..], &bytes[..]));

        let encoded = BASE64_STANDARD.encode(bytes);
        assert_fields(
            &host.sh_json(script),
            json!({"stdoutBase64": encoded, "stderrBase64": encoded, "stdoutBytes": 8}),
        );
    });
}

#[test]
fn a_character_split_across_writes_stays_whole() {
    in_both_launches(TestHost::builder, |host| {
        let reply = host.sh_json(r"printf '\346\227'; sleep 0.1; printf '\245\0\r'");

        assert_prints(&reply, "日\0\r");
        assert_eq!(reply.get("stdoutBase64"), None);
    });
}

#[test]
fn both_streams_can_be_large_at_once() {
    let expected: String = (1..=400_000).map(|n| format!("{n}\n")).collect();
    in_both_launches(TestHost::builder, |host| {
        let done = host.run(["exec", "dev", "--sh", "seq 400000 >&2 & seq 400000; wait"]);

        assert!(done.ok() == expected && done.stderr == expected);
    });
}

#[test]
fn a_flood_through_a_slow_reader_arrives_whole_in_bounded_memory() {
    let host = warm(TestHost::builder());

    let out = host.local_sh("towline exec dev --sh 'yes | head -c 200M' | (sleep 1; wc -c)").ok();
    let into = host.local_sh("head -c 200M /dev/zero | towline exec dev --stdin --sh 'sleep 1; wc -c'").ok();

    assert_eq!([out, into].map(|count| count.trim().parse()), [Ok(200 * MIB), Ok(200 * MIB)]);
    assert!(daemon_peak_memory(&host) < 100 * MIB);
}

#[test]
fn json_keeps_the_head_and_tail_of_a_flood() {
    let host = TestHost::start();

    let reply = host.sh_json("echo head; head -c 40M /dev/zero | tr '\\0' x; echo tail");

    assert_fields(&reply, json!({"ok": true, "truncated": true, "stdoutBytes": 40 * MIB + 10}));
    let kept = reply["stdout"].as_str().unwrap();
    assert!(kept.starts_with("head\n") && kept.ends_with("tail\n") && (kept.len() as u64) < 17 * MIB);
}

#[test]
fn closing_our_stdout_ends_the_remote_writer_quietly() {
    in_both_launches(TestHost::builder, |host| {
        for writer in ["yes again", "trap '' PIPE; while :; do yes again 2>/dev/null; done"] {
            let done = host.local_sh(&format!("towline exec dev --sh \"{writer}\" | head -1"));

            assert_eq!((done.stdout.as_str(), done.stderr.as_str()), ("again\n", ""));
            eventually(|| !host.is_running("yes again"));
        }
    });
}

#[test]
fn output_that_cannot_be_written_is_a_failure() {
    let host = TestHost::start();

    let done = host.local_sh("towline exec dev -- echo lost >/dev/full");

    assert!(done.code != Some(0) && done.stderr.contains("No space"), "{done:?}");
}
