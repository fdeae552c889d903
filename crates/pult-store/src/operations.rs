//! The journal of operations: their order, their leases, and a document that is the engine's.

use pult_api::time::Time;
use sqlx::AssertSqlSafe;

use crate::{Address, Reader, Result, Transaction, Wake, signed};

pub struct NewOperation<'a> {
    pub id: &'a str,
    pub resource: &'a Address,
    /// Whose admins see it.
    pub namespace: &'a str,
    pub requester: &'a str,
    /// It may run while earlier operations on its resource are still open.
    pub skips_queue: bool,
    pub document: &'a str,
}

/// What is left out matches everything.
#[derive(Clone, Debug, Default)]
pub struct OperationFilter {
    pub namespace: Option<String>,
    pub requester: Option<String>,
    pub resource: Option<Address>,
}

#[derive(Clone, Debug)]
pub struct OperationRow {
    pub sequence: i64,
    /// Rises each time that the operation changes hands.
    pub fence: i64,
    pub document: String,
}

/// Who has an operation, and until when.
#[derive(Clone, Debug)]
pub struct Lease {
    pub holder: String,
    pub until: Time,
}

/// The condition that the operation `o` is open, and waits for nothing but a worker.
macro_rules! in_turn {
    () => {
        "ended = 0 AND (skips_queue = 1 OR NOT EXISTS (
             SELECT 1 FROM operations WHERE resource = o.resource AND ended = 0 AND sequence < o.sequence)
             AND NOT EXISTS (SELECT 1 FROM relationship_outbox WHERE topic = o.id))"
    };
}

pub(crate) fn rows(rows: Vec<(i64, i64, String)>) -> Vec<OperationRow> {
    rows.into_iter().map(|(sequence, fence, document)| OperationRow { sequence, fence, document }).collect()
}

impl Reader {
    pub async fn operation(&mut self, id: &str) -> Result<Option<OperationRow>> {
        let query = sqlx::query_as("SELECT sequence, fence, document FROM operations WHERE id = $1").bind(id);
        Ok(rows(query.fetch_all(self.sql()).await?).pop())
    }

    /// Newest first.
    pub async fn operations(
        &mut self,
        filter: &OperationFilter,
        before: i64,
        limit: usize,
    ) -> Result<Vec<OperationRow>> {
        let OperationFilter { namespace, requester, resource } = filter.clone();
        let wanted = [
            ("namespace", namespace),
            ("requester", requester),
            ("resource", resource.as_ref().map(Address::path)),
        ];
        let (columns, values): (Vec<_>, Vec<_>) =
            wanted.into_iter().filter_map(|(column, value)| Some((column, value?))).unzip();
        let conditions: String =
            (3..).zip(columns).map(|(place, column)| format!(" AND {column} = ${place}")).collect();
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT sequence, fence, document FROM operations o WHERE sequence < $1{conditions}
             AND NOT EXISTS (SELECT 1 FROM relationship_outbox WHERE topic = o.id) ORDER BY sequence DESC LIMIT $2"
        )));
        let query =
            values.into_iter().fold(query.bind(before).bind(signed(limit)), |query, value| query.bind(value));
        Ok(rows(query.fetch_all(self.sql()).await?))
    }

    /// Those on one resource that have not ended, oldest first.
    pub async fn open_operations(&mut self, resource: &Address) -> Result<Vec<OperationRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, fence, document FROM operations WHERE resource = $1 AND ended = 0 ORDER BY sequence",
        );
        Ok(rows(query.bind(resource.path()).fetch_all(self.sql()).await?))
    }

    /// The ids of operations whose turn it is and that no worker holds. No lease is granted for an
    /// hour, so one that ends later is from before the clock was set back.
    pub async fn ready_operations(&mut self, now: Time, limit: usize) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(concat!(
            "SELECT id FROM operations o WHERE (lease_until <= $1 OR lease_until > $1 + 3600000) AND ",
            in_turn!(),
            " ORDER BY sequence LIMIT $2"
        ));
        Ok(query.bind(now.millis()).bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// The ready operations that skip the queue, if they were accepted by the given time.
    pub async fn urgent_operations(
        &mut self,
        now: Time,
        accepted_by: Time,
        limit: usize,
    ) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT id FROM operations WHERE ended = 0 AND skips_queue = 1 AND lease_until <= $1 AND at <= $2
             ORDER BY sequence LIMIT $3",
        );
        Ok(query
            .bind(now.millis())
            .bind(accepted_by.millis())
            .bind(signed(limit))
            .fetch_all(self.sql())
            .await?)
    }

    /// `None` unless the operation is open and its turn has come.
    pub async fn lease_in_turn(&mut self, id: &str) -> Result<Option<Lease>> {
        let query = sqlx::query_as::<_, (String, i64)>(concat!(
            "SELECT COALESCE(worker, ''), lease_until FROM operations o WHERE id = $1 AND ",
            in_turn!()
        ));
        let row = query.bind(id).fetch_optional(self.sql()).await?;
        Ok(row.map(|(holder, until)| Lease { holder, until: Time::from_millis(until) }))
    }
}

