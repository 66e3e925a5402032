//! Tells a command that waits for an answer from one that is merely quiet, and a shell's prompt from
//! a menu's. No I/O: foreground.sh gathers the facts on the host, where it can be asked.

use std::sync::LazyLock;

use regex::Regex;

/// What a process in the foreground is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wait {
    Terminal,
    /// Perhaps the terminal: it polls several things, or belongs to another user.
    Unknown {
        has_sockets: bool,
    },
    SomethingElse,
}

/// What has a shell's terminal, as its host sees it.
#[derive(Debug, Default)]
pub struct Foreground {
    pub group: u32,
    waits: Vec<Wait>,
    /// The terminal collects whole lines, rather than passing on each key.
    pub line_mode: bool,
    echoes: bool,
    /// Output is passed on untouched, as `ssh` and `sudo` do for a terminal further in.
    relays: bool,
    /// Somebody has attached with tmux itself, or through another daemon.
    pub shared: bool,
}

/// What the screen shows of a quiet command.
#[derive(Debug, Default)]
pub struct Shown<'a> {
    /// Its last line of output.
    pub line: &'a str,
    /// The cursor is still on that line.
    pub unfinished: bool,
    /// It has taken the whole screen, or hidden the cursor.
    pub draws: bool,
}

impl Foreground {
    pub fn parse(text: &str) -> Option<Self> {
        let mut facts = Self::default();
        for line in text.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["group", group] => facts.group = group.parse().ok()?,
                ["process", state, wchan, reads, others] => {
                    facts.waits.push(wait(state, wchan, reads, others == "y"))
                }
                ["modes", ref modes @ ..] => {
                    facts.line_mode = !modes.contains(&"-icanon");
                    facts.echoes = !modes.contains(&"-echo");
                    facts.relays = modes.contains(&"-opost");
                }
                ["clients", count] => facts.shared = count.parse::<u32>().is_ok_and(|count| count > 1),
                _ => {}
            }
        }
        (facts.group > 1).then_some(facts)
    }

    /// Whether something there could be reading the terminal.
    pub fn may_be_reading(&self) -> bool {
        self.waits.iter().any(|wait| *wait != Wait::SomethingElse)
    }

    pub fn is_asking(&self, shown: &Shown) -> bool {
        if self.waits.contains(&Wait::Terminal) {
            return true;
        }
        if !self.may_be_reading() {
            return false;
        }
        if self.relays {
            return shown.looks_like_asking();
        }
        if !self.line_mode || !self.echoes {
            return shown.unfinished || shown.draws || is_question(shown.line);
        }
        // `Fetching: ` before a download is not a question.
        match self.waits.contains(&Wait::Unknown { has_sockets: false }) {
            true => shown.looks_like_asking(),
            false => shown.unfinished && is_question(shown.line),
        }
    }
}

fn wait(state: &str, wchan: &str, reads: &str, has_sockets: bool) -> Wait {
    let blocked_reading = matches!(wchan, "wait_woken" | "n_tty_read");
    // A futex hides what the other threads of a Go or Java program are doing.
    let may_be = ["poll", "select", "futex"].iter().any(|word| wchan.contains(word));
    match (state, reads) {
        ("S" | "I", "y") => Wait::Terminal,
        ("S" | "I", "-") if blocked_reading && !has_sockets => Wait::Terminal,
        ("S" | "I", "-") if blocked_reading || may_be || wchan == "0" => Wait::Unknown { has_sockets },
        _ => Wait::SomethingElse,
    }
}

impl Shown<'_> {
    /// Going by the text alone.
    pub fn looks_like_asking(&self) -> bool {
        let line = self.line.trim_end();
        let invites = line.ends_with([':', '>']) || is_shell_prompt(self.line);
        self.draws || is_question(line) || self.unfinished && invites
    }
}

fn is_question(line: &str) -> bool {
    static QUESTION: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i:pass(word|phrase|code)[^:]*:|[\[(]y(es)?/no?[^\])]*[\])] ?:?|\? ?[\[(][^\])]*[\])] ?:?|press (enter|return|any key).*)\s*$";
        Regex::new(pattern).expect("the pattern is valid")
    });
    line.trim_end().ends_with(['?', '？']) || QUESTION.is_match(line)
}

/// Whether the text before the cursor looks like a shell's prompt, and not a menu's or a database's.
pub fn is_shell_prompt(line: &str) -> bool {
    let line = line.trim_suffix(' ');
    let Some(last) = line.chars().next_back() else { return false };
    let before = &line[..line.len() - last.len_utf8()];
    match last {
        '$' | '❯' | '»' | 'λ' => true,
        '#' => !before.ends_with(['=', '#']),
        '%' => {
            !before.ends_with(|c: char| c.is_ascii_digit())
                || before.contains(|c: char| c.is_alphabetic()) && !before.contains(' ')
        }
        '>' => before.contains(['~', '/']),
        _ => line.starts_with('➜'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_shells_from_menus() {
        for line in
            ["$ ", "# ", "me@web1:~/app$ ", "[root@db ~]# ", "web1% ", "me@web ~> ", "➜  app git:(main) "]
        {
            assert!(is_shell_prompt(line), "{line}");
        }
        for line in
            ["", "Opt> ", "[Host]> ", ">>> ", "> ", "mysql> ", "postgres=# ", "Select: ", "done 50%", "####"]
        {
            assert!(!is_shell_prompt(line), "{line}");
        }
    }

    #[test]
    fn tells_asking_from_quiet() {
        let cases = [
            ("S wait_woken y y", "icanon echo", "", true),
            ("S wait_woken - n", "icanon echo", "", true),
            ("S wait_woken n y", "icanon echo", "Fetching: ", false),
            ("S hrtimer_nanosleep - n", "icanon echo", "Continue? ", false),
            ("R 0 - n", "icanon echo", "Working: ", false),
            ("S do_select - n", "icanon echo", "Name: ", true),
            ("S do_poll - y", "icanon echo", "Fetching: ", false),
            ("S do_poll - y", "icanon echo", "Overwrite [y/N] ", true),
            ("S do_select - n", "-icanon -echo", ">>> ", true),
            ("S 0 - n", "icanon -echo", "Passwort: ", true),
            ("S 0 - n", "-icanon -echo -opost", "Reading lists... ", false),
            ("S 0 - n", "-icanon -echo -opost", "Do you want to continue? [Y/n] ", true),
        ];
        for (process, modes, line, asking) in cases {
            let facts = Foreground::parse(&format!("group 9\nprocess {process}\nmodes {modes}\n")).unwrap();
            let shown = Shown { line, unfinished: !line.is_empty(), draws: false };
            assert_eq!(facts.is_asking(&shown), asking, "{process}, {modes}, {line}");
        }
    }
}
