//! What a call to the cluster can end in. No message holds its address.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the cluster's settings cannot be used: {0}")]
    Settings(String),
    #[error("the cluster cannot be reached: {0}")]
    Unreachable(String),
    #[error("the cluster has no kind {kind} in {api_version}")]
    UnknownKind { api_version: String, kind: String },
    #[error("{0}")]
    Malformed(String),
    /// The API server's own words, which name the missing right or the policy.
    #[error("{message}")]
    Refused { status: u16, message: String },
}

impl Error {
    pub const fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// Whether the same call may succeed later, with nothing changed.
    pub const fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { status: 409 | 429 | 500.., .. })
    }
}
