//! Choosing a provider's model for a call, and reaching it. It reads no request's body.
//!
//! A call finds its [`Offer`] in the [`Directory`], takes an [`Attempt`] from it, sends, and says how
//! that went. While a target is healthy, none of this takes a lock that all callers share.

mod adapter;
mod attempts;
mod client;
mod cooldown;
mod directory;
mod failure;
mod health;
mod listing;
mod offers;
mod provider;
mod redact;
mod target;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;

pub use crate::attempts::{Attempt, Attempts, Cooling};
pub use crate::client::{Answer, AnswerBody, Call, JSON, Network, Progress};
pub use crate::directory::Directory;
pub use crate::failure::{Failure, ProxyFailure};
pub use crate::listing::list_models;
pub use crate::offers::{Offer, Offers};
pub use crate::redact::Redactor;
pub use crate::target::{Patience, Target};

#[derive(Clone, Debug)]
pub struct Settings {
    /// A PEM file with authorities to trust besides the system's.
    pub ca: Option<PathBuf>,
    /// `http://[USER:PASSWORD@]HOST[:PORT]`
    pub proxy: Option<SecretString>,
    /// What is reached without the proxy. An item may be a list with commas.
    pub no_proxy: Vec<String>,
    /// For an answer's start and for a pause within it, unless a route or a provider says otherwise.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self { ca: None, proxy: None, no_proxy: Vec::new(), timeout: Duration::from_secs(600) }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Tls(#[from] pult_net::TlsError),
    #[error(
        "the upstream proxy {0}; write it as http://[USER:PASSWORD@]HOST[:PORT], with the password percent-encoded"
    )]
    Proxy(&'static str),
    #[error("item {0} of the no-proxy list is not a host, a domain, an IP address or a CIDR range")]
    NoProxy(usize),
}
