//! Turns a LiteLLM installation into pult's documents. Nothing here talks to a server.

mod access;
mod account;
mod catalog;
mod config;
mod deployment;
mod ids;
mod keys;
mod limits;
mod offers;
mod prefixes;
mod routing;
mod shares;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;

use secrecy::SecretString;
use serde_json::{Map, Value, json};

use self::account::Tables;
use self::catalog::Catalog;
use self::config::Config;
pub use self::keys::{Grant, Key, Verdict};
pub use self::limits::Limits;

/// The name and value of the label on all that an import makes.
pub const LABEL: (&str, &str) = ("imported-from", "litellm");

#[derive(clap::Args, Default)]
pub struct Sources {
    /// LiteLLM's config.yaml
    #[arg(id = "litellm_config", value_name = "CONFIG")]
    config: PathBuf,
    /// The table LiteLLM_VerificationToken or the pages of /key/list, as JSON, JSON Lines or CSV
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// The table LiteLLM_TeamTable. Without it, keys of teams are left out
    #[arg(long, value_name = "FILE", requires = "keys")]
    teams: Option<PathBuf>,
    /// The table LiteLLM_UserTable, whose model lists, limits and budgets apply to keys too
    #[arg(long, value_name = "FILE", requires = "keys")]
    users: Option<PathBuf>,
    /// The table LiteLLM_BudgetTable. Without it, keys with a budget_id are left out
    #[arg(long, value_name = "FILE", requires = "keys")]
    budgets: Option<PathBuf>,
    /// LiteLLM's model_prices_and_context_window.json, for models that the config gives no price
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    /// Give each key the whole rate limit of its team or user, not a share. Together they can then exceed it
    #[arg(long, requires = "keys")]
    whole_rate_limits: bool,
}

pub struct Conversion {
    /// Providers, models and routes.
    pub catalog: Vec<Draft>,
    /// A model may be missing from the catalog only because a variable is not set here.
    pub is_partial: bool,
    pub keys: Vec<Key>,
    pub notes: Notes,
}

/// A document, and what it was made from.
#[derive(Clone)]
pub struct Draft {
    pub place: String,
    pub fields: Map<String, Value>,
    /// A provider's credential, where its value is known.
    pub secret: Option<SecretString>,
}

impl Draft {
    fn new(place: &str, kind: &str, id: &str, spec: Value) -> Self {
        let mut fields = Map::from_iter([("kind".into(), kind.into()), ("id".into(), id.into())]);
        fields.insert("labels".into(), json!({LABEL.0: LABEL.1}));
        fields.extend(spec.as_object().into_iter().flatten().map(|(name, it)| (name.clone(), it.clone())));
        fields.retain(|_, value| !value.is_null());
        Self { place: place.into(), fields, secret: None }
    }

    pub fn text(&self, field: &str) -> &str {
        self.fields.get(field).and_then(Value::as_str).unwrap_or_default()
    }
}

/// What was not carried over as it stood. A note names settings, and never quotes a secret.
#[derive(Default)]
pub struct Notes(pub Vec<String>);

impl Notes {
    pub fn add(&mut self, place: &str, text: impl fmt::Display) {
        self.0.push(format!("{place}: {text}"));
    }
}

pub fn convert(sources: &Sources, variables: HashMap<String, String>) -> anyhow::Result<Conversion> {
    let mut notes = Notes::default();
    let config = Config::read(&sources.config, variables, &mut notes)?;
    let tables = Tables::read(sources, &mut notes)?;
    let catalog = Catalog::of(config, sources.prices.as_deref(), tables.model_names(), &mut notes)?;
    let keys = keys::convert(&tables, &catalog, sources.whole_rate_limits, &mut notes);
    let is_partial = catalog.lacks_variable || catalog.offers.is_empty();
    Ok(Conversion { catalog: offers::drafts(&catalog, &keys, &mut notes), is_partial, keys, notes })
}

impl Conversion {
    pub fn tiers(&self) -> BTreeMap<String, Limits> {
        self.keys.iter().filter_map(Key::grant).map(|grant| (grant.limits.id(), grant.limits)).collect()
    }

    pub fn documents(&self) -> impl Iterator<Item = Draft> {
        let tiers = self.tiers().into_values().map(|limits| limits.draft());
        self.catalog.iter().cloned().chain(tiers).chain(self.keys.iter().filter_map(Key::draft))
    }
}
