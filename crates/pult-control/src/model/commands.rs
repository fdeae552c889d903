//! Create, change and delete, for every kind. Each checks everything before it writes anything.

use pult_api::resource::{Labels, Phase};
use pult_api::secret::{random_id, random_secret};
use pult_api::selector::{self, ID_RULE, SYSTEM_LABEL_PREFIX};
use pult_store::{Address, Record};
use serde_json::Value;

use super::document::Fields;
use super::programs::{self, Change, Issue, Previous};
use super::{AnyKind, Creation, Started, Writer, admission, blank, kind_of, view, write_only};
use crate::auth::Caller;
use crate::automation::ownership;
pub use crate::automation::ownership::{delete, parse_parent};
use crate::error::{Error, Findings, Result};

const MAX_LABELS: usize = 64;

pub async fn create(
    writer: &mut Writer,
    caller: &Caller,
    kind: &dyn AnyKind,
    namespace: &str,
    mut body: Fields,
) -> Result<Started> {
    let about = kind.about();
    let mut findings = Findings::default();
    let id = match body.get("id") {
        None | Some(Value::Null) => random_id(about.noun),
        Some(id) => {
            findings.require(id.as_str().is_some_and(selector::is_id), "id", ID_RULE);
            id.as_str().unwrap_or_default().to_owned()
        }
    };
    body.shift_remove("id");
    let address = Address::new(about.collection, namespace, &id);
    take_envelope(kind, &address, &mut body, &mut findings);
    let labels = take_labels(&mut body, &Labels::new(), &mut findings);
    let sent = body.shift_remove("parent");
    let parent = ownership::take_parent(&mut writer.tx, caller, &address, sent, &mut findings).await?;
    let record = Record { labels, parent, ..blank(address, kind.read_spec(body, findings)?) };

    let mut findings = Findings::default();
    let mut record = kind.validate(kind.bound_by(record, caller)?, None, &mut findings)?;
    ownership::mark_as_made_by_run(&mut writer.tx, caller, &mut record).await?;
    kind.authorize(&record, caller)?;
    write_only::conceal(&writer.plane.vault, &mut record, &mut findings)?;
    kind.guard_change(&record)?;
    admission::admit(&mut writer.tx, &record, None, findings).await?;
    let Creation::WithSecret(prefix) = about.creation else {
        return start_creation(writer, &record).await;
    };
    // A secret that the creator brought needs no handing over, and so leaves nothing to undo.
    if about.write_only.is_some_and(|field| !record.private[field].is_null()) {
        return writer.create_ready(record).await;
    }
    let secret = random_secret(prefix);
    record = kind.accept_secret(record, &secret, &writer.plane.vault)?;
    let input = Issue::starting_now(&writer.plane);
    let started = writer.start("create", (None, &record), &programs::issue(), input, false).await?;
    Ok(Started { secret: Some(secret), ..started })
}

/// Stores a new record that has been admitted.
pub async fn start_creation(writer: &mut Writer, record: &Record) -> Result<Started> {
    let kind = kind_of(&record.address)?;
    if let Some(program) = kind.creation_program() {
        return writer.start("create", (None, record), &program, (), false).await;
    }
    if kind.about().converges {
        return start_converging(writer, "create", None, record).await;
    }
    if kind.facts(record)?.is_irrevocable {
        return writer.start("create", (None, record), &programs::withdraw(), (), true).await;
    }
    // Where no data plane has anything to confirm, there is nothing that could fail.
    if !kind.about().verified {
        let phase = if kind.about().observed { record.phase } else { Phase::Ready };
        let record = Record { phase, ..record.clone() };
        return writer.start("create", (None, &record), &programs::confirm_only(), (), false).await;
    }
    writer
        .start("create", (None, record), &programs::create(), Change { revision: record.revision }, false)
        .await
}

pub async fn patch(writer: &mut Writer, before: &Record, mut patch: Fields) -> Result<Started> {
    let kind = kind_of(&before.address)?;
    guard_change(before)?;
    let mut findings = Findings::default();
    take_envelope(kind, &before.address, &mut patch, &mut findings);
    // A merge drops nulls, and with them the chance to refuse a misspelt name.
    let cleared: Vec<_> =
        patch.iter().filter(|(_, value)| value.is_null()).map(|(name, _)| name.clone()).collect();
    let mut merged = Value::Object(view::declared(before));
    json_patch::merge(&mut merged, &Value::Object(patch));
    let mut body = if let Value::Object(fields) = merged { fields } else { Fields::new() };
    body.extend(cleared.into_iter().map(|name| (name, Value::Null)));
    let after = prepare(writer, before, body, findings).await?;
    start_change(writer, "update", before, after).await
}

pub async fn replace(writer: &mut Writer, before: &Record, body: Fields) -> Result<Started> {
    let after = prepare_replacement(writer, before, body).await?;
    start_change(writer, "update", before, after).await
}

/// The record that a whole document asks for. What the document may not change, it may leave out,
/// and so it may the labels.
pub async fn prepare_replacement(writer: &mut Writer, before: &Record, mut body: Fields) -> Result<Record> {
    let kind = kind_of(&before.address)?;
    let mut findings = Findings::default();
    take_envelope(kind, &before.address, &mut body, &mut findings);
    for (name, value) in view::declared(before) {
        if ["labels", "parent"].contains(&name.as_str()) || kind.about().immutable.contains(&name.as_str()) {
            body.entry(name).or_insert(value);
        }
    }
    prepare(writer, before, body, findings).await
}

