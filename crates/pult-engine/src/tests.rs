use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::prelude::*;
use pult_api::operation::{Failure, OperationState, StepState};
use pult_store::testing::TestDatabase;
use pult_store::{Address, Store};
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::journal::Task;
use crate::*;

#[derive(Clone, Copy)]
enum Fault {
    Retry,
    Fail,
    Hang,
    Panic,
    Elsewhere,
    /// Stores its own success, and then returns an error.
    Finish,
}

/// Logs what the steps did, and holds the faults that each has yet to meet.
#[derive(Default)]
struct World {
    log: Mutex<Vec<&'static str>>,
    faults: Mutex<HashMap<&'static str, Vec<Fault>>>,
    hung: Mutex<Option<Attempt<World>>>,
}

async fn act(attempt: Attempt<World>, name: &'static str) -> StepResult {
    let world = Arc::clone(&attempt.app);
    world.log.lock().push(name);
    let fault = world.faults.lock().get_mut(name).and_then(Vec::pop);
    match fault {
        None => Ok(()),
        Some(Fault::Retry) => Err(StepError::retry("flaky", name)),
        Some(Fault::Fail) => Err(StepError::fail("broken", name)),
        Some(Fault::Elsewhere) => Err(StepError::Elsewhere),
        Some(Fault::Finish) => {
            let mut tx = attempt.write().await?;
            tx.put_setting(name, b"").await?;
            attempt.finish(tx).await?;
            Err(StepError::fail("too_late", name))
        }
        Some(Fault::Panic) => panic!("on purpose"),
        Some(Fault::Hang) => {
            let reporter = attempt.hold.clone();
            *world.hung.lock() = Some(attempt);
            reporter.report("hanging".into()).await?;
            std::future::pending().await
        }
    }
}

fn program() -> Program<World> {
    let steps = vec![
        Step::new("a", |attempt| act(attempt, "a")).undone_by(|attempt| act(attempt, "-a")),
        Step::new("b", |attempt| act(attempt, "b"))
            .undone_by(|attempt| act(attempt, "-b"))
            .point_of_no_return(),
        Step::new("c", |attempt| act(attempt, "c")).undone_by(|attempt| act(attempt, "-c")),
    ];
    Program { name: "test", version: 1, steps }
}

fn journal(is_withdrawal: bool) -> Journal {
    let resource = Address::new("things", "", "one");
    let request = Request {
        type_name: "thing.do".into(),
        resource,
        requester: "t".into(),
        input: Value::Null,
        home: None,
        is_withdrawal,
    };
    Journal::new(&program(), request)
}

/// With `PULT_TEST_TEMPORAL=HOST:PORT`, the suite runs on Temporal.
fn temporal() -> Option<TemporalSettings> {
    let address = std::env::var("PULT_TEST_TEMPORAL").ok()?;
    Some(TemporalSettings::new(format!("http://{address}"), "control-plane".into()))
}

struct Rig {
    _place: TestDatabase,
    store: Store,
    world: Arc<World>,
}

