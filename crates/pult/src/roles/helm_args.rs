//! The settings for services, and for the helm that installs them.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pult_control::ServiceSettings;
use pult_kube::Cluster;
use pult_kube::helm::{self, Helm};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Services")]
pub struct HelmOptions {
    /// helm 4: a path, or a name on PATH
    #[arg(long, env = "PULT_HELM", value_name = "PROGRAM", default_value = "helm")]
    pub helm: PathBuf,
    /// Variables to pass on to helm, such as HTTPS_PROXY or SSL_CERT_FILE. It gets no others
    #[arg(long, env = "PULT_HELM_ENV", value_name = "NAME", value_delimiter = ',', value_parser = variable)]
    helm_env: Vec<String>,
    /// How many releases may be installed or upgraded at a time
    #[arg(long, env = "PULT_HELM_CONCURRENCY", value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    helm_concurrency: u16,
    /// How often each service is compared with the cluster
    #[arg(long, env = "PULT_SERVICE_INTERVAL", value_name = "D", default_value = "30s", value_parser = super::args::timeout)]
    service_interval: Duration,
}

impl HelmOptions {
    pub fn settings(
        &self,
        cluster: Option<&Cluster>,
        data: &Path,
        instance: &str,
    ) -> anyhow::Result<ServiceSettings> {
        let passed = self.helm_env.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?)));
        let settings = helm::Settings {
            program: self.helm.clone(),
            environment: passed.collect(),
            concurrency: self.helm_concurrency.into(),
            locks: std::path::absolute(data)?.join("helm"),
            instance: instance.into(),
        };
        let helm = cluster.map(|cluster| Helm::new(settings, cluster.clone())).transpose()?;
        Ok(ServiceSettings { helm, interval: self.service_interval })
    }
}

fn variable(name: &str) -> Result<String, &'static str> {
    if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        Err("expected a variable's name, without its value")
    } else if ["HELM_KUBE", "HELM_DRIVER", "PULT_"].iter().any(|start| name.starts_with(start)) {
        Err("this would lead helm away from pult's cluster, or show it pult's settings")
    } else {
        Ok(name.into())
    }
}
