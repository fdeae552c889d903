//! Telling waiters that a commit has happened. A wake carries no data: the waiter reads again.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;

/// A wake can be lost, as when the link to PostgreSQL breaks, so no wait lasts longer than this.
const BACKSTOP: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Wake {
    /// A resource of this collection changed.
    Collection(String),
    /// This operation changed.
    Operation(String),
    /// An operation may have become ready to run.
    Queue,
    Snapshot,
    /// Usage has arrived in the inbox.
    Usage,
    /// The outbox of relationships has grown or shrunk.
    Relationships,
    /// A unit of this holder has moved on, or has more output.
    Units(String),
    /// Some node has to be told about a unit.
    Orders,
    /// The history or the log of this run has grown.
    History(String),
    /// An event or an outgoing webhook waits.
    Events,
}

/// Subscribe before reading, or a commit between the read and the wait is missed.
pub struct Subscription(pub(crate) broadcast::Receiver<Wake>);

impl Subscription {
    /// Returns after a commit that `wanted` accepts, or when one may have been missed.
    pub async fn wait(&mut self, wanted: impl Fn(&Wake) -> bool) {
        let next = async { while self.0.recv().await.is_ok_and(|wake| !wanted(&wake)) {} };
        let _ = tokio::time::timeout(BACKSTOP, next).await;
        // The read that follows covers whatever else has been committed by now.
        self.0 = self.0.resubscribe();
    }
}