impl Transaction {
    pub async fn insert_operation(&mut self, operation: NewOperation<'_>) -> Result<()> {
        sqlx::query(
            "INSERT INTO operations (id, resource, namespace, ended, skips_queue, document, at, requester)
             VALUES ($1, $2, $3, 0, $4, $5, $6, $7)",
        )
        .bind(operation.id)
        .bind(operation.resource.path())
        .bind(operation.namespace)
        .bind(i64::from(operation.skips_queue))
        .bind(operation.document)
        .bind(Time::now().millis())
        .bind(operation.requester)
        .execute(self.sql())
        .await?;
        self.wake(Wake::Queue);
        Ok(())
    }

    /// Lets a waiting operation run without its turn.
    pub async fn hurry_operation(&mut self, id: &str) -> Result<()> {
        sqlx::query("UPDATE operations SET skips_queue = 1 WHERE id = $1")
            .bind(id)
            .execute(self.sql())
            .await?;
        self.wake(Wake::Queue);
        Ok(())
    }

    pub async fn update_operation(&mut self, id: &str, document: &str, ended: bool) -> Result<()> {
        sqlx::query("UPDATE operations SET document = $2, ended = $3 WHERE id = $1")
            .bind(id)
            .bind(document)
            .bind(i64::from(ended))
            .execute(self.sql())
            .await?;
        self.wake(Wake::Operation(id.into()));
        if ended {
            self.wake(Wake::Queue);
        }
        Ok(())
    }

    /// Gives the operation to `worker`, and returns the fence that its writes must match.
    pub async fn lease_operation(&mut self, id: &str, worker: &str, until: Time) -> Result<i64> {
        Ok(sqlx::query_scalar(
            "UPDATE operations SET fence = fence + 1, worker = $2, lease_until = $3 WHERE id = $1 RETURNING fence",
        )
        .bind(id)
        .bind(worker)
        .bind(until.millis())
        .fetch_one(self.sql())
        .await?)
    }

    /// The same for an operation that starts, together with the document that says so.
    pub async fn start_operation(
        &mut self,
        id: &str,
        document: &str,
        worker: &str,
        until: Time,
    ) -> Result<i64> {
        let query = sqlx::query_scalar(
            "UPDATE operations SET fence = fence + 1, worker = $2, lease_until = $3, document = $4
             WHERE id = $1 RETURNING fence",
        );
        let query = query.bind(id).bind(worker).bind(until.millis()).bind(document);
        let fence = query.fetch_one(self.sql()).await?;
        self.wake(Wake::Operation(id.into()));
        Ok(fence)
    }

    /// Gives the operation to `holder`, if the worker still has it under that fence.
    pub async fn pass_lease(
        &mut self,
        id: &str,
        (worker, fence): (&str, i64),
        holder: &str,
        until: Time,
    ) -> Result<()> {
        sqlx::query(
            "UPDATE operations SET fence = fence + 1, worker = $4, lease_until = $5 WHERE id = $1 AND worker = $2 AND fence = $3",
        )
        .bind(id)
        .bind(worker)
        .bind(fence)
        .bind(holder)
        .bind(until.millis())
        .execute(self.sql())
        .await?;
        self.wake(Wake::Operation(id.into()));
        if until <= Time::now() {
            self.wake(Wake::Queue);
        }
        Ok(())
    }

    /// Moves the end of every lease that `worker` holds.
    pub async fn move_leases(&mut self, worker: &str, until: Time) -> Result<()> {
        sqlx::query("UPDATE operations SET lease_until = $2 WHERE ended = 0 AND worker = $1")
            .bind(worker)
            .bind(until.millis())
            .execute(self.sql())
            .await?;
        Ok(())
    }

    /// For a process that knows that no other worker is alive.
    pub async fn release_all_leases(&mut self) -> Result<()> {
        // They end now, and not long ago, so that tasks keep their machines until a worker takes them up.
        let query = sqlx::query("UPDATE operations SET lease_until = $1 WHERE ended = 0");
        query.bind(Time::now().millis()).execute(self.sql()).await?;
        self.wake(Wake::Queue);
        Ok(())
    }
}