async fn prepare(
    writer: &mut Writer,
    before: &Record,
    mut body: Fields,
    mut findings: Findings,
) -> Result<Record> {
    let kind = kind_of(&before.address)?;
    let labels = take_labels(&mut body, &before.labels, &mut findings);
    let parent = body.shift_remove("parent").unwrap_or_default();
    let is_same_parent = parent == serde_json::json!(ownership::parent_name(before));
    findings.require(is_same_parent, "parent", "is changed only by a transfer");
    let after = Record { labels, spec: kind.read_spec(body, findings)?, ..before.clone() };

    let mut findings = Findings::default();
    let mut after = kind.validate(after, Some(before), &mut findings)?;
    write_only::conceal(&writer.plane.vault, &mut after, &mut findings)?;
    for &name in kind.about().immutable {
        findings.require(after.spec[name] == before.spec[name], name, "cannot be changed");
    }
    admission::admit(&mut writer.tx, &after, Some(before), findings).await?;
    Ok(after)
}

pub fn guard_change(record: &Record) -> Result<()> {
    let address = &record.address;
    match record.phase {
        Phase::Creating | Phase::Ready => kind_of(address)?.guard_change(record),
        // What converges is still tried for, so a change can mend it.
        Phase::CreateFailed if kind_of(address)?.about().converges => kind_of(address)?.guard_change(record),
        Phase::CreateFailed => Err(Error::conflict(
            "create_failed",
            format!("the creation of {address} failed; delete it and create it again"),
        )),
        Phase::Deleting | Phase::Deleted | Phase::DeleteFailed => {
            Err(Error::conflict("deleting", format!("{address} is being deleted")))
        }
    }
}

/// Stores a change that has been admitted. One that changes nothing is still confirmed.
pub async fn start_change(
    writer: &mut Writer,
    verb: &str,
    before: &Record,
    mut after: Record,
) -> Result<Started> {
    if kind_of(&before.address)?.about().converges {
        after.revision += i64::from(after != *before);
        if after.phase == Phase::CreateFailed {
            after.phase = Phase::Creating;
        }
        return start_converging(writer, verb, Some(before), &after).await;
    }
    if after == *before {
        return writer.start(verb, (Some(before), &after), &programs::confirm_only(), (), false).await;
    }
    after.revision += 1;
    if kind_of(&before.address)?.is_withdrawal(before, &after)? {
        return writer.withdraw(verb, before, &after).await;
    }
    after.previous = Some(serde_json::to_value(Previous::of(before, &after))?);
    writer
        .start(verb, (Some(before), &after), &programs::update(), Change { revision: after.revision }, false)
        .await
}

/// Like a withdrawal, it does not queue and is never undone.
async fn start_converging(
    writer: &mut Writer,
    verb: &str,
    before: Option<&Record>,
    after: &Record,
) -> Result<Started> {
    writer
        .start(verb, (before, after), &programs::converge(), Change { revision: after.revision }, true)
        .await
}

/// Takes out the fields that only repeat where the resource is, and refuses those that are pult's.
pub fn take_envelope(kind: &dyn AnyKind, address: &Address, body: &mut Fields, findings: &mut Findings) {
    let namespace = kind.about().is_namespaced().then_some(("namespace", address.namespace.as_str()));
    for (name, own) in [("kind", kind.about().kind), ("id", &address.id)].into_iter().chain(namespace) {
        if body.shift_remove(name).is_some_and(|sent| sent != own) {
            findings.add(name, format!("must be {own} here, or be left out"));
        }
    }
    for name in view::READ_ONLY.map(String::from).into_iter().chain(kind.derived_fields()) {
        if body.shift_remove(&name).is_some() {
            findings.add(name, "is set by pult, and cannot be sent");
        }
    }
}

fn take_labels(body: &mut Fields, before: &Labels, findings: &mut Findings) -> Labels {
    let is_system = |name: &String| name.starts_with(SYSTEM_LABEL_PREFIX);
    let mut labels: Labels = before.clone().into_iter().filter(|(name, _)| is_system(name)).collect();
    match body.shift_remove("labels").unwrap_or_default() {
        Value::Null => {}
        Value::Object(sent) if sent.len() <= MAX_LABELS => {
            for (name, value) in sent {
                let field = format!("labels.{name:.100}");
                match value.as_str() {
                    _ if !selector::is_label_name(&name) => findings.add(field, selector::LABEL_NAME_RULE),
                    None => findings.add(field, "expected a string; put a number or a boolean in quotes"),
                    Some(text) if !selector::is_label_value(text) => {
                        findings.add(field, selector::LABEL_VALUE_RULE)
                    }
                    Some(text) if is_system(&name) && before.get(&name).is_none_or(|own| own != text) => {
                        findings.add(
                            field,
                            format!("labels under {SYSTEM_LABEL_PREFIX} are written by pult alone"),
                        );
                    }
                    Some(text) => drop(labels.insert(name, text.into())),
                }
            }
        }
        _ => findings.add("labels", format!("expected an object with at most {MAX_LABELS} labels")),
    }
    labels
}
