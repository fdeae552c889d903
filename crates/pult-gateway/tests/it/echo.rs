use base64::Engine as _;
use serde_json::{Value, json};

use crate::harness::*;

const MODEL: &str = "org/echo:1";

async fn answer(world: &World, path: &str, body: Value) -> Value {
    world.post(path, body).await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

#[tokio::test]
async fn it_says_the_last_user_text_back() {
    let world = World::start().await;
    let messages = json!([
        {"role": "user", "content": "first"},
        {"role": "assistant", "content": null},
        {"role": "user", "content": [{"type": "text", "text": "안녕 \"big\"\nworld"}, {"type": "image_url"}]},
    ]);
    let plain = answer(&world, CHAT, json!({"model": MODEL, "messages": messages})).await;
    assert_eq!(
        plain["choices"][0]["message"],
        json!({"role": "assistant", "content": "안녕 \"big\"\nworld"})
    );
    assert_eq!((&plain["model"], &plain["usage"]), (&MODEL.into(), &usage(4, 3)));

    let chunks =
        events(world.chat(json!({"model": MODEL, "messages": messages, "stream": true})).await.unwrap())
            .await;
    let text: String =
        chunks.iter().filter_map(|chunk| chunk["choices"][0]["delta"]["content"].as_str()).collect();
    assert_eq!((text.as_str(), chunks.last()), ("안녕 \"big\"\nworld", Some(&"[DONE]".into())));

    let cut =
        answer(&world, "/v1/completions", json!({"model": MODEL, "prompt": "a b c", "max_tokens": 2})).await;
    assert_eq!(
        (&cut["choices"][0]["text"], &cut["choices"][0]["finish_reason"]),
        (&"a b ".into(), &"length".into())
    );
    let total = world.rig.control.usage(3).await;
    assert_eq!((total.input_tokens, total.output_tokens, total.estimated_requests), (11, 8, 0));
    assert_eq!(world.post(CHAT, json!({"model": MODEL})).await.unwrap().status(), 400);
}

#[tokio::test]
async fn its_embeddings_are_the_same_in_both_encodings() {
    let world = World::start().await;
    let plain = answer(&world, "/v1/embeddings", json!({"model": MODEL, "input": ["a", "b"]})).await;
    let packed =
        answer(&world, "/v1/embeddings", json!({"model": MODEL, "input": "b", "encoding_format": "base64"}))
            .await;
    let bytes =
        base64::prelude::BASE64_STANDARD.decode(packed["data"][0]["embedding"].as_str().unwrap()).unwrap();
    let vector: Vec<_> = bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
    assert_eq!(plain["data"][1]["embedding"], json!(vector));
    assert_ne!(plain["data"][0]["embedding"], json!(vector));
}
