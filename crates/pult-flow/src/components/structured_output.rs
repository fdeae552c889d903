//! Structured Output: records that a model draws from a text.

use serde_json::json;

use super::model_field::{ModelField, opening, turn};
use super::schema::{self, Schema};
use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::finding::FindingKind::Structure;
use crate::gateway::{Chat, Model};
use crate::payload::Payload;
use crate::run::{Input, Run, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "StructuredOutput",
    aliases: &[],
    title: "Structured Output",
    outputs: &["structured_output", "dataframe_output", TOOL_OUTPUT],
    offers: &[
        offer("build_structured_output", "structured_output"),
        offer("build_structured_dataframe", "dataframe_output"),
    ],
    read,
};

const fn offer(name: &'static str, output: &'static str) -> Offer {
    let arguments = &[("input_value", r#"{"type": "string"}"#)];
    Offer { name, output, description: "Draws records from a text.", arguments }
}

#[derive(Debug)]
struct StructuredOutput {
    model: ModelField,
    system: Input,
    input: Input,
    name: Input,
    schema: Schema,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    if fields.value("output_schema").is_none() {
        fields.report(Structure, "output_schema", "is empty; add a row for each value to extract");
    }
    Box::new(StructuredOutput {
        model: ModelField::read(fields),
        system: fields.input("system_prompt"),
        input: fields.input("input_value"),
        name: fields.input("schema_name"),
        schema: Schema::read(fields),
    })
}

impl Component for StructuredOutput {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let (name, input) = (run.text(&self.name), run.text(&self.input));
            if input.is_empty() {
                return Err(StepError::failed("there is no text to send to the model"));
            }
            let name = if name.is_empty() { schema::NAME } else { &name };
            let description = format!("A list of {name}.");
            let parameters = self.schema.list(name, &description, &description);
            let function = json!({"name": name, "description": description, "parameters": parameters});
            let chat = Chat {
                messages: [opening(&run.text(&self.system)), vec![turn("user", &*input)]].concat(),
                tools: vec![json!({"type": "function", "function": function})],
                tool_choice: Some(json!({"type": "function", "function": {"name": name}})),
                ..Chat::default()
            };
            let reply = run.ask(&self.model.get(run)?, &chat, None).await?;
            // A model that cannot call tools may still write the JSON.
            let text = reply.calls.first().map_or(&reply.text, |call| &call.arguments);
            let records = self.schema.records(text).map_err(StepError::failed)?;
            Ok(match output {
                "dataframe_output" => Payload::Table(records.into()),
                _ => Payload::data(schema::as_data(records)),
            })
        })
    }

    fn model(&self) -> Option<&Model> {
        self.model.own()
    }
}
