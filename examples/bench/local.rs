//! Verbs that make no trip to the host.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::rig::{PACED, Rig, median, timed};

pub fn run(rig: &Rig) {
    let host = &rig.host;
    host.sh_json("seq 2000; exit 3");
    for line in ["completions bash", "setup man", "setup skill", "prompts --json", "explain --probe"] {
        rig.report(line, rig.median(15, PACED, &format!("towline {line}")), &[]);
    }
    for (line, undo) in [
        ("remove app", "towline add app dev"),
        ("setup cursor", "rm -rf .cursor"),
        ("panel --no-open", "towline panel --stop"),
    ] {
        let once = || (rig.once(undo), rig.once(&format!("towline {line}"))).1;
        rig.report(line, median(9, PACED, once), &[]);
    }
    watch(rig);
}

fn watch(rig: &Rig) {
    let mut watch =
        rig.command("towline watch").stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(watch.stderr.take().unwrap());
    notes.read_line(&mut String::new()).unwrap();
    let mut shown = BufReader::new(watch.stdout.take().unwrap()).lines();
    let seen = median(30, PACED, || {
        let (mut exec, mut started) = (rig.command("towline exec dev --sh 'echo $((6 * 7)):'"), None);
        let took = timed(|| {
            started = exec.spawn().ok();
            shown.find(|line| line.as_ref().unwrap().contains("42:")).expect("watch ended")
        });
        started.unwrap().wait().unwrap();
        took
    });
    rig.report("watch: from starting exec to its output", seen, &[]);
    let _ = (watch.kill(), watch.wait());
}
