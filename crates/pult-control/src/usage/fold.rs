//! From the inbox, where batches land as they are, into the sums by the minute.
//!
//! Filing a row costs far more than serving a request. So batches are left to gather while there
//! are many, and a key's rows are added up before they are filed.

use std::collections::BTreeMap;
use std::time::Duration;

use pult_api::usage::{UsageBatch, UsageRow};
use pult_store::{Transaction, UsageSlot, Wake};
use tokio::time::{Instant, sleep};

use super::{budgets, holder_of};
use crate::access::Key;
use crate::auth::SubjectType;
use crate::error::Result;
use crate::model::{typed, untyped};
use crate::plane::Plane;

/// A fold is followed by a rest this many times as long, which bounds its share of a core.
const REST_FACTOR: u32 = 30;
const LONGEST_REST: Duration = Duration::from_secs(30);
const BATCHES_AT_ONCE: usize = 256;
/// Few enough that a revocation which waits behind them is not held up.
const ROWS_A_TRANSACTION: usize = 32;

pub async fn keep_folding(plane: &Plane) {
    let mut wakes = plane.store.subscribe();
    loop {
        let began = Instant::now();
        // An error has been logged where it arose, and the batches stay for the next try.
        let _ = fold(plane).await;
        sleep((began.elapsed() * REST_FACTOR).min(LONGEST_REST)).await;
        wakes.wait(|wake| *wake == Wake::Usage).await;
    }
}

/// Files everything that had arrived when it was called.
pub async fn fold(plane: &Plane) -> Result<()> {
    let _turn = plane.folding.lock().await;
    loop {
        let batches = plane.store.read().await?.usage_inbox(BATCHES_AT_ONCE).await?;
        if batches.is_empty() {
            return Ok(());
        }
        let (numbers, is_last) =
            (batches.iter().map(|(number, _)| *number).collect(), batches.len() < BATCHES_AT_ONCE);
        let rows = tokio::task::spawn_blocking(move || add_up(&batches))
            .await
            .map_err(crate::error::Error::internal)?;
        if file_all(plane, numbers, &rows).await? && is_last {
            return Ok(());
        }
    }
}

fn add_up(batches: &[(i64, Vec<u8>)]) -> Vec<UsageRow> {
    let mut sums = BTreeMap::new();
    // Each was read once already, when it was accepted.
    for row in batches
        .iter()
        .filter_map(|(_, json)| serde_json::from_slice::<UsageBatch>(json).ok())
        .flat_map(|batch| batch.rows)
    {
        let sum: &mut UsageRow =
            sums.entry((row.at.start_of_minute(), row.caller, row.model, row.agent)).or_default();
        sum.at = row.at.max(sum.at);
        sum.counts.add(&row.counts);
        sum.durations.add(&row.durations);
    }
    sums.into_iter()
        .map(|((_, caller, model, agent), sum)| UsageRow { caller, model, agent, ..sum })
        .collect()
}

/// Each transaction takes out of the inbox exactly what it files or puts back, so a crash between
/// any two loses nothing and counts nothing twice. False if another process took some, and may not be done.
async fn file_all(plane: &Plane, batches: Vec<i64>, rows: &[UsageRow]) -> Result<bool> {
    let mut parts = rows.chunks(ROWS_A_TRANSACTION);
    let mut tx = plane.store.write().await?;
    if !tx.take_from_usage_inbox(&batches).await? {
        return Ok(false);
    }
    file(&mut tx, parts.next().unwrap_or_default()).await?;
    let mut waiting = Vec::new();
    for part in parts {
        let batch = UsageBatch { rows: part.to_vec(), ..UsageBatch::default() };
        waiting.push((tx.put_in_usage_inbox(&serde_json::to_vec(&batch)?).await?, part));
    }
    tx.commit().await?;
    for (number, part) in waiting {
        let mut tx = plane.store.write().await?;
        if !tx.take_from_usage_inbox(&[number]).await? {
            return Ok(false);
        }
        file(&mut tx, part).await?;
        tx.commit().await?;
    }
    Ok(true)
}

async fn file(tx: &mut Transaction, rows: &[UsageRow]) -> Result<()> {
    for row in rows {
        let (namespace, id) = row.caller.split_once('/').unwrap_or(("", &row.caller));
        let address = Key::address(namespace, id);
        let key = match tx.get(&address).await?.as_ref().map(typed::<Key>).transpose()? {
            Some(mut key) if key.private.last_used_at < Some(row.at) => {
                key.private.last_used_at = Some(row.at);
                tx.touch(&untyped::<Key>(&key)?).await?;
                Some(key)
            }
            None if id.starts_with("token:") => None,
            // Its owner still pays for the last calls of a key that has been deleted since.
            None => tx.last_seen(&address).await?.as_ref().map(typed::<Key>).transpose()?,
            unchanged => unchanged,
        };
        let owner = key.as_ref().map(|key| &key.spec.owner);
        let owning_agent = owner.filter(|owner| owner.category == SubjectType::Agent).map(|owner| &owner.id);
        let holder = match owner {
            Some(owner) => owner.to_string(),
            None => holder_of(tx, namespace, id).await?.unwrap_or_default(),
        };
        let slot = UsageSlot {
            at: row.at,
            namespace,
            key: id,
            model: row.model.as_deref().unwrap_or_default(),
            agent: row.agent.as_ref().or(owning_agent).map_or("", String::as_str),
            owner: &holder,
        };
        tx.add_usage(&slot, &row.counts, &row.durations).await?;
        if let Some(key) = key.filter(|_| row.counts.cost > Default::default()) {
            budgets::charge(tx, &key, row).await?;
        }
    }
    Ok(())
}
