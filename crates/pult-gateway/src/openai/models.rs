//! `GET /v1/models`.

use pult_replica::{Catalog, KeyGrant};
use serde_json::json;

use crate::Reply;
use crate::fault::Fault;
use crate::targets::{Target, Targets};

/// Exactly the models that a call with this key would reach, or the one of them that is `wanted`.
pub(crate) fn describe_models(
    targets: &Targets,
    catalog: &Catalog,
    key: &KeyGrant,
    wanted: Option<&str>,
) -> Result<Reply, Fault> {
    let callable =
        |target: &Target| key.has_model(&target.model_id) && catalog.tiers.contains_key(key.tier_id());
    let describe = |(name, target): (&str, &Target)| json!({"id": name, "object": "model", "created": target.created_at.millis() / 1000, "owned_by": "pult"});
    let json = if let Some(name) = wanted {
        let target = targets.named(name).filter(|target| callable(target));
        describe((name, target.ok_or_else(|| Fault::model_not_found(name))?))
    } else {
        let mut models: Vec<_> = targets.iter().filter(|(_, target)| callable(target)).collect();
        models.sort_unstable_by_key(|(name, _)| *name);
        json!({"object": "list", "data": models.into_iter().map(describe).collect::<Vec<_>>()})
    };
    Ok(Reply::ok(json, None))
}
