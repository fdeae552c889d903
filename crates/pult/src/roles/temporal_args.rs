//! The settings of Temporal.

use std::path::PathBuf;

use anyhow::{Context as _, ensure};
use clap::builder::NonEmptyStringValueParser as NotEmpty;
use pult_engine::{TemporalIdentity, TemporalSettings};
use reqwest::Url;

use crate::text;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Temporal")]
pub struct TemporalOptions {
    /// Run operations on this Temporal: HOST:PORT, or https://HOST:PORT for TLS
    #[arg(long, env = "PULT_TEMPORAL", value_name = "ADDR", hide_env_values = true)]
    temporal: Option<String>,
    /// Its namespace, which must exist
    #[arg(long, env = "PULT_TEMPORAL_NAMESPACE", value_name = "NAME", default_value = "control-plane", value_parser = NotEmpty::new())]
    temporal_namespace: String,
    /// A PEM file with the authority of its certificate; turns on TLS [default: the system's]
    #[arg(long, env = "PULT_TEMPORAL_CA", value_name = "FILE", requires = "temporal")]
    temporal_ca: Option<PathBuf>,
    /// A PEM file with pult's client certificate; turns on TLS
    #[arg(long, env = "PULT_TEMPORAL_CERT", value_name = "FILE", requires_all = ["temporal", "temporal_key"])]
    temporal_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key
    #[arg(long, env = "PULT_TEMPORAL_KEY", value_name = "FILE", requires = "temporal_cert")]
    temporal_key: Option<PathBuf>,
    /// An API key; turns on TLS. Prefer the variable: other users can see a flag
    #[arg(
        long,
        env = "PULT_TEMPORAL_API_KEY",
        value_name = "KEY",
        hide_env_values = true,
        requires = "temporal"
    )]
    temporal_api_key: Option<String>,
}

impl TemporalOptions {
    pub fn settings(&self) -> anyhow::Result<Option<TemporalSettings>> {
        let Some(address) = &self.temporal else { return Ok(None) };
        ensure!(
            cfg!(feature = "temporal"),
            "--temporal: this pult was built without Temporal; build it with `cargo build --release --features full`"
        );
        let needs_tls =
            self.temporal_ca.is_some() || self.temporal_cert.is_some() || self.temporal_api_key.is_some();
        let mut settings = TemporalSettings::new(url(address, needs_tls)?, self.temporal_namespace.clone());
        if let Some(ca) = &self.temporal_ca {
            pult_net::client_tls(Some(ca))?;
            settings.authority = Some(text::read(ca)?);
        }
        if let Some((certificate, key)) = self.temporal_cert.as_ref().zip(self.temporal_key.as_ref()) {
            // It checks that the two belong together, which is the same for a client.
            pult_net::server_tls(certificate, key)?;
            settings.identity = Some(TemporalIdentity {
                certificate: text::read(certificate)?,
                key: text::read(key)?.into(),
            });
        }
        if let Some(key) = self.temporal_api_key.as_deref().map(str::trim) {
            let is_header_text = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(is_header_text, "--temporal-api-key: expected printable ASCII without spaces");
            settings.api_key = Some(key.into());
        }
        Ok(Some(settings))
    }
}

/// Not a parser of clap's, whose errors quote the value.
fn url(address: &str, needs_tls: bool) -> anyhow::Result<String> {
    let (scheme, rest) =
        address.split_once("://").unwrap_or((if needs_tls { "https" } else { "http" }, address));
    let is_host_and_port = |url: &Url| {
        let has_port =
            rest.trim_end_matches('/').rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        matches!(url.scheme(), "http" | "https")
            && has_port
            && url.path() == "/"
            && !rest.contains(['@', '?', '#'])
    };
    let url = Url::parse(&format!("{scheme}://{rest}")).ok().filter(is_host_and_port);
    let url = url.context("--temporal: expected HOST:PORT or https://HOST:PORT, such as 127.0.0.1:7233")?;
    ensure!(
        url.scheme() == "https" || !needs_tls,
        "--temporal: http:// is without TLS, which a certificate or an API key needs"
    );
    Ok(url.into())
}

#[cfg(test)]
mod tests {
    use super::url;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        assert_eq!(url("temporal:7233", false).unwrap(), "http://temporal:7233/");
        assert_eq!(url("[::1]:7233", true).unwrap(), "https://[::1]:7233/");
        assert_eq!(url("https://temporal:443/", false).unwrap(), "https://temporal/");
        for wrong in
            ["", "hidden", ":7233", "hidden:99999", "grpc://hidden:1", "a:hidden@b:1", "hidden:1/a:1"]
        {
            let error = url(wrong, false).unwrap_err().to_string();
            assert!(error.contains("HOST:PORT") && !error.contains("hidden"), "{wrong}: {error}");
        }
        assert!(url("http://temporal:7233", true).unwrap_err().to_string().contains("without TLS"));
    }
}
