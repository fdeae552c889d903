//! The snapshot and the lease on disk: one file, a head and then pages of changes.
//!
//! A commit appends its pages, rewrites the head with the new length, and syncs once. So whatever
//! lies past that length was never acknowledged and can be ignored, while anything missing or
//! changed within it may have been, and spoils the whole file, lease included.

use std::fs::{self, File};
use std::io::{self, BufReader, Read as _, Seek as _, SeekFrom};
use std::os::unix::fs::FileExt as _;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use pult_api::replica::{EntryChange, SnapshotNumber};
use pult_api::restore::Lineage;
use pult_disk::sync_parent;
use serde::{Deserialize, Serialize};

use crate::folder::create_file;
use crate::lease::Term;
use crate::record;

const FILE: &str = "snapshot";
const FORMAT: u32 = 1;
/// One sector, which a disk writes whole or not at all.
const HEAD_BYTES: u64 = 512;
/// A file is compacted once it has doubled, and grown by this much besides.
const SLACK_BYTES: u64 = 256 << 10;

#[derive(Clone, Serialize, Deserialize)]
struct Head {
    format: u32,
    length: u64,
    /// The length at which the file held no superseded change.
    compact_length: u64,
    number: SnapshotNumber,
    lease: Option<Term>,
    /// Each as its epoch and its sequence, which is short enough for all of them to fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    ancestors: Vec<(u64, u64)>,
}

impl Head {
    fn lineage(&self) -> Lineage {
        let ancestors = self.ancestors.iter().map(|&(epoch, sequence)| SnapshotNumber { epoch, sequence });
        Lineage { ancestors: ancestors.collect(), number: self.number }
    }
}

struct Log {
    file: File,
    /// Where the next page goes.
    end: u64,
}

impl Log {
    fn append(&mut self, changes: &[EntryChange]) -> io::Result<()> {
        if !changes.is_empty() {
            let page = record::encode(&changes)?;
            self.file.write_all_at(&page, self.end)?;
            self.end += page.len() as u64;
        }
        Ok(())
    }

    fn write_head(&self, head: &Head) -> io::Result<()> {
        let mut sector = record::encode(head)?;
        sector.resize(HEAD_BYTES as usize, 0);
        self.file.write_all_at(&sector, 0)?;
        self.file.sync_data()
    }

    fn replay(&self, mut visit: impl FnMut(Vec<EntryChange>) -> io::Result<()>) -> io::Result<()> {
        (&self.file).seek(SeekFrom::Start(HEAD_BYTES))?;
        let mut pages = BufReader::new(&self.file).take(self.end.saturating_sub(HEAD_BYTES));
        while pages.limit() > 0 {
            visit(record::decode(&mut pages)?)?;
        }
        Ok(())
    }
}

/// Of the snapshot in a replica's folder, if that has one that can be read.
pub fn lineage_in(folder: &Path) -> Option<Lineage> {
    let head: Head = record::decode(&mut File::open(folder.join(FILE)).ok()?).ok()?;
    Some(head.lineage())
}

pub struct Journal {
    path: PathBuf,
    committed: Option<(Log, Head)>,
    /// A file that takes the place of the committed one at the next commit.
    replacement: Option<Log>,
}

impl Journal {
    pub fn empty(folder: &Path) -> Self {
        Self { path: folder.join(FILE), committed: None, replacement: None }
    }

    /// Replays what was committed. After an error, what `visit` has seen must be thrown away.
    pub fn load(folder: &Path, visit: impl FnMut(Vec<EntryChange>)) -> io::Result<Self> {
        let journal = Self::empty(folder);
        let mut file = match File::options().read(true).write(true).open(&journal.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(journal),
            opened => opened?,
        };
        let head: Head = record::decode(&mut file)?;
        if head.format != FORMAT {
            return Err(io::Error::other(format!("its format is {}, not {FORMAT}", head.format)));
        }
        // The last process may have died before its sync, and this one is about to acknowledge.
        file.sync_data()?;
        sync_parent(&journal.path)?;
        let journal = Self { committed: Some((Log { file, end: head.length }, head)), ..journal };
        journal.replay(visit).map(|()| journal)
    }

