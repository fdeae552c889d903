//! Services without a cluster: what is stored, merged and refused. e2e/test_services.py has the rest.

use serde_json::{Value, json};

use crate::harness::{Server, text};

fn web(extra: Value) -> Value {
    let mut config = json!({"id": "web", "chart": "web", "repository": "https://charts.invalid"});
    json_patch::merge(&mut config, &extra);
    config
}

#[test]
fn patches_merge_by_priority_and_id_and_name_their_values() {
    let server = Server::start();
    server.create("secrets", json!({"id": "password", "value": "hunter2-hunter2"}));
    server.create(
        "service-configs",
        web(json!({"customvalues": {"a": {"x": 1, "y": 1, "z": 1}, "list": [1, 2]}})),
    );
    for (id, priority, values) in [
        ("first", 5, json!({"a": {"x": 2}})),
        ("p1", 0, json!({"a": {"x": 3, "y": 3, "z": null}, "list": [3]})),
        ("p2", 0, json!({"a": {"y": 4}, "k.io": {"$secret": "password"}})),
    ] {
        let patch = json!({"id": id, "serviceConfigId": "web", "priority": priority, "customvalues": values});
        server.create("service-patches", patch);
    }
    let merged = json!({
        "values": {"a": {"x": 2, "y": 4}, "list": [3], "k.io": {"$secret": "password"}},
        "sources": {"a.x": "first", "a.y": "p2", "list": "p1", "k\\.io": "p2"},
    });
    assert_eq!(server.read("service-configs/web/values"), merged);
    assert_eq!(server.read("service-configs/web")["state"]["status"], "no_cluster");
    server.get("service-configs/web/diff").problem(409, "no_cluster");
    server.delete("secrets/password").problem(409, "in_use");
    server.delete("service-configs/web").problem(409, "in_use");

    let proposed = json!({"kind": "ServicePatch", "id": "first", "serviceConfigId": "web", "priority": 5, "customvalues": {"a": null}});
    let documents = json!({"documents": [proposed]});
    assert_eq!(server.post("service-configs/web/values", documents.clone()).is(200)["values"].get("a"), None);
    assert_eq!(server.read("service-configs/web/values"), merged);

    // A merge patch would drop the null, and with it the patch's whole meaning.
    let command = server.post("plans", documents).is(200)["items"][0]["command"].take();
    server.done(server.conditional(
        text(&command["method"]),
        "service-patches/first",
        command["body"].clone(),
    ));
    assert_eq!(server.read("service-configs/web/values")["values"].get("a"), None);
}

#[test]
fn bad_input_is_refused_by_its_field() {
    let server = Server::start();
    server.create("secrets", json!({"id": "login", "value": "a:b"}));
    for (field, extra) in [
        ("id", json!({"id": "a_b"})),
        ("chart", json!({"chart": "--post-renderer=x"})),
        ("chart", json!({"chart": "../web"})),
        ("chart", json!({"chart": "-x", "repository": null})),
        ("version", json!({"version": "--devel"})),
        ("repository", json!({"repository": "ftp://charts.invalid"})),
        ("repository", json!({"repository": "https://ada:secret@charts.invalid"})),
        ("repositorySecretId", json!({"repository": "http://charts.invalid", "repositorySecretId": "login"})),
        ("targetNamespace", json!({"targetNamespace": "a,b=c"})),
        ("dependencies[0]", json!({"dependencies": ["missing"]})),
        ("dependencies[0]", json!({"dependencies": ["web"]})),
        ("customvalues.a", json!({"customvalues": {"a": {"$secret": "missing"}}})),
        ("customvalues.a", json!({"customvalues": {"a": [{"$secret": "login", "more": 1}]}})),
        ("timeoutSeconds", json!({"timeoutSeconds": 0})),
    ] {
        assert_eq!(server.post("service-configs", web(extra.clone())).refused_fields(), [field], "{extra}");
    }
    server.create("service-configs", web(json!({})));
    assert_eq!(
        server.patch("service-configs/web", json!({"targetNamespace": "x"})).refused_fields(),
        ["targetNamespace"]
    );
    for (field, patch) in [
        ("targetNamespace", json!({"serviceConfigId": "web", "targetNamespace": "x"})),
        (
            "customvalues.namespaceOverride",
            json!({"serviceConfigId": "web", "customvalues": {"namespaceOverride": "x"}}),
        ),
    ] {
        assert_eq!(server.post("service-patches", patch).refused_fields(), [field]);
    }
}

#[test]
fn a_cycle_is_named_wherever_it_would_close() {
    let server = Server::start();
    server.create("service-configs", web(json!({})));
    server.create("service-configs", web(json!({"id": "app", "dependencies": ["web"]})));
    let refusal =
        server.patch("service-configs/web", json!({"dependencies": ["app"]})).problem(400, "invalid_request");
    assert!(refusal.contains("web -> app -> web"), "{refusal}");
    let hidden = web(json!({"id": "web-crds", "hidden": true, "dependencies": ["app"]}));
    assert!(server.post("service-configs", hidden).problem(400, "invalid_request").contains("cycle"));

    let document = |id, other| web(json!({"kind": "ServiceConfig", "id": id, "dependencies": [other]}));
    let plan = server.post("plans", json!({"documents": [document("a", "b"), document("b", "a")]}));
    assert!(plan.problem(400, "invalid_request").contains("cycle"));

    server.create("service-configs", web(json!({"id": "web-crds", "hidden": true})));
    server.delete("service-configs/web-crds").problem(409, "in_use");
}

#[test]
fn every_way_to_switch_a_critical_service_off_needs_force() {
    let server = Server::start();
    server.create("service-configs", web(json!({"critical": true})));
    let patch = |id, mode, force| json!({"id": id, "serviceConfigId": "web", "mode": mode, "force": force});
    server.delete("service-configs/web").problem(409, "critical");
    server.patch("service-configs/web", json!({"mode": "absent"})).problem(409, "critical");
    server
        .patch("service-configs/web", json!({"mode": "absent", "critical": false}))
        .problem(409, "critical");
    server.post("service-patches", patch("off", "absent", false)).problem(409, "critical");

    server.create("service-patches", patch("on", "auto", true));
    assert_eq!(server.read("service-patches/on")["force"], false);
    server.done(server.patch("service-configs/web", json!({"mode": "absent"})));
    server.delete("service-patches/on").problem(409, "critical");

    server.done(server.patch("service-configs/web", json!({"force": true})));
    server.done(server.delete("service-patches/on"));
    server.done(server.delete("service-configs/web"));
    assert!(server.ids("service-configs").is_empty());
}

#[test]
fn only_the_installations_admins_change_a_secret_that_a_service_uses() {
    let server = Server::start();
    let local = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    local.create("secrets", json!({"id": "password", "value": "one"}));
    local.done(local.patch("secrets/password", json!({"value": "two"})));
    server.create("service-configs", web(json!({"customvalues": {"password": {"$secret": "password"}}})));
    local.patch("secrets/password", json!({"value": "three"})).problem(403, "forbidden");
    server.done(server.patch("secrets/password", json!({"value": "three"})));
}
