//! A chart that comes from the hub: `hub://NAME@VERSION`, or `hub://ID`.

use pult_api::automation::artifact::{ArtifactType, Digest, Named, SCHEME, id_of};
use pult_api::resource::DEFAULT_NAMESPACE;
use pult_kube::helm::{Chart, Helm, HelmError, Source};
use pult_store::Reader;

use super::config::ServiceConfigSpec;
use crate::automation::hub::uses;
use crate::blobs;
use crate::error::{Error, Findings, Result};
use crate::plane::Plane;
use crate::storage::Storage;

pub struct HubChart {
    storage: Storage,
    digest: Digest,
}

fn named(spec: &ServiceConfigSpec) -> Option<Named> {
    spec.chart.strip_prefix(SCHEME)?.parse().ok()
}

pub fn artifact_id(spec: &ServiceConfigSpec) -> Option<String> {
    let Named { name, version } = named(spec)?;
    Some(version.map(|version| id_of(&name, &version)).unwrap_or(name))
}

pub fn check(spec: &ServiceConfigSpec, findings: &mut Findings) {
    findings.require(named(spec).is_some(), "chart", "must be hub://NAME@VERSION, or hub://ID");
    for (field, value) in
        [("repository", &spec.repository), ("repositorySecretId", &spec.repository_secret_id)]
    {
        findings.require(value.is_none(), field, "is not for a chart from the hub");
    }
}

impl HubChart {
    /// None for a chart from elsewhere.
    pub async fn of(plane: &Plane, reader: &mut Reader, spec: &ServiceConfigSpec) -> Result<Option<Self>> {
        let Some((named, id)) = named(spec).zip(artifact_id(spec)) else { return Ok(None) };
        let found =
            uses::artifact(reader, DEFAULT_NAMESPACE, ("chart", &id), ArtifactType::Chart).await?.spec;
        if named.version.is_some() && found.name != named.name {
            let rule =
                format!("artifacts/{id} is {}@{}; name this chart by its id", found.name, found.version);
            return Err(Error::invalid("chart", rule));
        }
        let digest = found.digest.parse().map_err(Error::internal)?;
        Ok(Some(Self { storage: plane.settings.blobs.storage.clone(), digest }))
    }

    pub async fn fetch(&self, helm: &Helm, version: &str) -> Result<Chart, HelmError> {
        let folder = tempfile::tempdir()?;
        let archive = folder.path().join("chart.tgz");
        let copied = blobs::copy_to(&self.storage, self.digest, &archive).await;
        copied.map_err(|error| HelmError::Failed(error.0.detail))?;
        Ok(helm.fetch(&Source::Local(archive), version, None).await?.kept_in(folder))
    }
}
