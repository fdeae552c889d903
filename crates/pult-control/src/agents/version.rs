use axum::response::Response;
use pult_api::secret::Sha256;
use pult_flow::Engine;
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::source::{SourceSpec, Variable};
use super::{Agent, Policy, Secret, Source};
use crate::access::offer::{self, gateway_names};
use crate::access::{DesiredState, Tier};
use crate::auth::{Audience, Place, Right};
use crate::error::{Error, Findings, Result};
use crate::http::{self, Command, Endpoint, Request};
use crate::model::{
    About, Creation, Kind, Nothing, Reference, Rights, Scope, Started, Typed, admission, blank, commands,
    document, erase, fetch, find, untyped,
};

const AGENT_LABEL: &str = "pult.dev/agent";

pub struct Version;

/// A flow, with what the publication policy gave it. It never changes.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionSpec {
    pub agent_id: String,
    pub version: String,
    pub source_id: String,
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Frozen {
    pub llm_required: bool,
    /// The policy's models that the flow uses. The version's key grants these and no others.
    pub model_ids: Vec<String>,
    pub default_model_id: Option<String>,
    pub tier_id: Option<String>,
    #[serde(default)]
    pub engine: Engine,
    /// The secrets that the flow's variables name.
    #[serde(default)]
    pub secret_ids: Vec<String>,
    #[serde(default)]
    pub allowed_hosts: Vec<String>,
    pub search_url: Option<String>,
    pub policy_revision: i64,
    pub source_digest: String,
    /// Of everything else in the version.
    pub digest: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct VersionRequest {
    /// A semantic version, such as `1.0.0`.
    version: String,
    source_id: String,
}

impl Version {
    /// A semantic version may be long and hold characters that no id has, so it goes in as a hash.
    pub fn address(agent: &Address, version: &str) -> Address {
        let id = format!("{:.40}-{:.16}", agent.id, Sha256::of(format!("{}@{version}", agent.id)));
        Address::new(Self::ABOUT.collection, &agent.namespace, &id)
    }

    /// Outside a pod, lfx runs as the server's user, with all of Langflow's libraries.
    pub fn guard_engine(frozen: &Frozen, request: &Request) -> Result<()> {
        if frozen.engine == Engine::Native {
            return Ok(());
        }
        let runtime = &request.plane.runtime;
        let is_in_pod = runtime.processes().is_none();
        if !is_in_pod && !request.caller.has(Right::ChangeInstallation, Place::Installation) {
            let detail = "this flow runs on lfx, which only an admin who is bound to no namespace may start";
            return Err(Error::forbidden(detail));
        }
        if runtime.lfx_python().is_none() {
            let flag = if is_in_pod { "--agent-lfx-image" } else { "--lfx" };
            let detail = format!("this flow runs on lfx, and the server was started without {flag}");
            return Err(Error::conflict("lfx_unavailable", detail));
        }
        Ok(())
    }

    /// Stored digests were made this way, so the parts and their order are fixed.
    pub fn digest(version: &Typed<Self>) -> String {
        let (spec, frozen) = (&version.spec, &version.private);
        let parts = serde_json::json!([
            spec.agent_id,
            spec.version,
            spec.source_id,
            frozen.source_digest,
            frozen.model_ids,
            frozen.default_model_id,
            frozen.tier_id,
            frozen.policy_revision,
            frozen.engine,
            frozen.secret_ids,
            frozen.allowed_hosts,
            frozen.search_url
        ]);
        Source::digest(parts.to_string().as_bytes())
    }
}

impl Kind for Version {
    const ABOUT: About = About {
        rights: Rights::of(Scope::Namespace).seen_by(Right::SignedIn),
        creation: Creation::Special,
        changeable: false,
        deletable: false,
        names: &["/agentId", "/version"],
        refers: &[
            ("agentId", &["agents"]),
            ("sourceId", &["sources"]),
            ("tierId", &["tiers"]),
            ("modelIds", &["models", "routes"]),
        ],
        columns: &[
            ("AGENT", "/agentId"),
            ("VERSION", "/version"),
            ("ENGINE", "/engine"),
            ("MODELS", "/modelIds"),
            ("TIER", "/tierId"),
        ],
        ..About::new("AgentVersion", "agent-versions", "agent-version", Scope::Namespace)
    };

    type Spec = VersionSpec;
    type State = Nothing;
    type Private = Frozen;
    type Derived = Frozen;

    fn audience(version: &Typed<Self>) -> Vec<Audience> {
        vec![Audience::OwnerOf(version.spec.agent_id.clone())]
    }

    fn derived(version: &Typed<Self>) -> Frozen {
        version.private.clone()
    }

    fn references(version: &Typed<Self>) -> Vec<Reference> {
        let mut references = vec![Reference::to::<Source>("sourceId", &version.spec.source_id)];
        references.extend(version.private.tier_id.iter().map(|id| Reference::to::<Tier>("tierId", id)));
        references.extend(offer::references(&version.private.model_ids));
        references.extend(Reference::to_each::<Secret>("secretIds", &version.private.secret_ids));
        references
    }

    /// While a version is deployed, its agent and its key hold what it needs.
    fn is_user(_: &Typed<Self>) -> bool {
        false
    }
}

/// They stand under their agent's path.
pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::command("POST /agents/{id}/versions", Right::PublishAgent, |command| {
            Box::pin(create(command))
        })
        .summary("Make a version of an agent from a source")
        .takes::<VersionRequest>(),
        Endpoint::query("GET /agents/{id}/versions", Right::OwnAgent, |request| Box::pin(list(request)))
            .summary("List an agent's versions")
            .lists(erase::<Version>()),
        Endpoint::query("GET /agents/{id}/versions/{version}", Right::OwnAgent, |request| {
            Box::pin(get(request))
        })
        .summary("Read one version of an agent")
        .shows(erase::<Version>()),
        Endpoint::query("GET /agents/{id}/versions/{version}/content", Right::OwnAgent, |request| {
            Box::pin(content(request))
        })
        .summary("Download a version's flow, whoever uploaded it")
        .answers::<serde_json::Value>(200),
    ]
}

