//! What helm is given for a service: its chart, and its values with the secrets filled in.

use std::collections::BTreeMap;

use pult_api::resource::DEFAULT_NAMESPACE;
use pult_kube::helm::{Chart, Helm, HelmError, Redactor, Release, Rendering, Source, Verb};
use pult_store::Reader;
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::Value;

use super::catalog::Service;
use super::hub_chart::HubChart;
use super::state::{Outcome, SecretFields, Status};
use super::{changes, values};
use crate::agents::Secret;
use crate::error::Result;
use crate::plane::Plane;

#[derive(Default)]
pub struct Inputs {
    references: Value,
    /// The config's own values, if patches have changed them.
    unpatched: Option<Value>,
    secrets: BTreeMap<String, SecretString>,
    login: Option<SecretString>,
    hub_chart: Option<HubChart>,
    /// Knows these secrets, and the repository's host.
    pub redactor: Redactor,
}

impl Inputs {
    pub async fn open(plane: &Plane, reader: &mut Reader, service: &Service) -> Result<Self> {
        let mut inputs = Self { references: service.values.clone().into(), ..Self::default() };
        let own = &service.spec().customvalues;
        inputs.unpatched = (*own != service.values).then(|| own.clone().into());
        // Its secrets may be gone already, and no uninstall needs them.
        if service.is_deleting() {
            return Ok(inputs);
        }
        inputs.hub_chart = HubChart::of(plane, reader, service.spec()).await?;
        for id in service.secret_ids() {
            let (secret, _) = Secret::open(plane, reader, &Secret::address(DEFAULT_NAMESPACE, &id)).await?;
            inputs.redactor.add_secret(secret.expose_secret());
            inputs.secrets.insert(id, secret);
        }
        if let Some(id) = &service.spec().repository_secret_id {
            let (login, _) = Secret::open(plane, reader, &Secret::address(DEFAULT_NAMESPACE, id)).await?;
            inputs.redactor.add_secret(login.expose_secret());
            inputs.redactor.add_secret(login.expose_secret().split_once(':').unwrap_or_default().1);
            inputs.login = Some(login);
        }
        if let Some(host) = service.spec().source().host() {
            inputs.redactor.add_host(host);
        }
        Ok(inputs)
    }

    pub fn values(&self) -> Value {
        self.filled(&self.references, str::to_owned)
    }

    fn filled(&self, references: &Value, spell: fn(&str) -> String) -> Value {
        let secret = |id: &str| self.secrets.get(id).map(|it| spell(it.expose_secret())).unwrap_or_default();
        values::resolved(references, &secret)
    }

    pub async fn fetch(&self, helm: &Helm, service: &Service) -> Result<Chart, Outcome> {
        let (spec, source) = (service.spec(), service.spec().source());
        let failed = |message: String| Outcome::new(Status::Failed, "chart_unavailable", message);
        let login = self.login.as_ref().map(|login| {
            let malformed = || failed("the secret in repositorySecretId must be NAME:PASSWORD".into());
            login.expose_secret().trim_end_matches(['\r', '\n']).split_once(':').ok_or_else(malformed)
        });
        // A change of values must not bring a newer chart along.
        let applied = service.ledger().applied.as_ref();
        let pinned =
            applied.filter(|it| it.source == service.marks.source && !matches!(source, Source::Local(_)));
        let version = pinned.map(|it| &it.version).or(spec.version.as_ref()).map_or("", String::as_str);
        let fetched = match &self.hub_chart {
            Some(chart) => chart.fetch(helm, version).await,
            None => helm.fetch(&source, version, login.transpose()?).await,
        };
        fetched.map_err(|error| match error {
            HelmError::Failed(cause) => failed(format!("cannot get the chart: {cause}")),
            unavailable => Outcome::of_helm("", &unavailable),
        })
    }

    /// The release as it would be, and which of its fields follow from a secret.
    ///
    /// A chart can encode, hash or cut a secret, so no search would find them all. They are the
    /// fields that come out otherwise when the chart is rendered with other secrets.
    pub async fn render(
        &self,
        release: &Release<'_>,
        verb: Verb,
        chart: &Chart,
    ) -> Result<(Rendering, SecretFields), Outcome> {
        let rendering = release.render(verb, chart, &self.values()).await.map_err(|error| refusal(&error))?;
        // Charts have many names for the value that moves their objects. One that needs its patches cannot be compared.
        if let Some(unpatched) = &self.unpatched
            && let Ok(alone) = release.render(verb, chart, &self.filled(unpatched, str::to_owned)).await
            && let Some(object) =
                changes::first_moved(&alone.objects, &rendering.objects, release.namespace())
        {
            let message = format!("a patch cannot change the target namespace, and would move {object}");
            return Err(Outcome::new(Status::Failed, "values_refused", message));
        }
        if self.secrets.is_empty() {
            return Ok((rendering, SecretFields::default()));
        }
        let fields = match release.render(verb, chart, &self.filled(&self.references, decoy)).await {
            Ok(other) => changes::differing_fields(&rendering.objects, &other.objects),
            Err(_) => SecretFields::any(),
        };
        Ok((rendering, fields))
    }
}

pub const UNKNOWN_KIND: &str = "unknown_kind";

/// helm has no codes, only words.
fn refusal(error: &HelmError) -> Outcome {
    let text = error.to_string();
    let reason = if text.contains("values don't meet the specifications of the schema") {
        "values_refused"
    } else if text.contains("no matches for kind") {
        UNKNOWN_KIND
    } else {
        "render_failed"
    };
    Outcome::of_helm(reason, error)
}

/// Another text of the same shape, which the chart's schema is likely to accept too.
fn decoy(secret: &str) -> String {
    let other = |character| match character {
        'a' => 'b',
        'A' => 'B',
        '1' => '2',
        'b'..='z' => 'a',
        'B'..='Z' => 'A',
        '0'..='9' => '1',
        _ if character.is_ascii() => character,
        _ => 'a',
    };
    let decoy: String = secret.chars().map(other).collect();
    if decoy == secret { "a".repeat(secret.len()) } else { decoy }
}
