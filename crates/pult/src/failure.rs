//! Errors as people read them: what went wrong, where, and what to do next.

use std::fmt;

use console::style;
use pult_api::problem::Problem;
use pult_api::restore::UNKNOWN_REPLICAS;
use pult_client::Link;

use crate::ui;

pub const DEAD_REPLICA_HINT: &str =
    "if a replica is gone for good, find it with `pult get replicas`, and run `pult delete replica ID`";

#[derive(Debug)]
pub struct Failure {
    message: String,
    details: Vec<String>,
    hint: Option<String>,
}

impl Failure {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), details: Vec::new(), hint: None }
    }

    /// Adds lines that are listed under the message.
    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(details);
        self
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

impl From<&Problem> for Failure {
    fn from(problem: &Problem) -> Self {
        let Problem { detail, errors, .. } = problem;
        // The detail ends by quoting the errors in one line. Several read better as a list.
        let quote = errors.first().and_then(|it| detail.find(&it.to_string()).or(detail.find(&it.message)));
        let message = match quote.map(|start| detail[..start].trim_end_matches([':', ' '])) {
            None => detail,
            Some(_) if errors.len() == 1 => return Self { hint: hint_for(problem), ..Self::new(detail) },
            Some("") => "the request has several mistakes",
            Some(lead) => lead,
        };
        let details =
            errors.iter().map(|error| match error.message.contains(&format!("({})", error.field)) {
                true => error.message.clone(),
                false => error.to_string(),
            });
        Self { message: message.into(), details: details.collect(), hint: hint_for(problem) }
    }
}

impl From<&pult_client::Error> for Failure {
    fn from(error: &pult_client::Error) -> Self {
        use pult_client::Error;
        let failure = Self::new(error.to_string());
        match error {
            Error::Problem(problem) => Self::from(&**problem),
            Error::Unreachable { cause, .. } if cause.contains("certificate") => {
                failure.hint("if a private authority signed the server's certificate, name it with --ca")
            }
            Error::Unreachable { cause, .. } if cause.contains("InvalidContentType") => {
                failure.hint("it does not speak TLS; write its address with http://")
            }
            Error::Unreachable { .. } => {
                failure.hint("start a server with `pult serve`, or name a running one with --url")
            }
            Error::Unanswered(_) => failure.hint("once the server is back, `pult get operations` tells"),
            Error::Foreign { .. } | Error::Settings(_) | Error::File(_) => failure,
        }
    }
}

/// The server says what is wrong in the API's terms; this adds the command that helps.
fn hint_for(problem: &Problem) -> Option<String> {
    if problem.unconfirmed_replicas.iter().flatten().any(|name| name != UNKNOWN_REPLICAS) {
        return Some(DEAD_REPLICA_HINT.into());
    }
    if let Some(link) = &problem.operation_link {
        return Some(format!(
            "see its steps with `pult get operations {}`",
            Link::given(link).last_segment()
        ));
    }
    let hint = match (problem.status, problem.code.as_str()) {
        (401, _) => {
            "run `pult login`, or set PULT_TOKEN; on the server's machine, `pult token recover` makes an admin's"
        }
        (412, _) => "it was changed meanwhile; run the command again",
        (_, "publication_policy_disabled") => {
            "enable it with `pult apply`: a document of kind AgentPublicationPolicy, with desiredState: \
             enabled, a tierId and modelIds"
        }
        _ => return None,
    };
    Some(hint.into())
}

pub fn report(error: &anyhow::Error) {
    let from_client = error.downcast_ref::<pult_client::Error>().map(Failure::from);
    let failure = error.downcast_ref::<Failure>().or(from_client.as_ref());

    let mut causes = error.chain().map(|cause| match cause.downcast_ref::<pult_client::Error>() {
        Some(refusal) => Failure::from(refusal).message,
        None => cause.to_string(),
    });
    let mut message = causes.next().unwrap_or_default();
    for cause in causes {
        // Many errors quote their cause already.
        if !message.ends_with(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    ui::note(format!("{} {}", style("error:").for_stderr().red().bold(), ui::paragraphs(&message)));
    for detail in failure.iter().flat_map(|failure| &failure.details) {
        ui::note(format!("  {}", ui::line(detail)));
    }
    if let Some(hint) = failure.and_then(|failure| failure.hint.as_ref()) {
        ui::hint(hint);
    }
}
