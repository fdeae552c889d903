//! Language Model: one chat completion.
//!
//! The node's provider, key and base URL are not read: every call goes to the gateway.

use serde_json::Value;

use super::{Component, Kind, Outcome};
use crate::document::filled_text;
use crate::fields::Fields;
use crate::gateway::{Chat, Model, Turn};
use crate::payload::Payload;
use crate::run::{Input, Run, StepError};

pub(super) const KIND: Kind = Kind {
    name: "LanguageModelComponent",
    aliases: &[],
    title: "Language Model",
    outputs: &["text_output"],
    offers: &[],
    read,
};

const STOCK_TEMPERATURE: f64 = 0.1;

#[derive(Debug)]
struct LanguageModel {
    model: Model,
    system: Input,
    input: Input,
    temperature: f64,
    max_tokens: Option<u32>,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    let selected = fields.parsed("model", "a choice of model, such as [{\"name\": \"chat\"}]", selection);
    let name = [fields.text("model_name").trim(), selected.unwrap_or_default()];
    Box::new(LanguageModel {
        model: name
            .into_iter()
            .find(|name| !name.is_empty())
            .map_or(Model::Default, |name| Model::Named(name.into())),
        system: fields.input("system_message"),
        input: fields.input("input_value"),
        temperature: fields.number("temperature").unwrap_or(STOCK_TEMPERATURE),
        max_tokens: fields.number("max_tokens").map(|count| count as u32).filter(|&count| count > 0),
    })
}

fn selection(value: &Value) -> Option<&str> {
    filled_text(value).or_else(|| value[0]["name"].as_str().map(str::trim))
}

impl Component for LanguageModel {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let (system, input) = (&*run.text(&self.system), run.message(&self.input));
            if system.is_empty() && input.text.is_empty() {
                return Err(StepError::failed("there is no text to send to the model"));
            }
            let mut messages = Vec::from_iter((!system.is_empty()).then_some(Turn::System(system)));
            messages.push(if input.from_assistant {
                Turn::Assistant(&input.text)
            } else {
                Turn::User(&input.text)
            });
            let chat =
                Chat { messages, temperature: self.temperature, max_completion_tokens: self.max_tokens };
            Ok(Payload::text(run.services.gateway.complete(&self.model, &chat).await?))
        })
    }

    fn model(&self) -> Option<&Model> {
        Some(&self.model)
    }
}
