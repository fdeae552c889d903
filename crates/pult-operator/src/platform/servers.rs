//! pult's own pods.

use serde_json::{Value, json};

use super::plan::{Plan, Role};
use super::pod::{Pod, SECRETS, push};
use super::record::Place;
use super::secrets::seal;
use crate::frame::{NotReady, PORT, Pass};
use crate::mesh_ingress::{MESH_PORT, PORT_NAME};

const HOST: &str = "kubernetes.io/hostname";
/// After the drain, to deliver usage and give up the lease.
const FAREWELL_SECONDS: u32 = 15;

/// They serve on their own, so this waits for no step of an upgrade.
pub async fn scale_data_planes(pass: &Pass, plan: &Plan) -> Result<(), NotReady> {
    for role in [Role::Gateway, Role::Registry] {
        let (name, wanted) = (plan.named(role.name()), replicas(plan, role));
        let live = pass.get("apps/v1", "Deployment", &name).await?;
        if live.is_some_and(|live| pass.is_own(&live) && live["spec"]["replicas"] != wanted) {
            let id = pass.id_of("apps/v1", "Deployment", &name);
            pass.cluster().merge(&id, &json!({"spec": {"replicas": wanted}})).await?;
        }
    }
    Ok(())
}

fn replicas(plan: &Plan, role: Role) -> u32 {
    plan.part(role).replicas.unwrap_or(if plan.is_enterprise() { 3 } else { 1 })
}

/// Gives the live Deployment.
pub async fn deploy(pass: &Pass, plan: &Plan, role: Role) -> Result<Value, NotReady> {
    let (name, selector) = (role.name(), json!({"matchLabels": plan.selector(role.name())}));
    let mut deployment = plan.object("apps/v1", "Deployment", name, name);
    deployment["spec"] = json!({
        "replicas": replicas(plan, role),
        "selector": selector,
        "revisionHistoryLimit": 3,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
        "template": seal(pass, plan, pod(plan, role)).await?,
    });
    let deployment = pass.own(deployment).await?;
    if plan.is_enterprise() {
        let mut budget = plan.object("policy/v1", "PodDisruptionBudget", name, name);
        budget["spec"] =
            json!({"maxUnavailable": 1, "selector": selector, "unhealthyPodEvictionPolicy": "AlwaysAllow"});
        pass.own(budget).await?;
    } else {
        pass.remove("policy/v1", "PodDisruptionBudget", &plan.named(name)).await?;
    }
    Ok(deployment)
}

fn pod(plan: &Plan, role: Role) -> Pod {
    let delay = plan.spec.shutdown_delay_seconds.unwrap_or(5);
    let drain = plan.spec.drain_seconds.unwrap_or(30);
    let probe = |path: &str, period: u32, failures: u32| json!({"httpGet": {"path": path, "port": "http"}, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5});
    let field =
        |name: &str, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let command = if role.is_control_plane() { "serve" } else { role.name() };
    let mut pod = Pod::of_pult(plan, role.name(), &[command])
        .with("ports", json!([{"name": "http", "containerPort": PORT}]))
        .with("startupProbe", probe("/healthz", 1, 600))
        .with("readinessProbe", probe("/readyz", 2, 3))
        .with("livenessProbe", probe("/healthz", 10, 6))
        .resources(plan.part(role).resources.as_ref())
        .variable(field("POD_NAME", "metadata.name"))
        .variable(field("POD_UID", "metadata.uid"))
        .variable(json!({"name": "PULT_POD", "value": format!("{}/$(POD_NAME)/$(POD_UID)", plan.namespace)}))
        .set("PULT_LISTEN", &format!("0.0.0.0:{PORT}"))
        // Nodes and load balancers learn only after a while that a pod is ending.
        .set("PULT_SHUTDOWN_DELAY", &format!("{delay}s"))
        .set("PULT_DRAIN_TIMEOUT", &format!("{drain}s"))
        .set_from("PULT_VALKEY", &plan.valkey_url());
    if let Some(url) = plan.public_url() {
        pod = pod.set("PULT_PUBLIC_URL", &url);
    }
    if role == Role::Api {
        // Always, so that a new MeshIngress restarts nothing.
        pod = pod.set("PULT_MESH_LISTEN", &format!("0.0.0.0:{MESH_PORT}"));
        push(&mut pod.container()["ports"], json!({"name": PORT_NAME, "containerPort": MESH_PORT}));
    }
    pod = if role.is_control_plane() {
        of_control_plane(pod, plan, role)
    } else {
        pod.set("PULT_CONTROL_PLANE", &plan.url_of(Role::Api))
            .set("PULT_INSECURE", "true")
            .set_from("PULT_TOKEN", &plan.own_key("replica", "token"))
    };
    pod.0["spec"]["terminationGracePeriodSeconds"] = (delay + drain + FAREWELL_SECONDS).into();
    if plan.is_enterprise() {
        let spread = |key: &str, is_required: bool| {
            json!({
                "maxSkew": 1, "topologyKey": key,
                "whenUnsatisfiable": if is_required { "DoNotSchedule" } else { "ScheduleAnyway" },
                "labelSelector": {"matchLabels": plan.selector(role.name())},
                // Else the pods that a rollout replaces would count.
                "matchLabelKeys": ["pod-template-hash"],
            })
        };
        pod.0["spec"]["topologySpreadConstraints"] =
            json!([spread("topology.kubernetes.io/zone", plan.spec.require_zones), spread(HOST, false)]);
    }
    pod.variables(&plan.spec.env).variables(&plan.part(role).env)
}

