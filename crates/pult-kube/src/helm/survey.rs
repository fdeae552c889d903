//! Comparing a revision's objects with the cluster's, and putting them back.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Release, Unready};
use crate::drift::changed_paths;
use crate::{Error, Id, Write};

const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";

/// Looks at the objects of one revision, again and again.
pub struct Surveyor {
    objects: Vec<Value>,
    /// JSON Pointers to the fields that others may change.
    ignored: Vec<String>,
    /// What a dry run found, and at which version of the object, so that an idle release needs none.
    judged: HashMap<Id, (Value, Vec<String>)>,
}

#[derive(Default)]
pub struct Survey {
    pub deviations: Vec<Deviation>,
    pub unready: Vec<Unready>,
}

pub struct Deviation {
    pub id: Id,
    /// Empty if the object is missing.
    pub paths: Vec<String>,
    /// None if another release has taken the object.
    cure: Option<Value>,
}

impl Surveyor {
    pub fn new(objects: Vec<Value>, ignored: Vec<String>) -> Self {
        Self { objects, ignored, judged: HashMap::new() }
    }

    /// It changes nothing.
    pub async fn survey(&mut self, release: &Release<'_>) -> Result<Survey, Error> {
        let mut survey = Survey::default();
        for object in &self.objects {
            let (mut wanted, live) = release.look_up(object).await?;
            let id = Id::of(&wanted)?;
            let Some(live) = live else {
                // Such a Job is meant to go, and would run again.
                if !(wanted["kind"] == "Job" && wanted["spec"]["ttlSecondsAfterFinished"].is_number()) {
                    survey.unready.push(Unready::missing(id.clone()));
                    survey.deviations.push(Deviation { id, paths: Vec::new(), cure: Some(wanted) });
                }
                continue;
            };
            survey.unready.extend(Unready::of(&id, &live));
            for pointer in &self.ignored {
                if let Some((ours, theirs)) = wanted.pointer_mut(pointer).zip(live.pointer(pointer)) {
                    *ours = theirs.clone();
                }
            }
            let version = &live["metadata"]["resourceVersion"];
            let paths = match self.judged.get(&id) {
                Some((seen, paths)) if seen == version => paths.clone(),
                _ => release.changed_paths(&wanted, &live).await?,
            };
            self.judged.insert(id.clone(), (version.clone(), paths.clone()));
            if !paths.is_empty() {
                let is_taken = [RELEASE_NAME, RELEASE_NAMESPACE].into_iter().any(|name| {
                    let [ours, theirs] = [&wanted, &live].map(|it| &it["metadata"]["annotations"][name]);
                    theirs.is_string() && theirs != ours
                });
                survey.deviations.push(Deviation { id, paths, cure: (!is_taken).then_some(wanted) });
            }
        }
        Ok(survey)
    }
}

impl Release<'_> {
    /// The object as helm applied it, and as it is.
    async fn look_up(&self, object: &Value) -> Result<(Value, Option<Value>), Error> {
        let (cluster, mut wanted) = (&self.helm.cluster, object.clone());
        let mut marks = json!({"status": null, "metadata": {
            "labels": {"app.kubernetes.io/managed-by": "Helm"},
            "annotations": {RELEASE_NAME: self.name, RELEASE_NAMESPACE: self.namespace},
        }});
        let named = Id::of(object)?.collection;
        let resource = match cluster.resource(&named).await {
            Err(Error::UnknownKind { .. }) => None,
            found => Some(found?),
        };
        let is_namespaced = resource.as_ref().is_none_or(|resource| resource.is_namespaced);
        marks["metadata"]["namespace"] =
            json!(is_namespaced.then(|| named.namespace.as_deref().unwrap_or(self.namespace)));
        json_patch::merge(&mut wanted, &marks);
        let live = if resource.is_some() { cluster.get(&Id::of(&wanted)?).await? } else { None };
        Ok((wanted, live))
    }

    /// The API server respells and adds much, so only a dry run tells whether a difference is one.
    async fn changed_paths(&self, wanted: &Value, live: &Value) -> Result<Vec<String>, Error> {
        let suspects = changed_paths(wanted, live);
        if suspects.is_empty() {
            return Ok(suspects);
        }
        match self.helm.cluster.apply_as(self.manager(), wanted, Write::DryRun).await {
            Ok(mut outcome) => {
                let volatile = json!({"managedFields": null, "resourceVersion": null, "generation": null});
                json_patch::merge(&mut outcome, &json!({"status": null, "metadata": volatile}));
                Ok(changed_paths(&outcome, live))
            }
            Err(error) if error.is_passing() => Err(error),
            Err(_) => Ok(suspects),
        }
    }

    /// The first of the objects whose deletion has begun and not ended.
    pub async fn find_terminating(&self, objects: &[Value]) -> Result<Option<Id>, Error> {
        for object in objects {
            if let (_, Some(live)) = self.look_up(object).await?
                && live["metadata"]["deletionTimestamp"].is_string()
            {
                return Id::of(&live).map(Some);
            }
        }
        Ok(None)
    }

    /// Whether it was pult's to put back. This makes no revision, and runs no hook.
    pub async fn heal(&self, deviation: &Deviation) -> Result<bool, Error> {
        let Some(cure) = &deviation.cure else { return Ok(false) };
        self.helm.cluster.apply_as(self.manager(), cure, Write::Real).await.map(|_| true)
    }

    /// helm goes by its program's name. Under another, a healed field would outlive the chart's need of it.
    fn manager(&self) -> &str {
        self.helm.settings.program.file_name().and_then(|name| name.to_str()).unwrap_or("helm")
    }
}
