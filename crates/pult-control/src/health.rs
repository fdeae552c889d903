//! `GET /health`: whatever needs an admin's attention. It reads no healthy key.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::agent::PublicationState;
use pult_api::operation::OperationState;
use pult_api::resource::{Phase, VerifiedState, wire_name};
use pult_api::time::Time;
use pult_engine::Journal;
use pult_store::{Address, Filter, OperationFilter, Reader, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::{Model, Provider};
use crate::after_restore::{UNCONFIRMED, misses, unconfirmed_since};
use crate::agents::Agent;
use crate::auth::{Place, Right};
use crate::automation::events::Rule;
use crate::backup::{self, Backup};
use crate::error::Result;
use crate::http::{Endpoint, Request};
use crate::model::{Kind as _, all, matching, typed, view};
use crate::replicas::{Replica, ReplicaHealth};
use crate::schedules::Schedule;
use crate::services::{ClusterProfile, ServiceConfig};

const MOST_CONCERNS: usize = 100;
const LATEST_OPERATIONS: usize = 500;
const RECENT: Duration = Duration::from_secs(24 * 3600);

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "HealthReport")]
pub struct Health {
    /// At most 100, with what affects callers first.
    pub concerns: Vec<Concern>,
    /// Empty but for an admin of the installation.
    pub replicas: Vec<ReplicaHealth>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Concern {
    pub collection: String,
    /// Null for what belongs to the installation.
    pub namespace: Option<String>,
    /// The resource's id, or a replica's name.
    pub name: String,
    pub resource_link: String,
    /// `degraded`, `suspended`, `silent`, `behind`, `create_failed`, `delete_failed`, `stopped`, `failed`
    /// for an operation or a schedule, or after a restore `unconfirmed` for the list of replicas and `missed`
    /// for a withdrawal that could not be made again.
    pub state: String,
    pub reason: String,
    /// When that was last seen to change.
    pub at: Time,
    /// The operation that failed.
    pub operation_id: Option<String>,
}

impl Concern {
    fn new(address: &Address, state: String, reason: String, at: Time) -> Self {
        Self {
            collection: address.collection.clone(),
            namespace: Some(address.namespace.clone()).filter(|name| !name.is_empty()),
            name: address.id.clone(),
            resource_link: view::link(address),
            operation_id: None,
            state,
            reason,
            at,
        }
    }

