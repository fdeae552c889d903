//! The settings that name a Kubernetes cluster.

use std::path::PathBuf;

use anyhow::ensure;
use pult_kube::{Access, Cluster, is_dns_label};

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Kubernetes")]
pub struct ClusterOptions {
    /// Use the cluster that this file names. KUBECONFIG is never read
    #[arg(long, env = "PULT_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// Its context [default: the file's current one]
    #[arg(long, env = "PULT_KUBE_CONTEXT", value_name = "NAME", requires = "kubeconfig")]
    kube_context: Option<String>,
    /// Use the cluster that this pod runs in, as its service account
    #[arg(long, env = "PULT_IN_CLUSTER", conflicts_with = "kubeconfig")]
    in_cluster: bool,
}

impl ClusterOptions {
    /// Reads the settings, and calls nothing.
    pub async fn connect(&self) -> anyhow::Result<Option<Cluster>> {
        let access = match &self.kubeconfig {
            Some(file) => {
                Access::Kubeconfig { file: std::path::absolute(file)?, context: self.kube_context.clone() }
            }
            None if self.in_cluster => Access::InCluster,
            None => return Ok(None),
        };
        ensure!(
            cfg!(feature = "kubernetes"),
            "this pult was built without Kubernetes; build it with `--features kubernetes`, or `full`"
        );
        Ok(Some(Cluster::connect(&access).await?))
    }
}

pub fn dns_label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.into())
        .ok_or("expected 1 to 63 of a-z, 0-9 and -, with no - first or last")
}
