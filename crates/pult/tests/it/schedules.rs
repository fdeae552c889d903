//! Commands that run by the clock, and pult's own periodic work.

use std::collections::BTreeSet;
use std::time::Duration;

use pult_api::time::Time;
use serde_json::{Value, json};

use crate::cli::shell::Platform;
use crate::harness::{Api, Issuer, Process, Server, SigningKey, pult, text, wait_for, wait_until};

const EACH_SECOND: &str = "* * * * * *";
const NEW_YEAR: &str = "0 0 1 1 *";

fn post(path: &str, body: Value) -> Value {
    json!({"method": "POST", "path": path, "body": body})
}

/// Each run leaves one more secret-free resource behind.
fn add_tier() -> Value {
    post("/tiers", json!({"requestsPerMinute": 1, "tokensPerMinute": 1}))
}

fn schedule(api: &Api, id: &str, cron: &str, action: Value) {
    api.create("schedules", json!({"id": id, "cron": cron, "action": action}));
}

fn run_ending(api: &Api, id: &str, outcome: &str) -> Value {
    wait_for(outcome, || {
        let run = api.read(&format!("schedules/{id}"))["state"]["lastRun"].take();
        (run["outcome"] == outcome).then_some(run)
    })
}

/// The due times of the runs, oldest first.
fn due_times(api: &Api) -> Vec<Time> {
    let runs = api.items("audit?action=schedule.run&limit=1000");
    runs.iter().rev().map(|run| text(&run["input"]["dueAt"]).parse().unwrap()).collect()
}

fn stop_reason(api: &Api, id: &str) -> String {
    let stopped = wait_for("the schedule to stop", || {
        Some(api.read(&format!("schedules/{id}"))).filter(|schedule| schedule["enabled"] == false)
    });
    assert_eq!(stopped["state"]["nextRunAt"], Value::Null);
    text(&stopped["state"]["stoppedBecause"]).to_owned()
}

#[test]
fn an_applied_schedule_runs_its_command_with_an_etag_supplied_and_shows_the_outcome() {
    let server = Server::start();
    server.set_up_models();
    let key = server.key("k", json!({}));
    let (admin, shell) = (server.with(&server.credential), Platform::around(server));
    shell.write(
        "night.yaml",
        "kind: Schedule\nid: night\ncron: '*/3 * * * * *'\ntimezone: Europe/Berlin\n\
         action: {method: PATCH, path: /models/m, body: {desiredState: disabled}}\n",
    );
    shell.pult(&["apply", "-f", "night.yaml"]).ok();
    let run = run_ending(&admin, "night", "succeeded");
    key.chat("chat").is(404);
    let operation = admin.read(&format!("operations/{}", text(&run["operationId"])));
    assert_eq!(
        (&operation["type"], &operation["requester"]),
        (&json!("model.update"), &json!("service:admin"))
    );
    let audited = admin.items("audit?resource=schedules/night&action=schedule.run");
    assert!(audited.iter().any(|entry| entry["operationId"] == run["operationId"]), "{audited:?}");
    shell.pult(&["diff", "-f", "night.yaml"]).ok();
    shell.pult(&["get", "schedules"]).prints("service:admin").prints("pult.retention");
}

#[test]
fn each_due_time_fires_once_through_crashes_and_missed_times_are_made_up_once() {
    let mut server = Server::start();
    // On PostgreSQL, a second worker takes over at each crash.
    let (folder, url) = (tempfile::tempdir().unwrap(), server.database_url());
    let mut second = server.database().is_shared().then(|| {
        let mut command = pult(&["serve", "--role", "worker", "--listen", "127.0.0.1:0", "--database", &url]);
        command
            .arg("--data")
            .arg(folder.path())
            .arg("--master-key-file")
            .arg(server.data().join("master.key"));
        Process::start(&mut command)
    });
    schedule(&server, "s", EACH_SECOND, add_tier());
    for runs in [1, 3, 5] {
        wait_until("more runs", || due_times(&server).len() >= runs);
        server.restart("");
    }
    second.iter_mut().for_each(Process::kill);
    server.process.kill();
    let (from, until) = (Time::now(), Time::now() + Duration::from_secs(4));
    wait_until("some times to be missed", || Time::now() > until);
    server.restart("");
    wait_until("a run after the outage", || due_times(&server).last() > Some(&until));
    server.done(server.patch("schedules/s", json!({"enabled": false})));

    let times = due_times(&server);
    assert_eq!((BTreeSet::from_iter(&times).len(), server.items("tiers").len()), (times.len(), times.len()));
    assert!(times.iter().filter(|time| (from..until).contains(time)).count() <= 1, "{times:?}");
}

