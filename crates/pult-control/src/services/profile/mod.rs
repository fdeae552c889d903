//! Cluster profiles: a set of services, and manifests that the cluster is to hold.
//!
//! As with a service, a command only stores what is wanted. The leader makes it so (`keeper`, `round`),
//! and the command's operation waits for what the leader then observes (`wait`).

mod keeper;
mod manifest;
mod readiness;
mod rights;
mod round;
mod state;
mod wait;

use std::collections::HashSet;

use futures_util::future::BoxFuture;
pub use keeper::keep_profiles;
use pult_engine::StepResult;
use pult_kube::Id;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use wait::await_profiles_using;

use self::manifest::Manifest;
use self::state::{Ledger, ProfileState};
use super::ServiceConfig;
use crate::agents::Secret;
use crate::error::{Findings, Result};
use crate::model::programs::Attempt;
use crate::model::{About, Claim, Kind, Nothing, Reference, Scope, Typed, admission};

const MOST_SERVICES: usize = 64;

pub struct ClusterProfile;

/// Services and manifests that belong together. It is ready when all of them are.
#[derive(PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProfileSpec {
    /// They cannot be deleted while a profile names them.
    #[serde(default)]
    service_config_ids: Vec<String>,
    /// Kubernetes objects. One that is taken out is deleted, unless it is of a kind that holds data.
    #[serde(default)]
    manifests: Vec<Manifest>,
}

impl ClusterProfileSpec {
    fn objects(&self) -> impl Iterator<Item = Value> {
        self.manifests.iter().cloned().map(Value::Object)
    }
}

fn claim(object: &Id) -> Claim {
    Claim::new("object in manifests", "manifest", manifest::identity(object))
}

impl ClusterProfile {
    pub async fn using(reader: &mut Reader, secret: &Address) -> Result<Vec<Address>> {
        let users = admission::users(reader, secret, &HashSet::new(), usize::MAX).await?.into_iter();
        Ok(users.map(|user| user.address).filter(|user| user.collection == Self::ABOUT.collection).collect())
    }
}

impl Kind for ClusterProfile {
    const ABOUT: About = About {
        converges: true,
        confidential: &["manifests"],
        refers: &[("serviceConfigIds", &["service-configs"])],
        columns: &[("SERVICES", "/serviceConfigIds"), ("REASON", "/state/reason")],
        ..About::new("ClusterProfile", "cluster-profiles", "profile", Scope::Installation)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = ClusterProfileSpec;
    type State = ProfileState;
    type Private = Ledger;
    type Derived = Nothing;

    fn validate(profile: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        let ids = &mut profile.spec.service_config_ids;
        findings.require(ids.len() <= MOST_SERVICES, "serviceConfigIds", "may hold at most 64 services");
        ids.truncate(MOST_SERVICES);
        for (index, id) in ids.iter().enumerate() {
            findings.require(
                !ids[..index].contains(id),
                &format!("serviceConfigIds[{index}]"),
                "is named twice",
            );
        }
        manifest::validate(&mut profile.spec.manifests, findings);
        if before.is_some_and(|before| before.spec != profile.spec) {
            let last_correction = profile.state.last_correction.take();
            profile.state = ProfileState { last_correction, ..ProfileState::default() };
        }
    }

    fn references(profile: &Typed<Self>) -> Vec<Reference> {
        let services =
            Reference::to_each::<ServiceConfig>("serviceConfigIds", &profile.spec.service_config_ids);
        let secrets = profile.spec.objects().enumerate().flat_map(|(index, object)| {
            let field = move |key: String| format!("manifests[{index}].stringData.{key:.100}");
            manifest::secrets_of(&object)
                .into_iter()
                .map(move |(key, id)| Reference::to::<Secret>(&field(key), &id))
        });
        services.chain(secrets).collect()
    }

    /// Two profiles would undo each other's work on one object.
    fn claims(profile: &Typed<Self>) -> Vec<Claim> {
        let ids = profile.spec.objects().filter_map(|object| Id::of(&object).ok());
        ids.map(|id| claim(&id)).collect()
    }

    fn brief<'a>(attempt: &'a Attempt, profile: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(wait::await_profile(attempt, profile))
    }

    fn release<'a>(attempt: &'a Attempt, profile: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(wait::await_removal(attempt, profile))
    }
}
