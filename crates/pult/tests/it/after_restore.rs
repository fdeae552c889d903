//! What follows a restore, with replicas that are processes of their own.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use pult_api::restore::UNKNOWN_REPLICAS;
use pult_api::secret::random_id;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::shell::Run;
use crate::harness::{Answer, Api, Process, Server, Upstream, text, wait_for, wait_until};

/// The end of its name, whose start depends on the database.
const LOCAL_GATEWAY: &str = "gateway";

fn start() -> Server {
    let server = Server::start();
    server.set_up_models();
    server
}

/// Returns the file.
fn back_up(server: &Server) -> String {
    let file = server.data().with_file_name(random_id("backup")).display().to_string();
    server.run(&["backup", &file]).exits(0);
    file
}

/// As on a new machine, but for those of the server's own replicas whose folders survive.
fn restore(server: &mut Server, backup: &str, survivors: &[&str]) {
    server.lose_database();
    for name in ["gateway", "registry"].iter().filter(|name| !survivors.contains(name)) {
        fs::remove_dir_all(server.data().join(name)).unwrap();
    }
    let key = server.data().join("master.key");
    server.run(&["restore", backup, "--master-key", key.to_str().unwrap()]).exits(0);
    server.restart("");
}

/// Returns its line of the list, once it serves the restored snapshot.
fn returned(server: &Server, name: &str) -> Value {
    wait_for("the replica to return", || {
        let has_taken_it = |it: &&Value| {
            text(&it["name"]).ends_with(name) && it["state"] == "current" && it["changesBehind"] == 0
        };
        let id = server.read("health")["replicas"].as_array()?.iter().find(has_taken_it)?["id"].clone();
        server.read("restore")["replicas"].as_array()?.iter().find(|it| it["id"] == id).cloned()
    })
}

fn confirm(server: &Server) -> Run {
    server.run(&["replica", "confirm", "--delete-absent"]).exits(0).says("confirmed the list")
}

fn revoke(server: &Server, id: &str) {
    server.post(&format!("keys/{id}:revoke"), json!({})).is(200);
}

fn statuses<const N: usize>(keys: [&Api; N], url: &str) -> [u16; N] {
    keys.map(|key| key.at(url).chat("chat").status)
}

#[test]
fn what_a_replica_knew_to_be_withdrawn_stays_so_everywhere() {
    let mut server = start();
    let edge = server.replica("gateway", "edge", &[]);
    let [kept, revoked, deleted, rotated, graceful, narrowed, _] =
        ["kept", "revoked", "deleted", "rotated", "graceful", "narrowed", "shortened"]
            .map(|id| server.key(id, json!({"modelIds": ["m", "n"]})));
    let token = server.issue("tokens", json!({"id": "robot", "role": "admin"}));
    let targets = json!([{"modelId": "m"}, {"modelId": "n"}]);
    server.create("routes", json!({"id": "r", "gatewayName": "any", "targets": targets}));
    let backup = back_up(&server);

    revoke(&server, "revoked");
    server.done(server.delete("keys/deleted"));
    server.post("keys/rotated:rotate", json!({})).is(200);
    server.post("keys/graceful:rotate", json!({"graceSeconds": 3600})).is(200);
    server.done(server.patch("keys/narrowed", json!({"modelIds": ["n"]})));
    server.done(server.patch("keys/shortened", json!({"expiresAt": "2900-01-01T00:00:00Z"})));
    server.post("tokens/robot:revoke", json!({})).is(200);
    server.done(server.patch("routes/r", json!({"targets": [{"modelId": "m"}]})));
    server.done(server.patch("models/n", json!({"desiredState": "disabled"})));
    let younger = server.key("younger", json!({}));

    let (is_over, url) = (AtomicBool::new(false), edge.url.clone());
    let line = std::thread::scope(|scope| {
        scope.spawn(|| {
            let deadline = Instant::now() + Duration::from_secs(120);
            while !is_over.load(Ordering::Relaxed) && Instant::now() < deadline {
                assert_eq!(statuses([&revoked, &rotated, &kept], &url), [401, 401, 200]);
            }
        });
        restore(&mut server, &backup, &[]);
        let line = returned(&server, "edge");
        is_over.store(true, Ordering::Relaxed);
        line
    });
    assert_eq!((&line["report"], &line["withdrawals"]), (&json!("reported"), &json!(9)));
    confirm(&server);
    wait_until("the revocations to be confirmed", || server.live_keys().len() == 5);
    returned(&server, LOCAL_GATEWAY);
    for url in [&edge.url, server.url()] {
        let keys = [&kept, &graceful, &revoked, &deleted, &rotated, &younger, &narrowed];
        assert_eq!(statuses(keys, url), [200, 200, 401, 401, 401, 401, 404]);
        kept.at(url).chat("other").is(404);
    }
    token.get("me").is(401);
    assert_eq!(server.read("keys/shortened")["expiresAt"], "2900-01-01T00:00:00Z");
    assert_eq!(server.read("routes/r")["modelIds"], json!(["m"]));
    let audited = server.items("audit?actor=replica:edge&resource=keys/revoked");
    assert_eq!(audited.iter().map(|entry| text(&entry["action"])).collect::<Vec<_>>(), ["key.revoke"]);

    assert_eq!(server.read("keys/rotated")["hint"], "(lost)");
    let renewed = server.with(text(&server.post("keys/rotated:rotate", json!({})).is(200)["oneTimeSecret"]));
    assert_eq!(statuses([&renewed, &rotated], &edge.url), [200, 401]);
}

