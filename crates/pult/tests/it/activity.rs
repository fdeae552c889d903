//! Single requests: what is recorded, finding it, and exporting it.

use pult_api::activity::{Call, CallType, Caller, Chunk, Entry, Outcome, RequestId, Summary};
use pult_api::time::Time;
use serde_json::{Value, json};

use crate::harness::{Answer, Api, Server, Upstream, text, wait_for, wait_until};
use crate::usage::columns;

fn id_of(answer: &Answer) -> String {
    answer.headers["x-request-id"].to_str().unwrap().into()
}

fn recorded(server: &Api, answer: &Answer) -> Value {
    wait_for("the request to show", || server.items(&format!("activity?requestId={}", id_of(answer))).pop())
}

#[test]
fn each_way_for_a_call_to_end_shows_under_its_request_id_and_without_content() {
    let (server, upstream) = (Server::start(), Upstream::start());
    server.set_up_models();
    server.point_at(&upstream);
    upstream.finish_streams();
    server.create("routes", json!({"id": "r", "gatewayName": "any", "targets": [{"modelId": "m"}]}));
    server.create("tiers", json!({"id": "one", "requestsPerMinute": 1, "tokensPerMinute": 100_000}));
    let (key, tight) =
        (server.key("k", json!({"modelIds": ["m", "r"]})), server.key("tight", json!({"tierId": "one"})));
    let post = |body: Value| Answer::of(key.request("POST", "/v1/chat/completions").json(&body));
    tight.chat("chat").is(200);
    server.with("cpk_unknown").chat("chat").is(401);
    let mut answers = vec![
        key.chat("any"),
        post(json!({"model": "chat", "stream": true, "messages": []})),
        key.chat("other"),
        key.chat("private words"),
        post(json!([])),
        tight.chat("chat"),
    ];
    upstream.set_failing(true);
    answers.push(key.chat("chat"));

    let items: Vec<_> = answers.iter().map(|answer| recorded(&server, answer)).collect();
    for (item, answer) in items.iter().zip(&answers) {
        let code = answer.body.pointer("/error/code").unwrap_or(&Value::Null);
        assert_eq!(
            (&item["status"], &item["errorCode"], text(&item["owner"])),
            (&json!(answer.status), code, "service:search")
        );
    }
    assert!(items[0]["firstByteMs"].is_null() && items[1]["firstByteMs"].is_u64());
    assert_eq!(
        columns(items, &["/key", "/model", "/route", "/outcome", "/inputTokens", "/cost"]),
        json!([
            ["k", "m", "r", "served", 10, 0.000_002],
            ["k", "m", null, "served", 10, 0.000_002],
            ["k", "n", null, "refused", 0, 0],
            ["k", null, null, "refused", 0, 0],
            ["k", null, null, "refused", 0, 0],
            ["tight", "m", null, "refused", 0, 0],
            ["k", "m", null, "failed", 0, 0],
        ])
    );
    for (filter, count) in [
        ("", 8),
        ("key=tight", 2),
        ("model=r", 1),
        ("outcome=refused,failed&key=k", 4),
        ("status=429", 1),
        ("type=agent", 0),
        ("owner=service:search", 8),
        ("owner=human:ada", 0),
        ("to=2020-01-01", 0),
    ] {
        assert_eq!(server.items(&format!("activity?{filter}")).len(), count, "{filter}");
    }
    assert_eq!(server.items("usage")[0]["requests"], 5, "a bad body or model is no usage");
    assert!(!["private words", "hello there"].iter().any(|it| server.traces().contains(it)));
    assert_eq!(server.get("activity?outcome=lost").refused_fields(), ["outcome"]);

    server.done(server.delete("keys/tight"));
    server.key("tight", json!({"owner": {"type": "human", "id": "ada"}}));
    assert_eq!(
        recorded(&server, &answers[5])["owner"],
        "service:search",
        "an id's next holder inherits nothing"
    );
    server.create("namespaces", json!({"id": "team"}));
    assert!(
        server.issue("tokens", json!({"role": "admin", "namespace": "team"})).items("activity").is_empty()
    );
}

#[test]
fn an_agents_calls_count_for_the_person_whose_token_made_them() {
    let server = Server::start();
    server.set_up_models();
    server.set_up_agent(&["1.0.0"]);
    server.done(server.publish("1.0.0"));
    server.grant("human:ada", "invoker", "agent:a");
    let (ada, bob) = (server.user("ada", &[]), server.user("bob", &[]));
    let items = [ada.ask_agent(), bob.ask_agent()].map(|answer| recorded(&server, &answer));
    assert_eq!(
        columns(items.into(), &["/type", "/owner", "/agent", "/operation", "/outcome", "/status"]),
        json!([
            ["agent", "human:ada", "a", "SendMessage", "served", 200],
            ["agent", "human:bob", "a", "", "refused", 404]
        ])
    );
    let own_call = wait_for("the agent's own call", || server.items("activity?agent=a&type=llm").pop());
    assert_eq!([&own_call["owner"], &own_call["agent"]], ["agent:a", "a"]);
    assert_eq!(
        [server.items("activity?owner=human:ada").len(), server.items("activity?agent=b").len()],
        [1, 0]
    );
    assert_eq!(columns(ada.items("me/usage?groupBy=agent"), &["/agent", "/requests"]), json!([["a", 1]]));
}

