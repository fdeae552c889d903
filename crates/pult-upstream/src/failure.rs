//! What can go wrong with a provider, and what each failure says about it.

use std::io;

use http::StatusCode;

/// It holds no text from outside, so neither an address nor a credential can travel in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("has a host name that cannot be resolved")]
    Unresolved,
    #[error("cannot be reached ({0})")]
    Unreachable(io::ErrorKind),
    #[error("cannot be reached (no connection in time)")]
    ConnectTimedOut,
    #[error("cannot be reached (the outbound proxy {0})")]
    Proxy(ProxyFailure),
    #[error("has a certificate that is not trusted, or does not speak TLS")]
    Tls,
    #[error("closed the connection without an answer")]
    Closed,
    #[error("broke off its answer")]
    BrokeOff,
    #[error("did not answer in time")]
    TimedOut,
    #[error("sent an answer that cannot be understood")]
    Malformed,
    #[error("sent an answer that is too large")]
    TooLarge,
    #[error("refused pult's credential for it; your key is fine")]
    RefusedCredential,
    #[error("does not allow this with pult's credential for it (HTTP 403); your key is fine")]
    Forbidden,
    #[error("does not have this model or route (HTTP 404)")]
    NoSuchModel,
    /// With the seconds that it asked to wait.
    #[error("is at its own rate limit")]
    RateLimited(Option<u64>),
    #[error("answered HTTP {0}")]
    Status(u16),
    #[error("reported an error within its answer")]
    Reported,
    #[error("reported a failure of its own within its answer")]
    ReportedOutage,
    #[error("has an endpoint or a credential that cannot be put in a request")]
    Misconfigured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProxyFailure {
    #[error("does not answer")]
    Unreachable,
    #[error("wants another user or password")]
    RefusedCredential,
    #[error("answered HTTP {0}")]
    Status(u16),
}

impl Failure {
    /// `None` for a success, and for a complaint about the request itself.
    pub const fn of_status(status: StatusCode, retry_after: Option<u64>) -> Option<Self> {
        Some(match status.as_u16() {
            200..300 | 400 | 413 | 415 | 422 => return None,
            401 => Self::RefusedCredential,
            403 => Self::Forbidden,
            404 => Self::NoSuchModel,
            407 => Self::Proxy(ProxyFailure::RefusedCredential),
            408 | 504 => Self::TimedOut,
            429 => Self::RateLimited(retry_after),
            other => Self::Status(other),
        })
    }

    /// For an operator, who needs no word about a caller's key.
    pub fn reason(self) -> String {
        self.to_string().trim_end_matches("; your key is fine").into()
    }

    pub(crate) const fn is_about_connecting(self) -> bool {
        matches!(
            self,
            Self::Unresolved
                | Self::Unreachable(_)
                | Self::ConnectTimedOut
                | Self::Proxy(_)
                | Self::Tls
                | Self::Misconfigured
        )
    }

    pub(crate) const fn is_about_credential(self) -> bool {
        matches!(self, Self::RefusedCredential | Self::Forbidden)
    }

    /// No request can bring it about. Any other failure may be one caller's doing: there are bodies
    /// that crash a server, outlast a timeout, trip a filter or exceed a rate limit by themselves.
    pub(crate) const fn is_beyond_callers(self) -> bool {
        self.is_about_connecting() || matches!(self, Self::RefusedCredential)
    }

    /// It is about one request, and the next may well succeed.
    pub(crate) const fn says_nothing(self) -> bool {
        // 402 is an account without credit.
        matches!(self, Self::TooLarge | Self::Reported | Self::Status(400..=401 | 403..500))
    }

    /// It is also how a server turns down an API that the model is not made for.
    pub(crate) const fn may_be_wrong_api(self) -> bool {
        matches!(self, Self::NoSuchModel | Self::Status(501))
    }

    /// Asking again in a moment may help.
    pub(crate) const fn is_passing(self) -> bool {
        matches!(
            self,
            Self::Unresolved
                | Self::Unreachable(_)
                | Self::ConnectTimedOut
                | Self::Proxy(ProxyFailure::Unreachable | ProxyFailure::Status(500..))
                | Self::Closed
                | Self::BrokeOff
                | Self::ReportedOutage
                | Self::TimedOut
                | Self::Status(500 | 502..)
        )
    }
}
