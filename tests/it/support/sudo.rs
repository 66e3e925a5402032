//! `sudo` on a test host.
//!
//! Root gets the real program, in a mount namespace whose sudoers and PAM rules are the test's.
//! Nobody else can be given that, so they get a script that asks as sudo does and raises no privilege.

use std::fs;

use super::account::{REMOTE, set_mode};
use super::builder::Sudo;
use super::mounts;
use super::process::program;
use super::remote::{Remote, write_script};

const STAND_IN: &str = r#"prompt="[sudo] password for $USER: " from=/dev/tty may_ask=yes
while getopts SnkEHp:u: flag; do
  case $flag in S) from=- ;; n) may_ask= ;; p) prompt=$OPTARG ;; \?) exit 1 ;; esac
done
shift $((OPTIND - 1))
refuse() { echo "sudo: $1" >&2; exit 1; }
tries=0 answer=
until [ -z "$password" ] || [ "$answer" = "$password" ]; do
  [ "$may_ask" ] || refuse 'a password is required'
  [ $tries = 3 ] && refuse '3 incorrect password attempts'
  [ $tries = 0 ] || echo 'Sorry, try again.' >&2
  tries=$((tries + 1))
  if [ $from = - ]; then
    printf %s "$prompt" >&2
    IFS= read -r answer || refuse 'no password was provided'
  else
    stty -echo 2>/dev/null <$from || refuse 'a terminal is required to read the password'
    printf %s "$prompt" >$from
    IFS= read -r answer <$from
    stty echo <$from
    echo >$from
  fi
done
SUDO_USER=$USER USER=root LOGNAME=root exec env -- "$@""#;

/// Sets sudo up, and gives the arguments of each `mount` that it needs.
pub(super) fn install(sudo: Sudo, remote: &Remote) -> Vec<String> {
    let (password, tag) = match sudo {
        Sudo::Password(password) => (shlex::try_quote(password).unwrap(), ""),
        Sudo::NoPassword => ("".into(), "NOPASSWD:"),
    };
    if !*mounts::POSSIBLE {
        write_script(&remote.bin.join("sudo"), &format!("password={password}\n{STAND_IN}"));
        return Vec::new();
    }

    write_script(&remote.bin.join("sudo"), &format!("exec {} \"$@\"", program("sudo").display()));
    let private = remote.folder.join("sudo");
    fs::create_dir(&private).unwrap();
    let (folder, uid) = (private.display(), REMOTE.uid);
    write_script(&private.join("check"), &format!("[ \"$(/usr/bin/tr -d '\\0')\" = {password} ]"));
    // pam_exec fails with an error that makes sudo give up, and pam_deny with one that asks again.
    let pam = format!(
        "auth [success=done default=ignore] pam_exec.so quiet expose_authtok {folder}/check\n\
         auth required pam_deny.so\n\
         account required pam_permit.so\nsession required pam_permit.so\n"
    );
    fs::write(private.join("pam"), pam).unwrap();
    // TMUX_TMPDIR is kept so that root's processes are still known to be this host's.
    let sudoers = format!(
        "Defaults !fqdn, !lecture, !syslog, !pam_setcred, use_pty, timestamp_timeout=0\n\
         Defaults timestampdir={folder}/times, env_keep+=TMUX_TMPDIR\n\
         #{uid} ALL=(ALL) {tag} ALL\n"
    );
    fs::write(private.join("sudoers"), sudoers).unwrap();
    set_mode(&private.join("sudoers"), 0o440);
    vec![format!("--bind {folder}/sudoers /etc/sudoers"), format!("--bind {folder}/pam /etc/pam.d/sudo")]
}
