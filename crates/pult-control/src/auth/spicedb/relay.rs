//! Keeping SpiceDB in step with the store: the outbox in order, and a full comparison now and then.
//!
//! Two relays may overlap. The mark fences their writes to SpiceDB, and the ledger those to the store.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use pult_api::secret::random_bytes;
use pult_store::{Filter, Wake};
use tokio::time::{Instant, sleep};

use super::ledger::{self, Ledger};
use super::tuple::{COLLECTIONS, OPERATION, Tuple, Update};
use super::{BATCH, Fault, SpiceDb, schema};
use crate::error::{Error, Result};
use crate::plane::Plane;

/// How soon it is noticed that SpiceDB has lost the schema or the data.
const INSPECT_EVERY: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(500);

pub async fn keep_in_step(plane: &Plane) {
    let Some(spicedb) = &plane.spicedb else { return };
    let (mut reported, mut reconcile_at) = (None, Instant::now());
    loop {
        let Err(error) = follow(plane, spicedb, &mut reported, &mut reconcile_at).await;
        if reported.as_ref() != Some(&error.0.detail) {
            tracing::warn!("relationships are waiting: {}", error.0.detail);
            reported = Some(error.0.detail);
        }
        sleep(PAUSE).await;
    }
}

async fn follow(
    plane: &Plane,
    spicedb: &SpiceDb,
    reported: &mut Option<String>,
    reconcile_at: &mut Instant,
) -> Result<std::convert::Infallible> {
    let mut wakes = plane.store.subscribe();
    loop {
        let mut relay = Relay::inspect(plane, spicedb).await?;
        let inspect_at = Instant::now() + INSPECT_EVERY;
        if Instant::now() >= *reconcile_at || !relay.ledger.is_complete {
            relay.reconcile().await?;
            *reconcile_at = Instant::now() + spicedb.reconcile_every;
        }
        while Instant::now() < inspect_at.min(*reconcile_at) {
            if !relay.deliver().await? {
                if reported.take().is_some() {
                    tracing::info!("SpiceDB has all relationships again");
                }
                wakes.wait(|wake| *wake == Wake::Relationships).await;
            }
        }
    }
}

struct Relay<'a> {
    plane: &'a Plane,
    spicedb: &'a SpiceDb,
    /// As it is stored, for all that this relay knows.
    ledger: Ledger,
    /// What the outbox has touched since the last reconcile began.
    delivered: HashSet<Tuple>,
}

impl<'a> Relay<'a> {
    /// Installs the schema, and finds the mark where the ledger says or else starts a new generation.
    async fn inspect(plane: &'a Plane, spicedb: &'a SpiceDb) -> Result<Self> {
        let mut reader = plane.store.read().await?;
        let (ledger, epoch) = (Ledger::load(&mut reader).await?, reader.snapshot_head().await?.epoch);
        drop(reader);
        let turned_off = "a server has started without --spicedb, which turns it off; restart this one too";
        let ledger = ledger.ok_or_else(|| Error::new(503, "authorizer_unavailable", turned_off))?;
        let mut relay = Self { plane, spicedb, ledger, delivered: HashSet::new() };
        let client = &spicedb.client;
        if let Some(merged) = schema::merge(&client.read_schema().await?, &spicedb.prefix)? {
            client.write_schema(merged).await?;
            tracing::info!("pult's definitions have been written to SpiceDB's schema");
        }
        let marks = client.read(ledger::DEFINITION, None).await?;
        let is_at = |ledger: &Ledger| ledger.is_usable(spicedb, epoch) && marks.tuples == [ledger.mark()];
        if is_at(&relay.ledger.next()) {
            // The answer to a write was lost. Its updates are still in the outbox, and do no harm twice.
            relay.store(Ledger { token: marks.token, ..relay.ledger.next() }, None).await?;
        } else if !is_at(&relay.ledger) {
            relay.start_generation(marks.tuples, epoch).await?;
        }
        Ok(relay)
    }

    /// From here until a reconcile has ended, SpiceDB is asked nothing.
    async fn start_generation(&mut self, marks: Vec<Tuple>, epoch: u64) -> Result<()> {
        if self.ledger.is_complete {
            self.store(Ledger::blank(self.plane), None).await?;
        }
        if !marks.iter().all(|mark| self.ledger.owns(mark)) {
            return Err(Fault::Foreign.into());
        }
        let (prefix, generation) = (self.spicedb.prefix.clone(), hex::encode(random_bytes::<8>()));
        let fresh = Ledger { prefix, epoch, generation, ..Ledger::blank(self.plane) };
        let expected = marks.first().map(|mark| mark.subject.clone());
        let updates: Vec<_> = marks.into_iter().map(Tuple::delete).chain([fresh.mark().touch()]).collect();
        let token = self.spicedb.client.write((ledger::DEFINITION, expected.as_ref()), &updates).await?;
        self.store(Ledger { token, ..fresh }, None).await
    }

