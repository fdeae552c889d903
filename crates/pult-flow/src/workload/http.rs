//! The workload's routes, and who may use them.

use std::sync::Arc;

use a2a::{A2AError, JsonRpcId, JsonRpcResponse};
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
use super::card::card;
use super::rpc;
use super::tasks::Caller;

const CALLER_HEADER: &str = "pult-caller";
/// Leaves room for the longest text allowed, with every byte escaped.
pub(super) const MAX_BODY_BYTES: usize = 8 << 20;

pub(super) fn router(agent: Agent, url: &str) -> Router {
    let card = Json(Arc::new(card(&agent, url)));
    let agent = Arc::new(agent);
    Router::new()
        .route("/", post(call).layer(DefaultBodyLimit::max(MAX_BODY_BYTES)))
        .route("/.well-known/agent-card.json", get(async move || card))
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
    let header = |name| headers.get(name).map(HeaderValue::as_bytes).unwrap_or_default();
    match body {
        Ok(body) => {
            let caller = Caller::new(header(CALLER_HEADER));
            Json(rpc::answer(agent, caller, header(a2a::SVC_PARAM_VERSION), &body).await).into_response()
        }
        Err(rejection) => {
            let problem = format!("the body is cut short, or over the limit of {} MiB", MAX_BODY_BYTES >> 20);
            let answer = JsonRpcResponse::error(JsonRpcId::Null, A2AError::invalid_request(problem).into());
            (rejection.status(), Json(answer)).into_response()
        }
    }
}
