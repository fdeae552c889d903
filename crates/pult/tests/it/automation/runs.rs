//! Runs, with the test as their leader. A shell script stands in for a pipeline's binary.

use std::fs;
use std::ops::Deref;
use std::thread;

use serde_json::{Value, json};

use crate::fleet::harness::Fleet;
use crate::harness::{Answer, Api, Server, text, wait_for, wait_until};

/// It notes each start in a file named for its function, and then does what that name says.
const BINARY: &str = r#"#!/bin/sh
name=$(sed 's/.*"activity":"\([a-z]*\)".*/\1/' "$PULT_CALL_FILE")
echo $$ >>"$PULT_ROOT/$name"
fail() { echo "{\"failed\":{\"message\":\"not yet\",\"isRetryable\":$1}}" >"$PULT_RESULT_FILE"; exit; }
case $name in
    flaky) [ $(wc -l <"$PULT_ROOT/$name") -ge 3 ] || fail true;;
    broken) fail true;;
    fatal) fail false;;
    slow) echo waiting; while [ -e "$PULT_ROOT/$name" ] && [ ! -e "$PULT_ROOT/go" ]; do sleep 0.05; done;;
    tell) cp "$PULT_CALL_FILE" "$PULT_ROOT/call"; cat "$PULT_CALL_FILE";;
esac
printf 'bye from %s' $name
echo '{"completed":{"value":42}}' >"$PULT_RESULT_FILE"
"#;

/// It is also a client with the run's token.
#[derive(Clone)]
struct Leader {
    api: Api,
    run: String,
}

impl Deref for Leader {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Leader {
    #[track_caller]
    fn start(starter: &Api, id: &str, extra: Value) -> Self {
        let mut body = json!({"id": id, "pipelineId": "eval"});
        json_patch::merge(&mut body, &extra);
        starter.create("runs", body);
        Self::take(starter, id, json!({"leader": "first"}))
    }

    #[track_caller]
    fn take(starter: &Api, id: &str, lead: Value) -> Self {
        let lease = starter.post(&format!("runs/{id}:lead"), lead).is(200);
        Self { api: starter.with(text(&lease["token"])), run: format!("runs/{id}") }
    }

    fn ask(&self, key: &str, work: Value) -> Answer {
        let step = json!({"key": key, "name": key, "fingerprint": "1", "work": work});
        self.post(&format!("{}/steps", self.run), step)
    }

    #[track_caller]
    fn step(&self, key: &str, work: Value) -> Value {
        wait_for(key, || Some(self.ask(key, work.clone()).is(200)).filter(|step| step["status"] != "running"))
    }

    #[track_caller]
    fn result(&self, key: &str, work: Value) -> Value {
        let step = self.step(key, work);
        assert_eq!(step["status"], "succeeded", "{step}");
        step["result"].clone()
    }

    /// Waits until it is ready.
    #[track_caller]
    fn make(&self, collection: &str, body: Value) -> Value {
        let id = text(&body["id"]).to_owned();
        let made = self.result(&id, create(collection, body));
        self.result(&format!("{id}:ready"), json!({"ready": {"collection": collection, "id": id}}));
        made
    }

