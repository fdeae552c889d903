use std::io::{BufRead as _, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::keys::CREATE;
use super::shell::{PLATFORM, Platform};
use crate::harness::{Answer, Server, wait_until};

fn tier(id: &str, name: &str) -> Value {
    json!({"kind": "Tier", "id": id, "displayName": name, "requestsPerMinute": 1, "tokensPerMinute": 1})
}

#[test]
fn a_table_is_found_by_any_name_of_its_kind_and_by_labels() {
    let it = Platform::example();
    for name in ["models", "model", "Model"] {
        let table = it.pult(&["get", name, "-l", "team=platform"]).ok();
        let rows: Vec<Vec<_>> = table.lines().map(|row| row.split_whitespace().collect()).collect();
        assert_eq!((rows.len(), rows[0][0], rows[1][0]), (2, "ID", "chat"), "{table}");
        assert!(rows[1].contains(&"enabled"), "{table}");
    }
    assert_eq!(it.pult(&["get", "models", "-l", "team=other"]).says("No models").ok(), "");
    assert!(it.pult(&["get", "models", "--search", "CH"]).ok().contains("chat"));
    assert_eq!(it.pult(&["get", "models", "--search", "hat"]).says("No models").ok(), "");
    it.pult(&["get", "modles"]).exits(1).says("tiers").says("models");
    it.pult(&["get", "models", "a/b?c"]).exits(1).says("there is no models/a/b?c");
    it.pult(&["get", "models", ".."]).exits(2);
}

#[test]
fn health_lists_what_has_failed() {
    let failure = "key.create/confirming_secret/before=hang";
    let it = Platform::around(Server::with_settings(&["--verification-timeout", "300ms"], failure));
    it.pult(&["apply", "-f", PLATFORM]).ok();
    assert_eq!(it.pult(&["get", "health"]).says("nothing is degraded").ok(), "");
    it.pult(&[&CREATE[..], &["--id", "k"]].concat()).exits(1);
    wait_until("it is listed", || it.pult(&["get", "health"]).ok().contains("keys/k"));
    assert_eq!(it.json(&["get", "health"])["concerns"][0]["name"], "k");
}

#[test]
fn a_status_is_the_kinds_own_word_where_it_has_one() {
    let it = Platform::empty();
    it.pult_reading(&["apply", "-f", "-"], "[{kind: Machine, id: m}, {kind: Agent, id: a}]").ok();
    for (command, status) in [
        (&["get", "machines"][..], "waiting"),
        (&["tree", "machines", "m"], "waiting"),
        (&["get", "agents"], "unpublished"),
    ] {
        let shown = it.pult(command).ok();
        assert!(shown.contains(status) && !shown.contains("creating") && !shown.contains("ready"), "{shown}");
    }
}

#[test]
fn the_deepest_document_that_is_allowed_can_be_read_back() {
    let server = Server::with_settings(&["--max-json-depth", "512"], "");
    let values = format!("{}1{}", r#"{"a":"#.repeat(511), "}".repeat(511));
    let body = format!(r#"{{"id": "deep", "chart": "oci://charts.example/c", "customvalues": {values}}}"#);
    Answer::of(server.command("POST", "service-configs").body(body)).is(202);
    let it = Platform::around(server);
    it.pult(&["get", "service-configs", "--search", "deep"]).exits(0).prints("deep");
    it.pult(&["audit"]).exits(0).prints("service-configs/deep");
    it.pult(&["delete", "service-configs", "deep"]).ok();
}

#[test]
fn operations_and_the_audit_log_show_what_was_done() {
    let it = Platform::example();
    it.pult(&["delete", "provider", "local"]).exits(1).says("chat");
    it.pult_reading(&["apply", "-f", "-"], &tier("spare", "").to_string()).ok();
    let operation = it.pult(&["delete", "tier", "spare", "--no-wait"]).ok();
    it.pult(&["get", "operations", operation.trim(), "--watch"]).exits(0).says("succeeded");
    it.pult(&["get", "tier", "spare"]).exits(1);
    for log in ["operations", "audit"] {
        it.pult(&["get", log, "--limit", "1"])
            .exits(0)
            .prints(operation.trim())
            .prints("tiers/spare")
            .says("--limit");
    }
    it.pult(&["operation", "cancel", operation.trim()]).exits(1);
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let it = Platform::empty();
    let mut document = tier("t", "a\u{202e}b");
    it.pult_reading(&["apply", "-f", "-"], &document.to_string()).ok();
    it.pult(&["get", "tiers", "t"]).prints(r"a\u{202e}b");
    document["\x1b[2J"] = 1.into();
    it.pult_reading(&["apply", "-f", "-"], &document.to_string()).exits(1).says(r"\u{1b}[2J");
}

#[test]
fn a_watch_prints_changes_until_its_reader_leaves() {
    let it = Platform::example();
    let mut command = it.command(&["get", "tiers", "-w", "-o", "json"]);
    let mut watch = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut events = BufReader::new(watch.stdout.take().unwrap()).lines().map(|line| {
        let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
        format!("{} {}", event["type"].as_str().unwrap(), event["resource"]["id"].as_str().unwrap())
    });
    assert_eq!(events.next().unwrap(), "added standard");
    it.pult_reading(&["apply", "-f", "-"], &tier("second", "").to_string()).ok();
    assert_eq!(events.next().unwrap(), "added second");

    drop(events);
    it.pult(&["delete", "tier", "second"]).ok();
    let ended = watch.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr.as_slice()), (Some(0), &b""[..]));
}
