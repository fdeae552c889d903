//! MCP Tools: the tools of a server that is reached over Streamable HTTP.

mod schema;
mod server;
mod session;

use std::fmt;
use std::sync::Arc;

use serde_json::{Value, json};

use self::server::Server;
use self::session::Session;
use super::{Component, Kind, Outcome, Pending};
use crate::fields::Fields;
use crate::finding::FindingKind;
use crate::payload::{Payload, Record};
use crate::run::{Input, Run, StepError};
use crate::tool::{Action, TOOL_OUTPUT, Tool};

pub(super) const KIND: Kind = Kind {
    name: "MCPTools",
    aliases: &["MCP"],
    title: "MCP Tools",
    outputs: &["response", TOOL_OUTPUT],
    offers: &[],
    read,
};

/// The editor adds every other field, for an argument of the chosen tool.
const OWN_FIELDS: &[&str] = &[
    "code",
    "headers",
    "mcp_server",
    "tool",
    "tool_execution_timeout",
    "tool_placeholder",
    "tools_metadata",
    "use_cache",
    "verify_ssl",
];
const MAX_ARGUMENTS: usize = 200;
const MAX_ARGUMENT_DEPTH: usize = 16;

#[derive(Debug)]
struct Mcp {
    server: Server,
    tool: String,
    arguments: Vec<Input>,
}

fn read(fields: &mut Fields<'_, '_>) -> Box<dyn Component> {
    let (server, tool) = (Server::read(fields), fields.text("tool").to_owned());
    if tool.is_empty() && fields.is_used("response") {
        fields.report(FindingKind::Structure, "tool", "names no tool; choose one, or turn tool mode on");
    }
    fields.ignore(&["tool_placeholder"]);
    let names: Vec<_> =
        fields.node().fields().map(|(name, _)| name).filter(|name| !OWN_FIELDS.contains(name)).collect();
    if names.len() > MAX_ARGUMENTS {
        fields.report(FindingKind::Structure, "tool", format_args!("has over {MAX_ARGUMENTS} arguments"));
    }
    let arguments = names.into_iter().take(MAX_ARGUMENTS).map(|name| fields.data_input(name)).collect();
    Box::new(Mcp { server, tool, arguments })
}

impl Mcp {
    /// The editor spells a nested argument as `outer.inner`, and an edge brings text where a number is due.
    fn arguments(&self, run: Run<'_>, schema: &Value) -> Value {
        let mut arguments = json!({});
        for input in &self.arguments {
            let is_whole = schema["properties"].get(&input.field).is_some();
            let path: Vec<_> =
                input.field.splitn(if is_whole { 1 } else { MAX_ARGUMENT_DEPTH }, '.').collect();
            let Some(wanted) =
                path.iter().try_fold(schema, |outer, name| present(outer)["properties"].get(name))
            else {
                continue;
            };
            let value = match run.get(input) {
                Payload::Data(data) => Value::clone(&data),
                other => (*other.to_text()).into(),
            };
            let value = match value.as_str() {
                Some("") => continue,
                None if value.is_null() => continue,
                Some(text) if present(wanted)["type"] != "string" => {
                    serde_json::from_str(text).unwrap_or(value)
                }
                _ => value,
            };
            let place = path.iter().try_fold(&mut arguments, |outer, &name| {
                Some(outer.as_object_mut()?.entry(name).or_insert_with(|| json!({})))
            });
            if let Some(place) = place {
                *place = value;
            }
        }
        arguments
    }
}

/// The schema of an optional value, for when it is given.
fn present(schema: &Value) -> &Value {
    schema["anyOf"].get(0).unwrap_or(schema)
}

impl Component for Mcp {
    fn run<'a>(&'a self, run: Run<'a>, _output: &'a str) -> Outcome<'a> {
        Box::pin(async move {
            let session = self.server.connect(run).await?;
            let tools = session.tools().await?;
            let tool = tools.iter().find(|tool| tool["name"] == self.tool);
            let tool = tool
                .ok_or_else(|| StepError::Failed(format!("the MCP server has no tool {:.100}", self.tool)))?;
            run.count_call()?;
            let content =
                call(&session, &self.tool, &self.arguments(run, &schema::parameters(&tool["inputSchema"])))
                    .await?;
            Ok(Payload::Table(content.into_iter().map(row).collect()))
        })
    }

    /// The tools share one session, which ends with the run.
    fn list_tools<'a>(&'a self, run: Run<'a>) -> Pending<'a, Vec<Tool>> {
        Box::pin(async move {
            let session = Arc::new(self.server.connect(run).await?);
            let offered = |tool: &Value| {
                let name = tool["name"].as_str()?.to_owned();
                Some(Tool {
                    action: Arc::new(Remote { session: session.clone(), tool: name.clone() }),
                    name,
                    description: tool["description"].as_str().unwrap_or_default().to_owned(),
                    parameters: schema::parameters(&tool["inputSchema"]),
                })
            };
            Ok(session.tools().await?.iter().filter_map(offered).collect())
        })
    }
}

struct Remote {
    session: Arc<Session>,
    tool: String,
}

impl fmt::Debug for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.tool)
    }
}

impl Action for Remote {
    fn call<'a>(&'a self, _run: Run<'a>, arguments: &'a Record) -> Pending<'a, String> {
        Box::pin(async move {
            // The schema that the model saw allows null for every optional argument, and the server's may not.
            let given = arguments.iter().filter(|(_, value)| !value.is_null());
            let given = Value::Object(given.map(|(name, value)| (name.clone(), value.clone())).collect());
            Ok(text(&call(&self.session, &self.tool, &given).await?, "\n"))
        })
    }
}

async fn call(session: &Session, tool: &str, arguments: &Value) -> Result<Vec<Value>, StepError> {
    let result = session.call(tool, arguments).await?;
    let mut content = result["content"].as_array().cloned().unwrap_or_default();
    if result["isError"] == true {
        return Err(StepError::Failed(format!(
            "MCP tool '{tool:.100}' failed: {:.2000}",
            text(&content, " ")
        )));
    }
    if let Some(structured) =
        result.get("structuredContent").filter(|value| content.is_empty() && !value.is_null())
    {
        content.push(json!({"type": "text", "text": structured.to_string()}));
    }
    Ok(content)
}

fn text(content: &[Value], separator: &str) -> String {
    let block = |block: &Value| match (block["type"].as_str(), block["text"].as_str()) {
        (Some("text"), Some(text)) => text.to_owned(),
        (Some(kind @ ("image" | "audio")), _) => format!("[{kind} left out]"),
        _ => crate::python::json(block),
    };
    content.iter().map(block).collect::<Vec<_>>().join(separator)
}

/// Text that is a JSON object becomes the row itself.
fn row(block: Value) -> Record {
    let parsed = block["text"].as_str().and_then(|text| serde_json::from_str(text).ok());
    let row = match parsed {
        Some(object @ Value::Object(_)) => object,
        Some(other) => json!({"text": block["text"], "parsed_value": other, "type": "text"}),
        None => block,
    };
    if let Value::Object(row) = row { row } else { Record::new() }
}

#[cfg(test)]
mod tests;
