//! Operations.

use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::operation::Operation;
use pult_api::resource::Page;
use pult_api::time::Time;
use pult_engine::Journal;
use pult_store::{Address, OperationFilter};
use tokio::time::Instant;

use super::paging::Paging;
use super::{Command, Endpoint, Request};
use crate::agents::Agent;
use crate::auth::{Caller, Place, Right, spicedb};
use crate::error::{Error, Result};
use crate::model::Kind as _;
use crate::model::programs::Change;
use crate::model::{Started, commands, view};

const LONGEST_WAIT: f64 = 300.0;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /operations", Right::SignedIn, |request| Box::pin(list(request)))
            .summary("List operations, newest first. Anyone but an admin sees those that they requested")
            .parameter("resource", "Only those on `<collection>/<id>`. An agent's owner sees all of its own.")
            .paged()
            .answers::<Page<Operation>>(200),
        Endpoint::query("GET /operations/{id}", Right::SignedIn, |request| Box::pin(get(request)))
            .summary("Read an operation, or wait for it")
            .parameter("wait", "Seconds to wait for its end. More than 300 count as 300.")
            .parameter("changedSince", "With `wait`: answer as soon as `updatedAt` is later than this.")
            .answers::<Operation>(200),
        Endpoint::command("POST /operations/{id}:cancel", Right::SignedIn, |command| {
            Box::pin(cancel(command))
        })
        .summary("Cancel an operation, which then undoes its steps"),
    ]
}

fn present(journal: Journal) -> Operation {
    Operation {
        phase: journal.phase().into(),
        cancellable: journal.is_cancellable(),
        resource_link: view::link(&journal.request.resource),
        resource_id: journal.request.resource.id,
        id: journal.id,
        type_name: journal.request.type_name,
        state: journal.state,
        steps: journal.steps,
        error: journal.error,
        requester: journal.request.requester,
        created_at: journal.created_at,
        updated_at: journal.updated_at,
    }
}

/// Whether the caller sees what anyone does to this resource.
fn oversees(caller: &Caller, namespace: &str, resource: Option<&Address>) -> bool {
    let agent = resource.filter(|resource| resource.collection == Agent::ABOUT.collection);
    caller.decide(Right::OwnAgent, Place::of(namespace), agent.map(|agent| agent.id.as_str())).is_ok()
}

fn sees(caller: &Caller, Journal { request, .. }: &Journal) -> bool {
    let is_requester = request.requester == caller.subject && caller.can_see(request.namespace());
    is_requester || oversees(caller, request.namespace(), Some(&request.resource))
}

fn visible(request: &Request, journal: Option<Journal>) -> Result<Journal> {
    let address = Address::new("operations", "", &request.path[0]);
    let journal = journal.ok_or_else(|| Error::not_found(&address))?;
    if sees(&request.caller, &journal) { Ok(journal) } else { Err(Error::hidden(&address)) }
}

/// It spans the installation, unless the request or the token names a namespace.
async fn list(request: Request) -> Result<Response> {
    let (paging, named) = (Paging::<i64>::of(&request)?, request.named_namespace()?);
    let entered = request.caller.enter(named.as_deref())?;
    let resource = request.parameter_with("resource", |text| {
        commands::parse_parent(text, &entered).ok_or("must be <collection>/<id>")
    })?;
    let namespace = match &resource {
        Some(resource) if !resource.namespace.is_empty() => Some(entered),
        Some(_) => request.caller.namespace.clone(),
        None => named,
    };
    let sees_all = oversees(&request.caller, namespace.as_deref().unwrap_or_default(), resource.as_ref());
    let filter = OperationFilter {
        namespace,
        resource,
        requester: (!sees_all).then(|| request.caller.subject.clone()),
    };
    let before = paging.after.unwrap_or(i64::MAX);
    let rows = request.plane.store.read().await?.operations(&filter, before, paging.to_fetch()).await?;
    Ok(Json(paging.page(&rows, |row| row.sequence, |row| Ok(present(pult_engine::parse(row)?)))?)
        .into_response())
}

async fn get(request: Request) -> Result<Response> {
    let seconds = |text: &str| {
        text.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0).ok_or("must be a number of seconds")
    };
    let wait =
        Duration::from_secs_f64(request.parameter_with("wait", seconds)?.unwrap_or(0.0).min(LONGEST_WAIT));
    let since = request.parameter_with("changedSince", str::parse::<Time>)?.unwrap_or(Time::NEVER);
    let (plane, id) = (&request.plane, &request.path[0]);
    let is_due = |journal: &Journal| {
        journal.updated_at > since || plane.draining.is_cancelled() || !sees(&request.caller, journal)
    };
    let began = Instant::now();
    if plane.spicedb.is_some() {
        let journal = pult_engine::load(&mut plane.store.read().await?, id).await?;
        visible(&request, journal)?;
        spicedb::await_requester(plane, id, began + wait.max(plane.settings.verification_timeout)).await?;
    }
    let journal = pult_engine::wait_for(&plane.store, id, began + wait, is_due).await?;
    Ok(Json(present(visible(&request, journal)?)).into_response())
}

async fn cancel(Command { request, writer }: &mut Command) -> Result<Started> {
    let mut journal = visible(request, pult_engine::load(&mut writer.tx, &request.path[0]).await?)?;
    let address = journal.request.resource.clone();
    // An undo changes the resource, whoever asked for what it undoes.
    if let Some(record) = writer.tx.get(&address).await? {
        request.caller.authorize_change(&record)?;
    }
    if journal.request.is_withdrawal {
        return Err(Error::conflict(
            "withdrawal_not_cancellable",
            if crate::model::kind_of(&address)?.about().converges {
                "this change stands whatever comes of it; to go back, change the resource again"
            } else {
                "a withdrawal is never cancelled; it goes on until it is confirmed"
            },
        ));
    }
    if !journal.is_cancellable() {
        return Err(Error::conflict(
            "not_cancellable",
            "the operation has ended, is being undone, or is past its point of no return",
        ));
    }
    if let Ok(Change { revision }) = serde::Deserialize::deserialize(&journal.request.input)
        && writer.tx.get(&address).await?.is_some_and(|record| record.revision != revision)
    {
        return Err(Error::conflict(
            "superseded",
            format!("a later change of {address} builds on this one; change it back instead"),
        ));
    }
    journal.cancel(format!("cancelled by {}", request.caller.subject));
    pult_engine::save(&mut writer.tx, &journal).await?;
    crate::fleet::tasks::stop_work(&mut writer.tx, &journal.id).await?;
    writer.audit("operation.cancel", &journal, None, None).await?;
    Ok(Started { address, operation_id: journal.id, secret: None })
}
