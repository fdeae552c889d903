//! The kinds Pipeline and Stand.

use futures_util::future::BoxFuture;
use pult_api::automation::artifact::ArtifactType;
use pult_api::automation::run::{Grants, MOST_MACHINES, PipelineSpec, RunStatus};
use pult_api::resource::Phase;
use pult_api::selector::{ID_RULE, Selector, is_id};
use pult_store::Address;
use serde::{Deserialize, Serialize};

use super::{end, open_runs};
use crate::auth::{Caller, Place, Right};
use crate::automation::hub::{Artifact, uses};
use crate::error::{Error, Findings, Result};
use crate::model::{About, Creation, Kind, Nothing, Reference, Scope, Typed, Writer, blank, fetch, save};

pub struct Pipeline;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PipelinePrivate {
    artifact_id: Option<String>,
    /// An admin of the installation chose that artifact.
    pub trusted: bool,
}

impl Pipeline {
    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }

    /// Who its runs act as, and whom a secret's relationship names.
    pub fn subject(id: &str) -> String {
        format!("service:pipeline/{id}")
    }
}

/// Whoever chooses a run's code has what its grants allow.
pub fn authorize_grants(grants: &Grants, pipeline: &str, caller: &Caller) -> Result<()> {
    if grants.is_empty() || caller.has(Right::ChangeInstallation, Place::Installation) {
        return Ok(());
    }
    let detail = format!("pipelines/{pipeline} has grants, so this needs an admin of the installation");
    Err(Error::forbidden(detail))
}

impl Kind for Pipeline {
    const ABOUT: About = About {
        names: &["/description"],
        refers: &[("artifactId", &["artifacts"])],
        columns: &[("DESCRIPTION", "/description"), ("BINARY", "/artifactId")],
        ..About::new("Pipeline", "pipelines", "pipeline", Scope::Namespace)
    };

    type Spec = PipelineSpec;
    type State = Nothing;
    type Private = PipelinePrivate;
    type Derived = Nothing;

    fn validate(pipeline: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let PipelineSpec { description, grants, artifact_id, .. } = &mut pipeline.spec;
        // A push sets it, and a document that only changes the grants knows nothing of that.
        if artifact_id.is_none() {
            *artifact_id = before.and_then(|before| before.spec.artifact_id.clone());
        }
        findings.require_line(description.as_deref().unwrap_or_default(), "description");
        grants.machine_ids.sort();
        grants.machine_ids.dedup();
        let field = "grants.machineIds";
        findings.require(grants.machine_ids.len() <= MOST_MACHINES, field, "may hold at most 1,000 ids");
        findings.require(grants.machine_ids.iter().all(|id| is_id(id)), field, &format!("each {ID_RULE}"));
        // A form sends an empty text for a field that was left alone.
        grants.machine_labels.take_if(|labels| labels.trim().is_empty());
        let selects = |text: &str| {
            text == "*"
                || text.len() <= 4096 && text.parse::<Selector>().is_ok_and(|it| !it.terms().is_empty())
        };
        findings.require(
            grants.machine_labels.as_deref().is_none_or(selects),
            "grants.machineLabels",
            "must be labels such as gpu=true,pool=eval, or * for every machine",
        );
    }

    fn authorize(pipeline: &Typed<Self>, caller: &Caller) -> Result<()> {
        authorize_grants(&pipeline.spec.grants, &pipeline.address.id, caller)
    }

    fn references(pipeline: &Typed<Self>) -> Vec<Reference> {
        pipeline.spec.artifact_id.iter().map(|id| Reference::to::<Artifact>("artifactId", id)).collect()
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        pipeline: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if let Some(id) = pipeline.spec.artifact_id.as_deref().filter(|_| !pipeline.phase.is_leaving()) {
                let namespace = &pipeline.address.namespace;
                uses::artifact(&mut writer.tx, namespace, ("artifactId", id), ArtifactType::Pipeline).await?;
            }
            if pipeline.private.artifact_id != pipeline.spec.artifact_id {
                let mut stored = fetch::<Self>(&mut writer.tx, &pipeline.address).await?;
                let is_admin = |caller: &Caller| caller.has(Right::ChangeInstallation, Place::Installation);
                let trusted = writer.caller.as_ref().is_some_and(is_admin);
                stored.private = PipelinePrivate { artifact_id: pipeline.spec.artifact_id.clone(), trusted };
                save::<Self>(&mut writer.tx, &stored).await?;
            }
            if is_new {
                let mut stand: Typed<Stand> = blank(Stand::of(&pipeline.address), Nothing {});
                (stand.phase, stand.parent) = (Phase::Ready, Some(pipeline.address.clone()));
                return save::<Stand>(&mut writer.tx, &stand).await;
            }
            // A change is authorized by the record as it was, which may have had no grants.
            if let Some(caller) = &writer.caller {
                Self::authorize(pipeline, caller)?;
            }
            end_runs_beyond_grants(writer, pipeline).await
        })
    }
}

async fn end_runs_beyond_grants(writer: &mut Writer, pipeline: &Typed<Pipeline>) -> Result<()> {
    for run in open_runs(&mut writer.tx).await? {
        let is_its = Pipeline::address(&run.address.namespace, &run.spec.pipeline_id) == pipeline.address;
        if is_its && !pipeline.spec.grants.covers(&run.private.grants) {
            let reason = format!("{} took a grant away from {}", writer.actor(), pipeline.address);
            end(writer, &run.address, RunStatus::Cancelled, Some(reason)).await?;
        }
    }
    Ok(())
}

/// The parent of what outlives a run. It comes and goes with its pipeline.
pub struct Stand;

impl Stand {
    pub fn of(pipeline: &Address) -> Address {
        Address::new(Self::ABOUT.collection, &pipeline.namespace, &pipeline.id)
    }
}

impl Kind for Stand {
    const ABOUT: About = About {
        creation: Creation::Special,
        changeable: false,
        deletable: false,
        takes_parent: false,
        ..About::new("Stand", "stands", "stand", Scope::Namespace)
    };

    type Spec = Nothing;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;
}
