//! Events that are sent to pult, by whoever knows the source's secret.

use std::collections::BTreeMap;
use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse as _, Response};
use pult_api::automation::event::EventReceipt;
use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::secret::{Sha256, bearer};
use pult_store::{Address, Reader};
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::Value;

use super::hiding::{each_text, hide_repeats};
use super::{EventSource, LARGEST_EVENT, NewEvent, SourceType, accept};
use crate::error::{Error, Result};
use crate::http::{Endpoint, read_body};
use crate::model::{Typed, find, typed};
use crate::plane::Plane;

pub(super) const SIGNATURE: &str = "x-hub-signature-256";
pub(super) const DELIVERY: &str = "idempotency-key";
const DELIVERY_IDS: [&str; 3] = [DELIVERY, "x-github-delivery", "webhook-id"];
/// A header whose name holds one of these may be a credential, or a proxy's note of an address.
const UNKEPT: [&str; 12] = [
    "auth",
    "token",
    "secret",
    "signature",
    "-key",
    "apikey",
    "password",
    "cookie",
    "jwt",
    "session",
    "forwarded",
    "real-ip",
];

pub fn endpoint() -> Endpoint {
    Endpoint::signed("POST /event-sources/{id}/events", |plane, address, headers, body| {
        Box::pin(receive(plane, address, headers, body))
    })
    .summary(
        "Send an event: any JSON, with the source's secret as a bearer token or as an HMAC in X-Hub-Signature-256",
    )
    .takes::<Value>()
    .answers::<EventReceipt>(202)
}

async fn receive(
    plane: Arc<Plane>,
    address: Address,
    headers: HeaderMap,
    body: &mut Body,
) -> Result<Response> {
    let content = read_body(body, LARGEST_EVENT).await?;
    // First without the writers' queue, which a stranger must not be able to fill.
    let mut reader = plane.store.read().await?;
    let source = authenticate(&plane, &mut reader, &address, &headers, &content).await?;
    let secret = EventSource::secret(&plane, &mut reader, &source).await?.unwrap_or_default();
    drop(reader);
    let id = DELIVERY_IDS.iter().find_map(|name| headers.get(*name)).filter(|id| !id.is_empty()).map(text);
    let mut event = NewEvent { id, headers: kept(&headers), body: parse(&content)? };
    let hide = |text: &mut String| hide_repeats(secret.expose_secret().trim(), text);
    each_text(&mut event.body, &hide);
    event.headers.values_mut().for_each(hide);

    let mut tx = plane.store.write_after_others().await?;
    let source = authenticate(&plane, &mut tx, &address, &headers, &content).await?;
    if !EventSource::is_open(&source) {
        return Err(Error::conflict("disabled", format!("{address} is switched off")));
    }
    let receipt = accept(&mut tx, &source, event).await?;
    tx.commit().await?;
    Ok((StatusCode::ACCEPTED, Json(receipt)).into_response())
}

/// A stranger cannot tell a wrong secret from a source that does not exist.
async fn authenticate(
    plane: &Plane,
    reader: &mut Reader,
    address: &Address,
    headers: &HeaderMap,
    content: &[u8],
) -> Result<Typed<EventSource>> {
    if let Some(source) = find::<EventSource>(reader, address).await?
        && admits(plane, reader, &source, headers, content).await?
    {
        return Ok(source);
    }
    // A sender that names no namespace finds its source by the id and the secret.
    if address.namespace == DEFAULT_NAMESPACE {
        let mut found = None;
        for record in reader.namesakes(address).await? {
            let source = typed::<EventSource>(&record)?;
            if admits(plane, reader, &source, headers, content).await? && found.replace(source).is_some() {
                let detail =
                    "sources of several namespaces have this id and this secret; add ?namespace=NAME";
                return Err(Error::conflict("ambiguous", detail));
            }
        }
        if let Some(source) = found {
            return Ok(source);
        }
    }
    let detail = "no webhook source has this address and this secret; send the secret as `Authorization: Bearer`, \
        or the body's HMAC as `X-Hub-Signature-256: sha256=HEX`";
    Err(Error::new(401, "unauthenticated", detail))
}

async fn admits(
    plane: &Plane,
    reader: &mut Reader,
    source: &Typed<EventSource>,
    headers: &HeaderMap,
    content: &[u8],
) -> Result<bool> {
    if source.spec.r#type != SourceType::Webhook {
        return Ok(false);
    }
    let secret = EventSource::secret(plane, reader, source).await?;
    Ok(secret.is_some_and(|it| !it.expose_secret().trim().is_empty() && is_proven(&it, headers, content)))
}

fn is_proven(secret: &SecretString, headers: &HeaderMap, content: &[u8]) -> bool {
    let token = bearer(headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes));
    let tag = headers.get(SIGNATURE).and_then(|it| hex::decode(it.as_bytes().strip_prefix(b"sha256=")?).ok());
    // Hashes are compared, so the time that it takes tells nothing of the secret.
    token.is_some_and(|token| Sha256::of(token) == Sha256::of(secret.expose_secret().trim()))
        || tag.is_some_and(|tag| hmac::verify(&key(secret), content, &tag).is_ok())
}

/// A secret that was read from a file often ends in a newline, which its sender does not have.
fn key(secret: &SecretString) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().trim().as_bytes())
}

pub(super) fn signature(secret: &SecretString, content: &[u8]) -> String {
    format!("sha256={}", hex::encode(hmac::sign(&key(secret), content)))
}

fn parse(content: &[u8]) -> Result<Value> {
    serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content))
        .map_err(|error| Error::new(400, "malformed_json", format!("an event must be JSON: {error}")))
}

fn text(value: &HeaderValue) -> String {
    String::from_utf8_lossy(value.as_bytes()).into()
}

fn kept(headers: &HeaderMap) -> BTreeMap<String, String> {
    let is_kept = |name: &str| {
        (name.starts_with("x-") || name.starts_with("ce-") || ["content-type", "user-agent"].contains(&name))
            && !UNKEPT.iter().any(|word| name.contains(word))
    };
    headers
        .iter()
        .filter(|(name, _)| is_kept(name.as_str()))
        .map(|(name, it)| (name.to_string(), text(it)))
        .collect()
}
