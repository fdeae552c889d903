//! The Model API: certificates, documents and what it may reach.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::PathBuf;

use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::harness::Fleet;
use crate::harness::{Answer, Api, Server, text, wait_until};

/// A client with the files that a server has now.
pub struct Model {
    http: Client,
    url: String,
}

pub fn fleet_with_model_api(args: &[&str]) -> (Fleet, Model) {
    let server = Server::with_settings(&[&["--model-listen", "127.0.0.1:0"], args].concat(), "");
    let model = Model::of(&server);
    (Fleet { server }, model)
}

fn ssl(server: &Server) -> PathBuf {
    server.data().join("ssl").canonicalize().unwrap()
}

impl Model {
    pub fn of(server: &Server) -> Self {
        let [ca, certificate, key] =
            ["ca.cert", "machine.cert", "machine.key"].map(|it| ssl(server).join(it));
        let tls = pult_net::mutual_client_tls(&ca, &certificate, &key).unwrap();
        let url = fs::read_to_string(server.data().join("model-api.url")).unwrap().trim().into();
        Self { http: Client::builder().tls_backend_preconfigured(tls).no_proxy().build().unwrap(), url }
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http.request(method.parse().unwrap(), format!("{}/model/{path}", self.url))
    }

    pub fn call(&self, method: &str, path: &str) -> Answer {
        Answer::of(self.request(method, path))
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> Answer {
        Answer::of(self.request(method, path).json(&body))
    }

    /// What the answer's one key holds.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        let answer = self.call("GET", path).is(200);
        assert_eq!(answer.as_object().unwrap().len(), 1, "{answer}");
        answer.as_object().unwrap().values().next().unwrap().clone()
    }

    #[track_caller]
    pub fn each(&self, path: &str, field: &str) -> Vec<String> {
        self.read(path).as_array().unwrap().iter().map(|item| text(&item[field]).into()).collect()
    }

    #[track_caller]
    pub fn guid(&self, entity: &str, name: &str) -> String {
        let all = self.read(&format!("{entity}/"));
        text(&all.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()["guid"]).into()
    }
}

