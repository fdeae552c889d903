//! What `GET /health` finds, and for whom.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Server, wait_for, wait_until};

fn named(list: &Value, name: &str) -> Option<Value> {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).cloned()
}

#[test]
fn a_silent_replica_is_a_concern_of_the_installation_until_it_is_back() {
    let server = Server::start();
    server.set_up_models();
    let local = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    let mut gateway = server.replica("gateway", "edge", &[]);
    assert_eq!(server.read("health")["concerns"], json!([]));

    gateway.signal(Signal::STOP);
    server.key("k", json!({}));
    let concern = wait_for("the silence", || named(&server.read("health")["concerns"], "edge"));
    assert_eq!(concern["reason"], "it is out of touch, and withdrawals wait for it");
    let edge = || named(&server.read("health")["replicas"], "edge").unwrap();
    assert!(edge()["state"] == "silent" && edge()["changesBehind"].as_u64() > Some(0), "{}", edge());
    assert_eq!(local.read("health"), json!({"concerns": [], "replicas": []}));

    gateway.signal(Signal::CONT);
    wait_until("it has caught up", || edge()["state"] == "current" && edge()["changesBehind"] == 0);
    gateway.terminate();
    assert_eq!((&edge()["state"], &server.read("health")["concerns"]), (&json!("left"), &json!([])));
}

#[test]
fn a_failed_operation_is_a_concern_of_its_own_namespace() {
    let server = Server::with_settings(
        &["--verification-timeout", "300ms"],
        "key.create/confirming_secret/before=hang",
    );
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    let operation = server.outcome(&server.post("keys", Api::key_body("k", json!({}))).is(504));
    let concern = named(&server.read("health")["concerns"], "k").unwrap();
    assert_eq!((&concern["state"], &concern["operationId"]), (&json!("failed"), &operation["id"]));
    let sees = |namespace| {
        let admin = server.issue("tokens", json!({"role": "admin", "namespace": namespace}));
        named(&admin.read("health")["concerns"], "k").is_some()
    };
    assert_eq!(["default", "team"].map(sees), [true, false]);
}
