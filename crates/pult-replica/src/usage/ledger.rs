//! Usage in memory, folded as it arrives, and a note of each request.

use std::hash::{BuildHasher as _, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use pult_api::activity::{Chunk, Entry, Outcome};
use pult_api::budget::Payer;
use pult_api::snapshot::ReplicaRole;
use pult_api::time::Time;
use pult_api::usage::{Counts, Durations, UsageRow};

use super::activity::{Ending, Note, Ticket, pack};
use crate::snapshot::Account;
use crate::{Subject, role_name};

const SHARDS: usize = 64;
/// A shard's first block of notes is its own, and it takes more from a common stock. That bounds
/// the memory while a disk hangs, at one shared write for a block.
const BLOCK: usize = 1024;
const SHARED_BLOCKS: usize = 256;

/// An account, compared by address. That costs no reading of its id.
struct Caller(Arc<Account>);

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Caller {}

impl Hash for Caller {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Arc::as_ptr(&self.0).hash(hasher);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct RowId {
    caller: Caller,
    subject: Subject,
    minute: Time,
}

#[derive(Default)]
struct Sums {
    last: Time,
    counts: Counts,
    durations: Durations,
}

#[derive(Default)]
struct Page {
    /// Positions in `sums`.
    rows: HashMap<RowId, u32>,
    sums: Vec<Sums>,
    notes: Vec<Note>,
    dropped_notes: u64,
}

/// Aligned so that two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Page>);

/// A request that has ended. With no `counts.requests` it is activity, and no usage.
pub struct Ended {
    pub account: Arc<Account>,
    pub subject: Subject,
    pub route: Option<Arc<str>>,
    pub ticket: Ticket,
    pub first_byte: Option<Time>,
    pub at: Time,
    pub counts: Counts,
    pub ending: Ending,
}

#[derive(Default)]
pub struct Taken {
    pub rows: Vec<UsageRow>,
    pub activity: Vec<Chunk>,
    /// Requests that are in `rows`, but for whose notes there was no room.
    pub dropped_notes: u64,
}

pub struct Ledger {
    shards: Box<[Shard]>,
    blocks_in_use: AtomicUsize,
    input_tokens: metrics::Counter,
    output_tokens: metrics::Counter,
}

impl Ledger {
    pub fn new(role: ReplicaRole) -> Self {
        let tokens = |kind| metrics::counter!("pult_tokens_total", "role" => role_name(role), "kind" => kind);
        Self {
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            blocks_in_use: AtomicUsize::new(0),
            input_tokens: tokens("input"),
            output_tokens: tokens("output"),
        }
    }

    pub fn record(&self, Ended { account, subject, route, ticket, first_byte, at, counts, ending }: Ended) {
        let id = RowId { caller: Caller(account), subject, minute: at.start_of_minute() };
        let duration_ms = ticket.millis_until(at);
        let page = &mut *self.shards[FixedState::default().hash_one(&id.caller) as usize % SHARDS].0.lock();
        let row = *page.rows.entry(id).or_insert_with(|| {
            page.sums.push(Sums::default());
            page.sums.len() as u32 - 1
        });
        let sums = &mut page.sums[row as usize];
        sums.last = at.max(sums.last);
        sums.counts.add(&counts);
        if ending.outcome == Outcome::Served {
            sums.durations.record(duration_ms.into());
        }
        let needs_block = !page.notes.is_empty() && page.notes.len().is_multiple_of(BLOCK);
        if needs_block && self.blocks_in_use.fetch_add(1, Ordering::Relaxed) >= SHARED_BLOCKS {
            page.dropped_notes += 1;
            return;
        }
        let entry = Entry {
            id: ticket.id,
            caller: row,
            call: 0,
            duration_ms,
            first_byte_ms: first_byte.map(|time| ticket.millis_until(time)),
            input_tokens: counts.input_tokens,
            cached_input_tokens: counts.cached_input_tokens,
            output_tokens: counts.output_tokens,
            reasoning_tokens: counts.reasoning_tokens,
            cost_trillionths: counts.cost.trillionths(),
            estimated: counts.estimated_requests > 0,
        };
        page.notes.push(Note { entry, operation: ticket.operation, route, ending });
    }

    pub fn is_empty(&self) -> bool {
        self.shards.iter().all(|shard| shard.0.lock().rows.is_empty())
    }

    pub fn take(&self) -> Taken {
        self.blocks_in_use.store(0, Ordering::Relaxed);
        let pages: Vec<_> = self.shards.iter().map(|shard| shard.0.lock().turn()).collect();
        let mut rows = Vec::with_capacity(pages.iter().map(|page| page.sums.len()).sum());
        let mut notes = Vec::with_capacity(pages.iter().map(|page| page.notes.len()).sum());
        let mut dropped_notes = 0;
        for page in pages {
            let offset = rows.len() as u32;
            let mut ids: Vec<_> = page.rows.into_iter().collect();
            ids.sort_unstable_by_key(|(_, row)| *row);
            rows.extend(ids.into_iter().zip(page.sums).map(|((id, _), sums)| self.row(id, sums)));
            notes.extend(page.notes.into_iter().map(|mut note| {
                note.entry.caller += offset;
                note
            }));
            dropped_notes += page.dropped_notes;
        }
        let activity = pack(&rows, &notes);
        let rows = rows.into_iter().map(|(row, _)| row).filter(|row| row.counts.requests > 0).collect();
        Taken { rows, activity, dropped_notes }
    }

    fn row(&self, id: RowId, Sums { last, counts, durations }: Sums) -> (UsageRow, Option<Payer>) {
        self.input_tokens.increment(counts.input_tokens);
        self.output_tokens.increment(counts.output_tokens);
        let (mut caller, mut owner) = (id.caller.0.id.to_string(), Some(id.caller.0.owner));
        let (model, agent) = match id.subject {
            Subject::Model(model) => (Some(model.to_string()), None),
            Subject::Agent(agent) => (None, Some(agent.to_string())),
            Subject::AgentForToken(names) => {
                let (agent, namespace) = &*names;
                (caller, owner) = (format!("{namespace}/token:{caller}"), None);
                (None, Some(agent.clone()))
            }
        };
        (UsageRow { at: last, caller, model, agent, counts, durations }, owner)
    }
}

impl Page {
    /// The next rows and notes will be about as many, and growing a table moves all of them.
    fn turn(&mut self) -> Self {
        let next = Self {
            rows: HashMap::with_capacity_and_hasher(self.rows.len(), Default::default()),
            sums: Vec::with_capacity(self.sums.len()),
            notes: Vec::with_capacity(self.notes.len()),
            dropped_notes: 0,
        };
        std::mem::replace(self, next)
    }
}

#[cfg(test)]
mod tests {
    use pult_api::activity::RequestId;

    use super::*;

    #[test]
    fn past_its_room_it_drops_notes_and_no_sums() {
        let (ledger, account) = (Ledger::new(ReplicaRole::Gateway), Account::new("a/k", Payer::default()));
        let (at, model, room) = (Time::now(), Subject::Model("m".into()), (1 + SHARED_BLOCKS) * BLOCK);
        let record = || {
            ledger.record(Ended {
                account: Arc::clone(&account),
                subject: model.clone(),
                route: None,
                ticket: Ticket { id: RequestId::next_at(at), operation: "" },
                first_byte: None,
                at,
                counts: Counts { requests: 1, ..Counts::default() },
                ending: Ending::new(Outcome::Served, Some(200)),
            });
        };
        for (requests, dropped) in [(room + 5, 5), (BLOCK + 1, 0)] {
            (0..requests).for_each(|_| record());
            let Taken { rows, activity, dropped_notes } = ledger.take();
            let noted: u32 = activity.iter().map(|chunk| chunk.requests).sum();
            assert_eq!(
                [rows[0].counts.requests, u64::from(noted) + dropped, dropped_notes],
                [requests as u64, requests as u64, dropped]
            );
        }
    }
}
