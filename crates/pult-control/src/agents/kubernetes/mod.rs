//! The runtime that runs each workload as a pod.
//!
//! It keeps nothing in memory: a workload is the objects with its labels. What is missing or outdated is
//! applied again. What somebody else has edited is only reported, and left for a recovery.

mod edits;
pub mod logs;
mod objects;
mod removal;
pub mod site;
mod start;
pub mod status;
mod survey;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::future::BoxFuture;
use pult_flow::workload::POD_PORT;
use pult_kube::{Cluster, Id};
use serde_json::Value;
use tokio::sync::Notify;

pub use self::site::{AgentContainer, AgentPods};
use self::site::{Kind, Site};
use super::processes::Processes;
use super::runtime::{
    Answer, Condition, Found, HANDOVER_TIME, Launch, Marks, Progress, Runtime, unavailable,
};
use crate::error::{Error, Result};

const WATCH_PAUSE: Duration = Duration::from_secs(5);
/// Each round asks the API server about every agent, so the changes within this time start only one.
const WAKE_PAUSE: Duration = Duration::from_secs(1);

pub struct Kubernetes {
    pub(super) cluster: Cluster,
    pub(super) site: Site,
    pub(super) http: reqwest::Client,
    pub(super) attention: Arc<Notify>,
}

fn failure(error: pult_kube::Error) -> Error {
    let detail = error.to_string();
    if error.is_passing() || detail.contains("exceeded quota") {
        return unavailable(detail);
    }
    Error::new(503, "cluster_refused", detail)
}

fn listed(ids: &[Id]) -> String {
    let names: Vec<_> = ids.iter().map(|id| format!("{} {}", id.collection.kind, id.name)).collect();
    format!("{:.500}", names.join(", "))
}

impl Kubernetes {
    fn url(&self, name: &str) -> String {
        format!("http://{}.{}.svc:{POD_PORT}", self.site.object_name(name), self.site.namespace)
    }

    async fn get(&self, id: &Id) -> Result<Option<Value>> {
        self.cluster.get(id).await.map_err(failure)
    }

    async fn parts(&self, kind: Kind, name: &str) -> Result<Vec<Value>> {
        self.cluster.list(&self.site.all(kind), &self.site.selector(name)).await.map_err(failure)
    }

    async fn inventory(&self) -> Result<Vec<Found>> {
        let (selector, mut workloads) = (self.site.selector_of_all(), BTreeMap::new());
        for kind in [Kind::Deployment, Kind::Pod, Kind::Service, Kind::Secret, Kind::NetworkPolicy] {
            for object in self.cluster.list(&self.site.all(kind), &selector).await.map_err(failure)? {
                let Some(name) = site::workload_of(&object) else { continue };
                let agent_id = objects::agent_of(&object).map(String::from);
                let (_, ids) = workloads.entry(name.to_owned()).or_insert((agent_id, Vec::new()));
                ids.push(self.site.all(kind).named(status::name(&object)));
            }
        }
        let found = workloads.into_iter().map(|(name, (agent_id, ids))| Found {
            name,
            agent_id,
            detail: format!("it has {}", listed(&ids)),
        });
        Ok(found.collect())
    }
}

impl Runtime for Kubernetes {
    fn processes(&self) -> Option<&Processes> {
        None
    }

    fn gateway_url(&self) -> String {
        self.site.gateway_url.clone()
    }

    fn data_folder(&self, _: &str) -> PathBuf {
        objects::DATA_FOLDER.into()
    }

    fn lfx_python(&self) -> Option<PathBuf> {
        self.site.pods.lfx.as_ref().map(|(_, python)| python.clone())
    }

    fn address(&self, name: &str) -> Result<Option<String>> {
        Ok(Some(self.url(name)))
    }

    fn start_timeout(&self) -> Duration {
        self.site.pods.start_timeout
    }

    /// The objects follow from the version, and are made each time that they are compared.
    fn render<'a>(&'a self, _: &'a Launch) -> Answer<'a> {
        Box::pin(async { Ok(()) })
    }

    fn start<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Progress> {
        Box::pin(async move { Ok(self.bring_up(launch).await) })
    }

    /// The Service stays, since resolvers would remember that its name had gone.
    fn stop<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a> {
        Box::pin(self.take_down(name, grace, &[]))
    }

    /// An apply would leave the fields that others have added.
    fn reset<'a>(&'a self, name: &'a str) -> Answer<'a> {
        self.remove(name, HANDOVER_TIME)
    }

    fn remove<'a>(&'a self, name: &'a str, grace: Duration) -> Answer<'a> {
        Box::pin(self.take_down(name, grace, &[Kind::Service, Kind::NetworkPolicy]))
    }

    fn examine<'a>(&'a self, launch: &'a Launch) -> Answer<'a, Condition> {
        Box::pin(self.classify(launch))
    }

    fn secret_marks<'a>(&'a self, name: &'a str) -> Answer<'a, Vec<Marks>> {
        Box::pin(async move {
            let secret = self.get(&self.site.id(Kind::Secret, name)).await?;
            let pods = self.parts(Kind::Pod, name).await?;
            Ok(secret.iter().chain(&pods).map(objects::marks_of).collect())
        })
    }

    fn list(&self) -> Answer<'_, Vec<Found>> {
        Box::pin(self.inventory())
    }

    fn log<'a>(&'a self, name: &'a str, from: Option<u64>) -> Answer<'a, (String, u64)> {
        Box::pin(self.lines(name, from))
    }

    /// It only hastens the next round, which reports whatever keeps this from watching.
    fn follow(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let (pods, selector) = (self.site.all(Kind::Pod), self.site.selector_of_all());
            loop {
                if let Ok(changes) = self.cluster.watch(&pods, &selector).await {
                    let mut batches = changes.ready_chunks(256);
                    while let Some(batch) = batches.next().await {
                        if batch.iter().any(Result::is_ok) {
                            self.attention.notify_one();
                        }
                        tokio::time::sleep(WAKE_PAUSE).await;
                    }
                }
                tokio::time::sleep(WATCH_PAUSE).await;
            }
        })
    }
}
