//! The one place that builds what a remote shell reads.
//!
//! Every run has the same shape. The login shell (the *wrapper*) forks a subshell, waits for it, and
//! prints the end markers. The subshell says hello, waits for one line on stdin, prints the start
//! markers and becomes the command. A spare has done all but the last two ahead of time, and gets
//! the command in its line. A plain launch has the command in the SSH request, and waits for a line
//! only if it is *gated*, as it must be to get variables or to find the start of its input.
//!
//! All of it is one line of text, in what bash, dash, zsh, ksh, mksh and busybox have in common.

use memchr::memmem;

use super::clerk::{Clerk, Errand, waiting_room};
use super::frame::Marker;
use super::spec::{Spec, Work};
use crate::api::Command;
use crate::api::text::{quote, quote_all, quote_path};

/// Sent before a line, for start-up files that read stdin.
pub(super) const PADDING: &[u8] = b"\n\n\n\n";

/// Names that only make sense inside a shell, or that a shell does just as well. Any other program,
/// `echo` and `printf` included, is the one on PATH, which takes its arguments literally.
const BUILTINS: &str = ". : [ alias bind builtin cd command compgen declare eval exec exit export false hash help jobs \
                        kill let print pwd read set setopt shopt source test times trap true type typeset ulimit \
                        umask unalias unset wait whence";

const THIS_SHELL: &str = "\"${BASH:-${_x:-$SHELL}}\"";

/// What we know of a host's shell.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// Unknown until a run has said hello.
    pub shell: Option<LoginShell>,
    /// The server leaves all its commands in one process group.
    pub shared_group: bool,
}

#[derive(Clone, Debug)]
pub struct LoginShell {
    pub name: String,
    pub posix: bool,
}

/// Text for a shell, put together from strings and bytes.
macro_rules! text {
    ($($part:expr),+ $(,)?) => { [$(AsRef::<[u8]>::as_ref(&$part)),+].concat() };
}

/// `$_b` reaches a builtin whatever the start-up files have redefined, `_m` is the marker, `_q`
/// marks and quits, `_g` marks the start, and `_a` is text that runs the arguments (as a function, its
/// errors would name no shell). Options such as `-x` would print secrets, and `-e` would lose the end marker.
fn prologue(marker: &Marker) -> String {
    format!(
        "\\set +aeuvx;\\unset -f command builtin 2>/dev/null;_b=${{BASH_VERSION+command}}${{ZSH_VERSION+builtin}};\
         _m={};_q(){{ $_b echo \"$_m$1\";$_b exit;}};\
         _g(){{ $_b unset _l;$_b echo \"${{_m}}S\"&&$_b echo \"${{_m}}s\">&2||$_b exit;}};\
         _a='$_b test -n \"$_b\"&&$_b typeset -f -- \"$1\">/dev/null 2>&1||$_b exec ${{ZSH_VERSION+command}} \"$@\";\"$@\"';",
        marker.expression()
    )
}

/// The wrapper around `inside`. It outlives signals to its group, and keeps its own "Killed" off
/// stderr. ksh93 forks a subshell only when made to, as by `ulimit`.
fn wrapper(marker: &Marker, dialect: &Dialect, inside: &[u8]) -> Vec<u8> {
    // On a terminal it has a session to itself, and a new group could not read.
    let own_group = if dialect.shared_group { "$_b test -t 0||${BASH_VERSION+$_b set -m};" } else { "" };
    let script = text![
        prologue(marker),
        own_group,
        "$_b trap : HUP INT QUIT TERM PIPE;$_b exec 9>&2 2>/dev/null||$_b exit;",
        "(case $KSH_VERSION in V*)ulimit -t unlimited;;esac;",
        inside,
        ");_s=$?;$_b echo \"${_m}e$_s\">&9;$_b echo \"${_m}E$_s\";$_b exec >&- 9>&-;$_b exit $_s",
    ];
    for_login_shell(dialect, &script)
}

/// Makes a POSIX script fit for a login shell that may be fish or csh.
fn for_login_shell(dialect: &Dialect, script: &[u8]) -> Vec<u8> {
    const HAND_OVER: &str = "exec /bin/sh -c '_w=\"_y=1;$1\";shift;command -v bash >/dev/null&&\
                             exec bash --norc -c \"$_w\";_x=/bin/sh;eval \"$_w\"' sh ";
    match &dialect.shell {
        Some(LoginShell { posix: true, .. }) => script.to_vec(),
        Some(_) => text![HAND_OVER, quote_for_any_shell(script)],
        // Only to a POSIX shell do these two strings differ.
        None => {
            let script = quote_for_any_shell(script);
            text![
                r#"test '\\' = "\\" && "#,
                HAND_OVER,
                script,
                "; unset -f eval 2>/dev/null || :; 'eval' ",
                script
            ]
        }
    }
}

