//! A service: a chart, its values, and where it goes.

use std::path::Path;
use std::time::Duration;

use futures_util::future::BoxFuture;
use pult_api::automation::artifact::SCHEME;
use pult_engine::StepResult;
use pult_kube::helm::Source;
use pult_kube::is_dns_label;
use pult_store::Address;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::hub_chart::{self, HubChart};
use super::state::{Bookkeeping, ServiceState, Status};
use super::{routes, rules, values, verdict};
use crate::agents::Secret;
use crate::automation::hub::Artifact;
use crate::error::{Error, Findings, Result};
use crate::http::Endpoint;
use crate::model::document::Fields;
use crate::model::programs::Attempt;
use crate::model::{About, Kind, Nothing, Reference, Scope, Typed, Writer};

const LONGEST_RELEASE_NAME: usize = 53;
const MOST_IN_A_LIST: usize = 64;

pub struct ServiceConfig;

/// A Helm release, named after its id.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServiceConfigSpec {
    /// Its name in the repository. Without a repository, `hub://NAME@VERSION`, an `oci://` reference or a path on the server.
    pub chart: String,
    /// A range, or none, is resolved when it is set, and the release then stays at that version.
    pub version: Option<String>,
    /// An `https://`, `http://`, `oci://` or `file://` URL.
    pub repository: Option<String>,
    /// A secret whose value is `NAME:PASSWORD`.
    pub repository_secret_id: Option<String>,
    /// Reach an OCI registry without TLS.
    #[serde(default)]
    pub plain_http: bool,
    /// The id by default. It is made if it is missing, and never deleted.
    #[serde(default)]
    pub target_namespace: String,
    #[serde(default)]
    pub mode: Mode,
    /// The services that are installed before it, and uninstalled after it.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// Helm values. `{"$secret": "ID"}` stands for the value of a secret in the namespace `default`.
    #[serde(default)]
    pub customvalues: Fields,
    /// It is repaired when it fails, and is switched off only with `force`.
    #[serde(default)]
    pub critical: bool,
    /// Lets the mode `absent` switch a critical service off. With any other mode it is dropped.
    #[serde(default)]
    pub force: bool,
    /// A chart of CRDs. With the id `X-crds` it goes before the service `X`, which need not name it.
    #[serde(default)]
    pub hidden: bool,
    /// How long its pods may take to become ready.
    #[serde(default = "five_minutes")]
    pub timeout_seconds: u32,
    /// JSON Pointers to fields of its objects that others may change, such as `/spec/replicas`.
    #[serde(default)]
    pub ignore_drift: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Changes are applied, and drift is corrected.
    #[default]
    Auto,
    /// Both are only reported, until a sync.
    Manual,
    /// It is uninstalled.
    Absent,
}

const fn five_minutes() -> u32 {
    300
}

impl ServiceConfigSpec {
    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.into())
    }

    pub fn source(&self) -> Source {
        let (chart, is_plain) = (self.chart.clone(), self.plain_http);
        let Some(repository) = &self.repository else {
            return if chart.starts_with("oci://") {
                Source::Registry { reference: chart, is_plain }
            } else {
                Source::Local(chart.into())
            };
        };
        match repository.split_once("://") {
            Some(("oci", _)) => Source::Registry {
                reference: format!("{}/{chart}", repository.trim_end_matches('/')),
                is_plain,
            },
            Some(("file", folder)) => Source::Local(Path::new(folder).join(chart)),
            _ => Source::Repository { url: repository.clone(), name: chart },
        }
    }

    fn check_source(&self, findings: &mut Findings) {
        let is_made_of = |text: &str, others: &str| {
            (1..=256).contains(&text.len())
                && text.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
        };
        let is_version =
            self.version.as_deref().is_none_or(|it| is_made_of(it, ".+-^~<>=*|,! ") && !it.starts_with('-'));
        findings.require(is_version, "version", "must be a version such as 1.2.3, or a range such as ^1.2");
        if self.chart.starts_with(SCHEME) {
            return hub_chart::check(self, findings);
        }
        let (field, address) = match &self.repository {
            Some(repository) => {
                let is_part = |part: &str| is_made_of(part, "._-") && !part.starts_with(['.', '-']);
                findings.require(
                    self.chart.split('/').all(is_part),
                    "chart",
                    "must be a chart's name in the repository",
                );
                ("repository", repository)
            }
            None if self.chart.contains("://") => {
                let rule = "must be a path or an oci:// reference; a repository's URL goes in repository";
                findings.require(self.chart.starts_with("oci://"), "chart", rule);
                ("chart", &self.chart)
            }
            None => {
                let is_path = !self.chart.is_empty() && !self.chart.starts_with('-');
                findings.require(is_path, "chart", "must be a chart's name, or its path");
                findings.require_line(&self.chart, "chart");
                let has_no_login = self.repository_secret_id.is_none();
                return findings.require(has_no_login, "repositorySecretId", "needs a repository");
            }
        };
        let is_usable = |url: &Url| {
            let has_place = match url.scheme() {
                "http" | "https" | "oci" => url.has_host(),
                scheme => scheme == "file" && address.starts_with("file:///"),
            };
            // The parser forgives spellings that helm would read otherwise.
            let is_exact = address.starts_with(&format!("{}://", url.scheme()))
                && !address.contains(|it: char| it.is_whitespace() || it.is_control() || "\\?#".contains(it));
            has_place && is_exact && address.len() <= 2048
        };
        let Some(url) = Url::parse(address).ok().filter(is_usable) else {
            return findings
                .add(field, "must be an https://, http://, oci:// or file:/// URL, without a query");
        };
        let has_no_login = url.username().is_empty() && url.password().is_none();
        findings.require(has_no_login, field, "must hold no login; name a secret in repositorySecretId");
        let is_plain = url.scheme() == "http" || url.scheme() == "oci" && self.plain_http;
        let is_exposed = self.repository_secret_id.is_some() && is_plain && !is_loopback(&url);
        findings.require(!is_exposed, "repositorySecretId", "is not sent without TLS beyond loopback");
    }
}

