//! Routes, failing providers and open streams, through the whole server.

use std::io::{BufRead as _, BufReader};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Api, Server, Upstream, text, wait_for, wait_until};

#[test]
fn a_route_shares_the_models_ids_and_names_and_is_granted_like_one() {
    let server = Server::start();
    server.set_up_models();
    let route = |id: &str, name: &str, targets| {
        server.post("routes", json!({"id": id, "gatewayName": name, "targets": targets}))
    };
    let both = json!([{"modelId": "m"}, {"modelId": "n", "priority": 1}]);
    route("m", "new", both.clone()).problem(409, "already_exists");
    route("r", "chat", both.clone()).problem(409, "already_exists");
    assert_eq!(route("r", "any", json!([{"modelId": "m", "weight": 0}])).refused_fields(), ["targets"]);
    server.done(route("r", "any", both));
    assert_eq!(route("nested", "nested", json!([{"modelId": "r"}])).refused_fields(), ["targets[0].modelId"]);
    server
        .post("models", json!({"id": "r", "gatewayName": "x", "providerId": "p"}))
        .problem(409, "already_exists");

    let key = server.key("k", json!({"modelIds": ["r"]}));
    assert_eq!(key.chat("any").is(200)["model"], "any");
    assert_eq!((key.chat("chat").status, &key.read("/v1/models")["data"][0]["id"]), (404, &json!("any")));
    assert_eq!(server.delete("routes/r").problem(409, "in_use"), "routes/r is used by keys/k");
    assert_eq!(server.delete("models/n").problem(409, "in_use"), "models/n is used by routes/r");
    server.create("namespaces", json!({"id": "team", "modelIds": ["m"]}));
    assert_eq!(
        server.post("keys?namespace=team", Api::key_body("k", json!({"modelIds": ["r"]}))).refused_fields(),
        ["modelIds[0]"]
    );

    server.set_up_agent(&[]);
    server.done(server.patch("agent-publication-policy", json!({"modelIds": ["r"]})));
    server.create("agents/a/versions", json!({"version": "1.0.0", "sourceId": server.ids("sources")[0]}));
    server.done(server.publish("1.0.0"));
    server.assert_agent_answers();
}

#[test]
fn a_failing_provider_is_passed_over_shows_as_degraded_and_heals() {
    let (server, upstream) = (Server::start(), Upstream::start());
    server.set_up_models();
    server.create("providers", json!({"id": "real", "adapter": "openai", "endpoint": upstream.url}));
    server.create("models", json!({"id": "big", "gatewayName": "big", "providerId": "real"}));
    server.create("routes", json!({"id": "r", "gatewayName": "any", "targets": [{"modelId": "big"}, {"modelId": "m", "priority": 1}]}));
    assert_eq!(
        server.items("providers/real/models"),
        [json!({"id": "big", "modelIds": ["big"]}), json!({"id": "small", "modelIds": []})]
    );
    let key = server.key("k", json!({"modelIds": ["r", "big"]}));
    key.chat("any").is(200);
    assert_eq!(upstream.served(), 1);

    upstream.set_failing(true);
    assert!(server.get("providers/real/models").problem(502, "upstream_error").contains("credential"));
    assert_eq!([(); 3].map(|()| [key.chat("any").status, key.chat("big").status]), [[200, 502]; 3]);
    let provider = wait_for("the provider to be degraded", || {
        Some(server.read("providers/real")).filter(|it| it["verifiedState"] == "degraded")
    });
    assert!(text(&provider["state"]["reason"]).contains("credential"), "{provider}");
    let concern = &server.read("health")["concerns"][0];
    assert_eq!((&concern["name"], &concern["reason"]), (&provider["id"], &provider["state"]["reason"]));
    assert_eq!(
        (&provider["revision"], &provider["state"]["observedBy"]),
        (&json!(1), &json!([server.own_replica("gateway")]))
    );
    assert_eq!(
        ["models/big", "models/m"].map(|model| server.read(model)["verifiedState"].clone()),
        ["degraded", "enabled"]
    );

    upstream.set_failing(false);
    wait_until("it to heal without traffic", || server.read("models/big")["verifiedState"] == "enabled");
    assert_eq!((server.read("providers/real")["state"].clone(), upstream.served()), (json!({}), 1));
    let by_model: Vec<_> = server
        .items("usage?groupBy=model")
        .iter()
        .map(|item| [&item["model"], &item["requests"], &item["errors"]].map(Clone::clone))
        .collect();
    assert_eq!(json!(by_model), json!([["big", 4, 3], ["m", 3, 0]]));
}

/// A stream that has begun. What it gives is the rest of its data.
fn open_stream(key: &Api) -> impl FnOnce() -> String + use<> {
    let body = json!({"model": "chat", "stream": true, "messages": [{"role": "user", "content": "go"}]});
    let mut lines =
        BufReader::new(key.request("POST", "/v1/chat/completions").json(&body).send().unwrap()).lines();
    assert!(lines.next().unwrap().unwrap().contains("first"));
    || lines.map(Result::unwrap).collect()
}

#[test]
fn a_revocation_ends_the_keys_streams_and_sigterm_lets_the_others_finish() {
    let (server, upstream) = (Server::start(), Upstream::start());
    server.set_up_models();
    server.point_at(&upstream);
    let mut gateway = server.replica("gateway", "edge", &[]);
    let [revoked, kept] =
        ["revoked", "kept"].map(|id| open_stream(&server.key(id, json!({})).at(&gateway.url)));
    gateway.signal(Signal::TERM);
    wait_until("the gateway to stop listening", || {
        std::net::TcpStream::connect(gateway.url.trim_start_matches("http://")).is_err()
    });

    server.post("keys/revoked:revoke", json!({})).is(200);
    let rest = revoked();
    assert!(rest.contains("\"error\"") && !rest.contains("[DONE]"), "{rest}");
    upstream.finish_streams();
    let rest = kept();
    assert!(rest.contains("last") && rest.ends_with("[DONE]"), "{rest}");
    gateway.terminate();

    let usage: Vec<_> = server
        .items("usage?groupBy=key")
        .iter()
        .map(|item| [&item["key"], &item["requests"], &item["estimatedRequests"]].map(Clone::clone))
        .collect();
    assert_eq!(json!(usage), json!([["kept", 1, 0], ["revoked", 1, 1]]));
}

#[test]
fn logs_can_be_json_and_metrics_count_calls_without_their_prompts() {
    let mut server = Server::with_settings(&["--log-format", "json", "--log-level", "debug"], "");
    server.set_up_models();
    server.key("k", json!({})).chat("chat").is(200);
    let metrics = server.read("/metrics");
    assert!(
        text(&metrics).lines().any(|line| line.contains("model=\"m\"") && line.ends_with(" 1")),
        "{metrics}"
    );
    server.process.terminate();
    assert!(server.process.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    assert!(!(server.traces() + text(&metrics)).contains("hello there"));
}
