//! Parser: data or a table, as text.

use serde_json::Value;

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind::Structure;
use crate::finding::Shown;
use crate::payload::{Payload, Record};
use crate::python;
use crate::run::{Input, MAX_TEXT_BYTES, Run, Source, StepError};
use crate::template::{Brackets, Template};

pub(super) const KIND: Kind = Kind {
    name: "ParserComponent",
    aliases: &["parser"],
    title: "Parser",
    outputs: &["parsed_text"],
    offers: &[],
    read,
};

#[derive(Debug)]
struct Parser {
    data: Input,
    /// `None` to show the data whole.
    pattern: Option<Input>,
    separator: Input,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(&["pattern"]);
    let pattern =
        (fields.text("mode") != "Stringify").then(|| read_pattern(fields, "pattern", "Text: {text}"));
    let data = fields.input("input_data");
    if data.is_blank() {
        fields.report(Structure, "input_data", "has no edge, so there is nothing to parse; connect it");
    }
    Box::new(Parser { data, pattern, separator: fields.input_or("sep", "\n") })
}

pub(super) fn read_pattern(fields: &mut Fields<'_, '_>, name: &str, stock: &str) -> Input {
    let pattern = fields.input_or(name, stock);
    if let Source::Stored(text) = &pattern.source
        && let Err(error) = Template::parse(&text.to_text(), Brackets::Columns)
    {
        fields.report(Structure, name, error);
    }
    pattern
}

/// Fills the pattern from each record. What a record lacks is empty.
pub(super) fn format(pattern: &str, records: &[Record], separator: &str) -> Result<Payload, StepError> {
    let template = Template::parse(pattern, Brackets::Columns).map_err(StepError::failed)?;
    // Empty values make no text, and would otherwise leave the work unbounded.
    if records.len().saturating_mul(pattern.len()) > 16 * MAX_TEXT_BYTES {
        return Err(StepError::TextTooLong);
    }
    let mut text = String::new();
    for (position, record) in records.iter().enumerate() {
        text.push_str(if position == 0 { "" } else { separator });
        let value = |name: &String| record.get(name).map(python::text).unwrap_or_default();
        let values: Vec<_> = template.variables().iter().map(value).collect();
        let values: Vec<_> = values.iter().map(String::as_str).collect();
        let room = MAX_TEXT_BYTES.checked_sub(text.len());
        text += &room.and_then(|room| template.fill(&values, room)).ok_or(StepError::TextTooLong)?;
    }
    Ok(Payload::text(text))
}

impl Component for Parser {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let data = run.get(&self.data);
            let Some(pattern) = &self.pattern else { return Ok(Payload::text(data.to_markdown())) };
            let is_stored = matches!(pattern.source, Source::Stored(_));
            let (pattern, separator) = (run.text(pattern), run.text(&self.separator));
            let records: Vec<Record> = match &data {
                Payload::Table(rows) => {
                    check_columns(&pattern, is_stored, rows)?;
                    return format(&pattern, rows, &separator);
                }
                Payload::Data(data) => match &**data {
                    Value::Array(items) => items.iter().filter_map(Value::as_object).cloned().collect(),
                    other => other.as_object().into_iter().cloned().collect(),
                },
                other => vec![Record::from_iter([("text".into(), Value::from(&*other.to_text()))])],
            };
            format(&pattern, &records, &separator)
        })
    }
}

/// A pattern that is not stored in the flow may be a secret, and no part of it is repeated.
fn check_columns(pattern: &str, is_stored: bool, rows: &[Record]) -> Result<(), StepError> {
    let template = Template::parse(pattern, Brackets::Columns).map_err(StepError::failed)?;
    let is_missing = |name: &&String| !rows.is_empty() && !rows.iter().any(|row| row.contains_key(*name));
    match template.variables().iter().find(is_missing) {
        Some(name) => Err(StepError::Failed(format!(
            "its pattern names {}, and the table has no such column",
            Shown(if is_stored { name } else { "a value" })
        ))),
        None => Ok(()),
    }
}
