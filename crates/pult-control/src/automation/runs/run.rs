//! The kind Run, and starting one.

use std::collections::BTreeSet;
use std::mem::take;

use futures_util::future::BoxFuture;
use pult_api::automation::artifact::ArtifactType;
use pult_api::automation::run::{Grants, RunMode, RunSpec, RunState};
use pult_api::secret::{Sha256, random_id};
use pult_api::time::Time;
use pult_engine::{Program, StepResult};
use pult_store::{Address, Reader, Transaction};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pipeline::authorize_grants;
use super::{Pipeline, ending, lease, logs, steps, validate_value};
use crate::auth::{Audience, Author, Place, Right};
use crate::automation::hub::uses;
use crate::automation::managed;
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint};
use crate::model::programs::{self, Attempt};
use crate::model::{
    About, Claim, Creation, Kind, Nothing, Reference, Scope, Started, Typed, commands, fetch, find, matching,
    save, untyped,
};
use crate::plane::Plane;

const LEADER_TIMEOUT_SECONDS: u32 = 300;
const MOST_SECONDS: u32 = 30 * 86_400;

pub struct Run;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RunPrivate {
    /// Names its history and its units, since its id can be used again.
    pub uid: String,
    /// The store's, when it began. After a restore, its history may lack what was done.
    pub epoch: u64,
    /// Its pipeline's, when it began.
    pub grants: Grants,
    /// Who leads it, or started it if it is managed. Its token is good only while their right is.
    pub sponsor: Option<Author>,
    /// Admins of the installation started it and chose its binary.
    pub trusted: bool,
    pub token: Option<Sha256>,
    pub heard_at: Option<Time>,
    /// The last batch of log lines from this leader.
    pub batch: u64,
    /// Of its larger steps that have ended.
    pub history_bytes: usize,
    /// Its own, and those that its activities have run.
    pub binaries: BTreeSet<String>,
}

/// For the OpenAPI document.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "only its schema is used")]
struct NewRun {
    /// A run that has this id is joined. Left out, it is made up.
    id: Option<String>,
    labels: Option<pult_api::resource::Labels>,
    #[schemars(flatten)]
    spec: RunSpec,
}

impl Run {
    pub fn token_claim(hash: Sha256) -> Claim {
        Claim::of_secret::<Self>(hash)
    }

    /// So that they are not collected while it may need them.
    pub async fn hold_binaries(tx: &mut Transaction, run: &Typed<Self>) -> Result<()> {
        let digests: Vec<_> = run.private.binaries.iter().map(|digest| ("binary", digest.as_str())).collect();
        uses::hold(tx, &run.address, &run.address.namespace, &digests).await.map(drop)
    }

    pub async fn is_sponsored(reader: &mut Reader, run: &Typed<Self>) -> Result<bool> {
        let Some(sponsor) = &run.private.sponsor else { return Ok(false) };
        let namespace = if run.private.grants.is_empty() { run.address.namespace.as_str() } else { "" };
        sponsor.still_has(reader, Right::Admin, Place::of(namespace)).await
    }
}

pub async fn steps_taken(reader: &mut Reader, run: &Typed<Run>) -> Result<u64> {
    Ok(reader.step_count(&run.private.uid).await?)
}

pub async fn unended_runs(reader: &mut Reader) -> Result<Vec<Typed<Run>>> {
    matching::<Run>(reader, &Audience::Unended.filter(Run::ABOUT.collection)).await
}

/// Those that take a leader and steps, in every namespace.
pub async fn open_runs(reader: &mut Reader) -> Result<Vec<Typed<Run>>> {
    let mut runs = unended_runs(reader).await?;
    runs.retain(|run| run.state.status.is_open());
    Ok(runs)
}

