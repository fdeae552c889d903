//! The settings of a chat request, as those of a messages request.

use super::turns::Conversation;
use crate::json::{Json, object};
use crate::read::{self, Fields, Node, Result};

pub fn chat_request_to_messages(
    body: &[u8],
    upstream_model: &str,
    default_max_tokens: u64,
) -> Result<Vec<u8>> {
    read::request(body, |request| {
        pass_over_defaults(request)?;
        let (system, messages) = Conversation::translate(&request.need("messages")?)?;
        let tools = request.items("tools")?.iter().map(tool).collect::<Result<Vec<_>>>()?;
        let tool_choice = tool_choice(request, !tools.is_empty())?;
        let Reasoning { thinking, budget, effort } = reasoning(request)?;
        let format = request.object("response_format", format)?.flatten();
        let has_output_config = effort.is_some() || format.is_some();
        let cap = request.count("max_completion_tokens")?.or(request.count("max_tokens")?);
        let user = request.text("safety_identifier")?.or(request.text("user")?);
        let translated = object! {
            "model": upstream_model,
            "max_tokens": cap.unwrap_or(default_max_tokens.saturating_add(budget)),
            "stream": request.flag("stream")?,
            "system": system,
            "messages": messages,
            "tools": Json::unless_empty(tools),
            "tool_choice": tool_choice,
            "stop_sequences": request.take("stop").map(stop_sequences).transpose()?,
            "temperature": request.take("temperature").map(temperature).transpose()?,
            // Several Claude models refuse any `top_p` beside a temperature, and 1 changes nothing.
            "top_p": request.take("top_p").filter(|it| it.parse::<f64>("a number") != Ok(1.0)),
            "top_k": request.take("top_k"),
            "thinking": thinking,
            "output_config": has_output_config.then(|| object! { "effort": effort, "format": format }),
            "metadata": user.map(|user| object! { "user_id": user }),
            "service_tier": request.take("service_tier").map(service_tier).transpose()?,
            "cache_control": request.take("cache_control"),
        };
        Ok(translated.to_vec())
    })
}

