//! The five things that usage is measured by, and how each is read from a report and written.

use std::collections::HashMap;
use std::time::Duration;

use pult_api::money::Amount;
use pult_api::usage::{UsageItem, UsageReport};
use pult_client::Link;

use super::chart::{Chart, Ink, Series};
use super::timeline::Timeline;
use crate::page::Result;
use crate::ui;
use crate::visit::Visit;

pub type Reading = fn(&UsageItem) -> Option<f64>;

pub const REQUESTS: Reading = |item| Some(item.counts.requests as f64);
pub const ERRORS: Reading = |item| Some(item.counts.errors as f64);
pub const INPUT: Reading = |item| Some(item.counts.input_tokens as f64);
pub const OUTPUT: Reading = |item| Some(item.counts.output_tokens as f64);
pub const COST: Reading = |item| Some(approximate(item.counts.cost));
pub const MEDIAN: Reading = |item| item.latency.map(|latency| latency.p50_ms as f64);
pub const P95: Reading = |item| item.latency.map(|latency| latency.p95_ms as f64);

pub fn approximate(amount: Amount) -> f64 {
    amount.trillionths() as f64 / 1e12
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Requests,
    Tokens,
    Cost,
    Errors,
    Latency,
}

impl Measure {
    pub const ALL: [Self; 5] = [Self::Requests, Self::Tokens, Self::Cost, Self::Errors, Self::Latency];

    pub const fn title(self) -> &'static str {
        match self {
            Self::Requests => "Requests",
            Self::Tokens => "Tokens",
            Self::Cost => "Cost",
            Self::Errors => "Errors",
            Self::Latency => "Latency",
        }
    }

    pub fn name(self) -> String {
        self.title().to_lowercase()
    }

    pub const fn absence(self) -> &'static str {
        match self {
            Self::Requests => "No requests in this range",
            Self::Tokens => "No tokens in this range",
            Self::Cost => "No cost in this range. A model without a price costs nothing.",
            Self::Errors => "No errors in this range",
            Self::Latency => "No request was served in this range",
        }
    }

    pub fn of(self, item: &UsageItem) -> Option<f64> {
        match self {
            Self::Requests => REQUESTS(item),
            Self::Tokens => Some(INPUT(item)? + OUTPUT(item)?),
            Self::Cost => COST(item),
            Self::Errors => ERRORS(item),
            Self::Latency => MEDIAN(item),
        }
    }

    pub fn exact(self, value: Option<f64>) -> String {
        match (self, value) {
            (_, None) => "–".into(),
            (Self::Cost, Some(value)) => ui::money(value),
            (Self::Latency, Some(value)) => ui::duration(Duration::from_millis(value as u64)),
            (_, Some(value)) => ui::count(value as u64),
        }
    }

    /// In three digits, as on an axis.
    pub fn short(self, value: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Latency => &[(1e3, " s"), (1.0, " ms")],
            _ => &[(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")],
        };
        let (scale, suffix) = scales.iter().find(|(scale, _)| value >= *scale).unwrap_or(&(1.0, ""));
        let scaled = value / scale;
        let places = (2.0 - scaled.log10().floor()).clamp(1.0, 12.0) as usize;
        let digits =
            if scaled >= 100.0 { format!("{:.1}", scaled.round()) } else { format!("{scaled:.places$}") };
        format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.'))
    }

    /// `course` has an item for each bucket.
    pub fn chart<'a>(self, timeline: &'a Timeline, course: &[UsageItem]) -> Chart<'a> {
        let parts: &[(&str, Ink, Reading)] = match self {
            Self::Requests => &[("Requests", Ink::Blue, REQUESTS)],
            Self::Tokens => &[("Input", Ink::Blue, INPUT), ("Output", Ink::Teal, OUTPUT)],
            Self::Cost => &[("Cost", Ink::Violet, COST)],
            Self::Errors => &[("Errors", Ink::Red, ERRORS)],
            Self::Latency => &[("Median", Ink::Blue, MEDIAN), ("p95", Ink::Amber, P95)],
        };
        let series = |&(name, ink, read): &(&str, Ink, Reading)| Series {
            name: name.into(),
            ink,
            values: course.iter().map(read).collect(),
        };
        Chart { measure: self, timeline, series: parts.iter().map(series).collect() }
    }
}

/// Everybody's usage for those who may read it, and their own for the others.
pub fn source(visit: &Visit, spans_all: bool) -> Link {
    let route = if visit.has("usage_reader") { Link::to("usage") } else { Link::to("me").join("usage") };
    if spans_all { route.with("allNamespaces", "true") } else { route.with("namespace", &*visit.namespace) }
}

pub async fn grouped(visit: &Visit, source: &Link, timeline: &Timeline, by: &str) -> Result<Vec<UsageItem>> {
    Ok(visit.api.get::<UsageReport>(&timeline.bound(source).with("groupBy", by)).await?.items)
}

pub async fn total(visit: &Visit, source: &Link, timeline: &Timeline) -> Result<UsageItem> {
    Ok(grouped(visit, source, timeline, "").await?.pop().unwrap_or_default())
}

/// An item for each bucket, also for those in which nothing happened.
pub async fn course(visit: &Visit, source: &Link, timeline: &Timeline) -> Result<Vec<UsageItem>> {
    let unit = timeline.unit();
    let items = grouped(visit, source, timeline, &unit.to_string()).await?;
    let mut items: HashMap<_, _> = items.into_iter().map(|item| (item.get(&unit).to_owned(), item)).collect();
    Ok(timeline
        .buckets()
        .into_iter()
        .map(|start| items.remove(&unit.name_of(start)).unwrap_or_default())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_numbers_keep_three_digits() {
        let short = [0.0, 0.000_02, 0.300_000_04, 20.0, 400.0, 1500.0, 123_456.0, 2e7]
            .map(|it| Measure::Cost.short(it));
        assert_eq!(short, ["0", "0.00002", "0.3", "20", "400", "1.5k", "123k", "20M"]);
        assert_eq!([250.0, 2500.0].map(|it| Measure::Latency.short(it)), ["250 ms", "2.5 s"]);
    }
}
