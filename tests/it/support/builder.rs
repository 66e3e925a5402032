//! What a test may ask of its host.

use std::sync::Arc;
use std::time::Duration;

use super::host::TestHost;
use super::local::Local;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Server {
    #[value(name = "openssh")]
    OpenSsh,
    Dropbear,
}

/// The remote account's login shell.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Shell {
    #[default]
    Bash,
    Dash,
    Zsh,
    Fish,
    Tcsh,
    Busybox,
    Ksh,
    Mksh,
}

impl Shell {
    pub const ALL: [Self; 8] =
        [Self::Bash, Self::Dash, Self::Zsh, Self::Fish, Self::Tcsh, Self::Busybox, Self::Ksh, Self::Mksh];

    /// The start-up file that `ssh host command` reads. The plain POSIX shells have none, so for
    /// them it is the one that a login reads.
    pub fn rc_file(self) -> &'static str {
        match self {
            Self::Bash => ".bashrc",
            Self::Zsh => ".zshenv",
            Self::Fish => ".config/fish/config.fish",
            Self::Tcsh => ".tcshrc",
            Self::Dash | Self::Busybox | Self::Ksh | Self::Mksh => ".profile",
        }
    }
}

/// What `sudo` on the host asks for.
#[derive(Clone, Copy, Debug)]
pub enum Sudo {
    NoPassword,
    Password(&'static str),
}

#[derive(Default)]
pub(super) enum Login {
    #[default]
    Key,
    Password(String),
    KeyThenCode(String),
    Questions(Vec<(String, String)>),
}

/// Describes a host. Begin with [`TestHost::builder`] and end with [`Self::start`].
#[derive(Default)]
#[must_use]
pub struct HostBuilder {
    pub(super) alias: Option<String>,
    pub(super) user: Option<String>,
    pub(super) local: Option<Arc<Local>>,
    pub(super) server: Option<Server>,
    pub(super) shell: Shell,
    pub(super) shell_script: Option<String>,
    pub(super) login: Login,
    pub(super) sudo: Option<Sudo>,
    pub(super) sshd_config: Vec<String>,
    pub(super) ssh_config: Vec<String>,
    pub(super) rc: String,
    pub(super) files: Vec<(String, Vec<u8>)>,
    pub(super) env: Vec<(String, String)>,
    pub(super) busybox_tools: bool,
    pub(super) missing_tools: Vec<String>,
    pub(super) without_sftp: bool,
    pub(super) noexec_temp: bool,
    pub(super) forced_command: Option<String>,
    pub(super) unknown_host_key: bool,
    pub(super) without_identity: bool,
    pub(super) usual_key_exchange: bool,
    pub(super) relay: Option<Duration>,
}

impl HostBuilder {
    pub fn start(self) -> TestHost {
        TestHost::build(self)
    }

    /// Its name in the ssh config, `dev` unless given.
    pub fn alias(mut self, alias: &str) -> Self {
        self.alias = Some(alias.to_owned());
        self
    }

    /// The name to log in with. It changes `$USER` on the host, but not `id`.
    pub fn user(mut self, name: &str) -> Self {
        self.user = Some(name.to_owned());
        self
    }

    /// Makes it a further host of `other`'s user: one ssh config, key and daemon. Give it an alias.
    pub fn beside(mut self, other: &TestHost) -> Self {
        self.local = Some(Arc::clone(&other.local));
        self
    }

    /// Pins the server, which otherwise follows `TOWLINE_TEST_SERVER`.
    pub fn server(mut self, server: Server) -> Self {
        self.server = Some(server);
        self
    }

    pub fn shell(mut self, shell: Shell) -> Self {
        self.shell = shell;
        self
    }

    /// Makes this `sh` script the login shell: a router's command line, `git-shell`, a menu.
    pub fn shell_script(mut self, script: &str) -> Self {
        self.shell_script = Some(script.to_owned());
        self
    }

    /// Adds lines to the login shell's [`Shell::rc_file`].
    pub fn rc(mut self, text: &str) -> Self {
        self.rc += &format!("{text}\n");
        self
    }

    /// Puts a file in the remote home.
    pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((path.to_owned(), content.into()));
        self
    }

    /// Sets a variable in every session on the host.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Adds a line to sshd_config, which wins over the harness's own. Implies OpenSSH.
    pub fn sshd_config(mut self, line: &str) -> Self {
        self.sshd_config.push(line.to_owned());
        self
    }

    /// Adds a line to this host's block in the ssh config, which wins over the harness's own.
    pub fn ssh_config(mut self, line: &str) -> Self {
        self.ssh_config.push(line.to_owned());
        self
    }

    /// Leaves only busybox's applets on the host's PATH.
    pub fn busybox_tools(mut self) -> Self {
        self.busybox_tools = true;
        self
    }

    /// Takes programs off the host's PATH.
    pub fn without_tools<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        self.missing_tools.extend(names.into_iter().map(str::to_owned));
        self
    }

    pub fn without_sftp(mut self) -> Self {
        self.without_sftp = true;
        self
    }

    /// No program in its `TMPDIR` can be run.
    pub fn noexec_temp(mut self) -> Self {
        self.noexec_temp = true;
        self
    }

    /// Runs this `sh` script, in the remote home, in place of whatever a client asks for.
    pub fn forced_command(mut self, script: &str) -> Self {
        self.forced_command = Some(script.to_owned());
        self
    }

    /// Accepts this password, and no key.
    pub fn password(mut self, password: &str) -> Self {
        self.login = Login::Password(password.to_owned());
        self
    }

    /// Wants the key, then this answer to `Verification code: `. Implies OpenSSH.
    pub fn one_time_code(mut self, code: &str) -> Self {
        self.login = Login::KeyThenCode(code.to_owned());
        self
    }

    /// Wants each `(prompt, answer)` by keyboard-interactive, and no key. Implies OpenSSH.
    pub fn questions<'a>(mut self, questions: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let owned = questions.into_iter().map(|(prompt, answer)| (prompt.into(), answer.into()));
        self.login = Login::Questions(owned.collect());
        self
    }

    /// Lets the remote account use `sudo`. See [`TestHost::sudo_uid`].
    pub fn sudo(mut self, sudo: Sudo) -> Self {
        self.sudo = Some(sudo);
        self
    }

    /// Leaves the host's key out of known_hosts.
    pub fn unknown_host_key(mut self) -> Self {
        self.unknown_host_key = true;
        self
    }

    /// Leaves [`TestHost::identity`] out of the ssh config, to offer it some other way.
    pub fn without_identity(mut self) -> Self {
        self.without_identity = true;
        self
    }

    /// Keeps OpenSSH's default key exchange, which benchmarks need and tests find slow.
    pub fn usual_key_exchange(mut self) -> Self {
        self.usual_key_exchange = true;
        self
    }

    /// Puts [`TestHost::relay`] in front of the server.
    pub fn relay(self) -> Self {
        self.delay(Duration::ZERO)
    }

    /// Puts [`TestHost::relay`] in front of the server, with this round trip.
    pub fn delay(mut self, round_trip: Duration) -> Self {
        self.relay = Some(round_trip);
        self
    }
}