/// An SSH request that runs a one-line POSIX script, whatever the login shell is.
pub fn for_any_login_shell(script: &[u8]) -> Vec<u8> {
    for_login_shell(&Dialect::default(), script)
}

/// One word that sh, fish and csh read alike. `text` has no newline.
fn quote_for_any_shell(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'\''];
    for &byte in text {
        match byte {
            b'\'' | b'\\' | b'!' => quoted.extend_from_slice(&[b'\'', b'\\', byte, b'\'']),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'\'');
    quoted
}

/// Rewrites newlines, all of which are inside single quotes, as a variable. Only dash has to fork to make one.
fn one_line(script: Vec<u8>) -> Vec<u8> {
    if !script.contains(&b'\n') {
        return script;
    }
    let joined = script.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&br#"'"$_n"'"#[..]);
    text![r"_n=$'\n';case $_n in ?);;*)_n=$($_b echo;$_b echo x);_n=${_n%x};;esac;", joined]
}

/// The wrapper's pid, and on a link's first run what `hello::Hello` reads.
fn hello(dialect: &Dialect, freshness: &str) -> String {
    let (read, facts) = match dialect.shell {
        Some(_) => ("", ""),
        None => (
            "_p= _h=;$_b read -r _p </proc/$PPID/comm;$_b read -r _h </proc/sys/kernel/hostname;",
            ",${SSH_ORIGINAL_COMMAND+F},$_y,${SHELL##*/},${_h:-${HOSTNAME:-$HOST}},$_p",
        ),
    };
    format!("{read}_h=\"${{_m}}H$$,{freshness}{facts}\";$_b echo \"$_h\"||$_b exit;")
}

/// Skips to our line. `read` takes a pipe a byte at a time, so what follows is the command's stdin.
fn await_line(marker: &Marker) -> String {
    format!(
        "while IFS= LC_ALL=C $_b read -r _l||_q N;do case $_l in \": {};\"*)$_b break;;esac;done;",
        &marker.secret()[..6]
    )
}

fn line(marker: &Marker, script: Vec<u8>) -> Vec<u8> {
    text![": ", marker.secret()[..6], ";", one_line(script), "\n"]
}

/// The files that a shell reads for `ssh host command`, the account's main one first.
fn startup_files(dialect: &Dialect) -> &'static str {
    match dialect.shell.as_ref().map(|shell| shell.name.as_str()) {
        Some("bash") => "~/.bashrc /etc/bash.bashrc /etc/bashrc",
        Some("zsh") => "\"${ZDOTDIR:-$HOME}/.zshenv\" /etc/zshenv /etc/zsh/zshenv",
        Some("fish") => "~/.config/fish/config.fish ~/.config/fish/conf.d /etc/fish/config.fish",
        Some("tcsh" | "csh") => "~/.tcshrc ~/.cshrc /etc/csh.cshrc",
        _ => "",
    }
}

/// Notes in `$_u` a letter for each start-up file: missing (`x`), or older (`o`) or newer (`n`) than what is
/// open as descriptor `since`. A restored backup is older too, so the main file's text follows the
/// letters, where the shell can read it whole without a fork.
fn note_startup_files(dialect: &Dialect, since: u8) -> String {
    let files = startup_files(dialect);
    let read = files.split_once(' ').map_or_default(|(main, _)| {
        format!(
            "$_b test -f {main} -a -r {main}&&\
             case $_b in c*)IFS= $_b read -rd '' _k <{main};;b*)_k=$(<{main});;esac;"
        )
    });
    format!(
        "_f(){{ _t= _k=;for _p in {files} ~/.ssh/environment;do if $_b test ! -e \"$_p\";then _t=x$_t;\
         elif $_b test /dev/fd/{since} -nt \"$_p\";then _t=o$_t;else _t=n$_t;fi;done;{read}}};_f;_u=$_t$_k;"
    )
}

/// Declines if any of that has changed.
const STILL_FRESH: &str = "_f;$_b test \"$_t$_k\" = \"$_u\"||_q D;";

/// The request for a shell that waits for a command. The server made its stderr pipe before the shell
/// started. Descriptor 8 is open exactly until it takes the line up, which `stop::recall` relies on.
pub(super) fn spare(marker: &Marker, dialect: &Dialect) -> Vec<u8> {
    let inside = text![
        note_startup_files(dialect, 9),
        "$_b exec 8</;",
        hello(dialect, "$_t${#_k}"),
        await_line(marker),
        STILL_FRESH,
        "_k= _u=;$_b exec 2>&9 9>&- 8<&-;$_b eval \"$_l\"",
    ];
    wrapper(marker, dialect, &inside)
}

