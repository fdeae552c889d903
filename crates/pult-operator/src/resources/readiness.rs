//! What the Platform has observed of a resource that matches its document.

use pult_api::resource::{Phase, Resource, VerifiedState};
use pult_client::Link;
use serde_json::Value;

use super::Target;
use super::definition::SERVICE_CONFIGS;
use crate::frame::{NotReady, Ready, Verdict};

pub async fn judge(target: &Target, live: &Resource) -> Verdict {
    if target.kind.collection == SERVICE_CONFIGS {
        return of_service(&live.state);
    }
    // A patch is in force when its service is.
    if let Some(id) = live.fields.get("serviceConfigId").and_then(Value::as_str) {
        let service: Resource = target.api.get(&Link::to(SERVICE_CONFIGS).join(id)).await?;
        return of_service(&service.state);
    }
    of_enforced(live.phase, live.verified_state, &live.state)
}

fn of_enforced(phase: Phase, verified: Option<VerifiedState>, state: &Value) -> Verdict {
    match (phase, verified) {
        (Phase::Ready, Some(VerifiedState::Enabled)) => Ok(Ready::new("Enabled", "the gateways enforce it")),
        (Phase::Ready, Some(VerifiedState::Disabled)) => Ok(Ready::new("Disabled", "no gateway serves it")),
        (Phase::Ready, Some(VerifiedState::Degraded)) => {
            Err(NotReady::failed("Degraded", state["reason"].as_str().unwrap_or("a gateway sees it failing")))
        }
        _ => Err(NotReady::waiting("Confirming", "the gateways have not confirmed it yet")),
    }
}

fn of_service(state: &Value) -> Verdict {
    let status = state["status"].as_str().unwrap_or("pending");
    let message = match state["message"].as_str().filter(|message| !message.is_empty()) {
        Some(message) => message.into(),
        None => format!("the service is {status}"),
    };
    match status {
        "ready" => Ok(Ready::new("Installed", message)),
        "absent" => Ok(Ready::new("Absent", message)),
        "out_of_sync" => Err(NotReady::failed("OutOfSync", message)),
        "no_cluster" => Err(NotReady::stalled("NoCluster", message)),
        "blocked" | "failed" | "degraded" | "unreachable" => Err(NotReady::failed("ServiceFailed", message)),
        _ => Err(NotReady::waiting("Progressing", message)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn nothing_is_ready_that_was_not_observed() {
        let reason = |verdict: Verdict| verdict.map(|ready| ready.reason).map_err(|trouble| trouble.reason);
        let enforced = |phase, verified| reason(of_enforced(phase, verified, &json!({})));
        assert_eq!(enforced(Phase::Ready, Some(VerifiedState::Disabled)), Ok("Disabled"));
        assert_eq!(enforced(Phase::Ready, Some(VerifiedState::Pending)), Err("Confirming"));
        assert_eq!(enforced(Phase::Ready, None), Err("Confirming"));
        assert_eq!(enforced(Phase::Creating, Some(VerifiedState::Enabled)), Err("Confirming"));
        assert_eq!(enforced(Phase::Ready, Some(VerifiedState::Degraded)), Err("Degraded"));

        assert_eq!(reason(of_service(&json!({}))), Err("Progressing"));
        assert_eq!(reason(of_service(&json!({"status": "of-a-later-version"}))), Err("Progressing"));
        assert_eq!(reason(of_service(&json!({"status": "out_of_sync"}))), Err("OutOfSync"));
        assert_eq!(reason(of_service(&json!({"status": "no_cluster"}))), Err("NoCluster"));
    }
}
