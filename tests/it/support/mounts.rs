//! Mounts that only one host's server and sessions see. They need root, and the right to make a mount namespace.

use std::ffi::OsString;
use std::process::Command;
use std::sync::LazyLock;

use super::account::{REMOTE, is_root, set_mode};
use super::process::program;
use super::remote::Remote;

pub(super) static POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
    let can_mount = || Command::new("unshare").args(["--mount", "true"]).output();
    is_root() && can_mount().is_ok_and(|output| output.status.success())
});

/// The arguments of each `mount` that keeps programs in the temp folder from running. Where nothing can be
/// mounted, the folder is closed altogether.
pub(super) fn noexec_temp(remote: &Remote) -> Vec<String> {
    let temp = remote.folder.join("tmp");
    if !*POSSIBLE {
        set_mode(&temp, 0);
        return Vec::new();
    }
    vec![format!("--bind -o noexec {0} {0}", temp.display())]
}

/// The words to put before the server's command line, if there are `mounts`. They also switch to the remote account.
pub(super) fn enter(mounts: &[String]) -> Vec<OsString> {
    if mounts.is_empty() {
        return Vec::new();
    }
    let (mounts, uid, gid) = (mounts.join(" && mount -n "), REMOTE.uid, REMOTE.gid);
    let enter =
        format!("mount -n {mounts} && exec setpriv --reuid {uid} --regid {gid} --clear-groups \"$@\"");
    vec![
        program("unshare").into(),
        "--mount".into(),
        "/bin/sh".into(),
        "-c".into(),
        enter.into(),
        "sh".into(),
    ]
}
