//! The checks that every request passes: its Host, its Origin and, for all but the page itself, its token.

use std::sync::Arc;

use axum::Json;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::server::Seat;
use super::sessions::{Access, Sessions};
use crate::api::loopback::is_from_stranger;
use crate::api::{Code, Error};

/// Cookies ignore ports, and would reach whatever is forwarded from a host.
const TOKEN_HEADER: &str = "x-towline-token";

const SENT_ALWAYS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'self'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone)]
pub struct Guard {
    pub port: u16,
    pub sessions: Arc<Sessions>,
}

/// What a request that has passed may call on.
#[derive(Clone)]
pub struct Pass {
    guard: Guard,
    token: Arc<str>,
}

impl Pass {
    /// Counts as a use of the session. False once that has ended.
    pub fn renew(&self) -> bool {
        self.guard.sessions.admit(self.guard.port, &self.token).is_some()
    }
}

fn refuse(status: StatusCode, why: &str) -> Response {
    let error = Error::new(Code::Denied, why).hint("`towline panel` makes a new link");
    (status, Json(json!({ "ok": false, "error": error }))).into_response()
}

fn is_own(headers: &HeaderMap, port: u16) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let Some(host) = text("host") else { return false };
    let (name, given) = host.rsplit_once(':').unwrap_or((host, "80"));
    matches!(name, "127.0.0.1" | "localhost")
        && given == port.to_string()
        && text("origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host))
}

pub async fn check_site(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match is_own(request.headers(), guard.port) {
        true => next.run(request).await,
        false => refuse(StatusCode::FORBIDDEN, "the panel answers only its own page"),
    };
    for (name, value) in SENT_ALWAYS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn check_token(State(guard): State<Guard>, mut request: Request, next: Next) -> Response {
    let token = request.headers().get(TOKEN_HEADER).and_then(|value| value.to_str().ok());
    let token: Arc<str> = token.unwrap_or_default().into();
    let Some(client) = guard.sessions.admit(guard.port, &token) else {
        return refuse(StatusCode::UNAUTHORIZED, "this page has no access to the panel");
    };
    request.extensions_mut().insert(client);
    request.extensions_mut().insert(Pass { guard, token });
    next.run(request).await
}

#[derive(Deserialize)]
pub struct Redeem {
    code: String,
}

pub async fn redeem(
    State(guard): State<Guard>,
    ConnectInfo(seat): ConnectInfo<Seat>,
    Json(Redeem { code }): Json<Redeem>,
) -> Response {
    // A browser is given the link as an argument, which other users of this machine can read.
    if seat.peer.is_some_and(|peer| is_from_stranger(peer, guard.port)) {
        return refuse(StatusCode::FORBIDDEN, "this link is for another user of this machine");
    }
    match guard.sessions.enter(guard.port, &code) {
        Some(Access { token, key }) => {
            Json(json!({ "ok": true, "token": token, "key": key })).into_response()
        }
        None => refuse(StatusCode::UNAUTHORIZED, "this link has been used, or is too old"),
    }
}

#[derive(Deserialize)]
pub struct Challenge {
    nonce: String,
}

pub async fn prove(State(guard): State<Guard>, Json(Challenge { nonce }): Json<Challenge>) -> Response {
    Json(json!({ "ok": true, "proofs": guard.sessions.proofs(&nonce) })).into_response()
}
