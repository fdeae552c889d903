//! What limits promise, whether one replica counts them or several share them.
//!
//! With `PULT_TEST_VALKEY=redis://127.0.0.1:PORT`, the calls take turns among three replicas.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use pult_api::activity::{Outcome, RequestId};
use pult_api::budget::{Budget, Payer, Period, Scope, Spent};
use pult_api::secret::{Sha256, random_bytes};
use pult_api::snapshot::{Entry, KeyEntry, ReplicaRole, SpendEntry, Table, TierEntry};
use pult_api::time::Time;
use pult_api::usage::Counts;
use tokio::task::JoinSet;

use crate::testing::{Rig, Script, key};
use crate::{Admitted, Ending, Limit, Permit, Refusal, Sharing, Subject, Ticket, Valkey};

const PLENTY: u64 = 1_000_000_000;

const fn tier(requests_per_minute: u64, tokens_per_minute: u64) -> TierEntry {
    TierEntry { requests_per_minute, tokens_per_minute, max_concurrent_requests: None, budget: None }
}

fn budgeted(amount: &str, scope: Scope) -> TierEntry {
    let budget = Budget { amount: amount.parse().unwrap(), period: Period::Total, scope };
    TierEntry { budget: Some(budget), ..tier(PLENTY, PLENTY) }
}

/// Ada has the keys `a` and `b`, and Carl has `c`. Each key's secret is its id.
struct Fleet {
    rigs: Vec<Rig>,
    turn: AtomicUsize,
}

impl Fleet {
    async fn start(tier: TierEntry) -> Arc<Self> {
        let valkey = std::env::var("PULT_TEST_VALKEY").ok().map(|url| Valkey::new(&url, None).unwrap());
        let sharing = valkey.map(|valkey| Sharing { valkey, is_embedded: false });
        let epoch = u64::from_le_bytes(random_bytes());
        let mut rigs = Vec::new();
        for _ in 0..if sharing.is_some() { 3 } else { 1 } {
            let script = |script: &mut Script| {
                script.epoch = epoch;
                script.set(Table::Tier, "tier", Some(Entry::Tier(tier)), None);
                for (id, owner) in [("a", "ada"), ("b", "ada"), ("c", "carl")] {
                    let entry = KeyEntry { owner: Payer::owner("default", owner), ..key(id, &["m"]) };
                    script.set(Table::Key, id, Some(Entry::Key(entry)), None);
                }
            };
            rigs.push(Rig::sharing(ReplicaRole::Gateway, sharing.clone(), script).await);
        }
        Arc::new(Self { rigs, turn: AtomicUsize::new(0) })
    }

    async fn set(&self, table: Table, id: &str, entry: Entry) {
        for rig in &self.rigs {
            rig.control.change(|script| script.set(table, id, Some(entry.clone()), None)).await;
        }
    }

    async fn open_at(&self, place: usize, secret: &str, tokens: u64) -> Result<Permit, Refusal> {
        let admitted = {
            let view = self.rigs[place % self.rigs.len()].replica.view().unwrap();
            let (caller, tier) =
                (view.credential(&Sha256::of(secret)).unwrap(), &view.catalog().tiers["tier"]);
            let ticket = Ticket { id: RequestId::next(), operation: "/rerank" };
            view.admit(caller, tier, tokens, Some(Subject::Model("m".into())), ticket)?
        };
        match admitted {
            Admitted::Now(permit) => Ok(permit),
            Admitted::Later(waiting) => waiting.await,
        }
    }

    async fn open(&self, secret: &str, tokens: u64) -> Result<Permit, Refusal> {
        self.open_at(self.turn.fetch_add(1, Ordering::Relaxed), secret, tokens).await
    }

    async fn refusal(&self, secret: &str, tokens: u64) -> Refusal {
        self.open(secret, tokens).await.err().expect("the call was admitted")
    }

    /// How many of `calls` are served, one after another, at a cost of 1 each.
    async fn served(&self, secret: &str, calls: usize) -> usize {
        let mut served = 0;
        for _ in 0..calls {
            served += self.open(secret, 0).await.map(|permit| end(permit, 0)).into_iter().count();
        }
        served
    }
}

fn end(mut permit: Permit, input_tokens: u64) {
    let counts = Counts { input_tokens, cost: "1".parse().unwrap(), ..Counts::default() };
    permit.settle(counts, Ending::new(Outcome::Served, Some(200)));
}

#[tokio::test]
async fn a_small_limit_is_exact_for_each_key_and_each_installation() {
    let (fleet, other) = (Fleet::start(tier(10, PLENTY)).await, Fleet::start(tier(10, PLENTY)).await);
    assert_eq!(
        [fleet.served("a", 30).await, fleet.served("b", 30).await, other.served("a", 30).await],
        [10; 3]
    );
    let refusal = fleet.refusal("a", 0).await;
    let gauge = refusal.standing.requests;
    assert_eq!((refusal.limit, gauge.limit, gauge.remaining), (Limit::Requests, 10, 0));
    assert!((1..=6).contains(&refusal.retry_after()) && gauge.reset > Duration::from_secs(54), "{refusal:?}");
}

#[tokio::test]
async fn one_replica_gets_all_that_the_others_do_not_use() {
    let fleet = Fleet::start(tier(PLENTY, 600)).await;
    assert_eq!(fleet.served("a", 3).await, 3);
    let mut open = Vec::new();
    while let Ok(permit) = fleet.open_at(0, "a", 10).await {
        open.push(permit);
    }
    assert_eq!(open.len(), 60);
}

