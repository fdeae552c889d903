//! Who may call an agent, and who may use a secret.

use futures_util::future::BoxFuture;
use pult_api::resource::{Phase, wire_name};
use pult_api::snapshot::{Entry, InvokerEntry, Table};
use pult_engine::StepResult;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Agent, Secret, watch};
use crate::auth::{Subject, SubjectType};
use crate::error::{Findings, Result};
use crate::model::programs::Attempt;
use crate::model::{About, Claim, Enforced, Kind, Nothing, Reference, Scope, Typed};

pub struct Relationship;

/// A right of one subject to one resource of the same namespace.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RelationshipSpec {
    /// `agent:ID` or `secret:ID`.
    resource: String,
    relation: Relation,
    /// Such as `human:ada` or `service:search`.
    subject: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    /// Of an agent. It is the agent's own `owner`, which `:transfer-owner` changes.
    Owner,
    /// Of an agent: may call it with a token.
    Invoker,
    /// Of a secret: the agents that the subject owns may have it.
    User,
}

const fn is_in_force(phase: Phase) -> bool {
    matches!(phase, Phase::Creating | Phase::Ready)
}

fn claim(namespace: &str, resource: &str, relation: Relation, subject: &str) -> Claim {
    Claim::new(
        "subject",
        "relationship",
        format!("{namespace}/{resource}#{}@{subject}", wire_name(&relation)),
    )
}

impl Relationship {
    pub async fn holds(
        reader: &mut Reader,
        resource: &Address,
        relation: Relation,
        subject: &Subject,
    ) -> Result<bool> {
        let name = format!("{}:{}", crate::model::kind_of(resource)?.about().noun, resource.id);
        let holder =
            reader.claimant(&claim(&resource.namespace, &name, relation, &subject.to_string()).value).await?;
        Ok(holder.is_some_and(|record| is_in_force(record.phase)))
    }
}

impl Kind for Relationship {
    const ABOUT: About = About {
        immutable: &["resource", "relation", "subject"],
        table: Some(Table::Invoker),
        verified: true,
        columns: &[("RESOURCE", "/resource"), ("RELATION", "/relation"), ("SUBJECT", "/subject")],
        ..About::new("Relationship", "relationships", "relationship", Scope::Namespace)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = RelationshipSpec;
    type State = Nothing;
    type Private = Nothing;
    type Derived = Nothing;

    fn validate(record: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let RelationshipSpec { resource, relation, subject } = &record.spec;
        match (resource.split_once(':').map(|(noun, _)| noun), relation) {
            (Some("agent"), Relation::Invoker) | (Some("secret"), Relation::User) => {}
            (Some("agent"), Relation::Owner) => {
                findings
                    .add("relation", "an agent has one owner; change it with POST /agents/ID:transfer-owner");
            }
            (Some("agent"), _) => findings.add("relation", "must be invoker for an agent"),
            (Some("secret"), _) => findings.add("relation", "must be user for a secret"),
            _ => findings.add("resource", "must be agent:ID or secret:ID"),
        }
        match subject.parse::<Subject>() {
            Ok(subject) if matches!(subject.category, SubjectType::Human | SubjectType::Service) => {
                subject.validate("subject", findings);
            }
            Ok(_) => findings.add("subject", "must be a human or a service, since a token has no groups"),
            Err(rule) => findings.add("subject", rule),
        }
    }

    fn references(record: &Typed<Self>) -> Vec<Reference> {
        match record.spec.resource.split_once(':') {
            Some(("agent", id)) => vec![Reference::to::<Agent>("resource", id)],
            Some(("secret", id)) => vec![Reference::to::<Secret>("resource", id)],
            _ => Vec::new(),
        }
    }

    fn claims(record: &Typed<Self>) -> Vec<Claim> {
        let RelationshipSpec { resource, relation, subject } = &record.spec;
        vec![claim(&record.address.namespace, resource, *relation, subject)]
    }

    fn enforced(record: &Typed<Self>) -> Option<Enforced> {
        let agent = record.spec.resource.strip_prefix("agent:")?.into();
        Some(Entry::Invoker(InvokerEntry { agent, subject: record.spec.subject.clone() }).into())
    }

    /// A right to a secret is gone once no workload holds the secret by it.
    fn brief<'a>(attempt: &'a Attempt, record: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            let withdrawn =
                record.spec.resource.strip_prefix("secret:").filter(|_| !is_in_force(record.phase));
            let Some(id) = withdrawn else { return Ok(()) };
            Ok(watch::tend_users_of(&attempt.app, &Secret::address(&record.address.namespace, id)).await?)
        })
    }
}
