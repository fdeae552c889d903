//! `pult export`.

use std::collections::HashSet;

use anyhow::ensure;
use pult_api::automation::tree::RUN_LABEL;
use pult_api::kind::KindInfo;
use pult_api::resource::{DEFAULT_NAMESPACE, Page, Phase, Resource};
use pult_api::selector::{OWN_LABEL, SYSTEM_LABEL_PREFIX};
use pult_client::Link;
use serde_json::{Map, Value, json};

use super::kinds;
use super::session::Session;
use crate::ui::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// Such as tiers or models [default: all that documents can declare]
    #[arg(value_name = "COLLECTION")]
    collections: Vec<String>,
    /// Only resources with these labels
    #[arg(long, short, value_name = "KEY=VALUE")]
    labels: Vec<String>,
}

pub async fn run(session: &Session, args: Args) -> anyhow::Result<()> {
    let mut named = HashSet::new();
    for name in &args.collections {
        let kind = kinds::find(session, name).await?;
        ensure!(
            is_declarable(&kind),
            "no document of yours could make {} again; list them with `pult get {0} -o yaml`",
            kind.collection
        );
        named.insert(kind.collection);
    }
    let labels = Some(args.labels.join(",")).filter(|labels| !labels.is_empty());
    let is_whole = session.namespace.is_none() || !named.is_empty();

    let mut found = Vec::new();
    for (index, namespace) in namespaces(session).await?.iter().enumerate() {
        let within = |collection: &str| Link::to(collection).with("namespace", namespace.as_deref());
        let kinds: Page<KindInfo> = session.client.get(&within("kinds")).await?;
        for kind in kinds.items.iter().filter(|kind| is_declarable(kind)) {
            let is_due = kind.namespaced || is_whole && index == 0;
            if !is_due || !named.is_empty() && !named.contains(&kind.collection) {
                continue;
            }
            let link = if kind.namespaced { within(&kind.collection) } else { Link::to(&kind.collection) };
            let resources: Vec<Resource> = match (kind.singleton, &labels) {
                (false, _) => session.client.list(&link.with("labels", labels.as_deref())).await?,
                (true, None) => vec![session.client.get(&link).await?],
                (true, Some(_)) => Vec::new(),
            };
            found.extend(resources.into_iter().map(|resource| (kind.clone(), resource)));
        }
    }
    found.retain(|(_, resource)| !comes_by_itself(resource));
    let passing = drop_passing(&mut found);

    let documents: Vec<_> = found.iter().map(|(kind, resource)| document(kind, resource)).collect();
    match session.format {
        Some(Format::Json) => ui::print(Format::Json.render(&documents)?)?,
        _ => documents.iter().try_for_each(|document| ui::print(Format::Yaml.render_event(document)?))?,
    }
    if passing > 0 {
        ui::note(format!(
            "Left out {passing} that a run made, that have a TTL, or that failed or are being deleted."
        ));
    }
    let holds_secret =
        |it: &Resource| it.kind == "Secret" || it.fields.get("hasCredential") == Some(&json!(true));
    if found.iter().any(|(_, resource)| holds_secret(resource)) {
        ui::hint(
            "secrets are never read back; for another server, add `credentialFrom` to providers and `valueFrom` to secrets",
        );
    }
    Ok(())
}

/// Keys and tokens would come back with other secrets, jobs would run again, and an artifact's bytes are in no document.
fn is_declarable(kind: &KindInfo) -> bool {
    let can_be_made = if kind.singleton { kind.manageable } else { kind.creatable && kind.changeable };
    can_be_made && !kind.issues_secret && kind.collection != "artifacts"
}

/// All of them for an admin of the installation who names none. None is the token's own.
async fn namespaces(session: &Session) -> anyhow::Result<Vec<Option<String>>> {
    if session.namespace.is_some() || !kinds::find(session, "namespaces").await?.readable {
        return Ok(vec![session.namespace.clone()]);
    }
    let all = session.client.list::<Resource>(&Link::to("namespaces")).await?;
    Ok(all.into_iter().map(|namespace| Some(namespace.id)).collect())
}

/// An agent's document makes its owner's relationship.
fn comes_by_itself(resource: &Resource) -> bool {
    resource.labels.contains_key(OWN_LABEL)
        || resource.kind == "Relationship" && resource.fields.get("relation") == Some(&json!("owner"))
}

/// Takes out what is not meant to last, with its subtree, and counts it.
fn drop_passing(found: &mut Vec<(KindInfo, Resource)>) -> usize {
    let mut gone: Vec<(KindInfo, Resource)> = Vec::new();
    loop {
        let is_passing = |it: &Resource| {
            let parent_collection = it.parent.as_deref().and_then(|parent| parent.split('/').next());
            !matches!(it.phase, Phase::Creating | Phase::Ready)
                || it.delete_at.is_some()
                || it.labels.contains_key(RUN_LABEL)
                || matches!(parent_collection, Some("runs" | "stands"))
                || gone.iter().any(|(kind, parent)| is_child(it, &kind.collection, parent))
        };
        let next: Vec<_> = found.extract_if(.., |(_, resource)| is_passing(resource)).collect();
        if next.is_empty() {
            return gone.len();
        }
        gone.extend(next);
    }
}

fn is_child(child: &Resource, collection: &str, parent: &Resource) -> bool {
    let Some(named) = &child.parent else { return false };
    let (name, namespace) = named
        .split_once("?namespace=")
        .unwrap_or((named, child.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)));
    name.split_once('/') == Some((collection, parent.id.as_str()))
        && parent.namespace.as_deref().is_none_or(|own| own == namespace)
}

fn document(kind: &KindInfo, resource: &Resource) -> Map<String, Value> {
    let mut labels = resource.labels.clone();
    labels.retain(|name, _| !name.starts_with(SYSTEM_LABEL_PREFIX));
    let head = [
        ("kind", json!(resource.kind)),
        ("id", json!((!kind.singleton).then_some(&resource.id))),
        ("namespace", json!(resource.namespace)),
        ("labels", json!((!labels.is_empty()).then_some(labels))),
        ("parent", json!(resource.parent)),
    ];
    let spec = resource.fields.clone().into_iter().filter(|(name, _)| !kind.derived_fields.contains(name));
    let fields = head.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(spec);
    fields.filter(|(_, value)| !value.is_null()).collect()
}
