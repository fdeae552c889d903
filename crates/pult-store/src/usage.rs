//! Usage, summed by the minute.

use pult_api::money::Amount;
use pult_api::time::Time;
use pult_api::usage::{Counts, UsageItem};
use serde::Deserialize;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row as _};

use crate::{Reader, Result, Transaction, signed};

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
        cost: Amount::from_trillionths(u128::from(sum(7)?) * MILLION + u128::from(sum(8)?)),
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
