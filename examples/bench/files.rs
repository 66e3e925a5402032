//! Files and transfers, through the command line.

use std::fs;

use crate::rig::{PACED, Rig, median, middle, random};
use crate::support::Drive;

pub fn source(lines: usize) -> String {
    (0..lines).map(|line| format!("    let value{line} = compute({line}, &state);\n")).collect()
}

fn on_both_sides(rig: &Rig, path: &str, content: &[u8]) {
    rig.host.write_local(path, content);
    rig.host.write(path, content);
}

fn copies(rig: &Rig, case: &str, lines: &[&str]) {
    rig.compare_in_turns(case, lines, 5, |line| (clear(rig), rig.median(1, 5 * PACED, line)).1);
}

fn clear(rig: &Rig) {
    for copy in [rig.host.path("copy"), rig.host.local_path("copy")] {
        let _ = fs::remove_file(&copy).or_else(|_| fs::remove_dir_all(&copy));
    }
}

pub fn small(rig: &Rig) {
    for lines in [400, 4000] {
        on_both_sides(rig, "source", source(lines).as_bytes());
        rig.compare(
            &format!("read, {lines} lines"),
            &["towline read dev source --json", "ssh dev cat source"],
        );
        rig.compare(
            &format!("write, {lines} lines"),
            &["towline write dev source <source", "ssh dev 'cat >source' <source"],
        );
        let mut line = 100..;
        let edit =
            || rig.once(&format!("towline edit dev source --old 'value{} ' --new v", line.next().unwrap()));
        let sed = rig.paced("ssh dev sed -i s/value7/v/ source");
        rig.report(
            &format!("edit, {lines} lines"),
            median(rig.count(), PACED, edit),
            &[("ssh with sed -i", sed)],
        );
    }
    rig.host.write("long", source(1_000_000));
    let range =
        ["towline read dev long --lines 900000:900040", "ssh dev sed -n '900000,900040p\\;900040q' long"];
    rig.compare_by("40 lines near the end of 45 MB", &range, |line| rig.median(5, PACED, line));
    (0..500)
        .for_each(|file| drop(rig.host.write(format!("tree/{}/{file}.rs", file % 20), source(file % 200))));
    let grep = ["towline find dev tree --grep 'value198 '", "ssh dev rg -n \"'value198 '\" tree"];
    rig.compare_by("find --grep in 500 files", &grep, |line| rig.median(20, PACED, line));
    let name = ["towline find dev tree --name '4*.rs'", "ssh dev find tree -name \"'4*.rs'\""];
    rig.compare_by("find --name in 500 files", &name, |line| rig.median(20, PACED, line));
}

pub fn large(rig: &Rig) {
    for mebibytes in [26, 256] {
        on_both_sides(rig, "large", &random(1 << 20).repeat(mebibytes));
        rig.once("sync");
        copies(rig, &format!("put, {mebibytes} MiB"), &["towline put dev large copy", "scp large dev:copy"]);
        copies(rig, &format!("get, {mebibytes} MiB"), &["towline get dev large copy", "scp dev:large copy"]);
    }
    for verb in ["put", "get"] {
        clear(rig);
        let (mut copying, mut times) = (rig.host.towline([verb, "dev", "large", "copy"]).start(), Vec::new());
        while copying.is_running() {
            times.push(rig.median(1, PACED, "towline exec dev -- true"));
        }
        copying.finish().ok();
        rig.report(&format!("exec during {verb}: worst"), times.iter().copied().fold(0.0, f64::max), &[]);
        rig.report(&format!("exec during {verb}: median"), middle(times), &[]);
    }
}

pub fn trees(rig: &Rig) {
    for (from, to) in [(0, 2000), (2000, 20_000)] {
        for index in from..to {
            on_both_sides(rig, &format!("tree/{}/{index}.c", index / 50), &random(200 + index * 7919 % 3800));
        }
        copies(
            rig,
            &format!("put, {to} files"),
            &["towline put dev tree copy -r", "rsync -a tree/ dev:copy"],
        );
        copies(
            rig,
            &format!("get, {to} files"),
            &["towline get dev tree copy -r", "rsync -a dev:tree/ copy"],
        );
    }
    // Over a network scp would take minutes for more.
    for (verb, line) in [("put", "scp -r tree/0 dev:copy"), ("get", "scp -r dev:tree/0 copy")] {
        clear(rig);
        rig.report(&format!("scp -r, {verb} of only 50 files"), rig.once(line), &[]);
    }
}
