//! Forgetting the replicas whose pods have ended, so that withdrawals do not wait for their leases.
//!
//! A pod that is deleted by force vanishes at once, and on a node that is cut off it goes on serving.
//! So its absence counts only once its node has been in touch since, or is gone itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pult_api::replica::Pod;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_kube::{Cluster, Collection, Id};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::sleep;

use super::Replica;
use crate::error::{Error, Result};
use crate::model::{Typed, Writer, commands, find, untyped};
use crate::plane::Plane;

const ROUND: Duration = Duration::from_secs(1);
/// Between two looks at a pod, unless its replica is silent.
const REST: Duration = Duration::from_secs(15);
const SILENCE: Duration = Duration::from_secs(3);
/// A kubelet renews its lease every 10 s. By the second time it has had that long to end the pod.
const HEARTBEATS: u32 = 2;

/// The pod that a replica says it runs in.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lodging {
    pub pod: Pod,
    /// Until the control plane has seen that pod run, the replica's word counts for nothing.
    pub seen: Option<Sighting>,
}

impl Lodging {
    fn sighting(&self, epoch: u64) -> Option<&Sighting> {
        self.seen.as_ref().filter(|seen| seen.epoch == epoch)
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    node: String,
    /// Only then does a missing lease mean that the node is gone.
    node_has_lease: bool,
    /// A restored installation may be looking at another cluster.
    epoch: u64,
}

#[derive(Debug, PartialEq, Eq)]
enum Fate {
    RunsOn(String),
    /// Its kubelet has said so, or the cluster has given up its node.
    Ended,
    Absent,
}

fn fate(claimed: &Pod, found: Option<&Value>) -> Fate {
    let Some(pod) = found.filter(|pod| pod["metadata"]["uid"] == claimed.uid()) else { return Fate::Absent };
    match (pod["status"]["phase"].as_str(), pod["spec"]["nodeName"].as_str()) {
        (Some("Succeeded" | "Failed"), _) => Fate::Ended,
        (_, Some(node)) => Fate::RunsOn(node.into()),
        (_, None) => Fate::Absent,
    }
}

/// What a process remembers of a replica's pod. A new leader starts again, which only takes longer.
#[derive(Default)]
struct Vigil {
    looked_at: Time,
    was_gone: bool,
    /// The node's latest heartbeat, and how many it has had since the pod went.
    heartbeats: Option<(Value, u32)>,
    complaint: String,
}

impl Vigil {
    /// Whether the node has caught up with the pod's deletion. Its clock is never compared with ours.
    fn hear(&mut self, node_lease: Option<&Value>, had_lease: bool) -> bool {
        let Some(lease) = node_lease else { return had_lease };
        let renewed = &lease["spec"]["renewTime"];
        let count = self.heartbeats.take().map_or(0, |(last, count)| count + u32::from(last != *renewed));
        self.heartbeats = Some((renewed.clone(), count));
        count >= HEARTBEATS
    }
}

/// In every process, since one that grants a lease may be running while no worker leads.
pub async fn sight_new(plane: &Arc<Plane>) {
    watch(plane, Among::Unseen).await;
}

pub async fn forget_ended(plane: &Arc<Plane>) {
    watch(plane, Among::Seen).await;
}

#[derive(Clone, Copy, PartialEq)]
enum Among {
    Unseen,
    Seen,
}

async fn watch(plane: &Arc<Plane>, among: Among) {
    let Some(cluster) = &plane.settings.cluster else { return };
    let mut vigils = HashMap::new();
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let _ = round(plane, cluster, among, &mut vigils).await;
        sleep(ROUND).await;
    }
}

async fn round(
    plane: &Arc<Plane>,
    cluster: &Cluster,
    among: Among,
    vigils: &mut HashMap<(String, Pod), Vigil>,
) -> Result<()> {
    let mut reader = plane.store.read().await?;
    let (replicas, epoch) = (Replica::all(&mut reader).await?, reader.snapshot_head().await?.epoch);
    drop(reader);
    let mut earlier = std::mem::take(vigils);
    for replica in replicas.iter().filter(|replica| replica.phase == Phase::Ready) {
        let Some(lodging) = &replica.private.lodging else { continue };
        if lodging.sighting(epoch).is_some() != (among == Among::Seen) {
            continue;
        }
        let key = (replica.address.id.clone(), lodging.pod.clone());
        let mut vigil = earlier.remove(&key).unwrap_or_default();
        if let Err(Error(problem)) = look(plane, cluster, (replica, lodging), epoch, &mut vigil).await
            && problem.detail != vigil.complaint
        {
            tracing::warn!("cannot tell whether the pod {} has ended: {}", lodging.pod, problem.detail);
            vigil.complaint = problem.detail;
        }
        vigils.insert(key, vigil);
    }
    Ok(())
}

