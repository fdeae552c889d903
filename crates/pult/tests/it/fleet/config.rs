//! Config rules, on real nodes.

use std::fs;
use std::os::unix::fs::MetadataExt as _;

use serde_json::{Value, json};

use super::harness::{Fleet, Node};
use crate::harness::{text, wait_until};

/// Notes each reload, and holds one of the text `held` until the file `go` exists.
const RELOAD: &str =
    "cat etc/app >> reloads; while grep -q held etc/app && test ! -e go; do sleep 0.05; done";

fn rule(fleet: &Fleet, id: &str, extra: Value) {
    let mut body = json!({"id": id, "path": format!("/etc/{id}"), "template": "one\n"});
    json_patch::merge(&mut body, &extra);
    fleet.create("config-rules", body);
}

fn retemplate(fleet: &Fleet, id: &str, template: &str) {
    fleet.done(fleet.patch(&format!("config-rules/{id}"), json!({"template": template})));
}

fn start(fleet: &Fleet) -> Value {
    fleet.post("machines:configure", json!({"selector": {"labels": {}}, "batchSize": 1})).is(202)
}

fn configure(fleet: &Fleet) {
    let operation = fleet.outcome(&start(fleet));
    assert_eq!(operation["state"], "succeeded", "{operation}");
}

fn statuses(fleet: &Fleet, accepted: &Value) -> Vec<String> {
    let results = fleet.read(&format!("operations/{}/machines", text(&accepted["operationId"])));
    results["machines"].as_array().unwrap().iter().map(|machine| text(&machine["status"]).into()).collect()
}

fn state(fleet: &Fleet, machine: &str) -> Value {
    fleet.read(&format!("machines/{machine}"))["state"]["config"].take()
}

/// Its exit code, and all that it printed.
fn run_configure(fleet: &Fleet, args: &[&str]) -> (i32, String) {
    let output = fleet.cli(&["configure"]).args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} in {text}");
}

#[track_caller]
fn assert_files(node: &Node, app: &str, reloads: &str) {
    assert_eq!([node.file("/etc/app").unwrap(), node.file("/reloads").unwrap()], [app, reloads]);
}

/// Configures `a`, `b` and `c` once, and starts a second configure that is held in the reload of `b`.
fn held_at_b(fleet: &Fleet) -> ([Node; 3], Value) {
    let nodes = ["a", "b", "c"].map(|id| fleet.node(id, json!({})));
    rule(fleet, "app", json!({"reload": RELOAD}));
    configure(fleet);
    retemplate(fleet, "app", "{{ 'held' if machine.id == 'b' else environment.settings.word | d('two') }}\n");
    let accepted = start(fleet);
    wait_until("the reload", || nodes[1].file("/reloads").unwrap().contains("held"));
    (nodes, accepted)
}

#[test]
fn files_follow_the_model_and_only_what_changed_is_reloaded() {
    let fleet = Fleet::start();
    fleet.create("columns", json!({"id": "east"}));
    fleet.create("networks", json!({"id": "lan", "cidr": "10.0.0.0/24"}));
    let a = fleet.node("a", json!({"labels": {"gpu": "yes"}, "column": "east", "rackunit": 12}));
    let b = fleet.node("b", json!({}));
    fleet.create(
        "nics",
        json!({"id": "a.eth0", "machineId": "a", "networkId": "lan", "addresses": ["10.0.0.5"]}),
    );
    let template = "{{ machine.column.id }} {{ machine.rackunit }} {{ machine.nics[0].network.cidr }} \
                    {{ environment.name }} {{ settings.password }}\n";
    let app = json!({
        "selector": {"labels": {"gpu": "yes"}}, "template": template, "settings": {"password": "hunter2"},
        "mode": "600", "check": ["grep", "-q", "east", "%s"], "reload": "echo app$PULT_TOKEN >> reloads",
    });
    rule(&fleet, "app", app);
    let hosts = "{% for m in machines %}{{ m.id }} {{ m.nics | length }}\n{% endfor %}";
    for id in ["hosts", "peers"] {
        rule(&fleet, id, json!({"template": hosts, "reload": "echo both >> reloads"}));
    }
    assert_eq!(a.file("/etc/app"), None, "a rule is only a description");

    let (code, output) = run_configure(&fleet, &["--all"]);
    assert_eq!(code, 0, "{output}");
    assert_has(&output, &["changed /etc/app, /etc/hosts, /etc/peers", "2 changed, 0 unchanged"]);
    assert_files(&a, "east 12 10.0.0.0/24 main hunter2\n", "app\nboth\n");
    assert_eq!(a.path("/etc/app").metadata().unwrap().mode() & 0o7777, 0o600);
    assert_eq!((b.file("/etc/app"), b.file("/etc/hosts").unwrap()), (None, "a 1\nb 0\n".into()));
    assert_eq!(state(&fleet, "a")["status"], "confirmed");

    let inode = || a.path("/etc/hosts").metadata().unwrap().ino();
    let before = inode();
    fleet.done(fleet.patch("machines/a", json!({"rackunit": 13})));
    fleet.done(fleet.post("machines/a:configure", json!({})));
    assert_files(&a, "east 13 10.0.0.0/24 main hunter2\n", "app\nboth\napp\n");
    assert_eq!(inode(), before);
    assert_eq!(fs::read_dir(a.path("/etc")).unwrap().count(), 3);
    let history = json!([fleet.items("audit"), fleet.items("operations")]).to_string();
    assert!(history.contains("machine.configure") && !history.contains("hunter2"));
}

