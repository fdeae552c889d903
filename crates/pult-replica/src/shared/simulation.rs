//! Allowances on a made-up clock, with a model of `exchange.lua` whose answers take any time to arrive.

use std::array::from_fn;

use proptest::prelude::*;
use pult_api::money::Amount;
use pult_api::snapshot::TierEntry;

use super::allowance::{
    Allowance, Amounts, Answer, Ask, Call, IDLE_MS, Mode, PATIENCE_MS, REQUESTS, SLACK, SLOTS, VOLUME,
};
use crate::limits::{MINUTE_MS, Refusal};

const REPLICAS: usize = 3;
const SHORT_MS: u64 = 250;

#[derive(Default)]
struct Valkey {
    at: u64,
    level: Amounts,
    /// Open and spare.
    holders: [Option<[Amounts; 2]>; REPLICAS],
    recalls: [bool; REPLICAS],
    short_until: [u64; REPLICAS],
    asks: usize,
}

impl Valkey {
    fn exchange(&mut self, me: usize, ask: &Ask, now: u64) -> Answer {
        let limits = ask.terms.limits;
        let minutes = if ask.terms.is_budget { 0.0 } else { (now - self.at) as f64 / MINUTE_MS as f64 };
        let takes_floor = ask.rejoins || self.holders.iter().all(Option::is_none);
        let floor = if takes_floor { ask.floor } else { [0.0; 3] };
        let level: Amounts = from_fn(|i| (self.level[i] - limits[i] * minutes).max(floor[i]) + ask.spent[i]);
        (self.holders[me], self.short_until[me]) = (None, 0);
        let gives_batch = ask.wants_batch && self.short_until.iter().all(|until| *until <= now);
        let largest = if ask.terms.is_budget { ask.largest_batch } else { f64::MAX };
        let [others_open, others_spare]: [Amounts; 2] =
            from_fn(|kind| from_fn(|i| self.holders.iter().flatten().map(|held| held[kind][i]).sum()));
        let room: Amounts = from_fn(|i| {
            (limits[i] - level[i] - others_open[i] - others_spare[i] - ask.open[i] + SLACK).floor()
        });
        let fits = (0..3).all(|i| room[i].max(0.0) >= ask.least[i]);
        let batch: Amounts = from_fn(|i| {
            if fits && gives_batch {
                ((room[i] - ask.need[i]) / 8.0).floor().clamp(0.0, largest)
            } else {
                0.0
            }
        });
        let spare =
            from_fn(|i| ask.keep[i].max(if fits { room[i].min(ask.need[i] + batch[i]) } else { 0.0 }));
        for (recall, held) in self.recalls.iter_mut().zip(self.holders) {
            *recall |= held.is_some_and(|[_, spare]| (0..3).any(|i| room[i] < ask.need[i] && spare[i] > 0.0));
        }
        if (0..3).any(|i| room[i] < ask.need[i] && ask.need[i] > 0.0) {
            self.short_until[me] = now + SHORT_MS;
        }
        self.holders[me] = (!ask.leaves).then_some([ask.open, spare]);
        (self.at, self.level, self.asks) = (now, level, self.asks + 1);
        Answer { level, spare, batch, others_open, others_spare }
    }
}

enum Message {
    Asked(Ask),
    Answered(Answer),
}

struct World {
    now: u64,
    mode: Mode,
    valkey: Valkey,
    replicas: [Allowance<()>; REPLICAS],
    messages: [Option<Message>; REPLICAS],
    open: Vec<(usize, Call)>,
    admitted: u64,
    waits: u64,
    refusals: Vec<Refusal>,
}

impl World {
    fn new(call: &Call) -> Self {
        Self {
            now: 0,
            mode: Mode::Shared,
            valkey: Valkey::default(),
            replicas: from_fn(|_| Allowance::new(call.terms, 0.0, 0)),
            messages: from_fn(|_| None),
            open: Vec::new(),
            admitted: 0,
            waits: 0,
            refusals: Vec::new(),
        }
    }

