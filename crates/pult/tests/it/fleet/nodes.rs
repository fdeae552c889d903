//! The node's link, and that a unit runs at most once whatever happens to either end.

use std::fs;

use pult_store::{Store, UnitRow, UnitStatus};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::harness::{Fleet, Node};
use crate::cli::shell::Run;
use crate::harness::{pult, text, wait_for, wait_until};

/// Notes each run in `runs`, and prints a line before and after it waits for `gate`.
const GATED: &str = r#"cd "$0"; echo run >> runs; echo before; until [ -e gate ] || [ ! -e "$0" ]; do sleep 0.05; done; echo after"#;

fn start_job(fleet: &Fleet, node: &Node, id: &str, script: &str) -> Value {
    let command = json!(["sh", "-c", script, node.root()]);
    fleet.post("jobs", json!({"id": id, "machineIds": ["m"], "command": command})).is(202)
}

fn open_gate(node: &Node) {
    fs::write(node.path("gate"), "").unwrap();
}

fn result(fleet: &Fleet, job: &str, status: &str) -> Value {
    wait_for(status, || {
        let result = fleet.read(&format!("jobs/{job}"))["state"]["results"][0].clone();
        let is_open = matches!(result["status"].as_str(), None | Some("waiting" | "sent" | "running"));
        assert!(is_open || result["status"] == status, "{result}");
        (result["status"] == status).then_some(result)
    })
}

fn lines(fleet: &Fleet, job: &str) -> Vec<String> {
    fleet.items(&format!("jobs/{job}/logs")).iter().map(|item| text(&item["line"]).to_owned()).collect()
}

fn wait_for_contact(fleet: &Fleet, is_connected: bool) {
    wait_until("the machine's state", || fleet.read("machines/m")["state"]["connected"] == is_connected);
}

/// The machine's open units as the store has them, each with its order.
fn stored_units(fleet: &Fleet) -> Vec<(UnitRow, String)> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::connect(&fleet.database()).await.unwrap();
        let (mut reader, mut found) = (store.read().await.unwrap(), Vec::new());
        for unit in reader.open_units("m").await.unwrap() {
            let order = reader.sealed_order(&unit.id).await.unwrap().unwrap();
            found.push((unit, order));
        }
        drop(reader);
        store.close().await;
        found
    })
}

/// A job whose order has left the control plane, and dies with the node before that has read it.
fn order_lost_on_its_way() -> (Fleet, Node, Value) {
    let fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    open_gate(&node);
    node.signal(Signal::STOP);
    let accepted = start_job(&fleet, &node, "j", GATED);
    let order = wait_for("the order to go out", || {
        stored_units(&fleet).pop().filter(|(unit, _)| unit.status == UnitStatus::Sent).map(|(_, order)| order)
    });
    assert!(order.starts_with("v1:") && !order.contains("gate"), "{order}");
    node.kill();
    wait_for_contact(&fleet, false);
    (fleet, node, accepted)
}

fn back_up(fleet: &Fleet) -> String {
    let file = fleet.data().with_file_name("backup").display().to_string();
    Run::of(&mut fleet.cli(&["backup", &file]), "").exits(0);
    file
}

fn restore(fleet: &mut Fleet, backup: &str) {
    fleet.lose_database();
    let key = fleet.data().join("master.key");
    Run::of(&mut fleet.cli(&["restore", backup, "--master-key", key.to_str().unwrap()]), "").exits(0);
    fleet.restart("");
}

#[test]
fn a_node_listens_nowhere_and_comes_back_by_itself() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    assert_eq!(fleet.read("machines/m")["state"]["connected"], true);
    assert_eq!(node.listening_sockets(), 0);

    fleet.restart("");
    node.wait_for_links(2);
    node.signal(Signal::TERM);
    assert!(node.wait_for_exit().success());
    wait_for_contact(&fleet, false);
    assert!(!node.log().contains(&node.token));
}

#[test]
fn a_server_that_starts_again_trusts_none_of_its_old_links() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    fleet.process.kill();
    node.kill();
    fleet.restart("");
    wait_for_contact(&fleet, false);
}

#[test]
fn a_unit_runs_once_through_kills_of_both_ends_and_loses_no_output() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    start_job(&fleet, &node, "j", GATED);
    wait_until("live output", || lines(&fleet, "j") == ["before"]);
    fleet.restart("");
    node.wait_for_links(2);
    node.restart();
    node.wait_for_links(1);

    fleet.process.kill();
    open_gate(&node);
    node.wait_for_log("has ended\n");
    node.restart();
    fleet.restart("");
    result(&fleet, "j", "succeeded");
    assert_eq!(lines(&fleet, "j"), ["before", "after"]);
    assert_eq!(node.file("runs").unwrap(), "run\n");
    wait_until("the node to forget it", || fs::read_dir(node.data().join("units")).unwrap().count() == 1);
}

#[test]
fn an_order_that_never_arrived_is_sent_again() {
    let (fleet, mut node, _) = order_lost_on_its_way();
    node.restart();
    result(&fleet, "j", "succeeded");
    assert_eq!(node.file("runs").unwrap(), "run\n");
}

