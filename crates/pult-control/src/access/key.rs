//! The kind. Its own commands are in `key_commands`.

use std::collections::BTreeSet;

use futures_util::future::BoxFuture;
use pult_api::budget::{Payer, PriorSpend};
use pult_api::secret::{KEY_PREFIX, Sha256, random_bytes};
use pult_api::snapshot::{AcceptedSecret, Entry, KeyEntry, Table};
use pult_api::time::Time;
use pult_engine::{Program, StepResult};
use pult_store::Address;
use schemars::JsonSchema;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};

use super::{Tier, adoption, key_commands, offer, tidy_ids, tidy_name};
use crate::agents::Agent;
use crate::auth::{Audience, Caller, Right, Subject, SubjectType};
use crate::error::{Error, Findings, Result};
use crate::http::Endpoint;
use crate::model::programs::Attempt;
use crate::model::{About, Claim, Creation, Enforced, Kind, Reference, Rights, Scope, Typed, Writer};
use crate::plane::Plane;
use crate::usage::budgets;
use crate::vault::Vault;

const MOST_GRANTS: usize = 1024;
const MOST_RETIRED: usize = 16;

pub struct Key;

/// A credential for the gateway and the registry. It grants only what it lists.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeySpec {
    /// Left empty, it is the id.
    #[serde(default)]
    pub name: String,
    pub owner: Subject,
    pub tier_id: String,
    #[serde(default)]
    pub model_ids: Vec<String>,
    #[serde(default)]
    pub agent_ids: Vec<String>,
    pub expires_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prior_spend: Option<PriorSpend>,
    /// The SHA-256, in hex, of a secret that was made elsewhere and is to be this key's. Only an admin
    /// of the installation may send it. It is never shown, and the answer has no `oneTimeSecret`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("writeOnly" = true))]
    pub secret_hash: Option<String>,
    /// With `secretHash`: what `hint` is to show, such as `sk-...abcd`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("writeOnly" = true))]
    pub secret_hint: Option<String>,
}

/// Why a key or token no longer works. There is no way back from either.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Revoked,
    Expired,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CredentialState {
    /// What ended it. It is refused everywhere once `verifiedState` is `disabled`.
    pub ended: Option<Ending>,
    pub ended_at: Option<Time>,
}

impl CredentialState {
    pub fn end(&mut self, ending: Ending) {
        self.ended.get_or_insert(ending);
        self.ended_at.get_or_insert(Time::now());
    }

    pub fn audience(&self, holder: &Subject) -> Vec<Audience> {
        let held = self.ended.is_none().then(|| Audience::HeldBy(holder.to_string()));
        [Audience::Of(holder.to_string())].into_iter().chain(held).collect()
    }