#[test]
fn a_hand_edit_shows_as_drift_and_in_the_diff_and_is_overwritten() {
    let fleet = Fleet::start();
    let node = fleet.node("a", json!({}));
    rule(&fleet, "app", json!({"reload": RELOAD}));
    rule(&fleet, "old", json!({}));
    assert_has(
        &run_configure(&fleet, &["a", "--diff"]).1,
        &["+ a /etc/app (rule app)", "+one", "2 to create"],
    );
    assert_eq!(node.file("/etc/app"), None);
    configure(&fleet);
    assert_eq!(run_configure(&fleet, &["a", "--diff", "--exit-code"]).0, 0);

    fs::write(node.path("/etc/app"), "mine\x1b[2J\n").unwrap();
    wait_until("the drift", || state(&fleet, "a")["status"] == "drifted");
    assert_eq!(state(&fleet, "a")["drift"], json!([{"path": "/etc/app", "change": "edited"}]));
    fleet.done(fleet.delete("config-rules/old"));
    let (code, output) = run_configure(&fleet, &["a", "--diff", "--exit-code"]);
    assert_eq!(code, 1);
    assert_has(&output, &["-mine\\u{1b}[2J\n+one", "? a /etc/old"]);

    configure(&fleet);
    assert_files(&node, "one\n", "one\none\n");
    let state = state(&fleet, "a");
    assert_eq!((text(&state["status"]), state["files"].as_array().unwrap().len()), ("confirmed", 1));
    assert_eq!(node.file("/etc/old").unwrap(), "one\n");
}

#[test]
fn nothing_is_sent_unless_every_machine_renders() {
    let fleet = Fleet::start();
    let a = fleet.node("a", json!({"settings": {"port": 1}}));
    fleet.machine("b", json!({}));
    rule(&fleet, "app", json!({"template": "# a port\n{{ machine.settings.port }}\n"}));
    let accepted = start(&fleet);
    let error = &fleet.outcome(&accepted)["error"];
    assert_has(text(&error["message"]), &["for b: rule app, line 2", "machine.settings.port"]);
    assert_eq!(statuses(&fleet, &accepted), ["not_started"; 2]);
    assert_eq!(a.file("/etc/app"), None);
    rule(&fleet, "twin", json!({"path": "/etc/app"}));
    assert_has(&run_configure(&fleet, &["a"]).1, &["rules app and twin both write /etc/app"]);
}

#[test]
fn a_rollout_stops_at_a_failed_check_or_reload() {
    let fleet = Fleet::start();
    let [a, b, c] = ["a", "b", "c"].map(|id| fleet.node(id, json!({})));
    let reload = "cat etc/app >> reloads; ! grep crash etc/app";
    rule(&fleet, "app", json!({"check": "! grep typo %s", "reload": reload}));
    configure(&fleet);
    for (word, result, reloads) in
        [("typo", "untouched", "one\n"), ("crash", "restored", "one\ncrash\none\n")]
    {
        retemplate(&fleet, "app", &format!("{{{{ '{word}' if machine.id == 'b' else 'two' }}}}\n"));
        let (code, output) = run_configure(&fleet, &["--all", "--batch-size", "1"]);
        assert_eq!(code, 1);
        assert_has(
            &output,
            &[result, &format!("b | {word}"), "1 confirmed the new files and 1 were not started"],
        );
        assert_files(&a, "two\n", "one\ntwo\n");
        assert_files(&b, "one\n", reloads);
        assert_files(&c, "one\n", "one\n");
        assert_eq!(state(&fleet, "b")["status"], "failed");
        assert!(
            !json!(fleet.items("operations")).to_string().contains(word),
            "a command's output is in a journal"
        );
    }
}

