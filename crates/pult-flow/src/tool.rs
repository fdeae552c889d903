//! What a node offers to an Agent.

use std::fmt::Debug;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::components::{Component, Pending};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::Record;
use crate::run::Run;

/// The output of any node in tool mode.
pub(crate) const TOOL_OUTPUT: &str = "component_as_tool";

#[derive(Clone, Debug)]
pub(crate) struct Tool {
    pub name: String,
    pub description: String,
    /// A JSON schema of its arguments.
    pub parameters: Value,
    pub action: Arc<dyn Action>,
}

pub(crate) trait Action: Debug + Send + Sync {
    /// The model reads the text, or the error, and goes on.
    fn call<'a>(&'a self, run: Run<'a>, arguments: &'a Record) -> Pending<'a, String>;
}

impl Tool {
    pub fn declaration(&self) -> Value {
        let function =
            json!({"name": self.name, "description": self.description, "parameters": self.parameters});
        json!({"type": "function", "function": function})
    }
}

/// A tool that runs one output of a component, with the model's arguments in place of some fields.
#[derive(Debug)]
pub(crate) struct Offer {
    /// Its tag in `tools_metadata`: the name of the output's method in lfx.
    pub name: &'static str,
    pub output: &'static str,
    /// For a node without `tools_metadata`.
    pub description: &'static str,
    /// The fields that the model may set, each with its JSON schema for such a node.
    pub arguments: &'static [(&'static str, &'static str)],
}

impl Offer {
    /// `described` holds the schemas that the flow gives for the arguments.
    pub fn tool(&'static self, component: Arc<dyn Component>, described: &Value) -> Tool {
        let (mut properties, mut required) = (Record::new(), Vec::new());
        for &(name, stock) in self.arguments {
            let schema = described[name].as_object().cloned().or_else(|| serde_json::from_str(stock).ok());
            let mut schema = schema.unwrap_or_default();
            schema.shift_remove("title");
            required.extend((!schema.contains_key("default")).then_some(name));
            properties.insert(name.to_owned(), schema.into());
        }
        let mut parameters = json!({"properties": properties, "type": "object"});
        if !required.is_empty() {
            parameters["required"] = required.into();
        }
        let action = Arc::new(RunOutput { component, offer: self });
        Tool { name: self.name.into(), description: self.description.into(), parameters, action }
    }
}

#[derive(Debug)]
struct RunOutput {
    component: Arc<dyn Component>,
    offer: &'static Offer,
}

impl Action for RunOutput {
    fn call<'a>(&'a self, run: Run<'a>, arguments: &'a Record) -> Pending<'a, String> {
        Box::pin(async move {
            let offered = |&(name, _): &(&str, &str)| Some((name.to_owned(), arguments.get(name)?.clone()));
            let arguments = self.offer.arguments.iter().filter_map(offered).collect();
            Ok(self.component.run(run.with_arguments(&arguments), self.offer.output).await?.to_tool_result())
        })
    }
}

/// A node in tool mode: its fixed tools, and the author's choices from `tools_metadata`.
#[derive(Debug)]
pub(crate) struct Toolset {
    fixed: Vec<Tool>,
    /// Empty if the author made none.
    choices: Vec<Value>,
}

impl Toolset {
    pub fn read(
        fields: &mut Fields<'_, '_>,
        offers: &'static [Offer],
        component: &Arc<dyn Component>,
    ) -> Self {
        let choices = fields.parsed("tools_metadata", "a list of tools", Value::as_array);
        let mut toolset = Self { fixed: Vec::new(), choices: choices.cloned().unwrap_or_default() };
        let needs_approval = |choice: &Value| choice["approval_actions"].get(0).is_some();
        if toolset.choices.iter().any(|choice| choice["status"] != false && needs_approval(choice)) {
            let problem = "asks a person to approve a tool call, which an agent cannot; turn approval off";
            fields.report(FindingKind::Component, "tools_metadata", problem);
        }
        let tool = |offer: &'static Offer| {
            let described = toolset.choice(offer.name).map_or(&Value::Null, |choice| &choice["args"]);
            offer.tool(Arc::clone(component), described)
        };
        toolset.fixed = offers.iter().map(tool).collect();
        toolset
    }

    fn choice(&self, tag: &str) -> Option<&Value> {
        self.choices.iter().find(|choice| choice["tags"][0] == tag)
    }

    /// Those of the fixed and the `listed` tools that the author enabled, as the author named them.
    pub fn tools(&self, listed: Vec<Tool>) -> Vec<Tool> {
        let chosen = |mut tool: Tool| {
            if !self.choices.is_empty() {
                let choice = self.choice(&tool.name).filter(|choice| choice["status"] != false)?;
                tool.name = choice["name"].as_str().map_or(tool.name, Into::into);
                tool.description = choice["description"].as_str().map_or(tool.description, Into::into);
            }
            Some(tool)
        };
        self.fixed.iter().cloned().chain(listed).filter_map(chosen).collect()
    }
}
