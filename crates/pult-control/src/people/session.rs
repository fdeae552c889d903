//! Opening a browser's session. It is a token of its own, so whatever ends a token ends it too.

use std::sync::Arc;

use pult_api::problem::Problem;
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_secret};
use pult_api::time::Time;
use secrecy::{ExposeSecret as _, SecretString};

use crate::ControlPlane;
use crate::access::Token;
use crate::auth::{self, Caller, Right};
use crate::error::{Error, Result};
use crate::model::Writer;
use crate::plane::Plane;

/// A sign-in that has left for the identity provider. Only its browser keeps the seed.
pub struct PendingSignIn {
    pub seed: SecretString,
}

impl Default for PendingSignIn {
    fn default() -> Self {
        Self { seed: random_secret("") }
    }
}

impl PendingSignIn {
    pub fn state(&self) -> String {
        self.derive("state")
    }

    fn derive(&self, purpose: &str) -> String {
        Sha256::of(format!("{purpose} {}", self.seed.expose_secret())).to_string()
    }
}

impl ControlPlane {
    pub fn has_single_sign_on(&self) -> bool {
        false
    }

    pub async fn sign_in_url(
        &self,
        pending: &PendingSignIn,
        redirect_uri: &str,
    ) -> Result<String, Box<Problem>> {
        Ok(pending.derive(redirect_uri))
    }

    pub async fn session_by_code(
        &self,
        _pending: &PendingSignIn,
        _redirect_uri: &str,
        code: &str,
    ) -> Result<SecretString, Box<Problem>> {
        self.session_by_token(code).await
    }

    pub async fn session_by_token(&self, secret: &str) -> Result<SecretString, Box<Problem>> {
        let opening = async { open(self.plane(), &auth::authenticate(self.plane(), secret).await?).await };
        opening.await.map_err(Error::into_problem)
    }
}

async fn open(plane: &Arc<Plane>, caller: &Caller) -> Result<SecretString> {
    let mut writer = Writer::for_caller(plane, caller).await?;
    let caller = caller.as_of(&mut writer.tx).await?;
    caller.authorize(Right::SignedIn, "")?;
    let secret = random_secret(TOKEN_PREFIX);
    Token::open_session(&mut writer, &caller, &secret, Time::now() + plane.settings.session_lifetime).await?;
    writer.tx.commit().await?;
    Ok(secret)
}
