//! Pipelines built with the SDK, against a real server and real nodes.

mod pipelines;

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use pult_api::automation::remote::RESULT_UNWRITTEN;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::fleet::harness::{Fleet, Node};
use crate::harness::{text, wait_for, wait_until};

const ENTRY: [&str; 5] =
    ["--exact", "automation::sdk::pipelines::main", "--ignored", "--nocapture", "--quiet"];

/// An executable that is the pipeline `test`, and is quick to upload.
pub fn script(folder: &Path) -> PathBuf {
    let (path, binary) = (folder.join("pipeline"), std::env::current_exe().unwrap());
    fs::write(&path, format!("#!/bin/sh\nexec '{}' {}\n", binary.display(), ENTRY.join(" "))).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// A process of the pipeline's binary. It is killed when this is dropped.
struct Binary {
    child: Child,
    output: [NamedTempFile; 2],
}

impl Binary {
    fn start(variables: &[(&str, &str)]) -> Self {
        let output = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(ENTRY).env_clear().envs(variables.iter().copied()).stdin(Stdio::null());
        command.stdout(File::create(&output[0]).unwrap()).stderr(File::create(&output[1]).unwrap());
        Self { child: command.spawn().unwrap(), output }
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.output[1]).unwrap()
    }

    #[track_caller]
    fn wait_to_say(&mut self, words: &str) {
        wait_until(words, || {
            let has_exited = self.child.try_wait().unwrap().is_some();
            let has_said = self.said().contains(words);
            assert!(has_said || !has_exited, "it did not say `{words}`");
            has_said
        });
    }

    #[track_caller]
    fn succeeds(mut self) -> Value {
        assert!(wait_for("the binary to exit", || self.child.try_wait().unwrap()).success());
        serde_json::from_str(fs::read_to_string(&self.output[0]).unwrap().lines().last().unwrap()).unwrap()
    }

    #[track_caller]
    fn fails(mut self, words: &str) {
        self.wait_to_say(words);
        assert_eq!(wait_for("the binary to exit", || self.child.try_wait().unwrap()).code(), Some(1));
    }
}

impl Drop for Binary {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
        if std::thread::panicking() {
            eprintln!("--- the pipeline said\n{}", self.said());
        }
    }
}

struct Stage {
    _nodes: Vec<Node>,
    fleet: Fleet,
    folder: TempDir,
    script: PathBuf,
}

impl Stage {
    fn with_machines(ids: &[&str]) -> Self {
        let (fleet, folder) = (Fleet::start(), TempDir::new().unwrap());
        let nodes = ids.iter().map(|id| fleet.node(id, json!({"labels": {"pool": "test"}}))).collect();
        if !ids.is_empty() {
            fleet.create(
                "pipelines",
                json!({"id": "test", "grants": {"models": true, "machineLabels": "pool=test"}}),
            );
        }
        Self { _nodes: nodes, fleet, script: script(folder.path()), folder }
    }

