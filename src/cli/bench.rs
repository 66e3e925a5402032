//! `towline bench`: the same command by a fresh login, by ssh on a ControlMaster, and by towline.
//! Each is timed as a whole process, from its start to its exit.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::process::Command;

use super::{Context, exec, out};
use crate::api::{self, Error, Exec, Result};
use crate::hosts::Hosts;

const LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    target: String,
    /// How many commands each way
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    n: u32,
    /// The pause between commands
    #[arg(long, value_name = "D", default_value = "30ms", value_parser = exec::duration)]
    gap: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Way {
    name: &'static str,
    median_ms: Option<f64>,
    p95_ms: Option<f64>,
    failures: u32,
    logins: u64,
}

#[derive(Serialize)]
struct Bench {
    target: String,
    n: u32,
    ways: [Way; 3],
}

pub async fn run(args: Args, context: &Context) -> Result<u8> {
    let client = &context.client;
    let logins = async || Ok::<_, Error>(client.daemon_status().await?.map_or(0, |daemon| daemon.logins));
    let logins_before = logins().await?;
    // This settles access and any prompt before a timing starts, and before ssh is run by itself.
    let first = context
        .call(Exec { no_record: true, ..Exec::new(&args.target, api::Command::argv(["true"])) })
        .await?;
    if let Some(error) = first.outcome.error() {
        return Err(error.clone());
    }
    let host = Hosts::new(client.paths().clone()).resolve(&args.target, client.caller()).await?;
    let folder = tempfile::tempdir_in(&client.paths().runtime_dir)
        .map_err(|cause| Error::io("cannot make a folder", cause))?;
    let socket = folder.path().join("m");
    let ssh = |options: &[&str], control: OsString| {
        let mut ssh = Command::new("ssh");
        ssh.args(["-oBatchMode=yes", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-T", "-S"])
            .arg(control);
        ssh.args(options).args(&host.ssh_args);
        ssh
    };
    let mut towline = Command::new(client.binary_path());
    towline.args(["exec", &args.target, "--no-record", "--", "true"]);

    let mut fresh = measure("fresh login", ssh(&[], "none".into()).arg("true"), &args).await;
    fresh.logins = (args.n - fresh.failures).into();
    let master = ["-oControlMaster=yes", "-oControlPersist=60"];
    let opened = fresh.logins > 0 && time(ssh(&master, socket.clone().into()).arg("true")).await.is_some();
    let mut shared = match opened {
        true => {
            measure(
                "ssh on a ControlMaster",
                ssh(&["-oControlMaster=no"], socket.clone().into()).arg("true"),
                &args,
            )
            .await
        }
        false => {
            Way { name: "ssh on a ControlMaster", median_ms: None, p95_ms: None, failures: args.n, logins: 0 }
        }
    };
    shared.logins = opened.into();
    time(&mut ssh(&["-Oexit"], socket.into())).await;
    let mut ours = measure("towline", &mut towline, &args).await;
    // A link that was open already was a login too.
    ours.logins = logins().await?.saturating_sub(logins_before).max(1);
    context.show(&Bench { target: host.name.clone(), n: args.n, ways: [fresh, shared, ours] }, print)
}

async fn time(command: &mut Command) -> Option<Duration> {
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let began = Instant::now();
    let status = tokio::time::timeout(LIMIT, command.status()).await.ok()?.ok()?;
    status.success().then(|| began.elapsed())
}

async fn measure(name: &'static str, command: &mut Command, args: &Args) -> Way {
    let mut times = Vec::new();
    for _ in 0..args.n {
        tokio::time::sleep(args.gap).await;
        times.extend(time(command).await);
        // A login that needs a person would fail every time, and repeating it could lock the account.
        if times.is_empty() {
            break;
        }
    }
    times.sort();
    let at = |percent: usize| {
        let time = times.get((times.len() * percent).div_ceil(100).checked_sub(1)?)?;
        Some((time.as_secs_f64() * 1e5).round() / 100.0)
    };
    Way { name, median_ms: at(50), p95_ms: at(95), failures: args.n - times.len() as u32, logins: 0 }
}

fn print(bench: &Bench) {
    let ms = |time: Option<f64>| time.map_or("-".into(), |time| format!("{time:.1} ms"));
    let mut rows = vec![
        [&format!("{} x true", bench.n), "median", "p95", "failures", "logins"].map(String::from).to_vec(),
    ];
    rows.extend(bench.ways.iter().map(|way| {
        vec![
            way.name.into(),
            ms(way.median_ms),
            ms(way.p95_ms),
            way.failures.to_string(),
            way.logins.to_string(),
        ]
    }));
    out::table(&rows);
    match bench.ways.each_ref().map(|way| way.median_ms) {
        [Some(fresh), Some(shared), Some(ours)] => {
            out::line(format_args!(
                "\ntowline is {:.1}x a ControlMaster and {:.0}x a fresh login",
                shared / ours,
                fresh / ours
            ));
        }
        _ => out::note("ssh by itself cannot log in here without a person, so it was not timed"),
    }
}
