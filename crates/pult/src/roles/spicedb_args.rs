//! The settings of SpiceDB.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use pult_control::SpiceDbSettings;
use reqwest::Url;

use super::args::timeout;
use crate::text;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "SpiceDB")]
pub struct SpiceDbOptions {
    /// SpiceDB's gRPC port, as HOST:PORT. It is TLS but on loopback; https:// or http:// in front says which
    #[arg(long, env = "PULT_SPICEDB", value_name = "ADDR", hide_env_values = true)]
    spicedb: Option<String>,
    /// Its preshared key. Prefer the variable or the file: other users can see a flag
    #[arg(long, env = "PULT_SPICEDB_KEY", value_name = "KEY", hide_env_values = true)]
    spicedb_key: Option<String>,
    /// A file with that key
    #[arg(long, env = "PULT_SPICEDB_KEY_FILE", value_name = "FILE", conflicts_with = "spicedb_key")]
    spicedb_key_file: Option<PathBuf>,
    /// A PEM file with the authorities to trust for it, in place of the system's
    #[arg(long, env = "PULT_SPICEDB_CA", value_name = "FILE")]
    spicedb_ca: Option<PathBuf>,
    /// What the names of pult's definitions start with. Each installation needs its own
    #[arg(long, env = "PULT_SPICEDB_PREFIX", value_name = "NAME", default_value = "pult", value_parser = prefix)]
    spicedb_prefix: String,
    /// How long one call to it may take
    #[arg(long, env = "PULT_SPICEDB_TIMEOUT", value_name = "D", default_value = "5s", value_parser = timeout)]
    spicedb_timeout: Duration,
    /// How often all its relationships are compared with the database's
    #[arg(long, env = "PULT_SPICEDB_RECONCILE_EVERY", value_name = "D", default_value = "5m", value_parser = timeout)]
    spicedb_reconcile_every: Duration,
}

impl SpiceDbOptions {
    pub fn settings(&self) -> anyhow::Result<Option<SpiceDbSettings>> {
        let Some(address) = &self.spicedb else {
            // Whoever sets a key believes that SpiceDB decides.
            let is_meant = self.spicedb_key.is_some() || self.spicedb_key_file.is_some();
            ensure!(!is_meant, "SpiceDB's key is set, and its address is not; add --spicedb HOST:PORT");
            return Ok(None);
        };
        if cfg!(not(feature = "spicedb")) {
            anyhow::bail!(
                "this pult was built without SpiceDB; build it with `--features spicedb`, or `full`"
            );
        }
        // The parser's own error would repeat the address.
        let url = url(address, self.spicedb_ca.is_some())
            .context("--spicedb must be HOST:PORT, https://HOST:PORT or http://HOST:PORT")?;
        let from_file = self.spicedb_key_file.as_deref().map(text::read).transpose()?;
        let key =
            from_file.as_deref().or(self.spicedb_key.as_deref()).map(str::trim).filter(|key| !key.is_empty());
        let key =
            key.context("SpiceDB needs its preshared key: set PULT_SPICEDB_KEY or --spicedb-key-file")?;
        if let Some(ca) = &self.spicedb_ca {
            ensure!(url.starts_with("https:"), "--spicedb-ca is for TLS, and --spicedb asks for plain text");
            pult_net::client_tls(Some(ca))?;
        }
        Ok(Some(SpiceDbSettings {
            url,
            key: key.into(),
            ca: self.spicedb_ca.as_deref().map(text::read).transpose()?,
            prefix: self.spicedb_prefix.clone(),
            timeout: self.spicedb_timeout,
            reconcile_every: self.spicedb_reconcile_every,
        }))
    }
}

fn url(address: &str, has_ca: bool) -> Option<String> {
    let plain = format!("http://{address}");
    let text = match address.contains("://") {
        true => address.to_owned(),
        false if pult_client::is_loopback(&plain) && !has_ca => plain,
        false => format!("https://{address}"),
    };
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let origin = url.origin().ascii_serialization();
    (url.as_str() == format!("{origin}/")).then_some(origin)
}

fn prefix(text: &str) -> Result<String, &'static str> {
    let is_valid = (3..=63).contains(&text.len())
        && text.starts_with(|first: char| first.is_ascii_lowercase())
        && !text.ends_with('_')
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    is_valid
        .then(|| text.into())
        .ok_or("expected 3 to 63 of a-z, 0-9 and _, with a letter first and no _ last")
}

#[cfg(test)]
mod tests {
    use super::url;

    #[test]
    fn plain_text_is_for_loopback_or_asked_for() {
        for (address, has_ca, expected) in [
            ("spicedb.example:50051", false, Some("https://spicedb.example:50051")),
            ("127.0.0.1.example:1", false, Some("https://127.0.0.1.example:1")),
            ("localhost:50051", false, Some("http://localhost:50051")),
            ("[::1]:50051", false, Some("http://[::1]:50051")),
            ("localhost:50051", true, Some("https://localhost:50051")),
            ("http://spicedb.example:50051/", false, Some("http://spicedb.example:50051")),
            ("grpc://spicedb.example:50051", false, None),
            ("https://key@spicedb.example", false, None),
            ("spicedb.example:50051/v1", false, None),
            ("", false, None),
        ] {
            assert_eq!(url(address, has_ca).as_deref(), expected, "{address}");
        }
    }
}