#[test]
fn no_withdrawal_is_confirmed_until_the_list_of_replicas_is() {
    let mut server = start();
    server.add_arguments(&["--verification-timeout", "2s"]);
    assert_eq!(server.read("restore")["restoredAt"], Value::Null);
    let (key, _) = (server.key("k", json!({})), server.key("later", json!({})));
    let action = json!({"method": "POST", "path": "/keys/none:revoke"});
    server.create("schedules", json!({"id": "s", "cron": "* * * * * *", "action": action}));
    let last_run = |server: &Server| server.read("schedules/s")["state"]["lastRun"].take();
    // The backup says that it has left, and does not know the other at all.
    server.replica("gateway", "returner", &[]).terminate();
    let backup = back_up(&server);
    let [returner, newcomer] = ["returner", "newcomer"].map(|name| server.replica("gateway", name, &[]));
    [&returner, &newcomer].iter().for_each(|replica| replica.signal(Signal::STOP));
    restore(&mut server, &backup, &["gateway", "registry"]);
    let held = last_run(&server);

    let refusal = server.post("keys/k:revoke", json!({})).is(504);
    assert!(text(&refusal["detail"]).contains("pult replica confirm"), "{refusal}");
    wait_until("the revocation to take effect", || key.chat("chat").status == 401);
    assert_eq!(server.read("keys/k")["verifiedState"], "pending");
    let rotation = server.post("keys/later:rotate", json!({})).is(200);
    assert_eq!(rotation["unconfirmedReplicas"], json!([UNKNOWN_REPLICAS]));
    let unknown = server.items("keys/k/confirmations").pop().unwrap();
    assert_eq!((text(&unknown["name"]), &unknown["confirmed"]), (UNKNOWN_REPLICAS, &json!(false)));
    assert_eq!(server.read("health")["concerns"][0]["state"], "unconfirmed");
    server.run(&["doctor"]).exits(1).prints("start or delete returner");
    server.run(&["replica", "confirm"]).exits(1).says("have not called since the restore: returner");
    let confirm_as = |ids: Vec<String>| server.post("restore/confirmation", json!({"replicaIds": ids}));
    confirm_as(server.ids("replicas")).problem(409, "replicas_awaited");

    returner.signal(Signal::CONT);
    returned(&server, "returner");
    let without_newcomer = server.ids("replicas");
    newcomer.signal(Signal::CONT);
    returned(&server, "newcomer");
    confirm_as(without_newcomer).problem(409, "list_differs");
    assert_eq!(server.read(text(&refusal["operationLink"]))["state"], "running");
    assert_eq!(last_run(&server), held);
    assert_eq!(confirm_as(server.ids("replicas")).is(201)["confirmedBy"], "service:admin");
    wait_until("the schedule to run again", || last_run(&server) != held);

    assert_eq!([&refusal, &rotation].map(|it| server.outcome(it)["state"].take()), ["succeeded"; 2]);
    assert_eq!([&returner, &newcomer].map(|replica| key.at(&replica.url).chat("chat").status), [401; 2]);
    assert_eq!(server.items("audit?action=restore.confirm").len(), 1);
    assert!(!server.read("health").to_string().contains("unconfirmed"));
    confirm_as(Vec::new()).problem(409, "nothing_to_confirm");
}

