//! The panel's HTML. The templates escape whatever they are given, so remote text stays text.
//!
//! They hold no words of their own: `data-t` names a label in `assets/labels.js`, which the page fills
//! in, as it does times and sizes, in the reader's language.

mod page;
mod places;
mod prompts;
mod run;
mod terminal;

use maud::{Html, html};

pub use page::page;
pub use places::places;
pub use prompts::prompts;
pub use run::run;
pub use terminal::{block, chunk, not_kept, screen};

use crate::api::Error;
use crate::api::text::printable;

/// One of the pictures that the page defines.
fn icon(name: &str) -> Html {
    html! { svg.icon aria-hidden="true" { use href={ "#i-" (name) } {} } }
}

/// A button that shows only a picture. `action` also names its label.
fn icon_button(action: &str, picture: &str) -> Html {
    html! { button.tool type="button" data-action=(action) data-t-label=(action) { (icon(picture)) } }
}

fn failure(error: &Error) -> Html {
    html! {
        p.failure {
            (printable(&error.message))
            @if let Some(hint) = &error.hint { span.hint { (printable(hint)) } }
        }
    }
}
