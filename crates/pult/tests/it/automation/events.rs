//! Event sources, and the rules that act on their events.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::cli::shell::Platform;
use crate::fleet::harness::Fleet;
use crate::harness::{Answer, Api, Server, text, wait_for, wait_until};

const SECRET: &str = "a-secret-of-the-hook";
/// Of `{}` under that secret, as openssl gives it.
const SIGNATURE: &str = "sha256=0fa8808f13397d51dd7dd9b1bdfea23b2ef398cf564c451bb291c89507d0ed73";
const EVENTS: &str = "event-sources/hook/events";

/// Makes the source `hook`, and returns its sender.
fn hook(api: &Api) -> Api {
    api.create("secrets", json!({"id": "hook", "value": SECRET}));
    let source = json!({"id": "hook", "type": "webhook", "secretId": "hook", "hiddenFields": ["password"]});
    api.create("event-sources", source);
    api.with(SECRET)
}

fn send(sender: &Api, id: &str, event: Value) -> Value {
    Answer::of(sender.request("POST", EVENTS).header("x-github-delivery", id).json(&event)).is(202)
}

fn rule(id: &str, extra: Value) -> Value {
    let mut body = json!({"id": id, "sourceId": "hook"});
    json_patch::merge(&mut body, &extra);
    body
}

fn post(path: &str, body: Value) -> Value {
    json!({"method": "POST", "path": path, "body": body})
}

/// Each firing leaves one more tier behind.
fn add_tier() -> Value {
    post("/tiers", json!({"requestsPerMinute": "{{ event.n }}", "tokensPerMinute": 1}))
}

/// Oldest first, once it has this many lines and all have ended.
fn history(api: &Api, id: &str, length: usize) -> Vec<Value> {
    wait_for(&format!("{length} firings of {id}"), || {
        let mut items = api.items(&format!("rules/{id}/history?limit=1000"));
        items.reverse();
        let is_open = |item: &Value| item["outcome"] == "waiting" || item["outcome"] == "running";
        (items.len() >= length && !items.iter().any(is_open)).then_some(items)
    })
}

fn outcomes(firings: &[Value]) -> Vec<&str> {
    firings.iter().map(|firing| text(&firing["outcome"])).collect()
}

#[test]
fn a_sender_needs_the_namespace_only_where_id_and_secret_fit_several_sources() {
    let server = Server::start();
    for (namespace, secret) in [("a", "only-of-a"), ("b", "of-b-and-c"), ("c", "of-b-and-c")] {
        server.create("namespaces", json!({"id": namespace}));
        server.create(&format!("secrets?namespace={namespace}"), json!({"id": "hook", "value": secret}));
        let source = json!({"id": "hook", "type": "webhook", "secretId": "hook"});
        server.create(&format!("event-sources?namespace={namespace}"), source);
    }
    server.with("only-of-a").post(EVENTS, json!({})).is(202);
    server.with("only-of-a").post(&format!("{EVENTS}?namespace=b"), json!({})).is(401);
    server.with("only-of-a").post("event-sources/ook/events", json!({})).is(401);
    server.with("of-b-and-c").post(EVENTS, json!({})).problem(409, "ambiguous");
    server.with("of-b-and-c").post(&format!("{EVENTS}?namespace=c"), json!({})).is(202);
    assert_eq!(["a", "b", "c"].map(|it| server.items(&format!("{EVENTS}?namespace={it}")).len()), [1, 0, 1]);
}

