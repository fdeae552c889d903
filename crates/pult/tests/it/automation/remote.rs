//! Activities and supervised processes on real nodes. A shell script stands in for a pipeline's binary.

mod fetching;

use std::fs;
use std::io::{Read as _, Write as _};
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::fleet::harness::{Fleet, Node};
use crate::harness::{Answer, Api, text, wait_for, wait_until};

/// It notes each start and its process id, and runs until the test's folder is gone.
const SERVER: &str = r#"cd "$PULT_ROOT"; echo $$ >>starts; printf %s "$KEY" >key; echo "$WORD $KEY"
    while [ -e starts ]; do sleep 0.2; done"#;
const NEEDS_GPU: &str = r#"cd "$PULT_ROOT"; [ -e gpu ] || { echo no GPU >&2; exit 3; }
    while [ -e gpu ]; do sleep 0.2; done"#;
const SECRET: &str = "hunter2-hunter2";

fn process(id: &str, script: &str, extra: Value) -> Value {
    let mut body = json!({"id": id, "machineId": "a", "command": ["sh", "-c", script]});
    json_patch::merge(&mut body, &extra);
    body
}

fn state(fleet: &Fleet, id: &str) -> Value {
    fleet.read(&format!("processes/{id}"))["state"].clone()
}

#[track_caller]
fn reaches(fleet: &Fleet, id: &str, status: &str) {
    wait_until(status, || state(fleet, id)["status"] == status);
}

fn starts(node: &Node) -> Vec<String> {
    node.file("starts").unwrap_or_default().lines().map(String::from).collect()
}

fn is_running(id: &str) -> bool {
    fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn running(node: &Node) -> Vec<bool> {
    starts(node).iter().map(|id| is_running(id)).collect()
}

fn failure(fleet: &Fleet, answer: Answer) -> String {
    let operation = fleet.outcome(&answer.is(202));
    assert_eq!(operation["state"], "failed", "{operation}");
    text(&operation["error"]["message"]).into()
}

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), secret)),
        Err(_) => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(secret)),
    }
}

