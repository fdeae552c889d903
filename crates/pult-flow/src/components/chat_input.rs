//! Chat Input: the caller's text.

use std::sync::Arc;

use super::{Component, Kind, Outcome, SESSION_FIELDS};
use crate::document::Field;
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::run::{Message, Run};

pub(super) const KIND: Kind =
    Kind { name: "ChatInput", aliases: &[], title: "Chat Input", output: "message", read };

#[derive(Debug)]
struct ChatInput {
    from_assistant: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(SESSION_FIELDS);
    if fields.node().field("files").is_some_and(Field::names_file) {
        let problem = "names a local file, which a published flow may not read; remove the attachment";
        fields.report(FindingKind::Component, "files", problem);
    }
    Box::new(ChatInput { from_assistant: !matches!(fields.text("sender"), "" | "User") })
}

impl Component for ChatInput {
    fn run<'a>(&'a self, run: &'a Run<'_>) -> Outcome<'a> {
        Box::pin(async {
            Ok(Message { text: Arc::clone(&run.caller_text), from_assistant: self.from_assistant })
        })
    }
}
