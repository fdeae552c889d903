//! A document as the texts of its controls, and back.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use pult_api::problem::FieldError;
use serde_json::{Map, Number, Value, json};

use crate::resources::shape::{Shape, Slot, items};
use crate::resources::show::digits;

const MOST_ROWS: usize = 256;

/// By the names that the API's errors use, such as `targets[0].weight`. A list of objects has its
/// length under its own name. The items of any other list are lines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Draft(BTreeMap<String, String>);

impl<'a> FromIterator<(&'a str, &'a str)> for Draft {
    fn from_iter<Pairs: IntoIterator<Item = (&'a str, &'a str)>>(pairs: Pairs) -> Self {
        let mut draft = Self::default();
        pairs.into_iter().for_each(|(name, text)| draft.add(name, text));
        draft
    }
}

/// The control that tells an empty list from none.
pub fn presence(name: &str) -> String {
    format!("{name}.listed")
}

pub fn is_within(field: &str, outer: &str) -> bool {
    field.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
}

impl Draft {
    pub fn of(slots: &[Slot], document: &Value) -> Self {
        let mut draft = Self::default();
        slots.iter().for_each(|slot| draft.fill(slot, &slot.name, &document[&slot.name]));
        draft
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn within(&self, outer: &str) -> impl Iterator<Item = (&String, &String)> {
        let from = self.0.range(outer.to_owned()..).take_while(move |(name, _)| name.starts_with(outer));
        from.filter(move |(name, _)| is_within(name, outer))
    }

    /// As a browser would send it back.
    fn add(&mut self, name: &str, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace('\0', "\u{fffd}");
        if !text.is_empty() {
            self.0.entry(name.into()).and_modify(|lines| *lines += &format!("\n{text}")).or_insert(text);
        }
    }

    pub fn fill(&mut self, slot: &Slot, name: &str, value: &Value) {
        match (&slot.shape, value) {
            (_, Value::Null) => {}
            (Shape::Json, _) => self.add(name, &format!("{value:#}")),
            (Shape::Object(slots), _) => self.fill_all(slots, name, value),
            (Shape::Rows(slots), _) => {
                for (index, row) in items(value).iter().enumerate() {
                    self.add_row(name);
                    self.fill_all(slots, &format!("{name}[{index}]"), row);
                }
            }
            (Shape::Texts, _) => {
                self.add(&presence(name), if slot.nullable { "on" } else { "" });
                items(value).iter().filter_map(Value::as_str).for_each(|item| self.add(name, item));
            }
            (Shape::Pairs, Value::Object(pairs)) => {
                for (key, text) in pairs {
                    self.add(name, &format!("{key}={}", text.as_str().unwrap_or_default()));
                }
            }
            (Shape::Time, Value::String(text)) => self.add(name, &shown_time(text).unwrap_or_default()),
            (_, Value::String(text)) => self.add(name, text),
            (_, Value::Number(number)) => self.add(name, &digits(number)),
            (_, other) => self.add(name, &other.to_string()),
        }
    }

    fn fill_all(&mut self, slots: &[Slot], outer: &str, object: &Value) {
        slots.iter().for_each(|slot| self.fill(slot, &format!("{outer}.{}", slot.name), &object[&slot.name]));
    }

    pub fn rows(&self, name: &str) -> usize {
        self.get(name).parse().unwrap_or(0).min(MOST_ROWS)
    }

    pub fn add_row(&mut self, name: &str) {
        self.0.insert(name.into(), (self.rows(name) + 1).to_string());
    }

    /// `row` is such as `targets[1]`. Those after it move up.
    pub fn remove_row(&mut self, row: &str) -> Option<()> {
        let (name, index) = row.strip_suffix(']')?.rsplit_once('[')?;
        let count = self.rows(name);
        let index = index.parse::<usize>().ok().filter(|index| *index < count)?;
        self.0.retain(|field, _| !is_within(field, row));
        for later in index + 1..count {
            let (from, to) = (format!("{name}[{later}]"), format!("{name}[{}]", later - 1));
            let moved: Vec<_> = self.0.extract_if(.., |field, _| is_within(field, &from)).collect();
            self.0.extend(moved.into_iter().map(|(field, text)| (field.replacen(&from, &to, 1), text)));
        }
        self.0.insert(name.into(), (count - 1).to_string());
        Some(())
    }

    /// The merge patch from `base` to what is typed. From null, that is a whole document.
    pub fn patch(&self, slots: &[Slot], base: &Value) -> Result<Map<String, Value>, Vec<FieldError>> {
        let (mut patch, mut errors) = (Map::new(), Vec::new());
        for slot in slots {
            let before = &base[&slot.name];
            let after = self.read(slot, &slot.name, before, &mut errors);
            patch.extend(difference(before, &after).map(|change| (slot.name.clone(), change)));
        }
        if errors.is_empty() { Ok(patch) } else { Err(errors) }
    }

    fn read(&self, slot: &Slot, name: &str, base: &Value, errors: &mut Vec<FieldError>) -> Value {
        // A control cannot hold every value exactly, such as a time's milliseconds.
        let mut shown = Self::default();
        shown.fill(slot, name, base);
        if shown.within(name).eq(self.within(name)) {
            return base.clone();
        }
        let mut object = |slots: &[Slot], outer: &str, base: &Value| {
            let fields = slots.iter().map(|slot| {
                (
                    slot.name.clone(),
                    self.read(slot, &format!("{outer}.{}", slot.name), &base[&slot.name], errors),
                )
            });
            Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
        };
        match &slot.shape {
            Shape::Object(slots) => {
                let read = object(slots, name, base);
                let mut required = slots.iter().filter(|slot| slot.required).peekable();
                let is_emptied = required.peek().is_some() && required.all(|slot| read[&slot.name].is_null());
                if read == json!({}) || (is_emptied && !base.is_null()) { Value::Null } else { read }
            }
            Shape::Rows(slots) => (0..self.rows(name))
                .map(|index| object(slots, &format!("{name}[{index}]"), &base[index]))
                .collect(),
            _ => self.parse(slot, name).unwrap_or_else(|message| {
                errors.push(FieldError { field: name.into(), message });
                Value::Null
            }),
        }
    }

    fn parse(&self, slot: &Slot, name: &str) -> Result<Value, String> {
        let text = if slot.write_only { self.get(name) } else { self.get(name).trim() };
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        match slot.shape {
            Shape::Texts if !slot.nullable || self.within(name).next().is_some() => Ok(lines.collect()),
            Shape::Pairs => {
                let pairs =
                    lines.map(|line| line.split_once('=').map(|(key, text)| (key.trim(), text.trim())));
                pairs.collect::<Option<_>>().ok_or("must have one name=value on each line".into())
            }
            _ if text.is_empty() => Ok(Value::Null),
            Shape::Integer => {
                let whole = text.parse::<Number>().ok().filter(|number| !number.is_f64());
                whole.map(Value::from).ok_or("must be a whole number, in digits alone".into())
            }
            Shape::Number => decimal(text).map_err(String::from),
            Shape::Time => {
                let moment = text.parse::<DateTime>().and_then(|time| Offset::UTC.to_timestamp(time));
                moment.map(|moment| moment.to_string().into()).map_err(|_| "must be a date and a time".into())
            }
            Shape::Flag | Shape::Json => text.parse().map_err(|error| format!("is not JSON: {error}")),
            _ => Ok(text.into()),
        }
    }
}

/// In UTC, and as short as a browser writes it.
fn shown_time(text: &str) -> Option<String> {
    let full = text.parse::<Timestamp>().ok()?.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    Some(full.strip_suffix(":00").unwrap_or(&full).into())
}

/// Refuses what it would have to round, since it may be money.
fn decimal(text: &str) -> Result<Value, &'static str> {
    let is_plain = text.chars().all(|character| character.is_ascii_digit() || ".-".contains(character));
    let number = text.parse().ok().and_then(Number::from_f64).filter(|_| is_plain);
    let number = number.ok_or("must be a plain number, such as 0.15")?;
    let significant = |text: &str| text.replace(['.', '-'], "").trim_matches('0').to_owned();
    if significant(&digits(&number)) != significant(text) {
        return Err("has more digits than are kept exactly; use at most 15");
    }
    Ok(digits(&number).parse::<i64>().map_or(number.into(), Value::from))
}

/// As a merge patch, if there is any.
pub fn difference(before: &Value, after: &Value) -> Option<Value> {
    match (before, after) {
        (Value::Object(old), Value::Object(new)) => {
            let names = old.keys().chain(new.keys());
            let changes =
                names.filter_map(|name| Some((name.clone(), difference(&before[name], &after[name])?)));
            Some(changes.collect::<Map<_, _>>()).filter(|changes| !changes.is_empty()).map(Value::Object)
        }
        _ => (before != after).then(|| after.clone()),
    }
}
