use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::json;

use super::*;
use crate::document::{MAX_EDGES, MAX_NODES};
use crate::gateway::Gateway;
use crate::run::MAX_TEXT_BYTES;
use crate::testing::{Draft, seeded};

#[test]
fn a_model_is_the_override_or_the_selection_or_the_default() {
    let name = |draft: Draft| {
        let [ModelUse { node, name }] = draft.flow().model_uses().try_into().unwrap();
        assert_eq!(node, "model");
        name
    };
    let selected = Draft::example().set("model", "model", json!([{"name": "chat", "provider": "Ollama"}]));
    assert_eq!(name(Draft::example()), None);
    assert_eq!(name(Draft::example().set("model", "model", json!([]))), None);
    assert_eq!(name(selected.clone().set("model", "model_name", " ")).unwrap(), "chat");
    assert_eq!(name(selected.set("model", "model_name", "large")).unwrap(), "large");
}

#[test]
fn a_node_that_leads_to_no_answer_is_checked_and_not_run() {
    let draft = Draft::example().node("spare", "LanguageModelComponent").set("spare", "model_name", "large");
    assert_eq!(draft.flow().model_uses(), Draft::example().flow().model_uses());
    assert_eq!(draft.set("spare", "temperature", "warm").places(), ["Structure spare.temperature"]);
}

#[test]
fn every_problem_is_reported_at_once() {
    let draft = Draft::example()
        .push("nodes", json!({"id": "note", "type": "noteNode", "data": {}}))
        .node("python", "PythonREPLComponent")
        .edge("python", "results", "instructions", "length")
        .set("answer", "code", "import os")
        .set("model", "api_key", "hunter2")
        .set("instructions", "template", "Ask http://10.0.0.5/ about {")
        .field("question", "files", json!({"value": "", "file_path": ["notes.txt"]}));
    assert_eq!(
        draft.places(),
        [
            "InternalAddress instructions.template",
            "Secret model.api_key",
            "Component question.files",
            "Structure instructions.template",
            "Component answer.code",
            "Component python.",
        ]
    );
    assert_eq!(
        draft.findings()[1].to_string(),
        "node \"Language Model\" (model), field api_key: holds a secret in the clear; \
         empty the field, and replace the secret"
    );
}

#[test]
fn code_is_judged_by_its_text_alone() {
    for code in [json!({"value": "pass", "show": false}), json!({"value": ["pass"]}), json!("pass")] {
        let mut draft = Draft::example().field("question", "code", code);
        draft.0["data"]["nodes"][0]["data"]["node"]["metadata"] = json!({"code_hash": "45974e6b1909"});
        assert_eq!(draft.places(), ["Component question.code"]);
    }
}

#[test]
fn each_fault_of_a_graph_has_one_finding_at_its_place() {
    let example = Draft::example;
    let variable = json!({"value": "MODEL", "load_from_db": true});
    for (draft, place) in [
        (Draft(json!([])), "Structure .data.nodes, Structure .data.edges"),
        (Draft::empty(), "Structure ."),
        (Draft::empty().node("answer", "ChatOutput"), "Structure answer.input_value"),
        (example().node("question", "ChatInput"), "Structure question."),
        (example().push("nodes", json!(7)), "Structure .data.nodes[4]"),
        (example().push("nodes", json!({"id": "bare"})).edge("bare", "x", "answer", "y"), "Structure bare."),
        (example().push("edges", json!({"source": "question"})), "Structure .data.edges[3]"),
        (example().edge("gone", "message", "instructions", "length"), "Structure instructions.length"),
        (example().edge("question", "message", "gone", "input_value"), "Structure question."),
        (example().edge("model", "text_output", "instructions", "length"), "Structure instructions."),
        (example().edge("answer", "message", "answer", "session_id"), "Structure answer."),
        (example().edge("question", "message", "answer", "input_value"), "Structure answer.input_value"),
        (example().edge("question", "message", "model", "model"), "Structure model.model"),
        (example().edge("model", "no_output", "answer", "session_id"), "Component model."),
        (example().set("instructions", "template", "{missing}"), "Structure instructions.template"),
        (
            example().set("instructions", "length", "x".repeat(MAX_TEXT_BYTES + 1)),
            "Structure instructions.length",
        ),
        (example().set("model", "model", json!([{"provider": "OpenAI"}])), "Structure model.model"),
        (example().field("model", "temperature", json!(1)), "Structure model.temperature"),
        (example().field("model", "model_name", variable), "Component model.model_name"),
    ] {
        assert_eq!(draft.places().join(", "), place);
    }
}

