//! What holds for every request to the console, whoever sends it.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};

/// A sign-in leaves for the identity provider by a link, so no form needs another origin.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; frame-ancestors 'none'; base-uri 'none'";
/// As for the API.
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

pub async fn protect(request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || is_from_here(request.headers()) {
        next.run(request.map(|body| Body::new(pult_net::Due::within(BODY_TIMEOUT, body)))).await
    } else {
        (StatusCode::FORBIDDEN, "The console takes no commands from other sites.").into_response()
    };
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert("cross-origin-opener-policy", HeaderValue::from_static("same-origin"));
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

/// This also guards the sign-in, which has no session to tie a form to. Browsers send
/// `Sec-Fetch-Site` only over HTTPS and to loopback, and `Origin` always.
fn is_from_here(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").map(|(_, host)| host) == text("host"),
        (None, None) => true,
    }
}
