//! Previews, and executions that do exactly what they say.

use std::time::Duration;

use pult_store::{Address, Store};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::shell::Platform;
use crate::harness::{Answer, Api, Server, text, wait_until};

fn labelled() -> Value {
    json!({"labels": {"team": "search"}})
}

fn with_keys() -> (Server, [Api; 3]) {
    let server = Server::start();
    server.set_up_models();
    server.create("tiers", json!({"id": "gold", "requestsPerMinute": 1, "tokensPerMinute": 1000}));
    let keys = [server.key("a", labelled()), server.key("b", labelled()), server.key("c", json!({}))];
    (server, keys)
}

fn preview(api: &Api, order: Value) -> Value {
    api.post("bulk/previews", order).is(201)
}

fn revocation(api: &Api) -> Value {
    preview(api, json!({"action": "revoke_keys", "labels": {"team": "search"}}))
}

fn execute(api: &Api, preview: &Value) -> Answer {
    api.post(&format!("bulk/previews/{}:execute", text(&preview["id"])), json!({}))
}

/// Each item as `id from>to skipped`.
fn items(preview: &Value) -> Vec<String> {
    let describe = |item: &Value| {
        let [id, from, to, skipped] =
            ["id", "from", "to", "skipped"].map(|name| item[name].as_str().unwrap_or("-"));
        format!("{id} {from}>{to} {skipped}")
    };
    preview["items"].as_array().unwrap().iter().map(describe).collect()
}

#[test]
fn each_action_does_what_its_preview_says() {
    let (server, keys) = with_keys();
    let before = server.read("keys");
    let revoking = revocation(&server);
    assert_eq!(items(&revoking), ["a active>revoked -", "b active>revoked -"]);
    assert_eq!(server.read("keys"), before);
    server.done(execute(&server, &revoking));
    assert_eq!(server.live_keys(), ["c"]);
    assert_eq!(keys.each_ref().map(|key| key.chat("chat").status), [401, 401, 200]);
    let revoked = server.items("audit?action=key.revoke");
    assert_eq!(revoked.len(), 2);
    assert_eq!(revoked[0]["changes"], json!([{"field": "ended", "from": null, "to": "revoked"}]));
    assert!(execute(&server, &revoking).problem(409, "preview_stale").contains("was executed"));

    server.key("d", json!({"tierId": "gold"}));
    let moving =
        preview(&server, json!({"action": "set_key_tier", "tierId": "gold", "ids": ["d", "c", "a", "c"]}));
    assert_eq!(items(&moving), ["a t>t key_ended", "c t>gold -", "d gold>gold already_so"]);
    server.done(execute(&server, &moving));
    assert_eq!(keys[2].chat("chat").headers["x-ratelimit-limit-requests"], "1");

    let disabling =
        preview(&server, json!({"action": "set_model_state", "desiredState": "disabled", "ids": ["m"]}));
    assert_eq!(items(&disabling), ["m enabled>disabled -"]);
    server.done(execute(&server, &disabling));
    assert_eq!(
        ["models/m", "models/n"].map(|path| server.read(path)["verifiedState"].clone()),
        ["disabled", "enabled"]
    );
}

#[test]
fn an_agent_s_key_is_left_alone() {
    let server = Server::start();
    server.set_up_models();
    server.set_up_agent(&["1.0.0"]);
    server.done(server.publish("1.0.0"));
    let ids = server.live_keys();
    let revoking = preview(&server, json!({"action": "revoke_keys", "ids": ids}));
    assert_eq!(revoking["items"][0]["skipped"], "agent_key");
    server.done(execute(&server, &revoking));
    assert_eq!(server.live_keys(), ids);
}

#[test]
fn a_bulk_revocation_is_not_done_before_every_replica_has_confirmed() {
    let (server, keys) = with_keys();
    let gateway = server.replica("gateway", "edge", &[]);
    gateway.signal(Signal::STOP);
    let first = execute(&server, &revocation(&server)).is(202);
    wait_until("the local gateway to refuse", || keys[..2].iter().all(|key| key.chat("chat").status == 401));
    // The keys are revoked by now, but that is unconfirmed, so a second run must wait as well.
    let again = revocation(&server);
    assert_eq!(items(&again), ["a revoked>revoked -", "b revoked>revoked -"]);
    let second = execute(&server, &again).is(202);
    for accepted in [&first, &second] {
        let link = text(&accepted["operationLink"]);
        wait_until("the wait to show", || {
            server.read(link)["steps"][0]["detail"] == "item 1 of 2, keys/a: waiting for edge"
        });
        assert_eq!(server.read(link)["state"], "running");
        server.post(&format!("{link}:cancel"), json!({})).is(409);
    }
    gateway.signal(Signal::CONT);
    assert_eq!([&first, &second].map(|it| server.outcome(it)["state"].clone()), ["succeeded", "succeeded"]);
    assert_eq!(keys.map(|key| key.at(&gateway.url).chat("chat").status), [401, 401, 200]);
}

