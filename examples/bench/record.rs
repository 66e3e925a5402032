//! What happens on this machine alone: the history, and searching for hosts.

use crate::rig::{PACED, Rig, median, middle};
use crate::support::Drive;

/// Copies the first run into ids 10,001 and up, spread over targets and owners.
const FILL: &str = "
    CREATE TEMP TABLE n AS WITH RECURSIVE c(id) AS (SELECT 10001 UNION ALL SELECT id + 1 FROM c WHERE id < 110000) SELECT id FROM c;
    CREATE TEMP TABLE r AS SELECT n.id AS new, runs.* FROM n, runs WHERE runs.id = 1;
    UPDATE r SET id = new, target = 'web-' || (new % 20), owner = 'agent-' || (new / 200), failed = new % 10 = 0,
        command = 'cargo test --package part-' || new;
    ALTER TABLE r DROP COLUMN new;
    INSERT INTO runs SELECT * FROM r;
    INSERT INTO outputs SELECT n.id, capacity, half, block FROM n, outputs WHERE outputs.id = 1;
";

pub fn history(rig: &Rig) {
    let host = &rig.host;
    let both = |_| {
        ["", "--no-record"].map(|flag| rig.median(1, PACED, &format!("towline exec dev {flag} -- /bin/true")))
    };
    let (recorded, unrecorded) = (0..200).map(both).map(<(f64, f64)>::from).unzip();
    rig.report("exec, recorded", middle(recorded), &[("--no-record", middle(unrecorded))]);

    for (size, lines) in [("5 MB", 90_000), ("50 MB", 900_000)] {
        let newest = host.sh_json(&format!(
            "seq -f '%.0f INFO worker: finished another ordinary request' {lines}; echo ERROR: the end"
        ))["id"]
            .take();
        for how in ["--grep ERROR", r"--grep '(?i)warn|^\d+7777 '", "--tail 10"] {
            let line = format!("towline output {} {how}", newest.as_str().unwrap());
            rig.report(&format!("output {how}, {size}"), rig.median(7, PACED, &line), &[]);
        }
    }

    host.run(["daemon", "stop"]).ok();
    rusqlite::Connection::open(host.towline_home().join("history.db")).unwrap().execute_batch(FILL).unwrap();
    for how in ["", "web-7 --failed", "--owner agent-60", "web-7 --grep absent"] {
        let mut list = rig.command(&format!("towline history {how}"));
        let took = median(15, PACED, || crate::rig::timed(|| list.finish().ok()));
        rig.report(&format!("history {how}, 100,000 runs"), took, &[]);
    }
    for line in ["export web-7", "clear web-7"] {
        rig.report(
            &format!("history {line}, 5,000 of them"),
            rig.once(&format!("towline history {line}")),
            &[],
        );
    }
}

pub fn search(rig: &Rig) {
    let host = &rig.host;
    for (file, head, entry) in [
        (host.config_path(), "", "[targets.web-N]\ndest = 'me@nN.example'\n"),
        (
            host.towline_home().join("remote-hosts.yaml"),
            "hosts:\n",
            "- {name: web-N, host: nN.example, port: 22, username: me}\n",
        ),
        (host.ssh_config_path().into(), "", "Host web-N\nHostname nN.example\nUser me\n"),
    ] {
        let (name, before) = (file.file_name().unwrap().display(), std::fs::read(&file).unwrap_or_default());
        let entries: String = (0..5000).map(|n| entry.replace('N', &n.to_string())).collect();
        std::fs::write(&file, format!("{head}{entries}")).unwrap();
        rig.report(&format!("{name}: the first search of 5,000"), rig.once("towline search web-42"), &[]);
        for query in ["web-42", ""] {
            rig.report(
                &format!("{name}: search {query}"),
                rig.median(20, PACED, &format!("towline search {query}")),
                &[],
            );
        }
        std::fs::write(&file, before).unwrap();
    }
}
