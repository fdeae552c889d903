//! The model of a node that calls one.
//!
//! The node's provider, key and base URL are not read: every call goes to the gateway.

use serde_json::{Value, json};

use crate::attachment;
use crate::document::filled_text;
use crate::fields::Fields;
use crate::gateway::{Model, ModelSettings};
use crate::payload::{Message, Payload};
use crate::run::{Input, Run, StepError};

/// Fields that give way to the gateway, also where an edge fills them.
pub(super) const ACCESS_FIELDS: &[&str] = &["api_key", "provider", "ollama_base_url", "project_id"];

#[derive(Debug)]
pub(super) enum ModelField {
    Own(ModelSettings),
    /// From a Language Model's `model_output`.
    Linked(Input),
}

impl ModelField {
    pub fn read(fields: &mut Fields<'_, '_>) -> Self {
        fields.ignore(ACCESS_FIELDS);
        fields.edge("model").map_or_else(|| Self::Own(settings(fields)), Self::Linked)
    }

    pub const fn own(&self) -> Option<&Model> {
        match self {
            Self::Own(settings) => Some(&settings.model),
            Self::Linked(_) => None,
        }
    }

    pub fn get(&self, run: Run<'_>) -> Result<ModelSettings, StepError> {
        match self {
            Self::Own(settings) => Ok(settings.clone()),
            Self::Linked(input) => match run.get(input) {
                Payload::Model(settings) => Ok(settings),
                _ => Err(StepError::failed("the edge into its field model carries no model")),
            },
        }
    }
}

pub(super) fn settings(fields: &mut Fields<'_, '_>) -> ModelSettings {
    let selected = fields.parsed("model", "a choice of model, such as [{\"name\": \"chat\"}]", selection);
    ModelSettings {
        model: selected
            .filter(|name| !name.is_empty())
            .map_or(Model::Default, |name| Model::Named(name.into())),
        temperature: None,
        max_tokens: fields.number("max_tokens").map(|count| count as u32).filter(|&count| count > 0),
    }
}

fn selection(value: &Value) -> Option<&str> {
    filled_text(value).or_else(|| value[0]["name"].as_str().map(str::trim))
}

pub(super) fn turn(role: &str, content: impl Into<Value>) -> Value {
    json!({"role": role, "content": content.into()})
}

/// The turns that a chat starts with.
pub(super) fn opening(system: &str) -> Vec<Value> {
    Vec::from_iter((!system.is_empty()).then(|| turn("system", system)))
}

pub(super) fn user_turn(message: &Message) -> Result<Value, StepError> {
    if message.files.is_empty() {
        return Ok(turn("user", &*message.text));
    }
    attachment::documents(&message.files)?;
    let text = json!({"type": "text", "text": &*message.text});
    let parts = [Ok(text)].into_iter().chain(message.files.iter().map(|file| file.content_part()));
    Ok(turn("user", parts.collect::<Result<Vec<_>, _>>()?))
}
