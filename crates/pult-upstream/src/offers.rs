//! The names that callers can ask for in one catalog.

use std::sync::Arc;

use foldhash::HashMap;
use pult_api::snapshot::RouteEntry;
use pult_api::time::Time;
use pult_replica::Catalog;

use crate::cooldown::{self, Cooldown};
use crate::provider::Provider;
use crate::target::{Model, duration, json_string};
use crate::{Network, Patience, Target};

/// A model or a route.
pub struct Offer {
    /// What a key is granted.
    pub id: Arc<str>,
    /// The name that callers use, as a JSON string.
    pub name_json: String,
    pub created_at: Time,
    /// Never empty, and sorted by priority.
    pub(crate) legs: Vec<Leg>,
    pub(crate) retries: Option<u32>,
    is_route: bool,
}

pub(crate) struct Leg {
    pub target: Arc<Target>,
    pub weight: u32,
    pub priority: u32,
}

impl Offer {
    pub const fn is_route(&self) -> bool {
        self.is_route
    }

    pub fn targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        self.legs.iter().map(|leg| &leg.target)
    }

    fn of_model(target: &Arc<Target>) -> Self {
        Self {
            id: Arc::clone(&target.model_id),
            name_json: json_string(&target.model.source.gateway_name),
            created_at: target.model.source.created_at,
            legs: vec![Leg { target: Arc::clone(target), weight: 1, priority: 0 }],
            retries: None,
            is_route: false,
        }
    }

    /// Each route has its own cool-downs, since what is too slow for one may do for another.
    fn of_route(
        id: &Arc<str>,
        route: &RouteEntry,
        models: &Models,
        before: Option<&Arc<Self>>,
    ) -> Option<Self> {
        let length = duration(route.cooldown_seconds).unwrap_or(cooldown::DEFAULT_LENGTH);
        let legs = route.targets.iter().filter(|wanted| wanted.weight > 0).filter_map(|wanted| {
            let mut target = Target::clone(models.get(wanted.model_id.as_str())?);
            target.timeouts = target.timeouts.overridden(route.timeouts);
            let kept = (before.into_iter().flat_map(|offer| offer.targets()))
                .find(|old| Arc::ptr_eq(&old.model, &target.model) && old.timeouts == target.timeouts)
                .and_then(|old| old.cooldown.clone())
                .filter(|cooldown| cooldown.length == length);
            target.cooldown = Some(kept.unwrap_or_else(|| Arc::new(Cooldown::new(length))));
            Some(Leg { target: Arc::new(target), weight: wanted.weight, priority: wanted.priority })
        });
        let mut legs: Vec<_> = legs.collect();
        legs.sort_by_key(|leg| leg.priority);
        (!legs.is_empty()).then(|| Self {
            id: Arc::clone(id),
            name_json: json_string(&route.gateway_name),
            created_at: route.created_at,
            legs,
            retries: route.retries,
            is_route: true,
        })
    }
}

type Models = HashMap<Arc<str>, Arc<Target>>;

#[derive(Default)]
pub struct Offers {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) providers: HashMap<Arc<str>, Arc<Provider>>,
    pub(crate) models: Models,
    routes: HashMap<Arc<str>, Arc<Offer>>,
    by_name: HashMap<String, Arc<Offer>>,
}

impl Offers {
    pub fn named(&self, name: &str) -> Option<&Arc<Offer>> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Offer)> {
        self.by_name.iter().map(|(name, offer)| (name.as_str(), offer.as_ref()))
    }

    /// What has not changed keeps its open connections, its health and its cool-downs.
    pub(crate) fn successor(&self, catalog: &Arc<Catalog>, network: &Network, patience: Patience) -> Self {
        let mut next = Self { catalog: Arc::clone(catalog), ..Self::default() };
        for (id, source) in &catalog.providers {
            let kept = self.providers.get(id).filter(|provider| provider.is_made_from(source));
            let provider = kept.cloned().unwrap_or_else(|| Arc::new(Provider::new(id, source, network)));
            next.providers.insert(Arc::clone(id), provider);
        }
        for (id, source) in &catalog.models {
            let Some(provider) = next.providers.get(source.provider_id.as_str()) else { continue };
            let kept = (self.models.get(id))
                .filter(|old| old.model.source == *source && Arc::ptr_eq(&old.model.provider, provider));
            let prepare = || Arc::new(Target::new(Arc::new(Model::new(id, source, provider)), patience));
            let target = kept.cloned().unwrap_or_else(prepare);
            next.by_name.insert(source.gateway_name.clone(), Arc::new(Offer::of_model(&target)));
            next.models.insert(Arc::clone(id), target);
        }
        for (id, route) in &catalog.routes {
            if let Some(offer) = Offer::of_route(id, route, &next.models, self.routes.get(id)).map(Arc::new) {
                next.by_name.insert(route.gateway_name.clone(), Arc::clone(&offer));
                next.routes.insert(Arc::clone(id), offer);
            }
        }
        next
    }
}
