//! An exported table: JSON, JSON Lines or CSV, with its columns by name.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use pult_api::time::Time;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::text;

pub struct Row {
    /// `FILE:LINE`.
    pub place: String,
    cells: Map<String, Value>,
    has_decimal_comma: bool,
}

/// Hands each row to `visit`. `id` is a column that the table must have, and `page` the field in
/// which LiteLLM's API lists its rows.
pub fn read<T>(path: &Path, id: &str, page: &str, visit: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
    let (file, text) = (text::name(path), text::read_table(path)?);
    let mut rows = Vec::new();
    let mut visit = |row: Row| {
        ensure!(row.text(id).is_some(), "{}: {id}: is missing", row.place);
        rows.push(visit(row)?);
        Ok(())
    };
    match text.trim_start().chars().next() {
        None => {}
        Some('[' | '{') => json(&file, &text, (id, page), &mut visit)?,
        Some(_) => csv(&file, &text, id, &mut visit)?,
    }
    Ok(rows)
}

fn json(
    file: &str,
    text: &str,
    (id, page): (&str, &str),
    visit: &mut impl FnMut(Row) -> Result<()>,
) -> Result<()> {
    let roots = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<&RawValue>, _>>();
    let mut pending = roots.with_context(|| format!("{file} is not valid JSON"))?;
    pending.reverse();
    let (mut pages, mut all_pages) = (0, 0);
    let (mut counted, mut line) = (0, 1);
    while let Some(raw) = pending.pop() {
        let offset = raw.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..offset].matches('\n').count();
        counted = offset;
        let place = format!("{file}:{line}");
        if raw.get().starts_with('[') {
            pending.extend(serde_json::from_str::<Vec<&RawValue>>(raw.get())?.into_iter().rev());
            continue;
        }
        let Ok(fields) = serde_json::from_str::<std::collections::HashMap<String, &RawValue>>(raw.get())
        else {
            bail!("{place}: expected a row with its columns; ask /key/list for return_full_object=true");
        };
        match fields.get(page).filter(|_| !fields.contains_key(id)) {
            Some(rows) => {
                pages += 1;
                all_pages = fields.get("total_pages").and_then(|it| it.get().parse().ok()).unwrap_or(0);
                pending.push(rows);
            }
            None => {
                let cells = serde_json::from_str(raw.get()).with_context(|| place.clone())?;
                visit(Row { place, cells, has_decimal_comma: false })?;
            }
        }
    }
    if pages < all_pages {
        crate::ui::warn(&format!("{file} holds only {pages} of {all_pages} pages; append the others to it"));
    }
    Ok(())
}

fn csv(file: &str, text: &str, id: &str, visit: &mut impl FnMut(Row) -> Result<()>) -> Result<()> {
    let column = |name: &str| name.trim().trim_matches('"').to_lowercase().replace([' ', '-'], "_");
    let open = |delimiter| {
        let mut builder = csv::ReaderBuilder::new();
        builder.delimiter(delimiter).has_headers(false).flexible(true).trim(csv::Trim::All);
        let mut records = builder.from_reader(text.as_bytes()).into_records();
        // A spreadsheet may have a title above the header.
        let mut names =
            records.by_ref().take(10).flatten().map(|it| it.iter().map(column).collect::<Vec<_>>());
        let header = names.find(|names| names.len() > 1 && names.iter().any(|name| name == id))?;
        Some((delimiter, header, records))
    };
    let (delimiter, header, records) = b",;\t|".iter().copied().find_map(open).with_context(|| {
        format!("{file} is neither JSON, nor CSV with a header that names the column {id}")
    })?;
    for (index, name) in header.iter().enumerate() {
        ensure!(name.is_empty() || !header[..index].contains(name), "{file} has the column {name} twice");
    }
    let (mut counted, mut line) = (0, 1);
    for record in records {
        let record = record.with_context(|| format!("{file} is not valid CSV"))?;
        // The reader's position lies before any line ends that it skipped.
        let start = record.position().map_or(counted, |position| position.byte() as usize);
        let offset = text.len() - text[start..].trim_start_matches(['\r', '\n']).len();
        line += text[counted..offset].matches('\n').count();
        counted = offset;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let (place, cells, columns) = (format!("{file}:{line}"), record.len(), header.len());
        // A cell that has slipped or is cut off could be the one that blocks the key.
        let fits = cells >= columns && record.iter().skip(columns).all(str::is_empty);
        ensure!(fits, "{place}: the row has {cells} cells, and the header {columns}");
        let cells = header.iter().cloned().zip(record.iter().map(Value::from)).collect();
        visit(Row { place, cells, has_decimal_comma: delimiter == b';' })?;
    }
    Ok(())
}

