//! Taking in what replicas have counted, and reporting it.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::time::Time;
use pult_api::usage::{UsageBatch, UsageReport};
use pult_store::{UsageGroup, UsageQuery};
use serde::Deserialize as _;
use serde_json::Value;

use super::fold::fold;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};

const DEFAULT_RANGE: Duration = Duration::from_secs(30 * 24 * 3600);
/// A batch holds a row for each key and model that was used.
const BATCH_BYTES: usize = 64 << 20;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /replication/usage", Right::Replicate, |request| Box::pin(record(request)))
            .limited_to(|_| BATCH_BYTES)
            .for_replicas(),
        Endpoint::query("GET /usage", Right::ReadUsage, |request| Box::pin(report(request)))
            .summary("Sum requests, tokens and cost")
            .in_namespace()
            .parameter("from", "An RFC 3339 time or a date in UTC; 30 days before `to` by default. Usage is kept by the minute.")
            .parameter("to", "The end, which is not included; now by default.")
            .parameter("groupBy", "Any of key, model, owner, agent and day, with commas between.")
            .answers::<UsageReport>(200),
    ]
}

async fn record(request: Request) -> Result<Response> {
    let batch: UsageBatch = request.replica_body()?;
    let mut tx = request.plane.store.write().await?;
    if tx.advance_usage_queue(&batch.queue, batch.number).await? {
        tx.put_in_usage_inbox(&request.content).await?;
    }
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn report(request: Request) -> Result<Response> {
    let time = |name: &str| {
        request.parameter_with(name, |text| {
            // In a query, the plus sign of an offset that was not escaped arrives as a space.
            text.replace(' ', "+")
                .parse::<Time>()
                .or_else(|error| format!("{text}T00:00:00Z").parse().map_err(|_| error))
        })
    };
    let to = time("to")?.unwrap_or_else(|| Time::now() + Duration::from_millis(1));
    let from = time("from")?.unwrap_or_else(|| (to - DEFAULT_RANGE).max(Time::default()).min(to));
    if from > to {
        return Err(Error::invalid("from", "must not be later than to"));
    }
    let names = request
        .parameter("groupBy")
        .unwrap_or_default()
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    let mut groups = Vec::new();
    for name in names {
        let group = UsageGroup::deserialize(Value::from(name))
            .map_err(|_| Error::invalid("groupBy", "expected any of key, model, owner, agent and day"))?;
        if !groups.contains(&group) {
            groups.push(group);
        }
    }
    let query = UsageQuery { namespace: request.namespace.clone(), from, to, groups };
    fold(&request.plane).await?;
    let items = request.plane.store.read().await?.usage(&query).await?;
    Ok(Json(UsageReport { from, to, items }).into_response())
}
