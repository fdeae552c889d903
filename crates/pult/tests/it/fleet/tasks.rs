//! Tasks: their locks, their end by `terminate`, their schedules and their pruning.

use pult_api::time::Time;
use serde_json::{Value, json};

use super::harness::Node;
use super::model_api::{Model, fleet_with_model_api};
use crate::harness::{Api, text, wait_for, wait_until};

fn add_rule(api: &Api) {
    let template = "unit {{ machine.rackunit }}\n";
    api.create(
        "config-rules",
        json!({"id": "r", "selector": {"labels": {}}, "path": "/etc/r", "template": template}),
    );
}

#[track_caller]
fn configure(model: &Model, path: &str, body: Value) -> String {
    text(&model.send("POST", &format!("{path}/action/configure/"), body).is(200)["task"]["guid"]).into()
}

#[track_caller]
fn await_status(model: &Model, task: &str, status: &str) {
    wait_until(status, || model.read(&format!("task/{task}/"))["status"] == status);
}

#[test]
fn a_configure_holds_its_machines_through_a_restart_until_it_is_terminated() {
    let (mut fleet, model) = fleet_with_model_api(&[]);
    let token = fleet.machine("a", json!({"rackunit": 1}));
    fleet.machine("b", json!({"rackunit": 1}));
    fleet.create("nics", json!({"id": "n", "machineId": "a"}));
    add_rule(&fleet);
    let task = configure(&model, "machine/a/nic/n", json!({"targets": model.guid("machine", "a")}));
    await_status(&model, &task, "STARTED");
    fleet.restart("");
    let model = Model::of(&fleet);

    assert_eq!(model.read("machine/a/")["lockedBy"], task);
    for refused in [
        model.send("PUT", "machine/a/", json!({"rackunit": 2})),
        model.call("PUT", "machine/a/nic/n/mtu/1500"),
        model.send("POST", "machine/b/action/configure/", json!({"targets": ["b", "a"]})),
        fleet.patch("machines/a", json!({"rackunit": 2})),
        fleet.post("disks", json!({"machineId": "a"})),
        fleet.delete("machines/a"),
    ] {
        assert!(refused.problem(423, "locked").contains(&task));
    }
    model.send("PUT", "machine/b/", json!({"rackunit": 2})).is(200);

    for _ in 0..2 {
        assert_eq!(
            model.call("POST", &format!("task/{task}/action/terminate/")).is(200)["task"]["status"],
            "REVOKED"
        );
    }
    model.send("PUT", "machine/a/", json!({"rackunit": 3})).is(200);
    let second = configure(&model, "machine/a", json!({}));
    assert!(fleet.cli(&["operation", "terminate", &second]).output().unwrap().status.success());
    fleet.patch("machines/a", json!({"rackunit": 4})).is(202);

    let node = Node::start(&token, &["--control-plane", fleet.url()]);
    let third = configure(&model, "machine/a", json!({}));
    await_status(&model, &third, "SUCCESS");
    assert_eq!(node.file("/etc/r").unwrap(), "unit 4\n");
    model.send("PUT", "machine/a/", json!({"rackunit": 5})).is(200);
    assert_eq!(model.each("task/", "guid"), [third, second, task]);
    assert_eq!(model.each("task/?limit=2", "status"), ["SUCCESS", "REVOKED"]);
}

#[test]
fn without_targets_a_configure_takes_the_machines_that_the_record_concerns() {
    let (fleet, model) = fleet_with_model_api(&[]);
    fleet.machine("a", json!({"rackunit": 1, "column": "c"}));
    fleet.machine("b", json!({"rackunit": 1, "labels": {"role": "gpu"}}));
    fleet.create("networks", json!({"id": "lan", "cidr": "10.0.0.0/24"}));
    fleet.create("nics", json!({"machineId": "b", "networkId": "lan"}));
    add_rule(&fleet);
    let rule =
        json!({"id": "gpu", "selector": {"labels": {"role": "gpu"}}, "path": "/etc/gpu", "template": "x"});
    fleet.create("config-rules", rule);
    for (path, expected) in [
        ("column/c", [true, false]),
        ("network/lan", [false, true]),
        ("configrule/gpu", [false, true]),
        ("environment/main", [true, true]),
    ] {
        let task = configure(&model, path, json!({}));
        let machines = model.read("machine/");
        assert_eq!([0, 1].map(|index| machines[index]["lockedBy"] == task), expected, "{path}");
        model.call("POST", &format!("task/{task}/action/terminate/")).is(200);
    }
}

#[test]
fn schedules_start_jobs_and_configures_and_only_ended_tasks_are_pruned() {
    let (fleet, model) = fleet_with_model_api(&[]);
    let node = fleet.node("a", json!({"rackunit": 7}));
    fleet.machine("away", json!({}));
    add_rule(&fleet);
    let job =
        json!({"method": "POST", "path": "/jobs", "body": {"machineIds": ["a"], "command": ["echo", "hi"]}});
    for (id, action) in [("job", job), ("files", json!({"method": "POST", "path": "/machines/a:configure"}))]
    {
        fleet.create(
            "schedules",
            json!({"id": id, "cron": "* * * * * *", "enabled": false, "action": action}),
        );
        model.call("PUT", &format!("taskschedule/{id}/enabled/True")).is(200);
        wait_until("a run", || !fleet.read(&format!("schedules/{id}"))["state"]["lastRun"].is_null());
        model.call("PUT", &format!("taskschedule/{id}/enabled/False")).is(200);
    }
    let ended = wait_for("the tasks to end", || {
        Some(model.each("task/", "status")).filter(|all| all.iter().all(|status| status == "SUCCESS"))
    });
    assert_eq!(node.file("/etc/r").unwrap(), "unit 7\n");
    assert!(!fleet.ids("jobs").is_empty());

    let open = fleet.post("jobs", json!({"id": "open", "machineIds": ["away"], "command": ["true"]})).is(202);
    let open = text(&open["operationId"]);
    // A job holds nothing.
    model.send("PUT", "machine/away/", json!({"rackunit": 2})).is(200);
    let oldest = model.each("task/", "guid").pop().unwrap();
    let long_ago = Time::now() - std::time::Duration::from_secs(3 * 24 * 3600);
    let mut journal = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = pult_store::Store::connect(&fleet.database()).await.unwrap();
        let journal = pult_engine::load(&mut store.read().await.unwrap(), &oldest).await.unwrap().unwrap();
        store.close().await;
        journal
    });
    (journal.created_at, journal.updated_at) = (long_ago, long_ago);
    let document = serde_json::to_string(&journal).unwrap().replace('\'', "''");
    fleet.sql(&format!("UPDATE operations SET document = '{document}' WHERE id = '{oldest}'"));

    let environment = format!("environment/{}/", model.guid("environment", "main"));
    model.send("PUT", &environment, json!({"retention_config": 2})).is(200);
    wait_until("the old task to go", || model.call("GET", &format!("task/{oldest}/")).status == 404);
    assert_eq!(model.each("task/", "guid").len(), ended.len());
    model.send("PUT", &environment, json!({"retention_config": 0})).is(200);
    wait_until("the ended tasks to go", || model.each("task/", "guid") == [open]);
    assert_eq!(fleet.ids("jobs"), ["open"]);
    assert!(!fleet.items("operations?resource=machines/a").is_empty());
}