#[test]
fn a_graph_past_the_limits_is_refused_unread() {
    let draft = Draft(json!({"data": {"nodes": vec![0; MAX_NODES + 1], "edges": vec![0; MAX_EDGES + 1]}}));
    assert_eq!(draft.places(), ["Structure .data.nodes", "Structure .data.edges"]);

    let findings = Draft(json!({"data": {"nodes": [], "edges": vec![0; MAX_EDGES]}})).findings();
    assert_eq!(findings.len(), 201);
    assert!(findings[200].message.contains("over 200 problems"));

    let repeats = Draft::example().set("model", "hosts", vec!["10.0.0.5"; 201]);
    assert_eq!(repeats.places(), ["InternalAddress model.hosts", "InternalAddress ."]);
}

#[test]
fn a_name_cannot_break_the_line_or_drive_a_terminal() {
    let id = format!("Ответ\n\u{1b}[2J\u{202e}{}", "я".repeat(500));
    let [finding] = Draft::example().node(&id, "Alien").findings().try_into().unwrap();
    assert!(finding.message.starts_with(r#"node "Alien" (Ответ\n\u{1b}[2J\u{202e}яя"#), "{finding}");
    assert!(finding.message.contains("я…): needs the component Alien"), "{finding}");
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{at}/{index}"), all));
        }
        Value::Object(entries) => {
            entries.iter().for_each(|(key, item)| pointers(item, format!("{at}/{key}"), all))
        }
        _ => {}
    }
    all.push(at);
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// Parts of the flow are overwritten with other parts of it, or with junk.
    #[test]
    fn a_mutated_flow_is_refused_in_single_lines_or_else_can_run(
        mutations in prop::collection::vec((any::<Index>(), any::<Index>(), prop::option::of(prop_oneof![
            select(vec![json!(null), json!(true), json!(-1), json!(1e300), json!([]), json!({}), json!([[]])]),
            "[{}a\n:/@.é]{0,8}".prop_map(Value::from),
        ])), 1..4),
    ) {
        let mut document = Draft::example().0;
        for (target, source, junk) in mutations {
            let mut all = Vec::new();
            pointers(&document, String::new(), &mut all);
            let value = junk.unwrap_or_else(|| document.pointer(source.get::<String>(&all)).unwrap().clone());
            *document.pointer_mut(target.get::<String>(&all)).unwrap() = value;
        }
        match Flow::from_json(&document) {
            Err(findings) => {
                prop_assert!(!findings.is_empty());
                prop_assert!(findings.iter().all(|finding| !finding.message.contains(char::is_control)));
            }
            Ok(flow) => {
                // Without a key, a model's step fails before it dials.
                let gateway = Gateway::new("http://127.0.0.1", None, None).unwrap();
                let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
                let outcome = runtime.block_on(flow.run(
 &crate::call::Call { text: "hello".into(), files: Vec::new(), caller: pult_api::secret::Sha256::of("ada"), conversation: pult_api::secret::Sha256::of("c") },
 &crate::services::Services { gateway, secrets: Default::default(), outside: crate::outside::tests::outside(&[""]).into(), search_url: None, data_folder: "unused".into() }, &|_| ()));
                let answered = outcome.is_ok_and(|texts| !texts.is_empty());
                prop_assert_eq!(answered, flow.model_uses().is_empty());
            }
        }
    }
}
