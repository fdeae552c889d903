//! Finding and removing operations that are no longer kept.

use pult_api::time::Time;

use crate::{Address, Reader, Result, Transaction, signed};

impl Reader {
    /// The sequence, id and resource of ended operations that began before `time` and follow `after`.
    /// Tasks are left out: they have a retention of their own.
    pub async fn operations_ended_before(
        &mut self,
        time: Time,
        after: i64,
        limit: usize,
    ) -> Result<Vec<(i64, String, Address)>> {
        // Sequences follow time, so this reads no further than the first one that is too young.
        let query = sqlx::query_as(
            "SELECT sequence, id, resource, at FROM operations WHERE sequence > $1 AND ended = 1 AND is_task = 0
             ORDER BY sequence LIMIT $2",
        );
        let rows: Vec<(i64, String, String, i64)> =
            query.bind(after).bind(signed(limit)).fetch_all(self.sql()).await?;
        let old = rows.into_iter().filter(|(.., at)| *at < time.millis());
        Ok(old.map(|(sequence, id, resource, _)| (sequence, id, resource.into())).collect())
    }
}

impl Transaction {
    pub async fn forget_operation(&mut self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM operations WHERE id = $1").bind(id).execute(self.sql()).await?;
        Ok(())
    }
}