    #[track_caller]
    fn finish(&self, body: Value) -> Value {
        let ask = || self.post(&format!("{}:finish", self.run), body.clone()).is(200);
        wait_for("the run's end", || Some(ask()).filter(|state| state["status"] != "ending"))
    }
}

fn create(collection: &str, body: Value) -> Value {
    json!({"create": {"collection": collection, "body": body}})
}

fn transfer(collection: &str, id: &str, parent: &str) -> Value {
    json!({"transfer": {"collection": collection, "id": id, "parent": parent}})
}

#[track_caller]
fn state_with(api: &Api, run: &str, status: &str) -> Value {
    let is_settled = |state: &Value| state["status"] == status || !state["endedAt"].is_null();
    let state = wait_for(status, || Some(api.read(run)["state"].clone()).filter(is_settled));
    assert_eq!(state["status"], status, "{state}");
    state
}

fn log(api: &Api, run: &str) -> Vec<String> {
    let line = |item: &Value| format!("{}: {}", text(&item["source"]), text(&item["line"]));
    api.items(&format!("{run}/logs")).iter().map(line).collect()
}

#[test]
fn a_run_resumes_after_crashes_and_leaves_only_what_it_gave_to_its_stand() {
    let mut server = Server::start();
    server.set_up_models();
    server.create("pipelines", json!({"id": "eval", "grants": {"models": true}}));
    assert_eq!(server.read("stands/eval")["parent"], "pipelines/eval");
    let first = Leader::start(&server, "r", json!({"input": {"size": 1}}));
    first.make("providers", json!({"id": "own", "adapter": "echo"}));
    first.make("secrets", json!({"id": "report", "value": "hunter2-hunter2"}));
    first.result("credential", json!({"credential": {"providerId": "own", "secretId": "report"}}));
    assert_eq!(server.read("providers/own")["hasCredential"], true);
    first.make("models", json!({"id": "new", "gatewayName": "new", "providerId": "own"}));
    let key = Api::key_body("k", json!({"modelIds": ["new"]}));
    let made = first.make("keys", key.clone());
    assert_eq!(server.read(&format!("secrets/{}", text(&made["secretId"])))["parent"], "keys/k");
    assert_eq!(server.read("keys/k")["verifiedState"], "enabled");
    assert_eq!(first.result("dice", json!({"note": {"value": 4}})), 4);
    first.make("secrets", json!({"id": "scrap", "value": "x"}));
    first.result("drop", json!({"delete": {"collection": "secrets", "id": "scrap"}}));
    let batch = json!({"number": 1, "lines": ["one", "<two>\u{0}"]});
    (0..2).for_each(|_| drop(first.post("runs/r/logs", batch.clone()).is(200)));

    // The same id joins, and one leader is heard at a time.
    server.create("runs", json!({"id": "r", "pipelineId": "eval"}));
    server.post("runs", json!({"id": "r", "pipelineId": "eval", "input": 2})).problem(409, "already_exists");
    assert_eq!(first.post("runs/r:lead", json!({"leader": "first"})).is(200)["input"], json!({"size": 1}));
    server.post("runs/r:lead", json!({"leader": "second"})).problem(409, "led_elsewhere");
    server.delete("runs/r").problem(409, "in_use");
    server.delete("pipelines/eval").problem(409, "in_use");
    server.restart("");
    let second = Leader::take(&server, "r", json!({"leader": "second", "takeOver": true}));
    server.with(&first.credential).post("runs/r:finish", json!({})).problem(401, "unauthenticated");
    assert_eq!(second.result("k", create("keys", key)), made);
    assert_eq!(second.result("dice", json!({"note": {"value": 6}})), 4);
    second.result("scrap", create("secrets", json!({"id": "scrap", "value": "x"})));
    server.get("secrets/scrap").is(404);
    let changed = json!({"key": "dice", "name": "dice", "fingerprint": "2", "work": {"note": {"value": 4}}});
    second.post("runs/r/steps", changed).problem(409, "code_changed");
    second.post("runs/r:resign", json!({})).is(200);
    let third = Leader::take(&server, "r", json!({"leader": "third"}));
    third.result("keep", transfer("secrets", "report", "stands/eval"));

    let (mut keys, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = server.read(&format!("runs/r/steps?limit=7&cursor={after}"));
        assert!(!page.to_string().contains("hunter2"));
        keys.extend(page["items"].as_array().unwrap().iter().map(|step| text(&step["key"]).to_owned()));
        cursor = page["nextCursor"].as_str().map(String::from);
    }
    let expected = "own own:ready report report:ready credential new new:ready k k:ready dice scrap scrap:ready drop keep";
    assert_eq!(keys.join(" "), expected);

    // Somebody else's key holds the model. The run's own key goes all the same, and the run says why it stays.
    server.key("outsider", json!({"modelIds": ["new"]}));
    let (finisher, output) = (third.clone(), json!({"output": {"score": 1}}));
    let finishing = thread::spawn(move || finisher.finish(output));
    let obstacle =
        wait_for("an obstacle", || server.read("runs/r")["state"]["cleanup"].as_str().map(String::from));
    assert!(obstacle.contains("models/new is used by keys"), "{obstacle}");
    wait_until("the key to go", || server.get("keys/k").status == 404);
    third.ask("late", json!({"note": {"value": 1}})).problem(409, "run_ending");
    server.done(server.delete("keys/outsider"));
    let state = finishing.join().unwrap();
    assert_eq!((&state["status"], &state["output"]), (&json!("succeeded"), &json!({"score": 1})));
    assert_eq!((server.ids("providers"), server.ids("secrets")), (vec!["p".into()], vec!["report".into()]));
    assert_eq!(server.read("secrets/report")["labels"]["pult.dev/run"], "r");
    third.get("secrets/report").problem(401, "run_ended");
    server.post("runs/r:lead", json!({"leader": "fourth"})).problem(409, "run_ended");
    server.post("secrets", json!({"value": "x", "parent": "runs/r"})).problem(409, "run_ended");

    let lines = log(&server, "runs/r");
    assert_eq!(
        lines[..4],
        ["pult: first leads the run", "leader: one", "leader: <two>\0", "pult: second resumes the run"]
    );
    assert_eq!(lines.last().unwrap(), "pult: the run has ended as succeeded");
    assert_eq!(server.read("runs/r/logs?follow=true")["nextCursor"], Value::Null);
    assert!(!server.traces().contains("hunter2") && !server.traces().contains(&third.credential));
    server.done(server.delete("runs/r"));
    let again = Leader::start(&server, "r", json!({}));
    assert_eq!(again.items("runs/r/steps").len(), 0);
    again.finish(json!({"error": "no luck"}));
    assert_eq!(state_with(&server, "runs/r", "failed")["error"], "no luck");
    server.done(server.delete("pipelines/eval"));
    assert!(server.ids("stands").is_empty() && server.ids("secrets").is_empty());
}

#[test]
fn nobody_gains_a_right_through_a_run() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    server.create("secrets", json!({"id": "far", "value": "x"}));
    server.create("machines", json!({"id": "a", "role": "worker", "labels": {"gpu": "yes"}}));
    server.create("machines", json!({"id": "b", "role": "worker"}));
    let team = server.issue("tokens", json!({"id": "team", "role": "admin", "namespace": "team"}));
    team.create("secrets", json!({"id": "theirs", "value": "x"}));
    team.create("pipelines", json!({"id": "eval"}));
    let grants = json!({"grants": {"models": true, "machineLabels": "gpu=yes"}});
    team.patch("pipelines/eval", grants.clone()).problem(403, "forbidden");
    server.post("tokens", json!({"role": "run"})).refused_fields();
    let (plain, other) = (Leader::start(&team, "plain", json!({})), Leader::start(&team, "other", json!({})));
    team.post("runs/plain/steps", json!({})).problem(403, "forbidden");
    other.make("secrets", json!({"id": "others", "value": "x"}));

