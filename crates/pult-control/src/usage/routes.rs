//! Taking in what replicas have counted, and reporting it.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::time::Time;
use pult_api::usage::{Group, UsageBatch, UsageReport};
use pult_store::UsageQuery;

use super::fold::fold;
use super::parameters::{self, FORMAT};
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
        as_report(Endpoint::query("GET /usage", Right::ReadUsage, |request| Box::pin(of_all(request))))
            .summary("Sum requests, tokens, cost and latency")
            .parameter("owner", "Only this owner's, such as `human:ada`."),
        as_report(Endpoint::query("GET /me/usage", Right::SignedIn, |request| Box::pin(of_caller(request))))
            .summary("Sum the usage of your own keys and tokens"),
    ]
}

fn as_report(endpoint: Endpoint) -> Endpoint {
    endpoint
        .in_namespace()
        .parameter("from", "An RFC 3339 time or a date in UTC; 30 days before `to` by default. Usage is kept by the minute.")
        .parameter("to", "The end, which is not included; now by default.")
        .parameter("groupBy", "Any of key, model, owner, agent, label:NAME, namespace, hour, day and month, with commas between.")
        .parameter("key", "Only this key's, or that of `token:ID`.")
        .parameter("model", "Only this model's.")
        .parameter("agent", "Only calls to this agent, and its own calls to models.")
        .parameter("labels", "Only that of keys that now have all of these labels: `team=search,env=prod`.")
        .parameter("allNamespaces", "With `true`, that of every namespace.")
        .parameter("format", FORMAT)
        .answers::<UsageReport>(200)
}

async fn record(request: Request) -> Result<Response> {
    let mut batch: UsageBatch = request.replica_body()?;
    let activity = std::mem::take(&mut batch.activity);
    let sums = serde_json::to_vec(&batch)?;
    let mut tx = request.plane.store.write().await?;
    if tx.advance_usage_queue(&batch.queue, batch.number).await? {
        tx.put_in_usage_inbox(&sums).await?;
        for chunk in activity {
            tx.add_activity(chunk).await?;
        }
    }
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn of_all(request: Request) -> Result<Response> {
    let query = query_of(&request)?;
    if query.namespace.is_none() {
        request.caller.authorize(Right::ReadUsage, "")?;
    }
    report(&request, &query).await
}

async fn of_caller(request: Request) -> Result<Response> {
    let query = query_of(&request)?;
    let namespace = request.caller.namespace.clone().or(query.namespace);
    report(&request, &UsageQuery { namespace, owner: Some(request.caller.subject.clone()), ..query }).await
}

fn query_of(request: &Request) -> Result<UsageQuery> {
    let spans_all = request.parameter_with("allNamespaces", str::parse::<bool>)?.unwrap_or(false);
    if spans_all && request.parameter("namespace").is_some() {
        return Err(Error::invalid("allNamespaces", "cannot be combined with namespace"));
    }
    let to = parameters::time(request, "to")?.unwrap_or_else(|| Time::now() + Duration::from_millis(1));
    let from = parameters::time(request, "from")?
        .unwrap_or_else(|| (to - DEFAULT_RANGE).max(Time::default()).min(to));
    let [key, owner, model, agent] = parameters::names(request);
    Ok(UsageQuery {
        namespace: (!spans_all).then(|| request.namespace.clone()),
        range: parameters::range(from, to)?,
        groups: request.parameter_with("groupBy", Group::list)?.unwrap_or_default(),
        key,
        owner,
        model,
        agent,
        labels: request.parameter_with("labels", str::parse)?.unwrap_or_default(),
    })
}

async fn report(request: &Request, query: &UsageQuery) -> Result<Response> {
    let wants_csv = parameters::wants_csv(request)?;
    fold(&request.plane).await?;
    let report = request.plane.store.read_at_length().await?.usage(query).await?;
    if wants_csv {
        return Ok(parameters::csv_answer("usage", report.to_csv(&query.groups).into()));
    }
    Ok(Json(report).into_response())
}
