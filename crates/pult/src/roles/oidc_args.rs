//! The settings of single sign-on.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser as NotEmpty;
use pult_api::sign_in::OidcClient;
use pult_control::OidcSettings;

use crate::text;

const KEYS_FILE: &str = "oidc-keys.json";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Single sign-on")]
pub struct OidcOptions {
    /// The OpenID provider, exactly as its tokens name it; with it, JWTs are taken as bearer tokens
    #[arg(long, env = "PULT_OIDC_ISSUER", value_name = "URL", value_parser = issuer, requires = "oidc_client_id")]
    oidc_issuer: Option<String>,
    /// pult's client at the provider
    #[arg(long, env = "PULT_OIDC_CLIENT_ID", value_name = "ID", value_parser = NotEmpty::new(), requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// That client's secret, if it has one. Prefer the variable or the file: other users can see a flag
    #[arg(long, env = "PULT_OIDC_CLIENT_SECRET", value_name = "SECRET", hide_env_values = true)]
    oidc_client_secret: Option<String>,
    /// A file with that secret
    #[arg(
        long,
        env = "PULT_OIDC_CLIENT_SECRET_FILE",
        value_name = "FILE",
        conflicts_with = "oidc_client_secret"
    )]
    oidc_client_secret_file: Option<PathBuf>,
    /// A client without a secret, for `pult login` [default: pult's client]
    #[arg(long, env = "PULT_OIDC_CLI_CLIENT_ID", value_name = "ID", value_parser = NotEmpty::new())]
    oidc_cli_client_id: Option<String>,
    /// What a JWT must be meant for; commas between several [default: the client of `pult login`]
    #[arg(long, env = "PULT_OIDC_AUDIENCE", value_name = "AUD", value_delimiter = ',', value_parser = NotEmpty::new())]
    oidc_audience: Vec<String>,
    /// The scopes that a sign-in asks for
    #[arg(
        long,
        env = "PULT_OIDC_SCOPES",
        value_name = "SCOPES",
        default_value = "openid profile email offline_access"
    )]
    oidc_scopes: Vec<String>,
    /// The claim that names a person
    #[arg(long, env = "PULT_OIDC_SUBJECT_CLAIM", value_name = "CLAIM", default_value = "sub", value_parser = NotEmpty::new())]
    oidc_subject_claim: String,
    /// The claim with their groups; dots lead into objects, as in realm_access.roles
    #[arg(long, env = "PULT_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups", value_parser = NotEmpty::new())]
    oidc_groups_claim: String,
    /// A PEM file with authorities to trust for the provider, besides the system's
    #[arg(long, env = "PULT_OIDC_CA", value_name = "FILE")]
    oidc_ca: Option<PathBuf>,
    /// How often the provider's keys are read again
    #[arg(long, env = "PULT_OIDC_KEY_REFRESH", value_name = "D", default_value = "5m", value_parser = period)]
    oidc_key_refresh: Duration,
    /// How long its keys are trusted while they cannot be read again
    #[arg(long, env = "PULT_OIDC_KEY_LIFETIME", value_name = "D", default_value = "24h", value_parser = period)]
    oidc_key_lifetime: Duration,
}

impl OidcOptions {
    pub fn settings(&self, data: &Path) -> anyhow::Result<Option<OidcSettings>> {
        let (Some(issuer), Some(client_id)) = (self.oidc_issuer.clone(), self.oidc_client_id.clone()) else {
            return Ok(None);
        };
        let from_file = self.oidc_client_secret_file.as_deref().map(text::read).transpose()?;
        let secret = from_file.as_deref().or(self.oidc_client_secret.as_deref()).map(str::trim);
        ensure!(secret != Some(""), "the OIDC client's secret is empty");
        if let Some(ca) = &self.oidc_ca {
            pult_net::client_tls(Some(ca))?;
        }
        let cli_client = self.oidc_cli_client_id.clone().unwrap_or_else(|| client_id.clone());
        let mut audience: Vec<String> = self.oidc_audience.iter().map(|name| name.trim().into()).collect();
        if audience.is_empty() {
            audience.push(cli_client.clone());
        }
        let scopes = self.oidc_scopes.iter().flat_map(|scopes| scopes.split([' ', ',']));
        let mut scopes: Vec<String> = scopes.filter(|scope| !scope.is_empty()).map(Into::into).collect();
        if !scopes.iter().any(|scope| scope == "openid") {
            scopes.insert(0, "openid".into());
        }
        Ok(Some(OidcSettings {
            public: OidcClient { issuer, client_id: cli_client, scopes, audience },
            client_id,
            client_secret: secret.map(Into::into),
            subject_claim: self.oidc_subject_claim.clone(),
            groups_claim: self.oidc_groups_claim.clone(),
            ca: self.oidc_ca.clone(),
            key_refresh: self.oidc_key_refresh,
            key_lifetime: self.oidc_key_lifetime,
            key_file: data.join(KEYS_FILE),
        }))
    }
}

fn issuer(text: &str) -> Result<String, String> {
    pult_client::issuer::check_address(text).map_err(|rule| format!("the issuer {rule}"))?;
    if text.contains(['?', '#']) || text.contains("/.well-known/") {
        return Err("expected the issuer alone, such as https://id.example.com/realms/main".into());
    }
    Ok(text.into())
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(30 * 24 * 3600);
    humantime::parse_duration(text)
        .ok()
        .filter(|length| allowed.contains(length))
        .ok_or("expected a time from 1s to 30d, such as 5m")
}
