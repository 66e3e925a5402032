//! A shell in tmux on the host, followed through control mode.
//!
//! Our sessions live on a server of their own (`tmux -L towline`) that reads no configuration, and are
//! always named exactly (`=name`), since tmux would otherwise take `app` for `app-2`.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::control::{Control, Said, size_in};
use super::door;
use super::login::PREPARE;
use super::shell::{Order, Shell};
use super::state::{End, Prompt, Saved, State};
use super::typed;
use crate::api::shells::{ShellId, ShellInfo, ShellKind};
use crate::api::text::excerpt;
use crate::api::{Code, Error, Launch, Result, Size};
use crate::link::Channel;
use crate::pty::Screen;
use crate::run::{Input, Remote, Spec};
use crate::ssh::SessionRequest;

/// A package manager's folders are often missing from the PATH of a shell that is not a login.
const FIND: &str = "tmux=$(PATH=$PATH:/usr/local/bin:/opt/homebrew/bin; command -v tmux)";
/// A control client whose reader has gone never ends, and holds its pane's output back. So when the link
/// breaks, something goes on reading.
const CONTROL: &str = r#"control() { "$@" | { cat; exec cat >/dev/null; }; exit; }"#;
/// Start-up files come first, and may be slow.
const STARTING: Duration = Duration::from_secs(30);
/// How long a shell gets to draw its prompt, once its wait for a long line has been ended.
const BACK_AT_PROMPT: Duration = Duration::from_secs(5);
/// An unused shell gives its channel back after this long, so that the link and the daemon can end.
const UNUSED: Duration = Duration::from_secs(300);
const KEYS_PER_COMMAND: usize = 256;

/// What to do where there is, or is not, a session of that name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Existing,
    Either(Size),
}

pub enum Reached {
    Found(Arc<Shell>),
    Created(Arc<Shell>),
    Missing,
}

/// The session that holds a shell. tmux allows no dot in its name.
pub fn session(name: &str) -> String {
    name.replace('.', "+")
}

/// Whether a command can be started beside the user's terminal, as tmux has to be.
pub fn is_possible(remote: &Remote) -> bool {
    !matches!(remote.launch(), Launch::Raw | Launch::Terminal)
}

fn no_tmux(id: &ShellId, why: &str) -> Error {
    Error::new(Code::NoTmux, format!("{} {why}", id.target)).hint(format!(
        "`towline shell open {id} --no-tmux` opens a shell that needs nothing there, and ends with the link"
    ))
}

