//! What nodes tell of their machines. None of it counts as a revision.

use pult_api::fleet::facts::{Facts, ReportedFacts};
use pult_api::time::Time;
use pult_store::{Reader, Transaction};

use super::Machine;
use super::tidy::tidied;
use crate::error::Result;
use crate::model::{Typed, find, save};

pub enum Contact {
    Connected { via: Vec<String> },
    Lost,
}

pub const fn is_connected(machine: &Typed<Machine>) -> bool {
    machine.state.connected
}

/// It writes only what is news, and passes over a machine that is gone.
pub async fn note_contact(tx: &mut Transaction, machine: &str, contact: Contact) -> Result<()> {
    let Some(mut machine) = find::<Machine>(tx, &Machine::address(machine)).await? else { return Ok(()) };
    let (connected, via) = match contact {
        Contact::Connected { via } => (true, via),
        Contact::Lost => (false, Vec::new()),
    };
    let state = &mut machine.state;
    if (state.connected, &state.via) == (connected, &via) {
        return Ok(());
    }
    (state.connected, state.via, state.since) = (connected, via, Some(Time::now()));
    Machine::assess(&mut machine);
    save::<Machine>(tx, &machine).await
}

/// Facts rest beside the record, as its content, and go with it.
pub async fn note_facts(tx: &mut Transaction, machine: &str, facts: &Facts) -> Result<()> {
    let Some(mut record) = find::<Machine>(tx, &Machine::address(machine)).await? else { return Ok(()) };
    let facts = tidied(facts.clone());
    if facts_of(tx, machine).await?.is_some_and(|known| known.facts == facts) {
        return Ok(());
    }
    let reported_at = Time::now();
    let content = serde_json::to_vec(&ReportedFacts { reported_at, facts })?;
    tx.put_content(&record.address, &content).await?;
    record.state.facts_at = Some(reported_at);
    save::<Machine>(tx, &record).await
}

pub async fn facts_of(reader: &mut Reader, machine: &str) -> Result<Option<ReportedFacts>> {
    let content = reader.content(&Machine::address(machine)).await?;
    Ok(content.as_deref().map(serde_json::from_slice).transpose()?)
}
