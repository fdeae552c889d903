//! Event sources, and the rules that act on their events.
//!
//! An event is stored before it is acknowledged. One transaction ends its wait and stores each rule's
//! firing, and another moves a firing on and stores its command. So a rule fires once for an event,
//! however many processes try and wherever one of them dies.

mod acting;
mod address_guard;
mod delivery;
mod evaluation;
mod filling;
mod firing;
mod hiding;
mod intake;
mod judging;
pub mod kafka;
mod platform;
mod routes;
mod rule;
mod source;
mod throttle;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use futures_util::future::join_all;
pub use intake::{LARGEST_EVENT, NewEvent, accept};
pub use platform::{emit, emit_once};
use pult_store::{Filter, Record, Wake};
pub use rule::Rule;
pub use source::{EventSource, SourceType, guard_secret};
use tokio::time::{Instant, sleep};

use crate::after_restore::unconfirmed_since;
use crate::error::{Error, Result};
use crate::model::{About, Writer};
use crate::plane::Plane;

const EVENTS_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
/// Of sources, and of rules.
const MOST_IN_A_NAMESPACE: usize = 100;

/// In each loop, an error has been logged where it arose, and the next round tries again.
pub async fn keep(plane: &Arc<Plane>) {
    let firing = async {
        let mut wakes = plane.store.subscribe();
        loop {
            if !fire_some(plane).await.unwrap_or(false) {
                wakes.wait(|wake| *wake == Wake::Events).await;
            }
        }
    };
    let settling = async {
        loop {
            let is_busy = acting::settle(plane).await.unwrap_or(false);
            sleep(Duration::from_millis(if is_busy { 500 } else { 1000 })).await;
        }
    };
    let pruning = async {
        loop {
            sleep(Duration::from_secs(60)).await;
            let _ = prune(plane).await;
        }
    };
    let (sending, watching) = (delivery::keep_sending(plane), platform::watch_machines(plane));
    join_all([firing.boxed(), settling.boxed(), pruning.boxed(), sending.boxed(), watching.boxed()]).await;
}

/// Gives each source one turn, so that a flood from one holds up no other. False if nothing waited.
async fn fire_some(plane: &Arc<Plane>) -> Result<bool> {
    if is_held(plane).await? {
        return Ok(false);
    }
    let sources = plane.store.read().await?.sources_with_waiting_events().await?;
    let mut has_judged = false;
    for source in &sources {
        has_judged |= judging::judge_some(plane, source).boxed().await.is_ok();
    }
    acting::run_commands(plane).await?;
    Ok(has_judged)
}

/// After a restore, a replica may yet report that an editor was revoked.
async fn is_held(plane: &Plane) -> Result<bool> {
    Ok(unconfirmed_since(&mut plane.store.read().await?).await?.is_some())
}

async fn prune(plane: &Plane) -> Result<()> {
    let now = crate::clock::settled();
    let firings = plane.settings.retention.operations.map(|kept| now - kept).unwrap_or_default();
    loop {
        let (mut tx, began) = (plane.store.write().await?, Instant::now());
        if !tx.forget_events_before(now - EVENTS_KEPT, firings, 128).await? {
            return Ok(());
        }
        tx.commit().await?;
        sleep(began.elapsed()).await;
    }
}

/// What a source's or a rule's rows are stored under. A later one with the same id has another.
fn identity<Spec, State, Private>(record: &Record<Spec, State, Private>) -> String {
    format!("{}@{}", String::from(record.address.clone()), record.created_at.millis())
}

async fn check_room(writer: &mut Writer, about: &About, namespace: &str) -> Result<()> {
    let filter = Filter { namespace: Some(namespace.into()), ..Filter::collection(about.collection) };
    if writer.tx.list(&filter, None, MOST_IN_A_NAMESPACE + 1).await?.len() <= MOST_IN_A_NAMESPACE {
        return Ok(());
    }
    let detail =
        format!("a namespace holds at most {MOST_IN_A_NAMESPACE} {}; delete one first", about.collection);
    Err(Error::conflict("limit_reached", detail))
}

const fn yes() -> bool {
    true
}
