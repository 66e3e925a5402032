//! Recorded runs as the entries of a question's background.

use super::cut::{length, locate};
use super::prompt::LONGEST_NEIGHBOUR;
use crate::api::explain::{Entry, LONGEST_RECORD, MOST_ENTRIES, Question};
use crate::api::history::{ListRuns, Part, Piece, RunRecord, Scope, Slice};
use crate::api::mask::Masker;
use crate::api::{Caller, Code, Error, Result, RunId, blocking, show_duration};
use crate::history::History;
use crate::pty::Cleaner;

/// How many bytes are read from the end of the run in question, and of each other one.
const FOCUS: usize = 1 << 20;
const NEIGHBOUR: usize = 64 << 10;
/// What follows a cut may be the rest of a private key, whose first line the masker has not seen.
const AFTER_A_CUT: usize = 20 << 10;

/// The run that `question` names and those before it, or the newest of its scope. Oldest first.
pub async fn of_runs(history: &History, caller: &Caller, question: &Question) -> Result<Vec<Entry>> {
    let (mut entries, mut scope) = (Vec::new(), question.scope.clone());
    if let Some(id) = question.run {
        let found = read(history, id, FOCUS).await?.filter(|(run, _)| caller.sees(run.info.owner.as_deref()));
        let (run, mut entry) = found.ok_or_else(|| {
            Error::new(Code::NotFound, format!("there is no run {id}")).hint("`towline history` lists them")
        })?;
        // The passage may be further up a long output than was read.
        if locate(&entry.text, &question.passage).is_none() && !question.excerpt.trim().is_empty() {
            entry.text = format!("{}\n[…]\n{}", question.excerpt, entry.text);
        }
        scope = Some(Scope { target: Some(run.info.target), ..Scope::default() });
        entries.push(entry);
    }
    let Some(scope) = scope else { return Ok(entries) };
    let request = ListRuns { scope, before: question.run, limit: Some(MOST_ENTRIES), ..ListRuns::default() };
    let (earlier, mut used) = (history.list(request).await?.runs, 0);
    for run in earlier.iter().rev().filter(|run| caller.sees(run.info.owner.as_deref())) {
        let Some((_, entry)) = read(history, run.info.id, NEIGHBOUR).await? else { continue };
        used += length(&entry.text).min(LONGEST_NEIGHBOUR);
        entries.push(entry);
        if used >= LONGEST_RECORD {
            break;
        }
    }
    entries.reverse();
    Ok(entries)
}

async fn read(history: &History, id: RunId, max_bytes: usize) -> Result<Option<(RunRecord, Entry)>> {
    let Some(run) = history.find(id).await? else { return Ok(None) };
    let sliced = run.slice(&Slice { id, part: Part::Tail, max_bytes }).await?;
    blocking(move || {
        let text = if sliced.run.info.recorded { output(&sliced.pieces) } else { String::new() };
        let entry = Entry { from: label(&sliced.run), text };
        Ok(Some((sliced.run, entry)))
    })
    .await
}

fn label(run: &RunRecord) -> String {
    let mut facts = vec![format!("{} on {}", run.info.id, run.place())];
    facts.extend(run.info.cwd.as_ref().map(|cwd| format!("in {cwd}")));
    facts.extend([run.status(), show_duration(run.report.duration)]);
    facts.extend(run.report.outcome.error().map(|error| error.message.clone()));
    let command = if run.info.recorded { run.title() } else { "(not recorded)".into() };
    format!("{}: {command}", facts.join(", "))
}

/// Both streams as clean lines, from the last gap on. Each is cleaned by itself, so that the other
/// cannot land in the middle of a secret.
fn output(pieces: &[Piece]) -> String {
    let start = pieces.iter().rposition(|piece| piece.skipped > 0).unwrap_or(0);
    let pieces = &pieces[start..];
    let (mut cleaners, mut text) = (<[Cleaner; 2]>::default(), String::new());
    pieces.iter().for_each(|piece| cleaners[piece.stream as usize].push(&piece.bytes, &mut text));
    for cleaner in &mut cleaners {
        cleaner.finish(&mut text);
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
    }
    if pieces.first().is_none_or(|piece| piece.position == 0) {
        return text;
    }
    let cut = text.floor_char_boundary(AFTER_A_CUT.min(text.len() / 2));
    let line = text[cut..].trim_end().find('\n').map_or(cut, |at| cut + at + 1);
    let (doubtful, rest) = text.split_at(line);
    let mut masker = Masker::default();
    masker.mask(doubtful);
    format!("[…]\n{}", masker.mask(rest))
}
