//! Language Model: one chat completion, or a model for another node to call.

use super::model_field::{self, ACCESS_FIELDS, opening, turn, user_turn};
use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::gateway::{Chat, Model, ModelSettings};
use crate::payload::{Message, Payload};
use crate::run::{Input, Run, StepError};

pub(super) const KIND: Kind = Kind {
    name: "LanguageModelComponent",
    aliases: &[],
    title: "Language Model",
    outputs: &["text_output", "model_output"],
    offers: &[],
    read,
};

const STOCK_TEMPERATURE: f64 = 0.1;

#[derive(Debug)]
struct LanguageModel {
    settings: ModelSettings,
    system: Input,
    input: Input,
    stream: bool,
    takes_files: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(ACCESS_FIELDS);
    let mut settings = model_field::settings(fields);
    if let Some(name) = Some(fields.text("model_name").trim()).filter(|name| !name.is_empty()) {
        settings.model = Model::Named(name.into());
    }
    settings.temperature = fields.number("temperature").or(Some(STOCK_TEMPERATURE));
    Box::new(LanguageModel {
        settings,
        system: fields.input("system_message"),
        input: fields.input("input_value"),
        stream: fields.flag("stream"),
        takes_files: fields.gets_files("input_value"),
    })
}

impl Component for LanguageModel {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            if output == "model_output" {
                return Ok(Payload::Model(self.settings.clone()));
            }
            let (system, input) = (run.text(&self.system), run.message(&self.input));
            if system.is_empty() && input.text.is_empty() && input.files.is_empty() {
                return Err(StepError::failed("there is no text to send to the model"));
            }
            let mut messages = opening(&system);
            messages.push(if input.from_assistant {
                turn("assistant", &*input.text)
            } else {
                user_turn(&input)?
            });
            let chat = Chat { messages, stream: self.stream, ..Chat::default() };
            Ok(Payload::Message(Message::new(run.ask(&self.settings, &chat, run.on_text).await?.text)))
        })
    }

    fn model(&self) -> Option<&Model> {
        Some(&self.settings.model)
    }

    fn takes_files(&self) -> bool {
        self.takes_files
    }
}
