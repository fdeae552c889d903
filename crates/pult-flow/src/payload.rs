//! What travels over an edge.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::call::Attachment;
use crate::gateway::ModelSettings;
use crate::python;
use crate::tool::Tool;

pub(crate) type Record = Map<String, Value>;

#[derive(Clone, Debug)]
pub(crate) enum Payload {
    Message(Message),
    /// Langflow's Data, or JSON.
    Data(Arc<Value>),
    /// Langflow's DataFrame, or Table.
    Table(Arc<[Record]>),
    Tools(Vec<Tool>),
    Model(ModelSettings),
    /// The output is on a branch that was not taken.
    LeftOut,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Message {
    pub text: Arc<str>,
    pub files: Vec<Attachment>,
    /// A model takes such a message for its own earlier turn.
    pub from_assistant: bool,
}

impl Message {
    pub fn new(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}

impl Payload {
    pub fn text(text: impl Into<Arc<str>>) -> Self {
        Self::Message(Message::new(text))
    }

    pub fn data(data: Value) -> Self {
        Self::Data(Arc::new(data))
    }

    /// As a field that takes text reads it.
    pub fn to_text(&self) -> Arc<str> {
        match self {
            Self::Message(message) => Arc::clone(&message.text),
            Self::Data(data) => match data["text"].as_str().or(data.as_str()) {
                Some(text) => text.into(),
                None => python::json(data).into(),
            },
            Self::Table(_) => self.to_markdown(),
            Self::Tools(_) | Self::Model(_) | Self::LeftOut => Arc::default(),
        }
    }

    /// As a person reads it.
    pub fn to_markdown(&self) -> Arc<str> {
        match self {
            Self::Data(data) => format!("```json\n{data:#}\n```").into(),
            Self::Table(rows) => markdown_table(rows).into(),
            _ => self.to_text(),
        }
    }

    /// As a model reads the result of a tool.
    pub fn to_tool_result(&self) -> String {
        match self {
            Self::Data(data) => python::json(data),
            Self::Table(rows) => python::json(&**rows),
            _ => self.to_text().to_string(),
        }
    }

    /// About the bytes that it holds. Attachments are the caller's, and are never copied.
    pub fn size(&self) -> usize {
        match self {
            Self::Message(message) => message.text.len(),
            Self::Data(data) => data.to_string().len(),
            Self::Table(_) => self.to_tool_result().len(),
            Self::Tools(tools) => tools.iter().map(|tool| tool.declaration().to_string().len()).sum(),
            Self::Model(_) | Self::LeftOut => 0,
        }
    }
}

/// The columns are those of the first row, which keeps the text in proportion to the table.
fn markdown_table(rows: &[Record]) -> String {
    let Some(first) = rows.first() else { return String::new() };
    let line = |cells: &mut dyn Iterator<Item = String>| {
        let escape = |cell: String| cell.trim().replace('|', "\\|").lines().collect::<Vec<_>>().join("<br/>");
        format!("| {} |", cells.map(escape).collect::<Vec<_>>().join(" | "))
    };
    let mut lines = vec![line(&mut first.keys().cloned()), line(&mut first.keys().map(|_| "---".into()))];
    for row in rows {
        lines.push(line(
            &mut first.keys().map(|column| row.get(column).map(python::text).unwrap_or_default()),
        ));
    }
    lines.join("\n")
}