#[test]
fn a_process_is_supervised_through_crashes_and_changes_and_is_seen_gone() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("a", json!({}));
    fleet.create("secrets", json!({"id": "key", "value": SECRET}));
    let extra = json!({"environment": {"WORD": "$(привет)"}, "secretEnvironment": {"KEY": "key"}});
    fleet.create("processes", process("p", SERVER, extra));
    assert_eq!(
        (state(&fleet, "p")["status"].as_str(), node.file("key").as_deref()),
        (Some("ready"), Some(SECRET))
    );
    assert_eq!(fleet.run(&["process", "logs", "p"]).ok(), "$(привет) ***************\n");

    node.kill();
    reaches(&fleet, "p", "unknown");
    fleet.restart("");
    node.restart();
    reaches(&fleet, "p", "ready");
    assert_eq!(running(&node), [true]);

    kill_process(Pid::from_raw(starts(&node)[0].parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    wait_until("a restart", || state(&fleet, "p")["restarts"] == 1);
    reaches(&fleet, "p", "ready");
    assert_eq!((running(&node), state(&fleet, "p")["exitCode"].as_i64()), (vec![false, true], Some(137)));
    let log = fleet.run(&["process", "logs", "p"]).ok();
    assert_eq!(log.matches("$(привет) ***************").count(), 2, "{log}");

    fleet.done(fleet.patch("processes/p", json!({"labels": {"only": "a-label"}})));
    assert_eq!(running(&node), [false, true]);
    fleet.done(fleet.patch("secrets/key", json!({"value": "another-value"})));
    assert!(!running(&node)[1]);
    wait_until("the new value", || node.file("key").as_deref() == Some("another-value"));
    fleet.delete("secrets/key").problem(409, "in_use");

    // What a lost data folder has left running is ended before the process starts again.
    node.kill();
    fs::remove_dir_all(node.data()).unwrap();
    node.restart();
    wait_until("a successor", || starts(&node).len() == 4);
    assert_eq!(running(&node), [false, false, false, true]);

    fleet.done(fleet.delete("processes/p"));
    assert_eq!(running(&node), [false; 4]);
    wait_until("the node to forget the secret", || !holds(&node.data(), "another-value"));
    assert!(!fleet.traces().contains(SECRET) && !node.log().contains(SECRET));
}

/// Answers each request with the status, from the moment that the file exists.
fn serve_after(file: std::path::PathBuf, port: u16, status: Arc<AtomicU16>) {
    std::thread::spawn(move || {
        wait_until("the process to start", || file.exists());
        for mut stream in TcpListener::bind(("127.0.0.1", port)).unwrap().incoming().flatten() {
            let _ = stream.read(&mut [0; 1024]);
            let _ = write!(stream, "HTTP/1.1 {} X\r\n\r\n", status.load(Ordering::Relaxed));
        }
    });
}

#[test]
fn a_process_is_ready_only_by_its_own_probe_and_a_failure_says_why() {
    let fleet = Fleet::start();
    let node = fleet.node("a", json!({}));
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let probe = json!({"readiness": {"port": port, "path": "/health"}, "restart": "never"});
    let message = failure(&fleet, fleet.post("processes", process("p", SERVER, probe)));
    assert!(message.contains(&format!("another program listens on port {port}")), "{message}");
    let phase = |id: &str| fleet.read(&format!("processes/{id}"))["phase"].clone();
    assert_eq!(phase("p"), "create_failed");
    drop(taken);

    let status = Arc::new(AtomicU16::new(503));
    serve_after(node.path("starts"), port, Arc::clone(&status));
    let restart = fleet.post("processes/p:restart", json!({})).is(202);
    let crashing = fleet.post("processes", process("crashing", NEEDS_GPU, json!({})));
    wait_until("the probe's answer", || {
        state(&fleet, "p")["detail"].as_str().is_some_and(|it| it.ends_with("503"))
    });
    assert_eq!(state(&fleet, "p")["status"], "starting");
    assert_eq!(phase("p"), "creating");
    status.store(204, Ordering::Relaxed);
    assert_eq!(fleet.outcome(&restart)["state"], "succeeded");
    assert_eq!(phase("p"), "ready");
    status.store(500, Ordering::Relaxed);

    let message = failure(&fleet, crashing);
    assert!(message.contains("exited with 3; its last line was: no GPU"), "{message}");
    assert_eq!(phase("crashing"), "create_failed");
    assert!(fleet.run(&["export", "processes"]).ok().contains("id: crashing"));
    fs::write(node.path("gpu"), "").unwrap();
    wait_until("the node's next try to mend it", || phase("crashing") == "ready");
    fleet.done(fleet.delete("processes/crashing"));

    fleet.post("processes", process("chatty", "seq 1500000", json!({"restart": "on_failure"}))).is(202);
    reaches(&fleet, "chatty", "exited");
    let log = fleet.run(&["process", "logs", "chatty", "--follow"]).ok();
    assert!(log.starts_with("[pult: ") && log.ends_with("\n1499999\n1500000\n") && log.len() < 2 << 20);
    assert_eq!(fleet.run(&["process", "logs", "chatty", "--tail", "12"]).ok(), "1500000\n");
    reaches(&fleet, "p", "unready");
    fleet.done(fleet.delete("processes/p"));
}

#[test]
fn a_process_needs_the_right_to_its_machine_and_is_not_called_gone_unseen() {
    let fleet = Fleet::start();
    let mut node = fleet.node("a", json!({}));
    for (extra, field) in [
        (json!({"command": []}), "command[0]"),
        (json!({"machineId": "absent"}), "machineId"),
        (json!({"secretEnvironment": {"KEY": "absent"}}), "secretEnvironment.KEY"),
        (json!({"environment": {"PULT_UNIT": "x"}}), "environment.PULT_UNIT"),
        (json!({"workingDirectory": "here"}), "workingDirectory"),
        (json!({"readiness": {"port": 80, "path": "/ HTTP/1.1\r\n"}}), "readiness.path"),
    ] {
        assert_eq!(fleet.post("processes", process("p", SERVER, extra)).refused_fields(), [field]);
    }
    let local = fleet.issue("tokens", json!({"id": "local", "role": "admin", "namespace": "default"}));
    local.post("processes", process("p", SERVER, json!({}))).problem(403, "forbidden");
    fleet.create("processes", process("p", SERVER, json!({})));
    local.patch("processes/p", json!({"command": ["id"]})).problem(403, "forbidden");
    fleet.post("processes/p:abandon", json!({})).problem(409, "not_deleting");

    node.kill();
    reaches(&fleet, "p", "unknown");
    let deletion = local.delete("processes/p").is(202);
    wait_until("the deletion to say what it waits for", || {
        fleet.read(text(&deletion["operationLink"])).to_string().contains("is not connected")
    });
    local.post("processes/p:abandon", json!({})).problem(403, "forbidden");
    fleet.run(&["process", "abandon", "p"]).ok();
    assert_eq!((fleet.get("processes/p").status, running(&node)), (404, vec![true]));
    node.restart();
    wait_until("the node to obey the stop", || running(&node) == [false]);
}

/// What follows `exit` makes it span many parts of a transfer.
fn binary() -> String {
    let script = r#"#!/bin/sh
        cd "$PULT_ROOT"; echo $$ >>starts
        done_with() { printf '{"completed":{"value":%s}}' "$1" >"$PULT_RESULT_FILE"; }
        case $(cat "$PULT_CALL_FILE") in
        *'"echo"'*) echo "$PULT_ROLE"; cat "$PULT_CALL_FILE"; setsid sleep 60 & echo $! >left; done_with "$(cat "$PULT_CALL_FILE")";;
        *'"held"'*) until [ -e go ] || [ ! -e starts ]; do sleep 0.05; done; done_with 7;;
        *'"cut"'*) printf '{"comp' >"$PULT_RESULT_FILE"; exit 1;;
        *) echo out of memory; exit 9;;
        esac
        exit
    "#;
    format!("{script}#{}", "padding ".repeat(200_000))
}

