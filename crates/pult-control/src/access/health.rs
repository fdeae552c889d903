//! Showing what the gateways see failing on the provider or the model itself.

use std::collections::BTreeMap;
use std::time::Duration;

use pult_api::resource::VerifiedState;
use pult_api::snapshot::{EntryId, Table};
use pult_api::time::Time;
use pult_store::{Filter, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Model, Provider};
use crate::error::Result;
use crate::model::{Kind as _, put};
use crate::plane::Plane;
use crate::replicas::Replica;

/// What a gateway said longer ago than this is no longer an observation.
const STALE: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    /// Why it is `degraded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The names of the gateways that see it failing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    observed_by: Vec<String>,
}

pub type Troubles = BTreeMap<EntryId, Health>;

/// Brings the records in line with the gateways' reports, unless those are still the ones `shown`.
pub async fn reflect(plane: &Plane, shown: &mut Option<Troubles>) -> Result<()> {
    let mut troubles = Troubles::new();
    for replica in Replica::all(&mut plane.store.read().await?).await? {
        let is_fresh = replica.private.contact.silence(Time::now()) < STALE;
        for trouble in replica.private.troubles.into_iter().filter(|_| is_fresh) {
            let health = troubles.entry(trouble.id).or_default();
            health.reason.get_or_insert(format!("the provider {}", trouble.reason));
            health.observed_by.push(replica.spec.name.clone());
        }
    }
    if shown.as_ref() == Some(&troubles) {
        return Ok(());
    }
    let mut tx = plane.store.write().await?;
    for (collection, table) in
        [(Provider::ABOUT.collection, Table::Provider), (Model::ABOUT.collection, Table::Model)]
    {
        for record in tx.list(&Filter::collection(collection), None, usize::MAX).await? {
            let of = |table, id: &str| troubles.get(&EntryId { table, id: id.into() });
            let of_provider = record.spec["providerId"].as_str().and_then(|id| of(Table::Provider, id));
            let health = of_provider.or(of(table, &record.address.id)).cloned().unwrap_or_default();
            let state = serde_json::to_value(&health)?;
            if state != record.state {
                // What is pending or disabled stays so. Its own operation will judge it.
                let verified_state = record.verified_state.map(|known| match known {
                    VerifiedState::Enabled | VerifiedState::Degraded if health.reason.is_some() => {
                        VerifiedState::Degraded
                    }
                    VerifiedState::Degraded => VerifiedState::Enabled,
                    other => other,
                });
                put(&mut tx, Record { state, verified_state, ..record }).await?;
            }
        }
    }
    tx.commit().await?;
    *shown = Some(troubles);
    Ok(())
}