    /// Leads the run that has its scenario's name.
    fn lead(&self, scenario: &str, extra: &[(&str, &str)]) -> Binary {
        let input = json!({"scenario": scenario, "folder": self.folder.path(), "machine": "a"}).to_string();
        let usual = [
            ("PULT_ROLE", "lead"),
            ("PULT_DATA", self.fleet.data().to_str().unwrap()),
            ("PULT_BINARY", self.script.to_str().unwrap()),
            ("PULT_RUN", scenario),
            ("PULT_INPUT", &input),
            ("PULT_TAKE_OVER", "1"),
        ];
        Binary::start(&[&usual, extra].concat())
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    fn calls(&self) -> String {
        let mut calls: Vec<_> = self.file("calls").lines().map(String::from).collect();
        calls.sort();
        calls.join(" ")
    }

    fn wait_for_hold(&self, leader: &mut Binary) {
        wait_until("the activity that holds", || {
            assert_eq!(leader.child.try_wait().unwrap(), None);
            self.calls().contains("hold")
        });
    }

    fn let_go(&self) {
        fs::write(self.folder.path().join("go"), "").unwrap();
    }
}

#[test]
fn a_run_outlives_its_leader_and_its_server_and_leaves_only_its_report() {
    let mut stage = Stage::with_machines(&["a"]);
    let mut first = stage.lead("evaluation", &[]);
    stage.wait_for_hold(&mut first);
    first.wait_to_say("done greet");
    first.wait_to_say("done server");
    wait_until("the process and the log", || {
        stage.file("process").ends_with('\n')
            && stage.fleet.read("runs/evaluation/logs").to_string().contains("the model is")
    });
    assert_eq!(stage.fleet.read("providers/evaluation-provider")["hasCredential"], true);
    assert_eq!(stage.fleet.read("models/evaluation-model")["parent"], "providers/evaluation-provider");
    drop(first);
    let mut second = stage.lead("evaluation", &[]);
    second.wait_to_say("resuming the run evaluation");
    stage.fleet.restart("");
    stage.let_go();
    let output = second.succeeds();
    assert_eq!((&output["status"], &*stage.calls()), (&json!(200), "ask@a greet@a hold@a"));

    let (fleet, key) = (&stage.fleet, stage.file("key"));
    for collection in ["keys", "secrets", "models", "providers", "tiers", "processes"] {
        assert_eq!(fleet.ids(collection), [""; 0], "{collection}");
    }
    assert_eq!(fleet.with(&key).chat("evaluation").status, 401);
    let process = stage.file("process");
    let (pid, password_length) = process.trim().split_once(' ').unwrap();
    assert_eq!(password_length, "22");
    assert_eq!(fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(), b"");
    let report = fleet.read("artifacts/evaluation-report");
    assert_eq!(
        (&report["parent"], &report["labels"]["pult.dev/run"]),
        (&json!("stands/test"), &json!("evaluation"))
    );
    assert!(report["deleteAt"].is_string(), "{report}");
    assert_eq!(fleet.read(&format!("blobs/{}", text(&report["digest"]))), output);

    let (log, history) =
        (fleet.read("runs/evaluation/logs").to_string(), fleet.read("runs/evaluation/steps"));
    assert!(log.matches("the model is").count() == 1 && log.contains("asking with"), "{log}");
    let traces = format!("{log}{history}{output}{}", fleet.traces());
    assert!(key.starts_with("cpk_") && !traces.contains(&key) && !traces.contains("open-sesame"));
    assert_eq!(stage.lead("evaluation", &[]).succeeds(), output);
    assert_eq!(stage.calls(), "ask@a greet@a hold@a");
}

#[test]
fn changed_code_is_reported_and_does_nothing() {
    let stage = Stage::with_machines(&["a"]);
    let mut first = stage.lead("steps", &[]);
    stage.wait_for_hold(&mut first);
    let history = stage.fleet.items("runs/steps/steps").len();
    for (change, report) in [
        ("argument", "the step `first` now asks for something else of `note`"),
        ("content", "the step `notes` now asks for something else"),
        ("fails", "it fails (a new check fails), and no longer asks for `first` and 1 more"),
        ("name", "it asks for the step `renamed`, and no longer asks for `first` and 1 more"),
    ] {
        stage.lead("steps", &[("CHANGE", change)]).fails(report);
    }
    assert_eq!(stage.fleet.items("runs/steps/steps").len(), history);
    assert!(stage.fleet.read("runs/steps/logs").to_string().contains("code has changed"));
    let first_pid = first.child.id();
    first.fails("no longer leads the run steps");
    stage.lead("steps", &[("PULT_INPUT", "{}")]).fails("has another input");
    stage.let_go();
    assert_eq!(stage.lead("steps", &[("PULT_INPUT", "")]).succeeds(), first_pid);
    assert_eq!(stage.calls(), "first@a hold@a");
}

#[test]
fn activities_are_retried_by_their_policy_and_failures_name_their_cause() {
    let stage = Stage::with_machines(&["a", "b"]);
    stage.fleet.create("secrets", json!({"id": "foreign", "value": "not for pipelines"}));
    stage.lead("failures", &[]).fails("the run failures ended as failed: step `unheeded`");
    let calls = "flaky@a flaky@a flaky@b flaky@b on-b@a on-b@b on-b@b panic@a permanent@a";
    assert_eq!(stage.calls(), calls);
    let report = stage.fleet.read("artifacts/failures-seen");
    let mut seen = stage.fleet.read(&format!("blobs/{}", text(&report["digest"])));
    let errors = seen["errors"].take();
    let expected = json!({"flaky": [2, 2], "errors": null, "hosts": ["a", "b"], "job": ["2 succeeded", true], "facts": true});
    assert_eq!((seen, &errors[0]), (expected, &Value::Null));
    let causes = [
        "step `on-b`: on b, after 2 attempts: not here",
        "step `permanent`: on a: in vain: never",
        "it panicked: out of bounds",
        "two steps have this name",
        "secrets/foreign",
        "name it in `run.register(..)`",
    ];
    for (place, cause) in causes.iter().enumerate() {
        assert!(text(&errors[place + 1]).contains(cause), "{cause} is not in {errors:#}");
    }
}

#[test]
fn the_binary_alone_starts_a_run_and_an_interrupt_cancels_it() {
    let stage = Stage::with_machines(&[]);
    stage.lead("wait", &[("PULT_INPUT", r#"{"machine": 7}"#)]).fails("machine: invalid type");
    stage.lead("wait", &[("PULT_RUN", "No Id")]).fails("the run's id must");
    assert_eq!(stage.fleet.ids("runs"), [""; 0]);
    let file = stage.folder.path().join("input.json");
    let saved = "\u{feff}{\r\n  \"scenario\": \"wait\"\r\n}\r\n".encode_utf16();
    fs::write(&file, saved.flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let mut leader = stage.lead("wait", &[("PULT_INPUT", &format!("@{}", file.display()))]);
    leader.wait_to_say("done wait");
    assert_eq!(stage.fleet.ids("secrets"), ["wait-secret"]);
    kill_process(Pid::from_child(&leader.child), Signal::INT).unwrap();
    leader.fails("the run wait ended as cancelled");
    stage.lead("wait", &[("PULT_INPUT", "")]).fails("has ended already");
    assert_eq!(stage.fleet.ids("secrets"), [""; 0]);
}

#[test]
fn a_plan_needs_no_server_and_executes_nothing() {
    let folder = TempDir::new().unwrap();
    let input = json!({"scenario": "evaluation", "folder": folder.path(), "machine": "a"}).to_string();
    let plan = Binary::start(&[("PULT_ROLE", "plan"), ("PULT_INPUT", &input)]).succeeds();
    assert_eq!((&plan["pipeline"], &plan["incomplete"]), (&json!("test"), &Value::Null));
    let steps = plan["steps"].as_array().unwrap();
    let keys_of =
        |kind| steps.iter().filter(|it| it["type"] == kind).map(|it| text(&it["key"])).collect::<Vec<_>>();
    assert_eq!(keys_of("create"), ["tier", "password", "server", "provider", "model", "key", "report"]);
    assert_eq!(keys_of("activity"), ["hold", "greet", "ask"]);
    let step = |key| steps.iter().find(|step| step["key"] == key).unwrap();
    let greet = json!({"key": "greet", "type": "activity", "what": "note", "machines": ["a"], "after": ["key:ready"]});
    assert_eq!((step("greet"), &step("hold")["after"]), (&greet, &greet["after"]));
    assert_eq!(step("provider:ready")["after"][0], "provider:credential");
    assert_eq!(step("report:transfer")["what"], "artifacts/run-report to stands/test for 1h");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let plan = Binary::start(&[("PULT_ROLE", "plan"), ("PULT_INPUT", r#"{"scenario": "twice"}"#)]).succeeds();
    assert!(text(&plan["incomplete"]).contains("step `same`: two steps have this name"), "{plan}");
}

#[test]
fn a_result_that_cannot_be_written_is_told_apart_from_a_crash() {
    let folder = TempDir::new().unwrap();
    let call =
        json!({"activity": "it::automation::sdk::pipelines::hostname", "runInput": {"scenario": "failures"}});
    let file = folder.path().join("call");
    fs::write(&file, call.to_string()).unwrap();
    let files = [("PULT_CALL_FILE", file.to_str().unwrap()), ("PULT_RESULT_FILE", "/dev/full")];
    let mut binary = Binary::start(&[("PULT_ROLE", "machine"), files[0], files[1]]);
    assert_eq!(binary.child.wait().unwrap().code(), Some(RESULT_UNWRITTEN.into()));
}