fn chunk(key: &str, arrivals: impl Iterator<Item = i64>) -> (Chunk, Vec<RequestId>) {
    let call = Call {
        call_type: CallType::Llm,
        target: "m",
        route: "",
        operation: "/rerank",
        outcome: Outcome::Served,
        status: Some(200),
        error_code: "",
    };
    let entry = |arrival| Entry {
        id: RequestId::next_at(Time::from_millis(arrival)),
        caller: 0,
        call: 0,
        duration_ms: 1,
        first_byte_ms: None,
        input_tokens: 1,
        cached_input_tokens: 0,
        output_tokens: 0,
        reasoning_tokens: 0,
        cost_trillionths: 0,
        estimated: false,
    };
    let entries: Vec<_> = arrivals.map(entry).collect();
    let summary = Summary { callers: vec![Caller { key, owner: None }], calls: vec![call] };
    (Chunk::new("default", &summary, &entries), entries.iter().map(|entry| entry.id).collect())
}

/// Twice, as after a lost answer.
fn deliver(server: &Server, chunks: &[Chunk]) {
    let replica = server.issue("tokens", json!({"role": "replica"}));
    for _ in 0..2 {
        replica
            .post("replication/usage", json!({"queue": "q", "number": 1, "rows": [], "activity": chunks}))
            .is(204);
    }
}

fn pages(server: &Server, query: &str) -> Vec<Vec<String>> {
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = server.read(&format!("activity?{query}&cursor={after}"));
        pages.push(
            page["items"].as_array().unwrap().iter().map(|item| text(&item["requestId"]).into()).collect(),
        );
        cursor = page["nextCursor"].as_str().map(Into::into);
    }
    pages
}

#[test]
fn pages_and_exports_give_each_request_of_overlapping_chunks_once_and_in_order() {
    let server = Server::start();
    let start = Time::now().start_of_minute().millis() - 180_000;
    let shapes = [
        (0, 300, 7),
        (100, 900, 1),
        (50, 20, 1000),
        (50, 30, 0),
        (2, 5, 9),
        (60_000, 1000, 3),
        (120_000, 1, 0),
    ];
    let (chunks, ids): (Vec<_>, Vec<_>) = (shapes.into_iter())
        .map(|(first, count, step)| chunk("-k", (0..count).map(|n| start + first + n * step)))
        .unzip();
    deliver(&server, &chunks);
    let mut ids = ids.concat();
    ids.sort_by(|a, b| b.cmp(a));
    let names = |ids: &[RequestId]| ids.iter().map(ToString::to_string).collect::<Vec<_>>();
    for limit in [1000, 77] {
        assert_eq!(pages(&server, &format!("limit={limit}")).concat(), names(&ids));
    }
    let csv = server.read("activity?format=csv");
    let exported: Vec<_> = text(&csv).lines().skip(1).map(|line| line.split(',').nth(1).unwrap()).collect();
    assert_eq!(exported, names(&ids));
    assert!(text(&csv).starts_with("at,requestId,") && text(&csv).contains(",llm,'-k,"));
    assert_eq!(
        String::from_utf8(server.cli(&["activity", "-o", "csv"]).output().unwrap().stdout).unwrap(),
        text(&csv)
    );

    let [from, to] = [50, 149].map(|offset| Time::from_millis(start + offset));
    ids.retain(|id| (from..to).contains(&id.arrival()));
    assert_eq!(pages(&server, &format!("limit=7&from={from}&to={to}")).concat(), names(&ids));
}

#[test]
fn a_long_search_goes_on_over_pages_and_old_requests_are_pruned() {
    let mut server = Server::start();
    let now = Time::now().start_of_minute().millis();
    let key = |minute| if minute == 4500 { "rare" } else { "usual" };
    let chunks: Vec<_> =
        (0..=4500).map(|minute| chunk(key(minute), [now - minute * 60_000].into_iter()).0).collect();
    deliver(&server, &chunks);
    assert_eq!(pages(&server, "key=rare").iter().map(Vec::len).collect::<Vec<_>>(), [0, 1]);

    server.add_arguments(&["--activity-retention", "1d"]);
    server.restart("");
    let yesterday = Time::from_millis(now - 1440 * 60_000);
    wait_until("the old requests to go", || {
        server.items(&format!("activity?to={yesterday}&limit=1")).is_empty()
    });
    assert!(pages(&server, "limit=1000").concat().len() > 1430);
}

#[test]
fn a_person_finds_a_request_of_their_own_and_nobody_elses() {
    let server = Server::start();
    server.set_up_models();
    let (ada, bob) = (server.user("ada", &[]), server.user("bob", &[]));
    server.key("k", json!({"owner": {"type": "human", "id": "ada"}})).chat("chat").is(200);
    let recorded = crate::harness::wait_for("the record", || server.items("activity").pop());
    let own = format!("me/activity?requestId={}", text(&recorded["requestId"]));
    assert_eq!(ada.items(&own), [recorded]);
    assert!(bob.items(&own).is_empty());
    assert_eq!(ada.get("me/activity").refused_fields(), ["requestId"]);
}
