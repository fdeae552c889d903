//! Every way in which the gateway says no.

use http::header::{ALLOW, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use pult_api::activity;
use pult_replica::{Ending, Limit, Refusal, Standing, Withdrawal};
use pult_telemetry::Outcome;
use pult_translate::Untranslatable;
use pult_upstream::{Cooling, Failure};
use serde_json::{Value, json};

use crate::Reply;
use crate::headers::RequestId;
use crate::operation::Dialect;

/// SDKs retry at once, or not at all, when asked to wait for longer.
const LONGEST_USEFUL_WAIT: u64 = 60;

#[derive(Debug)]
pub struct Fault(Box<Details>);

#[derive(Debug)]
struct Details {
    status: StatusCode,
    code: String,
    message: String,
    param: Option<String>,
    advice: Advice,
    standing: Option<Standing>,
    details: Value,
    cause: Cause,
}

#[derive(Debug)]
enum Cause {
    Request,
    Provider(Failure),
    Withdrawal,
}

#[derive(Debug)]
enum Advice {
    None,
    Wait { seconds: u64 },
    DoNotRetry,
    Use(Method),
}

impl Fault {
    pub fn new(status: StatusCode, code: impl Into<String>, message: impl Into<String>) -> Self {
        let (code, message) = (code.into(), message.into());
        Self(Box::new(Details {
            status,
            code,
            message,
            param: None,
            advice: Advice::None,
            standing: None,
            details: Value::Null,
            cause: Cause::Request,
        }))
    }

    pub fn no_lease() -> Self {
        let message = "this gateway is out of touch with its control plane, so it cannot check keys";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", message).retry_after(1)
    }

    pub fn no_key() -> Self {
        let message = "send a key, as `Authorization: Bearer cpk_…` or in `x-api-key`";
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
    }

    pub fn bad_key() -> Self {
        let message = "the key is unknown, expired or revoked; those that pult issues start with cpk_";
        Self::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message)
    }

    pub fn untranslatable_answer() -> Self {
        let message = "the answer of the model's provider cannot be translated into this route's protocol";
        // It may be one answer's content, which says nothing about the provider's health.
        Self::new(StatusCode::BAD_GATEWAY, "upstream_error", message).caused_by(Failure::Reported)
    }

    pub fn no_route(path: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, "unknown_url", format!("the gateway has no route {path:.200}"))
    }

    pub fn wrong_method(right: Method) -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", format!("this route takes {right}"))
            .advise(Advice::Use(right))
    }

    pub fn compressed_body() -> Self {
        Self::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_encoding",
            "send the body without compression",
        )
    }

    pub fn too_large(limit: usize) -> Self {
        let message = format!("the body is larger than the limit of {limit} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
    }

    pub fn stalled_body() -> Self {
        Self::new(
            StatusCode::REQUEST_TIMEOUT,
            "request_timeout",
            "the body stopped arriving, or took too long",
        )
    }

    pub fn too_many_uploads(limit: usize) -> Self {
        let message = format!("this key is sending more than the limit of {limit} bytes of bodies at once");
        Self::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message).retry_after(1)
    }

    pub fn broken_body() -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_body", "the body broke off before its end")
    }

    pub fn bad_field(field: &str, complaint: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_field", format!("`{field}` {complaint}")).about(field)
    }

    /// The same whether the model is unknown, disabled or not granted.
    pub fn model_not_found(name: &str) -> Self {
        let message = format!("this key has no model `{name:.200}`; GET /v1/models lists those it has");
        Self::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model")
    }

    pub fn about(mut self, param: &str) -> Self {
        self.0.param = Some(param.into());
        self
    }

    pub fn retry_after(self, seconds: u64) -> Self {
        self.advise(Advice::Wait { seconds })
    }

    pub fn with_standing(mut self, standing: Standing) -> Self {
        self.0.standing = Some(standing);
        self
    }

    fn advise(mut self, advice: Advice) -> Self {
        self.0.advice = advice;
        self
    }

    pub fn with_details(mut self, details: Value) -> Self {
        self.0.details = details;
        self
    }

    pub fn caused_by(mut self, failure: Failure) -> Self {
        self.0.cause = Cause::Provider(failure);
        self
    }

    /// Set where the provider is to blame.
    pub const fn failure(&self) -> Option<Failure> {
        if let Cause::Provider(failure) = self.0.cause { Some(failure) } else { None }
    }

    /// For a call that had been admitted.
    pub const fn outcome(&self) -> Outcome {
        match self.0.cause {
            Cause::Request => Outcome::Rejected,
            Cause::Provider(Failure::TimedOut) => Outcome::TimedOut,
            Cause::Provider(_) => Outcome::Failed,
            Cause::Withdrawal => Outcome::Withdrawn,
        }
    }

    /// `sent` is the status of an answer that had begun.
    pub fn ending(&self, sent: Option<u16>) -> Ending {
        let is_refusal = matches!(self.0.cause, Cause::Request) && self.0.status.is_client_error();
        let outcome = if is_refusal { activity::Outcome::Refused } else { activity::Outcome::Failed };
        Ending::new(outcome, sent.or(Some(self.0.status.as_u16()))).with_code(&self.0.code)
    }

    pub fn to_json(&self, dialect: Dialect, id: &RequestId) -> Value {
        let Details { status, message, param, code, details, .. } = &*self.0;
        let is_overload = code == "overloaded_error" || self.failure() == Some(Failure::Status(529));
        let kind = match (status.as_u16(), dialect) {
            (401, _) => "authentication_error",
            (429, _) => "rate_limit_error",
            (500.., Dialect::Openai) => "server_error",
            (404, Dialect::Anthropic) => "not_found_error",
            (413, Dialect::Anthropic) => "request_too_large",
            (504, Dialect::Anthropic) => "timeout_error",
            (500.., Dialect::Anthropic) if is_overload => "overloaded_error",
            (500.., Dialect::Anthropic) => "api_error",
            _ => "invalid_request_error",
        };
        let mut error = json!({"message": message, "type": kind, "param": param, "code": code});
        if !details.is_null() {
            error["details"] = details.clone();
        }
        match dialect {
            Dialect::Openai => json!({"error": error}),
            Dialect::Anthropic => json!({"type": "error", "error": error, "request_id": id.as_str()}),
        }
    }

    pub(crate) fn into_reply(self, headers: &mut HeaderMap, dialect: Dialect, id: &RequestId) -> Reply {
        let Details { status, advice, standing, .. } = &*self.0;
        if let Advice::Wait { seconds } = advice {
            headers.insert(RETRY_AFTER, (*seconds).into());
        }
        if let Advice::Use(method) = advice {
            headers.extend(HeaderValue::from_str(method.as_str()).map(|method| (ALLOW, method)));
        }
        if matches!(advice, Advice::Wait { seconds } if *seconds > LONGEST_USEFUL_WAIT)
            || matches!(advice, Advice::DoNotRetry)
        {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        if *status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        Reply { status: *status, body: self.to_json(dialect, id).into(), standing: *standing }
    }
}

