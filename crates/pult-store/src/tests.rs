use std::time::Duration;

use pult_api::resource::Phase;
use pult_api::snapshot::{Entry, EntryId, Table, TierEntry};
use pult_api::time::Time;
use serde_json::json;

use super::*;
use crate::migrate::{MIGRATIONS, Migration};
use crate::testing::TestDatabase;

async fn open() -> (TestDatabase, Store) {
    let place = TestDatabase::new().await;
    let store = place.open().await;
    assert!(place.database.file().is_none_or(|file| file.exists()));
    (place, store)
}

fn migration(statements: &'static str, readable_from: i64) -> Migration {
    Migration { sqlite: statements, postgres: statements, readable_from }
}

fn record(collection: &str, namespace: &str, id: &str, labels: &[(&str, &str)]) -> Record {
    Record {
        address: Address::new(collection, namespace, id),
        revision: 1,
        labels: labels.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        parent: None,
        phase: Phase::Ready,
        verified_state: None,
        spec: json!({"text": "nul \u{0} and 'quotes'"}),
        state: json!({}),
        private: json!({"hash": "hidden"}),
        previous: None,
        deletion: crate::Deletion::default(),
        created_at: Time::now(),
        updated_at: Time::now(),
    }
}

fn ids(records: &[Record]) -> Vec<&str> {
    records.iter().map(|record| record.address.id.as_str()).collect()
}

#[tokio::test]
async fn stores_that_open_together_migrate_once() {
    let (place, store) = open().await;
    let mut migrations = MIGRATIONS.to_vec();
    migrations.push(migration("CREATE TABLE added (x INTEGER)", 1));
    let other = place.open().await;
    let (first, second) = tokio::join!(migrate::run(&store, &migrations), migrate::run(&other, &migrations));
    first.unwrap();
    second.unwrap();
    migrate::run(&store, MIGRATIONS).await.unwrap();
    let readable_from = signed(migrations.len() + 1);
    migrations.push(migration("DROP TABLE added", readable_from));
    migrate::run(&store, &migrations).await.unwrap();
    assert!(matches!(Store::open(&place.database).await, Err(Error::TooNew { .. })));
}

#[tokio::test]
async fn a_failed_migration_changes_nothing() {
    let (_place, store) = open().await;
    let mut migrations = MIGRATIONS.to_vec();
    migrations.extend(["DROP TABLE resources", "NONSENSE"].map(|statements| migration(statements, 1)));
    assert!(matches!(migrate::run(&store, &migrations).await, Err(Error::Migration { .. })));
    migrate::run(&store, MIGRATIONS).await.unwrap();
    assert_eq!(store.read().await.unwrap().get(&Address::new("a", "", "b")).await.unwrap(), None);
}