#[test]
fn an_order_that_never_arrived_is_not_sent_after_a_cancel() {
    let (fleet, mut node, accepted) = order_lost_on_its_way();
    fleet.post(&format!("{}:cancel", text(&accepted["operationLink"])), json!({})).is(202);
    wait_until("the stop to be stored", || stored_units(&fleet)[0].0.is_stopped);
    node.restart();
    result(&fleet, "j", "cancelled");
    assert_eq!(node.file("runs"), None);
}

#[test]
fn an_order_is_not_sent_again_to_a_node_that_has_lost_its_data() {
    let (fleet, mut node, _) = order_lost_on_its_way();
    fs::remove_dir_all(node.data()).unwrap();
    node.restart();
    assert!(text(&result(&fleet, "j", "lost")["detail"]).contains("data folder was replaced"));
    assert_eq!(node.file("runs"), None);
}

#[test]
fn a_restore_does_not_run_an_order_again_that_was_on_its_way() {
    let (mut fleet, mut node, _) = order_lost_on_its_way();
    let backup = back_up(&fleet);
    node.restart();
    result(&fleet, "j", "succeeded");
    node.kill();
    restore(&mut fleet, &backup);
    // Without its memory of the unit, so that only the control plane can hold the order back.
    fs::remove_dir_all(node.data().join("done")).unwrap();
    node.restart();
    wait_until("the unit to end", || stored_units(&fleet).is_empty());
    assert_eq!(node.file("runs").unwrap(), "run\n");
}

#[test]
fn a_restore_does_not_run_work_again_that_had_yet_to_be_ordered() {
    let mut fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    node.kill();
    wait_for_contact(&fleet, false);
    open_gate(&node);
    start_job(&fleet, &node, "j", GATED);
    let backup = back_up(&fleet);
    node.restart();
    result(&fleet, "j", "succeeded");
    wait_until("the node to forget it", || fs::read_dir(node.data().join("done")).unwrap().count() == 1);
    restore(&mut fleet, &backup);
    result(&fleet, "j", "lost");
    assert_eq!(node.file("runs").unwrap(), "run\n");
}

#[test]
fn revoking_a_token_severs_its_link_and_a_new_one_takes_up_the_work() {
    let fleet = Fleet::start();
    let mut node = fleet.node("m", json!({}));
    let other = fleet.node("other", json!({}));
    start_job(&fleet, &node, "j", GATED);
    result(&fleet, "j", "running");
    fleet.post("tokens/node-m:revoke", json!({})).is(200);
    node.wait_for_log("its token was revoked");
    node.wait_for_log("refuses this node");
    wait_for_contact(&fleet, false);
    assert!(!other.log().contains("has ended"));

    open_gate(&node);
    node.token = fleet.issue("tokens", json!({"role": "node", "machineId": "m"})).credential;
    node.restart();
    result(&fleet, "j", "succeeded");
    assert_eq!(node.file("runs").unwrap(), "run\n");
}

#[test]
fn a_second_node_gets_neither_the_machine_nor_the_data_folder() {
    let fleet = Fleet::start();
    let mut first = fleet.node("m", json!({}));
    Run::of(&mut first.command(), "").exits(1).says("another node is using it");
    let second = Node::start(&first.token, &["--control-plane", fleet.url()]);
    second.wait_for_log("another node, with another data folder, is connected");
    assert!(!first.log().contains("has ended"));
    first.kill();
    second.wait_for_links(1);
}

#[test]
fn a_node_without_a_good_token_says_so_and_exits() {
    let fleet = Fleet::start();
    let mut node = Node::start(&fleet.credential, &["--control-plane", fleet.url()]);
    assert_eq!(node.wait_for_exit().code(), Some(1));
    assert!(node.log().contains("refuses this node"), "{}", node.log());
    Run::of(node.command().env_remove("PULT_TOKEN"), "").exits(1).says("a node needs a token");
}

#[test]
fn one_job_reaches_every_simulated_node() {
    let fleet = Fleet::start();
    let ids: Vec<_> = (0..10).map(|number| format!("m{number}")).collect();
    let tokens = fleet.data().with_file_name("tokens");
    fs::write(&tokens, ids.iter().map(|id| fleet.machine(id, json!({})) + "\n").collect::<String>()).unwrap();
    let _nodes =
        Node::simulate(pult(&["simulate-nodes", "--control-plane", fleet.url(), "--tokens"]).arg(tokens));
    wait_until("all to connect", || {
        fleet.items("machines").iter().all(|machine| machine["state"]["connected"] == true)
    });
    fleet.create("jobs", json!({"id": "j", "machineIds": ids, "command": ["true"]}));
    assert_eq!(fleet.read("jobs/j")["state"]["summary"], "10 succeeded");
}

#[test]
fn a_new_machine_gets_no_work_of_a_deleted_one_of_its_name() {
    let (fleet, mut node, _) = order_lost_on_its_way();
    fleet.done(fleet.delete("machines/m"));
    wait_until("the unit to end", || stored_units(&fleet).is_empty());
    result(&fleet, "j", "lost");
    fleet.create("machines", json!({"id": "m"}));
    node.token = fleet.issue("tokens", json!({"role": "node", "machineId": "m"})).credential;
    node.restart();
    start_job(&fleet, &node, "later", "true");
    result(&fleet, "later", "succeeded");
    assert_eq!(node.file("runs"), None);
}
