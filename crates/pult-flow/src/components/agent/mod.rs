//! Agent: a model that calls tools until it has an answer.

mod toolbox;

use std::sync::Arc;

use serde_json::{Value, json};

use self::toolbox::Toolbox;
use super::model_field::{ModelField, opening, turn, user_turn};
use super::schema::{self, Schema};
use super::{Component, Kind, Outcome};
use crate::fields::Fields;
use crate::gateway::{Chat, Model, ModelSettings};
use crate::payload::{Message, Payload};
use crate::python;
use crate::run::{Input, Run, StepError};
use crate::tool::{Offer, TOOL_OUTPUT};

pub(super) const KIND: Kind = Kind {
    name: "Agent",
    aliases: &[],
    title: "Agent",
    outputs: &["response", "structured_response", TOOL_OUTPUT],
    offers: &[
        offer("Call_Agent_message_response", "response"),
        offer("Call_Agent_json_response", "structured_response"),
    ],
    read,
};

const fn offer(name: &'static str, output: &'static str) -> Offer {
    let arguments = &[("input_value", r#"{"type": "string"}"#)];
    Offer { name, output, description: "Gives a task to another agent.", arguments }
}

#[derive(Debug)]
struct Agent {
    model: ModelField,
    system: Input,
    input: Input,
    toolbox: Toolbox,
    max_iterations: usize,
    history_length: usize,
    schema: Schema,
    format_instructions: Input,
    takes_files: bool,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    fields.ignore(&["context_id"]);
    Box::new(Agent {
        model: ModelField::read(fields),
        system: fields.input("system_prompt"),
        input: fields.input("input_value"),
        toolbox: Toolbox::read(fields),
        max_iterations: fields.count("max_iterations", 15).max(1),
        history_length: fields.count("n_messages", 100),
        schema: Schema::read(fields),
        format_instructions: fields.input("format_instructions"),
        takes_files: fields.gets_files("input_value"),
    })
}

impl Component for Agent {
    fn run<'a>(&'a self, run: Run<'a>, output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let settings = self.model.get(run)?;
            let system = run
                .text(&self.system)
                .replace("{current_date}", &jiff::Timestamp::now().strftime("%F").to_string())
                .replace("{model_name}", run.services.gateway.name_of(&settings.model).unwrap_or_default())
                .replace("{optional_user_context}", "");
            if output == "structured_response" {
                return self.extract(run, &settings, system).await.map(Payload::data);
            }
            let text = self.converse(run, &settings, &system, true).await?;
            Ok(Payload::Message(Message { from_assistant: true, ..Message::new(text) }))
        })
    }

    fn model(&self) -> Option<&Model> {
        self.model.own()
    }

    fn takes_files(&self) -> bool {
        self.takes_files
    }

    fn reads_memory(&self) -> bool {
        self.history_length > 0
    }
}

impl Agent {
    async fn converse(
        &self,
        run: Run<'_>,
        settings: &ModelSettings,
        system: &str,
        is_verbatim: bool,
    ) -> Result<Arc<str>, StepError> {
        let tools = self.toolbox.tools(run)?;
        let mut chat = Chat {
            messages: self.first_turns(run, system).await?,
            tools: tools.iter().map(|tool| tool.declaration()).collect(),
            stream: true,
            ..Chat::default()
        };
        let mut on_text = run.on_text.filter(|_| is_verbatim);
        for _ in 0..self.max_iterations {
            let reply = run.ask(settings, &chat, on_text).await?;
            if reply.calls.is_empty() || tools.is_empty() {
                return Ok(reply.text.into());
            }
            // Text before a tool call is not the answer, which will come whole and replace it.
            on_text = on_text.filter(|_| reply.text.is_empty());
            chat.messages.extend(toolbox::answer_calls(run, &tools, reply).await?);
        }
        Ok(format!("Model call limits exceeded: run limit ({0}/{0})", self.max_iterations).into())
    }

    async fn first_turns(&self, run: Run<'_>, system: &str) -> Result<Vec<Value>, StepError> {
        let mut turns = opening(system);
        if self.history_length > 0 {
            let history = run.history().await?;
            let latest = &history[history.len().saturating_sub(self.history_length)..];
            for entry in latest.iter().filter(|entry| !entry.text.trim().is_empty()) {
                turns.push(turn(if entry.from_assistant { "assistant" } else { "user" }, &*entry.text));
            }
        }
        let input = run.message(&self.input);
        let is_blank = input.text.trim().is_empty() && input.files.is_empty();
        turns.push(if is_blank { turn("user", "Continue the conversation.") } else { user_turn(&input)? });
        Ok(turns)
    }

    /// The words to the model are Langflow's, so that it answers as it does there.
    async fn extract(
        &self,
        run: Run<'_>,
        settings: &ModelSettings,
        system: String,
    ) -> Result<Value, StepError> {
        let input = run.message(&self.input);
        if self.schema.is_empty() {
            return Ok(json!({"content": &*input.text}));
        }
        let mut list = self.schema.list(
            schema::NAME,
            "A list of extracted records.",
            "Every record that matches the schema.",
        );
        let text = if self.toolbox.tools(run)?.is_empty() {
            schema::close(&mut list);
            let format = json!({"schema": list, "name": schema::NAME, "strict": true});
            let chat = Chat {
                messages: [opening(&system), vec![user_turn(&input)?]].concat(),
                response_format: Some(json!({"type": "json_schema", "json_schema": format})),
                stream: true,
                ..Chat::default()
            };
            run.ask(settings, &chat, None).await?.text.into()
        } else {
            let instructions = run.text(&self.format_instructions);
            let parts = [
                system,
                if instructions.is_empty() {
                    String::new()
                } else {
                    format!("Format instructions: {instructions}")
                },
                format!(
                    "You must respond ONLY with a JSON object matching this schema. Do not include explanations, \
                     markdown, or any text outside the JSON.\nSchema:\n{}",
                    python::ascii(&format!("{list:#}"))
                ),
            ];
            let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
            self.converse(run, settings, &parts.join("\n\n"), false).await?
        };
        let unfit = |cause: schema::Unfit| json!({"content": &*text, "error": cause.to_string()});
        Ok(self.schema.records(&text).map_or_else(unfit, schema::as_data))
    }
}

#[cfg(test)]
mod tests;
