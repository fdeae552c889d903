//! The one way by which a flow's own requests leave the process.

mod address;
mod client;
mod guard;
mod pattern;
mod request;
mod response;
mod scrub;

use std::time::Duration;

pub(crate) use client::Outside;
pub(crate) use guard::{Guard, Refusal};
pub use pattern::check_host_pattern;
pub(crate) use request::{Request, parse_url};
pub(crate) use response::{Answer, Response};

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
    #[error("the answer is over the limit of {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the answer is damaged, or compressed with neither gzip nor deflate")]
    Undecodable,
    #[error("the server answered HTTP {0}")]
    Status(u16),
    #[error("TLS cannot be set up")]
    Tls,
}

#[cfg(test)]
pub(crate) mod tests;
