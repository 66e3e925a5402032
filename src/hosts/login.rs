//! Reads `[user@]host[:port]` and pasted ssh commands.
//!
//! The text may come from a model, so it is taken apart and never passed on: what comes out cannot be
//! read as an option by ssh, nor as syntax by the shell that runs a ProxyCommand. A refusal does not
//! repeat the text, which may hold a password.

use std::ffi::OsString;
use std::fmt;
use std::net::Ipv6Addr;
use std::path::Path;

use crate::api::{Error, Result, text};

const LONGEST: usize = 4096;
const FORMS: &str = "write a saved name, an ssh alias, [user@]host[:port] or an ssh command";

/// What ssh is told about a destination. Its config supplies the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Login {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub identity: Option<String>,
    pub jump: Option<String>,
}

impl Login {
    /// A name that comes from the person's own ssh config.
    pub fn alias(name: &str) -> Self {
        Self { host: name.into(), ..Self::default() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() || text.len() > LONGEST || text.starts_with('-') {
            return Err(Error::invalid("a target cannot be empty, very long, or begin with `-`").hint(FORMS));
        }
        if !text.contains(char::is_whitespace) {
            return Self::destination(text);
        }
        // Web pages hand out no-break spaces.
        let words = shlex::split(&text.replace('\u{a0}', " "))
            .ok_or_else(|| Error::invalid("the ssh command has an unclosed quote").hint(FORMS))?;
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        match words.as_slice() {
            ["$", "ssh", rest @ ..] | ["ssh", rest @ ..] | rest => Self::command(rest),
        }
    }

    fn command(words: &[&str]) -> Result<Self> {
        let mut login = Self::default();
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            let Some(option) = word.strip_prefix('-') else {
                if !login.host.is_empty() {
                    return Err(Error::invalid("a target is one destination, with nothing after it")
                        .hint("leave out the remote command, and give it to exec"));
                }
                // As in ssh, what is said first holds.
                let Self { host, user, port, .. } = Self::destination(word)?;
                login = Self { host, user: login.user.or(user), port: login.port.or(port), ..login };
                continue;
            };
            let mut letters = option.chars();
            let Some(letter @ ('p' | 'l' | 'i' | 'J')) = letters.next() else {
                let letter = option.chars().next().unwrap_or(' ').escape_default();
                return Err(Error::invalid(format!("a target cannot use ssh's option -{letter}")).hint(
                    "only -p, -l, -i and -J are read; put anything else under an alias in your ssh config",
                ));
            };
            let value = Some(letters.as_str()).filter(|joined| !joined.is_empty()).or_else(|| words.next());
            let value =
                value.ok_or_else(|| Error::invalid(format!("-{letter} needs a value")).hint(FORMS))?;
            match letter {
                'p' => login.port = login.port.or(Some(port(value)?)),
                'l' => login.user = login.user.or(Some(user(value)?)),
                'i' if login.identity.is_none() => login.identity = Some(identity(value)?),
                'J' if login.jump.is_none() => login.jump = Some(jump(value)?),
                _ => return Err(Error::invalid(format!("-{letter} is given twice")).hint("keep one")),
            }
        }
        match login.host.is_empty() {
            true => Err(Error::invalid("the ssh command names no host").hint(FORMS)),
            false => Ok(login),
        }
    }

    /// `[ssh://][user@]host[:port]`. A gateway's login name may itself hold `@`, so the last one counts.
    pub fn destination(text: &str) -> Result<Self> {
        let text = text.strip_prefix("ssh://").map_or(text, |rest| rest.trim_end_matches('/'));
        let (name, place) = text.rsplit_once('@').map_or((None, text), |(name, place)| (Some(name), place));
        if let Some(name) = name {
            // Only a gateway's last field, the asset, can be an IPv6 address.
            let checked = name.rsplit_once(['#', '@']).filter(|_| is_gateway(name)).map_or(name, |it| it.0);
            if checked.contains(':') {
                return Err(Error::invalid("a target cannot hold a password")
                    .hint("save it with --credential env:NAME; a login name with a colon goes after -l"));
            }
        }
        let bracketed = place.strip_prefix('[').and_then(|rest| rest.split_once(']'));
        let (place, number) = match (bracketed, place.split_once(':')) {
            (Some((address, "")), _) => (address, None),
            (Some((address, rest)), _) => (address, Some(rest.strip_prefix(':').unwrap_or(""))),
            (None, Some((name, number))) if !number.contains(':') => (name, Some(number)),
            _ => (place, None),
        };
        Ok(Self {
            host: host(place)?,
            user: name.map(user).transpose()?,
            port: number.map(port).transpose()?,
            ..Self::default()
        })
    }

