//! The workload's routes, and who may use them.

use std::sync::Arc;

use a2a::A2AError;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use pult_api::secret::Sha256;

use super::agent::Agent;
use super::card::{card, merged};
use super::rpc::{self, Answer, Envelope};
use super::sse::{self, failure_mark};
use super::store::Caller;

const CALLER_HEADER: &str = "pult-caller";
/// Leaves room for the longest text allowed, with every byte escaped.
pub(super) const MAX_BODY_BYTES: usize = 8 << 20;

pub(super) fn router(agent: Agent, url: &str) -> Router {
    let current = Arc::new(card(&agent, url));
    let merged = Arc::new(merged((*current).clone(), url));
    // A client that says it speaks 1.0 may have a parser that refuses unknown members.
    let card = async move |headers: HeaderMap| {
        Json(if headers.get(a2a::SVC_PARAM_VERSION).is_some_and(|it| it == a2a::VERSION) {
            current
        } else {
            merged
        })
    };
    let agent = Arc::new(agent);
    Router::new()
        .route("/", post(call).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
        .route("/.well-known/agent-card.json", get(card))
        .fallback(async || StatusCode::NOT_FOUND)
        .layer(middleware::from_fn_with_state(agent.spec.registry_secret, only_registry))
        // A layer covers only what was added before it.
        .route("/healthz", get(async |State(agent): State<Arc<Agent>>| Json(agent.health())))
        .with_state(agent)
}

/// Hashes are compared, so the time that it takes says nothing about the secret.
async fn only_registry(State(secret): State<Sha256>, request: Request, next: Next) -> Response {
    let credential =
        request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    match credential {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") && Sha256::of(token) == secret => {
            next.run(request).await
        }
        _ => {
            let advice = "call this agent through the registry\n";
            (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response()
        }
    }
}

async fn call(
    State(agent): State<Arc<Agent>>,
    headers: HeaderMap,
    body: Result<Bytes, BytesRejection>,
) -> Response {
    let body = match body {
        Ok(body) => body,
        Err(rejection) => {
            let problem = format!("the body is cut short, or over the limit of {} MiB", MAX_BODY_BYTES >> 20);
            let answer = Envelope::ANONYMOUS.wrap(Err(A2AError::invalid_request(problem)));
            return (rejection.status(), Json(answer)).into_response();
        }
    };
    let header = |name| headers.get(name).map(HeaderValue::as_bytes).unwrap_or_default();
    let request = rpc::Request {
        caller: Caller::new(header(CALLER_HEADER)),
        version: &String::from_utf8_lossy(header(a2a::SVC_PARAM_VERSION)),
        content_type: &String::from_utf8_lossy(header("content-type")),
        body: &body,
    };
    match rpc::answer(&agent, request).await {
        (envelope, Ok(Answer::Stream(events))) => sse::respond(events, envelope),
        (envelope, Ok(Answer::Whole { result, failed })) => {
            (failure_mark(failed), Json(envelope.wrap(Ok(result)))).into_response()
        }
        (envelope, Err(error)) => (failure_mark(true), Json(envelope.wrap(Err(error)))).into_response(),
    }
}
