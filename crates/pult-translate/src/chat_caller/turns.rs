//! Chat messages, as Anthropic's system prompt and alternating turns.

use crate::call_id::CallIds;
use crate::json::{Json, Text, object, tool_input};
use crate::read::{Fields, Node, Result};

#[derive(Default)]
pub struct Conversation<'a> {
    system: Vec<Json<'a>>,
    turns: Vec<Turn<'a>>,
    ids: CallIds,
}

struct Turn<'a> {
    role: &'static str,
    /// Tool results and thinking, which must come before the rest.
    opening: Vec<Json<'a>>,
    blocks: Vec<Json<'a>>,
}

impl<'a> Conversation<'a> {
    /// Gives `system` and `messages`.
    pub fn translate(messages: &Node<'a>) -> Result<(Json<'a>, Json<'a>)> {
        let mut conversation = Self::default();
        for message in messages.items()? {
            message.object(|message| conversation.add(message))?;
        }
        if conversation.turns.is_empty() {
            return Err(messages.refuse("this model's provider needs a user message that is not empty"));
        }
        let turns = conversation.turns.into_iter().map(|Turn { role, mut opening, blocks }| {
            opening.extend(blocks);
            object! { "role": role, "content": opening }
        });
        Ok((Json::unless_empty(conversation.system), Json::Array(turns.collect())))
    }

    fn add(&mut self, message: &mut Fields<'a>) -> Result<()> {
        let (role, tag) = message.tag("role")?;
        match &*role {
            "system" | "developer" => self.system.extend(content(message, false)?),
            "user" => {
                let blocks = content(message, true)?;
                // Without this turn, the model would go on with its own last one.
                if blocks.is_empty() && self.turns.last().is_some_and(|turn| turn.role != "user") {
                    return Err(message.refuse("content", "must not be empty for this model's provider"));
                }
                self.extend("user", Vec::new(), blocks);
            }
            "assistant" => {
                message.hints(&["annotations", "parsed", "reasoning", "reasoning_content"]);
                let thinking =
                    message.items("thinking_blocks")?.iter().map(thinking).collect::<Result<_>>()?;
                let mut blocks = content(message, false)?;
                blocks.extend(message.text("refusal")?.and_then(|text| text_block(text, None)));
                for call in message.items("tool_calls")? {
                    blocks.push(call.object(|call| self.tool_use(call))?);
                }
                self.extend("assistant", thinking, blocks);
            }
            "tool" => {
                message.hints(&["name"]);
                let result = object! {
                    "type": "tool_result",
                    "tool_use_id": self.ids.of_result(&message.need("tool_call_id")?.string()?),
                    "is_error": message.flag("is_error")?,
                    "cache_control": message.take("cache_control"),
                    "content": Json::unless_empty(content(message, true)?),
                };
                self.extend("user", vec![result], Vec::new());
            }
            _ => return Err(tag.unsupported()),
        }
        Ok(())
    }

    fn extend(&mut self, role: &'static str, opening: Vec<Json<'a>>, blocks: Vec<Json<'a>>) {
        match self.turns.last_mut() {
            Some(turn) if turn.role == role => {
                turn.opening.extend(opening);
                turn.blocks.extend(blocks);
            }
            _ if opening.is_empty() && blocks.is_empty() => {}
            _ => self.turns.push(Turn { role, opening, blocks }),
        }
    }

    fn tool_use(&mut self, call: &mut Fields<'a>) -> Result<Json<'a>> {
        call.only("type", &[r#""function""#])?;
        call.hints(&["index"]);
        let id = self.ids.of_call(call.need("id")?.string()?);
        call.need("function")?.object(|function| {
            function.hints(&["parsed_arguments"]);
            let input = tool_input(&function.text("arguments")?.unwrap_or_default())
                .ok_or_else(|| function.refuse("arguments", "must spell a JSON object"))?;
            Ok(object! { "type": "tool_use", "id": id, "name": function.need("name")?.text()?, "input": input })
        })
    }
}

/// A block that an earlier answer carried, for the provider to check against its signature.
fn thinking<'a>(block: &Node<'a>) -> Result<Json<'a>> {
    block.object(|block| {
        block.hints(&["index"]);
        Ok(object! {
            "type": block.need("type")?,
            "thinking": block.take("thinking"),
            "signature": block.take("signature"),
            "data": block.take("data"),
        })
    })
}

fn content<'a>(message: &mut Fields<'a>, allows_media: bool) -> Result<Vec<Json<'a>>> {
    let Some(content) = message.take("content") else { return Ok(Vec::new()) };
    if let Ok(text) = content.text() {
        return Ok(text_block(text, message.take("cache_control")).into_iter().collect());
    }
    let parts = content.items()?;
    parts.iter().filter_map(|it| it.object(|it| part(it, allows_media)).transpose()).collect()
}

/// Anthropic refuses a block of nothing but white space.
fn text_block<'a>(text: Text<'a>, cache_control: Option<Node<'a>>) -> Option<Json<'a>> {
    (!text.is_blank()).then(|| object! { "type": "text", "text": text, "cache_control": cache_control })
}

fn part<'a>(part: &mut Fields<'a>, allows_media: bool) -> Result<Option<Json<'a>>> {
    part.hints(&["prompt_cache_breakpoint"]);
    let cache_control = part.take("cache_control");
    let (kind, tag) = part.tag("type")?;
    let (kind, source, title) = match &*kind {
        "text" | "refusal" => return Ok(text_block(part.need(&kind)?.text()?, cache_control)),
        "image_url" if allows_media => ("image", part.need("image_url")?.object(image_source)?, None),
        "file" if allows_media => part.need("file")?.object(|file| {
            if let Some(id) = file.take("file_id") {
                return Err(id.refuse("names a file that this model's provider lacks: send `file_data`"));
            }
            let source = inline_source(&file.need("file_data")?, &["application/pdf"])?;
            Ok(("document", source, file.text("filename")?.filter(|name| !name.is_empty())))
        })?,
        _ => return Err(tag.unsupported()),
    };
    Ok(Some(object! { "type": kind, "source": source, "title": title, "cache_control": cache_control }))
}

fn image_source<'a>(image: &mut Fields<'a>) -> Result<Json<'a>> {
    // Anthropic always reads an image in as much detail as it can.
    image.only("detail", &[r#""auto""#, r#""high""#, r#""original""#])?;
    let url = image.need("url")?;
    let text = url.text()?;
    if text.escaped().get(..5).is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:")) {
        return inline_source(&url, &["image/jpeg", "image/png", "image/gif", "image/webp"]);
    }
    Ok(object! { "type": "url", "url": text })
}

fn inline_source<'a>(node: &Node<'a>, media_types: &[&str]) -> Result<Json<'a>> {
    let url = node.string()?;
    let (head, data) = url.split_once(',').unwrap_or_default();
    let head = head.to_ascii_lowercase().replace("image/jpg", "image/jpeg");
    let media_type = head.strip_prefix("data:").and_then(|it| it.strip_suffix(";base64")?.split(';').next());
    match media_type.filter(|it| media_types.contains(it)) {
        Some(it) => Ok(object! { "type": "base64", "media_type": it.to_owned(), "data": Text::escape(data) }),
        None => Err(node.refuse(format!("must be a base64 data URL of {}", media_types.join(" or ")))),
    }
}
