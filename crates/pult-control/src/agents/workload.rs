//! The things outside the agent's record that belong to a deployment: its workload and its key.

use std::collections::BTreeMap;
use std::time::Duration;

use pult_api::resource::Phase;
use pult_api::secret::{KEY_PREFIX, Sha256};
use pult_engine::{StepError, StepResult};
use pult_flow::Engine;
use pult_flow::workload::{Credentials, DRAIN_TIME, WorkloadSpec};
use pult_store::{Address, Reader, Transaction};
use secrecy::SecretString;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, sleep};

use super::deployment::{Deployment, Stage};
use super::gates::Gate;
use super::runtime::{Launch, Progress, health};
use super::{Agent, Secret, Source, Version};
use crate::access::offer::gateway_names;
use crate::access::{Ending, Key, KeySpec};
use crate::auth::{Subject, SubjectType};
use crate::error::{Error, Findings, Result};
use crate::model::programs::{Attempt, verify};
use crate::model::{Typed, admission, blank, fetch, find, save, untyped};
use crate::plane::Plane;
use crate::replicas::Demand;

/// A deployment as it stood when it was read, with its version.
pub struct Workload<'a> {
    pub plane: &'a Plane,
    pub agent: Address,
    pub deployment: Deployment,
    pub version: Typed<Version>,
}

pub fn route_secret(plane: &Plane, agent_id: &str) -> SecretString {
    plane.vault.derive("", &format!("route/{agent_id}"))
}

pub fn probe_secret(plane: &Plane, agent_id: &str) -> SecretString {
    plane.vault.derive("", &format!("probe/{agent_id}"))
}

pub fn key_address(agent: &Address, name: &str) -> Address {
    Key::address(&agent.namespace, name)
}

impl<'a> Workload<'a> {
    pub async fn load(plane: &'a Plane, agent: &Address, name: &str) -> Result<Self> {
        let mut reader = plane.store.read().await?;
        let deployment = fetch::<Agent>(&mut reader, agent).await?.private.named(name).cloned();
        let deployment = deployment.filter(|deployment| deployment.stage != Stage::Retiring);
        let deployment = deployment
            .ok_or_else(|| Error::conflict("withdrawn", format!("{agent} has been unpublished")))?;
        let version = fetch::<Version>(&mut reader, &Version::address(agent, &deployment.version)).await?;
        Ok(Self { plane, agent: agent.clone(), deployment, version })
    }

    /// Derived and never stored, so that a restarted workload gets the same key again.
    pub fn key(&self) -> Option<SecretString> {
        self.version
            .private
            .llm_required
            .then(|| self.plane.vault.derive(KEY_PREFIX, &format!("key/{}", self.deployment.name)))
    }

    /// The key as the version wants it.
    pub fn wanted_key(&self) -> Option<Typed<Key>> {
        let (address, frozen) = (key_address(&self.agent, &self.deployment.name), &self.version.private);
        let spec = KeySpec {
            name: format!("{} {}", self.agent.id, self.deployment.version),
            owner: Subject { category: SubjectType::Agent, id: self.agent.id.clone() },
            tier_id: frozen.tier_id.clone().unwrap_or_default(),
            model_ids: frozen.model_ids.clone(),
            agent_ids: Vec::new(),
            expires_at: None,
            prior_spend: None,
            secret_hash: None,
            secret_hint: None,
        };
        let mut key = Typed::<Key> { phase: Phase::Ready, ..blank(address, spec) };
        Key::set_secret(&mut key, &self.key()?);
        Some(key)
    }

    pub async fn create_key(&self, tx: &mut Transaction) -> Result<()> {
        let Some(key) = self.wanted_key() else { return Ok(()) };
        if find::<Key>(tx, &key.address)
            .await?
            .is_some_and(|key| key.spec.owner.category == SubjectType::Agent)
        {
            return Ok(());
        }
        admission::admit(tx, &untyped::<Key>(&key)?, None, Findings::default()).await?;
        save::<Key>(tx, &key).await
    }

    fn source(&self) -> Address {
        Source::address(&self.agent.namespace, &self.deployment.source_id)
    }

    pub async fn flow(&self, reader: &mut Reader) -> Result<Option<Vec<u8>>> {
        Ok(reader.content(&self.source()).await?)
    }

    /// Why the agent's owner may not have the version's secrets, if there is a reason.
    pub async fn secrets_refusal(&self, reader: &mut Reader) -> Result<Option<String>> {
        let ids = &self.version.private.secret_ids;
        if ids.is_empty() {
            return Ok(None);
        }
        let owner = fetch::<Agent>(reader, &self.agent).await?.spec.owner;
        Secret::refusal(reader, &self.agent, owner.as_ref(), ids).await
    }

