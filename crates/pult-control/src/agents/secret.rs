//! Values that flows name as variables, and who may have them.

use futures_util::future::BoxFuture;
use pult_engine::StepResult;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::tend_users_of;
use crate::auth::{Relation, Relationship, RelationshipSpec, Subject};
use crate::error::{Findings, Result};
use crate::model::programs::Attempt;
use crate::model::{About, Kind, Nothing, Scope, Typed, Writer, admission, fetch, write_only};
use crate::plane::Plane;

/// All of an agent's secrets travel in one environment variable, which the kernel bounds at 128 KiB.
const LONGEST_VALUE: usize = 16 << 10;

pub struct Secret;

/// A value for flows. An agent gets it only while its owner has the relation `user` to it.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SecretSpec {
    /// Required at creation. It is stored encrypted, and never shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(default)]
    description: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Encrypted {
    value: Option<String>,
}

impl Secret {
    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }

    /// Why an agent with this owner may not have these secrets, if there is a reason.
    pub async fn refusal(
        reader: &mut Reader,
        agent: &Address,
        owner: Option<&Subject>,
        ids: &[String],
    ) -> Result<Option<String>> {
        for id in ids {
            let secret = Self::address(&agent.namespace, id);
            if let Some(reason) = admission::unavailability(reader, &secret).await? {
                return Ok(Some(reason));
            }
            let Some(owner) = owner else {
                return Ok(Some(format!("{agent} needs {secret}, and has no owner who could use it")));
            };
            let wanted = RelationshipSpec {
                resource: format!("secret:{id}"),
                relation: Relation::User,
                subject: owner.to_string(),
            };
            if Relationship::find(reader, &agent.namespace, &wanted).await?.is_none() {
                let cure = format!("{{resource: \"secret:{id}\", relation: user, subject: \"{owner}\"}}");
                return Ok(Some(format!("{owner} may not use {secret}; that takes the relationship {cure}")));
            }
        }
        Ok(None)
    }

    /// The value, and a mark that changes with it and says nothing about it.
    pub async fn open(
        plane: &Plane,
        reader: &mut Reader,
        address: &Address,
    ) -> Result<(SecretString, String)> {
        let (encrypted, mark) = Self::sealed(plane, reader, address).await?;
        Ok((write_only::reveal(&plane.vault, address, &encrypted)?, mark))
    }

    /// The mark alone, which takes no decryption.
    pub async fn mark(plane: &Plane, reader: &mut Reader, address: &Address) -> Result<String> {
        Ok(Self::sealed(plane, reader, address).await?.1)
    }

    async fn sealed(plane: &Plane, reader: &mut Reader, address: &Address) -> Result<(String, String)> {
        let encrypted = fetch::<Self>(reader, address).await?.private.value.unwrap_or_default();
        let mark = format!("{:.16}", plane.vault.digest(encrypted.as_bytes()));
        Ok((encrypted, mark))
    }
}

impl Kind for Secret {
    const ABOUT: About = About {
        write_only: Some("value"),
        names: &["/description"],
        columns: &[("DESCRIPTION", "/description")],
        ..About::new("Secret", "secrets", "secret", Scope::Namespace)
    };

    type Spec = SecretSpec;
    type State = Nothing;
    type Private = Encrypted;
    type Derived = Nothing;

    fn validate(secret: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let fits = |value: &String| (1..=LONGEST_VALUE).contains(&value.len()) && !value.contains('\0');
        findings.require(
            secret.spec.value.as_ref().is_none_or(fits),
            "value",
            "must be 1 to 16,384 bytes, without NUL",
        );
        findings.require_line(&secret.spec.description, "description");
    }

    fn accompany<'a>(writer: &'a mut Writer, secret: &'a Typed<Self>, _: bool) -> BoxFuture<'a, Result<()>> {
        Box::pin(async {
            crate::services::guard_secret(writer, &secret.address).await?;
            // Only a change leaves something to undo.
            if secret.previous.is_some() {
                crate::automation::events::guard_secret(writer, &secret.address).await?;
            }
            Ok(())
        })
    }

    /// A change is done once no workload runs with the old value.
    fn brief<'a>(attempt: &'a Attempt, secret: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(async {
            // Only a change is still open to an undo. A creation, or the same value again, touches nobody.
            if secret.previous.is_some() {
                tend_users_of(&attempt.app, &secret.address).await?;
                crate::automation::remote::await_users_of(attempt, &secret.address).await?;
            }
            // An undo has left its mark, which is a string.
            if secret.previous.as_ref().is_some_and(|it| it.is_string() || !it["private"].is_null()) {
                crate::services::await_users_of(attempt, secret).await?;
            }
            Ok(())
        })
    }
}
