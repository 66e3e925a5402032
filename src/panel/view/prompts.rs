//! The questions that wait for a person.

use maud::{Html, html};

use super::{icon, terminal};
use crate::api::prompts::{Prompt, PromptKind};
use crate::api::text::printable;

pub fn prompts(prompts: &[Prompt]) -> Html {
    html! { @for it in prompts { (prompt(it)) } }
}

fn prompt(prompt: &Prompt) -> Html {
    let (title, yes, no) = match prompt.kind {
        PromptKind::Password => ("askPassword", "send", "cancel"),
        PromptKind::Passphrase => ("askPassphrase", "send", "cancel"),
        PromptKind::Challenge => ("askChallenge", "send", "cancel"),
        PromptKind::HostKey => ("askHostKey", "trust", "deny"),
        PromptKind::Confirm | PromptKind::Approval => ("askApproval", "allow", "deny"),
        PromptKind::Notice => ("askNotice", "", ""),
    };
    html! {
        form.prompt data-id=(prompt.id) data-key={ (prompt.id) " " (prompt.target) " " (prompt.text) } {
            h2 {
                (icon("key"))
                span data-t=(title) {}
                span.badge { (printable(&prompt.target)) }
                @if let Some(owner) = &prompt.owner { span.owner { (icon("owner")) span { (printable(owner)) } } }
            }
            div.question tabindex="0" {
                @if prompt.kind == PromptKind::Approval && prompt.text.contains("\n@@ ") {
                    (terminal::diff(&prompt.text))
                } @else {
                    (printable(prompt.text.trim_end()))
                }
            }
            @if prompt.kind != PromptKind::Notice {
                div.buttons {
                    @if prompt.kind.is_secret() {
                        input name="secret" type="password" autocomplete="off" data-t-label=(title);
                    }
                    button.primary value="yes" data-t=(yes) {}
                    button value="no" data-t=(no) {}
                }
            }
        }
    }
}
