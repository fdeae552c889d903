//! Holding a workload's objects against what its version wants. Nothing here changes anything.

use futures_util::future::{try_join, try_join_all};
use pult_api::recovery::Classification::{Consistent, Drifted, Missing};
use pult_flow::workload::parcel;
use pult_kube::drift::{self, Drift};
use pult_kube::{Id, Write};
use serde_json::Value;

use super::objects::{self, Objects};
use super::site::Kind;
use super::status::{self, PodState};
use super::{Kubernetes, edits, failure};
use crate::agents::runtime::{self, Condition, Launch};
use crate::error::Result;

/// An object that pult must apply.
pub struct Gap {
    pub wanted: Value,
    pub is_missing: bool,
}

pub struct Survey {
    pub deployment: Option<Value>,
    /// The Deployment is missing or outdated, and is to be made with this server's settings.
    pub needs_deployment: bool,
    /// In the order in which they are applied.
    pub gaps: Vec<Gap>,
    /// Of those that the Deployment mounts.
    pub missing_flow_parts: Vec<usize>,
    /// What others have changed.
    pub drift: Option<String>,
    pub pods: Vec<Value>,
}

impl Survey {
    /// Of any revision.
    pub fn has_ready_pod(&self) -> bool {
        self.pods.iter().any(|pod| status::is_live(pod) && status::state(pod) == PodState::Ready)
    }
}

pub enum Readiness {
    Serving {
        pod: String,
    },
    /// With the reason, if the API server did not take it.
    NoPod(Option<String>),
    Starting(String),
    Broken(String),
    Refusing(String),
}

impl Kubernetes {
    pub(super) fn objects<'a>(&'a self, launch: &'a Launch) -> Objects<'a> {
        Objects { site: &self.site, spec: &launch.spec }
    }

    pub(super) async fn survey(&self, launch: &Launch) -> Result<Survey> {
        let (objects, name) = (self.objects(launch), &launch.spec.name);
        let kinds = [Kind::NetworkPolicy, Kind::Secret, Kind::Service, Kind::Deployment];
        let ids = kinds.map(|kind| self.site.id(kind, name));
        let (mut live, pods) =
            try_join(try_join_all(ids.iter().map(|id| self.get(id))), self.parts(Kind::Pod, name)).await?;
        let shape = live[3].as_ref().and_then(objects::shape_of).unwrap_or_else(|| objects.shape(0));
        let wanted = [
            objects.network_policy(),
            objects.secret(&launch.credentials),
            objects.service(),
            objects.deployment(&shape),
        ];
        let (mut gaps, mut changes, mut needs_deployment) = (Vec::new(), Vec::new(), false);
        for (index, wanted) in wanted.into_iter().enumerate() {
            let (kind, live) = (kinds[index], live[index].as_ref());
            let mut edited = live.map(|live| edits::by_others(&wanted, live)).unwrap_or_default();
            match drift::compare(&wanted, live) {
                Drift::None => {}
                Drift::Missing | Drift::Outdated if kind == Kind::Deployment => needs_deployment = true,
                Drift::Missing | Drift::Outdated => gaps.push(Gap { wanted, is_missing: live.is_none() }),
                Drift::Changed(paths) => {
                    let paths =
                        self.apart_from_mutations(&wanted, live.unwrap_or(&Value::Null), paths).await?;
                    if paths.iter().any(|path| path == edits::REPLICAS) {
                        gaps.push(Gap { wanted, is_missing: false });
                    }
                    edited.extend(paths.into_iter().filter(|path| path != edits::REPLICAS));
                }
            }
            edited.sort();
            edited.dedup();
            if !edited.is_empty() {
                changes.push(format!("{} was changed at {:.300}", ids[index], edited.join(", ")));
            }
        }
        for pod in pods.iter().filter(|pod| status::is_live(pod) && edits::has_other_image(pod)) {
            changes.push(format!("the image of the pod {} was changed", status::name(pod)));
        }
        let missing_flow_parts = self.missing_flow_parts(name, shape.flow_parts).await?;
        let drift = (!changes.is_empty()).then(|| changes.join("; "));
        Ok(Survey {
            deployment: live.pop().flatten(),
            needs_deployment,
            gaps,
            missing_flow_parts,
            drift,
            pods,
        })
    }

