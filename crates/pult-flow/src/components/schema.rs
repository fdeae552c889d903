//! The `output_schema` of an Agent or a Structured Output: asking for records, and reading them.

use serde_json::{Value, json};

use crate::fields::Fields;
use crate::finding::Shown;
use crate::payload::Record;

/// Langflow's name for a record, and for the list unless the node names it.
pub(super) const NAME: &str = "OutputModel";
const LIST_FIELD: &str = "objects";
const MAX_COLUMNS: usize = 256;
/// In all the records of one answer.
const MAX_VALUES: usize = 20_000;
/// Each place that might start JSON costs a pass over the text.
const MAX_STARTS: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Schema {
    columns: Vec<Column>,
}

#[derive(Debug)]
struct Column {
    name: String,
    description: String,
    /// A type of JSON Schema.
    kind: &'static str,
    is_list: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unfit {
    #[error("the model's answer holds no JSON record")]
    NoRecord,
    #[error("the model's answer holds over {MAX_VALUES} values")]
    TooMany,
    #[error("the model gave {0} a value of the wrong type")]
    WrongType(String),
}

impl Schema {
    pub fn read(fields: &mut Fields<'_, '_>) -> Self {
        let expected =
            "a table of up to 256 rows, each with a name and a type (str, int, float, bool, list or dict)";
        let columns = fields.parsed("output_schema", expected, |rows| {
            rows.as_array().filter(|rows| rows.len() <= MAX_COLUMNS)?.iter().map(Column::read).collect()
        });
        Self { columns: columns.unwrap_or_default() }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// The JSON schema of a list of records, with its keys in Pydantic's order.
    pub fn list(&self, title: &str, description: &str, list_description: &str) -> Value {
        let properties: Record =
            self.columns.iter().map(|column| (column.name.clone(), column.schema())).collect();
        let required: Vec<_> = properties.keys().collect();
        json!({
            "$defs": {NAME: {"properties": properties, "required": required, "title": NAME, "type": "object"}},
            "description": description,
            "properties": {LIST_FIELD: {
                "description": list_description,
                "items": {"$ref": format!("#/$defs/{NAME}")},
                "minItems": 1,
                "title": "Objects",
                "type": "array",
            }},
            "required": [LIST_FIELD],
            "title": title,
            "type": "object",
        })
    }

    /// Reads the first JSON in a model's text. A value that the model left out is null.
    pub fn records(&self, text: &str) -> Result<Vec<Record>, Unfit> {
        let parse =
            |(start, _)| serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>().next()?.ok();
        let found = text.match_indices(['{', '[']).take(MAX_STARTS).find_map(parse).ok_or(Unfit::NoRecord)?;
        let items = found[LIST_FIELD].as_array().or(found.as_array());
        let items = items.map_or(std::slice::from_ref(&found), Vec::as_slice);
        if items.is_empty() || !items.iter().all(Value::is_object) {
            return Err(Unfit::NoRecord);
        }
        if items.len() * self.columns.len() > MAX_VALUES {
            return Err(Unfit::TooMany);
        }
        let cell = |item: &Value, column: &Column| match column.fit(&item[&column.name]) {
            Some(value) => Ok((column.name.clone(), value)),
            None => Err(Unfit::WrongType(Shown(&column.name).to_string())),
        };
        items.iter().map(|item| self.columns.iter().map(|column| cell(item, column)).collect()).collect()
    }
}

/// Forbids other properties, as a provider's strict mode demands.
pub(super) fn close(list: &mut Value) {
    list["$defs"][NAME]["additionalProperties"] = false.into();
    list["additionalProperties"] = false.into();
}

pub(super) fn as_data(mut records: Vec<Record>) -> Value {
    if records.len() == 1 { records.remove(0).into() } else { json!({"results": records}) }
}

impl Column {
    fn read(row: &Value) -> Option<Self> {
        let kind = match row["type"].as_str().unwrap_or("str") {
            "str" | "text" => "string",
            "int" => "integer",
            "float" | "number" => "number",
            "bool" | "boolean" => "boolean",
            "list" => "array",
            "dict" => "object",
            _ => return None,
        };
        Some(Self {
            name: row["name"].as_str().filter(|name| (1..=256).contains(&name.len()))?.to_owned(),
            description: row["description"].as_str().unwrap_or_default().to_owned(),
            kind,
            is_list: truth(&row["multiple"]).unwrap_or_default(),
        })
    }

    fn schema(&self) -> Value {
        let mut schema = match self.kind {
            "array" => json!({"items": {}, "type": "array"}),
            "object" => json!({"additionalProperties": true, "type": "object"}),
            kind => json!({"type": kind}),
        };
        if self.is_list {
            schema = json!({"items": schema, "type": "array"});
        }
        schema["description"] = self.description.as_str().into();
        schema["title"] = title(&self.name).into();
        schema.sort_all_objects();
        schema
    }

    fn fit(&self, value: &Value) -> Option<Value> {
        if self.is_list && !value.is_null() {
            return value.as_array()?.iter().map(|item| self.fit_one(item)).collect();
        }
        self.fit_one(value)
    }

    fn fit_one(&self, value: &Value) -> Option<Value> {
        let number = || {
            value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|it: &f64| it.is_finite())
        };
        match (self.kind, value) {
            (_, Value::Null)
            | ("string", Value::String(_))
            | ("array", Value::Array(_))
            | ("object", Value::Object(_)) => Some(value.clone()),
            ("string", Value::Number(number)) => Some(number.to_string().into()),
            ("integer", _) if value.is_i64() || value.is_u64() => Some(value.clone()),
            ("integer", _) => {
                number().filter(|it| it.fract() == 0.0 && it.abs() < 9e15).map(|it| (it as i64).into())
            }
            ("number", _) => number().map(Value::from),
            ("boolean", _) => truth(value).map(Value::from),
            _ => None,
        }
    }
}

fn truth(value: &Value) -> Option<bool> {
    match crate::python::text(value).trim().to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

/// `net_income` gives `Net Income`.
fn title(name: &str) -> String {
    let (mut title, mut is_in_word) = (String::new(), false);
    for character in name.replace('_', " ").trim().chars() {
        if is_in_word {
            title.extend(character.to_lowercase());
        } else {
            title.extend(character.to_uppercase());
        }
        is_in_word = character.is_lowercase() || character.is_uppercase();
    }
    title
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_are_found_in_prose_and_fitted_to_their_types() {
        let rows =
            [json!({"name": "n", "type": "int"}), json!({"name": "x", "type": "float", "multiple": "True"})];
        let schema = Schema { columns: rows.iter().filter_map(Column::read).collect() };
        for (text, expected) in [
            (
                r#"Here {it} is: {"objects": [{"n": "7", "x": [2], "other": 1}]}."#,
                Ok(json!({"n": 7, "x": [2.0]})),
            ),
            (r#"[{"n": 1.0}, {}]"#, Ok(json!({"results": [{"n": 1, "x": null}, {"n": null, "x": null}]}))),
            (r#"{"n": 1.5}"#, Err(Unfit::WrongType("n".into()))),
            (r#"{"objects": []}"#, Err(Unfit::NoRecord)),
            (&"[".repeat(1 << 20), Err(Unfit::NoRecord)),
        ] {
            assert_eq!(schema.records(text).map(as_data), expected, "{text:.80}");
        }
    }
}
