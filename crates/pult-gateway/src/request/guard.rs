//! Fields that decide what is granted, reserved or counted.
//!
//! Parsers disagree on which of two such members wins, and Go's ignores letter case, so each may
//! appear once, in its proper spelling.

use std::borrow::Cow;

use crate::fault::Fault;

/// Which of `names` a JSON member's quoted name means.
#[inline]
pub fn index_of_member(quoted: &[u8], names: &[&str]) -> Result<Option<usize>, Fault> {
    let raw = &quoted[1..quoted.len() - 1];
    if raw.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) {
        return Ok(names.iter().position(|guarded| guarded.as_bytes() == raw));
    }
    let invalid = || Fault::bad_field(&String::from_utf8_lossy(raw), "is not a valid name");
    index_of(&text(quoted).ok_or_else(invalid)?, names)
}

/// Whether a quoted name means this one, with or without escapes.
#[inline]
pub fn is_named(quoted: &[u8], name: &str) -> bool {
    &quoted[1..quoted.len() - 1] == name.as_bytes()
        || (quoted.contains(&b'\\') && text(quoted).is_some_and(|decoded| decoded == name))
}

/// A near miss that some parser would accept is refused.
pub fn index_of(name: &str, names: &[&str]) -> Result<Option<usize>, Fault> {
    // Through upper case, so that the long s folds as it does in Go. C parsers stop at a NUL.
    let folded = name.split('\0').next().unwrap_or_default().to_uppercase().to_lowercase();
    match names.iter().position(|guarded| *guarded == folded) {
        Some(_) if folded != name => Err(Fault::bad_field(&folded, "must be spelled exactly so")),
        index => Ok(index),
    }
}

pub fn set_once<T>(slot: &mut Option<T>, value: T, field: &str) -> Result<(), Fault> {
    slot.replace(value).map_or(Ok(()), |_| Err(Fault::bad_field(field, "appears more than once")))
}

pub fn text(json: &[u8]) -> Option<Cow<'_, str>> {
    let unescaped = serde_json::from_slice(json).map(Cow::Borrowed);
    unescaped.or_else(|_| serde_json::from_slice(json).map(Cow::Owned)).ok()
}

/// Strict, because some servers would take `"true"` or `1` as true and then stream uncounted.
pub fn flag(field: &str, json: Option<&[u8]>) -> Result<bool, Fault> {
    match json {
        Some(b"true") => Ok(true),
        None | Some(b"false" | b"null") => Ok(false),
        Some(_) => Err(Fault::bad_field(field, "must be true or false")),
    }
}

/// Lenient, because those servers take `60.0` and `"60"` too. Below 1 is "no limit" to some, and
/// nonsense is the provider's to refuse.
pub fn count(json: &[u8]) -> Option<u64> {
    let written = if json.starts_with(b"\"") { text(json)? } else { str::from_utf8(json).ok()?.into() };
    let number: f64 = written.trim().parse().ok()?;
    (number >= 1.0).then_some(number as u64)
}
