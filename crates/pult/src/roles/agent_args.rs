//! The settings that say where agents run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use pult_control::{AgentContainer, AgentPods};

use super::args::{ServeArgs, timeout};
use super::cluster_args::dns_label;
use crate::failure::Failure;

pub type Resources = BTreeMap<String, String>;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Runtime {
    /// Child processes of the leading worker
    Processes,
    /// A pod for each
    Kubernetes,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Agents on Kubernetes")]
pub struct AgentOptions {
    /// What runs the agents. Every server of an installation needs the same
    #[arg(long, env = "PULT_AGENT_RUNTIME", value_name = "RUNTIME", default_value = "processes")]
    agent_runtime: Runtime,
    /// pult's image, for the agents' pods
    #[arg(long, env = "PULT_AGENT_IMAGE", value_name = "IMAGE", value_parser = image)]
    agent_image: Option<String>,
    /// The namespace of those pods [default: the server's own]
    #[arg(long, env = "PULT_AGENT_NAMESPACE", value_name = "NAME", value_parser = dns_label)]
    agent_namespace: Option<String>,
    /// Secrets in that namespace to pull the images with, with commas between
    #[arg(long, env = "PULT_AGENT_PULL_SECRETS", value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    agent_pull_secrets: Vec<String>,
    /// What each pod is sure to get
    #[arg(long, env = "PULT_AGENT_REQUESTS", value_name = "LIST", default_value = "cpu=10m,memory=32Mi,ephemeral-storage=64Mi", value_parser = resources)]
    agent_requests: Resources,
    /// The most that it may take
    #[arg(long, env = "PULT_AGENT_LIMITS", value_name = "LIST", default_value = "cpu=1,memory=512Mi,ephemeral-storage=2Gi", value_parser = resources)]
    agent_limits: Resources,
    /// A claim that many pods can write to, for conversations and tasks [default: they end with the pod]
    #[arg(long, env = "PULT_AGENT_VOLUME_CLAIM", value_name = "NAME", value_parser = object_name)]
    agent_volume_claim: Option<String>,
    /// Address ranges of pult's servers, gateways and registries that are no pods, with commas between
    #[arg(long, env = "PULT_AGENT_PEERS", value_name = "RANGES", value_delimiter = ',', value_parser = range)]
    agent_peers: Vec<String>,
    /// How long a pod gets to be scheduled, pull its image and answer
    #[arg(long, env = "PULT_AGENT_START_TIMEOUT", value_name = "D", default_value = "5m", value_parser = timeout)]
    agent_start_timeout: Duration,
    /// An image with pult and lfx, for flows that the native runner cannot run
    #[arg(long, env = "PULT_AGENT_LFX_IMAGE", value_name = "IMAGE", value_parser = image)]
    agent_lfx_image: Option<String>,
    /// The Python that has lfx in that image
    #[arg(long, env = "PULT_AGENT_LFX_PYTHON", value_name = "FILE", default_value = "/usr/local/bin/python")]
    agent_lfx_python: String,
    /// What a pod with lfx is sure to get
    #[arg(long, env = "PULT_AGENT_LFX_REQUESTS", value_name = "LIST", default_value = "cpu=100m,memory=512Mi,ephemeral-storage=64Mi", value_parser = resources)]
    agent_lfx_requests: Resources,
    /// The most that it may take
    #[arg(long, env = "PULT_AGENT_LFX_LIMITS", value_name = "LIST", default_value = "cpu=2,memory=2Gi,ephemeral-storage=4Gi", value_parser = resources)]
    agent_lfx_limits: Resources,
}

impl ServeArgs {
    /// `None` while agents are processes.
    pub fn agent_pods(&self, has_cluster: bool) -> Result<Option<AgentPods>, Failure> {
        let (options, gateway) = (self.agents.clone(), self.agent_gateway.as_deref());
        if options.agent_runtime == Runtime::Processes {
            // Each agent's key goes there without TLS.
            if gateway.is_some_and(|url| !pult_client::is_loopback(url)) {
                return Err(Failure::new("--agent-gateway must be a gateway on this machine")
                    .hint("name one such as http://127.0.0.1:7401, or set --agent-runtime kubernetes"));
            }
            return Ok(None);
        }
        let lacks =
            |what: &str, hint: &str| Failure::new(format!("agents on Kubernetes need {what}")).hint(hint);
        if !has_cluster {
            return Err(lacks("a cluster", "name one with --kubeconfig or --in-cluster"));
        }
        let image = options.agent_image.ok_or_else(|| lacks("an image", "name pult's with --agent-image"))?;
        if gateway.is_none_or(pult_client::is_loopback) {
            let hint = "name its Service with --agent-gateway, such as http://pult-gateway.pult.svc:7400";
            return Err(lacks("a gateway that pods can reach", hint));
        }
        if self.lfx.is_some() {
            return Err(lacks("lfx in their image", "use --agent-lfx-image in place of --lfx"));
        }
        let lfx = options.agent_lfx_image.map(|image| {
            let container = AgentContainer {
                image,
                requests: options.agent_lfx_requests,
                limits: options.agent_lfx_limits,
            };
            (container, PathBuf::from(options.agent_lfx_python))
        });
        Ok(Some(AgentPods {
            namespace: options.agent_namespace,
            native: AgentContainer { image, requests: options.agent_requests, limits: options.agent_limits },
            lfx,
            pull_secrets: options.agent_pull_secrets,
            volume_claim: options.agent_volume_claim,
            peers: options.agent_peers,
            start_timeout: options.agent_start_timeout,
        }))
    }
}

pub fn image(text: &str) -> Result<String, &'static str> {
    let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_word.then(|| text.into()).ok_or("expected an image, such as registry.example.com/pult:0.1.0")
}

fn object_name(text: &str) -> Result<String, &'static str> {
    text.split('.').try_for_each(|label| dns_label(label).map(drop)).map(|()| text.into())
}

fn range(text: &str) -> Result<String, &'static str> {
    let parts = text.split_once('/').and_then(|(address, bits)| address.parse().ok().zip(bits.parse().ok()));
    match parts {
        Some((IpAddr::V4(_), 0..=32_u8) | (IpAddr::V6(_), 0..=128)) => Ok(text.into()),
        _ => Err("expected an address range, such as 10.0.5.0/24"),
    }
}

pub fn resources(text: &str) -> Result<Resources, &'static str> {
    const UNITS: [&str; 10] = ["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"];
    let is_amount = |amount: &str| {
        let unit = amount.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        UNITS.contains(&unit) && amount[..amount.len() - unit.len()].parse::<f64>().is_ok()
    };
    let entry = |item: &str| match item.trim().split_once('=') {
        Some((name @ ("cpu" | "memory" | "ephemeral-storage"), amount)) if is_amount(amount) => {
            Ok((name.into(), amount.into()))
        }
        _ => Err("expected amounts of cpu, memory or ephemeral-storage, such as cpu=500m,memory=1Gi"),
    };
    text.split(',').map(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_and_ranges_are_checked_before_any_pod_needs_them() {
        assert_eq!(resources("cpu=0.5, memory=1Gi").unwrap()["memory"], "1Gi");
        for wrong in ["", "cpu", "cpu=", "cpu=-1", "memory=1GB", "memory=Gi", "gpu=1", "cpu=1.2.3"] {
            assert!(resources(wrong).is_err(), "{wrong}");
        }
        assert!(range("fd00::/64").is_ok() && range("10.0.0.0/33").is_err() && range("10.0.0.1").is_err());
    }
}
