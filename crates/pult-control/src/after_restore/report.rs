//! The control plane's side of a replica's report.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::replica::SnapshotNumber;
use pult_api::restore::{
    BaselinePage, BaselineRequest, Lineage, MOST_IN_A_REPORT, Miss, Report, ReportState, Withdrawn,
};
use pult_api::snapshot::EntryId;
use pult_api::time::Time;
use pult_store::Reader;
use serde_json::json;

use super::{reception, withdraw};
use crate::auth::{Caller, Right};
use crate::error::{Error, Result};
use crate::http::{Endpoint, Request};
use crate::model::{Writer, fetch, untyped, view};
use crate::plane::Plane;
use crate::replicas::Replica;
use crate::usage::{budgets, fold};

const PAGE: usize = 2_000;
/// Each of a report's keys may have lost two thousand grants.
const REPORT_BYTES: usize = 16 << 20;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /replication/baseline", Right::Replicate, |request| {
            Box::pin(answer_baseline(request))
        })
        .for_replicas(),
        Endpoint::query("POST /replication/report", Right::Replicate, |request| {
            Box::pin(answer_report(request))
        })
        .limited_to(|_| REPORT_BYTES)
        .for_replicas(),
    ]
}

async fn answer_baseline(request: Request) -> Result<Response> {
    let call = request.replica_body()?;
    Ok(Json(baseline(&mut request.plane.store.read().await?, &call, PAGE).await?).into_response())
}

async fn answer_report(request: Request) -> Result<Response> {
    take_in(&request.plane, &request.caller, &request.replica_body()?).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// The present epoch, and the sequence at which the replica's history parted from it.
async fn fork(reader: &mut Reader, theirs: &Lineage) -> Result<SnapshotNumber> {
    let head = reader.snapshot_head().await?;
    let sequence = reader.restored().await?.and_then(|restored| reception::fork(&restored, head, theirs));
    sequence.map(|sequence| SnapshotNumber { sequence, ..head }).ok_or_else(|| {
        Error::conflict(
            "nothing_to_report",
            "this replica's snapshot is of no history that a restore has lost",
        )
    })
}

pub(super) async fn baseline(
    reader: &mut Reader,
    call: &BaselineRequest,
    limit: usize,
) -> Result<BaselinePage> {
    let fork = fork(reader, &call.lineage).await?;
    let after = call.cursor.filter(|&cursor| fork.includes(cursor)).map_or(0, |cursor| cursor.sequence);
    let (mut entries, sequence) = reader.snapshot_as_of(fork.sequence, after, limit).await?;
    entries.retain(|(id, _)| id.table.reaches(call.role) && Withdrawn::concerns(id.table));
    Ok(BaselinePage { entries, reached: SnapshotNumber { sequence, ..fork }, more: sequence < fork.sequence })
}

/// Any part of a report may come twice, and changes nothing the second time.
pub(super) async fn take_in(plane: &Arc<Plane>, caller: &Caller, report: &Report) -> Result<()> {
    if report.withdrawn.len().max(report.spent.len()) > MOST_IN_A_REPORT {
        return Err(Error::new(413, "too_large", format!("a report holds at most {MOST_IN_A_REPORT} items")));
    }
    let mut reader = plane.store.read().await?;
    let fork = fork(&mut reader, &report.lineage).await?;
    if fork.epoch != report.epoch {
        return Err(Error::conflict(
            "epoch_changed",
            "there has been another restore; report from the start",
        ));
    }
    let replica = fetch::<Replica>(&mut reader, &Replica::address(&report.recipient.replica_id())).await?;
    drop(reader);
    // The audit log names the replica, beside the token that it may share with others.
    let mut reporter = caller.clone();
    reporter.subject = format!("replica:{}", replica.spec.name);

    for (id, withdrawn) in report.withdrawn.iter().filter(|(id, _)| id.table.reaches(replica.spec.role)) {
        let mut writer = Writer::for_caller(plane, &reporter).await?;
        match withdraw::apply(&mut writer, fork.sequence, id, withdrawn).await {
            Ok(false) => {}
            Ok(true) => {
                let mut replica = fetch::<Replica>(&mut writer.tx, &replica.address).await?;
                replica.private.since_restore.withdrawals += 1;
                writer.tx.touch(&untyped::<Replica>(&replica)?).await?;
                writer.tx.commit().await?;
            }
            Err(error) if error.0.status >= 500 => return Err(error),
            // No later try would fare better, and the replica must not be held up for good.
            Err(error) => {
                drop(writer);
                note_miss(Writer::for_caller(plane, &reporter).await?, id, error.0.detail).await?;
            }
        }
    }
    if !report.spent.is_empty() {
        // The reported totals include what waits in the backup's inbox.
        fold(plane).await?;
        let mut tx = plane.store.write().await?;
        for total in &report.spent {
            budgets::raise(&mut tx, total).await?;
        }
        tx.commit().await?;
    }
    if report.is_last {
        let mut writer = Writer::for_caller(plane, &reporter).await?;
        let mut replica = fetch::<Replica>(&mut writer.tx, &replica.address).await?;
        let mut restored = writer.tx.restored().await?.unwrap_or_default();
        let (role, number) = (replica.spec.role, report.lineage.number);
        if !reception::is_covered(&restored, role, number) {
            restored.reported.retain(|&(reporter, earlier)| reporter != role || !number.includes(earlier));
            restored.reported.push((role, number));
            writer.tx.put_restored(&restored).await?;
        }
        let noted = &mut replica.private.since_restore;
        *noted = noted.within(fork.epoch);
        (noted.state, noted.reported) = (ReportState::Reported, Some(number));
        let details =
            json!({"replicaId": replica.address.id, "snapshot": number, "withdrawals": noted.withdrawals});
        writer.audit_event("restore.report", details).await?;
        writer.tx.touch(&untyped::<Replica>(&replica)?).await?;
        writer.tx.commit().await?;
    }
    Ok(())
}

async fn note_miss(mut writer: Writer, id: &EntryId, reason: String) -> Result<()> {
    let mut restored = writer.tx.restored().await?.unwrap_or_default();
    let sequence = writer.tx.last_change_of(id).await?.sequence;
    // Each replica that knew of it says so.
    restored.missed.retain(|(_, known, _)| known != id);
    tracing::error!("{} was withdrawn after the backup, and is back: {reason}", id.id);
    writer.audit_event("restore.miss", json!({"entry": id, "reason": reason})).await?;
    let resource = withdraw::record_of(&mut writer.tx, id).await?.map(|record| view::link(&record.address));
    let miss = Miss { resource_link: resource.unwrap_or_default(), reason, at: Time::now() };
    restored.missed.push((miss, id.clone(), sequence));
    writer.tx.put_restored(&restored).await?;
    Ok(writer.tx.commit().await?)
}
