//! The names that LiteLLM's callers could send, and what stands behind each.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::Context as _;
use serde_json::Value;

use super::config::{Config, NOT_SET, Setting, Variables};
use super::deployment::{Context, Deployment};
use super::routing::Routing;
use super::{Notes, access, ids, prefixes};
use crate::text;

pub struct Catalog {
    pub offers: BTreeMap<String, Offer>,
    pub routing: Routing,
    pub variables: Variables,
    /// An entry was left out because a variable is not set.
    pub lacks_variable: bool,
}

pub struct Offer {
    pub id: String,
    pub name: String,
    pub place: String,
    pub alias_of: Option<String>,
    /// `openai/gpt-4o` for `gpt-4o`, which patterns are held against too.
    pub full_name: Option<String>,
    /// Never empty.
    pub deployments: Vec<Rc<Deployment>>,
}

impl Catalog {
    /// `wanted` are the names in the lists of keys, teams and users, for which wildcards are spelled out.
    pub fn of(
        mut config: Config,
        prices: Option<&Path>,
        mut wanted: BTreeSet<String>,
        notes: &mut Notes,
    ) -> anyhow::Result<Self> {
        let routing = Routing::of(&mut config, notes);
        let (entries, credentials) = (config.list("model_list"), config.list("credential_list"));
        config.list_rest(notes);
        let credentials = credentials
            .into_iter()
            .filter_map(|mut it| Some((it.take("credential_name").literal()?, it.take("credential_values"))));
        let context = Context {
            variables: &config.variables,
            credentials: credentials.collect(),
            prices: prices.map(read_prices).transpose()?.unwrap_or_default(),
        };
        wanted.extend(routing.model_names());
        for (alias, _) in &routing.aliases {
            wanted.remove(alias);
        }
        let (mut offers, lacks_variable) = read_entries(&context, entries, wanted, notes);
        for (name, offer) in &mut offers {
            let is_upstream = offer.deployments.iter().any(|it| it.upstream == *name);
            let provider = prefixes::provider_of(name, &context.prices, is_upstream);
            offer.full_name = provider.map(|provider| format!("{provider}/{name}"));
        }
        let mut catalog = Self { offers, routing, variables: config.variables, lacks_variable };
        catalog.add_aliases(notes);
        Ok(catalog)
    }

    fn add_aliases(&mut self, notes: &mut Notes) {
        let mut aliases = Vec::new();
        for (name, setting) in &self.routing.aliases {
            let target = setting.literal().and_then(|target| self.offers.get(&target));
            let offer =
                check_name(name).and(target.ok_or("the model that it stands for was not imported".into()));
            match offer {
                Ok(target) if target.name == *name => {}
                Ok(target) => aliases.push((
                    name,
                    Some(Offer {
                        id: ids::of(name),
                        name: name.clone(),
                        place: setting.place(),
                        alias_of: Some(target.name.clone()),
                        full_name: target.full_name.clone(),
                        deployments: target.deployments.clone(),
                    }),
                )),
                Err(reason) => {
                    notes.add(&setting.place(), format!("left out: {reason}"));
                    aliases.push((name, None));
                }
            }
        }
        for (name, alias) in aliases {
            if let Some(hidden) = self.offers.remove(name) {
                notes.add(&hidden.place, format!("{name} is left out: an alias of the same name hides it"));
            }
            self.offers.extend(alias.map(|alias| (name.clone(), alias)));
        }
    }

    /// The setting that lists what is tried when this name fails.
    pub fn fallbacks_of(&self, offer: &Offer) -> Option<&Setting> {
        let names = [Some(offer.name.as_str()), offer.alias_of.as_deref(), Some("*")];
        names.into_iter().flatten().find_map(|name| self.routing.fallbacks.get(name))
    }
}

fn read_prices(path: &Path) -> anyhow::Result<Value> {
    let prices = serde_json::from_str(&text::read(path)?).map(Value::Object);
    prices.with_context(|| format!("{} is not LiteLLM's price list", text::name(path)))
}

fn read_entries(
    context: &Context,
    entries: Vec<Setting>,
    mut wanted: BTreeSet<String>,
    notes: &mut Notes,
) -> (BTreeMap<String, Offer>, bool) {
    let (mut named, mut lacks_variable) = (Vec::new(), false);
    for mut entry in entries {
        for group in entry.clone().take("model_info").take("access_groups").literals() {
            wanted.remove(&group);
        }
        let name = context.variables.text(&entry.take("model_name"));
        match name.and_then(|name| name.ok_or("it has no model_name".into())) {
            Ok(name) => named.push((name, entry)),
            Err(reason) => {
                lacks_variable |= reason.ends_with(NOT_SET);
                notes.add(&entry.place(), format!("left out: {reason}"));
            }
        }
    }
    let written: HashSet<_> = named.iter().map(|(name, _)| name.as_str()).collect();
    wanted.retain(|name| access::is_name(name) && !written.contains(name.as_str()));
    // Of several patterns that match, the longest serves.
    let pattern_of = |name: &str| {
        let matching = named.iter().rev().filter(|(pattern, _)| access::stars(pattern, name).is_some());
        matching.map(|(pattern, _)| pattern).max_by_key(|pattern| pattern.len())
    };

    let mut offers = BTreeMap::new();
    for (written, entry) in &named {
        let mut names = vec![written];
        if written.contains('*') {
            names = wanted.iter().filter(|name| pattern_of(name) == Some(written)).collect();
            let text = "is a wildcard, and pult offers models by name; only names that a key, a team, a user, \
                        an alias or a fallback spells out are imported";
            notes.add(&entry.place(), format!("{written} {text} ({})", names.len()));
        }
        for name in names {
            let matched = access::stars(written, name).unwrap_or_default();
            match check_name(name).and_then(|()| context.deployment(entry.clone(), &matched, notes)) {
                Ok(deployment) => {
                    let offer = offers.entry(name.clone()).or_insert_with(|| Offer {
                        id: ids::of(name),
                        name: name.clone(),
                        place: entry.place(),
                        alias_of: None,
                        full_name: None,
                        deployments: Vec::new(),
                    });
                    offer.deployments.push(Rc::new(deployment));
                }
                Err(reason) => {
                    lacks_variable |= reason.ends_with(NOT_SET);
                    notes.add(&entry.place(), format!("{name} is left out: {reason}"));
                }
            }
        }
    }
    (offers, lacks_variable)
}

fn check_name(name: &str) -> Result<(), String> {
    let fits = (1..=256).contains(&name.chars().count());
    match fits && !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '*') {
        true => Ok(()),
        false => Err("a name in pult has at most 256 characters, and no spaces".into()),
    }
}
