//! Storing an event, from whatever source.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::automation::event::{Event, EventMeta, EventReceipt};
use pult_api::secret::{Sha256, random_id};
use pult_api::time::Time;
use pult_store::{Reader, Transaction};
use serde_json::Value;

use super::hiding::Hider;
use super::{EventSource, SourceType, identity};
use crate::access::Key;
use crate::error::{Error, Result};
use crate::model::{Claim, Typed};

pub const LARGEST_EVENT: usize = 1 << 20;
pub(super) const DEEPEST: usize = 64;
/// Names the rules that led to an event. A system that passes it on lets pult see a loop through it.
pub(super) const TRAIL: &str = "x-pult-trail";
pub(super) const LONGEST_TRAIL: usize = 8;
const MOST_WAITING: usize = 10_000;
const MOST_SECRETS: usize = 256;
const MOST_HEADER_BYTES: usize = 16 << 10;

pub struct NewEvent {
    /// A second event of the source with this id is dropped.
    pub id: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub body: Value,
}

/// A refusal writes nothing. A 429 asks for the same event later.
pub async fn accept(
    tx: &mut Transaction,
    source: &Typed<EventSource>,
    new: NewEvent,
) -> Result<EventReceipt> {
    let event = prepare(tx, source, new).await?;
    let (name, event_id) = (identity(source), event.meta.id.clone());
    if find(tx, source, &event_id).await?.is_some() {
        return Ok(EventReceipt { event_id, duplicate: true });
    }
    // pult's own events cannot be sent again.
    if source.spec.r#type != SourceType::Platform && tx.has_waiting_events(&name, MOST_WAITING).await? {
        let detail = format!(
            "{MOST_WAITING} events of {} wait for its rules; send this one again later",
            source.address
        );
        return Err(Error::new(429, "too_many_events", detail));
    }
    tx.add_event(&name, &Sha256::of(&event_id).to_string(), &serde_json::to_string(&event)?).await?;
    Ok(EventReceipt { event_id, duplicate: false })
}

pub(super) async fn find(
    reader: &mut Reader,
    source: &Typed<EventSource>,
    id: &str,
) -> Result<Option<Event>> {
    let document = reader.event(&identity(source), &Sha256::of(id).to_string()).await?;
    Ok(document.as_deref().map(serde_json::from_str).transpose()?)
}

/// The event as rules would see it.
pub(super) async fn prepare(
    reader: &mut Reader,
    source: &Typed<EventSource>,
    new: NewEvent,
) -> Result<Event> {
    check_limits(&new)?;
    let NewEvent { id, mut headers, mut body } = new;
    let trail = headers.remove(TRAIL).unwrap_or_default();
    let marks = trail.split(',').map(str::trim).filter(|mark| (1..=16).contains(&mark.len()));

    let mut hider = Hider { fields: &source.spec.hidden_fields, found: BTreeSet::new() };
    hider.value(&mut body, false);
    headers.retain(|name, _| !source.spec.hidden_fields.iter().any(|field| field.eq_ignore_ascii_case(name)));
    let headers = headers.iter().map(|(name, value)| (hider.text(name), hider.text(value))).collect();
    // An id that looks like a secret must still differ from others.
    let id = id.map(|id| if hider.text(&id) == id { id } else { format!("event-{:.32}", Sha256::of(id)) });
    if hider.found.len() > MOST_SECRETS {
        return Err(Error::new(
            413,
            "too_large",
            format!("an event may hold at most {MOST_SECRETS} secrets"),
        ));
    }
    let mut key_ids = BTreeSet::new();
    for hash in hider.found {
        let key = reader.claimant(&Claim::of_secret::<Key>(hash).value).await?.map(|key| key.address);
        key_ids.extend(key.filter(|key| key.namespace == source.address.namespace).map(|key| key.id));
    }
    let meta = EventMeta {
        id: id.unwrap_or_else(|| random_id("event")),
        source_id: source.address.id.clone(),
        received_at: Time::now(),
        headers,
        key_ids: key_ids.into_iter().collect(),
        trail: marks.take(LONGEST_TRAIL).map(String::from).collect(),
    };
    Ok(Event { meta, body })
}

fn check_limits(NewEvent { id, headers, body }: &NewEvent) -> Result<()> {
    if id.as_ref().is_some_and(|id| !(1..=512).contains(&id.len())) {
        return Err(Error::new(400, "invalid_request", "an event's id must be 1 to 512 bytes"));
    }
    if headers.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > MOST_HEADER_BYTES {
        return Err(Error::new(413, "too_large", "an event's headers may be at most 16 KiB"));
    }
    if is_deeper(body, DEEPEST) {
        return Err(Error::new(400, "too_deep", format!("an event may be nested at most {DEEPEST} deep")));
    }
    if body.to_string().len() > LARGEST_EVENT {
        return Err(Error::new(413, "too_large", "an event may be at most 1 MiB"));
    }
    Ok(())
}

pub(super) fn is_deeper(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|item| is_deeper(item, depth - 1)),
        Value::Object(fields) => depth == 0 || fields.values().any(|item| is_deeper(item, depth - 1)),
        _ => false,
    }
}