    fn pass(&mut self, millis: u64) {
        self.now += millis;
        self.replicas.iter_mut().for_each(|replica| replica.advance(self.mode, self.now));
    }

    fn switch(&mut self, mode: Mode) {
        (self.mode, self.messages) = (mode, from_fn(|_| None));
        self.pass(0);
        (0..REPLICAS).for_each(|at| self.decide(at));
    }

    fn note<T>(&mut self, at: usize, call: Call, verdict: Result<T, Refusal>) {
        match verdict {
            Ok(_) => {
                self.admitted += 1;
                self.open.push((at, call));
            }
            Err(refusal) => self.refusals.push(refusal),
        }
    }

    fn arrive(&mut self, at: usize, call: Call) {
        match self.replicas[at].open(&call) {
            Some(verdict) => self.note(at, call, verdict),
            None => {
                self.waits += 1;
                self.replicas[at].wait(call, ());
            }
        }
    }

    fn end(&mut self, index: usize, used: f64) {
        let (at, call) = self.open.swap_remove(index);
        self.replicas[at].close(&call, used);
    }

    fn decide(&mut self, at: usize) {
        for ((), call, verdict) in self.replicas[at].decide() {
            self.note(at, call, verdict);
        }
    }

    /// Moves one replica's exchange on by a third: out of the replica, through Valkey, or back in.
    fn carry(&mut self, at: usize) {
        if std::mem::take(&mut self.valkey.recalls[at]) {
            self.replicas[at].recall();
        }
        self.messages[at] = match self.messages[at].take() {
            None => self.replicas[at].is_due().then(|| Message::Asked(self.replicas[at].ask(None))),
            Some(Message::Asked(ask)) => Some(Message::Answered(self.valkey.exchange(at, &ask, self.now))),
            Some(Message::Answered(answer)) => {
                self.replicas[at].hear(&answer);
                self.decide(at);
                None
            }
        };
    }

    /// Until nobody has anything to say, which must not take long.
    fn settle(&mut self) {
        let deadline = self.now + 2 * PATIENCE_MS;
        loop {
            (0..REPLICAS).for_each(|at| self.carry(at));
            if self.messages.iter().all(Option::is_none)
                && self.valkey.recalls == [false; REPLICAS]
                && !self.replicas.iter().any(Allowance::is_due)
            {
                return;
            }
            assert!(self.now < deadline, "the exchanges do not end");
            self.pass(1);
        }
    }

    /// One call from start to end, with a quick network. Says whether it was served.
    fn call(&mut self, at: usize, call: Call, used: f64) -> bool {
        let before = self.admitted;
        self.arrive(at, call);
        self.settle();
        if self.admitted > before {
            self.end(self.open.len() - 1, used);
            self.settle();
        }
        self.admitted > before
    }
}

const fn tier(requests_per_minute: u64, tokens_per_minute: u64, slots: u32) -> TierEntry {
    TierEntry { requests_per_minute, tokens_per_minute, max_concurrent_requests: Some(slots), budget: None }
}

/// Whether `amount` is within one minute's limit, plus what has come back since the start.
const fn is_within(amount: u64, limit: u64, now: u64) -> bool {
    amount * MINUTE_MS <= limit * (MINUTE_MS + now)
}

#[derive(Clone, Debug)]
enum Event {
    Arrive(usize),
    End(prop::sample::Index),
    Carry(usize),
    Pass(u64),
}

fn events() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        4 => (0..REPLICAS).prop_map(Event::Arrive),
        2 => any::<prop::sample::Index>().prop_map(Event::End),
        6 => (0..REPLICAS).prop_map(Event::Carry),
        1 => (0..100u64).prop_map(Event::Pass),
    ];
    prop::collection::vec(event, 1..400)
}

