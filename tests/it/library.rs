//! `towline::Client`, as another Rust program uses it.

use std::time::Duration;

use towline::api::{Code, Command, Exec, Outcome};
use towline::client::{Call, Update};

use crate::support::{Drive, TestHost, eventually};

#[test]
fn the_example_runs() {
    let host = TestHost::start();
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_towline")).with_file_name("examples/library");

    assert_eq!(host.command(example).arg("dev").finish().ok(), "ahoy\nended as Exited(0)\n");
}

#[tokio::test]
async fn calls_run_at_once_and_share_a_login() {
    let host = TestHost::start();
    let client = host.client();
    let meet = |me, other| {
        Exec::new(
            "dev",
            Command::script(format!("touch {me}; until [ -e {other} ]; do sleep 0.02; done; echo {me}")),
        )
    };

    let (first, second) = tokio::join!(client.exec(meet("a", "b")), client.exec(meet("b", "a")));

    assert_eq!((&*first.stdout, &*second.stdout, host.logins()), (&b"a\n"[..], &b"b\n"[..], 1));
}

#[tokio::test]
async fn input_that_cannot_be_read_cancels_the_run() {
    let host = TestHost::start();
    let unreadable = std::fs::File::open(host.local_home()).unwrap();
    let exec = Exec::new("dev", Command::script("cat; touch complete"));

    let result = Call::collect(host.client().start_with(exec, unreadable).await, "dev").await;

    assert!(
        matches!(result.report.outcome, Outcome::Cancelled { .. } | Outcome::NotStarted(_)),
        "{:?}",
        result.report
    );
    assert!(!host.path("complete").exists());
}

#[tokio::test]
async fn dropping_a_call_stops_its_command() {
    let host = TestHost::start();
    let mut call =
        host.client().start(Exec::new("dev", Command::script("echo up; sleep 303"))).await.unwrap();
    while !matches!(call.next().await, Update::Output(..)) {}
    eventually(|| host.is_running("sleep 303"));

    drop(call);

    eventually(|| !host.is_running("sleep 303"));
}

#[tokio::test]
async fn every_failure_is_part_of_the_result() {
    let host = TestHost::start();
    let huge =
        Exec { timeout: Some(Duration::MAX), ..Exec::new("dev", Command::script(vec![b':'; 2 << 20])) };

    let too_large = host.client().exec(huge).await;
    host.run(["daemon", "stop"]).ok();
    let no_binary =
        host.client().binary("/nonexistent").exec(Exec::new("dev", Command::argv(["true"]))).await;

    for (result, code) in [(too_large, Code::TooLarge), (no_binary, Code::DaemonFailed)] {
        assert!(
            matches!(&result.report.outcome, Outcome::NotStarted(error) if error.code == code),
            "{result:?}"
        );
    }
}
