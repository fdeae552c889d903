use serde_json::json;

use crate::VariableUse;
use crate::call::Attachment;
use crate::testing::{Caller, Draft};

fn file(name: &str, bytes: &[u8]) -> Attachment {
    Attachment { name: name.into(), media_type: String::new(), bytes: bytes.into() }
}

#[tokio::test]
async fn if_else_compares_as_its_operator_says() {
    let caller = Caller::start().await;
    for (text, operator, other, holds) in [
        ("É", "equals", "é", true),
        ("a", "not equals", "A", false),
        ("abc", "contains", "B", true),
        ("abc", "starts with", "b", false),
        ("abc", "ends with", "c", true),
        ("abc", "regex", "a.", true),
        ("abc", "regex", "b", false),
        (" 9 ", "less than", "1e1", true),
        ("9", "greater than or equal", "9.0", true),
        ("nine", "greater than", "1", false),
    ] {
        let draft =
            Draft::around("ConditionalRouter", "input_text", "true_result").set("it", "operator", operator);
        let draft = draft.set("it", "match_text", other).set("it", "case_sensitive", false);
        assert_eq!(
            caller.ask(&draft, text).await.unwrap(),
            Vec::from_iter(holds.then_some(text)),
            "{operator}"
        );
    }
    let draft =
        Draft::around("ConditionalRouter", "input_text", "true_result").set("it", "operator", "regex");
    assert_eq!(draft.set("it", "match_text", "(?=a)").places(), ["Structure it.match_text"]);
}

#[tokio::test]
async fn a_branch_not_taken_is_left_out_up_to_where_the_two_meet() {
    let draft = Draft::around("ConditionalRouter", "input_text", "true_result")
        .set("it", "match_text", "yes")
        .set("it", "false_case_message", "otherwise")
        .node("model", "LanguageModelComponent")
        .edge("it", "false_result", "model", "system_message")
        .edge("question", "message", "model", "input_value")
        .node("both", "Prompt")
        .set("both", "template", "{left}|{right}")
        .edge("it", "true_result", "both", "left")
        .edge("model", "text_output", "both", "right")
        .node("last", "ChatOutput")
        .edge("both", "prompt", "last", "input_value");
    let caller = Caller::start().await;
    assert_eq!(caller.ask(&draft, "yes").await.unwrap(), ["yes", "yes|"]);
    assert!(caller.mock.requests.borrow().is_empty());
    assert_eq!(caller.ask(&draft, "no").await.unwrap(), ["|re: no"]);
}

#[tokio::test]
async fn a_variable_is_read_from_its_secret_and_kept_out_of_errors() {
    let variable = |name| json!({"value": name, "load_from_db": true});
    let draft = Draft::empty().node("in", "TextInput").field("in", "input_value", variable("MOTTO"));
    let draft = draft.node("out", "TextOutput").edge("in", "text", "out", "input_value");
    let used = VariableUse { node: "in".into(), field: "input_value".into(), name: "MOTTO".into() };
    assert_eq!(draft.flow().variables(), [used]);
    assert_eq!(Draft::example().field("model", "api_key", variable("OPENAI_API_KEY")).flow().variables(), []);

    let mut caller = Caller::start().await;
    let error = caller.ask(&draft, "").await.unwrap_err();
    assert_eq!(error.cause.to_string(), "the secret of its field input_value is not set");
    caller.services.secrets.insert("motto".into(), "onward".into());
    assert_eq!(caller.ask(&draft, "").await.unwrap(), ["onward"]);

    caller.call.files = vec![file("onward.pdf", b"%PDF-1.7")];
    let reader = Draft::empty().node("it", "File").node("out", "ChatOutput").edge(
        "it",
        "message",
        "out",
        "input_value",
    );
    assert!(caller.ask(&reader, "").await.unwrap_err().to_string().contains("\"[secret].pdf\" is a PDF"));
}

