//! Asking SpiceDB: for a caller's rights, for a change's confirmation, and for an operation's requester.

use std::time::Duration;

use pult_engine::StepResult;
use pult_store::{Record, Wake};
use tokio::time::{Instant, timeout_at};

use super::tuple::{COLLECTIONS, Tuple};
use super::{SpiceDb, outbox, unavailable};
use crate::auth::Relationship;
use crate::auth::relationship::Held;
use crate::error::Result;
use crate::model::programs::Attempt;
use crate::model::{Kind as _, typed};
use crate::plane::Plane;

/// How long a request waits for a right that was just granted, such as that to the agent which its caller made.
const GRACE: Duration = Duration::from_secs(1);
/// A wait shorter than this is not worth a write to report it.
const NOTEWORTHY: Duration = Duration::from_millis(250);

/// Whether the outbox was rid of the topic by the deadline.
async fn await_delivery(plane: &Plane, topic: &str, deadline: Instant) -> Result<bool> {
    let mut wakes = plane.store.subscribe();
    while plane.store.read().await?.has_relationship_updates(topic).await? {
        if Instant::now() >= deadline || plane.draining.is_cancelled() {
            return Ok(false);
        }
        let _ = timeout_at(deadline, wakes.wait(|wake| *wake == Wake::Relationships)).await;
    }
    Ok(true)
}

impl SpiceDb {
    /// Splits relationships into those that SpiceDB affirms and the rest.
    pub(in crate::auth) async fn affirm(
        &self,
        plane: &Plane,
        held: Vec<Held>,
    ) -> Result<(Vec<Held>, Vec<Held>)> {
        if held.is_empty() {
            return Ok((held, Vec::new()));
        }
        let deadline = Instant::now() + GRACE;
        for new in held.iter().filter(|held| held.is_new) {
            if !await_delivery(plane, &outbox::topic_of_spec(&new.address, &new.spec()), deadline).await? {
                break;
            }
        }
        let token = self.last_write(&mut plane.store.read().await?).await?;
        let question = |held: &Held| Tuple::question(&held.address.namespace, &held.spec());
        let questions: Vec<_> = held.iter().filter_map(question).collect();
        let affirmed = self.client.check(&questions, &token).await?;
        Ok(held.into_iter().partition(|held| question(held).is_some_and(|asked| affirmed.contains(&asked))))
    }

    /// Whether the record's updates are written. A relationship is also read back.
    async fn has_confirmed(&self, plane: &Plane, record: &Record) -> Result<bool> {
        let mut reader = plane.store.read().await?;
        if reader.has_relationship_updates(&outbox::topic(record)?).await? {
            return Ok(false);
        }
        if record.address.collection != Relationship::ABOUT.collection {
            return Ok(true);
        }
        let (namespace, spec) = (&record.address.namespace, typed::<Relationship>(record)?.spec);
        let Some(tuple) = Tuple::of_spec(namespace, &spec) else { return Ok(true) };
        // Another record may say the same by now.
        let in_force = Relationship::find(&mut reader, namespace, &spec).await?;
        let is_wanted = in_force.is_some_and(|current| current.spec.subject == spec.subject);
        let token = self.last_write(&mut reader).await?;
        drop(reader);
        Ok(self.client.check(std::slice::from_ref(&tuple), &token).await?.contains(&tuple) == is_wanted)
    }
}

/// Waits, for as long as that takes, until SpiceDB has what the record says.
pub async fn confirm(attempt: &Attempt, record: &Record) -> StepResult {
    let (plane, is_mirrored) = (&attempt.app, COLLECTIONS.contains(&record.address.collection.as_str()));
    let Some(spicedb) = plane.spicedb.as_ref().filter(|_| is_mirrored) else { return Ok(()) };
    let (mut wakes, began, mut reported) = (plane.store.subscribe(), Instant::now(), String::new());
    loop {
        // Another server has turned SpiceDB off.
        if super::ledger::Ledger::load(&mut plane.store.read().await?).await?.is_none() {
            return Ok(());
        }
        let detail = match spicedb.has_confirmed(plane, record).await {
            Ok(true) => return Ok(()),
            Ok(false) => "waiting for SpiceDB".to_owned(),
            Err(error) => format!("waiting: {}", error.0.detail),
        };
        if detail != reported && began.elapsed() > NOTEWORTHY {
            attempt.report(detail.clone()).await?;
            reported = detail;
        }
        wakes.wait(|wake| *wake == Wake::Relationships).await;
    }
}

/// Returns once the operation may be shown.
pub async fn await_requester(plane: &Plane, operation_id: &str, deadline: Instant) -> Result<()> {
    if await_delivery(plane, operation_id, deadline).await? {
        return Ok(());
    }
    Err(unavailable(
        "SpiceDB has not confirmed the operation's requester; it shows and starts once that is so",
    ))
}
