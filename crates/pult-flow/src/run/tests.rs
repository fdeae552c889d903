use axum::http::StatusCode;
use serde_json::json;

use super::*;
use crate::testing::{Caller, Draft};

/// The caller's text goes through `length` prompts that have this template.
fn chain(length: usize, template: &str) -> Draft {
    let mut draft = Draft::empty().node("0", "ChatInput").node("answer", "ChatOutput");
    let output = |index| if index == 0 { "message" } else { "prompt" };
    for index in 0..length {
        let (source, id) = (index.to_string(), (index + 1).to_string());
        draft =
            draft.node(&id, "Prompt").set(&id, "template", template).edge(&source, output(index), &id, "x");
    }
    draft.edge(&length.to_string(), output(length), "answer", "input_value")
}

#[tokio::test]
async fn the_example_asks_the_default_model_once() {
    let caller = Caller::start().await;
    assert_eq!(caller.ask(&Draft::example(), "{length}\\n?").await.unwrap(), ["re: {length}\\n?"]);
    let system = "You are a helpful assistant. Answer in at most three sentences.";
    assert_eq!(
        *caller.mock.requests.borrow(),
        [json!({
            "model": "default",
            "stream": false,
            "messages": [
                {"role": "system", "content": system},
                {"role": "user", "content": "{length}\\n?"},
            ],
            "temperature": 0.1,
            "max_completion_tokens": 256,
        })]
    );
}

#[tokio::test]
async fn nodes_run_once_each_after_what_they_need() {
    let draft = Draft::empty()
        .node("final", "ChatOutput")
        .node("editor", "LanguageModelComponent")
        .node("review", "Prompt")
        .node("first", "ChatOutput")
        .node("writer", "LanguageModelComponent")
        .node("question", "ChatInput")
        .set("editor", "model_name", "large")
        .set("editor", "temperature", "0")
        .set("editor", "max_tokens", 0)
        .set("review", "use_double_brackets", true)
        .set("review", "template", "{q}: {{q}}{{gap}}{{draft}}{{unset}}")
        .set("review", "gap", "\\n")
        .set("review", "draft", "an edge replaces this")
        .edge("question", "message", "writer", "input_value")
        .edge("question", "message", "review", "q")
        .edge("writer", "text_output", "review", "draft")
        .edge("writer", "text_output", "first", "input_value")
        .edge("review", "prompt", "editor", "input_value")
        .edge("editor", "text_output", "final", "input_value");
    let caller = Caller::start().await;
    assert_eq!(caller.ask(&draft, "why").await.unwrap(), ["re: {q}: why\nre: why", "re: why"]);
    let messages = json!([{"role": "user", "content": "{q}: why\nre: why"}]);
    let second = json!({"model": "large", "stream": false, "messages": messages, "temperature": 0.0});
    assert_eq!(caller.mock.requests.borrow()[1..], [second]);
}

#[tokio::test]
async fn text_cannot_grow_past_the_limits() {
    let caller = Caller::start().await;
    assert_eq!(caller.ask(&chain(20, "{x}{x}"), "x").await.unwrap()[0].len(), MAX_TEXT_BYTES);
    let error = caller.ask(&chain(200, "{x}{x}"), "x").await.unwrap_err();
    assert_eq!(error.to_string(), "node \"Prompt\" (21) failed: its text is over the limit of 1 MiB");

    let error = caller.ask(&chain(20, "{x}"), &"x".repeat(MAX_TEXT_BYTES)).await.unwrap_err();
    assert!(matches!(error.cause, StepError::RunTooLarge));
}

#[tokio::test]
async fn a_model_that_never_answers_ends_the_run() {
    let caller = Caller::start().await;
    caller.mock.open.send_replace(false);
    let draft = Draft::example();
    let (outcome, ()) = tokio::join!(caller.ask(&draft, "hello"), async {
        caller.mock.wait_for_requests(1).await;
        tokio::time::pause();
    });
    assert!(matches!(outcome.unwrap_err().cause, StepError::OutOfTime));
}

#[tokio::test]
async fn a_failure_is_explained_without_the_words_of_the_gateway() {
    let caller = Caller::start().await;
    let refusal = |code| json!({"error": {"code": code, "message": "see llm.example.com"}});
    let answer = |bytes| json!({"choices": [{"message": {"content": "x".repeat(bytes)}}]});
    for (status, body, cause) in [
        (
            400,
            refusal("context_length_exceeded"),
            "the model refused the request (HTTP 400, context_length_exceeded)",
        ),
        (401, refusal("llm.example.com"), "the gateway refused the agent's key (HTTP 401)"),
        (200, json!({"choices": []}), "the model's answer holds no text"),
        (200, answer(MAX_TEXT_BYTES + 1), "the model's answer is over the limit of 1 MiB"),
        (200, answer(8 << 20), "the model's answer is over the limit of 1 MiB"),
    ] {
        *caller.mock.reply.lock() = Some((StatusCode::from_u16(status).unwrap(), body));
        assert_eq!(caller.ask(&Draft::example(), "hello").await.unwrap_err().cause.to_string(), cause);
    }
}
