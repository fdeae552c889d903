use futures_util::future::BoxFuture;
use pult_api::budget::Budget;
use pult_api::snapshot::{Entry, Table, TierEntry};
use pult_engine::StepResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tidy_name;
use crate::error::Findings;
use crate::model::programs::Attempt;
use crate::model::{About, Enforced, Kind, Nothing, Scope, Typed};
use crate::usage::budgets;

/// Far past any real limit, and exact in every JSON reader.
const LARGEST_LIMIT: u64 = 1_000_000_000_000;

pub struct Tier;

/// Limits, which count for each key of the tier.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TierSpec {
    /// Left empty, it is the id.
    #[serde(default)]
    display_name: String,
    #[schemars(range(min = 1, max = LARGEST_LIMIT))]
    requests_per_minute: u64,
    #[schemars(range(min = 1, max = LARGEST_LIMIT))]
    tokens_per_minute: u64,
    #[schemars(range(min = 1))]
    max_concurrent_requests: Option<u32>,
    pub budget: Option<Budget>,
}

impl Kind for Tier {
    const ABOUT: About = About {
        table: Some(Table::Tier),
        verified: true,
        names: &["/displayName"],
        columns: &[
            ("NAME", "/displayName"),
            ("REQUESTS/MIN", "/requestsPerMinute"),
            ("TOKENS/MIN", "/tokensPerMinute"),
            ("CONCURRENT", "/maxConcurrentRequests"),
            ("BUDGET", "/budget/amount"),
            ("PERIOD", "/budget/period"),
        ],
        ..About::new("Tier", "tiers", "tier", Scope::Shared)
    };

    type Spec = TierSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(tier: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut tier.spec;
        tidy_name(&mut spec.display_name, &tier.address.id, "displayName", findings);
        for (field, limit) in
            [("requestsPerMinute", spec.requests_per_minute), ("tokensPerMinute", spec.tokens_per_minute)]
        {
            findings.require(
                (1..=LARGEST_LIMIT).contains(&limit),
                field,
                "must be from 1 to 1,000,000,000,000",
            );
        }
        findings.require(
            spec.max_concurrent_requests != Some(0),
            "maxConcurrentRequests",
            "must be at least 1; leave it out for no limit",
        );
    }

    fn brief<'a>(attempt: &'a Attempt, tier: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        budgets::brief_on_tier(attempt, tier)
    }

    fn enforced(tier: &Typed<Self>) -> Option<Enforced> {
        let TierSpec { requests_per_minute, tokens_per_minute, max_concurrent_requests, budget, .. } =
            tier.spec;
        Some(
            Entry::Tier(TierEntry {
                requests_per_minute,
                tokens_per_minute,
                max_concurrent_requests,
                budget,
            })
            .into(),
        )
    }
}
