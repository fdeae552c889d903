//! The kind. Its commands are in `commands`.

use futures_util::future::BoxFuture;
use pult_api::agent::PublicationState;
use pult_api::snapshot::{AgentEntry, Entry, Table};
use pult_engine::Program;
use pult_store::Transaction;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::deployment::{Deployment, Publication};
use super::{Secret, Source, commands, logs, ownership, publish, revalidate, unpublish, version};
use crate::access::tidy_name;
use crate::auth::{Audience, Caller, Place, Right, Subject};
use crate::error::{Error, Findings, Result};
use crate::http::Endpoint;
use crate::model::{About, Claim, Enforced, Kind, Nothing, Reference, Rights, Scope, Typed, Writer, save};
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
    /// It may call and manage the agent, and decides which secrets the agent gets. A publisher's agent
    /// is their own. `:transfer-owner` changes it.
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
        let was_active = state.publication_state == PublicationState::Active;
        (state.publication_state, state.active_version) =
            agent.private.state((state.publication_state, state.active_version.take()));
        if was_active
            && matches!(state.publication_state, PublicationState::Degraded | PublicationState::Suspended)
        {
            let details = serde_json::json!({"version": state.active_version});
            crate::automation::events::emit(tx, "agent.degraded", &agent.address, details).await?;
        }
        save::<Self>(tx, agent).await
    }
}

impl Kind for Agent {
    const ABOUT: About = About {
        rights: Rights { see: Right::SignedIn, create: Right::Publish, change: Right::OwnAgent },
        deletable: false,
        takes_parent: false,
        immutable: &["owner"],
        table: Some(Table::Agent),
        names: &["/name", "/displayName", "/owner/id"],
        columns: &[("NAME", "/name"), ("VERSION", "/state/activeVersion"), ("OWNER", "/owner")],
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

    /// An agent gets its owner's secrets, so only an admin may make one for somebody else.
    fn bound_by(agent: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        if creator.has(Right::Admin, Place::of(&agent.address.namespace)) {
            return Ok(());
        }
        let own: Subject = creator.subject.parse().map_err(Error::internal)?;
        if *agent.spec.owner.get_or_insert(own.clone()) == own {
            return Ok(());
        }
        Err(Error::forbidden("only an admin may make an agent for another owner"))
    }

    fn audience(agent: &Typed<Self>) -> Vec<Audience> {
        vec![Audience::CallersOf(agent.address.id.clone())]
    }

    fn accompany<'a>(writer: &'a mut Writer, agent: &'a Typed<Self>, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(ownership::follow_agent(writer, agent))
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
        vec![publish::program(), unpublish::program(), revalidate::program()]
    }
}
