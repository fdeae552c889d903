//! Usage in memory, folded as it arrives.

use std::hash::{BuildHasher as _, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use pult_api::snapshot::ReplicaRole;
use pult_api::time::Time;
use pult_api::usage::{Counts, UsageRow};

use crate::snapshot::Account;
use crate::{Subject, role_name};

const SHARDS: usize = 64;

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

/// Aligned so that two shards never share a cache line.
#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<HashMap<RowId, (Time, Counts)>>);

pub struct Ledger {
    shards: Box<[Shard]>,
    input_tokens: metrics::Counter,
    output_tokens: metrics::Counter,
}

impl Ledger {
    pub fn new(role: ReplicaRole) -> Self {
        let tokens = |kind| metrics::counter!("pult_tokens_total", "role" => role_name(role), "kind" => kind);
        Self {
            shards: (0..SHARDS).map(|_| Shard::default()).collect(),
            input_tokens: tokens("input"),
            output_tokens: tokens("output"),
        }
    }

    pub fn record(&self, account: Arc<Account>, subject: Subject, at: Time, counts: &Counts) {
        let id = RowId { caller: Caller(account), subject, minute: at.start_of_minute() };
        let mut shard = self.shards[FixedState::default().hash_one(&id.caller) as usize % SHARDS].0.lock();
        let (last, sum) = shard.entry(id).or_default();
        *last = at.max(*last);
        sum.add(counts);
    }

    pub fn is_empty(&self) -> bool {
        self.shards.iter().all(|shard| shard.0.lock().is_empty())
    }

    pub fn take(&self) -> Vec<UsageRow> {
        // The next rows will be about as many, and growing a table moves all of them.
        let taken = self.shards.iter().flat_map(|shard| {
            let mut rows = shard.0.lock();
            let room = rows.len();
            std::mem::replace(&mut *rows, HashMap::with_capacity_and_hasher(room, Default::default()))
        });
        taken
            .map(|(id, (at, counts))| {
                self.input_tokens.increment(counts.input_tokens);
                self.output_tokens.increment(counts.output_tokens);
                let mut caller = id.caller.0.id.to_string();
                let (model, agent) = match id.subject {
                    Subject::Model(model) => (Some(model.to_string()), None),
                    Subject::Agent(agent) => (None, Some(agent.to_string())),
                    Subject::AgentForToken(names) => {
                        let (agent, namespace) = &*names;
                        caller = format!("{namespace}/token:{caller}");
                        (None, Some(agent.clone()))
                    }
                };
                UsageRow { at, caller, model, agent, counts }
            })
            .collect()
    }
}
