//! A link: TLS 1.3 from end to end between one node and one process of the control plane.
//!
//! It runs over a circuit (`crate::mesh`), which may have no hop at all. Both ends prove a key, so
//! whatever lies between them can only pass the bytes on or drop them.

mod accept;
mod dialer;
pub(crate) mod frame;
pub(crate) mod greeting;
mod keys;
mod pin;
pub(crate) mod tls;

#[cfg(test)]
mod tests;

pub use accept::{Acceptor, Applicant};
pub use dialer::{DialError, Dialer, LinkSettings, MeshSettings, SetupError};
pub use greeting::{Purpose, Relay, Welcome};
pub use keys::{Identity, InvalidKey, PublicKey, Signature};
use tokio::io::{AsyncRead, AsyncWrite};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// What is written may stay in a buffer until it is flushed.
pub type Stream = Box<dyn Duplex>;
