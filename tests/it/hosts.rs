//! Naming and finding hosts: saved targets, host files, ssh aliases, pasted commands and access levels.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};
use towline::api::hosts::Search;
use towline::api::{Caller, Code, Face, Paths};
use towline::internals::Hosts;

use crate::support::{Drive, TestHost, assert_error, assert_fields, program};

fn names(reply: &Value) -> Vec<&str> {
    let hosts = reply["hosts"].as_array().unwrap_or_else(|| panic!("{reply}"));
    hosts.iter().map(|host| host["name"].as_str().unwrap()).collect()
}

fn config(host: &TestHost) -> String {
    fs::read_to_string(host.config_path()).unwrap()
}

/// The library's view of a test's files.
fn library(host: &TestHost, face: Face) -> (Hosts, Caller) {
    let env = host.variables().into_iter().map(|(name, value)| (name.into(), value.into_string().unwrap()));
    let env = env.chain([("HOME".into(), host.local_home().display().to_string())]).collect();
    (Hosts::new(Paths::at(host.towline_home()).unwrap()), Caller { face, env, ..Caller::default() })
}

fn write_program(host: &TestHost, name: &str, script: &str) -> String {
    let path = host.write_local(format!("tools/{name}"), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    format!("{}:/usr/bin:/bin", path.parent().unwrap().display())
}

#[test]
fn a_saved_target_is_added_used_listed_and_removed() {
    let host = TestHost::start();
    let folder = host.mkdir("app");
    host.run(["add", "web", &host.destination(), "--cwd", "app", "--tag", "eu"]).ok();

    assert_fields(&host.json(["list"])["targets"][0], json!({"name": "web", "open": false, "tags": ["eu"]}));
    assert_fields(
        &host.json(["show", "web"]),
        json!({"host": "127.0.0.1", "port": host.port(), "cwd": "app"}),
    );
    assert!(host.local_processes().is_empty(), "listing started a daemon");

    assert_eq!(host.run(["exec", "web", "--", "pwd"]).ok().trim(), folder.to_str().unwrap());
    assert_eq!(host.json(["list"])["targets"][0]["open"], true);
    assert!(host.run([""; 0]).ok().lines().any(|line| line.starts_with("web") && line.contains("open")));

    host.run(["remove", "web"]).ok();
    assert_error(&host.json(["remove", "web"]), "unknown_target", "web");
}

#[test]
fn every_name_for_one_login_shares_its_link() {
    let host = TestHost::start();
    host.run(["add", "saved", "dev"]).ok();
    let yaml = format!(
        "hosts:\n- {{name: Listed, host: 127.0.0.1, port: {}, username: {}}}",
        host.port(),
        host.user()
    );
    host.write_local(".dsh/remote-hosts.yaml", yaml);
    let pasted = format!("ssh -p{} 127.0.0.1 -l {}", host.port(), host.user());

    for target in ["dev", "saved", "listed", &host.destination(), &pasted] {
        host.run(["exec", target, "--", "true"]).ok();
    }

    assert_eq!(host.logins(), 1);
}

#[test]
fn an_edited_target_never_reaches_the_old_machine() {
    let old = TestHost::builder().file("who", "old").start();
    let new = TestHost::builder().beside(&old).alias("new").file("who", "new").start();
    let who = |target| old.run(["exec", target, "--", "cat", "who"]).ok();
    let block = |host: &TestHost| format!("Host moved\nHostName 127.0.0.1\nPort {}\n", host.port());
    let (user, key) = (old.user(), old.identity().display());
    old.write_local("conf.d/5.conf", block(&old) + &format!("User {user}\nIdentityFile {key}\n"));
    old.prepend_ssh_config(&format!("Include {}/conf.d/*.conf\n", old.local_home().display()));
    old.run(["add", "web", "dev"]).ok();
    assert_eq!([who("web"), who("moved")], ["old", "old"]);

    old.write_config(config(&old).replace("dev", "new"));
    assert_eq!(who("web"), "new");

    old.write_local("conf.d/1.conf", block(&new));
    assert_eq!(who("moved"), "new");
}

#[tokio::test]
async fn ssh_is_asked_once_and_again_only_after_an_edit() {
    let host = TestHost::start();
    let (hosts, mut caller) = library(&host, Face::Cli);
    let script = format!("echo >>\"$HOME/asked\"; exec {} \"$@\"", program("ssh").display());
    caller.env.insert("PATH".into(), write_program(&host, "ssh", &script));
    let asked = || fs::read(host.local_path("asked")).unwrap().len();

    futures_util::future::try_join_all((0..20).map(|_| hosts.resolve("dev", &caller))).await.unwrap();
    hosts.resolve("dev", &caller).await.unwrap();
    assert_eq!(asked(), 1);

    host.prepend_ssh_config("Host dev\nUser other\n");
    assert_eq!(hosts.resolve("dev", &caller).await.unwrap().resolved.user, "other");
    assert_eq!(asked(), 2);
}

#[tokio::test]
async fn an_edited_jump_host_means_another_link() {
    let host = TestHost::start();
    let (hosts, caller) = library(&host, Face::Cli);
    host.prepend_ssh_config("Host inner\nProxyJump dev\n");
    let before = hosts.resolve("inner", &caller).await.unwrap();

    host.prepend_ssh_config("Host dev\nPort 1\n");

    assert_ne!(hosts.resolve("inner", &caller).await.unwrap().key, before.key);
}

#[test]
fn a_slip_in_a_name_is_answered_with_the_near_ones() {
    let host = TestHost::start();
    // Too long for DNS, so the resolver refuses it without asking anyone.
    let name = "staging-".repeat(8);
    host.run(["add", &format!("{name}web"), "dev"]).ok();

    let reply = host.json(["exec", &format!("{name}wbe"), "--", "true"]);

    assert_error(&reply, "unknown_target", "wbe");
    assert!(reply["error"]["hint"].as_str().unwrap().contains(&format!("{name}web")), "{reply}");
}

#[test]
fn a_target_cannot_carry_options_or_commands() {
    let host = TestHost::start();
    for target in [
        "ssh -oProxyCommand='touch made' dev",
        "ssh -F /dev/null dev",
        "ssh -J '$(touch made)' dev",
        "ssh -l ';touch made' dev",
        "ssh dev touch made",
    ] {
        assert_error(&host.json(["exec", target, "--", "true"]), "invalid_argument", "");
    }
    assert!(!host.local_path("made").exists());
    assert_eq!(host.connections(), 0);
}

#[test]
fn a_password_given_by_mistake_is_neither_saved_nor_repeated() {
    let host = TestHost::start();
    let with_password = format!("ann:hunter2@127.0.0.1:{}", host.port());
    for args in [
        &["add", "web", "dev", "--credential", "hunter2"][..],
        &["add", "web", &with_password],
        &["exec", &with_password, "--", "true"],
    ] {
        let reply = host.json(args);
        assert_error(&reply, "invalid_argument", "");
        assert!(!reply.to_string().contains("hunter2"), "{reply}");
    }
    assert!(!host.config_path().exists());
    assert!(!host.json(["history"]).to_string().contains("hunter2"));
}

#[test]
fn verbs_and_odd_names_are_refused_as_names() {
    let host = TestHost::start();
    assert_error(&host.json(["add", "exec", "dev"]), "invalid_argument", "verb");
    for name in ["a/b", "a b", "a,b", "@a", "a@b", ""] {
        assert_error(&host.json(["add", name, "dev"]), "invalid_argument", "name");
    }
}

#[test]
fn writing_the_config_keeps_what_a_person_put_there() {
    let host = TestHost::start();
    let before = "\u{feff}# mine\r\n[targets.old]\r\ndest = 'dev' # why\r\naccess = 'ask'\r\n\r\n\
                  [history]\r\nmax_age = '7d'\r\n# the end\r\n";
    let real = host.write_local("dotfiles/towline.toml", before);
    fs::create_dir_all(host.towline_home()).unwrap();
    symlink(&real, host.config_path()).unwrap();

    host.run(["add", "new", "dev"]).ok();
    assert_eq!(config(&host), format!("{before}\r\n[targets.new]\r\ndest = \"dev\"\r\n"));

    assert_eq!(host.json(["add", "old", "dev:2200"])["replaced"], true);
    assert!(config(&host).contains("dest = \"dev:2200\" # why\r\naccess = 'ask'\r\n"), "{}", config(&host));

    host.run(["remove", "old"]).ok();
    assert!(config(&host).starts_with("\u{feff}# mine\r\n\r\n[history]"), "{}", config(&host));
    assert!(host.config_path().is_symlink());
}

#[test]
fn targets_can_be_added_however_the_others_are_written() {
    let host = TestHost::start();
    for before in [
        "# note",
        "targets = { a = { dest = 'dev' } }",
        "targets.a.dest = 'dev'",
        "[targets]\na.dest = 'dev'",
    ] {
        host.write_config(before);
        host.run(["add", "b", "dev", "--tag", "x"]).ok();
        assert_eq!(host.json(["show", "b"])["tags"], json!(["x"]), "{before}");
        host.run(["remove", "b"]).ok();
        assert!(config(&host).starts_with(&before[..6]), "{}", config(&host));
    }
}

#[test]
fn a_fault_in_the_config_names_its_line_and_nothing_runs() {
    let host = TestHost::start();
    for (fault, line) in [
        ("presist = '1m'", 2),
        ("persist = 10", 2),
        ("[history]\nmax_run = 'lots'", 3),
        ("[targets.a]\ndest = 'dev'\nacess = 'deny'", 4),
        ("[targets.a]\ndest = 'dev'\naccess = 'readonly'", 4),
        ("[targets.a]\ndest = 'dev'\nport = 70000", 4),
        ("[targets.a]\ndest = 'dev'\ncredential = 'hunter2'", 4),
        ("[targets.a]\ndest = 'dev\n", 3),
        ("[targets.exec]\ndest = 'dev'", 2),
    ] {
        let text = format!("# mine\n{fault}\n");
        host.write_config(&text);
        for reply in [host.exec_json(["true"]), host.json(["add", "b", "dev"])] {
            assert_error(&reply, "bad_config", &format!("config.toml, line {line}:"));
            assert!(!reply.to_string().contains("hunter2"));
        }
        assert_eq!(config(&host), text);
    }
    assert_eq!(host.connections(), 0);
}

#[test]
fn a_host_file_gives_names_and_their_credentials() {
    let host = TestHost::builder().password("hunter2").start();
    let (port, user) = (host.port(), host.user());
    let yaml = format!(
        "\u{feff}# ours\r\nhosts:\r\n  - name: Build-1 # fast\r\n    host: 127.0.0.1\r\n    port: {port}\r\n    \
         username: {user}\r\n    tokenRef: BUILD_PASSWORD\r\n"
    );
    host.write_local(".dsh/remote-hosts.yaml", &yaml);

    let found = host.towline(["search", "BUILD", "--json"]).env("BUILD_PASSWORD", "hunter2").finish().json();
    assert_eq!(
        found["hosts"],
        json!([{"name": "Build-1", "host": "127.0.0.1", "port": port, "username": user, "source": "host_file", "open": false}])
    );
    host.towline(["exec", "build-1", "--", "true"]).env("BUILD_PASSWORD", "hunter2").finish().ok();

    for (good, bad, line) in [
        ("BUILD_PASSWORD", "hunter2!", 7),
        ("port: ", "port: x", 5),
        ("port: ", "prot: ", 3),
        ("host: 1", "host: [1", 4),
    ] {
        host.write_local(".dsh/remote-hosts.yaml", yaml.replace(good, bad));
        let reply = host.json(["search"]);
        assert_error(&reply, "bad_config", &format!("remote-hosts.yaml, line {line}:"));
        assert!(!reply.to_string().contains("hunter2"));
    }
}

#[test]
fn an_ansible_inventory_gives_names_and_tags_but_no_secret() {
    let host = TestHost::start();
    let (port, user) = (host.port(), host.user());
    let inventory = format!(
        "[web]\nweb-1 ansible_host=127.0.0.1 ansible_port={port} ansible_password=hunter2\n\
         box ansible_connection=docker\n[prod:children]\nweb\n[prod:vars]\nansible_user={user}\n"
    );
    host.write_local("site/hosts.ini", inventory);
    host.write_config("ansible_inventories = ['~/site/hosts.ini']");
    let path = write_program(
        &host,
        "ansible-inventory",
        &format!("exec {} \"$@\"", program("ansible-inventory").display()),
    );
    let run = |args: &[&str]| host.towline(args).env("PATH", &path).env("LC_ALL", "C.UTF-8").finish();

    let found = run(&["search", "@prod", "--json"]).json();

    assert_eq!(names(&found), ["web-1"]);
    assert_fields(&found["hosts"][0], json!({"port": port, "username": user, "tags": ["prod", "web"]}));
    assert!(!found.to_string().contains("hunter2"));
    run(&["exec", "web-1", "--", "true"]).ok();
}

#[test]
fn an_open_host_is_found_first_under_its_own_name_until_it_is_closed() {
    let host = TestHost::start();
    host.run(["add", "aaa", "dev:1"]).ok();
    let own_name = host.run(["exec", "dev", "--", "uname", "-n"]).ok().trim().to_owned();

    assert_eq!(names(&host.json(["search"]))[..3], [&own_name, "dev", "aaa"]);
    assert_eq!(host.json(["show", &own_name])["port"], host.port());
    host.run(["exec", &own_name, "--", "true"]).ok();
    assert_eq!(host.logins(), 1);

    assert_eq!(host.json(["close", &own_name])["closed"], 1);
    assert!(!names(&host.json(["search"])).contains(&own_name.as_str()));
}

#[test]
fn a_name_that_two_open_hosts_claim_leads_to_neither() {
    let host = TestHost::start();
    let _twin = TestHost::builder().beside(&host).alias("twin").start();
    let own_name = host.run(["exec", "dev", "--", "uname", "-n"]).ok().trim().to_owned();
    host.run(["exec", "twin", "--", "true"]).ok();

    assert_error(&host.json(["show", &own_name]), "ambiguous_match", &own_name);
    assert_eq!(names(&host.json(["search"]))[..2], ["dev", "twin"]);
}

#[test]
fn aliases_are_listed_as_ssh_would_resolve_them() {
    let host = TestHost::start();
    host.prepend_ssh_config(
        "Host=db-1 \"db-2\" # both\r\n  HostName %h.example\r\nHost db-* !db-2\r\n  Port 2200\r\n  User pg\r\nHost *\n",
    );
    let found = host.json(["search", "db-"]);
    assert_eq!(names(&found), ["db-1", "db-2"]);
    assert_fields(&found["hosts"][0], json!({"host": "db-1.example", "port": 2200, "username": "pg"}));
    assert_eq!(found["hosts"][1]["port"], 22);

    host.prepend_ssh_config("Match originalhost db-2\nPort 2201\nHost *\n");
    assert_eq!(host.json(["search", "db-2"])["hosts"][0]["port"], 2201);
}

#[test]
fn a_level_holds_under_every_name_for_the_host() {
    let host = TestHost::start();
    host.write_config(
        "[targets.prod]\ndest = 'dev'\naccess = 'deny'\n[targets.lax]\ndest = 'dev'\naccess = 'allow'",
    );
    let port = host.port();
    let by_address = ["LocalHost.", "127.1", "[::ffff:127.0.0.1]"].map(|name| format!("other@{name}:{port}"));

    for target in ["prod", "lax", "dev"].into_iter().chain(by_address.iter().map(String::as_str)) {
        assert_error(&host.json(["exec", target, "--", "true"]), "denied", "");
    }
    let elsewhere = host.write_local("other_config", format!("Host x\nHostName 127.0.0.1\nPort {port}\n"));
    let reply = host.towline(["show", "x", "--json"]).env("TOWLINE_SSH_CONFIG", elsewhere).finish().json();
    assert_eq!(reply["access"], "deny");
    assert_eq!(host.json(["show", "dev:1"])["access"], "allow");
    assert_eq!(host.connections(), 0);
}

#[test]
fn a_jump_host_neither_hides_a_guarded_host_nor_borrows_an_allowed_one() {
    let host = TestHost::start();
    host.write_config(
        "default_access = 'ask'\n[targets.prod]\ndest = '192.0.2.1'\naccess = 'deny'\n\
         [targets.lab]\ndest = '192.0.2.2'\naccess = 'allow'",
    );
    let level = |target| host.json(["show", target])["access"].clone();

    assert_eq!(level("ssh -J 192.0.2.1 localhost"), "deny");
    assert_eq!(level("me@192.0.2.2"), "allow");
    assert_eq!(level("ssh -J dev 192.0.2.2"), "ask");
}

#[tokio::test]
async fn a_tool_does_not_find_a_denied_host_under_any_name() {
    let host = TestHost::start();
    host.write_config("[targets.prod]\ndest = 'dev'\naccess = 'deny'\n[targets.lab]\ndest = 'dev:1'");
    host.prepend_ssh_config(&format!("Host twin\nHostName localhost\nPort {}\n", host.port()));

    for (face, expected) in [(Face::Tool, [false, false, false, true]), (Face::Cli, [true; 4])] {
        let (hosts, caller) = library(&host, face);
        let found = hosts.search(&Search::default(), &[], &caller).await.unwrap().hosts;
        assert_eq!(
            ["prod", "dev", "twin", "lab"].map(|name| found.iter().any(|it| it.name == name)),
            expected
        );
    }
}

#[tokio::test]
async fn a_selector_names_each_host_once() {
    let host = TestHost::start();
    host.write_config(
        "[targets.web-1]\ndest = 'web-1.lan'\ntag = 'eu'\n[targets.db]\ndest = 'dev'\ntags = ['eu']",
    );
    host.prepend_ssh_config("Host web-1.lan web-2\n");
    let (hosts, caller) = library(&host, Face::Cli);
    let select = async |selector| hosts.select(selector, &caller).await;

    assert_eq!(select("web-*").await.unwrap(), ["web-1", "web-2"]);
    assert_eq!(select("@eu,db, me@[::1]:2200").await.unwrap(), ["db", "web-1", "me@[::1]:2200"]);
    assert_eq!(select("db,@us").await.unwrap_err().code, Code::UnknownTarget);
    assert_eq!(select("db,,web-1").await.unwrap_err().code, Code::InvalidArgument);
}
