use serde_json::json;

use super::lfx::Needs;
use super::*;
use crate::components::stock;
use crate::testing::Draft;

/// The example, and a node `split` that sends it to lfx.
fn on_lfx() -> Draft {
    Draft::example().node("split", "SplitText")
}

/// The tests have no stock code, so findings about its absence are left out.
fn check(draft: &Draft) -> (Needs, Vec<String>) {
    let mut findings = Findings::default();
    let document = Document::read(&draft.0, &mut findings).unwrap();
    let needs = check_for_lfx(&document, &only_on_lfx(&document)[0], &mut findings);
    let findings = findings.into_vec().into_iter().filter(|it| !it.message.contains("is missing, and lfx"));
    let place =
        |it: crate::Finding| format!("{}.{}", it.node.unwrap_or_default(), it.field.unwrap_or_default());
    (needs, findings.map(place).collect())
}

#[test]
fn the_list_classifies_each_stock_component_once() {
    let stock: BTreeSet<_> = stock::table().map(|version| version.component).collect();
    assert_eq!(rows().map(|(name, _)| name).collect::<BTreeSet<_>>(), stock);
    assert_eq!(rows().count(), stock.len());
    assert!(rows().all(|(_, word)| Class::named(word).is_some()));
}

#[test]
fn the_manual_names_every_component() {
    let manual = include_str!("../../../../docs/agents/flow-checks.md");
    for (name, _) in rows() {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
}

#[test]
fn a_refusal_names_the_component_and_the_reason_on_either_engine() {
    for (component, reason) in [
        ("CustomComponent", "executes code"),
        ("PythonREPLComponent", "executes code"),
        ("SQLComponent", "executes code or SQL"),
        ("Directory", "local files"),
        ("SaveToFile", "local files"),
        ("RunFlow", "another flow"),
        ("CalculatorTool", "without a limit"),
        ("LLMSelectorComponent", "allowedHosts"),
        ("Newcomer", "not a stock component"),
    ] {
        for draft in [Draft::example(), on_lfx()] {
            let findings = draft.node("it", component).findings();
            let found = findings.iter().find(|finding| finding.node.as_deref() == Some("it")).unwrap();
            assert!(found.message.contains(component) && found.message.contains(reason), "{found}");
        }
    }
}

#[test]
fn lfx_gets_no_code_but_its_own() {
    assert!(on_lfx().places().contains(&"Component split.code".to_owned()));
    assert_eq!(check(&on_lfx().set("split", "code", "import os")).1, ["split.code"]);
}

#[test]
fn lfx_gets_no_path_and_no_shared_conversation() {
    let knowledge = || on_lfx().node("it", "Knowledge").set("it", "mode", "Retrieve");
    for (draft, place) in [
        (on_lfx().node("it", "File"), "it."),
        (on_lfx().node("it", "MCPTools"), "it."),
        (on_lfx().field("question", "files", json!({"file_path": ["notes.txt"]})), "question.files"),
        (on_lfx().node("it", "APIRequest").set("it", "save_to_file", true), "it.save_to_file"),
        (knowledge().set("it", "mode", "Ingest"), "it.mode"),
        (knowledge().set("it", "knowledge_base", "../other"), "it.knowledge_base"),
        (
            on_lfx().set("answer", "session_id", "").edge("question", "message", "answer", "session_id"),
            "answer.session_id",
        ),
    ] {
        assert_eq!(check(&draft).1, [place]);
    }
}

#[test]
fn no_variable_reaches_a_component_that_fetches() {
    let variable = json!({"value": "TOKEN", "load_from_db": true});
    let columns = json!([{"name": "value", "load_from_db": true}]);
    let table = json!({"value": [{"value": "TOKEN"}], "table_schema": columns});
    for component in ["APIRequest", "URLComponent", "URL"] {
        let draft = || on_lfx().node("it", component).set("it", "url", "").set("split", "text", "");
        let holder = || draft().node("text", "TextInput").field("text", "input_value", variable.clone());
        let header = |text: &str| draft().set("it", "headers", json!([{"key": "a", "value": text}]));
        let relayed = holder().edge("text", "text", "split", "text").edge("split", "out", "it", "url");
        let notified = holder()
            .node("notify", "Notify")
            .node("listen", "Listen")
            .edge("text", "text", "notify", "input_value")
            .edge("listen", "data", "it", "url");
        for (draft, place) in [
            (draft().field("it", "url", variable.clone()), "it.url"),
            (draft().field("it", "headers", table.clone()), "it.headers"),
            (relayed, "text.input_value"),
            (notified, "text.input_value"),
            (header("Bearer {{ TOKEN }}"), "it.headers"),
        ] {
            assert_eq!(check(&draft).1, [place]);
        }
        for harmless in [holder().edge("it", "data", "text", "other"), header("{{}} {a}")] {
            assert!(check(&harmless).1.is_empty());
        }
    }
}

#[test]
fn a_cycle_needs_a_component_that_ends_it() {
    let through = |component| {
        check(
            &on_lfx()
                .node("it", component)
                .edge("it", "item", "split", "text")
                .edge("split", "out", "it", "item"),
        )
        .1
    };
    assert!(through("LoopComponent").is_empty());
    assert_eq!(through("Pass").len(), 1);
}

#[test]
fn every_model_and_variable_is_found() {
    let variable = |name| json!({"value": name, "load_from_db": true});
    let rows = json!([{"value": "TOKEN"}, {"value": "plain", "__load_from_db_fields": {"value": false}}]);
    let headers = json!({"value": rows, "table_schema": [{"name": "value", "load_from_db": true}]});
    let draft = on_lfx()
        .field("model", "api_key", variable("OPENAI_API_KEY"))
        .node("vectors", "EmbeddingModel")
        .set("vectors", "model", json!([{"name": "small"}]))
        .node("knowledge", "Knowledge")
        .set("knowledge", "mode", "Retrieve")
        .node("batch", "BatchRunComponent")
        .edge("model", "model_output", "batch", "model")
        .node("search", "SerpAPI")
        .field("search", "serpapi_api_key", variable("SERP_KEY"))
        .field("split", "table", headers);
    let ((models, variables), places) = check(&draft);
    let models: Vec<_> = models.iter().map(|it| (&*it.node, it.name.as_deref())).collect();
    assert_eq!(models, [("model", None), ("vectors", Some("small")), ("knowledge", Some("embedding"))]);
    assert_eq!(variables.iter().map(|it| &*it.name).collect::<Vec<_>>(), ["TOKEN", "SERP_KEY"]);
    assert!(places.is_empty(), "{places:?}");

    assert_eq!(check(&draft.clone().set("vectors", "model", "")).1, ["vectors.model"]);
    assert_eq!(check(&draft.field("split", "separator", variable("a b"))).1, ["split.separator"]);
}
