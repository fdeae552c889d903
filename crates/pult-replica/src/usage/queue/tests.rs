use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use pult_api::activity::{Chunk, Summary};
use pult_api::usage::{Counts, UsageRow};

use super::*;

fn rows(requests: u64) -> Taken {
    let counts = Counts { requests, ..Counts::default() };
    Taken { rows: vec![UsageRow { counts, ..UsageRow::default() }], ..Taken::default() }
}

fn open(data: &Path) -> Queue {
    Queue::open(data, ReplicaRole::Gateway).unwrap()
}

fn rows_of(batch: &[u8]) -> Vec<UsageRow> {
    serde_json::from_slice::<UsageBatch>(batch).unwrap().rows
}

fn drain(queue: &mut Queue) -> Vec<u64> {
    let (mut requests, mut delivered) = (Vec::new(), None);
    while let Some(parcel) = queue.next_after(delivered).unwrap() {
        requests
            .extend(parcel.batches.iter().flat_map(|batch| rows_of(batch)).map(|row| row.counts.requests));
        delivered = Some(parcel.segment);
    }
    requests
}

#[test]
fn a_torn_tail_costs_only_itself() {
    let data = tempfile::tempdir().unwrap();
    let mut queue = open(data.path());
    (1..=3).for_each(|requests| queue.push(rows(requests)));
    queue.open.take().unwrap().set_len(queue.bytes() - 1).unwrap();

    let mut queue = open(data.path());
    queue.push(rows(4));
    assert_eq!(drain(&mut queue), [1, 2, 4]);
    assert_eq!(fs::read_dir(&queue.folder).unwrap().count(), 0);
}

#[test]
fn what_arrives_during_a_delivery_is_not_removed_with_it() {
    let data = tempfile::tempdir().unwrap();
    let mut queue = open(data.path());
    queue.push(rows(1));
    let first = queue.next_after(None).unwrap().unwrap();
    queue.push(rows(2));
    assert_eq!(rows_of(&queue.next_after(Some(first.segment)).unwrap().unwrap().batches[0]), rows(2).rows);
}

#[test]
fn a_folder_that_fails_for_a_while_loses_nothing() {
    let data = tempfile::tempdir().unwrap();
    let (mut queue, aside) = (open(data.path()), data.path().join("aside"));
    queue.push(rows(1));
    fs::rename(&queue.folder, &aside).unwrap();
    fs::write(&queue.folder, "").unwrap();
    assert!(queue.next_after(None).is_err());
    queue.push(rows(2));
    assert!(queue.has_unwritten());

    fs::remove_file(&queue.folder).unwrap();
    fs::rename(&aside, &queue.folder).unwrap();
    queue.push(Taken::default());
    assert_eq!(drain(&mut queue), [1, 2]);
}

#[test]
fn single_requests_give_way_to_sums() {
    let (data, lost) = (tempfile::tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let mut queue =
        Queue { lost_activity_counter: metrics::Counter::from_arc(lost.clone()), ..open(data.path()) };
    let chunk = Chunk { requests: 7, entries: vec![0; 5000], ..Chunk::new("a", &Summary::default(), &[]) };
    queue.capacity = 10_000;
    (1..=4).for_each(|requests| queue.push(Taken { activity: vec![chunk.clone()], ..rows(requests) }));
    assert_eq!((drain(&mut queue), lost.load(Ordering::Relaxed)), (vec![1, 2, 3, 4], 3 * 7));
}

#[test]
fn a_full_queue_counts_what_it_drops_and_recovers() {
    let (data, lost) = (tempfile::tempdir().unwrap(), Arc::new(AtomicU64::new(0)));
    let mut queue = Queue { lost_counter: metrics::Counter::from_arc(lost.clone()), ..open(data.path()) };
    queue.push(rows(1));
    queue.capacity = 2 * queue.bytes();
    (2..=4).for_each(|requests| queue.push(rows(requests)));
    assert_eq!((drain(&mut queue), lost.load(Ordering::Relaxed)), (vec![1, 2], 3 + 4));
    queue.push(rows(5));
    assert_eq!(drain(&mut queue), [5]);
}
