//! The control plane's side of `pult_api::replica`.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use pult_api::replica::{EntryChange, LeaveRequest, SnapshotNumber, SyncRequest, SyncResponse};
use pult_api::resource::Phase;
use pult_api::time::Time;
use pult_store::{SnapshotRow, Wake};
use tokio::time::{Instant, timeout_at};

use super::Replica;
use super::replica::ReplicaSpec;
use crate::after_restore;
use crate::auth::Right;
use crate::error::{Error, Findings, Result};
use crate::http::{Endpoint, Request};
use crate::model::{Typed, blank, find, save, untyped};
use crate::plane::Plane;
use crate::vault::Vault;

/// One server writes when a lease ends, and another reads it. Their clocks may differ by this much.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(1);
const PAGE: usize = 2_000;
/// Well under the silence after which grants stop waiting for a replica.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("POST /replication/sync", Right::Replicate, |request| Box::pin(sync(request)))
            .for_replicas(),
        Endpoint::query("POST /replication/leave", Right::Replicate, |request| Box::pin(leave(request)))
            .for_replicas(),
    ]
}

async fn sync(request: Request) -> Result<Response> {
    let (plane, call) = (&request.plane, request.replica_body::<SyncRequest>()?);
    let mut findings = Findings::default();
    findings.require_line(&call.name, "name");
    findings.require_line(&call.version, "version");
    findings.into_result()?;

    let mut wakes = plane.store.subscribe();
    let leased = check_in(plane, &call).await?;
    let deadline = Instant::now() + Duration::from_millis(call.wait_ms).min(LONGEST_WAIT);
    loop {
        let page = next_page(plane, &call, leased).await?;
        if Some(page.reached) != call.applied || Instant::now() >= deadline {
            return Ok(Json(page).into_response());
        }
        let _ = timeout_at(deadline, wakes.wait(|wake| *wake == Wake::Snapshot)).await;
    }
}

/// Stores the contact and the acknowledgement, and a new lease if the replica is current.
///
/// A withdrawal that commits after this waits for the lease. One that committed before it is in
/// the answer, which the replica must apply before it may use the lease. So none slips between.
async fn check_in(plane: &Plane, call: &SyncRequest) -> Result<bool> {
    let address = Replica::address(&call.recipient.replica_id());
    let spec = ReplicaSpec { name: call.name.clone(), role: call.role, version: call.version.clone() };
    let mut tx = plane.store.write().await?;
    let known = find::<Replica>(&mut tx, &address).await?;
    let is_news = known.as_ref().is_none_or(|known| known.spec != spec);
    let mut replica: Typed<Replica> =
        known.unwrap_or_else(|| Typed::<Replica> { phase: Phase::Ready, ..blank(address, spec.clone()) });
    if replica.phase != Phase::Ready {
        return Err(Error::new(
            503,
            "deleting",
            "this replica is being deleted, and may register again afterwards",
        ));
    }
    if replica.spec.role != call.role {
        return Err(Error::conflict("role_changed", "this replica is registered with another role"));
    }
    let (head, now) = (tx.snapshot_head().await?, Time::now());
    let applied = call.applied.filter(|&applied| head.includes(applied));
    let is_current =
        applied.zip(replica.private.offered).is_some_and(|(applied, offered)| applied.includes(offered));
    // One that comes from another epoch serves under a lease that the records here know nothing of.
    let brings_lease = call.applied.is_some_and(|applied| applied.epoch != head.epoch)
        && replica.private.offered.is_none_or(|offered| offered.epoch != head.epoch);
    let received = match tx.restored().await? {
        Some(restored) => after_restore::receive(&restored, head, call, &mut replica.private.since_restore),
        None => Ok(()),
    };
    let contact = &mut replica.private.contact;
    contact.note(now);
    if is_current || brings_lease {
        let start = if plane.store.is_shared() { now + CLOCK_MARGIN } else { now };
        contact.lease_expires_at =
            contact.lease_expires_at.max(Some(lease_end(start, call.max_staleness_ms)));
    }
    contact.applied_snapshot = applied;
    (replica.spec, replica.private.offered) = (spec, Some(head));
    replica.private.behind_since = (!is_current).then(|| replica.private.behind_since.unwrap_or(now));
    replica.private.note_incarnation(&call.incarnation);
    replica.private.note_pod(&call.incarnation, call.pod.as_ref());
    replica.private.troubles.clone_from(&call.troubles);
    if is_news {
        save::<Replica>(&mut tx, &replica).await?;
    } else {
        tx.touch(&untyped::<Replica>(&replica)?).await?;
    }
    tx.commit().await?;
    received.map(|()| is_current)
}

/// A little later than the replica's own count ends, since two clocks never run at quite one speed.
fn lease_end(now: Time, length_ms: Option<u64>) -> Time {
    let Some(length) = length_ms.map(Duration::from_millis) else { return Time::NEVER };
    now + length + length / 1000 + Duration::from_millis(100)
}

async fn next_page(plane: &Plane, call: &SyncRequest, leased: bool) -> Result<SyncResponse> {
    let mut reader = plane.store.read().await?;
    let head = reader.snapshot_head().await?;
    let start = call.cursor.or(call.applied).filter(|&start| head.includes(start));
    let rows = reader.snapshot_since(start.map_or(0, |start| start.sequence), PAGE).await?;
    let ancestors = reader.restored().await?.unwrap_or_default().ancestors;
    drop(reader);
    let reached = match rows.last() {
        Some(&(sequence, _)) => SnapshotNumber { sequence, ..head },
        None => head,
    };
    let more = reached != head;
    let rows = rows.into_iter().map(|(_, row)| row).filter(|row| row.id.table.reaches(call.role));
    let changes = rows.map(|row| change_for(call, &plane.vault, row)).collect::<Result<_>>()?;
    Ok(SyncResponse { reset: start.is_none(), changes, reached, ancestors, more, leased: leased && !more })
}

fn change_for(call: &SyncRequest, vault: &Vault, row: SnapshotRow) -> Result<EntryChange> {
    let seal = |encrypted: String| {
        let secret = vault.decrypt(&row.id, &encrypted)?;
        call.recipient.seal(&secret).ok_or_else(|| Error::invalid("recipient", "is not a usable public key"))
    };
    let secret = row.secret.map(seal).transpose()?;
    Ok(EntryChange { id: row.id, entry: row.entry, secret })
}

async fn leave(request: Request) -> Result<Response> {
    let LeaveRequest { recipient, incarnation } = request.replica_body()?;
    let mut tx = request.plane.store.write().await?;
    let replica = find::<Replica>(&mut tx, &Replica::address(&recipient.replica_id())).await?;
    if let Some(mut replica) = replica.filter(|replica| replica.private.incarnation == incarnation) {
        replica.private.troubles.clear();
        // Without an offer, a sync that was still on its way cannot bring the lease back.
        (replica.private.contact.lease_expires_at, replica.private.offered) = (None, None);
        save::<Replica>(&mut tx, &replica).await?;
    }
    tx.commit().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
