//! Reading, writing, editing and finding files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::Value;
use towline::api::{Caller, Paths};

use crate::support::{Drive, Server, Shell, TestHost, eventually};

/// Makes a test of each function for each kind of host. Dropbear is the one that has no clerk.
macro_rules! on_every_host {
    ($($case:ident),* $(,)?) => {$(
        mod $case {
            #[test]
            fn gnu() {
                super::$case(&crate::files::with_clerk(crate::support::TestHost::start()));
            }

            #[test]
            fn busybox_without_sftp() {
                super::$case(&crate::files::with_clerk(crate::files::busybox_host()));
            }

            #[test]
            fn dropbear() {
                super::$case(&crate::files::dropbear_host());
            }
        }
    )*};
}
pub(crate) use on_every_host;

mod access;
mod clerk;
mod edit;
mod find;
mod read;
mod write;

/// The remote shells that stay on between file operations.
pub fn clerks(host: &TestHost) -> Vec<u32> {
    let is_clerk = |command: &str| command.starts_with("/bin/sh -c") && command.contains("_e(){");
    host.processes()
        .into_iter()
        .filter(|process| is_clerk(&process.command))
        .map(|process| process.pid)
        .collect()
}

pub fn with_clerk(host: TestHost) -> TestHost {
    eventually(|| !host.run(["read", "dev", "/"]).ok().is_empty() && clerks(&host).len() == 1);
    host
}

pub fn busybox_host() -> TestHost {
    TestHost::builder().busybox_tools().shell(Shell::Busybox).without_sftp().start()
}

pub fn dropbear_host() -> TestHost {
    TestHost::builder().server(Server::Dropbear).start()
}

pub fn awkward_names() -> Vec<&'static OsStr> {
    let names: [&[u8]; 8] = [
        b"a b",
        b"it's \"q\"",
        b"line\nbreak\n",
        b"-rf",
        b"caf\xe9",
        b"$(touch x)*?[a]",
        b"back\\slash!",
        b"~tilde",
    ];
    names.map(OsStr::from_bytes).into()
}

/// `towline VERB dev --json OPTIONS -- PATHS`, with `input` on stdin.
pub fn on_paths(host: &TestHost, verb: &str, options: &[&str], paths: &[&OsStr], input: &[u8]) -> Value {
    host.towline([verb, "dev", "--json"]).args(options).arg("--").args(paths).finish_with(input).json()
}

pub fn write(host: &TestHost, path: &str, content: impl AsRef<[u8]>) -> Value {
    on_paths(host, "write", &[], &[path.as_ref()], content.as_ref())
}

pub fn edit(host: &TestHost, path: &str, old: &str, new: &str) -> Value {
    host.json(["edit", "dev", path, "--old", old, "--new", new])
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

/// Our temporary files in `folder`.
pub fn leftovers(folder: impl AsRef<Path>) -> Vec<String> {
    let names =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned());
    names.filter(|name| name.starts_with(".towline-")).collect()
}

/// Bytes in which no block is like another.
pub fn noise(length: usize, seed: u64) -> Vec<u8> {
    let mut bytes: Vec<u8> = (0..=250).cycle().take(4096).collect::<Vec<u8>>().repeat(length / 4096 + 1);
    for (index, block) in bytes.chunks_mut(4096).enumerate() {
        block[..8].copy_from_slice(&(seed << 32 | index as u64).to_le_bytes());
    }
    bytes.truncate(length);
    bytes
}

/// Makes one request through the library, as the tools do.
pub fn call<O: towline::api::Op>(host: &TestHost, op: O) -> towline::api::Result<O::Reply> {
    // The command line starts the daemon, in the test's environment and not in this process's.
    host.run(["open", "dev"]).ok();
    let variables = host.variables().into_iter().chain([("HOME", host.local_home().into())]);
    let env = variables.map(|(name, value)| (name.into(), value.into_string().unwrap())).collect();
    let caller = Caller { cwd: host.local_home().into(), env, ..Caller::default() };
    let client = towline::Client::with(Paths::at(host.towline_home()).unwrap(), caller);
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(client.call(op))
}
