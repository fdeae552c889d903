//! SpiceDB as the authorizer.
//!
//! A relationship counts only if the store has it and SpiceDB affirms it. So a grant waits for SpiceDB, a
//! removal waits for nothing, and `decide` stays a pure function of the caller.

#![cfg_attr(not(feature = "spicedb"), allow(dead_code))]

mod affirm;
#[cfg_attr(not(feature = "spicedb"), path = "no_client.rs")]
mod client;
mod examine;
mod ledger;
mod outbox;
mod relay;
mod schema;
mod tuple;
#[cfg(feature = "spicedb")]
mod wire;

use std::time::Duration;

pub use affirm::{await_requester, confirm};
pub use examine::{SpiceDbContents, SpiceDbReport};
pub use ledger::switch;
pub use outbox::{queue_record, queue_requester};
pub use relay::keep_in_step;
use secrecy::SecretString;

use self::client::Client;
use self::tuple::Tuple;
use crate::error::Error;

/// By default SpiceDB takes 1,000 updates in a write, and reads as many.
const BATCH: usize = 500;

pub struct SpiceDbSettings {
    /// `https://HOST:PORT`, or `http://` for plain text.
    pub url: String,
    pub key: SecretString,
    /// The authorities to trust, as PEM, in place of the system's.
    pub ca: Option<String>,
    /// Of the names of pult's definitions.
    pub prefix: String,
    /// For one call.
    pub timeout: Duration,
    pub reconcile_every: Duration,
}

pub struct SpiceDb {
    client: Client,
    prefix: String,
    reconcile_every: Duration,
}

impl SpiceDb {
    pub fn new(settings: &SpiceDbSettings) -> Result<Self, String> {
        let (prefix, reconcile_every) = (settings.prefix.clone(), settings.reconcile_every);
        Ok(Self { client: Client::new(settings)?, prefix, reconcile_every })
    }
}

#[derive(Default)]
struct Page {
    tuples: Vec<Tuple>,
    /// At which they were read.
    token: String,
    next: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("SpiceDB cannot be reached")]
    Unreachable,
    #[error("SpiceDB did not answer in time")]
    Silent,
    #[error("SpiceDB's certificate is not trusted, or is for another name")]
    Certificate,
    #[error("SpiceDB refuses pult's preshared key")]
    Key,
    #[error("SpiceDB refused the request ({0})")]
    Refused(String),
    #[error("SpiceDB's answer is incomplete")]
    Incomplete,
    #[error("SpiceDB's schema has syntax that pult cannot read, so pult leaves it alone")]
    UnreadableSchema,
    #[error("SpiceDB holds another installation's relationships under this prefix")]
    Foreign,
    #[error("SpiceDB does not hold all of pult's relationships yet; if that lasts, `pult doctor` says why")]
    Behind,
    #[error("another process has written to SpiceDB meanwhile")]
    Overtaken,
}

fn unavailable(detail: impl Into<String>) -> Error {
    Error::new(503, "authorizer_unavailable", detail)
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        unavailable(fault.to_string())
    }
}
