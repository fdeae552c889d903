//! When a route passes over a target that has failed. Time is an input.
//!
//! A failure that a request could have caused keeps only its own caller away. It takes a second
//! caller's failure to keep everybody away, so nobody can do that alone.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::Failure;

pub const DEFAULT_LENGTH: Duration = Duration::from_secs(5);
/// Doubling stops here.
const MAX_GROWN: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// A trial that takes longer makes way for another, or one slow call would keep the target shut.
const TRIAL_TURN: Duration = Duration::from_secs(30);
/// What a caller is told to wait while somebody else's trial runs.
const TRIAL_WAIT: Duration = Duration::from_secs(1);
/// How long after its spell one caller's failure can still be confirmed by another's.
const SUSPICION: Duration = Duration::from_secs(60);

/// The right to the one trial call. It is the end of that call's turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trial(Instant);

#[derive(Clone, Copy)]
struct Spell {
    until: Instant,
    /// The spells before this one, with no success between.
    earlier: u32,
    /// The provider named its end, so a call that was already under way cannot cut it short.
    asked_for: bool,
    trial: Option<Trial>,
}

#[derive(Default)]
struct Spells {
    for_all: Option<Spell>,
    for_one: Option<(u64, Spell)>,
}

impl Spells {
    fn binding(&mut self, caller: u64) -> impl Iterator<Item = &mut Spell> {
        let own = self.for_one.as_mut().filter(|(whose, _)| *whose == caller);
        self.for_all.iter_mut().chain(own.map(|(_, spell)| spell))
    }
}

pub struct Cooldown {
    /// Of the first spell. Zero turns cooling down off.
    pub length: Duration,
    /// Spares the calls to a healthy target the lock.
    has_spells: AtomicBool,
    spells: Mutex<Spells>,
    failure_was_passing: AtomicBool,
}

impl Cooldown {
    pub fn new(length: Duration) -> Self {
        Self { length, has_spells: false.into(), spells: Mutex::default(), failure_was_passing: false.into() }
    }

    /// Lets a call through, perhaps as the trial, or says how long to wait.
    pub fn admit(&self, caller: u64, now: Instant) -> Result<Option<Trial>, Duration> {
        if !self.has_spells.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let mut spells = self.spells.lock();
        let waits = spells.binding(caller).filter_map(|spell| match spell.trial {
            _ if now < spell.until => Some(spell.until - now),
            Some(Trial(end)) if now < end => Some(TRIAL_WAIT),
            _ => None,
        });
        if let Some(wait) = waits.max() {
            return Err(wait);
        }
        let mut trial = None;
        for spell in spells.binding(caller) {
            trial = Some(Trial(now + TRIAL_TURN));
            spell.trial = trial;
        }
        Ok(trial)
    }

    /// However the trial went, the next caller may have one.
    pub fn end_trial(&self, caller: u64, trial: Trial) {
        for spell in self.spells.lock().binding(caller) {
            spell.trial.take_if(|running| *running == trial);
        }
    }

    pub fn succeeded(&self, now: impl FnOnce() -> Instant) {
        if self.has_spells.load(Ordering::Relaxed) {
            let (mut spells, now) = (self.spells.lock(), now());
            let is_over = |spell: &Spell| !spell.asked_for || spell.until <= now;
            spells.for_all.take_if(|spell| is_over(spell));
            spells.for_one.take_if(|(_, spell)| is_over(spell));
            self.has_spells.store(spells.for_all.is_some() || spells.for_one.is_some(), Ordering::Relaxed);
        }
    }

    pub fn failed(&self, caller: u64, failure: Failure, now: Instant) {
        let mut spells = self.spells.lock();
        // Calls that were under way when a spell began tell nothing new.
        if self.length.is_zero() || spells.for_all.is_some_and(|spell| now < spell.until) {
            return;
        }
        let suspect = spells.for_one.filter(|(_, spell)| now < spell.until + SUSPICION);
        let after = |spell: Spell| spell.earlier.saturating_add((spell.until <= now).into());
        let earlier = spells.for_all.map(after).max(suspect.map(|(_, spell)| after(spell))).unwrap_or(0);
        let spell = self.spell(earlier, failure, now);
        if failure.is_beyond_callers() || suspect.is_some_and(|(whose, _)| whose != caller) {
            *spells = Spells { for_all: Some(spell), for_one: None };
        } else if suspect.is_none_or(|(_, own)| own.until <= now) {
            spells.for_one = Some((caller, spell));
        }
        self.has_spells.store(true, Ordering::Relaxed);
    }

    fn spell(&self, earlier: u32, failure: Failure, now: Instant) -> Spell {
        let asked = match failure {
            Failure::RateLimited(Some(seconds @ 1..)) => {
                Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
            }
            _ => None,
        };
        let grown = self.length.saturating_mul(2u32.saturating_pow(earlier)).min(MAX_GROWN.max(self.length));
        Spell { until: now + asked.unwrap_or(grown), earlier, asked_for: asked.is_some(), trial: None }
    }

    /// Notes any failure, also one that cools nothing down.
    pub fn note(&self, failure: Failure) {
        self.failure_was_passing.store(failure.is_passing(), Ordering::Relaxed);
    }

    /// Whether the latest failure was of a kind that asking again may cure.
    pub fn is_worth_repeating(&self) -> bool {
        self.failure_was_passing.load(Ordering::Relaxed)
    }
}
