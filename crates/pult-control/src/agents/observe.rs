//! Asking each observer about its gates. No probe runs a flow or asks for a completion.

use pult_api::REGISTRY_ROOT;
use pult_api::secret::Sha256;
use pult_api::snapshot::PROBE_HEADER;
use pult_flow::{Finding, FindingKind, Flow};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::{Value, json};

use super::gates::{Gate, Observation};
use super::runtime::{PROBE_TIME, health};
use super::workload::{Workload, probe_secret};
use super::{Agent, Source, Version};
use crate::access::offer::gateway_names;
use crate::error::{Error, Findings, Result};
use crate::model::{Kind as _, admission, fetch};

const CARD_PATH: &str = "/.well-known/agent-card.json";
const TASK_NOT_FOUND: i64 = -32001;

/// `None` when nothing answered.
type Answer = Option<(StatusCode, Value)>;

async fn ask(request: RequestBuilder) -> Answer {
    let response = request.timeout(PROBE_TIME).send().await.ok()?;
    Some((response.status(), response.json().await.unwrap_or_default()))
}

fn describe(who: &str, answer: &Answer) -> String {
    answer.as_ref().map_or_else(
        || format!("the {who} did not answer"),
        |(status, _)| format!("the {who} answered {status}"),
    )
}

/// Asking for a task that does not exist goes all the way to the workload, and does nothing.
fn with_harmless_call(request: RequestBuilder) -> RequestBuilder {
    request
        .header("A2A-Version", "1.0")
        .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "probe"}}))
}

