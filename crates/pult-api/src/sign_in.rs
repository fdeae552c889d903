//! What a server tells anyone about signing in to it.

use serde::{Deserialize, Serialize};

pub const SIGN_IN_PATH: &str = "/control-plane/sign-in";

#[derive(Serialize, Deserialize)]
pub struct SignIn {
    /// None where the server takes only its own tokens.
    pub oidc: Option<OidcClient>,
}

/// What the command line asks the issuer for.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OidcClient {
    pub issuer: String,
    pub client_id: String,
    pub scopes: Vec<String>,
    /// A JWT must be meant for one of these.
    pub audience: Vec<String>,
}

impl OidcClient {
    /// The audience to ask an access token for. None where the server takes this client's ID token.
    pub fn api_audience(&self) -> Option<&str> {
        self.audience.first().filter(|_| !self.audience.contains(&self.client_id)).map(String::as_str)
    }
}

/// Whether a credential has the form of a JWT. Those of pult hold no dot.
pub fn is_jwt(credential: &str) -> bool {
    credential.bytes().filter(|byte| *byte == b'.').count() == 2
}
