//! Commands, through the command line.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use crate::rig::{self, PACED, Rig, median, timed};
use crate::support::{Drive, eventually};

const PROGRAM: [&str; 2] = ["towline exec dev -- /bin/true", "ssh dev /bin/true"];

pub fn exec(rig: &Rig) {
    let builtin = ["towline exec dev -- true", "ssh dev true"];
    for (what, lines) in [("`true`", builtin), ("/bin/true", PROGRAM)] {
        rig.compare(&format!("{what}, 30 ms apart"), &lines);
        rig.compare_in_turns(&format!("{what}, back to back"), &lines, 5, |line| {
            rig.median(rig.count(), Duration::ZERO, line)
        });
    }
    rig.compare(
        "a pipeline",
        &["towline exec dev --sh 'ls /usr/bin | wc -l'", "ssh dev 'ls /usr/bin | wc -l'"],
    );
    rig.host.write_local("input", rig::random(64 << 10));
    rig.compare("64 KiB in and out", &["towline exec dev --stdin -- cat <input", "ssh dev cat <input"]);
    rig.host.write_config("[targets.plain]\ndest = 'dev'\nlaunch = 'plain'\n");
    rig.compare("plain launch", &["towline exec plain -- /bin/true", PROGRAM[1]]);
    if rig.delay.is_zero() {
        rig.report("starting /bin/true on this machine", rig.paced("true"), &[]);
        let slow = Rig::new(rig.delay, |host| host.rc("sleep 0.2"));
        for gap in [PACED, 10 * PACED] {
            slow.compare_by(&format!("a 200 ms .bashrc, {gap:?} apart"), &PROGRAM, |line| {
                slow.median(15, gap, line)
            });
        }
    }
}

pub fn cold(rig: &Rig) {
    let ssh = rig.median(9, PACED, "ssh -o ControlPath=none dev true");
    for (case, undo) in [
        ("the first command on a link", "towline close dev"),
        ("the same, with no daemon", "towline daemon stop"),
    ] {
        let first = || (rig.once(undo), rig.once("towline exec dev -- true")).1;
        rig.report(case, median(9, PACED, first), &[("ssh with no master", ssh)]);
    }
}

pub fn streams(rig: &Rig) {
    // Through pipes, since writing to /dev/null costs nothing.
    let piped = |from: &str, to: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        timed(|| {
            let mut source = rig.command(from).stdout(writer).spawn().unwrap();
            assert!(
                rig.command(to).stdin(reader).status().unwrap().success() && source.wait().unwrap().success()
            );
        })
    };
    for size in ["100M", "1G"] {
        let source = format!("head -c {size} /dev/zero");
        let out = [format!("towline exec dev -- {source}"), format!("ssh dev {source}")];
        rig.compare_in_turns(&format!("{size} through stdout"), &[&out[0], &out[1]], 5, |line| {
            median(1, PACED, || piped(line, "wc -c"))
        });
        let into = ["towline exec dev --stdin -- wc -c", "ssh dev wc -c"];
        rig.compare_in_turns(&format!("{size} through stdin"), &into, 5, |line| {
            median(1, PACED, || piped(&source, line))
        });
    }
}

pub fn shells(rig: &Rig) {
    for (kind, flag) in [("tmux", ""), ("pty", "--no-tmux")] {
        rig.report(&format!("{kind}: open"), rig.once(&format!("towline shell open dev/{kind} {flag}")), &[]);
        rig.compare(
            &format!("{kind}: run"),
            &[&format!("towline shell run dev/{kind} true"), "ssh dev true"],
        );
        let capture = format!("towline shell read dev/{kind}");
        rig.report(&format!("{kind}: read"), rig.paced(&capture), &[]);
        rig.report(
            &format!("{kind}: send"),
            rig.median(5, PACED, &format!("towline shell send dev/{kind} true")),
            &[],
        );
        for size in ["5M", "50M"].into_iter().filter(|_| rig.delay.is_zero()) {
            let flood = format!("'yes 0123456789012345678901234567890123456789 | head -c {size}'");
            let lines = [format!("towline shell run dev/{kind} {flood}"), format!("ssh -qtt dev {flood}")];
            rig.compare_by(&format!("{kind}: {size} of output"), &[&lines[0], &lines[1]], |line| {
                rig.once(line)
            });
        }
        rig.report(&format!("{kind}: kill"), rig.once(&format!("towline shell kill dev/{kind}")), &[]);
    }
}

