//! The route `any` tries `up` and then `spare`, both at the test's upstream.

use pult_api::snapshot::{Adapter, Entry, ProviderEntry, RouteEntry, RouteTarget, Table, Timeouts};
use serde_json::{Value, json};

use crate::harness::*;

async fn with_route(spare: Adapter, route: RouteEntry) -> World {
    let world = World::start().await;
    let endpoint = Some(format!("http://{}", world.upstream.local_addr().unwrap()));
    let targets =
        [("m", 0), ("s", 1)].map(|(id, priority)| RouteTarget { model_id: id.into(), weight: 1, priority });
    let route = RouteEntry { gateway_name: "any".into(), targets: targets.into(), ..route };
    world
        .change(|script| {
            let provider = ProviderEntry { adapter: spare, endpoint, ..ProviderEntry::default() };
            script.set(Table::Provider, "q", Some(Entry::Provider(provider)), None);
            set_model(script, "s", "spare", "q", "spare");
            script.set(Table::Route, "r", Some(Entry::Route(route)), None);
            grant(script, &["r"]);
        })
        .await;
    world
}

fn any() -> Value {
    json!({"model": "any"})
}

fn streamed() -> Value {
    json!({"model": "any", "stream": true})
}

const CLOSE: &str = "connection: close\r\n";

#[tokio::test]
async fn a_failure_before_the_first_event_is_unseen_and_counted_once() {
    let timeouts = Timeouts { first_byte_seconds: Some(1.0), ..Timeouts::default() };
    let world = with_route(
        Adapter::Openai,
        RouteEntry { timeouts, cooldown_seconds: Some(0.0), ..Default::default() },
    )
    .await;
    let failures =
        [": ping\n\n", "data: {\"error\": \"busy\"}\n\n", "data: [DONE]\n\n", "data: <html>\n\n", ""];
    for failure in failures {
        let call = world.chat(streamed());
        let mut first = world.accept().await;
        first.begin("text/event-stream").await;
        first.chunk(failure).await;
        let mut second = world.accept().await;
        assert_eq!([&first.json()["model"], &second.json()["model"]], ["up", "spare"]);
        second.begin("text/event-stream").await;
        second.event(finish()).await;
        second.event(json!({"choices": [], "usage": usage(3, 4)})).await;
        drop(second);
        let events = events(call.await.unwrap()).await;
        assert_eq!((events.len(), &events[0]["model"], &events[1]), (2, &"any".into(), &"[DONE]".into()));
    }
    let total = world.rig.control.usage(5).await;
    assert_eq!((total.requests, total.errors, total.input_tokens, total.output_tokens), (5, 0, 15, 20));
}

#[tokio::test]
async fn nothing_is_retried_after_text_a_complaint_or_reported_usage() {
    let world =
        with_route(Adapter::Openai, RouteEntry { cooldown_seconds: Some(0.0), ..Default::default() }).await;
    let call = world.chat(streamed());
    let mut peer = world.accept().await;
    peer.begin("text/event-stream").await;
    peer.event(delta("Half")).await;
    drop(peer);
    assert_eq!(events(call.await.unwrap()).await[1]["error"]["code"], "upstream_error");

    let error = json!({"error": {"message": "no"}, "usage": usage(100, 0)});
    for (theirs, ours) in [(400, 400), (200, 502)] {
        let call = world.chat(any());
        let mut peer = world.accept().await;
        assert_eq!(peer.json()["model"], "up");
        peer.answer(theirs, CLOSE, &error).await;
        assert_eq!(call.await.unwrap().status(), ours);
    }
    assert_eq!(world.rig.control.usage(3).await.input_tokens, 104);
}

#[tokio::test]
async fn when_all_are_cooling_the_refusal_has_the_real_wait() {
    let world = with_route(Adapter::Openai, RouteEntry::default()).await;
    let call = world.chat(any());
    for wait in [50, 40] {
        world.accept().await.answer(429, &format!("{CLOSE}retry-after: {wait}\r\n"), "").await;
    }
    assert_eq!(fault(call.await.unwrap()).await, (429, "upstream_rate_limited".into()));

    let response = world.chat(any()).await.unwrap();
    let wait: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((20..=40).contains(&wait), "{wait}");
    assert_eq!(fault(response).await, (503, "cooling_down".into()));
}

#[tokio::test]
async fn a_target_that_cannot_take_the_call_is_passed_over_without_blaming_the_request() {
    let world =
        with_route(Adapter::Anthropic, RouteEntry { cooldown_seconds: Some(50.0), ..Default::default() })
            .await;
    let call = world
        .message(json!({"model": "any", "tools": [{"type": "web_search_20250305", "name": "web_search"}]}));
    let mut peer = world.accept().await;
    assert_eq!(peer.json()["model"], "spare");
    peer.answer(200, CLOSE, json!({"type": "message"})).await;
    assert_eq!(call.await.unwrap().status(), 200);

    // Only the first target takes a seed, so its failure is the answer, and then its cool-down.
    let seeded = || world.chat(json!({"model": "any", "seed": 1}));
    let call = seeded();
    world.accept().await.answer(500, CLOSE, "").await;
    assert_eq!(fault(call.await.unwrap()).await, (502, "upstream_error".into()));
    let response = seeded().await.unwrap();
    assert!(response.headers()["retry-after"].to_str().unwrap().parse::<u64>().unwrap() > 20);
    assert_eq!(fault(response).await, (503, "cooling_down".into()));
}

#[tokio::test]
async fn a_pause_within_an_answer_is_bounded_by_the_idle_timeout() {
    let timeouts = Timeouts { idle_seconds: Some(0.2), ..Timeouts::default() };
    let world =
        with_route(Adapter::Openai, RouteEntry { timeouts, retries: Some(0), ..Default::default() }).await;
    let call = world.chat(any());
    let mut peer = world.accept().await;
    peer.begin("application/json").await;
    peer.chunk("{").await;
    assert_eq!(fault(call.await.unwrap()).await, (504, "upstream_timeout".into()));
}

#[tokio::test]
async fn no_retry_goes_to_a_provider_that_was_withdrawn_meanwhile() {
    let world = with_route(Adapter::Openai, RouteEntry::default()).await;
    let call = world.chat(any());
    let mut peer = world.accept().await;
    world.change(|script| script.set(Table::Provider, "q", None, None)).await;
    peer.answer(503, "retry-after: 9\r\n", "").await;
    let response = call.await.unwrap();
    assert_eq!((response.status().as_u16(), response.headers()["retry-after"].to_str().unwrap()), (502, "9"));
}

#[tokio::test]
async fn a_target_that_fails_within_its_streams_cools_down() {
    let world =
        with_route(Adapter::Openai, RouteEntry { cooldown_seconds: Some(50.0), ..Default::default() }).await;
    for expected in ["up", "spare"] {
        let call = world.chat(streamed());
        let mut peer = world.accept().await;
        assert_eq!(peer.json()["model"], expected);
        peer.begin("text/event-stream").await;
        peer.event(delta("Half")).await;
        peer.event(json!({"error": {"type": "server_error", "message": "Sorry"}})).await;
        assert_eq!(events(call.await.unwrap()).await[1]["error"]["message"], "Sorry");
    }
}
