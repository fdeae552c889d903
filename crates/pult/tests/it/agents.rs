//! Publishing, from the source to the last process.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Answer, Server, text, wait_for, wait_until};

pub const PUBLISH_PHASES: [&str; 11] = [
    "accepted",
    "validating_source",
    "allocating_identity",
    "freezing_version",
    "provisioning_candidate_credential",
    "rendering_candidate",
    "applying_candidate",
    "verifying_workload",
    "verifying_route",
    "selecting_candidate",
    "completed",
];
pub const UNPUBLISH_PHASES: [&str; 4] =
    ["withdrawing_route", "awaiting_registry_withheld", "revoking_credential", "deleting_workload"];

pub fn with_agent(versions: &[&str], faults: &str) -> Server {
    let server = Server::with_settings(&[], faults);
    server.set_up_models();
    server.set_up_agent(versions);
    server
}

/// Checks that exactly this version has a route, a key and a process, or that nothing has.
#[track_caller]
pub fn assert_published(server: &Server, version: Option<&str>) {
    let status = server.read("agents/a/status");
    let state = if version.is_some() { "active" } else { "unpublished" };
    assert_eq!(
        (text(&status["publicationState"]), status["activeVersion"].as_str()),
        (state, version),
        "{status}"
    );
    let folders = fs::read_dir(server.data().join("workloads")).map_or(0, Iterator::count);
    assert_eq!(
        [server.workloads().len(), server.live_keys().len(), folders],
        [usize::from(version.is_some()); 3]
    );
    match version {
        Some(_) => server.assert_agent_answers(),
        None => drop(server.ask_agent().is(404)),
    }
}

pub fn names(list: &Value, field: &str, value: &str) -> Vec<String> {
    list.as_array()
        .unwrap()
        .iter()
        .filter(|item| item[field] == value)
        .map(|item| text(&item["name"]).to_owned())
        .collect()
}

pub fn await_state(server: &Server, state: &str) -> Value {
    wait_for(state, || {
        Some(server.read("agents/a/status")).filter(|status| status["publicationState"] == state)
    })
}

#[test]
fn a_flow_is_published_called_and_withdrawn() {
    let server = with_agent(&["1.0.0"], "");
    let job = server.outcome(&server.publish("1.0.0").is(202));
    assert_eq!(names(&job["steps"], "state", "succeeded"), PUBLISH_PHASES, "{job}");
    assert_eq!(names(&server.read("agents/a/status")["gates"], "status", "passed").len(), 15);
    assert_eq!(server.items("usage")[0]["requests"], 0, "probes cost nothing");
    assert_published(&server, Some("1.0.0"));

    let environment = fs::read_to_string(format!("/proc/{}/environ", server.workloads()[0])).unwrap();
    let agent_key = server.with(environment.strip_prefix("PULT_KEY=").unwrap().strip_suffix('\0').unwrap());
    assert_eq!(agent_key.credential.len(), 47, "nothing else is in its environment");
    assert_eq!(
        [agent_key.chat("chat").status, agent_key.chat("other").status, agent_key.ask_agent().status],
        [200, 404, 404]
    );
    assert!(!server.traces().contains(&agent_key.credential));
    let path = format!("keys/{}", server.live_keys()[0]);
    let by_agent = crate::harness::Api::key_body("k", json!({"owner": {"type": "agent", "id": "a"}}));
    let rotate_and_revoke =
        ["rotate", "revoke"].map(|verb| server.post(&format!("{path}:{verb}"), json!({})));
    for refused in
        [server.patch(&path, json!({"name": "x"})), server.delete(&path), server.post("keys", by_agent)]
            .into_iter()
            .chain(rotate_and_revoke)
    {
        refused.problem(409, "agent_key_lifecycle_owned_by_publication");
    }
    let source = format!("sources/{}", server.ids("sources")[0]);
    server.delete(&source).problem(409, "in_use");

    let (caller, stranger) =
        (server.key("caller", json!({"modelIds": [], "agentIds": ["a"]})), server.key("stranger", json!({})));
    caller.assert_agent_answers();
    assert_eq!([stranger.ask_agent().status, server.with("").ask_agent().status], [404, 401]);
    let card = caller.read("/agent-registry/agents/a/.well-known/agent-card.json");
    assert_eq!(
        (text(&card["name"]), text(&card["supportedInterfaces"][0]["url"])),
        ("Agent A", &*format!("{}/agent-registry/agents/a", server.url()))
    );
    for id in ["caller", "stranger"] {
        server.post(&format!("keys/{id}:revoke"), json!({})).is(200);
    }

    let job =
        server.outcome(&server.post("agents/a:unpublish", json!({"reasonCode": "user_requested"})).is(202));
    assert_eq!(names(&job["steps"], "state", "succeeded"), UNPUBLISH_PHASES, "{job}");
    assert_published(&server, None);
    agent_key.chat("chat").is(401);
    server.done(server.delete(&source));
    assert_eq!(server.publish("1.0.0").refused_fields(), ["version"]);
}

