//! Signing in through an OpenID provider: which JWTs are good, and whom they stand for.

mod claims;
mod key_set;
mod keys;

use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::http::header;
use axum::routing::get;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{AlgorithmFamily, Validation};
use pult_api::problem::Problem;
use pult_api::sign_in::{OidcClient, SIGN_IN_PATH, SignIn};
use pult_client::issuer::{Grant, Issuer, IssuerError, Metadata};
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::Value;

pub use self::claims::Person;
use self::keys::Keys;

const LARGEST_TOKEN: usize = 32 << 10;
/// How far the issuer's clock may be from ours.
const LEEWAY_SECONDS: u64 = 30;

pub struct OidcSettings {
    /// The issuer and the audience, and what `pult login` is told.
    pub public: OidcClient,
    /// The client that this server is to the issuer, when it redeems a code.
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    pub subject_claim: String,
    pub groups_claim: String,
    pub ca: Option<PathBuf>,
    /// How often the issuer's keys are read again.
    pub key_refresh: Duration,
    /// How long after the last such reading the keys are trusted.
    pub key_lifetime: Duration,
    /// Where the keys wait for the next start.
    pub key_file: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum SignInError {
    #[error("{0}")]
    Refused(String),
    /// Neither good nor bad, as far as anyone can tell now.
    #[error("the sign-in cannot be checked right now: {0}")]
    Undecided(String),
}

impl From<SignInError> for crate::error::Error {
    fn from(error: SignInError) -> Self {
        let (status, code) = match error {
            SignInError::Refused(_) => (401, "unauthenticated"),
            SignInError::Undecided(_) => (503, "issuer_unavailable"),
        };
        Self(Box::new(Problem::new(status, code, error.to_string())))
    }
}

fn refused(reason: impl std::fmt::Display) -> SignInError {
    SignInError::Refused(format!("the JWT {reason}"))
}

pub struct Oidc {
    settings: OidcSettings,
    issuer: Issuer,
    keys: Keys,
}

impl Oidc {
    /// Asks nothing of the issuer, which may be down.
    pub fn new(settings: OidcSettings) -> Result<Self, IssuerError> {
        let issuer = Issuer::new(&settings.public.issuer, settings.ca.as_deref())?;
        Ok(Self { keys: Keys::restore(&settings), issuer, settings })
    }

    /// Makes every request for the issuer's keys. It never returns.
    pub async fn follow_keys(&self) {
        self.keys.follow(&self.issuer, &self.settings).await;
    }

    pub fn settings(&self) -> &OidcSettings {
        &self.settings
    }

    pub async fn metadata(&self) -> Result<Metadata, SignInError> {
        Ok(self.keys.such_that(|_| true).await?.metadata.clone())
    }

    /// Checks a JWT that was sent as a bearer token.
    pub async fn check_bearer(&self, jwt: &str) -> Result<Person, SignInError> {
        let OidcSettings { public, client_id, .. } = &self.settings;
        let claims = self.verify(jwt, &public.audience).await?;
        // An access token for pult may be another client's. An ID token is for its own client alone.
        let is_id_token = ["nonce", "at_hash"].iter().any(|name| claims.get(name).is_some());
        if is_id_token
            && claims.get("azp").is_some_and(|party| party != client_id && *party != public.client_id)
        {
            return Err(refused("was issued to another client"));
        }
        claims::person(&claims, &self.settings)
    }

    /// Checks the ID token of a sign-in that this server began with `nonce`.
    pub async fn check_id_token(&self, jwt: &str, nonce: &str) -> Result<Person, SignInError> {
        let client = &self.settings.client_id;
        let claims = self.verify(jwt, std::slice::from_ref(client)).await?;
        if claims.get("azp").is_some_and(|party| party != client) {
            return Err(refused("was issued to another client"));
        }
        if claims["nonce"] != nonce {
            return Err(refused("belongs to another sign-in"));
        }
        claims::person(&claims, &self.settings)
    }

    /// Ends an authorization code flow with PKCE.
    pub async fn redeem_code(
        &self,
        code: &str,
        redirect_uri: &str,
        verifier: &str,
        nonce: &str,
    ) -> Result<Person, SignInError> {
        let metadata = self.metadata().await?;
        let OidcSettings { client_id, client_secret, .. } = &self.settings;
        let client = (client_id.as_str(), client_secret.as_ref().map(|secret| secret.expose_secret()));
        let fields = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", redirect_uri),
            ("code_verifier", verifier),
        ];
        match self.issuer.post(("token endpoint", metadata.token_endpoint.as_deref()), client, &fields).await
        {
            Ok(Grant { id_token: Some(jwt), .. }) => self.check_id_token(&jwt, nonce).await,
            Ok(_) => Err(SignInError::Refused("the identity provider gave no ID token".into())),
            Err(error @ IssuerError::Refused { .. }) => Err(SignInError::Refused(error.to_string())),
            Err(error) => Err(SignInError::Undecided(error.to_string())),
        }
    }

    async fn verify(&self, jwt: &str, audience: &[String]) -> Result<Value, SignInError> {
        if jwt.len() > LARGEST_TOKEN {
            return Err(refused(format!("is larger than {} KiB", LARGEST_TOKEN >> 10)));
        }
        let header = jsonwebtoken::decode_header(jwt)
            .ok()
            .filter(|header| header.alg.family() != AlgorithmFamily::Hmac)
            .ok_or_else(|| refused("is malformed, or not signed with RSA, ECDSA or EdDSA"))?;
        // Read before the signature, so that another issuer's token never makes us ask ours for keys.
        let issuer = &self.settings.public.issuer;
        match jsonwebtoken::dangerous::insecure_decode_claims::<Value>(jwt) {
            Ok(unverified) if unverified["iss"] == *issuer => {}
            Ok(_) => return Err(refused(format!("has the wrong issuer; this server trusts {issuer}"))),
            Err(_) => return Err(refused("is malformed")),
        }

        let mut rules = Validation::new(header.alg);
        rules.set_required_spec_claims(&["exp", "aud"]);
        rules.set_audience(audience);
        (rules.leeway, rules.validate_nbf) = (LEEWAY_SECONDS, true);
        let keys = self.keys.such_that(|keys| keys.candidates(&header).next().is_some()).await?;
        let mut refusal = refused("is signed with a key or an algorithm that the issuer does not publish");
        for key in keys.candidates(&header) {
            match jsonwebtoken::decode(jwt, key, &rules).map_err(jsonwebtoken::errors::Error::into_kind) {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidSignature) => refusal = refused("has a wrong signature"),
                Err(fault) => return Err(explain(&fault, audience)),
            }
        }
        Err(refusal)
    }
}

/// The crate's own messages may quote the token.
fn explain(fault: &ErrorKind, audience: &[String]) -> SignInError {
    match fault {
        ErrorKind::ExpiredSignature => refused("has expired"),
        ErrorKind::ImmatureSignature => refused("is not valid yet; check the clocks of pult and the issuer"),
        ErrorKind::InvalidAudience => {
            refused(format!("has the wrong audience; this server takes {}", audience.join(", ")))
        }
        ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
            refused(format!("has no valid `{name}` claim"))
        }
        _ => refused("is malformed"),
    }
}

/// The one route that tells a client without a token how to get one.
pub fn router(oidc: Option<&Oidc>) -> Router {
    let client = oidc.map(|oidc| oidc.settings.public.clone());
    let answer = async || ([(header::CACHE_CONTROL, "no-store")], axum::Json(SignIn { oidc: client }));
    Router::new().route(SIGN_IN_PATH, get(answer))
}
