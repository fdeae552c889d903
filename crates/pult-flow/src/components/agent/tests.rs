use pult_api::secret::Sha256;

use super::*;
use crate::testing::{Caller, Draft};

fn agent() -> Draft {
    Draft::around("Agent", "input_value", "response")
}

fn without_tools(draft: Draft) -> Draft {
    draft.set("it", "add_current_date_tool", false).set("it", "add_calculator_tool", false)
}

fn calling(calls: &[(&str, &str)]) -> Vec<Value> {
    let call = |(index, (name, arguments))| json!({"tool_calls": [{"index": index, "function": {"name": name, "arguments": arguments}}]});
    calls.iter().copied().enumerate().map(call).collect()
}

fn contents(caller: &Caller) -> Vec<String> {
    let request = caller.last_request();
    request["messages"].as_array().unwrap().iter().map(|turn| python::text(&turn["content"])).collect()
}

#[tokio::test]
async fn each_call_gets_its_result_or_its_error_in_order() {
    let caller = Caller::start().await;
    caller.mock.script.lock().push_back(calling(&[
        ("evaluate_expression", r#"{"expression": 0.5}"#),
        ("evaluate_expression", "{"),
        ("shell", "{}"),
        ("get_current_date", r#"{"timezone": "Mars/Olympus"}"#),
        ("get_current_date", ""),
    ]));
    let answers = caller.ask(&agent(), "go").await.unwrap();
    assert!(answers[0].starts_with("re: Current date and time in UTC: 20"), "{answers:?}");
    assert_eq!(
        contents(&caller)[2..6],
        [
            r#"{"result": "0.5"}"#,
            "Error: the arguments are not a JSON object",
            "Error: there is no tool of that name",
            "Error: there is no such time zone; name one such as Europe/Paris",
        ]
    );
    let turns = &caller.last_request()["messages"];
    assert_eq!(turns[1]["tool_calls"][4]["id"], turns[6]["tool_call_id"]);
    assert_ne!(turns[5]["tool_call_id"], turns[6]["tool_call_id"]);
}

#[tokio::test]
async fn a_model_that_keeps_calling_tools_is_stopped() {
    let caller = Caller::start().await;
    caller.mock.script.lock().extend(vec![calling(&[("evaluate_expression", "{}"); 100]); 9]);
    let answers = caller.ask(&agent().set("it", "max_iterations", 2), "go").await.unwrap();
    assert_eq!(answers, ["Model call limits exceeded: run limit (2/2)"]);
    assert_eq!(caller.mock.requests.borrow().len(), 2);
    assert!(matches!(caller.ask(&agent(), "go").await.unwrap_err().cause, StepError::TooManyCalls));
}

#[tokio::test]
async fn only_the_first_answer_is_streamed() {
    let second =
        Draft::empty().node("first", "ChatOutput").set("first", "input_value", "Hi").node("it", "Agent");
    let second = second.node("answer", "ChatOutput").edge("it", "response", "answer", "input_value");
    let structured = Draft::around("Agent", "input_value", "structured_response");
    for (draft, expected) in [
        (without_tools(agent()), &["4", "2"][..]),
        (agent(), &["4", "2"]),
        (without_tools(second), &[]),
        (without_tools(structured).set("it", "output_schema", json!([{"name": "n"}])), &[]),
    ] {
        let caller = Caller::start().await;
        caller.mock.script.lock().push_back(vec![json!({"content": "4"}), json!({"content": "2"})]);
        assert!(caller.ask(&draft, "go").await.unwrap().last().unwrap().contains("42"));
        assert_eq!(*caller.streamed.lock(), expected);
    }
}

#[tokio::test]
async fn the_answer_after_a_tool_call_is_streamed_unless_text_came_before_the_call() {
    for (remark, expected) in [("", &["4", "2"][..]), ("Let me see.", &["Let me see."])] {
        let caller = Caller::start().await;
        let first = [vec![json!({"content": remark})], calling(&[("get_current_date", "")])].concat();
        caller.mock.script.lock().extend([first, vec![json!({"content": "4"}), json!({"content": "2"})]]);
        assert_eq!(caller.ask(&agent(), "go").await.unwrap(), ["42"]);
        assert_eq!(*caller.streamed.lock(), expected);
    }
}

#[tokio::test]
async fn the_author_names_the_tools_and_the_model_sets_only_their_arguments() {
    let choices = json!([
        {"tags": ["Call_Agent_message_response"], "name": "ask", "description": "Asks."},
        {"tags": ["Call_Agent_json_response"], "status": false},
    ]);
    let mut draft = without_tools(agent());
    for id in ["one", "two"] {
        draft = draft.node(id, "Agent").edge(id, TOOL_OUTPUT, "it", "tools");
        draft = draft.set(id, "tools_metadata", choices.clone()).set(id, "system_prompt", id);
    }
    let caller = Caller::start().await;
    caller
        .mock
        .script
        .lock()
        .push_back(calling(&[("ask_2", r#"{"input_value": "why", "system_prompt": "x"}"#)]));
    assert_eq!(caller.ask(&draft, "go").await.unwrap(), ["re: re: why"]);
    let requests = caller.mock.requests.borrow();
    let names: Vec<_> =
        requests[0]["tools"].as_array().unwrap().iter().map(|it| &it["function"]["name"]).collect();
    assert_eq!(names, ["ask", "ask_2"]);
    assert_eq!(requests[1]["messages"][0]["content"], "two");

    let gated = json!([{"tags": ["Call_Agent_json_response"], "approval_actions": ["approve"]}]);
    assert_eq!(draft.set("one", "tools_metadata", gated).places(), ["Component one.tools_metadata"]);
}

#[tokio::test]
async fn agents_cannot_nest_without_end() {
    let (mut draft, mut outer) = (agent(), "it".to_owned());
    for inner in (0..20).map(|number| number.to_string()) {
        draft = draft.node(&inner, "Agent").edge(&inner, TOOL_OUTPUT, &outer, "tools");
        outer = inner;
    }
    let caller = Caller::start().await;
    caller.mock.script.lock().extend(vec![calling(&[("Call_Agent_message_response", "{}")]); 20]);
    assert!(matches!(caller.ask(&draft, "go").await.unwrap_err().cause, StepError::TooDeep));
    assert_eq!(caller.mock.requests.borrow().len(), 9);
}

#[tokio::test]
async fn a_model_can_come_over_an_edge() {
    let draft = agent().node("model", "LanguageModelComponent").edge("model", "model_output", "it", "model");
    let draft = draft.set("model", "model_name", "large").set("it", "system_prompt", "{model_name}{other}");
    assert_eq!(
        draft.flow().model_uses(),
        [crate::ModelUse { node: "model".into(), name: Some("large".into()) }]
    );
    let caller = Caller::start().await;
    caller.ask(&draft, "go").await.unwrap();
    assert_eq!(contents(&caller), ["large{other}", "go"]);
    assert_eq!(caller.last_request()["temperature"], 0.1);
}

#[tokio::test]
async fn it_recalls_the_latest_finished_turns_of_its_own_conversation() {
    let (mut caller, draft) = (Caller::start().await, agent().set("it", "n_messages", 3));
    caller.ask(&draft, "a").await.unwrap();
    caller.mock.script.lock().push_back(vec![json!({"content": "x".repeat(2 << 20)})]);
    caller.ask(&draft, "fails").await.unwrap_err();
    caller.ask(&draft, "b").await.unwrap();
    caller.ask(&draft, "c").await.unwrap();
    assert_eq!(contents(&caller), ["re: a", "b", "re: b", "c"]);

    caller.call.conversation = Sha256::of("another");
    caller.ask(&agent().set("it", "n_messages", 0), "not kept").await.unwrap();
    caller.ask(&draft, "d").await.unwrap();
    assert_eq!(contents(&caller), ["d"]);
}
