//! Secrets, owners and invokers.

use std::io::{BufRead as _, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::agents::{await_state, names, with_agent};
use crate::harness::{Answer, Server, text, wait_until};

const VALUE: &str = "first-7Hq2";

/// The agent `a`, of `human:ada`, whose version 1.0.0 answers with the secret `crm_token`.
pub fn with_a_telling_agent() -> (Server, Answer) {
    let server = Server::start();
    let node = |id: &str, kind: &str, template: Value| json!({"id": id, "data": {"type": kind, "node": {"template": template}}});
    let prompt =
        json!({"template": {"value": "{token}"}, "token": {"value": "CRM_Token", "load_from_db": true}});
    let ends = json!({"sourceHandle": {"id": "p", "name": "prompt"}, "targetHandle": {"id": "o", "fieldName": "input_value"}});
    let flow = json!({"data": {"nodes": [node("p", "Prompt", prompt), node("o", "ChatOutput", json!({}))], "edges": [{"data": ends}]}});
    let version = json!({"version": "1.0.0", "sourceId": server.create("sources", flow)["resourceId"]});
    server.create("agents", json!({"id": "a", "owner": {"type": "human", "id": "ada"}}));
    let too_early = server.post("agents/a/versions", version.clone());
    server.create("secrets", json!({"id": "crm_token", "value": VALUE}));
    server.create("agents/a/versions", version);
    (server, too_early)
}

fn relate(server: &Server, id: &str, resource: &str, relation: &str, subject: &str) -> Answer {
    server.post(
        "relationships",
        json!({"id": id, "resource": resource, "relation": relation, "subject": subject}),
    )
}

fn answer(server: &Server) -> Value {
    server.ask_agent().is(200)["result"]["task"]["artifacts"][0]["parts"][0]["text"].take()
}

#[test]
fn a_secret_reaches_an_agent_only_while_its_owner_may_use_it() {
    let (server, too_early) = with_a_telling_agent();
    assert!(too_early.problem(400, "invalid_request").contains("node p, field token"));
    assert!(server.publish("1.0.0").problem(409, "secret_not_granted").contains("human:ada may not use"));
    server.done(relate(&server, "r", "secret:crm_token", "user", "human:ada"));
    server.done(server.publish("1.0.0"));
    let shown =
        ["secrets/crm_token", "secrets", "audit", "operations"].map(|path| server.read(path).to_string());
    assert!(!(shown.concat() + &server.traces()).contains(VALUE));
    assert_eq!(answer(&server), VALUE);

    server.done(server.patch("secrets/crm_token", json!({"value": "second"})));
    assert_eq!(answer(&server), "second");
    server.delete("secrets/crm_token").problem(409, "in_use");
    let to_bob = json!({"owner": {"type": "human", "id": "bob"}});
    server.user("ada", &[]).post("agents/a:transfer-owner", to_bob.clone()).problem(403, "forbidden");
    server.post("agents/a:transfer-owner", to_bob).problem(409, "secret_not_granted");

    server.done(server.delete("relationships/r"));
    assert!(server.workloads().is_empty());
    assert!(
        names(&await_state(&server, "suspended")["gates"], "status", "failed")
            .contains(&"identity_confirmed".into())
    );
    server.done(relate(&server, "r", "secret:crm_token", "user", "human:ada"));
    server.create("agents/a:revalidate", json!({"trigger": "scope_restored"}));
    assert_eq!(answer(&server), "second");
}

#[test]
fn a_secret_is_applied_from_a_variable_and_no_plan_shows_it() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let file = folder.path().join("secret.yaml");
    std::fs::write(&file, "{kind: Secret, id: s, valueFrom: {env: THE_VALUE}}").unwrap();
    let run = |args: &[&str], value: &str| {
        let output = server.cli(args).arg("-f").arg(&file).env("THE_VALUE", value).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    for (value, outcome) in [(VALUE, "created"), (VALUE, "unchanged"), ("another-9Zt", "changed")] {
        assert!(!run(&["diff", "-o", "json"], value).contains(value));
        assert_eq!(run(&["apply"], value), format!("secrets/s  {outcome}\n"));
    }
    server.done(server.patch("secrets/s", json!({"description": "keeps its value"})));
    assert_eq!(run(&["diff", "-o", "json"], "another-9Zt").matches("hidden").count(), 0);
    assert_eq!(server.post("secrets", json!({"id": "empty"})).refused_fields(), ["value"]);
    assert!(!server.traces().contains(VALUE));
}

#[test]
fn a_users_token_opens_the_agents_that_it_owns_or_may_invoke() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    let person = |id: &str| json!({"type": "human", "id": id});
    let [ada, bob] =
        ["ada", "bob"].map(|id| server.issue("tokens", json!({"role": "user", "subject": person(id)})));
    let statuses = || [&ada, &bob].map(|user| user.ask_agent().status);
    assert_eq!(statuses(), [404, 404]);
    assert_eq!(
        [ada.get("agents").status, ada.chat("chat").status, ada.get("/metrics").status],
        [200, 401, 401]
    );

    server.create("agents/a:transfer-owner", json!({"owner": person("ada")}));
    assert_eq!(statuses(), [200, 404]);
    server.done(relate(&server, "r", "agent:a", "invoker", "human:bob"));
    assert_eq!(statuses(), [200, 200]);
    relate(&server, "twice", "agent:a", "invoker", "human:bob").problem(409, "already_exists");
    server.done(server.delete("relationships/r"));
    assert_eq!(statuses(), [200, 404]);
    server.create("agents/a:transfer-owner", json!({"owner": person("bob")}));
    assert_eq!(statuses(), [404, 200]);

    wait_until("the tokens' calls to be counted", || {
        let items = server.items("usage?groupBy=key,agent");
        let of_tokens =
            items.iter().filter(|item| text(&item["key"]).starts_with("token:") && item["agent"] == "a");
        of_tokens.map(|item| item["requests"].as_u64().unwrap()).sum::<u64>() == 5
    });
    assert_eq!(relate(&server, "x", "agent:a", "owner", "ada").refused_fields(), ["subject"]);
    assert_eq!(server.post("agents/a:transfer-owner", json!({})).refused_fields(), ["owner"]);
}

