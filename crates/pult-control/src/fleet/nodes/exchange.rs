//! What a node is told about a unit, and what its news does to that unit.

use pult_api::automation::remote::PROCESS_LOG_BYTES;
use pult_api::fleet::unit::{OUTPUT_HEAD_BYTES, OUTPUT_TAIL_BYTES};
use pult_api::fleet::wire::{Instruction, News, OUTPUT_CHUNK_BYTES};
use pult_store::{Link, Transaction, UnitRow};

use crate::automation::remote;
use crate::error::Result;
use crate::fleet::units::{self, Status};
use crate::plane::Plane;

/// With room for the line that tells of the cut.
const MOST_OUTPUT: u64 = OUTPUT_HEAD_BYTES + OUTPUT_TAIL_BYTES + 1024;

/// Whether this ledger, if it does not know the unit, proves that the unit never ran.
fn is_witness(ledger: &str, unit: &UnitRow) -> bool {
    !unit.is_restored
        && (unit.status == Status::Queued || unit.status == Status::Sent && unit.ledger == ledger)
}

/// It may go out only after the transaction has committed.
pub async fn instruct(
    plane: &Plane,
    tx: &mut Transaction,
    link: &Link,
    unit: UnitRow,
) -> Result<Instruction> {
    let may_start = is_witness(&link.ledger, &unit) && !unit.is_stopped;
    let order = if may_start { units::order(plane, tx, &unit).await? } else { None };
    tx.note_unit_told(&unit, if may_start { &link.ledger } else { &unit.ledger }).await?;
    Ok(Instruction { id: unit.id, order, stop: unit.is_stopped, output_from: unit.output_bytes })
}

/// Tells whether the node may forget the unit.
pub async fn hear(plane: &Plane, tx: &mut Transaction, link: &Link, id: &str, news: News) -> Result<bool> {
    let unit = tx.unit(id).await?;
    let is_out = |unit: &UnitRow| matches!(unit.status, Status::Sent | Status::Started);
    let Some(unit) = unit.filter(|unit| unit.machine == link.machine && is_out(unit)) else {
        return Ok(true);
    };
    match news {
        News::Started if unit.status == Status::Sent => tx.start_unit(&unit).await?,
        News::Started => {}
        News::Output { offset, bytes } => {
            let fresh = fresh_part(unit.output_bytes, offset, &bytes);
            if !fresh.is_empty() && !unit.holder.is_empty() {
                tx.append_unit_output(&unit, fresh).await?;
            }
        }
        News::Log { offset, bytes } if remote::is_holder(&unit.holder) => {
            append_log(tx, unit, offset, &bytes).await?
        }
        News::Log { .. } => {}
        News::Process(state) => remote::note_state(tx, &unit.holder, &unit.id, state).await?,
        News::Ended(outcome) => {
            units::end(plane, tx, &unit, outcome.get()).await?;
            if unit.is_stopped && !unit.holder.is_empty() {
                crate::fleet::config::note_late_outcome(plane, tx, &unit.id, &unit.holder).await?;
            }
            return Ok(true);
        }
        News::Unknown if unit.is_stopped && is_witness(&link.ledger, &unit) => {
            tx.end_unit(&unit, None).await?
        }
        News::Unknown if unit.is_restored => {
            units::lose(plane, tx, &unit, "it is from before a restore, and is not sent again").await?;
        }
        News::Unknown => {
            units::lose(plane, tx, &unit, "the node has no record of it: its data folder was replaced")
                .await?;
        }
    }
    Ok(false)
}

/// Keeps the latest of a process's output, without a gap: where the node has skipped, all before goes.
async fn append_log(tx: &mut Transaction, unit: UnitRow, offset: u64, bytes: &[u8]) -> Result<()> {
    let start = unit.output_bytes.max(offset);
    let fresh = fresh_part(start - offset, 0, bytes);
    if fresh.is_empty() || start > u64::MAX >> 2 {
        return Ok(());
    }
    let kept_from = if start > unit.output_bytes { start } else { start.saturating_sub(PROCESS_LOG_BYTES) };
    tx.trim_unit_output(&unit.id, kept_from).await?;
    Ok(tx.append_unit_output(&UnitRow { output_bytes: start, ..unit }, fresh).await?)
}

/// The part of a chunk that continues what is stored, within the limits.
fn fresh_part(stored: u64, offset: u64, bytes: &[u8]) -> &[u8] {
    let known = stored.checked_sub(offset).and_then(|known| usize::try_from(known).ok());
    let fits = bytes.len() <= OUTPUT_CHUNK_BYTES && offset.saturating_add(bytes.len() as u64) <= MOST_OUTPUT;
    known.filter(|_| fits).and_then(|known| bytes.get(known..)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_stored_once_without_gaps_and_within_its_limit() {
        assert_eq!(fresh_part(3, 3, b"def"), b"def");
        assert_eq!(fresh_part(3, 1, b"bcde"), b"de");
        assert_eq!(fresh_part(9, 1, b"bcde"), b"");
        assert_eq!(fresh_part(3, 4, b"ef"), b"");
        assert_eq!(fresh_part(MOST_OUTPUT, MOST_OUTPUT, b"x"), b"");
        assert_eq!(fresh_part(0, 0, &vec![0; OUTPUT_CHUNK_BYTES + 1]), b"");
    }
}
