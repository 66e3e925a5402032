//! [`TestHost`]: one throwaway host, and the user's machine that knows it.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use towline::Client;
use towline::api::{Caller, Paths};

use super::account::REMOTE;
use super::builder::{HostBuilder, Server};
use super::command::{Drive, Finished};
use super::local::{Local, towline_binary};
use super::mounts;
use super::process::Process;
use super::relay::Relay;
use super::remote::{Remote, write_script};
use super::server::SshServer;
use super::terminal::Terminal;

/// A list of arguments.
pub trait Args: IntoIterator<Item: AsRef<OsStr>> {}
impl<T: IntoIterator<Item: AsRef<OsStr>>> Args for T {}

/// A real SSH server on loopback, known to a fresh towline as `dev`.
///
/// The remote account is never root. Its files are on this machine, under [`Self::home`].
pub struct TestHost {
    // In the order of dropping: the daemon stops while its host is still up.
    pub(super) local: Arc<Local>,
    relay: Option<Relay>,
    server: SshServer,
    remote: Remote,
    alias: String,
}

/// Starting, and where things are.
impl TestHost {
    /// A host with bash and a key login.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> HostBuilder {
        HostBuilder::default()
    }

    pub(super) fn build(options: HostBuilder) -> Self {
        let local = options.local.clone().unwrap_or_else(|| Arc::new(Local::new()));
        let remote = Remote::new(&options);
        let server = SshServer::start(&options, &remote, &local.public_key);
        let host_key = server.renew_host_key();
        let relay = options.relay.map(|delay| Relay::start(server.port(), delay));
        let alias = options.alias.unwrap_or_else(|| "dev".to_owned());
        let host = Self { local, relay, server, remote, alias };

        if !options.unknown_host_key {
            host.local.trust(host.port(), &host_key);
        }
        let mut lines = options.ssh_config;
        lines.push("HostName 127.0.0.1".to_owned());
        lines.push(format!("Port {}", host.port()));
        lines.push(format!("User {}", host.user()));
        host.local.add_host_block(&host.alias, &lines);
        if options.local.is_none() {
            // Naming a file, even a missing one, keeps ssh away from the tester's own keys.
            let key = if options.without_identity { &host.local_path("no-key") } else { host.identity() };
            let mut everywhere = vec![format!("IdentityFile {}", key.display())];
            if !options.usual_key_exchange {
                everywhere.push("KexAlgorithms curve25519-sha256".to_owned());
            }
            host.local.add_host_block("?*", &everywhere);
        }
        host
    }

    pub fn alias(&self) -> &str {
        &self.alias
    }

    pub fn user(&self) -> &str {
        &self.remote.user
    }

    /// The port to dial: the relay's, if there is one.
    pub fn port(&self) -> u16 {
        self.relay.as_ref().map_or_else(|| self.server.port(), Relay::port)
    }

    /// `user@127.0.0.1:port`, which works as a target too.
    pub fn destination(&self) -> String {
        format!("{}@127.0.0.1:{}", self.user(), self.port())
    }

    pub fn server(&self) -> Server {
        self.server.kind
    }

    #[track_caller]
    pub fn relay(&self) -> &Relay {
        self.relay.as_ref().expect("build the host with .relay() or .delay()")
    }
}

/// The user's machine.
impl TestHost {
    /// `HOME`, and the folder that commands start in.
    pub fn local_home(&self) -> &Path {
        &self.local.home
    }

    pub fn local_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.local.home.join(path)
    }

    /// Writes a file under the local home, with its folders.
    pub fn write_local(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.local_path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// `TOWLINE_HOME`, which is not there until something makes it.
    pub fn towline_home(&self) -> &Path {
        &self.local.towline_home
    }

    pub fn config_path(&self) -> PathBuf {
        self.towline_home().join("config.toml")
    }

    /// Replaces towline's `config.toml`.
    pub fn write_config(&self, content: impl AsRef<[u8]>) {
        self.write_local(self.config_path(), content);
    }

    /// `TOWLINE_SSH_CONFIG`.
    pub fn ssh_config_path(&self) -> &Path {
        &self.local.ssh_config
    }

    /// Puts `text` at the top of the ssh config, where it wins.
    pub fn prepend_ssh_config(&self, text: &str) {
        let rest = fs::read_to_string(self.ssh_config_path()).unwrap();
        fs::write(self.ssh_config_path(), format!("{text}\n{rest}")).unwrap();
    }

    pub fn known_hosts_path(&self) -> &Path {
        &self.local.known_hosts
    }

    /// The private key that the host accepts.
    pub fn identity(&self) -> &Path {
        &self.local.identity
    }

    /// `PATH`, `TOWLINE_HOME` and `TOWLINE_SSH_CONFIG`, as [`Self::command`] sets them.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        self.local.variables()
    }

    /// Any local program, in the test's own environment, with `towline` on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.local.command(program)
    }

    /// Runs a local `sh` script, for pipelines and redirections around `towline`.
    #[track_caller]
    pub fn local_sh(&self, script: &str) -> Finished {
        self.command("/bin/sh").args(["-c", script]).finish()
    }

    /// `towline ARGS`, to adjust and then [`Drive`].
    pub fn towline(&self, args: impl Args) -> Command {
        let mut command = self.command(towline_binary());
        command.args(args);
        command
    }

    /// The Rust library, on this test's daemon.
    pub fn client(&self) -> Client {
        let variables = self.variables().into_iter().chain([("HOME", self.local_home().into())]);
        let env = variables.map(|(name, value)| (name.into(), value.into_string().unwrap())).collect();
        let caller = Caller { env, cwd: self.local_home().into(), ..Caller::default() };
        Client::with(Paths::at(self.towline_home()).unwrap(), caller).binary(towline_binary())
    }

    /// Runs `towline ARGS` to its end.
    #[track_caller]
    pub fn run(&self, args: impl Args) -> Finished {
        self.towline(args).finish()
    }

    /// What `towline ARGS` prints with `--json`, which goes before any `--`.
    #[track_caller]
    pub fn json(&self, args: impl Args) -> Value {
        let mut args: Vec<OsString> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
        if !args.iter().any(|arg| arg == "--json") {
            let options_end = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
            args.insert(options_end, "--json".into());
        }
        self.run(args).json()
    }

    /// `towline exec dev --json -- ARGV`.
    #[track_caller]
    pub fn exec_json(&self, argv: impl Args) -> Value {
        self.towline(["exec", &self.alias, "--json", "--"]).args(argv).finish().json()
    }

    /// `towline exec dev --json --sh SCRIPT`.
    #[track_caller]
    pub fn sh_json(&self, script: &str) -> Value {
        self.json(["exec", &self.alias, "--sh", script])
    }

    /// Starts `towline ARGS` on a terminal.
    pub fn terminal(&self, args: impl Args) -> Terminal {
        self.towline(args).on_terminal()
    }

    /// Plain `ssh -F CONFIG ARGS`. Each use is a login.
    pub fn ssh(&self, args: impl Args) -> Command {
        let mut command = self.command("ssh");
        command.arg("-F").arg(self.ssh_config_path()).args(args);
        command
    }

    /// The pid that `towline daemon status` gives.
    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        let status = self.json(["daemon", "status"]);
        let pid = status["pid"].as_u64().and_then(|pid| pid.try_into().ok());
        pid.unwrap_or_else(|| panic!("no daemon is running: {status}"))
    }

    /// Every local process of this test: commands, the daemon, masters.
    pub fn local_processes(&self) -> Vec<Process> {
        self.local.processes()
    }

    /// The local `ssh -N` processes.
    pub fn masters(&self) -> Vec<Process> {
        let mut found = self.local_processes();
        found.retain(|p| p.name() == "ssh" && p.command.split(' ').any(|word| word == "-N"));
        found
    }
}

