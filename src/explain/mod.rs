//! Answers about a passage: the prompt, the model and the answer as it streams.
//!
//! All text is masked before it is cut to size, nothing is sent anywhere until a model is configured,
//! and nothing is written. The model's client lives for one question, so an idle daemon holds none.

mod answer;
mod cut;
mod markdown;
mod model;
mod prompt;
mod record;

pub use answer::Answering;
pub use model::Configured;

use crate::api::explain::{Entry, Prompt, Question};
use crate::api::{Caller, Result, blocking};
use crate::history::History;

/// All that a model is to be sent for `question`.
pub async fn prepare(history: &History, caller: &Caller, mut question: Question) -> Result<Prompt> {
    prompt::check(&question)?;
    question.entries.retain(|entry| !entry.text.trim().is_empty());
    if question.entries.is_empty() {
        question.entries = record::of_runs(history, caller, &question).await?;
    } else if !question.excerpt.trim().is_empty()
        && question.entries.iter().all(|entry| cut::locate(&entry.text, &question.passage).is_none())
    {
        // A page shows more than its record holds, such as messages from before a compaction.
        question.entries.push(Entry { from: "the page".into(), text: question.excerpt.clone() });
    }
    blocking(move || Ok(prompt::build(&question))).await
}
