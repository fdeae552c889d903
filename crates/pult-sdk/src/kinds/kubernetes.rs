//! Objects in the server's cluster. They take the pipeline's grant `kubernetes`.

use serde_json::{Value, json};

use super::NoOutputs;
use crate::Spec;

const PRUNE: &str = "pult.dev/prune";

kind! {
    /// Manifests, as a cluster profile. It is ready once all the objects are, and its deletion ends
    /// once they are seen gone.
    KubernetesObjects, "cluster-profiles", NoOutputs
}

impl KubernetesObjects {
    /// Namespaces and volume claims are deleted too, unless annotated with `pult.dev/prune: "false"`.
    pub fn new(manifests: impl IntoIterator<Item = Value>) -> Self {
        Self(Spec::new(json!({"manifests": manifests.into_iter().map(prunable).collect::<Vec<_>>()})))
    }
}

/// What has another shape than a manifest's is left for the server to refuse.
fn prunable(mut manifest: Value) -> Value {
    let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut);
    let annotations = metadata.map(|metadata| metadata.entry("annotations").or_insert(Value::Null));
    if let Some(annotations @ (Value::Null | Value::Object(_))) = annotations
        && annotations.get(PRUNE).is_none()
    {
        annotations[PRUNE] = "true".into();
    }
    manifest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_pruned_unless_they_say_otherwise() {
        let with = |annotations| json!({"metadata": {"annotations": annotations}});
        assert_eq!(prunable(json!({"metadata": {}})), with(json!({PRUNE: "true"})));
        assert_eq!(prunable(with(json!({"a": "b"}))), with(json!({"a": "b", PRUNE: "true"})));
        for untouched in [with(json!({PRUNE: "false"})), with(json!(7)), json!("text")] {
            assert_eq!(prunable(untouched.clone()), untouched);
        }
    }
}
