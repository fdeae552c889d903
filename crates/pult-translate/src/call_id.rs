//! Anthropic takes only tool-call ids of letters, digits, `_` and `-`, and each only once.

use std::collections::{HashMap, HashSet};

use serde_json::value::RawValue;

const ENCODED: &str = "pult_";

fn is_acceptable(id: &str) -> bool {
    !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

pub fn encode(id: &str) -> String {
    if is_acceptable(id) { id.to_owned() } else { format!("{ENCODED}{}", hex::encode(id)) }
}

/// Some models read meaning into their own ids, such as `functions.search:0`, so they get them back.
pub fn decode(id: String) -> String {
    let original =
        id.strip_prefix(ENCODED).and_then(|digits| String::from_utf8(hex::decode(digits).ok()?).ok());
    original.filter(|original| !is_acceptable(original)).unwrap_or(id)
}

/// A `tool_use` block has no other member that every client sends back.
pub fn with_extra(id: &str, extra: Option<&RawValue>) -> String {
    extra.filter(|_| !id.is_empty()).map_or_else(|| id.into(), |extra| format!("{id}\0{extra}"))
}

/// Undoes [`with_extra`].
pub fn split(id: &str) -> (&str, Option<&str>) {
    id.split_once('\0').map_or((id, None), |(id, extra)| (id, Some(extra)))
}

/// The ids of one conversation. Some servers number their calls from zero in every turn.
#[derive(Default)]
pub struct CallIds {
    used: HashSet<String>,
    latest: HashMap<String, String>,
}

impl CallIds {
    pub fn of_call(&mut self, id: String) -> String {
        let mut unique = encode(&id);
        while self.used.contains(&unique) {
            unique = format!("{unique}_{}", self.used.len());
        }
        self.used.insert(unique.clone());
        self.latest.insert(id, unique.clone());
        unique
    }

    pub fn of_result(&self, id: &str) -> String {
        self.latest.get(id).cloned().unwrap_or_else(|| encode(id))
    }
}
