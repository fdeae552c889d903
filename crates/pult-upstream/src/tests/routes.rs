//! Choosing targets, on a clock and with randomness that the tests supply.

use std::time::{Duration, Instant};

use fastrand::Rng;
use proptest::prelude::*;
use pult_api::snapshot::{RouteEntry, RouteTarget, Timeouts};

use super::*;
use crate::{Attempts, Cooling};

const DOWN: Failure = Failure::ConnectTimedOut;
const CRASH: Failure = Failure::Status(500);

/// The models `a`, `b` and `c`, and the route `r` over these (model, weight, priority).
fn catalog(targets: &[(&str, u32, u32)], edit: impl FnOnce(&mut RouteEntry)) -> Catalog {
    let mut catalog = Catalog::default();
    for id in ["a", "b", "c"] {
        add(&mut catalog, id, ProviderEntry { adapter: Adapter::Echo, ..ProviderEntry::default() });
    }
    let targets =
        targets.iter().map(|&(id, weight, priority)| RouteTarget { model_id: id.into(), weight, priority });
    let mut route =
        RouteEntry { gateway_name: "r".into(), targets: targets.collect(), ..RouteEntry::default() };
    edit(&mut route);
    catalog.routes.insert("r".into(), Arc::new(route));
    catalog
}

struct World {
    offers: Offers,
    now: Instant,
    rng: Rng,
}

impl World {
    fn new(catalog: Catalog) -> Self {
        let offers = prepare(&Offers::default(), catalog, &Settings::default());
        Self { offers, now: Instant::now(), rng: Rng::with_seed(1) }
    }

    fn of_one() -> Self {
        Self::new(catalog(&[("a", 1, 0)], |_| {}))
    }

