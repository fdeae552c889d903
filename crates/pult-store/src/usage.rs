//! Usage, summed by the minute.

use std::ops::Range;

use pult_api::budget::Scope;
use pult_api::money::Amount;
use pult_api::time::Time;
use pult_api::usage::{Counts, UsageItem};
use serde::Deserialize;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use crate::{Reader, Result, Transaction, Wake, signed};

const MILLION: u128 = 1_000_000;
/// No honest row comes near it, and it keeps a provider's absurd count from overflowing a sum.
const LARGEST_COUNT: u128 = 1 << 44;

const SUMS: [&str; 9] = [
    "requests",
    "errors",
    "estimated_requests",
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost_millionths",
    "cost_trillionths",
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageGroup {
    Key,
    Model,
    Owner,
    Agent,
    Day,
}

pub struct UsageQuery {
    pub namespace: String,
    /// Every minute that overlaps `from..to` counts.
    pub from: Time,
    pub to: Time,
    pub groups: Vec<UsageGroup>,
}

impl UsageGroup {
    const fn column(self) -> &'static str {
        match self {
            Self::Key => "key_id",
            Self::Model => "model_id",
            Self::Owner => "owner",
            Self::Agent => "agent_id",
            Self::Day => "minute - minute % 86400000",
        }
    }
}

impl Reader {
    /// Numbered batches, oldest first.
    pub async fn usage_inbox(&mut self, limit: usize) -> Result<Vec<(i64, Vec<u8>)>> {
        let query = sqlx::query_as("SELECT sequence, batch FROM usage_inbox ORDER BY sequence LIMIT $1");
        Ok(query.bind(signed(limit)).fetch_all(self.sql()).await?)
    }

    /// What the key or the owner of this name has cost within whole minutes.
    pub async fn cost(
        &mut self,
        namespace: &str,
        scope: Scope,
        name: &str,
        window: Range<Time>,
    ) -> Result<Amount> {
        let column = if scope == Scope::Key { UsageGroup::Key } else { UsageGroup::Owner }.column();
        let sql = format!(
            "SELECT CAST(COALESCE(SUM(cost_millionths), 0) AS BIGINT), CAST(COALESCE(SUM(cost_trillionths), 0) AS BIGINT)
             FROM usage WHERE namespace = $1 AND {column} = $2 AND minute >= $3 AND minute < $4"
        );
        let query = sqlx::query_as(AssertSqlSafe(sql)).bind(namespace).bind(name).bind(window.start.millis());
        let (millionths, trillionths): (i64, i64) =
            query.bind(window.end.millis()).fetch_one(self.sql()).await?;
        Ok(amount(millionths.unsigned_abs(), trillionths.unsigned_abs()))
    }

    pub async fn usage(&mut self, query: &UsageQuery) -> Result<Vec<UsageItem>> {
        let sums = SUMS.map(|column| format!("CAST(COALESCE(SUM({column}), 0) AS BIGINT)")).join(", ");
        let groups = query.groups.iter().map(|group| group.column()).collect::<Vec<_>>().join(", ");
        let rows = "FROM usage WHERE minute >= $1 AND minute < $2 AND namespace = $3";
        let sql = if groups.is_empty() {
            format!("SELECT {sums} {rows}")
        } else {
            format!("SELECT {sums}, {groups} {rows} GROUP BY {groups} ORDER BY {groups}")
        };
        let rows = sqlx::query(AssertSqlSafe(sql))
            .bind(query.from.start_of_minute().millis())
            .bind(query.to.millis())
            .bind(&query.namespace)
            .fetch_all(self.sql())
            .await?;
        rows.iter().map(|row| item(row, &query.groups)).collect()
    }
}

fn amount(millionths: u64, trillionths: u64) -> Amount {
    Amount::from_trillionths(u128::from(millionths) * MILLION + u128::from(trillionths))
}

fn item(row: &AnyRow, groups: &[UsageGroup]) -> Result<UsageItem> {
    let sum = |column: usize| row.try_get::<i64, _>(column).map(i64::unsigned_abs);
    let counts = Counts {
        requests: sum(0)?,
        errors: sum(1)?,
        estimated_requests: sum(2)?,
        input_tokens: sum(3)?,
        cached_input_tokens: sum(4)?,
        output_tokens: sum(5)?,
        reasoning_tokens: sum(6)?,
        cost: amount(sum(7)?, sum(8)?),
    };
    let mut item = UsageItem { counts, ..UsageItem::default() };
    for (column, group) in (SUMS.len()..).zip(groups) {
        match group {
            UsageGroup::Key => item.key = row.try_get(column)?,
            UsageGroup::Model => item.model = row.try_get(column)?,
            UsageGroup::Owner => item.owner = row.try_get(column)?,
            UsageGroup::Agent => item.agent = row.try_get(column)?,
            UsageGroup::Day => {
                item.day = Some(format!("{:.10}", Time::from_millis(row.try_get(column)?).to_string()))
            }
        }
    }
    Ok(item)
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

    pub async fn add_usage(&mut self, slot: &UsageSlot<'_>, counts: &Counts) -> Result<()> {
        const SLOT: &str = "minute, namespace, key_id, model_id, agent_id, owner";
        let additions =
            SUMS.map(|column| format!("{column} = usage.{column} + excluded.{column}")).join(", ");
        let sql = format!(
            "INSERT INTO usage ({SLOT}, {}) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
             ON CONFLICT ({SLOT}) DO UPDATE SET {additions}",
            SUMS.join(", ")
        );
        let mut query = sqlx::query(AssertSqlSafe(sql)).bind(slot.at.start_of_minute().millis());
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
            .chain([cost.trillionths() / MILLION, cost.trillionths() % MILLION])
        {
            query = query.bind(signed(value.min(LARGEST_COUNT)));
        }
        query.execute(self.sql()).await?;
        Ok(())
    }
}
