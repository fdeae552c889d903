//! The device authorization grant (RFC 8628): the person approves in any browser, and we ask until they have.

use std::path::Path;
use std::time::{Duration, Instant};

use pult_api::sign_in::OidcClient;
use pult_client::issuer::{Grant, Issuer, IssuerError};
use serde::Deserialize;

use super::renewal::{Renewal, audience_fields, bearer_of};
use crate::failure::Failure;
use crate::ui;

/// Both the interval where the issuer names none, and what `slow_down` adds.
const STEP: Duration = Duration::from_secs(5);
const LONGEST_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct Invitation {
    device_code: String,
    user_code: String,
    verification_uri: String,
    verification_uri_complete: Option<String>,
    expires_in: u32,
    interval: Option<u32>,
}

/// Returns the bearer token, and how to get the next.
pub async fn sign_in(oidc: OidcClient, ca: Option<&Path>) -> anyhow::Result<(String, Option<Renewal>)> {
    let issuer = Issuer::new(&oidc.issuer, ca)?;
    let metadata = issuer.discover().await?;
    let (client, scope) = ((oidc.client_id.as_str(), None), oidc.scopes.join(" "));
    let endpoint = ("device authorization endpoint", metadata.device_authorization_endpoint.as_deref());
    let fields = [vec![("scope", scope.as_str())], audience_fields(&oidc)].concat();
    let invitation: Invitation = issuer.post(endpoint, client, &fields).await.map_err(|error| {
        let failure = Failure::new(error.to_string());
        match error {
            IssuerError::Unreachable(_) => failure,
            _ => failure.hint(format!(
                "the client {} must have no secret, and be allowed the device flow and the scopes {scope}",
                oidc.client_id
            )),
        }
    })?;

    let page = invitation.verification_uri_complete.as_ref().unwrap_or(&invitation.verification_uri);
    ui::note(format!("Open {}\nand confirm the code {}", ui::line(page), ui::line(&invitation.user_code)));
    let _spinner = ui::waiting("waiting for you to sign in");
    let asked = [
        ("grant_type", "urn:ietf:params:oauth:grant-type:device_code"),
        ("device_code", &invitation.device_code),
    ];
    let fields = [asked.to_vec(), audience_fields(&oidc)].concat();
    let deadline = Instant::now() + Duration::from_secs(invitation.expires_in.into());
    let mut interval = invitation.interval.map_or(STEP, |seconds| Duration::from_secs(seconds.max(1).into()));
    let mut grant: Grant = loop {
        tokio::time::sleep(interval.min(deadline.saturating_duration_since(Instant::now()))).await;
        if Instant::now() >= deadline {
            return Err(expired().into());
        }
        match issuer.post(("token endpoint", metadata.token_endpoint.as_deref()), client, &fields).await {
            Ok(grant) => break grant,
            Err(error) => interval = next_interval(interval, &error)?,
        }
    };
    let refresh_token = grant.refresh_token.take();
    let token = bearer_of(grant, &oidc)?;
    if refresh_token.is_none() {
        ui::warn("the identity provider gave no refresh token, so this sign-in ends when its token does");
    }
    let renewal = refresh_token.map(|refresh_token| Renewal::new(oidc, metadata, refresh_token, &token));
    Ok((token, renewal))
}

/// How long to wait before asking again, unless the answer was final.
fn next_interval(interval: Duration, answer: &IssuerError) -> Result<Duration, Failure> {
    match answer {
        IssuerError::Unreachable(_) => Ok((interval * 2).min(LONGEST_INTERVAL).max(interval)),
        IssuerError::Refused { code, .. } => match code.as_str() {
            "authorization_pending" => Ok(interval),
            "slow_down" => Ok(interval + STEP),
            "expired_token" => Err(expired()),
            "access_denied" => Err(Failure::new("the sign-in was denied")),
            _ => Err(Failure::new(answer.to_string())),
        },
        IssuerError::Unusable(_) => Err(Failure::new(answer.to_string())),
    }
}

fn expired() -> Failure {
    Failure::new("the code expired before the sign-in was confirmed").hint("run `pult login` again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_slows_down_when_told_to_or_unheard() {
        let after = |answer| next_interval(Duration::from_secs(2), &answer).ok().map(|next| next.as_secs());
        let refusal = |code: &str| IssuerError::Refused { code: code.into(), description: None };
        assert_eq!(after(refusal("authorization_pending")), Some(2));
        assert_eq!(after(refusal("slow_down")), Some(7));
        assert_eq!(after(IssuerError::Unreachable(String::new())), Some(4));
        assert_eq!(after(refusal("invalid_client")), None);
    }
}
