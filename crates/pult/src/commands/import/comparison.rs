//! What is to change in a key that an earlier import made.

use std::collections::{BTreeMap, HashMap, HashSet};

use pult_api::budget::{PriorSpend, Scope};
use pult_api::resource::Resource;
use pult_api::time::Time;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::foundation::Existing;
use super::is_imported;
use crate::litellm::{Grant, Key, Limits, Notes, Verdict};

pub enum Change {
    Create,
    Narrow(i64, Map<String, Value>),
    Revoke,
}

pub struct Comparison<'a> {
    pub existing: &'a Existing,
    /// The tiers that the changes need.
    pub new_tiers: BTreeMap<String, Limits>,
}

fn is_live(resource: &Resource) -> bool {
    resource.state["ended"].is_null()
}

fn still_works(resource: &Resource) -> String {
    let (namespace, id) = (resource.namespace.as_deref().unwrap_or("default"), &resource.id);
    format!("it STILL WORKS from an earlier import; to end it, run `pult key revoke {id} -n {namespace}`")
}

/// A key's owner cannot change, and its own budget stays. Where either keeps one key out of an owner's
/// budget, all of that budget's keys get shares.
pub fn split_budgets(
    keys: &mut [Key],
    held: &HashMap<String, Resource>,
    existing: &Existing,
    notes: &mut Notes,
) {
    let owner_to_split = |key: &Key| {
        let grant = key.grant().filter(|grant| grant.has_owners_budget())?;
        let resource = held.get(&key.id).filter(|it| is_live(it))?;
        let budget = field(resource, "tierId").and_then(|id: String| existing.tier(&id)?.budget);
        let is_apart = resource.fields.get("owner") != Some(&grant.owner)
            || budget.is_some_and(|budget| budget.scope == Scope::Key);
        is_apart.then(|| grant.owner.to_string())
    };
    let owners: HashSet<_> = keys.iter().filter_map(owner_to_split).collect();
    for key in keys {
        if let Verdict::Granted(grant) = &mut key.verdict
            && owners.contains(&grant.owner.to_string())
            && let Some(share) = grant.take_share()
        {
            let reason = "since the keys that share this budget have other owners or budgets in pult";
            notes.add(&key.place, format!("max_budget: it gets an equal share, {share}, {reason}"));
        }
    }
}

/// These were deleted or regenerated in LiteLLM, or else the export is only a part.
pub fn list_absent(keys: &[Key], held: &HashMap<String, Resource>, notes: &mut Notes) {
    let exported: HashSet<_> = keys.iter().map(|key| &key.id).collect();
    let absent = held.iter().filter(|(id, it)| is_imported(it) && is_live(it) && !exported.contains(id));
    for resource in absent.collect::<BTreeMap<_, _>>().into_values() {
        let name: String = field(resource, "name").unwrap_or_default();
        notes.add(&format!("key {name}"), format!("is not in the export, but {}", still_works(resource)));
    }
}

fn field<T: DeserializeOwned>(resource: &Resource, name: &str) -> Option<T> {
    T::deserialize(resource.fields.get(name)?).ok()
}

impl Comparison<'_> {
    pub fn change(&mut self, key: &Key, resource: &Resource, notes: &mut Notes) -> Option<Change> {
        if !is_live(resource) {
            if key.grant().is_some() {
                notes.add(&key.place, "it was revoked or has expired in pult, and stays so");
            }
            return None;
        }
        let grant = match &key.verdict {
            Verdict::Granted(grant) => Some(grant),
            Verdict::NoModel => None,
            Verdict::Ended => return Some(Change::Revoke),
            Verdict::LeftOut => {
                notes.add(&key.place, still_works(resource));
                return None;
            }
        };
        let (mut patch, mut narrower) = (Map::new(), Vec::new());
        let held: Vec<String> = field(resource, "modelIds").unwrap_or_default();
        let may_stay = |id: &&String| {
            !self.existing.ours.contains(*id) || grant.is_some_and(|it| it.model_ids.contains(*id))
        };
        let kept: Vec<_> = held.iter().filter(may_stay).collect();
        let in_doubt: Vec<_> =
            held.iter().filter(|id| self.existing.in_doubt.contains(*id)).cloned().collect();
        if !in_doubt.is_empty() {
            let reason = "since a part of the config could not be read";
            notes.add(
                &key.place,
                format!("it KEEPS {} from an earlier import, {reason}", in_doubt.join(", ")),
            );
        }
        if kept.len() < held.len() {
            if kept.is_empty() && field::<Vec<String>>(resource, "agentIds").unwrap_or_default().is_empty() {
                return Some(Change::Revoke);
            }
            patch.insert("modelIds".into(), json!(kept));
        }
        if let Some(grant) = grant {
            narrower.extend(grant.model_ids.iter().any(|id| !held.contains(id)).then_some("modelIds"));
            let [theirs, ours] =
                [grant.expires_at, field(resource, "expiresAt")].map(|end| end.unwrap_or(Time::NEVER));
            narrower.extend((ours < theirs).then_some("expiresAt"));
            patch.extend((theirs < ours).then(|| ("expiresAt".into(), json!(theirs))));
            let tier_id: String = field(resource, "tierId").unwrap_or_default();
            let mut limits = Some(grant.limits);
            if tier_id != grant.limits.id() {
                let lower = self.lower_tier(&tier_id, grant.limits);
                patch.extend(lower.map(|lower| ("tierId".into(), json!(lower.id()))));
                self.new_tiers.extend(lower.map(|lower| (lower.id(), lower)));
                limits = lower.or_else(|| self.existing.tier(&tier_id));
                narrower.extend((limits != Some(grant.limits)).then_some("the lower limits of its tier"));
            }
            let scope = limits.and_then(|limits| limits.budget).map(|budget| budget.scope);
            let spend = further_spend(grant, resource).filter(|spend| Some(spend.scope) == scope);
            patch.extend(spend.map(|spend| ("priorSpend".into(), json!(spend))));
        }
        if !narrower.is_empty() {
            notes.add(
                &key.place,
                format!(
                    "{}: kept as in pult, since an import never widens keys/{}",
                    narrower.join(", "),
                    key.id
                ),
            );
        }
        (!patch.is_empty()).then_some(Change::Narrow(resource.revision, patch))
    }

    /// The lower of each limit, if that takes anything away.
    fn lower_tier(&self, tier_id: &str, wanted: Limits) -> Option<Limits> {
        let ours = self.existing.tier(tier_id)?;
        let lower = ours.within(wanted);
        // An admin may have raised the tier of that name.
        let is_safe = self.existing.tier(&lower.id()).is_none_or(|stored| stored.within(ours) == stored);
        (lower != ours && lower.id() != tier_id && is_safe).then_some(lower)
    }
}

/// The spending in LiteLLM, unless it has been counted.
fn further_spend(grant: &Grant, resource: &Resource) -> Option<PriorSpend> {
    let spend = grant.prior_spend()?;
    let counted = field::<PriorSpend>(resource, "priorSpend").filter(|old| old.scope == spend.scope);
    let is_further = counted.is_none_or(|old| match grant.is_spend_undated() {
        true => old.amount < spend.amount,
        false => (old.until, old.amount) < (spend.until, spend.amount),
    });
    is_further.then_some(spend)
}
