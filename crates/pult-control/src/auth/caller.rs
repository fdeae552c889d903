//! From a credential to a caller, with the relationships that the caller holds.

use std::collections::HashSet;

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::secret::{KEY_PREFIX, Sha256};
use pult_api::sign_in::is_jwt;
use pult_api::time::Time;
use pult_store::Reader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::relationship::Held;
use super::{Identity, Relationship, RunScope, signed_in};
use crate::access::{Namespace, Token};
use crate::automation::runs;
use crate::error::{Error, Result};
use crate::people::Offboarding;
use crate::plane::Plane;

/// The requester of what pult does by itself.
pub const SYSTEM: &str = "system:pult";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    /// May do what the relationships of its subject and its groups allow.
    User,
    Replica,
    /// Links one machine's node to the control plane, and is good for no route.
    Node,
    /// Of the token that the leader of a run is given. Nobody can ask for it.
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    Run,
}

#[derive(Clone, Debug)]
pub enum Credential {
    Token {
        id: String,
        hash: Sha256,
    },
    /// The identity provider's word.
    SignIn,
    /// Of the replicas inside this process.
    Local,
}

/// What a credential rests on, and so what bounds the tokens that it makes. A session has its sign-in's.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// With the token's expiry.
    Token(Option<Time>),
    SignIn,
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub credential: Credential,
    pub expires_at: Option<Time>,
    pub origin: Origin,
    pub subject: String,
    pub groups: Vec<String>,
    pub role: Role,
    /// The one namespace that the caller is bound to.
    pub namespace: Option<String>,
    /// Filled in by [`Caller::affirmed`] alone. Without it, a user has no right.
    pub(super) held: Vec<Held>,
    /// The store has these, and the authorizer has not affirmed them. They give no right.
    unaffirmed: Vec<Held>,
    pub(super) run: Option<Box<RunScope>>,
}

pub async fn authenticate(plane: &Plane, secret: &str) -> Result<Caller> {
    let hash = Sha256::of(secret);
    if hash == plane.settings.local_replica_token {
        return Ok(Caller::new(Credential::Local, SYSTEM.into(), Role::Replica));
    }
    if secret.starts_with(KEY_PREFIX) {
        return Err(refusal("this is a key for models and agents; the management API takes a token (cpt_…)"));
    }
    // The first admin's token may be any text, so a token is looked for first.
    let found = by_token(&mut plane.store.read().await?, hash).await;
    let caller = match found {
        Err(refusal) if refusal.0.status == 401 && is_jwt(secret) => {
            let caller = Caller::from(signed_in(plane, secret).await?);
            caller.as_of(&mut plane.store.read().await?).await?
        }
        found => found?,
    };
    caller.affirmed(plane).await
}

async fn by_token(reader: &mut Reader, hash: Sha256) -> Result<Caller> {
    let caller = match Token::caller(reader, hash).await? {
        None => Box::pin(runs::caller(reader, hash)).await?,
        found => found,
    };
    caller
        .ok_or_else(|| refusal("the token is unknown, expired or revoked"))?
        .with_relationships(reader)
        .await
}

fn refusal(detail: &str) -> Error {
    Error::new(401, "unauthenticated", detail)
}

impl From<Identity> for Caller {
    fn from(Identity { subject, groups, expires_at }: Identity) -> Self {
        Self {
            groups,
            expires_at: Some(expires_at),
            ..Self::new(Credential::SignIn, subject.to_string(), Role::User)
        }
    }
}

impl Caller {
    pub const fn new(credential: Credential, subject: String, role: Role) -> Self {
        Self {
            credential,
            expires_at: None,
            origin: Origin::SignIn,
            subject,
            groups: Vec::new(),
            role,
            namespace: None,
            held: Vec::new(),
            unaffirmed: Vec::new(),
            run: None,
        }
    }

    pub fn of_run(hash: Sha256, subject: String, run: RunScope) -> Self {
        let credential = Credential::Token { id: run.address.to_string(), hash };
        let namespace = Some(run.address.namespace.clone());
        Self { namespace, run: Some(Box::new(run)), ..Self::new(credential, subject, Role::Run) }
    }