#[tokio::test]
async fn lists_agree_with_the_filter_in_memory() {
    let (_place, store) = open().await;
    let parent = Address::new("tiers", "", "t");
    let mut all = vec![
        record("keys", "a", "1", &[("team", "x"), ("env", "p")]),
        record("keys", "a", "2", &[("team", "x")]),
        Record {
            phase: Phase::Creating,
            parent: Some(parent.clone()),
            ..record("keys", "a", "3", &[("team", "x=y")])
        },
        record("keys", "a-b", "4", &[("team", "x")]),
        record("keys", "a0", "5", &[("env", "p")]),
        record("keys-old", "a", "6", &[("team", "x")]),
    ];
    all.sort_by_key(|record| record.address.path());
    let mut tx = store.write().await.unwrap();
    for record in &all {
        tx.put(record, &Index::default()).await.unwrap();
    }
    for namespace in [None, Some("a".to_owned())] {
        for labels in ["", "team=x", "team=x,env=p", "team=x=y", "team=z"] {
            for (phase, parent) in [(None, None), (Some(Phase::Ready), None), (None, Some(parent.clone()))] {
                let labels = labels.parse().unwrap();
                let filter = Filter {
                    audiences: None,
                    namespace: namespace.clone(),
                    labels,
                    phase,
                    parent,
                    ..Filter::collection("keys")
                };
                let mut paged: Vec<Record> = Vec::new();
                while let Some(next) =
                    tx.list(&filter, paged.last().map(|last| &last.address), 1).await.unwrap().pop()
                {
                    paged.push(next);
                }
                assert_eq!(
                    paged,
                    all.iter().filter(|record| filter.matches(record)).cloned().collect::<Vec<_>>(),
                    "{filter:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn indexes_follow_the_record() {
    let (_place, store) = open().await;
    let (key, tier) = (record("keys", "a", "1", &[]), Address::new("tiers", "", "t"));
    let mut tx = store.write().await.unwrap();
    let index = Index {
        audiences: Vec::new(),
        words: Vec::new(),
        references: vec![tier.clone()],
        claims: vec!["old".into()],
        due_at: Some(Time::from_millis(5)),
    };
    tx.put(&key, &index).await.unwrap();
    assert_eq!(ids(&tx.referrers(&tier, None, 9).await.unwrap()), ["1"]);
    assert_eq!(ids(&tx.due(Time::from_millis(5), 9).await.unwrap()), ["1"]);
    assert!(tx.due(Time::from_millis(4), 9).await.unwrap().is_empty());

    tx.put(&key, &Index { claims: vec!["new".into()], ..Index::default() }).await.unwrap();
    assert!(tx.referrers(&tier, None, 9).await.unwrap().is_empty());
    assert_eq!(tx.claimant("old").await.unwrap(), None);
    assert_eq!(tx.claimant("new").await.unwrap(), Some(key.clone()));

    tx.remove(&key.address).await.unwrap();
    assert_eq!(tx.claimant("new").await.unwrap(), None);
    let changes = tx.changes(&Filter::collection("keys"), 0, 9).await.unwrap();
    let sides: Vec<_> =
        changes.iter().map(|(_, change)| (change.before.is_some(), change.after.is_some())).collect();
    assert_eq!(sides, [(false, true), (true, true), (true, false)]);
    assert_eq!(changes[0].1.after.as_ref(), Some(&key));

    assert!(!tx.forget_changes_before(Time::default(), 9).await.unwrap());
    for (is_gone, range) in [(true, (2, 3)), (true, (3, 3)), (false, (3, 3))] {
        assert_eq!(tx.forget_changes_before(Time::NEVER, 1).await.unwrap(), is_gone);
        assert_eq!(tx.change_range().await.unwrap(), range);
    }
}

#[tokio::test]
async fn a_dropped_transaction_leaves_nothing() {
    let (_place, store) = open().await;
    let key = record("keys", "a", "1", &[]);
    store.write().await.unwrap().put(&key, &Index::default()).await.unwrap();
    assert_eq!(store.write().await.unwrap().get(&key.address).await.unwrap(), None);
}

#[tokio::test]
async fn the_snapshot_moves_only_on_a_change() {
    let (_place, store) = open().await;
    let entry = Entry::Tier(TierEntry {
        budget: None,
        requests_per_minute: 1,
        tokens_per_minute: 2,
        max_concurrent_requests: None,
    });
    let absent =
        SnapshotRow { id: EntryId { table: Table::Tier, id: "t".into() }, entry: None, secret: None };
    let present = SnapshotRow { entry: Some(entry), ..absent.clone() };
    let mut tx = store.write().await.unwrap();
    for (row, sequence) in [(&absent, 0), (&present, 1), (&present, 1), (&absent, 2), (&absent, 2)] {
        tx.publish(row).await.unwrap();
        assert_eq!(tx.snapshot_head().await.unwrap().sequence, sequence);
    }
    assert_eq!(tx.snapshot_since(0, 9).await.unwrap(), [(2, absent)]);
}

#[tokio::test]
async fn operations_on_a_resource_take_turns_unless_they_skip_the_queue() {
    let (_place, store) = open().await;
    let (now, resource) = (Time::now(), Address::new("keys", "a", "1"));
    let mut tx = store.write().await.unwrap();
    for (id, skips_queue) in [("first", false), ("second", false), ("urgent", true)] {
        tx.insert_operation(NewOperation {
            id,
            resource: &resource,
            namespace: "a",
            requester: "",
            skips_queue,
            document: "",
        })
        .await
        .unwrap();
    }
    assert_eq!(tx.ready_operations(now, 9).await.unwrap(), ["first", "urgent"]);
    let until = now + Duration::from_secs(5);
    assert_eq!(tx.lease_operation("first", "w", until).await.unwrap(), 1);
    assert_eq!(tx.ready_operations(now, 9).await.unwrap(), ["urgent"]);
    let set_back = now - Duration::from_secs(7200);
    assert_eq!(tx.ready_operations(set_back, 9).await.unwrap(), ["first", "urgent"]);
    tx.move_leases("another", Time::NEVER).await.unwrap();
    assert_eq!(tx.ready_operations(until, 9).await.unwrap(), ["first", "urgent"]);
    tx.update_operation("first", "", true).await.unwrap();
    assert_eq!(tx.ready_operations(now, 9).await.unwrap(), ["second", "urgent"]);
}

#[tokio::test]
async fn an_operation_neither_shows_nor_starts_while_its_requester_is_in_the_outbox() {
    let (_place, store) = open().await;
    let (now, resource) = (Time::now(), Address::new("keys", "a", "1"));
    let mut tx = store.write().await.unwrap();
    let operation = NewOperation {
        id: "op",
        resource: &resource,
        namespace: "a",
        requester: "",
        skips_queue: false,
        document: "",
    };
    tx.insert_operation(operation).await.unwrap();
    for topic in ["other", "op"] {
        tx.queue_relationship_update(topic, topic).await.unwrap();
    }
    assert_eq!(tx.relationship_updates(9).await.unwrap(), [(1, "other".into()), (2, "op".into())]);
    for (delivered, released) in [(1, 0), (2, 1)] {
        tx.forget_relationship_updates(delivered).await.unwrap();
        assert_eq!(tx.relationship_backlog().await.unwrap().0, 1 - released as u64);
        assert_eq!(tx.ready_operations(now, 9).await.unwrap().len(), released);
        assert_eq!(
            tx.operations(&crate::OperationFilter::default(), i64::MAX, 9).await.unwrap().len(),
            released
        );
    }
}

#[tokio::test]
async fn a_reader_that_follows_two_writers_skips_no_number() {
    const EACH: u64 = 40;
    let (place, store) = open().await;
    let tier = TierEntry {
        budget: None,
        requests_per_minute: 1,
        tokens_per_minute: 2,
        max_concurrent_requests: None,
    };
    let write = async |name: &str| {
        let store = place.open().await;
        for number in 0..EACH * 2 {
            let id = format!("{name}{number}");
            let mut tx = store.write().await.unwrap();
            tx.put(&record("tiers", "", &id, &[]), &Index::default()).await.unwrap();
            let (id, entry) = (EntryId { table: Table::Tier, id }, Some(Entry::Tier(tier)));
            tx.publish(&SnapshotRow { id, entry, secret: None }).await.unwrap();
            if number % 2 == 0 {
                tx.commit().await.unwrap();
            }
        }
    };
    let follow = async {
        let (mut wakes, mut reached) = (store.subscribe(), 0);
        while reached < EACH * 2 {
            wakes.wait(|wake| *wake == Wake::Snapshot).await;
            let mut reader = store.read().await.unwrap();
            for (sequence, _) in reader.snapshot_since(reached, 999).await.unwrap() {
                reached += 1;
                assert_eq!(sequence, reached);
            }
            assert_eq!(reader.snapshot_head().await.unwrap().sequence, reached);
            assert_eq!(reader.change_range().await.unwrap().1, signed(reached));
        }
    };
    tokio::join!(write("a"), write("b"), follow);
}

#[tokio::test]
async fn a_commit_wakes_those_who_share_the_store() {
    let (place, store) = open().await;
    let peer = if store.is_shared() { place.open().await } else { store.clone() };
    let (mut wakes, is_heard) = (peer.subscribe(), std::cell::Cell::new(false));
    // The peer may not be listening yet.
    for _ in 0..20 {
        let mut tx = store.write().await.unwrap();
        (0..500).for_each(|number| tx.wake(Wake::Operation(format!("op-{number:032}"))));
        tx.wake(Wake::Usage);
        tx.commit().await.unwrap();
        wakes.wait(|wake| *wake == Wake::Usage && !is_heard.replace(true)).await;
        if is_heard.get() {
            return;
        }
    }
    panic!("only the backstop ended the waits");
}

#[tokio::test]
async fn a_commit_after_a_failed_statement_tells_the_truth() {
    let (_place, store) = open().await;
    let mut tx = store.write().await.unwrap();
    tx.put_setting("kept", b"").await.unwrap();
    assert!(sqlx::raw_sql("NONSENSE").execute(tx.sql()).await.is_err());
    let is_committed = tx.commit().await.is_ok();
    assert_eq!(store.read().await.unwrap().setting("kept").await.unwrap().is_some(), is_committed);
}

#[tokio::test]
async fn old_answers_go_a_few_at_a_time() {
    let (_place, store) = open().await;
    let mut tx = store.write().await.unwrap();
    for key in ["a", "b", "c"] {
        tx.remember("caller", key, &Remembered { request: String::new(), answer: String::new() })
            .await
            .unwrap();
    }
    for (before, is_gone) in
        [(Time::default(), false), (Time::NEVER, true), (Time::NEVER, true), (Time::NEVER, false)]
    {
        assert_eq!(tx.forget_answers_before(before, 2).await.unwrap(), is_gone);
    }
}

#[tokio::test]
async fn a_write_passes_a_backlog() {
    let (_place, store) = open().await;
    let (first, served) = (store.write().await.unwrap(), std::cell::Cell::new(0));
    let backlog = futures_util::future::join_all((0..200).map(|_| async {
        let _tx = store.write_after_others().await.unwrap();
        served.set(served.get() + 1);
    }));
    let urgent = async {
        drop(first);
        let _tx = store.write().await.unwrap();
        served.get()
    };
    let (_, ahead) = tokio::join!(backlog, urgent);
    assert!(ahead < 100, "{ahead} went first");
}

#[tokio::test]
async fn a_glance_sees_only_what_is_committed_and_outlives_its_connection() {
    let (_place, store) = open().await;
    let glance = || store.glance(|mut reader| async move { reader.setting("seen").await });
    let mut tx = store.write().await.unwrap();
    tx.put_setting("seen", b"1").await.unwrap();
    assert_eq!(glance().await.unwrap(), None);
    if store.is_shared() {
        let idle = || store.lanes.readers.pool.num_idle() == store.lanes.readers.pool.size() as usize;
        while !idle() {
            tokio::task::yield_now().await;
        }
        let ending = "SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid() AND query LIKE '%FROM settings%'";
        assert!(sqlx::raw_sql(ending).execute(tx.sql()).await.unwrap().rows_affected() > 0);
    }
    tx.commit().await.unwrap();
    assert_eq!(glance().await.unwrap(), Some(b"1".into()));
}
