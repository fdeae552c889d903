//! `POST /plans`: runs the commands that a set of documents needs, and rolls them back.
//!
//! So a plan is checked by the very code that will apply it, references between documents included.

use std::collections::{HashMap, HashSet, VecDeque};

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::API_ROOT;
use pult_api::plan::{Plan, PlanItem, PlanRequest, PlannedCommand};
use pult_api::problem::FieldError;
use pult_api::resource::{Phase, etag};
use pult_api::selector::{ID_RULE, is_id};
use pult_store::{Address, Record};
use serde_json::Value;

use super::{Endpoint, Request};
use crate::auth::{Place, Right};
use crate::error::{Error, Result};
use crate::kinds;
use crate::model::document::Fields;
use crate::model::{AnyKind, Creation, SINGLETON_ID, Writer, admission, commands, view};

/// A plan holds the write transaction, which a revocation may be waiting for.
const MOST_DOCUMENTS: usize = 1_000;
const MOST_OF_A_PUBLISHER: usize = 100;

pub fn endpoint() -> Endpoint {
    Endpoint::query("POST /plans", Right::Publish, |request| Box::pin(plan(request)))
        .summary("Check documents together, and list the commands that would apply them")
        .takes::<PlanRequest>()
        .answers::<Plan>(200)
}

struct Document {
    position: usize,
    /// The kind's place in the order of dependencies.
    rank: usize,
    kind: &'static dyn AnyKind,
    address: Address,
    fields: Fields,
}

async fn plan(mut request: Request) -> Result<Response> {
    let (plan, _) = rehearse(&mut request).await?;
    Ok(Json(plan).into_response())
}

