//! Where the workloads live when several servers share the store.
//!
//! Only the leader starts and stops them. A new leader goes on in its predecessor's folder if it can see
//! that, as on one machine. Otherwise it starts them afresh in its own.
//!
//! Pods need no home, and any worker starts a candidate. Whatever could cross with the leader's watch or
//! with a change of a secret is the leader's too: every end, a start with secrets, and a revalidation.

use std::fs;
use std::path::PathBuf;

use pult_api::secret::random_id;
use serde::{Deserialize, Serialize};

use super::Agent;
use super::processes::{Place, runtime_failure};
use crate::error::{ELSEWHERE, Error, Result};
use crate::model::all;
use crate::plane::Plane;

const SETTING: &str = "workloads_home";
const SITE_SETTING: &str = "workloads_site";
/// Tells the folder from one with the same path on another machine.
const MARK_FILE: &str = "workloads.mark";

#[derive(Serialize, Deserialize)]
struct Home {
    /// A restored installation must not take over the folder of the one that was backed up.
    epoch: u64,
    root: PathBuf,
    mark: String,
    gateway_url: String,
}

impl Home {
    fn is_here(&self) -> bool {
        fs::read_to_string(self.root.with_file_name(MARK_FILE)).is_ok_and(|mark| mark == self.mark)
    }
}

async fn recorded(plane: &Plane) -> Result<Option<Home>> {
    let mut reader = plane.store.read().await?;
    let epoch = reader.snapshot_head().await?.epoch;
    let home: Option<Home> =
        reader.setting(SETTING).await?.as_deref().map(serde_json::from_slice).transpose()?;
    Ok(home.filter(|home| home.epoch == epoch))
}

/// For a worker that has just become the leader.
pub async fn settle(plane: &Plane) -> Result<()> {
    let Some(processes) = plane.runtime.processes() else { return Ok(()) };
    let (root, mark) = match recorded(plane).await?.filter(Home::is_here) {
        Some(home) => (home.root, home.mark),
        None => {
            let (root, mark) = (plane.settings.workloads.clone(), random_id("home"));
            fs::write(root.with_file_name(MARK_FILE), &mark).map_err(runtime_failure)?;
            (root, mark)
        }
    };
    let mut tx = plane.store.write().await?;
    let (epoch, gateway_url) = (tx.snapshot_head().await?.epoch, plane.settings.gateway_for_agents().into());
    let home = Home { epoch, root, mark, gateway_url };
    tx.put_setting(SETTING, &serde_json::to_vec(&home)?).await?;
    tx.commit().await?;
    processes.move_to(Place { root: home.root, gateway_url: home.gateway_url });
    Ok(())
}

/// Pods that were made under other settings would keep their keys and secrets, and no job would find them.
pub async fn claim_site(plane: &Plane) -> Result<()> {
    let settings = &plane.settings;
    let site = settings.cluster.as_ref().zip(settings.agent_pods.as_ref()).map(|(cluster, pods)| {
        let namespace = pods.namespace.as_deref().unwrap_or(cluster.namespace());
        format!("--agent-namespace {namespace} --kube-instance {}", settings.kube_instance)
    });
    let mut tx = plane.store.write().await?;
    let (epoch, stored) = (tx.snapshot_head().await?.epoch, tx.setting(SITE_SETTING).await?);
    let stored: Option<(u64, Option<String>)> = stored.as_deref().map(serde_json::from_slice).transpose()?;
    let earlier = stored.filter(|(of, _)| *of == epoch).and_then(|(_, site)| site);
    if earlier == site {
        return Ok(());
    }
    if let Some(earlier) = earlier {
        for record in all::<Agent>(&mut tx).await? {
            if !record.private.deployments.is_empty() {
                let detail = format!(
                    "{} runs in a pod that these settings would abandon; start with \
                     `--agent-runtime kubernetes {earlier}`, and unpublish every agent before you change them",
                    record.address
                );
                return Err(Error::conflict("agents_elsewhere", detail));
            }
        }
    }
    tx.put_setting(SITE_SETTING, &serde_json::to_vec(&(epoch, site))?).await?;
    Ok(tx.commit().await?)
}

/// Ends what an earlier leader left on this machine, once the workloads live on another.
pub async fn stop_strays(plane: &Plane) -> Result<()> {
    let has_some = plane.runtime.processes().is_some_and(|processes| !processes.names().is_empty());
    if has_some && recorded(plane).await?.is_some_and(|home| !home.is_here()) {
        plane.runtime.remove_processes().await;
    }
    Ok(())
}

/// For a step that starts a workload, or waits on one.
pub fn require_reach(plane: &Plane) -> Result<()> {
    if plane.runtime.processes().is_some() { require_leader(plane) } else { Ok(()) }
}

/// For a step that ends a workload. The engine hands it to another worker.
pub fn require_leader(plane: &Plane) -> Result<()> {
    if plane.leadership.is_held() {
        return Ok(());
    }
    Err(Error::new(503, ELSEWHERE, "another worker runs the agents"))
}

/// For a request that reads the workloads' folders.
pub async fn require_sight(plane: &Plane) -> Result<()> {
    let Some(processes) = plane.runtime.processes().filter(|_| !plane.leadership.is_held()) else {
        return Ok(());
    };
    let Some(home) = recorded(plane).await? else { return Ok(()) };
    if !home.is_here() {
        let detail = "the agents run on another machine, the leading worker's; ask an API process there";
        return Err(Error::conflict("workloads_elsewhere", detail));
    }
    processes.move_to(Place { root: home.root, gateway_url: home.gateway_url });
    Ok(())
}
