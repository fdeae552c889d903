//! Which blobs the control plane gives over a link. The test itself is the node.

use pult_api::fleet::wire::{Fetch, FromNode, Hello, ToNode};
use pult_node::frames::{self, Frame};
use pult_node::link::{Dialer, LinkSettings, MeshSettings, Stream};
use serde_json::json;
use tokio::io::AsyncWriteExt as _;

use crate::fleet::harness::Fleet;
use crate::harness::{Answer, text};

async fn say(link: &mut Stream, message: FromNode) {
    let json = serde_json::to_vec(&message).unwrap();
    link.write_all(&[&(json.len() as u32).to_be_bytes()[..], &json].concat()).await.unwrap();
    link.flush().await.unwrap();
}

/// The link, and the first unit that comes over it.
async fn connect(url: &str, token: &str) -> (Stream, String) {
    let data = tempfile::tempdir().unwrap();
    let settings = LinkSettings {
        control_plane: Some(url.parse().unwrap()),
        ca: None,
        token: token.into(),
        data: data.path().into(),
        mesh: MeshSettings::default(),
    };
    let mut link = Box::pin(Dialer::new(&settings).unwrap().dial()).await.unwrap();
    let hello =
        Hello { version: "1".into(), ledger: "l".into(), held: Vec::new(), facts: Default::default() };
    say(&mut link, FromNode::Hello(Box::new(hello))).await;
    loop {
        if let ToNode::Unit(instruction) = frames::read(&mut link).await.unwrap() {
            return (link, instruction.id);
        }
    }
}

async fn fetch(link: &mut Stream, transfer: u32, unit: &str, digest: &str, offset: u64) -> (String, bool) {
    say(link, FromNode::Fetch(Fetch { transfer, unit: unit.into(), digest: digest.into(), offset })).await;
    let mut received = String::new();
    loop {
        match frames::read_frame(link, frames::MOST_BYTES).await.unwrap().0 {
            Frame::Part { bytes, .. } => received += str::from_utf8(&bytes).unwrap(),
            Frame::Message(ToNode::Fetched { error, .. }) => return (received, error.is_none()),
            Frame::Message(_) => {}
        }
    }
}

#[test]
fn a_machine_gets_only_the_blobs_that_its_own_orders_name() {
    let fleet = Fleet::start();
    let tokens = ["a", "b"].map(|id| fleet.machine(id, json!({})));
    let [named, other] = ["the binary", "a report"].map(|bytes| {
        text(&Answer::of(fleet.command("POST", "blobs").body(bytes)).is(201)["digest"]).to_owned()
    });
    fleet.post("processes", json!({"id": "p", "machineId": "b", "command": ["true"]})).is(202);
    fleet.create("pipelines", json!({"id": "p", "grants": {"machineIds": ["a"]}}));
    fleet.post("runs", json!({"id": "r", "pipelineId": "p"})).is(202);
    let leader = fleet.with(text(&fleet.post("runs/r:lead", json!({"leader": "test"})).is(200)["token"]));
    let work = json!({"activity": {"binary": named, "function": "f", "machineIds": ["a"]}});
    let step = json!({"key": "k", "name": "k", "fingerprint": "k", "work": work});
    // It waits for an end that never comes.
    std::thread::spawn(move || drop(leader.command("POST", "runs/r/steps").json(&step).send()));

    let checks = async {
        let ((mut a, unit), (mut b, _)) =
            tokio::join!(connect(fleet.url(), &tokens[0]), connect(fleet.url(), &tokens[1]));
        assert_eq!(fetch(&mut a, 1, &unit, &named, 4).await, ("binary".into(), true));
        assert_eq!(fetch(&mut a, 2, &unit, &other, 0).await, (String::new(), false));
        assert_eq!(fetch(&mut a, 3, "absent", &named, 0).await, (String::new(), false));
        assert_eq!(fetch(&mut b, 1, &unit, &named, 0).await, (String::new(), false));
    };
    let checks = async { tokio::time::timeout(std::time::Duration::from_secs(60), Box::pin(checks)).await };
    tokio::runtime::Runtime::new().unwrap().block_on(checks).unwrap();
}