async fn content(request: Request) -> Result<Response> {
    let (mut reader, agent) = (request.plane.store.read().await?, request.address()?);
    let version = find::<Version>(&mut reader, &Version::address(&agent, &request.path[1])).await?;
    let version =
        version.ok_or_else(|| Error::new(404, "not_found", format!("{agent} has no such version")))?;
    Source::download(&mut reader, &Source::address(&agent.namespace, &version.spec.source_id)).await
}

async fn list(request: Request) -> Result<Response> {
    let agent = fetch::<Agent>(&mut request.plane.store.read().await?, &request.address()?).await?;
    http::list_matching(request, erase::<Version>(), Some(Audience::OwnerOf(agent.address.id))).await
}

async fn get(request: Request) -> Result<Response> {
    let agent = request.address()?;
    http::show(&request, &Version::address(&agent, &request.path[1])).await.map_err(|error| {
        match error.0.status {
            404 => Error::new(404, "not_found", format!("{agent} has no such version")),
            _ => error,
        }
    })
}

async fn create(command: &mut Command) -> Result<Started> {
    let agent = command.target().await?.address;
    let (mut body, mut findings) = (command.request.body.clone(), Findings::default());
    for name in erase::<Version>().derived_fields().into_iter().filter(|name| body.remove(name).is_some()) {
        findings.add(name, "is derived from the flow and the publication policy, and cannot be sent");
    }
    let VersionRequest { version, source_id } = document::parse(body, findings)?;
    if version.len() > 128 || semver::Version::parse(&version).is_err() {
        return Err(Error::invalid("version", "must be a semantic version, such as 1.0.0"));
    }
    let tx = &mut command.writer.tx;
    let address = Version::address(&agent, &version);
    if tx.get(&address).await?.is_some() {
        return Err(Error::conflict(
            "already_exists",
            format!("{agent} already has version {version}, and versions never change"),
        ));
    }
    let source = Source::address(&agent.namespace, &source_id);
    if let Some(reason) = admission::unavailability(tx, &source).await? {
        return Err(Error::invalid("sourceId", reason));
    }
    // Knowing a source's id is not having its flow. An owner has those of the agent's versions.
    let (caller, versions) =
        (&command.request.caller, Audience::OwnerOf(agent.id.clone()).filter(Version::ABOUT.collection));
    if !tx.get(&source).await?.map_or(Ok(false), |source| caller.sees(&source))?
        && !tx
            .list(&versions, None, usize::MAX)
            .await?
            .iter()
            .any(|known| known.spec["sourceId"] == *source_id)
    {
        return Err(Error::invalid("sourceId", admission::absence(&source)));
    }
    let mut record: Typed<Version> =
        blank(address, VersionSpec { agent_id: agent.id.clone(), version, source_id });
    record.labels.insert(AGENT_LABEL.into(), agent.id);
    let spec = fetch::<Source>(tx, &source).await?.spec;
    record.private = freeze(tx, &source.namespace, &spec).await?;
    Version::guard_engine(&record.private, &command.request)?;
    record.private.digest = Version::digest(&record);
    let record = untyped::<Version>(&record)?;
    admission::admit(tx, &record, None, Findings::default()).await?;
    commands::start_creation(&mut command.writer, &record).await
}

