//! Budgets, across rotations, restarts, owners and replicas.

use serde_json::{Value, json};

use crate::harness::{Api, Server, Upstream, text, wait_until};

/// Each call to `chat` costs 0.1.
fn priced() -> (Server, Upstream) {
    let (server, upstream) = (Server::start(), Upstream::start());
    server.set_up_models();
    server.point_at(&upstream);
    server.done(server.patch("models/m", json!({"price": {"input": 4000, "output": 12000}})));
    (server, upstream)
}

fn set_budget(server: &Server, budget: Value) {
    server.done(server.patch("tiers/t", json!({"budget": budget})));
}

fn statuses<const N: usize>(key: &Api) -> [u16; N] {
    std::array::from_fn(|_| key.chat("chat").status)
}

#[test]
fn a_budget_stops_a_key_exactly_and_outlasts_rotation_and_restart() {
    let (mut server, _upstream) = priced();
    set_budget(&server, json!({"amount": 0.3, "period": "total"}));
    let (key, other) = (server.key("k", json!({})), server.key("other", json!({})));
    assert_eq!((statuses(&key), statuses(&other)), ([200, 200, 200, 429], [200]));
    let refusal = key.chat("chat");
    assert_eq!(
        (text(&refusal.body["error"]["code"]), refusal.headers["x-should-retry"].to_str().unwrap()),
        ("budget_exceeded", "false")
    );

    let rotated = text(&server.post("keys/k:rotate", json!({})).is(200)["oneTimeSecret"]).to_owned();
    server.with(&rotated).chat("chat").is(429);
    wait_until("the usage to arrive", || server.items("usage")[0]["cost"] == 0.4);
    server.process.terminate();
    std::fs::remove_dir_all(server.data().join("gateway")).unwrap();
    server.restart("");
    server.with(&rotated).chat("chat").is(429);

    set_budget(&server, json!({"amount": "0.35"}));
    assert_eq!(statuses(&server.with(&rotated)), [200, 429]);
    assert_eq!(
        server.patch("tiers/t", json!({"budget": {"period": "fortnight"}})).refused_fields(),
        ["budget.period"]
    );
}

#[test]
fn a_new_budget_counts_what_its_owner_spent_before_on_any_key() {
    let (server, _upstream) = priced();
    let (gone, kept) = (server.key("gone", json!({})), server.key("kept", json!({})));
    let stranger = server.key("stranger", json!({"owner": {"type": "human", "id": "someone"}}));
    assert_eq!((statuses(&gone), statuses(&kept)), ([200], [200]));
    server.done(server.delete("keys/gone"));
    wait_until("the usage to arrive", || {
        server.items("usage?groupBy=owner").first().is_some_and(|item| item["cost"] == 0.2)
    });

    set_budget(&server, json!({"amount": 0.2, "period": "total", "scope": "owner"}));
    assert_eq!(
        (statuses(&kept), statuses(&server.key("new", json!({}))), statuses(&stranger)),
        ([429], [429], [200])
    );
}

#[test]
fn what_is_spent_on_one_gateway_stops_the_key_on_another_even_without_the_control_plane() {
    let (mut server, upstream) = priced();
    set_budget(&server, json!({"amount": 0.2, "period": "total"}));
    let mut gateway = server.replica("gateway", "edge", &[]);
    let key = server.key("k", json!({}));
    assert_eq!(statuses(&key), [200, 200, 429]);
    wait_until("the usage to arrive", || server.items("usage")[0]["cost"] == 0.2);
    // Whatever is confirmed after that shows that the gateway has the total on its disk.
    server.key("later", json!({}));
    server.post("keys/later:revoke", json!({})).is(200);
    key.at(&gateway.url).chat("chat").is(429);

    server.process.kill();
    gateway.kill();
    key.at(&server.spawn_replica("gateway", "edge", &[]).url).chat("chat").is(429);
    assert_eq!(upstream.served(), 2);
}

#[test]
fn usage_of_many_keys_is_counted_once_through_a_crash() {
    let mut server = Server::start();
    let replica = server.issue("tokens", json!({"role": "replica"}));
    let counts = json!({"requests": 1, "inputTokens": 3, "cost": 0.000_000_1});
    let rows: Vec<_> = (0..1000).map(|n| json!({"at": pult_api::time::Time::now(), "caller": format!("default/k{n}"), "model": "m", "counts": counts})).collect();
    for number in [1, 2, 2, 1, 3] {
        server
            .with(&replica.credential)
            .post("replication/usage", json!({"queue": "q", "number": number, "rows": rows}))
            .is(204);
        server.restart("");
    }
    let total = server.items("usage").remove(0);
    assert_eq!(
        [&total["requests"], &total["inputTokens"], &total["cost"]],
        [&json!(3000), &json!(9000), &json!(0.0003)]
    );
}
