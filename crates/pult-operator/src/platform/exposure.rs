//! How a Platform is reached, from inside the cluster and from outside.

use serde_json::{Value, json};

use super::plan::{Plan, Role};
use super::spec::Exposed;
use crate::frame::{NotReady, PORT, Pass};

const NETWORKING: &str = "networking.k8s.io/v1";
const ROUTES: [(Role, Exposed, &str); 3] = [
    (Role::Gateway, Exposed::Gateway, "/v1"),
    (Role::Registry, Exposed::Registry, "/agent-registry"),
    (Role::Api, Exposed::Api, "/"),
];

fn service(plan: &Plan, role: Role, suffix: &str) -> Value {
    let mut service = plan.object("v1", "Service", suffix, role.name());
    let ports = json!([{"name": "http", "port": PORT, "targetPort": "http"}]);
    service["spec"] = json!({"selector": plan.selector(role.name()), "ports": ports});
    service
}

pub async fn inside(pass: &Pass, plan: &Plan) -> Result<(), NotReady> {
    for (role, ..) in ROUTES {
        pass.own(service(plan, role, role.name())).await?;
    }
    Ok(())
}

pub async fn outside(pass: &Pass, plan: &Plan) -> Result<(), NotReady> {
    for (role, part, _) in ROUTES {
        let suffix = format!("{}-lb", role.name());
        let Some(balancer) = plan.spec.load_balancer.as_ref().filter(|it| it.parts.contains(&part)) else {
            pass.remove("v1", "Service", &plan.named(&suffix)).await?;
            continue;
        };
        let mut service = service(plan, role, &suffix);
        service["metadata"]["annotations"] = json!(balancer.annotations);
        service["spec"]["type"] = "LoadBalancer".into();
        service["spec"]["loadBalancerClass"] = json!(balancer.class_name);
        service["spec"]["loadBalancerSourceRanges"] = json!(balancer.source_ranges);
        pass.own(service).await?;
    }
    let Some(given) = &plan.spec.ingress else {
        return pass.remove(NETWORKING, "Ingress", &plan.named("ingress")).await.map(drop);
    };
    let paths = ROUTES.map(|(role, _, path)| {
        let backend = json!({"service": {"name": plan.named(role.name()), "port": {"name": "http"}}});
        json!({"path": path, "pathType": "Prefix", "backend": backend})
    });
    let mut ingress = plan.object(NETWORKING, "Ingress", "ingress", "api");
    ingress["metadata"]["annotations"] = json!(given.annotations);
    ingress["spec"] = json!({
        "ingressClassName": given.class_name,
        "tls": given.tls_secret_name.as_ref().map(|name| json!([{"hosts": [given.host], "secretName": name}])),
        "rules": [{"host": given.host, "http": {"paths": paths}}],
    });
    pass.own(ingress).await.map(drop)
}
