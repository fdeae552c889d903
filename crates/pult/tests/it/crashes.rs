//! Every step of the main operations meets a `kill -9`, a failure and a second run.

use serde_json::json;

use crate::agents::{PUBLISH_PHASES, UNPUBLISH_PHASES, assert_published, with_agent};
use crate::harness::{Answer, Api, Server, text};

const MOMENTS: [&str; 2] = ["before", "after"];

#[test]
fn a_key_whose_server_dies_before_it_answers_is_undone() {
    let mut server = Server::with_settings(&["--verification-timeout", "2s"], "");
    server.set_up_models();
    let kept = server.key("kept", json!({}));
    let body = Api::key_body("k", json!({}));
    for (verb, path, body) in [("create", "keys", &body), ("rotate", "keys/kept:rotate", &json!({}))] {
        for (point, moment) in [
            ("confirming_secret", "before"),
            ("confirming_secret", "after"),
            ("handing_over_secret", "by_handler"),
        ] {
            server.restart(&format!("key.{verb}/{point}/{moment}=hang"));
            let send = |api: &Api| {
                api.request("POST", path)
                    .header("idempotency-key", format!("{verb}-{point}-{moment}"))
                    .json(body)
            };
            let request = send(&server);
            let client = std::thread::spawn(move || request.send().map(|response| response.status()));
            let operation = server.operation_reporting("hanging");
            server.restart("");
            assert!(client.join().unwrap().is_err(), "{verb} {point} {moment}");

            assert_eq!(server.outcome(&operation)["state"], "failed", "{verb} {point} {moment}");
            assert_eq!(server.ids("keys"), ["kept"]);
            assert_eq!(server.read("keys/kept")["verifiedState"], "enabled");
            server.with(&kept.credential).chat("chat").is(200);
            let replay = Answer::of(send(&server));
            assert!(replay.status >= 400 && replay.body.get("oneTimeSecret").is_none(), "{replay:?}");
        }
    }
    server.key("k", json!({})).chat("chat").is(200);
}

#[test]
fn a_revocation_survives_its_server() {
    let mut server = Server::with_settings(
        &["--verification-timeout", "2s"],
        "key.revoke/confirming_withdrawal/before=hang",
    );
    server.set_up_models();
    let key = server.key("k", json!({}));
    let timeout = server.post("keys/k:revoke", json!({})).is(504);
    server.restart("");
    assert_eq!(server.outcome(&timeout)["state"], "succeeded");
    server.with(&key.credential).chat("chat").is(401);
}

/// First publishes and upgrades take turns, so that each phase meets both.
#[test]
fn a_publish_resumes_after_a_kill_at_any_step() {
    let mut server = with_agent(&["1.0.0", "2.0.0"], "");
    for (index, phase) in PUBLISH_PHASES.into_iter().enumerate() {
        for (turn, version) in ["1.0.0", "2.0.0"].into_iter().enumerate() {
            let moment = MOMENTS[(index + turn) % 2];
            server.restart(&format!("agent.publish/{phase}/{moment}=hang"));
            let job = server.publish(version).is(202);
            server.operation_reporting("hanging");
            server.restart("");
            let job = server.outcome(&job);
            assert_eq!(job["state"], "succeeded", "{moment} {phase}: {job}");
            assert_published(&server, Some(version));
        }
        server.create("agents/a:unpublish", json!({"reasonCode": "operational"}));
    }
}

#[test]
fn an_unpublish_resumes_after_a_kill_at_any_step() {
    let mut server = with_agent(&["1.0.0"], "");
    for phase in UNPUBLISH_PHASES {
        for moment in MOMENTS {
            server.restart(&format!("agent.unpublish/{phase}/{moment}=hang"));
            server.done(server.publish("1.0.0"));
            let job = server.post("agents/a:unpublish", json!({"reasonCode": "operational"})).is(202);
            server.operation_reporting("hanging");
            server.restart("");
            assert_eq!(server.outcome(&job)["state"], "succeeded", "{moment} {phase}");
            assert_published(&server, None);
        }
    }
}

#[test]
fn a_candidate_that_fails_at_any_step_leaves_nothing_behind() {
    // Each publish gets one step further than the last. Every undo runs twice, and so does every step.
    let revocable = &PUBLISH_PHASES[..10];
    let faults = revocable
        .iter()
        .map(|phase| format!("agent.publish/{phase}/after=1*fail;agent.publish/{phase}/after_undo=1*retry"));
    let repeats = PUBLISH_PHASES.iter().map(|phase| format!("agent.rollback/{phase}/after=1*retry"));
    let server = with_agent(&["1.0.0", "2.0.0"], &faults.chain(repeats).collect::<Vec<_>>().join(";"));
    let repeated = server.outcome(&server.post("agents/a:rollback", json!({"version": "1.0.0"})).is(202));
    assert!(repeated["steps"].as_array().unwrap().iter().all(|step| step["attempts"] == 2), "{repeated}");
    for phase in revocable {
        assert_published(&server, Some("1.0.0"));
        let job = server.outcome(&server.publish("2.0.0").is(202));
        assert_eq!(
            [&job["state"], &job["phase"], &job["error"]["code"]].map(text),
            ["failed", phase, "injected"]
        );
    }
    assert_published(&server, Some("1.0.0"));
}

#[test]
fn an_undo_resumes_after_a_kill() {
    let faults =
        "agent.publish/verifying_route/after=fail;agent.publish/rendering_candidate/before_undo=hang";
    let mut server = with_agent(&["1.0.0"], faults);
    let job = server.publish("1.0.0").is(202);
    server.operation_reporting("hanging");
    assert_eq!(server.workloads().len(), 1);
    server.restart("");
    assert_eq!(server.outcome(&job)["state"], "failed");
    assert_published(&server, None);
}
