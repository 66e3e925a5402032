//! The one place that reads what ssh says.
//!
//! A master's own log comes apart from its stderr, where a server's banner and a proxy's output go.
//! Only the log decides anything; the rest is quoted.

use std::io;

use memchr::memmem;

use crate::api::prompts::PromptKind;
use crate::api::text::excerpt;
use crate::api::{Code, Error};

pub(super) fn no_ssh(message: impl Into<String>) -> Error {
    Error::new(Code::NoSsh, message).hint("install the OpenSSH client, 8.4 or later, and put it on PATH")
}

pub fn cannot_run_ssh(cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound => no_ssh("there is no `ssh` on PATH"),
        _ => no_ssh(format!("cannot run ssh: {cause}")),
    }
}

/// The server's version string, from a line of the log.
pub(super) fn server_version(line: &str) -> Option<&str> {
    Some(line.split_once(", remote software version ")?.1.trim())
}

/// The major and minor release in what `ssh -V` prints.
pub(super) fn openssh_release(version: &str) -> Option<(u32, u32)> {
    let mut numbers = version.strip_prefix("OpenSSH_")?.split(|c: char| !c.is_ascii_digit());
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

/// Whether a line of the log is there only because we asked for progress.
pub(super) fn is_debug(line: &str) -> bool {
    line.starts_with("debug")
}

/// Whether the server stayed quiet for longer than the keepalives allow.
pub(super) fn timed_out(log: &str) -> bool {
    log.contains("timed out")
}

/// Whether ssh could not look the host's name up.
pub(super) fn unresolved(log: &str) -> bool {
    log.starts_with("ssh: Could not resolve hostname")
}

/// Why a master ended before it had logged in to `name`.
pub(super) fn login_failure(name: &str, log: &str, stderr: &[u8]) -> Error {
    let last = excerpt(log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default().as_bytes());
    if log.contains("HOST IDENTIFICATION HAS CHANGED") || log.contains("REVOKED HOST KEY") {
        let offending = log.lines().find(|line| line.starts_with("Offending")).unwrap_or_default();
        return Error::new(
            Code::HostKeyChanged,
            format!("the host key of {name} has changed. {}", offending.trim()),
        )
        .hint(
            "someone may be in between; if the change is expected, remove the old key with `ssh-keygen -R`",
        );
    }
    if log.contains("Host key verification failed") {
        return Error::new(Code::HostKeyUnknown, format!("the host key of {name} is not known"))
            .hint("check its fingerprint and add it to known_hosts");
    }
    if log.contains("Permission denied (") || log.contains("Too many authentication failures") {
        return Error::new(Code::AuthFailed, format!("{name} refused the login: {last}"))
            .hint("check the user name, and the key (`ssh-add -l`) or the credential");
    }
    if log.contains("bad configuration options") || log.contains("Bad owner or permissions") {
        return Error::new(Code::BadConfig, excerpt(log.as_bytes())).hint("correct the ssh config");
    }
    // With a proxy, ssh knows only that the pipe closed; the proxy said why.
    let proxied = last.is_empty() || log.contains("UNKNOWN port 65535");
    let cause = if proxied && !stderr.trim_ascii().is_empty() { excerpt(stderr) } else { last };
    Error::new(Code::Unreachable, format!("cannot reach {name}: {}", cause.trim_start_matches("ssh: ")))
        .hint("check the address, the port and the network; `towline doctor` looks further")
}

/// Whether what a channel printed before it closed says that the server runs no commands.
pub fn exec_was_refused(said: &[u8]) -> bool {
    [&b"exec request failed on channel"[..], b"No PTY requested."]
        .iter()
        .any(|text| memmem::find(said, text).is_some())
}

/// What an askpass program is being asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Question {
    pub kind: PromptKind,
    /// A known host's key differs from the one recorded for its address.
    pub key_conflict: bool,
}

/// `style` is `SSH_ASKPASS_PROMPT`.
pub fn classify_prompt(style: Option<&str>, text: &str) -> Question {
    let lower = text.to_lowercase();
    // ssh puts `(user@host)` before text that the server wrote, so a server cannot pass for ssh.
    let from_server = text.starts_with('(');
    let wording =
        lower.split_once(") ").filter(|_| from_server).map_or(lower.as_str(), |(_, wording)| wording).trim();
    let asks_password = wording.ends_with("'s password:")
        || ["password:", "密码:", "密码：", "enter password:", "ldap password:"].contains(&wording)
        || wording.starts_with("password for ");
    let kind = match style {
        Some("none") => PromptKind::Notice,
        Some("confirm") => PromptKind::Confirm,
        _ if !from_server && lower.contains("(yes/no") => PromptKind::HostKey,
        _ if !from_server && lower.starts_with("enter p") && !asks_password => PromptKind::Passphrase,
        _ if asks_password => PromptKind::Password,
        _ => PromptKind::Challenge,
    };
    Question { kind, key_conflict: kind == PromptKind::HostKey && lower.contains("differs from the key for") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_password_prompt_is_one() {
        for (text, kind) in [
            ("me@dev's password: ", PromptKind::Password),
            ("(me@dev) Password: ", PromptKind::Password),
            ("(me@dev) New password: ", PromptKind::Challenge),
            ("(me@dev) One-time password (OATH) for `me': ", PromptKind::Challenge),
            ("(me@dev) Enter passphrase for key '/k': ", PromptKind::Challenge),
            ("(me@dev) Continue (yes/no)? ", PromptKind::Challenge),
            ("Enter passphrase for key '/k': ", PromptKind::Passphrase),
            ("Enter PIN for ED25519-SK key /k: ", PromptKind::Passphrase),
            ("The authenticity of host…\nAre you sure (yes/no/[fingerprint])? ", PromptKind::HostKey),
        ] {
            assert_eq!(classify_prompt(None, text).kind, kind, "{text}");
        }
    }

    #[test]
    fn a_banner_decides_nothing() {
        let error = login_failure(
            "dev",
            "Connection closed by 127.0.0.1 port 22\n",
            b"Permission denied (publickey).",
        );
        assert_eq!(error.code, Code::Unreachable);
    }
}
