//! The typed client of pult's management API.

mod error;
mod replication;
mod transport;

pub use error::Error;
pub use transport::{Client, Connection};
