//! File operations follow one another in one remote shell, and none can tell.

use std::time::Duration;

use serde_json::json;

use super::{clerks, edit, mode, with_clerk, write};
use crate::support::{Drive, Process, Signal, TestHost, assert_fields, eventually, is_alive, send_signal};

fn the_clerk(host: &TestHost) -> Process {
    let pids = clerks(host);
    host.processes().into_iter().find(|process| pids == [process.pid]).unwrap()
}

#[test]
fn reads_start_no_login_shells() {
    let host = with_clerk(TestHost::builder().rc("echo >>shells").file("a", "text\n").start());
    let (clerk, shells) = (clerks(&host), host.read("shells").len());

    for _ in 0..40 {
        assert_eq!(host.run(["read", "dev", "a"]).ok(), "text\n");
        assert_eq!(host.json(["read", "dev", "absent"])["error"]["code"], "not_found");
    }

    assert_eq!(clerks(&host), clerk);
    // Spares may still have been filling up.
    assert!(host.read("shells").len() <= shells + 12);
}

#[test]
fn content_that_was_refused_is_not_run_and_reaches_no_other_file() {
    let host = with_clerk(TestHost::start());
    host.mkdir("folder");
    let clerk = the_clerk(&host);
    let prefix = &clerk.command[clerk.command.find("\": ").unwrap() + 1..][..9];

    let refused = write(&host, "folder", format!("\n{prefix}touch ran\n").repeat(1000));

    assert_eq!(refused["error"]["code"], "invalid_argument");
    assert_fields(&write(&host, "next", "only this"), json!({ "ok": true }));
    eventually(|| !clerks(&host).contains(&clerk.pid));
    assert_eq!((host.read("next").as_str(), host.path("ran").exists()), ("only this", false));
}

#[test]
fn one_target_s_folder_is_not_the_next_one_s() {
    let host = with_clerk(TestHost::builder().file("a", "home").file("app/a", "app").start());
    host.write_config(
        "[targets.app]\ndest = 'dev'\ncwd = 'app'\n[targets.bad]\ndest = 'dev'\ncwd = 'none'\n",
    );

    assert_eq!(host.run(["read", "app", "a"]).ok(), "app");
    assert_eq!(host.run(["read", "dev", "a"]).ok(), "home");
    assert_eq!(host.json(["read", "bad", "a"])["error"]["code"], "bad_cwd");
    assert_eq!(host.run(["read", "dev", "a"]).ok(), "home");
}

#[test]
fn a_new_file_follows_a_umask_that_was_only_just_set() {
    let host = with_clerk(TestHost::builder().rc("umask 022").start());
    let stricter = host.read(".bashrc").replace("umask 022", "umask 077");

    assert_fields(&write(&host, ".bashrc", stricter), json!({ "ok": true }));
    assert_fields(&write(&host, "secret", "text"), json!({ "ok": true }));

    assert_eq!(mode(host.path("secret")), 0o600);
}

#[test]
fn a_clerk_that_was_killed_is_replaced() {
    let host = with_clerk(TestHost::builder().file("a", "one").start());

    let clerk = the_clerk(&host);
    send_signal(clerk.pid, Signal::KILL);
    eventually(|| !is_alive(clerk.parent));

    assert_fields(&edit(&host, "a", "one", "two"), json!({ "ok": true }));
    assert_eq!(host.read("a"), "two");
}

#[test]
fn a_clerk_gives_its_channel_to_commands() {
    let host = with_clerk(TestHost::builder().sshd_config("MaxSessions 5").start());
    let meet = "touch here$$; until [ $(ls here* | wc -l) = 4 ]; do sleep 0.05; done";

    let runs: Vec<_> = (0..4).map(|_| host.towline(["exec", "dev", "--sh", meet]).start()).collect();

    runs.into_iter().for_each(|run| drop(run.finish().ok()));
    eventually(|| clerks(&host).is_empty());
    assert_eq!(host.logins(), 1);
}

/// A clerk that has done `reads` more reads, on a host that counts its renames.
fn counting_renames(reads: usize) -> TestHost {
    let host = TestHost::builder().relay().file("a", "old").start();
    host.install_tool("mv", "/bin/mv \"$@\" && echo >>~/renames");
    let host = with_clerk(host);
    (0..reads).for_each(|_| drop(host.run(["read", "dev", "a"]).ok()));
    host
}

#[test]
fn a_write_sent_into_silence_is_taken_back_and_lands_once() {
    for host in [0, 1].map(counting_renames) {
        let clerk = clerks(&host)[0];
        host.relay().silence();

        assert_fields(&write(&host, "a", "new"), json!({ "ok": true }));

        assert!(!clerks(&host).contains(&clerk));
        host.relay().restore();
        eventually(|| host.masters().len() == 1);
        assert_eq!((host.read("a").as_str(), host.read("renames").as_str()), ("new", "\n"));
    }
}

#[test]
fn a_write_whose_answer_met_silence_is_not_repeated() {
    for host in [0, 1].map(counting_renames) {
        host.install_tool("grep", "/bin/grep \"$@\"; s=$?; touch ~/asked; exit $s");
        host.write_local("new", "new");
        host.relay().set_delay(Duration::from_secs(2));
        let writing = host.command("sh").args(["-c", "towline write dev a --json <new"]).start();
        eventually(|| host.path("renames").exists());
        host.relay().silence();
        host.relay().set_delay(Duration::ZERO);

        eventually(|| {
            host.path("asked").exists() && host.processes().iter().all(|it| !it.command.contains("PPid"))
        });
        host.relay().restore();

        assert_fields(&writing.finish().json(), json!({ "ok": true }));
        assert_eq!(host.read("renames"), "\n");
    }
}
