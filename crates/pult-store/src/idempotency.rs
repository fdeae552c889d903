//! The first answer to each command, by caller and idempotency key.

use pult_api::time::Time;

use crate::{Reader, Result, Transaction, signed};

pub struct Remembered {
    /// A digest of the request.
    pub request: String,
    pub answer: String,
}

impl Reader {
    pub async fn remembered(&mut self, caller: &str, key: &str) -> Result<Option<Remembered>> {
        let query = sqlx::query_as("SELECT request, answer FROM idempotency WHERE caller = $1 AND name = $2");
        let row = query.bind(caller).bind(key).fetch_optional(self.sql()).await?;
        Ok(row.map(|(request, answer)| Remembered { request, answer }))
    }
}

impl Transaction {
    pub async fn remember(&mut self, caller: &str, key: &str, remembered: &Remembered) -> Result<()> {
        sqlx::query(
            "INSERT INTO idempotency (caller, name, request, answer, at) VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (caller, name) DO UPDATE SET answer = $4",
        )
        .bind(caller)
        .bind(key)
        .bind(&remembered.request)
        .bind(&remembered.answer)
        .bind(Time::now().millis())
        .execute(self.sql())
        .await?;
        Ok(())
    }

    /// Removes up to `limit` answers, and says whether there were any.
    pub async fn forget_answers_before(&mut self, time: Time, limit: usize) -> Result<bool> {
        let query = sqlx::query(
            "DELETE FROM idempotency WHERE (caller, name) IN (
                 SELECT caller, name FROM idempotency WHERE at < $1 ORDER BY at LIMIT $2)",
        );
        Ok(query.bind(time.millis()).bind(signed(limit)).execute(self.sql()).await?.rows_affected() > 0)
    }
}
