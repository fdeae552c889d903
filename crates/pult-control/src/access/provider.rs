use pult_api::selector::is_id;
use pult_api::snapshot::{Adapter, Entry, EntryId, ProviderEntry, Table, Timeouts};
use pult_store::Record;
use schemars::JsonSchema;
use secrecy::ExposeSecret as _;
use serde::{Deserialize, Serialize};
use url::Url;

use super::health::Health;
use super::{DesiredState, provider_models, tidy_name, validate_timeouts};
use crate::auth::Right;
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint};
use crate::model::{About, Enforced, Kind, Scope, Started, Typed, Writer, commands, typed, untyped};

const LONGEST_CREDENTIAL: usize = 8192;

pub struct Provider;

/// A service that runs models.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderSpec {
    /// Left empty, it is the id.
    #[serde(default)]
    display_name: String,
    adapter: Adapter,
    /// The base URL, such as `https://api.openai.com/v1`. The `echo` adapter needs none.
    endpoint: Option<String>,
    /// For `azure-openai`: with it, pult uses the dated API and its deployments; without it, `/openai/v1`.
    api_version: Option<String>,
    /// Sent as each request's `priority`, which vLLM schedules by. A caller's own is always dropped.
    priority: Option<i32>,
    timeouts: Option<Timeouts>,
    #[serde(default)]
    desired_state: DesiredState,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProviderPrivate {
    encrypted_credential: Option<String>,
}

#[derive(Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProviderFacts {
    has_credential: bool,
}

#[derive(Deserialize, JsonSchema)]
struct Credential {
    /// The provider's API key. It is stored encrypted, and never shown again.
    secret: String,
}

impl Kind for Provider {
    const ABOUT: About = About {
        confidential: &["endpoint"],
        table: Some(Table::Provider),
        verified: true,
        names: &["/displayName"],
        columns: &[
            ("NAME", "/displayName"),
            ("ADAPTER", "/adapter"),
            ("CREDENTIAL", "/hasCredential"),
            ("TROUBLE", "/state/reason"),
        ],
        ..About::new("Provider", "providers", "provider", Scope::Installation)
    };

    type Spec = ProviderSpec;
    type State = Health;
    type Private = ProviderPrivate;
    type Derived = ProviderFacts;

    fn validate(provider: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut provider.spec;
        tidy_name(&mut spec.display_name, &provider.address.id, "displayName", findings);
        spec.endpoint =
            spec.endpoint.as_deref().map(str::trim).filter(|endpoint| !endpoint.is_empty()).map(String::from);
        validate_timeouts(spec.timeouts, findings);
        if let Some(version) = &spec.api_version {
            findings.require(
                spec.adapter == Adapter::AzureOpenai,
                "apiVersion",
                "is only for the adapter azure-openai",
            );
            findings.require(is_id(version), "apiVersion", "must be a version such as 2024-10-21");
        }
        if spec.adapter != Adapter::Echo
            && let Err(rule) =
                spec.endpoint.as_deref().ok_or("is required for this adapter").and_then(base_url)
        {
            findings.add("endpoint", rule);
        }
    }

    fn derived(provider: &Typed<Self>) -> ProviderFacts {
        ProviderFacts { has_credential: provider.private.encrypted_credential.is_some() }
    }

    fn is_enabled(provider: &Typed<Self>) -> bool {
        provider.spec.desired_state == DesiredState::Enabled
    }

    fn is_degraded(provider: &Typed<Self>) -> bool {
        provider.state.reason.is_some()
    }

    fn enforced(provider: &Typed<Self>) -> Option<Enforced> {
        let ProviderSpec { adapter, endpoint, api_version, priority, timeouts, .. } = &provider.spec;
        let endpoint =
            endpoint.as_deref().filter(|_| *adapter != Adapter::Echo).and_then(|text| base_url(text).ok());
        let entry = Entry::Provider(ProviderEntry {
            adapter: *adapter,
            endpoint: endpoint.map(String::from),
            api_version: api_version.clone(),
            priority: *priority,
            timeouts: timeouts.unwrap_or_default(),
        });
        Some(Enforced { entry, secret: provider.private.encrypted_credential.clone() })
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![
            provider_models::endpoint(),
            Endpoint::command("PUT /providers/{id}/credential", Right::ChangeInstallation, |command| {
                Box::pin(set_credential(command))
            })
            .summary("Set or replace a provider's credential")
            .takes::<Credential>()
            .takes_secret(),
        ]
    }
}

fn base_url(text: &str) -> Result<Url, &'static str> {
    let url =
        Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && text.len() <= 2048);
    let url = url.ok_or("must be a URL that starts with http:// or https://")?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must hold no user or password; set the provider's credential instead");
    }
    if url.query().is_some() || url.fragment().is_some() {
        return Err("must have no query or fragment; Azure's api-version goes in apiVersion");
    }
    if url
        .path()
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .is_some_and(|last| ["completions", "messages"].contains(&last))
    {
        return Err("must be the base URL: leave out /chat/completions or /messages");
    }
    Ok(url)
}

async fn set_credential(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    let Credential { secret } = command.request.body_as()?;
    Provider::set_credential(&mut command.writer, &before, &secret).await
}

impl Provider {
    pub async fn set_credential(writer: &mut Writer, before: &Record, secret: &str) -> Result<Started> {
        commands::guard_change(before)?;
        // A key that was read from a file or pasted often ends in a line break.
        let secret = secret.trim();
        if secret.is_empty()
            || secret.len() > LONGEST_CREDENTIAL
            || !secret.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
        {
            return Err(Error::invalid("secret", "must be 1 to 8192 printable ASCII characters on one line"));
        }
        let (vault, id) =
            (&writer.plane.vault, &EntryId { table: Table::Provider, id: before.address.id.clone() });
        let mut provider = typed::<Provider>(before)?;
        let stored = &mut provider.private.encrypted_credential;
        if !stored.as_ref().is_some_and(|stored| {
            vault.decrypt(id, stored).is_ok_and(|stored| stored.expose_secret() == secret)
        }) {
            *stored = Some(vault.encrypt(id, &secret.into())?);
        }
        commands::start_change(writer, "set_credential", before, untyped::<Provider>(&provider)?).await
    }
}
