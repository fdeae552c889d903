//! Finding artifacts by name, and adding versions.

use pult_api::automation::artifact::{Artifact, ArtifactSpec, NAME_LABEL, Named, id_of, next_version};
use pult_api::resource::Accepted;
use serde_json::{Value, json};

use crate::{Client, Command, Error, Link};

/// How often a push tries the next number, when others keep taking it first.
const RACES: usize = 20;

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
        let mut races = 0..RACES;
        loop {
            let versions = self.artifact_versions(namespace, &spec.name).await?;
            let same = versions.iter().find(|it| spec.version.is_empty() || it.spec.version == spec.version);
            if let Some(same) =
                same.filter(|it| (&it.spec.digest, it.spec.content) == (&spec.digest, spec.content))
            {
                return Ok((same.clone(), false));
            }
            let version = match spec.version.as_str() {
                "" => next_version(versions.iter().map(|it| it.spec.version.as_str())),
                given => given.into(),
            };
            let id = id_of(&spec.name, &version);
            // `a-1` at version 2 has the id of `a` at version 1-2.
            let is_free = self.find::<Value>(&artifacts(namespace).join(&id)).await?.is_none();
            let mut body = json!(ArtifactSpec { version, ..spec.clone() });
            body["id"] = json!(is_free.then_some(id));
            for (name, value) in envelope.as_object().into_iter().flatten() {
                body[name] = value.clone();
            }
            match self.command::<Accepted>(&Command::post(artifacts(namespace), &body)).await {
                Ok(accepted) => {
                    return Ok((self.get_patiently(&Link::given(&accepted.resource_link)).await?, true));
                }
                Err(Error::Problem(problem))
                    if problem.code == "already_exists"
                        && (spec.version.is_empty() || same.is_none())
                        && races.next().is_some() => {}
                Err(error) => return Err(error),
            }
        }
    }
}
