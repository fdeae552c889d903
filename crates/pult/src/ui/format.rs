//! Values as text.

use std::time::Duration;

use console::{StyledObject, style};
use pult_api::time::Time;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{line, steers_terminal};

/// The forms of output for programs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        let value = serde_json::to_value(value)?;
        Ok(match self {
            Self::Json => escape_json(&serde_json::to_string_pretty(&value)?),
            Self::Yaml => serde_saphyr::to_string(&value)?.strip_suffix('\n').unwrap_or_default().to_owned(),
        })
    }

    /// One value of many: a line of JSON, or a YAML document.
    pub fn render_event(self, value: &impl Serialize) -> anyhow::Result<String> {
        match self {
            Self::Json => Ok(escape_json(&serde_json::to_string(value)?)),
            Self::Yaml => Ok(format!("---\n{}", self.render(value)?)),
        }
    }
}

/// JSON leaves the control characters beyond ASCII as they are. Escaped, they mean the same.
fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && steers_terminal(character) {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// A value in a table.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => line(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        Value::Object(object) => match (object.len(), object.get("type"), object.get("id")) {
            (2, Some(kind), Some(id)) => format!("{}:{}", cell(kind), cell(id)),
            _ => object
                .iter()
                .map(|(name, value)| format!("{}={}", line(name), cell(value)))
                .collect::<Vec<_>>()
                .join(","),
        },
        other => other.to_string(),
    };
    if text.is_empty() { "-".into() } else { text }
}

/// The values within an object that are not empty, under dotted names such as `price.input`.
pub fn fields(object: &Map<String, Value>) -> Vec<(String, &Value)> {
    let mut found = Vec::new();
    for (name, value) in object {
        match value {
            Value::Null => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Object(inner) => {
                found
                    .extend(fields(inner).into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)));
            }
            _ => found.push((name.clone(), value)),
        }
    }
    found
}

/// A state's name, in the colour of how well things stand.
pub fn status(name: &str) -> StyledObject<String> {
    let text = style(line(name));
    match name {
        "ready" | "enabled" | "active" | "passed" | "succeeded" => text.green(),
        "failed" | "create_failed" | "delete_failed" | "undo_failed" | "suspended" | "install_failed"
        | "timed_out" | "abandoned" => text.red(),
        "disabled" | "deleted" | "unpublished" | "not_applicable" | "cancelled" | "undone" => text.dim(),
        _ => text.yellow(),
    }
}

/// Such as `5m ago` or `in 30d`.
pub fn ago(time: Time) -> String {
    let span = |duration: Duration| match duration.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{}h", (seconds + 1_800) / 3_600),
        seconds => format!("{}d", (seconds + 43_200) / 86_400),
    };
    let now = Time::now();
    if time > now {
        format!("in {}", span(time.since(now)))
    } else {
        format!("{} ago", span(now.since(time)))
    }
}

pub fn elapsed(duration: Duration) -> String {
    match duration.as_millis() {
        millis @ ..1_000 => format!("{millis} ms"),
        _ => format!("{:.1} s", duration.as_secs_f64()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn output_for_programs_reads_back_the_same_and_holds_no_control_character() {
        let long = "word ".repeat(40);
        for text in ["a\x1b[2J\x7f\u{9b}\u{202e}", "two\nlines\x1b\n", "ends\n\n", "no", "1.10", "", &long] {
            let value = json!({"displayName": text});
            let (json, yaml) =
                (Format::Json.render(&value).unwrap(), Format::Yaml.render(&value).unwrap() + "\n");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value);
            assert!(!json.contains(|c| c != '\n' && steers_terminal(c)), "{json:?}");
            assert!(!yaml.contains(|c: char| c != '\n' && c.is_control()), "{yaml:?}");
        }
    }

    #[test]
    fn a_cell_is_one_short_line() {
        assert_eq!(cell(&json!({"type": "service", "id": "search"})), "service:search");
        assert_eq!(cell(&json!({"team": "a\nb", "tags": ["x", 1]})), r"team=a\nb,tags=x,1");
        assert_eq!(cell(&json!([])), "-");
    }
}
