//! Between rounds: letting all work end, and seeing what is still held on either side.

use std::fs;
use std::time::Instant;

use serde_json::json;

use super::faults::daemons;
use super::ledger::Ledger;
use super::runs::{SHELLS, SLEEPER};
use crate::support::{PATIENCE, Signal, TestHost, send_signal, wait_until};

/// The allocator keeps its high-water mark. In a long soak, a leak of 4 KiB an operation exceeds this.
const MEMORY_SLACK_KIB: u64 = 12 << 10;

/// What the daemon holds once it has no link.
#[derive(Debug)]
pub struct Holdings {
    pid: u32,
    descriptors: usize,
    memory_kib: u64,
}

impl Holdings {
    fn of(pid: u32) -> Self {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let memory = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        let memory_kib = memory.trim_end_matches("kB").trim().parse().unwrap();
        // SQLite opens its files as it needs them.
        let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
        let names = open.filter_map(|entry| fs::read_link(entry.path()).ok());
        let descriptors = names.filter(|name| !name.to_string_lossy().contains("history.")).count();
        Self { pid, descriptors, memory_kib }
    }

    pub fn assert_no_more_than(&self, before: &Self) {
        assert_eq!(self.pid, before.pid, "the daemon ended by itself");
        wait_until(PATIENCE, || Self::of(self.pid).descriptors <= before.descriptors);
        // It gives memory back only after some quiet seconds, which it may have had before.
        wait_until(PATIENCE, || Self::of(self.pid).memory_kib <= before.memory_kib + MEMORY_SLACK_KIB);
    }
}

/// Waits until `left` gives nothing, and notes it as wrong if it never does.
fn drain(ledger: &Ledger, what: &str, mut left: impl FnMut() -> Vec<String>) {
    let began = Instant::now();
    wait_until(PATIENCE * 2, || {
        let left = left();
        if !left.is_empty() && began.elapsed() > PATIENCE {
            ledger.wrong(format!("{what} at rest: {left:#?}"));
        }
        left.is_empty() || began.elapsed() > PATIENCE
    });
}

/// Ends the sleepers that a fault kept from being stopped. Any other was falsely said to be gone.
fn end_sleepers(host: &TestHost, ledger: &Ledger) {
    for process in host.processes() {
        if let Some(number) = process.command.strip_prefix(SLEEPER).and_then(|number| number.parse().ok()) {
            if ledger.is_said_to_be_gone(number) {
                ledger.wrong(format!("command {number} is still running"));
            }
            send_signal(process.pid, Signal::KILL);
        }
    }
}

pub fn come_to_rest(host: &TestHost, ledger: &Ledger) -> Holdings {
    // Puts off for good a cut that is still waiting for its traffic.
    host.relay().cut_after(u64::MAX / 2);
    drain(ledger, "shells", || {
        let kill = |shell| host.json(["shell", "kill", shell]);
        let replies = SHELLS.into_iter().map(kill).filter(|reply| reply["error"]["code"] != "not_found");
        replies.map(|reply| reply.to_string()).collect()
    });
    drain(ledger, "the daemon's work", || {
        let (jobs, work) =
            (host.json(["jobs"])["jobs"].take(), host.json(["daemon", "status"])["work"].take());
        [jobs, work].into_iter().filter(|left| *left != json!([])).map(|left| left.to_string()).collect()
    });
    drain(ledger, "further masters", || host.masters().into_iter().skip(1).map(|it| it.command).collect());
    host.run(["exec", "dev", "--", "true"]).ok();
    host.run(["close", "--all"]).ok();
    let brief = |command: String| format!("{command:.300}");
    drain(ledger, "processes on the host", || {
        end_sleepers(host, ledger);
        host.processes().into_iter().map(|process| brief(process.command)).collect()
    });
    let daemon = daemons(host)[0].pid;
    drain(ledger, "local processes", || {
        host.local_processes().into_iter().filter(|it| it.pid != daemon).map(|it| brief(it.command)).collect()
    });
    Holdings::of(daemon)
}
