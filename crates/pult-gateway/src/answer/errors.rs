//! What a caller learns when a provider says no.
//!
//! Only a complaint about the request itself, or an error within an answer, is quoted. All else is
//! between pult and the provider: its 401, passed on, would tell the caller that a good key is bad.

use http::StatusCode;
use pult_upstream::{Answer, Failure, Redactor, Target};
use serde_json::Value;

use crate::fault::Fault;

const MAX_ERROR_BYTES: usize = 1 << 20;

/// For an answer whose status is not a success. `is_for_claude` says that Anthropic's protocol was
/// translated for this provider.
pub async fn refusal(answer: Answer, target: &Target, is_for_claude: bool) -> Fault {
    let failure = answer.failure();
    if let Some(failure) = failure.filter(|failure| *failure != Failure::NoSuchModel) {
        answer.body.release();
        return match answer.retry_after.filter(|_| answer.status.is_server_error()) {
            Some(seconds) => Fault::from(failure).retry_after(seconds.max(1)),
            None => failure.into(),
        };
    }
    let body = answer.body.read_to_end(MAX_ERROR_BYTES, target.timeouts.idle).await.unwrap_or_default();
    let mut said = Complaint::read(&body, target);
    // A 404 may also be about something that the request names, such as a stored item.
    let is_about_request = said.details.is_object() || said.param.as_ref().is_some_and(|it| it != "model");
    match failure {
        Some(failure) if !is_about_request => return failure.into(),
        // Anthropic says this with a 400.
        _ if said.message.starts_with("Your credit balance is too low") => {
            return Failure::Status(402).into();
        }
        _ if is_for_claude => said.word_for_claude(),
        _ => {}
    }
    said.into_fault(answer.status)
}

/// For an error inside an answer or a stream whose status was a success.
pub fn reported(target: &Target, body: &[u8]) -> Fault {
    let said = Complaint::read(body, target);
    let failure = if said.is_outage { Failure::ReportedOutage } else { Failure::Reported };
    said.into_fault(StatusCode::BAD_GATEWAY).caused_by(failure)
}

/// `None` for what is not JSON, or has too many values to hold.
pub fn tree(json: &[u8]) -> Option<Value> {
    pult_api::json::check_values(json).ok()?;
    serde_json::from_slice(json).ok()
}

/// A provider's own words, without addresses and credentials.
struct Complaint {
    message: String,
    code: String,
    param: Option<String>,
    /// Anthropic's SDK picks its exception by these.
    details: Value,
    is_outage: bool,
}

impl Complaint {
    fn read(body: &[u8], target: &Target) -> Self {
        let json = tree(body).unwrap_or_default();
        let error = ["/error", "/response/error", "/0/error"].iter().find_map(|at| json.pointer(at));
        let (error, redactor) = (error.unwrap_or(&json), target.redactor());
        let field = |name: &str| error[name].as_str().map(|text| redactor.clean(text));

        // The shapes of OpenAI, of servers built on FastAPI, and of those that send a bare string.
        let message = field("message")
            .or_else(|| field("detail"))
            .or_else(|| error.pointer("/detail/0/msg").unwrap_or(error).as_str().map(|it| redactor.clean(it)))
            .unwrap_or_else(|| "the model's provider rejected the request, and gave no reason".into());
        let code = field("code").or_else(|| field("type")).unwrap_or_else(|| "upstream_error".into());
        let is_outage = matches!(&*code, "overloaded_error" | "api_error" | "server_error")
            || error["code"].as_u64().is_some_and(|status| status >= 500);
        Self {
            message,
            code,
            param: field("param"),
            details: details(&error["details"], &redactor),
            is_outage,
        }
    }

    /// Claude Code shortens its conversation, or stops asking for an effort, only on these words.
    fn word_for_claude(&mut self) {
        let says = |words: &str| self.message.contains(words) || self.code.contains(words);
        if ["context_length", "context length", "context size"].into_iter().any(says) {
            self.message.insert_str(0, "prompt is too long: ");
        } else if says("reasoning_effort") || self.param.as_deref() == Some("reasoning_effort") {
            self.message.insert_str(0, "this model does not support the effort parameter: ");
        }
    }

    fn into_fault(self, status: StatusCode) -> Fault {
        let fault = Fault::new(status, self.code, self.message).with_details(self.details);
        match self.param {
            Some(param) => fault.about(&param),
            None => fault,
        }
    }
}

/// The plain members of details that have an `error_code`.
fn details(json: &Value, redactor: &Redactor<'_>) -> Value {
    let Some(members) = json.as_object().filter(|it| it.contains_key("error_code")) else {
        return Value::Null;
    };
    let clean = |value: &Value| match value {
        Value::String(text) => Some(redactor.clean(text).into()),
        Value::Array(_) | Value::Object(_) => None,
        plain => Some(plain.clone()),
    };
    members.iter().filter_map(|(name, value)| Some((redactor.clean(name), clean(value)?))).collect()
}
