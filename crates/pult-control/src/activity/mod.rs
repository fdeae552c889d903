//! `GET /activity`: single requests, newest first. They arrive with usage.

mod owners;
mod search;

use std::io;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse as _, Response};
use futures_util::{StreamExt as _, stream};
use pult_api::activity::{ActivityItem, RequestId};
use pult_api::resource::Page;
use pult_api::time::Time;
use serde::de::DeserializeOwned;

use self::search::{Found, Search};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Paging, Request};
use crate::plane::Plane;
use crate::usage::parameters::{self, FORMAT};

const EXPORT_PAGE: usize = 1000;

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /activity", Right::ReadActivity, |request| Box::pin(list(request)))
        .summary("List single requests to models and agents, newest first. A page may be short or empty and still have a next one")
        .paged()
        .parameter("from", "The earliest arrival, as an RFC 3339 time or a date in UTC.")
        .parameter("to", "The end, which is not included.")
        .parameter("key", "A key's id, or `token:ID`.")
        .parameter("owner", "Such as `human:ada`.")
        .parameter("model", "The id of a model or a route.")
        .parameter("agent", "Calls to this agent, and its own calls to models.")
        .parameter("type", "`llm` or `agent`.")
        .parameter("outcome", "Any of served, cancelled, refused and failed, with commas between.")
        .parameter("status", "An HTTP status, such as 429.")
        .parameter("requestId", "The `x-request-id` that the caller got.")
        .parameter("format", FORMAT)
        .answers::<Page<ActivityItem>>(200)
}

pub fn own_endpoint() -> Endpoint {
    Endpoint::query("GET /me/activity", Right::SignedIn, |request| Box::pin(find_own(request)))
        .summary("Find a request of one of your own keys or tokens. The page is empty until it is recorded")
        .in_namespace()
        .parameter("requestId", "Required: the `x-request-id` that you got.")
        .answers::<Page<ActivityItem>>(200)
}

async fn find_own(request: Request) -> Result<Response> {
    if request.parameter("requestId").is_none() {
        return Err(Error::invalid("requestId", "is required"));
    }
    let search = search_of(&request, Some(request.namespace.clone()))?;
    let search = Search { owner: Some(request.caller.subject.clone()), ..search };
    let Found { items, .. } = search.page(&request.plane, 1).await?;
    Ok(Json(Page { items, next_cursor: None }).into_response())
}

async fn list(request: Request) -> Result<Response> {
    let namespace = request.reach(Right::ReadActivity)?;
    let (mut search, paging) = (search_of(&request, namespace)?, Paging::<RequestId>::of(&request)?);
    search.ids.end = search.ids.end.min(paging.after.unwrap_or(search.ids.end));
    if parameters::wants_csv(&request)? {
        if request.parameter("limit").is_some() {
            return Err(Error::invalid("limit", "CSV holds every match; narrow it with from and to"));
        }
        return export(request.plane, search).await;
    }
    let Found { items, next } = search.page(&request.plane, paging.to_fetch() - 1).await?;
    let next_cursor = next.as_ref().map(Paging::cursor).transpose()?;
    Ok(Json(Page { items, next_cursor }).into_response())
}

fn search_of(request: &Request, namespace: Option<String>) -> Result<Search> {
    let from = parameters::time(request, "from")?.unwrap_or_default();
    let to = parameters::time(request, "to")?.unwrap_or(Time::NEVER);
    let range = parameters::range(from, to)?;
    let mut ids = RequestId::first_at(range.start)..RequestId::first_at(range.end);
    if let Some(id) = request.parameter_with("requestId", str::parse::<RequestId>)? {
        ids = ids.start.max(id)..ids.end.min(id.successor());
    }
    let outcomes = request.parameter_with("outcome", |text| {
        let outcomes: Option<Vec<_>> = text.split(',').map(variant).collect();
        outcomes.ok_or("expected any of served, cancelled, refused and failed")
    })?;
    let status = request.parameter_with("status", |text| {
        text.parse()
            .ok()
            .filter(|status| (100..600).contains(status))
            .ok_or("expected an HTTP status, such as 429")
    })?;
    let call_type = request.parameter_with("type", |text| variant(text).ok_or("expected llm or agent"))?;
    let [key, owner, model, agent] = parameters::names(request);
    Ok(Search { namespace, ids, key, owner, model, agent, call_type, outcomes, status })
}

fn variant<T: DeserializeOwned>(name: &str) -> Option<T> {
    serde_json::from_value(name.trim().into()).ok()
}

/// Reads a page only once the one before is taken. A failure after the first breaks the answer off,
/// so that a part cannot pass for the whole.
async fn export(plane: Arc<Plane>, mut search: Search) -> Result<Response> {
    let first = next_rows(&plane, &mut search).await?;
    let rest = stream::try_unfold((plane, search), |(plane, mut search)| async move {
        if search.ids.is_empty() {
            return Ok(None);
        }
        if plane.draining.is_cancelled() {
            return Err(io::Error::other("the server is shutting down"));
        }
        let rows = next_rows(&plane, &mut search).await.map_err(|error| io::Error::other(error.0.detail))?;
        Ok(Some((rows, (plane, search))))
    });
    let body = stream::iter([ActivityItem::csv_header(), first].map(Ok)).chain(rest);
    Ok(parameters::csv_answer("activity", Body::from_stream(body)))
}

async fn next_rows(plane: &Plane, search: &mut Search) -> Result<Vec<u8>> {
    let Found { items, next } = search.page(plane, EXPORT_PAGE).await?;
    search.ids.end = next.unwrap_or(search.ids.start);
    Ok(items.iter().flat_map(ActivityItem::csv_row).collect())
}
