//! One reading of the replicas for all the steps that an acknowledgement wakes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pult_store::{Filter, Store};
use tokio::sync::Mutex;

use super::Replica;
use crate::error::Result;
use crate::model::{Kind as _, Typed, typed};

type Replicas = Arc<Vec<Typed<Replica>>>;

#[derive(Default)]
pub struct Roster {
    /// How many readings have begun.
    begun: AtomicU64,
    /// The last one that ended, with its number. A failure is shared too, or each waiter would time out in turn.
    latest: Mutex<Option<(u64, Result<Replicas>)>>,
}

impl Roster {
    /// Always from a reading that began after this call did, so it misses no lease that a reading of its own would see.
    pub async fn read(&self, store: &Store) -> Result<Replicas> {
        let too_early = self.begun.load(Ordering::SeqCst);
        let mut latest = self.latest.lock().await;
        if let Some((_, outcome)) = latest.as_ref().filter(|(number, _)| *number > too_early) {
            return outcome.clone();
        }
        let number = self.begun.fetch_add(1, Ordering::SeqCst) + 1;
        latest.insert((number, read_all(store).await)).1.clone()
    }
}

async fn read_all(store: &Store) -> Result<Replicas> {
    let all = &Filter::collection(Replica::ABOUT.collection);
    let records = store.glance(|mut reader| async move { reader.list(all, None, usize::MAX).await }).await?;
    Ok(Arc::new(records.iter().map(typed::<Replica>).collect::<Result<_>>()?))
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use pult_api::snapshot::ReplicaRole;
    use pult_store::testing::TestDatabase;

    use super::super::replica::ReplicaSpec;
    use super::*;
    use crate::model::{blank, save};

    #[tokio::test]
    async fn waiters_share_a_reading_but_none_that_began_before_they_asked() {
        let place = TestDatabase::new().await;
        let (store, roster) = (place.open().await, Roster::default());
        // With every connection taken, the first reading begins and cannot end.
        let taken = join_all((0..4).map(|_| store.read())).await;
        let mut early = Box::pin(roster.read(&store));
        assert!(futures_util::FutureExt::now_or_never(&mut early).is_none());

        let spec = ReplicaSpec { name: "late".into(), role: ReplicaRole::Gateway, version: String::new() };
        let mut tx = store.write().await.unwrap();
        save::<Replica>(&mut tx, &blank(Replica::address("late"), spec)).await.unwrap();
        tx.commit().await.unwrap();

        drop(taken);
        let late = join_all((0..8).map(|_| roster.read(&store)));
        let (late, early) = tokio::join!(biased; late, early);
        let early = early.unwrap();
        for replicas in late.into_iter().map(Result::unwrap) {
            assert!(replicas.len() == 1 && !Arc::ptr_eq(&replicas, &early));
        }
        assert_eq!(roster.begun.load(Ordering::SeqCst), 2);
    }
}