#[test]
fn a_webhook_rule_revokes_a_leaked_key_whose_secret_is_kept_nowhere() {
    let server = Server::start();
    server.set_up_models();
    let keys = ["one", "two", "safe"].map(|id| server.key(id, json!({})));
    let (sender, admin) = (hook(&server), server.with(&server.credential));
    let shell = Platform::around(server);
    shell.write(
        "rule.yaml",
        "kind: Rule\nid: leak\nsourceId: hook\ncondition: event.type == 'leak'\nforEach: meta.keyIds\n\
         action: {method: POST, path: '/keys/{{ item }}:revoke'}\n",
    );
    let lines = format!("A={}\nB={}", keys[0].credential, keys[1].credential);
    let leak = json!({"type": "leak", "file": lines, "password": "hunter-two-2"});
    shell.write("leak.json", format!("\u{feff}{leak:#}").replace('\n', "\r\n"));
    shell
        .pult(&["rule", "test", "leak", "leak.json", "-f", "rule.yaml"])
        .exits(0)
        .prints("POST /keys/two:revoke");
    shell.pult(&["apply", "-f", "rule.yaml"]).ok();
    shell.pult(&["diff", "-f", "rule.yaml"]).ok();
    shell.pult(&["rule", "test", "leak", r#"{"kind": "leak"}"#]).exits(1).prints("event.type is missing");
    assert_eq!(admin.live_keys().len(), 3);

    for stranger in [admin.clone(), admin.with(""), admin.with("wrong")] {
        stranger.post(EVENTS, leak.clone()).problem(401, "unauthenticated");
    }
    sender.post("event-sources/absent/events", leak.clone()).problem(401, "unauthenticated");
    Answer::of(sender.request("POST", EVENTS).body("a=b")).problem(400, "malformed_json");
    sender.post(EVENTS, json!("x".repeat(1 << 20))).problem(413, "too_large");
    let signed = |body: &'static str| {
        Answer::of(admin.with("").request("POST", EVENTS).header("x-hub-signature-256", SIGNATURE).body(body))
    };
    signed("{}").is(202);
    signed("{ }").is(401);

    assert_eq!(send(&sender, "d1", leak.clone()), json!({"eventId": "d1", "duplicate": false}));
    assert_eq!(send(&sender, "d1", leak)["duplicate"], true);
    assert_eq!(outcomes(&history(&admin, "leak", 2)), ["succeeded", "succeeded"]);
    assert_eq!(keys.each_ref().map(|key| key.chat("chat").status), [401, 401, 200]);
    assert_eq!(
        admin.items(EVENTS)[0]["body"],
        json!({"type": "leak", "file": "A=[hidden]\nB=[hidden]", "password": "[hidden]"})
    );
    assert_eq!(admin.items("audit?action=rule.fire").len(), 2);
    shell
        .pult(&["rule", "history", "leak", "--unmatched"])
        .prints(r#"event.type is "leak""#)
        .prints("unmatched");
    shell.pult(&["rule", "test", "leak", "--stored", "d1"]).exits(0).prints("POST /keys/one:revoke");
    shell.pult(&["rule", "events", "hook"]).prints("A=[hidden]");
    for file in
        std::fs::read_dir(shell.data()).unwrap().filter_map(|entry| std::fs::read(entry.unwrap().path()).ok())
    {
        let stored = String::from_utf8_lossy(&file);
        assert!(![&keys[0].credential, "hunter-two-2", SECRET].iter().any(|secret| stored.contains(secret)));
    }
}

#[test]
fn event_text_stays_data_and_throttles_and_the_switch_hold_events_back() {
    let server = Server::start();
    let sender = hook(&server);
    let refused = |extra| server.post("rules", rule("bad", extra)).refused_fields();
    assert_eq!(
        refused(json!({"condition": "kind == 1", "forEach": "event.a +"})),
        ["action", "condition", "forEach"]
    );
    for path in
        ["/{{ event.collection }}", "/keys/k:{{ event.verb }}", "/keys", "/rules", "/keys/{{ item }}:revoke"]
    {
        assert_eq!(refused(json!({"action": post(path, json!({}))})), ["action.path"], "{path}");
    }
    let script = post("/jobs", json!({"command": ["sh", "-c", "echo {{ event.text }}"]}));
    assert_eq!(refused(json!({"action": script})), ["action.body.command[2]"]);
    server.create(
        "rules",
        rule("long", json!({"condition": "1+".repeat(499) + "1 ", "enabled": false, "action": add_tier()})),
    );

    server.create("event-sources", json!({"id": "note", "type": "platform"}));
    let action = json!({"method": "PATCH", "path": "/event-sources/{{ event.id }}", "body": {"description": "<{{ event.text }}>"}});
    server.create("rules", rule("note", json!({"condition": "event.id", "action": action})));
    let tricky = r#"", "enabled": false, "x": "{{ 7 * 7 }}"#;
    for id in ["note", "../tiers/t", "note?namespace=other", "absent"] {
        send(&sender, id, json!({"id": id, "text": tricky}));
    }
    send(&sender, "textless", json!({"id": "note"}));
    let firings = history(&server, "note", 5);
    assert_eq!(outcomes(&firings), ["succeeded", "refused", "refused", "refused", "refused"]);
    assert_eq!(firings[3]["reason"], "event-sources/absent does not exist");
    let noted = server.read("event-sources/note");
    assert_eq!((text(&noted["description"]), &noted["enabled"]), (&*format!("<{tricky}>"), &json!(true)));
    assert!(server.read("health").to_string().contains("action.body.description"));

    let throttle = json!({"windowSeconds": 3600, "groupBy": "event.host"});
    server.create(
        "rules",
        rule("tier", json!({"condition": "event.n > 0", "action": add_tier(), "throttle": throttle})),
    );
    for (n, host) in [(1, "a"), (2, "a"), (0, "b"), (3, "b")] {
        send(&sender, &n.to_string(), json!({"n": n, "host": host}));
    }
    history(&server, "tier", 3);
    server.done(server.patch("rules/tier", json!({"enabled": false})));
    send(&sender, "off", json!({"n": 4, "host": "c"}));
    server.done(server.patch("rules/tier", json!({"enabled": true})));
    send(&sender, "on", json!({"n": 5, "host": "c"}));
    assert_eq!(outcomes(&history(&server, "tier", 4)), ["succeeded", "throttled", "succeeded", "succeeded"]);
    assert_eq!(rates(&server), [1, 3, 5]);
    server.done(server.patch("event-sources/hook", json!({"enabled": false})));
    sender.post(EVENTS, json!({})).problem(409, "disabled");
}

fn rates(api: &Api) -> Vec<u64> {
    let tiers = api.items("tiers?limit=1000");
    let mut rates: Vec<_> = tiers.iter().map(|tier| tier["requestsPerMinute"].as_u64().unwrap()).collect();
    rates.sort_unstable();
    rates
}

#[test]
fn each_acknowledged_event_fires_once_through_crashes() {
    let mut server = Server::start();
    let sender = hook(&server);
    server.create("rules", rule("tier", json!({"action": add_tier()})));
    for round in 0..3 {
        let sender = Api::new(&sender.url, SECRET, None);
        // All at once, so that the kill finds events at every stage. The first two are sent again.
        std::thread::scope(|scope| {
            for n in (round * 8u64).saturating_sub(2)..(round + 1) * 8 {
                let sender = &sender;
                scope.spawn(move || send(sender, &n.to_string(), json!({"n": n + 1})));
            }
        });
        server.restart("");
    }
    assert_eq!(outcomes(&history(&server, "tier", 24)), ["succeeded"; 24]);
    assert_eq!(rates(&server), Vec::from_iter(1..=24));
}

#[test]
fn nobody_gains_a_right_through_a_rule_its_source_or_its_secret() {
    let server = Server::start();
    let sender = hook(&server);
    let ada = server.user("ada", &[]);
    let grant = server.grant("human:ada", "admin", "namespace:default");
    ada.post("rules", rule("tier", json!({"action": add_tier()}))).problem(403, "forbidden");
    let private = json!({"webhook": {"url": server.url(), "allowPrivate": true}});
    ada.post("rules", rule("inward", private)).problem(403, "forbidden");

    // The route is the namespace's, and only its handler asks for more.
    let process = post("/processes", json!({"machineId": "{{ event.machine }}", "command": ["true"]}));
    server.create("rules", rule("process", json!({"condition": "event.machine", "action": process})));
    ada.patch("secrets/hook", json!({"value": "known"})).problem(403, "forbidden");
    server.create("rules", rule("tier", json!({"action": add_tier()})));
    ada.create("secrets", json!({"id": "hers", "value": "known"}));
    ada.patch("rules/tier", json!({"condition": "true"})).problem(403, "forbidden");
    ada.patch("secrets/hook", json!({"value": "known"})).problem(403, "forbidden");
    let leaking =
        json!({"enabled": false, "webhook": {"urlSecretId": "hers", "secretId": "hook", "auth": "bearer"}});
    ada.post("rules", rule("leaking", leaking)).problem(403, "forbidden");
    ada.patch("event-sources/hook", json!({"secretId": "hers"})).problem(403, "forbidden");
    ada.done(ada.patch("rules/tier", json!({"enabled": false})));
    ada.patch("rules/tier", json!({"enabled": true})).problem(403, "forbidden");
    ada.create("event-sources", json!({"id": "own", "type": "platform"}));
    assert_eq!(ada.read("event-sources/own")["hearsInstallation"], false);

    ada.create("rules", rule("drop", json!({"action": {"method": "DELETE", "path": "/secrets/hers"}})));
    server.done(server.delete(text(&grant["resourceLink"])));
    send(&sender, "1", json!({"n": 1}));
    let firing = history(&server, "drop", 1).remove(0);
    assert!(text(&firing["reason"]).contains("human:ada, may no longer run it"), "{firing}");
    assert_eq!((server.ids("secrets").len(), rates(&server).len()), (2, 0));
}

#[test]
fn an_outgoing_webhook_is_signed_and_retried_and_a_loop_through_one_is_stopped() {
    let calls = Arc::new(Mutex::new(Vec::<(HeaderMap, String)>::new()));
    let noted = Arc::clone(&calls);
    let receive = move |headers: HeaderMap, body: String| {
        let mut calls = noted.lock().unwrap();
        calls.push((headers, body));
        std::future::ready(if calls.len() == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK })
    };
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(receive)).await });

    let server = Server::start();
    let sender = hook(&server);
    let by_address = json!({"webhook": {"url": format!("http://127.0.0.1:{port}/")}});
    assert_eq!(server.post("rules", rule("bad", by_address)).refused_fields(), ["webhook.url"]);
    server.create("secrets", json!({"id": "url", "value": format!("http://localhost:{port}/room-4711")}));
    server.create(
        "rules",
        rule("guarded", json!({"condition": "event.out", "webhook": {"urlSecretId": "url"}})),
    );
    let webhook = json!({"urlSecretId": "url", "secretId": "hook", "allowPrivate": true, "body": "{{ event.content }}"});
    server.create("rules", rule("out", json!({"condition": "event.out", "webhook": webhook})));
    send(&sender, "1", json!({"out": true, "content": {}}));
    assert!(text(&history(&server, "guarded", 1)[0]["reason"]).contains("private address"));
    let firing = history(&server, "out", 1).remove(0);
    assert_eq!((text(&firing["outcome"]), &firing["attempts"]), ("succeeded", &json!(2)));
    let calls = calls.lock().unwrap().clone();
    let [(first, _), (second, body)] = calls.as_slice() else { panic!("{calls:?}") };
    assert_eq!((&first["idempotency-key"], body.as_str()), (&second["idempotency-key"], "{}"));
    assert_eq!(second["x-hub-signature-256"], SIGNATURE);

    let url = format!("{}{}/{EVENTS}", server.url(), pult_api::API_ROOT);
    for (id, other) in [("ping", "pong"), ("pong", "ping")] {
        let webhook = json!({"url": url, "secretId": "hook", "auth": "bearer", "allowPrivate": true, "body": {"to": other}});
        server.create(
            "rules",
            rule(id, json!({"condition": format!("event.to == '{id}'"), "webhook": webhook})),
        );
    }
    send(&sender, "2", json!({"to": "ping"}));
    assert_eq!(outcomes(&history(&server, "ping", 2)), ["succeeded", "looped"]);
    assert_eq!(outcomes(&history(&server, "pong", 1)), ["succeeded"]);
    assert!(!server.traces().contains("room-4711"));
    assert!(!server.read("audit?limit=1000").to_string().contains(&url));
}

