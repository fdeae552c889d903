//! `PUT`: the fields that were sent take the place of the record's, through the ordinary write path.

use pult_api::resource::wire_name;
use pult_store::{Reader, Record};
use serde::Deserialize as _;
use serde_json::Value;

use super::entity::{Entity, resolve, runs_on_the_fleet};
use super::route::Target;
use super::{ModelApi, read};
use crate::audit::{self, Attempt};
use crate::auth::{Caller, Credential, Role};
use crate::error::{Error, Findings, Result};
use crate::fleet::machines::{self, Status};
use crate::model::document::Fields;
use crate::model::{Writer, commands, kind_of, view};
use crate::schedules::Schedule;

/// They say which record a document is of, so another's document is not taken by mistake.
const IDENTITY: [&str; 5] = ["guid", "id", "kind", "namespace", "name"];
/// Shown beside a machine's own fields.
const OF_A_MACHINE: [&str; 2] = ["status", "lockedBy"];

/// Nobody can sign in as it, and nothing is ever left to run in its name.
pub fn caller() -> Caller {
    Caller::new(Credential::Local, "service:model-api".into(), Role::Admin)
}

/// Audits a refusal as that of the management API's route for the same thing.
pub async fn refused(
    api: &ModelApi,
    (method, verb): (&str, &str),
    entity: Entity,
    record: &Record,
    error: Error,
) -> Error {
    if error.0.status < 500 {
        let (about, address) = (entity.about(), &record.address);
        let attempt = Attempt {
            caller: Some(caller()),
            method: method.into(),
            path: format!("/{}/{{id}}{verb}", about.collection),
            kind: Some(about),
            id: Some(address.id.clone()),
            namespace: about.is_namespaced().then(|| address.namespace.clone()),
            has_entered: true,
        };
        audit::refused(&api.plane, attempt, error.0.status, &error.0.code).await;
    }
    error
}

pub async fn put(api: &ModelApi, target: &Target<'_>, sent: Fields) -> Result<Value> {
    change(api, target, |_| Ok(sent)).await
}

pub async fn put_field(api: &ModelApi, target: &Target<'_>, name: &str, text: &str) -> Result<Value> {
    change(api, target, |record| {
        let value = match (&record.spec[name], text.to_ascii_lowercase().parse::<bool>()) {
            (Value::String(_), _) => text.into(),
            (_, Ok(flag)) => flag.into(),
            (Value::Bool(_), Err(_)) => return Err(Error::invalid(name, "expected one of True, False")),
            _ => text.parse().map_or_else(|_| text.into(), Value::Number),
        };
        Ok(Fields::from_iter([(name.into(), value)]))
    })
    .await
}

async fn change(
    api: &ModelApi,
    target: &Target<'_>,
    sent: impl FnOnce(&Record) -> Result<Fields>,
) -> Result<Value> {
    let mut writer = Writer::for_caller(&api.plane, &caller()).await?;
    let (entity, before) = (target.entity, resolve(&mut writer.tx, target).await?);
    let sent = sent(&before);
    let outcome = Box::pin(async {
        let mut writer = writer;
        store(&mut writer, entity, &before, sent?).await?;
        let after = writer.tx.get(&before.address).await?.ok_or_else(|| Error::not_found(&before.address))?;
        let document = read::show(&mut writer.tx, entity, &after).await?;
        writer.tx.commit().await?;
        Ok(document)
    });
    match outcome.await {
        Err(error) => Err(refused(api, ("PUT", ""), entity, &before, error).await),
        document => document,
    }
}

async fn store(writer: &mut Writer, entity: Entity, before: &Record, mut sent: Fields) -> Result<()> {
    // A document may come back as it was read, in its wrapper.
    if sent.len() == 1
        && let Some(Value::Object(inner)) = sent.get_mut(entity.name())
    {
        sent = std::mem::take(inner);
    }
    drop_read_only(entity, before, &mut sent)?;
    name_by_id(&mut writer.tx, entity, &mut sent).await?;
    let mut body = view::declared(before);
    sent.retain(|name, value| !is_known(before, name) || value != body.get(name).unwrap_or(&Value::Null));
    let is_schedule = entity == Entity::Schedule;
    if is_schedule && sent.is_empty() {
        // So that a script may enable every schedule, pult's own among them.
        return Ok(());
    }
    commands::guard_change(before)?;
    guard_reach(entity, before, &sent)?;
    body.extend(sent);
    commands::replace(writer, before, body).await?;
    if is_schedule {
        Schedule::keep_editor(&mut writer.tx, before).await?;
    }
    Ok(())
}

/// A misspelt name must be refused even where its value is null.
fn is_known(record: &Record, name: &str) -> bool {
    record.spec.get(name).is_some() || ["labels", "parent"].contains(&name)
}

/// What pult sets is passed over in a whole document, where it may be stale, and refused by itself.
fn drop_read_only(entity: Entity, before: &Record, sent: &mut Fields) -> Result<()> {
    let (mut findings, is_whole) = (Findings::default(), sent.contains_key("guid"));
    let shown = entity.document(before, &Default::default())?;
    for name in IDENTITY.into_iter().filter(|name| before.spec.get(name).is_none()) {
        if sent.shift_remove(name).is_some_and(|value| value != shown[name]) {
            findings.add(name, "cannot be changed; is this the document of another record?");
        }
    }
    let of_machine = OF_A_MACHINE.into_iter().filter(|_| entity == Entity::Machine);
    let set_by_pult = view::READ_ONLY.into_iter().chain(of_machine).map(String::from);
    for name in set_by_pult.chain(kind_of(&before.address)?.derived_fields()) {
        let Some(value) = sent.shift_remove(&name) else { continue };
        if name == "status" && Status::deserialize(&value).is_err() {
            use Status::*;
            let all =
                [Waiting, Installing, InstallFailed, NeedsUnmet, Ready, Offline].map(|it| wire_name(&it));
            findings.add(name, format!("is set by pult, to one of {}", all.join(", ")));
        } else if !is_whole && value != shown[&name] {
            findings.add(name, "is set by pult, and cannot be changed");
        }
    }
    if before.labels.is_empty() && sent.get("labels").and_then(Value::as_object).is_some_and(Fields::is_empty)
    {
        sent.shift_remove("labels");
    }
    findings.into_result()
}

/// Records name each other by id, and a client of this API may know only the guid.
async fn name_by_id(reader: &mut Reader, entity: Entity, sent: &mut Fields) -> Result<()> {
    for (field, collections) in entity.about().refers {
        if let Some(Value::String(name)) = sent.get_mut(*field)
            && let Some(record) = machines::by_guid(reader, name).await?
            && collections.contains(&record.address.collection.as_str())
        {
            *name = record.address.id;
        }
    }
    Ok(())
}

/// Refuses a change that would reach beyond the fleet: to a secret, or to the rights of a schedule's editor.
fn guard_reach(entity: Entity, before: &Record, changed: &Fields) -> Result<()> {
    let forbidden =
        |what: &str| Err(Error::forbidden(format!("{what} can be changed only through the management API")));
    if entity == Entity::Schedule && !runs_on_the_fleet(before)? {
        return forbidden("a schedule that starts neither a job nor a configure");
    }
    match entity {
        Entity::Schedule if changed.contains_key("action") => forbidden("a schedule's action"),
        Entity::Machine if changed.contains_key("ssh") => forbidden("a machine's ssh"),
        _ => Ok(()),
    }
}