    /// With every right that the store gives them, affirmed or not: only to learn that one is gone.
    pub(super) async fn at_most(self, reader: &mut Reader) -> Result<Option<Self>> {
        let caller = match self.credential {
            Credential::Token { hash, .. } => Token::caller(reader, hash).await?,
            _ => Offboarding::of(reader, &self.subject).await?.is_none().then_some(self),
        };
        let Some(caller) = caller else { return Ok(None) };
        let mut caller = caller.with_relationships(reader).await?;
        caller.held.append(&mut caller.unaffirmed);
        Ok(Some(caller))
    }

    /// The same caller in this view of the store, where their credential or a right may be gone.
    /// It never has more rights than before.
    pub async fn as_of(&self, reader: &mut Reader) -> Result<Self> {
        let mut caller = self.in_store(reader).await?;
        let affirmed: HashSet<_> = self.held.iter().map(Held::claim).collect();
        (caller.held, caller.unaffirmed) =
            caller.unaffirmed.into_iter().partition(|held| affirmed.contains(&held.claim()));
        Ok(caller)
    }

    /// With those of their relationships that the authorizer affirms now. It may ask SpiceDB, so hold no transaction.
    pub async fn affirmed(mut self, plane: &Plane) -> Result<Self> {
        self.held.append(&mut self.unaffirmed);
        if let Some(spicedb) = &plane.spicedb {
            (self.held, self.unaffirmed) = spicedb.affirm(plane, self.held).await?;
        }
        Ok(self)
    }

    async fn in_store(&self, reader: &mut Reader) -> Result<Self> {
        match self.credential {
            Credential::Local => Ok(self.clone()),
            Credential::Token { hash, .. } => by_token(reader, hash).await,
            Credential::SignIn if self.expires_at.is_some_and(|end| end <= Time::now()) => {
                Err(refusal("the sign-in has expired"))
            }
            Credential::SignIn if Offboarding::of(reader, &self.subject).await?.is_some() => {
                Err(refusal(&format!("{} has been offboarded", self.subject)))
            }
            Credential::SignIn => self.clone().with_relationships(reader).await,
        }
    }

    async fn with_relationships(mut self, reader: &mut Reader) -> Result<Self> {
        if matches!(self.role, Role::User | Role::Run) {
            self.unaffirmed = Relationship::held_by(reader, self.names()).await?;
            let bound = self.namespace.clone();
            self.unaffirmed.retain(|held| held.matters_within(bound.as_deref()));
        }
        Ok(self)
    }

    /// The subjects that the caller answers to.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        [self.subject.clone()].into_iter().chain(self.groups.iter().map(|group| format!("group:{group}")))
    }

    pub fn token_id(&self) -> Option<&str> {
        match &self.credential {
            Credential::Token { id, .. } => Some(id),
            Credential::SignIn | Credential::Local => None,
        }
    }

    /// Whose idempotency keys they are. A token's id can be used again, and a sign-in is renewed.
    pub fn fingerprint(&self) -> String {
        match &self.credential {
            Credential::Token { hash, .. } => format!("token:{hash:.32}"),
            Credential::SignIn | Credential::Local => self.subject.clone(),
        }
    }

    /// Whether the credential's namespace, if it has one, is this one.
    pub fn can_see(&self, namespace: &str) -> bool {
        // What a run makes may belong to the installation.
        self.namespace.as_ref().is_none_or(|own| own == namespace)
            || self.run.is_some() && namespace.is_empty()
    }

    /// The namespace that a request is about.
    pub fn enter(&self, asked: Option<&str>) -> Result<String> {
        let namespace = asked.or(self.namespace.as_deref()).unwrap_or(DEFAULT_NAMESPACE);
        if self.can_see(namespace) {
            Ok(namespace.into())
        } else {
            Err(Error::hidden(&Namespace::address(namespace)))
        }
    }
}