/// The line that turns a spare into a clerk. `_e` ends an errand, and waits with `$1` open as descriptor 8.
/// Writing changes a pipe's time, so a clerk goes by its folder in `/proc`.
pub(super) fn clerk(marker: &Marker, dialect: &Dialect) -> Vec<u8> {
    let script = text![
        prologue(marker),
        "test -d /proc/$$&&exec 7</proc/$$;",
        note_startup_files(dialect, 7),
        "_e(){ _s=$?;exec 8<$1;echo \"${_m}e$_s\">&2;echo \"${_m}E$_s\";};while :;do ",
        await_line(marker),
        STILL_FRESH,
        "exec 8<&-;eval \"$_l\";done",
    ];
    line(marker, text!["$_b exec /bin/sh -c ", quote(&script), " sh"])
}

/// Whether the command gets a second shell, which reads start-up files of its own. A script that
/// asks for `$$` needs one, since in a subshell that would name the wrapper.
pub(super) fn rereads_startup_files(spec: &Spec) -> bool {
    spec.login || !spec.sudo && spec.enclosure.is_none() && asks_pid(&spec.work)
}

fn asks_pid(work: &Work) -> bool {
    let Work::User(Command::Script(script)) = work else { return false };
    [&b"$$"[..], b"${$}"].iter().any(|form| memmem::find(script, form).is_some())
}

/// The lines of one of our scripts, without comments and indentation.
pub fn code_lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

/// The same as one text.
pub fn compact(script: &str) -> String {
    code_lines(script).collect::<Vec<_>>().join("\n")
}

/// The scripts of one run on one channel.
pub(super) struct Scripts<'a> {
    pub spec: &'a Spec,
    pub marker: &'a Marker,
    pub dialect: &'a Dialect,
}

