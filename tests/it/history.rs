//! The record of runs: `history`, `output` and `watch`, and what becomes of the store when things go wrong.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use towline::Client;
use towline::api::history::{GetRun, ListRuns, ListSources, Output, Part, Slice};
use towline::api::jobs::{Kill, ListJobs, Wait};
use towline::api::{Caller, Code, Face, Paths, RunId, Stream};

use crate::support::*;

fn id(reply: &Value) -> String {
    reply["id"].as_str().unwrap_or_else(|| panic!("no id in {reply}")).into()
}

fn runs(host: &TestHost, args: &[&str]) -> Vec<Value> {
    let reply = host.json([&["history"], args].concat());
    reply["runs"].as_array().unwrap_or_else(|| panic!("no runs in {reply}")).clone()
}

fn commands(host: &TestHost, args: &[&str]) -> Vec<String> {
    runs(host, args).iter().map(|run| run["command"].as_str().unwrap().into()).collect()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    entries
        .flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] })
        .filter(|path| path.is_file())
        .collect()
}

fn on_disk(host: &TestHost, text: &str) -> bool {
    host.command("grep").args(["-rqa", "-D", "skip", text]).arg(host.towline_home()).finish().status.success()
}

fn stop_daemon(host: &TestHost) {
    let pid = host.daemon_pid();
    host.run(["daemon", "stop"]).ok();
    eventually(|| !is_alive(pid));
}

fn kill_daemon(host: &TestHost) {
    let pid = host.daemon_pid();
    send_signal(pid, Signal::KILL);
    eventually(|| !is_alive(pid));
}

fn database(host: &TestHost) -> PathBuf {
    host.towline_home().join("history.db")
}