impl Workload<'_> {
    pub async fn observe_source(&self) -> Result<Vec<Observation>> {
        let content = self.flow(&mut self.plane.store.read().await?).await?;
        let digest = self.version.private.source_digest.clone();
        tokio::task::spawn_blocking(move || judge_source(content.as_deref(), &digest))
            .await
            .map_err(Error::internal)
    }

    pub fn observe_version(&self) -> Observation {
        let digest = Version::digest(&self.version);
        let is_frozen =
            digest == self.version.private.digest && self.deployment.digest.as_ref() == Some(&digest);
        Gate::VersionFrozen.unless(
            (!is_frozen).then(|| "the stored version is not the one that was made".into()),
            "the version matches its digest",
        )
    }

    /// The id is this agent's, its secrets are intact, and its namespace may grant what it uses.
    pub async fn observe_identity(&self) -> Result<Observation> {
        let (mut reader, id) = (self.plane.store.read().await?, &self.agent.id);
        let holder = reader.claimant(&Agent::id_claim(id).value).await?;
        let identity = fetch::<Agent>(&mut reader, &self.agent).await?.private.identity;
        let mut findings = Findings::default();
        findings.require(
            holder.is_some_and(|holder| holder.address == self.agent),
            "id",
            "belongs to another agent",
        );
        let is_intact = identity
            .is_some_and(|identity| identity.probe == Sha256::of_secret(&probe_secret(self.plane, id)));
        findings.require(is_intact, "identity", "was not issued by this installation");
        admission::check_references(
            &mut reader,
            &self.agent,
            &Version::references(&self.version),
            &mut findings,
        )
        .await?;
        let fault = findings
            .into_result()
            .err()
            .map(|error| error.0.detail)
            .or(self.secrets_refusal(&mut reader).await?);
        Ok(Gate::IdentityConfirmed.unless(fault, "the agent holds its id, and may use what its version uses"))
    }

    /// The model list, asked for with the agent's key, shows what that key opens.
    pub async fn observe_gateway(&self) -> Result<Vec<Observation>> {
        let Some(key) = self.key() else { return Ok(Vec::new()) };
        let frozen =
            gateway_names(&mut self.plane.store.read().await?, &self.version.private.model_ids).await?;
        let list = format!("{}/v1/models", self.plane.runtime.gateway_url());
        let answer = ask(self.plane.probes.get(list).bearer_auth(key.expose_secret())).await;
        let Some((StatusCode::OK, list)) = &answer else {
            let reason = describe("gateway", &answer);
            return Ok([Gate::CredentialAccepted, Gate::ModelsAvailable, Gate::CredentialScoped]
                .map(|gate| gate.unknown(&reason))
                .into());
        };
        let listed: Vec<String> = list["data"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|model| Some(model["id"].as_str()?.into()))
            .collect();
        let lacking = |these: &[String], those: &[String], complaint: &str| {
            let names: Vec<_> =
                these.iter().filter(|name| !those.contains(name)).map(String::as_str).collect();
            (!names.is_empty()).then(|| format!("{complaint}: {}", names.join(", ")))
        };
        Ok(vec![
            Gate::CredentialAccepted.passed("the gateway accepts the agent's key"),
            Gate::ModelsAvailable.unless(
                lacking(&frozen, &listed, "disabled, or on a disabled provider"),
                "the gateway lists every model of the version",
            ),
            Gate::CredentialScoped
                .unless(lacking(&listed, &frozen, "the key also opens"), "the key opens no other model"),
        ])
    }

    pub async fn observe_runtime(&self) -> Vec<Observation> {
        let health = health(&self.plane.probes, self.deployment.url.as_deref().unwrap_or_default()).await;
        // After a crash, the port may have gone to another workload.
        let Some(health) = health.filter(|health| health.name == self.deployment.name) else {
            return [Gate::WorkloadReady, Gate::WorkloadMatchesVersion]
                .map(|gate| gate.unknown("the workload does not answer"))
                .into();
        };
        let matches = health.version == self.deployment.version
            && format!("sha256:{}", health.flow_digest) == self.version.private.source_digest;
        vec![
            Gate::WorkloadReady.passed("the workload answers"),
            Gate::WorkloadMatchesVersion.unless(
                (!matches).then(|| "the workload has loaded another flow".into()),
                "it has loaded the version's flow",
            ),
        ]
    }

    pub async fn observe_route(&self) -> Vec<Observation> {
        let (secret, route) = (probe_secret(self.plane, &self.agent.id), self.route());
        let probe = |method, path: &str| {
            self.local(method, path, Some(&secret)).header(PROBE_HEADER, &self.deployment.name)
        };
        let direct = self.plane.probes.post(self.deployment.url.as_deref().unwrap_or_default());
        let (card, call, anonymous, bypassing) = tokio::join!(
            ask(probe(Method::GET, &format!("{route}{CARD_PATH}"))),
            ask(with_harmless_call(probe(Method::POST, &route))),
            ask(with_harmless_call(self.local(Method::POST, &route, None))),
            ask(with_harmless_call(direct)),
        );
        let card_fault = match &card {
            Some((StatusCode::OK, card)) => card_fault(card, &self.deployment.version),
            other => Some(describe("registry", other)),
        };
        let is_reached = |answer: &Answer| {
            answer.as_ref().is_some_and(|(_, reply)| reply["error"]["code"] == TASK_NOT_FOUND)
        };
        let is_refused = |answer: &Answer| matches!(answer, Some((StatusCode::UNAUTHORIZED, _)));
        let protected = match (&anonymous, &bypassing) {
            (registry, _) if is_reached(registry) => {
                Gate::RouteProtected.failed("the registry lets a call through without a credential")
            }
            (_, workload) if is_reached(workload) => {
                Gate::RouteProtected.failed("the workload takes calls that bypass the registry")
            }
            (registry, _) if !is_refused(registry) => {
                Gate::RouteProtected.unknown(describe("registry", registry))
            }
            (_, workload) if !is_refused(workload) => {
                Gate::RouteProtected.unknown(describe("workload", workload))
            }
            _ => Gate::RouteProtected
                .passed("the registry and the workload both refuse a call without a credential"),
        };
        vec![
            Gate::CardValid.unless(card_fault, "the registry serves the version's card"),
            Gate::RouteReachable.unless(
                (!is_reached(&call)).then(|| describe("registry", &call)),
                "the workload answers A2A through the registry",
            ),
            protected,
        ]
    }

    /// Takes the way that callers take, without naming a workload.
    pub async fn observe_selection(&self) -> Observation {
        let secret = probe_secret(self.plane, &self.agent.id);
        let fault = match ask(self.local(Method::GET, &format!("{}{CARD_PATH}", self.route()), Some(&secret)))
            .await
        {
            Some((StatusCode::OK, card)) if card["version"] == *self.deployment.version => None,
            Some((StatusCode::OK, _)) => Some("the registry sends callers to another version".into()),
            _ if self.deployment.suspended => {
                Some("the route is withheld until a revalidation passes".into())
            }
            other => Some(describe("registry", &other)),
        };
        Gate::VersionSelected.unless(fault, "the registry sends callers to this version")
    }

    fn route(&self) -> String {
        format!("{REGISTRY_ROOT}/agents/{}", self.agent.id)
    }

    fn local(&self, method: Method, path: &str, credential: Option<&SecretString>) -> RequestBuilder {
        let request = self.plane.probes.request(method, format!("{}{path}", self.plane.settings.local_url));
        credential.into_iter().fold(request, |request, secret| request.bearer_auth(secret.expose_secret()))
    }
}