    /// Whether it works at this moment, even if its expiry has yet to be recorded.
    pub fn is_live(&self, expires_at: Option<Time>) -> bool {
        self.ended.is_none() && expires_at.is_none_or(|end| end > Time::now())
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KnownSecret {
    pub hash: Sha256,
    pub hint: String,
}

impl KnownSecret {
    pub fn of(secret: &SecretString) -> Self {
        let text = secret.expose_secret();
        let (prefix, end) =
            (text.get(..4).unwrap_or_default(), text.get(text.len().saturating_sub(4)..).unwrap_or_default());
        Self { hash: Sha256::of_secret(secret), hint: format!("{prefix}...{end}") }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyPrivate {
    pub current: Option<KnownSecret>,
    /// Secrets that rotations have yet to hand over, each under its rotation's id.
    pub incoming: Vec<(String, KnownSecret)>,
    /// Replaced secrets, while they are in their grace.
    pub outgoing: Vec<AcceptedSecret>,
    /// The latest secrets that no longer work, so that a leaked one can still be traced.
    pub retired: Vec<Sha256>,
    pub last_used_at: Option<Time>,
    /// The hash that it was created with, if its first secret was made elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_hash: Option<Sha256>,
}

impl KeyPrivate {
    pub fn retire_ended(&mut self, now: Time) {
        self.retired.extend(self.outgoing.extract_if(.., |old| old.until <= Some(now)).map(|old| old.hash));
        self.retired.drain(..self.retired.len().saturating_sub(MOST_RETIRED));
    }

    /// For a rotation that a restore has lost. The key is left with a secret that nobody holds, until the next.
    pub fn end_secret(&mut self, hash: Sha256, until: Time) {
        self.incoming.retain(|(_, secret)| secret.hash != hash);
        if self.current.as_ref().is_some_and(|current| current.hash == hash) {
            self.current = Some(KnownSecret { hash: Sha256(random_bytes()), hint: "(lost)".into() });
            self.outgoing.push(AcceptedSecret { hash, until: Some(until) });
        }
        for old in self.outgoing.iter_mut().filter(|old| old.hash == hash) {
            old.until = old.until.min(Some(until));
        }
        self.retire_ended(Time::now());
    }

    fn accepted(&self) -> impl Iterator<Item = AcceptedSecret> {
        let unlimited = self.current.iter().chain(self.incoming.iter().map(|(_, secret)| secret));
        unlimited
            .map(|secret| AcceptedSecret { hash: secret.hash, until: None })
            .chain(self.outgoing.iter().copied())
    }
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyFacts {
    /// The secret's prefix and its last four characters.
    hint: Option<String>,
    last_used_at: Option<Time>,
}

impl Key {
    pub fn set_secret(key: &mut Typed<Self>, secret: &SecretString) {
        key.private.current = Some(KnownSecret::of(secret));
    }

    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }

    pub fn owner_as_payer(key: &Typed<Self>) -> Payer {
        Payer::owner(&key.address.namespace, &key.spec.owner.to_string())
    }

    pub fn guard_owner(key: &Typed<Self>) -> Result<()> {
        if key.spec.owner.category != SubjectType::Agent {
            return Ok(());
        }
        let detail = "an agent's key is made and revoked by publishing and unpublishing the agent";
        Err(Error::conflict("agent_key_lifecycle_owned_by_publication", detail))
    }
}

impl Kind for Key {
    const ABOUT: About = About {
        rights: Rights::of(Scope::Namespace).seen_by(Right::SignedIn),
        creation: Creation::WithSecret(KEY_PREFIX),
        immutable: &["owner"],
        write_only: Some("secretHash"),
        table: Some(Table::Key),
        verified: true,
        names: &["/name", "/owner/id"],
        refers: &[("tierId", &["tiers"]), ("modelIds", &["models", "routes"]), ("agentIds", &["agents"])],
        columns: &[
            ("NAME", "/name"),
            ("OWNER", "/owner"),
            ("TIER", "/tierId"),
            ("MODELS", "/modelIds"),
            ("AGENTS", "/agentIds"),
            ("HINT", "/hint"),
            ("LAST USED", "/lastUsedAt"),
        ],
        ..About::new("Key", "keys", "key", Scope::Namespace)
    };

    type Spec = KeySpec;
    type State = CredentialState;
    type Private = KeyPrivate;
    type Derived = KeyFacts;

    fn validate(key: &mut Typed<Self>, before: Option<&Typed<Self>>, findings: &mut Findings) {
        adoption::take_hash(key, before.is_none(), findings);
        let spec = &mut key.spec;
        tidy_name(&mut spec.name, &key.address.id, "name", findings);
        spec.owner.validate("owner", findings);
        tidy_ids(&mut spec.model_ids, "modelIds", MOST_GRANTS, findings);
        tidy_ids(&mut spec.agent_ids, "agentIds", MOST_GRANTS, findings);
        let grants_something = !(spec.model_ids.is_empty() && spec.agent_ids.is_empty());
        findings.require(
            grants_something,
            "modelIds",
            "a key must grant at least one model, or an agent in agentIds",
        );
        if before.is_none_or(|before| before.spec.expires_at != spec.expires_at) {
            findings.require(
                spec.expires_at.is_none_or(|end| end > Time::now()),
                "expiresAt",
                "must be in the future",
            );
        }
    }

    fn authorize(key: &Typed<Self>, caller: &Caller) -> Result<()> {
        adoption::authorize(key, caller)
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        key: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(adoption::track(writer, key, is_new))
    }

    fn guard_change(key: &Typed<Self>) -> Result<()> {
        Self::guard_owner(key)?;
        // A new key's expiry is for validation to judge.
        if key.private.current.is_some() && !Self::is_user(key) {
            return Err(Error::conflict(
                "key_ended",
                format!("{} is revoked or has expired, for good; create a new key", key.address),
            ));
        }
        Ok(())
    }

    fn guard_deletion(key: &Typed<Self>) -> Result<()> {
        if key.state.ended.is_some() { Ok(()) } else { Self::guard_owner(key) }
    }

    fn audience(key: &Typed<Self>) -> Vec<Audience> {
        key.state.audience(&key.spec.owner)
    }

    fn derived(key: &Typed<Self>) -> KeyFacts {
        KeyFacts {
            hint: key.private.current.as_ref().map(|secret| secret.hint.clone()),
            last_used_at: key.private.last_used_at,
        }
    }

    fn fixed_parent(key: &Typed<Self>) -> Option<&'static str> {
        (key.spec.owner.category == SubjectType::Agent).then_some("an agent's key takes none")
    }

    fn references(key: &Typed<Self>) -> Vec<Reference> {
        let mut references = vec![Reference::to::<Tier>("tierId", &key.spec.tier_id)];
        references.extend(offer::references(&key.spec.model_ids));
        references.extend(Reference::to_each::<Agent>("agentIds", &key.spec.agent_ids));
        references
    }

    fn is_user(key: &Typed<Self>) -> bool {
        key.state.is_live(key.spec.expires_at)
    }

    fn claims(key: &Typed<Self>) -> Vec<Claim> {
        let hashes =
            key.private.accepted().map(|secret| secret.hash).chain(key.private.retired.iter().copied());
        let hashes: BTreeSet<_> = hashes.chain(key.private.secret_hash).collect();
        hashes.into_iter().map(Claim::of_secret::<Self>).collect()
    }

    fn is_enabled(key: &Typed<Self>) -> bool {
        key.state.ended.is_none()
    }

    fn brief<'a>(attempt: &'a Attempt, key: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        budgets::brief_on_key(attempt, key)
    }

    fn enforced(key: &Typed<Self>) -> Option<Enforced> {
        let entry = KeyEntry {
            owner: Self::owner_as_payer(key),
            secrets: key.private.accepted().collect(),
            tier_id: key.spec.tier_id.clone(),
            model_ids: key.spec.model_ids.clone(),
            agent_ids: key.spec.agent_ids.clone(),
            expires_at: key.spec.expires_at,
        };
        Some(Entry::Key(entry).into())
    }

    fn narrows(before: &Typed<Self>, after: &Typed<Self>) -> bool {
        let (before, after) = (&before.spec, &after.spec);
        before.model_ids.iter().any(|id| !after.model_ids.contains(id))
            || before.agent_ids.iter().any(|id| !after.agent_ids.contains(id))
            || after.expires_at.unwrap_or(Time::NEVER) < before.expires_at.unwrap_or(Time::NEVER)
    }

    fn expires_at(key: &Typed<Self>) -> Option<Time> {
        key.spec.expires_at.filter(|_| key.state.ended.is_none())
    }

    fn expire(key: &mut Typed<Self>) {
        key.state.end(Ending::Expired);
    }

    fn accept_secret(key: &mut Typed<Self>, secret: &SecretString, _: &Vault) -> Result<()> {
        Self::set_secret(key, secret);
        Ok(())
    }

    fn endpoints() -> Vec<Endpoint> {
        key_commands::endpoints()
    }

    fn programs() -> Vec<Program<Plane>> {
        vec![key_commands::rotation()]
    }
}
