//! A host with a warm link and a ControlMaster beside it, and the ways to time and report.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::support::{Drive, HostBuilder, Running, TestHost, eventually, towline_binary};

/// As when an agent makes one call after another.
pub const PACED: Duration = Duration::from_millis(30);
const CONTROL: &str = "ControlPath=peer-%n";

pub struct Rig {
    _master: Running,
    pub host: TestHost,
    pub delay: Duration,
}

impl Rig {
    pub fn new(delay: Duration, adjust: impl FnOnce(HostBuilder) -> HostBuilder) -> Self {
        let host = adjust(TestHost::builder().usual_key_exchange());
        let host = if delay.is_zero() { host } else { host.delay(delay) }.start();
        let _master = master(&host, "dev");
        eventually(|| host.local_path("peer-dev").exists());
        host.run(["exec", "dev", "--", "true"]).ok();
        sleep(Duration::from_millis(500));
        Self { _master, host, delay }
    }

    /// Fewer when each takes a round trip.
    pub fn count(&self) -> usize {
        if self.delay.is_zero() { 100 } else { 20 }
    }

    /// A command line, with no shell. `ssh`, `scp` and `rsync` use the ControlMaster, and `<FILE` is stdin.
    pub fn command(&self, line: &str) -> Command {
        let mut words = shlex::split(line).expect("the line is quoted");
        let input = words.pop_if(|word| word.starts_with('<'));
        let (program, config) = (words.remove(0), self.host.ssh_config_path().display().to_string());
        // A full path, as the search for a program would be timed too.
        let mut command = match program.as_str() {
            "towline" => self.host.command(towline_binary()),
            program => self.host.command(crate::support::program(program)),
        };
        match program.as_str() {
            "ssh" | "scp" if !line.contains("ControlPath") => command.args(["-F", &config, "-o", CONTROL]),
            "ssh" => command.args(["-F", &config]),
            "rsync" => command.args(["-e", &format!("ssh -F {config} -o {CONTROL}")]),
            _ => &mut command,
        };
        let input =
            input.map_or(Stdio::null(), |file| File::open(self.host.local_path(&file[1..])).unwrap().into());
        command.args(words).stdin(input).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// From the start of a process to its exit, in milliseconds.
    pub fn once(&self, line: &str) -> f64 {
        let mut command = self.command(line);
        timed(|| assert!(command.status().is_ok_and(|status| status.success()), "{line} failed"))
    }

    pub fn median(&self, count: usize, gap: Duration, line: &str) -> f64 {
        median(count, gap, || self.once(line))
    }

    pub fn paced(&self, line: &str) -> f64 {
        self.median(self.count(), PACED, line)
    }

    /// Times the first line, and the others as its peers.
    pub fn compare(&self, case: &str, lines: &[&str]) {
        self.compare_in_turns(case, lines, 10, |line| self.median(self.count() / 10, PACED, line));
    }

    /// Takes the lines in turn, so that a change in the machine's speed falls on all alike.
    pub fn compare_in_turns(&self, case: &str, lines: &[&str], turns: usize, time: impl Fn(&str) -> f64) {
        let medians = in_turns(turns, lines.len(), |index| time(lines[index]));
        self.compare_by(case, lines, |line| medians[lines.iter().position(|known| *known == line).unwrap()]);
    }

    pub fn compare_by(&self, case: &str, lines: &[&str], time: impl Fn(&str) -> f64) {
        let times: Vec<_> = lines.iter().map(|line| (line.split(' ').next().unwrap(), time(line))).collect();
        self.report(case, times[0].1, &times[1..]);
    }

    pub fn report(&self, case: &str, ours: f64, peers: &[(&str, f64)]) {
        let trips = match self.delay.is_zero() {
            true => String::new(),
            false => format!("{:6.2} trips", ours / (self.delay.as_secs_f64() * 1e3)),
        };
        let peers: Vec<_> =
            peers.iter().map(|(name, took)| format!("{:5.2}x {name} ({took:.2})", took / ours)).collect();
        println!("{case:44}{ours:9.2} ms{trips}  {}", peers.join("  "));
    }

    /// A figure from the daemon's `/proc/PID/status`, in MB.
    pub fn daemon_memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.host.daemon_pid())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1024 / 1_000_000
    }
}

/// The peers' ControlMaster for an alias.
pub fn master(host: &TestHost, alias: &str) -> Running {
    host.ssh(["-o", CONTROL, "-o", "ControlMaster=yes", "-N", alias]).start()
}

/// In milliseconds.
pub fn timed<T>(work: impl FnOnce() -> T) -> f64 {
    let began = Instant::now();
    let _dropped_later = work();
    began.elapsed().as_secs_f64() * 1e3
}

pub fn median(count: usize, gap: Duration, mut sample: impl FnMut() -> f64) -> f64 {
    middle((0..count).map(|_| (sleep(gap), sample()).1).collect())
}

/// The median of each of several things, which are timed in turn.
pub fn in_turns(turns: usize, things: usize, mut time: impl FnMut(usize) -> f64) -> Vec<f64> {
    let mut times = vec![Vec::new(); things];
    for index in (0..things).cycle().take(turns * things) {
        times[index].push(time(index));
    }
    times.into_iter().map(middle).collect()
}

pub fn middle(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub fn random(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).unwrap();
    bytes
}