#[test]
fn a_keys_tasks_outlast_its_rotation_and_not_its_holder() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    let first = server.key("k", json!({"agentIds": ["a"]}));
    let task = first.ask_agent().is(200)["result"]["task"]["id"].take();
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": task}});
    let finds = |api: &crate::harness::Api| {
        let request = api.request("POST", "/agent-registry/agents/a").header("A2A-Version", "1.0");
        Answer::of(request.json(&call)).is(200)["result"]["id"] == task
    };
    assert!(finds(&server.with(text(&server.post("keys/k:rotate", json!({})).is(200)["oneTimeSecret"]))));
    server.done(server.delete("keys/k"));
    assert!(!finds(&server.key("k", json!({"agentIds": ["a"], "owner": {"id": "another"}}))));
}

#[test]
fn logs_are_followed_through_an_upgrade() {
    let server = with_agent(&["1.0.0", "2.0.0"], "");
    server.get("agents/a/logs").problem(409, "not_published");
    server.done(server.publish("1.0.0"));
    let mut follower =
        server.cli(&["agent", "logs", "a", "--follow"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines();
    for upgrade in [false, true] {
        if upgrade {
            server.done(server.publish("2.0.0"));
        }
        let task = server.ask_agent().is(200)["result"]["task"]["id"].take();
        wait_until("the task's line", || server.read("agents/a/logs").to_string().contains(text(&task)));
        assert!(
            !lines
                .find(|line| line.as_ref().unwrap().contains(text(&task)))
                .unwrap()
                .unwrap()
                .contains("ping 42")
        );
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
}
