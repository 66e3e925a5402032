//! Verbs about shells.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use super::exec::duration;
use super::{Context, out, terminal};
use crate::api::shells::{
    AttachShell, KillShell, ListShells, OpenShell, OpenedShell, ShellEnd, ShellId, ShellInfo, ShellKind,
    ShellRead, ShellRun, ShellScreen, ShellSend,
};
use crate::api::{Error, Result};
use crate::client::Update;

/// Ctrl-], as a terminal sends it: plainly, and in the two forms that editors may switch it to.
const DETACH: [&[u8]; 3] = [b"\x1d", b"\x1b[27;5;93~", b"\x1b[93;5u"];
const USUAL_NAME: &str = "main";

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Verb {
    /// Work in a terminal that keeps its state: attach to it, or drive it
    #[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
    Shell {
        #[command(subcommand)]
        action: Option<Action>,
        /// Attach to a shell on this target, which is opened if need be. Ctrl-] detaches
        #[arg(required = true)]
        target: Option<String>,
        /// The shell's name [default: main]
        #[arg(long)]
        name: Option<String>,
        #[command(flatten)]
        home: Home,
    },
}

#[derive(clap::Args)]
pub struct Home {
    /// Open it on an SSH terminal: that needs nothing on the host, and ends with the link
    #[arg(long)]
    no_tmux: bool,
}

impl Home {
    fn kind(&self) -> ShellKind {
        if self.no_tmux { ShellKind::Pty } else { ShellKind::Tmux }
    }
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// Open a shell without attaching, or find the one of that name
    Open {
        /// With TARGET alone, a free name is picked
        #[arg(value_name = "TARGET/NAME")]
        shell: String,
        #[command(flatten)]
        home: Home,
    },
    /// Run a script in a shell, and print its output
    Run {
        #[arg(value_name = "TARGET/NAME")]
        shell: String,
        #[arg(allow_hyphen_values = true)]
        script: OsString,
        /// Interrupt it after this long, like 30s or 10m; the shell stays
        #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
        timeout: Option<Duration>,
    },
    /// Type text, Enter and then keys into a shell, and print its screen
    Send {
        #[arg(value_name = "TARGET/NAME")]
        shell: String,
        /// Typed exactly as given
        #[arg(allow_hyphen_values = true)]
        text: Option<OsString>,
        /// Leave out the Enter after the text
        #[arg(long)]
        no_enter: bool,
        /// A key by name, like C-c, Escape, Up or F5
        #[arg(long = "key", value_name = "KEY", allow_hyphen_values = true)]
        keys: Vec<String>,
        /// Wait until this is printed, rather than until the screen settles
        #[arg(long = "for", value_name = "REGEX", allow_hyphen_values = true)]
        wait_for: Option<String>,
        /// Wait no longer than this [default: 30s with --for, else 2s]
        #[arg(long, value_name = "D", value_parser = duration, allow_hyphen_values = true)]
        timeout: Option<Duration>,
    },
    /// Print a shell's screen
    Read {
        #[arg(value_name = "TARGET/NAME")]
        shell: String,
        /// The last N lines, reaching into the scrollback
        #[arg(long, value_name = "N")]
        lines: Option<usize>,
    },
    /// End a shell and what runs in it
    Kill {
        #[arg(value_name = "TARGET/NAME")]
        shell: String,
    },
    /// List shells; with a target, also those that its tmux has kept
    List { target: Option<String> },
}

pub async fn run(Verb::Shell { action, target, name, home }: Verb, context: &Context) -> Result<u8> {
    let Some(action) = action else {
        let target = target.unwrap_or_default();
        let shell = match name {
            None if names_a_shell(&target) => target.parse()?,
            name => ShellId::new(target, name.unwrap_or(USUAL_NAME.into()))?,
        };
        return attach(shell, home.kind(), context).await;
    };
    match action {
        Action::Open { shell, home } => {
            let (target, name) = match names_a_shell(&shell) {
                true => shell.parse().map(|ShellId { target, name }| (target, Some(name)))?,
                false => (shell, None),
            };
            context.show(&context.call(OpenShell { target, name, kind: home.kind() }).await?, show_opened)
        }
        Action::Run { shell, script, timeout } => {
            let shell: ShellId = shell.parse()?;
            let call =
                context.client.start(ShellRun { shell: shell.clone(), script: script.into(), timeout }).await;
            Ok(context.show_run(call, &shell.target).await.outcome.exit_status())
        }
        Action::Send { shell, text, no_enter, keys, wait_for, timeout } => {
            let enter = !no_enter && (text.is_some() || keys.is_empty() && wait_for.is_none());
            let text = text.unwrap_or_default().into();
            let screen = context
                .call(ShellSend { shell: shell.parse()?, text, enter, keys, wait_for, wait: timeout })
                .await?;
            context.show(&screen, show_screen)?;
            if screen.matched == Some(false) && !context.json {
                out::note("towline: the pattern did not appear");
            }
            Ok(if screen.matched == Some(false) { 124 } else { 0 })
        }
        Action::Read { shell, lines } => {
            context.show(&context.call(ShellRead { shell: shell.parse()?, lines }).await?, show_screen)
        }
        Action::Kill { shell } => {
            let killed = context.call(KillShell { shell: shell.parse()? }).await?;
            context.show(&killed, |killed| out::line(format_args!("ended {}", killed.id)))
        }
        Action::List { target } => {
            let shells = context.call(ListShells { target }).await?;
            context.show(&serde_json::json!({ "shells": shells }), |_| show_list(&shells))
        }
    }
}

