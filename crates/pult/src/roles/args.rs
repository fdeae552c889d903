//! The settings of the roles that listen.

use std::net::{SocketAddr, ToSocketAddrs as _};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use pult_gateway::GatewaySettings;
use pult_net::Listener;
use pult_registry::RegistrySettings;

use super::data_folder::{DataFiles, default_data_folder};
use super::process::TelemetryOptions;

#[derive(Args, Clone)]
pub struct ServeArgs {
    /// Where pult keeps its data [default: pult in the user's data folder]
    #[arg(long, env = "PULT_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The address to listen on
    #[arg(long, env = "PULT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = address)]
    pub listen: SocketAddr,
    /// The database, as sqlite:FILE or postgres://USER:PASSWORD@HOST/DATABASE [default: pult.db in the data folder]
    #[arg(long, env = "PULT_DATABASE", value_name = "URL", hide_env_values = true)]
    pub database: Option<String>,
    /// Take only this part of the work, beside other processes on the same PostgreSQL [default: both]
    #[arg(long, env = "PULT_ROLE", value_name = "ROLE", value_delimiter = ',')]
    pub role: Vec<Role>,
    /// How long its own gateway and registry serve without the database [default: 24h, or 5s with one role]
    #[arg(long, env = "PULT_LOCAL_STALENESS", value_name = "D", value_parser = staleness)]
    pub local_staleness: Option<Staleness>,
    /// The file with the master key [default: master.key in the data folder]
    #[arg(long, env = "PULT_MASTER_KEY_FILE", value_name = "FILE")]
    pub master_key_file: Option<PathBuf>,
    /// Refuse an empty database, where the data folder is too short-lived to tell that it was not always empty
    #[arg(long, env = "PULT_REQUIRE_INSTALLATION")]
    pub require_installation: bool,
    #[command(flatten)]
    pub tokens: super::given_tokens::TokenOptions,
    /// The name of this environment, as the status of agents shows it
    #[arg(long, env = "PULT_ENVIRONMENT", value_name = "NAME", default_value = "default")]
    pub environment: String,
    /// A gateway that runs apart, for agents to call; their workloads then outlive this process
    #[arg(long, env = "PULT_AGENT_GATEWAY", value_name = "URL", value_parser = plain_url)]
    pub agent_gateway: Option<String>,
    /// The Python of an environment that has lfx, for flows that the native runner cannot run
    #[arg(long, env = "PULT_LFX", value_name = "PYTHON", value_parser = program)]
    pub lfx: Option<PathBuf>,
    /// How long a key command waits for the replicas before it answers 504
    #[arg(long, env = "PULT_VERIFICATION_TIMEOUT", value_name = "D", default_value = "5s", value_parser = timeout)]
    pub verification_timeout: Duration,
    /// How long a sign-in to the console lasts
    #[arg(long, env = "PULT_SESSION_LIFETIME", value_name = "D", default_value = "8h", value_parser = timeout)]
    pub session_lifetime: Duration,
    /// Threads that serve requests [default: one for each core]
    #[arg(long, env = "PULT_THREADS", value_name = "N", value_parser = between(1, 1024))]
    pub threads: Option<usize>,
    /// How long audit entries are kept, or `never` to remove none
    #[arg(long, env = "PULT_AUDIT_RETENTION", value_name = "D", default_value = "never", value_parser = audit_retention)]
    pub audit_retention: AuditRetention,
    /// The largest management request, in bytes
    #[arg(long, env = "PULT_MAX_BODY", value_name = "BYTES", default_value_t = 1 << 20, help_heading = "Limits", value_parser = size())]
    pub max_body: usize,
    /// The largest flow, in bytes
    #[arg(long, env = "PULT_MAX_FLOW", value_name = "BYTES", default_value_t = 16 << 20, help_heading = "Limits", value_parser = size())]
    pub max_flow: usize,
    #[command(flatten)]
    pub retention: super::retention::RetentionOptions,
    #[command(flatten)]
    pub storage: super::storage_args::StorageOptions,
    #[command(flatten)]
    pub gateway: GatewayOptions,
    #[command(flatten)]
    pub listening: Listening,
    #[command(flatten)]
    pub valkey: super::valkey_args::ValkeyOptions,
    #[command(flatten)]
    pub oidc: super::oidc_args::OidcOptions,
    #[command(flatten)]
    pub temporal: super::temporal_args::TemporalOptions,
    #[command(flatten)]
    pub mesh: super::mesh::MeshArgs,
    #[command(flatten)]
    pub model_api: super::model_api::ModelApiArgs,
    #[command(flatten)]
    pub helm: super::helm_args::HelmOptions,
    #[command(flatten)]
    pub spicedb: super::spicedb_args::SpiceDbOptions,
    #[command(flatten)]
    pub cluster: super::cluster_args::ClusterOptions,
    #[command(flatten)]
    pub agents: super::agent_args::AgentOptions,
    #[command(flatten)]
    pub runs: super::run_args::RunOptions,
    /// Marks this installation's objects. Each installation in a cluster needs its own
    #[arg(long, env = "PULT_KUBE_INSTANCE", value_name = "NAME", default_value = "pult", help_heading = "Kubernetes", value_parser = super::cluster_args::dns_label)]
    pub kube_instance: String,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    /// Answer the management API, the console and the replicas
    Api,
    /// Run operations, agents and periodic work
    Worker,
}

