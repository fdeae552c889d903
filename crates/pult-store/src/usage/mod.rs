//! Usage, summed by the minute, the hour and the day.

mod levels;
mod report;

use std::sync::LazyLock;

use pult_api::time::Time;
use pult_api::usage::{Counts, Durations};
use sqlx::AssertSqlSafe;

pub use self::levels::Span;
pub use self::report::UsageQuery;
use crate::{Reader, Result, Transaction, Wake, signed};

const MILLION: u128 = 1_000_000;
/// No honest row comes near it, and it keeps a provider's absurd count from overflowing a sum.
const LARGEST_COUNT: u128 = 1 << 44;

/// With the level, the primary key.
const SLOT: &str = "start, namespace, key_id, model_id, agent_id, owner";
/// Minutes before this time may be gone.
const MINUTES_SINCE: &str = "usage_minutes_since";

const SUMS: [&str; 10 + Durations::BUCKETS] = [
    "requests",
    "errors",
    "estimated_requests",
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost_millionths",
    "cost_trillionths",
    "took_ms",
    "took_0",
    "took_1",
    "took_2",
    "took_3",
    "took_4",
    "took_5",
    "took_6",
    "took_7",
    "took_8",
    "took_9",
    "took_10",
    "took_11",
];

/// What counts are filed under. A name that does not apply is empty.
pub struct UsageSlot<'a> {
    pub at: Time,
    pub namespace: &'a str,
    pub key: &'a str,
    pub model: &'a str,
    pub agent: &'a str,
    pub owner: &'a str,
}

/// One statement adds to every level.
static ADD: LazyLock<String> = LazyLock::new(|| {
    let values: Vec<_> = (7..7 + SUMS.len()).map(|number| format!("${number}")).collect();
    format!(
        "INSERT INTO usage_sums (level, {SLOT}, {})
         SELECT level, $1 - $1 % span, $2, CASE by_key WHEN 1 THEN $3 ELSE '' END, $4, $5, CASE by_key WHEN 1 THEN $6 ELSE '' END, {}
         FROM usage_levels WHERE 1 = 1 ON CONFLICT (level, {SLOT}) DO UPDATE SET {}",
        SUMS.join(", "),
        values.join(", "),
        SUMS.map(|column| format!("{column} = usage_sums.{column} + excluded.{column}")).join(", "),
    )
});

impl Reader {
    /// Numbered batches, oldest first.
    pub async fn usage_inbox(&mut self, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        let query = sqlx::query_as("SELECT sequence, batch FROM usage_inbox ORDER BY sequence LIMIT $1");
        Ok(query.bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    async fn usage_minutes_since(&mut self) -> Result<Time> {
        let stored = self.setting(MINUTES_SINCE).await?;
        Ok(stored.as_deref().map(serde_json::from_slice).transpose()?.unwrap_or_default())
    }
}

impl Transaction {
    /// Notes a batch, and says whether it is new. One that is not must not be counted again.
    pub async fn advance_usage_queue(&mut self, queue: &str, number: u64) -> Result<bool> {
        let done = sqlx::query(
            "INSERT INTO usage_queues (queue, number) VALUES ($1, $2)
             ON CONFLICT (queue) DO UPDATE SET number = $2 WHERE usage_queues.number < $2",
        );
        Ok(done.bind(queue).bind(signed(number)).execute(self.sql()).await?.rows_affected() > 0)
    }

    pub async fn put_in_usage_inbox(&mut self, batch: &[u8]) -> Result<i64> {
        self.wake(Wake::Usage);
        let query = sqlx::query_scalar("INSERT INTO usage_inbox (batch) VALUES ($1) RETURNING sequence");
        Ok(query.bind(batch).fetch_one(self.sql()).await?)
    }

    /// Says whether all of them were still there. If not, somebody else is filing them: roll back.
    pub async fn take_from_usage_inbox(&mut self, batches: &[i64]) -> Result<bool> {
        let list = batches.iter().map(i64::to_string).collect::<Vec<_>>().join(", ");
        let query = sqlx::query(AssertSqlSafe(format!("DELETE FROM usage_inbox WHERE sequence IN ({list})")));
        Ok(query.persistent(false).execute(self.sql()).await?.rows_affected() == batches.len() as u64)
    }

    /// Removes some rows of whole hours, or of whole days for the rollups, and says whether there were any.
    pub async fn forget_usage_before(&mut self, span: Span, time: Time, limit: usize) -> Result<bool> {
        let time = if span == Span::Minute { Span::Hour.floor(time) } else { Span::Day.floor(time) };
        let falling = SLOT.replace(',', " DESC,");
        let sql = format!(
            "DELETE FROM usage_sums WHERE level = $1 AND ({SLOT}) <= (SELECT {SLOT} FROM (
                 SELECT {SLOT} FROM usage_sums WHERE level = $1 AND start < $2 ORDER BY {SLOT} LIMIT $3
             ) oldest ORDER BY {falling} DESC LIMIT 1)"
        );
        let mut removed = 0;
        for level in [span.level(true), span.level(false)] {
            let query =
                sqlx::query(AssertSqlSafe(sql.clone())).bind(level).bind(time.millis()).bind(signed(limit));
            removed += query.execute(self.sql()).await?.rows_affected();
        }
        if removed > 0 && span == Span::Minute && self.usage_minutes_since().await? < time {
            self.put_setting(MINUTES_SINCE, &serde_json::to_vec(&time)?).await?;
        }
        Ok(removed > 0)
    }

    pub async fn add_usage(
        &mut self,
        slot: &UsageSlot<'_>,
        counts: &Counts,
        durations: &Durations,
    ) -> Result<()> {
        let mut query = sqlx::query(ADD.as_str()).bind(slot.at.millis());
        for name in [slot.namespace, slot.key, slot.model, slot.agent, slot.owner] {
            query = query.bind(name);
        }
        let Counts {
            requests,
            errors,
            estimated_requests,
            input_tokens,
            cached_input_tokens,
            output_tokens,
            reasoning_tokens,
            cost,
        } = *counts;
        let whole = [
            requests,
            errors,
            estimated_requests,
            input_tokens,
            cached_input_tokens,
            output_tokens,
            reasoning_tokens,
        ];
        for value in whole
            .map(u128::from)
            .into_iter()
            .chain([cost.trillionths() / MILLION, cost.trillionths() % MILLION, durations.total_ms.into()])
            .chain(durations.buckets.map(u128::from))
        {
            query = query.bind(signed(value.min(LARGEST_COUNT)));
        }
        query.execute(self.sql()).await?;
        Ok(())
    }
}