#[tokio::test]
async fn a_large_call_gets_in_while_another_replica_is_busy_with_small_ones() {
    let fleet = Fleet::start(tier(PLENTY, 10_000)).await;
    let small_calls = async {
        loop {
            drop(fleet.open_at(1, "a", 1).await.unwrap());
            tokio::task::yield_now().await;
        }
    };
    let large_calls = async {
        for _ in 0..10 {
            drop(fleet.open_at(1, "a", 1).await.unwrap());
            drop(fleet.open_at(0, "a", 9900).await.unwrap());
        }
    };
    tokio::select! {
        () = small_calls => {}
        () = large_calls => {}
    }
}

#[tokio::test]
async fn a_caller_who_waits_as_told_gets_in() {
    let fleet = Fleet::start(tier(PLENTY, 60_000)).await;
    end(fleet.open("a", 60_000).await.unwrap(), 60_000);
    let refusal = fleet.refusal("a", 1000).await;
    assert_eq!((refusal.limit, refusal.retry_after()), (Limit::Tokens, 1));
    tokio::time::sleep(Duration::from_secs(refusal.retry_after())).await;
    assert!(fleet.open("a", 1000).await.is_ok());
}

#[tokio::test]
async fn a_reservation_counts_until_it_is_replaced_by_what_was_used() {
    let fleet = Fleet::start(tier(PLENTY, 100)).await;
    let large = fleet.open("a", u64::MAX).await.unwrap();
    assert_eq!(fleet.refusal("a", 1).await.limit, Limit::Tokens);
    end(large, 0);
    end(fleet.open("a", 100).await.unwrap(), 300);
    for _ in 0..3 {
        let refusal = fleet.refusal("a", 1).await;
        assert!((100..=121).contains(&refusal.retry_after()), "{refusal:?}");
    }
}

#[tokio::test]
async fn a_slot_is_free_as_soon_as_its_call_ends() {
    let fleet = Fleet::start(TierEntry { max_concurrent_requests: Some(2), ..tier(PLENTY, PLENTY) }).await;
    let open = [fleet.open("a", 0).await.unwrap(), fleet.open("a", 0).await.unwrap()];
    for _ in 0..3 {
        let refusal = fleet.refusal("a", 0).await;
        assert_eq!((refusal.limit, refusal.retry_after()), (Limit::Concurrency, 1));
    }
    let [_staying, ending] = open;
    drop(ending);
    assert_eq!(fleet.served("a", 20).await, 20);
}

#[tokio::test]
async fn calls_at_once_get_exactly_the_slots_that_there_are() {
    let fleet = Fleet::start(TierEntry { max_concurrent_requests: Some(100), ..tier(PLENTY, PLENTY) }).await;
    let calls = (0..300).map(|_| Arc::clone(&fleet)).map(|fleet| async move { fleet.open("a", 0).await });
    let verdicts = calls.collect::<JoinSet<_>>().join_all().await;
    assert_eq!(verdicts.iter().flatten().count(), 100);
}

#[tokio::test]
async fn a_flood_gets_the_limit_and_what_comes_back_meanwhile() {
    let fleet = Fleet::start(tier(600, PLENTY)).await;
    let started = Instant::now();
    let floods = (0..8).map(|_| Arc::clone(&fleet)).map(|fleet| async move { fleet.served("a", 200).await });
    let served: usize = floods.collect::<JoinSet<_>>().join_all().await.into_iter().sum();
    let most = 600 + started.elapsed().as_millis() as usize / 100;
    assert!((600..=most).contains(&served), "{served} of at most {most}");
}

#[tokio::test]
async fn a_changed_tier_applies_at_once_and_forgives_nothing() {
    let fleet = Fleet::start(tier(4, PLENTY)).await;
    assert_eq!(fleet.served("a", 9).await, 4);
    fleet.set(Table::Tier, "tier", Entry::Tier(tier(6, PLENTY))).await;
    assert_eq!(fleet.served("a", 9).await, 2);
}

#[tokio::test]
async fn the_largest_and_the_smallest_limits_work() {
    let fleet = Fleet::start(tier(u64::MAX - 1, u64::MAX)).await;
    assert_eq!(fleet.served("a", 10).await, 10);
    end(fleet.open("a", u64::MAX).await.unwrap(), u64::MAX);
    fleet.set(Table::Tier, "tier", Entry::Tier(tier(0, 1))).await;
    assert_eq!(fleet.served("b", 3).await, 0);
}

/// A call's cost is known only at its end, so each other replica may admit one before it hears of that.
fn assert_spent(fleet: &Fleet, served: usize, budget: usize) {
    assert!((budget..budget + fleet.rigs.len()).contains(&served), "{served} calls for a budget of {budget}");
}

#[tokio::test]
async fn a_budget_holds_for_each_key() {
    let fleet = Fleet::start(budgeted("100", Scope::Key)).await;
    assert_spent(&fleet, fleet.served("a", 300).await, 100);
    assert_eq!(fleet.refusal("a", 0).await.to_string(), "the budget is spent, and does not start again");
    assert_eq!(fleet.served("b", 5).await, 5);
}

#[tokio::test]
async fn an_owners_budget_spans_its_keys_and_counts_earlier_spending() {
    let fleet = Fleet::start(budgeted("30", Scope::Owner)).await;
    let spent = Spent { period: Period::Total, since: Time::default(), amount: "10".parse().unwrap() };
    let entry = SpendEntry { payer: Payer::owner("default", "ada"), windows: vec![spent] };
    fleet.set(Table::Spend, "ada", Entry::Spend(entry)).await;
    assert_spent(&fleet, fleet.served("a", 12).await + fleet.served("b", 50).await, 20);
    assert_eq!(fleet.served("c", 5).await, 5);
}
