//! What the control plane may do in the cluster.
//!
//! A Platform's author chooses its image, and so holds these rights too. That is why they end at its
//! namespace, but for reading nodes' heartbeats, and why the operator binds no ClusterRole.

use pult_kube::{Collection, drift};
use serde_json::{Value, json};

use super::plan::Plan;
use crate::frame::{NotReady, Pass};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const HEARTBEATS: &str = "kube-node-lease";

pub async fn grant(pass: &Pass, plan: &Plan) -> Result<(), NotReady> {
    if plan.spec.service_account_name.is_none() {
        pass.own(plan.object("v1", "ServiceAccount", "server", "api")).await?;
    }
    let rule = |group: &str, resources: &[&str], verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let manage = ["get", "list", "watch", "create", "patch", "delete"];
    let for_agents = json!([
        rule("apps", &["deployments"], &manage),
        rule("", &["services", "secrets"], &manage),
        rule("networking.k8s.io", &["networkpolicies"], &manage),
        rule("", &["pods"], &["get", "list", "watch", "patch", "delete"]),
        rule("", &["pods/log"], &["get"]),
        rule("apps", &["replicasets"], &["list"]),
        rule("", &["events"], &["list"]),
    ]);
    for object in role(plan, &json!({"name": plan.named("server"), "labels": plan.labels("api")}), for_agents)
    {
        pass.own(object).await?;
    }
    // They show that a pod which has vanished has also stopped.
    let metadata = json!({"name": outside_name(pass), "namespace": HEARTBEATS});
    for object in role(plan, &metadata, json!([rule("coordination.k8s.io", &["leases"], &["get"])])) {
        drift::ensure(pass.cluster(), &object).await?;
    }
    Ok(())
}

/// What lies in another namespace can have no owner.
pub async fn revoke(pass: &Pass) -> Result<(), NotReady> {
    for kind in ["RoleBinding", "Role"] {
        pass.cluster()
            .delete(&Collection::new(RBAC, kind).within(HEARTBEATS).named(&outside_name(pass)))
            .await?;
    }
    Ok(())
}

fn outside_name(pass: &Pass) -> String {
    format!("pult.{}.{}", pass.namespace(), pass.name())
}

fn role(plan: &Plan, metadata: &Value, rules: Value) -> [Value; 2] {
    let binding = json!({
        "apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata,
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": metadata["name"]},
        "subjects": [{"kind": "ServiceAccount", "name": plan.service_account(), "namespace": plan.namespace}],
    });
    [json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": rules}), binding]
}