#[test]
fn an_item_that_fails_fails_the_execution_by_name() {
    let server = Server::with_settings(&[], "key.update/confirming/before=fail");
    server.set_up_models();
    server.create("tiers", json!({"id": "gold", "requestsPerMinute": 1, "tokensPerMinute": 1}));
    server.key("a", json!({}));
    let moving = preview(&server, json!({"action": "set_key_tier", "tierId": "gold", "ids": ["a"]}));
    let operation = server.outcome(&execute(&server, &moving).is(202));
    assert_eq!(operation["error"]["code"], "items_not_confirmed");
    assert!(text(&operation["error"]["message"]).contains("keys/a"), "{operation}");
    assert_eq!(server.read("keys/a")["tierId"], "t");
}

#[test]
fn whatever_has_moved_is_named_and_nothing_is_done() {
    let (server, _) = with_keys();
    let stale = |preview: &Value, what: &str| {
        let live = server.live_keys();
        let detail = execute(&server, preview).problem(409, "preview_stale");
        assert!(detail.ends_with(what), "{detail}");
        assert_eq!(server.live_keys(), live);
    };
    let seen = revocation(&server);
    server.done(server.delete("keys/b"));
    stale(&seen, "keys/b: was deleted");
    server.key("b", labelled());
    stale(&seen, "keys/b: was deleted and made again");
    let seen = revocation(&server);
    server.done(server.patch("keys/c", labelled()));
    stale(&seen, "keys/c: now matches the labels too");
    let seen = revocation(&server);
    server.done(server.patch("keys/c", json!({"labels": null})));
    stale(&seen, "keys/c: was changed");
    let seen = preview(&server, json!({"action": "set_key_tier", "tierId": "gold", "ids": ["a"]}));
    server.done(server.patch("tiers/gold", json!({"requestsPerMinute": 2})));
    stale(&seen, "tiers/gold: was changed");

    // The first item would go through, and is taken back with the second.
    let soon = pult_api::time::Time::now() + Duration::from_secs(3);
    server.key("z", json!({"expiresAt": soon}));
    let seen = preview(&server, json!({"action": "set_key_tier", "tierId": "gold", "ids": ["a", "z"]}));
    wait_until("the key to expire", || server.read("keys/z")["verifiedState"] == "disabled");
    if seen["items"][1]["skipped"].is_null() {
        assert!(execute(&server, &seen).problem(409, "preview_stale").contains("keys/z"));
    }
    assert_eq!(server.read("keys/a")["tierId"], "t");
}

#[test]
fn an_old_preview_is_stale_and_then_removed() {
    let (mut server, _) = with_keys();
    let [old, ancient] = [(); 2].map(|()| revocation(&server));
    server.process.kill();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::open(&server.database()).await.unwrap();
        let mut tx = store.write().await.unwrap();
        for (preview, hours) in [(&old, 2), (&ancient, 25)] {
            let address = Address::new("bulk-previews", "default", text(&preview["id"]));
            let mut record = tx.get(&address).await.unwrap().unwrap();
            record.created_at = record.created_at - Duration::from_secs(hours * 3600);
            tx.touch(&record).await.unwrap();
        }
        tx.commit().await.unwrap();
        store.close().await;
    });
    server.restart("");
    wait_until("the older one to go", || server.ids("bulk-previews") == [text(&old["id"])]);
    assert!(execute(&server, &old).problem(409, "preview_stale").contains("hour"));
}

