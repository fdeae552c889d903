//! The operations that are tasks, and the machines that they hold.

use pult_api::time::Time;
use sqlx::AssertSqlSafe;

use crate::operations::rows;
use crate::{OperationRow, Reader, Result, Transaction, signed};

/// The hold of an open operation on a machine.
#[derive(Clone, Debug)]
pub struct Lock {
    pub machine: String,
    pub operation: String,
    /// Absent while the operation waits for its first worker.
    pub lease_until: Option<Time>,
}

const AT_ONCE: usize = 256;
const OPEN_LOCKS: &str = "SELECT l.machine, l.operation, o.fence, o.lease_until
     FROM locks l CROSS JOIN operations o WHERE o.id = l.operation AND o.ended = 0";

fn lock((machine, operation, fence, until): (String, String, i64, i64)) -> Lock {
    Lock { machine, operation, lease_until: (fence > 0).then(|| Time::from_millis(until)) }
}

impl Reader {
    pub async fn locks_on(&mut self, machines: &[&str]) -> Result<Vec<Lock>> {
        let mut found = Vec::new();
        for machines in machines.chunks(AT_ONCE) {
            let places: Vec<_> = (1..=machines.len()).map(|place| format!("${place}")).collect();
            let query = sqlx::query_as(AssertSqlSafe(format!(
                "{OPEN_LOCKS} AND l.machine IN ({})",
                places.join(", ")
            )));
            let query = machines.iter().fold(query, |query, machine| query.bind(*machine));
            found.extend(query.fetch_all(self.sql()).await?.into_iter().map(lock));
        }
        Ok(found)
    }

    pub async fn task(&mut self, id: &str) -> Result<Option<OperationRow>> {
        let query =
            sqlx::query_as("SELECT sequence, fence, document FROM operations WHERE id = $1 AND is_task = 1");
        Ok(rows(query.bind(id).fetch_all(self.sql()).await?).pop())
    }

    /// Newest first.
    pub async fn tasks(&mut self, before: i64, limit: usize) -> Result<Vec<OperationRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, fence, document FROM operations WHERE is_task = 1 AND sequence < $1
             ORDER BY sequence DESC LIMIT $2",
        );
        Ok(rows(query.bind(before).bind(signed(limit)).fetch_all(self.sql()).await?))
    }

    /// Oldest first.
    pub async fn tasks_after(&mut self, after: i64, limit: usize) -> Result<Vec<OperationRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, fence, document FROM operations WHERE is_task = 1 AND sequence > $1
             ORDER BY sequence LIMIT $2",
        );
        Ok(rows(query.bind(after).bind(signed(limit)).fetch_all(self.sql()).await?))
    }
}

impl Transaction {
    pub async fn mark_as_task(&mut self, operation: &str) -> Result<()> {
        let query = sqlx::query("UPDATE operations SET is_task = 1 WHERE id = $1 AND is_task = 0");
        query.bind(operation).execute(self.sql()).await?;
        Ok(())
    }

    /// Takes the machines from whoever had them. None may be named twice.
    pub async fn put_locks(&mut self, operation: &str, machines: &[&str]) -> Result<()> {
        for machines in machines.chunks(AT_ONCE) {
            let rows: Vec<_> = (2..2 + machines.len()).map(|place| format!("($1, ${place})")).collect();
            let query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO locks (operation, machine) VALUES {} ON CONFLICT (machine) DO UPDATE SET operation = $1",
                rows.join(", ")
            )));
            let query = machines.iter().fold(query.bind(operation), |query, machine| query.bind(*machine));
            query.execute(self.sql()).await?;
        }
        Ok(())
    }

    pub async fn remove_locks(&mut self, operation: &str) -> Result<()> {
        sqlx::query("DELETE FROM locks WHERE operation = $1").bind(operation).execute(self.sql()).await?;
        Ok(())
    }
}
