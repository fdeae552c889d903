//! Whether an object is ready. A service has helm wait for its rollout, and a profile has only this.

use pult_kube::Id;
use pult_kube::helm::Unready;
use serde_json::Value;

pub fn shortfall(id: &Id, live: &Value) -> Option<String> {
    Unready::of(id, live).map(|unready| unready.why).or_else(|| unfinished(live).map(Into::into))
}

fn unfinished(live: &Value) -> Option<&'static str> {
    let (spec, status) = (&live["spec"], &live["status"]);
    let count = |value: &Value| value.as_u64().unwrap_or(0);
    let condition = |name: &str| pult_kube::condition(live, name);
    let seen = [status, condition("Ready")].map(|it| it["observedGeneration"].as_i64());
    if seen.into_iter().flatten().any(|seen| Some(seen) < live["metadata"]["generation"].as_i64()) {
        return Some("has a change that its controller has yet to see");
    }
    let strategy = &spec["updateStrategy"];
    let (updated, wanted) = match (live["apiVersion"].as_str()?, live["kind"].as_str()?) {
        ("batch/v1", "Job") => {
            let is_done = condition("Complete")["status"] == "True" || spec["suspend"] == true;
            return (!is_done).then_some("has not completed");
        }
        _ if strategy["type"] == "OnDelete" => return None,
        ("apps/v1", "StatefulSet") => {
            let held_back = count(&strategy["rollingUpdate"]["partition"]);
            (count(&status["updatedReplicas"]), count(&spec["replicas"]).saturating_sub(held_back))
        }
        ("apps/v1", "DaemonSet") => {
            (count(&status["updatedNumberScheduled"]), count(&status["desiredNumberScheduled"]))
        }
        _ => return (condition("Ready")["status"] == "Unknown").then_some("is not ready"),
    };
    (updated < wanted).then_some("has pods of an earlier version")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn is_ready(version: &str, kind: &str, spec: Value, status: Value) -> bool {
        let metadata = json!({"name": "a", "generation": 2});
        let live = json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        shortfall(&Id::of(&live).unwrap(), &live).is_none()
    }

    #[test]
    fn what_held_before_a_change_does_not_count() {
        let set = |updated: u64| {
            let status = json!({
                "observedGeneration": 2, "replicas": 2, "readyReplicas": 2, "availableReplicas": 2,
                "updatedReplicas": updated,
            });
            is_ready("apps/v1", "StatefulSet", json!({"replicas": 2}), status)
        };
        assert!(set(2) && !set(1));

        let holds = |name, seen: u64| json!({"conditions": [{"type": name, "status": "True", "observedGeneration": seen}]});
        let custom = |status| is_ready("example.com/v1", "Thing", json!({}), status);
        assert!(custom(holds("Ready", 2)) && custom(Value::Null));
        assert!(!custom(holds("Ready", 1)) && !custom(json!({"observedGeneration": -1})));

        let job = |status| is_ready("batch/v1", "Job", json!({}), status);
        assert!(job(holds("Complete", 2)) && !job(json!({"active": 1})));
    }
}
