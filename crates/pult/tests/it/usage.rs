//! Usage reports, their rollups, and retention.

use pult_api::time::Time;
use serde_json::{Value, json};

use crate::harness::{Api, Server, text, wait_until};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;

/// As a replica of the first release does, which knows neither durations nor activity.
fn deliver(server: &Server, rows: impl IntoIterator<Item = (i64, &'static str, u64)>) {
    let row = |(at, caller, requests)| {
        let counts = json!({"requests": requests, "cost": "0.1000009"});
        json!({"at": Time::from_millis(at), "caller": caller, "model": "m", "counts": counts})
    };
    let rows: Vec<_> = rows.into_iter().map(row).collect();
    let batch = json!({"queue": pult_api::secret::random_id("q"), "number": 1, "rows": rows});
    server.issue("tokens", json!({"role": "replica"})).post("replication/usage", batch).is(204);
}

pub fn columns(items: Vec<Value>, pointers: &[&str]) -> Value {
    let row = |item: &Value| {
        pointers.iter().map(|it| item.pointer(it).cloned().unwrap_or_default()).collect::<Value>()
    };
    items.iter().map(row).collect()
}

fn between(from: i64, to: i64) -> String {
    format!("usage?from={}&to={}", Time::from_millis(from), Time::from_millis(to))
}

#[test]
fn every_range_adds_up_to_its_minutes_whatever_the_groups() {
    let server = Server::with_settings(&["--usage-retention", "never"], "");
    let start = "2020-01-30T00:00:00Z".parse::<Time>().unwrap().millis();
    let offsets = [0, MINUTE - 1, 59 * MINUTE, HOUR, 7 * HOUR + 5 * MINUTE, DAY - 1];
    let times: Vec<_> = (0..4).flat_map(|day| offsets.map(|offset| start + day * DAY + offset)).collect();
    // Each row is one bit of the sum, so a sum names its rows.
    deliver(&server, times.iter().zip(0..).map(|(&at, bit)| (at, "default/k", 1 << bit)));
    let edges = [0, 1, MINUTE, HOUR, 7 * HOUR + 6 * MINUTE, DAY, 2 * DAY - 2, 3 * DAY + HOUR + 1, 4 * DAY]
        .map(|it| start + it);
    for (from, to) in edges.iter().flat_map(|&from| edges.map(|to| (from, to))).filter(|(from, to)| from < to)
    {
        let overlaps = |at: i64| at - at % MINUTE < to && at - at % MINUTE + MINUTE > from;
        let expected: u64 =
            times.iter().zip(0..).filter(|(at, _)| overlaps(**at)).map(|(_, bit)| 1 << bit).sum();
        for query in ["", "groupBy=key,day", "groupBy=hour,model", "key=k&groupBy=label:team,month"] {
            let items = server.items(&format!("{}&{query}", between(from, to)));
            let sum: u64 = items.iter().map(|item| item["requests"].as_u64().unwrap()).sum();
            assert_eq!(sum, expected, "{} {query}", between(from, to));
        }
    }
    let months = server.items(&format!("{}&groupBy=month", between(start, start + 4 * DAY)));
    assert_eq!(
        columns(months, &["/month", "/cost"]),
        json!([["2020-01", 1.200_010_8], ["2020-02", 1.200_010_8]])
    );
    let hours = server.items(&format!("{}&groupBy=hour", between(start, start + 2 * HOUR)));
    assert_eq!(
        columns(hours, &["/hour", "/requests"]),
        json!([["2020-01-30T00:00:00Z", 7], ["2020-01-30T01:00:00Z", 8]])
    );
}

#[test]
fn usage_is_split_by_label_namespace_and_caller() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    let of_ada = json!({"owner": {"type": "human", "id": "ada"}, "labels": {"team": "=поиск", "teams": "x"}});
    server.key("a", of_ada.clone()).chat("chat").is(200);
    server.key("b", json!({})).chat("chat").is(200);
    server.issue("keys?namespace=team", Api::key_body("c", of_ada)).chat("chat").is(200);
    wait_until("the usage to arrive", || server.items("usage?allNamespaces=true")[0]["requests"] == 3);

    let by_team = server.items("usage?allNamespaces=true&groupBy=namespace,label:team");
    assert_eq!(
        columns(by_team, &["/namespace", "/labels/team", "/latency/requests"]),
        json!([["default", "", 1], ["default", "=поиск", 1], ["team", "=поиск", 1]])
    );
    for (filter, keys) in
        [("labels=teams=x", json!([["a"]])), ("owner=service:search", json!([["b"]])), ("model=n", json!([]))]
    {
        assert_eq!(
            columns(server.items(&format!("usage?groupBy=key&{filter}")), &["/key"]),
            keys,
            "{filter}"
        );
    }
    let csv = server.read("usage?groupBy=label:team&key=a&format=csv");
    assert!(text(&csv).starts_with("label:team,requests,") && text(&csv).contains("\n'=поиск,1,0,"), "{csv}");
    let printed = server.cli(&["usage", "--by", "label:team", "--key", "a", "-o", "csv"]).output().unwrap();
    assert_eq!(String::from_utf8(printed.stdout).unwrap(), text(&csv));
    assert_eq!(server.get("usage?groupBy=label:").refused_fields(), ["groupBy"]);

    let own = |api: &Api, query| columns(api.items(&format!("me/usage?groupBy=key&{query}")), &["/key"]);
    let ada = server.user("ada", &[]);
    assert_eq!(
        [own(&ada, ""), own(&ada, "key=b"), own(&ada, "allNamespaces=true")],
        [json!([["a"]]), json!([]), json!([["a"], ["c"]])]
    );
    let bound = json!({"role": "admin", "namespace": "team", "subject": {"type": "human", "id": "ada"}});
    let bound = server.issue("tokens", bound);
    assert_eq!(own(&bound, "allNamespaces=true"), json!([["c"]]));
    bound.get("usage?allNamespaces=true").is(403);
}

