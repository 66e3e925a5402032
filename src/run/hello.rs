//! What a shell's hello says, and the launch that follows from it.

use super::script::LoginShell;
use crate::api::Launch;
use crate::hosts::Host;
use crate::link::Link;

const SHELLS: [&str; 14] = [
    "ash", "bash", "busybox", "csh", "dash", "fish", "ksh", "ksh93", "mksh", "oksh", "sh", "tcsh", "yash",
    "zsh",
];
/// What such command lines say to a script that they have not run.
const REJECTIONS: [&str; 8] = [
    "fatal: unrecognized command",
    "is not recognized as",
    "ParserError",
    "% Invalid input",
    "% Unrecognized command",
    "bad command name",
    "syntax error, expecting",
    ": restricted",
];

pub(super) struct Hello {
    /// The wrapper's process id.
    pub pid: Option<u32>,
    /// What a spare found of its start-up files: a letter for each, and the main one's length.
    pub files: String,
    pub first: Option<FirstHello>,
}

/// What only a link's first run reports.
pub(super) struct FirstHello {
    forced: bool,
    pub shell: LoginShell,
    pub hostname: String,
    /// The name of the wrapper's parent, where the host tells.
    parent: String,
}

impl Hello {
    pub fn parse(text: &str) -> Self {
        let fields: Vec<_> = text.splitn(7, ',').collect();
        let first = match fields[..] {
            [_, _, forced, handed_over, shell, hostname, parent] => Some(FirstHello {
                forced: !forced.is_empty(),
                shell: LoginShell { name: shell.into(), posix: handed_over.is_empty() },
                hostname: hostname.into(),
                parent: parent.into(),
            }),
            _ => None,
        };
        let pid = fields.first().and_then(|pid| pid.parse().ok()).filter(|pid| *pid > 1);
        Self { pid, files: fields.get(1).copied().unwrap_or_default().into(), first }
    }

    /// Whether a start-up file is newer than the shell.
    pub fn is_stale(&self) -> bool {
        self.files.contains('n')
    }
}

impl FirstHello {
    /// Why something may audit or filter commands. One that is sent on stdin would be invisible to it.
    pub fn watcher(&self, host: &Host, link: &Link) -> Option<&'static str> {
        let direct =
            self.parent.is_empty() || self.parent.contains("ssh") || self.parent.contains("dropbear");
        if self.forced {
            Some("a forced command wraps the shell")
        } else if host.launch == Launch::Warm {
            None
        } else if host.gateway || !link.server.is_ordinary() {
            Some("the server may be a gateway that audits commands")
        } else if !direct || !SHELLS.contains(&self.shell.name.as_str()) {
            Some("another program stands between the server and the shell")
        } else {
            None
        }
    }

    pub fn launch(&self, host: &Host, link: &Link) -> (Launch, &'static str) {
        match self.watcher(host, link) {
            Some(why) => (Launch::Plain, why),
            None if host.launch == Launch::Warm => (Launch::Warm, "the target asks for it"),
            None if link.server.is_fragile() => {
                (Launch::Plain, "this Dropbear can drop the link when channels open and close at once")
            }
            None => (Launch::Warm, "nothing wraps the shell"),
        }
    }
}

pub(super) fn is_rejection(said: &[u8]) -> bool {
    let said = String::from_utf8_lossy(said);
    REJECTIONS.iter().any(|text| said.contains(text))
}
