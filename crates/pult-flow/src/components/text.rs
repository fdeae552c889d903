//! Text Input and Text Output: a text, passed on.

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::payload::Payload;
use crate::run::{Input, Run};

pub(super) const INPUT: Kind = Kind {
    name: "TextInput",
    aliases: &[],
    title: "Text Input",
    outputs: &["text"],
    offers: &[],
    read: |fields| read(fields, false),
};

/// It answers only in a flow that has no Chat Output.
pub(super) const OUTPUT: Kind = Kind {
    name: "TextOutput",
    title: "Text Output",
    read: |fields| read(fields, !fields.flow_has("ChatOutput")),
    ..INPUT
};

#[derive(Debug)]
struct Text {
    input: Input,
    is_answer: bool,
}

fn read(fields: &mut Fields<'_, '_>, is_answer: bool) -> Box<dyn Component> {
    Box::new(Text { input: fields.input("input_value"), is_answer })
}

impl Component for Text {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move { Ok(Payload::text(run.text(&self.input))) })
    }

    fn answer(&self) -> Option<&Input> {
        self.is_answer.then_some(&self.input)
    }
}
