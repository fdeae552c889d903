//! The conventions that every kind shares.

use std::io::{BufRead as _, BufReader};

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Server, text};

fn tier(id: &str, extra: Value) -> Value {
    let mut body = json!({"id": id, "requestsPerMinute": 60, "tokensPerMinute": 1000});
    json_patch::merge(&mut body, &extra);
    body
}

#[test]
fn a_resource_is_created_changed_and_deleted_under_its_etag() {
    let server = Server::start();
    let answer = server.post("tiers", tier("t", json!({"labels": {"team": "search"}})));
    assert_eq!(answer.headers["location"], text(&answer.body["operationLink"]));
    assert_eq!(server.done(answer)["resourceLink"], "/control-plane/api/v1/tiers/t");

    let read = server.get("tiers/t");
    assert_eq!(read.headers["etag"], "\"r1\"");
    let mut expected =
        tier("t", json!({"kind": "Tier", "revision": 1, "labels": {"team": "search"}, "displayName": "t"}));
    json_patch::merge(&mut expected, &json!({"phase": "ready", "verifiedState": "enabled", "state": {}}));
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&read.body[field], value, "{field}");
    }

    let change = json!({"requestsPerMinute": 5, "labels": {"team": null, "env": "prod"}});
    Answer::of(server.command("PATCH", "tiers/t").json(&change)).problem(412, "precondition_failed");
    server.done(server.patch("tiers/t", change));
    let changed = server.read("tiers/t");
    assert_eq!(
        (&changed["revision"], &changed["tokensPerMinute"], &changed["labels"]),
        (&json!(2), &json!(1000), &json!({"env": "prod"}))
    );
    Answer::of(server.command("DELETE", "tiers/t").header("if-match", "\"r1\""))
        .problem(412, "precondition_failed");

    server.post("tiers", tier("t", json!({}))).problem(409, "already_exists");
    server.done(server.delete("tiers/t"));
    server.get("tiers/t").problem(404, "not_found");

    let audit = server.items("audit?outcome=accepted&limit=3");
    let actions: Vec<_> = audit.iter().map(|entry| (text(&entry["action"]), text(&entry["actor"]))).collect();
    assert_eq!(
        actions,
        ["tier.delete", "tier.update", "tier.create"].map(|action| (action, "service:admin"))
    );
    assert_eq!(
        (&audit[1]["before"]["requestsPerMinute"], &audit[1]["after"]["requestsPerMinute"]),
        (&json!(60), &json!(5))
    );
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let server = Server::start();
    server.set_up_models();
    let audit = server.read("audit?outcome=accepted");
    let create = |body| server.post("tiers", body).refused_fields();
    assert_eq!(
        create(json!({"id": "Bad Id", "requestsPerMinute": -1, "phase": "ready", "rpm": 1})),
        ["id", "phase", "requestsPerMinute", "rpm", "tokensPerMinute"]
    );
    assert_eq!(
        create(tier("x", json!({"labels": {"pult.dev/run": "1", "n": 1}}))),
        ["labels.n", "labels.pult.dev/run"]
    );
    assert_eq!(create(tier("x", json!({"parent": "models/absent"}))), ["parent"]);
    assert_eq!(create(tier("x", json!({"requestsPerMinute": 0}))), ["requestsPerMinute"]);
    assert_eq!(
        server
            .post("keys", Api::key_body("k", json!({"tierId": "no", "modelIds": ["m", "no"]})))
            .refused_fields(),
        ["modelIds[1]", "tierId"]
    );
    assert_eq!(
        server.post("keys", Api::key_body("k", json!({"modelIds": [], "hint": "x"}))).refused_fields(),
        ["hint"]
    );
    assert_eq!(
        server.post("keys", Api::key_body("k", json!({"modelIds": []}))).refused_fields(),
        ["modelIds"]
    );
    assert_eq!(server.patch("models/m", json!({"gatewayName": "new"})).refused_fields(), ["gatewayName"]);
    assert_eq!(server.patch("models/m", json!({"prise": null})).refused_fields(), ["prise"]);
    assert_eq!(
        server.patch("tiers/t", json!({"tokensPerMinute": null})).refused_fields(),
        ["tokensPerMinute"]
    );
    assert_eq!(
        server
            .post("providers", json!({"adapter": "openai", "endpoint": "https://u:p@example.com"}))
            .refused_fields(),
        ["endpoint"]
    );
    server.post("models", json!({"gatewayName": "chat", "providerId": "p"})).problem(409, "already_exists");
    for query in [
        "limit=0",
        "limit=1001",
        "cursor=x",
        "labels=team",
        "phase=odd",
        "label=a=b",
        "watch=maybe",
        "namespace=A",
    ] {
        assert_eq!(
            server.get(&format!("tiers?{query}")).refused_fields(),
            [query.split('=').next().unwrap()]
        );
    }

    let raw = |body: String| Answer::of(server.command("POST", "tiers").body(body));
    assert!(raw("{\n  \"id\": }".into()).problem(400, "malformed_json").contains("line 2"));
    raw("[]".into()).problem(400, "malformed_json");
    raw("[".repeat(100_000)).problem(400, "too_deep");
    raw(" ".repeat((1 << 20) + 1)).problem(413, "too_large");
    Answer::of(server.command("DELETE", "agents/a")).problem(405, "method_not_allowed");
    server.get("nothing").problem(404, "unknown_route");
    assert_eq!(server.read("audit?outcome=accepted"), audit);

    server.done(raw(format!("\u{feff}{}\r\n", tier("saved-on-windows", json!({})))));
}

