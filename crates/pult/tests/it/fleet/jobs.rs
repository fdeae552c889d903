//! Jobs on real nodes. Playbooks and images are tested in e2e.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::harness::{Fleet, Node};
use crate::harness::{text, wait_for, wait_until};

/// It notes each start and its process id, and runs until it is let go or the test's folder is gone.
const HELD: &str = r#"cd "$PULT_ROOT"; echo $$ >>starts; echo before
    until [ -e go ] || [ ! -e starts ]; do sleep 0.05; done; echo after"#;

fn start(fleet: &Fleet, id: &str, script: &str, extra: Value) -> Value {
    let mut body = json!({"id": id, "selector": {"labels": {}}, "command": ["sh", "-c", script]});
    json_patch::merge(&mut body, &extra);
    fleet.post("jobs", body).is(202)
}

fn statuses(fleet: &Fleet, id: &str) -> Vec<String> {
    let state = &fleet.read(&format!("jobs/{id}"))["state"];
    state["results"].as_array().unwrap().iter().map(|result| text(&result["status"]).into()).collect()
}

#[track_caller]
fn reaches(fleet: &Fleet, id: &str, wanted: &[&str]) {
    wait_until(&format!("{wanted:?}"), || statuses(fleet, id) == wanted);
}

fn lines(page: &Value) -> Vec<String> {
    let line = |item: &Value| format!("{} {}", text(&item["machineId"]), text(&item["line"]));
    page["items"].as_array().unwrap().iter().map(line).collect()
}

fn started(node: &Node) -> String {
    wait_for("the job to start", || node.file("starts")?.strip_suffix('\n').map(String::from))
}

fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn let_go(node: &Node) {
    fs::write(node.path("go"), "").unwrap();
}

#[test]
fn each_machine_has_its_own_result_and_lines() {
    let fleet = Fleet::start();
    let gpu = json!({"labels": {"pool": "gpu"}, "capabilities": [{"name": "cuda"}]});
    let _nodes = [fleet.node("a", gpu.clone()), fleet.node("b", gpu.clone()), fleet.node("other", json!({}))];
    let lacking = fleet.node("c", json!({"labels": {"pool": "gpu"}}));
    fleet.machine("d", gpu);
    let script = r#"touch "$PULT_ROOT/ran"; echo "$PULT_JOB $WORD$PULT_TOKEN"; printf oops >&2; [ $PULT_MACHINE = a ] || exit 3"#;
    let extra = json!({
        "selector": {"labels": {"pool": "gpu"}},
        "needs": [{"name": "cuda"}],
        "environment": {"WORD": "$(привет)"},
        "connectTimeoutSeconds": 1,
    });
    let operation = fleet.outcome(&start(&fleet, "j", script, extra));
    assert_eq!(operation["state"], "failed");
    assert!(text(&operation["error"]["message"]).contains("b exited with 3"), "{operation}");
    assert_eq!(statuses(&fleet, "j"), ["succeeded", "failed", "refused", "unreachable"]);
    assert_eq!(fleet.read("jobs/j")["state"]["results"][1]["exitCode"], 3);
    assert_eq!(lacking.file("ran"), None);

    let page = fleet.read("jobs/j/logs");
    assert_eq!(lines(&page), ["a j $(привет)", "a oops", "b j $(привет)", "b oops"]);
    assert_eq!(page["nextCursor"], Value::Null);
    assert_eq!(lines(&fleet.read("jobs/j/logs?machine=b&tail=8")), ["b oops"]);
    assert_eq!(fleet.get("jobs/j/logs?machine=other").refused_fields(), ["machine"]);
    assert_eq!(fleet.get("jobs/j/logs?cursor=x").refused_fields(), ["cursor"]);
    fleet.post("jobs/j:cancel", json!({})).problem(409, "not_cancellable");
}

