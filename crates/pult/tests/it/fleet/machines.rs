//! Machines, their parts and their facts. Installing over SSH is in `e2e/test_machines.py`.

use std::net::TcpListener;

use serde_json::{Value, json};

use super::harness::{Fleet, Node};
use crate::harness::{text, wait_for, wait_until};

const HOST_KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcH";

#[track_caller]
fn wait_for_status(fleet: &Fleet, id: &str, status: &str) -> Value {
    wait_for(status, || {
        Some(fleet.read(&format!("machines/{id}"))).filter(|it| it["state"]["status"] == status)
    })
}

#[test]
fn a_machine_is_ready_only_while_its_node_is_connected_and_its_needs_are_met() {
    let fleet = Fleet::start();
    let needs = json!([{"name": "gpu", "labels": {"model": ["a100", "h100"]}}]);
    let token = fleet.machine("m", json!({"needs": needs}));
    let waiting = fleet.read("machines/m");
    assert_eq!([&waiting["phase"], &waiting["state"]["status"]], ["creating", "waiting"]);

    let mut node = Node::start(&token, &["--control-plane", fleet.url()]);
    let unmet = wait_for_status(&fleet, "m", "needs_unmet");
    assert_eq!((&unmet["phase"], &unmet["revision"]), (&json!("creating"), &json!(1)));

    let declare = |model| {
        let capabilities = json!([{"name": "gpu", "version": "0.1", "labels": {"model": model}}]);
        fleet.done(fleet.patch("machines/m", json!({"capabilities": capabilities})));
        fleet.read("machines/m")
    };
    assert_eq!(declare("t4")["state"]["unmetNeeds"], json!(["gpu with model=a100|h100 (it has model=t4)"]));
    assert_eq!(declare("h100")["phase"], "ready");
    assert_eq!(fleet.ids("machines?phase=ready"), ["m"]);

    node.kill();
    assert_eq!(wait_for_status(&fleet, "m", "offline")["phase"], "creating");
    node.restart();
    assert_eq!(wait_for_status(&fleet, "m", "ready")["phase"], "ready");
}

#[test]
fn facts_rest_apart_from_the_record_and_go_with_it() {
    let fleet = Fleet::start();
    let token = fleet
        .run(&["machine", "add", "m", "--role", "gpu", "-l", "a=b", "--capability", "gpu,model=t4"])
        .ok();
    fleet.get("machines/m/facts").problem(404, "no_facts");
    fleet.get("machines/other/facts").problem(404, "not_found");

    let _node = Node::start(token.trim(), &["--control-plane", fleet.url()]);
    wait_until("facts", || fleet.get("machines/m/facts").status == 200);
    let (facts, machine) = (fleet.read("machines/m/facts"), wait_for_status(&fleet, "m", "ready"));
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    assert_eq!(facts["os"]["kernel"], kernel.trim());
    assert!(
        facts["cpu"]["count"].as_u64() >= Some(1) && facts["memory"]["totalBytes"].as_u64() > Some(1 << 20)
    );
    assert_eq!(machine["state"]["factsAt"], facts["reportedAt"]);
    assert!(!machine.to_string().contains(kernel.trim()));
    assert_eq!(machine["capabilities"], json!([{"name": "gpu", "labels": {"model": "t4"}, "ready": true}]));
    let printed = fleet.run(&["machine", "facts", "m"]).ok();
    assert!(
        printed.lines().any(|line| line.starts_with("System") && line.contains(kernel.trim())),
        "{printed}"
    );
    assert!(fleet.run(&["machine", "list", "-l", "a=b"]).ok().contains("ready"));

    fleet.done(fleet.delete("machines/m"));
    fleet.create("machines", json!({"id": "m"}));
    fleet.get("machines/m/facts").problem(404, "no_facts");
    assert_eq!(fleet.read("machines/m")["guid"], machine["guid"]);
}

