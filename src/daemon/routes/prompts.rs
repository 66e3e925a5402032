//! Serves questions for a person, and their answers.

use super::Routes;
use crate::api::prompts::{AnswerPrompt, Askpass, AttendPrompts, ListPrompts};
use crate::api::{Error, Result};
use crate::daemon::Call;

const REFUSAL: &str = "only a person sees these questions";

pub fn add(routes: &mut Routes) {
    routes.add(attend);
    routes.add(|call: Call<ListPrompts>, _| async move {
        call.for_a_person(REFUSAL).map(|()| call.daemon.prompts.waiting())
    });
    routes.add(|call: Call<AnswerPrompt>, op| async move {
        call.daemon.prompts.answer(&call.caller, op.id, op.answer)
    });
    routes.add(askpass);
}

async fn attend(call: Call<AttendPrompts>, _: AttendPrompts) -> Result<()> {
    call.for_a_person(REFUSAL)?;
    let mut changes = call.daemon.prompts.attend();
    while let Some(Some(change)) = call.cancel.run_until_cancelled(changes.recv()).await {
        call.item(&change).await;
    }
    Ok(())
}

async fn askpass(call: Call<Askpass>, question: Askpass) -> Result<String> {
    call.unless_cancelled(async { call.daemon.links.askpass(question).await.ok_or_else(Error::cancelled) })
        .await
}
