//! Seeded runs of appending, pruning and tampering, on a real SQLite file.

use proptest::prelude::*;
use pult_api::audit::{Anchor, AuditEntry, Fault};
use pult_api::time::Time;
use pult_store::{AuditRow, Store};

use super::{append, prune, start, verify};
use crate::vault::{MasterKey, Vault};

#[derive(Clone, Debug)]
enum Tampering {
    Column(usize),
    Removal(i64),
    Swap,
}

async fn faults(store: &Store, vault: &Vault, batch: usize) -> Vec<Fault> {
    let (mut faults, mut position) = (Vec::new(), None::<Anchor>);
    loop {
        let page = verify::page(store, vault, None, position, (2, batch)).await.unwrap();
        faults.extend(page.faults);
        let Some(cursor) = page.next_cursor else { return faults };
        position = Some(verify::read_cursor(&cursor).unwrap());
    }
}

async fn grow(store: &Store, vault: &Vault, times: std::ops::Range<i64>) {
    let mut tx = store.write().await.unwrap();
    for at in times.map(Time::from_millis) {
        append(&mut tx, vault, &AuditEntry { at, actor: "human:ада".into(), ..AuditEntry::default() })
            .await
            .unwrap();
    }
    tx.commit().await.unwrap();
}

async fn tamper(store: &Store, victim: i64, tampering: &Tampering) {
    let mut tx = store.write().await.unwrap();
    let mut rows = tx.audit_from(victim, 2).await.unwrap();
    match *tampering {
        Tampering::Removal(more) => tx.prune_audit(victim - 1, victim + more).await.unwrap(),
        Tampering::Swap if rows.len() == 2 => (rows[0].sequence, rows[1].sequence) = (victim + 1, victim),
        Tampering::Swap => rows[0].at = Time::from_millis(-1),
        Tampering::Column(column) => {
            let AuditRow { namespace, actor, action, resource, outcome, document, hash, .. } = &mut rows[0];
            [namespace, actor, action, resource, outcome, document, hash][column].push(' ');
        }
    }
    if !matches!(tampering, Tampering::Removal(_)) {
        tx.prune_audit(victim - 1, victim + 1).await.unwrap();
        for row in &rows {
            tx.append_audit(row).await.unwrap();
        }
    }
    tx.commit().await.unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_first_bad_entry_is_named_and_nothing_later_hides_it(
        (pruned, kept, later, batch) in (0..6i64, 1..9i64, 0..3i64, 1..5usize),
        victim in any::<prop::sample::Index>(),
        tampering in prop_oneof![
            3 => (0..7usize).prop_map(Tampering::Column),
            2 => (0..9i64).prop_map(Tampering::Removal),
            1 => Just(Tampering::Swap),
        ],
    ) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let folder = tempfile::tempdir().unwrap();
            let store = &Store::open_sqlite(&folder.path().join("pult.db")).await.unwrap();
            let vault = &Vault::open(store, &MasterKey::generate()).await.unwrap();
            let mut tx = store.write().await.unwrap();
            start(&mut tx, vault).await.unwrap();
            tx.commit().await.unwrap();
            grow(store, vault, 0..pruned + kept).await;
            prune::before(store, vault, Time::from_millis(pruned)).await.unwrap();
            let oldest = store.read().await.unwrap().audit_from(0, 1).await.unwrap()[0].sequence;
            assert_eq!((oldest, faults(store, vault, batch).await), (pruned + 1, vec![]));

            let victim = oldest + i64::try_from(victim.index(kept.try_into().unwrap())).unwrap();
            tamper(store, victim, &tampering).await;
            assert_eq!(faults(store, vault, batch).await[0].sequence, victim);
            grow(store, vault, 100..100 + later).await;
            prune::before(store, vault, Time::NEVER).await.unwrap();
            assert_eq!(faults(store, vault, batch).await[0].sequence, victim);
            store.close().await;
        });
    }
}
