//! Importing providers, models, routes and tiers.

use std::collections::{HashMap, HashSet};

use pult_api::resource::Resource;
use pult_client::{Command, Link};
use secrecy::ExposeSecret as _;
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::{Tally, by_id, is_imported};
use crate::commands::apply;
use crate::commands::session::Session;
use crate::failure::Failure;
use crate::litellm::{Conversion, Draft, Limits, Notes};
use crate::manifest::{Document, Manifest};

/// What the server had before the import.
pub struct Existing {
    /// By kind, the collection and what is in it.
    resources: HashMap<&'static str, (&'static str, HashMap<String, Resource>)>,
    /// The models and routes that this import speaks for. It has no say on any other.
    pub ours: HashSet<String>,
    /// Those of earlier imports that this one lacks, maybe only for want of a variable.
    pub in_doubt: HashSet<String>,
}

impl Existing {
    pub async fn read(session: &Session, conversion: &Conversion) -> anyhow::Result<Self> {
        let mut resources = HashMap::new();
        for (kind, collection) in
            [("Provider", "providers"), ("Model", "models"), ("Route", "routes"), ("Tier", "tiers")]
        {
            resources.insert(kind, (collection, by_id(session, &Link::to(collection)).await?));
        }
        let mut ours: HashSet<String> =
            conversion.catalog.iter().map(|draft| draft.text("id").into()).collect();
        let offers = ["Model", "Route"].iter().flat_map(|kind| resources[kind].1.values());
        let gone = offers.filter(|it| is_imported(it) && !ours.contains(&it.id));
        let mut in_doubt: HashSet<_> = gone.map(|it| it.id.clone()).collect();
        if !conversion.is_partial {
            ours.extend(in_doubt.drain());
        }
        Ok(Self { resources, ours, in_doubt })
    }

    pub fn tier(&self, id: &str) -> Option<Limits> {
        Limits::deserialize(&self.resources["Tier"].1.get(id)?.fields).ok()
    }
}

pub async fn import(
    session: &Session,
    existing: &Existing,
    drafts: Vec<Draft>,
    tally: &mut Tally,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let (mut documents, mut credentials, mut mends, mut taken) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for mut draft in drafts {
        draft.fields.shift_remove("credentialFrom");
        let (collection, resources) = &existing.resources[draft.text("kind")];
        let Some(resource) = resources.get(draft.text("id")) else {
            credentials.push(draft.secret);
            documents.push(Document::made_from(draft.place, draft.fields));
            continue;
        };
        let name = format!("{collection}/{}", resource.id);
        let differences = differences(&draft, resource);
        if !differences.is_empty() && !is_imported(resource) {
            taken.push(format!("{}: {name}", draft.place));
        }
        match mend(&draft, resource, Link::to(collection).join(&resource.id), &existing.ours) {
            Some((command, what)) => mends.push((command, name, what)),
            None if differences.is_empty() => tally.unchanged += 1,
            None => {
                tally.unchanged += 1;
                let advice = "to replace it, apply its document from --dry-run";
                notes.add(
                    &draft.place,
                    format!("{name} has another {} in pult, and is kept; {advice}", differences.join(", ")),
                );
            }
        }
    }
    if !taken.is_empty() {
        let failure =
            Failure::new("keys would be granted something else than in LiteLLM: these ids are in use");
        return Err(failure
            .details(taken)
            .hint("delete them in pult, or take them out of the config")
            .into());
    }
    if !documents.is_empty() {
        let manifest = Manifest { documents };
        let plan = apply::plan(session, &manifest).await?;
        apply::carry_out_all(session, &manifest, &plan, &credentials, |_, _| {
            tally.created += 1;
            Ok(())
        })
        .await?;
    }
    for (command, name, what) in mends {
        session.prepare(&command).await?;
        notes.add(&name, what);
        tally.changed += 1;
    }
    Ok(())
}

/// The only changes to what exists: a credential that was missing, and a fallback that must go.
fn mend(
    draft: &Draft,
    resource: &Resource,
    link: Link,
    ours: &HashSet<String>,
) -> Option<(Command, &'static str)> {
    if let Some(secret) = &draft.secret {
        let is_bare = resource.fields.get("hasCredential") == Some(&Value::Bool(false));
        let is_same_address = !differences(draft, resource).contains(&"endpoint");
        let command = Command::put(link.join("credential"), &json!({"secret": secret.expose_secret()}));
        return (is_bare && is_same_address)
            .then_some((command, "it had no credential, and now has the config's"));
    }
    let (wanted, targets) =
        (draft.fields.get("targets")?.as_array()?, resource.fields.get("targets")?.as_array()?);
    let may_stay = |target: &&Value| {
        let id = &target["modelId"];
        wanted.iter().any(|it| it["modelId"] == *id) || !ours.contains(id.as_str().unwrap_or_default())
    };
    let kept: Vec<_> = targets.iter().filter(may_stay).collect();
    let command = Command::patch(link, resource.revision, &json!({"targets": kept}));
    // A route that now stands for another model is listed, and not left with only fallbacks or nothing.
    let is_first = |id: &Value| wanted.iter().any(|it| it["modelId"] == *id && it["priority"] == 0);
    (kept.len() < targets.len() && kept.iter().any(|target| is_first(&target["modelId"])))
        .then_some((command, "it lost the targets that LiteLLM no longer has, or denies to some of its keys"))
}

fn differences<'a>(draft: &'a Draft, resource: &Resource) -> Vec<&'a str> {
    let spec = draft.fields.iter().filter(|(name, _)| !["kind", "id", "labels"].contains(&name.as_str()));
    let differing =
        spec.filter(|(name, value)| !resource.fields.get(*name).is_some_and(|it| holds(it, value)));
    differing.map(|(name, _)| name.as_str()).collect()
}

/// The server adds defaults, and writes numbers in its own way.
fn holds(stored: &Value, sent: &Value) -> bool {
    match (stored, sent) {
        (Value::Object(_), Value::Object(sent)) => sent.iter().all(|(name, it)| holds(&stored[name], it)),
        (Value::Number(stored), Value::Number(sent)) => stored.as_f64() == sent.as_f64(),
        _ => stored == sent,
    }
}
