//! All that a flow can reach beyond its own nodes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::{ExposeSecret as _, SecretString};

use crate::gateway::Gateway;
use crate::outside::Outside;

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

    pub fn without_secrets(&self, text: String) -> String {
        let mut values: Vec<_> = self.secrets.values().map(|secret| secret.expose_secret()).collect();
        // One secret may be a part of another.
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        values.retain(|value| !value.is_empty());
        values.into_iter().fold(text, |text, value| text.replace(value, "[secret]"))
    }
}