    let document = server.read("openapi.json");
    let mut open = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let path = path[1..].replace("{id}", "other").replace(['{', '}'], "");
            let answer = Answer::of(plain.command(&method, &path).json(&json!({})));
            if ![401, 403, 404].contains(&answer.status) {
                open.push(format!("{method} {path}"));
            }
        }
    }
    open.retain(|route| {
        !["keys", "secrets", "artifacts"].iter().any(|own| route.contains(&format!(" {own}")))
    });
    open.sort();
    assert_eq!(open, ["GET kinds", "GET models", "GET processes", "GET routes", "GET tiers", "POST blobs"]);
    for path in
        ["providers/p", "machines/a", "machines/a/facts", "runs/other", "tokens/team", "namespaces/team"]
    {
        plain.get(path).problem(404, "not_found");
    }
    plain.get("secrets/far?namespace=default").is(404);
    for id in ["theirs", "others"] {
        plain.patch(&format!("secrets/{id}"), json!({"value": "y"})).problem(403, "forbidden");
        plain.delete(&format!("secrets/{id}")).problem(403, "forbidden");
        plain.ask("take", transfer("secrets", id, "runs/plain")).problem(403, "forbidden");
        plain
            .post("secrets", json!({"value": "x", "parent": format!("secrets/{id}")}))
            .problem(403, "forbidden");
    }
    plain.create("secrets", json!({"id": "mine", "value": "x"}));
    plain.done(plain.patch("secrets/mine", json!({"value": "y"})));
    plain.ask("give", transfer("secrets", "mine", "runs/other")).problem(403, "forbidden");
    plain.post("secrets/mine:transfer", json!({"parent": null})).problem(403, "forbidden");
    plain.post("keys", Api::key_body("k", json!({"secretHash": "ab".repeat(32)}))).problem(403, "forbidden");
    for collection in
        ["providers", "tokens", "relationships", "runs", "schedules", "jobs", "cluster-profiles"]
    {
        plain.ask("make", create(collection, json!({}))).problem(403, "forbidden");
    }
    assert_eq!(plain.items("runs/plain/steps").len(), 0);

    // Grants come with the start of a run, which then only an admin of the installation starts or leads.
    server.done(server.patch("pipelines/eval?namespace=team", grants));
    plain.ask("make", create("providers", json!({"adapter": "echo"}))).problem(403, "forbidden");
    team.post("runs", json!({"pipelineId": "eval"})).problem(403, "forbidden");
    team.patch("pipelines/eval", json!({"description": "mine"})).problem(403, "forbidden");
    server.create("runs?namespace=team", json!({"id": "big", "pipelineId": "eval"}));
    team.post("runs/big:lead", json!({"leader": "x", "takeOver": true})).problem(403, "forbidden");
    let lease = server.post("runs/big:lead?namespace=team", json!({"leader": "x"})).is(200);
    let big = Leader { api: server.with(text(&lease["token"])), run: "runs/big".into() };
    big.create("providers", json!({"id": "own", "adapter": "echo"}));
    big.post("models", json!({"gatewayName": "theft", "providerId": "p"})).problem(403, "forbidden");
    big.patch("models/m", json!({"upstreamModel": "x"})).problem(403, "forbidden");
    big.post("jobs", json!({"selector": {}, "command": ["true"]})).refused_fields();
    big.post("jobs", json!({"machineIds": ["b"], "command": ["true"]})).problem(403, "forbidden");
    big.post("processes", json!({"machineId": "b", "command": ["true"]})).problem(403, "forbidden");
    let process = json!({"machineId": "a", "command": ["true"], "secretEnvironment": {"KEY": "theirs"}});
    assert!(big.post("processes", process).problem(403, "forbidden").contains("service:pipeline/eval"));
    let credential = json!({"credential": {"providerId": "own", "secretId": "theirs"}});
    big.ask("credential", credential.clone()).problem(403, "forbidden");
    team.create(
        "relationships",
        json!({"resource": "secret:theirs", "relation": "user", "subject": "service:pipeline/eval"}),
    );
    big.result("credential", credential);
    server.create("pipelines", json!({"id": "eval", "grants": {"models": true}}));
    Leader::start(&server, "big", json!({})).get("providers/own").problem(404, "not_found");

    // A grant that is taken away ends the runs that had it, and a token ends with its leader's.
    server.done(server.patch("pipelines/eval?namespace=team", json!({"grants": {"models": false}})));
    big.post("providers", json!({"adapter": "echo"}));
    state_with(&team, "runs/big", "cancelled");
    assert_eq!(server.ids("providers"), ["p"]);
    plain.read("secrets/mine");
    server.post("tokens/team:revoke", json!({})).is(200);
    plain.get("secrets/mine").problem(401, "unauthenticated");
}