#[test]
fn a_job_runs_once_through_kills_of_the_server_and_the_node() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("a", json!({}));
    let accepted = start(&fleet, "j", HELD, json!({}));
    let page = wait_for("a live line", || {
        Some(fleet.read("jobs/j/logs?follow=true")).filter(|it| !lines(it).is_empty())
    });
    assert_eq!(lines(&page), ["a before"]);
    fleet.restart("");
    node.restart();
    node.wait_for_links(1);
    // It ends while no daemon is there to see it.
    node.kill();
    let_go(&node);
    wait_until("the job's end", || !is_running(&started(&node)));
    node.restart();
    assert_eq!(fleet.outcome(&accepted)["state"], "succeeded");
    assert_eq!(node.file("starts").unwrap().lines().count(), 1);
    assert_eq!(lines(&fleet.read(&format!("jobs/j/logs?cursor={}", text(&page["nextCursor"])))), ["a after"]);
}

#[test]
fn parallelism_holds_machines_back_and_failures_end_the_roll() {
    let fleet = Fleet::start();
    let nodes = ["a", "b", "c"].map(|id| fleet.node(id, json!({})));
    let script = format!("{HELD}; [ $PULT_MACHINE = a ]");
    let accepted = start(&fleet, "j", &script, json!({"parallelism": 1, "maxFailures": 0}));
    reaches(&fleet, "j", &["running", "waiting", "waiting"]);
    let_go(&nodes[0]);
    reaches(&fleet, "j", &["succeeded", "running", "waiting"]);
    let_go(&nodes[1]);
    assert_eq!(fleet.outcome(&accepted)["state"], "failed");
    assert_eq!(statuses(&fleet, "j"), ["succeeded", "failed", "skipped"]);
    assert_eq!(nodes[2].file("starts"), None);
}

#[test]
fn a_timeout_a_cancel_and_a_deletion_end_only_once_the_process_is_gone() {
    let fleet = Fleet::start();
    let (node, spared) = (fleet.node("a", json!({})), fleet.node("b", json!({})));
    let only_a = json!({"selector": null, "machineIds": ["a"]});
    let is_gone = || {
        assert!(!is_running(&started(&node)));
        fs::remove_file(node.path("starts")).unwrap();
    };
    let mut short = only_a.clone();
    short["timeoutSeconds"] = 1.into();
    assert_eq!(fleet.outcome(&start(&fleet, "slow", HELD, short))["state"], "failed");
    assert_eq!(statuses(&fleet, "slow"), ["timed_out"]);
    is_gone();

    let accepted = start(&fleet, "unwanted", HELD, json!({"parallelism": 1}));
    started(&node);
    fleet.run(&["job", "cancel", "unwanted"]).exits(0).says("2 cancelled");
    assert_eq!(fleet.outcome(&accepted)["state"], "cancelled");
    assert_eq!(spared.file("starts"), None);
    is_gone();

    start(&fleet, "doomed", HELD, only_a);
    started(&node);
    fleet.done(fleet.delete("jobs/doomed"));
    is_gone();
    fleet.get("jobs/doomed/logs").problem(404, "not_found");
}

#[test]
fn a_cancel_that_no_node_confirms_fails_and_still_arrives() {
    let fleet = Fleet::start();
    let mut node = fleet.node("a", json!({}));
    let accepted = start(&fleet, "j", HELD, json!({"connectTimeoutSeconds": 1}));
    let process = started(&node);
    node.kill();
    fleet.run(&["job", "cancel", "j"]).exits(1).says("could not be seen to stop");
    assert_eq!(fleet.outcome(&accepted)["state"], "failed");
    assert_eq!(statuses(&fleet, "j"), ["lost"]);
    assert!(is_running(&process));
    node.restart();
    wait_until("the stop to arrive", || !is_running(&process));
}

