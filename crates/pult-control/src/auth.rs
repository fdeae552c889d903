//! Who is calling, and what they may do. Every route is decided here, and the default is no.

use std::fmt;

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use pult_store::Reader;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::access::Token;
use crate::error::{Error, Findings, Result};
use crate::plane::Plane;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Admin,
    /// Calls the agents that its subject owns or may invoke.
    User,
    Replica,
}

/// A person, service, group or agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    #[serde(rename = "type")]
    pub category: SubjectType,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SubjectType {
    Human,
    Service,
    Group,
    Agent,
}

impl Subject {
    pub fn validate(&self, field: &str, findings: &mut Findings) {
        findings.require(!self.id.trim().is_empty(), &format!("{field}.id"), "must not be empty");
        findings.require_line(&self.id, &format!("{field}.id"));
    }

    /// For what one party must answer for: an agent, a token.
    pub fn validate_individual(&self, field: &str, findings: &mut Findings) {
        self.validate(field, findings);
        let is_individual = matches!(self.category, SubjectType::Human | SubjectType::Service);
        findings.require(is_individual, &format!("{field}.type"), "must be human or service");
    }
}

impl std::str::FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const RULE: &str = "must be TYPE:ID, where TYPE is human, service, group or agent";
        let (category, id) = text.split_once(':').ok_or(RULE)?;
        Ok(Self { category: serde_json::from_value(category.into()).map_err(|_| RULE)?, id: id.into() })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", pult_api::resource::wire_name(&self.category), self.id)
    }
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// The id of the token.
    pub token: String,
    pub secret_hash: Sha256,
    pub expires_at: Option<Time>,
    pub subject: String,
    pub role: Role,
    /// The one namespace that the caller is bound to.
    pub namespace: Option<String>,
}

/// What a route asks of its caller. A route cannot be declared without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Any admin. One who is bound to a namespace acts only there.
    Admin,
    /// An admin who is bound to no namespace.
    ChangeInstallation,
    /// The same, but other admins are not told that there is anything to see.
    SeeInstallation,
    Replicate,
}

pub async fn authenticate(plane: &Plane, secret: &str) -> Result<Caller> {
    let hash = Sha256::of(secret);
    if hash == plane.settings.local_replica_token {
        return Ok(Caller {
            token: String::new(),
            secret_hash: hash,
            expires_at: None,
            subject: SYSTEM.into(),
            role: Role::Replica,
            namespace: None,
        });
    }
    let caller = Token::caller(&mut plane.store.read().await?, hash).await?;
    caller.ok_or_else(|| {
        let detail = if secret.starts_with(pult_api::secret::KEY_PREFIX) {
            "this is a key for models and agents; the management API takes a token (cpt_…)"
        } else {
            UNKNOWN_TOKEN
        };
        Error::new(401, "unauthenticated", detail)
    })
}

/// Checks that a caller who was authenticated earlier still would be.
pub async fn confirm(reader: &mut Reader, caller: &Caller) -> Result<()> {
    let is_known = Token::caller(reader, caller.secret_hash).await?.is_some();
    if is_known { Ok(()) } else { Err(Error::new(401, "unauthenticated", UNKNOWN_TOKEN)) }
}

const UNKNOWN_TOKEN: &str = "the token is unknown, expired or revoked";

/// The requester of what pult does by itself.
pub const SYSTEM: &str = "system:pult";

impl Caller {
    pub fn authorize(&self, right: Right) -> Result<()> {
        let forbidden = |detail: &str| Err(Error::new(403, "forbidden", detail));
        match (right, self.role, &self.namespace) {
            (Right::Admin, Role::Admin, _)
            | (Right::ChangeInstallation | Right::SeeInstallation, Role::Admin, None)
            | (Right::Replicate, Role::Replica, _) => Ok(()),
            (Right::SeeInstallation, Role::Admin, Some(_)) => {
                Err(Error::new(404, "not_found", "nothing is here for this token"))
            }
            (Right::ChangeInstallation, Role::Admin, Some(_)) => {
                forbidden("this needs an admin who is bound to no namespace")
            }
            (Right::Replicate, Role::Admin, _) => {
                forbidden("this needs a token with the role replica; make one with `pult token create`")
            }
            (_, Role::User, _) => forbidden("a user's token only calls agents; this needs an admin's"),
            (_, Role::Replica, _) => {
                forbidden("a replica's token only follows snapshots; this needs an admin's")
            }
        }
    }

    pub fn can_see(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|own| own == namespace)
    }

    /// The namespace that a request is about.
    pub fn enter(&self, asked: Option<&str>) -> Result<String> {
        let namespace = asked.or(self.namespace.as_deref()).unwrap_or(DEFAULT_NAMESPACE);
        if self.can_see(namespace) {
            Ok(namespace.into())
        } else {
            Err(Error::not_found(&crate::access::Namespace::address(namespace)))
        }
    }
}
