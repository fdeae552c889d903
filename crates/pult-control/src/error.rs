//! The one error type. It is a problem for the client; what only operators may see is logged.

use std::fmt::Display;

use pult_api::problem::{FieldError, Problem};
use pult_engine::StepError;
use pult_store::Address;

const HIDDEN: &str = "hidden";
/// The code by which a step says that another worker must run it.
pub const ELSEWHERE: &str = "elsewhere";

#[derive(Clone, Debug)]
pub struct Error(pub Box<Problem>);

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(status: u16, code: &str, detail: impl Into<String>) -> Self {
        Self(Box::new(Problem::new(status, code, detail)))
    }

    pub fn invalid(field: &str, message: impl Into<String>) -> Self {
        Self::with_fields(
            "invalid_request",
            vec![FieldError { field: field.into(), message: message.into() }],
        )
    }

    pub fn with_fields(code: &str, errors: Vec<FieldError>) -> Self {
        const SUMMARISED: usize = 5;
        let mut parts: Vec<_> = errors.iter().take(SUMMARISED).map(ToString::to_string).collect();
        if errors.len() > SUMMARISED {
            parts.push(format!("and {} more", errors.len() - SUMMARISED));
        }
        Self(Box::new(Problem { errors, ..Problem::new(400, code, parts.join("; ")) }))
    }

    pub fn not_found(address: &Address) -> Self {
        Self::new(404, "not_found", format!("{address} does not exist"))
    }

    /// A refusal that the client cannot tell from [`Error::not_found`].
    pub fn hidden(address: &Address) -> Self {
        Self::concealed(Self::not_found(address).0.detail)
    }

    pub fn concealed(detail: impl Into<String>) -> Self {
        Self::new(404, HIDDEN, detail)
    }

    pub fn is_hidden(&self) -> bool {
        self.0.code == HIDDEN
    }

    /// As the client gets it.
    pub fn into_problem(self) -> Box<Problem> {
        if self.is_hidden() { Self::new(404, "not_found", self.0.detail).0 } else { self.0 }
    }

    pub fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(403, "forbidden", detail)
    }

    pub fn conflict(code: &str, detail: impl Into<String>) -> Self {
        Self::new(409, code, detail)
    }

    pub fn internal(cause: impl Display) -> Self {
        tracing::error!("{cause}");
        Self::new(500, "internal", "pult met a fault of its own; the server's log has the cause")
    }
}

impl From<pult_store::Error> for Error {
    fn from(error: pult_store::Error) -> Self {
        if matches!(error, pult_store::Error::TooManyGroups(_)) {
            return Self::invalid("groupBy", error.to_string());
        }
        if matches!(error, pult_store::Error::Unstorable) {
            return Self::new(400, "invalid_request", format!("the request {error}"));
        }
        tracing::error!("{error}");
        let detail = if error.is_disk_full() {
            "the database's disk is full; make room there, and try again"
        } else {
            "the database cannot be used right now; the server's log has the cause"
        };
        Self::new(503, "store_unavailable", detail)
    }
}

/// A client's JSON never arrives here: that is refused by field. This is our own, stored or made.
impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // serde quotes the value that it stumbled on, which may be private.
        Self::internal(format!("a stored record does not have its kind's shape ({:?})", error.classify()))
    }
}

impl From<Error> for StepError {
    fn from(Error(problem): Error) -> Self {
        if problem.code == ELSEWHERE {
            Self::Elsewhere
        } else if problem.status >= 500 {
            Self::retry(&problem.code, problem.detail)
        } else {
            Self::fail(&problem.code, problem.detail)
        }
    }
}

/// Collects what is wrong with a request, so that one answer can name all of it.
#[derive(Default)]
pub struct Findings(Vec<FieldError>);

impl Findings {
    /// A request with more mistakes than this is not worth describing in full.
    const MOST: usize = 100;

    pub fn add(&mut self, field: impl Into<String>, message: impl Into<String>) {
        if self.0.len() < Self::MOST {
            self.0.push(FieldError { field: field.into(), message: message.into() });
        }
    }

    pub fn require(&mut self, holds: bool, field: &str, message: &str) {
        if !holds {
            self.add(field, message);
        }
    }

    /// For a name that people choose, and that tables show on one line.
    pub fn require_line(&mut self, text: &str, field: &str) {
        let fits = text.chars().count() <= 256 && !text.chars().any(char::is_control);
        self.require(fits, field, "must be one line of at most 256 characters");
    }

    pub fn mention(&self, field: &str) -> bool {
        self.0.iter().any(|error| error.field == field)
    }

    pub fn into_error(self) -> Error {
        Error::with_fields("invalid_request", self.0)
    }

    pub fn into_result(self) -> Result<()> {
        if self.0.is_empty() { Ok(()) } else { Err(self.into_error()) }
    }
}
