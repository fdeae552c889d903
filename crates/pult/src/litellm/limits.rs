//! Rate limits and budgets, and the tiers that hold them.

use anyhow::Result;
use pult_api::budget::{Budget, Period, PriorSpend, Scope};
use pult_api::money::Amount;
use pult_api::time::Time;
use serde::Deserialize;
use serde_json::json;

use super::table::Row;
use super::{Draft, ids};

/// The largest limit that a tier takes, which no caller reaches.
const UNLIMITED: u64 = 1_000_000_000_000;
const DAY: u32 = 24 * 60;

/// Requests a minute, tokens a minute, and calls at once.
pub type Rates = [Option<u64>; 3];
pub const RATE_COLUMNS: [&str; 3] = ["rpm_limit", "tpm_limit", "max_parallel_requests"];

pub fn lower(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}

/// A budget as it stands. Amounts are in millionths.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub amount: u64,
    pub left: u64,
    pub period: Period,
    pub resets_at: Option<Time>,
    pub scope: Scope,
}

impl Allowance {
    /// Each column comes from the first row that has it, and the spending from the very first.
    pub fn read(rows: &[&Row], remarks: &mut Vec<String>) -> Result<Option<Self>> {
        let with = |column| rows.iter().find(|row| row.text(column).is_some()).unwrap_or(&rows[0]);
        let Some(amount) = with("max_budget").number("max_budget")?.filter(|it| *it < f64::INFINITY) else {
            return Ok(None);
        };
        let (timed, now) = (with("budget_duration"), Time::now());
        let period = timed.text("budget_duration").map_or(Some(Period::Total), |text| period(&text));
        let period =
            period.ok_or_else(|| timed.mistake("budget_duration", "a length such as 30d, 12h or 1mo"))?;
        let window = period.window(now);
        let resets_at = timed.time("budget_reset_at")?.unwrap_or(window.end);
        let resets_at = Some(resets_at).filter(|_| period != Period::Total);
        let is_current = resets_at.is_none_or(|reset| reset > now);
        if resets_at.is_some_and(|reset| is_current && period.window(reset).start != reset) {
            let remark = format!(
                "budget_reset_at: pult's periods ({period}) start at fixed times in UTC; what is spent counts until the first start after this"
            );
            remarks.extend(Some(remark).filter(|remark| !remarks.contains(remark)));
        }
        let spent = rows[0].number("spend")?.filter(|_| is_current).unwrap_or_default();
        let [amount, spent] = [amount, spent].map(|money| (money * 1e6).round() as u64);
        Ok(Some(Self { amount, left: amount.saturating_sub(spent), period, resets_at, scope: Scope::Key }))
    }

    pub fn share(self, keys: u64) -> Self {
        Self { amount: self.amount / keys, left: self.left / keys, ..self }
    }

    /// One budget that allows nothing which either of the two forbids.
    pub fn within(self, other: Self) -> Self {
        let (short, long) =
            if minutes(self.period) <= minutes(other.period) { (self, other) } else { (other, self) };
        let nests = short.period == long.period
            || match (short.period, long.period) {
                (_, Period::Total) | (Period::Month, Period::Year) => true,
                (Period::Minutes(short), Period::Minutes(long)) => long % short == 0,
                (Period::Minutes(short), _) => DAY.is_multiple_of(short),
                _ => false,
            };
        // Otherwise a short period can meet two long ones.
        let short = if nests { short } else { short.share(2) };
        let resets_at = long.resets_at.map(|reset| reset.max(short.resets_at.unwrap_or(reset)));
        Self { amount: long.amount.min(short.amount), left: long.left.min(short.left), resets_at, ..long }
    }

    pub fn prior_spend(self) -> Option<PriorSpend> {
        let spend =
            PriorSpend { amount: money(self.amount - self.left), until: self.resets_at, scope: self.scope };
        (self.left < self.amount).then_some(spend)
    }
}

