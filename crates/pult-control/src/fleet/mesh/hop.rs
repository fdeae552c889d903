//! The kind that admits a machine as a hop.

use futures_util::future::BoxFuture;
use pult_api::fleet::mesh::PeerAddress;
use pult_api::resource::Phase;
use pult_engine::StepResult;
use pult_store::{Address, Filter, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::await_severance;
use crate::error::{Findings, Result};
use crate::fleet::machines::Machine;
use crate::model::programs::Attempt;
use crate::model::{About, Claim, Kind, Nothing, Reference, Scope, Typed, matching};

pub struct Hop;

/// Lets a machine's node relay for others. It is deleted with its machine.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HopSpec {
    /// Left empty, it is the id.
    #[serde(default)]
    pub machine_id: String,
    /// `HOST` or `HOST:PORT`, where the control plane dials the hop. Leave it out if the hop dials, or lies behind another.
    pub address: Option<String>,
}

impl Hop {
    pub async fn all(reader: &mut Reader) -> Result<Vec<Typed<Self>>> {
        let filter = Filter { phase: Some(Phase::Ready), ..Filter::collection(Self::ABOUT.collection) };
        matching::<Self>(reader, &filter).await
    }

    pub async fn admits(reader: &mut Reader, machine: &str) -> Result<bool> {
        Ok(reader.claimant(&claim_on(machine).value).await?.is_some_and(|hop| hop.phase == Phase::Ready))
    }
}

fn claim_on(machine: &str) -> Claim {
    Claim::new("machineId", "hop", machine)
}

impl Kind for Hop {
    const ABOUT: About = About {
        immutable: &["machineId"],
        confidential: &["address"],
        refers: &[("machineId", &["machines"])],
        columns: &[("MACHINE", "/machineId"), ("ADDRESS", "/address")],
        ..About::new("Hop", "hops", "hop", Scope::Installation)
    };

    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = HopSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(hop: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        if hop.spec.machine_id.is_empty() {
            hop.spec.machine_id.clone_from(&hop.address.id);
        }
        if let Some(Err(error)) = hop.spec.address.as_deref().map(str::parse::<PeerAddress>) {
            findings.add("address", error.to_string());
        }
        let machine = Address::new(Machine::ABOUT.collection, "", &hop.spec.machine_id);
        let parent = hop.parent.get_or_insert_with(|| machine.clone());
        findings.require(*parent == machine, "parent", "a hop has its machine as its parent");
    }

    fn brief<'a>(attempt: &'a Attempt, hop: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            match hop.phase {
                Phase::Deleting => await_severance(attempt, &hop.spec.machine_id, None).await,
                _ => Ok(()),
            }
        })
    }

    fn fixed_parent(_: &Typed<Self>) -> Option<&'static str> {
        Some("a hop has its machine as its parent")
    }

    fn references(hop: &Typed<Self>) -> Vec<Reference> {
        vec![Reference::to::<Machine>("machineId", &hop.spec.machine_id)]
    }

    fn claims(hop: &Typed<Self>) -> Vec<Claim> {
        vec![claim_on(&hop.spec.machine_id)]
    }
}
