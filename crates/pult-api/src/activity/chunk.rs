//! Requests as they travel and rest: packed, a thousand to a row.
//!
//! Both parts of a chunk are in postcard's format, which goes by position. Data of every release
//! must stay readable, so other fields need another `FORMAT`.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{CallType, Outcome, RequestId};
use crate::time::Time;

const FORMAT: u8 = 1;

/// Requests of one namespace that arrived within one minute of the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub namespace: String,
    /// The earliest and the latest arrival.
    pub first: Time,
    pub last: Time,
    pub requests: u32,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub summary: Vec<u8>,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub entries: Vec<u8>,
}

/// All that a filter can ask about, once each. A chunk whose summary does not match is not read.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary<'a> {
    #[serde(borrow)]
    pub callers: Vec<Caller<'a>>,
    pub calls: Vec<Call<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Caller<'a> {
    /// A key's id, or `token:ID`.
    pub key: &'a str,
    /// The bytes of a key's owner as a [`crate::budget::Payer`], which is all that a replica knows of it.
    pub owner: Option<[u8; 8]>,
}

/// What was asked and how it ended. Text that does not apply is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call<'a> {
    pub call_type: CallType,
    /// The id of the model or the agent.
    pub target: &'a str,
    pub route: &'a str,
    pub operation: &'a str,
    pub outcome: Outcome,
    pub status: Option<u16>,
    pub error_code: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub id: RequestId,
    /// Positions in the summary.
    pub caller: u32,
    pub call: u32,
    pub duration_ms: u32,
    pub first_byte_ms: Option<u32>,
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cost_trillionths: u128,
    pub estimated: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("a chunk of activity is damaged, or of a newer format")]
pub struct Unreadable;

fn pack(value: &impl Serialize) -> Vec<u8> {
    // Writing plain fields to memory does not fail.
    postcard::to_extend(value, vec![FORMAT]).unwrap_or_default()
}

fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Unreadable> {
    postcard::from_bytes(bytes.strip_prefix(&[FORMAT]).ok_or(Unreadable)?).map_err(|_| Unreadable)
}

impl<'a> Summary<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        unpack(bytes)
    }

    /// The entries of this summary's chunk. Their positions have been checked.
    pub fn entries(&self, bytes: &[u8]) -> Result<Vec<Entry>, Unreadable> {
        let entries: Vec<Entry> = unpack(bytes)?;
        let fits =
            |it: &Entry| (it.caller as usize) < self.callers.len() && (it.call as usize) < self.calls.len();
        if entries.iter().all(fits) { Ok(entries) } else { Err(Unreadable) }
    }
}

impl Chunk {
    pub const MOST_REQUESTS: usize = 1024;

    pub fn new(namespace: &str, summary: &Summary<'_>, entries: &[Entry]) -> Self {
        let arrivals = || entries.iter().map(|entry| entry.id.arrival());
        Self {
            namespace: namespace.into(),
            first: arrivals().min().unwrap_or_default(),
            last: arrivals().max().unwrap_or_default(),
            requests: entries.len() as u32,
            summary: pack(summary),
            entries: pack(&entries),
        }
    }

    /// One chunk for two small ones of the same namespace and minute.
    pub fn join(&self, other: &Self) -> Result<Self, Unreadable> {
        let (mut summary, added) = (Summary::read(&self.summary)?, Summary::read(&other.summary)?);
        let mut entries = summary.entries(&self.entries)?;
        for entry in added.entries(&other.entries)? {
            let caller = position(&mut summary.callers, added.callers[entry.caller as usize]);
            let call = position(&mut summary.calls, added.calls[entry.call as usize]);
            entries.push(Entry { caller, call, ..entry });
        }
        Ok(Self::new(&self.namespace, &summary, &entries))
    }
}

fn position<T: PartialEq>(list: &mut Vec<T>, item: T) -> u32 {
    let found = list.iter().position(|known| *known == item).unwrap_or(list.len());
    if found == list.len() {
        list.push(item);
    }
    found as u32
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(key: &str, millis: i64) -> Chunk {
        let call = Call {
            call_type: CallType::Llm,
            target: "m",
            route: "",
            operation: "/rerank",
            outcome: Outcome::Refused,
            status: Some(429),
            error_code: "x",
        };
        let entry = Entry {
            id: RequestId::first_at(Time::from_millis(millis)),
            caller: 0,
            call: 0,
            duration_ms: 1,
            first_byte_ms: Some(2),
            input_tokens: 3,
            cached_input_tokens: 4,
            output_tokens: 5,
            reasoning_tokens: 6,
            cost_trillionths: 7,
            estimated: true,
        };
        Chunk::new("a", &Summary { callers: vec![Caller { key, owner: None }], calls: vec![call] }, &[entry])
    }

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let chunk = chunk("k", 9);
        assert_eq!(chunk.summary, b"\x01\x01\x01k\0\x01\0\x01m\0\x07/rerank\x02\x01\xad\x03\x01x");
        assert_eq!(
            chunk.entries,
            b"\x01\x01\0\0\0\0\0\x09\0\0\0\0\0\0\0\0\0\0\0\0\x01\x01\x02\x03\x04\x05\x06\x07\x01"
        );
    }

    #[test]
    fn joined_chunks_keep_each_request_with_its_caller() {
        let joined = chunk("k", 9).join(&chunk("l", 5)).unwrap().join(&chunk("k", 7)).unwrap();
        let summary = Summary::read(&joined.summary).unwrap();
        let entries = summary.entries(&joined.entries).unwrap();
        let keys: Vec<_> = entries.iter().map(|entry| summary.callers[entry.caller as usize].key).collect();
        assert_eq!((keys, summary.callers.len(), summary.calls.len()), (vec!["k", "l", "k"], 2, 1));
        assert_eq!((joined.first.millis(), joined.last.millis(), joined.requests), (5, 9, 3));
        assert!(Summary::default().entries(&joined.entries).is_err());
    }
}
