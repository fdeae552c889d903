//! Parents, transfers, TTLs and cascades.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fleet::harness::Node;
use crate::harness::{Answer, Api, Server, text, wait_for, wait_until};

fn secret(api: &Api, id: &str, parent: impl Into<Value>) {
    api.create("secrets", json!({"id": id, "value": "v", "parent": parent.into()}));
}

fn give(api: &Api, resource: &str, parent: impl Into<Value>) -> Answer {
    api.post(&format!("{resource}:transfer"), json!({"parent": parent.into()}))
}

/// One line for each node, indented by its depth.
fn outline(api: &Api, root: &str) -> Vec<String> {
    let line = |node: &Value| {
        let indent = " ".repeat(node["depth"].as_u64().unwrap() as usize);
        format!("{indent}{} {}", text(&node["name"]), text(&node["phase"]))
    };
    api.read(&format!("{root}/tree"))["nodes"].as_array().unwrap().iter().map(line).collect()
}

/// A provider, its model and a key for that, side by side under one parent.
fn chain(server: &Server, parent: &str) -> Api {
    server.create("providers", json!({"id": "own", "adapter": "echo", "parent": parent}));
    server
        .create("models", json!({"id": "own", "gatewayName": "own", "providerId": "own", "parent": parent}));
    server.key("own", json!({"modelIds": ["own"], "parent": parent}))
}

#[test]
fn a_transfer_moves_a_subtree_and_only_the_giver_makes_it() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    for (id, parent) in [("a", None), ("b", None), ("a1", Some("secrets/a")), ("a2", Some("secrets/a"))] {
        secret(&server, id, parent);
    }
    let key = server.key("k", json!({"parent": "secrets/a1", "owner": {"type": "human", "id": "ada"}}));
    assert_eq!(
        server.run(&["tree", "secrets", "a"]).ok(),
        "secrets/a  ready\n├─ secrets/a1  ready\n│  └─ keys/k  enabled\n└─ secrets/a2  ready\n"
    );

    assert_eq!(
        give(&server, "secrets/a", "keys/k").problem(400, "invalid_request"),
        "parent: makes a cycle: secrets/a -> keys/k -> secrets/a1 -> secrets/a"
    );
    for parent in ["secrets/a", "secrets/none", "things/a", "secrets/b?namespace=team", "b"] {
        assert_eq!(give(&server, "secrets/a", parent).refused_fields(), ["parent"], "{parent}");
    }
    let transfer = |body| server.post("secrets/a:transfer", body).refused_fields();
    assert_eq!(transfer(json!({"ttlSeconds": 5})), ["parent"]);
    for ttl in [json!(0), json!(-1), json!(u64::MAX), json!("1h")] {
        assert_eq!(transfer(json!({"parent": "secrets/b", "ttlSeconds": ttl})), ["ttlSeconds"]);
    }
    assert_eq!(server.patch("secrets/a1", json!({"parent": "secrets/b"})).refused_fields(), ["parent"]);

    server.run(&["transfer", "secret", "a1", "--to", "secret/b", "--ttl", "2h"]).ok();
    let moved = server.read("secrets/a1");
    assert_eq!((&moved["parent"], &moved["revision"]), (&json!("secrets/b"), &json!(2)));
    assert!(
        server
            .run(&["tree", "secrets/a1"])
            .ok()
            .starts_with("owned by secrets/b\nsecrets/a1  ready  TTL ends in")
    );
    let entry = server.items("audit?action=secret.transfer").remove(0);
    assert_eq!([&entry["before"]["parent"], &entry["after"]["parent"]], ["secrets/a", "secrets/b"]);
    assert_eq!(entry["input"]["ttlSeconds"], 7200);
    server.done(server.patch("secrets/a1", json!({"labels": {"a": "b"}})));
    assert_eq!(server.read("secrets/a1")["deleteAt"], moved["deleteAt"]);
    server.done(give(&server, "secrets/a1", "secrets/b"));
    assert_eq!(server.read("secrets/a1").get("deleteAt"), None);
    server.done(server.delete("secrets/a"));
    assert_eq!(outline(&server, "secrets/b"), ["secrets/b ready", " secrets/a1 ready", "  keys/k ready"]);
    key.chat("chat").is(200);

    // A namespace's admin neither burdens what is the installation's, nor takes from it.
    let local = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    give(&local, "secrets/b", "tiers/t").problem(403, "forbidden");
    secret(&server, "lent", "tiers/t");
    give(&local, "secrets/lent", "secrets/b").problem(403, "forbidden");
    give(&local, "secrets/lent", Value::Null).problem(403, "forbidden");
    server.done(give(&server, "providers/p", "secrets/b"));
    server.done(give(&server, "models/n", "providers/p"));
    assert_eq!(outline(&local, "secrets/b")[1..3], [" models/n ready", " secrets/a1 ready"]);
    assert_eq!(local.read("secrets/b/tree")["hidden"], true);
    server.create("pipelines", json!({"id": "nightly"}));
    give(&local, "secrets/b", "stands/nightly").problem(403, "forbidden");
    local.done(give(&local, "secrets/a1", "stands/nightly"));
    let ada = server.user("ada", &[]);
    assert_eq!(ada.read("keys/k/tree")["ancestors"], json!([]));
    give(&ada, "keys/k", Value::Null).problem(403, "forbidden");

    // A token that ends with its parent cannot get away from it.
    server.issue("tokens", json!({"id": "upper", "role": "admin"}));
    let lower = server.issue("tokens", json!({"id": "lower", "role": "admin", "parent": "tokens/upper"}));
    assert_eq!(give(&lower, "tokens/lower", Value::Null).refused_fields(), ["parent"]);
    server.create("agents", json!({"id": "a"}));
    server.create("machines", json!({"id": "m"}));
    server.create("nics", json!({"id": "n", "machineId": "m"}));
    for fixed in ["agents/a", "nics/n", "stands/nightly"] {
        assert_eq!(give(&server, fixed, "secrets/b").refused_fields(), ["parent"], "{fixed}");
    }

    server.create("secrets?namespace=team", json!({"id": "b", "value": "v"}));
    server.run(&["transfer", "machines", "m", "--to", "secrets/b", "--namespace", "team"]).ok();
    assert_eq!(server.read("machines/m")["parent"], "secrets/b?namespace=team");
    server.done(server.patch("machines/m", json!({"name": "still the team's"})));
    server.done(server.delete("secrets/b?namespace=team"));
    assert_eq!((server.ids("machines"), server.ids("nics")), (vec![], vec![]));
}

