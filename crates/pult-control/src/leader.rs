//! Choosing the one worker that keeps house and runs the agents' processes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pult_api::secret::random_id;
use pult_api::time::Time;
use pult_store::{Reader, Store};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::agents::home;
use crate::error::Result;
use crate::plane::Plane;

const SETTING: &str = "leader";
const TERM: Duration = Duration::from_secs(6);
const RENEWAL: Duration = Duration::from_millis(1500);
const CAMPAIGN: Duration = Duration::from_millis(500);

pub struct Leadership {
    own_name: String,
    is_held: AtomicBool,
    other: Mutex<Sighting>,
}

/// The end of another's term, and since when it has been the same.
#[derive(Default)]
struct Sighting(Option<(Time, Instant)>);

impl Sighting {
    fn is_live(&mut self, term: &Term) -> bool {
        term.until > Time::now() && self.is_renewed(term.until, Instant::now())
    }

    /// A term that ends far ahead is of a host whose clock is fast, or of a dead one from before the
    /// clock was set back. Only the first renews it.
    fn is_renewed(&mut self, until: Time, now: Instant) -> bool {
        self.0.take_if(|(seen, _)| *seen != until);
        now.duration_since(self.0.get_or_insert((until, now)).1) < TERM
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Term {
    holder: String,
    until: Time,
}

impl Leadership {
    /// A server that has its database to itself always leads.
    pub fn new(store: &Store) -> Self {
        Self { own_name: random_id("leader"), is_held: (!store.is_shared()).into(), other: Mutex::default() }
    }

    pub fn is_held(&self) -> bool {
        self.is_held.load(Ordering::SeqCst)
    }
}

/// Runs `duties` whenever this process leads. It never returns.
pub async fn take_turns<F: Future<Output = ()>>(plane: &Plane, duties: impl Fn() -> F) {
    loop {
        while !(plane.leadership.is_held() || campaign(plane).await) {
            let _ = home::stop_strays(plane).await;
            sleep(CAMPAIGN).await;
        }
        while_leading(plane, duties()).await;
    }
}

/// Renews the term until `work` ends, or drops `work` when another worker has taken over.
pub async fn while_leading(plane: &Plane, work: impl Future<Output = ()>) {
    let deposed = async {
        // Without the database it cannot know, and cannot store anything either.
        while !plane.store.is_shared() || claim(plane).await.unwrap_or(true) {
            sleep(RENEWAL).await;
        }
        tracing::info!("another worker leads now");
        plane.leadership.is_held.store(false, Ordering::SeqCst);
    };
    tokio::select! {
        () = work => {}
        () = deposed => {}
    }
}

/// One try to become the leader. An error has been logged where it arose.
pub async fn campaign(plane: &Plane) -> bool {
    let has_won = claim(plane).await.unwrap_or(false) && home::settle(plane).await.is_ok();
    if has_won {
        tracing::info!("this worker leads: it keeps house, and runs the agents");
        plane.leadership.is_held.store(true, Ordering::SeqCst);
    }
    has_won
}

async fn term(reader: &mut Reader) -> Result<Term> {
    Ok(reader.setting(SETTING).await?.as_deref().map(serde_json::from_slice).transpose()?.unwrap_or_default())
}

/// For a leader's write, in its transaction: a process that was paused may not know yet that it is deposed.
pub async fn is_still_leading(plane: &Plane, reader: &mut Reader) -> Result<bool> {
    Ok(!plane.store.is_shared() || term(reader).await?.holder == plane.leadership.own_name)
}

/// Watches the term until it is renewed, or has lapsed.
pub async fn is_anybody_leading(store: &Store) -> Result<bool> {
    let (mut sighting, mut first) = (Sighting::default(), None);
    loop {
        let term = term(&mut store.read().await?).await?;
        let is_live = sighting.is_live(&term);
        if !is_live || *first.get_or_insert(term.until) != term.until {
            return Ok(is_live);
        }
        sleep(RENEWAL / 10).await;
    }
}

async fn claim(plane: &Plane) -> Result<bool> {
    let holder = plane.leadership.own_name.clone();
    let is_taken = |term: Term| term.holder != holder && plane.leadership.other.lock().is_live(&term);
    if is_taken(term(&mut plane.store.read().await?).await?) {
        return Ok(false);
    }
    let mut tx = plane.store.write().await?;
    if is_taken(term(&mut tx).await?) {
        return Ok(false);
    }
    tx.put_setting(SETTING, &serde_json::to_vec(&Term { holder, until: Time::now() + TERM })?).await?;
    tx.commit().await?;
    Ok(true)
}

/// Spares the next leader the wait for this one's term to end.
pub async fn resign(plane: &Plane) -> Result<()> {
    if !plane.store.is_shared() || !plane.leadership.is_held.swap(false, Ordering::SeqCst) {
        return Ok(());
    }
    let mut tx = plane.store.write().await?;
    if term(&mut tx).await?.holder == plane.leadership.own_name {
        tx.put_setting(SETTING, &serde_json::to_vec(&Term::default())?).await?;
    }
    Ok(tx.commit().await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_holds_only_while_its_end_moves() {
        let (mut sighting, start) = (Sighting::default(), Instant::now());
        let holds = [(100, 0), (100, 5), (101, 7), (101, 12), (101, 13)].map(|(until, second)| {
            sighting.is_renewed(Time::from_millis(until), start + Duration::from_secs(second))
        });
        assert_eq!(holds, [true, true, true, true, false]);
    }
}
