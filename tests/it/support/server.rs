//! A real OpenSSH or Dropbear server for one host.
//!
//! We hold the port and start the server in its inetd mode for each connection. So a host is ready
//! at once, nothing listens once the test has gone, and a change to its files holds for the next login.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, fs};

use clap::ValueEnum;

use super::account::{REMOTE, is_root};
use super::builder::{HostBuilder, Login, Server};
use super::command::Drive;
use super::local::generate_key;
use super::net::Listener;
use super::process::{self, Process, program};
use super::remote::{Remote, write_script};
use super::{mounts, sudo};

/// shim.c, compiled once for each version of its text and kept beside this program.
static SHIM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = include_str!("shim.c");
    let mut hasher = DefaultHasher::new();
    source.hash(&mut hasher);
    let cached = env::current_exe().unwrap().with_file_name(format!("shim-{:x}.so", hasher.finish()));
    fs::read(&cached).unwrap_or_else(|_| {
        let fresh = tempfile::NamedTempFile::new_in(cached.parent().unwrap()).unwrap().into_temp_path();
        let mut cc = Command::new(program("cc"));
        cc.args(["-shared", "-fPIC", "-x", "c", "-", "-ldl", "-o"]).arg(&fresh);
        cc.finish_with(source).ok();
        fresh.persist(&cached).unwrap();
        fs::read(&cached).unwrap()
    })
});

#[derive(Default)]
struct Connections {
    servers: Vec<Child>,
    count: usize,
    refusing: bool,
}

pub(super) struct SshServer {
    pub kind: Server,
    folder: PathBuf,
    listener: Listener,
    connections: Arc<Mutex<Connections>>,
}

impl SshServer {
    pub fn start(options: &HostBuilder, remote: &Remote, client_key: &str) -> Self {
        let kind = choose(options);
        let etc = remote.folder.join("etc");
        write_account(&etc, options, remote);
        if let Some(script) = &options.forced_command {
            write_script(&etc.join("forced-command"), script);
        }
        let mut needed = options.sudo.map_or_default(|sudo| sudo::install(sudo, remote));
        if options.noexec_temp {
            needed.extend(mounts::noexec_temp(remote));
        }
        let mut argv = mounts::enter(&needed);
        let switches_account = !argv.is_empty();
        // Through `env`, so that only the server itself loads the shim.
        argv.extend([program("env").into(), format!("LD_PRELOAD={}/shim.so", etc.display()).into()]);
        argv.extend(match kind {
            Server::OpenSsh => configure_openssh(&etc, options, remote, client_key),
            Server::Dropbear => configure_dropbear(&etc, options, remote, client_key),
        });

        let connections = Arc::new(Mutex::new(Connections::default()));
        let shared = Arc::clone(&connections);
        let listener = Listener::start(move |stream| {
            let mut connections = shared.lock().unwrap();
            connections.count += 1;
            if !connections.refusing {
                let mut server = server_command(&argv, &etc, stream);
                if is_root() && !switches_account {
                    server.uid(REMOTE.uid).gid(REMOTE.gid);
                }
                connections.servers.push(server.spawn().unwrap());
            }
        });
        Self { kind, folder: remote.folder.to_path_buf(), listener, connections }
    }

    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    pub fn connections(&self) -> usize {
        self.connections.lock().unwrap().count
    }

    pub fn set_refusing(&self, refusing: bool) {
        self.connections.lock().unwrap().refusing = refusing;
    }

    pub fn log_path(&self) -> PathBuf {
        self.folder.join("etc/log")
    }

    /// Gives the host a new key and returns its public half.
    pub fn renew_host_key(&self) -> String {
        let key = self.folder.join("etc/host_key");
        let _ = fs::remove_file(&key);
        let public = generate_key(&key);
        if self.kind == Server::Dropbear {
            let mut convert = Command::new(program("dropbearconvert"));
            convert.args(["openssh", "dropbear"]).args([&key, &key]).finish().ok();
        }
        REMOTE.take(&key);
        public
    }

    pub fn processes(&self) -> Vec<Process> {
        process::belonging_to(&self.folder, &self.pids())
    }

    /// Ends every process on the host.
    pub fn end_all(&self) {
        process::end_all(&self.folder, &self.pids());
    }

    /// These stay ours even after they end, because we collect them only on drop.
    fn pids(&self) -> Vec<u32> {
        self.connections.lock().unwrap().servers.iter().map(Child::id).collect()
    }
}

impl Drop for SshServer {
    fn drop(&mut self) {
        self.listener.close();
        self.end_all();
        for server in &mut self.connections.lock().unwrap().servers {
            let _ = server.wait();
        }
    }
}

fn choose(options: &HostBuilder) -> Server {
    let needs_openssh = !options.sshd_config.is_empty() || !questions(&options.login).is_empty();
    if needs_openssh {
        assert_ne!(options.server, Some(Server::Dropbear), "only OpenSSH can do what this host asks");
        return Server::OpenSsh;
    }
    let from_env = || Some(Server::from_str(&env::var("TOWLINE_TEST_SERVER").ok()?, true).unwrap());
    options.server.or_else(from_env).unwrap_or(Server::OpenSsh)
}

