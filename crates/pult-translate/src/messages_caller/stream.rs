//! Chat chunks, as Anthropic's events.
//!
//! Chunks may interleave their tool calls, but blocks follow one another. So one block is passed on
//! as it comes, and those behind it are held until it is whole.

use serde_json::value::RawValue;

use super::answer::{Call, Completion, Ending, Usage, message, signature, tool_use};
use crate::json::{Json, Text, object, tool_input};
use crate::{MAX_BLOCKS, MAX_HELD_BYTES, Malformed, call_id};

#[derive(PartialEq)]
enum Kind {
    Text,
    Thinking { field: &'static str },
    Call { index: Option<u64>, id: String, name: String, arguments: Text<'static> },
}

struct Block {
    kind: Kind,
    has_started: bool,
    unsent: Text<'static>,
}

#[derive(Default)]
pub struct Stream {
    model: String,
    /// Known once `message_start` is out.
    id: Option<String>,
    blocks: Vec<Block>,
    /// The block that is being passed on. Those before it have stopped.
    current: usize,
    held: usize,
    ending: Ending,
    usage: Usage,
}

impl Stream {
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), ..Self::default() }
    }

    pub fn push(&mut self, event_json: &[u8], out: &mut Vec<u8>) -> Result<(), Malformed> {
        let chunk: Completion<'_> = serde_json::from_slice(event_json)?;
        self.usage = chunk.usage.unwrap_or(self.usage);
        // Azure's first chunk has neither a choice nor an id.
        for choice in chunk.choices.into_iter().flatten() {
            if self.id.is_none() {
                let id = self.id.insert(chunk.id.clone().unwrap_or_default());
                let message = message(id, &self.model, Vec::new(), None, self.usage);
                send("message_start", [("message", message)], out);
            }
            self.ending.note(&choice)?;
            let Some(mut said) = choice.delta else { continue };
            if let Some((field, thinking)) = said.reasoning() {
                self.say(Kind::Thinking { field }, &thinking, out)?;
            }
            if let Some(text) = said.text() {
                self.say(Kind::Text, &text, out)?;
            }
            said.tool_calls.iter().flatten().try_for_each(|call| self.call(call, out))?;
        }
        Ok(())
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if self.id.is_none() {
            return Err(Malformed);
        }
        while let Some(block) = self.blocks.get(self.current) {
            let is_broken =
                matches!(&block.kind, Kind::Call { arguments, .. } if tool_input(arguments).is_none());
            if is_broken && !self.ending.is_cut_short() {
                return Err(Malformed);
            }
            self.stop(out)?;
        }
        let ending = &self.ending;
        let delta = object! { "stop_reason": ending.stop_reason(), "stop_sequence": ending.stop_sequence() };
        send("message_delta", [("delta", delta), ("usage", self.usage.to_messages())], out);
        send("message_stop", [], out);
        Ok(())
    }

    fn say(&mut self, kind: Kind, piece: &Text<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if self.blocks.last().is_none_or(|last| last.kind != kind) {
            self.add(kind, out)?;
        }
        self.extend(self.blocks.len() - 1, piece, out)
    }

    fn call(&mut self, call: &Call<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        // Some servers give every call the index 0, or none, and then only a new id tells them apart.
        let known = self.blocks.iter().rposition(|block| match &block.kind {
            Kind::Call { index, id, .. } => {
                let is_another =
                    !call.name().is_empty() && !call.id().is_empty() && call.id() != call_id::split(id).0;
                (call.index.is_none() || call.index == *index) && (id.is_empty() || !is_another)
            }
            _ => false,
        });
        if known.is_none() {
            let (id, name) = Default::default();
            self.add(Kind::Call { index: call.index, id, name, arguments: Text::default() }, out)?;
        }
        let (position, piece) = (known.unwrap_or(self.blocks.len() - 1), call.arguments());
        if position < self.current {
            return if piece.is_blank() { Ok(()) } else { Err(Malformed) };
        }
        if let Kind::Call { id, name, arguments, .. } = &mut self.blocks[position].kind {
            if id.is_empty() {
                *id = call.id_with_extra();
                self.held += id.len();
            }
            // A name may come in pieces, or whole with every piece of the arguments.
            if name != call.name() {
                name.push_str(call.name());
                self.held += call.name().len();
            }
            arguments.push(&piece);
            self.held += piece.escaped().len();
        }
        self.extend(position, &piece, out)
    }

    fn add(&mut self, kind: Kind, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if self.blocks.len() >= MAX_BLOCKS {
            return Err(Malformed);
        }
        while self.blocks.get(self.current).is_some_and(Block::is_whole) {
            self.stop(out)?;
        }
        self.blocks.push(Block { kind, has_started: false, unsent: Text::default() });
        Ok(())
    }

    fn extend(&mut self, position: usize, piece: &Text<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let block = &mut self.blocks[position];
        block.unsent.push(piece);
        self.held += piece.escaped().len();
        if self.held > MAX_HELD_BYTES {
            return Err(Malformed);
        }
        // Until its object opens, a call's name may grow, and its arguments may turn out to be none.
        let is_ready = match &block.kind {
            Kind::Call { name, .. } => {
                block.has_started || (!name.is_empty() && piece.escaped().contains('{'))
            }
            _ => true,
        };
        if position == self.current && is_ready { self.flush(out) } else { Ok(()) }
    }

    fn flush(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let (block, index) = (&mut self.blocks[self.current], Json::Count(self.current as u64));
        let mut piece = std::mem::take(&mut block.unsent);
        self.held -= piece.escaped().len();
        if !std::mem::replace(&mut block.has_started, true) {
            let empty = match &block.kind {
                Kind::Text => object! { "type": "text", "text": "" },
                Kind::Thinking { .. } => object! { "type": "thinking", "thinking": "", "signature": "" },
                Kind::Call { id, name, .. } => {
                    // The SDKs would fail on white space alone, and take `null` for the input.
                    if !piece.escaped().contains('{') {
                        piece = Text::default();
                    }
                    tool_use(id, name, object! {}, (self.id.as_deref().unwrap_or_default(), self.current))?
                }
            };
            send("content_block_start", [("index", index.clone()), ("content_block", empty)], out);
        }
        if !piece.is_empty() {
            let delta = match block.kind {
                Kind::Text => object! { "type": "text_delta", "text": piece },
                Kind::Thinking { .. } => object! { "type": "thinking_delta", "thinking": piece },
                Kind::Call { .. } => object! { "type": "input_json_delta", "partial_json": piece },
            };
            send("content_block_delta", [("index", index), ("delta", delta)], out);
        }
        Ok(())
    }

    fn stop(&mut self, out: &mut Vec<u8>) -> Result<(), Malformed> {
        self.flush(out)?;
        let index = Json::Count(self.current as u64);
        if let Kind::Thinking { field } = self.blocks[self.current].kind {
            let delta = object! { "type": "signature_delta", "signature": signature(field) };
            send("content_block_delta", [("index", index.clone()), ("delta", delta)], out);
        }
        send("content_block_stop", [("index", index)], out);
        self.current += 1;
        Ok(())
    }
}

impl Block {
    /// Whether it can stop, given that another block begins.
    fn is_whole(&self) -> bool {
        let Kind::Call { name, arguments, .. } = &self.kind else { return true };
        let is_object =
            |json: String| serde_json::from_str::<&RawValue>(&json).is_ok_and(|it| it.get().starts_with('{'));
        !name.is_empty() && arguments.unescape().is_ok_and(is_object)
    }
}

fn send<'a, const N: usize>(name: &'a str, members: [(&'a str, Json<'a>); N], out: &mut Vec<u8>) {
    ["event: ", name, "\n"].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    Json::Object([("type", name.into())].into_iter().chain(members).collect()).write_data_line(out);
}