#[test]
fn a_cascade_goes_users_first_and_survives_failures_and_its_server() {
    let mut server =
        Server::with_settings(&[], "model.delete/removing/before=fail;secret.update/confirming/before=hang");
    server.set_up_models();
    secret(&server, "root", Value::Null);
    server.patch("secrets/root", json!({"value": "new"})).is(202);
    give(&server, "secrets/root", "tiers/t").problem(409, "change_in_progress");
    secret(&server, "middle", "secrets/root");
    secret(&server, "aside", "secrets/root");
    let key = chain(&server, "secrets/middle");

    let failed = server.outcome(&server.delete("secrets/root").is(202));
    let cause = "it is kept for models/own, which could not be deleted: model.delete/removing/before";
    assert_eq!(failed["error"], json!({"code": "delete_failed", "message": cause}));
    assert_eq!(server.read("secrets/root")["deleteError"], cause);
    assert_eq!(
        outline(&server, "secrets/root"),
        [
            "secrets/root delete_failed",
            " secrets/middle delete_failed",
            "  models/own delete_failed",
            "  providers/own delete_failed"
        ]
    );
    assert_eq!(server.ids("models?phase=delete_failed"), ["own"]);
    key.chat("own").is(401);
    give(&server, "models/own", Value::Null).problem(409, "deleting");
    server.delete("providers/own").problem(409, "in_use");

    server.restart("model.delete/removing/before=hang");
    let again = server.delete("secrets/root").is(202);
    wait_until("the model's step", || {
        server.items("operations?resource=models/own")[0]["steps"][1]["detail"] == "hanging"
    });
    assert!(outline(&server, "secrets/root").iter().all(|line| line.ends_with(" deleting")));
    assert_eq!(outline(&server, "secrets/root").len(), 4);
    server.restart("");
    assert_eq!(server.outcome(&again)["state"], "succeeded");
    assert_eq!([server.ids("secrets"), server.ids("providers")], [vec![], vec!["p"]]);

    // A parent that uses its own child does not wait for itself.
    server.done(give(&server, "providers/p", "models/m"));
    server.done(give(&server, "models/n", "providers/p"));
    server.done(server.delete("models/m"));
    assert!(server.ids("models").is_empty() && server.ids("providers").is_empty());
}

