//! The leader's part: clearing away the links of dead processes, and the units of deleted machines.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pult_store::Transaction;

use super::BATCH;
use crate::error::Result;
use crate::fleet::machines::{self, Contact, Machine};
use crate::fleet::units;
use crate::model::Kind as _;
use crate::plane::Plane;

/// How often a process that holds links says that it lives.
pub const BEAT: Duration = Duration::from_secs(3);
const LOOK: Duration = Duration::from_secs(1);
/// Looks are counted, and not time: clocks differ, and while the database is away nobody can beat.
const LOOKS_TO_DEATH: u32 = 12;

/// It never returns.
pub async fn keep(plane: &Arc<Plane>) {
    let mut seen = HashMap::new();
    loop {
        // An error has been logged where it arose.
        if bury_the_dead(plane, &mut seen).await.is_err() {
            seen.clear();
        }
        let _ = abandon_stranded(plane).await;
        tokio::time::sleep(LOOK).await;
    }
}

pub async fn disconnect(tx: &mut Transaction, machine: &str) -> Result<()> {
    tx.remove_link(machine).await?;
    machines::note_contact(tx, machine, Contact::Lost).await
}

/// `seen` counts how often each process was found at the same beat.
async fn bury_the_dead(plane: &Plane, seen: &mut HashMap<(String, i64), u32>) -> Result<()> {
    let processes = plane.store.read().await?.link_processes().await?;
    seen.retain(|pulse, _| processes.contains(pulse));
    for pulse in processes.into_iter().filter(|(process, _)| *process != plane.nodes.process) {
        let looks = seen.entry(pulse.clone()).or_default();
        *looks += 1;
        if *looks > LOOKS_TO_DEATH || !plane.store.is_shared() {
            while bury_some(plane, &pulse).await? {}
        }
    }
    Ok(())
}

/// Tells whether there may be more.
async fn bury_some(plane: &Plane, pulse: &(String, i64)) -> Result<bool> {
    let mut tx = plane.store.write().await?;
    if !tx.link_processes().await?.contains(pulse) {
        return Ok(false);
    }
    let links = tx.links_of(&pulse.0, BATCH).await?;
    for link in &links {
        disconnect(&mut tx, &link.machine).await?;
    }
    if links.len() < BATCH {
        tx.remove_link_process(&pulse.0).await?;
    }
    tx.commit().await?;
    Ok(links.len() == BATCH)
}

async fn abandon_stranded(plane: &Plane) -> Result<()> {
    let machines = Machine::ABOUT.collection;
    if plane.store.read().await?.stranded_units(machines, 1).await?.is_empty() {
        return Ok(());
    }
    let mut tx = plane.store.write().await?;
    for unit in tx.stranded_units(machines, BATCH).await? {
        units::abandon(plane, &mut tx, &unit).await?;
    }
    Ok(tx.commit().await?)
}
