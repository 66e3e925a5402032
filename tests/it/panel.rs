//! Who the panel lets in, and what it sends. tests/js/panel*.test.js use it in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{
    Drive, Listener, Signal, TestHost, assert_error, eventually, is_alive, send_signal, wait_for,
};

/// A visitor to the panel of a test's own daemon.
struct Visitor {
    port: u16,
    code: String,
    token: String,
    key: String,
}

struct Reply {
    status: u16,
    head: String,
    body: BufReader<TcpStream>,
}

impl Reply {
    fn text(mut self) -> String {
        let mut text = String::new();
        self.body.read_to_string(&mut text).unwrap();
        text
    }

    fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Reads a stream up to the first line that holds `text`.
    fn until(&mut self, text: &str) -> String {
        let mut read = String::new();
        loop {
            let start = read.len();
            assert!(self.body.read_line(&mut read).unwrap() > 0, "no {text:?} in {read}");
            if read[start..].contains(text) {
                return read;
            }
        }
    }
}

impl Visitor {
    fn invited(link: &Value) -> Self {
        let port = u16::try_from(link["port"].as_u64().unwrap()).unwrap();
        Self { port, code: link["code"].as_str().unwrap().into(), token: String::new(), key: String::new() }
    }

    fn admitted(link: &Value) -> Self {
        Self::invited(link).entered()
    }

    fn entered(self) -> Self {
        let reply = self.redeem().json();
        let [token, key] = ["token", "key"].map(|name| reply[name].as_str().unwrap_or_default().into());
        Self { token, key, ..self }
    }

    fn redeem(&self) -> Reply {
        self.post("session", json!({ "code": self.code }))
    }

    fn post(&self, name: &str, body: Value) -> Reply {
        self.send(&format!("POST /api/{name}"), &format!("Host: 127.0.0.1:{}", self.port), &body.to_string())
    }

    fn send(&self, request: &str, headers: &str, body: &str) -> Reply {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let (token, length) = (&self.token, body.len());
        let request = format!(
            "{request} HTTP/1.0\r\n{headers}\r\nX-Towline-Token: {token}\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let (mut body, mut head) = (BufReader::new(stream), String::new());
        while body.read_line(&mut head).unwrap() > 2 {}
        Reply { status: head[9..12].parse().unwrap(), head, body }
    }
}

fn link(host: &TestHost) -> Value {
    host.json(["panel", "--no-open"])
}

/// The local addresses on which a process listens for TCP, as the kernel writes them.
fn listening(pid: u32) -> Vec<String> {
    let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let own: Vec<_> = descriptors.filter_map(|entry| std::fs::read_link(entry.path()).ok()).collect();
    let tables = ["tcp", "tcp6"].map(|it| std::fs::read_to_string(format!("/proc/{pid}/net/{it}")));
    let rows = tables.iter().flatten().flat_map(|table| table.lines());
    rows.map(|row| row.split_whitespace().collect::<Vec<_>>())
        .filter(|row| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9]).into()))
        .map(|row| row[1].to_owned())
        .collect()
}

#[test]
fn it_listens_on_loopback_only_and_only_once_asked() {
    let host = TestHost::start();
    host.exec_json(["true"]);
    assert!(listening(host.daemon_pid()).is_empty());

    let [first, second] = [link(&host), link(&host)].map(|link| Visitor::admitted(&link));
    assert_eq!(listening(host.daemon_pid()), [format!("0100007F:{:04X}", first.port)]);
    assert_eq!(first.port, second.port);

    assert_eq!(host.json(["panel", "--stop"])["stopped"], true);
    eventually(|| listening(host.daemon_pid()).is_empty());
    assert!(!host.towline_home().join("panel.json").exists());
}

#[test]
fn a_code_works_once() {
    let host = TestHost::start();
    let visitor = Visitor::admitted(&link(&host));

    assert_eq!(visitor.post("runs", json!({})).json()["ok"], true);
    assert_eq!(visitor.redeem().status, 401);
    assert_eq!(Visitor { code: String::new(), ..visitor }.redeem().status, 401);
}

