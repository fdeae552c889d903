//! Calling a workload.

use std::time::Duration;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode};
use secrecy::ExposeSecret as _;

use crate::access::Destination;
use crate::rejection::Rejection;

/// Only these cross the registry, so no credential goes in and no address comes out.
const REQUEST_HEADERS: [&str; 4] = ["content-type", "accept", "a2a-version", "a2a-extensions"];
const CARD_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn send(
    http: &reqwest::Client,
    destination: &Destination,
    method: Method,
    path: &str,
    headers: &HeaderMap,
    body: Option<Bytes>,
) -> Result<reqwest::Response, Rejection> {
    let mut request = http
        .request(method, format!("{}{path}", destination.url))
        .headers(only(&REQUEST_HEADERS, headers))
        .header("pult-caller", &destination.caller);
    if let Some(secret) = &destination.agent.secret {
        request = request.bearer_auth(secret.expose_secret());
    }
    request = match body {
        Some(body) => request.header("te", "trailers").body(body),
        None => request.timeout(CARD_TIMEOUT),
    };
    let failed = |complaint| Rejection::workload(&destination.id, complaint);
    let answer = request.send().await.map_err(|_| failed("cannot be reached"))?;
    match answer.status() {
        // Passed on, it would tell the caller that a good credential is bad.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(failed("refused the registry's credential")),
        status if status.is_redirection() => Err(failed("answered with a redirect")),
        _ => Ok(answer),
    }
}

pub fn only(names: &[&str], headers: &HeaderMap) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| names.contains(&name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}
