//! `pult export`.

mod needs;

use std::collections::HashSet;

use anyhow::ensure;
use pult_api::automation::tree::RUN_LABEL;
use pult_api::kind::KindInfo;
use pult_api::resource::{Page, Phase, Resource};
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

    let (mut found, mut undeclarable) = (Vec::new(), HashSet::new());
    for (index, namespace) in namespaces(session).await?.iter().enumerate() {
        let within = |collection: &str| Link::to(collection).with("namespace", namespace.as_deref());
        let kinds: Page<KindInfo> = session.client.get(&within("kinds")).await?;
        undeclarable
            .extend(kinds.items.iter().filter(|it| !has_documents(it)).map(|it| it.collection.clone()));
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
    let gone = drop_passing(&mut found);
    let passing = gone.len();
    let dependents = drop_dependents(&mut found, gone);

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
    dependents.iter().for_each(|why| ui::warn(why));
    for (kind, resource) in &found {
        for need in needs::all(kind, resource).iter().filter(|need| undeclarable.contains(need.collection)) {
            let name = name(kind, resource);
            ui::warn(&format!(
                "{name} needs {need}, which no document holds; on another server, make that first"
            ));
        }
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
fn has_documents(kind: &KindInfo) -> bool {
    (kind.singleton || kind.changeable) && !kind.issues_secret && kind.collection != "artifacts"
}

fn is_declarable(kind: &KindInfo) -> bool {
    has_documents(kind) && if kind.singleton { kind.manageable } else { kind.creatable }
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

/// Takes out what is not meant to last, with its subtree.
fn drop_passing(found: &mut Vec<(KindInfo, Resource)>) -> Vec<(KindInfo, Resource)> {
    let mut gone: Vec<(KindInfo, Resource)> = Vec::new();
    loop {
        let is_passing = |it: &Resource| {
            // Its node goes on trying to start it.
            let is_retried = it.kind == "Process" && it.phase == Phase::CreateFailed;
            !(matches!(it.phase, Phase::Creating | Phase::Ready) || is_retried)
                || it.delete_at.is_some()
                || it.labels.contains_key(RUN_LABEL)
                || needs::parent(it).is_some_and(|parent| {
                    matches!(parent.collection, "runs" | "stands")
                        || gone.iter().any(|(kind, other)| parent.is(kind, other))
                })
        };
        let next: Vec<_> = found.extract_if(.., |(_, resource)| is_passing(resource)).collect();
        if next.is_empty() {
            return gone;
        }
        gone.extend(next);
    }
}

/// Takes out what could not be applied without those that are `gone`, and says why of each.
fn drop_dependents(
    found: &mut Vec<(KindInfo, Resource)>,
    mut gone: Vec<(KindInfo, Resource)>,
) -> Vec<String> {
    let mut reasons = Vec::new();
    while !gone.is_empty() {
        let is_dependent = |(kind, resource): &mut (KindInfo, Resource)| {
            let needs = needs::all(kind, resource);
            let missing = needs.iter().find(|need| gone.iter().any(|(kind, other)| need.is(kind, other)));
            let Some(need) = missing else { return false };
            // All that lies in it would go too, for one item of a list.
            let (stays, name) = (resource.kind == "Namespace", name(kind, resource));
            reasons.push(match stays {
                true => format!(
                    "{name} names {need}, which is left out; on another server, remove that name first"
                ),
                false => format!("left out {name}, which needs {need}"),
            });
            !stays
        };
        gone = found.extract_if(.., is_dependent).collect();
    }
    reasons
}

fn name(kind: &KindInfo, resource: &Resource) -> String {
    let place = resource.namespace.as_ref().map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("{}/{}{place}", kind.collection, resource.id)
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
