//! `towline doctor`: each thing that has to work, in order, and the fix for what does not.

use super::{Context, out};
use crate::api::history::ListRuns;
use crate::api::links::{Examine, Finding, Status, Verdict};
use crate::api::{Code, Error, Result};
use crate::history::verify;
use crate::hosts::Hosts;
use crate::ssh;

#[derive(clap::Args)]
pub struct Args {
    /// Also log in to this target, and look at its host
    target: Option<String>,
}

pub async fn run(Args { target }: Args, context: &Context) -> Result<u8> {
    let client = &context.client;
    let config = Hosts::new(client.paths().clone()).settings().map(|_| match client.paths().config_file() {
        file if file.exists() => file.display().to_string(),
        file => format!("defaults, since there is no {}", file.display()),
    });
    let daemon = context
        .call(Status {})
        .await
        .map(|daemon| format!("towline {}, process {}", daemon.version, daemon.pid));
    let local = [("ssh", ssh::version(client.caller()).await), ("config", config), ("daemon", daemon)];
    let mut failure = local.iter().find_map(|(_, checked)| checked.clone().err());
    let finding = |(name, checked): (&str, Result<String>)| match checked {
        Ok(detail) => Finding::ok(name, detail),
        Err(error) => Finding::failed(name, error),
    };
    let mut findings = Vec::from(local.map(finding));
    let runs_commands = failure.is_none();
    if runs_commands {
        let store = check_history(context).await;
        failure = store.clone().err();
        findings.push(finding(("history", store)));
    }
    if let Some(target) = target.filter(|_| runs_commands) {
        match context.call(Examine { target }).await {
            Ok(found) => findings.extend(found),
            Err(error) => findings.push(Finding::failed("login", failure.insert(error).clone())),
        }
    }
    let failed = findings.iter().find(|finding| finding.status == Verdict::Fail);
    let failure = failure
        .or(failed.map(|failed| Error { hint: failed.fix.clone(), ..Error::new(Code::Io, &failed.detail) }));
    match context.json {
        true => {
            out::json(&serde_json::json!({ "ok": failure.is_none(), "checks": findings, "error": failure }))
        }
        false => findings.iter().for_each(print),
    }
    Ok(failure.is_some().into())
}

/// The daemon knows whether it can open and write the store. Damage further in shows only by reading all of it.
async fn check_history(context: &Context) -> Result<String> {
    match context.call(ListRuns { limit: Some(1), ..ListRuns::default() }).await?.problem {
        Some(problem) => Err(problem),
        None => Ok(verify(context.client.paths()).await?.display().to_string()),
    }
}

fn print(finding: &Finding) {
    let verdict = match finding.status {
        Verdict::Ok => "ok",
        Verdict::Warn => "warn",
        Verdict::Fail => "FAIL",
    };
    out::line(format_args!("{verdict:6}{:12}{}", finding.name, finding.detail));
    finding.fix.iter().for_each(|fix| out::line(format_args!("{:18}fix: {fix}", "")));
}
