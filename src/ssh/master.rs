//! The `ssh -N` process behind a link: its options, what it says, and its end.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdout};

use super::Resolved;
use super::diagnose::{self, cannot_run_ssh};
use crate::api::text::excerpt;
use crate::api::{Caller, Error, Result};

/// How much of the log and of stderr is kept for messages.
const KEPT: usize = 16 << 10;
const KEEPALIVE_SECONDS: u32 = 4;
/// The longest line of the log that is read at once.
const LONGEST_LINE: u64 = 4096;

pub struct MasterOptions<'a> {
    pub control_path: PathBuf,
    /// Options, `--`, and the destination.
    pub ssh_args: &'a [OsString],
    pub resolved: &'a Resolved,
    pub forward_agent: bool,
    /// We hold a password, so ssh must ask for it whatever its config says.
    pub has_password: bool,
    /// ssh holds a login to the keepalives' limit too, which is short for one that a person approves elsewhere.
    pub patient: bool,
    /// The askpass program, and what it needs to find this login.
    pub askpass: (&'a Path, String),
}

/// Something that happened to a master.
pub enum Progress {
    /// It wrote to its log or to stderr.
    Spoke,
    Exited,
}

/// Dropping it kills the process, with its proxies and its askpass.
pub struct Master {
    child: Child,
    pid: u32,
    control_path: PathBuf,
    log_pipe: Option<BufReader<ChildStdout>>,
    stderr_pipe: Option<ChildStderr>,
    line: Vec<u8>,
    log: String,
    stderr: Vec<u8>,
    server: Option<String>,
}

/// The version of the caller's ssh, unless it is too old to hand us its questions.
pub async fn version(caller: &Caller) -> Result<String> {
    let said = caller.command("ssh").arg("-V").output().await.map_err(|cause| cannot_run_ssh(&cause))?;
    let version = excerpt(&said.stderr);
    match diagnose::openssh_release(&version) {
        Some(release) if release >= (8, 4) => Ok(version),
        _ => Err(cannot_run_ssh(&io::Error::other(format!("it is {version}")))),
    }
}

impl MasterOptions<'_> {
    /// Overrides only what would break a shared connection. Host-key checking is never touched.
    fn overrides(&self) -> Vec<String> {
        let known = |keyword| self.resolved.get(keyword);
        let mut options: Vec<String> = [
            "ControlMaster=yes",
            "ControlPersist=no",
            "RemoteCommand=none",
            "RequestTTY=no",
            "ClearAllForwardings=yes",
            "ForwardX11=no",
            // The master drops a session's variables unless they match. Each session makes its own choice.
            "SendEnv=*",
        ]
        .map(String::from)
        .into();
        // Older releases refuse an option that they do not know.
        if known("forkafterauthentication").is_some() {
            options.push("ForkAfterAuthentication=no".into());
        }
        if known("logverbose").is_some() {
            options.push("LogLevel=INFO".into());
            options.push("LogVerbose=*:kex_exchange_identification():*,*:muxserver_listen():*".into());
        } else {
            options.push("LogLevel=DEBUG1".into());
        }
        match (self.forward_agent, known("forwardagent")) {
            (false, _) => options.push("ForwardAgent=no".into()),
            (true, None | Some("no")) => options.push("ForwardAgent=yes".into()),
            (true, Some(_)) => {}
        }
        options.extend(known("ciphers").and_then(faster_first).map(|ciphers| format!("Ciphers={ciphers}")));
        if self.has_password {
            options.push("BatchMode=no".into());
        }
        // Debian's ssh sets 300 by itself under BatchMode.
        if matches!(known("serveraliveinterval"), None | Some("0" | "300")) {
            options.push(format!("ServerAliveInterval={KEEPALIVE_SECONDS}"));
            options.push(format!("ServerAliveCountMax={}", if self.patient { 30 } else { 3 }));
        }
        options
    }
}

/// OpenSSH's usual ciphers with AES-GCM first, where this processor has it in hardware: it moves about
/// twice as much as ChaCha20. A list that a person has chosen is left as it is.
fn faster_first(ciphers: &str) -> Option<String> {
    const FAST: &str = "aes256-gcm@openssh.com";
    let in_hardware = cfg_select! {
        target_arch = "x86_64" => std::arch::is_x86_feature_detected!("aes"),
        target_arch = "aarch64" => std::arch::is_aarch64_feature_detected!("aes"),
        _ => false,
    };
    let (fast, others): (Vec<_>, Vec<_>) = ciphers.split(',').partition(|cipher| *cipher == FAST);
    let usual = ciphers.starts_with("chacha20") && ciphers.contains("aes192-ctr") && others.len() == 5;
    (in_hardware && usual).then(|| [fast, others].concat().join(","))
}