    /// Whether it is a name and nothing else.
    pub fn is_bare(&self) -> bool {
        self.user.is_none() && self.port.is_none() && self.identity.is_none() && self.jump.is_none()
    }

    /// `base`, with whatever this says apart from its host.
    pub fn over(self, base: Self) -> Self {
        Self {
            host: base.host,
            user: self.user.or(base.user),
            port: self.port.or(base.port),
            identity: self.identity.or(base.identity),
            jump: self.jump.or(base.jump),
        }
    }

    /// Takes a relative key file from `folder`.
    pub fn anchored(mut self, folder: &Path) -> Self {
        self.identity = self.identity.map(|file| anchor(file, folder));
        self
    }

    pub fn ssh_args(&self, config: Option<&Path>) -> Vec<OsString> {
        let options = [
            ("-F", config.map(OsString::from)),
            ("-p", self.port.map(|port| port.to_string().into())),
            ("-l", self.user.as_ref().map(OsString::from)),
            ("-i", self.identity.as_ref().map(OsString::from)),
            ("-J", self.jump.as_ref().map(OsString::from)),
        ];
        let options = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?])).flatten();
        options.chain(["--".into(), self.host.as_str().into()]).collect()
    }
}

/// The shortest text that reads back as the same login.
impl fmt::Display for Login {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (apart, joined) = match self.user.as_deref() {
            Some(user) if user.contains(':') => (Some(user), None),
            user => (None, user),
        };
        let address = address(joined, &self.host, self.port);
        let options = [("-l", apart), ("-i", self.identity.as_deref()), ("-J", self.jump.as_deref())];
        let options: Vec<_> = options.iter().filter_map(|(flag, value)| Some([*flag, (*value)?])).collect();
        if options.is_empty() {
            return f.write_str(&address);
        }
        let words = options.into_iter().flatten().chain([address.as_str()]);
        write!(f, "ssh {}", String::from_utf8_lossy(&text::quote_all(words)))
    }
}

/// `[user@]host[:port]`.
pub fn address(user: Option<&str>, host: &str, port: Option<u16>) -> String {
    let user = user.map_or_default(|user| format!("{user}@"));
    let port = port.map_or_default(|port| format!(":{port}"));
    if host.contains(':') { format!("{user}[{host}]{port}") } else { format!("{user}{host}{port}") }
}

/// `file`, taken from `folder` unless it is absolute or begins with `~`, which ssh expands.
pub(super) fn anchor(file: String, folder: &Path) -> String {
    if file.starts_with('~') { file } else { folder.join(file).to_string_lossy().into_owned() }
}

/// Whether a login name is one of JumpServer's connection tokens.
pub(super) fn is_token(user: &str) -> bool {
    user.starts_with("JMS-")
}

/// Whether a login name is a token, `user#account#asset` or `user#protocol#account#asset`, with `#` or `@`.
pub(super) fn is_gateway(user: &str) -> bool {
    is_token(user) || ['@', '#'].into_iter().any(|mark| matches!(user.split(mark).count(), 3 | 4))
}

/// Whether `text` is letters, digits and `marks`, and does not begin with one of those marks.
pub(super) fn is_word(text: &str, marks: &str) -> bool {
    let letter = |c: char| c.is_alphanumeric() || c == '_';
    text.starts_with(letter) && text.chars().all(|c| letter(c) || marks.contains(c))
}

pub(super) fn host(text: &str) -> Result<String> {
    let (address, zone) = text.split_once('%').unwrap_or((text, "0"));
    if is_word(text, ".-+") || (address.parse::<Ipv6Addr>().is_ok() && is_word(zone, ".-")) {
        return Ok(text.into());
    }
    Err(Error::invalid("the host is not a host name or an address")
        .hint("a host name has letters, digits, `.` and `-`; an IPv6 address goes in brackets"))
}

pub(super) fn user(text: &str) -> Result<String> {
    // Beyond ASCII, nothing is shell syntax, and accents may be characters of their own.
    let ascii = text.replace(|c: char| !c.is_ascii() && !c.is_control() && !c.is_whitespace(), "a");
    if is_word(&ascii, ".-+=,/:@#\\") && !text.ends_with('\\') {
        return Ok(text.into());
    }
    Err(Error::invalid("the login name is empty or holds a character that is unsafe to give to ssh")
        .hint("set such a name with `User` in your ssh config"))
}

pub(super) fn port(text: &str) -> Result<u16> {
    (text.parse().ok().filter(|port| *port != 0))
        .ok_or_else(|| Error::invalid("the port is not a number from 1 to 65535").hint(FORMS))
}