#[test]
fn a_run_waits_for_the_one_before_it() {
    let server = Server::with_settings(&[], "tier.create/confirming/before=hang");
    schedule(&server, "s", EACH_SECOND, add_tier());
    let first = run_ending(&server, "s", "running");
    let next: Time = text(&server.read("schedules/s")["state"]["nextRunAt"]).parse().unwrap();
    wait_until("more times to pass", || Time::now() > next + Duration::from_secs(2));
    assert_eq!(due_times(&server).len(), 1);
    server.post(&format!("operations/{}:cancel", text(&first["operationId"])), json!({})).is(202);
    wait_until("the next run", || due_times(&server).get(1) == Some(&next));
}

#[test]
fn a_schedule_stops_with_its_editor_until_somebody_takes_it_over() {
    let server = Server::start();
    let by_token = server.issue("tokens", json!({"id": "robot", "role": "admin"}));
    let [ada, bob] = ["ada", "bob"].map(|name| server.user(name, &[]));
    server.grant("human:ada", "admin", "control_plane:main");
    let right = server.grant("human:bob", "admin", "control_plane:main");
    for (editor, id) in [(&by_token, "revoked"), (&ada, "offboarded"), (&bob, "demoted")] {
        schedule(editor, id, EACH_SECOND, add_tier());
    }
    server.done(server.patch("schedules/revoked", json!({"labels": {"a-label": "takes-nothing-over"}})));
    server.post("tokens/robot:revoke", json!({})).is(200);
    server.create("offboardings", json!({"subject": {"type": "human", "id": "ada"}}));
    server.done(server.delete(text(&right["resourceLink"])));
    for (id, editor, why) in [
        ("revoked", "service:robot", "revoked"),
        ("offboarded", "human:ada", "revoked"),
        ("demoted", "human:bob", "needs the relation admin"),
    ] {
        let reason = stop_reason(&server, id);
        assert!(reason.contains(editor) && reason.contains(why), "{reason}");
    }
    let health = server.read("health");
    let concerns = health["concerns"].as_array().unwrap();
    assert_eq!(concerns.iter().filter(|concern| concern["state"] == "stopped").count(), 3, "{health}");
    assert_eq!(server.items("audit?action=schedule.stop").len(), 3);

    let runs = due_times(&server).len();
    server.done(server.patch("schedules/revoked", json!({"enabled": true})));
    wait_until("it to run again", || due_times(&server).len() > runs);
    let resumed = server.read("schedules/revoked");
    assert_eq!(
        (&resumed["runsAs"], &resumed["state"]["stoppedBecause"]),
        (&json!("service:admin"), &Value::Null)
    );
}

#[test]
fn a_schedule_runs_for_somebody_who_signed_in_until_they_are_offboarded() {
    let key = SigningKey::new("first");
    let issuer = Issuer::publishing(&key);
    let server = Server::with_settings(&["--oidc-issuer", &issuer.url, "--oidc-client-id", "pult"], "");
    server.grant("group:ops", "admin", "control_plane:main");
    let person = server.with(&key.sign(&issuer.claims(json!({"groups": ["ops"]}))));
    schedule(&person, "s", EACH_SECOND, add_tier());
    wait_until("a run", || !server.ids("tiers").is_empty());
    server.create("offboardings", json!({"subject": person.read("me")["subject"]}));
    assert!(stop_reason(&server, "s").contains("has been offboarded"));
}

