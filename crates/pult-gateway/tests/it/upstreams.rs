use pult_gateway::GatewaySettings;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt as _;

use crate::harness::*;

#[tokio::test]
async fn no_failure_shows_the_providers_address_or_credential() {
    let world = World::start().await;
    let address = world.upstream.local_addr().unwrap();
    let headers = format!(
        "connection: close\r\nretry-after: 7\r\nlocation: http://{address}/\r\nx-key: {CREDENTIAL}\r\n"
    );
    let message = format!("too long for {CREDENTIAL} (sk-l****mXw7) at {address}");
    let error =
        json!({"error": {"message": message, "code": "context_length_exceeded", "param": "messages"}});
    let statuses = [
        (400, 400),
        (401, 502),
        (403, 502),
        (404, 404),
        (307, 502),
        (429, 429),
        (500, 502),
        (504, 504),
        (200, 502),
    ];
    for (theirs, ours) in statuses {
        let call = world.chat(json!({}));
        world.accept().await.answer(theirs, &headers, &error).await;
        let response = call.await.unwrap();
        assert_eq!(response.status(), ours, "{theirs}");
        assert_eq!(response.headers().get("retry-after").is_some_and(|wait| wait == "7"), theirs >= 429);
        let shown = format!("{:?}", response.headers());
        let body: Value = response.json().await.unwrap();
        assert!(
            ["127.0.0.1", "sk-l", "mXw7"].iter().all(|part| !format!("{shown}{body}").contains(part)),
            "{body}"
        );
        if theirs == 400 {
            assert_eq!(body["error"]["message"], "too long for [hidden] [hidden] at [hidden]");
            assert_eq!(body["error"]["code"], "context_length_exceeded");
        }
    }
    let total = world.rig.control.usage(9).await;
    assert_eq!((total.errors, total.input_tokens), (9, 0));
}

#[tokio::test]
async fn whatever_is_not_an_answer_is_502() {
    let world = World::start().await;
    for wire in [
        "",
        "SSH-2.0\r\n\r\n",
        "HTTP/1.1 200 OK\r\n\r\n<html>",
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{}",
    ] {
        let call = world.chat(json!({}));
        world.accept().await.write(wire).await;
        assert_eq!(fault(call.await.unwrap()).await, (502, "upstream_error".into()), "{wire}");
    }
    // Bound and not listening, so that it refuses and nobody else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    world.change(|script| set_provider(script, &format!("http://{}", closed.local_addr().unwrap()))).await;
    let body: Value = world.chat(json!({})).await.unwrap().json().await.unwrap();
    assert_eq!(body["error"]["message"], "the model's provider cannot be reached (connection refused)");
}

#[tokio::test]
async fn connections_are_reused_and_stale_ones_replaced() {
    let world = World::start().await;
    let answer = completion(usage(1, 1));
    let (mut peer, response) = world.stream(json!({})).await;
    peer.write([framed(b"data: [DONE]\n\n"), framed(b"")].concat()).await;
    events(response).await;

    world.limit(500, 10_000, None).await;
    let call = world.chat(json!({}));
    peer.next_request().await;
    peer.write("HTTP/1.1 100 Continue\r\n\r\n").await;
    peer.answer(200, "", &answer).await;
    assert_eq!(call.await.unwrap().status(), 200);

    // It closes just as the next request is on its way, and then while idle.
    let call = world.chat(json!({}));
    peer.stream.read_u8().await.unwrap();
    drop(peer);
    world.accept().await.answer(200, "", &answer).await;
    assert_eq!(call.await.unwrap().status(), 200);
    let call = world.chat(json!({}));
    world.accept().await.complete(usage(1, 1)).await;
    assert_eq!(call.await.unwrap().status(), 200);
}

#[tokio::test]
async fn an_early_refusal_of_a_large_body_is_heard() {
    let world = World::start().await;
    let call = world.chat(json!({"pad": "x".repeat(20 << 20)}));
    let mut peer =
        Peer { stream: world.upstream.accept().await.unwrap().0, head: String::new(), body: String::new() };
    peer.answer(413, "", "<html>").await;
    assert_eq!(call.await.unwrap().status(), 413);
}

#[tokio::test]
async fn tls_upstreams_are_verified_and_pooled() {
    let folder = tempfile::tempdir().unwrap();
    let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(&certificate, identity.cert.pem()).unwrap();
    std::fs::write(&key, identity.signing_key.serialize_pem()).unwrap();
    let acceptor = tokio_rustls::TlsAcceptor::from(pult_net::server_tls(&certificate, &key).unwrap());

    for upstream_ca in [None, Some(certificate)] {
        let trusted = upstream_ca.is_some();
        let world = World::with(GatewaySettings { upstream_ca, ..Default::default() }).await;
        world
            .change(|script| {
                set_provider(script, &format!("https://{}", world.upstream.local_addr().unwrap()))
            })
            .await;
        let call = world.chat(json!({"pad": "x".repeat(1 << 20)}));
        let handshake = acceptor.accept(world.upstream.accept().await.unwrap().0).await;
        assert_eq!(handshake.is_ok(), trusted);
        let Ok(stream) = handshake else {
            assert_eq!(call.await.unwrap().status(), 502);
            continue;
        };
        let mut peer = Peer::receive(stream).await;
        peer.answer(200, "", completion(usage(1, 1))).await;
        assert_eq!(call.await.unwrap().status(), 200);
        let call = world.chat(json!({}));
        peer.next_request().await;
        peer.answer(200, "", completion(usage(1, 1))).await;
        assert_eq!(call.await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn whose_fault_a_refusal_is_shows_in_its_words() {
    let world = World::start().await;
    let details = json!({"error_code": "thread_not_found", "thread": "t"});
    for (status, error, ours, message) in [
        (404, json!({"error": {"message": "No such item", "param": "input"}}), 404, "No such item"),
        (404, json!({"error": {"message": "No such thread", "details": details}}), 404, "No such thread"),
        (
            404,
            json!({"error": {"message": "No", "param": "model"}}),
            502,
            "the model's provider does not have",
        ),
        (
            400,
            json!({"error": {"message": "Your credit balance is too low"}}),
            502,
            "the model's provider answered HTTP 402",
        ),
        (400, json!([{"error": {"message": "In a list"}}]), 400, "In a list"),
        (
            400,
            json!({"error": {"message": "9 > 8", "code": "context_length_exceeded"}}),
            400,
            "prompt is too long: 9 > 8",
        ),
        (
            400,
            json!({"error": {"message": "No", "param": "reasoning_effort"}}),
            400,
            "this model does not support the effort",
        ),
    ] {
        let call = world.message(json!({}));
        world.accept().await.answer(status, "connection: close\r\n", &error).await;
        let response = call.await.unwrap();
        assert_eq!(response.status(), ours, "{error}");
        let body: Value = response.json().await.unwrap();
        assert!(body["error"]["message"].as_str().unwrap().starts_with(message), "{body}");
        assert_eq!(body["error"]["details"], error["error"]["details"]);
    }
}
