use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use pult_api::fleet::run::{JobResult, ResultStatus, RunOutcome};
use pult_api::fleet::unit::Outcome;
use pult_api::time::Time;

use super::cursor::Cursor;
use super::logs::{PIECE_BYTES, whole_lines};
use super::progress::{Move, Presence, Rules, Sight, advance};
use crate::fleet::units::{Status, Unit};

const RULES: Rules = Rules {
    timeout: Duration::from_secs(100),
    connect_timeout: Duration::from_secs(60),
    parallelism: usize::MAX,
    max_failures: usize::MAX,
    batch: 2,
    is_cancelled: false,
    is_restored: false,
};

const HERE: Presence = Presence::ConnectedSince(Time::from_millis(0));

fn at(seconds: i64) -> Time {
    Time::from_millis(seconds * 1000)
}

fn unit(status: Status, outcome: Option<Outcome>) -> Unit {
    let started_at = (status == Status::Started).then(|| at(0));
    Unit {
        id: String::new(),
        machine: String::new(),
        status,
        outcome,
        started_at,
        ended_at: None,
        output_bytes: 0,
    }
}

fn one(unit: Option<&Unit>, presence: Presence, rules: &Rules, now: i64) -> (ResultStatus, Vec<Move>) {
    let mut results = [JobResult::default()];
    let moves = advance(&mut results, &[(0, Sight { unit, presence, refusal: None })].into(), rules, at(now));
    (results[0].status, moves)
}

#[test]
fn a_node_that_is_away_is_waited_for_while_its_job_may_still_run() {
    let (away, started, queued) =
        (Presence::AwaySince(at(0)), unit(Status::Started, None), unit(Status::Queued, None));
    assert_eq!(one(None, away, &RULES, 59), (ResultStatus::Waiting, vec![]));
    assert_eq!(one(None, away, &RULES, 60), (ResultStatus::Unreachable, vec![]));
    assert_eq!(one(Some(&queued), away, &RULES, 60), (ResultStatus::Sent, vec![Move::Stop(0)]));
    assert_eq!(one(Some(&started), away, &RULES, 99), (ResultStatus::Running, vec![]));
    assert_eq!(one(Some(&started), away, &RULES, 100), (ResultStatus::Lost, vec![Move::Stop(0)]));
    let cancelled = Rules { is_cancelled: true, ..RULES };
    assert_eq!(one(Some(&started), away, &cancelled, 30), (ResultStatus::Lost, vec![Move::Stop(0)]));
}

#[test]
fn a_connected_node_that_never_answers_is_given_up() {
    let (started, lost) = (unit(Status::Started, None), (ResultStatus::Lost, vec![Move::Stop(0)]));
    assert_eq!(one(Some(&started), HERE, &RULES, 279), (ResultStatus::Running, vec![]));
    assert_eq!(one(Some(&started), HERE, &RULES, 280), lost);
    assert_eq!(one(Some(&started), HERE, &Rules { is_cancelled: true, ..RULES }, 180), lost);
    let just_back = Presence::ConnectedSince(at(999));
    assert_eq!(one(Some(&started), just_back, &RULES, 1000), (ResultStatus::Running, vec![]));
}

#[test]
fn nothing_is_sent_after_a_restore_or_a_cancel() {
    assert_eq!(one(None, HERE, &RULES, 0), (ResultStatus::Sent, vec![Move::Send(0)]));
    let restored = Rules { is_restored: true, ..RULES };
    assert_eq!(one(None, HERE, &restored, 0), (ResultStatus::Lost, vec![]));
    let cancelled = Rules { is_cancelled: true, ..RULES };
    assert_eq!(one(None, HERE, &cancelled, 0), (ResultStatus::Cancelled, vec![]));
}

#[test]
fn an_endless_line_is_cut_between_characters() {
    let text = "€".repeat(PIECE_BYTES);
    assert_eq!(whole_lines(&text.as_bytes()[..PIECE_BYTES]), PIECE_BYTES / 3 * 3);
    assert_eq!((whole_lines(b"one\ntw"), whole_lines(b"tw")), (4, 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_machine_is_sent_its_work_once_within_the_limits(
        parallelism in 1..4_usize,
        max_failures in 0..4_usize,
        events in prop::collection::vec((0..6_usize, 0..4_u8), 0..60),
    ) {
        let rules = Rules { parallelism, max_failures, ..RULES };
        let (mut results, mut units) = (vec![JobResult::default(); 6], BTreeMap::<usize, Unit>::new());
        let mut presences = [HERE; 6];
        // In the end every node is back, and all that is sent succeeds.
        let calm = (0..7).flat_map(|_| (0..6).flat_map(|machine| [(machine, 3), (machine, 0)]));
        for (machine, event) in events.into_iter().chain(calm) {
            match (event, units.get_mut(&machine).filter(|it| it.outcome.is_none())) {
                (0 | 1, Some(open)) => {
                    *open = unit(Status::Ended, Some(Outcome::Run(RunOutcome::Exited { code: event.into() })));
                }
                (2, _) => presences[machine] = Presence::AwaySince(at(0)),
                _ => presences[machine] = HERE,
            }
            let sights = (0..6)
                .filter(|index| !results[*index].status.has_ended())
                .map(|index| (index, Sight { unit: units.get(&index), presence: presences[index], refusal: None }))
                .collect();
            for planned in advance(&mut results, &sights, &rules, at(1)) {
                let Move::Send(index) = planned else { panic!("{planned:?}") };
                prop_assert!(matches!(presences[index], Presence::ConnectedSince(_)));
                prop_assert!(results.iter().filter(|it| it.status == ResultStatus::Failed).count() <= max_failures);
                prop_assert!(units.insert(index, unit(Status::Started, None)).is_none());
            }
            prop_assert!(units.values().filter(|it| it.outcome.is_none()).count() <= parallelism);
        }
        for (index, result) in results.iter().enumerate() {
            prop_assert!(result.status.has_ended());
            prop_assert_eq!(result.status == ResultStatus::Skipped, !units.contains_key(&index));
        }
    }

    #[test]
    fn a_cursor_reads_back_and_fits_a_url(marks in prop::collection::vec((0..10_000_usize, 0..9_000_000_u64), 0..600)) {
        let mut cursor = Cursor::default();
        for (index, offset) in marks {
            if offset % 3 == 0 {
                cursor.finish(index);
            } else if cursor.has_room_for(index) {
                cursor.advance(index, offset);
            }
        }
        prop_assert!(cursor.to_string().len() < 5200);
        prop_assert_eq!(Cursor::parse(&cursor.to_string()), Some(cursor));
    }
}
