//! Units of work for machines, and their output. Orders and outcomes arrive here sealed.

use pult_api::fleet::wire::OUTPUT_CHUNK_BYTES;
use pult_api::time::Time;
use sqlx::Row as _;
use sqlx::any::AnyRow;

use crate::{Reader, Result, Transaction, Wake, signed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum UnitStatus {
    /// It has not left the control plane.
    Queued,
    /// It may have reached its node.
    Sent,
    /// Its node has it on disk.
    Started,
    Ended,
}

#[derive(Clone, Debug)]
pub struct UnitRow {
    pub id: String,
    pub machine: String,
    /// Empty once it is forgotten.
    pub holder: String,
    /// It came back with a backup, so its row may be far behind what happened.
    pub is_restored: bool,
    /// The node's ledger that its order went to.
    pub ledger: String,
    pub status: UnitStatus,
    pub is_stopped: bool,
    pub created_at: Time,
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    pub output_bytes: u64,
    /// None for one that was withdrawn here.
    pub sealed_outcome: Option<String>,
}

macro_rules! select {
    ($rest:literal) => {
        sqlx::query(concat!(
            "SELECT units.*, (SELECT epoch FROM snapshot_head) AS present FROM units ",
            $rest
        ))
    };
}

fn unit(row: &AnyRow) -> Result<UnitRow> {
    let number = |name| row.try_get::<i64, _>(name);
    let time = |name| row.try_get::<Option<i64>, _>(name).map(|time| time.map(Time::from_millis));
    Ok(UnitRow {
        id: row.try_get("id")?,
        machine: row.try_get("machine")?,
        holder: row.try_get("holder")?,
        is_restored: number("epoch")? != number("present")?,
        ledger: row.try_get("ledger")?,
        status: match number("status")? {
            0 => UnitStatus::Queued,
            1 => UnitStatus::Sent,
            2 => UnitStatus::Started,
            _ => UnitStatus::Ended,
        },
        is_stopped: number("is_stopped")? == 1,
        created_at: Time::from_millis(number("created_at")?),
        started_at: time("started_at")?,
        ended_at: time("ended_at")?,
        output_bytes: number("output_bytes")?.unsigned_abs(),
        sealed_outcome: row.try_get("outcome")?,
    })
}

impl Reader {
    pub async fn unit(&mut self, id: &str) -> Result<Option<UnitRow>> {
        select!("WHERE id = $1").bind(id).fetch_optional(self.sql()).await?.as_ref().map(unit).transpose()
    }

    pub async fn units_of(&mut self, holder: &str) -> Result<Vec<UnitRow>> {
        let query = select!("WHERE holder = $1 ORDER BY id").bind(holder);
        query.fetch_all(self.sql()).await?.iter().map(unit).collect()
    }

    pub async fn open_units(&mut self, machine: &str) -> Result<Vec<UnitRow>> {
        let query = select!("WHERE machine = $1 AND status < 3").bind(machine);
        query.fetch_all(self.sql()).await?.iter().map(unit).collect()
    }

    /// The oldest units that this process has to tell a node about.
    pub async fn owed_units(&mut self, process: &str, limit: usize) -> Result<Vec<UnitRow>> {
        let query = select!(
            "WHERE is_owed = 1 AND (SELECT process FROM links WHERE links.machine = units.machine) = $1
             ORDER BY created_at, id LIMIT $2"
        );
        query.bind(process).bind(signed(limit)).fetch_all(self.sql()).await?.iter().map(unit).collect()
    }

    /// Open units whose machine has no record in this collection.
    pub async fn stranded_units(&mut self, collection: &str, limit: usize) -> Result<Vec<UnitRow>> {
        let query = select!(
            "WHERE status < 3 AND NOT EXISTS (SELECT 1 FROM resources WHERE path = $1 || units.machine) LIMIT $2"
        );
        let query = query.bind(crate::Address::new(collection, "", "").path()).bind(signed(limit));
        query.fetch_all(self.sql()).await?.iter().map(unit).collect()
    }

    /// The holders with this prefix that have a unit from before the time.
    pub async fn holders_before(&mut self, prefix: &str, time: Time) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT holder FROM units WHERE holder > $1 AND holder < $2 AND created_at < $3",
        );
        let query = query.bind(prefix).bind(format!("{prefix}{}", char::MAX)).bind(time.millis());
        Ok(query.fetch_all(self.sql()).await?)
    }

    pub async fn sealed_order(&mut self, id: &str) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT sealed FROM unit_orders WHERE unit = $1");
        Ok(query.bind(id).fetch_optional(self.sql()).await?)
    }

    /// Where the output that is still kept begins.
    pub async fn unit_output_start(&mut self, id: &str) -> Result<Option<u64>> {
        let query =
            sqlx::query_scalar("SELECT start FROM unit_output WHERE unit = $1 ORDER BY finish LIMIT 1");
        let start: Option<i64> = query.bind(id).fetch_optional(self.sql()).await?;
        Ok(start.map(i64::unsigned_abs))
    }

    pub async fn unit_output(&mut self, id: &str, offset: u64, limit: usize) -> Result<Vec<u8>> {
        let (from, to) = (signed(offset), signed(offset).saturating_add(signed(limit)));
        // Ends the walk along the key.
        let last = to.saturating_add(signed(OUTPUT_CHUNK_BYTES));
        let query = sqlx::query_as(
            "SELECT start, bytes FROM unit_output WHERE unit = $1 AND finish > $2 AND finish < $4 AND start < $3
             ORDER BY finish",
        );
        let chunks: Vec<(i64, Vec<u8>)> =
            query.bind(id).bind(from).bind(to).bind(last).fetch_all(self.sql()).await?;
        let mut output = Vec::new();
        for (start, bytes) in chunks {
            output.extend_from_slice(
                bytes.get(usize::try_from(from - start).unwrap_or(0)..).unwrap_or_default(),
            );
        }
        output.truncate(limit);
        Ok(output)
    }
}

