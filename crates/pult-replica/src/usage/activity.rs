//! Single requests: noted on the request path, and packed away from it.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use pult_api::activity::{Call, CallType, Caller, Chunk, Entry, Outcome, RequestId, Summary};
use pult_api::budget::Payer;
use pult_api::time::Time;
use pult_api::usage::UsageRow;

const LONGEST_CODE: usize = 64;

/// What is known of a request when it arrives.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub id: RequestId,
    pub operation: &'static str,
}

impl Ticket {
    pub(crate) fn millis_until(&self, time: Time) -> u32 {
        time.since(self.id.arrival()).as_millis().try_into().unwrap_or(u32::MAX)
    }
}

/// How a request ended, as its caller saw it.
pub struct Ending {
    pub(crate) outcome: Outcome,
    pub(crate) status: Option<u16>,
    error_code: Option<Box<str>>,
}

impl Ending {
    pub const fn new(outcome: Outcome, status: Option<u16>) -> Self {
        Self { outcome, status, error_code: None }
    }

    /// A provider may put any text where a code belongs, so only what looks like one is kept.
    pub fn with_code(self, code: &str) -> Self {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let code =
            if code.len() <= LONGEST_CODE && code.bytes().all(is_plain) { code } else { "upstream_error" };
        Self { error_code: Some(code.into()), ..self }
    }
}

/// Of a fixed size: who called what is in the ledger's row, which `entry.caller` numbers until packing.
pub struct Note {
    pub entry: Entry,
    pub operation: &'static str,
    pub route: Option<Arc<str>>,
    pub ending: Ending,
}

/// Distinct values, numbered as they come.
struct Numbering<K, V> {
    numbers: HashMap<K, u32>,
    values: Vec<V>,
}

impl<K: Hash + Eq, V> Numbering<K, V> {
    fn new() -> Self {
        Self { numbers: HashMap::default(), values: Vec::new() }
    }

    fn number(&mut self, key: K, value: V) -> u32 {
        *self.numbers.entry(key).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

/// `rows` are what the notes' callers number, each with its key's owner.
pub fn pack(rows: &[(UsageRow, Option<Payer>)], notes: &[Note]) -> Vec<Chunk> {
    let names: Vec<_> =
        rows.iter().map(|(row, _)| row.caller.split_once('/').unwrap_or(("", &row.caller))).collect();
    let mut groups = BTreeMap::<_, Vec<&Note>>::new();
    for note in notes {
        let (namespace, _) = names[note.entry.caller as usize];
        groups.entry((note.entry.id.arrival().start_of_minute(), namespace)).or_default().push(note);
    }
    let chunk = |namespace, notes: &[&Note]| {
        let (mut callers, mut calls) = (Numbering::new(), Numbering::new());
        let entries = notes.iter().map(|Note { entry, operation, route, ending }| {
            let ((row, owner), (_, key)) = (&rows[entry.caller as usize], names[entry.caller as usize]);
            let call = Call {
                call_type: if row.agent.is_some() { CallType::Agent } else { CallType::Llm },
                target: row.agent.as_deref().or(row.model.as_deref()).unwrap_or_default(),
                route: route.as_deref().unwrap_or_default(),
                operation,
                outcome: ending.outcome,
                status: ending.status,
                error_code: ending.error_code.as_deref().unwrap_or_default(),
            };
            let caller = Caller { key, owner: owner.map(Payer::to_bytes) };
            Entry { caller: callers.number(entry.caller, caller), call: calls.number(call, call), ..*entry }
        });
        let entries: Vec<_> = entries.collect();
        Chunk::new(namespace, &Summary { callers: callers.values, calls: calls.values }, &entries)
    };
    let parts = groups.iter().flat_map(|(&(_, namespace), notes)| {
        notes.chunks(Chunk::MOST_REQUESTS).map(move |part| (namespace, part))
    });
    parts.map(|(namespace, part)| chunk(namespace, part)).collect()
}
