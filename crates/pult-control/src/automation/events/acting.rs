//! Running the commands of firings, and noting how their operations end.

use std::collections::HashSet;
use std::sync::Arc;

use pult_api::audit::AuditEntry;
use pult_api::automation::event::FiringOutcome;
use pult_api::operation::OperationState;
use pult_api::time::Time;
use pult_store::events::{Numbered, Stage};
use serde_json::json;

use super::Rule;
use super::evaluation::Work;
use super::firing::StoredFiring;
use crate::auth::{Author, Caller, Right};
use crate::error::{Error, Result};
use crate::model::Writer;
use crate::plane::Plane;

const PAGE: usize = 128;
pub const SWITCHED_OFF: &str = "the rule was switched off or deleted first";

/// One at a time, in the order of their events. One that must wait holds up the later ones of its namespace.
pub async fn run_commands(plane: &Arc<Plane>) -> Result<()> {
    let (mut after, mut held) = (0, HashSet::new());
    loop {
        let rows = plane.store.read().await?.firings_at(Stage::CommandWaits, after, PAGE).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = last.0;
        for row in rows {
            let Ok(firing) = StoredFiring::read(&row) else { continue };
            let (plane, namespace) = (Arc::clone(plane), firing.rule.namespace.clone());
            if held.contains(&namespace) {
                continue;
            }
            // A task of its own gives a handler the whole stack, as a request does.
            let running = tokio::spawn(async move { Box::pin(run_or_refuse(&plane, &row, firing)).await });
            if matches!(running.await, Ok(Err(_))) {
                held.insert(namespace);
            }
        }
    }
}

/// It fails, and the firing goes on waiting, while the store or the authorizer is away.
async fn run_or_refuse(plane: &Arc<Plane>, row: &Numbered, mut firing: StoredFiring) -> Result<()> {
    let error = match run(plane, row, firing.clone()).await {
        Err(error) if error.0.status != 503 => error,
        other => return other,
    };
    firing.set_outcome(FiringOutcome::Refused, Some(error.into_problem().detail));
    let mut tx = plane.store.write().await?;
    firing.replace(&mut tx, row, Time::default()).await?;
    Ok(tx.commit().await?)
}

/// The editor with their current rights. It fails if they could no longer make a rule here.
pub async fn runner(plane: &Plane, editor: Option<&Author>, namespace: &str) -> Result<Caller> {
    let editor = editor.ok_or_else(|| Error::new(401, "unauthenticated", "the rule has no editor"))?;
    let caller = editor.as_caller(plane).await;
    match caller.and_then(|caller| caller.authorize(Right::Admin, namespace).map(|()| caller)) {
        Err(error) if error.0.status < 500 => {
            let detail = format!(
                "the rule's last editor, {}, may no longer run it ({}); change it to run it with your own rights",
                editor.subject, error.0.detail
            );
            Err(Error::forbidden(detail))
        }
        caller => caller,
    }
}

async fn run(plane: &Arc<Plane>, row: &Numbered, mut firing: StoredFiring) -> Result<()> {
    let Some(Work::Command(action)) = firing.work.clone() else {
        return Err(Error::internal("a firing has no command"));
    };
    let caller = runner(plane, firing.editor.as_ref(), &firing.rule.namespace).await?;
    let call = action.call_by(plane, &caller, &firing.rule.namespace)?.prepared().await?;

    let mut writer = Writer::for_caller(plane, &caller).await?;
    if !firing.find_rule(&mut writer.tx).await?.is_some_and(|rule| Rule::is_on(&rule)) {
        firing.set_outcome(FiringOutcome::Cancelled, Some(SWITCHED_OFF.into()));
        firing.replace(&mut writer.tx, row, Time::default()).await?;
        return Ok(writer.tx.commit().await?);
    }
    let (caller, began) = (caller.as_of(&mut writer.tx).await?, Time::now());
    let (mut writer, started) = call.run(writer, caller).await?;
    firing.set_outcome(FiringOutcome::Running, None);
    firing.shown.operation_id = Some(started.operation_id.clone());
    firing.made_at = writer.tx.get(&started.address).await?.map(|it| it.created_at).filter(|&at| at >= began);
    // Had another process run it, this rolls the command back.
    if firing.replace(&mut writer.tx, row, Time::default()).await?.is_none() {
        return Ok(());
    }
    writer.tx.note_fired_on(row.0, &started.address).await?;
    let input = json!({"eventId": firing.shown.event_id, "action": firing.shown.action});
    let entry = AuditEntry { operation_id: started.operation_id, input, ..AuditEntry::default() };
    writer.audit_on("rule.fire", &firing.rule, entry).await?;
    Ok(writer.tx.commit().await?)
}

/// False if no operation was running.
pub async fn settle(plane: &Plane) -> Result<bool> {
    let mut after = 0;
    loop {
        let mut reader = plane.store.read().await?;
        let rows = reader.firings_at(Stage::OperationRuns, after, PAGE).await?;
        let Some(last) = rows.last() else { return Ok(after > 0) };
        after = last.0;
        let mut ended = Vec::new();
        for row in rows {
            let mut firing = StoredFiring::read(&row)?;
            let id = firing.shown.operation_id.as_deref().unwrap_or_default();
            let journal = pult_engine::load(&mut reader, id).await?;
            let outcome = match journal.as_ref().map(|journal| journal.state) {
                None => FiringOutcome::Unknown,
                Some(OperationState::Succeeded) => FiringOutcome::Succeeded,
                Some(OperationState::Failed) => FiringOutcome::Failed,
                Some(OperationState::Cancelled) => FiringOutcome::Cancelled,
                Some(_) => continue,
            };
            firing.set_outcome(outcome, journal.and_then(|journal| journal.error).map(|error| error.message));
            ended.push((row, firing));
        }
        drop(reader);
        if !ended.is_empty() {
            let mut tx = plane.store.write().await?;
            for (row, firing) in &ended {
                firing.replace(&mut tx, row, Time::default()).await?;
            }
            tx.commit().await?;
        }
    }
}