#[test]
fn a_ttl_revokes_what_it_can_and_shows_what_holds_the_rest() {
    let server = Server::start();
    server.set_up_models();
    let gateway = server.replica("gateway", "edge", &[]);
    secret(&server, "root", Value::Null);
    let key = chain(&server, "secrets/root");
    let outsider = server.key("outsider", json!({"modelIds": ["own"]}));
    key.at(&gateway.url).chat("own").is(200);

    gateway.signal(Signal::STOP);
    server.done(server.post("secrets/root:transfer", json!({"parent": "tiers/t", "ttlSeconds": 1})));
    wait_until("the wait for the replica", || {
        server.items("operations?resource=keys/own")[0]["steps"][0]["detail"] == "waiting for edge"
    });
    let waiting = server.read("keys/own");
    assert_eq!([&waiting["phase"], &waiting["verifiedState"]], ["deleting", "pending"]);
    gateway.signal(Signal::CONT);
    wait_until("the key's end", || server.get("keys/own").status == 404);
    key.at(&gateway.url).chat("own").is(401);

    let tree = wait_for("the failure", || {
        Some(server.read("secrets/root/tree")).filter(|tree| tree["nodes"][0]["phase"] == "delete_failed")
    });
    assert_eq!(tree["nodes"][1]["usedBy"], json!(["/control-plane/api/v1/keys/outsider"]));
    assert_eq!(tree["nodes"][2]["deleteError"], "providers/own is used by models/own");
    assert!(server.run(&["tree", "models", "own"]).ok().contains("outside its subtree (keys/outsider)"));
    outsider.at(&gateway.url).chat("own").is(200);
    let late = Api::key_body("late", json!({"modelIds": ["own"]}));
    assert_eq!(server.post("keys", late).refused_fields(), ["modelIds[0]"]);

    // What is still in use can be rescued, and the server then finishes by itself.
    for held in ["models/own", "providers/own"] {
        server.done(give(&server, held, Value::Null));
        assert_eq!(server.read(held)["phase"], "ready");
    }
    wait_until("the server's next try", || server.get("secrets/root").status == 404);
    outsider.chat("own").is(200);

    // A pipeline that is in use keeps its stand, and one broken record holds up no other TTL.
    server.create("pipelines", json!({"id": "busy"}));
    server.create("runs", json!({"id": "r", "pipelineId": "busy"}));
    for (id, parent) in [("kept", Some("stands/busy")), ("broken", None), ("part", Some("secrets/broken"))] {
        secret(&server, id, parent);
    }
    server.sql(r#"UPDATE resources SET document = REPLACE(document, '"spec":{', '"spec":7,"was":{') WHERE path = 'secrets/default/part'"#);
    for due in ["secrets/broken", "pipelines/busy"] {
        server.done(server.post(&format!("{due}:transfer"), json!({"parent": null, "ttlSeconds": 1})));
    }
    wait_until("the end of what the stand owns", || server.get("secrets/kept").status == 404);
    assert_eq!(outline(&server, "pipelines/busy"), ["pipelines/busy delete_failed", " stands/busy ready"]);
    assert_eq!(server.read("secrets/broken")["phase"], "delete_failed");
}

#[test]
fn a_node_keeps_its_link_until_its_process_is_seen_gone() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    secret(&server, "root", Value::Null);
    server.create("machines", json!({"id": "m", "parent": "secrets/root"}));
    let token = server.issue("tokens", json!({"id": "node", "role": "node", "machineId": "m"})).credential;
    let _node = Node::start(&token, &["--control-plane", server.url()]);
    let note = folder.path().join("pid");
    let command = json!(["sh", "-c", r#"echo $$ > "$0"; exec sleep 600"#, note]);
    server.create("processes", json!({"machineId": "m", "command": command, "parent": "secrets/root"}));
    let pid: i32 = wait_for("its id", || std::fs::read_to_string(&note).ok()?.trim().parse().ok());

    server.done(server.delete("secrets/root"));
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    assert!(stat.is_empty() || stat.contains(") Z "), "{stat}");
    assert!(server.ids("processes").is_empty() && server.ids("machines").is_empty());
    server.get("tokens/node").is(404);
}
