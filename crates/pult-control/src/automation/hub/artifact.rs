//! An artifact: one version of a name, which holds a blob.

use axum::http::{HeaderValue, header};
use axum::response::Response;
use futures_util::future::BoxFuture;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use pult_api::automation::artifact::{
    ArtifactSpec, ArtifactState, ArtifactType, Digest, NAME_LABEL, VERSION_RULE, is_file_name, is_version,
    next_version,
};
use pult_api::resource::DEFAULT_NAMESPACE;
use pult_api::selector::{ID_RULE, is_id};
use pult_store::{Address, Filter};
use serde::{Deserialize, Serialize};

use super::uses;
use crate::auth::{Audience, Caller, Place, Right};
use crate::blobs;
use crate::error::{Error, Findings, Result};
use crate::http::{Endpoint, Request};
use crate::model::{About, Claim, Kind, Nothing, Rights, Scope, Typed, Writer, fetch, save, typed};

/// helm unpacks no larger one.
const MOST_CHART_BYTES: u64 = 100 << 20;

pub struct Artifact;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Origin {
    is_from_run: bool,
}

impl Artifact {
    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }
}

impl Kind for Artifact {
    const ABOUT: About = About {
        rights: Rights { see: Right::Publish, create: Right::Publish, change: Right::Publish },
        immutable: &["digest", "name", "version", "type"],
        names: &["/name", "/fileName"],
        columns: &[("NAME", "/name"), ("VERSION", "/version"), ("TYPE", "/type"), ("BYTES", "/state/size")],
        ..About::new("Artifact", "artifacts", "artifact", Scope::Namespace)
    };

    type Spec = ArtifactSpec;
    type State = ArtifactState;
    type Private = Origin;
    type Derived = Nothing;

    fn validate(artifact: &mut Typed<Self>, _: Option<&Typed<Self>>, findings: &mut Findings) {
        let spec = &mut artifact.spec;
        match spec.digest.parse::<Digest>() {
            Ok(digest) => spec.digest = digest.to_string(),
            Err(_) => findings.add("digest", "must be sha256: and 64 hex digits, as POST /blobs answers"),
        }
        if spec.name.is_empty() {
            spec.name.clone_from(&artifact.address.id);
        }
        findings.require(is_id(&spec.name), "name", ID_RULE);
        findings.require(spec.version.is_empty() || is_version(&spec.version), "version", VERSION_RULE);
        let rule = "must be at most 255 bytes, without slashes, control characters or a dot at its start";
        findings.require(spec.file_name.is_empty() || is_file_name(&spec.file_name), "fileName", rule);
        if spec.file_name.is_empty() {
            spec.file_name = spec.name.trim_start_matches('.').into();
        }
        findings.require(spec.description.len() <= 4096, "description", "must be at most 4 KiB");
        artifact.labels.insert(NAME_LABEL.into(), spec.name.clone());
    }

    fn bound_by(artifact: &mut Typed<Self>, creator: &Caller) -> Result<()> {
        artifact.state.pushed_by.clone_from(&creator.subject);
        artifact.private.is_from_run = creator.run().is_some();
        Ok(())
    }

    /// Whoever pushes code decides what runs, with the rights of the one who then takes the latest version.
    fn authorize(artifact: &Typed<Self>, caller: &Caller) -> Result<()> {
        let (content, namespace) = (artifact.spec.content, artifact.address.namespace.as_str());
        let (may, who) = match content {
            ArtifactType::File | ArtifactType::Report | ArtifactType::Flow => return Ok(()),
            // Jobs and services belong to the installation, and take their content from this namespace.
            ArtifactType::Chart | ArtifactType::Playbook | ArtifactType::Collection
                if namespace == DEFAULT_NAMESPACE =>
            {
                (is_admin(caller, ""), "an admin who is bound to no namespace")
            }
            _ => (is_admin(caller, namespace), "an admin"),
        };
        let detail = format!("a {content} is code, which only {who} may push, change or delete here");
        if may { Ok(()) } else { Err(Error::forbidden(detail)) }
    }

    fn audience(artifact: &Typed<Self>) -> Vec<Audience> {
        vec![Audience::Of(artifact.state.pushed_by.clone())]
    }