fn is_loopback(url: &Url) -> bool {
    match url.host_str().map(Host::parse) {
        Some(Ok(Host::Domain(name))) => name == "localhost",
        Some(Ok(Host::Ipv4(address))) => address.is_loopback(),
        Some(Ok(Host::Ipv6(address))) => address.is_loopback(),
        _ => false,
    }
}

impl ServiceConfig {
    pub fn address(id: &str) -> Address {
        Address::new(Self::ABOUT.collection, "", id)
    }
}

impl Kind for ServiceConfig {
    const ABOUT: About = About {
        converges: true,
        immutable: &["targetNamespace"],
        confidential: &["chart", "repository", "customvalues"],
        refers: &[("dependencies", &["service-configs"]), ("repositorySecretId", &["secrets"])],
        columns: &[
            ("CHART", "/chart"),
            ("INSTALLED", "/state/release/version"),
            ("TARGET", "/targetNamespace"),
            ("MODE", "/state/mode"),
            ("REASON", "/state/reason"),
        ],
        ..About::new("ServiceConfig", "service-configs", "service", Scope::Installation)
    };
    const BRIEFS_WHILE_DISABLED: bool = true;

    type Spec = ServiceConfigSpec;
    type State = ServiceState;
    type Private = Bookkeeping;
    type Derived = Nothing;

    fn validate(config: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let (id, spec) = (&config.address.id, &mut config.spec);
        let is_release_name = id.len() <= LONGEST_RELEASE_NAME && id.split('.').all(is_dns_label);
        let rule = "names the release, so must be at most 53 of a-z, 0-9, - and ., between letters or digits";
        findings.require(is_release_name, "id", rule);
        if spec.target_namespace.is_empty() {
            spec.target_namespace = id.replace(['.', '_'], "-");
        }
        let rule = "must be 1 to 63 of a-z, 0-9 and -, with no - first or last";
        findings.require(is_dns_label(&spec.target_namespace), "targetNamespace", rule);
        spec.version.take_if(|version| version.is_empty());
        spec.repository.take_if(|repository| repository.is_empty());
        spec.force &= spec.mode == Mode::Absent;
        spec.check_source(findings);
        values::check(&spec.customvalues, findings);
        findings.require(
            (1..=86_400).contains(&spec.timeout_seconds),
            "timeoutSeconds",
            "must be 1 to 86,400",
        );
        for (field, list) in [("dependencies", &spec.dependencies), ("ignoreDrift", &spec.ignore_drift)] {
            findings.require(list.len() <= MOST_IN_A_LIST, field, "may have at most 64 entries");
        }
        if let Some(index) = spec.dependencies.iter().position(|dependency| dependency == id) {
            findings.add(format!("dependencies[{index}]"), format!("makes a cycle: {id} -> {id}"));
        }
        let are_pointers = spec.ignore_drift.iter().all(|pointer| pointer.starts_with('/'));
        findings.require(are_pointers, "ignoreDrift", "must be JSON Pointers, such as /spec/replicas");
    }

    fn guard_deletion(config: &Typed<Self>) -> Result<()> {
        let (address, state) = (&config.address, &config.state);
        if config.spec.critical && state.mode != Mode::Absent {
            return Err(rules::critical(address));
        }
        if state.status == Status::NoCluster && state.release.is_some() && state.mode != Mode::Manual {
            let cure = "name its cluster again, or set the mode manual to leave the release where it is";
            return Err(Error::conflict("no_cluster", format!("{address} is installed; {cure}")));
        }
        Ok(())
    }

    fn references(config: &Typed<Self>) -> Vec<Reference> {
        let spec = &config.spec;
        let login =
            spec.repository_secret_id.iter().map(|id| Reference::to::<Secret>("repositorySecretId", id));
        let dependencies = Reference::to_each::<Self>("dependencies", &spec.dependencies);
        let chart = hub_chart::artifact_id(spec).map(|id| Reference::to::<Artifact>("chart", &id));
        dependencies.chain(login).chain(chart).chain(values::references(&spec.customvalues)).collect()
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        config: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            if !config.phase.is_leaving() {
                HubChart::of(&writer.plane, &mut writer.tx, &config.spec).await?;
            }
            rules::admit(writer, &config.address.id, is_new).await
        })
    }

    fn brief<'a>(attempt: &'a Attempt, config: &'a Typed<Self>) -> BoxFuture<'a, StepResult> {
        Box::pin(verdict::await_config(attempt, config))
    }

    fn endpoints() -> Vec<Endpoint> {
        routes::endpoints()
    }
}
