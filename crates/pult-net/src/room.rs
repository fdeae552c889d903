//! How many connections a process holds, and which of them give way when it is full.
//!
//! A connection takes locks as it comes and goes. A request only stores to an atomic of its connection's.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::accept::{PAUSE, most_descriptors, warn_seldom};

/// Beside the shared seats, so that a crowd at one port cannot cut off the replicas at another.
const SEATS_OF_A_PORT: usize = 8;
/// The time that a newcomer has to send its request, however full the room is.
const PATIENCE: Duration = Duration::from_secs(1);
/// One in so many gives way at a time, so that a large room is not searched for each newcomer.
const SHARE: usize = 64;
const BUSY: u64 = u64::MAX;

/// A connection counts for two descriptors, since its call takes one to a provider or a workload. The last
/// quarter is for the database, the snapshot and the control plane, without which no key can be revoked.
static OF_PROCESS: LazyLock<Arc<Room>> = LazyLock::new(|| Room::new(most_descriptors() / 8 * 3, PATIENCE));

struct Room {
    shared: Arc<Semaphore>,
    seats: Mutex<BTreeMap<u64, Weak<Seat>>>,
    next_number: AtomicU64,
    patience: Duration,
    opened: Instant,
}

/// One port's way into the room.
pub(crate) struct Door {
    room: Arc<Room>,
    own: Arc<Semaphore>,
}

pub(crate) struct Seat {
    /// Cancelled at shutdown, and when the connection is to give way.
    pub stop: CancellationToken,
    /// In microseconds since the room opened, or [`BUSY`].
    waiting_since: AtomicU64,
    is_wanted: AtomicBool,
    number: u64,
    room: Arc<Room>,
    permit: OwnedSemaphorePermit,
}

impl Room {
    fn new(seats: usize, patience: Duration) -> Arc<Self> {
        Arc::new(Self {
            shared: Arc::new(Semaphore::new(seats.min(Semaphore::MAX_PERMITS))),
            seats: Mutex::default(),
            next_number: AtomicU64::new(0),
            patience,
            opened: Instant::now(),
        })
    }

    fn seats(&self) -> MutexGuard<'_, BTreeMap<u64, Weak<Seat>>> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn stamp(&self, time: Instant) -> u64 {
        time.duration_since(self.opened).as_micros() as u64
    }

    /// For a newcomer at the port with these seats of its `own`. Another port's would be of no use to it.
    fn ask_longest_waiting_to_go(&self, own: &Arc<Semaphore>) {
        // The lock is given back first, since dropping a seat takes it.
        let seats: Vec<_> = self.seats().values().filter_map(Weak::upgrade).collect();
        warn_seldom(format_args!("{} are open, and more need a higher limit of open files", seats.len()));
        let now = self.stamp(Instant::now());
        let mut waiting: Vec<_> = seats
            .iter()
            .filter(|seat| [own, &self.shared].into_iter().any(|it| Arc::ptr_eq(it, seat.permit.semaphore())))
            .filter(|seat| !seat.is_wanted.load(Relaxed))
            .filter_map(|seat| Some((now.checked_sub(seat.waiting_since.load(Relaxed))?, seat)))
            .filter(|(waited, _)| Duration::from_micros(*waited) >= self.patience)
            .collect();
        waiting.sort_by_key(|(waited, _)| std::cmp::Reverse(*waited));
        for (_, seat) in waiting.into_iter().take(seats.len().div_ceil(SHARE)) {
            seat.is_wanted.store(true, Relaxed);
            seat.stop.cancel();
        }
    }
}

impl Door {
    pub fn of_process() -> Self {
        Self { room: Arc::clone(&OF_PROCESS), own: Arc::new(Semaphore::new(SEATS_OF_A_PORT)) }
    }

    #[cfg(test)]
    pub fn of_small_room(seats: usize) -> Self {
        Self { room: Room::new(seats, Duration::from_millis(200)), own: Arc::new(Semaphore::new(0)) }
    }

    /// Waits for as long as every connection is in the middle of a request.
    pub async fn admit(&self, stop: CancellationToken) -> Arc<Seat> {
        let room = &self.room;
        let making_room = async {
            loop {
                if room.shared.available_permits() == 0 {
                    room.ask_longest_waiting_to_go(&self.own);
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        let permit = tokio::select! {
            biased;
            Ok(permit) = Arc::clone(&self.own).acquire_owned() => permit,
            Ok(permit) = Arc::clone(&room.shared).acquire_owned() => permit,
            never = making_room => never,
        };
        let seat = Arc::new(Seat {
            stop,
            waiting_since: room.stamp(Instant::now()).into(),
            is_wanted: false.into(),
            number: room.next_number.fetch_add(1, Relaxed),
            room: Arc::clone(room),
            permit,
        });
        room.seats().insert(seat.number, Arc::downgrade(&seat));
        seat
    }
}

impl Seat {
    pub fn note_waiting(&self, since: Instant) {
        self.waiting_since.store(self.room.stamp(since), Relaxed);
    }

    pub fn note_request(&self) {
        self.waiting_since.store(BUSY, Relaxed);
    }

    /// Not if a request has come in the meantime.
    pub fn must_give_way(&self) -> bool {
        self.is_wanted.load(Relaxed) && self.waiting_since.load(Relaxed) != BUSY
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.room.seats().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn ports_share_the_room_and_each_has_seats_of_its_own() {
        let room = Room::new(1, Duration::ZERO);
        let [one, other] =
            [(); 2].map(|()| Door { room: Arc::clone(&room), own: Arc::new(Semaphore::new(1)) });
        let stop = CancellationToken::new;
        let elsewhere = other.admit(stop()).await;
        let (busy, idle) = (one.admit(stop()).await, one.admit(stop()).await);
        busy.note_request();
        assert!(!idle.stop.is_cancelled());

        let leaving = async move {
            idle.stop.cancelled().await;
            drop(idle);
        };
        tokio::join!(one.admit(stop()), leaving);
        assert!(!busy.stop.is_cancelled() && !elsewhere.stop.is_cancelled());
    }
}
