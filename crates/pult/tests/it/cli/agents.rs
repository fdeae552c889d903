use serde_json::Value;

use super::shell::{PLATFORM, Platform};
use crate::harness::{Server, wait_until};

fn publish<'a>(flow: &'a str, version: &'a str) -> [&'a str; 7] {
    ["agent", "publish", flow, "--id", "helper", "--version", version]
}

#[test]
fn an_agent_from_publish_to_unpublish() {
    let it = Platform::example();
    it.write("flow.json", pult_flow::EXAMPLE);
    it.pult(&publish("flow.json", "1.0.0")).exits(0).says("✓ verifying route").says("helper 1.0.0 is active");
    it.pult(&["agent", "status", "helper"]).exits(0).prints("15 of 15 gates").prints("route_protected");
    it.pult_reading(&["agent", "call", "helper", "-"], "red \x1b[31m").exits(0).prints(r"red \u{1b}[31m");

    it.write("saved-on-windows.json", format!("\u{feff}{}", pult_flow::EXAMPLE.replace('\n', "\r\n")));
    it.pult_reading(
        &["apply", "-f", "-"],
        "{kind: AgentPublicationPolicy, tierId: standard, modelIds: [chat], defaultModelId: chat}",
    )
    .ok();
    it.pult(&publish("saved-on-windows.json", "1.0.0"))
        .exits(0)
        .says("uses the model chat, within the tier standard")
        .says("the publication policy has changed")
        .says("helper 1.0.0 is active");

    let mut changed: Value = serde_json::from_str(pult_flow::EXAMPLE).unwrap();
    changed["name"] = "Changed".into();
    it.write("changed.json", changed.to_string());
    it.pult(&publish("changed.json", "1.0.0")).exits(1).says("new --version");
    assert_eq!(it.json(&publish("changed.json", "1.1.0"))["activeVersion"], "1.1.0");
    assert_eq!(it.json(&["agent", "rollback", "helper"])["activeVersion"], "1.0.0");
    assert_eq!(it.json(&["agent", "revalidate", "helper"])["publicationState"], "active");

    it.pult(&["agent", "unpublish", "helper"]).exits(0).says("helper is unpublished");
    it.pult(&["agent", "call", "helper", "hello"]).exits(1).says("pult agent status helper");
}

#[test]
fn a_refused_publish_says_what_to_do() {
    let it = Platform::empty();
    it.write("broken.json", "{\n\"data\": oops}");
    it.pult(&publish("broken.json", "1.0.0")).exits(1).says("broken.json").says("line 2");
    it.write("flow.json", pult_flow::EXAMPLE);
    it.pult(&publish("flow.json", "v1")).exits(2).says("semantic version");
    it.pult(&["apply", "-f", "flow.json"]).exits(1).says("pult agent publish");
    it.pult_reading(&["apply", "-f", "-"], "kind: Provider\napiKey: x")
        .exits(1)
        .says(":2: apiKey")
        .says("credentialFrom");
    assert_eq!(it.json(&["get", "agents"]), serde_json::json!([]));

    it.pult(&publish("flow.json", "1.0.0")).exits(1).says("AgentPublicationPolicy");
}

fn with_fault(fault: &str) -> Platform {
    let it = Platform::around(Server::with_settings(&[], fault));
    it.pult(&["apply", "-f", PLATFORM]).ok();
    it.write("flow.json", pult_flow::EXAMPLE);
    it
}

#[test]
fn a_failed_publish_shows_its_step_and_what_was_undone() {
    with_fault("agent.publish/verifying_route/before=fail")
        .pult(&publish("flow.json", "1.0.0"))
        .exits(1)
        .says("✗ verifying route")
        .says("↩ undid applying candidate")
        .says("error: agent.publish of helper failed")
        .says("pult get operations op-");
}

#[test]
fn a_publish_that_hangs_can_be_cancelled() {
    let it = with_fault("agent.publish/verifying_route/before=hang");
    let printed = it.pult(&[&publish("flow.json", "1.0.0")[..], &["--no-wait"]].concat()).ok();
    let operation = printed.trim();
    wait_until("the step to hang", || it.pult(&["get", "operations", operation]).ok().contains("hanging"));
    it.pult(&["operation", "cancel", operation])
        .exits(0)
        .says("↩ undid applying candidate")
        .says("is cancelled");
    it.pult(&["agent", "status", "helper"]).exits(0).prints("helper is unpublished");
}