/// The host.
impl TestHost {
    /// The remote home.
    pub fn home(&self) -> &Path {
        &self.remote.home
    }

    /// A path under the remote home.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.home().join(path)
    }

    /// The host's `TMPDIR`.
    pub fn temp_dir(&self) -> PathBuf {
        self.remote.folder.join("tmp")
    }

    /// Writes a file and its folders as the remote account. Under root, `fs::write` would make one
    /// that the account cannot change.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        REMOTE.write(&path, content);
        path
    }

    /// Makes a folder and its parents as the remote account.
    pub fn mkdir(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = self.path(path);
        REMOTE.make_dir(&path);
        path
    }

    /// A remote file's text.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    /// Puts an `sh` script first on the host's PATH.
    pub fn install_tool(&self, name: &str, script: &str) {
        write_script(&self.remote.bin.join(name), script);
    }

    /// Runs an `sh` script in the remote home, with a session's account and environment but no
    /// login: for setting the scene and looking behind towline's back.
    #[track_caller]
    pub fn at_console(&self, script: &str) -> Finished {
        use std::os::unix::process::CommandExt;
        let mut sh = Command::new("/bin/sh");
        sh.args(["-c", script]).env_clear().envs(&self.remote.env).current_dir(self.home());
        sh.env("HOME", self.home()).env("SHELL", &self.remote.shell);
        sh.uid(REMOTE.uid).gid(REMOTE.gid).finish()
    }

    /// The remote account's uid.
    pub fn uid(&self) -> u32 {
        REMOTE.uid
    }

    /// What `sudo id -u` prints: 0 from the real sudo, which only tests run by root can have, and
    /// [`Self::uid`] from its stand-in. Both set `SUDO_USER`.
    pub fn sudo_uid(&self) -> u32 {
        if *mounts::POSSIBLE { 0 } else { REMOTE.uid }
    }

    /// Every process on the host, the server's too.
    pub fn processes(&self) -> Vec<Process> {
        self.server.processes()
    }

    /// Whether a process on the host has exactly this command line, such as `sleep 300`.
    pub fn is_running(&self, command: &str) -> bool {
        self.processes().iter().any(|process| process.command == command)
    }

    /// Kills every process on the host, as a reboot would.
    pub fn reboot(&self) {
        self.server.end_all();
    }

    /// While set, new connections are closed at once.
    pub fn refuse_connections(&self, refusing: bool) {
        self.server.set_refusing(refusing);
    }

    /// Gives the host a key that is not the one in known_hosts.
    pub fn change_host_key(&self) {
        self.server.renew_host_key();
    }

    pub fn server_log_path(&self) -> PathBuf {
        self.server.log_path()
    }

    pub fn server_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.server_log_path()).unwrap()).into_owned()
    }

    /// How many connections have reached the server.
    pub fn connections(&self) -> usize {
        self.server.connections()
    }

    /// How many logins the server has accepted.
    pub fn logins(&self) -> usize {
        self.count_in_log(&["Accepted publickey", "Accepted password", "Accepted keyboard", "auth succeeded"])
    }

    /// How many passwords and codes the server has rejected.
    pub fn failed_attempts(&self) -> usize {
        self.count_in_log(&["Failed password", "Failed keyboard", "Bad password attempt"])
    }

    fn count_in_log(&self, phrases: &[&str]) -> usize {
        let log = self.server_log();
        phrases.iter().map(|phrase| log.matches(phrase).count()).sum()
    }
}

impl Drop for TestHost {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.server_log();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            eprintln!("--- the end of {}'s server log", self.alias);
            last.iter().rev().for_each(|line| eprintln!("{line}"));
        }
    }
}