#[test]
fn a_replica_that_lags_or_is_foreign_revokes_nothing_and_one_that_comes_late_still_reports() {
    let mut server = start();
    server.replica("gateway", "lagging", &[]).terminate();
    let [kept, revoked, reused] = ["kept", "revoked", "reused"].map(|id| server.key(id, json!({})));
    let backup = back_up(&server);
    let mut late = server.replica("gateway", "late", &[]);
    revoke(&server, "revoked");
    revoke(&server, "reused");
    late.kill();
    let other = start();
    other.replica("gateway", "foreign", &[]).kill();
    let folder = |server: &Server| server.data().with_file_name("foreign");
    fs::rename(folder(&other), folder(&server)).unwrap();

    restore(&mut server, &backup, &[]);
    let _others = ["lagging", "foreign"].map(|name| {
        let replica = server.replica("gateway", name, &[]);
        assert_eq!(returned(&server, name)["report"], "nothing_new");
        replica
    });
    confirm(&server);
    assert_eq!(statuses([&kept, &revoked, &reused], server.url()), [200; 3]);
    server.done(server.patch("keys/revoked", json!({"modelIds": ["m", "n"]})));
    server.done(server.delete("keys/reused"));
    let successor = server.key("reused", json!({}));

    let late = server.replica("gateway", "late", &[]);
    assert_eq!(returned(&server, "late")["withdrawals"], 1);
    wait_until("the revocation to be confirmed", || server.live_keys() == ["kept", "reused"]);
    for url in [&late.url, server.url()] {
        assert_eq!(statuses([&kept, &revoked, &reused, &successor], url), [200, 401, 401, 200]);
    }
}

#[test]
fn the_servers_own_replicas_carry_revocations_through_several_restores() {
    let mut server = start();
    let [kept, first, second, third] =
        ["kept", "first", "second", "third"].map(|id| server.key(id, json!({})));
    let older = back_up(&server);
    revoke(&server, "first");
    let between = server.key("between", json!({}));
    let newer = back_up(&server);
    revoke(&server, "second");

    // A supervisor starts it without its database, twice.
    for _ in 0..2 {
        server.lose_database();
        if pult_store::testing::TestDatabase::is_postgres() {
            let refusal = server.start_command().output().unwrap();
            assert_eq!(refusal.status.code(), Some(1));
            assert!(String::from_utf8_lossy(&refusal.stderr).contains("the database is empty"));
        } else {
            server.restart("");
            assert!(server.process.log().contains("is set aside as"));
            kept.chat("chat").is(401);
        }
    }

    let again = |server: &mut Server, backup: &str| {
        restore(server, backup, &["gateway", "registry"]);
        returned(server, LOCAL_GATEWAY);
        statuses([&kept, &first, &second, &third, &between], server.url())
    };
    assert_eq!(again(&mut server, &newer), [200, 401, 401, 200, 200]);
    confirm(&server);
    revoke(&server, "third");
    assert_eq!(again(&mut server, &newer), [200, 401, 401, 401, 200]);
    assert_eq!(again(&mut server, &older), [200, 401, 401, 401, 401]);
    assert_eq!(again(&mut server, &newer), [200, 401, 401, 401, 200]);
}

#[test]
fn a_replica_that_cannot_report_is_held_back_until_the_list_is_confirmed() {
    let mut server = start();
    let replica_token = server.issue("tokens", json!({"role": "replica"}));
    // As the previous release calls.
    let sync = |applied: &Value| {
        let call = json!({
            "recipient": "07".repeat(32), "incarnation": "i", "name": "old", "role": "gateway", "version": "0",
            "maxStalenessMs": 60_000, "applied": applied, "waitMs": 0, "troubles": [],
        });
        Answer::of(replica_token.request("POST", "replication/sync").json(&call))
    };
    server.key("k", json!({}));
    let backup = back_up(&server);
    revoke(&server, "k");
    let ahead = sync(&Value::Null).is(200)["reached"].take();
    restore(&mut server, &backup, &[]);

    sync(&ahead).problem(409, "cannot_report");
    let line = server.items("replicas").into_iter().find(|replica| replica["name"] == "old").unwrap();
    assert!(line["leaseExpiresAt"].is_string(), "{line}");
    server.key("granted-meanwhile", json!({}));
    confirm(&server).says("what only they knew is lost: old");
    assert_eq!(sync(&ahead).is(200)["reset"], true);
}

