//! The settings of a messages request, as those of a chat request.

use super::turns;
use crate::CapField;
use crate::json::{Json, Text, object};
use crate::read::{self, Fields, Node, Result};

/// OpenAI refuses a longer `user`, and coding agents send longer ids.
const MAX_USER_BYTES: usize = 64;

pub fn messages_request_to_chat(body: &[u8], upstream_model: &str, cap: CapField) -> Result<Vec<u8>> {
    let cap = match cap {
        CapField::MaxTokens => "max_tokens",
        CapField::MaxCompletionTokens => "max_completion_tokens",
    };
    read::request(body, |request| {
        pass_over_defaults(request)?;
        let messages = turns::translate(request)?;
        let tools = request.items("tools")?.iter().map(tool).collect::<Result<Vec<_>>>()?;
        let choice = request.object("tool_choice", |choice| tool_choice(choice, !tools.is_empty()))?;
        let (tool_choice, parallel) = choice.flatten().unzip();
        let output = |config: &mut _| Ok((Fields::text(config, "effort")?, config.object("format", format)?));
        let (effort, response_format) = request.object("output_config", output)?.unwrap_or_default();
        let effort = effort.or(request.object("thinking", effort_of_thinking)?.flatten());
        let user = request.object("metadata", |metadata| metadata.text("user_id"))?.flatten();
        let stream = request.flag("stream")?;
        let translated = object! {
            "model": upstream_model,
            cap: request.count("max_tokens")?,
            "stream": stream,
            "stream_options": (stream == Some(true)).then(|| object! { "include_usage": true }),
            "messages": messages,
            "tools": Json::unless_empty(tools),
            "tool_choice": tool_choice,
            "parallel_tool_calls": parallel.flatten(),
            "stop": Json::unless_empty(request.items("stop_sequences")?.into_iter().map(Json::from).collect()),
            "temperature": request.take("temperature"),
            "top_p": request.take("top_p"),
            "top_k": request.take("top_k"),
            "reasoning_effort": effort,
            "response_format": response_format.or(request.object("output_format", format)?),
            "user": user.filter(|user| user.escaped().len() <= MAX_USER_BYTES),
            "service_tier": request.take("service_tier").map(service_tier).transpose()?,
        };
        Ok(translated.to_vec())
    })
}

fn pass_over_defaults(request: &mut Fields<'_>) -> Result<()> {
    // The gateway acts on these.
    request.hints(&["model", "priority"]);
    request.hints(&["cache_control"]);
    request.only("speed", &[r#""standard""#])?;
    request.only("mcp_servers", &["[]"])?;
    let edits = request.object("context_management", |context| context.items("edits"))?;
    edits.iter().flatten().try_for_each(|edit| {
        edit.object(|edit| {
            edit.hints(&["keep"]);
            let (kind, tag) = edit.tag("type")?;
            if kind.starts_with("clear_thinking_") { Ok(()) } else { Err(tag.unsupported()) }
        })
    })
}

fn service_tier(tier: Node<'_>) -> Result<Json<'_>> {
    match &*tier.string()? {
        "auto" => Ok(Json::Absent),
        "standard_only" => Ok("default".into()),
        _ => Err(tier.unsupported()),
    }
}

fn effort_of_thinking<'a>(thinking: &mut Fields<'a>) -> Result<Option<Text<'a>>> {
    thinking.hints(&["display"]);
    let (kind, tag) = thinking.tag("type")?;
    match &*kind {
        // A model that cannot reason refuses any `reasoning_effort`, even "none".
        "disabled" | "adaptive" => Ok(None),
        "enabled" => {
            Ok(Some(Text::escape(match thinking.need("budget_tokens")?.parse("a whole number")? {
                0..4096_u64 => "low",
                4096..16384 => "medium",
                _ => "high",
            })))
        }
        _ => Err(tag.unsupported()),
    }
}

fn format<'a>(format: &mut Fields<'a>) -> Result<Json<'a>> {
    format.only("type", &[r#""json_schema""#])?;
    let spec = object! { "name": "answer", "schema": format.need("schema")?, "strict": true };
    Ok(object! { "type": "json_schema", "json_schema": spec })
}

fn tool<'a>(tool: &Node<'a>) -> Result<Json<'a>> {
    tool.object(|tool| {
        tool.hints(&["cache_control", "eager_input_streaming"]);
        tool.only("type", &[r#""custom""#])?;
        tool.only("defer_loading", &["false"])?;
        tool.only("allowed_callers", &[r#"["direct"]"#])?;
        tool.only("input_examples", &["[]"])?;
        let function = object! {
            "name": tool.need("name")?.text()?,
            "description": tool.text("description")?,
            "parameters": tool.need("input_schema")?,
            "strict": tool.flag("strict")?.filter(|strict| *strict),
        };
        Ok(object! { "type": "function", "function": function })
    })
}

/// Gives `tool_choice` and `parallel_tool_calls`, both of which OpenAI refuses without tools.
fn tool_choice<'a>(choice: &mut Fields<'a>, has_tools: bool) -> Result<Option<(Json<'a>, Option<bool>)>> {
    let parallel = (choice.flag("disable_parallel_tool_use")? == Some(true)).then_some(false);
    let (kind, tag) = choice.tag("type")?;
    let translated = match &*kind {
        "auto" | "none" if !has_tools => return Ok(None),
        "any" | "tool" if !has_tools => return Err(tag.refuse("demands a tool, but there are no `tools`")),
        "auto" | "none" => tag.into(),
        "any" => "required".into(),
        "tool" => {
            object! { "type": "function", "function": object! { "name": choice.need("name")?.text()? } }
        }
        _ => return Err(tag.unsupported()),
    };
    Ok(Some((translated, parallel)))
}
