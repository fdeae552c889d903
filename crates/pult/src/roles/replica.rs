//! `pult gateway` and `pult registry`.

use std::sync::Arc;

use anyhow::Context as _;
use axum::Router;
use pult_api::snapshot::ReplicaRole;
use pult_client::{Client, Connection};
use pult_gateway::Gateway;
use pult_replica::{Replica, ReplicaSettings};
use tokio_util::sync::CancellationToken;

use super::args::{GatewayArgs, ReplicaArgs};
use super::process::{Process, report_ready, runtime};
use super::routes::{Routes, Vitals};
use crate::failure::Failure;

const TOKEN_HINT: &str = "make one with `pult token create --role replica`, and put it in PULT_TOKEN";

pub fn gateway(args: GatewayArgs) -> anyhow::Result<()> {
    run(&args.replica, ReplicaRole::Gateway, |replica| {
        Ok((Some(Gateway::new(replica, args.gateway.settings())?), Router::new()))
    })
}

pub fn registry(args: ReplicaArgs) -> anyhow::Result<()> {
    run(&args, ReplicaRole::Registry, |replica| {
        Ok((None, pult_registry::router(replica, args.listening.registry_settings())?))
    })
}

pub fn default_name(listener: &pult_net::Listener) -> String {
    format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), listener.address().port())
}

fn run(
    args: &ReplicaArgs,
    role: ReplicaRole,
    handlers: impl FnOnce(Arc<Replica>) -> anyhow::Result<(Option<Arc<Gateway>>, Router)>,
) -> anyhow::Result<()> {
    let token =
        std::env::var("PULT_TOKEN").map_err(|_| Failure::new("a replica needs a token").hint(TOKEN_HINT))?;
    let client = Client::for_any_of(Connection {
        url: args.control_plane.clone(),
        token: token.into(),
        ca: args.ca.clone(),
        insecure: args.insecure,
    })?;
    let sharing = args.valkey.sharing(false)?;
    runtime(args.threads)?.block_on(async {
        let process = Process::set_up(&args.listening.telemetry, false, args.listening.shutdown_delay)?;
        let listener = args.listening.bind(args.listen)?;
        let name = args.name.clone().unwrap_or_else(|| default_name(&listener));
        let replica = Replica::open(ReplicaSettings {
            data: args.data.clone(),
            name,
            role,
            max_staleness: args.max_staleness.0,
            sharing,
            pod: args.listening.pod.clone(),
        })?;
        let (gateway, router) = handlers(Arc::clone(&replica))?;
        let routes = Routes::new(
            gateway,
            router,
            Vitals {
                replicas: vec![Arc::clone(&replica)],
                serves_applications: true,
                control: None,
                metrics: process.telemetry.metrics(),
            },
        );
        tracing::info!("serving on {}", listener.url());
        report_ready();

        // It follows the snapshot through the drain, so that revocations still reach it.
        let drained = CancellationToken::new();
        let serving = async {
            let _drained = drained.drop_guard_ref();
            routes.serve(listener, process.stop.clone(), args.listening.drain_timeout).await
        };
        let following = async {
            let _stop = process.stop.drop_guard_ref();
            replica.follow(client, drained.clone()).await
        };
        let (served, followed) = tokio::join!(serving, following);
        process.telemetry.flush().await;
        followed.map_err(|error| {
            Failure::new(format!("the control plane refuses the replica: {error}")).hint(TOKEN_HINT)
        })?;
        served.context("cannot serve")
    })
}
