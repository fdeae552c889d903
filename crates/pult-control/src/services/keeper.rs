//! Deciding when each service is looked at. Services are tended side by side, each by one task at a time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pult_store::Wake;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::catalog::Catalog;
use super::pass::{self, Memory};
use super::state::Status;
use super::{ServiceConfig, ServicePatch};
use crate::error::Result;
use crate::model::Kind as _;
use crate::plane::Plane;

/// A config and its patches arrive as several commands, and should make one revision.
const LULL: Duration = Duration::from_millis(500);
/// A steady stream of changes holds nothing up for longer.
const LONGEST_WAIT_FOR_A_LULL: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Keeper {
    /// A pass holds its service's lock.
    memories: HashMap<String, Arc<Mutex<Memory>>>,
    passes: JoinSet<()>,
    asks: Vec<String>,
    /// When the present run of changes began, and when the last one came.
    changes: Option<(Instant, Instant)>,
}

/// Dropping it ends the passes, and their helms.
pub async fn keep_services(plane: &Arc<Plane>) {
    let (mut keeper, mut wakes) = (Keeper::default(), plane.store.subscribe());
    let is_ours = |wake: &Wake| matches!(wake, Wake::Collection(name) if [ServiceConfig::ABOUT.collection, ServicePatch::ABOUT.collection].contains(&&**name));
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let _ = keeper.start_passes(plane).await;
        tokio::select! {
            () = wakes.wait(is_ours) => {}
            () = sleep(LULL), if keeper.changes.is_some() => {}
            Some(ended) = keeper.passes.join_next() => {
                if ended.is_err() {
                    sleep(LULL).await;
                }
            }
        }
    }
}

impl Keeper {
    async fn start_passes(&mut self, plane: &Arc<Plane>) -> Result<()> {
        let catalog = Catalog::read(plane, &mut plane.store.read().await?).await?;
        self.memories.retain(|id, _| catalog.get(id).is_some());
        if plane.settings.services.helm.is_some() && !self.is_lull(&catalog) {
            return Ok(());
        }
        for service in catalog.services() {
            let id = service.id().to_owned();
            let Ok(mut memory) = Arc::clone(self.memories.entry(id.clone()).or_default()).try_lock_owned()
            else {
                continue;
            };
            let is_unjudged = service.status() == Status::Pending;
            if memory.is_due(&service.marks.ask, catalog.obstacle(service), is_unjudged) {
                let plane = Arc::clone(plane);
                self.passes.spawn(async move {
                    if Box::pin(pass::run(&plane, &id, &mut memory)).await.is_err() {
                        sleep(LULL).await;
                    }
                });
            }
        }
        Ok(())
    }

    fn is_lull(&mut self, catalog: &Catalog) -> bool {
        let (now, asks) =
            (Instant::now(), catalog.services().map(|it| it.marks.ask.clone()).collect::<Vec<_>>());
        if asks != self.asks {
            self.asks = asks;
            self.changes = Some((self.changes.map_or(now, |(first, _)| first), now));
        }
        self.changes.take_if(|(first, last)| now - *last >= LULL || now - *first >= LONGEST_WAIT_FOR_A_LULL);
        self.changes.is_none()
    }
}
