//! The settings of the Model API, and its start.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use anyhow::anyhow;
use pult_control::{ControlPlane, ModelApi, ModelApiSettings};
use pult_net::{ListenError, Listener};
use tokio_util::sync::CancellationToken;

use super::data_folder;

const URL_FILE: &str = "model-api.url";

#[derive(clap::Args, Clone)]
pub struct ModelApiArgs {
    /// Serve the Model API here, over mutual TLS; a client's files go to the data folder's `ssl`
    #[arg(long, env = "PULT_MODEL_LISTEN", value_name = "ADDR", help_heading = "Model API")]
    model_listen: Option<SocketAddr>,
    /// A further name or IP address by which clients reach it; may be repeated
    #[arg(long = "model-host", env = "PULT_MODEL_HOST", value_name = "HOST", value_delimiter = ',', help_heading = "Model API", value_parser = host)]
    model_hosts: Vec<String>,
    /// How long its certificates last; they are replaced halfway through
    #[arg(long, env = "PULT_MODEL_CERT_LIFETIME", value_name = "D", default_value = "90d", help_heading = "Model API", value_parser = lifetime)]
    model_cert_lifetime: Duration,
}

fn host(text: &str) -> Result<String, &'static str> {
    let is_name = text.len() <= 253
        && text.split('.').all(|label| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        });
    let is_host = is_name || text.parse::<IpAddr>().is_ok();
    is_host.then(|| text.into()).ok_or("expected a DNS name or an IP address, without a port")
}

fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(10)..=Duration::from_secs(3653 * 24 * 3600);
    let length = humantime::parse_duration(text).ok().filter(|length| allowed.contains(length));
    length.ok_or("expected a time from 10s to 10y, such as 90d")
}

impl ModelApiArgs {
    pub async fn start(
        &self,
        control: &ControlPlane,
        data: &Path,
        stop: CancellationToken,
    ) -> anyhow::Result<()> {
        let Some(address) = self.model_listen else { return Ok(()) };
        let listener = Listener::bind(address, None).map_err(|error| match error {
            ListenError::InUse(_) => anyhow!("{address} is already in use; choose another --model-listen"),
            other => other.into(),
        })?;
        let mut hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
        hosts.extend(host(&rustix::system::uname().nodename().to_string_lossy()));
        hosts.extend((!address.ip().is_unspecified()).then(|| address.ip().to_string()));
        hosts.extend(self.model_hosts.iter().cloned());
        hosts.sort();
        hosts.dedup();
        let settings = ModelApiSettings { folder: data.into(), hosts, lifetime: self.model_cert_lifetime };
        let api = ModelApi::open(control, settings).await?;
        let url = listener.url().replacen("http", "https", 1);
        data_folder::write_private(&data.join(URL_FILE), &url)?;
        tracing::info!(
            "the Model API is on {url}, and a client's files are in {}",
            data.join("ssl").display()
        );
        tokio::spawn(async move {
            if let Err(error) = api.serve(listener, stop).await {
                tracing::error!("the Model API has failed: {error}");
            }
        });
        Ok(())
    }
}