fn launcher(name: &str, wanted: Wanted) -> String {
    let session = session(name);
    // tmux drops what it has not passed on when a pane ends, so the pane outlives the shell a little.
    let pane =
        format!(r#"export TERM=xterm-256color; {PREPARE}"$@"; printf "\033]6973;X;$$;$?\007"; sleep 2"#);
    let otherwise = match wanted {
        Wanted::Existing => "echo towline:missing".into(),
        Wanted::Either(Size { columns, rows }) => format!(
            r#"echo towline:new; control "$@" -C set -g history-limit {} ";" set -g status off ";" new-session -A -s {session} -x {columns} -y {rows} sh -c "$pane""#,
            Screen::SCROLLBACK
        ),
    };
    format!(
        r#"exec sh -c 'echo; {FIND} || {{ echo towline:none; exit; }}; case $("$tmux" -V) in "tmux "[012].*) echo towline:old; exit;; esac; unset TMUX; {CONTROL}; pane=$1; set -- "$tmux" -u -L towline -f /dev/null; "$@" has-session -t "={session}" 2>/dev/null && echo towline:found && control "$@" -C attach -t "={session}"; {otherwise}' sh '{pane}'"#
    )
}

/// Joins a session, or starts it.
pub async fn reach(id: ShellId, remote: &Remote, wanted: Wanted) -> Result<Reached> {
    let unavailable =
        |why: &str| if wanted == Wanted::Existing { Ok(Reached::Missing) } else { Err(no_tmux(&id, why)) };
    if !is_possible(remote) {
        return unavailable("runs no commands outside a terminal, so tmux cannot be used there");
    }
    let command = launcher(&id.name, wanted);
    let request = SessionRequest { command: command.as_bytes(), ..SessionRequest::default() };
    let entering = door::enter(&*remote.link().await?).await;
    let channel = remote.channel(&format!("the shell {id}"), request).await?;
    let link = channel.control.link.clone();
    let mut client = Client { channel, control: Control::default(), waiting: Vec::new(), noise: Vec::new() };

    let word = timeout(STARTING, client.first_word()).await.ok().flatten();
    let created = match word.as_deref() {
        Some("new") => true,
        Some("found") => false,
        Some("missing") => return Ok(Reached::Missing),
        Some("none") => return unavailable("has no tmux"),
        Some("old") => return unavailable("has a tmux older than 3.0"),
        _ if !link.stands().await => return Err(link.lost()),
        _ => return unavailable(&format!("did not start tmux: {}", client.complaint().await)),
    };
    let Ok(Some((pane, mut state))) = timeout(STARTING, client.take_up(&id.name)).await else {
        if !link.stands().await {
            return Err(link.lost());
        }
        // A session that was there a moment ago may just have ended.
        return unavailable(&format!("could not start a shell in tmux: {}", client.complaint().await));
    };
    drop(entering);
    if !created && state.saved.hello.is_some() {
        // Whatever was typed while nobody was following may still be running.
        (state.fresh, state.prompt, state.typing.ahead) = (false, Prompt::Drawn, true);
        state.banner = Some(String::new());
    }
    let was_waiting = awaits_long_line(&mut state);
    let (shell, orders) = Shell::new(id, ShellKind::Tmux, remote, &link, state);
    let carried = shell.clone();
    tokio::spawn(async move {
        let end = client.carry(&carried, pane, orders).await;
        carried.change(|state| state.finish(end));
    });
    if was_waiting {
        shell.order(Order::Keys(b"\r".into())).await?;
        // Keys that came before the prompt would be swallowed along with it.
        let back = shell.until(|state| !awaits_long_line(state));
        let _ = timeout(BACK_AT_PROMPT + link.round_trip(), back).await;
    }
    Ok(if created { Reached::Created(shell) } else { Reached::Found(shell) })
}

/// Whether a link broke between two lines of ours.
fn awaits_long_line(state: &mut State) -> bool {
    let rows = state.screen.size().rows.into();
    typed::awaits_long_line(&state.screen.last_lines(rows))
}

/// The shells in tmux on a host, oldest first.
pub async fn list(target: &str, remote: &Remote) -> Result<Vec<ShellInfo>> {
    if !is_possible(remote) {
        return Ok(Vec::new());
    }
    let format = "#{session_created} #{session_activity} #{session_name} #{@towline}";
    let mut spec = Spec::helper(&format!("{FIND} && \"$tmux\" -L towline list-sessions -F \"$1\""), [format]);
    spec.read_only = true;
    let captured = remote.capture(spec, Input::None, 4 << 20).await;
    match captured.status() {
        Err(error) if !matches!(error.code, Code::ExecRefused | Code::NoPosixShell) => return Err(error),
        // Having no tmux, or no server, is having no shells.
        _ => {}
    }
    let text = String::from_utf8_lossy(&captured.stdout);
    let mut lines: Vec<&str> = text.lines().collect();
    lines.sort_unstable();
    let info = |line: &str| {
        let [_, used, name, saved] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else { return None };
        let id = ShellId::new(target, name.replace('+', ".")).ok()?;
        let used_at = used.parse::<i64>().ok()?.saturating_mul(1000);
        Some(ShellInfo { used_at, ..decode(saved).info(id, ShellKind::Tmux, &remote.host) })
    };
    Ok(lines.into_iter().filter_map(info).collect())
}

fn decode(saved: &str) -> Saved {
    let json = BASE64_URL_SAFE_NO_PAD.decode(saved.trim()).unwrap_or_default();
    serde_json::from_slice(&json).unwrap_or_default()
}

struct Client {
    channel: Channel,
    control: Control,
    /// What has been read and not yet looked at, last first.
    waiting: Vec<Said>,
    /// The last line that was no part of the protocol.
    noise: Vec<u8>,
}

impl Client {
    async fn next(&mut self) -> Option<Said> {
        let (mut buffer, mut errors) = (vec![0; 16 << 10], [0; 1024]);
        while self.waiting.is_empty() {
            tokio::select! {
                biased;
                Ok(length @ 1..) = self.channel.stderr.read(&mut errors) => self.noise = errors[..length].to_vec(),
                read = self.channel.stdout.read(&mut buffer) => {
                    self.waiting = self.control.push(&buffer[..read.ok().filter(|length| *length > 0)?]);
                    self.waiting.reverse();
                }
            }
        }
        self.waiting.pop()
    }

    /// What the launcher found.
    async fn first_word(&mut self) -> Option<String> {
        loop {
            let Said::Other(line) = self.next().await? else { continue };
            match line.strip_prefix(b"towline:") {
                Some(word) => return Some(String::from_utf8_lossy(word).into_owned()),
                None if line.is_empty() => {}
                None => self.noise = line,
            }
        }
    }

    async fn complaint(&mut self) -> String {
        let mut stderr = (&mut self.channel.stderr).take(4096);
        let _ = timeout(Duration::from_millis(200), stderr.read_to_end(&mut self.noise)).await;
        if self.noise.is_empty() { "it gave no reason".into() } else { excerpt(&self.noise) }
    }

    /// A snapshot that no half-sent line of ours can add to any more.
    async fn take_up(&mut self, name: &str) -> Option<(u32, State)> {
        let (pane, mut state) = self.snapshot(name).await?;
        if !awaits_long_line(&mut state) {
            return Some((pane, state));
        }
        // A link that only went silent could still deliver the rest, which would then land at the prompt.
        let alone = format!("attach-session -d -t '={}'\n", session(name));
        self.channel.stdin.as_mut()?.write_all(alone.as_bytes()).await.ok()?;
        self.snapshot(name).await
    }

    /// The shell's pane and what it shows. Output that comes before the answers is part of them.
    async fn snapshot(&mut self, name: &str) -> Option<(u32, State)> {
        const FACTS: &str = "#{pane_id} #{pane_pid} #{pane_width} #{pane_height} #{cursor_x} #{cursor_y} \
                             #{cursor_flag} #{alternate_on} #{keypad_cursor_flag} #{scroll_region_upper} \
                             #{scroll_region_lower} #{@towline}";
        let pane = format!("-t '={}:0.0'", session(name));
        // tmux reads our commands even before those on its command line, which make the session.
        loop {
            match self.next().await? {
                Said::Attached => break,
                Said::Other(text) => self.noise = text,
                _ => {}
            }
        }
        // On one line they run together, with no output in between.
        let commands = format!(
            "display -p {pane} '{FACTS}' ; capture-pane -p -e -J -S - {pane} ; capture-pane -p -e -J -a -q {pane}\n"
        );
        self.channel.stdin.as_mut()?.write_all(commands.as_bytes()).await.ok()?;
        let mut replies = Vec::new();
        while replies.len() < 3 {
            match self.next().await? {
                Said::Reply { text, ok: true } => replies.push(String::from_utf8_lossy_owned(text)),
                Said::Reply { text, ok: false } => {
                    self.noise = text;
                    return None;
                }
                Said::Other(text) => self.noise = text,
                _ => {}
            }
        }
        restore(&replies[0], &replies[1], &replies[2])
    }

    async fn carry(mut self, shell: &Shell, pane: u32, mut orders: mpsc::Receiver<Order>) -> End {
        let Some(mut stdin) = self.channel.stdin.take() else { return End::Lost(shell.link.lost()) };
        // tmux ends when its input does, and the server counts the channel until then.
        self.channel.control.ends_by_itself = true;
        let writing = async {
            while let Some(order) = orders.recv().await {
                if matches!(order, Order::Kill | Order::Release) {
                    door::leave(&shell.link).await;
                }
                if matches!(order, Order::Release) {
                    break;
                }
                let _ = stdin.write_all(commands(shell, pane, order).as_bytes()).await;
            }
        };
        let unused = async {
            loop {
                tokio::time::sleep(UNUSED / 10).await;
                if jiff::Timestamp::now().duration_since(shell.look(|state| state.used_at)).unsigned_abs()
                    > UNUSED
                {
                    shell.release();
                }
            }
        };
        let exited = tokio::select! {
            exited = self.follow(shell, pane) => exited,
            () = writing => return End::Released,
            never = unused => never,
        };
        match shell.look(|state| state.exit_status) {
            _ if exited && shell.closing.is_cancelled() => End::Killed,
            None if !exited => End::Lost(shell.link.lost()),
            status => End::Exited(status),
        }
    }

    /// Passes on what tmux says, and tells whether it said goodbye.
    async fn follow(&mut self, shell: &Shell, pane: u32) -> bool {
        let (mut buffer, mut errors) = (vec![0; 64 << 10], [0; 1024]);
        let mut said: Vec<Said> = self.waiting.drain(..).rev().collect();
        let mut ending = false;
        loop {
            let (mut output, mut exited) = (Vec::new(), false);
            for said in said {
                match said {
                    Said::Output { pane: its, bytes } if its == pane => output.extend_from_slice(&bytes),
                    Said::Layout(layout) => {
                        shell.hear(&std::mem::take(&mut output)).await;
                        size_in(&layout, pane)
                            .into_iter()
                            .for_each(|size| shell.change(|state| state.screen.resize(size)));
                    }
                    Said::Exit => exited = true,
                    _ => {}
                }
            }
            if !output.is_empty() {
                shell.hear(&output).await;
            }
            if exited {
                return true;
            }
            // Its name is free again only once the session has gone.
            if !ending && shell.look(|state| state.exit_status.is_some()) {
                ending = shell.order(Order::Kill).await.is_ok();
            }
            said = tokio::select! {
                biased;
                Ok(1..) = self.channel.stderr.read(&mut errors) => Vec::new(),
                read = self.channel.stdout.read(&mut buffer) => match read {
                    Ok(length @ 1..) => self.control.push(&buffer[..length]),
                    _ => return false,
                },
            };
            shell.link.heard();
        }
    }
}

fn commands(shell: &Shell, pane: u32, order: Order) -> String {
    let session = session(&shell.id.name);
    match order {
        Order::Keys(keys) => {
            // As numbers, so that no text can be taken for a key's name or an option.
            let mut commands = String::new();
            for chunk in keys.chunks(KEYS_PER_COMMAND) {
                let _ = write!(commands, "send-keys -H -t %{pane}");
                chunk.iter().for_each(|byte| _ = write!(commands, " {byte:x}"));
                commands.push('\n');
            }
            commands
        }
        Order::Resize(Size { columns, rows }) => format!("refresh-client -C {columns},{rows}\n"),
        Order::Save(saved) => {
            let saved = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&saved).unwrap_or_default());
            format!("set -t '={session}:' @towline {saved}\n")
        }
        Order::Release => String::new(),
        Order::Kill => {
            // The hangup goes to the pane's launcher, and only a shell that gets one passes it to its jobs.
            let pid = shell.look(|state| {
                state.saved.hello.as_ref().filter(|_| state.exit_status.is_none()).map(|hello| hello.pid)
            });
            let hang_up = pid.map(|pid| format!("run-shell 'kill -HUP {pid} 2>/dev/null; true'\n"));
            format!("{}kill-session -t '={session}'\n", hang_up.unwrap_or_default())
        }
    }
}