fn pass_over_defaults(request: &mut Fields<'_>) -> Result<()> {
    // The gateway acts on these.
    request.hints(&["model", "priority", "stream_options"]);
    request.hints(&["metadata", "prediction"]);
    request.hints(&["prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"]);
    [
        ("n", "1"),
        ("logprobs", "false"),
        ("top_logprobs", "0"),
        ("frequency_penalty", "0"),
        ("presence_penalty", "0"),
        ("logit_bias", "{}"),
        ("store", "false"),
        ("modalities", r#"["text"]"#),
        ("verbosity", r#""medium""#),
        ("functions", "[]"),
    ]
    .into_iter()
    .try_for_each(|(name, default)| request.only(name, &[default]))
}

fn temperature(node: Node<'_>) -> Result<Node<'_>> {
    if node.parse::<f64>("a number")? > 1.0 {
        return Err(node.refuse("must be at most 1 for this model's provider"));
    }
    Ok(node)
}

fn stop_sequences(stop: Node<'_>) -> Result<Json<'_>> {
    let texts = match stop.text() {
        Ok(text) => vec![text],
        Err(_) => stop.items()?.iter().map(Node::text).collect::<Result<_>>()?,
    };
    Ok(Json::unless_empty(texts.into_iter().filter(|text| !text.is_empty()).map(Json::from).collect()))
}

fn service_tier(tier: Node<'_>) -> Result<Json<'_>> {
    match &*tier.string()? {
        "auto" => Ok(Json::Absent),
        "default" => Ok("standard_only".into()),
        _ => Err(tier.unsupported()),
    }
}

#[derive(Default)]
struct Reasoning<'a> {
    thinking: Option<Json<'a>>,
    /// It counts towards `max_tokens`, which must be larger.
    budget: u64,
    effort: Option<Node<'a>>,
}

fn reasoning<'a>(request: &mut Fields<'a>) -> Result<Reasoning<'a>> {
    #[derive(serde::Deserialize)]
    struct Thinking {
        budget_tokens: Option<u64>,
    }

    let mut reasoning = Reasoning::default();
    if let Some(effort) = request.take("reasoning_effort") {
        match &*effort.string()? {
            "none" => reasoning.thinking = Some(object! { "type": "disabled" }),
            "low" | "medium" | "high" | "xhigh" | "max" => reasoning.effort = Some(effort),
            _ => return Err(effort.unsupported()),
        }
    }
    if let Some(thinking) = request.take("thinking") {
        if reasoning.thinking.is_some() {
            return Err(thinking.refuse("cannot be sent with a `reasoning_effort` of \"none\""));
        }
        let parsed: Thinking = thinking.parse("an object, with a whole number for any `budget_tokens`")?;
        reasoning.budget = parsed.budget_tokens.unwrap_or(0);
        reasoning.thinking = Some(thinking.into());
    }
    Ok(reasoning)
}

fn format<'a>(format: &mut Fields<'a>) -> Result<Option<Json<'a>>> {
    let (kind, tag) = format.tag("type")?;
    match &*kind {
        "text" => Ok(None),
        "json_object" => Err(tag.refuse("this model's provider needs a schema: use \"json_schema\"")),
        "json_schema" => format.need("json_schema")?.object(|spec| {
            spec.hints(&["name", "strict"]);
            let mut schema = spec.need("schema")?.members()?;
            if let Some(description) = spec.text("description")? {
                if schema.iter().any(|(name, _)| *name == "description") {
                    return Err(spec.refuse("description", "cannot be sent beside the schema's own"));
                }
                schema.push(("description", description.into()));
            }
            Ok(Some(object! { "type": "json_schema", "schema": Json::Object(schema) }))
        }),
        _ => Err(tag.unsupported()),
    }
}

fn tool<'a>(tool: &Node<'a>) -> Result<Json<'a>> {
    tool.object(|tool| {
        tool.only("type", &[r#""function""#])?;
        let cache_control = tool.take("cache_control");
        tool.need("function")?.object(|function| {
            let mut schema = function.take("parameters").map_or(Ok(Vec::new()), |it| it.members())?;
            if schema.is_empty() {
                schema.push(("properties", object! {}));
            }
            if schema.iter().all(|(name, _)| *name != "type") {
                schema.insert(0, ("type", "object".into()));
            }
            Ok(object! {
                "name": function.need("name")?.text()?,
                "description": function.text("description")?,
                "input_schema": Json::Object(schema),
                "strict": function.flag("strict")?.filter(|strict| *strict),
                "cache_control": cache_control,
            })
        })
    })
}

fn tool_choice<'a>(request: &mut Fields<'a>, has_tools: bool) -> Result<Json<'a>> {
    let is_serial = request.flag("parallel_tool_calls")? == Some(false);
    let (kind, name) = match request.take("tool_choice") {
        None if is_serial => ("auto", None),
        None => return Ok(Json::Absent),
        Some(choice) => match choice.string().as_deref() {
            Ok("auto") => ("auto", None),
            Ok("none") => ("none", None),
            Ok("required") => ("any", None),
            Ok(_) => return Err(choice.unsupported()),
            Err(_) => choice.object(|choice| {
                choice.only("type", &[r#""function""#])?;
                Ok(("tool", Some(choice.need("function")?.object(|it| it.need("name")?.text())?)))
            })?,
        },
    };
    match kind {
        "auto" | "none" if !has_tools => Ok(Json::Absent),
        _ if !has_tools => Err(request.refuse("tool_choice", "demands a tool, but there are no `tools`")),
        _ => Ok(object! {
            "type": kind,
            "name": name,
            "disable_parallel_tool_use": (is_serial && kind != "none").then_some(true),
        }),
    }
}
