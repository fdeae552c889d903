//! Whoever left something behind for pult to do in their name.

use pult_api::secret::Sha256;
use pult_store::Reader;
use serde::{Deserialize, Serialize};

use super::{Caller, Credential, Place, Right, Role};
use crate::access::Token;
use crate::error::Result;
use crate::plane::Plane;

/// It holds no right, only what is needed to ask for the current ones.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub subject: String,
    proof: Proof,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Proof {
    Token {
        id: String,
        hash: Sha256,
    },
    /// Only the identity provider knows the groups, and only at a sign-in.
    SignIn {
        groups: Vec<String>,
    },
}

impl Author {
    /// A session of the console soon ends, so what opened it stands in its place.
    pub async fn of(reader: &mut Reader, caller: &Caller) -> Result<Self> {
        let proof = match Token::behind_session(reader, caller.credential.clone()).await? {
            Credential::Token { id, hash } => Proof::Token { id, hash },
            Credential::SignIn | Credential::Local => Proof::SignIn { groups: caller.groups.clone() },
        };
        Ok(Self { subject: caller.subject.clone(), proof })
    }

    /// With the rights that they have now. It fails once they could not call themselves. Hold no transaction.
    pub async fn as_caller(&self, plane: &Plane) -> Result<Caller> {
        let caller = self.bare().as_of(&mut plane.store.read().await?).await?;
        caller.affirmed(plane).await
    }

    /// Whether the store still gives them a right that was affirmed before. It asks no network.
    pub async fn still_has(&self, reader: &mut Reader, right: Right, place: Place<'_>) -> Result<bool> {
        Ok(self.bare().at_most(reader).await?.is_some_and(|caller| caller.has(right, place)))
    }

    fn bare(&self) -> Caller {
        let (credential, groups) = match self.proof.clone() {
            Proof::Token { id, hash } => (Credential::Token { id, hash }, Vec::new()),
            Proof::SignIn { groups } => (Credential::SignIn, groups),
        };
        let mut caller = Caller::new(credential, self.subject.clone(), Role::User);
        caller.groups = groups;
        caller
    }
}
