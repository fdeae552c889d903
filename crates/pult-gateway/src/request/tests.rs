use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::json::tests::any_json;
use crate::operation::Dialect;

fn scan(body: &str) -> Result<Request<'_>, Fault> {
    Request::scan(Operation::Chat, body.as_bytes(), 16)
}

#[test]
fn a_guarded_field_has_one_meaning_to_every_parser() {
    for (body, param) in [
        (r#"{"model":"granted","model":"other"}"#, "model"),
        (r#"{"model":"granted","mod\u0065l":"other"}"#, "model"),
        (r#"{"model":"granted","MODEL":"other"}"#, "model"),
        (r#"{"model\u0000x":"other","model":"granted"}"#, "model"),
        (r#"{"model":["granted"]}"#, "model"),
        (r#"{"messages":[{"model":"granted"}]}"#, "model"),
        (r#"{"model":"m","ſtream":true}"#, "stream"),
        (r#"{"model":"m","stream":"true"}"#, "stream"),
        (r#"{"model":"m","max_tokens":1,"max_to\u212aens":9999}"#, "max_tokens"),
        (r#"{"model":"m","Priority":-9}"#, "priority"),
        (r#"{"model":"m","stream":true,"stream_options":[]}"#, "stream_options"),
        (
            r#"{"model":"m","stream":true,"stream_options":{"include_usage":true,"include_usage":false}}"#,
            "stream_options.include_usage",
        ),
    ] {
        assert_eq!(
            scan(body).unwrap_err().to_json(Dialect::Openai, &RequestId::next())["error"]["param"],
            param,
            "{body}"
        );
    }
    assert_eq!(scan("\u{feff}{\"mod\\u0065l\": \"org\\/m\"}\r\n").unwrap().model, "org/m");
}

#[test]
fn no_field_names_a_second_model() {
    for (mut body, param) in [
        (json!({"fallbacks": [{"model": "other"}]}), Some("fallbacks")),
        (json!({"models": ["other"]}), Some("models")),
        (json!({"svg": {"model": "other"}}), Some("svg.model")),
        (json!({"tools": [7, {"type": "advisor_20260301", "model": "other"}]}), Some("tools[1].model")),
        (json!({"tools": [{"type": "image_generation"}]}), Some("tools[0].type")),
        (json!({"fallbacks": null, "tools": [{"type": "function", "parameters": {"model": {}}}]}), None),
    ] {
        body["model"] = "m".into();
        let refusal = Request::scan(Operation::Response, body.to_string().as_bytes(), 16).err();
        let named =
            refusal.map(|fault| fault.to_json(Dialect::Openai, &RequestId::next())["error"]["param"].take());
        assert_eq!(named, param.map(Value::from), "{body}");
    }
}

#[test]
fn the_reservation_is_the_input_and_the_most_output() {
    let image = format!("data:image/png;base64,{}", "A".repeat(1 << 20));
    for (mut body, tokens) in [
        (json!({"prompt": "x".repeat(40), "temperature": 1}), 10),
        (json!({"prompt": [1, 2, 3], "max_tokens": 60}), 63),
        (json!({"prompt": ["abcd", "abcd"], "max_tokens": 10, "n": 3}), 62),
        (json!({"max_tokens": "5", "max_completion_tokens": 7.0}), 8),
        (json!({"max_tokens": -1}), 1),
        (json!({"tools": [{"name": "abcdefgh"}]}), 2),
        (json!({"prompt": format!("data:{}", "abcd".repeat(2000))}), 2002),
        (json!({"input": "abcd", "max_output_tokens": 9}), 10),
        (json!({"source": {"data": "iVBO".repeat(1 << 18)}}), 1000),
        (json!({"prompt": format!("data:{}", "abc ".repeat(2000))}), 2002),
        (json!({"max_tokens": 1e30, "n": 1e30}), u64::MAX),
        (json!({"messages": [{"content": [{"image_url": {"url": image}}]}]}), 1000),
    ] {
        body["model"] = "m".into();
        assert_eq!(scan(&body.to_string()).unwrap().tokens_to_reserve(), tokens, "{:.80}", body.to_string());
    }
}

#[test]
fn escapes_spaces_and_repeats_change_no_value() {
    for members in [
        r#""max_tokens": "\u0036\u0030""#,
        r#""max_tokens": " 30 ", "n": "\u0032""#,
        r#""max_tokens": 30, "pr\u006fmpt": ["a", "b"]"#,
        r#""max_tokens": 30, "prompt": ["a", "b"], "prompt": ["c"]"#,
        r#""max_tokens": 60, "models": [ ], "fallbacks": [  ]"#,
    ] {
        let body = format!(r#"{{"model": "m", {members}}}"#);
        assert_eq!(scan(&body).unwrap().tokens_to_reserve(), 61, "{body}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn only_the_model_the_priority_and_the_usage_option_change(
        other in any_json(),
        stream: bool,
        options in prop::sample::select(vec![
            None,
            Some(Value::Null),
            Some(json!({})),
            Some(json!({"x": 1})),
            Some(json!({"include_usage": false, "x": 1})),
            Some(json!({"include_usage": null})),
            Some(json!({"include_usage": true})),
        ]),
        turn in 0..5usize,
        callers_priority: Option<i8>,
        providers_priority: Option<i8>,
        pretty: bool,
    ) {
        let mut members = vec![("model", json!("m")), ("other", other), ("stream", stream.into())];
        members.extend(options.map(|options| ("stream_options", options)));
        members.extend(callers_priority.map(|priority| ("priority", priority.into())));
        let turn = turn % members.len();
        members.rotate_left(turn);
        let mut expected = Value::from_iter(members);
        let body = if pretty { format!("{expected:#}\n") } else { expected.to_string() };
        let request = scan(&body).unwrap();
        prop_assert_eq!(request.wants_usage, stream && expected["stream_options"]["include_usage"] == true);

        expected["model"] = "upstream".into();
        if stream {
            expected["stream_options"]["include_usage"] = true.into();
        }
        expected.as_object_mut().unwrap().remove("priority");
        providers_priority.into_iter().for_each(|priority| expected["priority"] = priority.into());
        let more = providers_priority.map(|priority| format!(r#","priority":{priority}"#)).unwrap_or_default();
        let Content::Json(json) = &request.content else { unreachable!() };
        let sent: Value = serde_json::from_slice(&json.for_upstream(r#""upstream""#, &more).concat())?;
        prop_assert_eq!(sent, expected);
    }
}