impl Transaction {
    /// It does nothing if the id is known.
    pub async fn add_unit(
        &mut self,
        id: &str,
        machine: &str,
        holder: &str,
        sealed_order: &str,
    ) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO units (id, machine, holder, epoch, ledger, status, is_stopped, is_owed, created_at, output_bytes)
             VALUES ($1, $2, $3, (SELECT epoch FROM snapshot_head), '', 0, 0, 1, $4, 0) ON CONFLICT DO NOTHING",
        );
        let query = query.bind(id).bind(machine).bind(holder).bind(Time::now().millis());
        if query.execute(self.sql()).await?.rows_affected() > 0 {
            let query = sqlx::query("INSERT INTO unit_orders (unit, sealed) VALUES ($1, $2)");
            query.bind(id).bind(sealed_order).execute(self.sql()).await?;
            self.wake(Wake::Orders);
            self.wake(Wake::Units(holder.into()));
        }
        Ok(())
    }

    pub async fn stop_unit(&mut self, id: &str) -> Result<()> {
        match self.unit(id).await? {
            Some(unit) if unit.status == UnitStatus::Queued && !unit.is_restored => {
                self.end_unit(&unit, None).await
            }
            Some(unit) if unit.status < UnitStatus::Ended && !unit.is_stopped => {
                let query = sqlx::query("UPDATE units SET is_stopped = 1, is_owed = 1 WHERE id = $1");
                query.bind(id).execute(self.sql()).await?;
                self.wake(Wake::Orders);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub async fn forget_units(&mut self, holder: &str) -> Result<()> {
        let query = sqlx::query_scalar("SELECT id FROM units WHERE holder = $1 AND status < 3");
        let open: Vec<String> = query.bind(holder).fetch_all(self.sql()).await?;
        for id in open {
            self.stop_unit(&id).await?;
        }
        for statement in [
            "DELETE FROM unit_output WHERE unit IN (SELECT id FROM units WHERE holder = $1)",
            "DELETE FROM units WHERE holder = $1 AND status = 3",
            "UPDATE units SET holder = '' WHERE holder = $1",
        ] {
            sqlx::query(statement).bind(holder).execute(self.sql()).await?;
        }
        Ok(())
    }

    /// For a new link, which has been told nothing.
    pub async fn owe_open_units(&mut self, machine: &str) -> Result<()> {
        let query = sqlx::query("UPDATE units SET is_owed = 1 WHERE machine = $1 AND status < 3");
        Ok(query.bind(machine).execute(self.sql()).await.map(drop)?)
    }

    /// To be committed before the node is told.
    pub async fn note_unit_told(&mut self, unit: &UnitRow, ledger: &str) -> Result<()> {
        let query = sqlx::query("UPDATE units SET is_owed = 0, status = $2, ledger = $3 WHERE id = $1");
        let status = unit.status.max(UnitStatus::Sent) as i64;
        Ok(query.bind(&unit.id).bind(status).bind(ledger).execute(self.sql()).await.map(drop)?)
    }

    pub async fn start_unit(&mut self, unit: &UnitRow) -> Result<()> {
        let query = sqlx::query("UPDATE units SET status = 2, started_at = $2 WHERE id = $1");
        query.bind(&unit.id).bind(Time::now().millis()).execute(self.sql()).await?;
        self.wake(Wake::Units(unit.holder.clone()));
        Ok(())
    }

    pub async fn append_unit_output(&mut self, unit: &UnitRow, bytes: &[u8]) -> Result<()> {
        let (start, finish) = (signed(unit.output_bytes), signed(unit.output_bytes) + signed(bytes.len()));
        let query =
            sqlx::query("INSERT INTO unit_output (unit, finish, start, bytes) VALUES ($1, $2, $3, $4)");
        query.bind(&unit.id).bind(finish).bind(start).bind(bytes).execute(self.sql()).await?;
        let query = sqlx::query("UPDATE units SET output_bytes = $2 WHERE id = $1");
        query.bind(&unit.id).bind(finish).execute(self.sql()).await?;
        self.wake(Wake::Units(unit.holder.clone()));
        Ok(())
    }

    /// Drops the chunks that end at or before the offset.
    pub async fn trim_unit_output(&mut self, id: &str, offset: u64) -> Result<()> {
        let query = sqlx::query("DELETE FROM unit_output WHERE unit = $1 AND finish <= $2");
        Ok(query.bind(id).bind(signed(offset)).execute(self.sql()).await.map(drop)?)
    }

    /// Without an outcome, it is withdrawn. One that is forgotten goes altogether.
    pub async fn end_unit(&mut self, unit: &UnitRow, sealed_outcome: Option<&str>) -> Result<()> {
        sqlx::query("DELETE FROM unit_orders WHERE unit = $1").bind(&unit.id).execute(self.sql()).await?;
        if unit.holder.is_empty() {
            sqlx::query("DELETE FROM units WHERE id = $1").bind(&unit.id).execute(self.sql()).await?;
            return Ok(());
        }
        let query = sqlx::query(
            "UPDATE units SET status = 3, is_owed = 0, ended_at = $2, outcome = $3 WHERE id = $1",
        );
        query.bind(&unit.id).bind(Time::now().millis()).bind(sealed_outcome).execute(self.sql()).await?;
        self.wake(Wake::Units(unit.holder.clone()));
        Ok(())
    }
}

#[cfg(test)]
mod tests;
