//! Prompt: a template, filled from the node's other fields.

use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind::Structure;
use crate::finding::Shown;
use crate::payload::Payload;
use crate::run::{Input, MAX_TEXT_BYTES, Run, StepError};
use crate::template::{Brackets, Template};

pub(super) const KIND: Kind = Kind {
    name: "Prompt Template",
    aliases: &["Prompt"],
    title: "Prompt",
    outputs: &["prompt"],
    offers: &[],
    read,
};

#[derive(Debug)]
struct Prompt {
    template: Template,
    /// One for each of the template's variables.
    inputs: Vec<Input>,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    // The editor keeps the field of a variable that has left the template, and its edge with it.
    let others = fields.node().fields().map(|(name, _)| name).filter(|&name| name != "template");
    fields.ignore(&others.collect::<Vec<_>>());

    let brackets = if fields.flag("use_double_brackets") { Brackets::Double } else { Brackets::Single };
    let template = Template::parse(fields.text("template"), brackets).unwrap_or_else(|error| {
        fields.report(Structure, "template", error);
        Template::default()
    });
    let mut inputs = Vec::new();
    for name in template.variables() {
        // Langflow fails on a missing variable in single brackets, and leaves it empty in double ones.
        if brackets == Brackets::Single && !fields.has(name) {
            let problem = format_args!(
                "uses the variable {}, which has no field and no edge; give it one, or double the braces",
                Shown(name)
            );
            fields.report(Structure, "template", problem);
        }
        inputs.push(fields.input(name));
    }
    Box::new(Prompt { template, inputs })
}

impl Component for Prompt {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let values: Vec<_> = self.inputs.iter().map(|input| run.text(input)).collect();
            let values: Vec<&str> = values.iter().map(AsRef::as_ref).collect();
            self.template.fill(&values, MAX_TEXT_BYTES).map(Payload::text).ok_or(StepError::TextTooLong)
        })
    }
}
