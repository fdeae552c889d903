//! How to reach Temporal. Every build has these, so that its callers need no conditions.

use secrecy::SecretString;

/// It has no `Debug`, because the address must not reach a log.
#[derive(Clone)]
pub struct TemporalSettings {
    /// `http://HOST:PORT`, or `https://HOST:PORT` for TLS.
    pub url: String,
    pub namespace: String,
    /// PEM. Without it, the system's authorities are trusted.
    pub authority: Option<String>,
    pub identity: Option<TemporalIdentity>,
    pub api_key: Option<SecretString>,
}

/// A client certificate and its key, both in PEM.
#[derive(Clone)]
pub struct TemporalIdentity {
    pub certificate: String,
    pub key: SecretString,
}

impl TemporalSettings {
    pub fn new(url: String, namespace: String) -> Self {
        Self { url, namespace, authority: None, identity: None, api_key: None }
    }
}
