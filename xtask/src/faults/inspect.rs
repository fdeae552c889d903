//! Letting the installation come to rest, and recording what it then holds. It judges nothing.

use std::collections::BTreeSet;
use std::fs;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context as _, Result};
use futures_util::future::join_all;
use pult_api::audit::Verification;
use serde_json::Value;

use super::clients::Clients;
use super::cluster::{Cluster, until};
use super::history::Fact;
use super::plan::Group;

/// A wait that runs out is no error: what is still open is in the inspection.
pub async fn let_operations_end(cluster: &Cluster) {
    let query = "SELECT id FROM operations WHERE ended = 0";
    let _ = until("operations", async || cluster.sql(query).await.is_ok_and(|open| open.is_empty())).await;
    let _ =
        until("workflows", async || open_workflows(cluster).await.is_ok_and(|open| open.is_empty())).await;
}

pub async fn let_watch_catch_up(cluster: &Cluster, position: &AtomicI64) -> Result<()> {
    let query = "SELECT coalesce(max(sequence), 0) FROM changes WHERE path LIKE 'keys/%'";
    let newest: i64 = cluster.sql(query).await?.trim().parse()?;
    let _ = until("the watch", async || position.load(Ordering::Relaxed) >= newest).await;
    Ok(())
}

pub async fn inspect(cluster: &Cluster, clients: &Clients) -> Result<()> {
    let history = &clients.history;
    history.record(Fact::Settled);
    for row in cluster.sql(include_str!("inspect.sql")).await?.lines() {
        history.record(serde_json::from_str(row).with_context(|| format!("the store holds {row}"))?);
    }
    for id in open_workflows(cluster).await? {
        history.record(Fact::OpenWorkflow { id });
    }
    for name in strays(cluster).await? {
        history.record(Fact::StrayProcess { name });
    }
    for node in &cluster.nodes {
        node.report_panics()?;
    }
    verify_audit(clients).await?;
    let sweeps = join_all((0..clients.gateways.len()).map(|gateway| try_every_secret(clients, gateway)));
    sweeps.await.into_iter().collect::<Result<()>>()?;
    history.record(Fact::Inspected);
    Ok(())
}

async fn try_every_secret(clients: &Clients, gateway: usize) -> Result<()> {
    let secrets = clients.secrets.lock().clone();
    for secret in &secrets {
        let is_judged =
            async || clients.knock(gateway, secret).await.is_some_and(|call| !call.met_no_lease());
        until(&format!("{} to serve", clients.gateways[gateway].0), is_judged).await?;
    }
    Ok(())
}

async fn verify_audit(clients: &Clients) -> Result<()> {
    let mut path = "audit:verify".to_owned();
    loop {
        let page = clients.read(&path).await.context("the audit log cannot be verified")?;
        let Verification { faults, next_cursor, .. } = serde_json::from_value(page)?;
        for fault in faults {
            clients
                .history
                .record(Fact::AuditFault { detail: format!("{}: {}", fault.sequence, fault.detail) });
        }
        let Some(cursor) = next_cursor else { return Ok(()) };
        path = format!("audit:verify?cursor={cursor}");
    }
}

pub async fn open_workflows(cluster: &Cluster) -> Result<Vec<String>> {
    let list = ["workflow", "list", "--query", "ExecutionStatus='Running'", "--output", "jsonl"];
    let listed = cluster.temporal(&list).await?;
    let workflows = serde_json::Deserializer::from_str(&listed).into_iter::<Value>();
    workflows
        .map(|workflow| Ok(workflow?["execution"]["workflowId"].as_str().unwrap_or("?").into()))
        .collect()
}

/// The processes that work in the run's folder, and are neither its nodes nor PostgreSQL's children.
async fn strays(cluster: &Cluster) -> Result<Vec<String>> {
    let (mut nodes, mut postgres) = (BTreeSet::new(), None);
    for node in &cluster.nodes {
        nodes.extend(node.id().await);
        if node.group == Group::Postgres {
            postgres = node.id().await;
        }
    }
    // A process may end while it is looked at.
    let stray = |process: fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        fs::read_link(process.path().join("cwd")).ok().filter(|place| place.starts_with(&cluster.folder))?;
        let status = fs::read_to_string(process.path().join("status")).ok()?;
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
        let (name, parent) = (field("Name:")?, field("PPid:")?.parse().ok());
        (!nodes.contains(&id) && parent != postgres).then(|| format!("{name} ({id})"))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(stray).collect())
}
