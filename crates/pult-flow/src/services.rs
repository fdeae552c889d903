//! All that a flow can reach beyond its own nodes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::{ExposeSecret as _, SecretString};

use crate::gateway::Gateway;
use crate::outside::Outside;
use crate::scrub::Scrubber;

/// The values of a flow's variables, by their names in lower case.
pub type Secrets = BTreeMap<String, SecretString>;

pub(crate) struct Services {
    pub gateway: Gateway,
    pub secrets: Secrets,
    pub outside: Arc<Outside>,
    /// Replaces the origin of Web Search's engines.
    pub search_url: Option<String>,
    pub data_folder: PathBuf,
}

impl Services {
    /// The value of a variable, as a flow spells its name.
    pub fn secret(&self, name: &str) -> Option<&str> {
        self.secrets.get(&name.to_lowercase()).map(|secret| secret.expose_secret())
    }

    /// For an error.
    pub fn without_secrets(&self, text: String) -> String {
        Scrubber::new(&self.secrets).scrub_error(text)
    }
}
