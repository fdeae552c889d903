//! Reading what the cluster says of a pod, and of why there is none.

use pult_kube::condition;
use serde_json::Value;

use super::objects::CONTAINER;

/// A container that has ended this often is not waited for.
const RESTARTS: u64 = 2;

#[derive(Debug, PartialEq, Eq)]
pub enum PodState {
    Ready,
    /// The kubelet gives no reason. The pod's events may.
    Creating,
    Starting(String),
    /// Waiting will not help.
    Broken(String),
    /// The workload looked at its flow, and would not run it.
    Refusing(String),
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn item<'a>(list: &'a Value, field: &str, value: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item[field] == value).unwrap_or(&Value::Null)
}

pub fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_live(pod: &Value) -> bool {
    !is_leaving(pod) && !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

pub fn container(pod: &Value) -> &Value {
    item(&pod["status"]["containerStatuses"], "name", CONTAINER)
}

/// The reason and the message of a state, a condition or an event.
pub fn words(said: &Value) -> String {
    let parts = [text(&said["reason"]), text(&said["message"]).trim()];
    format!("{:.600}", parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
}

pub fn state(pod: &Value) -> PodState {
    let container = container(pod);
    if condition(pod, "Ready")["status"] == "True" {
        return PodState::Ready;
    }
    let scheduled = condition(pod, "PodScheduled");
    if scheduled["status"] == "False" {
        return PodState::Starting(words(scheduled));
    }
    let (now, is_running) = (&container["state"], container["state"]["running"].is_object());
    if let Some(end) = now.get("terminated").or(container["lastState"].get("terminated")) {
        let last_words = text(&end["message"]).lines().rfind(|line| !line.trim().is_empty());
        let (reason, code, said) =
            (text(&end["reason"]), &end["exitCode"], last_words.unwrap_or("it said nothing"));
        let told = format!("its container ended with code {code} ({reason}): {said:.500}");
        return match container["restartCount"].as_u64().unwrap_or(0) {
            _ if *code == crate::WORKLOAD_REFUSED => PodState::Refusing(told),
            RESTARTS.. if !is_running => PodState::Broken(told),
            _ => PodState::Starting(told),
        };
    }
    match text(&now["waiting"]["reason"]) {
        "" if is_running => PodState::Starting("its container runs, and does not answer yet".into()),
        "" | "ContainerCreating" | "PodInitializing" => PodState::Creating,
        "InvalidImageName" | "ErrImageNeverPull" => PodState::Broken(words(&now["waiting"])),
        _ => PodState::Starting(words(&now["waiting"])),
    }
}

/// What the API server answered the controllers that make the Deployment's pod, if it did not take it.
pub fn creation_failure(deployment: &Value) -> Option<&str> {
    let conditions = &deployment["status"]["conditions"];
    let failure = |reason| item(conditions, "reason", reason)["message"].as_str();
    failure("FailedCreate").or(failure("ReplicaSetCreateError"))
}

/// Whether the API server has judged the object itself. A full quota or a missing right says nothing of it.
/// A controller passes on only the words, and not the status.
pub fn is_refusal(message: &str) -> bool {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let circumstances = [
        "is forbidden: User ",
        "exceeded quota",
        "status unknown for quota",
        "is being terminated",
        "error looking up service account",
        "not yet ready",
        "failed calling webhook",
    ];
    has(&["denied request", "denied the request"])
        || has(&["is forbidden", "is invalid"]) && !has(&circumstances)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_is_told_in_the_containers_last_words_and_waited_for_twice() {
        let after = |restarts: u64, code: u8| {
            let end = json!({"exitCode": code, "reason": "Error", "message": "starting\nno key\n"});
            let status = json!({"name": CONTAINER, "restartCount": restarts, "lastState": {"terminated": end},
                "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
            state(&json!({"status": {"containerStatuses": [status]}}))
        };
        let told = |code| format!("its container ended with code {code} (Error): no key");
        assert_eq!(after(1, 1), PodState::Starting(told(1)));
        assert_eq!(after(2, 1), PodState::Broken(told(1)));
        assert_eq!(after(0, 65), PodState::Refusing(told(65)));
        assert_eq!(state(&json!({})), PodState::Creating);
    }

    #[test]
    fn only_a_judgement_of_the_object_is_a_refusal() {
        for (message, expected) in [
            (
                "pods \"a\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no",
                true,
            ),
            ("admission webhook \"w\" denied the request: exceeded quota of ours", true),
            ("pods \"a\" is forbidden: violates PodSecurity \"restricted:latest\"", true),
            ("pods \"a\" is forbidden: exceeded quota: q, requested: pods=1", false),
            ("secrets \"a\" is forbidden: User \"u\" cannot patch resource \"secrets\"", false),
            ("Internal error occurred: failed calling webhook \"w\"", false),
            ("etcdserver: request timed out", false),
        ] {
            assert_eq!(is_refusal(message), expected, "{message}");
        }
    }
}