    pub fn erase(folder: &Path) -> io::Result<()> {
        let path = folder.join(FILE);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.and_then(|()| sync_parent(&path)),
        }
    }

    pub fn number(&self) -> Option<SnapshotNumber> {
        self.committed.as_ref().map(|(_, head)| head.number)
    }

    pub fn lineage(&self) -> Option<Lineage> {
        self.committed.as_ref().map(|(_, head)| head.lineage())
    }

    pub fn replay(&self, mut visit: impl FnMut(Vec<EntryChange>)) -> io::Result<()> {
        let Some((log, _)) = &self.committed else { return Ok(()) };
        log.replay(|changes| {
            visit(changes);
            Ok(())
        })
    }

    pub fn lease(&self) -> Option<Term> {
        self.committed.as_ref().and_then(|(_, head)| head.lease)
    }

    /// Forgets uncommitted pages. With `reset`, those that follow start from nothing.
    pub fn begin(&mut self, reset: bool) -> io::Result<()> {
        self.replacement = None;
        if let Some((log, head)) = &mut self.committed {
            log.end = head.length;
        }
        if reset {
            self.replacement = Some(Log { file: create_file(&self.replacement_path())?, end: HEAD_BYTES });
        }
        Ok(())
    }

    pub fn append(&mut self, changes: &[EntryChange]) -> io::Result<()> {
        let committed = self.committed.as_mut().map(|(log, _)| log);
        self.replacement.as_mut().or(committed).ok_or_else(no_base)?.append(changes)
    }

    pub fn commit(&mut self, lineage: &Lineage, lease: Option<Term>) -> io::Result<()> {
        let number = lineage.number;
        let ancestors = lineage.ancestors.iter().map(|number| (number.epoch, number.sequence)).collect();
        if let Some(log) = self.replacement.take() {
            let head =
                Head { format: FORMAT, length: log.end, compact_length: log.end, number, lease, ancestors };
            log.write_head(&head)?;
            fs::rename(self.replacement_path(), &self.path)?;
            // The old file is gone, and the new one counts only once its name is durable.
            self.committed = None;
            sync_parent(&self.path)?;
            self.committed = Some((log, head));
            return Ok(());
        }
        let (log, head) = self.committed.as_mut().ok_or_else(no_base)?;
        let next = Head { length: log.end, number, lease, ancestors, ..*head };
        log.write_head(&next)?;
        *head = next;
        Ok(())
    }

    /// Changes the lease alone, whatever pages are under way.
    pub fn store_lease(&mut self, lease: Option<Term>) -> io::Result<()> {
        let Some((log, head)) = &mut self.committed else {
            return self.path.parent().map_or(Ok(()), Self::erase);
        };
        log.write_head(&Head { lease, ..head.clone() })?;
        head.lease = lease;
        Ok(())
    }

    /// Rewrites the file without superseded changes, if it has grown enough. Call it between commits.
    pub fn compact(&mut self) -> io::Result<()> {
        let Some((_, head)) = &mut self.committed else { return Ok(()) };
        if head.length < 2 * head.compact_length + SLACK_BYTES {
            return Ok(());
        }
        // Should this fail, it is not tried again at every commit.
        head.compact_length = head.length;
        let head = head.clone();
        self.begin(true)?;
        if let (Some((old, _)), Some(new)) = (&self.committed, &mut self.replacement) {
            copy_latest(old, new)?;
        }
        self.commit(&head.lineage(), head.lease)
    }

    fn replacement_path(&self) -> PathBuf {
        self.path.with_extension("new")
    }
}

fn copy_latest(from: &Log, to: &mut Log) -> io::Result<()> {
    let mut changes_left = HashMap::<_, u32>::default();
    from.replay(|page| {
        page.into_iter().for_each(|change| *changes_left.entry(change.id).or_default() += 1);
        Ok(())
    })?;
    from.replay(|mut page| {
        page.retain(|change| {
            changes_left.get_mut(&change.id).is_some_and(|left| {
                *left -= 1;
                *left == 0 && change.entry.is_some()
            })
        });
        to.append(&page)
    })
}

