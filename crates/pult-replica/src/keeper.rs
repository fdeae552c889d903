//! Keeps what is served and what is on disk in step. Everything here blocks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use foldhash::HashMap;
use pult_api::replica::{SnapshotNumber, SyncResponse};
use pult_api::restore::Lineage;
use pult_api::snapshot::{Entry, SpendEntry};

use crate::journal::Journal;
use crate::lease::{Lease, Moment};
use crate::snapshot::{Editor, Snapshot};
use crate::{ReplicaSettings, role_name};

#[derive(Default)]
pub struct Served {
    pub snapshot: Arc<Snapshot>,
    lease: Option<Lease>,
}

impl Served {
    pub fn holds_at(&self, now: Moment) -> bool {
        self.lease.is_some_and(|lease| lease.holds_at(now))
    }
}

/// A snapshot whose last page has not come yet.
struct Draft {
    snapshot: Snapshot,
    reached: SnapshotNumber,
    /// Whether it differs from what is on disk.
    changed: bool,
    written: io::Result<()>,
}

/// What the next sync says about this replica.
pub struct Position {
    pub applied: Option<SnapshotNumber>,
    pub lineage: Option<Lineage>,
    pub cursor: Option<SnapshotNumber>,
}

pub struct Keeper {
    served: Arc<ArcSwap<Served>>,
    journal: Journal,
    editor: Editor,
    /// Of what is served, which is ahead of the journal while the disk fails.
    lineage: Option<Lineage>,
    draft: Option<Draft>,
    max_staleness: Option<Duration>,
    sequence_gauge: metrics::Gauge,
}

impl Keeper {
    pub fn open(settings: &ReplicaSettings, mut editor: Editor) -> io::Result<Self> {
        let (mut snapshot, nothing) = (Snapshot::default(), Snapshot::default());
        let mut journal =
            match Journal::load(&settings.data, |page| editor.apply(&mut snapshot, &nothing, page)) {
                Ok(journal) => journal,
                Err(error) => {
                    tracing::warn!(
                        "the snapshot on disk is unusable ({error}); serving waits for the control plane"
                    );
                    Journal::erase(&settings.data)?;
                    snapshot = nothing;
                    Journal::empty(&settings.data)
                }
            };
        let lease =
            journal.lease().and_then(|term| Lease::resumed(term, settings.max_staleness, Moment::now()));
        // The next sync may shorten the lease that the control plane holds, so the disk goes first.
        if journal.lease() != lease.map(|lease| lease.term) {
            journal.store_lease(lease.map(|lease| lease.term))?;
        }
        let sequence_gauge =
            metrics::gauge!("pult_replica_snapshot_sequence", "role" => role_name(settings.role));
        sequence_gauge.set(journal.number().unwrap_or_default().sequence as f64);
        Ok(Self {
            served: Arc::new(ArcSwap::from_pointee(Served { snapshot: Arc::new(snapshot), lease })),
            lineage: journal.lineage(),
            journal,
            editor,
            draft: None,
            max_staleness: settings.max_staleness,
            sequence_gauge,
        })
    }

    pub fn served(&self) -> Arc<ArcSwap<Served>> {
        Arc::clone(&self.served)
    }

    /// A snapshot is served before it is committed, so the journal's number is safe to acknowledge.
    pub fn position(&self) -> Position {
        Position {
            applied: self.journal.number(),
            lineage: self.lineage.clone(),
            cursor: self.draft.as_ref().map(|draft| draft.reached),
        }
    }

    /// What the control plane last said that each payer has spent. The meters will not do, since
    /// they also hold calls that have yet to be delivered.
    pub fn totals(&self) -> io::Result<Vec<SpendEntry>> {
        let mut totals = HashMap::default();
        self.journal.replay(|page| {
            for change in page {
                if let Some(Entry::Spend(total)) = change.entry {
                    totals.insert(total.payer, total);
                }
            }
        })?;
        Ok(totals.into_values().collect())
    }

    /// Takes in the answer to the sync that was sent at `asked`.
    ///
    /// When the disk fails, the changes are still enforced, but neither acknowledged nor leased.
    pub fn accept(&mut self, page: SyncResponse, asked: Moment) -> io::Result<()> {
        let before = self.served.load_full();
        let mut draft = match self.draft.take() {
            Some(draft) if !page.reset => draft,
            _ => Draft {
                snapshot: if page.reset { Snapshot::default() } else { Snapshot::clone(&before.snapshot) },
                reached: page.reached,
                changed: page.reset,
                written: self.journal.begin(page.reset),
            },
        };
        draft.reached = page.reached;
        draft.changed |= !page.changes.is_empty() || self.journal.number() != Some(page.reached);
        draft.written = draft.written.and_then(|()| self.journal.append(&page.changes));
        self.editor.apply(&mut draft.snapshot, &before.snapshot, page.changes);
        if page.more {
            self.draft = Some(draft);
            return Ok(());
        }

        let snapshot = Arc::new(draft.snapshot);
        self.served.store(Arc::new(Served { snapshot: Arc::clone(&snapshot), lease: before.lease }));
        // A control plane of the previous release names none, and those that are known still hold.
        let known = self.lineage.take().filter(|known| known.number.epoch == page.reached.epoch);
        let mut ancestors =
            known.filter(|_| page.ancestors.is_empty()).map_or(page.ancestors, |it| it.ancestors);
        ancestors.drain(..ancestors.len().saturating_sub(Lineage::MOST_ANCESTORS));
        let lineage = self.lineage.insert(Lineage { ancestors, number: page.reached }).clone();
        draft.written?;
        let lease = if page.leased { Some(Lease::granted(asked, self.max_staleness)) } else { before.lease };
        let term = lease.map(|lease| lease.term);
        if draft.changed
            || self.journal.lineage().as_ref() != Some(&lineage)
            || term.is_some_and(|term| self.journal.lease().is_none_or(|stored| stored.lags(term)))
        {
            self.journal.commit(&lineage, term)?;
        }
        self.served.store(Arc::new(Served { snapshot, lease }));
        self.sequence_gauge.set(page.reached.sequence as f64);
        self.journal.compact()
    }

    /// Erases a lease that has run out, so that setting the clock back cannot revive it.
    pub fn forget_lapsed_lease(&mut self) -> io::Result<()> {
        let served = self.served.load_full();
        if served.lease.is_none() || served.holds_at(Moment::now()) {
            return Ok(());
        }
        tracing::error!("the lease has run out; answering 503 until the control plane renews it");
        self.give_up_lease()
    }

    pub fn give_up_lease(&mut self) -> io::Result<()> {
        let snapshot = Arc::clone(&self.served.load().snapshot);
        self.served.store(Arc::new(Served { snapshot, lease: None }));
        self.journal.store_lease(None)
    }
}