fn alter_store(server: &mut Server, sql: &'static str) {
    server.process.terminate();
    server.sql(sql);
    server.restart("");
}

#[test]
fn pruning_leaves_rollups_and_what_a_budget_needs() {
    let mut server = Server::start();
    server.set_up_models();
    server.done(server.patch("tiers/t", json!({"budget": {"amount": 100, "period": "total"}})));
    let now = Time::now().millis();
    let old = now - now % HOUR - 100 * DAY;
    deliver(
        &server,
        (0..600).map(|minute| (old + minute * MINUTE, "default/k", 1)).chain([(now, "default/k", 1)]),
    );
    let one_minute = between(old + 599 * MINUTE, old + 600 * MINUTE);
    assert_eq!(server.items(&one_minute)[0]["requests"], 1);

    // Operations are pruned last, so their going shows that a round is over.
    let prune = |server: &mut Server, id: &str| {
        let made = server.create("providers", json!({"id": id, "adapter": "echo"}));
        alter_store(server, "UPDATE operations SET at = 0");
        wait_until("a round of pruning", || server.get(text(&made["operationLink"])).status == 404);
    };
    server.add_arguments(&["--rollup-retention", "10d"]);
    prune(&mut server, "first");
    let widened = server.read(&one_minute);
    assert_eq!(
        (&widened["from"], &widened["items"][0]["requests"]),
        (&json!(Time::from_millis(old + 9 * HOUR)), &json!(60))
    );
    assert_eq!(server.items("usage?from=2000-01-01&key=k")[0]["requests"], 601);

    server.done(server.patch("tiers/t", json!({"budget": null})));
    prune(&mut server, "second");
    for query in ["usage?from=2000-01-01", "usage?from=2000-01-01&groupBy=key,hour"] {
        assert_eq!(columns(server.items(query), &["/requests"]), json!([[1]]));
    }
}

#[test]
fn a_young_operation_and_an_agents_last_job_outlast_pruning() {
    let mut server = Server::start();
    server.set_up_models();
    server.set_up_agent(&["1.0.0"]);
    let job = server.done(server.publish("1.0.0"));
    let [old, young] =
        ["old", "young"].map(|id| server.create("providers", json!({"id": id, "adapter": "echo"})));
    alter_store(&mut server, "UPDATE operations SET at = 0 WHERE resource <> 'providers//young'");
    let status = |answer: &Value| server.get(text(&answer["operationLink"])).status;
    wait_until("the old operation to go", || status(&old) == 404);
    assert_eq!([status(&job), status(&young)], [200, 200]);
}