#[test]
fn pult_tells_of_a_spent_budget_a_degraded_agent_an_ended_job_and_a_lost_machine() {
    let fleet = Fleet::start();
    fleet.set_up_models();
    fleet.create("event-sources", json!({"id": "hook", "type": "platform", "lostAfterSeconds": 1}));
    let mut node = fleet.node("gpu", json!({"labels": {"rack": "7"}}));
    let job =
        json!({"machineIds": ["gpu"], "command": ["sh", "-c", "exit $CODE"], "environment": {"CODE": "3"}});
    let again = json!({"condition": "event.type == 'job.ended' and event.outcome == 'failed'", "action": post("/jobs", job.clone())});
    let mut again = rule("again", again);
    again["action"]["body"]["environment"]["CODE"] = "{{ event.outcome | length | string }}".into();
    fleet.create("rules", again);
    fleet.post("jobs", job).is(202);

    fleet.set_up_agent(&["1.0.0"]);
    fleet.done(fleet.publish("1.0.0"));
    fleet.done(fleet.patch("models/n", json!({"desiredState": "disabled"})));
    fleet.done(fleet.patch("tiers/t", json!({"budget": {"amount": "0.000000001", "period": "total"}})));
    let revoke = json!({"condition": "event.type == 'budget.spent'", "action": post("/keys/{{ event.id }}:revoke", json!({}))});
    fleet.create("rules", rule("spent", revoke));
    fleet.key("k", json!({})).chat("chat").is(200);
    fleet.done(fleet.patch("models/m", json!({"desiredState": "disabled"})));
    assert_eq!(outcomes(&history(&fleet, "again", 2)), ["failed", "looped"]);
    let codes = fleet.items("jobs").into_iter().map(|job| job["state"]["results"][0]["exitCode"].as_u64());
    assert_eq!(codes.collect::<BTreeSet<_>>(), [Some(3), Some(6)].into());
    node.kill();

    assert_eq!(history(&fleet, "spent", 1)[0]["action"], "POST /keys/k:revoke");
    let expected =
        BTreeSet::from(["agent.degraded", "budget.spent", "job.ended", "machine.lost"].map(String::from));
    let bodies = || fleet.items(EVENTS).into_iter().map(|mut event| event["body"].take());
    wait_until("all four events", || {
        bodies().map(|body| text(&body["type"]).to_owned()).collect::<BTreeSet<_>>() == expected
    });
    let lost = bodies().find(|body| body["type"] == "machine.lost").unwrap();
    assert_eq!(
        (text(&lost["resource"]), &lost["labels"], bodies().count()),
        ("machines/gpu", &json!({"rack": "7"}), 5)
    );
}

#[test]
fn a_rule_does_not_fire_on_what_happens_within_a_run_that_it_started() {
    let fleet = Fleet::start();
    let _node = fleet.node("gpu", json!({}));
    fleet.create("pipelines", json!({"id": "p"}));
    fleet.create("event-sources", json!({"id": "hook", "type": "platform"}));
    let start = post(
        "/runs",
        json!({"id": "r", "pipelineId": "p", "mode": "inplace", "input": {"job": "{{ event.id }}"}}),
    );
    fleet.create("rules", rule("start", json!({"condition": "event.type == 'job.ended'", "action": start})));
    fleet.create("jobs", json!({"id": "first", "machineIds": ["gpu"], "command": ["true"]}));
    wait_until("the run", || fleet.get("runs/r").body["input"] == json!({"job": "first"}));
    fleet.create("jobs", json!({"parent": "runs/r", "machineIds": ["gpu"], "command": ["true"]}));
    wait_until("the loop to be seen", || outcomes(&fleet.items("rules/start/history")).contains(&"looped"));
}