fn money(millionths: u64) -> Amount {
    Amount::from_trillionths(u128::from(millionths) * 1_000_000)
}

fn minutes(period: Period) -> u32 {
    match period {
        Period::Minutes(minutes) => minutes,
        Period::Week => 7 * DAY,
        Period::Month => 31 * DAY,
        Period::Year => 366 * DAY,
        Period::Total => u32::MAX,
    }
}

/// LiteLLM starts `7d` on Mondays, and `30d` on the first of the month.
fn period(duration: &str) -> Option<Period> {
    let duration = duration.to_lowercase();
    let (count, unit) = duration.split_at(duration.find(|c: char| !c.is_ascii_digit())?);
    let ours = match (count.parse::<u64>().ok(), unit.trim()) {
        (None, "hourly") => "hour".into(),
        (None, "daily") => "day".into(),
        (None, "weekly") | (Some(7), "d") | (Some(1), "w") => "week".into(),
        (None, "monthly") | (Some(30), "d") | (Some(1), "mo") => "month".into(),
        (Some(12), "mo") => "year".into(),
        (Some(count), "mo") => format!("{}d", count.checked_mul(31)?),
        (Some(count), "w") => format!("{}d", count.checked_mul(7)?),
        (Some(count), "s") => format!("{}m", count.div_ceil(60)),
        (count, unit) => format!("{}{unit}", count?),
    };
    ours.parse().ok()
}

/// A tier's spec. Keys with the same limits share one.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    requests_per_minute: u64,
    tokens_per_minute: u64,
    max_concurrent_requests: Option<u32>,
    budget: Option<Budget>,
}

impl Limits {
    pub(super) fn new([requests, tokens, calls]: Rates, allowance: Option<Allowance>) -> Self {
        Self {
            requests_per_minute: requests.unwrap_or(UNLIMITED).min(UNLIMITED),
            tokens_per_minute: tokens.unwrap_or(UNLIMITED).min(UNLIMITED),
            max_concurrent_requests: calls.and_then(|calls| calls.try_into().ok()),
            budget: allowance.map(|it| Budget {
                amount: money(it.amount),
                period: it.period,
                scope: it.scope,
            }),
        }
    }

    fn name(&self) -> String {
        let rate = |limit, unit| (limit < UNLIMITED).then(|| format!("{limit}{unit}"));
        let parts = [
            rate(self.requests_per_minute, "rpm"),
            rate(self.tokens_per_minute, "tpm"),
            self.max_concurrent_requests.map(|calls| format!("{calls}calls")),
            self.budget.map(|budget| format!("{}usd-{}", budget.amount, budget.period)),
            self.budget.filter(|budget| budget.scope == Scope::Owner).map(|_| "shared".into()),
        ];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join("-");
        format!("litellm-{}", if name.is_empty() { "unlimited" } else { &name })
    }

    pub fn id(&self) -> String {
        ids::of(&self.name())
    }

    pub fn draft(&self) -> Draft {
        let spec = json!({
            "requestsPerMinute": self.requests_per_minute,
            "tokensPerMinute": self.tokens_per_minute,
            "maxConcurrentRequests": self.max_concurrent_requests,
            "budget": self.budget,
        });
        Draft::new("the keys' limits", "Tier", &self.id(), spec)
    }

    pub fn is_within(&self, other: &Self) -> bool {
        let is_within_budget = other.budget.is_none_or(|theirs| {
            self.budget.is_some_and(|ours| {
                ours.amount <= theirs.amount && Budget { amount: theirs.amount, ..ours } == theirs
            })
        });
        self.requests_per_minute <= other.requests_per_minute
            && self.tokens_per_minute <= other.tokens_per_minute
            && self.max_concurrent_requests.unwrap_or(u32::MAX)
                <= other.max_concurrent_requests.unwrap_or(u32::MAX)
            && is_within_budget
    }
}
