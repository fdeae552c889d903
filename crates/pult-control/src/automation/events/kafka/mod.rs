//! Kafka topics as a source of events.
//!
//! pult joins no consumer group and commits no offset to the brokers. Its offsets are stored in the
//! transaction that stores the events, so each message becomes one event whatever crashes.

mod cursor;
mod link;
mod message;
mod reading;
mod spec;

use std::collections::HashMap;
use std::sync::Arc;

use pult_engine::{StepError, StepResult};
use pult_store::{Address, Wake};
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use self::cursor::Cursor;
use self::link::{Access, Link, Trouble};
pub use self::spec::{KafkaSpec, KafkaState};
use super::EventSource;
use crate::error::Result;
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, all, find};
use crate::plane::Plane;

type Source = Typed<EventSource>;

/// What the source asks to have read, unless it is of another type, switched off or on its way out.
fn wanted(source: &Source) -> Option<&KafkaSpec> {
    source.spec.kafka.as_ref().filter(|_| EventSource::is_open(source))
}

/// The same, but nothing while a change may still be undone: reading by it would forget the offsets before it.
fn settled(source: &Source) -> Option<&KafkaSpec> {
    wanted(source).filter(|_| !source.previous.as_ref().is_some_and(Value::is_object))
}

/// A change is done once the brokers have answered a fetch of every partition, and the place to read
/// from is stored. So no message that is written afterwards is missed.
pub async fn confirm(attempt: &Attempt, source: &Source) -> StepResult {
    let Some(spec) = wanted(source) else { return rest(attempt, source).await };
    let mut reader = attempt.app.store.read().await?;
    let access = Access::of(&attempt.app, &mut reader, source, spec).await?;
    // A change of labels, or an undo, does not depend on the brokers.
    if Cursor::load(&mut reader, &source.address).await?.confirmed == access.mark {
        return Ok(());
    }
    drop(reader);
    let refused = |trouble: Trouble| StepError::fail("kafka_unreadable", trouble.0);
    let link = Link::open(&access).await.map_err(refused)?;
    let survey = link.survey().await.map_err(refused)?;
    link.try_fetching(&survey).await.map_err(refused)?;

    let mut tx = attempt.write().await?;
    // A later change has its own operation.
    if find::<EventSource>(&mut tx, &source.address).await?.as_ref().and_then(wanted) != Some(spec) {
        return Ok(());
    }
    let mut cursor = Cursor::load(&mut tx, &source.address).await?;
    cursor.note_brokers(&access.brokers_mark, &survey);
    // The leader may have read on since the survey.
    cursor.extend(&survey, spec.start);
    cursor.confirmed = access.mark;
    cursor.store(&mut tx, &source.address).await?;
    reading::publish(&mut tx, &source.address, KafkaState::reading(&cursor, &survey)).await?;
    Ok(tx.commit().await?)
}

/// No reader stores anything once the switch is committed. Switching it on again asks the brokers anew.
async fn rest(attempt: &Attempt, source: &Source) -> StepResult {
    if source.spec.kafka.is_none() || source.spec.enabled {
        return Ok(());
    }
    let mut tx = attempt.write().await?;
    let Some(source) = find::<EventSource>(&mut tx, &source.address).await?.filter(|it| !it.spec.enabled)
    else {
        return Ok(());
    };
    let mut cursor = Cursor::load(&mut tx, &source.address).await?;
    cursor.confirmed.clear();
    cursor.store(&mut tx, &source.address).await?;
    let mut state = source.state.kafka.unwrap_or_default();
    state.switch_off();
    reading::publish(&mut tx, &source.address, state).await?;
    Ok(tx.commit().await?)
}

/// For each source, the mark of what its task was started with, and the task.
type Readers = HashMap<Address, (String, AbortOnDropHandle<()>)>;

/// Reads each source in a task of its own, which starts anew when the source or one of its secrets changes.
pub async fn keep(plane: &Arc<Plane>) {
    let (mut readers, mut wakes) = (Readers::new(), plane.store.subscribe());
    loop {
        // An error has been logged where it arose, and the next round tries again.
        let _ = round(plane, &mut readers).await;
        wakes
            .wait(|wake| matches!(wake, Wake::Collection(name) if name == EventSource::ABOUT.collection))
            .await;
    }
}

async fn round(plane: &Arc<Plane>, readers: &mut Readers) -> Result<()> {
    let (mut reader, mut live, mut failed) = (plane.store.read().await?, Vec::new(), Vec::new());
    for source in all::<EventSource>(&mut reader).await? {
        let Some(spec) = settled(&source) else { continue };
        let access = match Access::of(plane, &mut reader, &source, spec).await {
            Ok(access) => access,
            Err(error) => {
                failed.push((source.address, error.0.detail));
                continue;
            }
        };
        let address = &source.address;
        if readers.get(address).is_none_or(|(mark, task)| *mark != access.mark || task.is_finished()) {
            let mark = access.mark.clone();
            let task = tokio::spawn(reading::follow(Arc::clone(plane), source.address.clone(), access));
            readers.insert(address.clone(), (mark, AbortOnDropHandle::new(task)));
        }
        live.push(source.address);
    }
    drop(reader);
    readers.retain(|address, _| live.contains(address));
    for (address, problem) in failed {
        reading::note_failure(plane, &address, None, &problem).await?;
    }
    Ok(())
}
