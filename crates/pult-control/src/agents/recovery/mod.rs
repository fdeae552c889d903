//! The Recovery API: a preview observes and classifies, and an execution repairs what was confirmed.

mod inspect;
mod repair;

use std::time::Duration;

use axum::response::Response;
use pult_api::recovery::{Classification, RecoveryItem, RecoveryReport};
use pult_api::resource::Phase;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_engine::Program;
use pult_store::{Address, Filter};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, watch};
use crate::auth::Right;
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint, Previewing, Request};
use crate::model::{About, Creation, Kind, Nothing, Scope, Started, Typed, blank, save, typed};
use crate::plane::Plane;

const LIFETIME: Duration = Duration::from_secs(3600);

pub struct Preview;

/// What a recovery preview saw. It is kept for an hour.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PreviewSpec {
    items: Vec<RecoveryItem>,
}

impl Kind for Preview {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        takes_parent: false,
        ..About::new("RecoveryPreview", "recovery-previews", "recovery", Scope::Installation)
    };

    type Spec = PreviewSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn programs() -> Vec<Program<Plane>> {
        vec![repair::program()]
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PreviewRequest {
    /// Left out, it is every agent, and also the workloads that belong to none.
    agent_ids: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
struct ExecuteRequest {
    /// The ids of the preview's items to repair.
    confirm: Vec<String>,
}

pub fn endpoints() -> Vec<Endpoint> {
    let right = Right::ChangeInstallation;
    vec![
        Endpoint::preview("POST /recovery/previews", right, |request| Box::pin(preview(request)))
            .summary("Classify the routes, keys and workloads of agents, and change none")
            .takes::<PreviewRequest>()
            .answers::<RecoveryReport>(201),
        Endpoint::command("POST /recovery/previews/{id}:execute", right, |command| {
            Box::pin(execute(command))
        })
        .summary("Repair the confirmed items of a preview")
        .takes::<ExecuteRequest>(),
    ]
}

async fn preview(request: Request) -> Result<Response> {
    let previewing = Previewing::of(&request, "recovery")?;
    if let Some(first) = previewing.replay(&mut request.plane.store.read().await?).await? {
        return Ok(first);
    }
    let (plane, PreviewRequest { agent_ids }) = (&request.plane, request.body_as()?);
    let mut agents = watch::all_agents(plane).await?;
    if let Some(wanted) = &agent_ids {
        let mut findings = Findings::default();
        for (index, id) in wanted.iter().enumerate() {
            let exists = agents.iter().any(|agent| agent.address.id == *id);
            findings.require(exists, &format!("agentIds[{index}]"), "must be the id of an agent");
        }
        findings.into_result()?;
        agents.retain(|agent| wanted.contains(&agent.address.id));
    }
    let items = inspect::inventory(plane, &agents, agent_ids.is_none()).await?;

    let address = Address::new(Preview::ABOUT.collection, "", &random_id("preview"));
    let mut tx = plane.store.write().await?;
    for old in tx.list(&Filter::collection(Preview::ABOUT.collection), None, usize::MAX).await? {
        if Time::now().since(old.created_at) > LIFETIME && tx.open_operations(&old.address).await?.is_empty()
        {
            tx.remove(&old.address).await?;
        }
    }
    let record = Typed::<Preview> { phase: Phase::Ready, ..blank(address, PreviewSpec { items }) };
    save::<Preview>(&mut tx, &record).await?;
    let answer = RecoveryReport { id: record.address.id, items: record.spec.items };
    previewing.finish(tx, &answer).await
}

async fn execute(Command { request, writer }: &mut Command) -> Result<Started> {
    let address = Address::new(Preview::ABOUT.collection, "", &request.path[0]);
    let record = writer.tx.get(&address).await?.ok_or_else(|| Error::not_found(&address))?;
    let ExecuteRequest { confirm } = request.body_as()?;
    if Time::now().since(record.created_at) > LIFETIME {
        return Err(Error::conflict("preview_stale", "this preview is over an hour old; make a new one"));
    }
    let (seen, mut findings) = (typed::<Preview>(&record)?.spec.items, Findings::default());
    findings.require(!confirm.is_empty(), "confirm", "needs at least one item");
    for (index, id) in confirm.iter().enumerate() {
        let fault = match seen.iter().find(|item| item.id == *id) {
            None => "must be the id of an item of this preview",
            Some(item) if item.classification == Classification::Consistent => {
                "is consistent, and needs no repair"
            }
            Some(_) => continue,
        };
        findings.add(format!("confirm[{index}]"), fault);
    }
    findings.into_result()?;
    let items = seen.into_iter().filter(|item| confirm.contains(&item.id)).collect();
    writer
        .start("execute", (Some(&record), &record), &repair::program(), repair::Confirmed { items }, false)
        .await
}

/// Agents are never deleted, and their ids are unique across namespaces.
async fn agent_named(plane: &Plane, id: &str) -> Result<Option<Typed<Agent>>> {
    let record = plane.store.read().await?.claimant(&Agent::id_claim(id).value).await?;
    record.as_ref().map(typed::<Agent>).transpose()
}
