//! Giving a resource, with its subtree, to another parent.

use std::time::Duration;

use pult_api::automation::tree::Transfer;
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_engine::{Program, Step};
use pult_store::{Deletion, Reader, Record};
use serde_json::Value;

use super::cascade::subtree;
use super::parents::{Side, ancestors, side_of, take_parent};
use crate::auth::Caller;
use crate::automation::runs::{Run, Stand};
use crate::error::{Error, Findings, Result};
use crate::http::{Command, Endpoint};
use crate::model::{About, Kind as _, Started, Writer, kind_of, programs, put};
use crate::plane::Plane;

const LONGEST_TTL_SECONDS: u64 = 10 * 365 * 24 * 3600;

pub fn endpoint(About { collection, noun, rights, .. }: &About) -> Endpoint {
    let route = format!("POST /{collection}/{{id}}:transfer");
    Endpoint::command(&route, rights.change, |command| Box::pin(handle(command)))
        .summary(format!("Give one {noun}, with what it owns, to another parent"))
        .takes::<Transfer>()
}

/// Only the store enforces who owns what, so the command's commit is all the confirmation there is.
pub fn program() -> Program<Plane> {
    Program {
        name: "transfer",
        version: 1,
        steps: vec![Step::new("recording", |_| std::future::ready(Ok(())))],
    }
}

async fn handle(command: &mut Command) -> Result<Started> {
    let record = command.target().await?;
    let Command { request, writer } = command;
    let asked = request.body_as()?;
    if !request.body.contains_key("parent") {
        return Err(Error::invalid("parent", "is required; null gives it none"));
    }
    transfer(writer, &request.caller, record, asked).await
}

/// For a record that the caller may change.
pub async fn transfer(
    writer: &mut Writer,
    caller: &Caller,
    before: Record,
    asked: Transfer,
) -> Result<Started> {
    guard(&before)?;
    let (reader, mut findings) = (&mut writer.tx, Findings::default());
    // Its steps and its undo rest on the revision that it made.
    if before.previous.is_some() && !reader.open_operations(&before.address).await?.is_empty() {
        let detail = format!("a change of {} is not yet confirmed; transfer it after that", before.address);
        return Err(Error::conflict("change_in_progress", detail));
    }
    let is_ttl = |seconds| (1..=LONGEST_TTL_SECONDS).contains(&seconds);
    findings.require(asked.ttl_seconds.is_none_or(is_ttl), "ttlSeconds", "must be from 1 second to 10 years");
    let sent = asked.parent.clone().map(Value::from);
    let parent = take_parent(reader, caller, &before.address, sent, &mut findings).await?;
    findings.into_result()?;

    let at = asked.ttl_seconds.map(|seconds| Time::now() + Duration::from_secs(seconds));
    let deletion = Deletion { at, ..Deletion::default() };
    let after = Record { parent, deletion, revision: before.revision + 1, previous: None, ..before.clone() };
    let owners = ancestors(reader, &after).await?;
    if let Some(end) = owners.iter().position(|owner| owner.address == before.address) {
        let chain = [&before].into_iter().chain(&owners[..=end]).map(|record| record.address.to_string());
        return Err(Error::invalid(
            "parent",
            format!("makes a cycle: {}", Vec::from_iter(chain).join(" -> ")),
        ));
    }
    authorize(reader, caller, &before, &owners).await?;
    if before.deletion.error.is_some() {
        call_off_refused_deletions(writer, &before).await?;
    }

    // An open creation speaks only for its own revision, so this one must see the resource confirmed.
    let about = kind_of(&before.address)?.about();
    if about.verified && !about.converges && before.phase == Phase::Creating {
        return writer
            .start_alone("transfer", (Some(&before), &after), &programs::confirm_only(), asked)
            .await;
    }
    let started = writer.start_alone("transfer", (Some(&before), &after), &program(), asked).await?;
    // It has nothing to do with the operations before it, such as a job that runs for hours.
    writer.tx.hurry_operation(&started.operation_id).await?;
    Ok(started)
}

fn guard(record: &Record) -> Result<()> {
    let (kind, address) = (kind_of(&record.address)?, &record.address);
    if !kind.about().takes_parent || !kind.about().deletable {
        return Err(Error::invalid("parent", format!("{} cannot be transferred", address.collection)));
    }
    if record.phase.is_leaving() {
        return Err(Error::conflict("deleting", format!("{address} is being deleted")));
    }
    // Its new parent could delete it.
    kind.guard_deletion(record)?;
    kind.fixed_parent(record)?.map_or(Ok(()), |reason| Err(Error::invalid("parent", reason)))
}

/// Ownership is given, never taken. `owners` are the new ones, the parent first.
async fn authorize(reader: &mut Reader, caller: &Caller, record: &Record, owners: &[Record]) -> Result<()> {
    let forbidden = |detail: String| Err(Error::forbidden(detail));
    if let Some(run) = caller.run() {
        let Some(parent) = owners.first().filter(|_| record.address != run.address) else {
            return forbidden(
                "a run gives what it owns to its stand, or to something that either owns".into(),
            );
        };
        let sides = (side_of(reader, run, record).await?, side_of(reader, run, parent).await?);
        if sides == (Side::Stand, Side::Run) {
            return forbidden(format!("{} belongs to the stand, and a run cannot take it", record.address));
        }
        return Ok(());
    }
    if let Some(giver) = &record.parent
        && let Some(giver) = reader.get(giver).await?
        && caller.authorize_change(&giver).is_err()
    {
        return forbidden(format!("only those who may change {} can give away what it owns", giver.address));
    }
    // A run may change all that it or its stand owns, so nobody hands it more than they may change.
    let acting = [Run::ABOUT.collection, Stand::ABOUT.collection];
    if owners.iter().any(|owner| acting.contains(&owner.address.collection.as_str())) {
        let members = subtree(reader, vec![record.clone()]).await?;
        if members.iter().any(|member| caller.authorize_change(member).is_err()) {
            return forbidden(format!("{} owns something that you may not change", record.address));
        }
    }
    Ok(())
}

/// The deletion that they stood in the way of is no longer wanted.
async fn call_off_refused_deletions(writer: &mut Writer, root: &Record) -> Result<()> {
    for mut member in subtree(&mut writer.tx, vec![root.clone()]).await?.into_iter().skip(1) {
        if !member.phase.is_leaving()
            && member.deletion.retry_at.is_none()
            && member.deletion.error.take().is_some()
        {
            put(&mut writer.tx, member).await?;
        }
    }
    Ok(())
}
