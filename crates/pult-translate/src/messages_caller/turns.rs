//! Anthropic's system prompt and turns, as chat messages.

use super::SIGNED;
use crate::call_id;
use crate::json::{Json, Text, object, tool_arguments, tool_input};
use crate::read::{Fields, Node, Result};

/// Consecutive messages of one role. They are one turn to Anthropic, and many chat templates demand that.
#[derive(Default)]
struct Turn<'a> {
    role: String,
    /// All that a system or an assistant says.
    text: Text<'a>,
    /// All that a user says.
    parts: Vec<Part<'a>>,
    reasoning: Option<(&'static str, Text<'a>)>,
    calls: Vec<Json<'a>>,
    /// Messages of their own, which must follow the calls at once.
    results: Vec<Json<'a>>,
}

enum Part<'a> {
    Text(Text<'a>),
    Media(Json<'a>),
}

pub fn translate<'a>(request: &mut Fields<'a>) -> Result<Vec<Json<'a>>> {
    let mut turn = Turn { role: "system".into(), ..Turn::default() };
    request.take("system").map(|system| turn.add(&system)).transpose()?;
    let (messages, mut translated) = (request.need("messages")?.items()?, Vec::new());
    for message in &messages {
        message.object(|message| {
            let (role, tag) = message.tag("role")?;
            if !matches!(&*role, "system" | "user" | "assistant") {
                return Err(tag.unsupported());
            }
            if role != turn.role {
                std::mem::replace(&mut turn, Turn { role, ..Turn::default() }).write(&mut translated);
            }
            turn.add(&message.need("content")?)
        })?;
    }
    match messages.last() {
        None => return Err(request.refuse("messages", "must not be empty")),
        Some(last) if turn.role == "assistant" => {
            if !turn.text.is_empty() || !turn.calls.is_empty() {
                return Err(last.refuse("this model's provider cannot continue an assistant's message"));
            }
        }
        Some(_) => turn.write(&mut translated),
    }
    Ok(translated)
}

impl<'a> Turn<'a> {
    fn add(&mut self, content: &Node<'a>) -> Result<()> {
        let parts = parts(content, |kind, block| match (&*self.role, kind) {
            ("user", "image" | "document") => media(kind, block).map(Some),
            ("user", "tool_result") => self.add_result(block).map(Some),
            ("assistant", "tool_use") => self.add_call(block).map(|()| Some(Vec::new())),
            ("assistant", "thinking" | "redacted_thinking") => {
                self.add_thinking(block).map(|()| Some(Vec::new()))
            }
            _ => Ok(None),
        })?;
        if self.role == "user" {
            self.parts.extend(parts);
            return Ok(());
        }
        let mut said = Text::default();
        for part in parts {
            match part {
                // Citations cut an answer into blocks in the middle of sentences.
                Part::Text(text) if self.role == "assistant" => said.push(&text),
                Part::Text(text) => said.push_paragraph(text),
                Part::Media(_) => unreachable!("only a user's blocks become media"),
            }
        }
        self.text.push_paragraph(said);
        Ok(())
    }

    fn add_thinking(&mut self, block: &mut Fields<'a>) -> Result<()> {
        block.hints(&["data"]);
        let (thinking, signature) = (block.text("thinking")?, block.text("signature")?.unwrap_or_default());
        let named = signature.escaped().strip_prefix(SIGNED);
        if let Some(field) = ["reasoning_content", "reasoning"].into_iter().find(|it| named == Some(it)) {
            self.reasoning.get_or_insert((field, Text::default())).1.push(&thinking.unwrap_or_default());
        }
        Ok(())
    }