/// Rebuilds a pane from tmux's facts about it, its scrollback and screen, and the screen that a
/// full-screen program has put aside.
fn restore(facts: &str, shown: &str, aside: &str) -> Option<(u32, State)> {
    let words: Vec<&str> = facts.trim_start_matches('%').splitn(12, ' ').collect();
    let numbers = words.iter().take(11).map(|word| word.parse().ok()).collect::<Option<Vec<u32>>>()?;
    let [pane, launcher, columns, rows, x, y, visible, alternate, application, top, bottom] = numbers[..]
    else {
        return None;
    };
    let mut state =
        State::new(ShellKind::Tmux, Size { columns: columns.try_into().ok()?, rows: rows.try_into().ok()? });
    (state.launcher, state.saved) = (Some(launcher), decode(words.get(11)?));

    let lines = |text: &str| text.trim_suffix('\n').replace('\n', "\r\n") + "\x1b[0m\x0f";
    let mut drawing = match alternate {
        0 => lines(shown),
        _ => format!("{}\x1b[?1049h\x1b[H{}", lines(aside.trim_end()), lines(shown)),
    };
    let mode = |on: u32| if on == 0 { 'l' } else { 'h' };
    let _ = write!(drawing, "\x1b[{};{}r\x1b[{};{}H", top + 1, bottom + 1, y + 1, x + 1);
    let _ = write!(drawing, "\x1b[?25{}\x1b[?1{}", mode(visible), mode(application));
    state.screen.push(drawing.as_bytes());
    Some((pane, state))
}
