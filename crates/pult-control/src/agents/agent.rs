//! The kind. Its commands are in `commands`.

use pult_api::agent::PublicationState;
use pult_api::snapshot::{AgentEntry, Entry, Table};
use pult_engine::Program;
use pult_store::Transaction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::deployment::{Deployment, Publication};
use super::{Secret, Source, commands, logs, publish, unpublish, version, watch};
use crate::access::tidy_name;
use crate::auth::Subject;
use crate::error::{Findings, Result};
use crate::http::Endpoint;
use crate::model::{About, Claim, Enforced, Kind, Nothing, Reference, Scope, Typed, save};
use crate::plane::Plane;

const LONGEST_DESCRIPTION: usize = 4096;

pub struct Agent;

/// A low-code agent. It is never deleted, only unpublished, and its id is unique across namespaces.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentSpec {
    /// Left empty, it is the id.
    #[serde(default)]
    name: String,
    /// Shown on its card. Left empty, `name` is.
    #[serde(default)]
    display_name: String,
    #[serde(default)]
    description: String,
    /// It may call the agent, and decides which secrets the agent gets. `:transfer-owner` changes it.
    pub owner: Option<Subject>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AgentState {
    pub publication_state: PublicationState,
    pub active_version: Option<String>,
    /// The latest publish job.
    pub operation_id: Option<String>,
}

impl Agent {
    pub fn id_claim(id: &str) -> Claim {
        Claim::new("id", "agent", id)
    }

    /// Stores a change of the deployments, with the state that follows from it.
    pub async fn save_publication(tx: &mut Transaction, agent: &mut Typed<Self>) -> Result<()> {
        let state = &mut agent.state;
        (state.publication_state, state.active_version) =
            agent.private.state((state.publication_state, state.active_version.take()));
        save::<Self>(tx, agent).await
    }
}

impl Kind for Agent {
    const ABOUT: About = About {
        deletable: false,
        takes_parent: false,
        immutable: &["owner"],
        table: Some(Table::Agent),
        columns: &[
            ("NAME", "/name"),
            ("PUBLICATION", "/state/publicationState"),
            ("VERSION", "/state/activeVersion"),
            ("OWNER", "/owner"),
        ],
        ..About::new("Agent", "agents", "agent", Scope::Namespace)
    };

    type Spec = AgentSpec;
    type State = AgentState;
    type Private = Publication;
    type Derived = Nothing;

    fn validate(agent: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut agent.spec;
        tidy_name(&mut spec.name, &agent.address.id, "name", findings);
        findings.require_line(&spec.display_name, "displayName");
        findings.require(
            spec.description.chars().count() <= LONGEST_DESCRIPTION,
            "description",
            "must be at most 4096 characters",
        );
        if let Some(owner) = &spec.owner {
            owner.validate_individual("owner", findings);
        }
    }

    fn references(agent: &Typed<Self>) -> Vec<Reference> {
        let needs = |deployment: &Deployment| {
            let secrets = Reference::to_each::<Secret>("secretIds", &deployment.secret_ids);
            secrets.chain([Reference::to::<Source>("sourceId", &deployment.source_id)]).collect::<Vec<_>>()
        };
        agent.private.deployments.iter().flat_map(needs).collect()
    }

    fn claims(agent: &Typed<Self>) -> Vec<Claim> {
        vec![Self::id_claim(&agent.address.id)]
    }

    fn enforced(agent: &Typed<Self>) -> Option<Enforced> {
        let (spec, publication) = (&agent.spec, &agent.private);
        let identity = publication.identity.as_ref()?;
        let routes = |takes_calls: bool| {
            publication
                .deployments
                .iter()
                .filter(move |deployment| deployment.takes_calls() == takes_calls)
                .filter_map(Deployment::route)
        };
        let entry = AgentEntry {
            namespace: agent.address.namespace.clone(),
            name: if spec.display_name.is_empty() { &spec.name } else { &spec.display_name }.clone(),
            description: spec.description.clone(),
            selected: routes(true).next(),
            withheld: routes(false).collect(),
            probe: identity.probe,
            owner: spec.owner.as_ref().map(ToString::to_string),
        };
        let is_routed = entry.selected.is_some() || !entry.withheld.is_empty();
        is_routed.then(|| Enforced {
            entry: Entry::Agent(entry),
            secret: Some(identity.encrypted_route_secret.clone()),
        })
    }

    fn endpoints() -> Vec<Endpoint> {
        [commands::endpoints(), version::endpoints(), vec![logs::endpoint()]].into_iter().flatten().collect()
    }

    fn programs() -> Vec<Program<Plane>> {
        vec![publish::program(), unpublish::program(), watch::revalidation()]
    }
}
