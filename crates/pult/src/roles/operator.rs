//! `pult operator`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use axum::Router;
use axum::http::{Request, StatusCode, header};
use axum::routing::get;
use hyper::body::Incoming;
use pult_net::Listener;
use pult_operator::frame::{Controller, Operator, Settings};
use pult_telemetry::Metrics;
use tower_service::Service as _;

use super::args::{address, timeout};
use super::cluster_args::{ClusterOptions, dns_label};
use super::process::{Process, TelemetryOptions, runtime};
use super::relocation;
use crate::failure::Failure;
use crate::ui::{self, Format};

const POSTGRES_IMAGE: &str = "postgres:18";
const VALKEY_IMAGE: &str = "valkey/valkey:9";

#[derive(clap::Args)]
pub struct OperatorArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// Manage only these namespaces, with commas between [default: all]
    #[arg(long, env = "PULT_WATCH_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = dns_label)]
    watch_namespace: Vec<String>,
    /// The address for /healthz, /readyz and /metrics
    #[arg(long, env = "PULT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = address)]
    listen: SocketAddr,
    /// How often it looks at each resource although nothing has changed
    #[arg(long, env = "PULT_RESYNC", value_name = "D", default_value = "30s", value_parser = timeout)]
    resync: Duration,
    /// pult's image, for Platforms that name none
    #[arg(long, env = "PULT_IMAGE", value_name = "IMAGE")]
    image: Option<String>,
    /// The same for a new Platform's PostgreSQL
    #[arg(long, env = "PULT_POSTGRES_IMAGE", value_name = "IMAGE", default_value = POSTGRES_IMAGE)]
    postgres_image: String,
    /// The same for Valkey
    #[arg(long, env = "PULT_VALKEY_IMAGE", value_name = "IMAGE", default_value = VALKEY_IMAGE)]
    valkey_image: String,
    #[command(flatten)]
    telemetry: TelemetryOptions,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print the definitions of the custom resources
    Crds,
    #[command(hide = true)]
    Move(relocation::Args),
}

fn controllers() -> Vec<Box<dyn Controller>> {
    pult_operator::controllers(pult_control::spec_schema)
}

pub fn operator(mut args: OperatorArgs) -> anyhow::Result<()> {
    match args.command.take() {
        Some(Command::Crds) => print_definitions(),
        Some(Command::Move(args)) => runtime(Some(1))?.block_on(relocation::run(args)),
        None => runtime(Some(1))?.block_on(Box::pin(run(args))),
    }
}

fn print_definitions() -> anyhow::Result<()> {
    ui::print("# Written by `pult operator crds`.")?;
    for controller in controllers() {
        ui::print(format!("---\n{}", Format::Yaml.render(&controller.definition().crd())?))?;
    }
    Ok(())
}

async fn run(args: OperatorArgs) -> anyhow::Result<()> {
    let cluster = args.cluster.connect().await?;
    let cluster = cluster.ok_or_else(|| {
        Failure::new("the operator needs a cluster").hint("name one with --in-cluster or --kubeconfig")
    })?;
    let Process { telemetry, stop } = Process::set_up(&args.telemetry, false, Duration::ZERO)?;
    let listener = Listener::bind(args.listen, None)?;
    // A chart sets a variable that it has no value for to nothing.
    let or = |image: String, default: &str| if image.is_empty() { default.into() } else { image };
    let settings = Settings {
        namespaces: args.watch_namespace,
        resync: args.resync,
        image: args.image.filter(|image| !image.is_empty()),
        postgres_image: or(args.postgres_image, POSTGRES_IMAGE),
        valkey_image: or(args.valkey_image, VALKEY_IMAGE),
    };
    match &settings.namespaces[..] {
        [] => tracing::info!("managing all namespaces"),
        named => tracing::info!("managing the namespaces {}", named.join(", ")),
    }
    let operator = Arc::new(Operator::new(cluster, settings, controllers()));
    let router = vitals(Arc::clone(&operator), telemetry.metrics());
    let service = hyper::service::service_fn(move |request: Request<Incoming>| router.clone().call(request));
    tokio::select! {
        served = listener.serve(service, stop, Duration::from_secs(1)) => served.context("cannot serve"),
        () = operator.run() => anyhow::bail!("the operator has nothing to watch"),
    }
}

/// The metrics are counts by kind, and need no token.
fn vitals(operator: Arc<Operator>, metrics: Metrics) -> Router {
    let readiness = move || {
        std::future::ready(match operator.blind_spot() {
            Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, cause + "\n"),
            None => (StatusCode::OK, "ok\n".into()),
        })
    };
    let metrics =
        move || std::future::ready(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], metrics.render()));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
}
