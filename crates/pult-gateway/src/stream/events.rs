//! What a stream's events say, and how each goes on to the caller.

use std::ops::ControlFlow::{Break, Continue};

use pult_upstream::Failure;
use serde_json::Value;

use super::Flow;
use super::sse::{self, Event};
use crate::answer::{self, Findings};
use crate::fault::Fault;
use crate::headers::RequestId;
use crate::operation::{Dialect, Wire};
use crate::request::Request;
use crate::tab::Tab;

const DONE: &[u8] = b"[DONE]";
/// It keeps the caller's connection alive as the provider's comment would, without that one's text.
const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

pub struct Events {
    from: Wire,
    to: Wire,
    /// Only where the two differ.
    translator: Option<Box<pult_translate::Stream>>,
    id: RequestId,
    wants_usage: bool,
    unfinished: u64,
    /// The last event with a choice finished it. Not every server honours `n`, so at a clean close
    /// this counts, rather than `unfinished`.
    at_a_finish: bool,
    progressed: bool,
    /// The caller has had the last event of its protocol.
    has_last_event: bool,
    /// For an error event of Responses.
    next_number: u64,
    /// The provider's `response.failed`, until its error has been cleaned.
    failed_response: Option<Value>,
}

impl Events {
    pub fn new(from: Wire, request: &Request<'_>, id: RequestId) -> Self {
        let (to, model) = (request.operation.wire().unwrap_or(from), &request.model);
        let translator = (from != to).then(|| {
            Box::new(match to {
                Wire::Messages => pult_translate::Stream::chat_to_messages(model),
                _ => pult_translate::Stream::messages_to_chat(
                    model,
                    answer::unix_seconds(),
                    request.wants_usage,
                ),
            })
        });
        Self {
            from,
            to,
            translator,
            id,
            wants_usage: request.wants_usage,
            unfinished: request.choices,
            at_a_finish: false,
            progressed: false,
            has_last_event: false,
            next_number: 0,
            failed_response: None,
        }
    }

    /// The model has said all that it will.
    pub const fn is_whole(&self) -> bool {
        self.unfinished == 0
    }

    /// Whether the answer has advanced since this was last asked.
    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.progressed)
    }

    pub fn pass(&mut self, event: Event<'_>, tab: &mut Tab, output: &mut Vec<u8>) -> Flow {
        let Event::Data { name, data: json } = event else {
            output.extend_from_slice(KEEP_ALIVE);
            return Continue(());
        };
        if json == DONE {
            self.at_a_finish |= self.from == Wire::Choices && tab.has_begun();
            return self.close(tab);
        }
        let found = Findings::scan(json);
        if name == b"error" && found.is_err() {
            return Break(Err(answer::reported(tab.attempt(), json)));
        }
        let Ok(found) = found else { return self.cut_off(Failure::Malformed) };
        let name = if name.is_empty() { found.kind } else { name };
        tab.add(&found);
        if found.has_error || matches!(name, b"error" | b"response.failed") {
            if name == b"response.failed" && self.to == Wire::Responses {
                self.failed_response = answer::tree(json);
            }
            return Break(Err(answer::reported(tab.attempt(), json)));
        }
        if self.to == Wire::Responses {
            let number = serde_json::from_slice(found.sequence_number).unwrap_or(self.next_number);
            self.next_number = u64::saturating_add(number, 1);
        }
        if name == b"ping" {
            match self.translator {
                None if self.to == Wire::Messages => sse::write(output, name, &[json]),
                _ => output.extend_from_slice(KEEP_ALIVE),
            }
            return Continue(());
        }

        // After the last finish, empty events must not keep the stream open.
        self.progressed |= self.unfinished > 0 || found.text_bytes > 0;
        if self.from != Wire::Media {
            self.unfinished = self.unfinished.saturating_sub(found.finished);
        }
        if found.finished > 0 || found.text_bytes > 0 {
            self.at_a_finish = found.finished > 0;
        }
        if let Some(translator) = &mut self.translator {
            if pult_api::json::check_values(json).is_err() || translator.push(json, output).is_err() {
                return Break(Err(Fault::untranslatable_answer()));
            }
        } else {
            self.forward(name, json, &found, tab, output);
        }
        tab.begin();
        if matches!(name, b"message_stop" | b"response.completed" | b"response.incomplete") {
            self.has_last_event = self.translator.is_none();
            return Break(Ok(()));
        }
        Continue(())
    }

    fn forward(&self, name: &[u8], json: &[u8], found: &Findings<'_>, tab: &Tab, output: &mut Vec<u8>) {
        let is_chunk = self.to == Wire::Choices;
        // The gateway asked for this chunk, and a caller who did not may take `choices[0]` for granted.
        if is_chunk && found.has_usage && found.choices == 0 && !self.wants_usage {
            return;
        }
        let name = if is_chunk { &[] } else { name };
        match &found.model_at {
            Some(at) => {
                sse::write(output, name, &[&json[..at.start], tab.name_json().as_bytes(), &json[at.end..]])
            }
            None => sse::write(output, name, &[json]),
        }
    }

    /// The provider has ended its stream in good order.
    pub fn close(&self, tab: &Tab) -> Flow {
        let is_complete = self.at_a_finish || (self.from == Wire::Media && tab.has_begun());
        if is_complete { Break(Ok(())) } else { self.cut_off(Failure::BrokeOff) }
    }

    /// A failure that comes after the whole answer costs the caller nothing, and is not reported.
    pub fn cut_off(&self, failure: Failure) -> Flow {
        Break(if self.is_whole() { Ok(()) } else { Err(failure.into()) })
    }

    pub fn write_end(&mut self, output: &mut Vec<u8>) -> Result<(), Fault> {
        match (&mut self.translator, self.to) {
            _ if self.has_last_event => {}
            (Some(translator), _) => translator.finish(output).map_err(|_| Fault::untranslatable_answer())?,
            (None, Wire::Choices | Wire::Media) => sse::write(output, b"", &[DONE]),
            (None, Wire::Messages) => sse::write(output, b"message_stop", &[br#"{"type":"message_stop"}"#]),
            // Its last event holds the whole answer, which only the provider can give.
            (None, Wire::Responses) => return Err(Failure::BrokeOff.into()),
        }
        Ok(())
    }

    pub fn write_error(&mut self, fault: &Fault, tab: &Tab, output: &mut Vec<u8>) {
        let dialect = if self.to == Wire::Messages { Dialect::Anthropic } else { Dialect::Openai };
        let (mut name, mut event) = ("error", fault.to_json(dialect, &self.id));
        match (self.to, self.failed_response.take().filter(|failed| failed["response"].is_object())) {
            (Wire::Choices | Wire::Media, _) => name = "",
            (Wire::Messages, _) => {}
            (Wire::Responses, Some(mut failed)) => {
                let (error, response) = (&event["error"], &mut failed["response"]);
                response["error"] = error.clone();
                response["model"] = serde_json::from_str(tab.name_json()).unwrap_or_default();
                (name, event) = ("response.failed", failed);
            }
            // The protocol has the fields at the top, while SDKs raise on `error`.
            (Wire::Responses, None) => {
                (event["type"], event["sequence_number"]) = ("error".into(), self.next_number.into());
                for field in ["code", "message", "param"] {
                    event[field] = event["error"][field].clone();
                }
            }
        }
        sse::write(output, name.as_bytes(), &[event.to_string().as_bytes()]);
    }
}
