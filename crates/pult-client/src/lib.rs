//! The typed client of pult's management API.

mod agent;
mod artifacts;
mod blobs;
mod command;
mod error;
pub mod issuer;
mod link;
mod query;
mod replication;
mod transport;
mod watch;

pub use agent::{Reply, message_request};
pub use blobs::Progress;
pub use command::{Answer, Command};
pub use error::Error;
pub use link::Link;
pub use transport::{Client, Connection, TokenSource, is_loopback};
pub use watch::Watch;
