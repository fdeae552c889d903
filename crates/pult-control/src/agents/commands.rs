//! The routes that publish an agent, and say how it stands.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::agent::{AgentStatus, Gate};
use pult_engine::Program;
use pult_store::Record;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::deployment::{Deployment, Stage};
use super::gates::Gates;
use super::publish::{self, Publish};
use super::unpublish::{self, Reason, Unpublish};
use super::{Agent, Secret, Version, ownership, revalidate, workload};
use crate::auth::{Audience, Place, Relationship, Right, Subject};
use crate::error::{Error, Findings, Result};
use crate::http::{self, Command, Endpoint, Request};
use crate::model::{
    Kind as _, Started, Typed, Writer, admission, commands, erase, fetch, find, save, typed, untyped, view,
};
use crate::plane::Plane;

#[derive(Deserialize, JsonSchema)]
struct RollbackRequest {
    /// Left out, it is the version that was active before.
    version: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct UnpublishRequest {
    /// `security_response` withdraws the route and the key at once, and lets no call finish.
    reason_code: Reason,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct RevalidateRequest {
    trigger: Trigger,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Trigger {
    ScopeRestored,
    OperatorRecovery,
    ProviderRecovered,
}

#[derive(Deserialize, JsonSchema)]
struct TransferRequest {
    /// Null leaves the agent without one.
    owner: Option<Subject>,
}

#[derive(Serialize, JsonSchema)]
struct AgentReport {
    #[serde(flatten)]
    status: AgentStatus,
    /// The version that a job is publishing.
    candidate: Option<Candidate>,
}

#[derive(Serialize, JsonSchema)]
struct Candidate {
    version: String,
    gates: Vec<Gate>,
}

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::command("POST /agents/{id}:publish", Right::PublishAgent, |command| {
            Box::pin(publish(command))
        })
        .summary("Publish a version. The old one serves until the new one is selected")
        .takes::<Publish>(),
        Endpoint::command("POST /agents/{id}:rollback", Right::PublishAgent, |command| {
            Box::pin(rollback(command))
        })
        .summary("Publish an earlier version again")
        .takes::<RollbackRequest>(),
        Endpoint::command("POST /agents/{id}:unpublish", Right::OwnAgent, |command| {
            Box::pin(unpublish(command))
        })
        .summary("Withdraw an agent's route, key and workload")
        .takes::<UnpublishRequest>(),
        Endpoint::command("POST /agents/{id}:revalidate", Right::PublishAgent, |command| {
            Box::pin(revalidate(command))
        })
        .summary("Observe every gate again, and end a suspension if they pass")
        .takes::<RevalidateRequest>(),
        Endpoint::command("POST /agents/{id}:transfer-owner", Right::OwnAgent, |command| {
            Box::pin(transfer(command))
        })
        .summary("Give an agent another owner, or none")
        .takes::<TransferRequest>(),
        Endpoint::query("GET /agents/{id}/status", Right::OwnAgent, |request| Box::pin(status(request)))
            .summary("Read an agent's publication state and gates")
            .answers::<AgentReport>(200),
        Endpoint::query("GET /agents/{id}/relationships", Right::OwnAgent, |request| {
            Box::pin(related(request))
        })
        .summary("List the relationships of an agent's owner and invokers")
        .lists(erase::<Relationship>()),
    ]
}

async fn related(request: Request) -> Result<Response> {
    let agent = fetch::<Agent>(&mut request.plane.store.read().await?, &request.address()?).await?;
    http::list_matching(request, erase::<Relationship>(), Some(Audience::OwnerOf(agent.address.id))).await
}

async fn target(command: &mut Command) -> Result<(Record, Typed<Agent>)> {
    let record = command.target().await?;
    commands::guard_change(&record)?;
    Ok((record.clone(), typed::<Agent>(&record)?))
}

async fn start_job(
    writer: &mut Writer,
    verb: &str,
    (before, mut agent): (Record, Typed<Agent>),
    program: &Program<Plane>,
    input: impl Serialize,
) -> Result<Started> {
    let is_withdrawal = verb == "unpublish";
    let started = writer
        .start(verb, (Some(&before), &untyped::<Agent>(&agent)?), program, input, is_withdrawal)
        .await?;
    agent.state.operation_id = Some(started.operation_id.clone());
    save::<Agent>(&mut writer.tx, &agent).await?;
    Ok(started)
}

async fn publish(command: &mut Command) -> Result<Started> {
    let agent = target(command).await?;
    let Publish { version } = command.request.body_as()?;
    start_publishing(command, "publish", agent, version).await
}

async fn rollback(command: &mut Command) -> Result<Started> {
    let (before, agent) = target(command).await?;
    let RollbackRequest { version } = command.request.body_as()?;
    let earlier =
        agent.private.history.iter().rfind(|&version| Some(version) != agent.state.active_version.as_ref());
    let version = version.or(earlier.cloned()).ok_or_else(|| {
        Error::conflict(
            "no_previous_version",
            format!("no other version of {} has been active; name one", agent.address),
        )
    })?;
    start_publishing(command, "rollback", (before, agent), version).await
}

async fn start_publishing(
    command: &mut Command,
    verb: &str,
    agent: (Record, Typed<Agent>),
    version: String,
) -> Result<Started> {
    let (tx, address) = (&mut command.writer.tx, &agent.0.address);
    let stored = find::<Version>(tx, &Version::address(address, &version)).await?;
    let stored = stored.ok_or_else(|| Error::invalid("version", format!("{address} has no such version")))?;
    // An inactive version keeps nothing from being deleted.
    let mut findings = Findings::default();
    admission::check_references(tx, address, &Version::references(&stored), &mut findings).await?;
    findings
        .into_result()
        .map_err(|error| Error::invalid("version", format!("what it needs is gone ({})", error.0.detail)))?;
    let owner = agent.1.spec.owner.as_ref();
    if let Some(reason) = Secret::refusal(tx, address, owner, &stored.private.secret_ids).await? {
        return Err(Error::conflict("secret_not_granted", reason));
    }
    Version::guard_engine(&stored.private, &command.request)?;
    start_job(&mut command.writer, verb, agent, &publish::program(), Publish { version }).await
}

async fn unpublish(command: &mut Command) -> Result<Started> {
    let agent = target(command).await?;
    let UnpublishRequest { reason_code } = command.request.body_as()?;
    start_unpublishing(&mut command.writer, agent, reason_code).await
}

/// For a workload that was withdrawn after the backup, for a reason that nobody knows any more. A job
/// that is publishing its successor again takes it away by itself.
pub async fn unpublish_unless_replacing(
    writer: &mut Writer,
    before: Record,
    successor: Option<&str>,
) -> Result<bool> {
    for row in writer.tx.open_operations(&before.address).await? {
        if successor == Some(Deployment::name_for(&before.address.id, &pult_engine::parse(&row)?.id).as_str())
        {
            return Ok(false);
        }
    }
    let agent = typed::<Agent>(&before)?;
    start_unpublishing(writer, (before, agent), Reason::SecurityResponse).await.map(|_| true)
}

async fn start_unpublishing(
    writer: &mut Writer,
    (before, mut agent): (Record, Typed<Agent>),
    reason_code: Reason,
) -> Result<Started> {
    let mut deployments = Vec::new();
    for deployment in &mut agent.private.deployments {
        deployment.stage = Stage::Retiring;
        deployments.push(deployment.name.clone());
        if reason_code == Reason::SecurityResponse {
            workload::revoke_key(&mut writer.tx, &agent.address, &deployment.name).await?;
        }
    }
    start_job(
        writer,
        "unpublish",
        (before, agent),
        &unpublish::program(),
        Unpublish { reason_code, deployments },
    )
    .await
}

async fn revalidate(command: &mut Command) -> Result<Started> {
    let (before, agent) = target(command).await?;
    let input: RevalidateRequest = command.request.body_as()?;
    let Some(serving) = agent.private.serving() else {
        return Err(Error::conflict("not_published", format!("{} is not published", agent.address)));
    };
    let version = Version::address(&agent.address, &serving.version);
    Version::guard_engine(
        &fetch::<Version>(&mut command.writer.tx, &version).await?.private,
        &command.request,
    )?;
    start_job(&mut command.writer, "revalidate", (before, agent), &revalidate::program(), input).await
}

async fn transfer(command: &mut Command) -> Result<Started> {
    let (_, agent) = target(command).await?;
    let TransferRequest { owner } = command.request.body_as()?;
    let mut findings = Findings::default();
    findings.require(command.request.body.contains_key("owner"), "owner", "is required; null means none");
    owner.iter().for_each(|owner| owner.validate_individual("owner", &mut findings));
    findings.into_result()?;
    // Otherwise the giver's flow would go on reading secrets by the right of someone who never saw it.
    let holds_secrets = agent.private.deployments.iter().any(|deployment| !deployment.secret_ids.is_empty());
    if holds_secrets && !command.request.caller.has(Right::Admin, Place::of(&agent.address.namespace)) {
        return Err(Error::new(
            403,
            "forbidden",
            "only an admin may transfer an agent that holds secrets; or unpublish it first",
        ));
    }
    ownership::transfer(&mut command.writer, agent, owner).await
}

async fn status(request: Request) -> Result<Response> {
    let agent = fetch::<Agent>(&mut request.plane.store.read().await?, &request.address()?).await?;
    let (state, publication) = (agent.state, agent.private);
    let active = publication
        .deployments
        .iter()
        .find(|deployment| Some(&deployment.version) == state.active_version.as_ref());
    let shown = publication.serving().or(active).or(publication.deployments.last());
    let is_candidate = |it: &&Deployment| matches!(it.stage, Stage::Candidate | Stage::Selecting);
    let candidate = publication.deployments.iter().find(is_candidate);
    let candidate = candidate.map(|it| Candidate { version: it.version.clone(), gates: it.gates.view() });
    let status = AgentStatus {
        agent_id: agent.address.id,
        gates: shown.map_or_else(|| Gates::default().view(), |deployment| deployment.gates.view()),
        publication_state: state.publication_state,
        active_version: state.active_version,
        environment: request.plane.settings.environment.clone(),
        operation_link: state.operation_id.as_deref().map(view::operation_link),
    };
    Ok(Json(AgentReport { status, candidate }).into_response())
}
