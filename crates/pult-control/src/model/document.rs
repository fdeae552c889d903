//! Reading what a client sent into a type, with every mistake named by its field.

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::error::{Findings, Result};

pub type Fields = Map<String, Value>;

pub fn field_names(schema: &Value) -> Vec<String> {
    schema["properties"].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

/// Fails with `findings` too, if it holds any.
///
/// Unknown fields are refused here and not by the type, which must go on reading what a later
/// version has stored.
pub fn parse<T: DeserializeOwned + JsonSchema>(mut fields: Fields, mut findings: Findings) -> Result<T> {
    let schema = Value::from(T::json_schema(&mut SchemaSettings::draft2020_12().into_generator()));
    let known = field_names(&schema);
    for name in fields.keys().filter(|name| !known.contains(name)) {
        findings.add(format!("{name:.100}"), unknown_field(name, &known));
    }
    // Null says the same as leaving a field out, as it does in a merge patch.
    fields.retain(|_, value| !value.is_null());
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        findings.require(fields.contains_key(name), name, "is required");
    }
    // serde stops at the first mistake, so each is noted and taken out in turn.
    loop {
        let error = match serde_path_to_error::deserialize(&fields) {
            Ok(parsed) => return findings.into_result().map(|()| parsed),
            Err(error) => error,
        };
        let Some(Segment::Map { key }) = error.path().iter().next() else {
            return Err(findings.into_error());
        };
        findings.add(format!("{:.100}", error.path().to_string()), explain(&error.inner().to_string()));
        if fields.remove(key).is_none() {
            return Err(findings.into_error());
        }
    }
}

fn unknown_field(name: &str, known: &[String]) -> String {
    let squeeze = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let squeezed = squeeze(name);
    match known.iter().find(|known| strsim::osa_distance(&format!("{squeezed:.100}"), &squeeze(known)) <= 2) {
        Some(similar) => format!("unknown field; did you mean {similar}?"),
        None if known.is_empty() => "unknown field; none is expected".into(),
        None => format!("unknown field; the fields are {}", known.join(", ")),
    }
}

/// serde's message in JSON's words, and without the value, which may be a misplaced secret.
fn explain(message: &str) -> String {
    if let Some(name) = message.strip_prefix("missing field ") {
        return format!("needs the field {}", name.trim_matches('`'));
    }
    let Some((complaint, expected)) = message.rsplit_once(", expected ") else { return message.into() };
    let quoted = complaint.strip_prefix("invalid type: string ").unwrap_or_default();
    let is_quoted_number = quoted.trim_matches('"').parse::<u64>().is_ok();
    let expected = match expected {
        "u16" | "u32" | "u64" if is_quoted_number => "a whole number, without quotes",
        "u16" | "u32" | "u64" if complaint.ends_with(".0`") => "a whole number, without a decimal point",
        "u16" => "a whole number from 0 to 65535",
        "u32" | "u64" => "a whole number that is neither negative nor huge",
        "a sequence" => "a list",
        "a map" => "an object",
        "string or map" => "a string",
        other if other.starts_with("struct ") => "an object",
        other => other,
    };
    let lead = if complaint.starts_with("unknown field") { "unknown field; expected" } else { "expected" };
    format!("{lead} {}", expected.replace('`', ""))
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde_json::json;

    use super::*;
    use crate::auth::Subject;

    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase")]
    #[expect(dead_code, reason = "only its errors are read")]
    struct Example {
        tier_id: String,
        limit: u64,
        owner: Option<Subject>,
        #[serde(default)]
        names: Vec<String>,
    }

    #[test]
    fn a_number_in_another_form_is_told_what_to_leave_out() {
        for (limit, fix) in [(json!("600"), "quotes"), (json!(600.0), "a decimal point")] {
            let sent = json!({"tierId": "a", "limit": limit}).as_object().unwrap().clone();
            let error = parse::<Example>(sent, Findings::default()).unwrap_err();
            assert_eq!(
                error.0.errors[0].to_string(),
                format!("limit: expected a whole number, without {fix}")
            );
        }
    }

    #[test]
    fn every_mistake_is_named_and_no_value_is_repeated() {
        let sent = json!({"tier_id": "a", "limit": "sk-secret", "owner": {"type": "sk-secret", "id": "x"}, "names": ["a", 1]});
        let error = parse::<Example>(sent.as_object().unwrap().clone(), Findings::default()).unwrap_err();
        let mut errors: Vec<_> = error.0.errors.iter().map(ToString::to_string).collect();
        errors.sort();
        assert_eq!(
            errors,
            [
                "limit: expected a whole number that is neither negative nor huge",
                "names[1]: expected a string",
                "owner.type: expected one of human, service, group, agent",
                "tierId: is required",
                "tier_id: unknown field; did you mean tierId?",
            ]
        );
    }
}