fn of_control_plane(pod: Pod, plan: &Plan, role: Role) -> Pod {
    let place = Place::wanted(&plan.spec);
    let mut pod = pod
        .data(plan, &place)
        .blob_volume(plan, &place)
        .secrets(&[
            ("master.key", plan.master_key()),
            ("admin.token", plan.own_key("admin", "token")),
            ("replica.token", plan.own_key("replica", "token")),
        ])
        .set("PULT_MASTER_KEY_FILE", &format!("{SECRETS}/master.key"))
        .set("PULT_ADMIN_TOKEN_FILE", &format!("{SECRETS}/admin.token"))
        .set("PULT_REPLICA_TOKEN_FILE", &format!("{SECRETS}/replica.token"))
        .set_if_installed("PULT_REQUIRE_INSTALLATION", plan)
        .set("PULT_IN_CLUSTER", "true")
        .set("PULT_KUBE_INSTANCE", &plan.name)
        .set("PULT_AGENT_RUNTIME", "kubernetes")
        .set("PULT_AGENT_IMAGE", &plan.image)
        .set("PULT_AGENT_GATEWAY", &plan.url_of(Role::Gateway));
    let pull_secrets: Vec<_> = plan.spec.image_pull_secrets.iter().map(|it| it.name.as_str()).collect();
    if !pull_secrets.is_empty() {
        pod = pod.set("PULT_AGENT_PULL_SECRETS", &pull_secrets.join(","));
    }
    // Applications use the gateway's own pods, so the one inside needs no lease that outlasts a lost node.
    pod = if plan.is_enterprise() {
        pod.set("PULT_ROLE", role.name())
    } else {
        pod.set("PULT_LOCAL_STALENESS", "30s")
    };
    let spec = &mut pod.0["spec"];
    spec["serviceAccountName"] = plan.service_account().into();
    spec["automountServiceAccountToken"] = true.into();
    if place.s3.is_none() {
        // The old and the new pod overlap, and only one node can have the volume.
        let beside =
            json!({"topologyKey": HOST, "labelSelector": {"matchLabels": plan.selector(role.name())}});
        push(term_list(&mut spec["affinity"]), beside);
    }
    pod
}

fn term_list(affinity: &mut Value) -> &mut Value {
    // The author's affinity is unchecked so far, and indexing panics on what is no object.
    if !affinity["podAffinity"].is_object() {
        affinity["podAffinity"] = json!({});
    }
    &mut affinity["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::frame::Settings;

    fn plan(spec: Value) -> Result<Plan, NotReady> {
        let (postgres_image, valkey_image, image) = (String::new(), String::new(), Some("pult:1".into()));
        let settings =
            Settings { namespaces: Vec::new(), resync: Duration::ZERO, image, postgres_image, valkey_image };
        Plan::of(&json!({"metadata": {"name": "p", "namespace": "n"}, "spec": spec}), &settings)
    }

    fn values(plan: &Plan, role: Role, name: &str) -> Vec<Value> {
        let variables = pod(plan, role).container()["env"].as_array().unwrap().clone();
        variables.into_iter().filter(|it| it["name"] == name).map(|it| it["value"].clone()).collect()
    }

    #[test]
    fn the_narrowest_env_wins_but_not_over_where_the_data_is() {
        let set = |name: &str, value: &str| json!([{"name": name, "value": value}]);
        let given =
            plan(json!({"env": set("PULT_AGENT_IMAGE", "a"), "api": {"env": set("PULT_AGENT_IMAGE", "b")}}))
                .unwrap();
        assert_eq!(values(&given, Role::Api, "PULT_AGENT_IMAGE"), ["b"]);
        assert_eq!(values(&given, Role::Gateway, "PULT_AGENT_IMAGE"), ["a"]);
        let refusal = plan(json!({"api": {"env": set("PULT_DATABASE", "x")}})).err().unwrap();
        assert!(refusal.message.contains("spec.api.env sets PULT_DATABASE"), "{}", refusal.message);
    }

    #[test]
    fn a_data_plane_gets_no_secret_of_the_control_planes() {
        let plan = plan(json!({"s3": {"url": "s3://b/$(X)", "secretName": "aws"}})).unwrap();
        let (api, gateway) = (pod(&plan, Role::Api).0.to_string(), pod(&plan, Role::Gateway).0.to_string());
        for name in ["p-master-key", "p-admin", "p-postgres", "p-server", "aws"] {
            assert!(api.contains(name) && !gateway.contains(name), "{name}");
        }
        assert_eq!(values(&plan, Role::Api, "PULT_BLOBS"), ["s3://b/$$(X)"]);
    }

    #[test]
    fn only_the_api_listens_for_the_mesh() {
        let plan = plan(json!({})).unwrap();
        for role in Role::ALL {
            let (port, listen) =
                (pod(&plan, role).container()["ports"][1].clone(), values(&plan, role, "PULT_MESH_LISTEN"));
            if role == Role::Api {
                assert_eq!(port, json!({"name": "mesh", "containerPort": 27199}));
                assert_eq!(listen, ["0.0.0.0:27199"]);
            } else {
                assert!(port.is_null() && listen.is_empty(), "{}", role.name());
            }
        }
    }

    #[test]
    fn an_authors_affinity_is_kept_beside_the_volumes() {
        for other in
            [json!(null), json!("nonsense"), json!({"requiredDuringSchedulingIgnoredDuringExecution": 1})]
        {
            let plan = plan(json!({"affinity": {"nodeAffinity": {"a": 1}, "podAffinity": other}})).unwrap();
            let mut affinity = pod(&plan, Role::Api).0["spec"]["affinity"].clone();
            assert_eq!(affinity["nodeAffinity"]["a"], 1);
            assert_eq!(term_list(&mut affinity)[0]["topologyKey"], HOST);
        }
    }
}
