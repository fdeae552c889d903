//! pult's own events.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use pult_api::automation::tree::RUN_LABEL;
use pult_api::time::Time;
use pult_store::{Address, Filter, Reader, Transaction};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::firing::StoredFiring;
use super::intake::{self, TRAIL};
use super::{EVENTS_KEPT, EventSource, NewEvent, SourceType, accept};
use crate::automation::runs::Run;
use crate::error::Result;
use crate::fleet::machines::Machine;
use crate::model::{Kind as _, Typed, typed};
use crate::plane::Plane;

/// For this long after a rule has acted on a resource, that resource's events count as the rule's doing.
const AFTERMATH: Duration = Duration::from_secs(600);
const LOST_AFTER_SECONDS: u32 = 60;
const LOOK: Duration = Duration::from_secs(2);

/// Tells the platform sources of a change, in the change's own transaction. `details` is an object.
pub async fn emit(tx: &mut Transaction, r#type: &str, resource: &Address, details: Value) -> Result<()> {
    Box::pin(emit_once(tx, None, r#type, resource, details)).await
}

/// The same for what may be noticed many times, and is told once for each `id`.
pub async fn emit_once(
    tx: &mut Transaction,
    id: Option<String>,
    r#type: &str,
    resource: &Address,
    details: Value,
) -> Result<()> {
    for source in listeners(tx, &resource.namespace).await? {
        let event = describe(tx, id.clone(), r#type, resource, &details).await?;
        accept(tx, &source, event).await?;
    }
    Ok(())
}

async fn listeners(reader: &mut Reader, namespace: &str) -> Result<Vec<Typed<EventSource>>> {
    let within = Some(namespace.to_owned()).filter(|name| !name.is_empty());
    let filter = Filter { namespace: within, ..Filter::collection(EventSource::ABOUT.collection) };
    let records = reader.list(&filter, None, usize::MAX).await?;
    let sources = records.iter().filter_map(|record| typed::<EventSource>(record).ok());
    let listens = |source: &Typed<EventSource>| {
        source.spec.r#type == SourceType::Platform
            && EventSource::is_open(source)
            && (source.private.hears_installation || !namespace.is_empty())
    };
    Ok(sources.filter(listens).collect())
}

async fn describe(
    reader: &mut Reader,
    id: Option<String>,
    r#type: &str,
    resource: &Address,
    details: &Value,
) -> Result<NewEvent> {
    let record = reader.get(resource).await?;
    let labels = record.as_ref().map(|record| record.labels.clone()).unwrap_or_default();
    let mut body =
        json!({"type": r#type, "resource": resource.to_string(), "id": resource.id, "labels": labels});
    details.as_object().into_iter().flatten().for_each(|(name, value)| body[name] = value.clone());

    let trail = Vec::from_iter(trail_of(reader, resource).await?).join(",");
    Ok(NewEvent { id, headers: BTreeMap::from([(TRAIL.into(), trail)]), body })
}

/// The rules that made or lately acted on the resource, on what owns it, or on the run that made it.
async fn trail_of(reader: &mut Reader, resource: &Address) -> Result<BTreeSet<String>> {
    let (mut trail, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), vec![resource.clone()]);
    while let Some(address) = open.pop() {
        let Some(record) = reader.get(&address).await?.filter(|_| seen.insert(address.clone())) else {
            continue;
        };
        for document in reader.firings_on(&address).await? {
            let cause: StoredFiring = pult_api::json::read(&document)?;
            if cause.made_at == Some(record.created_at) || Time::now().since(cause.shown.at) < AFTERMATH {
                trail.extend(cause.trail);
            }
        }
        // What a run makes in the installation has its parent in the run's namespace.
        let home = record.parent.as_ref().filter(|_| address.namespace.is_empty()).unwrap_or(&address);
        let run = record.labels.get(RUN_LABEL);
        open.extend(run.map(|id| Address::new(Run::ABOUT.collection, &home.namespace, id)));
        open.extend(record.parent);
    }
    Ok(trail)
}

/// A link also ends when a server restarts, so a machine is lost only once it has stayed away.
pub async fn watch_machines(plane: &Plane) {
    let since = Time::now();
    loop {
        sleep(LOOK).await;
        // An error has been logged where it arose, and the next round tries again.
        let _ = report_lost(plane, since).await;
    }
}

async fn report_lost(plane: &Plane, watching_since: Time) -> Result<()> {
    let (mut reader, now) = (plane.store.read().await?, Time::now());
    let sources = listeners(&mut reader, "").await?;
    if sources.is_empty() {
        return Ok(());
    }
    let mut news = Vec::new();
    for record in reader.list(&Filter::collection(Machine::ABOUT.collection), None, usize::MAX).await? {
        let state = typed::<Machine>(&record)?.state;
        // An older loss has been told, and its event may have been pruned.
        let is_recent = |since: &Time| now.since(*since) < EVENTS_KEPT / 2;
        let Some(since) = state.since.filter(|since| !state.connected && is_recent(since)) else { continue };
        for source in sources.iter().filter(|source| source.created_at <= since) {
            let grace =
                Duration::from_secs(source.spec.lost_after_seconds.unwrap_or(LOST_AFTER_SECONDS).into());
            let id = format!("machine.lost:{}:{}", record.address.id, since.millis());
            if since.max(watching_since) + grace <= now
                && intake::find(&mut reader, source, &id).await?.is_none()
            {
                let details = json!({"since": since});
                news.push((
                    source,
                    describe(&mut reader, Some(id), "machine.lost", &record.address, &details).await?,
                ));
            }
        }
    }
    drop(reader);
    for (source, event) in news {
        let mut tx = plane.store.write().await?;
        accept(&mut tx, source, event).await?;
        tx.commit().await?;
    }
    Ok(())
}
