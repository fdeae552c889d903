//! The audit log: what it holds, who sees it, and what happens when its file is tampered with.

use std::fs;

use serde_json::{Value, json};

use crate::cli::shell::Run;
use crate::harness::{Server, text, wait_until};

fn verify(server: &Server) -> Run {
    server.run(&["audit", "verify"])
}

fn add_tier(server: &Server, id: &str) {
    server.create("tiers", json!({"id": id, "requestsPerMinute": 1, "tokensPerMinute": 1}));
}

/// Each refusal as `actor action resource status`, oldest first.
fn refusals(entries: &[Value]) -> Vec<String> {
    let describe = |entry: &Value| {
        let resource = text(&entry["resourceLink"]).trim_start_matches(pult_api::API_ROOT);
        format!(
            "{} {} {resource} {}",
            text(&entry["actor"]),
            text(&entry["action"]),
            entry["refusal"]["status"]
        )
    };
    entries.iter().rev().map(describe).collect()
}

fn token(role: &str, name: &str, namespace: Option<&str>) -> Value {
    json!({"role": role, "subject": {"type": "human", "id": name}, "namespace": namespace})
}

#[test]
fn it_says_who_changed_what_and_is_filtered() {
    let server = Server::start();
    server.set_up_models();
    let ada = server.issue("tokens", token("admin", "ada", None));
    ada.done(ada.patch("models/m", json!({"price": {"input": 5}})));
    ada.post("tiers", json!({})).is(400);
    let [refused, changed] = <[Value; 2]>::try_from(server.items("audit?actor=human:ada")).unwrap();
    assert_eq!(changed["changes"].as_array().unwrap().len(), 1, "{changed}");
    assert_eq!(
        (&changed["changes"][0]["field"], &changed["outcome"]),
        (&json!("price.input"), &json!("accepted"))
    );
    assert_eq!(refused["refusal"], json!({"route": "POST /tiers", "status": 400, "code": "invalid_request"}));
    for (query, expected) in [
        ("outcome=refused".to_owned(), &refused),
        ("action=model.update".into(), &changed),
        ("resource=models/m&actor=human:ada&outcome=accepted".into(), &changed),
        (format!("actor=human:ada&to={}", text(&refused["at"])), &changed),
        (format!("actor=human:ada&from={}", text(&refused["at"])), &refused),
    ] {
        assert_eq!(server.items(&format!("audit?{query}")), std::slice::from_ref(expected), "{query}");
    }
    for query in ["outcome=odd", "from=soon", "format=xml", "from=2031-01-01&to=2030-01-01"] {
        assert_eq!(
            server.get(&format!("audit?{query}")).refused_fields(),
            [query.split('=').next().unwrap()]
        );
    }
    let (mut paged, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(next) = cursor {
        let page = server.read(&format!("audit?limit=2&cursor={next}"));
        paged.extend(page["items"].as_array().unwrap().clone());
        cursor = page["nextCursor"].as_str().map(String::from);
    }
    assert_eq!(paged, server.items("audit"));
    server
        .run(&["audit", "--actor", "human:ada"])
        .exits(0)
        .prints("price.input: 0.1 -> 5")
        .prints("refused: 400");
}

#[test]
fn a_refusal_is_there_with_its_answer_and_holds_nothing_that_the_caller_wrote() {
    const SECRET: &str = "sk-0123456789abcdef";
    let server = Server::start();
    server.set_up_models();
    server.key("k", json!({}));
    server.create("namespaces", json!({"id": "lab"}));
    let eve = server.issue("tokens", token("admin", "eve", Some("lab")));
    eve.post(&format!("keys/{SECRET}:revoke"), json!({})).is(404);
    eve.post("keys", json!({"id": SECRET, SECRET: SECRET})).is(400);
    eve.post("keys/k:revoke?namespace=default", json!({})).is(404);
    eve.get(&format!("keys?namespace={SECRET}")).is(404);
    eve.get("providers/p").is(404);
    eve.post("tiers", json!({})).is(403);
    server.with(SECRET).get(&format!("keys/{SECRET}")).is(401);
    // Neither of these is for want of a right.
    eve.get("keys/absent").is(404);
    eve.get("keys?limit=0").is(400);

    let expected = [
        "human:eve key.revoke /keys?namespace=lab 404",
        "human:eve key.create /keys?namespace=lab 400",
        "human:eve key.revoke /keys/k 404",
        "human:eve key.read /keys 404",
        "human:eve provider.read /providers/p 404",
        "human:eve tier.create /tiers 403",
        "anonymous key.read /keys 401",
    ];
    assert_eq!(refusals(&server.items("audit?outcome=refused")), expected);
    assert_eq!(refusals(&eve.items("audit?outcome=refused")), expected[..2]);
    assert!(server.items("audit?outcome=refused&namespace=default").is_empty());
    assert!(!server.traces().contains(SECRET));
    assert!(matches!(eve.get("audit:verify").status, 403 | 404));
}

#[test]
fn a_flood_of_refusals_is_counted_and_silences_nobody_else() {
    let mut server = Server::start();
    let eve = server.issue("tokens", token("user", "eve", None));
    for (api, status) in [(&eve, 403), (&server.with("cpt_wrong"), 401)] {
        for _ in 0..400 {
            api.post("tiers", json!({})).is(status);
        }
    }
    server.post("tiers", json!({})).is(400);
    assert_eq!(server.items("audit?limit=1")[0]["refusal"]["status"], 400);
    server.process.terminate();
    server.restart("");
    for (actor, most) in [("human:eve", 350), ("anonymous", 20)] {
        let entries = server.items(&format!("audit?actor={actor}&limit=1000"));
        let total: u64 = entries.iter().map(|entry| entry["input"]["count"].as_u64().unwrap_or(1)).sum();
        assert!(total == 400 && entries.len() < most, "{actor}: {total} in {} entries", entries.len());
    }
    verify(&server).ok();
}

#[test]
fn each_way_of_tampering_is_found_at_its_entry() {
    let server = Server::start();
    server.set_up_models();
    let head = verify(&server).says("intact").ok();
    let last: i64 = head.split_once(':').unwrap().0.parse().unwrap();
    server.sql("CREATE TABLE true_audit AS SELECT * FROM audit; CREATE TABLE true_settings AS SELECT * FROM settings",
    );
    let forge = |sequence| {
        format!(
            "INSERT INTO audit SELECT {sequence}, at, namespace, document, actor, action, resource, outcome, hash FROM audit WHERE sequence = 2"
        )
    };
    let shortened = |text| format!("replace({text}, '\"sequence\":{last}', '\"sequence\":1')");
    let shortened_head = match pult_store::testing::TestDatabase::is_postgres() {
        true => format!("convert_to({}, 'UTF8')", shortened("convert_from(value, 'UTF8')")),
        false => format!("CAST({} AS BLOB)", shortened("CAST(value AS TEXT)")),
    };
    let edits = [
        "at = at + 1",
        "namespace = 'x'",
        "actor = 'x'",
        "action = 'x'",
        "resource = 'x'",
        "outcome = 'refused'",
        "document = '{}'",
        "hash = ''",
    ];
    let edits = edits.map(|edit| {
        (format!("UPDATE audit SET {edit} WHERE sequence = 2"), "entry 2 was altered".to_owned())
    });
    for (statement, fault) in edits.into_iter().chain([
        ("DELETE FROM audit WHERE sequence = 1".into(), "entry 1 is missing".into()),
        ("DELETE FROM audit WHERE sequence IN (2, 3)".into(), "entries 2 to 3 are missing".into()),
        (format!("DELETE FROM audit WHERE sequence = {last}"), format!("entry {last} is missing")),
        ("DELETE FROM audit".into(), format!("entries 1 to {last} are missing")),
        (forge(0), "entry 0 was altered or forged".into()),
        (forge(last + 1), format!("entry {} was altered or forged", last + 1)),
        ("DELETE FROM settings WHERE name = 'audit_head'".into(), "the head record is missing".into()),
        (
            format!("UPDATE settings SET value = {shortened_head} WHERE name = 'audit_head'"),
            "the head record is missing or forged".into(),
        ),
    ]) {
        server.sql(&statement);
        verify(&server).exits(1).says(&format!("does not verify: {fault}"));
        server.sql("DELETE FROM audit; INSERT INTO audit SELECT * FROM true_audit; DELETE FROM settings; INSERT INTO settings SELECT * FROM true_settings");
    }
    assert_eq!(verify(&server).ok(), head);
}

#[test]
fn neither_a_restart_nor_a_command_blesses_a_damaged_log() {
    let mut server = Server::start();
    add_tier(&server, "a");
    server.sql("UPDATE audit SET hash = ''; DELETE FROM settings WHERE name = 'audit_head'");
    server.restart("");
    add_tier(&server, "b");
    verify(&server).exits(1).says("the head record was missing or forged");
}

#[test]
fn an_anchor_catches_a_rollback_of_the_whole_file() {
    let mut server = Server::on_sqlite();
    add_tier(&server, "a");
    let early = verify(&server).ok();
    let (file, copy) = (server.data().join("pult.db"), server.data().join("copy.db"));
    server.sql(&format!("VACUUM INTO '{}'", copy.display()));
    add_tier(&server, "b");
    let late = verify(&server).ok();
    let against = |server: &Server, head: &str| server.run(&["audit", "verify", "--head", head.trim()]);
    against(&server, &early).ok();
    server.process.kill();
    for suffix in ["-wal", "-shm"] {
        fs::remove_file(format!("{}{suffix}", file.display())).unwrap();
    }
    fs::rename(copy, file).unwrap();
    server.restart("");
    against(&server, &early).ok();
    against(&server, &late).exits(1).says("ends before the anchor");
    add_tier(&server, "c");
    against(&server, &late).exits(1).says("is not the anchor's");
    against(&server, "12").exits(2);
}

#[test]
fn a_long_log_of_the_schema_before_is_chained_once_filtered_and_exported() {
    let mut server = Server::on_sqlite();
    let head = verify(&server).ok();
    server.process.kill();
    let document = json!({
        "sequence": 0, "at": "2026-01-01T00:00:00Z", "actor": "=human:ada", "tokenId": "t", "action": "key.update",
        "resourceLink": "/control-plane/api/v1/keys/k?namespace=lab", "operationId": "op-1", "input": null,
        "before": {"tierId": "a"}, "after": {"tierId": "b"},
    });
    let first = include_str!("../../../pult-store/migrations/sqlite/0001_core.sql");
    let table =
        &first[first.find("CREATE TABLE audit").unwrap()..first.find("CREATE TABLE snapshot_head").unwrap()];
    let migration = include_str!("../../../pult-store/migrations/sqlite/0003_audit.sql");
    server.sql(&format!(
            "DROP TABLE audit; DELETE FROM settings WHERE name = 'audit_head'; {table}
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10500)
             INSERT INTO audit (at, namespace, document) SELECT i / 7, 'lab', '{document}' FROM n; {migration}"
        ),
    );
    server.restart("");
    let chained =
        verify(&server).says("10500 entries were chained only at").says("10500 entries are intact").ok();
    server.run(&["audit", "verify", "--head", head.trim()]).exits(1).says("chained anew");
    let entry = server.items("audit?resource=keys/k&action=key.update&outcome=accepted&limit=1").remove(0);
    assert_eq!(entry["changes"], json!([{"field": "tierId", "from": "a", "to": "b"}]));

    let export = server.run(&["audit", "-o", "csv"]).ok();
    let rows: Vec<_> = export.lines().skip(1).collect();
    assert!(
        export.starts_with("sequence,at,namespace,actor,") && rows[0].contains(",'=human:ada,"),
        "{}",
        rows[0]
    );
    assert!(
        rows.iter().map(|row| row.split(',').next().unwrap().parse::<i32>().unwrap()).eq((1..=10_500).rev())
    );
    assert_eq!(server.run(&["audit", "-o", "csv", "--limit", "600"]).ok().lines().count(), 601);

    server.sql("UPDATE audit SET actor = 'human:bob' WHERE sequence = 10400");
    server.restart("");
    server.run(&["audit", "verify", "--head", chained.trim()]).exits(1).says("entry 10400 was altered");
}

#[test]
fn retention_leaves_a_log_that_verifies() {
    let mut server = Server::start();
    server.set_up_models();
    let head = verify(&server).ok();
    server.add_arguments(&["--audit-retention", "1s"]);
    wait_until("the entries to go", || {
        server.restart("");
        server.items("audit").is_empty()
    });
    add_tier(&server, "later");
    server.run(&["audit", "verify", "--head", head.trim()]).exits(0).says("retention has removed");
    server.sql("DELETE FROM audit");
    verify(&server).exits(1).says("is missing");
}
