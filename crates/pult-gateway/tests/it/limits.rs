use std::time::Duration;

use pult_gateway::GatewaySettings;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn tokens_are_reserved_on_admission_and_corrected_at_the_end() {
    let world = World::start().await;
    world.limit(1000, 100, None).await;
    let first = world.chat(json!({"max_tokens": 60}));
    let peer = world.accept().await;
    for call in [(); 4].map(|()| world.chat(json!({"max_tokens": 60}))) {
        let refused = call.await.unwrap();
        // Each would hold 4 + 60, which is 28 too many, at 100 a minute.
        assert_eq!(refused.headers()["retry-after"], "17");
        assert_eq!(fault(refused).await, (429, "rate_limit_exceeded".into()));
    }
    peer.complete(usage(4, 6)).await;
    let first = first.await.unwrap();
    assert_eq!(first.headers()["x-ratelimit-limit-tokens"], "100");
    assert_eq!(first.headers()["x-ratelimit-remaining-tokens"], "90");

    let next = world.chat(json!({"max_tokens": 60}));
    world.accept().await.complete(usage(4, 6)).await;
    assert_eq!(next.await.unwrap().status(), 200);
    let total = world.rig.control.usage(6).await;
    assert_eq!((total.requests, total.errors, total.output_tokens), (6, 4, 12));
}

#[tokio::test]
async fn a_stream_pays_for_what_it_used() {
    let world = World::start().await;
    world.limit(1000, 100, None).await;
    let (mut peer, response) = world.stream(json!({})).await;
    peer.event(json!({"choices": [], "usage": usage(50, 250)})).await;
    peer.event("[DONE]").await;
    events(response).await;

    let refused = world.chat(json!({})).await.unwrap();
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["x-should-retry"], "false");
}

#[tokio::test]
async fn a_burst_gets_exactly_the_minutes_requests() {
    let world = World::start().await;
    world.limit(3, 1000, None).await;
    let mut statuses = Vec::new();
    for call in [(); 10].map(|()| world.chat(json!({"model": "org/echo:1"}))) {
        statuses.push(call.await.unwrap().status().as_u16());
    }
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 200, 200, 429, 429, 429, 429, 429, 429, 429]);
}

#[tokio::test]
async fn every_ending_frees_the_slot_and_the_reservation() {
    let world = World::start().await;
    world.limit(1000, 1000, Some(1)).await;
    let everything = json!({"max_tokens": 900});

    let (mut peer, response) = world.stream(everything.clone()).await;
    assert_eq!(world.echo().await, 429);
    drop(response);
    assert!(peer.is_closed().await);

    let call = world.chat(everything.clone());
    let mut peer = world.accept().await;
    call.abort();
    assert!(peer.is_closed().await);

    let call = world.chat(everything.clone());
    drop(world.accept().await);
    assert_eq!(call.await.unwrap().status(), 502);

    let (peer, response) = world.stream(everything.clone()).await;
    drop(peer);
    events(response).await;

    let call = world.chat(everything);
    world.accept().await.complete(usage(1, 1)).await;
    assert_eq!(call.await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_silent_upstream_is_504_and_frees_the_slot() {
    let world =
        World::with(GatewaySettings { upstream_timeout: Duration::from_millis(50), ..Default::default() })
            .await;
    world.limit(1000, 1000, Some(1)).await;
    assert_eq!(fault(world.chat(json!({})).await.unwrap()).await, (504, "upstream_timeout".into()));
    assert_eq!(world.echo().await, 200);
}

#[tokio::test]
async fn a_key_cannot_hold_unfinished_bodies_without_end() {
    use tokio::io::AsyncReadExt as _;
    let world = World::with(GatewaySettings { max_body_bytes: 600 << 10, ..Default::default() }).await;
    let (body, mut answers) = (" ".repeat(512 << 10), tokio::task::JoinSet::new());
    for _ in 0..10 {
        let mut stream = world.raw_post(CHAT, &body, 1).await;
        answers.spawn(async move {
            let mut status = [0; 12];
            stream.read_exact(&mut status).await.map(|_| status)
        });
    }
    assert_eq!(&answers.join_next().await.unwrap().unwrap().unwrap(), b"HTTP/1.1 429");
    assert_eq!(world.echo().await, 200);
}
