//! A whole chat completion as a message, and the parts that streams share with it.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::SIGNED;
use crate::json::{Json, Text, object, tool_input};
use crate::{Malformed, call_id};

/// A completion, or a chunk of one.
#[derive(Deserialize)]
pub struct Completion<'a> {
    pub id: Option<String>,
    #[serde(borrow)]
    pub choices: Option<Vec<Choice<'a>>>,
    pub usage: Option<Usage>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Choice<'a> {
    message: Option<Said<'a>>,
    pub delta: Option<Said<'a>>,
    finish_reason: Option<String>,
    /// vLLM's: the stop string that was met, or else a token's number.
    stop_reason: Option<&'a RawValue>,
}

#[derive(Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Said<'a> {
    content: Option<Text<'a>>,
    refusal: Option<Text<'a>>,
    reasoning_content: Option<Text<'a>>,
    reasoning: Option<Text<'a>>,
    pub tool_calls: Option<Vec<Call<'a>>>,
}

#[derive(Deserialize)]
pub struct Call<'a> {
    pub index: Option<u64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<Function<'a>>,
    /// Gemini's signature, which it demands back.
    #[serde(borrow)]
    extra_content: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl<'a> Said<'a> {
    /// With the name of its field. Servers that fill both say the same in each.
    pub fn reasoning(&mut self) -> Option<(&'static str, Text<'a>)> {
        [("reasoning_content", self.reasoning_content.take()), ("reasoning", self.reasoning.take())]
            .into_iter()
            .find_map(|(field, text)| Some((field, text.filter(|text| !text.is_empty())?)))
    }

    pub fn text(&mut self) -> Option<Text<'a>> {
        let mut text = self.content.take().unwrap_or_default();
        self.refusal.iter().for_each(|refusal| text.push(refusal));
        (!text.is_empty()).then_some(text)
    }
}

impl<'a> Call<'a> {
    pub fn id(&self) -> &str {
        self.id.as_deref().unwrap_or_default()
    }

    pub fn id_with_extra(&self) -> String {
        call_id::with_extra(self.id(), self.extra_content)
    }

    pub fn name(&self) -> &str {
        self.function.as_ref().and_then(|function| function.name.as_deref()).unwrap_or_default()
    }

    /// Some servers send the object itself, rather than a string that spells it.
    pub fn arguments(&self) -> Text<'a> {
        let arguments = self.function.as_ref().and_then(|function| function.arguments);
        arguments.map(|it| Text::of(it).unwrap_or_else(|| Text::escape(it.get()))).unwrap_or_default()
    }
}

/// A call that came without an id gets one from its answer's id and its block's position.
pub fn tool_use<'a>(
    id: &str,
    name: &str,
    input: Json<'a>,
    (answer, position): (&str, usize),
) -> Result<Json<'a>, Malformed> {
    if name.is_empty() {
        return Err(Malformed);
    }
    let id =
        if id.is_empty() { call_id::encode(&format!("{answer}_{position}")) } else { call_id::encode(id) };
    Ok(object! { "type": "tool_use", "id": id, "name": name.to_owned(), "input": input })
}

pub fn signature(field: &str) -> String {
    format!("{SIGNED}{field}")
}

/// What the choices so far have said about why the answer ends.
#[derive(Default)]
pub struct Ending {
    finish_reason: String,
    stop_sequence: Option<String>,
    has_refused: bool,
    has_calls: bool,
}

impl Ending {
    pub fn note(&mut self, choice: &Choice<'_>) -> Result<(), Malformed> {
        for said in choice.message.iter().chain(&choice.delta) {
            self.has_refused |= said.refusal.as_ref().is_some_and(|refusal| !refusal.is_empty());
            self.has_calls |= said.tool_calls.as_ref().is_some_and(|calls| !calls.is_empty());
        }
        match choice.finish_reason.as_deref() {
            None | Some("") => {}
            // No stop reason says this, and `end_turn` would pass half an answer for a whole one.
            Some("error" | "abort") => return Err(Malformed),
            Some(reason) => {
                reason.clone_into(&mut self.finish_reason);
                self.stop_sequence = choice.stop_reason.and_then(|it| serde_json::from_str(it.get()).ok());
            }
        }
        Ok(())
    }

    /// Only then may a tool call's arguments be incomplete.
    pub fn is_cut_short(&self) -> bool {
        matches!(&*self.finish_reason, "length" | "content_filter")
    }

    pub fn stop_reason(&self) -> &'static str {
        match &*self.finish_reason {
            "length" => "max_tokens",
            "content_filter" => "refusal",
            _ if self.has_refused => "refusal",
            _ if self.has_calls => "tool_use",
            _ if self.stop_sequence.is_some() => "stop_sequence",
            _ => "end_turn",
        }
    }

    pub fn stop_sequence(&self) -> Json<'_> {
        Json::or_null(self.stop_sequence.as_deref().filter(|_| self.stop_reason() == "stop_sequence"))
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Details {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
    reasoning_tokens: Option<u64>,
}

impl Usage {
    /// OpenAI's details are parts of its total, and Anthropic's three inputs add up to it.
    pub fn to_messages(self) -> Json<'static> {
        let (input, details) =
            (self.prompt_tokens.unwrap_or(0), self.prompt_tokens_details.unwrap_or_default());
        let read = details.cached_tokens.unwrap_or(0).min(input);
        let written = details.cache_write_tokens.unwrap_or(0).min(input - read);
        let thinking = self.completion_tokens_details.and_then(|details| details.reasoning_tokens);
        object! {
            "input_tokens": input - read - written,
            "cache_creation_input_tokens": written,
            "cache_read_input_tokens": read,
            "output_tokens": self.completion_tokens.unwrap_or(0),
            "output_tokens_details": thinking.map(|count| object! { "thinking_tokens": count }),
        }
    }
}

pub fn message<'a>(
    id: &'a str,
    model: &'a str,
    content: Vec<Json<'a>>,
    ending: Option<&'a Ending>,
    usage: Usage,
) -> Json<'a> {
    object! {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": Json::or_null(ending.map(Ending::stop_reason)),
        "stop_sequence": Json::or_null(ending.map(Ending::stop_sequence)),
        "usage": usage.to_messages(),
    }
}

/// `model` is the name that the caller used.
pub fn chat_answer_to_messages(body: &[u8], model: &str) -> Result<Vec<u8>, Malformed> {
    let completion: Completion<'_> = serde_json::from_slice(body)?;
    let id = completion.id.unwrap_or_default();
    let choice = completion.choices.into_iter().flatten().next().ok_or(Malformed)?;
    let mut ending = Ending::default();
    ending.note(&choice)?;

    let mut content = Vec::new();
    match choice.message {
        Some(mut said) => {
            content.extend(said.reasoning().map(|(field, thinking)| {
                object! { "type": "thinking", "thinking": thinking, "signature": signature(field) }
            }));
            content.extend(said.text().map(|text| object! { "type": "text", "text": text }));
            for call in said.tool_calls.iter().flatten() {
                let input =
                    tool_input(&call.arguments()).or_else(|| ending.is_cut_short().then(|| object! {}));
                content.push(tool_use(
                    &call.id_with_extra(),
                    call.name(),
                    input.ok_or(Malformed)?,
                    (&id, content.len()),
                )?);
            }
        }
        // Azure's content filter can take the whole message away.
        None if ending.is_cut_short() => {}
        None => return Err(Malformed),
    }
    Ok(message(&id, model, content, Some(&ending), completion.usage.unwrap_or_default()).to_vec())
}
