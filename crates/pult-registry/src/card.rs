//! An agent's card, as callers must see it: under its public name and address.

use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, IF_NONE_MATCH, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};
use http_body_util::{BodyExt as _, Limited};
use pult_api::secret::Sha256;
use serde_json::{Map, Value};

use crate::access::Destination;
use crate::rejection::Rejection;

const MAX_CARD_BYTES: usize = 1 << 20;

pub async fn publish(
    answer: reqwest::Response,
    destination: &Destination,
    url: &str,
) -> Result<Value, Rejection> {
    let mut card =
        read(answer).await.ok_or_else(|| Rejection::workload(&destination.id, "has no valid card"))?;
    let entry = &destination.agent.entry;
    for (field, text) in [("name", &entry.name), ("description", &entry.description)] {
        if !text.is_empty() {
            card.insert(field.into(), text.as_str().into());
        }
    }
    if let Some(own) = card.get_mut("url") {
        *own = url.into();
    }
    // The second is the first's name in A2A 0.3.
    for list in ["supportedInterfaces", "additionalInterfaces"] {
        let interfaces = card.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for interface in interfaces.filter_map(Value::as_object_mut) {
            interface.insert("url".into(), url.into());
        }
    }
    Ok(card.into())
}

/// Only the caller may cache it: a shared cache would show it to anybody.
pub fn respond(card: &Value, request: &HeaderMap) -> Response {
    let json = card.to_string();
    let tag = format!("\"{:.32}\"", Sha256::of(&json));
    let caching = [(CACHE_CONTROL, "private, max-age=60"), (VARY, "a2a-version"), (ETAG, &*tag)];
    if request.get(IF_NONE_MATCH).and_then(|known| known.to_str().ok()).is_some_and(|it| it.contains(&tag)) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(CONTENT_TYPE, "application/json")], json).into_response()
}

async fn read(answer: reqwest::Response) -> Option<Map<String, Value>> {
    let body = reqwest::Body::from(answer.error_for_status().ok()?);
    serde_json::from_slice(&Limited::new(body, MAX_CARD_BYTES).collect().await.ok()?.to_bytes()).ok()
}
