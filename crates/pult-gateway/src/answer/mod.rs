//! What a provider answers, in any protocol.

mod download;
mod errors;
mod findings;
mod report;

use pult_api::json::check_values;
use pult_api::time::Time;
use pult_upstream::Failure;

pub use self::download::Download;
pub use self::errors::{refusal, reported, tree};
pub use self::findings::Findings;
pub use self::report::Report;
use crate::fault::Fault;
use crate::operation::Operation;
use crate::request::Request;
use crate::tab::Tab;

/// Puts a plain answer on the tab, and gives it the caller's protocol and name for the model.
pub fn pass_on(
    mut answer: Vec<u8>,
    asked: Operation,
    request: &Request<'_>,
    tab: &mut Tab,
) -> Result<Vec<u8>, Fault> {
    // Some rerank servers answer with a bare list.
    if asked == Operation::Rerank && answer.trim_ascii_start().starts_with(b"[") {
        return Ok(answer);
    }
    let found = Findings::scan(&answer).map_err(|_| Failure::Malformed)?;
    tab.add(&found);
    if found.has_error {
        return Err(reported(tab.attempt(), &answer));
    }
    let translated = match request.operation {
        operation if operation == asked => {
            if let Some(at) = found.model_at {
                answer.splice(at, tab.name_json().bytes());
            }
            return Ok(answer);
        }
        _ if check_values(&answer).is_err() => return Err(Fault::untranslatable_answer()),
        Operation::Message => pult_translate::chat_answer_to_messages(&answer, &request.model),
        _ => pult_translate::messages_answer_to_chat(&answer, &request.model, unix_seconds()),
    };
    translated.map_err(|_| Fault::untranslatable_answer())
}

pub fn unix_seconds() -> u64 {
    (Time::now().millis() / 1000).unsigned_abs()
}