#[test]
fn only_a_current_certificate_is_let_in_and_a_rotation_ends_open_connections_too() {
    let (mut fleet, model) = fleet_with_model_api(&[]);
    let first = ssl(&fleet);
    assert!(first.file_name().unwrap().to_str().unwrap().starts_with("ssl."));
    assert_eq!(first.join("machine.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let stranger = Api::new(&model.url, &fleet.credential, Some(&first.join("ca.cert")));
    for path in ["/", "/model/machine/"] {
        stranger.get(path).problem(400, "certificate_required");
    }
    model.call("GET", "machine/").is(200);

    fleet.restart("");
    assert_eq!(ssl(&fleet), first);
    let model = Model::of(&fleet);
    model.call("GET", "machine/").is(200);

    assert!(fleet.cli(&["model-api", "rotate"]).output().unwrap().status.success());
    model.call("GET", "machine/").problem(400, "certificate_refused");
    wait_until("new files", || ssl(&fleet) != first);
    Model::of(&fleet).call("GET", "machine/").is(200);
    assert_eq!(fleet.items("audit?action=environment.rotate_certificates").len(), 1);
}

#[test]
fn certificates_are_renewed_before_they_expire_without_a_restart() {
    let (fleet, old) = fleet_with_model_api(&["--model-cert-lifetime", "10s"]);
    let first = ssl(&fleet);
    old.call("GET", "machine/").is(200);
    wait_until("the first certificate to expire", || old.call("GET", "machine/").status == 400);
    assert_ne!(ssl(&fleet), first);
    Model::of(&fleet).call("GET", "machine/").is(200);
}

#[test]
fn it_is_a_second_spelling_of_the_same_resources() {
    let (fleet, model) = fleet_with_model_api(&[]);
    fleet.create("machines", json!({"id": "a", "role": "gpu", "column": "c", "settings": {"x": 1, "y": 2}}));
    fleet.create("machines", json!({"id": "b", "column": "d"}));
    fleet.create("nics", json!({"id": "a.eth0", "machineId": "a"}));
    fleet.create(
        "config-rules",
        json!({"id": "r", "selector": {"labels": {}}, "path": "/etc/r", "template": "r\n"}),
    );
    let [a, b, c, nic] = [("machine", "a"), ("machine", "b"), ("column", "c"), ("nic", "eth0")]
        .map(|(entity, name)| model.guid(entity, name));
    let path = format!("machine/{a}/");
    let stale = model.call("GET", &path).is(200);
    assert_eq!((&stale["machine"]["role"], &stale["machine"]["status"]), (&json!("gpu"), &json!("waiting")));

    assert_eq!(model.send("PUT", &path, json!({"rackunit": 12})).is(200)["machine"]["rackunit"], 12);
    let machine = fleet.read("machines/a");
    assert_eq!((&machine["rackunit"], &machine["role"]), (&json!(12), &json!("gpu")));
    assert_eq!(fleet.items("audit?action=machine.update")[0]["actor"], "service:model-api");

    let mut edited = stale.clone();
    edited["machine"]["settings"] = json!({"x": 3});
    model.send("PUT", &path, edited).is(200);
    let machine = fleet.read("machines/a");
    assert_eq!((&machine["settings"], &machine["rackunit"]), (&json!({"x": 3}), &Value::Null));
    assert_eq!(model.send("PUT", &format!("machine/{b}/"), stale).refused_fields(), ["guid", "id"]);

    // Whatever is read can be sent back.
    for entity in ["machine", "nic", "column", "configrule", "environment", "taskschedule"] {
        let listed = model.read(&format!("{entity}/"))[0].take();
        let after =
            model.send("PUT", &format!("{entity}/{}/", text(&listed["guid"])), listed.clone()).is(200);
        assert_eq!(after[entity]["revision"], listed["revision"], "{entity}");
    }

    model.call("PUT", &format!("machine/{a}/nic/{nic}/mtu/9000")).is(200);
    assert_eq!(fleet.read("nics/a.eth0")["mtu"], 9000);
    model.call("GET", &format!("machine/{b}/nic/{nic}/")).problem(404, "not_found");
    assert_eq!(
        [a.clone(), b.clone()].map(|it| model.each(&format!("machine/{it}/nic/"), "name").len()),
        [1, 0]
    );

    let proxy = format!("column/{c}/action/proxy/machine/");
    assert_eq!(model.each(&proxy, "name"), ["a"]);
    model.send("PUT", &format!("{proxy}{b}/"), json!({"rackunit": 3})).problem(404, "not_found");
    model.send("PUT", &format!("machine/{b}/"), json!({"column": c})).is(200);
    model.send("PUT", &format!("{proxy}{b}/"), json!({"rackunit": 3})).is(200);
    assert_eq!(fleet.read("machines/b")["rackunit"], 3);

    let page = model.call("GET", "machine/?limit=1");
    assert_eq!(page.headers["link"], r#"</model/machine/?limit=1&cursor=a>; rel="next""#);
    assert_eq!(model.each("machine/?limit=1&cursor=a", "name"), ["b"]);
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let (fleet, model) = fleet_with_model_api(&[]);
    fleet.create("machines", json!({"id": "a"}));
    fleet.create("disks", json!({"id": "d", "machineId": "a"}));
    let wrong = model.send("PUT", "disk/d/", json!({"type": "tape"})).problem(400, "invalid_request");
    assert_eq!(wrong, "type: expected one of hdd, ssd, nvme");
    let wrong = model.send("PUT", "machine/a/", json!({"status": "fine"})).problem(400, "invalid_request");
    assert!(wrong.contains("ready, offline"), "{wrong}");
    for (body, field) in [
        (json!({"rackunit": "twelve"}), "rackunit"),
        (json!({"rack_unit": null}), "rack_unit"),
        (json!({"status": "ready"}), "status"),
        (json!({"parent": "tiers/t"}), "parent"),
    ] {
        assert_eq!(model.send("PUT", "machine/a/", body).refused_fields(), [field]);
    }
    let untyped = model.request("PUT", "machine/a/").body(r#"{"rackunit": 12}"#);
    assert_eq!(Answer::of(untyped).refused_fields(), ["Content-Type"]);
    model.send("PUT", "machine/a/", json!([])).problem(400, "malformed_json");
    for path in ["machine/?limit=0", "machine/?limit=x", "machine/?limt=1", "task/?cursor=x"] {
        model.call("GET", path).is(400);
    }
    assert!(model.call("GET", "token/").problem(404, "unknown_route").contains("configrule"));
    model.call("GET", &format!("column/{}/", model.guid("machine", "a"))).problem(404, "not_found");
    model.call("DELETE", "machine/a/").problem(405, "method_not_allowed");
    let unknown = model.send("POST", "machine/a/action/configure/", json!({"targets": ["a", "z"]}));
    assert_eq!(unknown.refused_fields(), ["targets"]);
    assert_eq!((fleet.read("machines/a")["revision"].clone(), model.read("task/")), (json!(1), json!([])));
    assert!(fleet.items("audit?action=disk.update").iter().any(|entry| entry["outcome"] == "refused"));
}

#[test]
fn it_reaches_no_secret_and_neither_gains_nor_lends_a_right() {
    let (fleet, model) = fleet_with_model_api(&[]);
    fleet.create("machines", json!({"id": "a"}));
    fleet.create("secrets", json!({"id": "s", "value": "private"}));
    let ssh = json!({"ssh": {"host": "127.0.0.1", "secretId": "s"}});
    model.send("PUT", "machine/a/", ssh).problem(403, "forbidden");

    let tier =
        json!({"method": "POST", "path": "/tiers", "body": {"requestsPerMinute": 1, "tokensPerMinute": 1}});
    let configure = json!({"method": "POST", "path": "/machines/a:configure"});
    for (id, action) in [("other", &tier), ("ours", &configure)] {
        fleet.create("schedules", json!({"id": id, "cron": "@yearly", "enabled": false, "action": action}));
    }
    let path = |name: &str, rest: &str| format!("taskschedule/{}/{rest}", model.guid("taskschedule", name));
    model.call("PUT", &path("other", "enabled/True")).problem(403, "forbidden");
    assert_eq!(model.read(&path("other", "")).get("action"), None);
    model.send("PUT", &path("ours", ""), json!({"action": tier})).problem(403, "forbidden");
    assert!(
        model
            .call("PUT", &path("ours", "enabled/Yes"))
            .problem(400, "invalid_request")
            .contains("True, False")
    );
    model.call("PUT", &path("ours", "enabled/True")).is(200);
    let schedule = fleet.read("schedules/ours");
    assert_eq!((&schedule["enabled"], &schedule["runsAs"]), (&json!(true), &json!("service:admin")));

    model.call("PUT", &path("pult.task-retention", "enabled/True")).is(200);
    model.call("PUT", &path("pult.task-retention", "enabled/False")).problem(409, "owned_by_pult");
    // An operation that is no task is out of reach.
    let operation = &fleet.items("operations?limit=1")[0]["id"];
    model.call("GET", &format!("task/{}/", text(operation))).is(404);
    model.call("POST", &format!("task/{}/action/terminate/", text(operation))).is(404);
}
