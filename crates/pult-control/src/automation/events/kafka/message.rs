//! The event that a message becomes.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use krafka::ConsumerRecord;
use serde_json::{Value, json};

use crate::automation::events::NewEvent;

pub fn event_of(record: &ConsumerRecord) -> NewEvent {
    let ConsumerRecord { topic, partition, offset, timestamp, .. } = record;
    let mut headers: BTreeMap<_, _> = record
        .headers
        .iter()
        .map(|(name, value)| (name.to_lowercase(), text(value.as_deref().unwrap_or_default())))
        // No producer may pose as another topic.
        .filter(|(name, _)| !name.starts_with("kafka-"))
        .collect();
    headers.extend([
        ("kafka-topic".into(), topic.to_string()),
        ("kafka-partition".into(), partition.to_string()),
        ("kafka-offset".into(), offset.to_string()),
        ("kafka-timestamp".into(), timestamp.to_string()),
    ]);
    headers.extend(record.key.as_deref().map(|key| ("kafka-key".into(), text(key))));
    // The offsets already keep out repeats, and a topic that is made again counts from 0 again.
    NewEvent { id: None, headers, body: body(record.value.as_deref()) }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn body(value: Option<&[u8]>) -> Value {
    let Some(bytes) = value else { return Value::Null };
    match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
        Some(text) => {
            let text = text.trim_start_matches('\u{feff}');
            serde_json::from_str(text).unwrap_or_else(|_| text.into())
        }
        None => json!({"base64": STANDARD.encode(bytes)}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_becomes_a_body() {
        assert_eq!(body(Some("\u{feff}{\"a\": 1}\r\n".as_bytes())), json!({"a": 1}));
        assert_eq!(body(Some(b"{not json")), "{not json");
        assert_eq!(body(Some(b"\0\0\0\0\x01")), json!({"base64": "AAAAAAE="}));
        assert_eq!(body(Some(b"\xff")), json!({"base64": "/w=="}));
        assert_eq!(body(None), Value::Null);
    }
}