#[test]
fn an_unpublished_agent_and_a_removed_invoker_stay_so() {
    let mut server = start();
    server.set_up_agent(&["1.0.0"]);
    server.done(server.publish("1.0.0"));
    let right = server.grant("human:ada", "invoker", "agent:a");
    let backup = back_up(&server);
    server.done(server.delete(text(&right["resourceLink"])));
    server.done(server.post("agents/a:unpublish", json!({"reasonCode": "security_response"})));

    restore(&mut server, &backup, &["gateway", "registry"]);
    server.ask_agent().is(404);
    confirm(&server);
    wait_until("the unpublication", || server.read("agents/a/status")["publicationState"] == "unpublished");
    wait_until("the relationship to go", || server.ids("relationships").is_empty());
    assert_eq!((server.live_keys(), server.workloads()), (vec![], vec![]));
}

#[test]
fn a_withdrawal_that_has_to_be_refused_is_shown_until_it_is_repeated() {
    let (mut server, _) = crate::secrets::with_a_telling_agent();
    ["human:ada", "human:bob"].iter().for_each(|user| _ = server.grant(user, "user", "secret:crm_token"));
    server.done(server.publish("1.0.0"));
    let backup = back_up(&server);
    let to_bob = json!({"owner": {"type": "human", "id": "bob"}});
    server.create("agents/a:transfer-owner", to_bob.clone());

    restore(&mut server, &backup, &["gateway", "registry"]);
    confirm(&server).says("could not be made again: 1");
    let shown = || {
        let concerns = server.read("health")["concerns"].take();
        let missed = concerns.as_array().unwrap().iter().filter(|it| it["state"] == "missed").count();
        [missed, server.read("restore")["misses"].as_array().unwrap().len()]
    };
    assert_eq!((shown(), server.items("audit?action=restore.miss").len()), ([1, 1], 1));
    server.run(&["doctor"]).exits(1).prints("is in force again");
    server.create("agents/a:transfer-owner", to_bob);
    assert_eq!(shown(), [0, 0]);
}

#[test]
fn operations_in_flight_resume() {
    let mut server = start();
    server.set_up_agent(&["1.0.0", "2.0.0"]);
    server.done(server.publish("1.0.0"));
    server.restart("agent.publish/verifying_workload/before=hang");
    let job = server.publish("2.0.0").is(202);
    wait_until("the job to hang", || {
        server.read(text(&job["operationLink"]))["phase"] == "verifying_workload"
    });
    let backup = back_up(&server);
    server.restart("");
    assert_eq!(server.outcome(&job)["state"], "succeeded");

    restore(&mut server, &backup, &["gateway", "registry"]);
    confirm(&server);
    let outcome = server.outcome(&job);
    assert_eq!(outcome["state"], "succeeded", "{outcome}");
    assert_eq!(server.read("agents/a/status")["activeVersion"], "2.0.0");
    server.assert_agent_answers();
}

#[test]
fn usage_goes_on_being_counted_once_and_a_budget_keeps_what_was_spent() {
    let (mut server, upstream) = (start(), Upstream::start());
    server.point_at(&upstream);
    // Each call costs 0.1.
    server.done(server.patch("models/m", json!({"price": {"input": 4000, "output": 12000}})));
    server.done(server.patch("tiers/t", json!({"budget": {"amount": 0.6, "period": "total"}})));
    let edge = server.replica("gateway", "edge", &[]);
    let key = server.key("k", json!({}));
    let call =
        |replica: &Process, times| (0..times).for_each(|_| _ = key.at(&replica.url).chat("chat").is(200));
    let counted = |server: &Server, requests: u64| {
        wait_until("the usage", || {
            server.items("usage").first().is_some_and(|it| it["requests"] == requests)
        });
    };
    call(&edge, 1);
    counted(&server, 1);
    let backup = back_up(&server);
    call(&edge, 2);
    counted(&server, 3);
    // Its confirmation shows that the gateway has the total too.
    server.key("younger", json!({}));
    server.process.kill();
    call(&edge, 2);

    restore(&mut server, &backup, &[]);
    counted(&server, 3);
    let fresh = server.replica("gateway", "fresh", &[]);
    call(&fresh, 1);
    counted(&server, 4);
    key.at(&fresh.url).chat("chat").is(429);
}