async fn look(
    plane: &Arc<Plane>,
    cluster: &Cluster,
    (replica, lodging): (&Typed<Replica>, &Lodging),
    epoch: u64,
    vigil: &mut Vigil,
) -> Result<()> {
    let (now, contact) = (Time::now(), &replica.private.contact);
    let (pod, seen, is_silent) = (&lodging.pod, lodging.sighting(epoch), contact.silence(now) > SILENCE);
    if !(is_silent && seen.is_some()) {
        vigil.heartbeats = None;
        if (vigil.looked_at..vigil.looked_at + REST).contains(&now) {
            return Ok(());
        }
    }
    vigil.looked_at = now;
    let failure = |error: pult_kube::Error| Error::new(503, "cluster_unavailable", error.to_string());
    let id = Collection::new("v1", "Pod").within(pod.namespace()).named(pod.name());
    let fate = fate(pod, cluster.get(&id).await.map_err(failure)?.as_ref());
    let was_gone = std::mem::replace(&mut vigil.was_gone, !matches!(fate, Fate::RunsOn(_)));
    match (fate, seen) {
        (Fate::RunsOn(node), None) => {
            let node_has_lease = cluster.exists(&lease_of(&node)).await.unwrap_or(false);
            note(plane, replica, Some(Sighting { node, node_has_lease, epoch })).await?;
            tracing::info!("the replica {} runs in the pod {pod}", replica.spec.name);
            Ok(())
        }
        (Fate::RunsOn(_), Some(_)) | (_, None) => Ok(()),
        // It has outlived the pod, and so does not run where it says.
        (_, Some(_)) if !is_silent && was_gone => note(plane, replica, None).await,
        (_, Some(_)) if !is_silent => Ok(()),
        (Fate::Absent, Some(Sighting { node, node_has_lease, .. }))
            if contact.lease_end().is_some_and(|end| end > now) =>
        {
            let lease = cluster.get(&lease_of(node)).await.map_err(failure)?;
            if vigil.hear(lease.as_ref(), *node_has_lease) {
                forget(plane, replica, pod).await
            } else {
                Ok(())
            }
        }
        (Fate::Absent | Fate::Ended, Some(_)) => forget(plane, replica, pod).await,
    }
}

fn lease_of(node: &str) -> Id {
    Collection::new("coordination.k8s.io/v1", "Lease").within("kube-node-lease").named(node)
}

async fn note(plane: &Plane, replica: &Typed<Replica>, seen: Option<Sighting>) -> Result<()> {
    let mut tx = plane.store.write().await?;
    let now = find::<Replica>(&mut tx, &replica.address).await?;
    if let Some(mut now) = now.filter(|now| now.private.lodging == replica.private.lodging) {
        now.private.lodging = now.private.lodging.take().map(|lodging| Lodging { seen, ..lodging });
        tx.touch(&untyped::<Replica>(&now)?).await?;
    }
    Ok(tx.commit().await?)
}

/// Deletes it as an admin would, unless it has called since it was read.
async fn forget(plane: &Arc<Plane>, replica: &Typed<Replica>, pod: &Pod) -> Result<()> {
    let mut writer = Writer::for_system(plane).await?;
    let Some(now) = find::<Replica>(&mut writer.tx, &replica.address).await? else { return Ok(()) };
    if now.phase == Phase::Ready
        && now.private.contact.last_contact_at == replica.private.contact.last_contact_at
    {
        commands::delete(&mut writer, &untyped::<Replica>(&now)?).await?;
        writer.tx.commit().await?;
        tracing::info!("the pod {pod} has ended, so its replica {} is deleted", replica.spec.name);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_known_by_its_uid_and_has_ended_only_when_the_cluster_says_so() {
        let claimed: Pod = "pult/gateway-0/1a".parse().unwrap();
        let found = |uid: &str, phase: &str| {
            let metadata = json!({"uid": uid, "deletionTimestamp": "2026-01-01T00:00:00Z"});
            fate(
                &claimed,
                Some(&json!({"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"phase": phase}})),
            )
        };
        assert_eq!(found("1a", "Unknown"), Fate::RunsOn("n".into()));
        assert_eq!(found("1a", "Failed"), Fate::Ended);
        assert_eq!(found("2b", "Failed"), Fate::Absent);
        assert_eq!(fate(&claimed, None), Fate::Absent);
    }

    #[test]
    fn a_node_that_is_cut_off_is_waited_for() {
        let mut vigil = Vigil::default();
        let heard = [1, 1, 1, 2, 2, 3].map(|at| vigil.hear(Some(&json!({"spec": {"renewTime": at}})), true));
        assert_eq!(heard, [false, false, false, false, false, true]);
        assert!(vigil.hear(None, true) && !vigil.hear(None, false));
    }
}