#[test]
fn parts_belong_to_their_machine_and_keep_what_they_name() {
    let fleet = Fleet::start();
    fleet.create("networks", json!({"id": "lan", "cidr": "fd00::/64", "gateway": "fd00::1"}));
    for id in ["a", "b"] {
        fleet.create("machines", json!({"id": id, "column": "rack-1"}));
    }
    let nic = |address| json!({"name": "eth0", "networkId": "lan", "addresses": [address]});
    fleet.done(fleet.post("machines/a/nics", nic("fd00::5")));
    let taken = fleet.post("machines/b/nics", nic("FD00:0::5")).problem(409, "already_exists");
    assert_eq!(taken, "this address is taken by nics/a.eth0");
    fleet.done(fleet.post("machines/b/nics", nic("fd00::6")));
    fleet.post("nics", json!({"machineId": "b", "name": "eth0"})).problem(409, "already_exists");
    fleet.create("disks", json!({"id": "a.data", "machineId": "a", "type": "nvme"}));
    assert_eq!(fleet.read("disks/a.data")["name"], "data");
    assert_eq!(fleet.ids("machines/a/nics"), ["a.eth0"]);
    assert_eq!(fleet.ids("machines/a/disks"), ["a.data"]);
    fleet.get("machines/c/nics").problem(404, "not_found");
    fleet.done(fleet.patch("nics/a.eth0", json!({"mtu": 9000})));
    assert_eq!(fleet.patch("nics/a.eth0", json!({"machineId": "b"})).refused_fields(), ["machineId"]);

    fleet.delete("networks/lan").problem(409, "in_use");
    fleet.delete("columns/rack-1").problem(409, "in_use");
    fleet.done(fleet.delete("machines/a"));
    assert_eq!((fleet.ids("nics"), fleet.ids("disks")), (vec!["b.eth0".to_owned()], vec![]));
    fleet.done(fleet.patch("machines/b", json!({"column": "rack-2"})));
    fleet.done(fleet.delete("columns/rack-1"));
    assert_eq!(fleet.ids("columns"), ["rack-2"]);
}

#[test]
fn mistakes_are_named_by_their_fields() {
    let fleet = Fleet::start();
    fleet.create("machines", json!({"id": "m"}));
    let ssh = json!({"host": "-v", "user": "a b", "hostKey": "SHA256:x", "secretId": "none"});
    for (collection, body, fields) in [
        ("machines", json!({"needs": [{"name": "gpu", "version": "1"}]}), &["needs[0].version"][..]),
        ("machines", json!({"needs": [{"name": "gpu", "labels": {"count": 8}}]}), &["needs[0].labels.count"]),
        (
            "machines",
            json!({"needs": [{"name": "gpu", "labels": {"model": []}}]}),
            &["needs[0].labels.model"],
        ),
        ("machines", json!({"column": "A", "settings": {"a": "x".repeat(70_000)}}), &["column", "settings"]),
        (
            "machines",
            json!({"ssh": ssh}),
            &["ssh.controlPlane", "ssh.host", "ssh.hostKey", "ssh.secretId", "ssh.user"],
        ),
        ("networks", json!({"cidr": "10.0.0.0/24", "gateway": "10.0.1.1", "vlan": 0}), &["gateway", "vlan"]),
        (
            "nics",
            json!({"machineId": "m", "addresses": ["10.0.0.1/8"], "mac": "x"}),
            &["addresses[0]", "mac"],
        ),
        ("disks", json!({"machineId": "gone", "device": "sda"}), &["device", "machineId"]),
    ] {
        let mut refused = fleet.post(collection, body).refused_fields();
        refused.sort();
        assert_eq!(refused, fields);
    }
    let detail = fleet.post("machines/m/disks", json!({"type": "tape"})).problem(400, "invalid_request");
    assert_eq!(detail, "type: expected one of hdd, ssd, nvme");
    fleet.post("machines/m:install", json!({})).problem(409, "no_ssh");

    assert_eq!(fleet.read("environment")["retention_config"], 30);
    assert_eq!(
        fleet.patch("environment", json!({"retention_config": -1})).refused_fields(),
        ["retention_config"]
    );
}

#[test]
fn an_installation_keeps_its_host_until_it_ends_and_names_it_in_no_log() {
    let fleet = Fleet::start();
    // It never answers. Where there is no `ssh`, the installation fails by itself.
    let silent = TcpListener::bind("127.0.0.77:0").unwrap();
    fleet.create("secrets", json!({"id": "key", "value": "stands for a PRIVATE KEY"}));
    let ssh = json!({
        "host": "127.0.0.77", "port": silent.local_addr().unwrap().port(),
        "hostKey": HOST_KEY, "secretId": "key", "controlPlane": fleet.url(),
    });
    fleet.create("machines", json!({"id": "m", "ssh": ssh}));
    let machine = fleet.read("machines/m");
    let operation = format!("operations/{}", text(&machine["state"]["installation"]["operationId"]));
    if std::process::Command::new("ssh").arg("-V").env_clear().output().is_ok() {
        assert_eq!(machine["state"]["status"], "installing");
        fleet.patch("machines/m", json!({"ssh": null})).problem(409, "installing");
        fleet.post("machines/m:install", json!({})).problem(409, "installing");
    }
    drop(silent);

    wait_for_status(&fleet, "m", "install_failed");
    let operation = fleet.read(&format!("{operation}?wait=20"));
    assert_eq!(operation["state"], "failed");
    let told = format!("{operation}{:?}{}", fleet.items("audit"), fleet.process.log());
    assert!(!told.contains("127.0.0.77"), "{told}");
    fleet.delete("secrets/key").problem(409, "in_use");
}