    /// The API server and its webhooks may store what pult applies in another form, which a dry run shows.
    async fn apart_from_mutations(
        &self,
        wanted: &Value,
        live: &Value,
        mut paths: Vec<String>,
    ) -> Result<Vec<String>> {
        match self.cluster.apply(&drift::stamped(wanted), Write::DryRun).await {
            Ok(stored) => {
                let mutated = drift::changed_paths(wanted, &stored);
                paths.retain(|path| !mutated.contains(path));
            }
            Err(error) if status::is_refusal(&error.to_string()) => {
                // A value that somebody has changed still shows by its owner.
                let removed = drift::changed_paths(&edits::with_values_of(wanted, live), live);
                paths.retain(|path| removed.contains(path) || path == edits::REPLICAS);
            }
            Err(error) => return Err(failure(error)),
        }
        Ok(paths)
    }

    /// They cannot be edited, and a workload checks their content against the version's digest.
    pub(super) async fn missing_flow_parts(&self, name: &str, count: usize) -> Result<Vec<usize>> {
        let mut missing = Vec::new();
        for index in 0..count {
            if !self.cluster.exists(&self.site.flow_part(name, index)).await.map_err(failure)? {
                missing.push(index);
            }
        }
        Ok(missing)
    }

    pub(super) async fn readiness(&self, launch: &Launch, survey: &Survey) -> Readiness {
        let revision = parcel::revision(&launch.spec);
        let live = survey.pods.iter().filter(|pod| status::is_live(pod));
        let (current, former): (Vec<_>, Vec<_>) =
            live.partition(|pod| objects::revision_of(pod) == Some(revision.as_str()));
        let Some(pod) = current.iter().find(|pod| status::state(pod) == PodState::Ready).or(current.first())
        else {
            return Readiness::NoPod(
                survey.deployment.as_ref().and_then(status::creation_failure).map(Into::into),
            );
        };
        let told = |what: &str| format!("pod {}: {what}", status::name(pod));
        match status::state(pod) {
            PodState::Creating => Readiness::Starting(told(
                self.last_warning(pod).await.as_deref().unwrap_or("it is being created"),
            )),
            PodState::Starting(what) => Readiness::Starting(told(&what)),
            PodState::Broken(what) => Readiness::Broken(told(&what)),
            PodState::Refusing(what) => Readiness::Refusing(told(&what)),
            PodState::Ready if !former.is_empty() => {
                Readiness::Starting(told("the pod before it has yet to end"))
            }
            PodState::Ready => match runtime::health(&self.http, &self.url(&launch.spec.name)).await {
                Some(_) => Readiness::Serving { pod: status::name(pod).into() },
                None => {
                    Readiness::Starting(told("it is ready, but this server gets no answer from its Service"))
                }
            },
        }
    }

    /// Such as a volume that cannot be mounted.
    async fn last_warning(&self, pod: &Value) -> Option<String> {
        let fields = format!("involvedObject.uid={},type=Warning", pod["metadata"]["uid"].as_str()?);
        let events = self.cluster.list_by_fields(&self.site.all(Kind::Event), &fields).await.ok()?;
        events.iter().max_by_key(|event| event["lastTimestamp"].as_str()).map(status::words)
    }

    pub(super) async fn classify(&self, launch: &Launch) -> Result<Condition> {
        let (survey, name) = (self.survey(launch).await?, &launch.spec.name);
        let mut missing =
            Vec::from_iter(survey.deployment.is_none().then(|| self.site.id(Kind::Deployment, name)));
        missing.extend(
            survey.gaps.iter().filter(|gap| gap.is_missing).filter_map(|gap| Id::of(&gap.wanted).ok()),
        );
        missing.extend(survey.missing_flow_parts.iter().map(|&index| self.site.flow_part(name, index)));
        let (classification, detail, needs_reset) = if let Some(drift) = &survey.drift {
            (Drifted, drift.clone(), true)
        } else if !missing.is_empty() {
            (Missing, format!("the cluster has no {}", super::listed(&missing)), false)
        } else if survey.needs_deployment || !survey.gaps.is_empty() {
            (Drifted, "its objects are not as pult wants them now".into(), false)
        } else {
            match self.readiness(launch, &survey).await {
                Readiness::Serving { pod } => {
                    (Consistent, format!("pod {pod} runs the version's flow"), true)
                }
                Readiness::NoPod(reason) => {
                    (Missing, reason.unwrap_or_else(|| "it has no pod".into()), false)
                }
                Readiness::Starting(reason) => (Missing, reason, false),
                Readiness::Broken(reason) | Readiness::Refusing(reason) => (Missing, reason, true),
            }
        };
        let is_stopped = survey.deployment.is_none() && survey.pods.is_empty();
        Ok(Condition { classification, detail, is_stopped, needs_reset })
    }
}
