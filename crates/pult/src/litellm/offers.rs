//! The documents of providers, models and routes.

use std::collections::{BTreeMap, HashSet};

use pult_api::snapshot::RouteTarget;
use serde_json::{Value, json};

use super::catalog::{Catalog, Offer};
use super::deployment::{Connection, Credential, Deployment};
use super::keys::{Grant, Key};
use super::{Draft, Notes, ids};

const MOST_TARGETS: usize = 64;
const MOST_RETRIES: usize = 16;
const LARGEST_WEIGHT: f64 = 1_000_000.0;

struct Builder<'a> {
    catalog: &'a Catalog,
    grants: Vec<&'a Grant>,
    /// By connection, and by the model that it is kept for, if any.
    providers: Vec<((&'a Connection, Option<Value>), Draft)>,
    models: BTreeMap<String, Draft>,
    notes: &'a mut Notes,
}

pub fn drafts(catalog: &Catalog, keys: &[Key], notes: &mut Notes) -> Vec<Draft> {
    let grants = keys.iter().filter_map(Key::grant).collect();
    let mut builder = Builder { catalog, grants, providers: Vec::new(), models: BTreeMap::new(), notes };
    for (name, setting) in &catalog.routing.fallbacks {
        if name != "*" && !catalog.offers.contains_key(name) {
            builder.notes.add(&setting.place(), format!("not carried over: {name} was not imported"));
        }
    }
    let routes: Vec<_> = catalog.offers.values().filter_map(|offer| builder.route(offer)).collect();
    let providers = builder.providers.into_iter().map(|(_, draft)| draft);
    providers.chain(builder.models.into_values()).chain(routes).collect()
}

impl<'a> Builder<'a> {
    fn retries(&self, offer: &Offer) -> usize {
        let own = offer.deployments.iter().find_map(|deployment| deployment.retries);
        own.or(self.catalog.routing.retries).unwrap_or_default() as usize
    }

    /// It depends on the config alone, so that new keys never turn a model into a route.
    fn needs_route(&self, offer: &Offer) -> bool {
        offer.deployments.len() > 1
            || offer.alias_of.is_some()
            || self.retries(offer) > 0
            || self.catalog.fallbacks_of(offer).is_some()
    }

    /// Makes the offer's models, and its route if it needs one.
    fn route(&mut self, offer: &'a Offer) -> Option<Draft> {
        let mut targets = self.targets(offer);
        self.warn_of_free_calls(offer);
        if !self.needs_route(offer) {
            return None;
        }
        for fallback in self.fallbacks(offer) {
            let first = targets.iter().map(|target| target.priority + 1).max().unwrap_or_default();
            for target in self.targets(fallback) {
                if targets.iter().all(|known| known.model_id != target.model_id) {
                    targets.push(RouteTarget { priority: first + target.priority, ..target });
                }
            }
        }
        if targets.len() > MOST_TARGETS {
            self.notes
                .add(&offer.place, format!("only {MOST_TARGETS} deployments and fallbacks fit in a route"));
            targets.truncate(MOST_TARGETS);
        }
        // In pult a move to the next target counts as a retry too.
        let retries = Some(self.retries(offer)).filter(|retries| *retries > 0);
        let spec = json!({
            "gatewayName": offer.name,
            "targets": targets,
            "retries": retries.map(|retries| retries.saturating_add(targets.len() - 1).min(MOST_RETRIES)),
            "cooldownSeconds": self.catalog.routing.cooldown.map(|seconds| seconds.min(3600.0)),
        });
        Some(Draft::new(&offer.place, "Route", &offer.id, spec))
    }

    /// A route is the same for all its keys, so it gets only the fallbacks that all of them may call.
    fn fallbacks(&mut self, offer: &Offer) -> Vec<&'a Offer> {
        let Some(setting) = self.catalog.fallbacks_of(offer) else { return Vec::new() };
        let mut fallbacks = Vec::new();
        for item in setting.items() {
            let Some(fallback) = item.literal().and_then(|name| self.catalog.offers.get(&name)) else {
                self.notes.add(&item.place(), "not carried over: it names no model that was imported");
                continue;
            };
            let denied = self.grants.iter().filter(|grant| {
                let is_open =
                    !self.catalog.routing.checks_fallbacks || grant.model_ids.contains(&fallback.id);
                grant.model_ids.contains(&offer.id) && !is_open
            });
            match denied.count() {
                0 => fallbacks.push(fallback),
                count => {
                    let (name, other) = (&offer.name, &fallback.name);
                    let text =
                        format!("not carried over: {count} of the keys for {name} may not call {other}");
                    self.notes.add(&item.place(), text);
                }
            }
        }
        fallbacks
    }

    fn warn_of_free_calls(&mut self, offer: &Offer) {
        let is_unpriced = offer.deployments.iter().any(|it| it.price.is_none());
        let budgeted =
            self.grants.iter().filter(|it| it.limits.budget.is_some() && it.model_ids.contains(&offer.id));
        if is_unpriced && let count @ 1.. = budgeted.count() {
            let text = format!(
                "{} has no price, so its calls will NOT count against the budgets of {count} of the keys; \
                 pass LiteLLM's price list with --prices, or give it input_cost_per_token and output_cost_per_token",
                offer.name
            );
            self.notes.add(&offer.place, text);
        }
    }

    fn targets(&mut self, offer: &'a Offer) -> Vec<RouteTarget> {
        let deployments = &offer.deployments;
        let basis = (0..3).find(|&basis| deployments.iter().any(|it| it.shares[basis].is_some()));
        let share = |it: &Deployment| basis.map_or(1.0, |basis| it.shares[basis].unwrap_or_default());
        // One without a share gets calls only while the others are down.
        let rank = |it: &Deployment| (it.order.map_or(u64::MAX, |order| order as u64), share(it) == 0.0);
        let ranks: HashSet<_> = deployments.iter().map(|it| rank(it)).collect();
        let largest = deployments.iter().map(|it| share(it)).fold(0.0, f64::max);
        let fits = largest <= LARGEST_WEIGHT && deployments.iter().all(|it| share(it).fract() == 0.0);
        let scale = if fits { 1.0 } else { 1000.0 / largest };

        let mut targets = Vec::<RouteTarget>::new();
        for deployment in deployments {
            let model_id = self.model(offer, deployment);
            let weight = (share(deployment) * scale).round().max(1.0) as u32;
            let priority = ranks.iter().filter(|other| **other < rank(deployment)).count() as u32;
            match targets.iter_mut().find(|target| target.model_id == model_id) {
                Some(same) => same.weight = (same.weight + weight).min(LARGEST_WEIGHT as u32),
                None => targets.push(RouteTarget { model_id, weight, priority }),
            }
        }
        targets.sort_by_key(|target| target.priority);
        targets
    }

    fn model(&mut self, offer: &Offer, deployment: &'a Deployment) -> String {
        let name = offer.alias_of.as_ref().unwrap_or(&offer.name);
        let provider = self.provider(name, deployment);
        let home = self.catalog.offers.get(name).filter(|home| !self.needs_route(home));
        let (id, gateway_name) = match home {
            Some(home) => (home.id.clone(), name.clone()),
            None => {
                let id = ids::marked(name, &json!([name, provider, deployment.upstream]).to_string());
                (id.clone(), format!("{name:.240}@{}", id.rsplit('-').next().unwrap_or_default()))
            }
        };
        let spec = json!({
            "gatewayName": gateway_name,
            "providerId": provider,
            "upstreamModel": deployment.upstream,
            "profile": deployment.is_hosted.then_some("external"),
            "price": deployment.price,
            "defaultMaxTokens": deployment.max_tokens,
        });
        self.models.entry(id.clone()).or_insert_with(|| Draft::new(&deployment.place, "Model", &id, spec));
        id
    }

    /// Whether another connection differs from it in nothing but a written key.
    fn has_twin(&self, connection: &Connection) -> bool {
        let is_written = |it: &Connection| matches!(it.credential, Credential::Literal(_));
        let all = self.catalog.offers.values().flat_map(|offer| &offer.deployments).map(|it| &it.connection);
        let mut others = all.filter(|it| it.credential != connection.credential && is_written(it));
        is_written(connection)
            && others.any(|it| {
                Connection { credential: connection.credential.clone(), ..it.clone() } == *connection
            })
    }

    fn provider(&mut self, name: &str, deployment: &'a Deployment) -> String {
        let Deployment { connection, place, upstream, .. } = deployment;
        // A secret has no part in an id. Twins go by their models, so that no other entry can swap them.
        let purpose = (connection, self.has_twin(connection).then(|| json!([name, upstream])));
        if let Some((_, known)) = self.providers.iter().find(|(known, _)| *known == purpose) {
            return known.text("id").into();
        }
        let Connection { adapter, endpoint, api_version, credential, timeout } = connection;
        let (source, secret) = match credential {
            Credential::None => (Value::Null, None),
            Credential::Variable(name) => (json!({"env": name}), self.catalog.variables.get(name)),
            Credential::Literal(secret) => (Value::Null, Some(secret.clone())),
        };
        let host = endpoint.host_str().unwrap_or_default();
        let mut identity = json!([adapter, endpoint.as_str(), api_version, source, timeout]).to_string();
        identity.extend(purpose.1.as_ref().map(Value::to_string));
        identity.extend((*credential == Credential::None).then_some("open"));
        let id = (0..)
            .map(|count| ids::marked(host, &format!("{identity}{count}")))
            .find(|id| self.providers.iter().all(|(_, known)| known.text("id") != id))
            .unwrap_or_default();
        if let (Credential::Variable(name), None) = (credential, &secret) {
            self.notes.add(place, format!("the variable {name} is not set, and providers/{id} needs it"));
        }
        let seconds = timeout.or(self.catalog.routing.timeout).filter(|seconds| *seconds > 0.0);
        let seconds = seconds.map(|seconds| seconds.clamp(0.001, 86_400.0));
        let spec = json!({
            "displayName": host,
            "adapter": adapter,
            "endpoint": endpoint.as_str().trim_end_matches('/'),
            "apiVersion": api_version,
            "timeouts": seconds.map(|seconds| json!({"firstByteSeconds": seconds, "idleSeconds": seconds})),
            "credentialFrom": source,
        });
        let draft = Draft { secret: secret.map(Into::into), ..Draft::new(place, "Provider", &id, spec) };
        self.providers.push((purpose, draft));
        id
    }
}
