use serde_json::json;

use super::*;
use crate::support::{assert_error, assert_fields};

fn project(host: &TestHost) {
    let files: [(&str, &[u8]); 12] = [
        (".gitignore", b"target/\n*.log\n!kept.log\n"),
        (".env", b"TOKEN=needle\n"),
        ("-odd: name\n.rs", b"needle()\n"),
        ("src/main.rs", "fn main() {\n    let x42 = \"Café\"; // needle\n}\n".as_bytes()),
        ("src/windows.rs", b"\xef\xbb\xbfneedle\r\nneedles\r\n"),
        ("src/deep/.gitignore", b"/generated.rs\n"),
        ("src/deep/generated.rs", b"needle\n"),
        ("src/deep/latin.c", b"needle \xe9"),
        ("src/debug.log", b"needle\n"),
        ("kept.log", b"needle\n"),
        ("target/built.rs", b"needle\n"),
        ("binary", b"\0needle\n"),
    ];
    files.iter().for_each(|(path, content)| drop(host.write(format!("p/{path}"), content)));
    // The least that git takes for a repository, since some of these hosts have no git.
    host.at_console("cd p; mkdir -p .git/objects .git/refs; echo 'ref: refs/heads/needle' >.git/HEAD; mkfifo fifo; ln -s src link")
        .ok();
}

fn finds_the_same(host: TestHost) {
    project(&host);
    let find = |args: &[&str]| host.towline(["find", "dev"]).args(args).finish().ok();

    assert_eq!(find(&["p", "--name", "*.rs"]), "p/-odd: name\\n.rs\np/src/main.rs\np/src/windows.rs\n");
    assert_eq!(find(&["p/", "--name", "src/**/*.{c,log}"]), "p/src/deep/latin.c\n");
    assert_eq!(
        find(&["p/src"]),
        "p/src/deep/.gitignore\np/src/deep/latin.c\np/src/main.rs\np/src/windows.rs\n"
    );
    assert_eq!(
        find(&["p", "--grep", r"\bneedle\b"]),
        "p/-odd: name\\n.rs:1:needle()\np/.env:1:TOKEN=needle\np/kept.log:1:needle\n\
         p/src/deep/latin.c:1:needle \\xe9\np/src/main.rs:2:    let x42 = \"Café\"; // needle\n\
         p/src/windows.rs:1:needle\n"
    );
    assert_eq!(
        find(&["p/src", "--grep", "^needles?$"]),
        "p/src/windows.rs:1:needle\np/src/windows.rs:2:needles\n"
    );
    for pattern in [r"x\d{2}\s*=", "(?i)CAFÉ", r#"Caf.";"#, r"(let|var) \w+ = [^0-9]", "// n.*?e"] {
        let found = host.json(["find", "dev", "p", "--name", "*.rs", "--grep", pattern]);
        assert_eq!(found["matches"].as_array().map(Vec::len), Some(1), "{pattern}: {found}");
        assert_fields(&found["matches"][0], json!({"path": "p/src/main.rs", "line": 2}));
    }
    assert_eq!(find(&["p/target", "--grep", "needle"]), "p/target/built.rs:1:needle\n");
    assert_eq!(find(&["p/src/debug.log", "--grep", "needle"]), "p/src/debug.log:1:needle\n");
    assert_eq!(find(&["p", "--grep", "-nowhere"]), "");

    let unreadable = |how: [&str; 2]| host.json(["find", "dev", "p", how[0], how[1]])["unreadable"].clone();
    let both = || [["--name", "*.rs"], ["--grep", "needle"]].map(unreadable);
    assert_eq!(both(), [false, false]);
    host.at_console("chmod 0 p/src/main.rs").ok();
    assert_eq!(both(), [false, true]);
    host.at_console("chmod 644 p/src/main.rs; chmod 0 p/src/deep").ok();
    assert_eq!(both(), [true, true]);
    let partial = host.run(["find", "dev", "p", "--name", "main.rs"]);
    host.at_console("chmod 755 p/src/deep").ok();
    assert!(partial.stderr.contains("could not be read"), "{}", partial.stderr);
    assert_eq!(partial.ok(), "p/src/main.rs\n");
}

#[test]
fn with_rg() {
    let host = TestHost::start();
    host.at_console("rg --version").ok();
    finds_the_same(host);
}

#[test]
fn with_git_and_grep() {
    finds_the_same(TestHost::builder().without_tools(["rg"]).start());
}

#[test]
fn with_grep_alone() {
    finds_the_same(TestHost::builder().without_tools(["rg", "git"]).start());
}

#[test]
fn with_busybox() {
    finds_the_same(busybox_host());
}

#[test]
fn results_are_bounded_and_say_so() {
    let host = TestHost::builder().file("d/many", "needle\n".repeat(200_000)).start();
    host.write("wide/min.js", format!("{0}needle{0}", "x".repeat(1 << 20)));

    let many = host.json(["find", "dev", "d", "--grep", "needle"]);
    let wide = host.json(["find", "dev", "wide", "--grep", "needle"]);

    assert_eq!((many["matches"].as_array().unwrap().len(), &many["truncated"]), (1000, &json!(true)));
    assert!(host.run(["find", "dev", "d", "--grep", "needle", "--limit", "2"]).stderr.contains("--limit"));
    let text = wide["matches"][0]["text"].as_str().unwrap();
    assert!(text.contains("needle") && text.len() < 500 && wide["truncated"] == false);
}

#[test]
fn a_search_that_cannot_be_made_is_an_error() {
    let host = TestHost::builder().without_tools(["rg"]).file("d/f", "needle").start();

    assert_error(&host.json(["find", "dev", "nowhere"]), "not_found", "nowhere");
    assert_error(&host.json(["find", "dev", "--grep", "main("]), "invalid_argument", "main(");
    assert_error(&host.json(["find", "dev", "--name", "[a"]), "invalid_argument", "[a");
    host.install_tool("find", "exit 127");
    assert_error(&host.json(["find", "dev", "d", "--grep", "needle"]), "io", "d on dev");
}
