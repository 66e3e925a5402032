//! What a tool answers. A client shows its model either the text or the fields, so each is complete.

use rmcp::model::{CallToolResponse, CallToolResult, ContentBlock, MetaObject};
use serde_json::{Value, json};

use super::advice::in_tool_words;
use super::meta;
use crate::api::Error;

pub struct Reply {
    /// The outcome, and any advice. It comes first, where no remote output can pose as it.
    pub head: String,
    pub body: String,
    pub fields: Value,
    pub failed: bool,
    image: Option<ContentBlock>,
    credential: Option<String>,
}

impl Reply {
    /// A success, unless `fields` has an `ok` of its own.
    pub fn new(head: impl Into<String>, mut fields: Value) -> Self {
        if fields["ok"].is_null() {
            fields["ok"] = true.into();
        }
        Self { head: head.into(), body: String::new(), fields, failed: false, image: None, credential: None }
    }

    pub fn body(self, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Adds advice, such as the next call to make.
    pub fn hint(mut self, hint: impl Into<Option<String>>) -> Self {
        if let Some(hint) = hint.into() {
            self.head = format!("{}\nhint: {hint}", self.head);
            self.fields["hint"] = match self.fields["hint"].as_str() {
                Some(earlier) => format!("{earlier}\n{hint}").into(),
                None => hint.into(),
            };
        }
        self
    }

    /// Adds the cause of a failure.
    pub fn failure(mut self, error: &Error) -> Self {
        let error = Error { hint: error.hint.as_deref().map(in_tool_words), ..error.clone() };
        let hint = error.hint.as_ref().map_or_default(|hint| format!("\nhint: {hint}"));
        self.head = format!("{}\nerror {}: {error}{hint}", self.head, error.code).trim_start().into();
        (self.fields["ok"], self.fields["error"], self.failed) = (false.into(), json!(error), true);
        self
    }

    pub fn image(self, base64: String, media_type: &str) -> Self {
        Self { image: Some(ContentBlock::image(base64, media_type)), ..self }
    }

    /// Asks the host program to repeat the call with this credential.
    pub fn wanting(self, credential: Option<String>) -> Self {
        Self { credential, ..self }
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        Self::new("", json!({})).failure(&error)
    }
}

impl From<Reply> for CallToolResponse {
    fn from(Reply { head, body, fields, failed, image, credential }: Reply) -> Self {
        let text = ContentBlock::text(if body.is_empty() { head } else { format!("{head}\n{body}") });
        let mut result = CallToolResult::success(vec![text]);
        result.is_error = Some(failed);
        // A client that prefers the fields would not show the image.
        result.structured_content = image.is_none().then_some(fields);
        result.content.extend(image);
        result.meta =
            credential.map(|name| MetaObject([(meta::CREDENTIAL.into(), name.into())].into_iter().collect()));
        result.into()
    }
}