#[test]
fn activities_are_retried_complete_once_and_stop_with_their_run() {
    let mut fleet = Fleet::start();
    fleet.set_up_models();
    let a = fleet.node("a", json!({"capabilities": [{"name": "gpu"}]}));
    let mut b = fleet.node("b", json!({}));
    fleet.machine("away", json!({}));
    fleet.create("pipelines", json!({"id": "eval", "grants": {"machineLabels": "*"}}));
    let leader = Leader::start(&fleet, "r", json!({}));
    let binary = Answer::of(leader.command("POST", "blobs").body(BINARY)).is(201)["digest"].clone();
    let call = |function: &str, extra: Value| {
        let mut call = json!({"binary": binary, "function": function, "machineIds": ["a"], "retry": {"delayMilliseconds": 1}});
        json_patch::merge(&mut call, &extra);
        json!({"activity": call})
    };
    let starts = |name: &str| a.file(name).unwrap_or_default().lines().count();
    assert_eq!(leader.result("all", json!({"machines": {}})), json!(["a", "b"]));
    assert_eq!(leader.result("gpus", json!({"machines": {"needs": [{"name": "gpu"}]}})), json!(["a"]));

    let flaky = leader.step("flaky", call("flaky", json!({"machineIds": ["a", "b"]})));
    assert_eq!(flaky["status"], "succeeded", "{flaky}");
    assert_eq!((&flaky["machines"][1]["result"], &flaky["machines"][1]["attempts"]), (&json!(42), &json!(3)));
    assert_eq!(
        leader.step("once", call("broken", json!({"retry": {"attempts": 1}})))["error"],
        "on a: not yet"
    );
    assert_eq!(leader.step("fatal", call("fatal", json!({})))["status"], "failed");
    assert_eq!((starts("flaky"), starts("broken"), starts("fatal")), (3, 1, 1));
    let picky =
        leader.step("picky", call("picky", json!({"machineIds": ["a", "b"], "needs": [{"name": "gpu"}]})));
    assert!(
        text(&picky["error"]).starts_with("1 of 2 machines failed; on b: machines/b has unmet needs"),
        "{picky}"
    );
    assert_eq!((starts("picky"), b.file("picky")), (1, None));
    let away = json!({"machineIds": ["away"], "timeoutSeconds": 1, "retry": {"attempts": 1}});
    assert!(text(&leader.step("away", call("none", away))["error"]).contains("did not connect"));
    assert_eq!(leader.ask("bad", call("none", json!({"binary": "sha256:0"}))).refused_fields(), ["binary"]);
    assert_eq!(
        leader.ask("bad", call("none", json!({"machineIds": ["a", "a"]}))).refused_fields(),
        ["machineIds"]
    );

    // The key's secret reaches the machine, and nothing else.
    let id = leader.make("keys", Api::key_body("k", json!({})))["secretId"].clone();
    leader.result("tell", call("tell", json!({"secrets": [id]})));
    let told: Value = serde_json::from_str(&a.file("call").unwrap()).unwrap();
    let key = text(&told["secrets"][text(&id)]);
    fleet.with(key).chat("chat").is(200);
    fleet.create("secrets", json!({"id": "theirs", "value": "x"}));
    leader.ask("pry", call("tell", json!({"secrets": ["theirs"]}))).problem(403, "forbidden");

    // A process keeps another's secret only while the pipeline may use it.
    let right = json!({"id": "use", "resource": "secret:theirs", "relation": "user", "subject": "service:pipeline/eval"});
    fleet.create("relationships", right);
    let script = r#"cd "$PULT_ROOT"; echo $$ >server; while [ -e server ]; do sleep 0.1; done"#;
    let process = json!({"id": "server", "machineId": "a", "command": ["sh", "-c", script], "secretEnvironment": {"KEY": "theirs"}});
    leader.make("processes", process);
    let stat = format!("/proc/{}/stat", a.file("server").unwrap().trim());
    assert!(fs::exists(&stat).unwrap());
    fleet.done(fleet.delete("relationships/use"));
    assert!(!fs::exists(&stat).unwrap(), "the process still runs");
    let state = wait_for("its refusal", || {
        Some(fleet.read("processes/server")["state"].clone()).filter(|it| it["status"] == "waiting")
    });
    assert!(text(&state["detail"]).contains("may not use secrets/theirs"), "{state}");
    leader.post("processes/server:restart", json!({})).problem(403, "forbidden");

    // A try whose node has died is given up, and not repeated.
    let doomed = call("slow", json!({"machineIds": ["b"], "timeoutSeconds": 2}));
    let step = thread::scope(|scope| {
        let asking = scope.spawn(|| leader.step("doomed", doomed));
        wait_until("it to start", || b.file("slow").is_some());
        b.kill();
        asking.join().unwrap()
    });
    assert!(text(&step["error"]).contains("its node is away"), "{step}");
    fs::remove_file(b.path("slow")).unwrap();

    // It completes while the server is down, and the next leader gets its result.
    let begin = |leader: &Leader, key: &'static str| {
        let step = json!({"key": key, "name": key, "fingerprint": "1", "work": call("slow", json!({}))});
        let request = leader.command("POST", "runs/r/steps").json(&step);
        thread::spawn(move || drop(request.send()))
    };
    let asking = begin(&leader, "slow");
    wait_until("live output", || log(&fleet, "runs/r").contains(&"slow: waiting".into()));
    fleet.process.kill();
    asking.join().unwrap();
    fs::write(a.path("go"), "").unwrap();
    fleet.restart("");
    let leader = Leader::take(&fleet, "r", json!({"leader": "first"}));
    leader.result("slow", call("slow", json!({})));
    assert_eq!(leader.step("flaky", call("flaky", json!({}))), flaky);
    assert_eq!((starts("slow"), starts("flaky")), (1, 3));

    fs::remove_file(a.path("go")).unwrap();
    let asking = begin(&leader, "last");
    wait_until("the last activity", || starts("slow") == 2);
    fleet.done(fleet.post("runs/r:cancel", json!({})));
    asking.join().unwrap();
    let process = a.file("slow").unwrap().lines().last().unwrap().to_owned();
    assert!(fs::read_to_string(format!("/proc/{process}/stat")).is_err(), "the activity still runs");
    assert_eq!(fleet.read("runs/r")["state"]["status"], "cancelled");
    assert_eq!(fleet.items("runs/r/steps").pop().unwrap()["status"], "cancelled");
    fleet.with(key).chat("chat").is(401);
    fleet.post("runs/r:cancel", json!({})).problem(409, "not_cancellable");
    let lines = log(&fleet, "runs/r");
    for line in ["pult: try 2 of flaky on b failed: not yet", "slow: bye from slow"] {
        assert_eq!(lines.iter().filter(|it| *it == line).count(), 1, "{line} in {lines:#?}");
    }
    assert!(!fleet.traces().contains(key) && !lines.concat().contains(key));
}

