//! Opening a browser's session. It is a token of its own, so whatever ends a token ends it too.

use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pult_api::problem::Problem;
use pult_api::secret::{Sha256, TOKEN_PREFIX, random_secret};
use pult_api::time::Time;
use secrecy::{ExposeSecret as _, SecretString};
use url::Url;

use crate::ControlPlane;
use crate::access::Token;
use crate::auth::{self, Caller, Identity, Right};
use crate::error::{Error, Result};
use crate::model::Writer;
use crate::oidc::Oidc;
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
        self.plane().oidc.is_some()
    }

    /// Where the browser starts the authorization code flow.
    pub async fn sign_in_url(
        &self,
        pending: &PendingSignIn,
        redirect_uri: &str,
    ) -> Result<String, Box<Problem>> {
        let asking = async {
            let oidc = oidc(self.plane())?;
            let endpoint =
                oidc.metadata().await?.authorization_endpoint.and_then(|url| Url::parse(&url).ok());
            let mut url = endpoint.ok_or_else(|| {
                Error::new(503, "issuer_unavailable", "the identity provider names no authorization endpoint")
            })?;
            let settings = oidc.settings();
            // A session is never refreshed.
            let scopes: Vec<_> = settings
                .public
                .scopes
                .iter()
                .map(String::as_str)
                .filter(|scope| *scope != "offline_access")
                .collect();
            url.query_pairs_mut().extend_pairs([
                ("response_type", "code"),
                ("client_id", &settings.client_id),
                ("redirect_uri", redirect_uri),
                ("scope", &scopes.join(" ")),
                ("state", &pending.state()),
                ("nonce", &pending.derive("nonce")),
                ("code_challenge", &URL_SAFE_NO_PAD.encode(Sha256::of(pending.derive("verifier")).0)),
                ("code_challenge_method", "S256"),
            ]);
            Ok(url.into())
        };
        asking.await.map_err(Error::into_problem)
    }

    pub async fn session_by_code(
        &self,
        pending: &PendingSignIn,
        redirect_uri: &str,
        code: &str,
    ) -> Result<SecretString, Box<Problem>> {
        let opening = async {
            let (verifier, nonce) = (pending.derive("verifier"), pending.derive("nonce"));
            let person = oidc(self.plane())?.redeem_code(code, redirect_uri, &verifier, &nonce).await?;
            open(self.plane(), &Identity::from(person).into(), Time::NEVER).await
        };
        opening.await.map_err(Error::into_problem)
    }

    /// It lasts no longer than the token.
    pub async fn session_by_token(&self, secret: &str) -> Result<SecretString, Box<Problem>> {
        let opening = async {
            let caller = auth::authenticate(self.plane(), secret).await?;
            open(self.plane(), &caller, caller.expires_at.unwrap_or(Time::NEVER)).await
        };
        opening.await.map_err(Error::into_problem)
    }
}

fn oidc(plane: &Plane) -> Result<&Oidc> {
    plane.oidc.as_ref().ok_or_else(|| Error::new(404, "not_found", "this server has no single sign-on"))
}

async fn open(plane: &Arc<Plane>, caller: &Caller, latest: Time) -> Result<SecretString> {
    let mut writer = Writer::for_caller(plane, caller).await?;
    let caller = caller.as_of(&mut writer.tx).await?;
    caller.authorize(Right::SignedIn, "")?;
    let (secret, end) =
        (random_secret(TOKEN_PREFIX), latest.min(Time::now() + plane.settings.session_lifetime));
    Token::open_session(&mut writer, &caller, &secret, end).await?;
    writer.tx.commit().await?;
    Ok(secret)
}
