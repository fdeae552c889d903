//! What a caller learns when a provider says no.
//!
//! Only a complaint about the request itself, or an error within an answer, is quoted. All else is
//! between pult and the provider: its 401, passed on, would tell the caller that a good key is bad.

use http::StatusCode;
use pult_upstream::{Failure, Target};
use serde_json::Value;

use crate::fault::Fault;

/// For an error inside an answer or a stream whose status was a success.
pub fn reported(target: &Target, body: &[u8]) -> Fault {
    quote(target, StatusCode::BAD_GATEWAY, body).caused_by(Failure::Reported)
}

pub fn quote(target: &Target, status: StatusCode, body: &[u8]) -> Fault {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let error = json.get("error").or_else(|| json.pointer("/response/error")).unwrap_or(&json);
    let redactor = target.redactor();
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
