//! Restarting the workloads that hold a secret which has changed, or which they may no longer have.

use futures_util::future::join_all;
use pult_store::Address;

use super::deployment::Deployment;
use super::runtime::EXIT_TIME;
use super::watch::{confirm_suspensions, log_failure, restart};
use super::{Agent, Secret};
use crate::auth::Subject;
use crate::error::Result;
use crate::model::{Kind as _, typed};
use crate::plane::Plane;

/// Returns once every workload that has the secret has its current value, and the right to it.
pub async fn tend_users_of(plane: &Plane, secret: &Address) -> Result<()> {
    let users = plane.store.read().await?.referrers(secret, None, usize::MAX).await?;
    let mark = Secret::open(plane, &mut plane.store.read().await?, secret).await.ok().map(|(_, mark)| mark);
    let mut holders = Vec::new();
    for agent in users.iter().filter(|user| user.address.collection == Agent::ABOUT.collection) {
        let agent = typed::<Agent>(agent)?;
        for deployment in agent.private.deployments.iter().filter(|it| it.secret_ids.contains(&secret.id)) {
            super::home::require_leader(plane)?;
            let (address, owner) = (agent.address.clone(), agent.spec.owner.clone());
            holders.push(Holder { agent: address, owner, deployment: deployment.clone() });
        }
    }
    // Side by side, so that one that cannot restart does not keep the old value alive in the others.
    let renewals = holders.iter().map(|holder| holder.renew(plane, &secret.id, mark.as_ref()));
    join_all(renewals).await.into_iter().collect::<Result<()>>()?;
    confirm_suspensions(plane).await
}

/// A deployment that has a secret.
struct Holder {
    agent: Address,
    owner: Option<Subject>,
    deployment: Deployment,
}

impl Holder {
    async fn renew(&self, plane: &Plane, secret_id: &str, mark: Option<&String>) -> Result<()> {
        let Self { agent, owner, deployment: deployment @ Deployment { name, secret_ids, .. } } = self;
        let turn = plane.runtime.turn(name).await;
        let refusal =
            Secret::refusal(&mut plane.store.read().await?, agent, owner.as_ref(), secret_ids).await?;
        let held = plane.runtime.secret_marks(name).await?;
        if refusal.is_none() && held.iter().all(|marks| marks.get(secret_id) == mark) {
            return Ok(());
        }
        plane.runtime.stop(name, EXIT_TIME).await?;
        drop(turn);
        // Any other is on its way in or out, or suspended. Whoever needs it starts it again.
        if deployment.takes_calls() {
            log_failure(agent, restart(plane, agent, name).await.map(drop));
        }
        Ok(())
    }
}
