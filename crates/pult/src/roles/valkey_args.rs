//! The settings for limits that replicas share.

use std::path::PathBuf;

use clap::Args;
use pult_replica::{Sharing, Valkey, ValkeySettingError};

#[derive(Args, Clone)]
pub struct ValkeyOptions {
    /// A Valkey or Redis through which replicas share limits and budgets, as redis://:PASSWORD@HOST:PORT or rediss://…
    #[arg(long, env = "PULT_VALKEY", value_name = "URL", hide_env_values = true)]
    valkey: Option<String>,
    /// A PEM file with the authority of Valkey's certificate, in place of the system's
    #[arg(long, env = "PULT_VALKEY_CA", value_name = "FILE", requires = "valkey")]
    valkey_ca: Option<PathBuf>,
}

impl ValkeyOptions {
    /// Not a `value_parser`, since clap would print a refused URL with its password.
    pub fn server(&self) -> Result<Option<Valkey>, ValkeySettingError> {
        self.valkey.as_deref().map(|url| Valkey::new(url, self.valkey_ca.as_deref())).transpose()
    }

    pub fn sharing(&self, is_embedded: bool) -> Result<Option<Sharing>, ValkeySettingError> {
        Ok(self.server()?.map(|valkey| Sharing { valkey, is_embedded }))
    }
}
