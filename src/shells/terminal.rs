//! A shell on an SSH terminal channel.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::login::PREPARE;
use super::shell::{Order, Shell};
use super::state::{End, State};
use crate::api::shells::{ShellId, ShellKind};
use crate::api::{Launch, Result, Size};
use crate::link::Channel;
use crate::run::Remote;
use crate::ssh::SessionRequest;

/// A server that refuses a command does so at once, apart from the round trips.
const REFUSAL: Duration = Duration::from_secs(2);

/// Starts a shell. A plain SSH server gets our launcher, which shows that the terminal holds a login
/// shell on the machine that other commands reach. Anything else is asked for its usual terminal.
pub async fn open(id: ShellId, remote: &Remote, size: Size) -> Result<Arc<Shell>> {
    let link = remote.link().await?;
    let launches = link.server.is_ordinary()
        && !remote.host.gateway
        && !matches!(remote.launch(), Launch::Raw | Launch::Terminal);
    let launcher = format!(
        r#"exec sh -c 'printf "\033]6973;O;%s\007" "${{SSH_ORIGINAL_COMMAND+F}}"; {PREPARE}exec "$@"'"#
    );
    let holder = format!("the shell {id}");
    let request = |command| SessionRequest { command, terminal: Some(size), raw: false };

    let channel = remote.channel(&holder, request(if launches { launcher.as_bytes() } else { b"" })).await?;
    let (shell, mut orders) =
        Shell::new(id, ShellKind::Pty, remote, &channel.control.link, State::new(ShellKind::Pty, size));
    let carried = shell.clone();
    tokio::spawn(async move {
        let shell = carried;
        let mut end = carry(&shell, channel, &mut orders).await;
        // A forced command may allow a terminal and refuse a command.
        let refused = shell
            .look(|state| !state.launched && state.typing.since_prompt.is_none() && state.banner.is_none())
            && shell.opened.elapsed() < REFUSAL + 4 * shell.link.round_trip();
        if launches && refused && matches!(end, End::Exited(_)) {
            shell.change(|state| state.screen = crate::pty::Screen::new(size));
            end = match shell
                .remote
                .channel(&holder, SessionRequest { command: b"", terminal: Some(size), raw: false })
                .await
            {
                Ok(channel) => carry(&shell, channel, &mut orders).await,
                Err(error) => End::Lost(error),
            };
        }
        shell.change(|state| state.finish(end));
    });
    Ok(shell)
}

async fn carry(shell: &Shell, channel: Channel, orders: &mut mpsc::Receiver<Order>) -> End {
    let Channel { mut stdin, mut stdout, mut stderr, mut control } = channel;
    let reading = async {
        let (mut out, mut err) = (vec![0; 64 << 10], vec![0; 4 << 10]);
        loop {
            // Gateways put some of their messages on stderr, and a terminal would show both.
            let heard = tokio::select! {
                biased;
                Ok(length @ 1..) = stderr.read(&mut err) => &err[..length],
                read = stdout.read(&mut out) => match read {
                    Ok(length @ 1..) => &out[..length],
                    _ => return,
                },
            };
            shell.link.heard();
            shell.hear(heard).await;
        }
    };
    let writing = async {
        while let Some(order) = orders.recv().await {
            match (order, &mut stdin) {
                (Order::Keys(keys), Some(stdin)) => drop(stdin.write_all(&keys).await),
                (Order::Resize(size), _) => control.resize(size),
                (Order::Kill, _) => return,
                _ => {}
            }
        }
    };
    // Keys that nobody reads would hold up the order to end, which comes behind them.
    let overdue = async {
        shell.closing.cancelled().await;
        drop(shell.queue.lock().await);
        tokio::time::sleep(Duration::from_secs(1)).await;
    };
    tokio::select! {
        () = reading => {}
        () = writing => return End::Killed,
        () = overdue => return End::Killed,
    }
    match control.closed().await {
        Some(status) => {
            End::Exited(shell.look(|state| if state.direct { Some(status) } else { state.exit_status }))
        }
        // Death by a signal and the loss of the link look the same, until the link is asked.
        None => match timeout(REFUSAL + 4 * shell.link.round_trip(), shell.link.ping()).await {
            Ok(Ok(_)) => End::Exited(None),
            _ => End::Lost(shell.link.lost()),
        },
    }
}