    fn add_call(&mut self, block: &mut Fields<'a>) -> Result<()> {
        block.only("caller", &[r#"{"type":"direct"}"#])?;
        let input = block.take("input").map(|input| input.raw);
        if input.is_some_and(|input| !input.get().starts_with('{')) {
            return Err(block.refuse("input", "must be an object"));
        }
        let id = call_id::decode(block.need("id")?.string()?);
        let (id, extra) = call_id::split(&id);
        self.calls.push(object! {
            "id": id.to_owned(),
            "extra_content": extra.and_then(|extra| tool_input(&Text::escape(extra))),
            "type": "function",
            "function": object! { "name": block.need("name")?.text()?, "arguments": tool_arguments(input) },
        });
        Ok(())
    }

    /// A tool message holds only text, so this gives back the rest, for the user message that follows.
    fn add_result(&mut self, block: &mut Fields<'a>) -> Result<Vec<Part<'a>>> {
        let id = call_id::split(&call_id::decode(block.need("tool_use_id")?.string()?)).0.to_owned();
        let mut has_failed = block.flag("is_error")? == Some(true);
        if let Some(status) = block.take("status") {
            match &*status.string()? {
                "completed" => {}
                "failed" => has_failed = true,
                _ => return Err(status.unsupported()),
            }
        }
        let read = |content| {
            parts(&content, |kind, it| {
                matches!(kind, "image" | "document").then(|| media(kind, it)).transpose()
            })
        };
        let (mut text, mut attached) = (Text::default(), Vec::new());
        for part in block.take("content").map(read).transpose()?.unwrap_or_default() {
            match part {
                Part::Text(more) => text.push_paragraph(more),
                Part::Media(_) => attached.push(part),
            }
        }
        if !attached.is_empty() {
            text.push_paragraph(Text::escape("See the attachments in the next user message."));
            attached.insert(0, Part::Text(Text::escape(&format!("Attachments of tool call {id}:"))));
        }
        if has_failed {
            let reason = std::mem::replace(&mut text, Text::escape("Error: "));
            text.push(&reason);
        }
        self.results.push(object! { "role": "tool", "tool_call_id": id, "content": text });
        Ok(attached)
    }

    fn write(mut self, messages: &mut Vec<Json<'a>>) {
        let has_results = !self.results.is_empty();
        messages.append(&mut self.results);
        let content = match (&*self.role, &mut self.parts[..]) {
            ("user", []) if has_results => return,
            ("user", [Part::Text(text)]) => std::mem::take(text).into(),
            ("user", [_, ..]) => Json::Array(self.parts.into_iter().map(Part::into_json).collect()),
            ("system", _) if self.text.is_empty() => return,
            _ if self.text.is_empty() && !self.calls.is_empty() => Json::NULL,
            _ => self.text.into(),
        };
        let (field, reasoning) = self.reasoning.unzip();
        let field = field.unwrap_or_default();
        let calls = Json::unless_empty(self.calls);
        messages
            .push(object! { "role": self.role, "content": content, field: reasoning, "tool_calls": calls });
    }
}

impl<'a> Part<'a> {
    fn into_json(self) -> Json<'a> {
        match self {
            Self::Text(text) => object! { "type": "text", "text": text },
            Self::Media(part) => part,
        }
    }
}

/// Reads a string or a list of blocks. `other` gets those that are not text, and gives `None` to refuse one.
fn parts<'a>(
    content: &Node<'a>,
    mut other: impl FnMut(&str, &mut Fields<'a>) -> Result<Option<Vec<Part<'a>>>>,
) -> Result<Vec<Part<'a>>> {
    if let Ok(text) = content.text() {
        return Ok(vec![Part::Text(text)]);
    }
    let mut parts = Vec::new();
    for block in content.items()? {
        parts.extend(block.object(|block| {
            block.hints(&["cache_control"]);
            let (kind, tag) = block.tag("type")?;
            if kind != "text" {
                return other(&kind, block)?.ok_or_else(|| tag.unsupported());
            }
            block.hints(&["citations", "parsed_output"]);
            Ok(vec![Part::Text(block.need("text")?.text()?)])
        })?);
    }
    Ok(parts)
}

fn media<'a>(kind: &str, block: &mut Fields<'a>) -> Result<Vec<Part<'a>>> {
    if kind == "image" {
        block.only("transformations", &["{}", r#"{"oversized_image":"downsize"}"#])?;
        let url = block.need("source")?.object(|source| match source.tag("type")? {
            (kind, _) if kind == "base64" => data_url(source),
            (kind, _) if kind == "url" => source.need("url")?.text(),
            (_, tag) => Err(tag.unsupported()),
        })?;
        return Ok(vec![Part::Media(object! { "type": "image_url", "image_url": object! { "url": url } })]);
    }
    block.only("citations", &["{}", r#"{"enabled":false}"#])?;
    let about = [block.text("title")?, block.text("context")?];
    let document = block.need("source")?.object(|source| match source.tag("type")? {
        (kind, _) if kind == "base64" => {
            let file = object! { "filename": "document.pdf", "file_data": data_url(source)? };
            Ok(Part::Media(object! { "type": "file", "file": file }))
        }
        (kind, _) if kind == "text" => {
            source.only("media_type", &[r#""text/plain""#])?;
            Ok(Part::Text(source.need("data")?.text()?))
        }
        (_, tag) => Err(tag.unsupported()),
    })?;
    Ok(about.into_iter().flatten().map(Part::Text).chain([document]).collect())
}

fn data_url<'a>(source: &mut Fields<'a>) -> Result<Text<'a>> {
    let mut url = Text::escape(&format!("data:{};base64,", source.need("media_type")?.string()?));
    url.push(&source.need("data")?.text()?);
    Ok(url)
}
