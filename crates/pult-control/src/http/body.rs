//! Reading a JSON body within the limits.

use axum::body::{Body, HttpBody as _};
use bytes::Bytes;
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::model::document::Fields;

const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);

pub async fn read(body: &mut Body, most_bytes: usize) -> Result<Bytes> {
    let too_large =
        || Error::new(413, "too_large", format!("the body is larger than the limit of {most_bytes} bytes"));
    if body.size_hint().lower() > most_bytes as u64 {
        return Err(too_large());
    }
    match tokio::time::timeout(TIMEOUT, Limited::new(body, most_bytes).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) | Err(_) => Err(Error::new(400, "incomplete_body", "the body did not arrive whole")),
    }
}

/// An empty body reads as `{}`.
pub fn parse(json: &[u8], most_depth: usize) -> Result<Fields> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    if json.trim_ascii().is_empty() {
        return Ok(Fields::new());
    }
    pult_api::json::check_values(json).map_err(|rule| Error::new(413, "too_large", rule))?;
    match pult_api::json::read_within(json, most_depth) {
        Some(Ok(Value::Object(fields))) => Ok(fields),
        Some(Ok(_)) => Err(Error::new(400, "malformed_json", "the body must be a JSON object")),
        Some(Err(error)) => Err(Error::new(400, "malformed_json", format!("the body is not JSON: {error}"))),
        None => Err(Error::new(
            400,
            "too_deep",
            format!("the JSON is nested deeper than the limit of {most_depth}"),
        )),
    }
}

/// The same bytes for the same document, however it was spaced or ordered.
pub fn canonical(fields: &Fields) -> Vec<u8> {
    let mut document = Value::Object(fields.clone());
    document.sort_all_objects();
    document.to_string().into_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn true_depth(value: &Value) -> usize {
        match value {
            Value::Array(items) => 1 + items.iter().map(true_depth).max().unwrap_or(0),
            Value::Object(fields) => 1 + fields.values().map(true_depth).max().unwrap_or(0),
            _ => 0,
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        const TRICKY: &str = r#"[\[\]{}"\\a]{0,6}"#;
        TRICKY.prop_map(Value::from).prop_recursive(6, 24, 3, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::vec((TRICKY, inner), 0..3).prop_map(Value::from_iter),
            ]
        })
    }

    #[test]
    fn the_limit_itself_is_allowed() {
        let nested = |depth: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1));
        assert!(parse(nested(128).as_bytes(), 128).is_ok());
        assert_eq!(parse(nested(129).as_bytes(), 128).unwrap_err().0.code, "too_deep");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn depth_is_not_fooled_by_strings(value in any_json()) {
            prop_assert_eq!(pult_api::json::depth(value.to_string().as_bytes()), true_depth(&value));
        }
    }
}
