//! Errors of the management API (RFC 9457).

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Problem {
    /// The class of the error, one for each status.
    pub title: String,
    pub status: u16,
    /// A stable name for programs to branch on.
    pub code: String,
    /// What went wrong and what to do, for people.
    pub detail: String,
    #[serde(default)]
    pub errors: Vec<FieldError>,
    /// The operation that the command started, where it started one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation_link: Option<String>,
    /// The names of the replicas that had not confirmed when the time was up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unconfirmed_replicas: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldError {
    pub field: String,
    pub message: String,
}

impl Problem {
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        let title = match status {
            400 => "InvalidRequest",
            401 => "Unauthenticated",
            403 => "Forbidden",
            404 => "NotFound",
            405 => "MethodNotAllowed",
            409 => "Conflict",
            412 => "PreconditionFailed",
            413 => "TooLarge",
            423 => "Locked",
            429 => "TooManyRequests",
            502 => "BadGateway",
            503 => "Unavailable",
            504 => "VerificationTimeout",
            _ => "InternalError",
        };
        Self { title: title.into(), status, code: code.into(), detail: detail.into(), ..Self::default() }
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}: {}", self.field, self.message)
    }
}
