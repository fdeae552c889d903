//! The one way by which a flow's own requests leave the process.

mod address;
mod client;
mod firewall;
mod guard;
mod home;
pub(crate) mod html;
mod pattern;
mod request;
mod response;
mod rows;
pub(crate) mod settings;

use std::time::Duration;

pub use address::{Reach, destination, reach};
pub(crate) use client::Outside;
pub use firewall::{Opening, openings};
pub(crate) use guard::{Guard, Refusal};
pub(crate) use home::Home;
pub use pattern::check_host_pattern;
pub(crate) use request::{Request, parse_url};
pub(crate) use response::{Answer, Response};
pub(crate) use rows::Rows;

/// The output that a tool runs. No edge leaves it: it gives the text that lfx shows a model.
pub(crate) const FOR_MODEL: &str = "for_model";

/// For one body, both as sent and as unpacked.
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_REDIRECTS: usize = 10;
const MAX_URL_BYTES: usize = 8 << 10;
/// For one request, with its redirects and its body, whatever the node says.
const MAX_TIME: Duration = Duration::from_secs(120);

/// These name a host at most: a path or a query may hold a secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum OutsideError {
    #[error("the host {host} {refusal}")]
    Refused { host: String, refusal: Refusal },
    #[error("the address is not an http or https URL of at most {} KiB", MAX_URL_BYTES >> 10)]
    BadUrl,
    #[error("the host {0} is not found")]
    Unresolved(String),
    #[error("the host {0} cannot be reached, or its certificate is not trusted")]
    Unreachable(String),
    #[error("the answer was broken off")]
    BrokenOff,
    #[error("the request did not end within its timeout")]
    TimedOut,
    #[error("the request was redirected more than {MAX_REDIRECTS} times")]
    TooManyRedirects,
    #[error("the request was redirected to another origin, where its body is not sent")]
    BodyRedirected,
    #[error("the request carries a secret, so it goes only to the origin of the URL that the node holds")]
    AwayFromHome,
    #[error("the answer is over the limit of {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the answer is damaged, or compressed with neither gzip nor deflate")]
    Undecodable,
    #[error("the server answered HTTP {0}")]
    Status(u16),
    #[error("TLS cannot be set up")]
    Tls,
}

/// Parsing megabytes would hold up the agent's other calls.
pub(crate) async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and drops this task next.
        Err(Err(_)) => std::future::pending().await,
    }
}

#[cfg(test)]
pub(crate) mod tests;
