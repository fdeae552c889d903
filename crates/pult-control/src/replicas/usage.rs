//! Taking in what replicas have counted, and reporting it.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::time::Time;
use pult_api::usage::{UsageBatch, UsageReport};
use pult_store::{UsageGroup, UsageQuery, UsageSlot};
use serde::Deserialize as _;
use serde_json::Value;

use crate::access::Key;
use crate::auth::{Right, SubjectType};
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::{find, untyped};

const DEFAULT_RANGE: Duration = Duration::from_secs(30 * 24 * 3600);
/// A batch holds a row for each key and model that was used.
const BATCH_BYTES: usize = 64 << 20;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /replication/usage", Right::Replicate, |request| Box::pin(record(request)))
            .limited_to(|_| BATCH_BYTES)
            .unlisted(),
        Endpoint::query("GET /usage", Right::Admin, |request| Box::pin(report(request)))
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
        for row in &batch.rows {
            let (namespace, id) = row.caller.split_once('/').unwrap_or(("", &row.caller));
            let mut key = find::<Key>(&mut tx, &Key::address(namespace, id)).await?;
            if let Some(key) = key.as_mut().filter(|key| key.private.last_used_at < Some(row.at)) {
                key.private.last_used_at = Some(row.at);
                tx.touch(&untyped::<Key>(key)?).await?;
            }
            let owner = key.map(|key| key.spec.owner);
            let owning_agent =
                owner.as_ref().filter(|owner| owner.category == SubjectType::Agent).map(|owner| &owner.id);
            let slot = UsageSlot {
                at: row.at,
                namespace,
                key: id,
                model: row.model.as_deref().unwrap_or_default(),
                agent: row.agent.as_ref().or(owning_agent).map_or("", String::as_str),
                owner: &owner.as_ref().map(ToString::to_string).unwrap_or_default(),
            };
            tx.add_usage(&slot, &row.counts).await?;
        }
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
    let items = request.plane.store.read().await?.usage(&query).await?;
    Ok(Json(UsageReport { from, to, items }).into_response())
}