#[test]
fn a_job_waits_for_its_node_and_may_leave_a_server_behind() {
    let fleet = Fleet::start();
    let token = fleet.machine("a", json!({}));
    let script = r#"cd "$PULT_ROOT"; setsid sleep 120 >server.log 2>&1 </dev/null & echo $! >starts"#;
    let accepted = start(&fleet, "j", script, json!({}));
    wait_until("the wait to show", || fleet.read("jobs/j")["state"]["results"][0]["detail"].is_string());
    let mut node = Node::start(&token, &["--control-plane", fleet.url()]);
    assert_eq!(fleet.outcome(&accepted)["state"], "succeeded");
    let server = started(&node);
    fleet.done(fleet.delete("jobs/j"));
    node.restart();
    fleet.outcome(&start(&fleet, "later", "exec sleep 60", json!({"timeoutSeconds": 1})));
    assert_eq!(statuses(&fleet, "later"), ["timed_out"]);
    assert!(is_running(&server));
    kill_process(Pid::from_raw(server.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn a_restored_job_starts_nothing_again() {
    let mut fleet = Fleet::start();
    let nodes = ["a", "b"].map(|id| fleet.node(id, json!({})));
    let accepted = start(&fleet, "j", HELD, json!({"parallelism": 1}));
    reaches(&fleet, "j", &["running", "waiting"]);
    let [backup, key] = [fleet.data().with_file_name("backup"), fleet.data().join("master.key")]
        .map(|it| it.display().to_string());
    fleet.run(&["backup", &backup]).exits(0);
    nodes.iter().for_each(let_go);
    assert_eq!(fleet.outcome(&accepted)["state"], "succeeded");
    fleet.lose_database();
    fleet.run(&["restore", &backup, "--master-key", &key]).exits(0);
    fleet.restart("");
    assert_eq!(fleet.outcome(&accepted)["state"], "failed");
    assert_eq!(statuses(&fleet, "j")[1], "lost");
    assert!(nodes.iter().all(|node| node.file("starts").unwrap().lines().count() == 1));
}

#[test]
fn the_cli_prints_every_line_once_and_reruns_what_failed() {
    let fleet = Fleet::start();
    let nodes = ["a", "b"].map(|id| fleet.node(id, json!({})));
    let long = fleet.run(&["job", "run", "-m", "a", "--", "seq", "60000"]).exits(0);
    assert!(long.stdout.lines().eq((1..=60000).map(|number| number.to_string())));

    fleet.run(&["job", "run", "-l", "", "true"]).exits(2).says("name a label, or use --all");
    fleet.run(&["job", "run", "-m", "a", "-e", "v=1", "true"]).exits(2);
    fleet.run(&["job", "run", "-m", "a", "echo hi | wc"]).exits(1).says("sh -c");

    let_go(&nodes[0]);
    let script = r#"printf '\033[2Jhi\r\n'; test -e "$PULT_ROOT/go""#;
    let first = fleet
        .run(&["job", "run", "--all", "--id", "j", "sh", "-c", script])
        .exits(1)
        .says("1 succeeded, 1 failed");
    assert!(first.stdout.contains("b | \\u{1b}[2Jhi\n"), "{}", first.stdout);
    let_go(&nodes[1]);
    assert_eq!(
        fleet.run(&["job", "rerun", "j", "--failed"]).exits(0).says("1 succeeded").stdout,
        "\\u{1b}[2Jhi\n"
    );
}

#[test]
fn bad_jobs_are_refused_by_field() {
    let fleet = Fleet::start();
    fleet.machine("a", json!({}));
    for (change, field) in [
        (json!({"machineIds": null}), "selector"),
        (json!({"machineIds": null, "selector": {"labels": {"pool": "none"}}}), "selector"),
        // Left unnoticed, the mistake would choose every machine.
        (json!({"machineIds": null, "selector": {"pool": "gpu"}}), "selector.pool"),
        (json!({"selector": {"labels": {}}}), "machineIds"),
        (json!({"machineIds": ["a", "b"]}), "machineIds[1]"),
        (json!({"command": []}), "command"),
        (json!({"command": "ls -l"}), "command"),
        (json!({"command": ["echo", "x".repeat(101 << 10)]}), "command"),
        (json!({"command": null, "playbook": "site.yml"}), "playbook"),
        (json!({"playbook": "- hosts: all"}), "playbook"),
        (json!({"variables": {"a": 1}}), "variables"),
        (json!({"environment": {"A=B": ""}}), "environment.A=B"),
        (json!({"environment": {"PULT_UNIT": ""}}), "environment.PULT_UNIT"),
        (json!({"image": "--privileged"}), "image"),
        (json!({"image": "tools", "containerOptions": ["--detach"]}), "containerOptions[0]"),
        (json!({"timeoutSeconds": 0}), "timeoutSeconds"),
        (json!({"parallelism": 0}), "parallelism"),
    ] {
        let mut body = json!({"machineIds": ["a"], "command": ["true"]});
        json_patch::merge(&mut body, &change);
        assert_eq!(fleet.post("jobs", body).refused_fields(), [field]);
    }
    assert!(fleet.ids("jobs").is_empty());
}
