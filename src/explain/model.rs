//! The model that `[explain]` in config.toml names. A key goes only to the address that it is meant for.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatStreamEvent};
use genai::resolver::{AuthData, Endpoint};
use genai::{ClientConfig, ModelIden, ServiceTarget};
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};

use super::answer::failure;
use crate::api::explain::{Chunk, Model, Prompt, Role};
use crate::api::mask::{MASK, mask};
use crate::api::{Caller, Code, Error, Paths, Result, blocking};
use crate::hosts::ExplainSettings;
use crate::prompts::credential;

const CONNECT_LIMIT: Duration = Duration::from_secs(15);
/// A local model may have to be loaded, and to read the prompt on a CPU, before it says anything.
const SILENCE_LIMIT: Duration = Duration::from_mins(5);

pub struct Configured {
    model: ModelIden,
    url: Url,
    /// Where the key is, if there is one.
    credential: Option<String>,
}

impl Configured {
    /// Reads the settings, and contacts nobody.
    pub async fn new(settings: Option<&ExplainSettings>, paths: &Paths) -> Result<Self> {
        let file = paths.config_file();
        let settings = settings.ok_or_else(|| {
            Error::new(Code::NoModel, "no model is configured, so nothing was sent").hint(format!(
                "add to {}:\n[explain]\nmodel = \"deepseek-chat\"\ncredential = \"env:DEEPSEEK_API_KEY\"\n\
                 # or, for a local server: base_url = \"http://127.0.0.1:8080/v1\"",
                file.display()
            ))
        })?;
        let bad = |what: String, hint: String| {
            Error::new(Code::BadConfig, format!("{}: [explain] {what}", file.display())).hint(hint)
        };
        let kind = match (&settings.provider, &settings.base_url) {
            (Some(name), _) => AdapterKind::from_lower_str(&name.to_lowercase()).ok_or_else(|| {
                let known: Vec<_> = AdapterKind::all().iter().map(AdapterKind::as_lower_str).collect();
                bad(format!("has the unknown provider {name:?}"), format!("use one of {}", known.join(", ")))
            })?,
            (None, Some(_)) => AdapterKind::OpenAI,
            (None, None) => {
                AdapterKind::from_model(&settings.model).map_err(|cause| failure(&cause.to_string()))?
            }
        };
        let model = ModelIden::new(kind, settings.model.as_str());
        // The provider's usual variable is for the provider's own address alone.
        let (url, usual_key) = match &settings.base_url {
            Some(url) => (url.clone(), None),
            None => {
                let usual = ClientConfig::default().resolve_service_target(model.clone()).await;
                let usual = usual.map_err(|cause| failure(&cause.to_string()))?;
                (usual.endpoint.base_url().into(), kind.default_key_env_name())
            }
        };
        let url = base(&url).ok_or_else(|| {
            bad("base_url is not a web address".into(), "write it like http://127.0.0.1:8080/v1".into())
        })?;
        let credential = settings.credential.clone().or(usual_key.map(|name| format!("env:{name}")));
        Ok(Self { model, url, credential })
    }

    pub fn describe(&self) -> Model {
        Model {
            provider: self.model.adapter_kind.as_lower_str().into(),
            name: self.model.model_name.to_string(),
            url: mask(self.url.as_str()).into(),
        }
    }

    /// Sends `prompt`. Dropping the stream closes the connection, which stops the model.
    pub async fn ask(self, prompt: Prompt, caller: &Caller) -> Result<BoxStream<'static, Chunk>> {
        let key = match &self.credential {
            Some(reference) => credential::resolve(reference, caller).await?,
            None => SecretString::default(),
        };
        let local = is_local(&self.url);
        // Building it reads the system's certificates.
        let client = blocking(move || client(local)).await?;
        let messages = prompt.messages.into_iter().map(|message| match message.role {
            Role::User => ChatMessage::user(message.text),
            Role::Assistant => ChatMessage::assistant(message.text),
        });
        let request = ChatRequest::new(messages.collect()).with_system(prompt.system);
        let options = ChatOptions::default()
            .with_stream_header_timeout(SILENCE_LIMIT)
            .with_stream_read_timeout(SILENCE_LIMIT);
        let (place, endpoint) = (self.describe().url, Endpoint::from_owned(self.url.as_str()));
        let auth = AuthData::from_single(key.expose_secret().trim());
        let target = ServiceTarget { endpoint, auth, model: self.model };
        let why = move |error: genai::Error| match (
            format!("{place}: {}", cause(&error)),
            key.expose_secret().trim(),
        ) {
            (said, "") => said,
            (said, key) => said.replace(key, MASK),
        };
        let reply = client.exec_chat_stream(target, request, Some(&options)).await;
        let stream = reply.map_err(|error| failure(&why(error)))?.stream;
        Ok(stream.map(move |event| chunk(event.map_err(&why))).boxed())
    }
}

/// `text` as an address to which a provider's path can be added.
fn base(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let path = url.path().trim_end_matches('/');
    url.set_path(&format!("{}/", path.trim_suffix("/chat/completions")));
    Some(url)
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Neither a redirect nor, for a model on this machine, a proxy may take the prompt elsewhere.
fn client(local: bool) -> Result<genai::Client> {
    let web =
        reqwest::Client::builder().connect_timeout(CONNECT_LIMIT).redirect(reqwest::redirect::Policy::none());
    let web = if local { web.no_proxy() } else { web }.build().map_err(|error| failure(&root(&error)))?;
    genai::Client::builder().with_reqwest(web).build().map_err(|error| failure(&cause(&error)))
}

fn chunk(event: Result<ChatStreamEvent, String>) -> Chunk {
    let of = |kind: &str| Chunk { kind: kind.into(), ..Chunk::default() };
    match event {
        Ok(ChatStreamEvent::Chunk(piece)) => Chunk { text: piece.content, ..of("text") },
        Ok(ChatStreamEvent::End(end)) => {
            let reason = end.captured_stop_reason.as_ref().map_or("no reason given", |reason| reason.raw());
            Chunk { finish: Some(reason.into()), ..of("finish") }
        }
        Ok(ChatStreamEvent::Start) => of("start"),
        Ok(ChatStreamEvent::Heartbeat) => of("heartbeat"),
        Ok(ChatStreamEvent::ToolCallChunk(_)) => of("tool-call"),
        Ok(ChatStreamEvent::ReasoningChunk(_) | ChatStreamEvent::ThoughtSignatureChunk(_)) => of("reasoning"),
        Err(error) => Chunk { error: Some(error), ..of("error") },
    }
}

/// What the server or the network said, without the layers around it.
fn cause(error: &genai::Error) -> String {
    match error {
        genai::Error::HttpError { status, body, .. } => format!("{status}: {}", body.trim()),
        genai::Error::ChatResponse { body, .. } => body.to_string(),
        genai::Error::WebStream { error, .. } => error.downcast_ref().map_or_else(|| root(&**error), cause),
        _ => error.to_string(),
    }
}

fn root(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root)
}
