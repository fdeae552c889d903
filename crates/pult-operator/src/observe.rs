//! What the cluster says of workloads.

use pult_kube::Collection;
use serde_json::Value;

use crate::frame::{NotReady, Pass, condition};

const LAST_LINES: usize = 3;

pub async fn pods(pass: &Pass, selector: &str) -> Result<Vec<Value>, NotReady> {
    Ok(pass.cluster().list(&Collection::new("v1", "Pod").within(pass.namespace()), selector).await?)
}

/// Succeeds once none of these pods can be running.
pub async fn ended(pass: &Pass, selector: &str, reason: &'static str, message: &str) -> Result<(), NotReady> {
    let has_ended = |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if pods(pass, selector).await?.iter().all(has_ended) {
        Ok(())
    } else {
        Err(NotReady::waiting(reason, message))
    }
}

/// Succeeds once a Deployment has no pod of an earlier template.
pub async fn replaced(pass: &Pass, deployment: &Value) -> Result<(), NotReady> {
    let status = &deployment["status"];
    if is_observed(deployment) && status["replicas"] == status["updatedReplicas"] {
        return Ok(());
    }
    rolled_out(pass, deployment).await
}

/// Succeeds once all pods of a Deployment or StatefulSet are of its present template, and ready.
pub async fn rolled_out(pass: &Pass, workload: &Value) -> Result<(), NotReady> {
    if is_rolled_out(workload) {
        return Ok(());
    }
    let labels = workload["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector: Vec<_> = labels.map(|(name, value)| format!("{name}={}", text(value))).collect();
    let refusal = condition(workload, "ReplicaFailure")["message"].as_str().map(String::from);
    let cause = refusal.or(trouble(&pods(pass, &selector.join(",")).await?));
    let message =
        format!("waiting for the pods of {}{}", text(&workload["metadata"]["name"]), because(cause));
    let is_late =
        is_observed(workload) && condition(workload, "Progressing")["reason"] == "ProgressDeadlineExceeded";
    Err(if is_late {
        NotReady::stalled("RolloutStuck", message)
    } else {
        NotReady::waiting("RollingOut", message)
    })
}

fn is_observed(workload: &Value) -> bool {
    workload["status"]["observedGeneration"] == workload["metadata"]["generation"]
}

fn is_rolled_out(workload: &Value) -> bool {
    // A StatefulSet's pod may stay on an earlier template.
    let all = ["replicas", "availableReplicas", "updatedReplicas"];
    let counts = if workload["kind"] == "StatefulSet" { &all[..2] } else { &all[..] };
    is_observed(workload)
        && counts.iter().all(|count| workload["status"][count] == workload["spec"]["replicas"])
}

pub fn because(cause: Option<String>) -> String {
    cause.map(|cause| format!(": {cause}")).unwrap_or_default()
}

/// Why the first of these pods that is in trouble does not run.
pub fn trouble(pods: &[Value]) -> Option<String> {
    let is_concerned = |pod: &&Value| {
        pod["metadata"]["deletionTimestamp"].is_null() && condition(pod, "Ready")["status"] != "True"
    };
    pods.iter().filter(is_concerned).find_map(|pod| {
        let (scheduled, container) = (condition(pod, "PodScheduled"), &pod["status"]["containerStatuses"][0]);
        let waiting = &container["state"]["waiting"];
        let end = container["state"].get("terminated").or(container["lastState"].get("terminated"));
        match (text(&waiting["reason"]), end) {
            _ if scheduled["status"] == "False" => Some(text(&scheduled["message"]).into()),
            ("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull", _) => {
                Some(format!("the image {} cannot be pulled", text(&container["image"])))
            }
            ("" | "ContainerCreating" | "CrashLoopBackOff", None) => None,
            ("" | "ContainerCreating" | "CrashLoopBackOff", Some(end)) => last_words(end),
            (reason, _) => Some(format!("{reason}: {}", text(&waiting["message"]))),
        }
    })
}

fn last_words(end: &Value) -> Option<String> {
    let lines: Vec<_> =
        text(&end["message"]).lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    match &lines[lines.len().saturating_sub(LAST_LINES)..] {
        _ if end["exitCode"] == 0 => None,
        last if last.is_empty() || end["reason"] == "OOMKilled" => {
            Some(format!("{}, with exit status {}", text(&end["reason"]), end["exitCode"]))
        }
        last => Some(last.join(" ")),
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rollout_ends_when_no_old_or_unready_pod_is_left() {
        let is_done = |seen: u8, all: u8, updated: u8, available: u8| {
            is_rolled_out(&json!({
                "metadata": {"generation": 2}, "spec": {"replicas": 3},
                "status": {"observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available},
            }))
        };
        assert!(is_done(2, 3, 3, 3));
        assert!(!is_done(1, 3, 3, 3) && !is_done(2, 4, 3, 3) && !is_done(2, 3, 2, 3) && !is_done(2, 3, 3, 2));
    }

    #[test]
    fn a_crash_reads_the_same_before_and_during_the_back_off() {
        let of = |container: Value| trouble(&[json!({"status": {"containerStatuses": [container]}})]);
        let end = json!({"terminated": {"exitCode": 1, "message": "a\nb\nerror: c\n\n hint: d\n"}});
        assert_eq!(of(json!({"state": end})).unwrap(), "b error: c hint: d");
        let waiting = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        assert_eq!(of(json!({"state": waiting, "lastState": end})), of(json!({"state": end})));
        assert_eq!(of(json!({"state": {"waiting": {"reason": "ContainerCreating"}}})), None);
    }
}
