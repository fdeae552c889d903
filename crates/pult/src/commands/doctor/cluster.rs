//! Whether the cluster answers, whether pult has the rights that it needs there, and helm.

use std::path::Path;

use futures_util::future::try_join_all;
use pult_kube::{Cluster, Collection, Error, Write};
use serde_json::json;

use super::Finding;
use crate::roles::ServeArgs;

const WRITE: &[&str] = &["get", "list", "create", "patch", "delete"];

/// An API group, a resource and the verbs.
type Rule = (&'static str, &'static str, &'static [&'static str]);

const FOR_AGENTS: [Rule; 8] = [
    ("apps", "deployments", WRITE),
    ("", "services", WRITE),
    ("", "secrets", WRITE),
    ("networking.k8s.io", "networkpolicies", WRITE),
    ("", "pods", &["get", "list", "watch", "delete"]),
    ("", "pods/log", &["get"]),
    ("apps", "replicasets", &["list"]),
    ("", "events", &["list"]),
];

pub async fn check(args: &ServeArgs) -> Vec<Finding> {
    let wrong = |saw: String| vec![Finding::failed(saw, "correct that setting")];
    let cluster = match args.cluster.connect().await {
        Ok(cluster) => cluster,
        Err(error) => return wrong(error.to_string()),
    };
    let (cluster, pods) = match (args.agent_pods(cluster.is_some()), cluster) {
        (Err(failure), _) => return wrong(failure.to_string()),
        (Ok(_), None) => return Vec::new(),
        (Ok(pods), Some(cluster)) => (cluster, pods),
    };
    let namespace = pods.map(|pods| pods.namespace.unwrap_or_else(|| cluster.namespace().into()));
    let mut findings = rights(&cluster, namespace.as_deref()).await.unwrap_or_else(|error| {
        let fix = "see that its API server runs, and check --kubeconfig or the pod's service account";
        vec![Finding::failed(error.to_string(), fix)]
    });
    findings.push(helm(&args.helm.helm).await);
    findings
}

async fn rights(cluster: &Cluster, agents_namespace: Option<&str>) -> Result<Vec<Finding>, Error> {
    let mut lacking = denied(cluster, cluster.namespace(), &[("", "pods", &["get"])]).await?;
    lacking.extend(denied(cluster, "kube-node-lease", &[("coordination.k8s.io", "leases", &["get"])]).await?);
    let mut findings = vec![if lacking.is_empty() {
        Finding::ok("the cluster answers, and pult may see when a replica's pod has ended")
    } else {
        let fix = "grant it, or withdrawals wait for the lease of a replica whose pod was lost";
        Finding::warning(format!("the cluster answers, but pult may not {}", lacking.join(", ")), fix)
    }];
    if let Some(namespace) = agents_namespace {
        let lacking = denied(cluster, namespace, &FOR_AGENTS).await?;
        findings.push(if lacking.is_empty() {
            Finding::ok(format!("pult may run agents in the namespace {namespace}"))
        } else {
            let fix = "grant the rights that docs/kubernetes/agents.md lists";
            Finding::failed(format!("pult may not {}", lacking.join(", ")), fix)
        });
    }
    Ok(findings)
}

/// Such as "create/patch secrets in agents".
async fn denied(cluster: &Cluster, namespace: &str, rules: &[Rule]) -> Result<Vec<String>, Error> {
    let (reviews, mut lacking) =
        (Collection::new("authorization.k8s.io/v1", "SelfSubjectAccessReview"), Vec::new());
    for &(group, path, verbs) in rules {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let review = async |verb: &'static str| {
            let asked = json!({"namespace": namespace, "group": group, "resource": resource, "subresource": subresource, "verb": verb});
            let review = json!({"apiVersion": reviews.api_version, "kind": reviews.kind, "spec": {"resourceAttributes": asked}});
            let answer = cluster.create(&reviews, &review, Write::Real).await?;
            Ok::<_, Error>((answer["status"]["allowed"] != true).then_some(verb))
        };
        let verbs: Vec<_> =
            try_join_all(verbs.iter().copied().map(review)).await?.into_iter().flatten().collect();
        if !verbs.is_empty() {
            lacking.push(format!("{} {path} in {namespace}", verbs.join("/")));
        }
    }
    Ok(lacking)
}

async fn helm(program: &Path) -> Finding {
    let asked =
        tokio::process::Command::new(program).args(["version", "--template", "{{.Version}}"]).output().await;
    let fix = "name Helm 4 with --helm, if this server is to install services";
    match asked
        .ok()
        .filter(|it| it.status.success())
        .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
    {
        Some(version) if version.starts_with("v4.") => Finding::ok(format!("helm is {version:.40}")),
        Some(version) => Finding::warning(format!("helm is {version:.40}"), fix),
        None => Finding::warning("helm cannot be run", fix),
    }
}
