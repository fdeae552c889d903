//! The event that a message becomes.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use krafka::ConsumerRecord;
use serde_json::{Value, json};

use crate::automation::events::NewEvent;
use crate::error::{Error, Result};

/// A header whose name holds one of these is not stored.
const CREDENTIALS: [&str; 8] =
    ["auth", "token", "secret", "password", "credential", "cookie", "api-key", "apikey"];

pub fn event_of(record: &ConsumerRecord, hides_fields: bool) -> Result<NewEvent> {
    let ConsumerRecord { topic, partition, offset, timestamp, .. } = record;
    let mut headers: BTreeMap<_, _> = record
        .headers
        .iter()
        .map(|(name, value)| (name.to_lowercase(), text(value.as_deref().unwrap_or_default())))
        // No producer may pose as another topic.
        .filter(|(name, _)| !name.starts_with("kafka-"))
        .filter(|(name, _)| !CREDENTIALS.iter().any(|word| name.contains(word)))
        .collect();
    headers.extend([
        ("kafka-topic".into(), topic.to_string()),
        ("kafka-partition".into(), partition.to_string()),
        ("kafka-offset".into(), offset.to_string()),
        ("kafka-timestamp".into(), timestamp.to_string()),
    ]);
    headers.extend(record.key.as_deref().map(|key| ("kafka-key".into(), text(key))));
    // The offsets already keep out repeats, and a topic that is made again counts from 0 again.
    Ok(NewEvent { id: None, headers, body: body(record.value.as_deref(), hides_fields)? })
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn body(value: Option<&[u8]>, hides_fields: bool) -> Result<Value> {
    let Some(bytes) = value else { return Ok(Value::Null) };
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.map(|text| text.trim_start_matches('\u{feff}'));
    match text.and_then(|text| serde_json::from_str(text).ok()) {
        Some(json) => Ok(json),
        None if hides_fields => {
            Err(Error::new(400, "invalid_request", "it is not JSON, so its fields cannot be hidden"))
        }
        None => Ok(text.map_or_else(|| json!({"base64": STANDARD.encode(bytes)}), Value::from)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_becomes_a_body_unless_it_could_keep_a_hidden_field() {
        let of = |bytes: &[u8]| body(Some(bytes), false).unwrap();
        assert_eq!(of("\u{feff}{\"a\": 1}\r\n".as_bytes()), json!({"a": 1}));
        assert_eq!(of(b"{not json"), "{not json");
        assert_eq!(of(b"\0\0\0\0\x01"), json!({"base64": "AAAAAAE="}));
        assert_eq!(of(b"\xff"), json!({"base64": "/w=="}));
        assert_eq!(body(None, true).unwrap(), Value::Null);
        assert!(body(Some(br#"{"password": "cut of"#), true).is_err());
    }
}
