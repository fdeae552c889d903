//! Keeping the offers in step with the replica's catalog, and telling it what is failing.

use std::sync::Arc;
use std::time::Instant;

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use pult_api::replica::Trouble;
use pult_api::snapshot::{EntryId, Table};
use pult_replica::{Catalog, Replica};

use crate::{Failure, Network, Offers, Patience, Settings, SetupError};

pub struct Directory {
    latest: ArcSwap<Offers>,
    /// Held only while a new catalog is prepared, so that all its calls share one state.
    preparing: Mutex<()>,
    network: Network,
    patience: Patience,
}

impl Directory {
    /// From now on, the replica reports this directory's troubles.
    pub fn new(replica: &Arc<Replica>, settings: &Settings) -> Result<Arc<Self>, SetupError> {
        let directory = Arc::new(Self {
            latest: ArcSwap::default(),
            preparing: Mutex::default(),
            network: Network::new(settings)?,
            patience: Patience::new(settings.timeout),
        });
        let (watched, watcher) = (Arc::downgrade(&directory), Arc::downgrade(replica));
        replica.watch_troubles(move || {
            let Some((directory, replica)) = watched.upgrade().zip(watcher.upgrade()) else {
                return Vec::new();
            };
            // A provider that has been put right must not wait for a call to lose its trouble.
            if let Some(view) = replica.view() {
                directory.offers(view.catalog());
            }
            directory.troubles()
        });
        Ok(directory)
    }

    /// The offers of exactly this catalog. The first request to see a catalog prepares them, so they
    /// are never behind what the replica has acknowledged.
    pub fn offers(&self, catalog: &Arc<Catalog>) -> Guard<Arc<Offers>> {
        let latest = self.latest.load();
        if Arc::ptr_eq(&latest.catalog, catalog) { latest } else { Guard::from_inner(self.prepare(catalog)) }
    }

    #[cold]
    fn prepare(&self, catalog: &Arc<Catalog>) -> Arc<Offers> {
        let _alone = self.preparing.lock();
        let mut offers = self.latest.load_full();
        if !Arc::ptr_eq(&offers.catalog, catalog) {
            offers = Arc::new(offers.successor(catalog, &self.network, self.patience));
            self.latest.store(Arc::clone(&offers));
        }
        offers
    }

    /// All that is failing now, sorted. Asking also starts the probes that are due.
    pub fn troubles(&self) -> Vec<Trouble> {
        let (offers, now, mut troubles) = (self.latest.load(), Instant::now(), Vec::new());
        let mut report = |table, id: &str, failure: Failure| {
            troubles.push(Trouble { id: EntryId { table, id: id.into() }, reason: failure.reason() });
        };
        for (id, provider) in &offers.providers {
            if let Some(failure) = provider.health.trouble(now) {
                report(Table::Provider, id, failure);
                provider.probe(now);
            }
        }
        for (id, target) in &offers.models {
            if let Some(failure) = target.model.health.trouble(now) {
                report(Table::Model, id, failure);
            }
        }
        troubles.sort();
        troubles
    }

    /// `None` if the catalog has no such provider.
    pub async fn list_models(
        &self,
        catalog: &Arc<Catalog>,
        provider_id: &str,
    ) -> Option<Result<Vec<String>, Failure>> {
        let provider = catalog.providers.get(provider_id)?;
        Some(crate::list_models(&provider.entry, provider.secret.as_ref(), &self.network).await)
    }
}