    /// What it should run with now.
    pub async fn launch(&self) -> Result<Launch> {
        let (frozen, mut reader) = (&self.version.private, self.plane.store.read().await?);
        let (mut secrets, mut secret_revisions) = (BTreeMap::new(), BTreeMap::new());
        for id in &frozen.secret_ids {
            let (value, mark) =
                Secret::open(self.plane, &mut reader, &Secret::address(&self.agent.namespace, id)).await?;
            secrets.insert(id.clone(), value);
            secret_revisions.insert(id.clone(), mark);
        }
        let spec = WorkloadSpec {
            name: self.deployment.name.clone(),
            agent_id: self.agent.id.clone(),
            version: self.deployment.version.clone(),
            flow_digest: serde_json::from_value(frozen.source_digest.trim_start_matches("sha256:").into())?,
            gateway_url: self.plane.runtime.gateway_url(),
            default_model: gateway_names(&mut reader, frozen.default_model_id.as_slice()).await?.pop(),
            registry_secret: Sha256::of_secret(&route_secret(self.plane, &self.agent.id)),
            allowed_hosts: frozen.allowed_hosts.clone(),
            search_url: frozen.search_url.clone(),
            data_folder: self.plane.runtime.data_folder(&self.agent.id),
            lfx_python: self.plane.runtime.lfx_python().filter(|_| frozen.engine == Engine::Lfx),
            secret_revisions,
        };
        let credentials = Credentials { key: self.key(), secrets };
        Ok(Launch { spec, credentials, store: self.plane.store.clone(), source: self.source() })
    }

    /// Takes the workload's turn, unless it was retired while that was awaited.
    pub async fn turn(&self) -> Result<OwnedMutexGuard<()>> {
        match self.deployment.stage {
            Stage::Candidate if self.deployment.secret_ids.is_empty() => {
                super::home::require_reach(self.plane)?
            }
            _ => super::home::require_leader(self.plane)?,
        }
        let turn = self.plane.runtime.turn(&self.deployment.name).await;
        Self::load(self.plane, &self.agent, &self.deployment.name).await?;
        Ok(turn)
    }

    pub async fn has_ended(&self) -> Result<bool> {
        let _turn = self.turn().await?;
        Ok(self.plane.runtime.address(&self.deployment.name)?.is_none())
    }

    /// Makes sure that it runs as it should, and notes in `self` where it listens. One that may
    /// no longer have its secrets does not run at all.
    pub async fn apply(&mut self) -> Result<Progress> {
        let (_turn, runtime, name) = (self.turn().await?, &self.plane.runtime, &self.deployment.name);
        let refusal = self.secrets_refusal(&mut self.plane.store.read().await?).await?;
        if let Some(reason) = refusal {
            // Its route must go even so. The job that took the right away goes on trying.
            if let Err(error) = runtime.stop(name, Duration::ZERO).await {
                tracing::warn!("cannot stop the workload {name}: {}", error.0.detail);
            }
            return Ok(Gate::WorkloadAdmitted.failed(reason).into());
        }
        let progress = runtime.start(&self.launch().await?).await?;
        if let Some(url) = runtime.address(name)? {
            self.deployment.url = Some(url);
        }
        Ok(progress)
    }
}

pub async fn revoke_key(tx: &mut Transaction, agent: &Address, name: &str) -> Result<()> {
    let key = find::<Key>(tx, &key_address(agent, name)).await?;
    let Some(mut key) = key.filter(|key| key.spec.owner.category == SubjectType::Agent) else {
        return Ok(());
    };
    if key.state.ended.is_none() {
        key.state.end(Ending::Revoked);
        save::<Key>(tx, &key).await?;
    }
    Ok(())
}

/// Returns when no replica will accept the deployment's key again.
pub async fn withdraw_key(attempt: &Attempt, name: &str) -> StepResult {
    let mut tx = attempt.write().await?;
    revoke_key(&mut tx, attempt.resource(), name).await?;
    tx.commit().await?;
    verify(attempt, &key_address(attempt.resource(), name), Demand::Withdrawal).await
}

/// Waits for the calls that are still open, once the route is gone.
pub async fn drain(plane: &Plane, name: &str) -> Result<()> {
    super::home::require_reach(plane)?;
    let turn = plane.runtime.turn(name).await;
    let Some(url) = plane.runtime.address(name)? else { return Ok(()) };
    drop(turn);
    let deadline = Instant::now() + DRAIN_TIME;
    // A call that the registry routed just before the route went may still be on its way.
    loop {
        sleep(Duration::from_millis(100)).await;
        if Instant::now() >= deadline
            || health(&plane.probes, &url).await.is_none_or(|health| health.in_flight == 0)
        {
            return Ok(());
        }
    }
}

pub async fn remove(plane: &Plane, name: &str, grace: Duration) -> Result<()> {
    super::home::require_leader(plane)?;
    let _turn = plane.runtime.turn(name).await;
    plane.runtime.remove(name, grace).await
}

/// Changes the agent's publication in a step's fenced transaction.
pub async fn edit(
    attempt: &Attempt,
    change: impl FnOnce(&mut super::deployment::Publication),
) -> Result<(), StepError> {
    let mut tx = attempt.write().await?;
    let mut agent = fetch::<Agent>(&mut tx, attempt.resource()).await?;
    change(&mut agent.private);
    Agent::save_publication(&mut tx, &mut agent).await?;
    Ok(tx.commit().await?)
}

pub async fn forget(attempt: &Attempt, name: &str) -> StepResult {
    edit(attempt, |publication| publication.deployments.retain(|deployment| deployment.name != name)).await
}
