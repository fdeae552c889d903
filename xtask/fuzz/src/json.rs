//! The gateway's JSON scanner, beside serde_json.

use std::fmt;

use pult_gateway::parsers::{Invalid, Scanner};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::{Target, bytes_of};

pub const MAX_DEPTH: usize = 40;

pub const TARGET: Target = Target {
    name: "json",
    check,
    seeds: || {
        let quotes = format!(r#"{{"code":"{}\\","next":"\""}}"#, r#"say(\"hi\"); "#.repeat(12));
        let deepest = ["[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH)].concat();
        bytes_of(&[r#" {"a": [1, -0.5e+3, true, false, null], "a": {"\u00e9\\": "\""}} "#, &quotes, &deepest])
    },
    words: r#"{|}|[|]|,|:|"|\"|\\|\u0022|\ud800|true|false|null|-0|1e9|0.| |é"#,
};

fn check(json: &[u8]) -> bool {
    let mut scanner = Scanner::new(json, MAX_DEPTH);
    let value = scanner.value().and_then(|at| scanner.end().map(|()| &json[at]));
    assert_eq!(value.is_ok(), is_well_formed(json, MAX_DEPTH), "{value:?}");
    let Ok(value) = value else { return false };
    assert_eq!(value, json.trim_ascii());

    if let Some(expected) = Members::of(json) {
        let mut found = Vec::new();
        let walked = Scanner::new(json, MAX_DEPTH).object(|scanner, name| {
            let name: String = serde_json::from_slice(name).expect("a name is no string");
            found.push((name, &json[scanner.value()?]));
            Ok::<_, Invalid>(())
        });
        assert_eq!(walked, Ok(()));
        let expected = expected.0.into_iter().map(|(name, value)| (name, value.as_bytes()));
        assert_eq!(found, Vec::from_iter(expected));
    }
    true
}

/// serde_json's verdict on all but the inside of strings, which the scanner leaves to whoever decodes them.
pub fn is_well_formed(json: &[u8], max_depth: usize) -> bool {
    let (mut emptied, mut is_in_string, mut depth) = (Vec::new(), false, 0_usize);
    let mut bytes = json.iter().copied();
    while let Some(byte) = bytes.next() {
        match (is_in_string, byte) {
            (_, b'"') => is_in_string = !is_in_string,
            (true, _) => {
                if byte == b'\\' {
                    bytes.next();
                }
                continue;
            }
            (false, b'[' | b'{') if depth == max_depth => return false,
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, _) => {}
        }
        emptied.push(byte);
    }
    let is_accepted = |json| serde_json::from_slice::<IgnoredAny>(json).is_ok();
    let verdict = is_accepted(&emptied);
    assert!(verdict || !is_accepted(json), "emptying the strings broke the JSON");
    verdict
}

/// An object as serde_json reads it, with its duplicates: decoded names, and values as written.
#[derive(Default)]
pub struct Members<'a>(pub Vec<(String, &'a str)>);

impl<'a> Members<'a> {
    pub fn of(json: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(json).ok()
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().find(|member| member.0 == name).map(|member| member.1)
    }

    pub fn remove(&mut self, name: &str) {
        self.0.retain(|member| member.0 != name);
    }
}

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &'a RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}