impl ServeArgs {
    pub fn has(&self, role: Role) -> bool {
        self.role.is_empty() || self.role.contains(&role)
    }

    /// The data folder, and the files that may lie outside it.
    pub fn locate(&self) -> anyhow::Result<(PathBuf, DataFiles)> {
        let data = self.data.clone().map_or_else(default_data_folder, Ok)?;
        let files = DataFiles::locate(&data, self.database.as_deref(), self.master_key_file.as_deref())?;
        Ok((data, files))
    }
}

#[derive(Args)]
pub struct GatewayArgs {
    #[command(flatten)]
    pub replica: ReplicaArgs,
    #[command(flatten)]
    pub gateway: GatewayOptions,
}

pub type RegistryArgs = ReplicaArgs;

#[derive(Args)]
#[command(after_help = "Its token, of the role replica, comes from PULT_TOKEN.")]
pub struct ReplicaArgs {
    /// The URL of the control plane, or of several API processes with commas between
    #[arg(long, env = "PULT_CONTROL_PLANE", value_name = "URL")]
    pub control_plane: String,
    /// Where the replica keeps its identity, snapshot and usage
    #[arg(long, env = "PULT_DATA", value_name = "DIR")]
    pub data: PathBuf,
    /// The address to listen on
    #[arg(long, env = "PULT_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: SocketAddr,
    /// Its name in lists and errors [default: the host's name and the port]
    #[arg(long, env = "PULT_NAME", value_name = "N")]
    pub name: Option<String>,
    /// Threads that serve requests [default: one for each core]
    #[arg(long, env = "PULT_THREADS", value_name = "N", value_parser = between(1, 1024))]
    pub threads: Option<usize>,
    /// How long it serves without hearing from the control plane, or `never` for no end
    #[arg(long, env = "PULT_MAX_STALENESS", value_name = "D", default_value = "24h", value_parser = staleness)]
    pub max_staleness: Staleness,
    /// A PEM file with the authority of the control plane's certificate
    #[arg(long, env = "PULT_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Send the token over plain HTTP beyond loopback
    #[arg(long, env = "PULT_INSECURE")]
    pub insecure: bool,
    #[command(flatten)]
    pub valkey: super::valkey_args::ValkeyOptions,
    #[command(flatten)]
    pub listening: Listening,
}

#[derive(Clone, Copy)]
pub struct AuditRetention(pub Option<Duration>);

#[derive(Clone, Copy)]
pub struct Staleness(pub Option<Duration>);

#[derive(Args, Clone)]
pub struct GatewayOptions {
    /// A PEM file with authorities to trust for providers, besides the system's
    #[arg(long, env = "PULT_UPSTREAM_CA", value_name = "FILE")]
    upstream_ca: Option<PathBuf>,
    /// An HTTP proxy for calls to providers, such as http://user:password@proxy:3128
    #[arg(long, env = "PULT_UPSTREAM_PROXY", value_name = "URL", hide_env_values = true)]
    upstream_proxy: Option<String>,
    /// Hosts and domains that are reached without the proxy, with commas between
    #[arg(long, env = "PULT_UPSTREAM_NO_PROXY", value_name = "HOSTS")]
    upstream_no_proxy: Option<String>,
    /// How long a provider may stay silent, unless it or a route says otherwise
    #[arg(long, env = "PULT_UPSTREAM_TIMEOUT", value_name = "D", default_value = "10m", value_parser = timeout)]
    upstream_timeout: Duration,
    /// The largest request to a model, in bytes
    #[arg(long, env = "PULT_MAX_GATEWAY_BODY", value_name = "BYTES", default_value_t = 64 << 20, help_heading = "Limits", value_parser = size())]
    max_gateway_body: usize,
    /// How deep JSON may nest
    #[arg(long, env = "PULT_MAX_JSON_DEPTH", value_name = "N", default_value_t = 128, help_heading = "Limits", value_parser = between(8, pult_api::json::DEEPEST_DOCUMENT as u64))]
    pub max_json_depth: usize,
}

