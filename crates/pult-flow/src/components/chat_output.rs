//! Chat Output: the answer.

use super::chat_input::read_sender_name;
use super::{Component, Kind, Outcome, SESSION_FIELDS};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::{Message, Payload};
use crate::run::{Input, Run};

pub(super) const KIND: Kind =
    Kind { name: "ChatOutput", aliases: &[], title: "Chat Output", outputs: &["message"], offers: &[], read };

#[derive(Debug)]
struct ChatOutput {
    input: Input,
    from_assistant: bool,
    /// `None` if its message is not kept.
    sender_name: Option<Input>,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(SESSION_FIELDS);
    fields.ignore(&["data_template"]);
    let input = fields.input("input_value");
    if input.is_blank() {
        let problem = "has no edge and no text, so the answer would be empty; connect it";
        fields.report(FindingKind::Structure, "input_value", problem);
    }
    Box::new(ChatOutput {
        input,
        from_assistant: fields.text("sender") != "User",
        sender_name: read_sender_name(fields),
    })
}

impl Component for ChatOutput {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        let text = run.get(&self.input).to_markdown();
        let message = Message { from_assistant: self.from_assistant, ..Message::new(text) };
        if let Some(name) = &self.sender_name {
            run.remember(&message, &run.text(name));
        }
        Box::pin(async { Ok(Payload::Message(message)) })
    }

    fn answer(&self) -> Option<&Input> {
        Some(&self.input)
    }
}
