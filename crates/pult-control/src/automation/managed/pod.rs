//! A run's binary as a pod, beside the agents'. `pult launch-run` fetches it and becomes it.

use std::time::Duration;

use futures_util::future::join_all;
use pult_api::secret::Sha256;
use pult_kube::{Cluster, Collection, INSTANCE_LABEL, Id, Write};
use pult_store::Address;
use secrecy::ExposeSecret as _;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::tend::{Launch, TOKEN_VARIABLE};
use super::{Exit, RunIsolation, roster};
use crate::AgentContainer;
use crate::agents::kubernetes::logs::merged;
use crate::agents::kubernetes::site::{COMPONENT_LABEL, Kind, Site};
use crate::agents::kubernetes::status::{self, words};
use crate::error::{Error, Result};
use crate::plane::{Plane, Settings};

const CONTAINER: &str = "leader";
/// Its value stands for a run's namespace and id, which a label cannot hold.
const RUN_LABEL: &str = "pult.dev/managed-run";
const FOLDER: &str = "/tmp";
const PACE: Duration = Duration::from_secs(1);
/// For the kubelet to report a pod's end.
const END_TIME: Duration = Duration::from_secs(30);

pub struct Pods {
    cluster: Cluster,
    site: Site,
    server: String,
    container: AgentContainer,
}

fn failure(error: pult_kube::Error) -> Error {
    let detail = error.to_string();
    Error::new(if status::is_refusal(&detail) { 409 } else { 503 }, "cluster_refused", detail)
}

fn label_of(run: &Address) -> String {
    format!("{:.32}", Sha256::of(String::from(run.clone())))
}

impl Pods {
    pub fn of(settings: &Settings) -> Option<Self> {
        let RunIsolation::Pods { server, container } = settings.runs.isolation.clone() else { return None };
        let cluster = settings.cluster.clone()?;
        let site = settings.agent_pods.as_ref()?.site(&cluster, &settings.kube_instance, String::new());
        Some(Self { cluster, site, server, container })
    }

    pub fn slot(&self, launch: &Launch) -> Pod<'_> {
        Pod { runtime: self, name: launch.name.clone(), read_until: 0, awaited: String::new() }
    }

    /// Removes what the roster does not know, such as a pod that a deposed leader made late.
    pub async fn sweep(&self, plane: &Plane) -> Result<()> {
        // Each pod has a policy. The roster is read after them, since a run is entered before it gets any.
        let policies = self.list(Kind::NetworkPolicy, &self.selector()).await?;
        let known: Vec<_> =
            roster::read(&mut plane.store.read().await?).await?.iter().map(label_of).collect();
        let labels = policies.iter().filter_map(|policy| policy["metadata"]["labels"][RUN_LABEL].as_str());
        let strays = labels.filter(|label| !known.iter().any(|known| known == label));
        join_all(strays.map(|label| self.remove_labelled(label))).await.into_iter().collect()
    }

    fn selector(&self) -> String {
        format!("{INSTANCE_LABEL}={},{COMPONENT_LABEL}=run", self.site.instance)
    }

    async fn list(&self, kind: Kind, selector: &str) -> Result<Vec<Value>> {
        self.cluster.list(&self.site.all(kind), selector).await.map_err(failure)
    }

    /// Asks for the deletion of a run's objects of one kind, and gives one that was still there.
    async fn delete(&self, kind: Kind, label: &str) -> Result<Option<Id>> {
        let mut found = None;
        for object in self.list(kind, &format!("{},{RUN_LABEL}={label}", self.selector())).await? {
            let id = found.insert(self.site.all(kind).named(status::name(&object)));
            if !status::is_leaving(&object) {
                self.cluster.delete(id).await.map_err(failure)?;
            }
        }
        Ok(found)
    }

    /// Returns once nothing of any of the run's starts is left.
    pub async fn remove(&self, run: &Address) -> Result<()> {
        self.remove_labelled(&label_of(run)).await
    }

    /// The policies go last, so that no pod outlives its own.
    async fn remove_labelled(&self, label: &str) -> Result<()> {
        let deadline = Instant::now() + END_TIME;
        for kind in [Kind::Secret, Kind::Pod, Kind::NetworkPolicy] {
            while let Some(id) = self.delete(kind, label).await? {
                if Instant::now() > deadline {
                    let causes = "a finalizer may hold it, or its node may be out of touch";
                    return Err(Error::new(
                        503,
                        "runtime_unavailable",
                        format!("the cluster still has {id}; {causes}"),
                    ));
                }
                sleep(PACE / 5).await;
            }
        }
        Ok(())
    }

    fn objects(&self, launch: &Launch) -> [(Collection, Value); 3] {
        let own = json!({INSTANCE_LABEL: self.site.instance, COMPONENT_LABEL: "run", RUN_LABEL: label_of(&launch.run)});
        let mut labels = own.clone();
        labels["app.kubernetes.io/managed-by"] = "pult".into();
        let annotations =
            json!({"pult.dev/namespace": launch.run.namespace, "pult.dev/run-id": launch.run.id});
        let metadata = json!({"name": launch.name, "labels": labels, "annotations": annotations});
        [
            (Kind::NetworkPolicy, "spec", self.network_policy(&own)),
            (Kind::Secret, "stringData", json!({"token": launch.token.expose_secret()})),
            (Kind::Pod, "spec", self.pod(launch)),
        ]
        .map(|(kind, field, content)| {
            let all = self.site.all(kind);
            let object = json!({"apiVersion": all.api_version, "kind": all.kind, "metadata": metadata, field: content});
            (all, object)
        })
    }

    /// Nothing comes in. Out: DNS and the API. Activities, which do the work, run on machines.
    fn network_policy(&self, labels: &Value) -> Value {
        let api = json!({
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.site.server_namespace}},
            "podSelector": {"matchLabels": {INSTANCE_LABEL: self.site.instance, COMPONENT_LABEL: "api"}},
        });
        let outside = self.site.pods.peers.iter().map(|range| json!({"ipBlock": {"cidr": range}}));
        json!({
            "podSelector": {"matchLabels": labels},
            "policyTypes": ["Ingress", "Egress"],
            "egress": [
                {"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]},
                {"to": std::iter::once(api).chain(outside).collect::<Value>()},
            ],
        })
    }

    fn pod(&self, launch: &Launch) -> Value {
        // The policy is what protects plain HTTP here, as it does an agent's key.
        let more = [("PULT_INSECURE", "true"), ("HOME", FOLDER)];
        let plain = launch.variables(&self.server).into_iter().chain(more);
        let mut variables: Vec<_> =
            plain.map(|(name, value)| json!({"name": name, "value": value})).collect();
        let token = json!({"secretKeyRef": {"name": launch.name, "key": "token"}});
        variables.push(json!({"name": TOKEN_VARIABLE, "valueFrom": token}));
        let container = json!({
            "name": CONTAINER,
            "image": self.container.image,
            "command": ["/usr/local/bin/pult", "launch-run", launch.binary],
            "workingDir": FOLDER,
            "env": variables,
            "resources": {"requests": self.container.requests, "limits": self.container.limits},
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "volumeMounts": [{"name": "tmp", "mountPath": FOLDER}],
        });
        json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            // With none at all, it would vanish before it has ended.
            "terminationGracePeriodSeconds": 1,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "imagePullSecrets": self.site.pods.pull_secrets.iter().map(|name| json!({"name": name})).collect::<Value>(),
            "containers": [container],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
        })
    }
}

