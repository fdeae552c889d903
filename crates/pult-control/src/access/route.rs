use pult_api::snapshot::{Entry, RouteEntry, RouteTarget, Table, Timeouts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DesiredState, Model, offer, validate_timeouts};
use crate::error::Findings;
use crate::model::{About, Claim, Enforced, Kind, Nothing, Reference, Scope, Typed};

const MOST_TARGETS: usize = 64;
const MOST_RETRIES: u32 = 16;
const LARGEST_WEIGHT: u32 = 1_000_000;

pub struct Route;

/// One name over several models. It is granted like a model, and no model has its id or its name.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteSpec {
    /// What callers send as `model`. It never changes.
    gateway_name: String,
    targets: Vec<RouteTarget>,
    /// Tries after the first. Left out, there are enough to try each target once.
    #[schemars(range(max = MOST_RETRIES))]
    retries: Option<u32>,
    /// How long a failing target is passed over.
    cooldown_seconds: Option<f64>,
    timeouts: Option<Timeouts>,
    #[serde(default)]
    desired_state: DesiredState,
}

impl RouteSpec {
    fn models_in_use(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().filter(|target| target.weight > 0).map(|target| target.model_id.as_str())
    }
}

impl Kind for Route {
    const ABOUT: About = About {
        immutable: &["gatewayName"],
        table: Some(Table::Route),
        verified: true,
        names: &["/gatewayName"],
        refers: &[("targets.modelId", &["models"]), ("modelIds", &["models"])],
        columns: &[("NAME", "/gatewayName"), ("MODELS", "/modelIds")],
        ..About::new("Route", "routes", "route", Scope::Shared)
    };

    type Spec = RouteSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = RouteFacts;

    fn validate(route: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut route.spec;
        offer::validate_name(&spec.gateway_name, findings);
        findings.require(spec.targets.len() <= MOST_TARGETS, "targets", "may hold at most 64 targets");
        spec.targets.truncate(MOST_TARGETS);
        findings.require(
            spec.models_in_use().next().is_some(),
            "targets",
            "needs at least one target with a weight above 0",
        );
        for (index, target) in spec.targets.iter().enumerate() {
            let is_first = spec.targets[..index].iter().all(|earlier| earlier.model_id != target.model_id);
            findings.require(is_first, &format!("targets[{index}].modelId"), "is a target already");
            findings.require(
                target.weight <= LARGEST_WEIGHT,
                &format!("targets[{index}].weight"),
                "must be at most 1,000,000",
            );
        }
        findings.require(
            spec.retries.is_none_or(|retries| retries <= MOST_RETRIES),
            "retries",
            "must be at most 16",
        );
        let is_sane = spec.cooldown_seconds.is_none_or(|seconds| (0.0..=3600.0).contains(&seconds));
        findings.require(is_sane, "cooldownSeconds", "must be from 0 to 3600");
        validate_timeouts(spec.timeouts, findings);
    }

    fn derived(route: &Typed<Self>) -> RouteFacts {
        RouteFacts { model_ids: route.spec.models_in_use().map(String::from).collect() }
    }

    fn references(route: &Typed<Self>) -> Vec<Reference> {
        let targets = route.spec.targets.iter().enumerate();
        targets
            .map(|(index, target)| {
                Reference::to::<Model>(&format!("targets[{index}].modelId"), &target.model_id)
            })
            .collect()
    }

    fn claims(route: &Typed<Self>) -> Vec<Claim> {
        offer::claims(&route.address.id, &route.spec.gateway_name)
    }

    fn is_enabled(route: &Typed<Self>) -> bool {
        route.spec.desired_state == DesiredState::Enabled
    }

    fn enforced(route: &Typed<Self>) -> Option<Enforced> {
        let entry = RouteEntry {
            gateway_name: route.spec.gateway_name.clone(),
            targets: route.spec.targets.clone(),
            retries: route.spec.retries,
            cooldown_seconds: route.spec.cooldown_seconds,
            timeouts: route.spec.timeouts.unwrap_or_default(),
            created_at: route.created_at,
        };
        Some(Entry::Route(entry).into())
    }

    /// Whoever takes a model out of a route needs to know that no prompt goes there any more.
    fn narrows(before: &Typed<Self>, after: &Typed<Self>) -> bool {
        before.spec.models_in_use().any(|id| !after.spec.models_in_use().any(|kept| kept == id))
    }
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RouteFacts {
    /// The targets that can get calls.
    model_ids: Vec<String>,
}
