//! Units: durable pieces of work for one machine. A step stores one here, and `nodes` carries it.

use pult_api::fleet::unit::{MOST_UNIT_BYTES, Order, Outcome};
use pult_api::time::Time;
pub use pult_store::UnitStatus as Status;
use pult_store::{Reader, Transaction, UnitRow};
use secrecy::ExposeSecret as _;
use serde_json::value::RawValue;

use crate::error::{Error, Result};
use crate::plane::Plane;

pub struct NewUnit {
    /// Never used for other work, even after [`forget`]: a node remembers the ids that it has run.
    pub id: String,
    pub machine: String,
    /// What the unit belongs to, such as an operation. A commit that changes the unit wakes `Wake::Units(holder)`.
    pub holder: String,
    pub order: Order,
}

#[derive(Clone, Debug)]
pub struct Unit {
    pub id: String,
    pub machine: String,
    pub status: Status,
    /// Once it has ended.
    pub outcome: Option<Outcome>,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub output_bytes: u64,
}

/// It does nothing if the id is known. The unit waits for as long as its machine is away.
pub async fn send(plane: &Plane, tx: &mut Transaction, unit: NewUnit) -> Result<()> {
    let order = serde_json::to_string(&unit.order)?;
    if order.len() > MOST_UNIT_BYTES {
        let detail = format!("the work for {} takes more than {} MiB", unit.machine, MOST_UNIT_BYTES >> 20);
        return Err(Error::new(400, "order_too_large", detail));
    }
    let sealed = plane.vault.encrypt_as(&order_name(&unit.id, &unit.machine), &order.into())?;
    Ok(tx.add_unit(&unit.id, &unit.machine, &unit.holder, &sealed).await?)
}

/// A unit that has not gone out ends as withdrawn at once. For any other, the node is asked until it answers.
pub async fn stop(tx: &mut Transaction, id: &str) -> Result<()> {
    Ok(tx.stop_unit(id).await?)
}

pub async fn find(plane: &Plane, reader: &mut Reader, id: &str) -> Result<Option<Unit>> {
    reader.unit(id).await?.filter(|row| !row.holder.is_empty()).map(|row| open(plane, row)).transpose()
}

/// In the order of their ids.
pub async fn of_holder(plane: &Plane, reader: &mut Reader, holder: &str) -> Result<Vec<Unit>> {
    reader.units_of(holder).await?.into_iter().map(|row| open(plane, row)).collect()
}

/// At most `limit` bytes, from `offset` on.
pub async fn output(reader: &mut Reader, id: &str, offset: u64, limit: usize) -> Result<Vec<u8>> {
    Ok(reader.unit_output(id, offset, limit).await?)
}

/// Drops a holder's units and their output. Those that may be running are stopped, and go when their nodes confirm it.
pub async fn forget(tx: &mut Transaction, holder: &str) -> Result<()> {
    Ok(tx.forget_units(holder).await?)
}

/// Forgets each holder with this prefix that has a unit from before the time.
pub async fn forget_older(tx: &mut Transaction, holder_prefix: &str, before: Time) -> Result<()> {
    for holder in tx.holders_before(holder_prefix, before).await? {
        forget(tx, &holder).await?;
    }
    Ok(())
}

/// Ends a unit with an outcome in JSON.
pub(super) async fn end(plane: &Plane, tx: &mut Transaction, unit: &UnitRow, outcome: &str) -> Result<()> {
    let sealed = plane.vault.encrypt_as(&outcome_name(&unit.id), &outcome.into())?;
    Ok(tx.end_unit(unit, Some(&sealed)).await?)
}

pub(super) async fn lose(plane: &Plane, tx: &mut Transaction, unit: &UnitRow, detail: &str) -> Result<()> {
    end(plane, tx, unit, &serde_json::to_string(&Outcome::lost(detail))?).await
}

/// For a unit whose machine was deleted. A later machine of that name must not get it.
pub(super) async fn abandon(plane: &Plane, tx: &mut Transaction, unit: &UnitRow) -> Result<()> {
    if unit.status == Status::Queued && !unit.is_restored {
        return stop(tx, &unit.id).await;
    }
    lose(plane, tx, unit, "its machine was deleted").await
}

/// None if what is stored is not the order that was given for this unit and machine.
pub(super) async fn order(
    plane: &Plane,
    reader: &mut Reader,
    unit: &UnitRow,
) -> Result<Option<Box<RawValue>>> {
    let sealed = reader.sealed_order(&unit.id).await?.unwrap_or_default();
    let order = plane.vault.decrypt_as(&order_name(&unit.id, &unit.machine), &sealed).ok();
    Ok(order.and_then(|order| RawValue::from_string(order.expose_secret().into()).ok()))
}

fn open(plane: &Plane, row: UnitRow) -> Result<Unit> {
    let outcome = match &row.sealed_outcome {
        Some(sealed) => Some(
            serde_json::from_str(plane.vault.decrypt_as(&outcome_name(&row.id), sealed)?.expose_secret())
                .unwrap_or_else(|_| Outcome::lost("this version of pult cannot read the node's answer")),
        ),
        None => (row.status == Status::Ended).then_some(Outcome::Withdrawn),
    };
    let UnitRow { id, machine, status, started_at, ended_at, output_bytes, .. } = row;
    Ok(Unit { id, machine, status, outcome, started_at, ended_at, output_bytes })
}

/// With the machine in it, so that an edit of the database cannot send an order elsewhere.
fn order_name(id: &str, machine: &str) -> String {
    format!("orders/{machine}/{id}")
}

fn outcome_name(id: &str) -> String {
    format!("outcomes/{id}")
}
