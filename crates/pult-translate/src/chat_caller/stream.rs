//! Anthropic's events, as chat chunks.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::answer::{Block, Usage, finish_reason};
use crate::json::{Json, Text, object, tool_arguments};
use crate::{MAX_BLOCKS, MAX_HELD_BYTES, Malformed};

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    message: Option<Start>,
    #[serde(default)]
    index: u64,
    #[serde(borrow, default)]
    content_block: Block<'a>,
    #[serde(borrow, default)]
    delta: Block<'a>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Start {
    id: Option<String>,
    usage: Option<Usage>,
}

/// A block that has something left to say when it stops.
enum Open {
    /// `unsent` is the input that the block started with, which any delta replaces.
    Call {
        index: u64,
        unsent: Option<Text<'static>>,
    },
    Thinking {
        thinking: Text<'static>,
        signature: Text<'static>,
    },
}

#[derive(Default)]
pub struct Stream {
    model: String,
    created: u64,
    wants_usage: bool,
    /// Known from `message_start` on.
    id: Option<String>,
    open: BTreeMap<u64, Open>,
    held: usize,
    calls: u64,
    thinking_blocks: u64,
    stop_reason: Option<String>,
    usage: Option<Usage>,
}

impl Stream {
    pub fn new(model: &str, created: u64, wants_usage: bool) -> Self {
        Self { model: model.to_owned(), created, wants_usage, ..Self::default() }
    }

    pub fn push(&mut self, event_json: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let event: Event<'_> = serde_json::from_slice(event_json)?;
        match event.kind {
            "message_start" if self.id.is_none() => {
                let start = event.message.ok_or(Malformed)?;
                (self.id, self.usage) = (Some(start.id.unwrap_or_default()), start.usage);
                self.send(object! { "role": "assistant", "content": "" }, out)
            }
            "message_start" => Err(Malformed),
            "content_block_start" => self.start(event.index, event.content_block, out),
            "content_block_delta" => self.extend(event.index, event.delta, out),
            "content_block_stop" => self.open.remove(&event.index).map_or(Ok(()), |it| self.stop(it, out)),
            "message_delta" => {
                self.usage = event.usage.map(|it| it.or(self.usage.unwrap_or_default())).or(self.usage);
                self.stop_reason = event.delta.stop_reason.or(self.stop_reason.take());
                let refusal = event.delta.stop_details.and_then(|details| details.explanation);
                refusal.map_or(Ok(()), |refusal| self.send(object! { "refusal": refusal }, out))
            }
            // The protocol tells clients to pass over events that they do not know.
            _ => Ok(()),
        }
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        while let Some((_, block)) = self.open.pop_first() {
            self.stop(block, out)?;
        }
        let reason = finish_reason(self.stop_reason.as_deref(), self.calls > 0);
        self.write(vec![choice(object! {}, Some(reason))], None, out)?;
        if self.wants_usage && self.usage.is_some() {
            self.write(Vec::new(), self.usage, out)?;
        }
        out.extend_from_slice(b"data: [DONE]\n\n");
        Ok(())
    }

    fn start(&mut self, position: u64, block: Block<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if self.open.len() >= MAX_BLOCKS {
            return Err(Malformed);
        }
        match block.kind {
            "text" => self.send_text("content", block.text, out),
            "tool_use" => {
                let (index, input) = (self.calls, tool_arguments(block.input));
                self.calls += 1;
                self.hold(&input)?;
                self.open.insert(position, Open::Call { index, unsent: Some(input) });
                let call = block.into_tool_call(Some(index), Text::default())?;
                self.send(object! { "tool_calls": vec![call] }, out)
            }
            "thinking" => {
                let empty = Open::Thinking { thinking: Text::default(), signature: Text::default() };
                self.open.insert(position, empty);
                self.think(position, block, out)
            }
            "redacted_thinking" => self.send_thinking_block(block, out),
            _ => Err(Malformed),
        }
    }

    fn extend(&mut self, position: u64, delta: Block<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        match delta.kind {
            "text_delta" => self.send_text("content", delta.text, out),
            "thinking_delta" | "signature_delta" => self.think(position, delta, out),
            "input_json_delta" => {
                let Some(Open::Call { index, unsent }) = self.open.get_mut(&position) else {
                    return Err(Malformed);
                };
                let (index, piece) = (*index, delta.partial_json.ok_or(Malformed)?);
                if unsent.is_some() && piece.is_blank() {
                    return Ok(());
                }
                *unsent = None;
                self.send_arguments(index, piece, out)
            }
            _ => Ok(()),
        }
    }

    fn think(&mut self, position: u64, delta: Block<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        delta.thinking.iter().chain(&delta.signature).try_for_each(|piece| self.hold(piece))?;
        let Some(Open::Thinking { thinking, signature }) = self.open.get_mut(&position) else {
            return Err(Malformed);
        };
        delta.thinking.iter().for_each(|piece| thinking.push(piece));
        delta.signature.iter().for_each(|piece| signature.push(piece));
        self.send_text("reasoning_content", delta.thinking, out)
    }

    fn stop(&mut self, block: Open, out: &mut Vec<u8>) -> Result<(), Malformed> {
        match block {
            Open::Call { index, unsent } => unsent.map_or(Ok(()), |it| self.send_arguments(index, it, out)),
            Open::Thinking { thinking, signature } => {
                let (thinking, signature) = (Some(thinking), Some(signature));
                self.send_thinking_block(
                    Block { kind: "thinking", thinking, signature, ..Block::default() },
                    out,
                )
            }
        }
    }

    fn hold(&mut self, piece: &Text<'_>) -> Result<(), Malformed> {
        self.held += piece.escaped().len();
        if self.held > MAX_HELD_BYTES { Err(Malformed) } else { Ok(()) }
    }

    fn send_thinking_block(&mut self, block: Block<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let block = block.into_thinking_block(Some(self.thinking_blocks));
        self.thinking_blocks += 1;
        self.send(object! { "thinking_blocks": vec![block] }, out)
    }

    fn send_arguments(&self, index: u64, piece: Text<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let call = object! { "index": index, "function": object! { "arguments": piece } };
        self.send(object! { "tool_calls": vec![call] }, out)
    }

    fn send_text(&self, field: &str, text: Option<Text<'_>>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        text.filter(|text| !text.is_empty()).map_or(Ok(()), |text| self.send(object! { field: text }, out))
    }

    fn send(&self, delta: Json<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.write(vec![choice(delta, None)], None, out)
    }

    fn write(
        &self,
        choices: Vec<Json<'_>>,
        usage: Option<Usage>,
        out: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        let chunk = object! {
            "id": self.id.as_deref().ok_or(Malformed)?,
            "object": "chat.completion.chunk",
            "created": self.created,
            "model": &*self.model,
            "choices": choices,
            "usage": self.wants_usage.then(|| Json::or_null(usage.map(Usage::to_chat))),
        };
        chunk.write_data_line(out);
        Ok(())
    }
}

fn choice<'a>(delta: Json<'a>, finish_reason: Option<&'a str>) -> Json<'a> {
    object! { "index": 0, "delta": delta, "finish_reason": Json::or_null(finish_reason) }
}
