//! Finding one page of requests among the chunks, with a bounded effort.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use pult_api::activity::{ActivityItem, Call, CallType, Caller, Entry, Outcome, RequestId, Summary};
use pult_api::budget::Payer;
use pult_api::money::Amount;
use pult_store::{ChunkHead, Reader};

use super::owners::Owners;
use crate::error::Result;
use crate::plane::Plane;

const HEADS_AT_ONCE: usize = 32;
/// The effort for a page, in bytes read. A row costs some besides its own.
const PAGE_EFFORT: usize = 16 << 20;
const ROW_EFFORT: usize = 4 << 10;

pub struct Search {
    pub namespace: Option<String>,
    /// Ids sort by arrival, so this is at once the range of time, the cursor and a wanted id.
    pub ids: Range<RequestId>,
    pub key: Option<String>,
    pub owner: Option<String>,
    pub model: Option<String>,
    pub agent: Option<String>,
    pub call_type: Option<CallType>,
    pub outcomes: Option<Vec<Outcome>>,
    pub status: Option<u16>,
}

pub struct Found {
    pub items: Vec<ActivityItem>,
    /// The rest has ids below this one.
    pub next: Option<RequestId>,
}

struct Scan<'a> {
    search: &'a Search,
    reader: Reader,
    owners: Owners,
    /// One more than the page takes, to learn whether another follows.
    room: usize,
    /// The newest matches so far, each with the hash of its owner.
    newest: BTreeMap<RequestId, (ActivityItem, Option<[u8; 8]>)>,
    effort: usize,
}

impl Search {
    pub async fn page(&self, plane: &Plane, limit: usize) -> Result<Found> {
        let (reader, owners) = (plane.store.read_at_length().await?, Owners::default());
        let mut scan =
            Scan { search: self, reader, owners, room: limit + 1, newest: BTreeMap::new(), effort: 0 };
        let mut next = scan.run().await?;
        let mut newest = scan.newest.split_off(&next.unwrap_or(self.ids.start));
        if newest.len() > limit {
            newest.pop_first();
            next = newest.keys().next().copied();
        }
        let mut items = Vec::new();
        for (mut item, owner) in newest.into_values().rev() {
            item.owner =
                scan.owners.of(&mut scan.reader, &item.namespace, Caller { key: &item.key, owner }).await?;
            item.agent = item.agent.or_else(|| Some(item.owner.as_ref()?.strip_prefix("agent:")?.to_owned()));
            items.push(item);
        }
        Ok(Found { items, next })
    }

    fn admits(&self, call: &Call<'_>) -> bool {
        let is_llm = call.call_type == CallType::Llm;
        self.call_type.is_none_or(|wanted| wanted == call.call_type)
            && self.outcomes.as_ref().is_none_or(|wanted| wanted.contains(&call.outcome))
            && self.status.is_none_or(|wanted| Some(wanted) == call.status)
            && self.model.as_deref().is_none_or(|model| is_llm && [call.target, call.route].contains(&model))
            && self.agent.as_deref().is_none_or(|agent| is_llm || call.target == agent)
    }
}

impl Scan<'_> {
    /// Where it gave up before the end, it gives the id from which on it has seen everything.
    async fn run(&mut self) -> Result<Option<RequestId>> {
        let Search { namespace, ids, .. } = self.search;
        let (times, mut after) = ((ids.start.arrival(), ids.end.arrival()), None);
        loop {
            let heads = self
                .reader
                .activity_heads(namespace.as_deref(), times, after.as_ref(), HEADS_AT_ONCE)
                .await?;
            if heads.is_empty() {
                return Ok(None);
            }
            for head in heads {
                let seen_from = RequestId::first_at(head.last + Duration::from_millis(1));
                let is_full = self.newest.len() == self.room && self.newest.keys().next() >= Some(&seen_from);
                // A page must get further than its cursor, whatever that takes.
                if is_full || (self.effort > PAGE_EFFORT && seen_from < ids.end) {
                    return Ok(Some(seen_from));
                }
                self.read(&head).await?;
                after = Some(head);
            }
        }
    }

    async fn read(&mut self, head: &ChunkHead) -> Result<()> {
        let (search, namespace) = (self.search, head.namespace.as_str());
        let unreadable = |error: &_| tracing::error!("activity of {} is left out: {error}", head.last);
        self.effort += ROW_EFFORT + head.summary.len();
        let Ok(summary) = Summary::read(&head.summary).inspect_err(unreadable) else { return Ok(()) };
        let payer = |owner: &str| Some(Payer::owner(namespace, owner).to_bytes());
        let wanted_owner = search.owner.as_deref().map(payer);
        let mut callers = Vec::with_capacity(summary.callers.len());
        for &caller in &summary.callers {
            let is_owner = match wanted_owner {
                None => true,
                Some(hash) if caller.owner.is_some() => hash == caller.owner,
                Some(_) => self.owners.of(&mut self.reader, namespace, caller).await? == search.owner,
            };
            callers.push(is_owner && search.key.as_deref().is_none_or(|key| key == caller.key));
        }
        // A call to a model belongs to the agent that owns its key.
        let agent = search.agent.as_ref().map(|agent| payer(&format!("agent:{agent}")));
        let belongs = |call: &Call<'_>, caller: &Caller<'_>| {
            call.call_type == CallType::Agent || agent.is_none_or(|agent| agent == caller.owner)
        };
        let calls: Vec<_> = summary.calls.iter().map(|call| search.admits(call)).collect();
        let has_caller =
            |call| summary.callers.iter().zip(&callers).any(|(caller, fits)| *fits && belongs(call, caller));
        if !summary.calls.iter().zip(&calls).any(|(call, fits)| *fits && has_caller(call)) {
            return Ok(());
        }

        let packed = self.reader.activity_entries(head).await?;
        self.effort += ROW_EFFORT + packed.len();
        let mut entries = summary.entries(&packed).inspect_err(unreadable).unwrap_or_default();
        entries.retain(|it| {
            search.ids.contains(&it.id) && callers[it.caller as usize] && calls[it.call as usize]
        });
        entries.sort_unstable_by_key(|entry| Reverse(entry.id));
        for entry in entries {
            let (caller, call) =
                (&summary.callers[entry.caller as usize], &summary.calls[entry.call as usize]);
            if self.newest.len() == self.room && self.newest.keys().next() > Some(&entry.id) {
                break;
            }
            if belongs(call, caller) {
                self.newest.insert(entry.id, (item(namespace, caller.key, call, &entry), caller.owner));
            }
            if self.newest.len() > self.room {
                self.newest.pop_first();
            }
        }
        Ok(())
    }
}

fn item(namespace: &str, key: &str, call: &Call<'_>, entry: &Entry) -> ActivityItem {
    let named = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let target_if = |call_type| named(call.target).filter(|_| call.call_type == call_type);
    ActivityItem {
        at: entry.id.arrival(),
        request_id: entry.id.to_string(),
        namespace: namespace.into(),
        call_type: call.call_type,
        key: key.into(),
        owner: None,
        model: target_if(CallType::Llm),
        route: named(call.route),
        agent: target_if(CallType::Agent),
        operation: call.operation.into(),
        outcome: call.outcome,
        status: call.status,
        error_code: named(call.error_code),
        duration_ms: entry.duration_ms,
        first_byte_ms: entry.first_byte_ms,
        input_tokens: entry.input_tokens,
        cached_input_tokens: entry.cached_input_tokens,
        output_tokens: entry.output_tokens,
        reasoning_tokens: entry.reasoning_tokens,
        cost: Amount::from_trillionths(entry.cost_trillionths),
        estimated: entry.estimated,
    }
}
