//! The agent registry: the one door to published agents.
//!
//! It checks the caller against the snapshot, and calls the agent's workload with a secret that only
//! the two of them hold. Calls and answers pass through as they are; only a stream that is cut short
//! gets an event of the registry's own.

mod access;
mod activity;
mod answer;
mod card;
mod rejection;
#[cfg(test)]
mod tests;
mod workload;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody as _};
use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::http::header::HOST;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use pult_api::REGISTRY_ROOT;
use pult_api::activity::RequestId;
use pult_net::TlsError;
use pult_replica::{Replica, Ticket};
use serde_json::{Value, json};

use crate::access::{Caller, Destination};
use crate::rejection::Rejection;

const CARD_PATH: &str = "/.well-known/agent-card.json";
const BODY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    /// Where callers reach this server. Without it, cards name the host of the request.
    pub public_url: Option<String>,
    /// Whether this server listens with TLS.
    pub tls: bool,
    pub max_body_bytes: usize,
}

/// How long a workload may keep the registry waiting.
#[derive(Clone, Copy)]
struct Patience {
    /// For the start of an answer. A flow is stopped sooner, so only a process that hangs meets it.
    answer: Duration,
    /// Between two pieces of an answer. A stream has a comment every few seconds.
    silence: Duration,
}

const PATIENCE: Patience = Patience { answer: Duration::from_secs(330), silence: Duration::from_secs(30) };

struct Registry {
    patience: Patience,
    replica: Arc<Replica>,
    settings: RegistrySettings,
    http: reqwest::Client,
}

/// Everything under `/agent-registry`, with full paths.
pub fn router(replica: Arc<Replica>, settings: RegistrySettings) -> Result<Router, TlsError> {
    router_with(replica, settings, PATIENCE)
}

fn router_with(
    replica: Arc<Replica>,
    settings: RegistrySettings,
    patience: Patience,
) -> Result<Router, TlsError> {
    let registry = Arc::new(Registry { patience, replica, settings, http: pult_net::local_http_client()? });
    let at = |path: &str| format!("{REGISTRY_ROOT}{path}");
    Ok(Router::new()
        .route(&at("/agents"), get(list).fallback(wrong_method))
        .route(&at("/agents/{id}"), post(call).fallback(wrong_method))
        .route(&at("/agents/{id}/"), post(call).fallback(wrong_method))
        .route(&at(&format!("/agents/{{id}}{CARD_PATH}")), get(card).fallback(wrong_method))
        .route(&at("/{*rest}"), any(no_route))
        .with_state(registry))
}

type Shared = State<Arc<Registry>>;
/// A path that cannot be decoded is an unknown agent, and must not get ahead of authentication.
type AgentId = Result<Path<String>, PathRejection>;

async fn list(State(registry): Shared, headers: HeaderMap) -> Result<Json<Value>, Rejection> {
    let view = registry.replica.view().ok_or_else(Rejection::no_lease)?;
    let caller = Caller::identify(&view, &headers, None)?;
    let root = registry.public_root(&headers)?;
    let items = view.catalog().agents.iter().filter_map(|(id, agent)| {
        let route = agent.entry.selected.as_ref().filter(|_| caller.may_call(&view, id, &agent.entry))?;
        let url = format!("{root}/agents/{id}");
        Some(json!({
            "id": id, "name": agent.entry.name, "description": agent.entry.description,
            "version": route.version, "url": url, "cardUrl": format!("{url}{CARD_PATH}"),
        }))
    });
    Ok(Json(json!({"items": items.collect::<Vec<_>>(), "nextCursor": null})))
}

async fn card(State(registry): Shared, id: AgentId, headers: HeaderMap) -> Result<Response, Rejection> {
    let id = id.map(|Path(id)| id).unwrap_or_default();
    let destination = Destination::find(&registry.replica, &headers, &id)?;
    let url = format!("{}/agents/{id}", registry.public_root(&headers)?);
    let answer = workload::send(&registry.http, &destination, Method::GET, CARD_PATH, &headers, None).await?;
    card::publish(answer, &destination, &url).await.map(|card| card::respond(&card, &headers))
}

async fn call(State(registry): Shared, id: AgentId, headers: HeaderMap, body: Body) -> Response {
    let request_id = RequestId::next();
    ([("x-request-id", request_id.to_string())], pass_call(&registry, id, headers, body, request_id).await)
        .into_response()
}

async fn pass_call(
    registry: &Registry,
    id: AgentId,
    headers: HeaderMap,
    mut body: Body,
    request_id: RequestId,
) -> Result<Response, Rejection> {
    let id = id.map(|Path(id)| id).unwrap_or_default();
    let whole = match Destination::find(&registry.replica, &headers, &id) {
        Ok(_) => read(&mut body, registry.settings.max_body_bytes).await,
        Err(rejection) => Err(rejection),
    };
    let ticket = Ticket { id: request_id, operation: whole.as_deref().map_or("", activity::operation_of) };
    let body = whole.inspect_err(|rejection| {
        activity::note_refusal(&registry.replica, &headers, &id, ticket, rejection);
        pult_net::discard_body(body);
    })?;
    // Looked up afresh: the key or the route may have been withdrawn while the body was arriving.
    let (destination, mut permit) = Destination::admit(&registry.replica, &headers, &id, ticket).await?;
    let Patience { answer: limit, silence } = registry.patience;
    let sent = workload::send(&registry.http, &destination, Method::POST, "/", &headers, Some(body.clone()));
    let hangs = |_| Err(Rejection::workload_hangs(&destination.id, limit));
    match tokio::time::timeout(limit, sent).await.unwrap_or_else(hangs) {
        Ok(answer) => Ok(answer::pass_on(answer, &body, permit, silence)),
        Err(rejection) => {
            answer::settle(&mut permit, true, rejection.ending());
            Err(rejection)
        }
    }
}

async fn wrong_method(State(registry): Shared, headers: HeaderMap) -> Rejection {
    registry.once_authenticated(&headers, Rejection::wrong_method())
}

async fn no_route(State(registry): Shared, headers: HeaderMap) -> Rejection {
    registry.once_authenticated(&headers, Rejection::no_route())
}

async fn read(body: &mut Body, limit: usize) -> Result<Bytes, Rejection> {
    if body.size_hint().lower() > limit as u64 {
        return Err(Rejection::too_large(limit));
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => {
            let whole = whole.to_bytes();
            pult_api::json::check_values(&whole).map_err(Rejection::too_many_values)?;
            Ok(whole)
        }
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(Rejection::too_large(limit)),
        _ => Err(Rejection::broken_body()),
    }
}

impl Registry {
    fn public_root(&self, headers: &HeaderMap) -> Result<String, Rejection> {
        if let Some(url) = &self.settings.public_url {
            return Ok(format!("{}{REGISTRY_ROOT}", url.trim_end_matches('/')));
        }
        let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let scheme = if self.settings.tls { "https" } else { "http" };
        Ok(format!("{scheme}://{}{REGISTRY_ROOT}", host.ok_or_else(Rejection::no_host)?))
    }

    fn once_authenticated(&self, headers: &HeaderMap, rejection: Rejection) -> Rejection {
        let Some(view) = self.replica.view() else { return Rejection::no_lease() };
        Caller::identify(&view, headers, None).err().unwrap_or(rejection)
    }
}