fn no_base() -> io::Error {
    io::Error::other("the changes build on a snapshot that is not on disk")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use pult_api::snapshot::{Entry, EntryId, Table, TierEntry};

    use super::*;

    type Tiers = BTreeMap<String, u64>;

    fn change(id: u8, limit: Option<u64>) -> EntryChange {
        let tier = |limit| TierEntry {
            budget: None,
            requests_per_minute: limit,
            tokens_per_minute: 1,
            max_concurrent_requests: None,
        };
        let id = EntryId { table: Table::Tier, id: id.to_string() };
        EntryChange { id, entry: limit.map(tier).map(Entry::Tier), secret: None }
    }

    fn fold(tiers: &mut Tiers, changes: Vec<EntryChange>) {
        for change in changes {
            match change.entry {
                Some(Entry::Tier(tier)) => tiers.insert(change.id.id, tier.requests_per_minute),
                _ => tiers.remove(&change.id.id),
            };
        }
    }

    fn load(folder: &Path) -> io::Result<(Journal, Tiers)> {
        let mut tiers = Tiers::new();
        Ok((Journal::load(folder, |changes| fold(&mut tiers, changes))?, tiers))
    }

    fn write(journal: &mut Journal, sequence: u64, changes: &[EntryChange]) {
        journal.begin(journal.number().is_none()).unwrap();
        journal.append(changes).unwrap();
        journal
            .commit(&Lineage { ancestors: Vec::new(), number: SnapshotNumber { epoch: 1, sequence } }, None)
            .unwrap();
    }

    #[test]
    fn damage_never_yields_an_older_snapshot() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::empty(folder.path());
        write(&mut journal, 1, &[change(1, Some(1)), change(2, Some(2))]);
        write(&mut journal, 2, &[change(1, None)]);
        let whole = fs::read(&journal.path).unwrap();

        for at in 0..whole.len() {
            fs::write(&journal.path, &whole[..at]).unwrap();
            assert!(load(folder.path()).is_err(), "cut at {at}");
            let mut changed = whole.clone();
            changed[at] ^= 1;
            fs::write(&journal.path, changed).unwrap();
            if let Ok((loaded, tiers)) = load(folder.path()) {
                assert_eq!((loaded.number(), tiers), (journal.number(), [("2".into(), 2)].into()), "at {at}");
            }
        }
    }

    #[test]
    fn the_longest_lineage_fits_in_the_head() {
        let folder = tempfile::tempdir().unwrap();
        let number = SnapshotNumber { epoch: (1 << 48) - 1, sequence: 1 << 56 };
        let lineage = Lineage { ancestors: vec![number; Lineage::MOST_ANCESTORS], number };
        let lease = crate::lease::Lease::granted(
            crate::lease::Moment::now(),
            Some(std::time::Duration::from_secs(1)),
        );
        let mut journal = Journal::empty(folder.path());
        journal.begin(true).unwrap();
        journal.commit(&lineage, Some(lease.term)).unwrap();
        assert_eq!(load(folder.path()).unwrap().0.lineage(), Some(lineage));
    }

    #[test]
    fn compaction_bounds_the_file_and_keeps_the_latest() {
        let folder = tempfile::tempdir().unwrap();
        let (mut journal, mut expected) = (Journal::empty(folder.path()), Tiers::new());
        for round in 0..50 {
            let page: Vec<_> =
                (0..200).map(|id| change(id, (u64::from(id) != round).then_some(round))).collect();
            write(&mut journal, round, &page);
            journal.compact().unwrap();
            fold(&mut expected, page);
            assert!(fs::metadata(&journal.path).unwrap().len() < 2 * SLACK_BYTES);
        }
        assert_eq!(load(folder.path()).unwrap().1, expected);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default()
        })]

        #[test]
        fn a_crash_loses_exactly_what_was_not_committed(
            rounds in prop::collection::vec(
                (any::<bool>(), any::<bool>(), prop::collection::vec((0..4u8, prop::option::of(0..9u64)), 0..4)),
                1..8,
            )
        ) {
            let folder = tempfile::tempdir().unwrap();
            let (mut journal, mut expected) = (Journal::empty(folder.path()), Tiers::new());
            for (reset, commits, page) in rounds {
                let page: Vec<_> = page.into_iter().map(|(id, limit)| change(id, limit)).collect();
                journal.begin(reset || journal.number().is_none()).unwrap();
                journal.append(&page).unwrap();
                if commits {
                    journal.commit(&Lineage::default(), None).unwrap();
                    expected.retain(|_, _| !reset);
                    fold(&mut expected, page);
                }
                let (loaded, tiers) = load(folder.path()).unwrap();
                prop_assert_eq!(&tiers, &expected);
                journal = loaded;
            }
        }
    }
}
