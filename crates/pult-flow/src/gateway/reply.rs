//! A model's answer, whole or put together from a stream.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde_json::Value;
use sse_core::{SseDecoder, SseEvent};

use super::{MAX_ANSWER_BYTES, ModelError};
use crate::call::OnText;
use crate::run::MAX_TEXT_BYTES;

const MAX_TOOL_CALLS: usize = 128;
const MAX_EVENT_BYTES: NonZeroUsize = NonZeroUsize::new(MAX_ANSWER_BYTES).expect("it is not zero");

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// Meant to be a JSON object.
    pub arguments: String,
}

#[derive(Default)]
pub(super) struct Reader<'a> {
    on_text: Option<OnText<'a>>,
    events: SseDecoder,
    text: Option<String>,
    calls: BTreeMap<u64, ToolCall>,
    bytes: usize,
    is_complete: bool,
}

impl<'a> Reader<'a> {
    pub fn new(on_text: Option<OnText<'a>>) -> Self {
        Self { on_text, events: SseDecoder::with_limit(MAX_EVENT_BYTES), ..Self::default() }
    }

    pub fn whole(mut self, answer: &Value) -> Result<Reply, ModelError> {
        self.add(&answer["choices"][0]["message"])?;
        if self.text.is_none() && self.calls.is_empty() {
            return Err(ModelError::NoText);
        }
        self.is_complete = true;
        self.finish()
    }

    /// Takes the next bytes of a stream of server-sent events.
    pub fn feed(&mut self, mut bytes: &[u8]) -> Result<(), ModelError> {
        while let Some(event) = self.events.next(&mut bytes) {
            if let SseEvent::Message(message) = event.map_err(|_| ModelError::TooLong)? {
                self.event(message.data.trim_ascii())?;
            }
        }
        Ok(())
    }

    fn event(&mut self, data: &str) -> Result<(), ModelError> {
        if data == "[DONE]" {
            self.is_complete = true;
            return Ok(());
        }
        let event = serde_json::from_str::<Value>(data).ok().filter(|event| event["error"].is_null());
        let choice = &event.ok_or(ModelError::BrokenOff)?["choices"][0];
        self.is_complete |= choice["finish_reason"].is_string();
        self.add(&choice["delta"])
    }

    fn add(&mut self, delta: &Value) -> Result<(), ModelError> {
        if let Some(piece) = delta["content"].as_str().or(delta["refusal"].as_str()) {
            self.count(piece)?;
            self.text.get_or_insert_default().push_str(piece);
            self.on_text.filter(|_| !piece.is_empty()).inspect(|on_text| on_text(piece));
        }
        for (position, part) in (0..).zip(delta["tool_calls"].as_array().into_iter().flatten()) {
            let [id, name, arguments] =
                [&part["id"], &part["function"]["name"], &part["function"]["arguments"]]
                    .map(|piece| piece.as_str().unwrap_or_default());
            [id, name, arguments].into_iter().try_for_each(|piece| self.count(piece))?;
            let call = self.calls.entry(part["index"].as_u64().unwrap_or(position)).or_default();
            // Some providers repeat the id and the name in every piece.
            for (whole, piece) in [(&mut call.id, id), (&mut call.name, name)] {
                if whole != piece {
                    whole.push_str(piece);
                }
            }
            call.arguments.push_str(arguments);
            if self.calls.len() > MAX_TOOL_CALLS {
                return Err(ModelError::TooManyCalls(MAX_TOOL_CALLS));
            }
        }
        Ok(())
    }

    fn count(&mut self, piece: &str) -> Result<(), ModelError> {
        self.bytes += piece.len();
        if self.bytes > MAX_TEXT_BYTES { Err(ModelError::TooLong) } else { Ok(()) }
    }

    pub fn finish(self) -> Result<Reply, ModelError> {
        let reply = Reply { text: self.text.unwrap_or_default(), calls: self.calls.into_values().collect() };
        self.is_complete.then_some(reply).ok_or(ModelError::BrokenOff)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::{events, seeded};

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn a_stream_reads_the_same_however_it_is_cut(size in 1..80_usize, text in "[a\n☔\"]{0,8}") {
            let call = |part| json!({"tool_calls": [part]});
            let stream = events(&[
                json!({"content": text}),
                call(json!({"index": 1, "id": "b", "function": {"name": "g"}})),
                call(json!({"index": 0, "id": "a", "function": {"name": "f", "arguments": "{"}})),
                call(json!({"index": 0, "id": "a", "function": {"arguments": "}"}})),
            ]);
            let mut reader = Reader::new(None);
            for bytes in stream.as_bytes().chunks(size) {
                reader.feed(bytes).unwrap();
            }
            let calls = [("a", "f", "{}"), ("b", "g", "")]
                .map(|(id, name, arguments)| ToolCall { id: id.into(), name: name.into(), arguments: arguments.into() });
            prop_assert_eq!(reader.finish().unwrap(), Reply { text, calls: calls.into() });
        }
    }

    #[test]
    fn a_stream_that_breaks_off_or_reports_an_error_is_no_answer() {
        let mut reader = Reader::new(None);
        reader.feed(events(&[json!({"content": "Half"})]).replace("data: [DONE]", "").as_bytes()).unwrap();
        assert!(matches!(reader.finish(), Err(ModelError::BrokenOff)));
        assert!(matches!(Reader::new(None).feed(b"data: {\"error\": {}}\n\n"), Err(ModelError::BrokenOff)));
    }

    #[test]
    fn an_event_is_refused_as_soon_as_it_passes_the_limit() {
        let mut reader = Reader::new(None);
        reader.feed(b"data: ").unwrap();
        reader.feed(&vec![b'a'; MAX_ANSWER_BYTES]).unwrap();
        assert!(matches!(reader.feed(b"a"), Err(ModelError::TooLong)));
    }
}
