//! Rights as relationships: a subject's relation to the installation, a namespace, an agent or a secret.

use std::fmt;

use futures_util::future::BoxFuture;
use pult_api::resource::{DEFAULT_NAMESPACE, Phase, wire_name};
use pult_api::snapshot::{Entry, InvokerEntry, Table};
use pult_engine::StepResult;
use pult_store::{Address, Filter, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Audience, Caller, Place, Right, Subject, SubjectType};
use crate::agents::{self, Agent, Secret};
use crate::error::{Error, Findings, Result};
use crate::model::programs::Attempt;
use crate::model::{
    About, Claim, Enforced, Kind, Nothing, Reference, Rights, Scope, Typed, Writer, matching, typed,
};

pub struct Relationship;

/// A right of one subject to one resource.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RelationshipSpec {
    /// `control_plane:main`, or else `namespace:ID`, `agent:ID` or `secret:ID` of the same namespace.
    pub resource: String,
    pub relation: Relation,
    /// Such as `human:ada`, `service:search` or `group:platform`.
    pub subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// Of the control plane or a namespace: has every right there.
    Admin,
    /// Makes agents, and publishes those that it owns.
    Publisher,
    UsageReader,
    ActivityReader,
    Auditor,
    /// Of a namespace: may issue its own keys there.
    Member,
    /// Of an agent, which has at most one. It is always the same as the agent's `owner`.
    Owner,
    /// Of an agent: may see it, and call it with a token.
    Invoker,
    /// Of a secret: the agents that the subject owns may have it.
    User,
}

/// What a relationship is to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Object {
    ControlPlane,
    Namespace(String),
    Agent(String),
    Secret(String),
}

impl Object {
    pub fn parse(resource: &str) -> Option<Self> {
        Some(match resource.split_once(':')? {
            ("control_plane", "main") => Self::ControlPlane,
            ("namespace", id) => Self::Namespace(id.into()),
            ("agent", id) => Self::Agent(id.into()),
            ("secret", id) => Self::Secret(id.into()),
            _ => return None,
        })
    }

    pub(super) const fn relations(&self) -> &'static [Relation] {
        use Relation::*;
        match self {
            Self::ControlPlane => &[Admin, Publisher, UsageReader, ActivityReader, Auditor],
            Self::Namespace(_) => &[Admin, Publisher, UsageReader, ActivityReader, Auditor, Member],
            Self::Agent(_) => &[Owner, Invoker],
            Self::Secret(_) => &[User],
        }
    }
}

/// A relationship that is in force, as a caller carries it.
#[derive(Clone, Debug)]
pub struct Held {
    pub address: Address,
    pub object: Object,
    pub relation: Relation,
    /// Its creation has not been confirmed yet.
    pub is_new: bool,
    resource: String,
    subject: String,
}

impl Held {
    pub fn spec(&self) -> RelationshipSpec {
        let Self { resource, relation, subject, .. } = self.clone();
        RelationshipSpec { resource, relation, subject }
    }

    /// What it says, whichever record says it.
    pub fn claim(&self) -> String {
        format!("{}@{}", self.spec().claim(&self.address.namespace).value, self.subject)
    }

    pub fn matters_within(&self, bound: Option<&str>) -> bool {
        self.object == Object::ControlPlane || bound.is_none_or(|bound| bound == self.address.namespace)
    }
}

impl fmt::Display for Held {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, relation, resource, subject, .. } = self;
        write!(formatter, "{subject} is {} of {resource} ({address})", wire_name(relation))
    }
}

impl Caller {
    pub fn relationships(&self) -> impl Iterator<Item = RelationshipSpec> {
        self.held.iter().map(Held::spec)
    }
}

impl RelationshipSpec {
    /// An agent has one owner, whoever that is.
    fn claim(&self, namespace: &str) -> Claim {
        let Self { resource, relation, subject } = self;
        let (field, subject, advice) = match relation {
            Relation::Owner => ("relation", "", Some("an agent has one owner, whom transfer-owner replaces")),
            _ => ("subject", &**subject, None),
        };
        let value = format!("{namespace}/{resource}#{}@{subject}", wire_name(relation));
        Claim { advice, ..Claim::new(field, "relationship", value) }
    }
}

impl Relationship {
    pub const fn is_in_force(record: &Typed<Self>) -> bool {
        matches!(record.phase, Phase::Creating | Phase::Ready)
    }

    /// The one in force that says this. For an owner, it is the one in force whoever its subject is.
    pub async fn find(
        reader: &mut Reader,
        namespace: &str,
        spec: &RelationshipSpec,
    ) -> Result<Option<Typed<Self>>> {
        let holder = reader.claimant(&spec.claim(namespace).value).await?;
        Ok(holder.as_ref().map(typed::<Self>).transpose()?.filter(Self::is_in_force))
    }