#[test]
fn a_version_freezes_what_the_policy_gave_it() {
    let server = Server::start();
    server.set_up_models();
    server.create("agents", json!({"id": "b"}));
    let upload = |flow: String| Answer::of(server.command("POST", "sources").body(flow));
    let source = |flow: String| server.done(upload(flow))["resourceId"].clone();
    let naming = |model: &str| {
        pult_flow::EXAMPLE.replace(
            r#""model": {"value": ""}"#,
            &format!(r#""model": {{"value": [{{"name": "{model}"}}]}}"#),
        )
    };
    let version = |version: &str, source: Value| {
        server.post("agents/b/versions", json!({"version": version, "sourceId": source}))
    };
    let example = source(pult_flow::EXAMPLE.into());
    assert_eq!(example, source(format!("\u{feff}{}", pult_flow::EXAMPLE.replace('\n', "\r\n"))));
    assert!(
        upload(pult_flow::EXAMPLE.replace("ChatInput", "PythonREPLComponent"))
            .problem(400, "source_rejected")
            .contains("question")
    );
    version("1.0.0", example.clone()).problem(409, "publication_policy_disabled");

    let set_policy = |policy| server.done(server.conditional("PUT", "agent-publication-policy", policy));
    set_policy(
        json!({"desiredState": "enabled", "tierId": "t", "modelIds": ["m", "n"], "defaultModelId": "n"}),
    );
    server.done(version("1.0.0-RC.1+b", example.clone()));
    server.done(version("2.0.0", source(naming("chat"))));
    version("2.0.0", example.clone()).problem(409, "already_exists");
    assert_eq!(version("3", example.clone()).refused_fields(), ["version"]);
    assert!(
        version("3.0.0", source(naming("gpt")))
            .problem(400, "invalid_request")
            .ends_with("use one of chat, other")
    );
    let derived =
        json!({"version": "3.0.0", "sourceId": example, "llmRequired": false, "modelIds": [], "tierId": "t"});
    assert_eq!(
        server.post("agents/b/versions", derived).refused_fields(),
        ["llmRequired", "modelIds", "tierId"]
    );

    set_policy(json!({"desiredState": "disabled"}));
    assert_eq!(server.read("agent-publication-policy")["verifiedState"], "disabled");
    assert_eq!(
        ["1.0.0-RC.1+b", "2.0.0"]
            .map(|name| server.read(&format!("agents/b/versions/{name}"))["modelIds"].clone()),
        [json!(["n"]), json!(["m"])]
    );
    assert_eq!(server.items("agents/b/versions").len(), 2);
    server.create("agents/b:publish", json!({"version": "2.0.0"}));

    let mut plain: Value = serde_json::from_str(pult_flow::EXAMPLE).unwrap();
    plain["data"]["nodes"].as_array_mut().unwrap().drain(1..3);
    plain["data"]["edges"] = json!([{"data": {"sourceHandle": {"id": "question", "name": "message"}, "targetHandle": {"id": "answer", "fieldName": "input_value"}}}]);
    server.done(version("4.0.0", source(plain.to_string())));
    server.create("agents/b:publish", json!({"version": "4.0.0"}));
    let status = server.read("agents/b/status");
    assert_eq!(
        names(&status["gates"], "status", "not_applicable"),
        ["models_available", "credential_accepted", "credential_scoped"]
    );
    assert_eq!((text(&status["publicationState"]), server.live_keys().len()), ("active", 0));
}

#[test]
fn no_call_fails_through_an_upgrade_and_a_rollback() {
    let server = with_agent(&["1.0.0", "2.0.0"], "");
    server.done(server.publish("1.0.0"));
    let finished = AtomicBool::new(false);
    let jobs = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !finished.load(Ordering::Relaxed) {
                server.assert_agent_answers();
            }
        });
        let upgrade = server.outcome(&server.publish("2.0.0").body);
        let upgraded = server.read("agents/a/status");
        let rollback = server.outcome(&server.post("agents/a:rollback", json!({})).body);
        finished.store(true, Ordering::Relaxed);
        [upgrade["state"].clone(), upgraded["activeVersion"].clone(), rollback["state"].clone()]
    });
    assert_eq!(jobs, ["succeeded", "2.0.0", "succeeded"]);
    assert_published(&server, Some("1.0.0"));
}

