//! Calls to an OpenID provider, for the control plane and the command line alike.

use std::path::Path;
use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::is_loopback;
use crate::transport::root_cause;

const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// Giving up on a grant loses it, since a code or a refresh token is good only once.
const GRANT_TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_ANSWER: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum IssuerError {
    #[error("cannot reach the identity provider: {0}")]
    Unreachable(String),
    /// An OAuth error, such as `invalid_grant`.
    #[error("the identity provider refused: {code:.100}{}", .description.as_ref().map(|it| format!(" ({it:.300})")).unwrap_or_default())]
    Refused { code: String, description: Option<String> },
    #[error("the identity provider cannot be used: {0}")]
    Unusable(String),
}

/// The provider's discovery document.
#[derive(Clone, Serialize, Deserialize)]
pub struct Metadata {
    pub issuer: String,
    pub jwks_uri: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub device_authorization_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
}

/// What the token endpoint grants.
#[derive(Deserialize)]
pub struct Grant {
    pub access_token: Option<String>,
    pub id_token: Option<String>,
    pub refresh_token: Option<String>,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    error_description: Option<String>,
}

#[derive(Clone)]
pub struct Issuer {
    url: String,
    http: reqwest::Client,
}

/// Keys and tokens travel to and from these addresses.
pub fn check_address(address: &str) -> Result<(), &'static str> {
    match Url::parse(address) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => Err("must hold no password"),
        Ok(url) if url.scheme() == "https" || url.scheme() == "http" && is_loopback(address) => Ok(()),
        _ => Err("must be an https URL; plain http is only for loopback"),
    }
}

impl Issuer {
    /// `ca` is a PEM file with authorities to trust besides the system's.
    pub fn new(url: &str, ca: Option<&Path>) -> Result<Self, IssuerError> {
        check_address(url).map_err(|rule| IssuerError::Unusable(format!("its address {rule}")))?;
        let http = pult_net::client_tls(ca).and_then(pult_net::http_client);
        Ok(Self { url: url.into(), http: http.map_err(|error| IssuerError::Unusable(error.to_string()))? })
    }

    pub async fn discover(&self) -> Result<Metadata, IssuerError> {
        let address = format!("{}/.well-known/openid-configuration", self.url.trim_end_matches('/'));
        let metadata: Metadata = self.get("discovery document", &address).await?;
        if metadata.issuer != self.url {
            return Err(IssuerError::Unusable(format!(
                "it calls itself `{:.200}`, and --oidc-issuer must be exactly that",
                metadata.issuer.escape_debug().to_string()
            )));
        }
        Ok(metadata)
    }

    /// `what` names the document in errors.
    pub async fn get<T: DeserializeOwned>(&self, what: &str, address: &str) -> Result<T, IssuerError> {
        let request = self.http.get(self.checked(what, address)?).timeout(READ_TIMEOUT);
        parse(what, &send(what, request).await?)
    }

    /// Posts a form as the client `id`, which is public unless it has a secret.
    pub async fn post<T: DeserializeOwned>(
        &self,
        (what, address): (&str, Option<&str>),
        (id, secret): (&str, Option<&str>),
        fields: &[(&str, &str)],
    ) -> Result<T, IssuerError> {
        let address = address.ok_or_else(|| IssuerError::Unusable(format!("it has no {what}")))?;
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("client_id", id)
            .extend_pairs(fields)
            .finish();
        let mut request = self
            .http
            .post(self.checked(what, address)?)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(form)
            .timeout(GRANT_TIMEOUT);
        if let Some(secret) = secret {
            let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encode(id), Some(encode(secret)));
        }
        let body = send(what, request).await?;
        // A revocation answers with nothing.
        parse(what, if body.is_empty() { b"null" } else { &body })
    }

    fn checked<'a>(&self, what: &str, address: &'a str) -> Result<&'a str, IssuerError> {
        let unusable = |rule| IssuerError::Unusable(format!("the address of its {what} {rule}"));
        check_address(address).map_err(unusable)?;
        if is_loopback(address) && !is_loopback(&self.url) {
            return Err(unusable("is on this machine, and the provider is not"));
        }
        Ok(address)
    }
}

async fn send(what: &str, request: RequestBuilder) -> Result<Vec<u8>, IssuerError> {
    let unreachable = |error: reqwest::Error| IssuerError::Unreachable(root_cause(&error.without_url()));
    let mut response = request.header(ACCEPT, "application/json").send().await.map_err(unreachable)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        if body.len() + chunk.len() > LARGEST_ANSWER {
            return Err(IssuerError::Unusable(format!("its {what} sent more than 1 MiB")));
        }
        body.extend_from_slice(&chunk);
    }
    let status = response.status().as_u16();
    match (status, serde_json::from_slice(&body)) {
        (200..300, _) => Ok(body),
        (429 | 500.., _) => Err(IssuerError::Unreachable(format!("its {what} answered HTTP {status}"))),
        (_, Ok(Refusal { error, error_description })) => {
            Err(IssuerError::Refused { code: error, description: error_description })
        }
        _ => Err(IssuerError::Unusable(format!("its {what} answered HTTP {status}"))),
    }
}

/// serde's own message would quote the answer, which may hold a token.
fn parse<T: DeserializeOwned>(what: &str, body: &[u8]) -> Result<T, IssuerError> {
    serde_json::from_slice(body).map_err(|_| {
        IssuerError::Unusable(format!("its {what} did not send the JSON that the standard asks for"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_stays_on_loopback() {
        for address in ["https://id.example/realms/a", "http://127.0.0.1:1", "http://localhost:1/"] {
            assert_eq!(check_address(address), Ok(()), "{address}");
        }
        for address in
            ["http://id.example", "http://localhost.example", "https://a:b@id.example", "id.example"]
        {
            assert!(check_address(address).is_err(), "{address}");
        }
        let remote = Issuer::new("https://id.example", None).unwrap();
        assert!(remote.checked("key set", "https://keys.example/jwks").is_ok());
        assert!(remote.checked("key set", "http://127.0.0.1:1/jwks").is_err());
    }
}
