//! Telling open streams that they must end.
//!
//! Only keys with an open stream are listed here, so an idle key pays nothing for it.

use std::sync::Arc;

use parking_lot::Mutex;
use pult_api::secret::Sha256;
use tokio::sync::oneshot;

use crate::keeper::Served;
use crate::lease::Moment;

const SHARDS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// The secret that opened the stream is no longer accepted.
    Secret,
    /// The replica can no longer know whether it is.
    Lease,
    /// The time for draining is over.
    Shutdown,
}

type Listener = (Sha256, oneshot::Sender<Withdrawal>);

#[derive(Default)]
pub struct Streams([Mutex<Vec<Listener>>; SHARDS]);

impl Streams {
    pub fn watch(
        &self,
        secret: Sha256,
        served: impl FnOnce() -> Arc<Served>,
    ) -> oneshot::Receiver<Withdrawal> {
        let (sender, receiver) = oneshot::channel();
        let mut shard = self.0[usize::from(secret.0[0]) % SHARDS].lock();
        // Read under the lock: a later snapshot is swept only after the lock is free again.
        if let Some(reason) = verdict(&served(), &secret, Moment::now()) {
            let _ = sender.send(reason);
        } else {
            if shard.len() == shard.capacity() {
                shard.retain(|(_, sender)| !sender.is_closed());
            }
            shard.push((secret, sender));
        }
        receiver
    }

    /// Call it after each snapshot is served, and before that is acknowledged.
    pub fn sweep(&self, served: &Served) {
        let now = Moment::now();
        self.end(|secret| verdict(served, secret, now));
    }

    pub fn end(&self, reason: impl Fn(&Sha256) -> Option<Withdrawal>) {
        for shard in &self.0 {
            let mut shard = shard.lock();
            let ended =
                shard.extract_if(.., |(secret, sender)| sender.is_closed() || reason(secret).is_some());
            for (secret, sender) in ended {
                let _ = reason(&secret).map(|reason| sender.send(reason));
            }
        }
    }
}

fn verdict(served: &Served, secret: &Sha256, now: Moment) -> Option<Withdrawal> {
    if served.snapshot.credential(secret, now.wall).is_none() {
        return Some(Withdrawal::Secret);
    }
    (!served.holds_at(now)).then_some(Withdrawal::Lease)
}