fn places() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(0..REPLICAS, 1..8)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn no_order_of_messages_passes_a_limit_or_leaves_anything_behind(
        rpm in 1..80u64, tpm in 100..4000u64, slots in 1..40u32, tokens in 1..100u64, events in events(),
    ) {
        let call = Call::within(&tier(rpm, tpm, slots), tokens);
        let mut world = World::new(&call);
        let mut arrived = 0;
        for event in events {
            match event {
                Event::Arrive(at) => {
                    arrived += 1;
                    world.arrive(at, call);
                }
                Event::End(_) if world.open.is_empty() => {}
                Event::End(index) => world.end(index.index(world.open.len()), tokens as f64),
                Event::Carry(at) => world.carry(at),
                Event::Pass(millis) => world.pass(millis),
            }
            prop_assert!(is_within(world.admitted, rpm, world.now));
            prop_assert!(is_within(world.admitted * tokens, tpm, world.now));
            prop_assert!(world.open.len() <= slots as usize);
        }
        world.settle();
        prop_assert_eq!(world.admitted + world.refusals.len() as u64, arrived);
        prop_assert!(world.refusals.iter().all(|refusal| refusal.retry_after() > 0));

        while !world.open.is_empty() {
            world.end(0, 0.0);
        }
        world.settle();
        let asks = world.valkey.asks;
        world.pass(IDLE_MS / 2);
        world.settle();
        prop_assert_eq!(world.valkey.asks, asks, "an idle pool is silent");
        world.pass(MINUTE_MS);
        world.settle();
        prop_assert!(world.valkey.holders.iter().all(Option::is_none));
        prop_assert!(world.replicas.iter().all(Allowance::is_over));
    }

    #[test]
    fn the_whole_limit_is_served_wherever_the_calls_go(rpm in 1..60u64, places in places(), last in 0..REPLICAS) {
        let call = Call::within(&tier(rpm, 1000, 100), 1);
        let mut world = World::new(&call);
        for at in places.into_iter().chain(std::iter::repeat(last)).take(rpm as usize) {
            prop_assert!(world.call(at, call, 0.0), "refused after {}", world.admitted);
        }
        while world.call(last, call, 0.0) {}
        prop_assert!(is_within(world.admitted, rpm, world.now));
        world.pass(world.refusals[0].wait.as_millis() as u64);
        prop_assert!(world.call(last, call, 0.0), "the wait was too short");
    }

    #[test]
    fn a_budget_ends_with_the_call_that_spends_it(amount in 1..2000u64, cost in 10..200u64, places in places()) {
        let call = Call::against(Amount::from_trillionths(amount.into()));
        let mut world = World::new(&call);
        for at in places.into_iter().cycle().take(220) {
            world.call(at, call, cost as f64);
        }
        let exact = amount.div_ceil(cost);
        prop_assert!((exact..=exact + 1).contains(&world.admitted), "{} for {exact}", world.admitted);
    }

    #[test]
    fn an_outage_divides_what_is_left_and_an_empty_valkey_forgives_nothing(
        rpm in 6..60u64, before in 0..6u64, comes_back_empty: bool,
    ) {
        let call = Call::within(&tier(rpm, 1000, 100), 1);
        let mut world = World::new(&call);
        (0..before).for_each(|_| assert!(world.call(0, call, 0.0)));
        world.switch(Mode::OneOf(REPLICAS as u32));
        while world.call(0, call, 0.0) {}
        let share = world.admitted - before;
        prop_assert!(((rpm - before) / 3..=(rpm - before + 1) / 3).contains(&share), "{share}");

        if comes_back_empty {
            world.valkey = Valkey::default();
        }
        world.switch(Mode::Shared);
        world.settle();
        while world.call(1, call, 0.0) {}
        prop_assert!(world.admitted >= rpm && is_within(world.admitted, rpm, world.now), "{}", world.admitted);
    }
}