/// A pasted ssh command may end in a path, which is no shell's name.
fn names_a_shell(text: &str) -> bool {
    text.rsplit_once('/').is_some_and(|(_, name)| !(text.contains(' ') && name.contains([' ', '@'])))
}

fn show_opened(OpenedShell { shell, created, motd }: &OpenedShell) {
    if !motd.is_empty() {
        out::note(motd);
    }
    let place = shell.hostname.as_ref().map_or_default(|name| format!(" on {name}"));
    out::line(format_args!(
        "{} {} ({}{place})",
        if *created { "opened" } else { "found" },
        shell.id,
        shell.kind
    ));
}

fn show_screen(screen: &ShellScreen) {
    out::line(&screen.screen);
}

fn show_list(shells: &[ShellInfo]) {
    if shells.is_empty() {
        return out::note("no shells; `towline shell list TARGET` also asks that host's tmux");
    }
    let row = |shell: &ShellInfo| {
        let (owner, cwd) = (shell.owner.clone().unwrap_or("-".into()), shell.cwd.clone().unwrap_or_default());
        vec![shell.id.to_string(), shell.kind.to_string(), shell.status.to_string(), owner, cwd]
    };
    let heading = ["SHELL", "KIND", "STATUS", "OWNER", "FOLDER"].map(String::from).to_vec();
    out::table(&[heading].into_iter().chain(shells.iter().map(row)).collect::<Vec<_>>());
}

async fn attach(shell: ShellId, kind: ShellKind, context: &Context) -> Result<u8> {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() || context.json {
        return Err(Error::invalid(format!("attaching to {shell} needs a terminal")).hint(format!(
            "without one, use `towline shell open {shell}`, then `shell run`, `send` and `read`"
        )));
    }
    let request = AttachShell { shell, kind, size: terminal::size().unwrap_or_default() };
    let mut call = context.client.start_with(request, UntilDetach::default()).await?;
    let _interruptible = terminal::Interruptible::new(call.socket());
    let (mut resizes, mut attached) = (terminal::Resizes::default(), None);
    let end = loop {
        tokio::select! {
            update = context.next(&mut call) => match update {
                Update::Item(ShellInfo { id, .. }) => {
                    out::note(format_args!("towline: attached to {id}; Ctrl-] detaches"));
                    attached = Some((id, terminal::Raw::enter()));
                }
                Update::Output(stream, bytes) => out::write(stream, &bytes),
                Update::Prompt(_) => {}
                Update::Done(end) => break end,
            },
            size = resizes.next() => call.resize(size),
        }
    };
    let id = attached.map_or_default(|(id, _raw)| id.to_string());
    match end? {
        ShellEnd::Detached => {
            out::note(format_args!("towline: detached from {id}; `towline shell {id}` returns to it"));
            Ok(0)
        }
        ShellEnd::Ended(status) => {
            out::note(format_args!("towline: {id} has ended"));
            Ok(status.unwrap_or(1))
        }
    }
}

/// The keyboard, up to the detach key.
#[derive(Default)]
struct UntilDetach {
    stdin: terminal::Stdin,
    detached: bool,
}

impl Read for UntilDetach {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.detached {
            return Ok(0);
        }
        let length = self.stdin.read(buffer)?;
        let key = DETACH.iter().filter_map(|key| memchr::memmem::find(&buffer[..length], key)).min();
        self.detached = key.is_some();
        Ok(key.unwrap_or(length))
    }
}
