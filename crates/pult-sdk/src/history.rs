//! Replaying what earlier leaders did, and noticing code that no longer does the same.
//!
//! Unchanged code asks for every step of the history with no help but the history's results. So no new step
//! is sent until all have been asked for, and code that stops short of that has changed.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pult_api::automation::run::Step;
use pult_api::secret::Sha256;
use serde_json::Value;
use tokio::sync::watch;

/// How long a new step waits for other tasks to ask for the rest of the history.
const STALL: Duration = Duration::from_secs(3);

pub struct History {
    /// With each step's place.
    unclaimed: Mutex<HashMap<String, (usize, Step)>>,
    is_replayed: watch::Sender<bool>,
    /// The latest step that waited for the replay.
    waiting: watch::Sender<Option<String>>,
    claims: AtomicUsize,
    keys: HashSet<String>,
}

pub fn fingerprint(mut asked: Value) -> String {
    // A HashMap's order differs from process to process.
    asked.sort_all_objects();
    format!("{:.32}", Sha256::of(asked.to_string()))
}

impl History {
    pub fn new(steps: Vec<Step>) -> Self {
        let is_replayed = watch::Sender::new(steps.is_empty());
        let keys = steps.iter().map(|step| step.key.clone()).collect();
        let unclaimed = steps.into_iter().enumerate().map(|(place, step)| (step.key.clone(), (place, step)));
        let unclaimed = Mutex::new(unclaimed.collect());
        Self { unclaimed, is_replayed, waiting: watch::Sender::new(None), claims: AtomicUsize::new(0), keys }
    }

    /// The step as it was stored, if it was. The error says how the code has changed.
    pub fn claim(&self, key: &str, name: &str, fingerprint: &str) -> Result<Option<Step>, String> {
        let mut unclaimed = self.unclaimed.lock();
        if let Some((_, step)) = unclaimed.get(key).filter(|(_, step)| step.fingerprint != fingerprint) {
            return Err(if step.name == name {
                format!("the step `{key}` now asks for something else of `{name}` than it did")
            } else {
                format!("the step `{key}` was `{}`, and is now `{name}`", step.name)
            });
        }
        let Some((_, step)) = unclaimed.remove(key) else { return Ok(None) };
        self.claims.fetch_add(1, Ordering::Relaxed);
        if unclaimed.is_empty() {
            self.is_replayed.send_replace(true);
        }
        Ok(Some(step))
    }

    /// Whether an earlier leader began this step.
    pub fn holds(&self, key: &str) -> bool {
        self.keys.contains(key)
    }

    pub fn is_replayed(&self) -> bool {
        *self.is_replayed.borrow()
    }

    pub async fn await_replay(&self, key: &str) {
        if !self.is_replayed() && !self.holds(key) {
            self.waiting.send_replace(Some(key.into()));
            let _ = self.is_replayed.subscribe().wait_for(|is_replayed| *is_replayed).await;
        }
    }

    /// A failure took time the first time. Handed over at once, it would end a `try_join!` before the
    /// other branches had asked for their steps.
    pub async fn let_other_branches_catch_up(&self) {
        loop {
            let before = self.claims.load(Ordering::Relaxed);
            tokio::task::yield_now().await;
            if self.claims.load(Ordering::Relaxed) == before {
                return;
            }
        }
    }

    /// Ends only if a new step waits for a replay that has stopped.
    pub async fn stall(&self) -> String {
        let _ = self.waiting.subscribe().wait_for(Option::is_some).await;
        loop {
            let before = self.claims.load(Ordering::Relaxed);
            tokio::time::sleep(STALL).await;
            match self.missed() {
                None => return std::future::pending().await,
                Some(missed) if self.claims.load(Ordering::Relaxed) == before => {
                    let new = self.waiting.borrow().clone().unwrap_or_default();
                    return format!("it asks for the step `{new}`, and {missed}");
                }
                Some(_) => {}
            }
        }
    }

    /// Names what the code has not asked for, if there is any such step.
    pub fn missed(&self) -> Option<String> {
        let unclaimed = self.unclaimed.lock();
        let (key, _) = unclaimed.iter().min_by_key(|(_, (place, _))| *place)?;
        Some(match unclaimed.len() - 1 {
            0 => format!("no longer asks for `{key}`"),
            more => format!("no longer asks for `{key}` and {more} more"),
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;
    use serde_json::json;

    use super::*;

    #[test]
    fn the_order_of_fields_does_not_count_and_that_of_items_does() {
        let of = fingerprint;
        assert_eq!(
            of(json!([{"a": 1, "b": {"c": 2, "d": 3}}])),
            of(json!([{"b": {"d": 3, "c": 2}, "a": 1}]))
        );
        assert_ne!(of(json!([1, 2])), of(json!([2, 1])));
    }

    #[test]
    fn a_new_step_waits_until_every_stored_one_is_asked_for_as_it_was() {
        let step = |key: &str| Step { key: key.into(), fingerprint: "same".into(), ..Step::default() };
        let history = History::new(vec![step("a"), step("b")]);
        assert_eq!(history.missed().unwrap(), "no longer asks for `a` and 1 more");
        assert!(history.claim("b", "", "same").unwrap().is_some());
        assert_eq!(history.claim("new", "", "same"), Ok(None));
        assert!(history.claim("a", "", "other").is_err());
        assert!(history.await_replay("new").now_or_never().is_none());
        assert!(history.await_replay("b").now_or_never().is_some());
        assert!(history.claim("a", "", "same").unwrap().is_some());
        assert!(history.await_replay("new").now_or_never().is_some());
    }
}