    fn of_failure(journal: Journal) -> Self {
        let cause = journal.error.map(|error| format!(": {}", error.message)).unwrap_or_default();
        let reason = format!("{} failed{cause}", journal.request.type_name);
        let concern = Self::new(&journal.request.resource, "failed".into(), reason, journal.updated_at);
        Self { operation_id: Some(journal.id), ..concern }
    }
}

pub fn endpoint() -> Endpoint {
    Endpoint::query("GET /health", Right::Admin, |request| Box::pin(answer(request)))
        .summary("List what is degraded or has failed, and how far behind each replica is")
        .in_namespace()
        .answers::<Health>(200)
}

async fn answer(request: Request) -> Result<Response> {
    let spans_all = request.caller.has(Right::ChangeInstallation, Place::Installation);
    let namespace = (!spans_all).then(|| request.namespace.clone());
    let (mut reader, mut health) = (request.plane.store.read().await?, Health::default());

    if let Some(at) = unconfirmed_since(&mut reader).await? {
        let reason = format!("no withdrawal is reported done, and users' schedules wait: {UNCONFIRMED}");
        let concern = Concern::new(&Replica::address("list"), "unconfirmed".into(), reason, at);
        let resource_link = format!("{}/{}", pult_api::API_ROOT, Replica::ABOUT.collection);
        health.concerns.push(Concern { resource_link, ..concern });
    }
    for (address, miss) in misses(&mut reader).await? {
        if namespace.as_ref().is_none_or(|own| *own == address.namespace) {
            let reason = format!("it was withdrawn after the backup, and is in force again: {}", miss.reason);
            health.concerns.push(Concern::new(&address, "missed".into(), reason, miss.at));
        }
    }
    for collection in [Provider::ABOUT.collection, Model::ABOUT.collection, Agent::ABOUT.collection] {
        let namespace = namespace.clone().filter(|_| collection == Agent::ABOUT.collection);
        let filter = Filter { namespace, ..Filter::collection(collection) };
        for record in reader.list(&filter, None, usize::MAX).await? {
            if let Some(concern) = degradation(&record)?
                && request.caller.sees(&record)?
            {
                health.concerns.push(concern);
            }
        }
    }
    if spans_all {
        let (head, now) = (reader.snapshot_head().await?, Time::now());
        for replica in Replica::all(&mut reader).await? {
            let seen = ReplicaHealth::of(&replica, head, now);
            if let Some(reason) = seen.trouble(now) {
                let concern =
                    Concern::new(&replica.address, wire_name(&seen.state), reason, seen.last_contact_at);
                health.concerns.push(Concern { name: seen.name.clone(), ..concern });
            }
            health.replicas.push(seen);
        }
        for record in all::<ServiceConfig>(&mut reader).await? {
            let state = record.state;
            if state.status.is_trouble() {
                let (status, reason) = (wire_name(&state.status), state.message.unwrap_or_default());
                health.concerns.push(Concern::new(&record.address, status, reason, record.updated_at));
            }
        }
        for record in all::<ClusterProfile>(&mut reader).await? {
            let trouble = record.state.trouble();
            health
                .concerns
                .extend(trouble.map(|(status, reason)| {
                    Concern::new(&record.address, status, reason, record.updated_at)
                }));
        }
        health.concerns.extend(backup_concerns(&request, &mut reader).await?);
    }
    let schedules = Filter { namespace: namespace.clone(), ..Filter::collection(Schedule::ABOUT.collection) };
    for record in matching::<Schedule>(&mut reader, &schedules).await? {
        if let Some((state, reason)) = Schedule::trouble(&record) {
            health.concerns.push(Concern::new(&record.address, state.into(), reason, record.updated_at));
        }
    }
    let rules = Filter { namespace: namespace.clone(), ..Filter::collection(Rule::ABOUT.collection) };
    for rule in matching::<Rule>(&mut reader, &rules).await? {
        if let Some((reason, at)) = Rule::trouble(&rule).zip(rule.state.last_fired_at) {
            health.concerns.push(Concern::new(&rule.address, "failed".into(), reason, at));
        }
    }
    health.concerns.extend(failures(&mut reader, namespace).await?);
    health.concerns.truncate(MOST_CONCERNS);
    Ok(Json(health).into_response())
}

async fn backup_concerns(request: &Request, reader: &mut Reader) -> Result<Vec<Concern>> {
    let settings = &request.plane.settings.backups;
    if settings.destination.is_none() && !backup::is_scheduled(reader).await? {
        return Ok(Vec::new());
    }
    let troubles = backup::troubles(reader, settings.overdue_after).await?.into_iter();
    Ok(troubles.map(|it| Concern::new(&it.address, it.state.into(), it.reason, it.at)).collect())
}

fn degradation(record: &Record) -> Result<Option<Concern>> {
    let concern = |state, reason| Concern::new(&record.address, state, reason, record.updated_at);
    if record.address.collection != Agent::ABOUT.collection {
        let reason = record.state["reason"].as_str().unwrap_or("a gateway sees it failing");
        let is_degraded = record.verified_state == Some(VerifiedState::Degraded);
        return Ok(is_degraded.then(|| concern("degraded".into(), reason.into())));
    }
    let agent = typed::<Agent>(record)?;
    let state = agent.state.publication_state;
    if !matches!(state, PublicationState::Degraded | PublicationState::Suspended) {
        return Ok(None);
    }
    let failed = agent.private.serving().into_iter().flat_map(|serving| serving.gates.failed());
    let failed: Vec<_> = failed.map(|gate| wire_name(&gate)).collect();
    let reason = if failed.is_empty() {
        "not all of its gates have passed".into()
    } else {
        format!("it fails at {}", failed.join(", "))
    };
    Ok(Some(concern(wire_name(&state), reason)))
}

/// Resources that are stuck, and those whose latest operation failed lately. The newest come first.
async fn failures(reader: &mut Reader, namespace: Option<String>) -> Result<Vec<Concern>> {
    let filter = OperationFilter { namespace: namespace.clone(), ..OperationFilter::default() };
    let mut latest = BTreeMap::new();
    for row in reader.operations(&filter, i64::MAX, LATEST_OPERATIONS).await? {
        let journal = pult_engine::parse(&row)?;
        let is_concern = journal.state == OperationState::Failed && journal.updated_at + RECENT > Time::now();
        let link = view::link(&journal.request.resource);
        latest.entry(link).or_insert_with(|| is_concern.then(|| Concern::of_failure(journal)));
    }
    let mut concerns = Vec::new();
    for (phase, reason) in
        [(Phase::CreateFailed, "it could not be created"), (Phase::DeleteFailed, "it could not be deleted")]
    {
        for kind in crate::kinds::ALL {
            let (namespace, phase_is) = (namespace.clone(), Some(phase));
            let filter = Filter { namespace, phase: phase_is, ..Filter::collection(kind.about().collection) };
            for record in reader.list(&filter, None, MOST_CONCERNS).await? {
                let stuck =
                    Concern::new(&record.address, wire_name(&phase), reason.into(), record.updated_at);
                concerns.push(match latest.remove(&stuck.resource_link).flatten() {
                    Some(failure) => Concern { state: stuck.state, ..failure },
                    None => stuck,
                });
            }
        }
    }
    concerns.extend(latest.into_values().flatten());
    // Only the last backup matters, and it has concerns of its own.
    concerns.retain(|concern| concern.collection != Backup::ABOUT.collection);
    concerns.sort_by_key(|concern| std::cmp::Reverse(concern.at));
    Ok(concerns)
}
