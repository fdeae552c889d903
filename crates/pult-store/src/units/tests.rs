use super::*;
use crate::testing::TestDatabase;

async fn sent(tx: &mut Transaction, id: &str) -> UnitRow {
    tx.add_unit(id, "m", "job", "sealed").await.unwrap();
    let unit = tx.unit(id).await.unwrap().unwrap();
    tx.note_unit_told(&unit, "ledger").await.unwrap();
    tx.unit(id).await.unwrap().unwrap()
}

#[tokio::test]
async fn any_range_of_output_is_read_across_chunks() {
    let place = TestDatabase::new().await;
    let store = place.open().await;
    let mut tx = store.write().await.unwrap();
    for chunk in ["ab", "c", "def"] {
        let unit = sent(&mut tx, "a").await;
        tx.append_unit_output(&unit, chunk.as_bytes()).await.unwrap();
    }
    for (offset, limit) in (0..8).flat_map(|offset| (0..8).map(move |limit| (offset, limit))) {
        let wanted: Vec<_> = "abcdef".bytes().skip(offset).take(limit).collect();
        assert_eq!(tx.unit_output("a", offset as u64, limit).await.unwrap(), wanted);
    }
}

#[tokio::test]
async fn forgetting_keeps_only_the_stop_of_a_unit_that_may_run() {
    let place = TestDatabase::new().await;
    let store = place.open().await;
    let mut tx = store.write().await.unwrap();
    tx.add_unit("queued", "m", "job", "sealed").await.unwrap();
    let (running, ended) = (sent(&mut tx, "running").await, sent(&mut tx, "ended").await);
    tx.append_unit_output(&running, b"text").await.unwrap();
    tx.end_unit(&ended, Some("outcome")).await.unwrap();
    let later = Time::from_millis(Time::now().millis() + 1);
    assert_eq!(tx.holders_before("j", later).await.unwrap(), ["job"]);
    assert!(tx.holders_before("i", later).await.unwrap().is_empty());

    tx.forget_units("job").await.unwrap();
    assert!(tx.units_of("job").await.unwrap().is_empty());
    assert!(tx.unit_output("running", 0, 9).await.unwrap().is_empty());
    let left = tx.units_of("").await.unwrap();
    assert!(matches!(&*left, [unit] if unit.id == "running" && unit.is_stopped), "{left:?}");
    tx.end_unit(&left[0], Some("outcome")).await.unwrap();
    assert!(tx.unit("running").await.unwrap().is_none());
    assert!(tx.sealed_order("running").await.unwrap().is_none());
}
