//! An administrator's changes to a service, which outlive changes of its config.

use futures_util::future::BoxFuture;
use pult_engine::StepResult;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::Mode;
use super::{ServiceConfig, rules, values, verdict};
use crate::error::{Findings, Result};
use crate::http::{self, Endpoint};
use crate::model::document::Fields;
use crate::model::programs::Attempt;
use crate::model::{About, Kind, Nothing, Reference, Scope, Typed, Writer, erase};

pub struct ServicePatch;

/// Laid over a service config as a JSON Merge Patch.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServicePatchSpec {
    pub service_config_id: String,
    /// A null takes away what the config, or a lower patch, has set.
    #[serde(default)]
    pub customvalues: Fields,
    pub mode: Option<Mode>,
    /// Lets the mode `absent` switch a critical service off. With any other mode it is dropped.
    #[serde(default)]
    pub force: bool,
    /// The highest wins, and among equals the last id.
    #[serde(default)]
    pub priority: i32,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ServicePatchState {
    /// What it sets, and the chart had before an upgrade but has no longer.
    pub stale_keys: Vec<String>,
}

impl Kind for ServicePatch {
    const ABOUT: About = About {
        converges: true,
        immutable: &["serviceConfigId"],
        confidential: &["customvalues"],
        refers: &[("serviceConfigId", &["service-configs"])],
        columns: &[
            ("SERVICE", "/serviceConfigId"),
            ("PRIORITY", "/priority"),
            ("MODE", "/mode"),
            ("STALE KEYS", "/state/staleKeys"),
        ],
        ..About::new("ServicePatch", "service-patches", "service-patch", Scope::Installation)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = ServicePatchSpec;
    type State = ServicePatchState;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(patch: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut patch.spec;
        spec.force &= spec.mode == Some(Mode::Absent);
        values::check(&spec.customvalues, findings);
        // By this convention a chart puts its objects in another namespace than its release's.
        for (path, _) in values::leaves(&spec.customvalues) {
            if path.last() == Some(&"namespaceOverride") {
                findings.add(values::field(&path), "a patch cannot change the target namespace");
            }
        }
    }

    fn references(patch: &Typed<Self>) -> Vec<Reference> {
        let config = Reference::to::<ServiceConfig>("serviceConfigId", &patch.spec.service_config_id);
        [config].into_iter().chain(values::references(&patch.spec.customvalues)).collect()
    }

    fn accompany<'a>(writer: &'a mut Writer, patch: &'a Typed<Self>, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(rules::admit(writer, &patch.spec.service_config_id, false))
    }

    fn brief<'a>(attempt: &'a Attempt, patch: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(verdict::await_patch(attempt, patch))
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![http::replacement(erase::<Self>())]
    }
}
