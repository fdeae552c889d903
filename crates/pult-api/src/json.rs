//! JSON that may nest deeper than serde_json's own limit, which cannot be set, only switched off.

use serde::de::DeserializeOwned;

/// The most that a server's limit can be raised to. Documents are walked by recursion, and the stack must hold them.
pub const DEEPEST_DOCUMENT: usize = 512;
/// What records, pages and events add around a document.
const WRAPPING: usize = 16;

/// Reads what pult has stored or answered, which may hold a client's document.
pub fn read<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> serde_json::Result<T> {
    let json = json.as_ref();
    serde_json::from_slice(json)
        .or_else(|error| read_within(json, DEEPEST_DOCUMENT + WRAPPING).unwrap_or(Err(error)))
}

/// None if it nests deeper than that.
pub fn read_within<T: DeserializeOwned>(json: &[u8], most_depth: usize) -> Option<serde_json::Result<T>> {
    (depth(json) <= most_depth).then(|| {
        let mut deserializer = serde_json::Deserializer::from_slice(json);
        deserializer.disable_recursion_limit();
        T::deserialize(&mut deserializer).and_then(|value| deserializer.end().map(|()| value))
    })
}

pub fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    outside_strings(json, |byte| match byte {
        b'[' | b'{' => {
            depth += 1;
            deepest = deepest.max(depth);
        }
        b']' | b'}' => depth = depth.saturating_sub(1),
        _ => {}
    });
    deepest
}

/// Refuses what would take gigabytes as a tree, where a value of two bytes takes over a hundred.
pub fn check_values(json: &[u8]) -> Result<(), &'static str> {
    const MOST: usize = 1_000_000;
    let mut values = 0;
    if json.len() > 2 * MOST {
        outside_strings(json, |byte| values += usize::from(matches!(byte, b',' | b'[' | b'{')));
    }
    if values > MOST { Err("the JSON holds more than the limit of 1,000,000 values") } else { Ok(()) }
}

fn outside_strings(json: &[u8], mut visit: impl FnMut(u8)) {
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = in_string,
            b'"' => in_string = !in_string,
            _ if !in_string => visit(byte),
            _ => {}
        }
    }
}
