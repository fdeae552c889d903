//! What a caller learns when a provider says no.

use http::StatusCode;
use serde_json::Value;

use crate::fault::Fault;
use crate::targets::Provider;
use crate::upstream::Failure;

/// For an answer whose status is not a success.
///
/// Only a complaint about the request itself is quoted. All else is between pult and the provider:
/// its 401, passed on, would tell the caller that a good key is bad.
pub fn refusal(provider: &Provider, status: StatusCode, retry_after: Option<u64>, body: &[u8]) -> Fault {
    match status.as_u16() {
        400 | 413 | 422 => quote(provider, status, body),
        429 => Fault::new(status, "upstream_rate_limited", "the model's provider is at its own rate limit")
            .retry_after(retry_after.unwrap_or(1).max(1)),
        401 | 403 => provider.blame(Failure::RefusedCredential),
        404 => provider.blame(Failure::NoSuchModel),
        408 | 504 => provider.blame(Failure::TimedOut),
        other => provider.blame(Failure::Status(other)),
    }
}

/// For an error inside an answer or a stream whose status was a success.
pub fn reported(provider: &Provider, body: &[u8]) -> Fault {
    provider.blame(Failure::Reported);
    quote(provider, StatusCode::BAD_GATEWAY, body)
}

fn quote(provider: &Provider, status: StatusCode, body: &[u8]) -> Fault {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = json.get("error").unwrap_or(&json);
    let redactor = provider.redactor();
    let field = |name: &str| error[name].as_str().map(|text| redactor.clean(text));

    // The shapes of OpenAI, of servers built on FastAPI, and of those that send a bare string.
    let message = field("message")
        .or_else(|| field("detail"))
        .or_else(|| error.pointer("/detail/0/msg").unwrap_or(error).as_str().map(|text| redactor.clean(text)))
        .unwrap_or_else(|| "the model's provider rejected the request, and gave no reason".into());
    let code = field("code").or_else(|| field("type")).unwrap_or_else(|| "upstream_error".into());
    let fault = Fault::new(status, code, message);
    match field("param") {
        Some(param) => fault.about(&param),
        None => fault,
    }
}