pub async fn freeze(reader: &mut Reader, namespace: &str, source: &SourceSpec) -> Result<Frozen> {
    let policy = fetch::<Policy>(reader, &Policy::address()).await?;
    if source.engine == Engine::Lfx && policy.spec.lfx == DesiredState::Disabled {
        let detail = "this flow has components that only lfx runs (`pult agent check` names them); \
                      that takes `lfx: enabled` in the agent publication policy";
        return Err(Error::conflict("lfx_disabled", detail));
    }
    let mut frozen = Frozen {
        engine: source.engine,
        secret_ids: secrets_named(reader, namespace, &source.variables).await?,
        allowed_hosts: policy.spec.allowed_hosts.clone(),
        search_url: policy.spec.search_url.clone(),
        policy_revision: policy.revision,
        source_digest: source.digest.clone(),
        ..Frozen::default()
    };
    if source.model_nodes.is_empty() {
        return Ok(frozen);
    }
    let policy = policy.spec;
    if policy.desired_state == DesiredState::Disabled {
        let detail = "this flow needs a model, and the agent publication policy is disabled; enable it with a tier and models";
        return Err(Error::conflict("publication_policy_disabled", detail));
    }
    let mut findings = Findings::default();
    for node in &source.model_nodes {
        let id = match &node.model {
            Some(name) => offer::id_of_name(reader, name).await?,
            None => {
                frozen.default_model_id =
                    policy.default_model_id.clone().or(policy.model_ids.first().cloned());
                frozen.default_model_id.clone()
            }
        };
        match id.filter(|id| policy.model_ids.contains(id)) {
            Some(id) if frozen.model_ids.contains(&id) => {}
            Some(id) => frozen.model_ids.push(id),
            None => {
                let (name, allowed) = (
                    node.model.as_deref().unwrap_or_default(),
                    gateway_names(reader, &policy.model_ids).await?.join(", "),
                );
                let advice = format!("leave it empty for the default model, or use one of {allowed:.400}");
                findings.add("sourceId", format!("node {} uses the model {name}, which the publication policy does not offer; {advice}", node.node));
            }
        }
    }
    findings.into_result()?;
    Ok(Frozen { llm_required: true, tier_id: policy.tier_id, ..frozen })
}

async fn secrets_named(reader: &mut Reader, namespace: &str, variables: &[Variable]) -> Result<Vec<String>> {
    let (mut ids, mut findings) = (Vec::new(), Findings::default());
    for Variable { node, field, name } in variables {
        let id = name.to_lowercase();
        if let Some(reason) = admission::unavailability(reader, &Secret::address(namespace, &id)).await? {
            findings.add(
                "sourceId",
                format!("node {node}, field {field}, names a variable that needs a secret: {reason}"),
            );
        } else if !ids.contains(&id) {
            ids.push(id);
        }
    }
    findings.into_result().map(|()| ids)
}
