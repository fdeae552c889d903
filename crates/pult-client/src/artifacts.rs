//! Finding artifacts by name, and adding versions.

use pult_api::automation::artifact::{Artifact, ArtifactSpec, NAME_LABEL, Named, id_of, next_version};
use pult_api::resource::Accepted;
use serde_json::{Value, json};

use crate::{Client, Command, Error, Link};

fn artifacts(namespace: Option<&str>) -> Link {
    Link::to("artifacts").with("namespace", namespace)
}

impl Client {
    /// The latest comes first.
    pub async fn artifact_versions(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Vec<Artifact>, Error> {
        let link = artifacts(namespace).with("labels", &*format!("{NAME_LABEL}={name}"));
        let mut versions: Vec<Artifact> = self.list(&link.with("phase", "ready")).await?;
        versions.sort_by_key(|version| std::cmp::Reverse(version.state.sequence));
        Ok(versions)
    }

    /// A name without a version means its latest, or else the artifact with that id.
    pub async fn find_artifact(
        &self,
        namespace: Option<&str>,
        named: &Named,
    ) -> Result<Option<Artifact>, Error> {
        let mut versions = self.artifact_versions(namespace, &named.name).await?.into_iter();
        match &named.version {
            Some(version) => Ok(versions.find(|it| it.spec.version == *version)),
            None if versions.len() == 0 => self.find(&artifacts(namespace).join(&named.name)).await,
            None => Ok(versions.next()),
        }
    }

    /// Names an uploaded blob, and tells whether that made a new version. It may be called again.
    /// `envelope` is an object of further fields, such as `labels` and `parent`.
    pub async fn add_artifact(
        &self,
        namespace: Option<&str>,
        spec: &ArtifactSpec,
        envelope: &Value,
    ) -> Result<(Artifact, bool), Error> {
        let versions = self.artifact_versions(namespace, &spec.name).await?;
        if let Some(same) = holding(&versions, spec) {
            return Ok((same, false));
        }
        let version = match spec.version.as_str() {
            "" => next_version(versions.iter().map(|it| it.spec.version.as_str())),
            given => given.into(),
        };
        let id = id_of(&spec.name, &version);
        match self
            .create_artifact(namespace, Some(id), &ArtifactSpec { version, ..spec.clone() }, envelope)
            .await
        {
            // Another push came first, or the id is another name's: `a-1` at 2 has that of `a` at 1-2.
            Err(Error::Problem(problem)) if problem.code == "already_exists" => {}
            created => return Ok((created?, true)),
        }
        match holding(&self.artifact_versions(namespace, &spec.name).await?, spec) {
            Some(same) => Ok((same, false)),
            None => Ok((self.create_artifact(namespace, None, spec, envelope).await?, true)),
        }
    }

    /// The server chooses an id or a version that is left out.
    async fn create_artifact(
        &self,
        namespace: Option<&str>,
        id: Option<String>,
        spec: &ArtifactSpec,
        envelope: &Value,
    ) -> Result<Artifact, Error> {
        let mut body = json!(spec);
        body["id"] = json!(id);
        for (name, value) in envelope.as_object().into_iter().flatten() {
            body[name] = value.clone();
        }
        let accepted: Accepted = self.command(&Command::post(artifacts(namespace), &body)).await?;
        self.get_patiently(&Link::given(&accepted.resource_link)).await
    }
}

/// The version that is asked for, or else the latest, if it has this content.
fn holding(versions: &[Artifact], spec: &ArtifactSpec) -> Option<Artifact> {
    let meant = versions.iter().find(|it| spec.version.is_empty() || it.spec.version == spec.version)?;
    (meant.spec.digest == spec.digest && meant.spec.content == spec.content).then(|| meant.clone())
}