#[test]
fn far_from_its_limits_a_key_waits_once_at_each_replica() {
    let call = Call::within(&tier(6000, 1_000_000, 100), 500);
    let mut world = World::new(&call);
    for turn in 0..3000 {
        assert!(world.call(turn % REPLICAS, call, 100.0));
        world.pass(50);
    }
    assert_eq!(world.waits, REPLICAS as u64);
}

#[test]
fn a_share_of_less_than_one_call_still_has_its_rate() {
    let call = Call::within(&tier(2, 1000, 1), 1);
    let mut world = World::new(&call);
    world.switch(Mode::OneOf(3));
    for _ in 0..900 {
        world.call(0, call, 0.0);
        world.pass(1000);
    }
    assert_eq!(world.admitted, 10, "a third of 2 a minute, for 15 minutes");
}

#[test]
fn open_calls_are_stated_again_to_a_valkey_that_lost_them() {
    let call = Call::within(&tier(100, 1000, 2), 7);
    let mut world = World::new(&call);
    (0..2).for_each(|at| world.arrive(at, call));
    world.settle();
    world.switch(Mode::OneOf(3));
    world.valkey = Valkey::default();
    world.switch(Mode::Shared);
    world.settle();
    let [open, _] = world.valkey.holders[0].unwrap();
    assert_eq!([open[REQUESTS], open[VOLUME], open[SLOTS]], [0.0, 7.0, 1.0]);
    assert!(!world.call(2, call, 0.0));
}

#[test]
fn what_a_recall_brings_back_is_kept_for_the_call_that_needs_it() {
    let [small, large] = [1, 950].map(|tokens| Call::within(&tier(1_000_000, 1000, 100), tokens));
    let mut world = World::new(&small);
    assert!(world.call(1, small, 0.0));
    world.arrive(0, large);
    while world.replicas[0].has_waiters() {
        (0..3).for_each(|_| world.carry(0));
        // Between two of its asks, the other replica obeys the recall and then has a call of its own.
        (0..3).for_each(|_| world.carry(1));
        world.arrive(1, small);
        (0..3).for_each(|_| world.carry(1));
        world.end(world.open.len() - 1, 0.0);
        world.pass(10);
    }
    assert_eq!((world.refusals.len(), world.open.len()), (0, 1));

    world.end(0, 0.0);
    assert!(world.call(1, small, 0.0));
    let waits = world.waits;
    assert!(world.call(1, small, 0.0));
    assert_eq!(world.waits, waits, "batches are back once nobody is short");
}

fn budget(amount: u64) -> Call {
    Call::against(Amount::from_trillionths(amount.into()))
}

#[test]
fn an_owners_keys_with_different_amounts_do_not_make_each_other_wait() {
    let (small, large) = (budget(10_000), budget(1_000_000_000));
    let mut world = World::new(&large);
    for (turn, call) in [large, small].into_iter().cycle().take(600).enumerate() {
        assert!(world.call(turn % REPLICAS, call, 10.0));
    }
    assert_eq!(world.waits, REPLICAS as u64);

    while world.call(0, small, 10.0) {}
    assert_eq!(world.admitted, 1000);
    (0..REPLICAS).for_each(|at| assert!(world.call(at, large, 10.0)));
    world.pass(SHORT_MS);
    assert!(world.call(0, large, 10.0));
    let waits = world.waits;
    for _ in 0..100 {
        assert!(!world.call(0, small, 10.0) && world.call(0, large, 10.0));
    }
    assert_eq!(world.waits, waits);
}

#[test]
fn a_spent_amount_does_not_hold_up_a_call_with_a_larger_one() {
    let (small, large) = (budget(10), budget(1000));
    let mut world = World::new(&large);
    assert!(world.call(1, large, 10.0));
    world.arrive(0, large);
    world.arrive(0, small);
    (0..6).for_each(|_| world.carry(0));
    assert_eq!((world.admitted, world.refusals.len()), (2, 1));
}
