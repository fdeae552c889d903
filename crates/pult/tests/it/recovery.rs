//! The Recovery API, after damage done behind the server's back.

use std::fs;

use pult_api::snapshot::{EntryId, Table};
use pult_store::{Address, Index, SnapshotRow, Store, Transaction};
use serde_json::{Value, json};

use crate::agents::{assert_published, with_agent};
use crate::harness::{Server, text, wait_until};

fn tamper(server: &Server, change: impl AsyncFnOnce(&mut Transaction)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let store = Store::open(&server.database()).await.unwrap();
        let mut tx = store.write().await.unwrap();
        change(&mut tx).await;
        tx.commit().await.unwrap();
        store.close().await;
    });
}

async fn withdraw(tx: &mut Transaction, table: Table, id: &str) {
    tx.publish(&SnapshotRow { id: EntryId { table, id: id.into() }, entry: None, secret: None })
        .await
        .unwrap();
}

fn preview(server: &Server) -> Value {
    server.post("recovery/previews", json!({})).is(201)
}

/// Each item that is not consistent, as `type classification`.
fn faults(preview: &Value) -> Vec<String> {
    let items =
        preview["items"].as_array().unwrap().iter().filter(|item| item["classification"] != "consistent");
    items.map(|item| format!("{} {}", text(&item["type"]), text(&item["classification"]))).collect()
}

fn ids(preview: &Value, classification: &str) -> Vec<Value> {
    let items = preview["items"].as_array().unwrap().iter();
    items.filter(|item| item["classification"] == classification).map(|item| item["id"].clone()).collect()
}

fn execute(server: &Server, preview: &Value, confirm: &[Value]) -> crate::harness::Answer {
    server.post(&format!("recovery/previews/{}:execute", text(&preview["id"])), json!({"confirm": confirm}))
}

#[test]
fn a_preview_classifies_and_an_execution_repairs_only_what_was_confirmed() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    let healthy = preview(&server);
    assert_eq!((ids(&healthy, "consistent").len(), faults(&healthy).len()), (3, 0));
    assert_eq!(
        execute(&server, &healthy, &[json!("route:a"), json!("x")]).refused_fields(),
        ["confirm[0]", "confirm[1]"]
    );
    assert_eq!(
        server.post("recovery/previews", json!({"agentIds": ["b"]})).refused_fields(),
        ["agentIds[0]"]
    );

    let (name, workloads) = (server.live_keys().remove(0), server.data().join("workloads"));
    fs::write(workloads.join(&name).join("flow.json"), "{}").unwrap();
    fs::create_dir(workloads.join("stray")).unwrap();
    tamper(&server, async |tx| {
        let address = Address::new("keys", "default", &name);
        let mut copy = tx.get(&address).await.unwrap().unwrap();
        (copy.address.id, copy.private) = ("left-over".into(), json!(null));
        tx.put(&copy, &Index::default()).await.unwrap();
        tx.remove(&address).await.unwrap();
        withdraw(tx, Table::Key, &format!("default/{name}")).await;
    });
    let damaged = preview(&server);
    assert_eq!(
        faults(&damaged),
        ["key missing", "workload drifted", "key unknown_origin", "workload unknown_origin"]
    );
    assert_eq!(faults(&preview(&server)), faults(&damaged), "a preview changes nothing");
    assert_eq!(faults(&server.post("recovery/previews", json!({"agentIds": ["a"]})).is(201)).len(), 3);

    server.done(execute(&server, &damaged, &[ids(&damaged, "missing"), ids(&damaged, "drifted")].concat()));
    server.assert_agent_answers();
    assert_eq!(faults(&preview(&server)), ["key unknown_origin", "workload unknown_origin"]);
    server.done(execute(&server, &damaged, &ids(&damaged, "unknown_origin")));
    wait_until("the gates to pass", || server.read("agents/a/status")["publicationState"] == "active");
    assert_published(&server, Some("1.0.0"));
}

#[test]
fn what_has_changed_since_its_preview_is_left_alone() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    let name = server.live_keys().remove(0);
    tamper(&server, async |tx| {
        let mut key = tx.get(&Address::new("keys", "default", &name)).await.unwrap().unwrap();
        key.spec["modelIds"] = json!(["m", "n"]);
        tx.touch(&key).await.unwrap();
    });
    let drifted = preview(&server);
    assert_eq!(faults(&drifted), ["key drifted"]);
    tamper(&server, async |tx| withdraw(tx, Table::Key, &format!("default/{name}")).await);
    let job = server.outcome(&execute(&server, &drifted, &ids(&drifted, "drifted")).is(202));
    assert_eq!(job["error"]["code"], "preview_stale");

    let run = |args: &[&str]| server.cli(&["recover"]).args(args).output().unwrap();
    let advice = String::from_utf8(run(&[]).stderr).unwrap();
    let command: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').skip(2).collect();
    assert!(run(&command).status.success() && run(&["a"]).status.success(), "{advice}");
    assert_eq!(server.read(&format!("keys/{name}"))["modelIds"], json!(["m"]));
}

#[test]
fn a_lost_route_is_sent_again() {
    let server = with_agent(&["1.0.0"], "");
    server.done(server.publish("1.0.0"));
    // Its next change of state would send the route again too, so it must already be degraded.
    server.done(server.patch("models/m", json!({"desiredState": "disabled"})));
    let mut lost = Value::Null;
    wait_until("the route to stay lost", || {
        tamper(&server, async |tx| withdraw(tx, Table::Agent, "a").await);
        lost = preview(&server);
        faults(&lost) == ["route missing"]
    });
    server.done(execute(&server, &lost, &ids(&lost, "missing")));
    assert_eq!((server.ask_agent().status, faults(&preview(&server)).len()), (200, 0));
}
