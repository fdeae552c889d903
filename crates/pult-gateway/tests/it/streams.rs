use std::time::Duration;

use pult_gateway::GatewaySettings;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use crate::harness::*;

fn renamed(mut chunk: Value) -> Value {
    chunk["model"] = "chat".into();
    chunk
}

#[tokio::test]
async fn usage_is_always_asked_for_and_shown_only_to_who_asked() {
    for asked in [false, true] {
        let world = World::start().await;
        let fields = if asked { json!({"stream_options": {"include_usage": true}}) } else { json!({}) };
        let (mut peer, response) = world.stream(fields).await;
        assert!(peer.body.contains(r#""stream_options":{"include_usage":true}"#));
        assert_eq!(response.headers()["content-type"], "text/event-stream");

        let preamble = json!({"id": "", "model": "", "choices": [], "prompt_filter_results": []});
        let mut chunks = vec![
            preamble,
            delta("Hi"),
            finish(),
            json!({"model": "up", "choices": [], "usage": usage(9, 16)}),
        ];
        for chunk in &chunks {
            peer.event(chunk).await;
        }
        peer.event("[DONE]").await;
        chunks.truncate(3 + usize::from(asked));
        let expected: Vec<_> = chunks.into_iter().map(renamed).chain(["[DONE]".into()]).collect();
        assert_eq!(events(response).await, expected);
        let total = world.rig.control.usage(1).await;
        assert_eq!((total.input_tokens, total.output_tokens, total.estimated_requests), (9, 16, 0));
    }
}

#[tokio::test]
async fn a_hang_up_cancels_the_upstream_and_is_counted_as_an_estimate() {
    let world = World::start().await;
    let (mut peer, mut response) = world.stream(json!({})).await;
    for _ in 0..5 {
        peer.event(delta("word")).await;
        assert!(response.chunk().await.unwrap().is_some());
    }
    drop(response);
    assert!(peer.is_closed().await);
    let total = world.rig.control.usage(1).await;
    assert_eq!(
        (total.requests, total.estimated_requests, total.input_tokens, total.output_tokens),
        (1, 1, 4, 5)
    );
}

#[tokio::test]
async fn text_survives_single_bytes_and_a_close_after_the_finish_is_success() {
    let world = World::start().await;
    let (mut peer, response) = world.stream(json!({})).await;
    for byte in format!("data:{}\r\n\r\ndata: {}\n", delta("안녕하세요 😀"), finish()).bytes() {
        peer.chunk([byte]).await;
        tokio::task::yield_now().await;
    }
    peer.chunk("").await;
    assert_eq!(events(response).await, [renamed(delta("안녕하세요 😀")), renamed(finish()), "[DONE]".into()]);
    let total = world.rig.control.usage(1).await;
    assert_eq!((total.errors, total.estimated_requests, total.output_tokens), (0, 1, 5));
}

#[tokio::test]
async fn pings_keep_the_caller_alive_but_not_a_finished_stream() {
    let world = World::start().await;
    let (mut peer, mut response) = world.stream(json!({})).await;
    peer.chunk(": ping from 192.0.2.7\n\n").await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), ": keep-alive\n\n");
    peer.event(finish()).await;
    tokio::spawn(async move {
        while peer.stream.write_all(&framed(b": ping\n\n")).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
    assert_eq!(events(response).await, [renamed(finish()), "[DONE]".into()]);
}

#[tokio::test]
async fn a_broken_stream_ends_in_an_error_and_never_in_done() {
    let world =
        World::with(GatewaySettings { upstream_timeout: Duration::from_secs(1), ..Default::default() }).await;
    let leak = format!("data: {}\n\n", json!({"error": {"message": format!("overloaded for {CREDENTIAL}")}}));
    for (ending, message) in [
        (framed(leak.as_bytes()), "overloaded for [hidden]"),
        (framed(b"data: <html>\n\n"), "the model's provider sent an answer that cannot be understood"),
        (Vec::new(), "the model's provider did not answer in time"),
        (framed(b""), "the model's provider broke off its answer"),
    ] {
        let (mut peer, response) = world.stream(json!({})).await;
        peer.event(delta("Hi")).await;
        peer.write(ending).await;
        let [text, error] = &events(response).await[..] else { panic!("two events were expected") };
        assert_eq!((text, &error["error"]["message"]), (&renamed(delta("Hi")), &message.into()));
    }
    let total = world.rig.control.usage(4).await;
    assert_eq!((total.errors, total.estimated_requests, total.output_tokens), (4, 4, 4));
}

#[tokio::test]
async fn one_finished_choice_of_two_is_not_the_whole_answer() {
    let world = World::start().await;
    let (mut peer, response) = world.stream(json!({"n": 2})).await;
    peer.event(finish()).await;
    drop(peer);
    assert_eq!(events(response).await[1]["error"]["code"], "upstream_error");
}

#[tokio::test]
async fn a_caller_who_does_not_read_holds_the_upstream_back() {
    let world = World::start().await;
    let (mut peer, _unread) = world.stream(json!({})).await;
    let chunk = framed(format!("data: {}\n\n", delta(&"x".repeat(100_000))).as_bytes());
    // Far more than the kernel's buffers on both connections can take.
    for _ in 0..1000 {
        if tokio::time::timeout(Duration::from_millis(300), peer.write(&chunk)).await.is_err() {
            return;
        }
    }
    panic!("the gateway took in 100 MB for a caller who read nothing");
}

#[tokio::test]
async fn a_caller_who_leaves_at_the_finish_pays_what_the_provider_reports() {
    let world = World::start().await;
    let mut caller = world.raw_post(CHAT, &json!({"model": "chat", "stream": true}).to_string(), 0).await;
    let mut peer = world.accept().await;
    peer.begin("text/event-stream").await;
    peer.event(finish()).await;
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains("stop") {
        caller.read_buf(&mut seen).await.unwrap();
    }
    caller.shutdown().await.unwrap();
    // The gateway has seen the hang-up once it closes its side too.
    let _ = caller.read_to_end(&mut seen).await;
    peer.event(json!({"choices": [], "usage": usage(9, 20_000)})).await;
    drop(peer);
    let total = world.rig.control.usage(1).await;
    assert_eq!((total.output_tokens, total.estimated_requests), (20_000, 0));
}

#[tokio::test]
async fn at_the_end_of_a_drain_a_stream_says_why_it_ends() {
    let world = World::start().await;
    let (mut peer, mut response) = world.stream(json!({})).await;
    peer.event(delta("Hi")).await;
    response.chunk().await.unwrap();
    world.rig.replica.end_streams();
    assert_eq!(events(response).await[0]["error"]["message"], "this gateway is shutting down; call again");
}
