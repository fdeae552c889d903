//! Chat Output: the answer.

use std::sync::Arc;

use super::{Component, Kind, Outcome, SESSION_FIELDS};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::run::{Input, Message, Run};

pub(super) const KIND: Kind =
    Kind { name: "ChatOutput", aliases: &[], title: "Chat Output", output: "message", read };

#[derive(Debug)]
struct ChatOutput {
    input: Input,
    from_assistant: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(SESSION_FIELDS);
    fields.ignore(&["data_template"]);
    let input = fields.input("input_value");
    if matches!(&input, Input::Stored(message) if message.text.is_empty()) {
        let problem = "has no edge and no text, so the answer would be empty; connect it";
        fields.report(FindingKind::Structure, "input_value", problem);
    }
    Box::new(ChatOutput { input, from_assistant: fields.text("sender") != "User" })
}

impl Component for ChatOutput {
    fn run<'a>(&'a self, run: &'a Run<'_>) -> Outcome<'a> {
        let text = Arc::clone(&run.get(&self.input).text);
        Box::pin(async { Ok(Message { text, from_assistant: self.from_assistant }) })
    }

    fn is_answer(&self) -> bool {
        true
    }
}
