//! Doing what a preview says, through the commands for one resource and in one transaction.

use pult_api::bulk::BulkAction;
use pult_api::problem::FieldError;
use pult_api::time::Time;
use pult_store::{Address, Reader, Record};
use serde_json::json;

use super::confirm::{self, Parts};
use super::order::Order;
use super::{LIFETIME, Preview};
use crate::access::key_commands::start_revocation;
use crate::error::{Error, Result};
use crate::http::Command;
use crate::model::document::Fields;
use crate::model::{Nothing, Started, Typed, Writer, commands, typed, untyped};

const STALE: &str = "preview_stale";

pub async fn run(command: &mut Command) -> Result<Started> {
    let before = command.target().await?;
    let Command { request, writer } = command;
    let mut preview = typed::<Preview>(&before)?;
    preview.spec.authorize(&request.caller, &request.namespace)?;
    let Nothing {} = request.body_as()?;
    commands::guard_change(&before)?;
    if let Some(time) = preview.state.executed_at {
        return Err(Error::conflict(STALE, format!("this preview was executed at {time}; make a new one")));
    }
    if Time::now().since(preview.created_at) > LIFETIME {
        return Err(Error::conflict(STALE, "this preview is over an hour old; make a new one"));
    }
    let moved = moved(&mut writer.tx, &preview).await?;
    if !moved.is_empty() {
        return Err(stale(moved));
    }

    let mut operations = Vec::new();
    for item in preview.state.items.iter().filter(|item| item.skipped.is_none()) {
        let address = preview.spec.address(&request.namespace, &item.id);
        let record = writer.tx.get(&address).await?.ok_or_else(|| Error::not_found(&address))?;
        match apply(writer, &preview.spec, &record).await {
            Ok(started) => operations.push(started.operation_id),
            // As when a key has expired since, or its namespace may no longer grant the tier.
            Err(Error(problem)) if matches!(problem.status, 400 | 409) => {
                return Err(stale(vec![about(&address, &problem.detail)]));
            }
            Err(error) => return Err(error),
        }
    }
    preview.state.executed_at = Some(Time::now());
    let after = untyped::<Preview>(&preview)?;
    // Irrevocable, since its parts end one by one, and one that has ended cannot be undone.
    writer.start("execute", (Some(&before), &after), &confirm::program(), Parts { operations }, true).await
}

async fn apply(writer: &mut Writer, order: &Order, record: &Record) -> Result<Started> {
    let (field, value) = match order.action {
        BulkAction::RevokeKeys => return start_revocation(writer, record).await,
        BulkAction::SetKeyTier => ("tierId", json!(order.tier_id)),
        BulkAction::SetModelState => ("desiredState", json!(order.desired_state)),
    };
    commands::patch(writer, record, Fields::from_iter([(field.to_owned(), value)])).await
}

/// Everything that is no longer as the preview saw it.
async fn moved(reader: &mut Reader, preview: &Typed<Preview>) -> Result<Vec<FieldError>> {
    let (stamps, mut moved) = (&preview.private.stamps, Vec::new());
    for seen in stamps {
        let what = match reader.get(&seen.address).await? {
            None => "was deleted",
            Some(now) if now.created_at != seen.created_at => "was deleted and made again",
            Some(now) if now.revision != seen.revision => "was changed",
            Some(_) => continue,
        };
        moved.push(about(&seen.address, what));
    }
    // Whatever has lost a label has a new revision, so only newcomers are left to find.
    let matches = preview.spec.matches(reader, &preview.address.namespace).await?.unwrap_or_default();
    let newcomers = matches.iter().filter(|now| stamps.iter().all(|seen| seen.address != now.address));
    moved.extend(newcomers.map(|record| about(&record.address, "now matches the labels too")));
    Ok(moved)
}

fn about(address: &Address, message: &str) -> FieldError {
    FieldError { field: address.to_string(), message: message.into() }
}

fn stale(moved: Vec<FieldError>) -> Error {
    let Error(listed) = Error::with_fields(STALE, moved);
    let mut error =
        Error::conflict(STALE, format!("nothing was done; make a new preview: {}", listed.detail));
    error.0.errors = listed.errors;
    error
}
