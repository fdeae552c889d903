//! What a caller asks of a bulk action, and the resources that it names.

use pult_api::bulk::BulkAction;
use pult_api::resource::{Labels, wire_name};
use pult_api::selector::{self, Selector};
use pult_store::{Address, Filter, Reader, Record};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MOST_ITEMS;
use crate::access::{DesiredState, Key, Model};
use crate::auth::{Caller, Right};
use crate::error::{Error, Findings, Result};
use crate::model::Kind as _;

/// An action, and either `ids` or `labels` to choose its items.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BulkRequest {
    action: BulkAction,
    #[schemars(length(min = 1, max = MOST_ITEMS))]
    ids: Option<Vec<String>>,
    labels: Option<BulkLabels>,
    /// For `set_model_state`.
    desired_state: Option<DesiredState>,
    /// For `set_key_tier`.
    tier_id: Option<String>,
}

/// The labels that every item has.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected an object of strings, or a selector such as team=search,env=prod")]
enum BulkLabels {
    Object(Labels),
    Selector(String),
}

/// A bulk action and its choice of items. It can be executed for an hour, and is kept for a day.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Order {
    pub action: BulkAction,
    /// The labels that chose the items, unless ids did.
    pub selector: Option<String>,
    pub desired_state: Option<DesiredState>,
    pub tier_id: Option<String>,
}

impl BulkRequest {
    /// The order, and the ids if those choose its items.
    pub fn validate(self) -> Result<(Order, Vec<String>)> {
        let Self { action, ids, labels, desired_state, tier_id } = self;
        let mut findings = Findings::default();
        for (field, is_sent, own) in [
            ("desiredState", desired_state.is_some(), BulkAction::SetModelState),
            ("tierId", tier_id.is_some(), BulkAction::SetKeyTier),
        ] {
            let rule = if is_sent { "is only for" } else { "is required for" };
            findings.require(is_sent == (action == own), field, &format!("{rule} {}", wire_name(&own)));
        }
        match (&ids, &labels) {
            (Some(_), Some(_)) => findings.add("ids", "send either ids or labels, not both"),
            (None, None) => findings.add("ids", "send ids or labels; nothing here means every resource"),
            (Some(ids), None) if !(1..=MOST_ITEMS).contains(&ids.len()) => {
                findings.add("ids", format!("must hold 1 to {MOST_ITEMS} ids"));
            }
            _ => {}
        }
        let selector =
            labels.and_then(|labels| labels.read().map_err(|why| findings.add("labels", why)).ok());
        findings.into_result()?;
        let selector = selector.as_ref().map(Selector::to_string);
        Ok((Order { action, selector, desired_state, tier_id }, ids.unwrap_or_default()))
    }
}

impl BulkLabels {
    fn read(self) -> Result<Selector, String> {
        let text = match self {
            Self::Selector(text) => text,
            Self::Object(labels) if !labels.keys().all(|name| selector::is_label_name(name)) => {
                return Err(selector::LABEL_NAME_RULE.into());
            }
            Self::Object(labels) if !labels.values().all(|value| selector::is_label_value(value)) => {
                return Err(selector::LABEL_VALUE_RULE.into());
            }
            Self::Object(labels) => labels.iter().map(|(name, value)| format!("{name}={value},")).collect(),
        };
        let selector = text.parse::<Selector>().map_err(|error| format!("{:.200}", error.to_string()))?;
        if selector.terms().is_empty() {
            return Err("needs at least one label; nothing here means every resource".into());
        }
        Ok(selector)
    }
}

impl Order {
    /// The same right as for one such change.
    pub fn authorize(&self, caller: &Caller, namespace: &str) -> Result<()> {
        match self.action {
            BulkAction::SetModelState => caller.authorize(Right::ChangeInstallation, ""),
            BulkAction::RevokeKeys | BulkAction::SetKeyTier => caller.authorize(Right::Admin, namespace),
        }
    }

    pub fn address(&self, namespace: &str, id: &str) -> Address {
        match self.action {
            BulkAction::SetModelState => Address::new(Model::ABOUT.collection, "", id),
            BulkAction::RevokeKeys | BulkAction::SetKeyTier => Key::address(namespace, id),
        }
    }

    /// What the selector matches now, up to one more than an action may take. None without a selector.
    pub async fn matches(&self, reader: &mut Reader, namespace: &str) -> Result<Option<Vec<Record>>> {
        let Some(selector) = &self.selector else { return Ok(None) };
        let Address { collection, namespace, .. } = self.address(namespace, "");
        let labels = selector.parse().map_err(Error::internal)?;
        let filter = Filter { collection, namespace: Some(namespace), labels, ..Filter::default() };
        Ok(Some(reader.list(&filter, None, MOST_ITEMS + 1).await?))
    }
}
