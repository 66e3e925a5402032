//! Stopping a run while keeping its shell: Ctrl-C first, then harder signals for the foreground job.

use std::time::Duration;

use tokio::time::timeout;

use super::shell::{Order, Shell};

const CTRL_C: u8 = 0x03;
const CTRL_BACKSLASH: u8 = 0x1c;
/// How long each step gets to take effect, apart from the round trip.
const STEP: Duration = Duration::from_millis(700);

/// Tells the shell to drop the rest of the run (see hooks.sh), and sends `$4`, if any, to its foreground job.
const SIGNAL: &str = r#"
    kill -URG "$1"
    [ -n "$4" ] || exit 0
    if read -r line 2>/dev/null <"/proc/$1/stat"; then
        group=$(set -- ${line##*) }; echo "$6")
    else
        group=$(ps -o tpgid= -p "$1")
    fi
    [ $group -gt 1 ] && [ $group -ne "$1" ] && kill "-$4" -$((group))
"#;

/// Returns when the run is over or nothing more can be done. It has to be awaited to its end, or a
/// signal that is on its way could hit the next run.
pub async fn interrupt(shell: &Shell) {
    // A Ctrl-C in the middle of our own line would leave the rest of it to be read as a command.
    let _ = timeout(8 * STEP, shell.until(|state| !state.awaits_answer())).await;
    let pause = STEP + shell.link.round_trip();
    for signal in ["", "", "TERM", "KILL", "KILL"] {
        if shell.look(|state| state.run_is_over()) {
            break;
        }
        let signalled = shell.beside(SIGNAL, signal).await.is_some();
        if signalled && !signal.is_empty() {
            // The job is most likely ending. A Ctrl-C that meets bash as it draws its prompt leaves `^C` on
            // the line and no new prompt, and the shell then counts as busy.
            let _ = timeout(STEP / 2, shell.until(|state| state.run_is_over())).await;
        }
        if shell.look(|state| state.run_is_over()) {
            break;
        }
        // Where the host cannot be asked, Ctrl-\ is the only harder signal.
        let key = if signal == "KILL" && !signalled { CTRL_BACKSLASH } else { CTRL_C };
        let _ = timeout(pause, shell.order(Order::Keys(vec![key]))).await;
        let _ = timeout(pause, shell.until(|state| state.run_is_over())).await;
    }
    // The last Ctrl-C may reach the prompt instead.
    shell.change(|state| state.typing.ahead = true);
}
