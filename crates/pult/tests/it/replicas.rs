//! The promise, with replicas that are processes of their own.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Answer, Api, Server, text, wait_until};

#[test]
fn a_revocation_is_reported_only_when_every_replica_has_confirmed() {
    let server = Server::with_settings(&["--verification-timeout", "2s"], "");
    server.set_up_models();
    let gateway = server.replica("gateway", "edge", &[]);
    let key = server.key("k", json!({}));
    key.at(&gateway.url).chat("chat").is(200);

    gateway.signal(Signal::STOP);
    let revoke =
        || Answer::of(server.request("POST", "keys/k:revoke").header("idempotency-key", "0123456789abcdef"));
    let timeout = revoke().is(504);
    assert_eq!(
        (&timeout["title"], &timeout["unconfirmedReplicas"]),
        (&json!("VerificationTimeout"), &json!(["edge"]))
    );
    assert_eq!(server.read("keys/k")["verifiedState"], "pending");
    assert_eq!(server.read(text(&timeout["operationLink"]))["steps"][0]["detail"], "waiting for edge");
    key.chat("chat").is(401);
    revoke().is(504);
    let confirmations = |edge: bool| {
        [
            json!({"name": "edge", "role": "gateway", "confirmed": edge}),
            json!({"name": server.own_replica("gateway"), "role": "gateway", "confirmed": true}),
            json!({"name": server.own_replica("registry"), "role": "registry", "confirmed": true}),
        ]
    };
    assert_eq!(server.items("keys/k/confirmations"), confirmations(false));

    // A grant stops waiting for a silent replica, and a rotation hands its secret over regardless.
    let old = server.key("later", json!({}));
    let rotation = server.post("keys/later:rotate", json!({})).is(200);
    assert_eq!(rotation["unconfirmedReplicas"], json!(["edge"]));

    gateway.signal(Signal::CONT);
    assert_eq!(server.outcome(&timeout)["state"], "succeeded");
    assert_eq!(revoke().is(200)["verifiedState"], "disabled");
    assert_eq!(server.items("keys/k/confirmations"), confirmations(true));
    assert_eq!(server.outcome(&rotation)["state"], "succeeded");
    let new = server.with(text(&rotation["oneTimeSecret"]));
    assert_eq!([key, old, new].map(|key| key.at(&gateway.url).chat("chat").status), [401, 401, 200]);
}

#[test]
fn a_key_that_is_not_confirmed_in_time_is_undone() {
    let server = Server::with_settings(
        &["--verification-timeout", "300ms"],
        "key.create/confirming_secret/before=hang",
    );
    server.set_up_models();
    let create = || {
        Answer::of(
            server
                .request("POST", "keys")
                .header("idempotency-key", "0123456789abcdef")
                .json(&Api::key_body("k", json!({}))),
        )
    };
    let timeout = create().is(504);
    assert_eq!((timeout.get("oneTimeSecret"), &server.outcome(&timeout)["state"]), (None, &json!("failed")));
    assert!(server.ids("keys").is_empty());
    create().problem(504, "verification_timeout");
}

#[test]
fn a_replica_stops_counting_when_it_leaves_runs_out_or_is_deleted() {
    let server = Server::start();
    server.set_up_models();
    server.key("k", json!({}));
    let (mut leaving, mut dead) = (
        server.replica("gateway", "leaving", &[]),
        server.replica("registry", "dead", &["--max-staleness", "never"]),
    );
    let mut brief = server.replica("gateway", "brief", &["--max-staleness", "2s"]);
    leaving.terminate();
    brief.kill();
    dead.kill();

    let deletion = server.delete("keys/k").is(202);
    server.operation_reporting("waiting for dead");
    let replicas = server.items("replicas");
    let record = replicas.iter().find(|replica| replica["name"] == "dead").unwrap();
    assert_eq!(record["role"], "registry");
    server.done(server.delete(&format!("replicas/{}", text(&record["id"]))));
    assert_eq!(server.outcome(&deletion)["state"], "succeeded");
}

#[test]
fn a_gateway_serves_and_restarts_without_the_control_plane() {
    let mut server = Server::start();
    server.set_up_models();
    let (mut gateway, brief) = (
        server.replica("gateway", "edge", &[]),
        server.replica("gateway", "brief", &["--max-staleness", "2s"]),
    );
    let (key, revoked) = (server.key("k", json!({})), server.key("revoked", json!({})));
    server.post("keys/revoked:revoke", json!({})).is(200);
    server.process.kill();
    gateway.kill();

    let gateway = server.spawn_replica("gateway", "edge", &[]);
    assert_eq!([&key, &revoked].map(|key| key.at(&gateway.url).chat("chat").status), [200, 401]);
    wait_until("the short lease to end", || key.at(&brief.url).get("/v1/models").status == 503);

    server.restart("");
    wait_until("the short lease to be renewed", || key.at(&brief.url).get("/v1/models").status == 200);
    wait_until("the usage to arrive", || server.items("usage")[0]["requests"] == 1);
    assert_eq!(server.items("replicas").len(), 4);
}

#[test]
fn behind_an_open_withdrawal_a_cancel_acts_at_once_and_nothing_reads_as_confirmed() {
    let server = Server::with_settings(&["--verification-timeout", "2s"], "");
    server.set_up_models();
    let key = server.key("k", json!({"modelIds": ["m", "n"]}));
    server.replica("gateway", "dead", &[]).kill();
    server.patch("keys/k", json!({"modelIds": ["m"]})).is(202);
    let widening = server.patch("keys/k", json!({"modelIds": ["m", "n"]})).is(202);
    server.post(&format!("{}:cancel", text(&widening["operationLink"])), json!({})).is(202);
    server.operation_reporting("waiting for dead");
    wait_until("the undo to reach the gateway", || key.chat("other").status == 404);

    server.post("keys/k:rotate", json!({})).is(504);
    server.operation_reporting("waiting for dead");
    server.key("later", json!({}));
    assert_eq!(server.read("keys/k")["verifiedState"], "pending");
}
