//! Deleting a workload's objects, and seeing that they are gone.

use std::time::Duration;

use pult_kube::Id;
use tokio::time::{Instant, sleep};

use super::site::Kind;
use super::{Kubernetes, failure, listed, status};
use crate::agents::runtime::unavailable;
use crate::error::Result;

const POLL: Duration = Duration::from_millis(200);
/// For the kubelet to report a pod's end, after its grace.
const END_TIME: Duration = Duration::from_secs(30);

impl Kubernetes {
    /// Deletes the Secrets, the pods and the Deployment, and once they are gone the kinds in `also`.
    pub(super) async fn take_down(&self, name: &str, grace: Duration, also: &[Kind]) -> Result<()> {
        let deadline = Instant::now() + grace + END_TIME;
        // Without its Secret, the pod that the ReplicaSet makes in between cannot start.
        self.delete(&self.site.id(Kind::Secret, name)).await?;
        // Before the garbage collector does, which would give them the time to finish every call.
        self.end_pods(name, grace).await?;
        self.delete(&self.site.id(Kind::Deployment, name)).await?;
        loop {
            let mut left = self.delete_labelled(name, &[Kind::Deployment, Kind::Secret]).await?;
            for set in self.parts(Kind::ReplicaSet, name).await? {
                let id = self.site.all(Kind::ReplicaSet).named(status::name(&set));
                // Its Deployment was deleted with `--cascade=orphan`.
                if set["metadata"]["ownerReferences"].is_null() {
                    self.delete(&id).await?;
                }
                left.push(id);
            }
            if left.is_empty() {
                left = self.end_pods(name, grace).await?;
            }
            if left.is_empty() {
                left = self.delete_labelled(name, also).await?;
            }
            if left.is_empty() {
                break;
            }
            if Instant::now() >= deadline {
                let causes = "a finalizer may hold it, or its node may be out of touch";
                return Err(unavailable(format!("the cluster still has {}; {causes}", listed(&left))));
            }
            sleep(POLL).await;
        }
        // Somebody may have taken their labels.
        for &kind in also {
            self.delete(&self.site.id(kind, name)).await?;
        }
        Ok(())
    }

    async fn delete(&self, id: &Id) -> Result<()> {
        self.cluster.delete(id).await.map(drop).map_err(failure)
    }

    async fn ids(&self, kind: Kind, name: &str) -> Result<Vec<Id>> {
        let objects = self.parts(kind, name).await?;
        Ok(objects.iter().map(|object| self.site.all(kind).named(status::name(object))).collect())
    }

    /// Gives what was still there.
    async fn delete_labelled(&self, name: &str, kinds: &[Kind]) -> Result<Vec<Id>> {
        let mut found = Vec::new();
        for &kind in kinds {
            found.extend(self.ids(kind, name).await?);
        }
        for id in &found {
            self.delete(id).await?;
        }
        Ok(found)
    }

    /// Gives the pods that were still there. With no grace at all, one would vanish before it has ended.
    async fn end_pods(&self, name: &str, grace: Duration) -> Result<Vec<Id>> {
        let (seconds, mut found) = (u32::try_from(grace.as_secs()).unwrap_or(u32::MAX).max(1), Vec::new());
        for pod in self.parts(Kind::Pod, name).await? {
            let id = self.site.all(Kind::Pod).named(status::name(&pod));
            if pod["metadata"]["deletionGracePeriodSeconds"].as_u64().is_none_or(|it| it > u64::from(seconds))
            {
                self.cluster.delete_within(&id, seconds).await.map_err(failure)?;
            }
            found.push(id);
        }
        Ok(found)
    }
}
