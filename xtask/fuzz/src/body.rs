//! What the gateway reads in a request's body and sends on, beside the same rules on serde_json's reading.

use pult_gateway::parsers::{Content, Operation, Request};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json::{MAX_DEPTH, Members, is_well_formed};
use crate::{Target, bytes_of};

const CAPS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const GUARDED: [&str; 10] = [
    "model",
    "stream",
    "stream_options",
    "n",
    "background",
    "models",
    "fallbacks",
    "svg",
    "tools",
    "priority",
];

pub const TARGET: Target = Target {
    name: "body",
    check,
    seeds: || {
        bytes_of(&[
            r#"{"model":"m","messages":[{"role":"user","content":"\"hi\""}],"max_tokens":"60","n":2}"#,
            r#"{"priority":1,"mod\u0065l":"a\/b","stream":true,"stream_options":{"include_usage":false}}"#,
            r#"{"prompt":["a",[1],2],"model":"m","stream":true,"priority":2,"max_output_tokens":7.5}"#,
            r#"{"model":"m","tools":[{"type":"function","model":null}],"svg":{},"models":[],"background":false}"#,
        ])
    },
    words: concat!(
        r#""model":"x",|"stream":true,|"stream_options":null,|"include_usage":true,|"max_tokens":9,|"n":"3",|"#,
        r#""max_completion_tokens":8,|"background":true,|"fallbacks":[],|"priority":0,|"prompt":["a","b"],|"#,
        r#""type":"image_generation",|\u0000|\u0036|\u006f|\u0073|\u212a|ſ|M|null|true|{}|[]|,|"|\| "#,
        "|\u{feff}",
    ),
};

#[derive(Debug, PartialEq)]
struct Reading {
    model: String,
    stream: bool,
    wants_usage: bool,
    max_output_tokens: Option<u64>,
    choices: u64,
}

fn check(body: &[u8]) -> bool {
    // These two have every rule between them.
    let [is_chat, is_response] = [Operation::Chat, Operation::Response].map(|it| check_as(it, body));
    is_chat || is_response
}

fn check_as(operation: Operation, body: &[u8]) -> bool {
    let request = Request::scan(operation, body, MAX_DEPTH);
    let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !is_well_formed(json, MAX_DEPTH) {
        assert!(request.is_err(), "a body that is no JSON is accepted");
        return false;
    }
    let Some(members) = Members::of(json) else { return request.is_ok() };
    let found = request.as_ref().ok().map(|request| Reading {
        model: request.model.to_string(),
        stream: request.stream,
        wants_usage: request.wants_usage,
        max_output_tokens: request.max_output_tokens,
        choices: request.choices,
    });
    assert_eq!(found, read(operation, &members), "{operation:?}: {:?}", request.as_ref().err());

    let Ok(Request { content: Content::Json(content), stream, .. }) = &request else { return false };
    let sent = content.for_upstream(r#""upstream""#, r#","priority":-7"#).concat();
    check_sent(members, &sent, *stream && operation == Operation::Chat);
    true
}

/// `None` for a body that must be refused.
fn read(operation: Operation, members: &Members<'_>) -> Option<Reading> {
    if !(is_unambiguous(members, &GUARDED) && is_unambiguous(members, &CAPS)) {
        return None;
    }
    let (is_chat, stream) = (operation == Operation::Chat, flag(members.get("stream"))?);
    let names_models = |list: &str| list != "null" && items(list).is_none_or(|items| !items.is_empty());
    let tools = members.get("tools").filter(|_| !is_chat).and_then(items).unwrap_or_default();
    if ["models", "fallbacks"].into_iter().filter_map(|name| members.get(name)).any(names_models)
        || tools.into_iter().chain(members.get("svg")).any(may_run_a_model)
        || (!is_chat && flag(members.get("background"))?)
    {
        return None;
    }
    let wants_usage = match members.get("stream_options") {
        _ if !(stream && is_chat) => stream,
        None | Some("null") => false,
        Some(options) => {
            let options =
                Members::of(options.as_bytes()).filter(|it| is_unambiguous(it, &["include_usage"]))?;
            flag(options.get("include_usage"))?
        }
    };
    let batches = members.0.iter().filter(|(name, _)| name == "prompt").filter_map(|(_, list)| items(list));
    let prompts = batches.map(|batch| batch.iter().filter(|item| item.starts_with(['"', '['])).count());
    let prompts = prompts.max().unwrap_or(1).max(1) as u64;
    Some(Reading {
        model: serde_json::from_str(members.get("model")?).ok()?,
        stream,
        wants_usage,
        max_output_tokens: CAPS.into_iter().filter_map(|name| count(members.get(name)?)).max(),
        choices: if is_chat {
            members.get("n").and_then(count).unwrap_or(1).saturating_mul(prompts)
        } else {
            1
        },
    })
}

/// No parser could find one of these names twice, or in a member that spells it otherwise.
fn is_unambiguous(members: &Members<'_>, names: &[&str]) -> bool {
    let folded = |name: &str| name.split('\0').next().unwrap_or_default().to_uppercase().to_lowercase();
    let seen = Vec::from_iter(members.0.iter().map(|(name, _)| (folded(name), name)));
    names.iter().all(|name| {
        let mut spellings = seen.iter().filter(|(folded, _)| folded == name);
        spellings.next().is_none_or(|(_, written)| written == name) && spellings.next().is_none()
    })
}

fn may_run_a_model(tool: &str) -> bool {
    let Some(members) = Members::of(tool.as_bytes()) else { return tool.starts_with('{') };
    members.0.into_iter().any(|member| {
        let one = Members(vec![member]);
        let kind = one.get("type").and_then(|kind| serde_json::from_str::<String>(kind).ok());
        !is_unambiguous(&one, &["model", "type"])
            || one.get("model").is_some_and(|model| model != "null")
            || kind.is_some_and(|kind| kind == "image_generation")
    })
}

fn flag(json: Option<&str>) -> Option<bool> {
    serde_json::from_str::<Option<bool>>(json.unwrap_or("null")).ok().map(Option::unwrap_or_default)
}

fn count(json: &str) -> Option<u64> {
    let text = if let Ok(Value::String(text)) = serde_json::from_str(json) { text } else { json.into() };
    text.trim().parse::<f64>().ok().filter(|&number| number >= 1.0).map(|number| number as u64)
}

fn items(json: &str) -> Option<Vec<&str>> {
    Some(serde_json::from_str::<Vec<&RawValue>>(json).ok()?.into_iter().map(RawValue::get).collect())
}

/// The provider gets the caller's members, byte for byte and in order, but for the gateway's three.
fn check_sent<'a>(mut asked: Members<'a>, sent: &'a [u8], needs_usage: bool) {
    let mut sent = Members::of(sent).expect("the provider gets no JSON");
    assert!(is_unambiguous(&sent, &GUARDED));
    assert_eq!([sent.get("model"), sent.get("priority")], [Some(r#""upstream""#), Some("-7")]);
    if needs_usage {
        let [mut asked, mut sent] = [&mut asked, &mut sent].map(|members| {
            let options = members.get("stream_options").and_then(|it| Members::of(it.as_bytes()));
            members.remove("stream_options");
            options.unwrap_or_default()
        });
        assert!(is_unambiguous(&sent, &["include_usage"]) && sent.get("include_usage") == Some("true"));
        asked.remove("include_usage");
        sent.remove("include_usage");
        assert_eq!(asked.0, sent.0);
    }
    for name in ["model", "priority"] {
        asked.remove(name);
        sent.remove(name);
    }
    assert_eq!(asked.0, sent.0);
}
