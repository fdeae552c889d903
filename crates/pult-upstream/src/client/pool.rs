//! The idle connections to one provider.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connection::Connection;

/// Well below the minutes after which a NAT or a load balancer forgets a connection without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);
const SWEEP_EVERY: Duration = Duration::from_secs(5);
const STRIPES: usize = 8;

/// The latest connection is last. Aligned so that two stripes never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Stripe(Mutex<Vec<(Instant, Connection)>>);

/// Each thread has a stripe of its own to try first, so that threads seldom meet at a lock.
pub struct Pool {
    stripes: [Stripe; STRIPES],
    sweeper: Once,
}

impl Pool {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { stripes: Default::default(), sweeper: Once::new() })
    }

    pub fn take(&self, now: Instant) -> Option<Connection> {
        let own = own_stripe();
        (0..STRIPES).find_map(|step| {
            loop {
                let (since, mut connection) = self.stripes[(own + step) % STRIPES].0.lock().pop()?;
                if now.duration_since(since) < MAX_IDLE && connection.is_quiet() {
                    return Some(connection);
                }
            }
        })
    }

    pub fn put(self: &Arc<Self>, connection: Connection) {
        self.stripes[own_stripe()].0.lock().push((Instant::now(), connection));
        self.sweeper.call_once(|| drop(tokio::spawn(sweep(Arc::downgrade(self)))));
    }
}

/// Closes what a burst left behind, and what the provider has closed at its end.
async fn sweep(pool: Weak<Pool>) {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(pool) = pool.upgrade() else { return };
        for Stripe(idle) in &pool.stripes {
            idle.lock().retain_mut(|(since, connection)| since.elapsed() < MAX_IDLE && connection.is_quiet());
            // Checking draws on the task's budget, and once that is spent everything looks quiet.
            tokio::task::yield_now().await;
        }
    }
}

fn own_stripe() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES);
    STRIPE.with(|stripe| *stripe)
}