impl Rig {
    async fn new(faults: &[(&'static str, &[Fault])]) -> Self {
        let place = TestDatabase::new().await;
        let store = place.open().await;
        let faults = Mutex::new(faults.iter().map(|&(name, faults)| (name, faults.to_vec())).collect());
        let rig = Self { _place: place, store, world: Arc::new(World { faults, ..World::default() }) };
        rig.add_worker();
        rig
    }

    fn add_worker(&self) {
        self.add_worker_in(&self.world, temporal());
    }

    fn add_worker_in(&self, world: &Arc<World>, temporal: Option<TemporalSettings>) {
        tokio::spawn(
            Worker::new(self.store.clone(), Arc::clone(world), vec![program()])
                .run(temporal, CancellationToken::new()),
        );
    }

    async fn start(&self, journal: Journal) -> String {
        let mut tx = self.store.write().await.unwrap();
        enqueue(&mut tx, &journal).await.unwrap();
        tx.commit().await.unwrap();
        journal.id
    }

    async fn until(&self, id: &str, condition: impl Fn(&Journal) -> bool) -> Journal {
        wait_for(&self.store, id, Instant::now() + Duration::from_secs(60), condition).await.unwrap().unwrap()
    }

    async fn hanging(&self, id: &str) -> Attempt<World> {
        self.until(id, |journal| journal.steps.iter().any(|step| step.detail.is_some())).await;
        self.world.hung.lock().take().unwrap()
    }

    async fn end(&self, id: &str) -> Journal {
        self.until(id, |_| false).await
    }

    fn log(&self) -> String {
        self.world.log.lock().join(" ")
    }
}

#[tokio::test]
async fn passing_faults_and_panics_are_retried() {
    let rig = Rig::new(&[("b", &[Fault::Retry, Fault::Panic])]).await;
    let ended = rig.end(&rig.start(journal(false)).await).await;
    assert_eq!((ended.state, ended.steps[1].attempts, ended.error), (OperationState::Succeeded, 3, None));
    assert_eq!(rig.log(), "a b b b c");
}

#[tokio::test]
async fn the_failed_step_is_undone_first_and_a_failed_undo_shows() {
    let rig = Rig::new(&[("b", &[Fault::Fail]), ("-b", &[Fault::Fail, Fault::Retry])]).await;
    let ended = rig.end(&rig.start(journal(false)).await).await;
    assert_eq!(rig.log(), "a b -b -b -a");
    assert_eq!((ended.state, ended.phase()), (OperationState::Failed, "b"));
    let states: Vec<_> = ended.steps.iter().map(|step| step.state).collect();
    assert_eq!(states, [StepState::Undone, StepState::UndoFailed, StepState::Pending]);
    assert_eq!(ended.error.unwrap().message, "b; and these steps could not be undone: b");
}

#[tokio::test]
async fn retries_run_out_except_past_the_point_of_no_return() {
    let rig = Rig::new(&[("a", &[Fault::Retry; 7]), ("c", &[Fault::Retry; 7])]).await;
    let (first, second) = (rig.start(journal(false)).await, rig.start(journal(false)).await);
    assert_eq!(rig.end(&first).await.state, OperationState::Failed);
    assert_eq!(rig.end(&second).await.state, OperationState::Succeeded);
    assert_eq!(rig.log(), "a a a a a a a -a a b c c c c c c c c");
}

#[tokio::test]
async fn a_withdrawal_overtakes_and_fences_earlier_operations() {
    let rig = Rig::new(&[("b", &[Fault::Hang])]).await;
    let running = rig.start(journal(false)).await;
    let overtaken = rig.hanging(&running).await;
    assert!(overtaken.write().await.is_ok());
    let queued = rig.start(journal(false)).await;
    let withdrawal = rig.start(journal(true)).await;
    assert!(overtaken.write().await.is_err());
    assert_eq!(rig.end(&withdrawal).await.state, OperationState::Succeeded);
    assert_eq!(rig.end(&running).await.state, OperationState::Cancelled);
    let queued = rig.end(&queued).await;
    assert_eq!((queued.state, queued.steps[0].attempts), (OperationState::Cancelled, 0));
}

#[tokio::test]
async fn an_operation_resumes_where_its_lease_was_lost_and_the_old_holder_cannot_write() {
    let rig = Rig::new(&[("b", &[Fault::Hang])]).await;
    let id = rig.start(journal(false)).await;
    let stale = rig.hanging(&id).await;
    rig.add_worker();
    let mut tx = rig.store.write().await.unwrap();
    tx.lease_operation(&id, "dead", pult_api::time::Time::now()).await.unwrap();
    tx.commit().await.unwrap();
    assert!(stale.write().await.is_err());
    assert_eq!(rig.end(&id).await.state, OperationState::Succeeded);
    assert_eq!(rig.log(), "a b b c");
}

#[tokio::test]
async fn a_step_or_an_undo_may_commit_its_success_with_its_work() {
    let rig = Rig::new(&[("a", &[Fault::Finish]), ("c", &[Fault::Finish])]).await;
    let ended = rig.end(&rig.start(journal(false)).await).await;
    assert_eq!((ended.state, rig.log()), (OperationState::Succeeded, "a b c".into()));
    assert!(ended.steps.iter().all(|step| step.attempts == 1));
    assert!(rig.store.read().await.unwrap().setting("c").await.unwrap().is_some());

    let rig = Rig::new(&[("b", &[Fault::Fail]), ("-b", &[Fault::Finish])]).await;
    let ended = rig.end(&rig.start(journal(false)).await).await;
    assert_eq!((ended.error.unwrap().message, rig.log()), ("b".into(), "a b -b -a".into()));
}

#[tokio::test]
async fn a_step_that_is_cancelled_cannot_finish() {
    let rig = Rig::new(&[("a", &[Fault::Hang])]).await;
    let id = rig.start(journal(false)).await;
    let attempt = rig.hanging(&id).await;
    let mut tx = attempt.write().await.unwrap();
    enqueue(&mut tx, &journal(true)).await.unwrap();
    assert!(attempt.finish(tx).await.is_err());
    assert!(rig.until(&id, |_| true).await.is_running("a"));
}

#[tokio::test]
async fn a_newer_version_is_left_alone() {
    let rig = Rig::new(&[]).await;
    let mut newer = journal(true);
    newer.version = 2;
    let newer = rig.start(newer).await;
    rig.end(&rig.start(journal(true)).await).await;
    assert_eq!(rig.until(&newer, |_| true).await.state, OperationState::Queued);
}

#[tokio::test]
async fn a_declined_step_is_no_try_and_waits_for_a_worker_that_can_do_it() {
    let rig = Rig::new(&[("b", &[Fault::Elsewhere; 1000])]).await;
    let id = rig.start(journal(false)).await;
    let waiting = rig.until(&id, |journal| journal.is_running("b")).await;
    let started = Instant::now();
    let later = rig.until(&id, |_| rig.log().starts_with("a b b b")).await;
    assert!(started.elapsed() >= Duration::from_millis(100), "the only worker spins");
    assert_eq!(later.updated_at, waiting.updated_at);

    let able = Arc::new(World::default());
    rig.add_worker_in(&able, temporal());
    let ended = rig.end(&id).await;
    assert_eq!((ended.state, ended.steps[1].attempts), (OperationState::Succeeded, 1));
    assert_eq!(able.log.lock()[0], "b");
}

#[tokio::test]
async fn engines_that_share_a_store_run_each_step_once() {
    let rig = Rig::new(&[]).await;
    rig.add_worker_in(&rig.world, None);
    let mut ids = Vec::new();
    for _ in 0..8 {
        ids.push(rig.start(journal(false)).await);
    }
    for id in &ids {
        assert_eq!(rig.end(id).await.state, OperationState::Succeeded);
    }
    assert_eq!(rig.log(), ["a b c"; 8].join(" "));
}

#[tokio::test]
async fn an_operation_that_a_restore_has_opened_again_runs_again() {
    let rig = Rig::new(&[]).await;
    let backed_up = journal(false);
    rig.end(&rig.start(backed_up.clone()).await).await;
    let mut tx = rig.store.write().await.unwrap();
    save(&mut tx, &backed_up).await.unwrap();
    tx.release_all_leases().await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(rig.end(&backed_up.id).await.state, OperationState::Succeeded);
    assert_eq!(rig.log(), "a b c a b c");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    /// A workflow that has fallen behind still passes every task, in order.
    #[test]
    fn the_tasks_passed_can_be_read_from_a_journal(is_withdrawal: bool, events in prop::collection::vec(0..4u8, 0..8)) {
        let mut journal = journal(is_withdrawal);
        let mut passed = vec![Task::Run(0)];
        journal.begin();
        for event in events {
            match event {
                0 | 1 => journal.succeed(),
                2 => journal.fail(Failure::new("x", "")),
                _ => { journal.cancel(""); }
            }
            passed.extend(journal.task());
            passed.dedup();
            let read: Vec<_> = std::iter::successors(Some(Task::Run(0)), |&task| journal.task_after(task)).take(9).collect();
            prop_assert_eq!(&read, &passed);
        }
    }

    /// Whatever happens, an operation ends with everything done, or with everything that began undone.
    #[test]
    fn every_history_ends_whole(is_withdrawal: bool, events in prop::collection::vec(0..6u8, 0..16)) {
        let mut journal = journal(is_withdrawal);
        let (mut began, mut undone, mut failed_for_good) = (Vec::new(), Vec::new(), false);
        journal.begin();
        for event in events.into_iter().chain([0; 6]) {
            let Some(task) = journal.task() else { break };
            let (irrevocable, before) = (journal.is_irrevocable(), journal.updated_at);
            match task {
                Task::Run(index) => began.push(index),
                Task::Undo(index) => undone.push(index),
            }
            match event {
                0 | 1 => journal.succeed(),
                2 => journal.retry(Failure::new("x", "")),
                3 => { failed_for_good |= irrevocable; journal.fail(Failure::new("x", "")) }
                4 => journal.begin(),
                _ => prop_assert_eq!(journal.cancel(""), matches!(task, Task::Run(_)) && !irrevocable),
            }
            prop_assert!(event == 5 || journal.updated_at > before);
            prop_assert!(!irrevocable || journal.state != OperationState::Compensating);
            journal = serde_json::from_str(&serde_json::to_string(&journal).unwrap()).unwrap();
        }
        began.dedup();
        undone.dedup();
        prop_assert!(journal.state.has_ended());
        if journal.state == OperationState::Succeeded {
            prop_assert_eq!((began, undone), (vec![0, 1, 2], vec![]));
        } else if failed_for_good {
            prop_assert!(undone.is_empty());
        } else {
            began.reverse();
            prop_assert_eq!(began, undone);
        }
    }
}