/// The verbs that no other section times.
pub fn verbs(rig: &Rig) {
    let ssh = rig.paced(PROGRAM[1]);
    for line in [
        "list",
        "show dev",
        "add app dev",
        "open dev",
        "check dev",
        "ssh dev /bin/true",
        "daemon status",
        "jobs",
        "shell list",
    ] {
        rig.report(line, rig.median(20, PACED, &format!("towline {line}")), &[("a command by ssh", ssh)]);
    }
    let [mut detach, mut wait, mut output, mut kill] = [const { Vec::new() }; 4];
    for _ in 0..7 {
        let mut id = String::new();
        sleep(rig.delay * 4 + PACED);
        detach
            .push(timed(|| id = rig.host.run(["exec", "dev", "--detach", "--sh", "echo up; sleep 60"]).ok()));
        for (times, line) in [(&mut wait, "wait --for up"), (&mut output, "output"), (&mut kill, "kill")] {
            sleep(rig.delay * 4 + PACED);
            times.push(rig.once(&format!("towline {line} {id}")));
        }
    }
    for (case, times) in [("exec --detach", detach), ("wait --for", wait), ("output", output), ("kill", kill)]
    {
        rig.report(case, rig::middle(times), &[("a command by ssh", ssh)]);
    }
    rig.report("forward", rig.once(&format!("towline forward dev {}", rig.host.port())), &[]);
    rig.report("doctor dev", rig.median(3, PACED, "towline doctor dev"), &[]);
}

pub fn each(rig: &Rig) {
    let host = &rig.host;
    let names: Vec<_> = (0..100).map(|n| format!("n{n}")).collect();
    // A key file of its own, though a missing one, gives each alias a link of its own.
    let block = |name: &String| {
        format!(
            "Host {name}\nHostName 127.0.0.1\nPort {}\nUser {}\nIdentityFile ~/none-{name}\n",
            host.port(),
            host.user()
        )
    };
    host.prepend_ssh_config(&names.iter().map(block).collect::<String>());
    let mut masters = Vec::new();
    for batch in names.chunks(10) {
        masters.extend(batch.iter().map(|name| rig::master(host, name)));
        eventually(|| batch.iter().all(|name| host.local_path(format!("peer-{name}")).exists()));
    }
    for count in [20, 100] {
        host.write_local("names", names[..count].join("\n"));
        let each = format!("towline each {} -- /bin/true", names[..count].join(","));
        let xargs = format!("xargs -a names -P {count} -I% ssh -n -F none -S peer-% % /bin/true");
        let time =
            |line: &str| median(5, Duration::from_secs(2), || timed(|| rig.command(line).finish().ok()));
        rig.command(&each).finish().ok();
        rig.compare_by(&format!("{count} hosts"), &[&each, &xargs], time);
    }
}

pub fn idle(rig: &Rig) {
    let tasks = format!("/proc/{}/task", rig.host.daemon_pid());
    let nanoseconds = || -> u64 {
        let of = |task: fs::DirEntry| {
            fs::read_to_string(task.path().join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
        };
        fs::read_dir(&tasks).unwrap().flatten().filter_map(of).sum()
    };
    // Once it has had work that takes memory.
    rig.host.write_local("large", rig::random(64 << 20));
    let busy = |_| rig.host.towline(["exec", "dev", "--", "seq", "1000000"]).stdout(Stdio::null()).spawn();
    let runs: Vec<_> = (0..8).map(busy).collect();
    rig.once("towline put dev large copy");
    runs.into_iter().for_each(|run| assert!(run.unwrap().wait().unwrap().success()));
    sleep(Duration::from_secs(12));
    let before = nanoseconds();
    sleep(Duration::from_secs(20));
    rig.report("CPU time in 20 idle seconds", nanoseconds().saturating_sub(before) as f64 / 1e6, &[]);
    println!(
        "memory now: {} MB, of which its own: {} MB",
        rig.daemon_memory("VmRSS"),
        rig.daemon_memory("RssAnon")
    );
}