pub(super) fn identity(text: &str) -> Result<String> {
    // ssh would expand `%` and `${…}`, and print the result in its errors.
    if text.is_empty() || text.starts_with('-') || text.contains(|c: char| c.is_control() || "%$".contains(c))
    {
        return Err(Error::invalid("a key file's name cannot be empty, begin with `-`, or hold `%` or `$`")
            .hint("write its path in full, or name it with `IdentityFile` in your ssh config"));
    }
    Ok(text.into())
}

/// ssh turns a list of jump hosts into a shell command, so each is checked and written anew.
pub(super) fn jump(text: &str) -> Result<String> {
    let hops = text.split(',').map(|hop| Ok(Login::destination(hop)?.to_string()));
    let hops = hops.collect::<Result<Vec<_>>>()?.join(",");
    if hops.contains([' ', '\\', '#', '%']) {
        return Err(Error::invalid("a jump host is written [user@]host[:port], without `#`, `%` or `\\`")
            .hint("give it an alias in your ssh config"));
    }
    Ok(hops)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn reads_every_form() {
        for (text, name) in [
            ("me@box:2200", "me@box:2200"),
            ("[::1]:22", "[::1]:22"),
            ("me@fe80::1%eth0", "me@[fe80::1%eth0]"),
            ("ssh://me@box:2200/", "me@box:2200"),
            (" $ ssh box -l me -p2200\r\n", "me@box:2200"),
            ("ssh -p 2222 ann#root#10.0.0.5@gate", "ann#root#10.0.0.5@gate:2222"),
            ("ann#ssh#root#fd00::5@gate -p 2222", "ssh -l 'ann#ssh#root#fd00::5' gate:2222"),
            ("ssh\u{a0}'ann@root@web'@gate -p 2222", "ann@root@web@gate:2222"),
            ("JMS-0b9c@gate -p 2222", "JMS-0b9c@gate:2222"),
            (r"CORP\ann@box", r"CORP\ann@box"),
            ("ssh -i 'my key' -J a@b:1,c box", "ssh -i 'my key' -J a@b:1,c box"),
        ] {
            assert_eq!(Login::parse(text).unwrap().to_string(), name);
        }
    }

    #[test]
    fn refuses_without_repeating_a_password() {
        for text in [
            "me:hunter2@box",
            "me@corp.example:hunter2@box",
            "ssh://me:hunter2@box",
            "sshpass -p hunter2 ssh box",
            "ssh box echo hunter2",
            "ssh -oProxyCommand=hunter2 box",
            "ssh -F hunter2 box",
            "-p 22 hunter2",
            "ssh -J -oProxyCommand=hunter2 box",
            "ssh -l `hunter2` box",
            "box:hunter2",
        ] {
            let error = Login::parse(text).unwrap_err();
            assert!(!format!("{error:?}").contains("hunter2"), "{text}: {error:?}");
        }
    }

    #[test]
    fn tells_gateway_names_from_mail_addresses() {
        for user in ["a#b#c", "a#ssh#b#c", "a@b@c", "a@corp.example#root#web", "JMS-1"] {
            assert!(is_gateway(user), "{user}");
        }
        assert!(!is_gateway("ann@corp.example"));
    }

    const PIECE: &str = r#"([a-c1]{1,3}|[a-c1]{1,3}|[a-c1]{1,3}|[@#:,.-]|[ -~]|\[::1\]|\n)"#;

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_accepted_is_neither_an_option_nor_shell_syntax(
            words in prop::collection::vec(("(-[pliJoF] ?)?", prop::collection::vec(PIECE, 1..4)), 1..4),
        ) {
            let words: Vec<_> = words.into_iter().map(|(flag, pieces)| flag + &pieces.concat()).collect();
            if let Ok(login) = Login::parse(&format!("ssh {}", words.join(" "))) {
                for value in [Some(&login.host), login.user.as_ref(), login.jump.as_ref()].into_iter().flatten() {
                    prop_assert!(!value.starts_with(['-', '#', '~']), "{value}");
                    prop_assert!(!value.contains(|c| " \t\n'\"`$;&|<>(){}*?!".contains(c)), "{value}");
                }
                let args = login.ssh_args(None);
                let (options, end) = args.split_at(args.len() - 2);
                prop_assert_eq!(&end[0], "--");
                prop_assert!(options.chunks(2).all(|pair| ["-p", "-l", "-i", "-J"].iter().any(|it| pair[0] == *it)));
                prop_assert_eq!(Login::parse(&login.to_string()), Ok(login));
            }
        }
    }
}
