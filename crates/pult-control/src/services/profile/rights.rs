//! Asking the API server which of the rights that a profile needs pult lacks.

use std::collections::{BTreeMap, BTreeSet};

use pult_kube::{Cluster, Collection, Error, Id, Resource, Write};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::state::{Obstacle, ProfileStatus};

const AGGREGATE_LABEL: &str = "rbac.pult.dev/aggregate-to-services";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "ClusterRight")]
pub struct Right {
    /// Empty for the core group.
    group: String,
    resource: String,
    /// Null for a resource that has none.
    namespace: Option<String>,
    verb: String,
}

/// Each right, with the names of the objects that need it.
#[derive(Default)]
pub struct Needs(BTreeMap<Right, BTreeSet<String>>);

impl Needs {
    pub fn add(&mut self, verbs: &[&str], resource: &Resource, id: &Id) {
        for &verb in verbs {
            let (group, namespace) = (resource.group.clone(), id.collection.namespace.clone());
            let right = Right { group, resource: resource.plural.clone(), namespace, verb: verb.into() };
            self.0.entry(right).or_default().insert(id.name.clone());
        }
    }

    pub async fn require(self, cluster: &Cluster) -> Result<(), Obstacle> {
        let mut missing = Vec::new();
        for (right, names) in self.0 {
            let is_held = is_held(cluster, &right, &names).await.map_err(|error| {
                Obstacle::new(ProfileStatus::Unreachable, "cluster_unreachable", error.to_string())
            })?;
            missing.extend((!is_held).then_some(right));
        }
        if missing.is_empty() {
            return Ok(());
        }
        let obstacle = Obstacle::new(ProfileStatus::Blocked, "missing_rights", describe(&missing));
        Err(Obstacle { missing_rights: missing, ..obstacle })
    }
}

async fn is_held(cluster: &Cluster, right: &Right, names: &BTreeSet<String>) -> Result<bool, Error> {
    if is_allowed(cluster, right, None).await? {
        return Ok(true);
    }
    // A role may be narrowed to names.
    for name in names {
        if !is_allowed(cluster, right, Some(name)).await? {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn is_allowed(cluster: &Cluster, right: &Right, name: Option<&str>) -> Result<bool, Error> {
    let reviews = Collection::new("authorization.k8s.io/v1", "SelfSubjectAccessReview");
    let mut attributes = json!(right);
    attributes["name"] = json!(name);
    // The API server takes a namespace to lie within itself.
    if right.group.is_empty() && right.resource == "namespaces" {
        attributes["namespace"] = json!(name);
    }
    let review = json!({
        "apiVersion": reviews.api_version, "kind": reviews.kind, "metadata": {},
        "spec": {"resourceAttributes": attributes},
    });
    Ok(cluster.create(&reviews, &review, Write::Real).await?["status"]["allowed"] == true)
}

/// `missing` is sorted, so the verbs of one resource are neighbours.
fn describe(missing: &[Right]) -> String {
    let is_alike = |one: &Right, next: &Right| {
        (&one.group, &one.resource, &one.namespace) == (&next.group, &next.resource, &next.namespace)
    };
    let parts = missing.chunk_by(is_alike).map(|rights| {
        let verbs: Vec<_> = rights.iter().map(|right| right.verb.as_str()).collect();
        let Right { group, resource, namespace, .. } = &rights[0];
        let place =
            namespace.as_ref().map_or_else(|| "the cluster".into(), |it| format!("the namespace {it}"));
        format!("{} {resource} (API group {group:?}) in {place}", verbs.join(", "))
    });
    format!(
        "pult may not {}. Grant that in a ClusterRole with the label {AGGREGATE_LABEL}: \"true\", \
         or with one of the chart's roleAggregateLabels",
        parts.collect::<Vec<_>>().join("; nor ")
    )
}