pub struct Pod<'a> {
    runtime: &'a Pods,
    name: String,
    /// The time of the latest line, in nanoseconds.
    read_until: u64,
    /// Why it does not run yet, as last told.
    awaited: String,
}

impl Pod<'_> {
    pub async fn start(&self, launch: &Launch) -> Result<()> {
        // Their tokens are void, so it does not wait for earlier pods to go.
        for kind in [Kind::Secret, Kind::Pod] {
            self.runtime.delete(kind, &label_of(&launch.run)).await?;
        }
        for (all, object) in self.runtime.objects(launch) {
            self.runtime.cluster.create(&all, &object, Write::Real).await.map_err(failure)?;
        }
        Ok(())
    }

    pub async fn look(&mut self) -> (String, Option<Exit>) {
        sleep(PACE).await;
        let (cluster, id) = (&self.runtime.cluster, self.runtime.site.all(Kind::Pod).named(&self.name));
        // While the cluster is out of reach, the run's lease says whether the pod lives.
        let Ok(pod) = cluster.get(&id).await else { return (String::new(), None) };
        let Some(pod) = pod.filter(|pod| !status::is_leaving(pod)) else {
            return (String::new(), Some(Exit { words: "its pod was deleted".into(), is_refusal: false }));
        };
        let state = &pod["status"]["containerStatuses"][0]["state"];
        let second = (self.read_until / 1_000_000_000).cast_signed().max(1);
        let log = cluster.log_since(&id, CONTAINER, Some(second), false).await.unwrap_or_default();
        let mut lines;
        (lines, self.read_until) = merged(&[log], self.read_until);
        if let Some(awaited) = obstacle(&pod, state).filter(|awaited| *awaited != self.awaited) {
            lines.push_str(&format!("its pod has yet to start: {awaited}\n"));
            self.awaited = awaited;
        }
        (lines, (!status::is_live(&pod)).then(|| exit(&pod, &state["terminated"])))
    }
}

fn exit(pod: &Value, end: &Value) -> Exit {
    let how = match end["exitCode"].as_i64() {
        Some(code) => format!("with code {code} ({})", words(end)),
        None => format!("({})", words(&pod["status"])),
    };
    Exit { words: format!("its pod ended {how}"), is_refusal: end["exitCode"] == crate::WORKLOAD_REFUSED }
}

/// What keeps a pod from starting, beyond the usual wait.
fn obstacle(pod: &Value, state: &Value) -> Option<String> {
    let unscheduled = Some(pult_kube::condition(pod, "PodScheduled")).filter(|it| it["status"] == "False");
    let waiting = state.get("waiting").filter(|waiting| waiting["reason"] != "ContainerCreating");
    unscheduled.or(waiting).map(words)
}