#[test]
fn the_server_ends_runs_that_nobody_else_will_even_if_it_is_killed_meanwhile() {
    let faults = "run.end/deleting_what_it_owns/before=hang;run.cancel/confirming_stop/before=fail";
    let mut server = Server::with_settings(&[], faults);
    server.create("pipelines", json!({"id": "eval"}));
    let bad = json!({"pipelineId": "none", "timeoutSeconds": 0, "input": "x".repeat(300 << 10)});
    assert_eq!(server.post("runs", bad).refused_fields(), ["input", "pipelineId", "timeoutSeconds"]);
    assert_eq!(
        server.post("runs", json!({"pipelineId": "eval", "mode": "managed"})).refused_fields(),
        ["mode"]
    );
    server.create("runs", json!({"id": "unlucky", "pipelineId": "eval"}));
    assert_eq!(server.outcome(&server.post("runs/unlucky:cancel", json!({})).is(202))["state"], "failed");
    let leader = Leader::start(&server, "left", json!({"leaderTimeoutSeconds": 2}));
    leader.create("secrets", json!({"id": "s", "value": "x"}));
    leader.post("runs/left:resign", json!({})).is(200);
    server.create("runs", json!({"id": "late", "pipelineId": "eval", "timeoutSeconds": 1}));
    state_with(&server, "runs/left", "ending");
    server.read("secrets/s");
    server.restart("");
    assert_eq!(state_with(&server, "runs/left", "abandoned")["error"], "it had no leader for 2 s");
    server.get("secrets/s").is(404);
    state_with(&server, "runs/late", "timed_out");
    state_with(&server, "runs/unlucky", "cancelled");

    let ended_at = server.read("runs/late")["state"]["endedAt"].clone();
    let aged = format!("replace(document, '{}', '2001-01-01T00:00:00Z')", text(&ended_at));
    server.sql(&format!("UPDATE resources SET document = {aged} WHERE path = 'runs/default/late'"));
    server.restart("");
    wait_until("the old run to be pruned", || server.ids("runs") == ["left", "unlucky"]);
}
