//! Whether a release's objects are ready, and why their pods are not.

use std::time::Duration;

use pult_api::time::Time;
use serde_json::Value;

use super::Release;
use crate::{Collection, Error, Id, condition};

pub struct Unready {
    pub id: Id,
    pub why: String,
    /// Of the pods that its controller would make again.
    selector: Option<String>,
}

impl Unready {
    pub(super) fn missing(id: Id) -> Self {
        Self { id, why: "is missing".into(), selector: None }
    }

    pub fn of(id: &Id, live: &Value) -> Option<Self> {
        let is_workload = id.collection.api_version == "apps/v1";
        let selector = is_workload.then(|| selector(&live["spec"]["selector"])).filter(|it| !it.is_empty());
        Some(Self { id: id.clone(), why: shortfall(live)?, selector })
    }
}

fn shortfall(live: &Value) -> Option<String> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |name: &str| status[name].as_u64().unwrap_or(0);
    let holds = |name| condition(live, name)["status"] == "True";
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    let (wanted, updated, ready) = match (live["apiVersion"].as_str()?, live["kind"].as_str()?) {
        ("apps/v1", "Deployment") if spec["paused"] == true => {
            (replicas, replicas, count("availableReplicas"))
        }
        ("apps/v1", "Deployment") => {
            // Until the last old pod is gone, it may be the one that is available.
            let old = count("replicas").saturating_sub(count("updatedReplicas"));
            (replicas, count("updatedReplicas"), count("availableReplicas").saturating_sub(old))
        }
        ("apps/v1", "StatefulSet" | "ReplicaSet") => (replicas, replicas, count("readyReplicas")),
        ("apps/v1", "DaemonSet") => {
            let nodes = count("desiredNumberScheduled");
            (nodes, nodes, count("numberAvailable"))
        }
        ("batch/v1", "Job") => return holds("Failed").then(|| "has failed".into()),
        ("v1", "Pod") => {
            return (!holds("Ready") && status["phase"] != "Succeeded").then(|| "is not ready".into());
        }
        (_, "CustomResourceDefinition") => {
            return (!holds("Established")).then(|| "is not established".into());
        }
        _ => return (condition(live, "Ready")["status"] == "False").then(|| "is not ready".into()),
    };
    if count("observedGeneration") < live["metadata"]["generation"].as_u64().unwrap_or(0) {
        return Some("has a change that its controller has yet to see".into());
    }
    let ready = ready.min(updated);
    (ready < wanted).then(|| format!("has {ready} of {wanted} pods ready"))
}

fn selector(selector: &Value) -> String {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let expressions = selector["matchExpressions"].as_array().into_iter().flatten().map(|it| {
        let values: Vec<_> = it["values"].as_array().into_iter().flatten().map(text).collect();
        match (text(&it["key"]), text(&it["operator"]).as_str()) {
            (key, "Exists") => key,
            (key, "DoesNotExist") => format!("!{key}"),
            (key, operator) => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    });
    labels
        .map(|(name, value)| format!("{name}={}", text(value)))
        .chain(expressions)
        .collect::<Vec<_>>()
        .join(",")
}

/// One of Kubernetes' fixed words. Its messages are left out, since they can quote the pod's spec.
fn cause(pod: &Value) -> Option<&str> {
    let lists = ["initContainerStatuses", "containerStatuses"].map(|name| pod["status"][name].as_array());
    let unready = lists.into_iter().flatten().flatten().filter(|container| container["ready"] != true);
    let reasons = unready
        .flat_map(|it| [&it["lastState"]["terminated"], &it["state"]["terminated"], &it["state"]["waiting"]]);
    reasons.chain([condition(pod, "PodScheduled")]).find_map(|state| state["reason"].as_str())
}

impl Release<'_> {
    async fn unready_pods(&self, workload: &Unready) -> Result<Vec<Value>, Error> {
        let Some(selector) = &workload.selector else { return Ok(Vec::new()) };
        let pods = Collection {
            namespace: workload.id.collection.namespace.clone(),
            ..Collection::new("v1", "Pod")
        };
        let mut pods = self.helm.cluster.list(&pods, selector).await?;
        // A selector may also match the pods of a Job, or of another workload.
        let is_its_own = |pod: &Value| {
            let owner = &pod["metadata"]["ownerReferences"][0];
            let (kind, name) = (&workload.id.collection.kind, owner["name"].as_str().unwrap_or_default());
            match kind.as_str() {
                "Deployment" => {
                    owner["kind"] == "ReplicaSet"
                        && name.rsplit_once('-').is_some_and(|(it, _)| it == workload.id.name)
                }
                _ => owner["kind"] == *kind && name == workload.id.name,
            }
        };
        pods.retain(|pod| {
            is_its_own(pod)
                && condition(pod, "Ready")["status"] != "True"
                && pod["metadata"]["deletionTimestamp"].is_null()
        });
        Ok(pods)
    }

    /// Such as `Deployment ns/web has 0 of 1 pods ready (ImagePullBackOff)`.
    pub async fn explain(&self, unready: &Unready) -> String {
        let pods = self.unready_pods(unready).await.unwrap_or_default();
        let cause = pods.iter().find_map(cause).map(|cause| format!(" ({cause})")).unwrap_or_default();
        format!("{} {}{cause}", unready.id, unready.why)
    }

    /// Deletes the workload's pods that have not been ready for `patience`, and names them.
    pub async fn restart_pods(&self, workload: &Unready, patience: Duration) -> Result<Vec<Id>, Error> {
        let mut deleted = Vec::new();
        for pod in self.unready_pods(workload).await? {
            let times =
                [&condition(&pod, "Ready")["lastTransitionTime"], &pod["metadata"]["creationTimestamp"]];
            let since = times.into_iter().find_map(|time| time.as_str()?.parse::<Time>().ok());
            let id = Id::of(&pod)?;
            if since.is_some_and(|since| Time::now().since(since) >= patience)
                && self.helm.cluster.delete(&id).await?
            {
                deleted.push(id);
            }
        }
        Ok(deleted)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_deployment_is_ready_only_by_its_new_pods() {
        let judge = |status: Value| {
            let spec = json!({"replicas": 1});
            shortfall(
                &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"generation": 2}, "spec": spec, "status": status}),
            )
        };
        let status = |seen: u64, all: u64, available: u64| json!({"observedGeneration": seen, "replicas": all, "updatedReplicas": 1, "availableReplicas": available});
        assert_eq!(judge(status(2, 1, 1)), None);
        assert_eq!(judge(status(2, 2, 1)).unwrap(), "has 0 of 1 pods ready");
        assert_eq!(judge(status(2, 1, 0)).unwrap(), "has 0 of 1 pods ready");
        assert!(judge(status(1, 1, 1)).is_some() && judge(Value::Null).is_some());
    }
}
