//! Usage on disk: numbered segment files of batches. Everything here blocks.
//!
//! A segment is removed once all of it is delivered, and no finer position is stored: after a crash
//! its batches go out again, and the control plane knows them by their numbers.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Write as _};
use std::path::{Path, PathBuf};

use pult_api::secret::random_id;
use pult_api::snapshot::ReplicaRole;
use pult_api::usage::{UsageBatch, UsageRow};

use crate::folder::{create_file, create_folder, sync_parent};
use crate::{record, role_name};

/// The format's version. Files of another are left alone.
const EXTENSION: &str = "v1";
const QUEUE_BYTES: u64 = 256 << 20;
const SEGMENT_BYTES: u64 = 1 << 20;
/// Keeps a batch within the control plane's limit on a body.
const BATCH_ROWS: usize = 1000;
/// What waits in memory while the disk fails: some minutes of a busy replica.
const UNWRITTEN_BATCHES: usize = 1000;

/// The undelivered batches of one segment.
pub struct Parcel {
    pub segment: u64,
    /// As JSON, which goes out as it was stored.
    pub batches: VecDeque<Vec<u8>>,
}

pub struct Queue {
    folder: PathBuf,
    /// New in each process, which therefore need not know the last one's numbers.
    id: String,
    last_batch: u64,
    last_segment: u64,
    /// The length of each segment.
    segments: BTreeMap<u64, u64>,
    /// The last segment, while it takes more batches.
    open: Option<File>,
    /// Numbered already, since a write that failed may have reached the disk.
    unwritten: VecDeque<UsageBatch>,
    capacity: u64,
    losing: bool,
    bytes_gauge: metrics::Gauge,
    lost_counter: metrics::Counter,
}

impl Queue {
    pub fn open(data: &Path, role: ReplicaRole) -> io::Result<Self> {
        let folder = data.join("usage");
        create_folder(&folder)?;
        let mut segments = BTreeMap::new();
        for file in fs::read_dir(&folder)? {
            let file = file?;
            if let Some((number, EXTENSION)) = file.file_name().to_string_lossy().split_once('.')
                && let Ok(number) = number.parse()
            {
                segments.insert(number, file.metadata()?.len());
            }
        }
        let queue = Self {
            folder,
            id: random_id("queue"),
            last_batch: 0,
            last_segment: segments.keys().next_back().copied().unwrap_or(0),
            segments,
            open: None,
            unwritten: VecDeque::new(),
            capacity: QUEUE_BYTES,
            losing: false,
            bytes_gauge: metrics::gauge!("pult_usage_queue_bytes", "role" => role_name(role)),
            lost_counter: metrics::counter!("pult_usage_dropped_requests_total", "role" => role_name(role)),
        };
        queue.bytes_gauge.set(queue.bytes() as f64);
        Ok(queue)
    }

    /// Stores the rows durably. Those that a failing disk refuses wait for the next push, and those
    /// for which there is no room are counted as lost.
    pub fn push(&mut self, rows: Vec<UsageRow>) {
        let mut rows = rows.into_iter().peekable();
        while rows.peek().is_some() {
            self.last_batch += 1;
            let (queue, number) = (self.id.clone(), self.last_batch);
            self.unwritten.push_back(UsageBatch {
                queue,
                number,
                rows: rows.by_ref().take(BATCH_ROWS).collect(),
            });
        }
        while let Some(batch) = self.unwritten.pop_front() {
            match self.append(&batch) {
                Ok(()) => self.losing = false,
                Err(error)
                    if error.kind() == io::ErrorKind::FileTooLarge
                        || self.unwritten.len() >= UNWRITTEN_BATCHES =>
                {
                    self.lose(&batch.rows, &error.to_string());
                }
                Err(_) => {
                    self.unwritten.push_front(batch);
                    break;
                }
            }
        }
        self.bytes_gauge.set(self.bytes() as f64);
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn lose(&mut self, rows: &[UsageRow], reason: &str) {
        self.lost_counter.increment(rows.iter().map(|row| row.counts.requests).sum());
        if !std::mem::replace(&mut self.losing, true) {
            tracing::error!("usage is being dropped: {reason}; pult_usage_dropped_requests_total counts it");
        }
    }

    /// Removes the segment that was `delivered`, and reads the oldest one left. After an error, such as
    /// a lack of descriptors, that one is still there.
    pub fn next_after(&mut self, delivered: Option<u64>) -> io::Result<Option<Parcel>> {
        if let Some(segment) = delivered
            && self.segments.remove(&segment).is_some()
        {
            // If it stays, it is only delivered once more after a restart.
            let _ = fs::remove_file(self.path(segment));
            self.bytes_gauge.set(self.bytes() as f64);
        }
        let Some(&segment) = self.segments.keys().next() else { return Ok(None) };
        if segment == self.last_segment {
            self.open = None;
        }
        let (mut batches, read) = (VecDeque::new(), fs::read(self.path(segment)));
        let read = match read {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            read => read,
        };
        if let Err(error) = read.and_then(|bytes| decode_segment(&bytes, &mut batches)) {
            tracing::error!("the usage in the rest of {} is lost: {error}", self.path(segment).display());
        }
        Ok(Some(Parcel { segment, batches }))
    }

    fn append(&mut self, batch: &UsageBatch) -> io::Result<()> {
        let record = record::encode(batch)?;
        if self.bytes() + record.len() as u64 > self.capacity {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the queue on disk is full"));
        }
        // After an error the file stays closed, so that nothing is ever written behind a torn record.
        let mut file = match self.open.take() {
            Some(file) => file,
            None => {
                self.last_segment += 1;
                let path = self.path(self.last_segment);
                let file = create_file(&path)?;
                sync_parent(&path)?;
                file
            }
        };
        let length = self.segments.entry(self.last_segment).or_default();
        *length += record.len() as u64;
        file.write_all(&record)?;
        file.sync_data()?;
        self.open = (*length < SEGMENT_BYTES).then_some(file);
        Ok(())
    }

    fn bytes(&self) -> u64 {
        self.segments.values().sum()
    }

    fn path(&self, segment: u64) -> PathBuf {
        self.folder.join(format!("{segment:012}.{EXTENSION}"))
    }
}

fn decode_segment(mut rest: &[u8], batches: &mut VecDeque<Vec<u8>>) -> io::Result<()> {
    while !rest.is_empty() {
        batches.push_back(record::read_json(&mut rest)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering};

    use pult_api::time::Time;
    use pult_api::usage::Counts;

    use super::*;

    fn rows(requests: u64) -> Vec<UsageRow> {
        let counts = Counts { requests, ..Counts::default() };
        vec![UsageRow { at: Time::default(), caller: "default/key".into(), model: None, agent: None, counts }]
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
            requests.extend(
                parcel.batches.iter().flat_map(|batch| rows_of(batch)).map(|row| row.counts.requests),
            );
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
        assert_eq!(rows_of(&queue.next_after(Some(first.segment)).unwrap().unwrap().batches[0]), rows(2));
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
        queue.push(Vec::new());
        assert_eq!(drain(&mut queue), [1, 2]);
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
}
