//! `POST /sources:check`: what would come of a flow, with nothing stored.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::problem::Problem;
use pult_flow::{Finding, Flow, Outline};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::source::SourceSpec;
use super::{Version, version};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{self, Endpoint, Request};

#[derive(Serialize, JsonSchema)]
struct SourceCheck {
    /// Empty if the validator accepts the flow.
    findings: Vec<Finding>,
    outline: Outline,
    /// What an upload would make. Null for a refused flow.
    source: Option<SourceSpec>,
    /// Why the caller could make no version of the accepted flow now, such as a disabled policy.
    obstacle: Option<Problem>,
}

pub fn endpoint() -> Endpoint {
    Endpoint::query("POST /sources:check", Right::Publish, |request| Box::pin(check(request)))
        .summary("Validate a flow and outline its graph, without storing it")
        .takes_shape(Box::new(|_| json!({"type": "object"})))
        .limited_to(|limits| limits.flow_bytes)
        .answers::<SourceCheck>(200)
}

async fn check(mut request: Request) -> Result<Response> {
    let body = std::mem::take(&mut request.body);
    let examine = move || {
        let (content, document) = (http::canonical(&body), Value::Object(body));
        let (source, findings) = match Flow::from_json(&document) {
            Ok(flow) => (Some(SourceSpec::of(&flow, &document, &content)), Vec::new()),
            Err(findings) => (None, findings),
        };
        SourceCheck { findings, outline: Outline::of(&document), source, obstacle: None }
    };
    let mut check = tokio::task::spawn_blocking(examine).await.map_err(Error::internal)?;
    if let Some(source) = &check.source {
        let frozen =
            version::freeze(&mut request.plane.store.read().await?, &request.namespace, source).await;
        match frozen.and_then(|frozen| Version::guard_engine(&frozen, &request)) {
            Err(error) if error.0.status >= 500 => return Err(error),
            outcome => check.obstacle = outcome.err().map(|error| *error.into_problem()),
        }
    }
    Ok(Json(check).into_response())
}
