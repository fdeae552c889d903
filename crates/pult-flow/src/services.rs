//! All that a flow can reach beyond its own nodes.

use std::collections::BTreeMap;
use std::path::PathBuf;

use secrecy::SecretString;

use crate::gateway::Gateway;

/// The values of a flow's variables, by their names in lower case.
pub type Secrets = BTreeMap<String, SecretString>;

pub(crate) struct Services {
    pub gateway: Gateway,
    pub secrets: Secrets,
    pub allowed_hosts: Vec<String>,
    pub data_folder: PathBuf,
}
