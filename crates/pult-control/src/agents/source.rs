use std::collections::BTreeSet;

use axum::http::header;
use axum::response::{IntoResponse as _, Response};
use pult_api::problem::FieldError;
use pult_api::secret::Sha256;
use pult_flow::{Engine, Finding, Flow, VariableUse};
use pult_store::{Address, Reader};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::auth::{Audience, Place, Right};
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint, Request};
use crate::model::{
    About, Creation, Kind, Nothing, Rights, Scope, Started, Typed, admission, blank, commands, typed, untyped,
};

pub struct Source;

/// A flow that the validator has accepted. Its id comes from its content.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceSpec {
    pub name: String,
    /// Of the flow as canonical JSON: `sha256:…`.
    pub digest: String,
    pub size: usize,
    pub model_nodes: Vec<ModelNode>,
    #[serde(default)]
    pub engine: Engine,
    #[serde(default)]
    pub variables: Vec<Variable>,
}

/// A field that takes its value from the secret of this name.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    pub node: String,
    pub field: String,
    pub name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ModelNode {
    pub node: String,
    /// Null where the node takes the default model.
    pub model: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Uploads {
    /// Those who sent it and are no admins.
    #[serde(default)]
    publishers: BTreeSet<String>,
}

impl SourceSpec {
    /// `content` is the document as canonical JSON.
    pub fn of(flow: &Flow, document: &Value, content: &[u8]) -> Self {
        Self {
            name: document["name"]
                .as_str()
                .unwrap_or_default()
                .chars()
                .filter(|c| !c.is_control())
                .take(256)
                .collect(),
            digest: Source::digest(content),
            size: content.len(),
            model_nodes: flow
                .model_uses()
                .into_iter()
                .map(|used| ModelNode { node: used.node, model: used.name })
                .collect(),
            engine: flow.engine(),
            variables: (flow.variables().iter().cloned())
                .map(|VariableUse { node, field, name }| Variable { node, field, name })
                .collect(),
        }
    }
}

impl Source {
    pub fn address(namespace: &str, id: &str) -> Address {
        Address::new(Self::ABOUT.collection, namespace, id)
    }

    pub fn digest(content: &[u8]) -> String {
        format!("sha256:{}", Sha256::of(content))
    }

    /// For a caller who is known to have the right.
    pub async fn download(reader: &mut Reader, address: &Address) -> Result<Response> {
        let content = reader.content(address).await?.ok_or_else(|| Error::not_found(address))?;
        Ok(([(header::CONTENT_TYPE, "application/json")], content).into_response())
    }
}

impl Kind for Source {
    const ABOUT: About = About {
        rights: Rights::of(Scope::Namespace).seen_by(Right::Publish),
        creation: Creation::Special,
        changeable: false,
        names: &["/name"],
        columns: &[("NAME", "/name"), ("ENGINE", "/engine"), ("BYTES", "/size")],
        ..About::new("Source", "sources", "source", Scope::Namespace)
    };

    type Spec = SourceSpec;
    type State = Nothing;
    type Private = Uploads;
    type Derived = Nothing;

    fn audience(source: &Typed<Self>) -> Vec<Audience> {
        source.private.publishers.iter().cloned().map(Audience::Of).collect()
    }

    fn endpoints() -> Vec<Endpoint> {
        vec![
            Endpoint::command("POST /sources", Right::Publish, |command| Box::pin(upload(command)))
                .summary("Upload a flow, as Langflow exports it")
                .takes_shape(Box::new(|_| json!({"type": "object"})))
                .limited_to(|limits| limits.flow_bytes)
                .prepared_by(validate),
            super::check::endpoint(),
            Endpoint::query("GET /sources/{id}/content", Right::Publish, |request| {
                Box::pin(content(request))
            })
            .summary("Download a source's flow")
            .answers::<Value>(200),
        ]
    }
}

async fn content(request: Request) -> Result<Response> {
    let (mut reader, address) = (request.plane.store.read().await?, request.address()?);
    request.caller.reveal(&address, reader.get(&address).await?)?;
    Source::download(&mut reader, &address).await
}

/// Leaves the source's spec as the request's body.
fn validate(request: &mut Request) -> Result<()> {
    let document = Value::Object(std::mem::take(&mut request.body));
    let flow = Flow::from_json(&document).map_err(rejection)?;
    let spec = SourceSpec::of(&flow, &document, &request.content);
    request.body = serde_json::from_value(serde_json::to_value(spec)?)?;
    Ok(())
}

fn rejection(findings: Vec<Finding>) -> Error {
    let messages: Vec<_> = findings.iter().map(ToString::to_string).collect();
    let mut error =
        Error::new(400, "source_rejected", format!("the flow is refused: {}", messages.join("; ")));
    let place = |Finding { node, field, message, .. }| {
        let path: Vec<String> = node.into_iter().chain(field).collect();
        FieldError { field: if path.is_empty() { "flow".into() } else { path.join(".") }, message }
    };
    error.0.errors = findings.into_iter().map(place).collect();
    error
}

async fn upload(Command { request, writer }: &mut Command) -> Result<Started> {
    let spec: SourceSpec = request.body_as()?;
    let address = Source::address(
        &request.namespace,
        &format!("src-{:.32}", spec.digest.trim_start_matches("sha256:")),
    );
    let known = writer.tx.get(&address).await?;
    if let Some(known) = &known {
        commands::guard_change(known)?;
    }
    // Uploading it again also mends a stored copy that has been damaged.
    writer.tx.put_content(&address, &request.content).await?;
    let publisher = Some(request.caller.subject.clone())
        .filter(|_| !request.caller.has(Right::Admin, Place::of(&request.namespace)));
    if let Some(known) = known {
        // A later release may run natively what needed lfx before.
        let mut again = Typed::<Source> { spec, ..typed::<Source>(&known)? };
        again.private.publishers.extend(publisher);
        return commands::start_change(writer, "create", &known, untyped::<Source>(&again)?).await;
    }
    let private = Uploads { publishers: publisher.into_iter().collect() };
    let record = untyped::<Source>(&Typed::<Source> { private, ..blank::<_, _, Uploads>(address, spec) })?;
    admission::admit(&mut writer.tx, &record, None, Findings::default()).await?;
    commands::start_creation(writer, &record).await
}
