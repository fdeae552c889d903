//! What applying a service would change in the cluster. Finding out changes nothing.

use pult_kube::helm::{Helm, Rendering, Revision, Surveyor, Verb};
use schemars::JsonSchema;
use serde::Serialize;

use super::catalog::Service;
use super::changes::{self, ObjectChange};
use super::inputs::Inputs;
use super::pass::foreign;
use super::stale;
use super::state::{Drift, Outcome, StaleKey, Status};
use crate::error::{Error, Result};
use crate::plane::Plane;

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceDiff {
    /// The chart's version now. Null if it is not installed.
    installed_version: Option<String>,
    /// The same afterwards.
    version: Option<String>,
    /// From the release's manifest to the new one, without hooks.
    changes: Vec<ObjectChange>,
    /// Where the cluster differs from the release's manifest now.
    drift: Vec<Drift>,
    stale_keys: Vec<StaleKey>,
}

pub async fn of(plane: &Plane, service: &Service, inputs: &Inputs) -> Result<ServiceDiff> {
    let Some(helm) = &plane.settings.services.helm else {
        return Err(Error::conflict(
            "no_cluster",
            "a diff needs a cluster, and the server's settings name none",
        ));
    };
    Box::pin(compare(helm, service, inputs)).await.map_err(|Outcome { status, reason, message }| {
        let detail = format!("{}: {}", service.id(), inputs.redactor.message(&message.unwrap_or_default()));
        Error::new(if status == Status::Unreachable { 503 } else { 409 }, &reason.unwrap_or_default(), detail)
    })
}

async fn compare(helm: &Helm, service: &Service, inputs: &Inputs) -> Result<ServiceDiff, Outcome> {
    let release = service.release(helm);
    let history = release.history().await?;
    if history.is_foreign() {
        return Err(foreign(service, &release));
    }
    let old = history.latest().filter(|latest| !latest.is_removed()).map(Revision::rendering).transpose()?;
    let (mut new, mut secret_fields) = (None, service.ledger().secret_fields.clone());
    if !service.is_leaving() {
        let chart = inputs.fetch(helm, service).await?;
        let (rendering, more) = inputs.render(&release, Verb::after(&history), &chart).await?;
        secret_fields.add(&more);
        new = Some(rendering);
    }
    let objects = |side: &Option<Rendering>| side.as_ref().map(|it| it.objects.clone()).unwrap_or_default();
    let survey = Surveyor::new(objects(&old), service.spec().ignore_drift.clone()).survey(&release).await?;
    let applied = service.ledger().applied.as_ref().map(|applied| applied.revision);
    let is_known = applied == history.latest().map(|latest| latest.number);
    let known = &service.config.state.stale_keys;
    Ok(ServiceDiff {
        changes: changes::between(
            &objects(&old),
            &objects(&new),
            (&secret_fields, is_known),
            &inputs.redactor,
        ),
        drift: survey.deviations.iter().map(Drift::of).collect(),
        stale_keys: new
            .iter()
            .flat_map(|new| stale::find(&service.patches, old.as_ref(), new, known))
            .collect(),
        installed_version: old.map(|old| old.version),
        version: new.map(|new| new.version),
    })
}
