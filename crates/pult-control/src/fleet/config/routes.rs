use std::collections::HashMap;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use futures_util::FutureExt as _;
use pult_api::fleet::files::{Configure, Preview, Rollout};
use pult_store::Reader;
use schemars::JsonSchema;
use serde::Deserialize;

use super::preview::preview;
use super::results::result_of;
use super::rollout::{Input, Options, PROGRAM, start};
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::fleet::machines::{self, Machine, MachineSelector};
use crate::fleet::units;
use crate::http::{Command, Endpoint, Request};
use crate::model::{Started, Typed};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ConfigureOne {
    /// How long the machine may take, with the wait for its node: 600 by default.
    timeout_seconds: Option<u32>,
}

pub fn machine_endpoints() -> Vec<Endpoint> {
    let change = Right::ChangeInstallation;
    vec![
        Endpoint::command("POST /machines/{id}:configure", change, |command| configure_one(command).boxed())
            .takes::<ConfigureOne>()
            .summary("Render a machine's files, and put them in place"),
        Endpoint::command("POST /machines:configure", change, |command| configure_many(command).boxed())
            .takes::<Configure>()
            .summary("Configure machines in batches, and stop at a failure"),
        // It shows files of the machines, which those who may only see the installation have no right to.
        Endpoint::query("POST /machines:diff", change, |request| diff(request).boxed())
            .takes::<Configure>()
            .answers::<Preview>(200)
            .summary("Show what a configure would change"),
    ]
}

pub fn endpoints() -> Vec<Endpoint> {
    let results =
        Endpoint::query("GET /operations/{id}/machines", Right::SeeInstallation, |it| results(it).boxed())
            .answers::<Rollout>(200)
            .summary("Show what came of a configure on each machine");
    vec![results]
}

async fn configure_one(command: &mut Command) -> Result<Started> {
    let id = command.target().await?.address.id;
    let ConfigureOne { timeout_seconds } = command.request.body_as()?;
    start(&mut command.writer, &[id], Options { timeout_seconds, batch_size: None }).await
}

async fn configure_many(command: &mut Command) -> Result<Started> {
    let body: Configure = command.request.body_as()?;
    let chosen = choose(&mut command.writer.tx, &body).await?;
    let ids: Vec<_> = chosen.into_iter().map(|machine| machine.address.id).collect();
    let Configure { batch_size, timeout_seconds, .. } = body;
    start(&mut command.writer, &ids, Options { batch_size, timeout_seconds }).await
}

async fn choose(reader: &mut Reader, body: &Configure) -> Result<Vec<Typed<Machine>>> {
    if body.selector.is_some() != body.machine_ids.is_empty() {
        return Err(Error::invalid(
            "selector",
            "give either this or machineIds; {\"labels\": {}} is every machine",
        ));
    }
    let selector = body.selector.clone().map(|selector| MachineSelector { labels: selector.labels });
    let chosen = machines::choose(reader, selector.as_ref(), &body.machine_ids).await?;
    if chosen.is_empty() { Err(Error::conflict("no_machines", machines::NO_MATCH)) } else { Ok(chosen) }
}

async fn diff(request: Request) -> Result<Response> {
    let chosen = choose(&mut request.plane.store.read().await?, &request.body_as()?).await?;
    // In a task of its own, so that it clears up after a client that has left.
    let machines = tokio::spawn(preview(request.plane, chosen)).await.map_err(Error::internal)??;
    Ok(Json(Preview { machines }).into_response())
}

async fn results(request: Request) -> Result<Response> {
    let (id, mut reader) = (&request.path[0], request.plane.store.read().await?);
    let journal = pult_engine::load(&mut reader, id).await?.filter(|journal| journal.program == PROGRAM);
    let journal =
        journal.ok_or_else(|| Error::new(404, "not_found", format!("no configure has the id {id}")))?;
    let units = units::of_holder(&request.plane, &mut reader, id).await?;
    let units: HashMap<_, _> = units.iter().map(|unit| (&unit.machine, unit)).collect();
    let ids = Input::deserialize(&journal.request.input)?.machine_ids;
    let machines = ids.iter().map(|machine| result_of(machine, units.get(machine).copied())).collect();
    Ok(Json(Rollout { machines }).into_response())
}
