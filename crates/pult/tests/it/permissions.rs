//! What relationships give, and what nobody can give themselves.

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Server, text};

fn human(id: &str) -> Value {
    json!({"type": "human", "id": id})
}

fn publish_own(publisher: &Api) {
    let source = publisher.create("sources", serde_json::from_str(pult_flow::EXAMPLE).unwrap());
    publisher.create("agents", json!({"id": "a"}));
    publisher.create("agents/a/versions", json!({"version": "1.0.0", "sourceId": source["resourceId"]}));
    publisher.done(publisher.publish("1.0.0"));
}

fn with_agents_allowed() -> Server {
    let server = Server::start();
    server.set_up_models();
    let policy = json!({"desiredState": "enabled", "tierId": "t", "modelIds": ["m"]});
    server.done(server.conditional("PUT", "agent-publication-policy", policy));
    server
}

fn owners(api: &Api) -> Vec<Value> {
    let in_force = |held: &Value| held["relation"] == "owner" && held["phase"] != "deleting";
    api.items("relationships").into_iter().filter(in_force).map(|held| held["subject"].clone()).collect()
}

#[test]
fn a_publisher_owns_what_they_publish_and_sees_nothing_else() {
    let server = with_agents_allowed();
    server.grant("group:authors", "publisher", "control_plane:main");
    server.create("agents", json!({"id": "theirs"}));
    server.key("theirs", json!({}));
    let (ada, bob, eve) = (
        server.user("ada", &["authors"]),
        server.user("bob", &["authors"]),
        server.user("eve", &["support"]),
    );
    ada.post("agents", json!({"owner": human("bob")})).problem(403, "forbidden");
    publish_own(&ada);
    assert_eq!((&ada.read("agents/a")["owner"], ada.ids("agents")), (&human("ada"), vec!["a".into()]));
    for (collection, own) in [("agents", 1), ("sources", 1), ("agent-versions", 1), ("keys", 0)] {
        assert_eq!([ada.items(collection).len(), bob.items(collection).len()], [own, 0], "{collection}");
    }
    assert!(ada.items("operations").iter().all(|operation| operation["requester"] == "human:ada"));
    assert_eq!(bob.items("operations").len() + bob.items("operations?resource=agents/a").len(), 0);
    bob.get(text(&ada.read("agents/a/status")["operationLink"])).problem(404, "not_found");
    bob.create("agents", json!({"id": "copy"}));
    let copied = json!({"version": "1.0.0", "sourceId": ada.ids("sources")[0]});
    assert_eq!(bob.post("agents/copy/versions", copied).refused_fields(), ["sourceId"]);
    let redefined = json!({"documents": [{"kind": "Agent", "id": "a", "description": "mine"}]});
    assert!(bob.post("plans", redefined).problem(400, "invalid_request").contains("already exists"));
    assert_eq!([&ada, &bob, &eve].map(|caller| caller.ask_agent().status), [200, 404, 404]);

    let invoker = ada.grant("group:support", "invoker", "agent:a");
    assert_eq!((eve.ask_agent().status, eve.ids("agents")), (200, vec!["a".into()]));
    eve.post("relationships", json!({"resource": "agent:a", "relation": "invoker", "subject": "human:bob"}))
        .problem(403, "forbidden");
    ada.done(ada.delete(text(&invoker["resourceLink"])));
    let admin = server.grant("human:bob", "admin", "namespace:default");
    assert_eq!([eve.ask_agent().status, bob.ask_agent().status], [404, 200]);
    server.done(server.delete(text(&admin["resourceLink"])));
    assert_eq!(bob.ask_agent().status, 404);
}

#[test]
fn an_agent_and_its_owner_relationship_change_together() {
    let server = with_agents_allowed();
    server.grant("human:ada", "publisher", "control_plane:main");
    let (ada, bob) = (server.user("ada", &[]), server.user("bob", &[]));
    publish_own(&ada);
    server.grant("human:ada", "invoker", "agent:a");
    let second = json!({"resource": "agent:a", "relation": "owner", "subject": "human:bob"});
    server.post("relationships", second.clone()).problem(409, "already_exists");

    let accepted = ada.post("agents/a:transfer-owner", json!({"owner": human("bob")}));
    assert_eq!(owners(&server), ["human:bob"]);
    ada.publish("1.0.0").problem(403, "forbidden");
    ada.done(accepted);
    assert_eq!([ada.ask_agent().status, bob.ask_agent().status], [200, 200], "ada is still an invoker");

    let held = bob.items("relationships").into_iter().find(|held| held["subject"] == "human:bob").unwrap();
    bob.done(bob.delete(&format!("relationships/{}", text(&held["id"]))));
    assert_eq!((&server.read("agents/a")["owner"], bob.ask_agent().status), (&Value::Null, 404));
    server.create("relationships", second);
    assert_eq!((&server.read("agents/a")["owner"], bob.ask_agent().status), (&human("bob"), 200));
}