    pub(super) async fn held_by(
        reader: &mut Reader,
        subjects: impl Iterator<Item = String>,
    ) -> Result<Vec<Held>> {
        let audiences = Some(subjects.map(|subject| Audience::Of(subject).to_string()).collect());
        let filter = Filter { audiences, ..Filter::collection(Self::ABOUT.collection) };
        let mut held = Vec::new();
        for record in matching::<Self>(reader, &filter).await? {
            if let Some(object) = Object::parse(&record.spec.resource).filter(|_| Self::is_in_force(&record))
            {
                let RelationshipSpec { resource, relation, subject } = record.spec;
                let is_new = record.phase == Phase::Creating;
                held.push(Held { address: record.address, object, relation, is_new, resource, subject });
            }
        }
        Ok(held)
    }
}

impl Kind for Relationship {
    const ABOUT: About = About {
        rights: Rights::BY_RECORD,
        immutable: &["resource", "relation", "subject"],
        table: Some(Table::Invoker),
        verified: true,
        names: &["/resource", "/subject"],
        columns: &[("RESOURCE", "/resource"), ("RELATION", "/relation"), ("SUBJECT", "/subject")],
        ..About::new("Relationship", "relationships", "relationship", Scope::Namespace)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = RelationshipSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(record: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let (RelationshipSpec { resource, relation, subject }, namespace) =
            (&record.spec, &record.address.namespace);
        match Object::parse(resource) {
            None => findings.add("resource", "must be control_plane:main, namespace:ID, agent:ID or secret:ID"),
            Some(Object::ControlPlane) if namespace != DEFAULT_NAMESPACE => findings.add(
                "resource",
                format!("spans the installation, and belongs in the default namespace; for this one alone, use namespace:{namespace}"),
            ),
            Some(Object::Namespace(id)) if id != *namespace => findings
                .add("resource", format!("must be the relationship's own namespace, which is {namespace}")),
            Some(object) if !object.relations().contains(relation) => {
                let names: Vec<_> = object.relations().iter().map(wire_name).collect();
                findings.add("relation", format!("must be {} for this resource", names.join(" or ")));
            }
            Some(_) => {}
        }
        match subject.parse::<Subject>() {
            Err(rule) => findings.add("subject", rule),
            // An agent runs while its owner is away, and only a sign-in says which groups someone is in.
            Ok(Subject { category: SubjectType::Group, .. })
                if matches!(relation, Relation::Owner | Relation::User) =>
            {
                findings.add("subject", "must be a human or a service for this relation");
            }
            Ok(Subject { category: SubjectType::Agent, .. }) => {
                findings.add("subject", "must be a human, a service or a group");
            }
            Ok(subject) => subject.validate("subject", findings),
        }
    }

    fn authorize(record: &Typed<Self>, caller: &Caller) -> Result<()> {
        let place = Place::Namespace(&record.address.namespace);
        let decision = match Object::parse(&record.spec.resource) {
            Some(Object::ControlPlane) => caller.decide(Right::ChangeInstallation, place, None),
            Some(Object::Agent(id)) => caller
                .decide(Right::OwnAgent, place, Some(&id))
                .map_err(|_| Error::forbidden("this needs the agent's owner, or an admin")),
            _ => caller.decide(Right::Admin, place, None),
        };
        decision.map(drop)
    }

    fn audience(record: &Typed<Self>) -> Vec<Audience> {
        let owner = record.spec.resource.strip_prefix("agent:").map(|id| Audience::OwnerOf(id.into()));
        [Audience::Of(record.spec.subject.clone())].into_iter().chain(owner).collect()
    }

    fn references(record: &Typed<Self>) -> Vec<Reference> {
        match Object::parse(&record.spec.resource) {
            Some(Object::Agent(id)) => vec![Reference::to::<Agent>("resource", &id)],
            Some(Object::Secret(id)) => vec![Reference::to::<Secret>("resource", &id)],
            _ => Vec::new(),
        }
    }

    fn claims(record: &Typed<Self>) -> Vec<Claim> {
        Self::is_in_force(record).then(|| record.spec.claim(&record.address.namespace)).into_iter().collect()
    }

    fn enforced(record: &Typed<Self>) -> Option<Enforced> {
        let agent = match (Object::parse(&record.spec.resource)?, record.spec.relation) {
            (Object::Agent(id), _) => id,
            (Object::ControlPlane, Relation::Admin) => InvokerEntry::every_agent(None),
            (Object::Namespace(id), Relation::Admin) => InvokerEntry::every_agent(Some(&id)),
            _ => return None,
        };
        Some(Entry::Invoker(InvokerEntry { agent, subject: record.spec.subject.clone() }).into())
    }

    /// It changes its agent in the same transaction, which no undo would follow.
    fn is_irrevocable(record: &Typed<Self>) -> bool {
        record.spec.relation == Relation::Owner
    }

    fn accompany<'a>(writer: &'a mut Writer, record: &'a Typed<Self>, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(agents::ownership::follow_relationship(writer, record))
    }

    /// A right to a secret is gone once no workload holds the secret by it.
    fn brief<'a>(attempt: &'a Attempt, record: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            let withdrawn =
                record.spec.resource.strip_prefix("secret:").filter(|_| !Self::is_in_force(record));
            let Some(id) = withdrawn else { return Ok(()) };
            let secret = Secret::address(&record.address.namespace, id);
            agents::tend_users_of(&attempt.app, &secret).await?;
            Box::pin(crate::automation::remote::await_users_of(attempt, &secret)).await
        })
    }
}
