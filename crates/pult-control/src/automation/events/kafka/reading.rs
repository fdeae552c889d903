//! Turning one source's messages into events.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use krafka::ConsumerRecord;
use pult_store::{Address, Transaction};
use tokio::time::{Instant, sleep};

use super::cursor::{Cursor, Survey};
use super::link::{Access, Link, PATIENCE, Trouble, undelivered};
use super::message::event_of;
use super::spec::KafkaStatus;
use super::{KafkaSpec, KafkaState, Source, settled};
use crate::automation::events::{EventSource, accept};
use crate::error::Result;
use crate::model::{find, save};
use crate::plane::Plane;

const POLL: Duration = Duration::from_millis(500);
/// Between two looks at the partitions' ends, which also show whether the brokers are there.
const LOOK: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Reads until it is dropped.
pub async fn follow(plane: Arc<Plane>, address: Address, access: Access) {
    let (mut pause, mut logged) = (SHORTEST_PAUSE, String::new());
    loop {
        let mut session = Session { plane: &plane, address: &address, access: &access, has_read: false };
        let ended = Box::pin(session.run()).await;
        if session.has_read {
            (pause, logged) = (SHORTEST_PAUSE, String::new());
        }
        if let Err(Trouble(problem)) = ended {
            // An error has been logged where it arose.
            let _ = note_failure(&plane, &address, Some(&access.spec), &problem).await;
            if problem != logged {
                tracing::warn!("{address} cannot be read: {problem}");
                logged = problem;
            }
        }
        sleep(pause).await;
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Unless the source has been switched off since, or no longer has the settings that were `tried`.
pub async fn note_failure(
    plane: &Plane,
    address: &Address,
    tried: Option<&KafkaSpec>,
    problem: &str,
) -> Result<()> {
    let mut tx = plane.store.write().await?;
    let is_current = |source: &Source| settled(source).is_some_and(|spec| tried.is_none_or(|it| it == spec));
    let Some(source) = find::<EventSource>(&mut tx, address).await?.filter(is_current) else { return Ok(()) };
    let mut state = source.state.kafka.unwrap_or_default();
    state.fail(problem);
    publish(&mut tx, address, state).await?;
    Ok(tx.commit().await?)
}

pub async fn publish(tx: &mut Transaction, address: &Address, state: KafkaState) -> Result<()> {
    let Some(mut source) = find::<EventSource>(tx, address).await? else { return Ok(()) };
    if source.state.kafka.as_ref() != Some(&state) {
        source.state.kafka = Some(state);
        save::<EventSource>(tx, &source).await?;
    }
    Ok(())
}

/// One set of connections. It ends without trouble when what it began with no longer holds.
struct Session<'a> {
    plane: &'a Plane,
    address: &'a Address,
    access: &'a Access,
    /// It has stored a message, or has seen that none waits.
    has_read: bool,
}

/// Since when each partition that has more has stood at its offset.
type Standstills = BTreeMap<(String, i32, i64), Instant>;

impl Session<'_> {
    async fn run(&mut self) -> Result<(), Trouble> {
        // Before the survey: offsets that are stored after it may lie past the ends that it saw.
        let mut stored = Cursor::load(&mut self.plane.store.read().await?, self.address).await?;
        let link = Link::open(self.access).await?;
        let mut survey = link.survey().await?;
        // No operation confirms a secret's new value.
        link.try_fetching(&survey).await?;
        let mut cursor = stored.clone();
        cursor.settle(&survey, self.access.spec.start);
        link.seek(&cursor).await?;
        let mut standstills = Standstills::new();
        loop {
            if !self.note(&cursor, &survey, &mut stored).await? {
                return Ok(());
            }
            let next_look = Instant::now() + LOOK;
            while Instant::now() < next_look {
                let Some(records) = link.poll(POLL).await? else { return Ok(()) };
                if !self.store(&records, &mut stored).await? {
                    return Ok(());
                }
                if !records.is_empty() {
                    self.has_read = true;
                    // One busy partition may keep the others waiting.
                    standstills.clear();
                }
            }
            cursor = stored.clone();
            link.catch_up(&mut cursor).await;
            survey = link.survey().await?;
            if !cursor.covers(&survey) {
                return Ok(());
            }
            standstills = watch_standstills(&standstills, &cursor, &survey)?;
            self.has_read |= standstills.is_empty();
        }
    }

    /// Gives a transaction only while the source is still this one, and nobody else has moved its
    /// cursor. So a deposed leader, or one with old settings, stores nothing.
    async fn begin(&self, stored: &Cursor) -> Result<Option<(Transaction, Source)>> {
        let mut tx = self.plane.store.write().await?;
        let source = find::<EventSource>(&mut tx, self.address).await?;
        let Some(source) = source.filter(|source| settled(source) == Some(&self.access.spec)) else {
            return Ok(None);
        };
        Ok((Cursor::load(&mut tx, self.address).await? == *stored).then_some((tx, source)))
    }

    /// Stores the cursor and the state where they have changed. False if that is no longer this session's to do.
    async fn note(&self, cursor: &Cursor, survey: &Survey, stored: &mut Cursor) -> Result<bool> {
        let source = find::<EventSource>(&mut self.plane.store.read().await?, self.address).await?;
        let shown = source.and_then(|source| source.state.kafka).unwrap_or_default();
        // A new connection does not show that what failed works again.
        let is_doubtful = shown.status == KafkaStatus::Failing && !self.has_read;
        let state = if is_doubtful { shown.clone() } else { KafkaState::reading(cursor, survey) };
        if cursor == stored && state == shown {
            return Ok(true);
        }
        let Some((mut tx, _)) = self.begin(stored).await? else { return Ok(false) };
        cursor.store(&mut tx, self.address).await?;
        publish(&mut tx, self.address, state).await?;
        tx.commit().await?;
        stored.clone_from(cursor);
        Ok(true)
    }

    /// Whether all were stored. While the rules are behind, the rest waits here and on the brokers.
    async fn store(&self, mut records: &[ConsumerRecord], stored: &mut Cursor) -> Result<bool> {
        while !records.is_empty() {
            let Some((mut tx, source)) = self.begin(stored).await? else { return Ok(false) };
            let mut cursor = stored.clone();
            while let [record, rest @ ..] = records {
                let ConsumerRecord { topic, partition, offset, .. } = record;
                let accepted = match event_of(record, !source.spec.hidden_fields.is_empty()) {
                    Ok(event) => accept(&mut tx, &source, event).await,
                    Err(error) => Err(error),
                };
                match accepted {
                    Ok(_) => {}
                    Err(error) if error.0.status == 429 => break,
                    Err(error) if error.0.status >= 500 => return Err(error),
                    Err(error) => {
                        cursor.skip(1, format!("offset {offset} of {topic}/{partition}: {}", error.0.detail))
                    }
                }
                cursor.move_to(topic, *partition, offset + 1);
                records = rest;
            }
            cursor.store(&mut tx, self.address).await?;
            tx.commit().await?;
            *stored = cursor;
            if !records.is_empty() {
                sleep(POLL).await;
            }
        }
        Ok(true)
    }
}

fn watch_standstills(before: &Standstills, cursor: &Cursor, survey: &Survey) -> Result<Standstills, Trouble> {
    let mut after = Standstills::new();
    for (topic, partition, next, _) in cursor.behind(survey) {
        let place = (topic.to_owned(), partition, next);
        let since = before.get(&place).copied().unwrap_or_else(Instant::now);
        if since.elapsed() > PATIENCE {
            return Err(undelivered(topic, partition));
        }
        after.insert(place, since);
    }
    Ok(after)
}