impl GatewayOptions {
    pub fn settings(&self) -> GatewaySettings {
        GatewaySettings {
            max_body_bytes: self.max_gateway_body,
            max_json_depth: self.max_json_depth,
            upstream_ca: self.upstream_ca.clone(),
            upstream_proxy: self.upstream_proxy.clone(),
            upstream_no_proxy: self.upstream_no_proxy.iter().cloned().collect(),
            upstream_timeout: self.upstream_timeout,
            control_plane_pass: None,
        }
    }
}

#[derive(Args, Clone)]
pub struct Listening {
    /// A PEM file with the certificate chain; with it, the port speaks HTTPS
    #[arg(long, env = "PULT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// A PEM file with the certificate's private key
    #[arg(long, env = "PULT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The URL by which callers reach this process, for agents' cards [default: the request's host]
    #[arg(long, env = "PULT_PUBLIC_URL", value_name = "URL", value_parser = public_url)]
    pub public_url: Option<String>,
    /// How long it still accepts requests after SIGTERM, and has clients close their connections
    #[arg(long, env = "PULT_SHUTDOWN_DELAY", value_name = "D", default_value = "0s", value_parser = humantime::parse_duration)]
    pub shutdown_delay: Duration,
    /// How long open requests get to finish at shutdown
    #[arg(long, env = "PULT_DRAIN_TIMEOUT", value_name = "D", default_value = "30s", value_parser = timeout)]
    pub drain_timeout: Duration,
    /// The Kubernetes pod that this runs in. Withdrawals stop waiting for it once that pod has ended
    #[arg(long, env = "PULT_POD", value_name = "NAMESPACE/NAME/UID")]
    pub pod: Option<pult_api::replica::Pod>,
    #[command(flatten)]
    pub telemetry: TelemetryOptions,
}

impl Listening {
    pub fn bind(&self, address: SocketAddr) -> anyhow::Result<Listener> {
        Ok(Listener::bind(address, self.tls()?)?)
    }

    pub fn tls(&self) -> anyhow::Result<Option<std::sync::Arc<pult_net::ServerConfig>>> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        Ok(files.map(|(certificate, key)| pult_net::server_tls(certificate, key)).transpose()?)
    }

    pub fn registry_settings(&self) -> RegistrySettings {
        // A workload takes no larger request.
        RegistrySettings {
            public_url: self.public_url.clone(),
            tls: self.tls_cert.is_some(),
            max_body_bytes: 8 << 20,
        }
    }
}

fn plain_url(text: &str) -> Result<String, &'static str> {
    let is_plain = |url: reqwest::Url| url.scheme() == "http" && url.path() == "/";
    let rule = "expected a gateway's plain HTTP address, such as http://127.0.0.1:7401";
    if text.parse().is_ok_and(is_plain) { Ok(text.trim_end_matches('/').into()) } else { Err(rule) }
}

/// Its links are not followed, since a virtual environment's Python is one.
fn program(text: &str) -> Result<PathBuf, &'static str> {
    std::path::absolute(text)
        .ok()
        .filter(|path| path.is_file())
        .ok_or("expected a file, such as lfx/bin/python")
}

fn between(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn size() -> RangedU64ValueParser<usize> {
    between(1 << 10, 1 << 31)
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    // Of a name's addresses, clients are likeliest to try the IPv4 one.
    text.to_socket_addrs()
        .ok()
        .and_then(Iterator::min)
        .ok_or("expected a host and a port, such as 127.0.0.1:7400 or 0.0.0.0:7400")
}

pub(super) fn timeout(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|length| allowed.contains(length))
        .ok_or("expected a time from 1ms to 24h, such as 30s")
}

fn audit_retention(text: &str) -> Result<AuditRetention, &'static str> {
    match humantime::parse_duration(text) {
        _ if text == "never" => Ok(AuditRetention(None)),
        Ok(length) if !length.is_zero() => Ok(AuditRetention(Some(length))),
        _ => Err("expected a time such as 365d, or never"),
    }
}

fn staleness(text: &str) -> Result<Staleness, &'static str> {
    // A lease is renewed about once a second, and a shorter one would keep running out.
    let allowed = Duration::from_secs(2)..=Duration::from_secs(3650 * 24 * 3600);
    match humantime::parse_duration(text) {
        _ if text == "never" => Ok(Staleness(None)),
        Ok(length) if allowed.contains(&length) => Ok(Staleness(Some(length))),
        _ => Err("expected a time of at least 2s, such as 24h, or never"),
    }
}

fn public_url(text: &str) -> Result<String, &'static str> {
    let url = reqwest::Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    url.map(|url| url.as_str().trim_end_matches('/').into())
        .ok_or("expected a URL such as https://pult.example.com")
}