#[test]
fn a_cancel_restores_the_machine_at_work_and_does_not_call_the_others_undone() {
    let fleet = Fleet::start();
    let ([a, b, c], accepted) = held_at_b(&fleet);
    fleet.post("machines/c:configure", json!({})).is(423);
    fleet.post(&format!("operations/{}:cancel", text(&accepted["operationId"])), json!({})).is(202);
    let step = &fleet.outcome(&accepted)["steps"][0];
    assert_eq!(
        (text(&step["state"]), text(&step["undoError"]["message"])),
        ("undo_failed", "the new files stay on a")
    );
    assert_eq!(statuses(&fleet, &accepted), ["confirmed", "restored", "not_started"]);
    assert_files(&a, "two\n", "one\ntwo\n");
    assert_files(&b, "one\n", "one\nheld\none\n");
    assert_files(&c, "one\n", "one\n");
    fleet.done(fleet.post("machines/c:configure", json!({})));
}

#[test]
fn a_node_that_is_killed_in_a_reload_restores_the_old_files() {
    let fleet = Fleet::start();
    let ([_a, mut b, _c], accepted) = held_at_b(&fleet);
    b.restart();
    assert_eq!(fleet.outcome(&accepted)["error"]["code"], "interrupted");
    assert_eq!(statuses(&fleet, &accepted), ["confirmed", "restored", "not_started"]);
    assert_files(&b, "one\n", "one\nheld\none\n");
}

#[test]
fn a_rollout_goes_on_after_a_crash_of_the_server_and_reloads_nothing_twice() {
    let mut fleet = Fleet::start();
    let ([a, b, c], accepted) = held_at_b(&fleet);
    fleet.restart("");
    fs::write(b.path("/go"), "").unwrap();
    assert_eq!(fleet.outcome(&accepted)["state"], "succeeded");
    assert_files(&a, "two\n", "one\ntwo\n");
    assert_files(&b, "held\n", "one\nheld\n");
    assert_files(&c, "two\n", "one\ntwo\n");
}

#[test]
fn a_crash_does_not_roll_out_what_was_changed_meanwhile() {
    let mut fleet = Fleet::start();
    let ([_a, _b, c], accepted) = held_at_b(&fleet);
    fleet.done(fleet.conditional("PUT", "environment", json!({"settings": {"word": "unreviewed"}})));
    fleet.restart("");
    assert_eq!(fleet.outcome(&accepted)["error"]["code"], "model_changed");
    assert_files(&c, "one\n", "one\n");
}

#[test]
fn a_machine_that_is_away_times_out_and_gets_nothing_later() {
    let fleet = Fleet::start();
    let token = fleet.machine("a", json!({}));
    rule(&fleet, "app", json!({}));
    assert_has(&run_configure(&fleet, &["a", "--diff"]).1, &["a: its node is not connected"]);
    assert_has(
        &run_configure(&fleet, &["a", "--timeout", "1s"]).1,
        &["a: its node did not connect within 1 s"],
    );
    fleet.done(fleet.delete("config-rules/app"));
    rule(&fleet, "later", json!({}));
    let accepted = start(&fleet);
    fleet.operation_reporting("0 of 1 done; waiting for the node of a");
    let node = Node::start(&token, &["--control-plane", fleet.url()]);
    assert_eq!(fleet.outcome(&accepted)["state"], "succeeded");
    assert_eq!([node.file("/etc/app"), node.file("/etc/later")], [None, Some("one\n".into())]);
}

#[test]
fn mistakes_are_refused_at_once() {
    let fleet = Fleet::start();
    let bad = json!({"path": "/etc/../x", "template": "\n{% if %}", "mode": "0888", "reload": ["", "x"], "timeoutSeconds": 0});
    let mut fields = fleet.post("config-rules", bad).refused_fields();
    fields.sort();
    assert_eq!(fields, ["mode", "path", "reload", "template", "timeoutSeconds"]);
    assert_eq!(fleet.post("machines:configure", json!({})).refused_fields(), ["selector"]);
    fleet.post("machines:configure", json!({"selector": {"labels": {}}})).problem(409, "no_machines");
    fleet.machine("a", json!({"needs": [{"name": "cuda"}]}));
    assert_has(&fleet.post("machines/a:configure", json!({})).problem(409, "needs_unmet"), &["cuda"]);
    let no_batch = json!({"machineIds": ["a"], "batchSize": 0});
    assert_eq!(fleet.post("machines:configure", no_batch).refused_fields(), ["batchSize"]);
    assert_eq!(run_configure(&fleet, &["-l", ""]).0, 2);
}

#[test]
fn an_answer_that_comes_after_a_cancel_has_given_up_still_reaches_the_machine() {
    let fleet = Fleet::start();
    let ([_a, mut b, _c], accepted) = held_at_b(&fleet);
    b.kill();
    fleet.post(&format!("operations/{}:cancel", text(&accepted["operationId"])), json!({})).is(202);
    let operation = fleet.outcome(&accepted);
    assert_has(text(&operation["steps"][0]["undoError"]["message"]), &["the restore is not confirmed on b"]);
    b.restart();
    wait_until("the answer", || text(&state(&fleet, "b")["error"]).contains("old files were restored"));
}
