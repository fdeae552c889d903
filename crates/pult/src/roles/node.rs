//! `pult node`, and the simulated nodes of the benchmarks.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use pult_node::Daemon;
use pult_node::link::{Dialer, LinkSettings, MeshSettings};
use tokio::sync::Semaphore;
use url::Url;

use super::data_folder::has_served;
use super::mesh::NodeMeshArgs;
use super::process::{Process, TelemetryOptions, runtime};
use crate::failure::Failure;

const TOKEN_HINT: &str =
    "make one with `pult token create --role node --machine ID`, and put it in PULT_TOKEN";

#[derive(clap::Args)]
#[command(after_help = "Its token, of the role node, comes from PULT_TOKEN. `pult machine add` prints one.")]
pub struct NodeArgs {
    /// The URL of the control plane. A node that reaches only hops has none
    #[arg(long, env = "PULT_CONTROL_PLANE", value_name = "URL", value_parser = server_url)]
    control_plane: Option<Url>,
    /// Where the node keeps its record of the work that it has taken
    #[arg(long, env = "PULT_DATA", value_name = "DIR")]
    data: PathBuf,
    /// Put before the path of every file that it configures
    #[arg(long, env = "PULT_ROOT", value_name = "DIR")]
    root: Option<PathBuf>,
    /// A PEM file with the authority of the control plane's certificate
    #[arg(long, env = "PULT_CA", value_name = "FILE")]
    ca: Option<PathBuf>,
    #[command(flatten)]
    mesh: NodeMeshArgs,
    #[command(flatten)]
    telemetry: TelemetryOptions,
}

fn server_url(text: &str) -> Result<Url, &'static str> {
    crate::commands::parse_url(text)?.parse().or(Err("expected a URL"))
}

pub fn node(args: NodeArgs) -> anyhow::Result<()> {
    let token = std::env::var("PULT_TOKEN").unwrap_or_default();
    let token = token.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Err(Failure::new("a node needs a token").hint(TOKEN_HINT).into());
    }
    // Both keep a `blobs` folder, and a node empties its own as it sees fit.
    if has_served(&args.data) {
        let failure = Failure::new(format!("{} is the data folder of a server", args.data.display()));
        return Err(failure.hint("give the node a folder of its own with --data").into());
    }
    let runtime = runtime(Some(1))?;
    let ended = runtime.block_on(async {
        let process = Process::set_up(&args.telemetry, false, Duration::ZERO)?;
        let daemon = Daemon::open(&args.data, args.root.as_deref())
            .with_context(|| format!("cannot use the data folder {}", args.data.display()))?;
        let dialer = Dialer::new(&LinkSettings {
            control_plane: args.control_plane,
            ca: args.ca,
            token: token.into(),
            data: args.data,
            mesh: args.mesh.settings(),
        })?;
        match process.stop.run_until_cancelled(Box::pin(daemon.run(&dialer))).await {
            Some(refusal) => Err(Failure::new(refusal.to_string()).hint(TOKEN_HINT).into()),
            None => Ok(()),
        }
    });
    // The next daemon takes up whatever is cut short here.
    runtime.shutdown_timeout(Duration::from_secs(2));
    ended
}

#[derive(clap::Args)]
pub struct SimulateArgs {
    #[arg(long, value_name = "URL")]
    control_plane: Url,
    /// A node's token on each line
    #[arg(long, value_name = "FILE")]
    tokens: PathBuf,
    #[command(flatten)]
    telemetry: TelemetryOptions,
}

pub fn simulate(args: SimulateArgs) -> anyhow::Result<()> {
    let tokens = crate::text::read(&args.tokens)?;
    let data = tempfile::tempdir()?;
    runtime(Some(1))?.block_on(async {
        let process = Process::set_up(&args.telemetry, false, Duration::ZERO)?;
        let dialer = |token: &str| {
            Dialer::new(&LinkSettings {
                control_plane: Some(args.control_plane.clone()),
                ca: None,
                token: token.into(),
                data: data.path().into(),
                mesh: MeshSettings::default(),
            })
        };
        let dialers = tokens.split_whitespace().map(dialer).collect::<Result<Vec<_>, _>>()?;
        let (facts, turns) = (pult_node::facts::gather(), Semaphore::new(32));
        let mut nodes: FuturesUnordered<_> =
            dialers.iter().map(|dialer| pult_node::simulate(dialer, &facts, &turns)).collect();
        process
            .stop
            .run_until_cancelled(nodes.next())
            .await
            .flatten()
            .map_or(Ok(()), |refusal| Err(refusal.into()))
    })
}