impl Master {
    pub fn spawn(caller: &Caller, options: MasterOptions) -> Result<Self> {
        let mut command = caller.command("ssh");
        command
            .args(["-N", "-E", "/dev/stdout", "-S"])
            .arg(options.control_path.to_string_lossy().replace('%', "%%"));
        command
            .args(options.overrides().into_iter().map(|option| format!("-o{option}")))
            .args(options.ssh_args);
        let (askpass, ticket) = options.askpass;
        command
            .env("SSH_ASKPASS", askpass)
            .env("SSH_ASKPASS_REQUIRE", "force")
            .env("TOWLINE_ASKPASS", ticket);
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).as_std_mut().process_group(0);
        #[cfg(target_os = "linux")]
        // SAFETY: the closure makes one system call, and neither allocates nor locks.
        unsafe {
            command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::TERM))?));
        }
        let mut child = command.spawn().map_err(|cause| cannot_run_ssh(&cause))?;
        Ok(Self {
            pid: child.id().unwrap_or_default(),
            control_path: options.control_path,
            log_pipe: child.stdout.take().map(BufReader::new),
            stderr_pipe: child.stderr.take(),
            child,
            line: Vec::new(),
            log: String::new(),
            stderr: Vec::new(),
            server: None,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn control_path(&self) -> &Path {
        &self.control_path
    }

    /// The server's version string, once it has answered.
    pub fn server(&self) -> Option<&str> {
        self.server.as_deref()
    }

    /// What the server printed before the login, and what proxies said.
    pub fn banner(&self) -> String {
        String::from_utf8_lossy(&self.stderr).into_owned()
    }

    /// The master makes its socket only once it has logged in.
    pub fn is_ready(&self) -> bool {
        std::os::unix::net::UnixStream::connect(&self.control_path).is_ok()
    }

    /// Keeps the master's output drained until something happens. Cancel-safe.
    pub async fn progress(&mut self) -> Progress {
        let mut chunk = [0; 1024];
        let (log, stderr, line) = (self.log_pipe.as_mut(), self.stderr_pipe.as_mut(), &mut self.line);
        tokio::select! {
            biased;
            Some(read) = async { Some(log?.take(LONGEST_LINE).read_until(b'\n', line).await) } => match read {
                Ok(1..) => self.keep_line(),
                _ => self.log_pipe = None,
            },
            Some(read) = async { Some(stderr?.read(&mut chunk).await) } => match read {
                Ok(length @ 1..) => {
                    self.stderr.extend_from_slice(&chunk[..length]);
                    self.stderr.drain(..self.stderr.len().saturating_sub(KEPT));
                }
                _ => self.stderr_pipe = None,
            },
            _ = self.child.wait() => return Progress::Exited,
        }
        Progress::Spoke
    }

    fn keep_line(&mut self) {
        let bytes = std::mem::take(&mut self.line);
        let line = String::from_utf8_lossy(&bytes);
        if self.server.is_none() {
            self.server = diagnose::server_version(&line).map(|version| excerpt(version.as_bytes()));
        }
        if !diagnose::is_debug(&line) {
            self.log.push_str(&line);
            self.log.drain(..self.log.floor_char_boundary(self.log.len().saturating_sub(KEPT)));
        }
    }

    /// Why it ended before it had logged in to `name`.
    pub fn login_failure(&self, name: &str) -> Error {
        diagnose::login_failure(name, &self.log, &self.stderr)
    }

    pub fn timed_out(&self) -> bool {
        diagnose::timed_out(&self.log)
    }

    pub fn found_no_such_host(&self) -> bool {
        diagnose::unresolved(&self.log)
    }

    /// Lets it say goodbye to the server, and says whether it exited by itself.
    pub async fn end(mut self) -> bool {
        self.signal_group(Signal::TERM);
        let status = tokio::time::timeout(Duration::from_secs(2), self.child.wait()).await;
        matches!(status, Ok(Ok(status)) if status.code().is_some())
    }

    pub fn kill(&mut self) {
        // The master first: were its askpass to fail while it lives, it would try an empty password.
        let _ = self.child.start_kill();
        self.signal_group(Signal::KILL);
    }

    fn signal_group(&self, signal: Signal) {
        if let Some(group) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) {
            let _ = rustix::process::kill_process_group(group, signal);
        }
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_file(&self.control_path);
    }
}
