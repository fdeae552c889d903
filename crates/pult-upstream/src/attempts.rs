//! The tries of one call: which target comes next, and what each try teaches.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use smallvec::SmallVec;

use crate::cooldown::Trial;
use crate::target::api_bit;
use crate::{Answer, Call, Failure, Offer, Target};

/// However many `retries` a route has, a call goes back to targets that failed it only this often.
const MAX_REPEATS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MAX_PAUSE: Duration = Duration::from_secs(2);

/// Every target of a route is cooling down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cooling {
    /// Until the first of them may be tried.
    pub wait: Duration,
}

impl Cooling {
    /// For `retry-after`.
    pub fn seconds(self) -> u64 {
        (self.wait.as_secs() + u64::from(self.wait.subsec_nanos() > 0)).max(1)
    }
}

impl Offer {
    /// `caller` is the same number for all calls of one key.
    pub fn attempts(self: &Arc<Self>, caller: u64) -> Result<Attempts, Cooling> {
        if self.is_route() {
            return self.attempts_at(caller, Instant::now(), Rng::new());
        }
        Ok(Attempts { first: Some(Attempt::new(&self.legs[0].target, caller, None)), walk: None })
    }

    pub(crate) fn attempts_at(
        self: &Arc<Self>,
        caller: u64,
        now: Instant,
        rng: Rng,
    ) -> Result<Attempts, Cooling> {
        let tries_left = self.retries.map_or(self.legs.len(), |retries| (retries as usize).saturating_add(1));
        let marks = SmallVec::from_elem(Mark::Fresh, self.legs.len());
        let mut walk = Walk {
            offer: Arc::clone(self),
            caller,
            rng,
            marks,
            latest: 0,
            tries_left,
            repeats: 0,
            cooling: None,
        };
        let first = walk.fresh(now)?;
        walk.tries_left -= 1;
        Ok(Attempts { first: Some(first), walk: Some(walk) })
    }
}

/// Ask for the next only once the one before has failed. There is always a first.
pub struct Attempts {
    first: Option<Attempt>,
    /// Only for a route.
    walk: Option<Walk>,
}

impl Attempts {
    /// When this is false, there is certainly no other.
    pub fn has_more(&self) -> bool {
        self.first.is_some() || self.walk.as_ref().is_some_and(|walk| walk.tries_left > 0)
    }

    /// Hands back the latest attempt, whose target cannot take this call. It does not count as a try.
    pub fn pass_over(&mut self, attempt: Attempt) {
        drop(attempt);
        if let Some(walk) = &mut self.walk {
            walk.marks[walk.latest] = Mark::Spent;
            walk.tries_left += 1;
        }
    }

    /// Once there is no attempt left: the wait for the targets that were passed over.
    pub fn cooling(&self) -> Cooling {
        self.walk.as_ref().and_then(|walk| walk.cooling).unwrap_or(Cooling { wait: Duration::ZERO })
    }

    pub(crate) fn next_at(&mut self, now: impl FnOnce() -> Instant) -> Option<Attempt> {
        self.first.take().or_else(|| {
            let walk = self.walk.as_mut().filter(|walk| walk.tries_left > 0)?;
            walk.tries_left -= 1;
            walk.fresh(now()).ok().or_else(|| walk.repeat())
        })
    }
}

impl Iterator for Attempts {
    type Item = Attempt;

    fn next(&mut self) -> Option<Attempt> {
        self.next_at(Instant::now)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Fresh,
    /// It was cooling down when the call last looked.
    Cooling,
    /// It was healthy until this call tried it.
    Tried,
    Spent,
}

struct Walk {
    offer: Arc<Offer>,
    caller: u64,
    rng: Rng,
    /// One for each of the offer's legs.
    marks: SmallVec<[Mark; 16]>,
    latest: usize,
    tries_left: usize,
    repeats: u32,
    /// The shortest cool-down that the call last met.
    cooling: Option<Cooling>,
}

impl Walk {
    /// A target that this call has not tried.
    fn fresh(&mut self, now: Instant) -> Result<Attempt, Cooling> {
        self.marks.iter_mut().filter(|mark| **mark == Mark::Cooling).for_each(|mark| *mark = Mark::Fresh);
        let mut wait = Duration::MAX;
        while let Some(index) = self.draw() {
            let target = &self.offer.legs[index].target;
            match target.cooldown.as_ref().map_or(Ok(None), |cooldown| cooldown.admit(self.caller, now)) {
                Ok(trial) => {
                    self.marks[index] = if trial.is_some() { Mark::Spent } else { Mark::Tried };
                    self.latest = index;
                    return Ok(Attempt::new(target, self.caller, trial));
                }
                Err(left) => (self.marks[index], wait) = (Mark::Cooling, wait.min(left)),
            }
        }
        self.cooling = (wait != Duration::MAX).then_some(Cooling { wait });
        Err(Cooling { wait })
    }