#[test]
fn nobody_gains_a_right_by_a_token_or_a_relationship_that_they_make() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    let root = server.grant("human:root", "admin", "control_plane:main");
    server.grant("group:leads", "admin", "namespace:team");
    let user = server.user("ada", &["staff"]);
    for wanted in [
        json!({"role": "admin"}),
        json!({"role": "replica"}),
        json!({"role": "admin", "namespace": "team"}),
        json!({"role": "user", "subject": human("root")}),
        json!({"role": "user", "groups": ["leads"]}),
        json!({"role": "user", "namespace": "team"}),
    ] {
        user.post("tokens", wanted).problem(403, "forbidden");
    }
    let own = user.issue("tokens", json!({"role": "user"}));
    assert_eq!((&own.read("me")["subject"], &own.read("me")["groups"]), (&human("ada"), &json!(["staff"])));
    assert_eq!(user.items("tokens").len(), 2);

    let wide = json!({"resource": "control_plane:main", "relation": "admin", "subject": "human:ada"});
    let local = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    for caller in [&user, &local] {
        caller.post("relationships", wide.clone()).problem(403, "forbidden");
    }
    local.delete(text(&root["resourceLink"])).problem(403, "forbidden");
    local.post(&format!("{}:cancel", text(&root["operationLink"])), json!({})).problem(403, "forbidden");
    assert_eq!(server.post("relationships?namespace=team", wide).refused_fields(), ["resource"]);

    // A token's namespace caps whomever it names.
    let (lead, unbound_root) = (server.user("lead", &["leads"]), server.user("root", &[]));
    lead.post("tokens", json!({"role": "admin"})).problem(403, "forbidden");
    let bound = lead.issue("tokens", json!({"role": "admin", "namespace": "team"}));
    bound.post("tokens", json!({"role": "user", "namespace": "default"})).problem(403, "forbidden");
    let capped = bound.issue("tokens", json!({"role": "user", "subject": human("root")}));
    unbound_root.create("tiers", json!({"requestsPerMinute": 1, "tokensPerMinute": 1}));
    assert_eq!(
        capped.read("me")["rights"],
        json!(["admin", "publisher", "usage_reader", "activity_reader", "auditor", "member"])
    );
    capped.post("tiers", json!({})).problem(403, "forbidden");
    capped.get("keys?namespace=default").problem(404, "not_found");
    assert_eq!((capped.items("tokens").len(), lead.items("tokens").len()), (2, 3));
    assert!(
        bound
            .items("audit")
            .iter()
            .any(|entry| entry["action"] == "token.create" && entry["actor"] == "human:lead")
    );
    assert!(capped.items("operations").iter().all(|operation| operation["type"] != "tier.create"));
}

#[test]
fn a_watch_shows_what_the_caller_may_see_at_the_time() {
    let server = Server::start();
    server.set_up_models();
    let admin = server.grant("human:ada", "admin", "namespace:default");
    let ada = server.user("ada", &[]);
    server.key("before", json!({}));
    let mut watch = std::io::BufRead::lines(std::io::BufReader::new(
        ada.request("GET", "keys?watch=true").send().unwrap(),
    ))
    .map(Result::unwrap);
    assert!(watch.any(|line| line.contains("\"before\"")));
    server.done(server.delete(text(&admin["resourceLink"])));
    server.key("unseen", json!({}));
    server.key("own", json!({"owner": human("ada")}));
    let next = watch.find(|line| line.contains("\"unseen\"") || line.contains("\"own\"")).unwrap();
    assert!(next.contains("\"own\""), "{next}");
}

#[test]
fn a_replay_shows_no_later_token_of_the_same_id() {
    let server = Server::start();
    let user = server.user("ada", &[]);
    user.issue("tokens", json!({"id": "ci", "role": "user"}));
    let revoke = || {
        Answer::of(user.request("POST", "tokens/ci:revoke").header("idempotency-key", "the-same-key-twice"))
    };
    revoke().is(200);
    user.done(user.delete("tokens/ci"));
    server.issue("tokens", json!({"id": "ci", "role": "admin"}));
    revoke().problem(404, "not_found");
}
