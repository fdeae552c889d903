//! Audio, images and reranking.

use reqwest::{Method, Response};
use serde_json::json;
use tokio::task::JoinHandle;

use crate::harness::*;

const TRANSCRIPTIONS: &str = "/v1/audio/transcriptions";

/// Each part is what follows `name=`, and then its value.
fn send_form(world: &World, parts: &[(&str, &str)]) -> JoinHandle<Response> {
    let part = |(name, value): &(&str, &str)| {
        format!("--b\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
    };
    let request = (world.anonymous(Method::POST, TRANSCRIPTIONS).bearer_auth(KEY))
        .header("content-type", "Multipart/Form-Data; boundary=\"b\"")
        .body(parts.iter().map(part).collect::<String>() + "--b--\r\n");
    tokio::spawn(async { request.send().await.unwrap() })
}

#[tokio::test]
async fn a_form_goes_on_under_a_new_boundary_with_the_upstream_model() {
    let world = World::start().await;
    // To a parser that takes a bare line feed as a line's end, this file holds a second model.
    let file = "RIFF\n--b\nContent-Disposition: form-data; name=model\n\nother";
    let parts =
        [(r#""file"; filename="회의 1.wav""#, file), ("model", "chat"), ("priority", "-9"), ("\"a[]\"", "1")];
    let call = send_form(&world, &parts);
    let mut peer = world.accept().await;
    let boundary = peer.head.split_once("boundary=").unwrap().1.lines().next().unwrap();
    let expected = [
        "\"model\"\r\n\r\nup".to_owned(),
        format!("\"file\"; filename=\"%ED%9A%8C%EC%9D%98 1.wav\"\r\n\r\n{file}"),
        "\"a[]\"\r\n\r\n1".to_owned(),
    ];
    let expected =
        expected.map(|part| format!("--{boundary}\r\nContent-Disposition: form-data; name={part}\r\n"));
    assert_eq!((boundary.len(), &peer.body), (37, &format!("{}--{boundary}--\r\n", expected.concat())));

    peer.answer(200, "content-type: text/plain; charset=utf-8\r\n", "안녕").await;
    let response = call.await.unwrap();
    assert_eq!(response.headers()["content-type"], "text/plain; charset=utf-8");
    assert_eq!(response.text().await.unwrap(), "안녕");
    assert_eq!(world.rig.control.usage(1).await.estimated_requests, 1);
}

#[tokio::test]
async fn a_form_gets_the_same_checks() {
    let world = World::start().await;
    let many = vec![("a", "1"); 1001];
    for (parts, status, code) in [
        (&[("model", "other")][..], 404, "model_not_found"),
        (&[("file", "x")], 400, "invalid_field"),
        (&[("model", "chat"), ("model", "other")], 400, "invalid_field"),
        (&[("model", "chat"), ("MODEL", "other")], 400, "invalid_field"),
        (&[("model", "chat"), ("\"model \"", "other")], 400, "invalid_form"),
        (&many, 400, "invalid_form"),
    ] {
        assert_eq!(fault(send_form(&world, parts).await.unwrap()).await, (status, code.into()), "{parts:?}");
    }
    assert_eq!(world.anonymous(Method::POST, TRANSCRIPTIONS).send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn sound_that_breaks_off_or_is_withdrawn_does_not_look_whole() {
    for is_withdrawn in [false, true] {
        let world = World::start().await;
        let call = world.post("/v1/audio/speech", json!({"model": "chat", "input": "Hi"}));
        let mut peer = world.accept().await;
        peer.begin("audio/mpeg").await;
        peer.chunk(b"ID3\xff").await;
        let mut response = call.await.unwrap();
        assert_eq!(&response.chunk().await.unwrap().unwrap()[..], b"ID3\xff");
        if is_withdrawn {
            world.revoke().await
        } else {
            drop(peer)
        }
        assert!(!response.chunk().await.unwrap_err().is_timeout());
        assert_eq!(world.rig.control.usage(1).await.errors, 1);
    }
}

#[tokio::test]
async fn images_stream_and_are_counted() {
    let world = World::start().await;
    let request = json!({"model": "chat", "prompt": "a cat", "stream": true});
    let (mut peer, response) = world.begin(world.post("/v1/images/generations", request)).await;
    let done =
        json!({"type": "image_generation.completed", "usage": {"input_tokens": 5, "output_tokens": 272}});
    peer.named_events([done.clone()]).await;
    peer.chunk("").await;
    assert!(
        response
            .text()
            .await
            .unwrap()
            .starts_with(&format!("event: image_generation.completed\ndata: {done}\n\n"))
    );
    let total = world.rig.control.usage(1).await;
    assert_eq!((total.input_tokens, total.output_tokens, total.errors), (5, 272, 0));
}

#[tokio::test]
async fn reranking_is_counted_and_a_web_page_is_no_sound() {
    let world = World::start().await;
    let call = world.post("/v1/rerank", json!({"model": "chat", "query": "a", "documents": ["b"]}));
    let mut peer = world.accept().await;
    peer.answer(200, "", json!({"model": "up", "results": [], "usage": {"total_tokens": 31}})).await;
    assert_eq!(json_of(call).await["model"], "chat");
    assert_eq!(world.rig.control.usage(1).await.input_tokens, 31);

    let call = world.post("/v1/audio/speech", json!({"model": "chat", "input": "Hi"}));
    peer.next_request().await;
    peer.answer(200, "content-type: text/html\r\n", "<a href=//intranet>").await;
    assert_eq!(fault(call.await.unwrap()).await, (502, "upstream_error".into()));
}
