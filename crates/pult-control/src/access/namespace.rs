use pult_api::resource::{DEFAULT_NAMESPACE, Phase};
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Model, Route, Tier, offer, tidy_ids};
use crate::error::{Error, Findings, Result};
use crate::model::{About, Kind, Nothing, Reference, Scope, Typed, Writer, blank, find, save};

const MOST_GRANTS: usize = 1024;

pub struct Namespace;

/// A team's own keys and agents. Narrowing its lists does not change keys that it already has.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceSpec {
    /// The tiers that it may grant. Left out, all of them.
    tier_ids: Option<Vec<String>>,
    /// The models that it may grant. Left out, all of them.
    model_ids: Option<Vec<String>>,
}

impl NamespaceSpec {
    pub fn allow(&self, target: &Address) -> bool {
        let lists = [
            (Tier::ABOUT.collection, &self.tier_ids),
            (Model::ABOUT.collection, &self.model_ids),
            (Route::ABOUT.collection, &self.model_ids),
        ];
        lists.iter().all(|(collection, ids)| {
            *collection != target.collection || ids.as_ref().is_none_or(|ids| ids.contains(&target.id))
        })
    }
}

impl Namespace {
    pub fn address(id: &str) -> Address {
        Address::new(Self::ABOUT.collection, "", id)
    }

    /// The installation itself, whose namespace is empty, may grant anything.
    pub async fn grants(reader: &mut Reader, id: &str) -> Result<NamespaceSpec> {
        Ok(find::<Self>(reader, &Self::address(id))
            .await?
            .map(|namespace| namespace.spec)
            .unwrap_or_default())
    }

    pub async fn seed(writer: &mut Writer) -> Result<()> {
        let address = Self::address(DEFAULT_NAMESPACE);
        if writer.tx.get(&address).await?.is_some() {
            return Ok(());
        }
        save::<Self>(
            &mut writer.tx,
            &Typed::<Self> { phase: Phase::Ready, ..blank(address, NamespaceSpec::default()) },
        )
        .await
    }
}

impl Kind for Namespace {
    const ABOUT: About = About {
        refers: &[("tierIds", &["tiers"]), ("modelIds", &["models", "routes"])],
        columns: &[("TIERS", "/tierIds"), ("MODELS", "/modelIds")],
        ..About::new("Namespace", "namespaces", "namespace", Scope::Installation)
    };

    type Spec = NamespaceSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(namespace: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        for (field, ids) in
            [("tierIds", &mut namespace.spec.tier_ids), ("modelIds", &mut namespace.spec.model_ids)]
        {
            if let Some(ids) = ids {
                tidy_ids(ids, field, MOST_GRANTS, findings);
            }
        }
    }

    fn guard_deletion(namespace: &Typed<Self>) -> Result<()> {
        match namespace.address.id.as_str() {
            DEFAULT_NAMESPACE => Err(Error::conflict(
                "in_use",
                "the default namespace is used by every request that names no other",
            )),
            _ => Ok(()),
        }
    }

    fn references(namespace: &Typed<Self>) -> Vec<Reference> {
        let tiers =
            Reference::to_each::<Tier>("tierIds", namespace.spec.tier_ids.as_deref().unwrap_or_default());
        tiers.chain(offer::references(namespace.spec.model_ids.as_deref().unwrap_or_default())).collect()
    }
}
