//! Every way in which the registry says no.

use std::time::Duration;

use axum::Json;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use pult_api::activity::Outcome;
use pult_api::problem::Problem;
use pult_replica::{Ending, Refusal};

pub struct Rejection {
    problem: Box<Problem>,
    retry_after: Option<u64>,
}

impl Rejection {
    fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        Self { problem: Box::new(Problem::new(status, code, detail)), retry_after: None }
    }

    pub fn ending(&self) -> Ending {
        let outcome = if self.problem.status < 500 { Outcome::Refused } else { Outcome::Failed };
        Ending::new(outcome, Some(self.problem.status)).with_code(&self.problem.code)
    }

    pub fn no_lease() -> Self {
        let detail = "this registry is out of touch with its control plane, so it cannot check credentials";
        Self { retry_after: Some(1), ..Self::new(503, "unavailable", detail) }
    }

    pub fn unauthenticated() -> Self {
        Self::new(401, "unauthenticated", "send a valid key or token as `Authorization: Bearer …`")
    }

    /// The same whether the agent is unknown, unpublished or not granted.
    pub fn no_agent() -> Self {
        let detail =
            "you have no published agent with this id; GET /agent-registry/agents lists those you have";
        Self::new(404, "agent_not_found", detail)
    }

    pub fn no_route() -> Self {
        Self::new(404, "not_found", "the registry has no such route; start at GET /agent-registry/agents")
    }

    pub fn wrong_method() -> Self {
        Self::new(405, "method_not_allowed", "an agent takes POST; its card and the list of agents take GET")
    }

    pub fn no_host() -> Self {
        Self::new(400, "invalid_request", "the request needs a valid Host header")
    }

    pub fn broken_body() -> Self {
        Self::new(400, "invalid_request", "the body stopped arriving before its end")
    }

    pub fn too_large(limit: usize) -> Self {
        Self::new(413, "too_large", format!("the body is larger than the limit of {limit} bytes"))
    }

    pub fn too_many_values(rule: &'static str) -> Self {
        Self::new(413, "too_large", rule)
    }

    /// `complaint` is fixed text, so that a workload's address cannot get into the answer or the log.
    pub fn workload(agent: &str, complaint: &'static str) -> Self {
        let detail = format!("the workload of agent {agent} {complaint}");
        tracing::warn!("{detail}");
        Self::new(502, "workload_failed", detail)
    }

    pub fn workload_hangs(agent: &str, waited: Duration) -> Self {
        let detail = format!("the workload of agent {agent} did not answer within {waited:?}");
        tracing::warn!("{detail}");
        Self::new(504, "workload_timeout", detail)
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self {
            retry_after: Some(refusal.retry_after()),
            ..Self::new(429, Refusal::AGENT_CODE, refusal.to_string())
        }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.problem.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(CONTENT_TYPE, "application/problem+json")], Json(self.problem)).into_response();
        response.headers_mut().extend(self.retry_after.map(|seconds| (RETRY_AFTER, seconds.into())));
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