#[tokio::test]
async fn file_reads_the_text_of_the_attachments_and_no_path() {
    let draft = Draft::empty().node("it", "File").node("out", "ChatOutput").edge(
        "it",
        "message",
        "out",
        "input_value",
    );
    assert!(draft.flow().takes_files() && Draft::example().flow().takes_files());
    assert!(!Draft::around("TextInput", "input_value", "text").flow().takes_files());
    let mut caller = Caller::start().await;
    for (files, expected) in [
        (vec![file("a", b"one"), file("b", b"\x89PNG"), file("c", b"\xFF\xFEt\0w\0o\0")], Ok("one\n\ntwo")),
        (vec![], Err("the message has no text file; attach one")),
        (vec![file("a.bin", b"\xC0\0")], Err("the file \"a.bin\" is not text in UTF-8")),
    ] {
        caller.call.files = files;
        let outcome =
            caller.ask(&draft, "").await.map(|texts| texts.concat()).map_err(|it| it.cause.to_string());
        assert_eq!(outcome.as_deref().map_err(String::as_str), expected);
    }
    assert_eq!(
        draft.field("it", "path", json!({"file_path": ["notes.txt"]})).places(),
        ["Component it.path"]
    );
}

#[tokio::test]
async fn a_table_from_a_model_is_parsed_row_by_row() {
    let draft = Draft::empty()
        .node("it", "StructuredOutput")
        .set("it", "input_value", "Two towns.")
        .set("it", "output_schema", json!([{"name": "town name"}, {"name": "code", "type": "int"}]))
        .node("parser", "parser")
        .edge("it", "dataframe_output", "parser", "input_data")
        .node("out", "ChatOutput")
        .edge("parser", "parsed_text", "out", "input_value");
    let caller = Caller::start().await;
    let records = json!({"objects": [{"town name": "a|b", "code": 1}, {"town name": "c"}]});
    let reply = vec![json!({"tool_calls": [{"function": {"arguments": records.to_string()}}]})];
    caller.mock.script.lock().extend(vec![reply; 3]);
    let ask = async |field, value| caller.ask(&draft.clone().set("parser", field, value), "").await;
    assert_eq!(ask("pattern", "{town name}: {code}").await.unwrap(), ["a|b: 1\nc: None"]);
    let table = "| town name | code |\n| --- | --- |\n| a\\|b | 1 |\n| c | None |";
    assert_eq!(ask("mode", "Stringify").await.unwrap(), [table]);
    assert!(
        ask("pattern", "{size}").await.unwrap_err().to_string().ends_with("the table has no such column")
    );
    assert_eq!(draft.set("parser", "pattern", "{code:03d}").places(), ["Structure parser.pattern"]);
}

#[tokio::test]
async fn message_history_gives_what_earlier_calls_kept() {
    let draft = Draft::around("Memory", "session_id", "messages_text")
        .set("answer", "should_store_message", false)
        .set("it", "n_messages", 3)
        .node("note", "Memory")
        .set("note", "mode", "Store")
        .set("note", "sender_name", "Clerk")
        .edge("question", "message", "note", "message");
    let caller = Caller::start().await;
    assert_eq!(caller.ask(&draft, "a").await.unwrap(), [""]);
    assert_eq!(caller.ask(&draft, "b").await.unwrap(), ["User: a\nClerk: a"]);
    let newest_first = draft.set("it", "order", "Descending");
    assert_eq!(caller.ask(&newest_first, "c").await.unwrap(), ["Clerk: b\nUser: b\nClerk: a"]);
}

#[tokio::test]
async fn memory_base_finds_the_message_with_the_rarest_words() {
    let draft = Draft::around("MemoryBase", "search_query", "retrieve_data");
    let draft = draft.set("answer", "should_store_message", false).set("it", "top_k", 1);
    let caller = Caller::start().await;
    for text in ["My cat is Tom", "My car is red", "What is my name"] {
        caller.ask(&draft, text).await.unwrap();
    }
    let found = caller.ask(&draft, "my CAT?").await.unwrap().concat();
    assert!(found.contains("| My cat is Tom |") && found.lines().count() == 3, "{found}");
}