fn judge_source(content: Option<&[u8]>, digest: &str) -> Vec<Observation> {
    let intact = content.filter(|content| Source::digest(content) == digest);
    let Some(document) = intact.and_then(|content| serde_json::from_slice(content).ok()) else {
        return vec![
            Gate::SourceIntact
                .failed("the stored flow is missing or does not match its digest; upload it again"),
        ];
    };
    let findings = Flow::from_json(&document).err().unwrap_or_default();
    let first = |kinds: [FindingKind; 2]| {
        findings.iter().find(|finding| kinds.contains(&finding.kind)).map(Finding::to_string)
    };
    vec![
        Gate::SourceIntact.passed("the stored flow matches its digest"),
        Gate::SecretsAbsent.unless(
            first([FindingKind::Secret, FindingKind::InternalAddress]),
            "it holds no secret or internal address",
        ),
        Gate::ComponentsAllowed.unless(
            first([FindingKind::Component, FindingKind::Structure]),
            "every component is a stock one that pult runs",
        ),
    ]
}

fn card_fault(card: &Value, version: &str) -> Option<String> {
    const REQUIRED: [&str; 7] = [
        "name",
        "description",
        "capabilities",
        "defaultInputModes",
        "defaultOutputModes",
        "skills",
        "supportedInterfaces",
    ];
    match REQUIRED.iter().find(|&&field| card[field].is_null()) {
        Some(field) => Some(format!("the card lacks {field}")),
        None => (card["version"] != version).then(|| "the card is of another version".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::super::gates::Verdict;
    use super::*;

    fn failed(content: &str, digest_of: &str) -> Vec<Gate> {
        let observations = judge_source(Some(content.as_bytes()), &Source::digest(digest_of.as_bytes()));
        observations
            .into_iter()
            .filter(|seen| seen.verdict == Verdict::Failed)
            .map(|seen| seen.gate)
            .collect()
    }

    #[test]
    fn each_of_the_validators_gates_can_fail() {
        let good = pult_flow::EXAMPLE;
        let leaky =
            good.replacen("\"description\": \"", &format!("\"description\": \"cpk_{} ", "aB3".repeat(15)), 1);
        let foreign = good.replace("\"type\": \"ChatInput\"", "\"type\": \"PythonREPLComponent\"");
        assert_eq!(failed(good, good), []);
        assert_eq!(failed(&leaky, good), [Gate::SourceIntact]);
        assert_eq!(failed(&leaky, &leaky), [Gate::SecretsAbsent]);
        assert_eq!(failed(&foreign, &foreign), [Gate::ComponentsAllowed]);
    }

    #[test]
    fn a_card_must_be_whole() {
        assert_eq!(
            card_fault(&json!({"name": "a", "version": "1"}), "1").unwrap(),
            "the card lacks description"
        );
    }
}
