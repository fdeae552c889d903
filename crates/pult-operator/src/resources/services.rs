//! What only the custom resources can tell of a service, since the Platform takes nothing that refers to what it lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pult_api::resource::Resource;
use pult_api::time::Time;
use pult_client::Link;
use pult_kube::Collection;
use serde_json::Value;

use super::Target;
use super::definition::{SERVICE_CONFIGS, SERVICE_PATCHES};
use crate::frame::{API_VERSION, NotReady, Pass, condition};

/// For the rest of one `kubectl apply` to arrive. A creation time is cut to the second.
const GATHERING: Duration = Duration::from_secs(3);

/// Why a new service must not be installed yet, if there is a reason: some values cannot be changed afterwards.
pub async fn awaited_patch(
    pass: &Pass,
    target: &Target,
    live: Option<&Resource>,
) -> Result<Option<NotReady>, NotReady> {
    let is_manual = |live: &Resource| live.fields.get("mode").is_some_and(|mode| mode == "manual");
    let is_new = live.is_none_or(|live| is_manual(live) && live.state["release"].is_null());
    if target.kind.collection != SERVICE_CONFIGS || !is_new {
        return Ok(None);
    }
    let awaiting = |message| Ok(Some(NotReady::waiting("AwaitingPatches", message)));
    let created =
        pass.object["metadata"]["creationTimestamp"].as_str().and_then(|it| it.parse::<Time>().ok());
    if created.is_some_and(|created| created <= Time::now() && Time::now().since(created) < GATHERING) {
        return awaiting("patches may still arrive".into());
    }
    for (id, patch) in siblings(pass, "ServicePatch").await? {
        let counts = patch["spec"]["serviceConfigId"] == target.id
            && patch["metadata"]["deletionTimestamp"].is_null()
            && condition(&patch, "Stalled").is_null();
        if counts && target.api.find::<Resource>(&Link::to(SERVICE_PATCHES).join(&id)).await?.is_none() {
            return awaiting(format!("the Platform does not have the patch {id} yet"));
        }
    }
    Ok(None)
}

/// A service that misses a dependency may be waiting for itself.
pub async fn explain(pass: &Pass, target: &Target, refusal: NotReady) -> NotReady {
    if target.kind.collection != SERVICE_CONFIGS || refusal.reason != "ReferenceMissing" {
        return refusal;
    }
    let configs = siblings(pass, target.kind.name).await.unwrap_or_default();
    let dependencies = configs.iter().map(|(id, config)| {
        let ids = config["spec"]["dependencies"].as_array().into_iter().flatten();
        (id.as_str(), ids.filter_map(Value::as_str).collect())
    });
    cycle(&dependencies.collect(), &target.id).map_or(refusal, |path| {
        NotReady::stalled("InvalidSpec", format!("spec.dependencies: makes a cycle: {}", path.join(" -> ")))
    })
}

/// Those of the same Platform, by their ids in it.
async fn siblings(pass: &Pass, kind: &str) -> Result<BTreeMap<String, Value>, NotReady> {
    let all = pass.cluster().list(&Collection::new(API_VERSION, kind).within(pass.namespace()), "").await?;
    let ours = all.into_iter().filter(|it| it["spec"]["platform"] == pass.object["spec"]["platform"]);
    let id = |it: &Value| it["spec"]["id"].as_str().or(it["metadata"]["name"].as_str()).map(String::from);
    Ok(ours.filter_map(|it| Some((id(&it)?, it))).collect())
}

/// A way from `start` back to it.
fn cycle<'a>(dependencies: &BTreeMap<&'a str, Vec<&'a str>>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut paths, mut seen) = (vec![vec![start]], BTreeSet::new());
    while let Some(path) = paths.pop() {
        for &next in path.last().and_then(|last| dependencies.get(last)).into_iter().flatten() {
            let longer = [&path[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            paths.extend(seen.insert(next).then_some(longer));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_members_of_a_cycle_are_told_of_it() {
        let dependencies = BTreeMap::from([("a", vec!["x", "b"]), ("b", vec!["a"]), ("c", vec!["a"])]);
        assert_eq!(cycle(&dependencies, "a"), Some(vec!["a", "b", "a"]));
        assert_eq!(cycle(&dependencies, "c"), None);
    }
}