#[test]
fn nothing_is_told_or_done_without_a_token() {
    let host = TestHost::start();
    host.exec_json(["echo", "private"]);
    let mut visitor = Visitor::invited(&link(&host));
    let body = json!({ "target": "dev", "script": "touch ran", "id": "r1" });

    for token in [String::new(), "wrong".into(), visitor.code.clone()] {
        visitor.token = token;
        for name in ["feed", "runs", "text", "run", "answer", "shell/send", "explain", "explain/probe"] {
            assert_eq!(visitor.post(name, body.clone()).status, 401, "{name}");
        }
    }
    let page = visitor.send("GET /", &format!("Host: localhost:{}", visitor.port), "");
    assert!(page.head.contains("default-src 'none'") && page.head.contains("frame-ancestors 'self'"));
    assert!(!page.head.contains("set-cookie") && !page.head.contains("access-control"));
    assert!(!page.text().contains("private"));
    assert!(!host.path("ran").exists());
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_a_token() {
    let host = TestHost::start();
    let visitor = Visitor::admitted(&link(&host));
    let (port, body) = (visitor.port, json!({ "target": "dev", "script": "touch ran" }).to_string());
    let own = format!("Host: 127.0.0.1:{port}");

    for headers in [
        format!("Host: elsewhere.test:{port}"),
        format!("Host: 127.0.0.1.elsewhere.test:{port}"),
        format!("Host: elsewhere.test:{port}\r\nOrigin: http://elsewhere.test:{port}"),
        "Host: 127.0.0.1".into(),
        "Accept: */*".into(),
        format!("{own}\r\nOrigin: http://elsewhere.test"),
        format!("{own}\r\nOrigin: http://127.0.0.1:{}", port - 1),
        format!("{own}\r\nOrigin: null"),
    ] {
        for request in ["POST /api/run", "POST /api/session", "GET /", "GET /assets/main.js"] {
            assert_eq!(visitor.send(request, &headers, &body).status, 403, "{request} {headers}");
        }
    }
    assert_eq!(host.connections(), 0);

    visitor.send("POST /api/run", &format!("{own}\r\nOrigin: http://127.0.0.1:{port}"), &body).json();
    eventually(|| host.path("ran").exists());
}

#[test]
fn only_the_key_outlives_the_daemon_and_what_is_stored_holds_no_secret() {
    let host = TestHost::start();
    let link = host.towline(["panel", "--no-open", "--json"]).env("MY_KEY", "hunter2").finish().json();
    let visitor = Visitor::admitted(&link);

    let file = host.towline_home().join("panel.json");
    let stored = std::fs::read_to_string(&file).unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let secrets = [&visitor.token, &visitor.key, &visitor.code, "hunter2"];
    assert!(secrets.iter().all(|secret| !stored.contains(*secret)));
    assert_eq!(visitor.post("session", json!({ "code": visitor.token })).json()["key"], visitor.key);

    let daemon = host.daemon_pid();
    send_signal(daemon, Signal::KILL);
    eventually(|| !is_alive(daemon));
    host.exec_json(["true"]);
    assert_eq!(visitor.post("runs", json!({})).status, 401);
    assert_eq!(visitor.post("session", json!({ "code": visitor.token })).status, 401);

    let visitor = Visitor { code: visitor.key.clone(), ..visitor }.entered();
    assert_eq!(visitor.post("run", json!({ "target": "dev", "script": "touch ran" })).json()["ok"], true);
    eventually(|| host.path("ran").exists());
}

#[test]
fn a_new_link_avoids_a_port_that_has_stood_unguarded_unless_it_is_asked_for() {
    let host = TestHost::start();
    let old = Visitor::admitted(&link(&host)).port;
    host.json(["daemon", "stop"]);

    assert_ne!(link(&host)["port"], old);
    assert_eq!(host.json(["panel", "--no-open", "--port", &old.to_string()])["port"], old);
}

#[test]
fn keys_end_when_another_program_has_taken_the_port() {
    let host = TestHost::start();
    let visitor = Visitor::admitted(&link(&host));
    host.json(["daemon", "stop"]);

    let taken = wait_for(|| std::net::TcpListener::bind(("127.0.0.1", visitor.port)).ok());
    assert_eq!(host.exec_json(["true"])["ok"], true);
    drop(taken);

    assert_eq!(host.json(["panel", "--no-open", "--port", &visitor.port.to_string()])["ok"], true);
    assert_eq!(visitor.post("session", json!({ "code": visitor.key })).status, 401);
}

#[test]
fn a_busy_port_is_named() {
    let (host, busy) = (TestHost::start(), Listener::silent());
    let port = busy.port().to_string();

    assert_error(&host.json(["panel", "--no-open", "--port", &port]), "io", &port);
}

#[test]
fn only_an_unopened_link_counts_as_the_daemons_work() {
    let host = TestHost::start();
    let visitor = Visitor::invited(&link(&host));
    assert_eq!(host.json(["daemon", "stop", "--if-idle"])["error"]["code"], "busy");

    assert_eq!(visitor.redeem().status, 200);

    eventually(|| host.json(["daemon", "status"])["work"] == json!([]));
}

#[test]
fn a_browser_is_opened_with_the_link() {
    let host = TestHost::start();
    let browser = host.write_local("browser", "#!/bin/sh\necho \"$1\" >\"$0.url\"\n");
    std::fs::set_permissions(&browser, PermissionsExt::from_mode(0o755)).unwrap();

    let printed = host.towline(["panel"]).env("BROWSER", &browser).finish().ok();

    eventually(|| std::fs::read_to_string(browser.with_extension("url")).is_ok_and(|url| url == printed));
}

#[test]
fn markup_and_escapes_stay_text_and_a_flood_stays_small() {
    let host = TestHost::start();
    let mut feed = Visitor::admitted(&link(&host)).post("feed", json!({}));
    feed.until(r#""type":"runs""#);

    host.sh_json(
        r"printf '<script>\033]8;;x\033\\a\033[2J\342\200\256\n\033]0;'; head -c 8M /dev/zero | tr '\0' x",
    );
    let first = feed.until(r#"data-t=\"exit\""#);
    host.sh_json(r"printf '<img src=x>\033[6n\342\200\256\n' >&2");
    let second = feed.until(r#"class=\"stderr\""#);

    assert!(second.contains(r"&lt;img src=x&gt;\\u{202e}"), "{second}");
    for sent in [first, second] {
        assert!(["<script", "<img", r"\u001b", "\u{202e}"].iter().all(|raw| !sent.contains(raw)));
        assert!(sent.len() < 4 << 20, "{} bytes", sent.len());
    }
}

#[test]
fn a_one_time_code_is_asked_for_and_answered() {
    let host = TestHost::builder().one_time_code("123456").start();
    let visitor = Visitor::admitted(&link(&host));
    let mut feed = visitor.post("feed", json!({}));
    feed.until(r#""type":"prompts""#);

    let run = host.towline(["exec", "dev", "--", "echo", "in"]).start();
    feed.until("askChallenge");
    let answered = visitor.post("answer", json!({ "id": 1, "answer": { "text": "123456" } })).json();

    assert_eq!(answered["ok"], true);
    assert_eq!(run.finish().ok(), "in\n");
}

/// The host's account is another user when root runs the tests, and otherwise this one.
#[test]
fn a_code_works_only_for_the_user_who_asked_for_it() {
    let host = TestHost::start();
    let Visitor { port, code, .. } = Visitor::invited(&host.json(["panel", "--no-open"]));
    let body = json!({ "code": code }).to_string();
    let head =
        format!("Host: 127.0.0.1:{port}\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    host.write("request", format!("POST /api/session HTTP/1.0\r\n{head}\r\n\r\n{body}"));

    let reply = host
        .at_console(&format!("bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}; cat request >&3; cat <&3'"))
        .ok();

    let is_ours = host.uid() == rustix::process::geteuid().as_raw();
    assert!(reply.starts_with(if is_ours { "HTTP/1.0 200" } else { "HTTP/1.0 403" }), "{reply}");
}