#[test]
fn bad_health_degrades_an_agent_and_heals_by_itself() {
    let mut server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    server.done(server.patch("models/m", json!({"desiredState": "disabled"})));
    assert_eq!(names(&await_state(&server, "degraded")["gates"], "status", "failed"), ["models_available"]);
    server.done(server.patch("models/m", json!({"desiredState": "enabled"})));

    kill_process(Pid::from_raw(server.workloads()[0]).unwrap(), Signal::KILL).unwrap();
    await_state(&server, "active");
    wait_until("the workload to be back", || server.ask_agent().status == 200);

    server.process.terminate();
    assert!(server.workloads().is_empty());
    server.restart("");
    assert_published(&server, Some("1.0.0"));
}

#[test]
fn lost_trust_suspends_an_agent_until_it_is_revalidated() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    server.done(server.patch("namespaces/default", json!({"modelIds": ["n"]})));
    assert_eq!(
        names(&await_state(&server, "suspended")["gates"], "status", "failed"),
        ["identity_confirmed"]
    );
    assert_eq!(server.read("health")["concerns"][0]["reason"], "it fails at identity_confirmed");
    server.ask_agent().is(404);
    let revalidate = || server.post("agents/a:revalidate", json!({"trigger": "scope_restored"}));
    assert_eq!(server.outcome(&revalidate().is(202))["error"]["code"], "gate_failed");

    server.done(server.patch("namespaces/default", json!({"modelIds": null})));
    server.ask_agent().is(404);
    server.done(revalidate());
    assert_published(&server, Some("1.0.0"));
}

#[test]
fn an_unpublish_overtakes_a_publish() {
    let mut server = with_agent(&["1.0.0", "2.0.0"], "");
    for (phase, reason) in [("verifying_route", "security_response"), ("selecting_candidate", "operational")]
    {
        server.restart("");
        server.done(server.publish("1.0.0"));
        server.restart(&format!("agent.publish/{phase}/after=hang"));
        let upgrade = server.publish("2.0.0").is(202);
        server.operation_reporting("hanging");
        server.create("agents/a:unpublish", json!({"reasonCode": reason}));
        assert_eq!(server.outcome(&upgrade)["state"], "cancelled");
        assert_published(&server, None);
    }
}

#[test]
fn a_check_outlines_a_flow_and_keeps_nothing_of_it() {
    let server = Server::start();
    let flow: Value = serde_json::from_str(pult_flow::EXAMPLE).unwrap();
    let (mut leaky, secret) = (flow.clone(), "sk-4fJ9qLm2Xw8Zr1Tb7Yc3Vd6N");
    leaky["data"]["nodes"][1]["data"]["node"]["display_name"] = secret.into();
    let refused = server.post("sources:check", leaky).is(200);
    let finding = &refused["findings"][0];
    assert_eq!([&finding["kind"], &finding["node"]], ["secret", "instructions"]);
    assert_eq!(refused["outline"]["nodes"][1]["name"], "[withheld]");
    assert!(refused["source"].is_null() && !refused.to_string().contains(secret));

    let accepted = server.post("sources:check", flow.clone()).is(200);
    assert_eq!(accepted["obstacle"]["code"], "publication_policy_disabled");
    assert_eq!(accepted["outline"]["edges"].as_array().unwrap().len(), 3);
    assert!(server.ids("sources").is_empty());

    server.set_up_models();
    server.set_up_agent(&[]);
    assert!(server.post("sources:check", flow.clone()).is(200)["obstacle"].is_null());
    let source = server.create("sources", flow.clone());
    let id = text(&source["resourceId"]);
    assert_eq!(server.read(&format!("sources/{id}"))["digest"], accepted["source"]["digest"]);
    server.create("agents/a/versions", json!({"version": "1.0.0", "sourceId": id}));
    assert_eq!(server.read(&format!("sources/{id}/content")), flow);
    assert_eq!(server.read("agents/a/versions/1.0.0/content"), flow);
}

#[test]
fn an_agent_tells_of_its_candidate_and_of_its_own_relationships() {
    let server = with_agent(&["1.0.0"], "agent.publish/rendering_candidate/before=hang");
    server.create("agents", json!({"id": "b", "owner": {"type": "human", "id": "bob"}}));
    let invoker = server.grant("human:ada", "invoker", "agent:a");
    assert_eq!(server.ids("agents/a/relationships"), [text(&invoker["resourceId"])]);

    assert!(server.read("agents/a/status")["candidate"].is_null());
    server.publish("1.0.0").is(202);
    server.operation_reporting("hanging");
    let candidate = &server.read("agents/a/status")["candidate"];
    assert_eq!(candidate["version"], "1.0.0");
    assert_eq!(names(&candidate["gates"], "status", "passed").len(), 8);
}