#[test]
fn a_command_is_applied_once_however_often_it_is_sent() {
    let server = Server::start();
    let send = |api: &Api, body: &str| {
        Answer::of(
            api.request("POST", "tiers").header("idempotency-key", "0123456789abcdef").body(body.to_owned()),
        )
    };
    let body = r#"{"requestsPerMinute": 1, "tokensPerMinute": 2}"#;
    assert_eq!(Answer::of(server.request("POST", "tiers").body(body)).refused_fields(), ["Idempotency-Key"]);

    let answers: Vec<_> = std::thread::scope(|scope| {
        let senders: Vec<_> = (0..8).map(|_| scope.spawn(|| send(&server, body))).collect();
        senders.into_iter().map(|sender| sender.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().filter(|answer| answer.headers["idempotency-replayed"] == "false").count(), 1);
    assert!(answers.iter().all(|answer| (answer.status, &answer.body) == (202, &answers[0].body)));
    assert_eq!(send(&server, r#"{ "tokensPerMinute":2,"requestsPerMinute":1 }"#).body, answers[0].body);
    send(&server, r#"{"requestsPerMinute": 1, "tokensPerMinute": 3}"#).problem(409, "idempotency_conflict");
    assert_eq!(server.items("tiers").len(), 1);

    let other = server.issue("tokens", json!({"role": "admin"}));
    assert_eq!(send(&other, body).headers["idempotency-replayed"], "false");
}

#[test]
fn pages_cover_a_filtered_list_exactly_while_it_changes() {
    let server = Server::start();
    for number in 0..7 {
        server.create(
            "tiers",
            tier(&format!("t{number}"), json!({"labels": {"odd": (number % 2).to_string(), "имя": "да"}})),
        );
    }
    let first = server.read("tiers?limit=2&labels=odd=0,имя=да");
    server.done(server.delete("tiers/t2"));
    let rest = server.read(&format!("tiers?limit=2&labels=odd=0&cursor={}", text(&first["nextCursor"])));
    let ids = |page: &Value| {
        page["items"].as_array().unwrap().iter().map(|item| text(&item["id"]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!([ids(&first), ids(&rest)], [["t0", "t2"], ["t4", "t6"]]);
    assert_eq!(rest["nextCursor"], Value::Null);
    assert!(server.ids("tiers?phase=creating").is_empty());
}

/// Each event as its id and `type id phase`.
fn watch(api: &Api, query: &str, last_event: Option<&str>) -> impl Iterator<Item = (String, String)> + use<> {
    let request = last_event
        .into_iter()
        .fold(api.request("GET", query), |request, id| request.header("last-event-id", id));
    let mut lines = BufReader::new(request.send().unwrap()).lines().map(Result::unwrap);
    std::iter::from_fn(move || {
        let event: Vec<_> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
        (!event.is_empty()).then_some(event)
    })
    .filter_map(|event| {
        let field = |name| event.iter().find_map(|line| line.strip_prefix(name));
        let data: Value = serde_json::from_str(field("data: ")?).unwrap();
        let summary =
            [&data["type"], &data["resource"]["id"], &data["resource"]["phase"]].map(text).join(" ");
        Some((field("id: ").unwrap_or_default().to_owned(), summary))
    })
}

#[test]
fn a_watch_gives_every_change_in_order_and_resumes_after_a_restart() {
    let mut server = Server::start();
    let watched = json!({"labels": {"a": "b"}});
    server.create("tiers", tier("old", watched.clone()));
    let mut events = watch(&server, "tiers?watch=true&labels=a=b", None);
    assert_eq!(events.next().unwrap().1, "added old ready");
    server.create("tiers", tier("unwatched", json!({})));
    server.create("tiers", tier("new", watched));
    server.done(server.patch("tiers/old", json!({"labels": null})));
    server.done(server.delete("tiers/new"));
    let seen: Vec<_> = events.by_ref().take(6).collect();
    let summaries: Vec<_> = seen.iter().map(|(_, summary)| summary.as_str()).collect();
    let expected = [
        "added new creating",
        "modified new ready",
        "deleted old ready",
        "modified new deleting",
        "modified new deleting",
        "deleted new deleted",
    ];
    assert_eq!(summaries, expected);

    server.process.terminate();
    assert_eq!(events.next(), None);
    server.restart("");
    let resumed: Vec<_> = watch(&server, "tiers?watch=true&labels=a=b", Some(&seen[1].0)).take(4).collect();
    assert_eq!(resumed, seen[2..]);
    Answer::of(server.request("GET", "tiers?watch=true").header("last-event-id", "99999"))
        .problem(409, "watch_expired");
}

#[test]
fn what_is_in_use_stays_and_a_parent_takes_its_subtree_along() {
    let server = Server::start();
    server.set_up_models();
    server.create(
        "models",
        json!({"id": "child", "gatewayName": "child", "providerId": "p", "parent": "models/n"}),
    );
    let inside = server.key("inside", json!({"modelIds": ["m", "child"], "parent": "models/child"}));
    server.key("outside", json!({"modelIds": ["child"]}));
    assert_eq!(server.ids("models?parent=models/n"), ["child"]);
    assert_eq!(
        server.delete("providers/p").problem(409, "in_use"),
        "providers/p is used by models/child, models/m, models/n"
    );
    assert_eq!(server.delete("models/n").problem(409, "in_use"), "models/child is used by keys/outside");
    inside.chat("chat").is(200);

    server.post("keys/outside:revoke", json!({})).is(200);
    server.done(server.delete("models/n"));
    assert_eq!(
        (server.ids("models"), server.ids("keys")),
        (vec!["m".to_owned()], vec!["outside".to_owned()])
    );
    inside.chat("chat").is(401);
}

#[test]
fn cancelling_takes_a_grant_back_and_never_a_withdrawal() {
    let mut server = Server::with_settings(&[], "key.update/confirming/before=hang");
    server.set_up_models();
    let key = server.key("k", json!({}));
    let cancel =
        |answer: &Value| server.post(&format!("{}:cancel", text(&answer["operationLink"])), json!({}));

    let widening = server.patch("keys/k", json!({"modelIds": ["m", "n"]})).is(202);
    assert_eq!(server.read("keys/k")["verifiedState"], "pending");
    cancel(&widening).is(202);
    assert_eq!(server.outcome(&widening)["state"], "cancelled");
    key.chat("other").is(404);
    let restored = server.read("keys/k");
    assert_eq!((&restored["modelIds"], &restored["verifiedState"]), (&json!(["m"]), &json!("enabled")));
    cancel(&widening).problem(409, "not_cancellable");

    let stuck = server.patch("keys/k", json!({"modelIds": ["m", "n"]})).is(202);
    let revocation = server.post("keys/k:revoke", json!({})).is(200);
    assert_eq!(server.outcome(&stuck)["state"], "cancelled");
    cancel(&revocation).problem(409, "withdrawal_not_cancellable");
    key.chat("chat").is(401);
    assert_eq!(server.read("keys/k")["verifiedState"], "disabled");

    // A withdrawal that builds on an unconfirmed grant leaves that in force, and its operation says so.
    let key = server.key("j", json!({}));
    let overtaken = server.patch("keys/j", json!({"modelIds": ["m", "n"]})).is(202);
    server.done(server.patch("keys/j", json!({"expiresAt": "2999-01-01T00:00:00Z"})));
    assert_eq!(server.outcome(&overtaken)["steps"][0]["undoError"]["code"], "superseded");
    key.chat("other").is(200);

    server.restart("tier.create/confirming/before=hang");
    let creation = server.post("tiers", tier("x", json!({}))).is(202);
    server.post(&format!("{}:cancel", text(&creation["operationLink"])), json!({})).is(202);
    assert_eq!(server.outcome(&creation)["state"], "cancelled");
    assert_eq!(server.read("tiers/x")["phase"], "create_failed");
    assert_eq!(server.read("health")["concerns"][0]["state"], "create_failed");
    assert_eq!(server.post("keys", Api::key_body("i", json!({"tierId": "x"}))).refused_fields(), ["tierId"]);
}

#[test]
fn a_plan_orders_documents_and_changes_nothing() {
    let server = Server::start();
    let documents = json!([
        {"kind": "Model", "id": "m", "gatewayName": "chat", "providerId": "p"},
        tier("t", json!({"kind": "Tier", "parent": "models/m"})),
        {"kind": "Provider", "id": "p", "adapter": "echo"},
    ]);
    let plan = server.post("plans", json!({"documents": documents})).is(200);
    assert_eq!(
        plan["items"].as_array().unwrap().iter().map(|item| text(&item["id"])).collect::<Vec<_>>(),
        ["p", "m", "t"]
    );
    assert!(server.ids("providers").is_empty());

    let mut broken = documents;
    broken[2]["adapter"] = json!("nonsense");
    assert_eq!(server.post("plans", json!({"documents": broken})).refused_fields(), ["documents[2].adapter"]);
}
