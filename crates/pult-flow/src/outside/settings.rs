//! The fields that the components which make requests have in common.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::{Payload, Record};
use crate::python;
use crate::run::{Input, Run, StepError};

const MAX_PAIRS: usize = 200;
const MAX_VARIABLES_IN_TEXT: usize = 16;

pub(crate) fn timeout(fields: &mut Fields<'_, '_>, name: &str, stock: u64) -> Duration {
    let seconds = fields.number(name).filter(|&seconds| seconds > 0.0);
    seconds.map_or(Duration::from_secs(stock), |seconds| {
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    })
}

/// A switch that is on unless the node says otherwise.
pub(crate) fn unless_off(fields: &mut Fields<'_, '_>, name: &str) -> bool {
    fields.parsed(name, "true or false", Value::as_bool).unwrap_or(true)
}

/// Which stored texts name a variable, besides a table's cell that is marked as one.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Naming {
    Marked,
    /// Also `{{NAME}}` within a text.
    Braced,
    /// Also a whole text such as `API_TOKEN`, as MCP's settings are written.
    Bare,
}

/// A stored text with secrets in it. Only the flow's author can name one, and never a caller or a model.
#[derive(Debug)]
pub(crate) struct Composed {
    parts: Vec<(String, Input)>,
    end: String,
}

impl Composed {
    pub fn read(fields: &mut Fields<'_, '_>, field: &str, text: &str, naming: Naming) -> Self {
        let is_constant = text.starts_with(|first: char| first.is_ascii_uppercase())
            && text.contains('_')
            && text.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        if naming == Naming::Bare && is_constant {
            return Self::variable(fields, field, text);
        }
        let (mut parts, mut rest) = (Vec::new(), text);
        while naming != Naming::Marked
            && let Some((before, after)) = rest.split_once("{{")
            && let Some((name, after)) = after.split_once("}}")
            && is_name(name.trim())
        {
            if parts.len() == MAX_VARIABLES_IN_TEXT {
                let problem =
                    format_args!("names over {MAX_VARIABLES_IN_TEXT} variables in one text; use fewer");
                fields.report(FindingKind::Structure, field, problem);
                break;
            }
            parts.push((before.to_owned(), fields.variable(field, name.trim())));
            rest = after;
        }
        Self { parts, end: rest.to_owned() }
    }

    fn variable(fields: &mut Fields<'_, '_>, field: &str, name: &str) -> Self {
        Self { parts: vec![(String::new(), fields.variable(field, name))], end: String::new() }
    }

    pub fn has_secret(&self) -> bool {
        !self.parts.is_empty()
    }

    pub fn text(&self, run: Run<'_>) -> String {
        let parts = self.parts.iter().map(|(before, secret)| format!("{before}{}", run.text(secret)));
        parts.chain([self.end.clone()]).collect()
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'))
}

/// Keys with values: headers, a body, a query. A flow stores them as an object, or as rows.
#[derive(Debug, Default)]
pub(crate) struct Pairs {
    stored: Vec<(String, Composed)>,
    edge: Option<Input>,
    edge_has_secret: bool,
}

impl Pairs {
    pub fn read(fields: &mut Fields<'_, '_>, field: &str, naming: Naming) -> Self {
        if let Some(edge) = fields.edge(field) {
            return Self { stored: Vec::new(), edge: Some(edge), edge_has_secret: fields.gets_secret(field) };
        }
        let value = fields.value(field).unwrap_or(&Value::Null);
        Self::stored(fields, field, value, naming)
    }

    pub fn stored(fields: &mut Fields<'_, '_>, field: &str, value: &Value, naming: Naming) -> Self {
        let columns = fields.node().entry(field)["table_schema"].as_array().into_iter().flatten();
        let all_marked =
            columns.into_iter().any(|column| column["name"] == "value" && column["load_from_db"] == true);
        let is_marked = |row: &Value| match &row["__load_from_db_fields"] {
            Value::Array(marked) => marked.contains(&"value".into()),
            marks => marks["value"].as_bool().unwrap_or(all_marked),
        };
        let entries: Option<Vec<_>> = match value {
            Value::Null => Some(Vec::new()),
            Value::Object(entries) => {
                Some(entries.iter().map(|(key, value)| (&**key, value, false)).collect())
            }
            Value::Array(rows) => {
                rows.iter().map(|row| Some((row["key"].as_str()?, &row["value"], is_marked(row)))).collect()
            }
            _ => None,
        };
        let Some(entries) = entries.filter(|entries| entries.len() <= MAX_PAIRS) else {
            let problem =
                format_args!("is not a table of at most {MAX_PAIRS} rows, each with a key and a value");
            fields.report(FindingKind::Structure, field, problem);
            return Self::default();
        };
        let filled = entries.into_iter().filter(|(key, value, _)| !key.is_empty() && !value.is_null());
        let stored = filled.map(|(key, value, is_marked)| {
            let value = match value.as_str() {
                Some(name) if is_marked && !name.is_empty() => Composed::variable(fields, field, name),
                Some(text) => Composed::read(fields, field, text, naming),
                None => Composed::read(fields, field, &value.to_string(), Naming::Marked),
            };
            (key.to_owned(), value)
        });
        Self { stored: stored.collect(), ..Self::default() }
    }

    pub fn has_secret(&self) -> bool {
        self.edge_has_secret || self.stored.iter().any(|(_, value)| value.has_secret())
    }

    /// A text that reads as JSON becomes that value, as in Langflow. A secret stays a text.
    pub fn json(&self, run: Run<'_>) -> Record {
        let parsed = |(key, value, is_secret): (String, Value, bool)| {
            let inner =
                value.as_str().filter(|_| !is_secret).and_then(|text| serde_json::from_str(text).ok());
            (key, inner.unwrap_or(value))
        };
        self.entries(run).into_iter().map(parsed).collect()
    }

    pub fn headers(&self, run: Run<'_>) -> Result<HeaderMap, StepError> {
        let mut headers = HeaderMap::new();
        for (row, (key, value, is_secret)) in self.entries(run).into_iter().enumerate() {
            let header =
                (HeaderName::try_from(key.trim()), HeaderValue::try_from(python::text(&value).trim()));
            let (Ok(name), Ok(mut value), ..MAX_PAIRS) = (header.0, header.1, row) else {
                let place = row + 1;
                return Err(StepError::Failed(format!(
                    "its header {place} has a name or value that HTTP does not allow, or is past the limit of {MAX_PAIRS}"
                )));
            };
            value.set_sensitive(is_secret);
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn entries(&self, run: Run<'_>) -> Vec<(String, Value, bool)> {
        let Some(edge) = &self.edge else {
            let stored = self.stored.iter();
            return stored
                .map(|(key, value)| (key.clone(), value.text(run).into(), value.has_secret()))
                .collect();
        };
        record(&run.get(edge)).into_iter().map(|(key, value)| (key, value, false)).collect()
    }
}

/// What came over an edge, as keys with values.
fn record(payload: &Payload) -> Record {
    let of_row = |row: &Record| Some((row.get("key")?.as_str()?.to_owned(), row.get("value")?.clone()));
    match payload {
        Payload::Data(data) => data.as_object().cloned().unwrap_or_default(),
        Payload::Table(rows) => rows.iter().filter_map(of_row).collect(),
        other => match other.to_text() {
            text if text.is_empty() => Record::new(),
            text => serde_json::from_str(&text)
                .unwrap_or_else(|_| Record::from_iter([("data".into(), (*text).into())])),
        },
    }
}