fn activity(leader: &Api, key: &str, call: Value) -> Value {
    let step = json!({"key": key, "name": key, "fingerprint": key, "work": {"activity": call}});
    wait_for("the activity to end", || {
        Some(leader.post("runs/r/steps", step.clone()).is(200)).filter(|it| it["status"] != "running")
    })["machines"][0]
        .clone()
}

#[test]
fn an_activity_gets_its_binary_through_a_hop_and_gives_no_secret_back() {
    let fleet = Fleet::start();
    let token = fleet.machine("hop", json!({}));
    fleet.create("hops", json!({"id": "hop"}));
    let hop = Node::start(&token, &["--control-plane", fleet.url(), "--mesh-listen", "127.0.0.1:0"]);
    let port = wait_for("the mesh port", || {
        Some(hop.log().split_once("the mesh listens on ")?.1.split_once(['\n', '"'])?.0.to_owned())
    });
    let mut node = Node::start(&fleet.machine("a", json!({})), &["--mesh-peer", &port]);
    node.wait_for_links(1);
    let digest = Answer::of(fleet.command("POST", "blobs").body(binary())).is(201)["digest"].clone();
    fleet.create("pipelines", json!({"id": "p", "grants": {"machineIds": ["a"]}}));
    fleet.post("runs", json!({"id": "r", "pipelineId": "p"})).is(202);
    let leader = fleet.with(text(&fleet.post("runs/r:lead", json!({"leader": "test"})).is(200)["token"]));
    leader.create("secrets", json!({"id": "key", "value": SECRET}));
    let call = |function: &str| {
        let retry = json!({"attempts": 1});
        json!({"binary": digest, "function": function, "machineIds": ["a"], "secrets": ["key"], "retry": retry})
    };

    let echoed = activity(&leader, "one", call("echo"));
    assert_eq!(echoed["result"]["secrets"], json!({"key": "***************"}), "{echoed}");
    assert!(!is_running(node.file("left").unwrap().trim()));
    let log = fleet.read("runs/r/logs").to_string();
    assert!(log.contains("\"machine\"") && log.contains("***************"), "{log}");

    // From here on, the node's own copy serves.
    let blobs = fs::read_dir(fleet.data().join("blobs")).unwrap().flatten().map(|entry| entry.path());
    assert_eq!(blobs.filter(|path| fs::remove_file(path).is_ok()).count(), 1);
    let crashed = activity(&leader, "two", call("crash"));
    assert!(text(&crashed["error"]).contains("exited with 9 and left no result: out of memory"), "{crashed}");

    let held = std::thread::scope(|scope| {
        let held = scope.spawn(|| activity(&leader, "three", call("held")));
        wait_until("the activity to start", || starts(&node).len() == 3);
        node.restart();
        fs::write(node.path("go"), "").unwrap();
        held.join().unwrap()
    });
    assert_eq!((&held["result"], starts(&node).len()), (&json!(7), 3));

    // A function that has returned is not tried again for want of its result.
    let mut cut = call("cut");
    cut["retry"]["attempts"] = 3.into();
    let cut = activity(&leader, "four", cut);
    assert!(text(&cut["error"]).contains("could not be written") && starts(&node).len() == 4, "{cut}");
    wait_until("the node to forget the secret", || !holds(&node.data(), SECRET));
    assert!(!fleet.traces().contains(SECRET));
}
