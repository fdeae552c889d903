//! Which fault strikes what, and when. It follows from the seed alone.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use serde::{Deserialize, Serialize};

/// A withdrawal needs every replica at once, so faults come in rounds, with a recovery after each.
pub const ROUND: usize = 20;
/// In milliseconds. Longer than a worker's lease, and than that of two of the gateways.
const LONG: Range<u64> = 7_000..9_000;
const SHORT: Range<u64> = 20..1_200;
const GAP: Range<u64> = 0..700;
/// Each round opens with a long fault, on so many neighbours in a group. Two links cut a gateway off from both APIs.
const OPENINGS: [(Group, Fault, usize); 7] = [
    (Group::Worker, Fault::Freeze, 1),
    (Group::ReplicaLink, Fault::BlackHole, 2),
    (Group::Api, Fault::Freeze, 1),
    (Group::Gateway, Fault::Freeze, 1),
    (Group::DatabaseLink, Fault::BlackHole, 1),
    (Group::ReplicaLink, Fault::Cut, 2),
    (Group::DatabaseLink, Fault::LoseAnswers, 1),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// Ends a process at once, and starts it again.
    Kill,
    /// Lets it shut down in good order, and starts it again.
    Restart,
    Freeze,
    /// Resets a link's connections, and refuses new ones.
    Cut,
    /// Holds all bytes back, and delivers them late.
    BlackHole,
    /// Delivers requests, holds their answers back, and then resets.
    LoseAnswers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    Api,
    Worker,
    Gateway,
    Postgres,
    Temporal,
    ClientLink,
    DatabaseLink,
    TemporalLink,
    ReplicaLink,
    /// From callers to a gateway, and from gateways to the provider.
    CallLink,
}

impl Group {
    const ALL: [Self; 10] = [
        Self::Api,
        Self::Worker,
        Self::Gateway,
        Self::Postgres,
        Self::Temporal,
        Self::ClientLink,
        Self::DatabaseLink,
        Self::TemporalLink,
        Self::ReplicaLink,
        Self::CallLink,
    ];

    fn faults(self) -> &'static [Fault] {
        match self {
            Self::Api | Self::Worker | Self::Gateway => {
                &[Fault::Kill, Fault::Kill, Fault::Freeze, Fault::Freeze, Fault::Restart]
            }
            Self::Postgres | Self::Temporal => &[Fault::Kill, Fault::Kill, Fault::Restart],
            _ => &[Fault::Cut, Fault::BlackHole, Fault::LoseAnswers],
        }
    }

    /// How long a target is left alone after a fault.
    fn rest(self) -> Duration {
        Duration::from_millis(match self {
            Self::Temporal => 20_000,
            Self::Postgres => 4_000,
            Self::Api | Self::Worker | Self::Gateway => 700,
            _ => 100,
        })
    }

    /// In how many of 100 rounds it is struck. Were all struck in each, little would happen between faults.
    fn share(self) -> u8 {
        match self {
            Self::ClientLink => 100,
            Self::Temporal => 25,
            Self::CallLink => 40,
            Self::Api | Self::Worker | Self::Postgres | Self::DatabaseLink => 80,
            _ => 60,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Strike {
    /// From the start of its round.
    pub after: Duration,
    /// Its place among the targets.
    pub target: usize,
    pub fault: Fault,
    pub length: Duration,
}

pub fn rounds(seed: u64, faults: usize, targets: &[Group]) -> Vec<Vec<Strike>> {
    let mut rng = Rng::with_seed(seed);
    let plan = |number: usize| round(&mut rng, number, ROUND.min(faults - number * ROUND), targets);
    (0..faults.div_ceil(ROUND)).map(plan).collect()
}

fn round(rng: &mut Rng, number: usize, size: usize, targets: &[Group]) -> Vec<Strike> {
    let millis = |rng: &mut Rng, range| Duration::from_millis(rng.u64(range));
    let (opened, fault, at_once) = OPENINGS[number % OPENINGS.len()];
    let mut groups = Group::ALL.to_vec();
    // The first round has them all, so that a short run does.
    groups.retain(|group| number == 0 || rng.u8(..100) < group.share());
    // A withdrawal that wrongly passes over an absent gateway shows only if nothing else holds it up.
    if matches!(opened, Group::Gateway | Group::ReplicaLink) {
        groups.retain(|group| {
            !matches!(group, Group::Api | Group::Worker | Group::Postgres | Group::DatabaseLink)
        });
    }
    rng.shuffle(&mut groups);

    let members = |group| (0..targets.len()).filter(move |&index| targets[index] == group);
    let rested_at = |strike: &Strike| strike.after + strike.length + targets[strike.target].rest();
    // The members of a group take turns at its long faults.
    let earlier = (0..number).filter(|earlier| OPENINGS[earlier % OPENINGS.len()].0 == opened).count();
    let first = members(opened).cycle().skip(earlier * at_once).take(at_once.min(size));
    let length = millis(rng, LONG);
    let mut strikes: Vec<_> =
        first.map(|target| Strike { after: Duration::ZERO, target, fault, length }).collect();

    let mut after = millis(rng, GAP);
    for &group in groups.iter().cycle() {
        if strikes.len() == size {
            break;
        }
        let is_free =
            |&target: &usize| strikes.iter().all(|it| it.target != target || rested_at(it) <= after);
        let Some(target) = rng.choice(members(group).filter(is_free).collect::<Vec<_>>()) else {
            after += Duration::from_millis(10);
            continue;
        };
        let fault = group.faults()[rng.usize(..group.faults().len())];
        strikes.push(Strike { after, target, fault, length: millis(rng, SHORT) });
        after += millis(rng, GAP);
    }
    strikes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_follows_from_its_seed_and_strikes_no_target_twice_at_once() {
        let targets = [Group::ALL, Group::ALL].concat();
        for (seed, faults) in [(1, 1), (2, 20), (3, 45), (4, 1000)] {
            let plan = rounds(seed, faults, &targets);
            assert_eq!(plan, rounds(seed, faults, &targets));
            assert_ne!(plan, rounds(seed + 1, faults, &targets));
            assert_eq!(plan.concat().len(), faults);
            assert!(plan[0][0].fault == Fault::Freeze && plan[0][0].length > Duration::from_secs(6));
            for round in &plan {
                for (index, strike) in round.iter().enumerate() {
                    let mut later = round[index + 1..].iter().filter(|later| later.target == strike.target);
                    assert!(later.all(|later| later.after > strike.after + strike.length), "{round:?}");
                }
            }
        }
    }

    #[test]
    fn each_gateway_in_turn_is_cut_off_from_both_apis() {
        let targets = [&[Group::ReplicaLink; 6][..], &[Group::ClientLink]].concat();
        let is_long = |strike: &Strike| strike.length > Duration::from_secs(6);
        let long = rounds(1, 9 * ROUND, &targets).concat().into_iter().filter(is_long);
        assert_eq!(long.map(|strike| strike.target).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5]);
    }

    #[test]
    fn the_first_round_strikes_every_group() {
        for seed in 0..50 {
            let round = rounds(seed, ROUND, &[Group::ALL, Group::ALL].concat()).remove(0);
            for group in 0..Group::ALL.len() {
                assert!(round.iter().any(|strike| strike.target % Group::ALL.len() == group), "{seed}");
            }
        }
    }
}
