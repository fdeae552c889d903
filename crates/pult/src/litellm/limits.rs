//! Rate limits and budgets, and the tiers that hold them.

use std::fmt;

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
    /// The export does not say in which period the spending was, so it is taken to be this one.
    pub is_undated: bool,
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
        let written = timed.time("budget_reset_at")?;
        let resets_at = Some(written.unwrap_or(window.end)).filter(|_| period != Period::Total);
        let is_undated = written.is_none() && resets_at.is_some();
        let is_current = resets_at.is_none_or(|reset| reset > now);
        if resets_at.is_some_and(|reset| is_current && period.window(reset).start != reset) {
            let remark = format!(
                "budget_reset_at: pult's periods ({period}) start at fixed times in UTC; what is spent counts until the first start after this"
            );
            remarks.extend(Some(remark).filter(|remark| !remarks.contains(remark)));
        }
        let spent = rows[0].number("spend")?.filter(|_| is_current).unwrap_or_default();
        let [amount, spent] = [amount, spent].map(|money| (money * 1e6).round() as u64);
        let left = amount.saturating_sub(spent);
        Ok(Some(Self { amount, left, period, resets_at, is_undated, scope: Scope::Key }))
    }

    fn unspent(Budget { amount, period, scope }: Budget) -> Self {
        let amount = u64::try_from(amount.trillionths() / 1_000_000).unwrap_or(u64::MAX);
        Self { amount, left: amount, period, resets_at: None, is_undated: false, scope }
    }

    pub fn budget(self) -> Budget {
        Budget { amount: money(self.amount), period: self.period, scope: self.scope }
    }

    pub fn share(self, keys: u64) -> Self {
        Self { amount: self.amount / keys, left: self.left / keys, scope: Scope::Key, ..self }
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
        let resets_at = long.resets_at.map(|reset| reset.max(short.resets_at.unwrap_or(reset)));
        let scope = if short.scope == long.scope { long.scope } else { Scope::Key };
        let both = Self { resets_at, scope, is_undated: short.is_undated || long.is_undated, ..long };
        let count = u64::from(minutes(long.period).div_ceil(minutes(short.period))) + u64::from(!nests);
        let slice = long.share(count);
        // Either period can be kept, at the cost of a part of one amount. The smaller loss wins.
        let keeps_short = count > 1
            && long.period != Period::Total
            && u128::from(slice.amount) * u128::from(long.amount) >= u128::from(short.amount).pow(2);
        if keeps_short {
            let amount = short.amount.min(slice.amount);
            let resets_at = if slice.left < amount { resets_at } else { short.resets_at };
            return Self {
                amount,
                left: short.left.min(slice.left),
                period: short.period,
                resets_at,
                ..both
            };
        }
        // Unless they nest, a short period can meet two long ones.
        let short = if nests { short } else { short.share(2) };
        Self { amount: long.amount.min(short.amount), left: long.left.min(short.left), ..both }
    }

    pub fn prior_spend(self) -> Option<PriorSpend> {
        let spend =
            PriorSpend { amount: money(self.amount - self.left), until: self.resets_at, scope: self.scope };
        (self.left < self.amount).then_some(spend)
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", money(self.amount), self.period)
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
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Limits {
    requests_per_minute: u64,
    tokens_per_minute: u64,
    max_concurrent_requests: Option<u32>,
    pub budget: Option<Budget>,
}

impl Limits {
    pub(super) fn new([requests, tokens, calls]: Rates, allowance: Option<Allowance>) -> Self {
        Self {
            requests_per_minute: requests.unwrap_or(UNLIMITED).min(UNLIMITED),
            tokens_per_minute: tokens.unwrap_or(UNLIMITED).min(UNLIMITED),
            max_concurrent_requests: calls.and_then(|calls| calls.try_into().ok()),
            budget: allowance.map(Allowance::budget),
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

    /// The lower of each limit.
    pub fn within(self, other: Self) -> Self {
        let budget = match (self.budget, other.budget) {
            (Some(one), Some(other)) if one != other => {
                Some(Allowance::unspent(one).within(Allowance::unspent(other)).budget())
            }
            (one, other) => one.or(other),
        };
        let calls = self.max_concurrent_requests.into_iter().chain(other.max_concurrent_requests);
        Self {
            requests_per_minute: self.requests_per_minute.min(other.requests_per_minute),
            tokens_per_minute: self.tokens_per_minute.min(other.tokens_per_minute),
            max_concurrent_requests: calls.min(),
            budget,
        }
    }
}
