//! Telling open streams that their key is gone.
//!
//! Only keys with an open stream are listed here, so an idle key pays nothing for it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::snapshot::{Account, Snapshot};

const SHARDS: usize = 16;

/// Dropping the sender is the signal.
type Listener = (Arc<Account>, oneshot::Sender<()>);

#[derive(Default)]
pub struct Streams([Mutex<Vec<Listener>>; SHARDS]);

impl Streams {
    /// The receiver is ready once the key has left the snapshot.
    pub fn watch(
        &self,
        account: &Arc<Account>,
        served: impl FnOnce() -> Arc<Snapshot>,
    ) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut shard = self.0[Arc::as_ptr(account).addr() / size_of::<Account>() % SHARDS].lock();
        // Read under the lock: a later snapshot is swept only after the lock is free again.
        if served().holds(account) {
            if shard.len() == shard.capacity() {
                shard.retain(|(_, sender)| !sender.is_closed());
            }
            shard.push((Arc::clone(account), sender));
        }
        receiver
    }

    /// Call it after each snapshot is served, and before that is acknowledged.
    pub fn sweep(&self, snapshot: &Snapshot) {
        for shard in &self.0 {
            shard.lock().retain(|(account, sender)| !sender.is_closed() && snapshot.holds(account));
        }
    }
}