impl Scripts<'_> {
    /// The line for a spare.
    pub fn warm_line(&self) -> Vec<u8> {
        line(self.marker, self.body(&self.outer_exports()))
    }

    /// The line for a clerk. After a failure it could not tell what is left of the input from its next
    /// line, so it then exits, and the wrapper gives the status.
    pub fn errand_line(&self, errand: &Errand, clerk: &mut Clerk, has_input: bool) -> Vec<u8> {
        let script = text![
            clerk.teach(errand.library),
            "(",
            self.enter_folder(),
            "_g;",
            errand.call,
            if has_input { ")||exit;_e " } else { ")</dev/null;_e " },
            waiting_room(clerk.errands + 1),
        ];
        line(self.marker, script)
    }

    /// The request of a plain launch, and the line that lets it go.
    pub fn plain(&self, gated: bool) -> (Vec<u8>, Vec<u8>) {
        let (gate, exports) = match gated {
            true => (await_line(self.marker), "$_b eval \"$_l\";"),
            false => (String::new(), ""),
        };
        let inside = text![
            hello(self.dialect, ""),
            gate,
            "$_b exec 2>&9 9>&-;",
            one_line(self.body(exports.as_bytes()))
        ];
        (wrapper(self.marker, self.dialect, &inside), text![PADDING, line(self.marker, self.outer_exports())])
    }

    /// The line for the shell under sudo, which would drop variables and log arguments.
    pub fn sudo_line(&self) -> Vec<u8> {
        text![PADDING, line(self.marker, self.exports(|name, _| name.into()))]
    }

    fn exports(&self, rename: impl Fn(&str, usize) -> String) -> Vec<u8> {
        let each = self.spec.env.iter().enumerate().map(|(index, (name, value))| {
            text!["$_b export ", rename(name, index), "=", quote(value), "||$_b exit;"]
        });
        each.collect::<Vec<_>>().concat()
    }

    /// Values for a second shell travel under other names, so that its start-up files do not override them.
    fn outer_exports(&self) -> Vec<u8> {
        match (self.spec.sudo, rereads_startup_files(self.spec)) {
            (true, _) => Vec::new(),
            (false, true) => self.exports(|_, index| format!("_TL{index}")),
            (false, false) => self.exports(|name, _| name.into()),
        }
    }

    /// Everything after the line has been read.
    fn body(&self, exports: &[u8]) -> Vec<u8> {
        let spec = self.spec;
        if spec.sudo {
            let login = if spec.login { " -l" } else { "" };
            return text![
                "$_b exec sudo -S -p \"${_m}P\"'\n' -- ",
                THIS_SHELL,
                login,
                " -c ",
                quote(&self.under_sudo()),
                " sh \"$HOME\""
            ];
        }
        if !rereads_startup_files(spec) {
            return text![self.enter_folder(), exports, self.start()];
        }
        let restore = spec.env.iter().enumerate().map(|(index, (name, _))| {
            format!("$_b export {name}=\"$_TL{index}\"||$_b exit;$_b unset _TL{index};")
        });
        let inner = text![
            prologue(self.marker),
            one_line(text![self.enter_folder(), restore.collect::<String>(), self.start()])
        ];
        if !spec.login {
            return text![exports, "SHLVL=0 $_b exec ", THIS_SHELL, " -c ", quote(&inner)];
        }
        // csh takes -l only as its sole argument.
        text![
            exports,
            "_w=",
            quote(&for_login_shell(self.dialect, &inner)),
            ";case $SHELL in *csh)$_b exec \"$SHELL\" -c \"test -r ~/.login&&source ~/.login;$_w\";;esac;",
            "$_b exec \"$SHELL\" -l -c \"$_w\"",
        ]
    }

    /// `$1` is the login user's home, which `~` means in a folder and to our own scripts.
    fn under_sudo(&self) -> Vec<u8> {
        let variables = match self.spec.env.is_empty() {
            true => String::new(),
            false => format!("$_b echo \"${{_m}}R\";{}$_b eval \"$_l\";", await_line(self.marker)),
        };
        let roots_home = if matches!(self.spec.work, Work::User(_)) { "HOME=$_h;" } else { "" };
        let rest =
            text!["_h=$HOME HOME=$1;$_b shift;", self.enter_folder(), roots_home, variables, self.start()];
        text![prologue(self.marker), one_line(rest)]
    }

    fn enter_folder(&self) -> Vec<u8> {
        let each =
            self.spec.cwd.iter().map(|folder| text!["$_b cd ", quote_path(folder), " </dev/null||_q C;"]);
        each.collect::<Vec<_>>().concat()
    }

    fn start(&self) -> Vec<u8> {
        // A terminal that carried variables began raw.
        let modes = if self.spec.tty.is_some() && !self.spec.env.is_empty() { "/bin/stty sane;" } else { "" };
        let command = match &self.spec.work {
            Work::User(Command::Script(script))
                if self.spec.enclosure.is_some() && asks_pid(&self.spec.work) =>
            {
                text!["$_b exec ", THIS_SHELL, " ${BASH:+--norc} -c ", quote(&text![" ", script])]
            }
            Work::User(Command::Script(script)) => text!["$_b eval ", quote(&text![" ", script])],
            Work::User(Command::Argv(words)) => {
                let program = words.first().map_or_default(|program| program.lossy());
                let builtin =
                    program.starts_with('-') || BUILTINS.split(' ').any(|builtin| builtin == program);
                // mksh's `exec` prefers its own echo, which reads backslashes.
                let by = if program == "echo" { "${KSH_VERSION+env} " } else { "" };
                text![
                    "$_b set -- ",
                    by,
                    quote_all(words),
                    if builtin { ";\"$@\"" } else { ";$_b eval \"$_a\"" }
                ]
            }
            Work::Helper { script, args } => {
                text!["$_b exec /bin/sh -c ", quote(script), " sh ", quote_all(args)]
            }
            Work::Errand(errand) => text!["$_b exec /bin/sh -c ", quote(&errand.whole()), " sh"],
        };
        match &self.spec.enclosure {
            Some(enclosure) => text!["_g;", enclosure.before, command, enclosure.after],
            None => text![modes, "_g;", command],
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn word() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![1..=255_u8, prop::sample::select(&b"'\"\\!$`\n *~={};#%"[..])];
        prop::collection::vec(byte, 0..12)
    }

    proptest! {
        #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() })]

        #[test]
        fn arguments_arrive_exactly_under_every_login_shell(words in prop::collection::vec(word(), 1..6)) {
            let argv = [b"printf".to_vec(), b"<%s>".to_vec()].into_iter().chain(words.clone());
            let (spec, marker) = (Spec::new(Work::User(Command::argv(argv))), Marker::random());
            let (request, _) = Scripts { spec: &spec, marker: &marker, dialect: &Dialect::default() }.plain(false);
            let printed: Vec<_> = words.iter().map(|word| text!["<", word, ">"]).collect();
            let expected = text![marker.text(), "S\n", printed.concat(), marker.text(), "E0\n"];
            let home = tempfile::tempdir().unwrap();
            for shell in ["bash", "dash", "zsh", "fish --no-config", "tcsh"] {
                let mut parts = shell.split(' ');
                let mut command = std::process::Command::new(parts.next().unwrap());
                command.args(parts).arg("-c").arg(OsStr::from_bytes(&request)).env("HOME", home.path());
                let output = command.output().unwrap();
                prop_assert!(output.stdout.ends_with(&expected), "{shell}: {}", output.stdout.escape_ascii());
            }
        }
    }
}