/// Also gives the transaction in which the documents are applied. It must be dropped, and soon.
pub async fn rehearse(request: &mut Request) -> Result<(Plan, Writer)> {
    let PlanRequest { documents } = request.body_as()?;
    let most =
        if request.caller.has(Right::Admin, Place::Anywhere) { MOST_DOCUMENTS } else { MOST_OF_A_PUBLISHER };
    if documents.len() > most {
        return Err(Error::new(
            413,
            "too_large",
            format!("a plan takes at most {most} documents; apply them in parts"),
        ));
    }
    let (mut pending, mut refusals, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for (position, fields) in documents.into_iter().enumerate() {
        match identify(request, position, fields) {
            Ok(document) if !seen.insert(document.address.clone()) => {
                refusals.push((
                    position,
                    Error::invalid("id", format!("{} is declared twice", document.address)),
                ));
            }
            Ok(document) => pending.push(document),
            Err(error) => refusals.push((position, error)),
        }
    }
    pending.sort_by_key(|document| document.rank);

    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    request.caller = request.caller.as_of(&mut writer.tx).await?;
    let mut items = Vec::new();
    // A parent may be of any kind and anywhere, so a document that misses another waits for it.
    let mut missing: HashSet<_> = seen.into_iter().map(|address| admission::absence(&address)).collect();
    let (mut queue, mut waiting) = (VecDeque::from(pending), HashMap::<_, Vec<_>>::new());
    while let Some(document) = queue.pop_front() {
        match plan_one(request, &mut writer, &document).await {
            Ok(item) => {
                items.push(item);
                let arrival = admission::absence(&document.address);
                queue.extend(waiting.remove(&arrival).into_iter().flatten().map(|(waiter, _)| waiter));
                missing.remove(&arrival);
            }
            Err(error) if error.0.status >= 500 => return Err(error),
            Err(error) => match error.0.errors.iter().rfind(|field| missing.contains(&field.message)) {
                Some(field) => waiting.entry(field.message.clone()).or_default().push((document, error)),
                None => refusals.push((document.position, error)),
            },
        }
    }
    // With nothing else refused, what still waits can only be waiting for itself.
    let is_cycle = refusals.is_empty();
    for (document, mut error) in waiting.into_values().flatten() {
        for field in error.0.errors.iter_mut().filter(|field| is_cycle && missing.contains(&field.message)) {
            field.message += ", and cannot be made first: the documents' references make a cycle";
        }
        refusals.push((document.position, error));
    }
    if refusals.is_empty() { Ok((Plan { items }, writer)) } else { Err(refusal(refusals, &missing)) }
}

fn identify(request: &Request, position: usize, mut fields: Fields) -> Result<Document> {
    if fields.contains_key("apiVersion") && fields.contains_key("metadata") {
        return Err(Error::invalid("metadata", "makes this a Kubernetes object; apply it with kubectl"));
    }
    let name = fields.get("kind").and_then(Value::as_str).unwrap_or_default();
    let Some((rank, &kind)) = kinds::ALL.iter().enumerate().find(|(_, kind)| kind.about().kind == name)
    else {
        let names =
            kinds::ALL.iter().map(|kind| kind.about()).filter(|about| about.creation != Creation::Special);
        return Err(Error::invalid(
            "kind",
            format!("must be one of {}", names.map(|about| about.kind).collect::<Vec<_>>().join(", ")),
        ));
    };
    let about = kind.about();
    let name_in = |field: &str| match fields.get(field) {
        None | Some(Value::Null) => Ok(None),
        Some(name) => {
            name.as_str().filter(|name| is_id(name)).map(Some).ok_or_else(|| Error::invalid(field, ID_RULE))
        }
    };
    let id = if about.is_singleton() { Some(SINGLETON_ID) } else { name_in("id")? };
    let id = id.ok_or_else(|| {
        Error::invalid("id", "is required, so that applying the document again finds the same resource")
    })?;
    let namespace = match about.is_namespaced() {
        true => request.caller.enter(name_in("namespace")?.or(request.parameter("namespace")))?,
        false => String::new(),
    };
    let address = Address::new(about.collection, &namespace, id);
    // What `get` prints can be applied again.
    let derived = kind.derived_fields();
    fields.retain(|name, _| !view::READ_ONLY.contains(&name.as_str()) && !derived.contains(name));
    Ok(Document { position, rank, kind, address, fields })
}

async fn plan_one(request: &Request, writer: &mut Writer, document: &Document) -> Result<PlanItem> {
    let Document { address, kind, fields, .. } = document;
    let before = writer.tx.get(address).await?;
    // What the caller may not see, they are trying to create.
    let before = match before {
        Some(before) if request.caller.sees(&before)? => {
            request.caller.authorize_change(&before).map(|()| Some(before))?
        }
        _ => request.caller.authorize(kind.about().rights.create, &address.namespace).map(|()| None)?,
    };
    let mut command = match &before {
        Some(before) => plan_change(writer, before, fields.clone()).await?,
        None if kind.about().creation == Creation::Special => {
            return Err(Error::invalid(
                "kind",
                format!("{} cannot be created from a document", address.collection),
            ));
        }
        None => {
            commands::create(writer, &request.caller, *kind, &address.namespace, fields.clone()).await?;
            let path =
                format!("{API_ROOT}/{}{}", address.collection, view::namespace_query(&address.namespace));
            Some(PlannedCommand {
                method: "POST".into(),
                path,
                if_match: None,
                body: Value::Object(fields.clone()),
            })
        }
    };
    let mut after = writer.tx.get(address).await?.as_ref().map(view::declared).unwrap_or_default();
    // The client has the value, and puts it back in. No answer holds it.
    if let Some((field, command)) = kind.about().write_only.zip(command.as_mut())
        && command.body.as_object_mut().and_then(|body| body.shift_remove(field)).is_some()
    {
        after.insert(field.into(), "(hidden)".into());
    }
    Ok(PlanItem {
        document: document.position,
        collection: address.collection.clone(),
        id: address.id.clone(),
        before: before.as_ref().map(view::declared),
        after,
        command,
    })
}

async fn plan_change(writer: &mut Writer, before: &Record, fields: Fields) -> Result<Option<PlannedCommand>> {
    let after = commands::prepare_replacement(writer, before, fields.clone()).await?;
    let mut body = merge_patch(&view::declared(before), &view::declared(&after));
    let write_only = crate::model::kind_of(&before.address)?.about().write_only;
    if let Some(field) = write_only.filter(|_| after.private != before.private) {
        body.extend(fields.get(field).map(|value| (field.to_owned(), value.clone())));
    }
    // No command makes an observed kind ready.
    let is_observed = crate::model::kind_of(&before.address)?.about().observed;
    if body.is_empty() && (before.phase == Phase::Ready || is_observed && before.phase == Phase::Creating) {
        return Ok(None);
    }
    if !crate::model::kind_of(&before.address)?.about().changeable {
        return Err(Error::conflict("immutable", format!("{} cannot be changed", before.address)));
    }
    let (path, if_match) = (view::link(&before.address), Some(etag(before.revision)));
    if needs_replacement(before, &after, &body) {
        commands::replace(writer, before, fields.clone()).await?;
        return Ok(Some(PlannedCommand {
            method: "PUT".into(),
            path,
            if_match,
            body: Value::Object(fields),
        }));
    }
    commands::patch(writer, before, body.clone()).await?;
    Ok(Some(PlannedCommand { method: "PATCH".into(), path, if_match, body: Value::Object(body) }))
}

/// Whether the patch would lose a null that the spec is to hold, and the kind has a route that keeps it.
fn needs_replacement(before: &Record, after: &Record, patch: &Fields) -> bool {
    let path = format!("/{}/{{id}}", before.address.collection);
    let mut patched = Value::Object(view::declared(before));
    json_patch::merge(&mut patched, &Value::Object(patch.clone()));
    patched != Value::Object(view::declared(after))
        && super::ENDPOINTS.iter().any(|endpoint| endpoint.method == "PUT" && endpoint.path == path)
}

/// The JSON Merge Patch that turns one object into the other.
fn merge_patch(from: &Fields, to: &Fields) -> Fields {
    let removed = from.keys().filter(|name| !to.contains_key(*name)).map(|name| (name.clone(), Value::Null));
    let changed = to.iter().filter(|&(name, new)| from.get(name) != Some(new)).map(|(name, new)| {
        match (from.get(name), new) {
            (Some(Value::Object(old)), Value::Object(new)) => {
                (name.clone(), Value::Object(merge_patch(old, new)))
            }
            _ => (name.clone(), new.clone()),
        }
    });
    removed.chain(changed).collect()
}

fn refusal(mut refusals: Vec<(usize, Error)>, echoes: &HashSet<String>) -> Error {
    refusals.sort_by_key(|(position, _)| *position);
    let mut errors = Vec::new();
    for (position, Error(problem)) in refusals {
        if problem.errors.is_empty() {
            errors.push(FieldError { field: format!("documents[{position}]"), message: problem.detail });
        }
        errors.extend(
            problem
                .errors
                .into_iter()
                .map(|error| FieldError { field: format!("documents[{position}].{}", error.field), ..error }),
        );
    }
    // A reference to a document that was itself refused is no second mistake.
    if errors.iter().any(|error| !echoes.contains(&error.message)) {
        errors.retain(|error| !echoes.contains(&error.message));
    }
    Error::with_fields("invalid_request", errors)
}