    fn claims(artifact: &Typed<Self>) -> Vec<Claim> {
        let (namespace, ArtifactSpec { name, version, .. }) = (&artifact.address.namespace, &artifact.spec);
        let claim = Claim::new("version", "artifact", format!("{namespace}/{name}@{version}"));
        Vec::from_iter((!version.is_empty()).then_some(claim))
    }

    fn accompany<'a>(
        writer: &'a mut Writer,
        artifact: &'a Typed<Self>,
        is_new: bool,
    ) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { if is_new { add_version(writer, &artifact.address).await } else { Ok(()) } })
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::query("GET /artifacts/{id}/content", Right::Publish, |request| {
                Box::pin(download(request))
            })
            .summary("Download an artifact's bytes")
            .answers_bytes(),
        ]
    }
}

fn is_admin(caller: &Caller, namespace: &str) -> bool {
    caller.run().is_none() && caller.has(Right::Admin, Place::of(namespace))
}

/// Holds the new artifact's blob, and gives it its place among the versions of its name.
async fn add_version(writer: &mut Writer, address: &Address) -> Result<()> {
    let mut artifact = fetch::<Artifact>(&mut writer.tx, address).await?;
    let (spec, state) = (&mut artifact.spec, &mut artifact.state);
    let sizes = uses::hold(&mut writer.tx, address, &address.namespace, &[("digest", &spec.digest)]).await?;
    state.size = sizes.iter().sum();
    let most_bytes = match spec.content {
        ArtifactType::Flow => writer.plane.settings.limits.flow_bytes as u64,
        ArtifactType::Chart => MOST_CHART_BYTES,
        _ => u64::MAX,
    };
    if state.size > most_bytes {
        return Err(Error::invalid("digest", format!("a {} has at most {most_bytes} bytes", spec.content)));
    }
    let filter = Filter {
        namespace: Some(address.namespace.clone()),
        labels: format!("{NAME_LABEL}={}", spec.name).parse().map_err(Error::internal)?,
        ..Filter::collection(Artifact::ABOUT.collection)
    };
    let others = writer.tx.list(&filter, None, usize::MAX).await?;
    let others = others.iter().filter(|other| other.address != *address).map(typed::<Artifact>);
    let others = others.collect::<Result<Vec<_>>>()?;
    if let Some(oldest) = others.iter().min_by_key(|other| other.state.sequence) {
        guard_name(oldest, spec, writer.caller.as_ref())?;
    }
    state.sequence = others.iter().map(|other| other.state.sequence).max().unwrap_or(0) + 1;
    if spec.version.is_empty() {
        spec.version = next_version(others.iter().map(|other| other.spec.version.as_str()));
    }
    save::<Artifact>(&mut writer.tx, &artifact).await
}

/// A name keeps its type, and belongs to whoever pushed its oldest version. Runs share the names of their reports and files.
fn guard_name(oldest: &Typed<Artifact>, new: &ArtifactSpec, caller: Option<&Caller>) -> Result<()> {
    let (name, content) = (&new.name, oldest.spec.content);
    let is_shared =
        oldest.private.is_from_run && matches!(content, ArtifactType::File | ArtifactType::Report);
    let may_add = |caller: &Caller| {
        caller.subject == oldest.state.pushed_by
            || is_admin(caller, &oldest.address.namespace)
            || (is_shared && caller.run().is_some())
    };
    if !caller.is_none_or(may_add) {
        return Err(Error::conflict(
            "name_taken",
            format!("the name {name} is somebody else's; choose another"),
        ));
    }
    if content != new.content {
        return Err(Error::invalid("type", format!("must be {content}, as in the other versions of {name}")));
    }
    Ok(())
}

async fn download(request: Request) -> Result<Response> {
    let address = request.address()?;
    let found = request.plane.store.read().await?.get(&address).await?;
    let Typed::<Artifact> { spec, state, .. } = typed::<Artifact>(&request.caller.reveal(&address, found)?)?;
    let digest = spec.digest.parse().map_err(Error::internal)?;
    let mut response = blobs::respond(&request.plane.settings.blobs.storage, digest, state.size).await?;
    let name = utf8_percent_encode(&spec.file_name, NON_ALPHANUMERIC);
    let disposition = HeaderValue::try_from(format!("attachment; filename*=UTF-8''{name}"));
    response.headers_mut().insert(header::CONTENT_DISPOSITION, disposition.map_err(Error::internal)?);
    Ok(response)
}
