use pult_api::problem::Problem;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server refused the request.
    #[error("{}", .0.detail)]
    Problem(Box<Problem>),
    /// No answer came. A command may or may not have been accepted.
    #[error("cannot reach pult at {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("{server} gave an answer that is not pult's (HTTP {status}); check the address")]
    Foreign { server: String, status: u16 },
    /// A command was sent, again and again, and every answer was lost.
    #[error("the command may or may not have been accepted: {0}")]
    Unanswered(Box<Error>),
    /// The client cannot be made from these settings.
    #[error("{0}")]
    Settings(String),
    /// A file on this machine cannot be read or written.
    #[error("{0}")]
    File(String),
}

impl Error {
    pub fn problem(&self) -> Option<&Problem> {
        match self {
            Self::Problem(problem) => Some(problem),
            _ => None,
        }
    }

    /// Whether the same request may fare better in a moment. A proxy in front of pult answers 502
    /// to 504 in its own words.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Foreign { status: 502..=504, .. } => true,
            Self::Problem(problem) => problem.status == 503,
            _ => false,
        }
    }
}