fn server_command(argv: &[OsString], etc: &Path, stream: TcpStream) -> Command {
    let socket = OwnedFd::from(stream);
    let log = fs::File::options().append(true).open(etc.join("log")).unwrap();
    let mut command = Command::new(&argv[0]);
    command.args(&argv[1..]).env_clear().env("TESTHOST_ETC", etc).current_dir("/");
    command.stdin(socket.try_clone().unwrap()).stdout(socket).stderr(log);
    // As under a real listener, no session shares our terminal or can signal our group.
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command
}

fn write_account(etc: &Path, options: &HostBuilder, remote: &Remote) {
    let hash = match &options.login {
        Login::Password(password) => {
            let mut openssl = Command::new(program("openssl"));
            openssl.args(["passwd", "-6", "-stdin"]).finish_with(password.as_str()).ok()
        }
        _ => "*".to_owned(),
    };
    let (home, shell) = (remote.home.display(), remote.shell.display());
    let entry = format!("{}:{}:{}:{}::{home}:{shell}\n", remote.user, hash.trim(), REMOTE.uid, REMOTE.gid);
    REMOTE.write(&etc.join("passwd"), entry);
    REMOTE.write(&etc.join("shim.so"), &*SHIM);
    REMOTE.write(&etc.join("log"), "");
}

fn questions(login: &Login) -> Vec<(String, String)> {
    match login {
        Login::KeyThenCode(code) => vec![("Verification code: ".to_owned(), code.clone())],
        Login::Questions(questions) => questions.clone(),
        Login::Key | Login::Password(_) => Vec::new(),
    }
}

fn configure_openssh(etc: &Path, options: &HostBuilder, remote: &Remote, client_key: &str) -> Vec<OsString> {
    let folder = etc.display();
    REMOTE.write(&etc.join("authorized_keys"), client_key);
    let escape = |text: &str| text.replace(']', "\\]");
    let ask = |(prompt, answer): &(String, String)| {
        format!("auth required {folder}/shim.so [{}] [{}]\n", escape(prompt), escape(answer))
    };
    let pam: String = questions(&options.login).iter().map(ask).collect();
    REMOTE.write(
        &etc.join("pam"),
        format!("{pam}account required pam_permit.so\nsession required pam_permit.so\n"),
    );

    let methods = match options.login {
        Login::Key => "publickey",
        Login::Password(_) => "password",
        Login::KeyThenCode(_) => "publickey,keyboard-interactive",
        Login::Questions(_) => "keyboard-interactive",
    };
    let variables = remote.env.iter().map(|(name, value)| format!(" {:?}", format!("{name}={value}")));
    let mut lines = vec![
        format!("HostKey {folder}/host_key"),
        format!("AuthorizedKeysFile {folder}/authorized_keys"),
        format!("AuthenticationMethods {methods}"),
        format!("SetEnv{}", variables.collect::<String>()),
        "StrictModes no\nPrintMotd no\nPrintLastLog no\nLogLevel VERBOSE\nLoginGraceTime 0".to_owned(),
    ];
    lines.extend((!pam.is_empty()).then(|| "UsePAM yes".to_owned()));
    lines.extend((!options.without_sftp).then(|| "Subsystem sftp internal-sftp".to_owned()));
    lines.extend(options.forced_command.as_ref().map(|_| format!("ForceCommand {folder}/forced-command")));
    // An included file comes first, and a `Match` in it ends with it.
    REMOTE.write(&etc.join("sshd_config.test"), options.sshd_config.join("\n") + "\n");
    REMOTE.write(
        &etc.join("sshd_config"),
        format!("Include {folder}/sshd_config.test\n{}\n", lines.join("\n")),
    );

    // Other builds often lack PAM, so questions always come from the system's.
    let chosen = env::var_os("TOWLINE_TEST_SSHD").filter(|_| pam.is_empty());
    let sshd = chosen.unwrap_or_else(|| program("sshd").into());
    vec![sshd, "-i".into(), "-f".into(), etc.join("sshd_config").into(), "-E".into(), etc.join("log").into()]
}

fn configure_dropbear(etc: &Path, options: &HostBuilder, remote: &Remote, client_key: &str) -> Vec<OsString> {
    let variables = remote.env.iter().map(|(name, value)| format!("{name}={value}\n"));
    REMOTE.write(&etc.join("environment"), variables.collect::<String>());
    if options.without_sftp {
        REMOTE.write(&etc.join("no-sftp"), "");
    }
    let mut argv: Vec<OsString> = vec![program("dropbear").into()];
    argv.extend(["-i", "-m", "-r"].map(OsString::from));
    argv.push(etc.join("host_key").into());
    if matches!(options.login, Login::Key) {
        REMOTE.write(&remote.home.join(".ssh/authorized_keys"), client_key);
        argv.push("-s".into());
    }
    if options.forced_command.is_some() {
        argv.extend(["-c".into(), etc.join("forced-command").into()]);
    }
    argv
}