#[test]
fn a_choice_is_never_everything_by_accident() {
    let (server, _) = with_keys();
    let many: Vec<_> = (0..501).map(|number| number.to_string()).collect();
    for (mut order, field) in [
        (json!({}), "ids"),
        (json!({"ids": []}), "ids"),
        (json!({"ids": many}), "ids"),
        (json!({"ids": ["a"], "labels": "team=search"}), "ids"),
        (json!({"ids": ["a", "absent"]}), "ids[1]"),
        (json!({"labels": {}}), "labels"),
        (json!({"labels": " , "}), "labels"),
        (json!({"labels": {"team": "search,"}}), "labels"),
        (json!({"labels": 1}), "labels"),
        (json!({"ids": ["a"], "tierId": "t"}), "tierId"),
        (json!({"ids": ["a"], "action": "set_key_tier"}), "tierId"),
        (json!({"ids": ["a"], "action": "set_key_tier", "tierId": "absent"}), "tierId"),
    ] {
        order.as_object_mut().unwrap().entry("action").or_insert("revoke_keys".into());
        assert_eq!(server.post("bulk/previews", order.clone()).refused_fields(), [field], "{order}");
    }
    assert!(server.ids("bulk-previews").is_empty());
}

#[test]
fn a_preview_is_made_once_for_an_idempotency_key() {
    let (server, _) = with_keys();
    let order = |id: &str| json!({"action": "revoke_keys", "ids": [id]});
    for (path, body, other) in
        [("bulk/previews", order("a"), order("b")), ("recovery/previews", json!({}), json!({"agentIds": []}))]
    {
        let key = format!("0123456789-{}", path.replace('/', "-"));
        let send = |body: &Value| {
            Answer::of(server.request("POST", path).header("idempotency-key", &key).json(body))
        };
        let [first, replay] = [send(&body), send(&body)];
        assert_eq!(
            [&first, &replay].map(|answer| &answer.headers["idempotency-replayed"]),
            ["false", "true"]
        );
        assert_eq!(first.is(201), replay.is(201));
        send(&other).problem(409, "idempotency_conflict");
        assert_eq!(
            Answer::of(server.request("POST", path).json(&body)).refused_fields(),
            ["Idempotency-Key"]
        );
        assert_eq!(server.ids(&path.replace('/', "-")).len(), 1);
    }
}

#[test]
fn rights_and_namespaces_hold_at_both_ends() {
    let (server, _) = with_keys();
    server.create("namespaces", json!({"id": "other"}));
    let admin_of = |namespace: &str| server.issue("tokens", json!({"role": "admin", "namespace": namespace}));
    let (here, there) = (admin_of("default"), admin_of("other"));
    assert!(items(&revocation(&there)).is_empty());
    execute(&there, &revocation(&server)).is(404);
    let order = json!({"action": "set_model_state", "desiredState": "disabled", "ids": ["m"]});
    here.post("bulk/previews", order.clone()).is(403);
    execute(&here, &preview(&server, order)).is(403);
    assert_eq!((server.live_keys().len(), &server.read("models/m")["desiredState"]), (3, &json!("enabled")));

    // A preview does not keep its namespace alive.
    server.create("namespaces", json!({"id": "brief"}));
    server.post("bulk/previews?namespace=brief", json!({"action": "revoke_keys", "labels": "a=b"})).is(201);
    server.done(server.delete("namespaces/brief"));
}

#[test]
fn the_command_line_shows_the_preview_and_needs_a_yes() {
    let (server, keys) = with_keys();
    let it = Platform::around(server);
    let revoke = |more: &[&str]| it.pult(&[&["bulk", "revoke-keys"], more].concat());
    revoke(&[]).exits(2);
    revoke(&["-l", "", "--yes"]).exits(2);
    revoke(&["-l", "team=nobody", "--yes"]).exits(1).says("no key has these labels");
    revoke(&["-l", "team=search", "--dry-run", "--yes"])
        .exits(0)
        .prints("active")
        .says("2 keys would be revoked");
    it.pult_reading(&["bulk", "revoke-keys", "a"], "").exits(1).prints("revoked").says("--yes");
    assert_eq!(keys[0].chat("chat").status, 200);
    revoke(&["-l", "team=search", "--yes"]).exits(0).says("2 keys revoked");
    assert_eq!(keys[0].chat("chat").status, 401);
    it.pult(&["bulk", "set-key-tier", "--tier", "gold", "a", "c", "-y"]).exits(0).says("1 key moved");
    assert_eq!(it.json(&["bulk", "set-model-state", "--state", "disabled", "m", "-y"])["state"], "succeeded");
}