#[test]
fn a_run_is_recorded_whole_and_survives_a_restart() {
    let host = TestHost::start();
    host.mkdir("app");
    let script = r"printf 'out\377\n'; echo err >&2; exit 3";
    let mut exec = host.towline(["exec", "dev", "--json", "--cwd", "app", "--sh", script]);
    let run = id(&exec.env("TOWLINE_OWNER", "ann").finish().json());

    stop_daemon(&host);

    let [recorded] = &runs(&host, &["dev"])[..] else { panic!("not one run") };
    assert_fields(
        recorded,
        json!({"id": run, "target": "dev", "owner": "ann", "cwd": "app", "command": script}),
    );
    assert_fields(recorded, json!({"outcome": "exited", "code": 3, "ok": false, "stdoutBytes": 5}));
    assert!(recorded["startedAt"].as_i64().unwrap() <= jiff::Timestamp::now().as_millisecond());
    assert_eq!(host.run(["output", &run]).stdout_bytes, b"out\xff\n");
    assert_eq!(host.run(["output", &run, "--stderr"]).ok(), "err\n");
    assert_fields(&host.json(["wait", &run]), json!({"code": 3, "stderr": "err\n"}));
    assert_eq!(host.logins(), 1, "reading the record needs no login");
    for file in files(host.towline_home()).iter().filter(|file| file.to_string_lossy().contains("history")) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[test]
fn history_is_narrowed_by_target_text_failure_and_page() {
    let host = TestHost::start();
    let other = TestHost::builder().beside(&host).alias("other").start();
    host.sh_json("echo a.c");
    host.sh_json("echo abc | tr a-c X-Z; false");
    other.sh_json("echo elsewhere");

    assert_eq!(commands(&host, &["other"]), ["echo elsewhere"]);
    assert_eq!(commands(&host, &["--grep", "a.c"]), ["echo a.c"]);
    assert_fields(&runs(&host, &["--grep", "xyz"])[0], json!({"id": "r2", "found": "XYZ"}));
    assert_eq!(commands(&host, &["dev", "--grep", "elsewhere"]), [""; 0]);
    assert_eq!(commands(&host, &["--failed"]), ["echo abc | tr a-c X-Z; false"]);
    assert_eq!(commands(&host, &["-n", "1"]), ["echo elsewhere"]);
    assert_eq!(commands(&host, &["--before", "r2"]), ["echo a.c"]);
    assert_eq!(host.json(["history", "-n", "2"])["more"], true);
}

#[test]
fn output_selects_from_the_middle_of_a_long_run() {
    let host = TestHost::start();
    host.run(["exec", "dev", "--sh", "seq 300000; seq 3 >&2"]).ok();
    let output = |args: &[&str]| host.run([&["output", "r1"], args].concat()).ok();

    assert_eq!(output(&["--tail", "2"]), "299999\n300000\n");
    assert_eq!(output(&["--lines", "150000:150001"]), "150000\n150001\n");
    assert_eq!(output(&["--grep", "^12345[67]$"]), "123456\n123457\n");
    assert_eq!(output(&["--grep", "^7+$", "--tail", "1", "-n"]), "77777:77777\n");
    assert_eq!(output(&["--stderr", "--lines", "2:"]), "2\n3\n");
    assert_eq!(output(&["--lines", "400000:"]), "");
    assert_eq!(output(&[]).lines().count(), 300_000);
    assert_fields(&host.json(["output", "r1", "--tail", "1"]), json!({"ok": true, "stdout": "300000\n"}));
    assert_error(&host.json(["output", "r1", "--grep", "("]), "invalid_argument", "pattern");
    assert_error(&host.json(["output", "r99"]), "not_found", "r99");
    assert_error(&host.json(["output", "nonsense"]), "not_found", "nonsense");
}

#[test]
fn output_is_readable_and_followed_while_the_run_goes_on() {
    let host = TestHost::start();
    let mut exec = host.towline(["exec", "dev", "--stdin", "--", "cat"]).start();
    exec.send("first\n");
    exec.wait_for_stdout("first");

    assert_eq!(host.run(["output", "r1"]).ok(), "first\n");
    let follower = host.towline(["output", "r1", "--follow", "--grep", "st$"]).start();
    follower.wait_for_stdout("first");
    exec.send("middle\nla");
    exec.wait_for_stdout("la");
    exec.send("st");
    exec.finish().ok();

    assert_eq!(follower.finish().ok(), "first\nlast\n");
}

#[test]
fn past_its_limit_a_run_keeps_head_and_tail_and_says_so() {
    let host = TestHost::start();
    host.write_config("[history]\nmax_run = \"64KiB\"\n");
    assert_eq!(host.run(["exec", "dev", "--", "seq", "200000"]).ok().lines().count(), 200_000);

    let all = host.run(["output", "r1"]);
    assert!(all.stdout.starts_with("1\n2\n") && all.stdout.ends_with("199999\n200000\n"));
    assert!((60_000..75_000).contains(&all.stdout.len()), "{}", all.stdout.len());
    assert!(all.stderr.contains("not kept"), "{all:?}");
    assert_eq!(host.run(["output", "r1", "--lines", "199000:199000"]).ok(), "199000\n");
    assert_fields(&host.json(["wait", "r1"]), json!({"truncated": true, "stdoutBytes": 1_288_895}));
    assert!(host.run(["history", "export", "dev"]).ok().contains("bytes were not kept]"));
}

#[test]
fn the_oldest_runs_go_past_the_total_and_the_age() {
    let host = TestHost::start();
    host.write_config("[history]\nmax_total = \"1MiB\"\n");
    for _ in 0..5 {
        host.run(["exec", "dev", "--", "seq", "50000"]).ok();
    }

    assert_eq!(runs(&host, &[]).iter().map(id).collect::<Vec<_>>(), ["r3", "r4", "r5"]);
    assert_eq!(files(&host.towline_home().join("history.output")).len(), 3);

    host.write_config("[history]\nmax_age = \"1s\"\n");
    eventually(|| runs(&host, &[]).is_empty());
    assert_eq!(files(&host.towline_home().join("history.output")).len(), 0);
}

#[test]
fn an_edited_limit_holds_from_the_next_run() {
    let host = TestHost::start();
    host.sh_json("seq 50000");

    host.write_config("[history]\nmax_run = \"64KiB\"\n");
    host.sh_json("seq 50000");

    assert_eq!(["r1", "r2"].map(|id| host.json(["wait", id])["truncated"].clone()), [false, true]);
}

#[test]
fn clear_erases_one_target_from_the_disk() {
    let host = TestHost::start();
    let other = TestHost::builder().beside(&host).alias("other").start();
    host.sh_json("echo zebra-small");
    host.run(["exec", "dev", "--sh", "yes zebra-large | head -n 50000"]).ok();
    other.sh_json("echo giraffe");
    assert_eq!(runs(&host, &[]).len(), 3);
    assert!(on_disk(&host, "zebra-small"));

    assert_eq!(host.json(["history", "clear", "dev/no-such-shell"])["cleared"], 0);
    assert_fields(&host.json(["history", "clear", "dev"]), json!({"ok": true, "cleared": 2}));

    assert!(!on_disk(&host, "zebra"));
    assert_eq!(commands(&host, &[]), ["echo giraffe"]);
    assert_error(&host.json(["output", "r1"]), "not_found", "r1");
}

#[test]
fn a_shells_runs_are_waited_for_listed_and_cleared_by_its_name() {
    let host = TestHost::start();
    host.sh_json("echo plain");
    host.run(["shell", "open", "dev/work", "--no-tmux"]).ok();
    let run = id(&host.json(["shell", "run", "dev/work", "echo in-shell; false"]));

    assert_fields(&host.json(["wait", &run]), json!({"code": 1, "stdout": "in-shell\n"}));
    assert_eq!(commands(&host, &["dev/work"]), ["echo in-shell; false"]);
    assert_eq!(host.json(["history", "clear", "dev/work"])["cleared"], 1);
    assert_eq!(commands(&host, &["dev"]), ["echo plain"]);
}

#[test]
fn what_is_not_recorded_never_reaches_the_disk_or_a_viewer() {
    let host = TestHost::start();
    let watch = host.towline(["watch"]).start();
    watch.wait_for_stderr("Watching");

    host.run(["exec", "dev", "--no-record", "--sh", "yes okapi | head -n 50000"]).ok();
    let quiet = ["exec", "dev", "--env", "KEY=okapi-env", "--stdin", "--sh", "wc -c"];
    host.towline(quiet).finish_with("okapi-stdin").ok();

    watch.wait_for_stdout("wc -c");
    assert!(watch.stdout().contains("(not recorded)") && !watch.stdout().contains("okapi"));
    assert_eq!(commands(&host, &[]), ["wc -c"]);
    assert_error(&host.json(["output", "r1"]), "not_found", "r1");
    assert!(!on_disk(&host, "okapi"));
}

#[test]
fn export_masks_secrets_that_results_keep() {
    let host = TestHost::start();
    let token = ["ghp", "0123456789abcdefghijABCDEFGHIJ012345"].join("_");
    host.write("log", format!("{}\x1b[31m{}\x1b[0m\n```\n# end\n", &token[..9], &token[9..]));
    let run = id(&host.sh_json("DB_PASSWORD=hunter2 cat log; echo \"a \\\"warning\\\"\" >&2"));

    let markdown = host.run(["history", "export", "dev"]).ok();
    assert!(markdown.starts_with("## r1 on `dev`\n"), "{markdown}");
    assert!(markdown.contains("    $ DB_PASSWORD=[masked] cat log"), "{markdown}");
    assert!(markdown.contains("    [masked]\n    ```\n    # end\n"), "{markdown}");
    let lines = host.run(["history", "export", "dev", "--json"]).json_lines();
    assert_fields(
        &lines[0],
        json!({"id": run, "code": 0, "stdout": "[masked]\n```\n# end\n", "stderr": "a \"warning\"\n"}),
    );
    assert!(!lines[0].to_string().contains("hunter2"));
    assert_eq!(host.run(["output", &run]).ok(), host.read("log"));
}

#[test]
fn watch_shows_a_command_as_it_starts_and_only_its_target() {
    let host = TestHost::start();
    let other = TestHost::builder().beside(&host).alias("other").start();
    let watch = host.towline(["watch", "dev"]).start();
    watch.wait_for_stderr("Watching");

    other.sh_json("echo elsewhere");
    let mut exec =
        host.towline(["exec", "dev", "--stdin", "--sh", "cat; exit 4"]).env("TOWLINE_OWNER", "ann").start();
    watch.wait_for_stdout("$ cat; exit 4");
    exec.send("Go on? ");
    watch.wait_for_stdout("Go on?");
    exec.finish();
    wait_for(|| {
        watch.stdout().lines().last().filter(|line| line.contains("exit 4") && !line.contains('$')).map(drop)
    });

    assert!(watch.stdout().contains("ann") && !watch.stdout().contains("elsewhere"));
}

#[test]
fn escapes_in_commands_and_output_never_reach_the_terminal() {
    let host = TestHost::start();
    let mut watch = host.terminal(["watch"]);
    watch.wait_for("Watching");

    let script = "printf '\x1b]52;c;eA==\x07\x1b[2J\x1b[31mred\x1b[0m\\n\x1b]0;'; head -c 900000 /dev/zero | tr '\\0' x; printf '\\nafter\\n'";
    host.sh_json(script);
    watch.wait_for("exit 0");

    let listed = host.run(["history", "--grep", "red"]).ok();
    assert!(listed.contains("red") && !listed.contains('\x1b'), "{listed:?}");
    let shown = watch.output();
    assert!(!shown.contains("\x1b]") && !shown.contains("\x1b[2J"), "{shown:.2000?}");
    assert!(shown.contains("31mred") && watch.screen().contains("after"));
}

#[test]
fn a_stalled_viewer_slows_nothing_and_is_told_what_it_missed() {
    let host = TestHost::start();
    let watch = host.towline(["watch"]).start();
    watch.wait_for_stderr("Watching");
    watch.signal(Signal::STOP);

    let flood = host.local_sh(
        "towline exec dev --sh 'yes 0123456789012345678901234567890123456789 | head -c 80000000' | wc -c",
    );
    host.sh_json("echo calm");
    watch.signal(Signal::CONT);

    assert_eq!(flood.ok().trim(), "80000000");
    watch.wait_for_stdout("$ echo calm");
    assert!(watch.stdout().contains("skipped"));
    let daemon = host.daemon_pid();
    let daemon = host.local_processes().into_iter().find(|process| process.pid == daemon).unwrap();
    assert!(daemon.peak_memory() < 70 << 20, "{}", daemon.peak_memory());
}

#[test]
fn a_killed_daemon_loses_no_earlier_run_and_repeats_no_id() {
    let host = TestHost::start();
    host.sh_json("echo early");
    let _open = host.towline(["exec", "dev", "--sh", "seq 100000; sleep 300"]).start();
    // Nothing here may ask for the history, which would make it save.
    eventually(|| on_disk(&host, "echo early") && on_disk(&host, "sleep 300") && on_disk(&host, "^99999$"));
    let flood = host.towline(["exec", "dev", "--sh", "yes | head -c 20000000; sleep 300"]).start();
    flood.wait_for_stdout("y");
    let unrecorded = id(&host.json(["exec", "dev", "--no-record", "--", "true"]));

    kill_daemon(&host);

    assert_eq!((unrecorded.as_str(), id(&host.sh_json("true")).as_str()), ("r4", "r5"));
    let runs = runs(&host, &[]);
    assert_fields(&runs[0], json!({"command": "echo early", "code": 0}));
    assert_fields(&runs[1], json!({"outcome": "lost", "code": null, "transportOk": false}));
    assert_eq!(host.run(["output", "r2", "--lines", "99999:99999"]).ok(), "99999\n");
}

fn client(host: &TestHost, face: Face, owner: &str) -> Client {
    let env = host.variables().into_iter().map(|(name, value)| (name.into(), value.into_string().unwrap()));
    let caller = Caller { face, owner: Some(owner.into()), env: env.collect(), ..Caller::default() };
    Client::with(Paths::at(host.towline_home()).unwrap(), caller)
}

#[tokio::test]
async fn a_tool_sees_only_its_owners_runs_and_may_take_an_abandoned_detached_one() {
    let host = TestHost::start();
    for options in [&["--sh", "echo private"][..], &["--detach", "--sh", "echo up; sleep 300"]] {
        host.towline(["exec", "dev"]).args(options).env("TOWLINE_OWNER", "ann").finish().ok();
    }
    let (bob, private, abandoned) = (client(&host, Face::Tool, "bob"), RunId(1), RunId(2));

    assert_eq!(bob.call(GetRun { id: private }).await.unwrap_err().code, Code::NotFound);
    assert_eq!(bob.call(Output::new(private)).await.unwrap_err().code, Code::NotFound);
    assert_eq!(bob.call(Kill { id: private, forget: false }).await.unwrap_err().code, Code::NotFound);
    assert_eq!(bob.call(ListRuns::default()).await.unwrap().runs, []);
    assert_eq!(bob.call(ListSources {}).await.unwrap(), []);
    assert_eq!(bob.call(ListJobs::default()).await.unwrap()[0].run.info.id, abandoned);

    let waited = bob.call(Wait { until: Some("up".into()), ..Wait::new(abandoned) }).await.unwrap();
    assert_eq!(waited.run.info.owner.as_deref(), Some("bob"));
    stop_daemon(&host);
    assert_eq!(host.json(["jobs"])["jobs"][0]["owner"], "bob");
}

#[tokio::test]
async fn slices_give_both_streams_in_order_from_either_end() {
    let host = TestHost::start();
    let mut exec = host
        .towline(["exec", "dev", "--stdin", "--sh", "echo one; read x; echo two >&2; read x; echo three"])
        .start();
    exec.wait_for_stdout("one");
    exec.send("\n");
    exec.wait_for_stderr("two");
    exec.finish();
    let panel = client(&host, Face::Panel, "person");
    let slice = async |part, max_bytes| {
        let sliced = panel.call(Slice { id: RunId(1), part, max_bytes }).await.unwrap();
        let pieces =
            sliced.pieces.iter().map(|piece| (piece.stream, piece.position, piece.bytes.to_string()));
        pieces.collect::<Vec<_>>()
    };

    assert_eq!(
        slice(Part::From(2), 4).await,
        [(Stream::Stdout, 2, "e\n".into()), (Stream::Stderr, 4, "tw".into())]
    );
    assert_eq!(slice(Part::Before(8), 3).await, [(Stream::Stderr, 5, "wo\n".into())]);
    assert_eq!(slice(Part::Tail, 6).await, [(Stream::Stdout, 8, "three\n".into())]);
    let sources = panel.call(ListSources {}).await.unwrap();
    assert_eq!((sources[0].target.as_str(), sources[0].runs), ("dev", 1));
}

/// Runs work, the store is reported with `words`, and its bytes stay as they are.
fn assert_refused(host: &TestHost, words: &str) {
    let before = fs::read(database(host)).unwrap();

    assert_fields(&host.sh_json("echo fine"), json!({"ok": true, "id": "r2", "stdout": "fine\n"}));
    assert_error(&host.json(["history"]), "store_failed", words);
    assert_error(&host.json(["history", "clear", "dev"]), "store_failed", words);
    assert_eq!(host.run(["output", "r2"]).ok(), "fine\n");
    assert_error(&host.json(["doctor"]), "store_failed", words);
    stop_daemon(host);

    assert!(fs::read(database(host)).unwrap() == before, "the store was changed");
    assert!(fs::read_to_string(host.towline_home().join("daemon.log")).unwrap().contains(words));
    assert_eq!(id(&host.sh_json("true")), "r3");
}

fn host_with_a_store() -> TestHost {
    let host = TestHost::start();
    host.sh_json("true");
    stop_daemon(&host);
    host
}

#[test]
fn a_store_that_is_no_database_is_reported_and_kept() {
    let host = host_with_a_store();
    fs::write(database(&host), "not a database\n".repeat(500)).unwrap();
    assert_refused(&host, "damaged");
}

#[test]
fn a_store_with_damaged_pages_is_reported_and_kept() {
    let host = host_with_a_store();
    let mut bytes = fs::read(database(&host)).unwrap();
    bytes[4096..].fill(0x55);
    fs::write(database(&host), bytes).unwrap();
    assert_refused(&host, "damaged");
}

#[test]
fn doctor_finds_damage_that_no_listing_has_met_and_still_examines_the_host() {
    let host = TestHost::start();
    host.sh_json("yes zebra | head -n 8000");
    stop_daemon(&host);
    let mut bytes = fs::read(database(&host)).unwrap();
    let page = bytes.chunks_mut(4096).find(|page| page[4..].iter().all(|byte| b"zebra\n".contains(byte)));
    page.unwrap().fill(0x55);
    fs::write(database(&host), bytes).unwrap();

    let report = host.json(["doctor", "dev"]);

    assert_error(&report, "store_failed", "damaged");
    assert_eq!(host.logins(), 2);
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let host = host_with_a_store();
    rusqlite::Connection::open(database(&host)).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert_refused(&host, "newer");
}

#[test]
fn a_locked_store_delays_no_run_and_catches_up() {
    let host = host_with_a_store();
    let holder = rusqlite::Connection::open(database(&host)).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();

    assert_eq!(host.sh_json("echo meanwhile")["ok"], true);
    assert_eq!(host.json(["history"])["problem"]["code"], "store_failed");

    drop(holder);
    assert_eq!(commands(&host, &[]), ["true", "echo meanwhile"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_fails_no_run_is_reported_and_is_recovered_from() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let host = TestHost::start();
    // With the signal ignored, a limit on the size of files fails writes as a full disk does.
    host.local_sh("trap '' XFSZ; towline exec dev -- true && towline history").ok();
    let daemon = Pid::from_raw(host.daemon_pid() as i32);
    let limit = |current| prlimit(daemon, Resource::Fsize, Rlimit { current, maximum: None }).unwrap();
    limit(Some(1000));

    assert_eq!(host.run(["exec", "dev", "--", "seq", "100000"]).ok().lines().count(), 100_000);
    let listed = host.run(["history"]);
    assert!(listed.stdout.contains("true") && listed.stderr.contains("cannot use the history"), "{listed:?}");
    let partial = host.run(["output", "r2"]);
    assert!(partial.stdout.ends_with("100000\n") && partial.stderr.contains("not kept"), "{partial:?}");

    limit(None);
    assert_fields(&runs(&host, &[])[1], json!({"command": "seq 100000", "code": 0, "truncated": true}));
}

#[test]
fn a_store_of_the_first_format_opens() {
    let host = TestHost::start();
    host.write_config("[history]\nmax_age = \"36000d\"\n");
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/history-1");
    for file in files(&fixture) {
        host.write_local(
            host.towline_home().join(file.strip_prefix(&fixture).unwrap()),
            fs::read(&file).unwrap(),
        );
    }

    let runs = runs(&host, &[]);

    assert_fields(
        &runs[0],
        json!({"command": "echo out; echo err >&2; exit 3", "owner": "agent", "code": 3}),
    );
    assert_fields(&runs[1], json!({"command": "seq 5000", "truncated": true, "stdoutLines": 5000}));
    assert_fields(&runs[2], json!({"outcome": "timeout", "stopped": true}));
    assert_fields(&runs[3], json!({"outcome": "not_started", "error": {"code": "bad_cwd"}}));
    assert_fields(&runs[4], json!({"kind": "detached", "code": 0}));
    assert_fields(&runs[5], json!({"command": "echo cut; sleep 300", "outcome": "lost"}));
    assert_fields(&host.json(["wait", "r1"]), json!({"stdout": "out\n", "stderr": "err\n"}));
    assert_eq!(host.run(["output", "r2", "--grep", "^(7|4900)$", "-n"]).stdout, "7:7\n4900:4900\n");
    assert_eq!(id(&host.sh_json("true")), "r7");
}
