//! Message History: the earlier turns of the conversation, or one more for it to keep.

use serde_json::Value;

use super::{Component, Kind, Outcome, SESSION_FIELDS, parser};
use crate::fields::Fields;
use crate::memory::Entry;
use crate::payload::{Message, Payload, Record};
use crate::run::{Input, Run};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "Memory",
    aliases: &[],
    title: "Message History",
    outputs: &["messages_text", "dataframe", STORED, TOOL_OUTPUT],
    offers: &[
        offer("retrieve_messages_as_text", "messages_text"),
        offer("retrieve_messages_dataframe", "dataframe"),
    ],
    read,
};

const STORED: &str = "stored_messages";
const STOCK_TEMPLATE: &str = "{sender_name}: {text}";

const fn offer(name: &'static str, output: &'static str) -> Offer {
    let arguments =
        &[("order", r#"{"type": "string", "enum": ["Ascending", "Descending"], "default": "Ascending"}"#)];
    Offer { name, output, description: "Gives the earlier messages of this conversation.", arguments }
}

#[derive(Debug)]
struct Retrieve {
    /// `None` for both sides.
    from_assistant: Option<bool>,
    count: usize,
    order: Input,
    template: Input,
}

#[derive(Debug)]
struct Store {
    message: Input,
    sender: Input,
    sender_name: Input,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(SESSION_FIELDS);
    fields.ignore(&["message", "sender", "template"]);
    if fields.text("mode") == "Store" {
        let [message, sender, sender_name] =
            ["message", "sender", "sender_name"].map(|name| fields.input(name));
        return Box::new(Store { message, sender, sender_name });
    }
    let from_assistant = match fields.text("sender_type") {
        "Machine" => Some(true),
        "User" => Some(false),
        _ => None,
    };
    Box::new(Retrieve {
        from_assistant,
        count: fields.count("n_messages", 100),
        order: fields.input("order"),
        template: parser::read_pattern(fields, "template", STOCK_TEMPLATE),
    })
}

pub(super) fn record(entry: &Entry) -> Record {
    let time = entry.time.strftime("%F %T UTC").to_string();
    [
        ("text", &*entry.text),
        ("sender", entry.sender()),
        ("sender_name", &entry.sender_name),
        ("timestamp", &time),
    ]
    .into_iter()
    .map(|(name, text)| (name.to_owned(), Value::from(text)))
    .collect()
}

impl Component for Retrieve {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let is_wanted =
                |entry: &&Entry| self.from_assistant.is_none_or(|side| side == entry.from_assistant);
            let latest = run.history().await?.iter().rev().filter(is_wanted).take(self.count);
            let mut records: Vec<_> = latest.map(record).collect();
            if &*run.text(&self.order) != "Descending" {
                records.reverse();
            }
            if output == "dataframe" {
                return Ok(Payload::Table(records.into()));
            }
            // The editor hides the template unless the mode has been switched.
            let template = run.text(&self.template);
            parser::format(if template.is_empty() { STOCK_TEMPLATE } else { &template }, &records, "\n")
        })
    }

    fn reads_memory(&self) -> bool {
        true
    }
}

impl Component for Store {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        let from_assistant = &*run.text(&self.sender) != "User";
        let message = Message { from_assistant, ..Message::new(run.text(&self.message)) };
        run.remember(&message, &run.text(&self.sender_name));
        Box::pin(async { Ok(Payload::Message(message)) })
    }

    fn effect(&self) -> Option<&'static str> {
        Some(STORED)
    }
}
