//! Links, node tokens and hops, with real processes on loopback.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::harness::{Fleet, Node};
use crate::harness::{Server, text, wait_for, wait_until};

const ANY_PORT: &str = "127.0.0.1:0";

fn mesh_address(log: impl Fn() -> String) -> String {
    wait_for("the mesh port", || {
        Some(log().split_once("the mesh listens on ")?.1.split_once(['\n', '"'])?.0.to_owned())
    })
}

/// Starts the node of a new machine.
fn node(fleet: &Fleet, id: &str, args: &[&str]) -> Node {
    Node::start(&fleet.machine(id, json!({})), args)
}

/// The same for an admitted hop that listens. Also gives its address.
fn hop(fleet: &Fleet, id: &str, args: &[&str]) -> (Node, String) {
    let token = fleet.machine(id, json!({}));
    fleet.create("hops", json!({"id": id}));
    let node = Node::start(&token, &[args, &["--mesh-listen", ANY_PORT]].concat());
    let address = mesh_address(|| node.log());
    (node, address)
}

fn seen(fleet: &Fleet, id: &str) -> Value {
    fleet.read("mesh")["nodes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|node| node["machineId"] == id)
        .unwrap()
        .clone()
}

#[track_caller]
fn wait_for_way(fleet: &Fleet, id: &str, via: &[&str]) {
    wait_until(&format!("{id} to link via {via:?}"), || {
        let node = seen(fleet, id);
        node["connectedSince"].is_string() && node["via"] == json!(via)
    });
}

#[track_caller]
fn wait_for_routes(fleet: &Fleet, id: &str, count: usize) {
    wait_until(&format!("{id} to have {count} routes"), || {
        seen(fleet, id)["routes"].as_array().map_or(0, Vec::len) == count
    });
}

#[test]
fn a_node_token_is_bound_to_one_machine_opens_no_route_and_ends_with_it() {
    let fleet = Fleet::start();
    let token = fleet.machine("gpu", json!({}));
    for (body, field) in [
        (json!({"role": "node"}), "machineId"),
        (json!({"role": "node", "machineId": "absent"}), "machineId"),
        (json!({"role": "admin", "machineId": "gpu"}), "machineId"),
        (json!({"role": "node", "machineId": "gpu", "namespace": "default"}), "namespace"),
        (json!({"role": "node", "machineId": "gpu", "parent": "namespaces/default"}), "parent"),
    ] {
        assert_eq!(fleet.post("tokens", body).refused_fields(), [field]);
    }
    let for_gpu = json!({"role": "node", "machineId": "gpu"});
    let bound_admin = fleet.issue("tokens", json!({"role": "admin", "namespace": "default"}));
    for caller in [fleet.user("ada", &[]), bound_admin, fleet.with(&token)] {
        caller.post("tokens", for_gpu.clone()).problem(403, "forbidden");
    }
    for path in ["me", "kinds", "machines", "mesh", "tokens"] {
        fleet.with(&token).get(path).problem(403, "forbidden");
    }

    // An admin's token is no node's, and neither is what the store holds of a node's.
    let hash = pult_api::secret::Sha256::of(&token).to_string();
    for wrong in [&fleet.credential, &hash] {
        Node::start(wrong, &["--control-plane", fleet.url()]).wait_for_log("does not have the role node");
    }
    fleet.done(fleet.delete("machines/gpu"));
    fleet.get("tokens/node-gpu").is(404);
    fleet.machine("gpu", json!({}));
    Node::start(&token, &["--control-plane", fleet.url()]).wait_for_log("unknown, expired or revoked");
}

#[test]
fn a_node_keeps_to_the_installation_that_it_met_first() {
    let (ours, other) = (Fleet::start(), Fleet::start());
    let mut node = ours.node("gpu", json!({}));
    let key = ours.run(&["mesh", "key"]).ok();
    assert_eq!(std::fs::read_to_string(node.data().join("control-plane.key")).unwrap(), key);

    node.token = other.machine("gpu", json!({}));
    node.args = vec!["--control-plane".into(), other.url().into()];
    node.restart();
    node.wait_for_log("not the control plane that this node belongs to");
    assert!(seen(&other, "gpu")["connectedSince"].is_null());

    node.args.extend(["--control-plane-key".into(), text(&other.read("mesh")["key"]).into()]);
    node.restart();
    wait_for_way(&other, "gpu", &[]);
}

#[test]
fn a_circuit_passes_hops_whichever_side_of_each_edge_dials() {
    let fleet = Fleet::start();
    // control plane -> dmz <- middle -> inner <- gpu, where each arrow is who dials.
    let (_dmz, dmz) = hop(&fleet, "dmz", &[]);
    let (_inner, inner) = hop(&fleet, "inner", &[]);
    let _middle = node(&fleet, "middle", &["--hop", "--mesh-peer", &dmz, "--mesh-peer", &inner]);
    fleet.run(&["mesh", "admit", "middle"]).ok();
    fleet.run(&["mesh", "admit", "dmz", "--address", &dmz]).ok();
    wait_for_routes(&fleet, "inner", 1);
    let _gpu = node(&fleet, "gpu", &["--mesh-peer", &inner]);
    fleet.machine("spare", json!({}));
    wait_for_way(&fleet, "gpu", &["inner", "middle", "dmz"]);
    wait_for_way(&fleet, "inner", &["middle", "dmz"]);

    let drawn = fleet.run(&["mesh"]).ok();
    let expected = [
        "control plane",
        "└─ dmz  hop, dialled by the control plane;",
        "   └─ middle  hop, dials dmz;",
        "      └─ inner  hop, dialled by middle;",
        "         └─ gpu  connected",
        "",
        "not connected: spare",
    ];
    assert_eq!(drawn.lines().count(), expected.len(), "{drawn}");
    assert!(drawn.lines().zip(expected).all(|(line, start)| line.starts_with(start)), "{drawn}");
}

#[test]
fn only_admitted_hops_relay_and_a_dismissal_or_a_revocation_moves_their_links() {
    let fleet = Fleet { server: Server::with_settings(&["--mesh-listen", ANY_PORT], "") };
    let port = mesh_address(|| fleet.process.log());
    let first = node(&fleet, "first", &["--mesh-peer", &port, "--mesh-listen", ANY_PORT]);
    let first_address = mesh_address(|| first.log());
    first.wait_for_log("run `pult mesh admit first`");
    let (_second, second) = hop(&fleet, "second", &["--control-plane", fleet.url()]);
    wait_for_routes(&fleet, "second", 1);
    let gpu = node(&fleet, "gpu", &["--mesh-peer", &first_address, "--mesh-peer", &second]);
    wait_for_way(&fleet, "gpu", &["second"]);

    fleet.run(&["mesh", "admit", "first"]).ok();
    wait_for_routes(&fleet, "first", 1);
    fleet.run(&["mesh", "dismiss", "second"]).ok();
    assert_ne!(seen(&fleet, "gpu")["via"], json!(["second"]));
    wait_for_way(&fleet, "gpu", &["first"]);
    wait_for_routes(&fleet, "second", 0);
    wait_for_way(&fleet, "second", &[]);

    fleet.issue("tokens", json!({"role": "node", "machineId": "first"}));
    fleet.run(&["token", "revoke", "node-first"]).ok();
    for id in ["first", "gpu"] {
        assert!(seen(&fleet, id)["connectedSince"].is_null(), "{id}");
    }
    gpu.wait_for_log("no route to the control plane");
}

#[test]
fn a_ring_of_hops_routes_around_a_killed_one_and_keeps_no_route_of_its_own_making() {
    let fleet = Fleet::start();
    let (mut left, left_address) = hop(&fleet, "left", &["--control-plane", fleet.url()]);
    let (_near, near) = hop(&fleet, "near", &["--mesh-peer", &left_address]);
    let (_far, far) = hop(&fleet, "far", &["--mesh-peer", &near]);
    let (_back, back) = hop(&fleet, "back", &["--mesh-peer", &near, "--mesh-peer", &far]);
    wait_for_routes(&fleet, "back", 2);
    let _gpu = node(&fleet, "gpu", &["--mesh-peer", &far]);
    wait_for_way(&fleet, "gpu", &["far", "near", "left"]);

    left.kill();
    for id in ["near", "far", "back"] {
        wait_for_routes(&fleet, id, 0);
    }
    let _right = hop(&fleet, "right", &["--control-plane", fleet.url(), "--mesh-peer", &back]);
    wait_until("the node to come the other way", || {
        seen(&fleet, "gpu")["via"].as_array().unwrap().ends_with(&[json!("back"), json!("right")])
    });
}

#[test]
fn a_hop_with_a_second_token_goes_on_relaying_and_its_machine_takes_its_admission_along() {
    let fleet = Fleet::start();
    let (_hop, address) = hop(&fleet, "edge", &["--control-plane", fleet.url()]);
    let gpu = node(&fleet, "gpu", &["--mesh-peer", &address]);
    wait_for_way(&fleet, "gpu", &["edge"]);
    fleet.run(&["token", "create", "--role", "node", "--machine", "edge", "--id", "unused"]).ok();
    fleet.run(&["token", "revoke", "unused"]).ok();
    assert!(seen(&fleet, "gpu")["via"] == json!(["edge"]) && !gpu.log().contains("the link has ended"));

    fleet.done(fleet.delete("machines/edge"));
    assert!(fleet.ids("hops").is_empty() && seen(&fleet, "gpu")["connectedSince"].is_null());
}

#[test]
fn a_wrong_port_or_address_is_named_and_disturbs_nothing() {
    let fleet = Fleet { server: Server::with_settings(&["--mesh-listen", ANY_PORT], "") };
    let (port, token) = (mesh_address(|| fleet.process.log()), fleet.machine("gpu", json!({})));
    let mut stranger = TcpStream::connect(&port).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let _ = stranger.read_to_end(&mut Vec::new());

    let api = fleet.url().trim_start_matches("http://");
    Node::start(&token, &["--mesh-peer", api]).wait_for_log("this is not a mesh port");
    Node::start(&token, &["--control-plane", &format!("http://{port}")])
        .wait_for_log("the answer is not HTTP");
    for (args, words) in [
        (&["--mesh-peer", "https://hop"][..], "must be HOST or HOST:PORT"),
        (&["--mesh-listen", &port], "(--mesh-listen)"),
        (&["--mesh-peer", &port, "--control-plane-key", "abc"], "64 hexadecimal digits"),
    ] {
        let mut node = Node::start(&token, args);
        assert!(!node.wait_for_exit().success() && node.log().contains(words), "{}", node.log());
    }
    assert_eq!(fleet.post("hops", json!({"id": "gpu", "address": "a b"})).refused_fields(), ["address"]);
    assert_eq!(fleet.post("hops", json!({"id": "absent"})).refused_fields(), ["machineId"]);

    // Until a key is pinned, a refusal through a peer could be anybody's.
    Node::start("cpt_wrong", &["--mesh-peer", &port]).wait_for_log("role node; trying again");

    let _node = Node::start(&token, &["--mesh-peer", &port]);
    wait_for_way(&fleet, "gpu", &[]);
}
