//! The steps and the logs of runs. Their documents are not read here.

use crate::{Reader, Result, Transaction, Wake, signed};

/// A step with its number, or a piece of a log with the log's size up to its end.
#[derive(Clone, Debug)]
pub struct HistoryRow {
    pub position: u64,
    pub document: String,
}

fn rows(found: Vec<(i64, String)>) -> Vec<HistoryRow> {
    let row =
        |(position, document): (i64, String)| HistoryRow { position: position.unsigned_abs(), document };
    found.into_iter().map(row).collect()
}

impl Reader {
    pub async fn step(&mut self, run: &str, name: &str) -> Result<Option<HistoryRow>> {
        let query = sqlx::query_as("SELECT sequence, document FROM run_steps WHERE run = $1 AND name = $2");
        Ok(rows(query.bind(run).bind(name).fetch_all(self.sql()).await?).pop())
    }

    pub async fn step_count(&mut self, run: &str) -> Result<u64> {
        let query = sqlx::query_scalar(
            "SELECT sequence FROM run_steps WHERE run = $1 ORDER BY sequence DESC LIMIT 1",
        );
        let last: Option<i64> = query.bind(run).fetch_optional(self.sql()).await?;
        Ok(last.unwrap_or_default().unsigned_abs())
    }

    /// At most `limit` steps, which end with the first that takes them past `bytes`.
    pub async fn steps_after(
        &mut self,
        run: &str,
        after: u64,
        limit: usize,
        bytes: usize,
    ) -> Result<Vec<HistoryRow>> {
        let query = sqlx::query_scalar(
            "SELECT size FROM run_steps WHERE run = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        );
        let sizes: Vec<i64> =
            query.bind(run).bind(signed(after)).bind(signed(limit)).fetch_all(self.sql()).await?;
        let mut room = signed(bytes);
        let fitting = sizes.iter().take_while(|&&size| {
            room -= size;
            room + size > 0
        });
        let fitting = signed(fitting.count());
        let query = sqlx::query_as(
            "SELECT sequence, document FROM run_steps WHERE run = $1 AND sequence > $2 ORDER BY sequence LIMIT $3",
        );
        Ok(rows(query.bind(run).bind(signed(after)).bind(fitting).fetch_all(self.sql()).await?))
    }

    pub async fn open_steps(&mut self, run: &str) -> Result<Vec<HistoryRow>> {
        let query = sqlx::query_as(
            "SELECT sequence, document FROM run_steps WHERE run = $1 AND is_open = 1 ORDER BY sequence",
        );
        Ok(rows(query.bind(run).fetch_all(self.sql()).await?))
    }

    pub async fn log_size(&mut self, run: &str) -> Result<u64> {
        let query =
            sqlx::query_scalar("SELECT finish FROM run_logs WHERE run = $1 ORDER BY finish DESC LIMIT 1");
        let last: Option<i64> = query.bind(run).fetch_optional(self.sql()).await?;
        Ok(last.unwrap_or_default().unsigned_abs())
    }

    /// The pieces that end after `after`, and no later than `until`.
    pub async fn log_between(&mut self, run: &str, after: u64, until: u64) -> Result<Vec<HistoryRow>> {
        let query = sqlx::query_as(
            "SELECT finish, document FROM run_logs WHERE run = $1 AND finish > $2 AND finish <= $3 ORDER BY finish",
        );
        Ok(rows(query.bind(run).bind(signed(after)).bind(signed(until)).fetch_all(self.sql()).await?))
    }
}

impl Transaction {
    /// A step that has ended stays as it is.
    pub async fn put_step(&mut self, run: &str, name: &str, row: &HistoryRow, is_open: bool) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO run_steps (run, sequence, name, is_open, size, document) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (run, sequence) DO UPDATE SET is_open = $4, size = $5, document = $6
             WHERE run_steps.is_open = 1",
        );
        let query = query.bind(run).bind(signed(row.position)).bind(name).bind(i64::from(is_open));
        query.bind(signed(row.document.len())).bind(&row.document).execute(self.sql()).await?;
        self.wake(Wake::History(run.into()));
        Ok(())
    }

    pub async fn append_log(&mut self, run: &str, piece: &HistoryRow) -> Result<()> {
        let query = sqlx::query("INSERT INTO run_logs (run, finish, document) VALUES ($1, $2, $3)");
        query.bind(run).bind(signed(piece.position)).bind(&piece.document).execute(self.sql()).await?;
        self.wake(Wake::History(run.into()));
        Ok(())
    }

    pub async fn forget_history(&mut self, run: &str) -> Result<()> {
        for statement in ["DELETE FROM run_steps WHERE run = $1", "DELETE FROM run_logs WHERE run = $1"] {
            sqlx::query(statement).bind(run).execute(self.sql()).await?;
        }
        Ok(())
    }
}