impl Kind for Run {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        takes_parent: false,
        confidential: &["input"],
        names: &["/pipelineId"],
        refers: &[("pipelineId", &["pipelines"])],
        columns: &[("PIPELINE", "/pipelineId"), ("MODE", "/mode"), ("STARTED BY", "/state/startedBy")],
        ..About::new("Run", "runs", "run", Scope::Namespace)
    };

    type Spec = RunSpec;
    type State = RunState;
    type Private = RunPrivate;
    type Derived = Nothing;

    fn validate(run: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut run.spec;
        validate_value(&spec.input, "input", findings);
        spec.leader_timeout_seconds.get_or_insert(LEADER_TIMEOUT_SECONDS);
        for (field, seconds) in
            [("leaderTimeoutSeconds", spec.leader_timeout_seconds), ("timeoutSeconds", spec.timeout_seconds)]
        {
            let fits = seconds.is_none_or(|seconds| (1..=MOST_SECONDS).contains(&seconds));
            findings.require(fits, field, "must be from 1 second to 30 days");
        }
    }

    fn guard_deletion(run: &Typed<Self>) -> Result<()> {
        if run.state.status.has_ended() {
            return Ok(());
        }
        Err(Error::conflict(
            "in_use",
            format!("{} has not ended; cancel it, and wait for its end", run.address),
        ))
    }

    fn guard_adoption(run: &Typed<Self>) -> Result<()> {
        lease::check_open(run)
    }

    fn audience(run: &Typed<Self>) -> Vec<Audience> {
        Self::is_user(run).then_some(Audience::Unended).into_iter().collect()
    }

    fn references(run: &Typed<Self>) -> Vec<Reference> {
        vec![Reference::to::<Pipeline>("pipelineId", &run.spec.pipeline_id)]
    }

    fn is_user(run: &Typed<Self>) -> bool {
        !run.state.status.has_ended()
    }

    fn claims(run: &Typed<Self>) -> Vec<Claim> {
        run.private.token.into_iter().map(Self::token_claim).collect()
    }

    fn release<'a>(attempt: &'a Attempt, run: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            let mut tx = attempt.write().await?;
            tx.forget_history(&run.private.uid).await?;
            Ok(tx.commit().await?)
        })
    }

    fn endpoints() -> Vec<Endpoint> {
        let start = Endpoint::command("POST /runs", Right::Admin, |command| Box::pin(start(command)))
            .summary("Start a run, or join the one that has this id")
            .takes::<NewRun>();
        let others = [lease::endpoints(), steps::endpoints(), logs::endpoints(), ending::endpoints()];
        [start].into_iter().chain(others.into_iter().flatten()).collect()
    }

    fn programs() -> Vec<Program<Plane>> {
        vec![ending::program()]
    }
}

async fn start(command: &mut Command) -> Result<Started> {
    let id =
        command.request.body.get("id").and_then(Value::as_str).filter(|id| pult_api::selector::is_id(id));
    if let Some(address) = id.map(|id| Address::new(Run::ABOUT.collection, &command.request.namespace, id))
        && let Some(run) = find::<Run>(&mut command.writer.tx, &address).await?
    {
        return join(command, &run).await;
    }
    let Command { request, writer } = command;
    let (body, caller, namespace) = (take(&mut request.body), &request.caller, &request.namespace);
    let started = commands::create(writer, caller, request.kind()?, namespace, body).await?;
    let mut run = fetch::<Run>(&mut writer.tx, &started.address).await?;
    let pipeline =
        fetch::<Pipeline>(&mut writer.tx, &Pipeline::address(namespace, &run.spec.pipeline_id)).await?;
    Pipeline::authorize(&pipeline, caller)?;
    let is_binary_trusted = pipeline.private.trusted || !pipeline.spec.grants.is_empty();
    if run.spec.mode == RunMode::Managed {
        managed::authorize(&writer.plane, caller)?;
        run.state.binary = Some(binary_of(&mut writer.tx, &pipeline).await?);
        managed::require_trust(&writer.plane, is_binary_trusted)?;
    }
    run.state.started_by.clone_from(&caller.subject);
    run.private = RunPrivate {
        uid: random_id("run"),
        epoch: writer.tx.snapshot_head().await?.epoch,
        grants: pipeline.spec.grants,
        trusted: is_binary_trusted && caller.has(Right::ChangeInstallation, Place::Installation),
        binaries: run.state.binary.iter().cloned().collect(),
        sponsor: Some(Author::of(&mut writer.tx, caller).await?),
        ..RunPrivate::default()
    };
    Run::hold_binaries(&mut writer.tx, &run).await?;
    save::<Run>(&mut writer.tx, &run).await.map(|()| started)
}

async fn binary_of(reader: &mut Reader, pipeline: &Typed<Pipeline>) -> Result<String> {
    let Some(id) = &pipeline.spec.artifact_id else {
        let rule =
            format!("{} has no binary to start; give it one with `pult pipeline push`", pipeline.address);
        return Err(Error::invalid("mode", rule));
    };
    let artifact =
        uses::artifact(reader, &pipeline.address.namespace, ("artifactId", id), ArtifactType::Pipeline);
    Ok(artifact.await?.spec.digest)
}

/// What the request leaves out is taken as the run has it.
async fn join(Command { request, writer }: &mut Command, run: &Typed<Run>) -> Result<Started> {
    authorize_grants(&run.private.grants, &run.spec.pipeline_id, &request.caller)?;
    let record = untyped::<Run>(run)?;
    commands::guard_change(&record)?;
    for field in ["pipelineId", "input", "mode"] {
        if request.body.get(field).is_some_and(|sent| !sent.is_null() && *sent != record.spec[field]) {
            let detail = format!("{} exists with another {field}; for a new run, take a new id", run.address);
            return Err(Error::conflict("already_exists", detail));
        }
    }
    writer.start("join", (Some(&record), &record), &programs::confirm_only(), (), false).await
}
