//! What a job takes from the hub.

use pult_api::automation::artifact::ArtifactType;
use pult_api::fleet::run::HubContent;
use pult_api::resource::DEFAULT_NAMESPACE;
use pult_store::{Address, Transaction};

use super::spec::JobSpec;
use crate::automation::hub::uses;
use crate::error::{Findings, Result};

const MOST_COLLECTIONS: usize = 32;

pub fn validate(spec: &JobSpec, findings: &mut Findings) {
    let (collections, is_from_hub) = (&spec.collection_artifact_ids, spec.playbook_artifact_id.is_some());
    findings.require(
        collections.len() <= MOST_COLLECTIONS,
        "collectionArtifactIds",
        "may have at most 32 entries",
    );
    findings.require(
        collections.is_empty() || spec.command.is_none(),
        "collectionArtifactIds",
        "are for a playbook",
    );
    findings.require(
        !is_from_hub || (spec.playbook.is_none() && spec.command.is_none()),
        "playbookArtifactId",
        "takes the place of command and playbook",
    );
    if let Some(file) = &spec.playbook_file {
        let is_part = |part: &str| !["", ".."].contains(&part) && !part.starts_with('-');
        let is_inside =
            file.len() <= 1024 && file.split('/').all(is_part) && !file.contains(char::is_control);
        findings.require(is_inside, "playbookFile", "must be a path within the project, such as site.yml");
        findings.require(is_from_hub, "playbookFile", "needs playbookArtifactId");
    }
}

/// The job holds the blobs itself, so it runs what it was accepted with, whatever becomes of the artifacts.
pub async fn take(tx: &mut Transaction, job: &Address, spec: &JobSpec) -> Result<HubContent> {
    let mut content = HubContent { file: spec.playbook_file.clone(), ..HubContent::default() };
    if let Some(id) = &spec.playbook_artifact_id {
        let playbook =
            uses::artifact(tx, DEFAULT_NAMESPACE, ("playbookArtifactId", id), ArtifactType::Playbook);
        content.playbook = Some(playbook.await?.spec.digest);
    }
    for (index, id) in spec.collection_artifact_ids.iter().enumerate() {
        let field = format!("collectionArtifactIds[{index}]");
        let collection =
            uses::artifact(tx, DEFAULT_NAMESPACE, (&field, id), ArtifactType::Collection).await?;
        content.collections.push(collection.spec.digest);
    }
    let digests = content.playbook.iter().chain(&content.collections);
    let digests: Vec<_> = digests.map(|digest| ("playbookArtifactId", digest.as_str())).collect();
    uses::hold(tx, job, DEFAULT_NAMESPACE, &digests).await?;
    Ok(content)
}
