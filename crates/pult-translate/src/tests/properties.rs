use std::collections::VecDeque;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::clients::{read_chat, read_messages, run};
use super::{bytes, parsed, with};
use crate::*;

const TEXT: &str = "[a-c 한😀\"\\\\\n{}]{0,12}";

fn inputs() -> impl Strategy<Value = Value> {
    prop_oneof![Just(json!({})), (TEXT, any::<u64>()).prop_map(|(text, n)| json!({"a": {"b": text}, "n": n}))]
}

/// Some of the pieces are empty.
fn cut(text: &str, sizes: &[usize]) -> VecDeque<String> {
    let (mut rest, mut pieces) = (text.chars().peekable(), VecDeque::new());
    for size in sizes.iter().chain(&[1]).cycle() {
        pieces.push_back(rest.by_ref().take(*size).collect());
        if rest.peek().is_none() {
            break;
        }
    }
    pieces
}

fn blocks() -> impl Strategy<Value = Value> {
    prop_oneof![
        TEXT.prop_map(|text| json!({"type": "text", "text": text})),
        TEXT.prop_map(|text| json!({"type": "thinking", "thinking": text, "signature": "sig"})),
        Just(json!({"type": "redacted_thinking", "data": "opaque"})),
        ("[a-z]{4}", inputs())
            .prop_map(|(id, input)| json!({"type": "tool_use", "id": id, "name": "f", "input": input})),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn chunks_however_cut_and_interleaved_add_up_to_the_plain_message(
        (reasoning, text) in (TEXT, TEXT),
        calls in vec(("[a-z.:]{0,4}", prop_oneof![inputs().prop_map(|it| format!(" {it:#}\n")), "|null| "]), 0..4),
        finish in select(&["stop", "tool_calls", "length", "content_filter"][..]),
        sizes in vec(0..9usize, 0..5),
        order in vec(any::<Index>(), 1..9),
        repeats_heads in any::<bool>(),
    ) {
        let usage = json!({"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 2}});
        let call = |n: usize, arguments: &str| {
            json!({"index": n, "id": calls[n].0, "function": {"name": format!("f{n}"), "arguments": arguments}})
        };
        let whole: Vec<_> = calls.iter().enumerate().map(|(n, (_, arguments))| call(n, arguments)).collect();
        let message = json!({"content": text, "reasoning_content": reasoning, "tool_calls": whole});
        let plain = json!({"id": "c", "choices": [{"message": message, "finish_reason": finish}], "usage": usage});

        let mut deltas = vec![json!({"role": "assistant"})];
        deltas.extend(cut(&reasoning, &sizes).iter().map(|it| json!({"reasoning_content": it, "content": null})));
        deltas.extend(cut(&text, &sizes).iter().map(|it| json!({"content": it})));
        let (mut pieces, mut begun): (Vec<_>, _) = (calls.iter().map(|it| cut(&it.1, &sizes)).collect(), 0);
        for pick in order.iter().cycle() {
            let ready: Vec<_> = (0..calls.len().min(begun + 1)).filter(|n| !pieces[*n].is_empty()).collect();
            if ready.is_empty() {
                break;
            }
            let n = *pick.get(&ready);
            let piece = pieces[n].pop_front().unwrap();
            let bare = json!({"index": n, "function": {"arguments": piece}});
            deltas.push(json!({"tool_calls": [if n == begun || repeats_heads { call(n, &piece) } else { bare }]}));
            begun = begun.max(n + 1);
        }
        let mut chunks: Vec<_> = deltas.iter().map(|it| json!({"id": "c", "choices": [{"delta": it}]})).collect();
        chunks.push(json!({"choices": [{"finish_reason": finish}]}));
        chunks.push(json!({"choices": [], "usage": usage}));

        let streamed = read_messages(&run(Stream::chat_to_messages("m"), &chunks).unwrap());
        prop_assert_eq!(streamed, parsed(&chat_answer_to_messages(&bytes(&plain), "m").unwrap()));
    }

    #[test]
    fn events_however_cut_add_up_to_the_plain_completion(
        content in vec(blocks(), 0..6),
        stop in select(&["end_turn", "tool_use", "max_tokens", "refusal", "stop_sequence"][..]),
        sizes in vec(0..9usize, 0..5),
    ) {
        let usage = json!({"input_tokens": 9, "cache_read_input_tokens": 3, "output_tokens": 1});
        let last = json!({"output_tokens": 7});
        let plain = json!({"id": "a", "content": content, "stop_reason": stop, "usage": with(usage.clone(), last.clone())});

        let mut events = vec![json!({"type": "message_start", "message": {"id": "a", "usage": usage}})];
        for (index, block) in content.iter().enumerate() {
            let text_of = |field: &str| block[field].as_str().unwrap().to_owned();
            let (empty, parts) = match block["type"].as_str().unwrap() {
                "text" => (json!({"text": ""}), vec![("text_delta", "text", text_of("text"))]),
                "thinking" => (
                    json!({"thinking": "", "signature": ""}),
                    vec![("thinking_delta", "thinking", text_of("thinking")), ("signature_delta", "signature", text_of("signature"))],
                ),
                "tool_use" if block["input"] == json!({}) => (json!({}), vec![("input_json_delta", "partial_json", String::new())]),
                "tool_use" => (json!({"input": {}}), vec![("input_json_delta", "partial_json", block["input"].to_string())]),
                _ => (json!({}), vec![]),
            };
            events.push(json!({"type": "content_block_start", "index": index, "content_block": with(block.clone(), empty)}));
            for (kind, field, text) in parts {
                let delta = |it| json!({"type": "content_block_delta", "index": index, "delta": {"type": kind, field: it}});
                events.extend(cut(&text, &sizes).into_iter().map(delta));
            }
            events.extend([json!({"type": "ping"}), json!({"type": "content_block_stop", "index": index})]);
        }
        events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": last}));
        events.push(json!({"type": "message_stop"}));

        let streamed = read_chat(&run(Stream::messages_to_chat("m", 5, true), &events).unwrap());
        prop_assert_eq!(streamed, parsed(&messages_answer_to_chat(plain.to_string().as_bytes(), "m", 5).unwrap()));
    }

    #[test]
    fn any_call_id_suits_anthropic_and_comes_back(id in "[a-z0-9_.:| 한-]{0,12}") {
        let encoded = call_id::encode(&id);
        prop_assert!(!encoded.is_empty() && encoded.chars().all(|it| it.is_ascii_alphanumeric() || "_-".contains(it)));
        prop_assert_eq!(call_id::decode(encoded), id);
    }
}
