use pult_api::secret::Sha256;
use pult_api::snapshot::{Entry, Table, TokenEntry};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use crate::harness::*;

#[tokio::test]
async fn only_a_key_gets_in() {
    let world = World::start().await;
    let token = TokenEntry { hash: Sha256::of("cpt_admin"), namespace: None, expires_at: None };
    world.change(|script| script.set(Table::Token, "admin", Some(Entry::Token(token)), None)).await;
    for (headers, status) in [
        (vec![("authorization", "bearer  cpk_test")], 200),
        (vec![("x-api-key", KEY)], 200),
        (vec![("authorization", "Bearer placeholder"), ("x-api-key", KEY)], 200),
        (vec![("authorization", "Bearer cpk_test"), ("x-api-key", "placeholder")], 200),
        (vec![("authorization", "Bearer cpk_other")], 401),
        (vec![("authorization", "Bearer cpt_admin")], 401),
        (vec![], 401),
    ] {
        let request = world.anonymous(Method::GET, "/v1/models");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), status, "{headers:?}");
        assert!(response.headers().contains_key("x-request-id"));
    }
    assert_eq!(world.anonymous(Method::GET, "/v1/nothing").send().await.unwrap().status(), 401);
    assert_eq!(fault(world.get("/v1/nothing").await).await, (404, "unknown_url".into()));
    assert_eq!(world.get(CHAT).await.headers()["allow"], "POST");
}

#[tokio::test]
async fn the_list_is_free_and_holds_exactly_what_can_be_called() {
    let world = World::start().await;
    world.limit(1, 1000, None).await;
    world
        .change(|script| {
            set_model(script, "orphan", "orphan", "disabled-provider", "x");
            grant(script, &["e", "orphan", "disabled-model"]);
        })
        .await;
    let echo = json!({"id": "org/echo:1", "object": "model", "created": 7, "owned_by": "pult"});
    assert_eq!(
        world.get("/v1/models").await.json::<Value>().await.unwrap(),
        json!({"object": "list", "data": [echo]})
    );
    for path in ["/v1/models/org/echo:1", "/v1/models/org%2Fecho%3A1"] {
        assert_eq!(world.get(path).await.json::<Value>().await.unwrap(), echo);
    }
    for name in ["chat", "orphan", "unknown", "e"] {
        assert_eq!(
            fault(world.get(&format!("/v1/models/{name}")).await).await,
            (404, "model_not_found".into())
        );
        assert_eq!(
            fault(world.chat(json!({"model": name})).await.unwrap()).await,
            (404, "model_not_found".into())
        );
    }
    assert_eq!(world.echo().await, 200);
    assert_eq!(world.rig.control.usage(1).await.requests, 1);
}

#[tokio::test]
async fn the_end_of_a_call_restores_no_grant() {
    let world = World::start().await;
    let call = world.chat(json!({}));
    let peer = world.accept().await;
    world.change(|script| grant(script, &["e"])).await;
    peer.complete(usage(1, 1)).await;
    assert_eq!(call.await.unwrap().status(), 200);
    assert_eq!(world.chat(json!({})).await.unwrap().status(), 404);
}

#[tokio::test]
async fn a_key_revoked_while_its_body_arrives_is_refused() {
    let world = World::start().await;
    let body = r#"{"model":"org/echo:1","prompt":"x"}"#;
    let mut caller = tokio::net::TcpStream::connect(world.address).await.unwrap();
    let head = format!(
        "POST /v1/completions HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\nexpect: 100-continue\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    caller.write_all(head.as_bytes()).await.unwrap();
    let mut line = [0; 25];
    caller.read_exact(&mut line).await.unwrap();
    assert_eq!(&line, b"HTTP/1.1 100 Continue\r\n\r\n");

    world.change(|script| script.set(Table::Key, "default/k", None, None)).await;
    caller.write_all(body.as_bytes()).await.unwrap();
    caller.read_exact(&mut line).await.unwrap();
    assert!(line.starts_with(b"HTTP/1.1 401"));
}

#[tokio::test]
async fn without_a_lease_every_key_gets_503() {
    let mut world = World::start().await;
    world.rig.stop.cancel();
    (&mut world.rig.following).await.unwrap().unwrap();
    assert_eq!(world.echo().await, 503);
    assert_eq!(
        world.anonymous(Method::GET, "/v1/models").bearer_auth("cpk_bad").send().await.unwrap().status(),
        503
    );
}

#[tokio::test]
async fn a_revocation_ends_a_stream_whether_or_not_it_has_begun() {
    let world = World::start().await;
    let (mut speaking, mut response) = world.stream(json!({})).await;
    speaking.event(delta("Hi")).await;
    response.chunk().await.unwrap();
    let call = world.chat(json!({"stream": true}));
    let mut silent = world.accept().await;

    world.revoke().await;
    assert_eq!(events(response).await[0]["error"]["code"], "invalid_api_key");
    assert_eq!(fault(call.await.unwrap()).await, (401, "invalid_api_key".into()));
    assert!(speaking.is_closed().await && silent.is_closed().await);
    let total = world.rig.control.usage(2).await;
    assert_eq!((total.estimated_requests, total.input_tokens, total.output_tokens), (2, 8, 1));
}

#[tokio::test]
async fn a_key_cannot_list_what_a_provider_offers() {
    assert_eq!(World::start().await.get("/v1/providers/p/models").await.status(), 401);
}