impl Row {
    /// A row that stands in one of this row's cells.
    pub fn nested(&self, column: &str) -> Result<Option<Self>> {
        let Value::Object(cells) = self.json(column)? else { return Ok(None) };
        Ok(Some(Self { place: self.place.clone(), cells, has_decimal_comma: false }))
    }

    pub fn has(&self, column: &str) -> bool {
        self.cells.contains_key(column)
    }

    /// The value is not quoted, since a slipped cell may hold a key's hash.
    pub fn mistake(&self, column: &str, expected: &str) -> anyhow::Error {
        anyhow!("{}: {column}: expected {expected}", self.place)
    }

    pub fn text(&self, column: &str) -> Option<String> {
        let text = match self.cells.get(column)? {
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        (!["", "null", "NULL", "\\N"].contains(&text.as_str())).then_some(text)
    }

    fn parse<T>(&self, column: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        self.text(column).map(|text| parse(&text).ok_or_else(|| self.mistake(column, expected))).transpose()
    }

    pub fn number(&self, column: &str) -> Result<Option<f64>> {
        self.parse(column, "a plain number such as 1200.5", |text| {
            let text = if self.has_decimal_comma { text.replace(',', ".") } else { text.into() };
            text.parse().ok().filter(|number: &f64| !number.is_nan())
        })
    }

    pub fn count(&self, column: &str) -> Result<Option<u64>> {
        match self.number(column)? {
            Some(number) if number.fract() != 0.0 => Err(self.mistake(column, "a whole number")),
            number => Ok(number.map(|number| number as u64)),
        }
    }

    pub fn flag(&self, column: &str) -> Result<bool> {
        let flag = self.parse(column, "true or false", |text| match text.to_lowercase().as_str() {
            "t" | "true" | "yes" | "1" => Some(true),
            "f" | "false" | "no" | "0" => Some(false),
            _ => None,
        });
        Ok(flag?.unwrap_or_default())
    }

    /// In UTC, unless it has an offset.
    pub fn time(&self, column: &str) -> Result<Option<Time>> {
        self.parse(column, "a time such as 2030-01-31 12:00:00", |text| {
            ["", "Z", "T00:00Z"].iter().find_map(|zone| format!("{text}{zone}").parse().ok())
        })
    }

    pub fn json(&self, column: &str) -> Result<Value> {
        Ok(self.parse(column, "JSON", |text| serde_json::from_str(text).ok())?.unwrap_or_default())
    }

    /// A list of JSON or of PostgreSQL.
    pub fn list(&self, column: &str) -> Result<Vec<String>> {
        let list = self.parse(column, r#"a list such as {a,b} or ["a","b"]"#, |text| {
            let Some(items) = text.strip_prefix('{') else { return serde_json::from_str(text).ok() };
            let mut builder = csv::ReaderBuilder::new();
            builder.has_headers(false).escape(Some(b'\\')).trim(csv::Trim::All);
            let record = builder.from_reader(items.strip_suffix('}')?.as_bytes()).into_records().next();
            Some(record.transpose().ok()?.iter().flatten().map(String::from).collect())
        });
        Ok(list?.unwrap_or_default())
    }
}
