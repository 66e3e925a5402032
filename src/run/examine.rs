//! What `towline doctor` finds out about a host.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::{Input, Remote, Spec};
use crate::api::links::Finding;
use crate::api::{Code, Launch, Result};
use crate::link::{Channel, Link};
use crate::ssh::SessionRequest;

/// One more than OpenSSH allows by default.
const CHANNELS_TRIED: usize = 11;
const SLOW_START: Duration = Duration::from_millis(500);
const SURVEY: &str = r#"
    echo "${SHELL:-sh} on $(uname -sm)"
    for tool; do command -v "$tool" >/dev/null || echo "$tool"; done
"#;
/// Each tool, and what goes without it.
const TOOLS: [(&str, &str); 7] = [
    ("awk", "runs cannot be stopped"),
    ("grep", "`find --grep` does not work"),
    ("find", "`find` does not work"),
    ("dd", "large files cannot be copied"),
    ("tar", "trees cannot be copied"),
    ("tmux", "shells need --no-tmux, and end with the link"),
    ("rg", "`find` is slower on large trees"),
];

pub async fn examine(remote: &Remote) -> Result<Vec<Finding>> {
    let link = remote.link().await?;
    let mut findings =
        vec![Finding::ok("login", format!("{}, {}", remote.host.address(), link.server.version))];
    let spec = Spec {
        read_only: true,
        deadline: Some(Instant::now() + Duration::from_secs(30)),
        ..Spec::helper(SURVEY, TOOLS.map(|(tool, _)| tool))
    };
    match remote
        .capture(spec.in_folder(&remote.host, None), Input::None, 4096)
        .await
        .success("cannot look at the host")
    {
        Ok(survey) => findings.extend(shell_and_tools(&String::from_utf8_lossy(&survey))),
        Err(error)
            if matches!(remote.launch_on(&link), Launch::Raw | Launch::Terminal)
                && error.code != Code::LinkLost =>
        {
            findings.push(Finding::warn("shell", error.message, error.hint.unwrap_or_default()));
        }
        Err(error) => findings.push(Finding::failed("shell", error)),
    }
    findings.extend([channels(remote, &link).await, launch(remote, &link)]);
    findings.push(match remote.probe(&link).await {
        Ok(took) => Finding::ok("round trip", format!("{:.1} ms", took.as_secs_f64() * 1e3)),
        Err(error) => Finding::failed("round trip", error),
    });
    Ok(findings)
}

fn shell_and_tools(survey: &str) -> Vec<Finding> {
    let mut lines = survey.lines();
    let shell = Finding::ok("shell", lines.next().unwrap_or_default());
    let (missing, present): (Vec<_>, Vec<_>) =
        TOOLS.into_iter().partition(|(tool, _)| lines.clone().any(|line| line == *tool));
    let present = Finding::ok("tools", present.iter().map(|(tool, _)| *tool).collect::<Vec<_>>().join(", "));
    let missing = missing.iter().map(|(tool, loss)| {
        Finding::warn("tools", format!("no {tool}, so {loss}"), format!("install {tool} on the host"))
    });
    [shell, present].into_iter().chain(missing).collect()
}

/// Finds the limit by opening channels, but only where that fires no forced command and takes none from work.
async fn channels(remote: &Remote, link: &Arc<Link>) -> Finding {
    let may_try = remote.launch_on(link) == Launch::Warm && link.slots.load().claims() == 0;
    if may_try {
        let wanted = CHANNELS_TRIED.saturating_sub(link.slots.load().channels);
        let request = SessionRequest { command: b"cat", ..SessionRequest::default() };
        let slots = std::iter::from_fn(|| link.slots.free_slot()).take(wanted);
        drop(join_all(slots.map(|slot| Channel::open(link, slot, request))).await);
    }
    let limit = link.slots.load().last_limit();
    match limit {
        Some(limit @ ..4) => Finding::warn(
            "channels",
            format!("{limit} at once, so commands queue"),
            "raise MaxSessions on the server",
        ),
        Some(limit) => Finding::ok("channels", format!("{limit} at once")),
        None if may_try => Finding::ok("channels", format!("more than {} at once", CHANNELS_TRIED - 1)),
        None => Finding::ok("channels", "none has been refused so far"),
    }
}

fn launch(remote: &Remote, link: &Arc<Link>) -> Finding {
    let (launch, startup) = (remote.launch_on(link), remote.pool(link).startup());
    let why = if remote.host.launch == launch { "the target asks for it" } else { link.launch().1 };
    let detail = format!("{launch}: {why}");
    if launch == Launch::Plain && startup.saturating_sub(2 * link.round_trip()) > SLOW_START {
        let detail =
            format!("{detail}; the shell takes {} ms to start, for every command", startup.as_millis());
        return Finding::warn(
            "launch",
            detail,
            "have its start-up file return early when the shell is not interactive",
        );
    }
    Finding::ok("launch", detail)
}