    fn pass(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    fn attempts(&mut self, caller: u64) -> Result<Attempts, Cooling> {
        self.offers.named("r").unwrap().attempts_at(caller, self.now, self.rng.fork())
    }

    fn first(&mut self, caller: u64) -> Attempt {
        self.attempts(caller).unwrap().next().unwrap()
    }

    fn wait(&mut self, caller: u64) -> Option<u64> {
        self.attempts(caller).err().map(Cooling::seconds)
    }

    /// Fails every try of one call, and gives the models that it tried.
    fn fail(&mut self, caller: u64, failure: Failure) -> String {
        let (mut attempts, mut tried) = (self.attempts(caller).unwrap(), String::new());
        while let Some(attempt) = attempts.next_at(|| self.now) {
            assert_eq!(attempt.pause.is_zero(), !tried.contains(&*attempt.model_id));
            attempt.failed_at(failure, self.now);
            tried += &attempt.model_id;
        }
        tried
    }
}

#[test]
fn calls_are_shared_by_weight_within_the_first_priority() {
    let mut world = World::new(catalog(&[("c", 100, 1), ("a", 3, 0), ("b", 1, 0)], |_| {}));
    let drawn: String = (0..4000).map(|_| world.first(1).model_id.to_string()).collect();
    assert!((2900..3100).contains(&drawn.matches('a').count()) && !drawn.contains('c'));
}

#[test]
fn retries_bound_the_tries_and_go_back_only_after_a_passing_failure() {
    for (retries, failure, expected) in [
        (None, CRASH, "ab"),
        (Some(0), CRASH, "a"),
        (Some(4), CRASH, "ababa"),
        (Some(u32::MAX), DOWN, "abababababab"),
        (Some(4), Failure::RateLimited(None), "ab"),
        (Some(4), Failure::RefusedCredential, "ab"),
    ] {
        let targets = [("b", 1, 7), ("a", 1, 2), ("c", 0, 0), ("absent", 1, 0)];
        let mut world = World::new(catalog(&targets, |route| route.retries = retries));
        assert_eq!(world.fail(1, failure), expected);
    }
}

#[test]
fn a_target_that_stays_down_gets_one_try_a_spell_and_spells_grow() {
    let mut world = World::new(catalog(&[("a", 1, 0)], |route| route.retries = Some(2)));
    assert_eq!(world.fail(1, DOWN), "aaa");
    for spell in [5, 10, 20, 40, 60, 60] {
        assert_eq!(world.wait(2), Some(spell));
        assert_eq!(world.offers.named("a").unwrap().attempts(2).unwrap().count(), 1);
        world.pass(spell);
        assert_eq!(world.fail(2, DOWN), "a");
    }
    world.pass(60);
    world.first(1).succeeded();
    world.fail(1, DOWN);
    assert_eq!(world.wait(1), Some(5));
}

#[test]
fn there_is_one_trial_at_a_time_and_a_hang_up_or_a_slow_one_makes_way() {
    let mut world = World::of_one();
    world.fail(1, DOWN);
    world.pass(5);
    let hung_up = world.first(1);
    assert_eq!(world.wait(2), Some(1));
    drop(hung_up);
    let slow = world.first(2);
    world.pass(30);
    let trial = world.first(3);
    drop(slow);
    assert_eq!(world.wait(1), Some(1));
    trial.succeeded();
    let _side_by_side = [world.first(1), world.first(2)];
}

#[test]
fn a_second_caller_confirms_a_failure_unless_a_success_came_between() {
    let mut world = World::of_one();
    world.fail(1, CRASH);
    assert_eq!((world.wait(1), world.wait(2)), (Some(5), None));
    world.first(2).succeeded();
    world.fail(2, CRASH);
    assert_eq!((world.wait(1), world.wait(2)), (None, Some(5)));
    world.fail(1, CRASH);
    assert_eq!(world.wait(3), Some(5));
}

#[test]
fn a_rate_limit_is_waited_out_within_bounds() {
    for (asked, expected) in [(Some(17), 17), (Some(u64::MAX), 300), (Some(0), 5), (None, 5)] {
        let mut world = World::of_one();
        world.fail(1, Failure::RateLimited(asked));
        assert_eq!(world.wait(1), Some(expected));
    }
    let mut world = World::of_one();
    let under_way = world.first(1);
    world.fail(1, Failure::RateLimited(Some(200)));
    under_way.succeeded();
    assert_eq!(world.wait(1), Some(200));
}

#[test]
fn a_skipped_target_costs_no_try() {
    let mut world = World::new(catalog(&[("a", 1, 0), ("b", 1, 1)], |route| route.retries = Some(0)));
    let mut attempts = world.attempts(1).unwrap();
    let first = attempts.next().unwrap();
    assert!(!attempts.has_more());
    attempts.pass_over(first);
    assert_eq!(attempts.map(|attempt| attempt.model_id.to_string()).collect::<String>(), "b");
}

#[test]
fn a_route_without_a_usable_model_is_not_offered() {
    let mut catalog = catalog(&[("a", 0, 0), ("b", 1, 0), ("absent", 1, 0)], |_| {});
    catalog.providers.remove("b");
    let mut names: Vec<_> = World::new(catalog).offers.iter().map(|(name, _)| name.to_owned()).collect();
    names.sort();
    assert_eq!(names, ["a", "c"]);
}

#[test]
fn a_cool_down_outlives_all_changes_but_those_to_its_target() {
    type Change = fn(&mut Catalog);
    let changes: [(Change, bool); 5] = [
        (|catalog| _ = catalog.models.remove("b"), true),
        (|changed| *changed = catalog(&[("a", 9, 1)], |_| {}), true),
        (|changed| *changed = catalog(&[("a", 1, 0)], |route| route.cooldown_seconds = Some(1.0)), false),
        (|catalog| Arc::make_mut(catalog.models.get_mut("a").unwrap()).upstream_model.push('2'), false),
        (|catalog| Arc::get_mut(catalog.providers.get_mut("a").unwrap()).unwrap().secret = None, false),
    ];
    for (number, (change, kept)) in changes.into_iter().enumerate() {
        let (mut world, mut changed) = (World::of_one(), catalog(&[("a", 1, 0)], |_| {}));
        world.fail(1, DOWN);
        change(&mut changed);
        world.offers = prepare(&world.offers, changed, &Settings::default());
        assert_eq!(world.wait(1).is_some(), kept, "{number}");
    }
}

#[test]
fn timeouts_come_from_the_route_then_the_provider_then_the_settings() {
    let mut catalog = catalog(&[("a", 1, 0)], |route| route.timeouts.idle_seconds = Some(3.0));
    let timeouts = Timeouts { connect_seconds: Some(1.0), first_byte_seconds: None, idle_seconds: Some(2.0) };
    add(&mut catalog, "a", ProviderEntry { adapter: Adapter::Echo, timeouts, ..ProviderEntry::default() });
    let world = World::new(catalog);
    for (name, expected) in [("r", [1, 600, 3]), ("a", [1, 600, 2]), ("b", [5, 600, 600])] {
        let Patience { connect, first_byte, idle } = attempt(&world.offers, name).timeouts;
        assert_eq!([connect, first_byte, idle], expected.map(Duration::from_secs), "{name}");
    }
}

fn doubtful() -> impl Strategy<Value = Failure> {
    let limited = Failure::RateLimited(Some(100));
    prop::sample::select(vec![
        CRASH,
        limited,
        Failure::TimedOut,
        Failure::NoSuchModel,
        Failure::Forbidden,
        Failure::Closed,
    ])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn one_caller_alone_keeps_nobody_else_away(after_outage: bool, steps in prop::collection::vec((doubtful(), 0..70u64), 1..30)) {
        let mut world = World::of_one();
        if after_outage {
            world.fail(3, DOWN);
            world.pass(5);
        }
        for (failure, seconds) in steps {
            if world.wait(1).is_none() {
                world.fail(1, failure);
            }
            prop_assert_eq!(world.wait(2), None);
            world.pass(seconds);
        }
    }

    #[test]
    fn a_wait_is_true_and_bounded_and_the_route_recovers(
        steps in prop::collection::vec((0..3u64, prop_oneof![doubtful(), Just(DOWN)], 0..8u64), 1..60),
    ) {
        let mut world = World::new(catalog(&[("a", 2, 0), ("b", 1, 0), ("c", 1, 1)], |_| {}));
        for (caller, failure, seconds) in steps {
            if let Some(wait) = world.wait(caller) {
                prop_assert!(wait <= 100);
                world.pass(wait - 1);
                prop_assert_eq!(world.wait(caller), Some(1));
                world.pass(1);
            }
            let tried = world.fail(caller, failure);
            prop_assert!(["a", "b", "c", "ab", "ba", "ac", "bc", "abc", "bac"].contains(&tried.as_str()), "{tried}");
            prop_assert!(world.wait(caller).is_some());
            world.pass(seconds);
        }
        world.pass(100);
        prop_assert_eq!(world.fail(0, DOWN).len(), 3);
    }
}