    /// Moves the ledger on, and drops the outbox up to `delivered`.
    async fn store(&mut self, next: Ledger, delivered: Option<i64>) -> Result<()> {
        let mut tx = self.plane.store.write().await?;
        if Ledger::load(&mut tx).await?.as_ref() != Some(&self.ledger) {
            return Err(Fault::Overtaken.into());
        }
        next.save(&mut tx).await?;
        // Dropping nothing still wakes those who wait for the ledger.
        tx.forget_relationship_updates(delivered.unwrap_or(0)).await?;
        tx.commit().await?;
        self.ledger = next;
        Ok(())
    }

    async fn write(&mut self, mut updates: Vec<Update>, delivered: Option<i64>) -> Result<()> {
        let (mark, next) = (self.ledger.mark(), self.ledger.next());
        updates.extend([mark.clone().delete(), next.mark().touch()]);
        let token = self.spicedb.client.write((ledger::DEFINITION, Some(&mark.subject)), &updates).await?;
        self.store(Ledger { token, ..next }, delivered).await
    }

    /// Writes the start of the outbox. False if it was empty.
    async fn deliver(&mut self) -> Result<bool> {
        let rows = self.plane.store.read().await?.relationship_updates(BATCH).await?;
        let mut queued = Vec::new();
        for (sequence, document) in &rows {
            queued.push((*sequence, serde_json::from_str::<Update>(document)?));
        }
        // A new owner follows the old one's removal directly, and goes in the same write.
        queued.pop_if(|(_, last)| rows.len() == BATCH && last.tuple.relation == "owner" && !last.is_present);
        let Some(&(delivered, _)) = queued.last() else { return Ok(false) };
        // SpiceDB takes one update for a relationship in a write.
        let latest: HashMap<_, _> = queued.into_iter().map(|(_, it)| (it.tuple, it.is_present)).collect();
        self.delivered.extend(latest.keys().cloned());
        let updates = latest.into_iter().map(|(tuple, is_present)| Update { tuple, is_present }).collect();
        self.write(updates, Some(delivered)).await?;
        Ok(true)
    }

    /// Makes SpiceDB hold what the store says. What changes meanwhile is in the outbox, which comes after.
    async fn reconcile(&mut self) -> Result<()> {
        // So that what is merely on its way does not count as drift.
        self.deliver().await?;
        self.delivered.clear();
        let (actual, wanted) = (self.held_by_spicedb().await?, self.held_by_store().await?);
        let surplus = actual.difference(&wanted).cloned().map(Tuple::delete);
        let mut updates: Vec<_> =
            surplus.chain(wanted.difference(&actual).cloned().map(Tuple::touch)).collect();
        // These may have been read before they were written.
        updates.retain(|update| !self.delivered.contains(&update.tuple));
        for batch in updates.chunks(BATCH) {
            self.write(batch.to_vec(), None).await?;
        }
        if !self.ledger.is_complete {
            self.store(Ledger { is_complete: true, ..self.ledger.clone() }, None).await?;
            tracing::info!("SpiceDB decides now, after {} updates", updates.len());
        } else if !updates.is_empty() {
            tracing::info!(
                "{} relationships in SpiceDB differed from the store's, and were set right",
                updates.len()
            );
        }
        self.sweep_operations().await
    }

    /// The outbox goes on between pages, since operations wait for it.
    async fn held_by_spicedb(&mut self) -> Result<HashSet<Tuple>> {
        let mut found = HashSet::new();
        for (definition, relations) in schema::relations() {
            if relations.is_empty() || [OPERATION, ledger::DEFINITION].contains(&definition.as_str()) {
                continue;
            }
            let mut cursor = None;
            loop {
                let page = self.spicedb.client.read(&definition, cursor).await?;
                found.extend(page.tuples.into_iter().filter(|it| relations.contains(&it.relation.as_str())));
                self.deliver().await?;
                let Some(next) = page.next else { break };
                cursor = Some(next);
            }
        }
        Ok(found)
    }

    async fn held_by_store(&self) -> Result<HashSet<Tuple>> {
        let (mut reader, mut found) = (self.plane.store.read_at_length().await?, HashSet::new());
        for filter in COLLECTIONS.map(Filter::collection) {
            let mut after = None;
            loop {
                let mut page = reader.list(&filter, after.as_ref(), BATCH).await?;
                for record in &page {
                    found.extend(Tuple::of_record(record)?);
                }
                let Some(last) = page.pop() else { break };
                after = Some(last.address);
            }
        }
        Ok(found)
    }

    /// Removes the requesters of operations that have ended. They may be many, so the outbox goes on meanwhile.
    async fn sweep_operations(&mut self) -> Result<()> {
        let mut cursor = None;
        loop {
            let page = self.spicedb.client.read(OPERATION, cursor).await?;
            let open = self.plane.store.read().await?.open_requesters().await?;
            let open: HashSet<_> = open.iter().filter_map(|(id, by)| Tuple::of_operation(id, by)).collect();
            let ended = page.tuples.into_iter().filter(|tuple| !open.contains(tuple));
            let updates: Vec<_> = ended.map(Tuple::delete).collect();
            if !updates.is_empty() {
                self.write(updates, None).await?;
            }
            self.deliver().await?;
            let Some(next) = page.next else { return Ok(()) };
            cursor = Some(next);
        }
    }
}
