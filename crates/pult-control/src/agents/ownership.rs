//! An agent's `owner` and its owner relationship say the same, and change in one transaction.

use pult_api::secret::random_id;
use pult_store::Address;

use super::deployment::Stage;
use super::{Agent, Secret};
use crate::auth::{Relation, Relationship, RelationshipSpec, Subject};
use crate::error::{Error, Findings, Result};
use crate::model::{Kind as _, Started, Typed, Writer, admission, all, blank, commands, fetch, untyped};

/// It takes the old owner's rights away, and so is a withdrawal.
pub async fn transfer(
    writer: &mut Writer,
    mut agent: Typed<Agent>,
    owner: Option<Subject>,
) -> Result<Started> {
    for deployment in agent.private.deployments.iter().filter(|it| it.stage != Stage::Retiring) {
        let refusal = Secret::refusal(&mut writer.tx, &agent.address, owner.as_ref(), &deployment.secret_ids);
        if let Some(reason) = refusal.await? {
            return Err(Error::conflict(
                "secret_not_granted",
                format!("{reason}; or unpublish the agent first"),
            ));
        }
    }
    let before = untyped::<Agent>(&agent)?;
    agent.revision += i64::from(agent.spec.owner != owner);
    agent.spec.owner = owner;
    writer.withdraw("transfer_owner", &before, &untyped::<Agent>(&agent)?).await
}

pub async fn follow_agent(writer: &mut Writer, agent: &Typed<Agent>) -> Result<()> {
    let (namespace, owner) = (&agent.address.namespace, agent.spec.owner.as_ref().map(ToString::to_string));
    let spec = RelationshipSpec {
        resource: format!("agent:{}", agent.address.id),
        relation: Relation::Owner,
        subject: owner.clone().unwrap_or_default(),
    };
    let current = Relationship::find(&mut writer.tx, namespace, &spec).await?;
    if current.as_ref().map(|current| &current.spec.subject) == owner.as_ref() {
        return Ok(());
    }
    if let Some(current) = current {
        commands::delete(writer, &untyped::<Relationship>(&current)?).await?;
    }
    if owner.is_some() {
        let address = Address::new(Relationship::ABOUT.collection, namespace, &random_id("owner"));
        let record = untyped::<Relationship>(&blank(address, spec))?;
        admission::admit(&mut writer.tx, &record, None, Findings::default()).await?;
        commands::start_creation(writer, &record).await?;
    }
    Ok(())
}

pub async fn follow_relationship(writer: &mut Writer, record: &Typed<Relationship>) -> Result<()> {
    let RelationshipSpec { resource, relation, subject } = &record.spec;
    let Some(id) = resource.strip_prefix("agent:").filter(|_| *relation == Relation::Owner) else {
        return Ok(());
    };
    let address = Address::new(Agent::ABOUT.collection, &record.address.namespace, id);
    let agent = fetch::<Agent>(&mut writer.tx, &address).await?;
    let subject: Subject = subject.parse().map_err(Error::internal)?;
    let is_owner = agent.spec.owner.as_ref() == Some(&subject);
    // A later relationship may have made the same subject the owner again.
    let is_wanted = Relationship::find(&mut writer.tx, &address.namespace, &record.spec).await?;
    let is_wanted = is_wanted.is_some_and(|current| current.spec.subject == record.spec.subject);
    if is_owner != is_wanted {
        transfer(writer, agent, is_wanted.then_some(subject)).await?;
    }
    Ok(())
}

/// Agents of the first release have an owner and no relationship.
pub async fn seed(writer: &mut Writer) -> Result<()> {
    for agent in all::<Agent>(&mut writer.tx).await? {
        follow_agent(writer, &agent).await?;
    }
    Ok(())
}
