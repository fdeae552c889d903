//! Runs whose binary the server starts, as a process of its own user.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fleet::harness::Fleet;
use crate::harness::{Api, Server, text, wait_for, wait_until};

fn push(server: &Server, name: &str, file: &Path) {
    let pushed = server.cli(&["pipeline", "push", file.to_str().unwrap(), name]).output().unwrap();
    assert!(pushed.status.success(), "{}", String::from_utf8_lossy(&pushed.stderr));
}

fn push_text(server: &Server, name: &str, content: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    push(server, name, file.path());
}

fn run_of(pipeline: &str, id: &str) -> Value {
    json!({"id": id, "pipelineId": pipeline, "mode": "managed"})
}

fn state_once(api: &Api, run: &str, status: &str) -> Value {
    let state = || Some(api.read(&format!("runs/{run}"))["state"].take());
    wait_for(status, || state().filter(|state| state["status"] == status))
}

fn lines(api: &Api, run: &str) -> Vec<String> {
    let log = api.read(&format!("runs/{run}/logs"));
    log["items"].as_array().unwrap().iter().map(|item| text(&item["line"]).into()).collect()
}

/// The rest of the nth line that starts so.
fn said(api: &Api, run: &str, start: &str, nth: usize) -> String {
    wait_for(start, || {
        lines(api, run).iter().filter_map(|line| line.strip_prefix(start)).nth(nth).map(String::from)
    })
}

fn is_alive(id: &str) -> bool {
    fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty())
}

fn folders(server: &Server) -> usize {
    fs::read_dir(server.data().join("runs")).unwrap().count()
}

#[test]
fn a_managed_run_outlives_its_process_and_the_server_and_repeats_no_activity() {
    let (mut fleet, folder) = (Fleet::start(), TempDir::new().unwrap());
    let _node = fleet.node("a", json!({}));
    fleet.create("pipelines", json!({"id": "test", "grants": {"machineIds": ["a"]}}));
    let script = fs::read_to_string(super::sdk::script(folder.path())).unwrap();
    push_text(&fleet, "test", &script.replace("\nexec", "\necho \"$PULT_ROLE is $$\"\nexec"));
    let mut run = run_of("test", "r");
    run["input"] = json!({"scenario": "steps", "folder": folder.path(), "machine": "a"});
    fleet.create("runs", run);
    let calls = || fs::read_to_string(folder.path().join("calls")).unwrap_or_default();
    wait_until("the second activity", || calls().contains("hold"));

    let first = said(&fleet, "r", "lead is ", 0);
    kill_process(Pid::from_raw(first.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    assert!(said(&fleet, "r", "its process ended with ", 0).contains("SIGKILL"));
    let second = said(&fleet, "r", "lead is ", 1);
    fleet.server.process.kill();
    wait_until("the process to end with its server", || !is_alive(&second));
    fleet.server.restart("");
    let third = said(&fleet, "r", "lead is ", 2);
    fs::write(folder.path().join("go"), "").unwrap();

    let state = state_once(&fleet, "r", "succeeded");
    assert_eq!((state["output"].to_string(), &state["leaders"]), (first, &json!(3)));
    assert_eq!(calls(), "first@a\nhold@a\n");
    assert!(!is_alive(&third) && folders(&fleet) == 0);
}

#[test]
fn a_run_ends_only_when_its_processes_have_and_a_broken_binary_fails_it() {
    let server = Server::with_settings(&["--max-managed-runs", "1"], "");
    let script = "#!/bin/sh\nsetsid sleep 600 &\necho \"token $PULT_TOKEN\"\necho \"ids $$ $!\" >&2\nwait\n";
    push_text(&server, "idle", script);
    push_text(&server, "crash", "#!/bin/sh\nprintf 'out of luck'\nexit 3\n");
    push_text(&server, "foreign", "#!/no/such/loader\n");
    server.create("runs", run_of("idle", "idle"));
    let ids = said(&server, "idle", "ids ", 0);
    assert!(ids.split(' ').all(is_alive));
    assert_eq!(said(&server, "idle", "token ", 0), "(hidden)");

    server.create("runs", run_of("crash", "crash"));
    said(&server, "crash", "waiting, since", 0);
    server.done(server.post("runs/idle:cancel", json!({})));
    assert!(!ids.split(' ').any(is_alive));

    let crashed = state_once(&server, "crash", "failed");
    assert!(text(&crashed["error"]).ends_with("exit status: 3, after: out of luck"), "{crashed}");
    assert_eq!(crashed["leaders"], 5);
    server.create("runs", run_of("foreign", "foreign"));
    let refused = state_once(&server, "foreign", "failed");
    assert!(text(&refused["error"]).contains("cannot be run here") && refused["leaders"] == 1, "{refused}");
    assert_eq!(folders(&server), 0);

    // It would run as the user who can read the master key.
    let admin = server.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    assert!(admin.post("runs", run_of("idle", "theirs")).problem(403, "forbidden").contains("--run-users"));
    admin.create("runs", json!({"id": "inplace", "pipelineId": "idle"}));
    admin.done(
        admin.patch("pipelines/idle", json!({"artifactId": server.read("pipelines/crash")["artifactId"]})),
    );
    assert!(
        server.post("runs", run_of("idle", "swapped")).problem(403, "forbidden").contains("push its binary")
    );

    server
        .done(server.patch("pipelines/idle", json!({"artifactId": null, "description": "no binary named"})));
    assert_eq!(server.read("pipelines/idle")["artifactId"], server.read("pipelines/crash")["artifactId"]);
}
