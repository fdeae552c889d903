//! Pod templates, under the restricted pod security standard.

use serde_json::{Map, Value, json};

use super::plan::Plan;
use super::record::Place;
use super::spec::{S3, SecretKey, Variable};

const USER: u32 = 65532;
const BLOBS: &str = "/var/lib/pult-blobs";
pub const SECRETS: &str = "/etc/pult/secrets";

/// With one container.
pub struct Pod(pub Value);

impl Pod {
    pub fn new(plan: &Plan, component: &str, image: &str, user: u32) -> Self {
        let spec = &plan.spec;
        let template = json!({
            "metadata": {"labels": plan.labels(component)},
            "spec": {
                "automountServiceAccountToken": false,
                // A Service whose name starts with pult would set PULT_ variables.
                "enableServiceLinks": false,
                "imagePullSecrets": spec.image_pull_secrets,
                "nodeSelector": spec.node_selector,
                "tolerations": spec.tolerations,
                "priorityClassName": spec.priority_class_name,
                "securityContext": {
                    "runAsNonRoot": true, "runAsUser": user, "runAsGroup": user,
                    "fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch",
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "containers": [{
                    "name": component,
                    "image": image,
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                    "resources": {"requests": {"cpu": "50m", "memory": "128Mi"}},
                    "securityContext": {
                        "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
                        "capabilities": {"drop": ["ALL"]},
                    },
                }],
            },
        });
        Self(template).mount("tmp", "/tmp", json!({"emptyDir": {}}))
    }

    /// It runs pult with these arguments.
    pub fn of_pult(plan: &Plan, component: &str, args: &[&str]) -> Self {
        // Kubernetes would expand `$(NAME)` in them.
        let args: Vec<_> = args.iter().map(|arg| literal(arg)).collect();
        let mut pod = Self::new(plan, component, &plan.image, USER)
            .with("args", json!(args))
            .with("imagePullPolicy", json!(plan.spec.image_pull_policy))
            .mount("data", "/var/lib/pult", json!({"emptyDir": {}}))
            .set("HOME", "/tmp")
            .set("PULT_DATA", "/var/lib/pult/data");
        // These often change with an upgrade, which must not restart the database.
        pod.0["metadata"]["annotations"] = json!(plan.spec.pod_annotations);
        pod.0["spec"]["affinity"] = json!(plan.spec.affinity);
        for (number, secret) in plan.spec.files.iter().enumerate() {
            let source = json!({"secret": {"secretName": secret.name, "defaultMode": 0o440}});
            pod = pod.mount(&format!("files-{number}"), &format!("/etc/pult/files/{}", secret.name), source);
        }
        pod
    }

    pub fn of_job(plan: &Plan, args: &[&str]) -> Self {
        let mut pod = Self::of_pult(plan, "job", args).resources(plan.spec.api.resources.as_ref());
        // The control plane's account may be what opens S3 or the database.
        pod.0["spec"]["serviceAccountName"] = plan.service_account().into();
        pod.variables(&plan.spec.env).variables(&plan.spec.api.env)
    }

    pub fn container(&mut self) -> &mut Value {
        &mut self.0["spec"]["containers"][0]
    }

    /// Sets a field of the container.
    pub fn with(mut self, field: &str, value: Value) -> Self {
        self.container()[field] = value;
        self
    }

    pub fn resources(self, given: Option<&Map<String, Value>>) -> Self {
        match given {
            Some(given) => self.with("resources", json!(given)),
            None => self,
        }
    }

    pub fn set(self, name: &str, value: &str) -> Self {
        self.variable(json!({"name": name, "value": literal(value)}))
    }

    pub fn set_from(self, name: &str, secret: &SecretKey) -> Self {
        self.variable(json!({"name": name, "valueFrom": {"secretKeyRef": secret}}))
    }

    /// To `true` once the Platform has data. It is read at each start, and so changes no template.
    pub fn set_if_installed(self, name: &str, plan: &Plan) -> Self {
        let source = json!({"name": plan.named("data"), "key": "installed", "optional": true});
        self.variable(json!({"name": name, "valueFrom": {"configMapKeyRef": source}}))
    }

    pub fn variables(self, variables: &[Variable]) -> Self {
        variables.iter().fold(self, |pod, variable| pod.variable(json!(variable)))
    }

    /// It takes the place of an earlier one of its name.
    pub fn variable(mut self, variable: Value) -> Self {
        let all = &mut self.container()["env"];
        if let Some(earlier) = all.as_array_mut() {
            earlier.retain(|it| it["name"] != variable["name"]);
        }
        push(all, variable);
        self
    }

    pub fn mount(mut self, name: &str, path: &str, mut source: Value) -> Self {
        source["name"] = name.into();
        push(&mut self.0["spec"]["volumes"], source);
        push(&mut self.container()["volumeMounts"], json!({"name": name, "mountPath": path}));
        self
    }

    pub fn claim(self, name: &str, path: &str, claim: &str) -> Self {
        self.mount(name, path, json!({"persistentVolumeClaim": {"claimName": claim}}))
    }

    /// As files of these names in [`SECRETS`].
    pub fn secrets(self, files: &[(&str, SecretKey)]) -> Self {
        let source = |(path, secret): &(&str, SecretKey)| json!({"secret": {"name": secret.name, "items": [{"key": secret.key, "path": path}]}});
        let sources: Vec<_> = files.iter().map(source).collect();
        self.mount("secrets", SECRETS, json!({"projected": {"defaultMode": 0o440, "sources": sources}}))
    }

    pub fn s3_access(self, s3: Option<&S3>) -> Self {
        match s3.and_then(|s3| s3.secret_name.as_ref()) {
            Some(name) => self.with("envFrom", json!([{"secretRef": {"name": name}}])),
            None => self,
        }
    }

    /// Tells pult where the data is.
    pub fn data(self, plan: &Plan, place: &Place) -> Self {
        self.set_from("PULT_DATABASE", &plan.database_url(place.is_external))
            .set("PULT_BLOBS", place.s3.as_deref().unwrap_or(BLOBS))
            .s3_access(plan.spec.s3.as_ref())
    }

    pub fn blob_volume(self, plan: &Plan, place: &Place) -> Self {
        if place.s3.is_some() { self } else { self.claim("blobs", BLOBS, &plan.named("blobs")) }
    }
}

fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

pub fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