    /// By weight, among the fresh legs of the first priority that has any.
    fn draw(&mut self) -> Option<usize> {
        let fresh = self.offer.legs.iter().enumerate().filter(|(index, _)| self.marks[*index] == Mark::Fresh);
        let priority = fresh.clone().next()?.1.priority;
        let mut peers = fresh.take_while(|(_, leg)| leg.priority == priority);
        let mut lot = self.rng.u64(..peers.clone().map(|(_, leg)| u64::from(leg.weight)).sum::<u64>());
        let drawn =
            peers.find(|(_, leg)| lot.checked_sub(leg.weight.into()).map(|rest| lot = rest).is_none());
        drawn.map(|(index, _)| index)
    }

    /// Spends the retries that are left on the targets already tried, in turn. Only calls that met
    /// the start of a failure get here, since later ones find the target cooling down.
    fn repeat(&mut self) -> Option<Attempt> {
        let legs = &self.offer.legs;
        if self.offer.retries.is_none() || self.repeats == MAX_REPEATS {
            return None;
        }
        self.latest = (1..=legs.len()).map(|step| (self.latest + step) % legs.len()).find(|index| {
            self.marks[*index] == Mark::Tried
                && legs[*index].target.cooldown.as_ref().is_some_and(|it| it.is_worth_repeating())
        })?;
        let mut attempt = Attempt::new(&legs[self.latest].target, self.caller, None);
        // Spread out, so that calls that failed together do not come back together.
        attempt.pause =
            (FIRST_PAUSE * (1 << self.repeats)).min(MAX_PAUSE).mul_f64(0.5 + self.rng.f64() / 2.0);
        self.repeats += 1;
        Some(attempt)
    }
}

/// One try at one target. Dropped without a verdict, it counts for nothing.
pub struct Attempt {
    target: Arc<Target>,
    caller: u64,
    trial: Option<Trial>,
    pub(crate) pause: Duration,
    api: AtomicU8,
}

impl Attempt {
    fn new(target: &Arc<Target>, caller: u64, trial: Option<Trial>) -> Self {
        Self { target: Arc::clone(target), caller, trial, pause: Duration::ZERO, api: AtomicU8::new(0) }
    }

    pub const fn target(&self) -> &Arc<Target> {
        &self.target
    }

    /// To be awaited before sending. It waits only when the call goes back to a target.
    pub async fn pause(&self) {
        if !self.pause.is_zero() {
            Box::pin(tokio::time::sleep(self.pause)).await;
        }
    }

    /// Waits for the head of the answer. Of the timeouts it keeps only `connect`. Not for `echo`.
    pub async fn send(&self, call: Call<'_>) -> Result<Answer, Failure> {
        self.api.store(api_bit(call.path), Ordering::Relaxed);
        let endpoint = self.model.provider.endpoint.as_ref().ok_or(Failure::Misconfigured)?;
        endpoint.post(&self.deployment, call, self.timeouts.connect).await
    }

    /// At the good end of an answer. A target whose streams all break off must not look healthy.
    pub fn succeeded(&self) {
        self.model.succeeded(self.api.load(Ordering::Relaxed));
        if let Some(cooldown) = &self.cooldown {
            cooldown.succeeded(Instant::now);
        }
    }

    /// Also tells the operator.
    pub fn failed(&self, failure: Failure) {
        self.failed_at(failure, Instant::now());
    }

    pub(crate) fn failed_at(&self, failure: Failure, now: Instant) {
        let counts = self.model.failed(self.api.load(Ordering::Relaxed), failure, now);
        if let Some(cooldown) = &self.cooldown {
            cooldown.note(failure);
            if counts {
                cooldown.failed(self.caller, failure, now);
            }
        }
    }
}

impl Deref for Attempt {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.target
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if let Some((trial, cooldown)) = self.trial.zip(self.target.cooldown.as_ref()) {
            cooldown.end_trial(self.caller, trial);
        }
    }
}
