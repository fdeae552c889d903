//! Applying what a workload lacks, and saying how far it has come. No call waits for a pod.

use std::time::Duration;

use pult_flow::workload::parcel;
use pult_kube::{Id, Write, drift};
use serde_json::Value;

use super::site::Kind;
use super::survey::{Readiness, Survey};
use super::{Kubernetes, failure, listed, status};
use crate::agents::gates::Gate;
use crate::agents::runtime::{Launch, Progress, UNAVAILABLE};
use crate::error::{Error, Result};

const REFUSED: &str = "admission_refused";

fn waiting_for(reason: String) -> Progress {
    Progress { observations: vec![Gate::WorkloadReady.failed(&reason)], awaited: Some(reason) }
}

impl Kubernetes {
    pub(super) async fn bring_up(&self, launch: &Launch) -> Progress {
        match self.advance(launch).await {
            Ok(progress) => progress,
            Err(Error(problem)) if problem.code == REFUSED => {
                Gate::WorkloadAdmitted.failed(problem.detail).into()
            }
            Err(Error(problem)) => Progress {
                observations: vec![Gate::WorkloadAdmitted.unknown(&problem.detail)],
                awaited: (problem.code == UNAVAILABLE).then_some(problem.detail),
            },
        }
    }

    async fn advance(&self, launch: &Launch) -> Result<Progress> {
        let survey = self.survey(launch).await?;
        if let Some(drift) = &survey.drift {
            return Ok(Gate::WorkloadMatchesVersion
                .failed(format!("{drift}; `pult recover` repairs it"))
                .into());
        }
        // A refused update is no reason to end a pod that was admitted, and that serves.
        let is_serving = survey.has_ready_pod();
        let applied = match self.fill_gaps(launch, &survey).await {
            Err(Error(problem)) if problem.code == REFUSED && is_serving => {
                return Ok(waiting_for(problem.detail));
            }
            applied => applied?,
        };
        if !applied.is_empty() {
            return Ok(waiting_for(format!("pult has just applied {}", listed(&applied))));
        }
        let admitted = |what: &str| {
            let deployment = self.site.id(Kind::Deployment, &launch.spec.name);
            Gate::WorkloadAdmitted.passed(format!("the API server admitted {deployment} and {what}"))
        };
        Ok(match self.readiness(launch, &survey).await {
            Readiness::Serving { pod } => admitted(&format!("the pod {pod}")).into(),
            Readiness::NoPod(Some(reason)) | Readiness::Refusing(reason) if is_serving => waiting_for(reason),
            Readiness::NoPod(Some(reason)) if status::is_refusal(&reason) => {
                self.give_up(launch, reason).await
            }
            Readiness::Refusing(reason) => self.give_up(launch, reason).await,
            Readiness::NoPod(reason) => waiting_for(reason.unwrap_or_else(|| "it has no pod yet".into())),
            Readiness::Starting(reason) => {
                let mut progress = waiting_for(reason);
                progress.observations.insert(0, admitted("its pod"));
                progress
            }
            Readiness::Broken(reason) => Progress {
                observations: vec![admitted("its pod"), Gate::WorkloadReady.failed(reason)],
                awaited: None,
            },
        })
    }

    /// The NetworkPolicy goes first and the Deployment last, so that no pod starts without the rest.
    async fn fill_gaps(&self, launch: &Launch, survey: &Survey) -> Result<Vec<Id>> {
        let mut applied = Vec::new();
        for gap in &survey.gaps {
            applied.push(self.apply(&gap.wanted).await?);
        }
        if !survey.needs_deployment && survey.missing_flow_parts.is_empty() {
            return Ok(applied);
        }
        let (objects, flow) = (self.objects(launch), launch.flow().await?);
        let parts = parcel::count_parts(&flow);
        for index in self.missing_flow_parts(&launch.spec.name, parts).await? {
            let packed = parcel::part(&flow, index).map_err(Error::internal)?;
            applied.push(self.apply(&objects.flow_part(index, &packed)).await?);
        }
        if survey.needs_deployment {
            applied.push(self.apply(&objects.deployment(&objects.shape(parts))).await?);
        }
        Ok(applied)
    }

    async fn apply(&self, wanted: &Value) -> Result<Id> {
        match self.cluster.apply(&drift::stamped(wanted), Write::Real).await {
            Ok(_) => Id::of(wanted).map_err(failure),
            Err(error) if status::is_refusal(&error.to_string()) => {
                Err(Error::conflict(REFUSED, error.to_string()))
            }
            Err(error) => Err(failure(error)),
        }
    }

    /// The cluster would try again at ever longer intervals, and a revalidation would read its old answer.
    async fn give_up(&self, launch: &Launch, reason: String) -> Progress {
        if let Err(error) = self.take_down(&launch.spec.name, Duration::ZERO, &[]).await {
            tracing::warn!("cannot stop the workload {}: {}", launch.spec.name, error.0.detail);
        }
        Gate::WorkloadAdmitted.failed(reason).into()
    }
}
