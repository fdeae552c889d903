//! Chat Input: the caller's text and files.

use std::sync::Arc;

use super::{Component, Kind, Outcome, SESSION_FIELDS};
use crate::document::Field;
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::{Message, Payload};
use crate::run::{Input, Run};

pub(super) const KIND: Kind =
    Kind { name: "ChatInput", aliases: &[], title: "Chat Input", outputs: &["message"], offers: &[], read };

#[derive(Debug)]
struct ChatInput {
    from_assistant: bool,
    /// `None` if its message is not kept.
    sender_name: Option<Input>,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(SESSION_FIELDS);
    if fields.node().field("files").is_some_and(Field::names_file) {
        let problem = "names a local file, which a published flow may not read; remove the attachment";
        fields.report(FindingKind::Component, "files", problem);
    }
    Box::new(ChatInput {
        from_assistant: !matches!(fields.text("sender"), "" | "User"),
        sender_name: read_sender_name(fields),
    })
}

pub(super) fn read_sender_name(fields: &mut Fields<'_, '_>) -> Option<Input> {
    fields.flag_or("should_store_message", true).then(|| fields.input("sender_name"))
}

impl Component for ChatInput {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let (text, files) = (Arc::clone(&run.call.text), run.call.files.clone());
            let message = Message { text, files, from_assistant: self.from_assistant };
            if let Some(name) = &self.sender_name {
                run.remember(&message, &run.text(name));
            }
            Ok(Payload::Message(message))
        })
    }
}