impl From<crate::json::Invalid> for Fault {
    fn from(invalid: crate::json::Invalid) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_json", format!("the body {invalid}"))
    }
}

impl From<Untranslatable> for Fault {
    fn from(refusal: Untranslatable) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "untranslatable", refusal.to_string()).about(&refusal.field)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let hint = match refusal.limit {
            Limit::Tokens => "; a call holds its `max_tokens` until it ends",
            Limit::Budget | Limit::Requests | Limit::Concurrency => "",
        };
        Self::new(StatusCode::TOO_MANY_REQUESTS, refusal.model_code(), format!("{refusal}{hint}"))
            .retry_after(refusal.retry_after())
            .with_standing(refusal.standing)
    }
}

impl From<Withdrawal> for Fault {
    fn from(withdrawal: Withdrawal) -> Self {
        let mut fault = match withdrawal {
            Withdrawal::Secret => Self::new(
                StatusCode::UNAUTHORIZED,
                "invalid_api_key",
                "the key was revoked, replaced or expired during this call",
            ),
            Withdrawal::Lease => Self::no_lease(),
            Withdrawal::Shutdown => Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "unavailable",
                "this gateway is shutting down; call again",
            ),
        };
        fault.0.cause = Cause::Withdrawal;
        fault
    }
}

impl From<Cooling> for Fault {
    fn from(cooling: Cooling) -> Self {
        let seconds = cooling.seconds();
        let message =
            format!("every model of this route is cooling down after failures; try again in {seconds} s");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "cooling_down", message).retry_after(seconds)
    }
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        let fault = |status, code| Self::new(status, code, format!("the model's provider {failure}"));
        match failure {
            Failure::TimedOut => fault(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout"),
            Failure::RateLimited(wait) => fault(StatusCode::TOO_MANY_REQUESTS, "upstream_rate_limited")
                .retry_after(wait.unwrap_or(1).max(1)),
            Failure::RefusedCredential
            | Failure::Forbidden
            | Failure::Misconfigured
            | Failure::NoSuchModel => {
                fault(StatusCode::BAD_GATEWAY, "upstream_misconfigured").advise(Advice::DoNotRetry)
            }
            _ => fault(StatusCode::BAD_GATEWAY, "upstream_error"),
        }
        .caused_by(failure)
    }
}
