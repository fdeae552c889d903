//! Trading a refresh token for the next bearer token.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use pult_api::sign_in::OidcClient;
use pult_api::time::Time;
use pult_client::TokenSource;
use pult_client::issuer::{Grant, Issuer, IssuerError, Metadata};
use secrecy::{ExposeSecret as _, SecretString};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Login, Logins};

/// How long before its end a token is renewed.
const MARGIN: Duration = Duration::from_secs(60);

/// The issuer is saved with the refresh token, so that no later word of the server can send it elsewhere.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Renewal {
    pub client: OidcClient,
    metadata: Metadata,
    refresh_token: String,
    due_at: Time,
}

impl Renewal {
    pub fn new(client: OidcClient, metadata: Metadata, refresh_token: String, token: &str) -> Self {
        Self { client, metadata, refresh_token, due_at: due_time(token) }
    }

    pub async fn revoke(&self, ca: Option<&Path>) -> Result<(), IssuerError> {
        let endpoint = ("revocation endpoint", self.metadata.revocation_endpoint.as_deref());
        let fields = [("token", self.refresh_token.as_str()), ("token_type_hint", "refresh_token")];
        let issuer = Issuer::new(&self.client.issuer, ca)?;
        issuer.post::<IgnoredAny>(endpoint, (&self.client.client_id, None), &fields).await.map(drop)
    }

    async fn redeem(&self, ca: Option<&Path>) -> Result<Grant, IssuerError> {
        let endpoint = ("token endpoint", self.metadata.token_endpoint.as_deref());
        let asked = vec![("grant_type", "refresh_token"), ("refresh_token", &self.refresh_token)];
        let fields = [asked, audience_fields(&self.client)].concat();
        Issuer::new(&self.client.issuer, ca)?.post(endpoint, (&self.client.client_id, None), &fields).await
    }
}

/// The saved token for the server `url`, renewed whenever that is due.
pub fn token_source(url: String) -> TokenSource {
    Arc::new(move |refused| {
        let url = url.clone();
        Box::pin(async move {
            let token = current_token(&url, refused).await;
            token.map(Into::into).map_err(|error| pult_client::Error::Settings(format!("{error:#}")))
        })
    })
}

async fn current_token(url: &str, refused: Option<SecretString>) -> anyhow::Result<String> {
    let signed_out = || format!("you are no longer signed in to {url}; run `pult login`");
    let is_due = |login: &Login| {
        let was_refused = refused.as_ref().is_some_and(|token| token.expose_secret() == login.token);
        login.renewal.as_ref().is_some_and(|renewal| was_refused || renewal.due_at <= Time::now())
    };
    let seen = Logins::read()?.get(url).cloned().with_context(signed_out)?;
    if !is_due(&seen) {
        return Ok(seen.token);
    }
    // An issuer that sees a refresh token twice ends the sign-in, so one command renews and the others wait.
    let mut logins = Logins::lock().await?;
    let login = logins.get_mut(url).with_context(signed_out)?;
    let Some(renewal) = login.renewal.as_mut().filter(|_| login.token == seen.token) else {
        return Ok(login.token.clone());
    };
    let mut grant = match renewal.redeem(login.ca.as_deref()).await {
        Ok(grant) => grant,
        Err(error @ IssuerError::Refused { .. }) => {
            bail!("your sign-in has ended; run `pult login`: {error}")
        }
        Err(_) if refused.is_none() && expiry_of(&seen.token) > Some(Time::now()) => return Ok(seen.token),
        Err(error) => bail!("your sign-in cannot be renewed right now: {error}"),
    };
    // The old refresh token is spent, whatever else the grant lacks.
    if let Some(next) = grant.refresh_token.take() {
        renewal.refresh_token = next;
    }
    let token = bearer_of(grant, &renewal.client);
    if let Ok(token) = &token {
        (renewal.due_at, login.token) = (due_time(token), token.clone());
    }
    logins.save()?;
    token
}

/// The token of a grant that the server takes.
pub fn bearer_of(grant: Grant, client: &OidcClient) -> anyhow::Result<String> {
    match client.api_audience() {
        None => grant.id_token.context("the identity provider gave no ID token; run `pult login`"),
        Some(audience) => grant.access_token.filter(|token| expiry_of(token).is_some()).with_context(|| {
            format!("the identity provider gave no JWT for {audience}; check the server's --oidc-audience")
        }),
    }
}

/// Issuers read the audience from one of these. `resource` (RFC 8707) is for an audience that is a URL.
pub fn audience_fields(client: &OidcClient) -> Vec<(&'static str, &str)> {
    match client.api_audience() {
        Some(url) if url.starts_with("https://") => vec![("audience", url), ("resource", url)],
        Some(name) => vec![("audience", name)],
        None => Vec::new(),
    }
}

/// When a JWT says that it ends. Only the server checks whether that is true.
pub fn expiry_of(token: &str) -> Option<Time> {
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
    Some(Time::default() + Duration::try_from_secs_f64(claims["exp"].as_f64()?).ok()?)
}

fn due_time(token: &str) -> Time {
    let end = expiry_of(token).unwrap_or_default();
    end - MARGIN.min(end.since(Time::now()) / 2)
}
