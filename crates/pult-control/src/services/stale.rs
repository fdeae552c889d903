//! Finding the keys of patches that a chart's upgrade has left without effect.

use pult_kube::helm::Rendering;
use serde_json::Value;

use super::state::StaleKey;
use super::{ServicePatch, values};
use crate::model::Typed;

/// `known` were stale before. A key that no version had is left alone: many charts read more than they declare.
pub fn find(
    patches: &[Typed<ServicePatch>],
    old: Option<&Rendering>,
    new: &Rendering,
    known: &[StaleKey],
) -> Vec<StaleKey> {
    let mut stale = Vec::new();
    for patch in patches {
        for (path, _) in values::leaves(&patch.spec.customvalues) {
            let key = StaleKey { patch_id: patch.address.id.clone(), path: values::dotted(&path) };
            let depth = |chart: &Rendering| depth_known(&chart.defaults, &chart.schema, &path);
            let has_lost = old.is_some_and(|old| depth(old) > depth(new)) || known.contains(&key);
            if has_lost && !takes(&new.defaults, &new.schema, &path) {
                stale.push(key);
            }
        }
    }
    stale
}

pub fn keep_those_still_set(keys: &mut Vec<StaleKey>, patches: &[Typed<ServicePatch>]) {
    keys.retain(|key| {
        let patch = patches.iter().find(|patch| patch.address.id == key.patch_id);
        patch.is_some_and(|it| {
            values::leaves(&it.spec.customvalues).iter().any(|(path, _)| values::dotted(path) == key.path)
        })
    });
}

/// How many of the path's keys the chart's values or its schema name.
fn depth_known(defaults: &Value, schema: &Value, path: &[&str]) -> usize {
    let [key, rest @ ..] = path else { return 0 };
    if defaults.get(key).is_none() && schema["properties"].get(key).is_none() {
        return 0;
    }
    1 + depth_known(&defaults[key], &schema["properties"][key], rest)
}

/// Whether the chart names the whole path, or leaves its end open, as `resources: {}` does.
fn takes(defaults: &Value, schema: &Value, path: &[&str]) -> bool {
    let depth = depth_known(defaults, schema, path);
    let reached = path[..depth].iter().fold(defaults, |values, key| &values[key]);
    depth == path.len()
        || depth > 0 && (reached.is_null() || reached.as_object().is_some_and(|it| it.is_empty()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_chart_takes_what_it_names_or_leaves_open() {
        let defaults = json!({"image": {"tag": "1"}, "resources": {}, "port": 80});
        let schema = json!({"properties": {"image": {"properties": {"digest": {}}}}});
        for path in ["image.tag", "image.digest", "resources.limits.cpu", "port"] {
            assert!(takes(&defaults, &schema, &path.split('.').collect::<Vec<_>>()), "{path}");
        }
        for path in ["tag", "image.name", "port.number"] {
            assert!(!takes(&defaults, &schema, &path.split('.').collect::<Vec<_>>()), "{path}");
        }
    }
}
