//! An Agent's tools, and a model's calls of them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::components::calculator::{self, Calculator};
use crate::components::current_date::{self, CurrentDate};
use crate::fields::Fields;
use crate::gateway::{Reply, ToolCall};
use crate::payload::{Payload, Record};
use crate::python;
use crate::run::{Input, Run, Source, StepError};
use crate::tool::Tool;

const MAX_CALLS_AT_ONCE: usize = 4;
/// What providers allow.
const MAX_NAME_CHARS: usize = 64;

#[derive(Debug)]
pub(super) struct Toolbox {
    edges: Vec<Input>,
    built_in: Vec<Tool>,
}

impl Toolbox {
    pub fn read(fields: &mut Fields<'_, '_>) -> Self {
        let stored =
            |field: &str, text| Input { field: field.into(), source: Source::Stored(Payload::text(text)) };
        let mut built_in = Vec::new();
        if fields.flag_or("add_current_date_tool", true) {
            let clock = CurrentDate { timezone: stored("timezone", "UTC") };
            built_in.push(current_date::OFFER.tool(Arc::new(clock), &Value::Null));
        }
        if fields.flag_or("add_calculator_tool", true) {
            let calculator = Calculator { expression: stored("expression", "") };
            built_in.push(calculator::OFFER.tool(Arc::new(calculator), &Value::Null));
        }
        Self { edges: fields.edges("tools"), built_in }
    }

    /// Each has a name of its own.
    pub fn tools(&self, run: Run<'_>) -> Result<Vec<Tool>, StepError> {
        let mut tools = Vec::new();
        for edge in &self.edges {
            match run.get(edge) {
                Payload::Tools(more) => tools.extend(more),
                Payload::LeftOut => {}
                _ => return Err(StepError::failed("an edge into its field tools carries no tools")),
            }
        }
        let (mut taken, mut repeats) = (HashSet::new(), HashMap::new());
        for tool in &mut tools {
            let stem: String = tool.name.chars().take(MAX_NAME_CHARS - 8).collect();
            while !taken.insert(tool.name.clone()) {
                let count = repeats.entry(stem.clone()).or_insert(1);
                *count += 1;
                tool.name = format!("{stem}_{count}");
            }
        }
        tools.extend(self.built_in.iter().filter(|tool| !taken.contains(&tool.name)).cloned());
        Ok(tools)
    }
}

/// The model's own turn, and then one with the result of each call.
pub(super) async fn answer_calls(
    run: Run<'_>,
    tools: &[Tool],
    mut reply: Reply,
) -> Result<Vec<Value>, StepError> {
    for call in reply.calls.iter_mut().filter(|call| call.id.is_empty()) {
        call.id = pult_api::secret::random_id("call_");
    }
    let echo = |call: &ToolCall| {
        // Providers refuse a history that holds malformed arguments.
        let function =
            json!({"name": call.name, "arguments": python::json(&arguments(call).unwrap_or_default())});
        json!({"type": "function", "id": call.id, "function": function})
    };
    let calls: Vec<_> = reply.calls.iter().map(echo).collect();
    let content = Some(&reply.text).filter(|text| !text.is_empty());
    let mut turns = vec![json!({"role": "assistant", "content": content, "tool_calls": calls})];
    run.count_bytes(reply.text.len() + reply.calls.iter().map(|call| call.arguments.len()).sum::<usize>())?;
    for calls in reply.calls.chunks(MAX_CALLS_AT_ONCE) {
        turns.extend(try_join_all(calls.iter().map(|call| answer_call(run, tools, call))).await?);
    }
    Ok(turns)
}

fn arguments(call: &ToolCall) -> Option<Record> {
    if call.arguments.trim().is_empty() {
        Some(Record::new())
    } else {
        serde_json::from_str(&call.arguments).ok()
    }
}

/// Only the limits of the whole run end it. The model is told of any other failure, and may do better.
async fn answer_call(run: Run<'_>, tools: &[Tool], call: &ToolCall) -> Result<Value, StepError> {
    run.count_call()?;
    let outcome = match (tools.iter().find(|tool| tool.name == call.name), arguments(call)) {
        (Some(tool), Some(arguments)) => tool.action.call(run.within_tool()?, &arguments).await,
        (None, _) => Err(StepError::failed("there is no tool of that name")),
        (_, None) => Err(StepError::failed("the arguments are not a JSON object")),
    };
    let content = match outcome.and_then(|text| run.count_bytes(text.len()).map(|()| text)) {
        Ok(text) => text,
        Err(error @ (StepError::RunTooLarge | StepError::TooManyCalls | StepError::TooDeep)) => {
            return Err(error);
        }
        Err(error) => {
            let text = run.services.without_secrets(format!("Error: {error}"));
            run.count_bytes(text.len())?;
            text
        }
    };
    Ok(json!({"role": "tool", "tool_call_id": call.id, "content": content}))
}