#[test]
fn nobody_gains_a_right_through_a_schedule() {
    let server = Server::start();
    server.create("namespaces", json!({"id": "team"}));
    let local = server.issue("tokens", json!({"id": "local", "role": "admin", "namespace": "default"}));
    let create = |action| local.post("schedules", json!({"cron": NEW_YEAR, "action": action}));
    create(add_tier()).problem(403, "forbidden");
    create(post("/agents?namespace=team", json!({}))).problem(404, "not_found");

    schedule(&server, "theirs", NEW_YEAR, add_tier());
    local.patch("schedules/theirs", json!({"cron": EACH_SECOND})).problem(403, "forbidden");
    let switched_off = local.done(local.patch("schedules/theirs", json!({"enabled": false})));
    assert_eq!(server.outcome(&switched_off)["cancellable"], false);
    assert_eq!(server.read("schedules/theirs")["runsAs"], "service:local");
    let planted = json!({"action": {"path": "/namespaces"}});
    local.patch("schedules/theirs", planted).problem(403, "forbidden");

    // The route is open to them, and only its handler refuses this body.
    let promotion = json!({"resource": "control_plane:main", "relation": "admin", "subject": "human:eve"});
    schedule(&local, "promotion", EACH_SECOND, post("/relationships", promotion));
    assert_eq!(run_ending(&local, "promotion", "refused")["error"]["code"], "forbidden");
    assert_eq!(server.items("audit?action=schedule.run")[0]["outcome"], "refused");
    assert!(server.ids("relationships").is_empty() && server.ids("tiers").is_empty());

    let team = server.issue("tokens", json!({"role": "admin", "namespace": "team"}));
    schedule(&team, "own", EACH_SECOND, post("/agents", json!({"id": "a"})));
    wait_until("the agent", || team.ids("agents") == ["a"]);
}

#[test]
fn a_schedule_that_could_never_run_or_would_hold_a_secret_is_refused() {
    let server = Server::start();
    let action = |method: &str, path: &str, body: Value| json!({"action": {"method": method, "path": path, "body": body}});
    for (change, field) in [
        (json!({"cron": "every day"}), "cron"),
        (json!({"cron": "0 0 30 2 *"}), "cron"),
        (json!({"timezone": "Mars/Olympus"}), "timezone"),
        (json!({"id": "pult.backup"}), "id"),
        (json!({"action": null}), "action"),
        (action("GET", "/tiers", json!({})), "action.method"),
        (action("POST", "/nothing", json!({})), "action.path"),
        (action("POST", "/tiers?dryRun=true", json!({})), "action.path"),
        (action("POST", "/plans", json!({})), "action.path"),
        (action("POST", "/replication/sync", json!({})), "action.path"),
        (action("POST", "/keys", json!({})), "action.path"),
        (action("POST", "/keys/k:rotate", json!({})), "action.path"),
        (action("POST", "/me/keys", json!({})), "action.path"),
        (action("POST", "/tokens", json!({})), "action.path"),
        (action("PUT", "/providers/p/credential", json!({"secret": "s"})), "action.path"),
        (action("POST", "/secrets", json!({"value": "s"})), "action.body.value"),
        (action("PATCH", "/providers/p", json!({"endpoint": "http://h"})), "action.body.endpoint"),
        (action("POST", "/schedules", json!({})), "action.path"),
        (action("PATCH", "/schedules/b", json!({"enabled": true})), "action.path"),
    ] {
        let mut body = json!({"cron": NEW_YEAR, "action": add_tier()});
        json_patch::merge(&mut body, &change);
        assert_eq!(server.post("schedules", body).refused_fields(), [field], "{change}");
    }
    schedule(&server, "allowed", NEW_YEAR, post("/keys/k:revoke", json!({})));
}

#[test]
fn the_chores_show_when_they_ran_and_are_left_alone() {
    let started = Time::now();
    let server = Server::with_settings(&["--audit-retention", "30d"], "");
    let ids = server.ids("schedules");
    assert_eq!(
        ids,
        [
            "pult.audit-retention",
            "pult.bulk-previews",
            "pult.replays",
            "pult.retention",
            "pult.task-retention"
        ]
    );
    for id in ids {
        let (run, path) = (run_ending(&server, &id, "succeeded"), format!("schedules/{id}"));
        assert!(text(&run["startedAt"]).parse::<Time>().unwrap() >= started);
        server.patch(&path, json!({"action": add_tier()})).problem(409, "owned_by_pult");
        server.delete(&path).problem(409, "owned_by_pult");
    }
    let posing = json!({"cron": NEW_YEAR, "action": add_tier(), "labels": {"pult.dev/own": "true"}});
    assert_eq!(server.post("schedules", posing).refused_fields(), ["labels.pult.dev/own"]);
}
