//! The list of replicas, which an admin confirms after a restore.
//!
//! A withdrawal is done when every replica with a lease has confirmed it. The backup knows neither
//! the replicas that joined later nor the leases that were renewed later. So the list counts only
//! once each replica on it has called again, and a person has said that there is no other.

use std::collections::BTreeSet;

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use pult_api::resource::Phase;
use pult_api::restore::{Miss, ReplicaList, ReplicaReturn, RestoreStatus};
use pult_api::time::Time;
use pult_store::{Address, Reader};
use serde_json::json;

use super::withdraw::record_of;
use crate::auth::Right;
use crate::error::{Error, Result};
use crate::http::{Endpoint, Previewing, Request};
use crate::model::Writer;
use crate::replicas::Replica;

/// Why a withdrawal is not reported done, and what to do.
pub const UNCONFIRMED: &str = "since the restore, pult does not know all of its replicas; an admin of the \
    installation must check their list with `pult replica status`, and confirm it with `pult replica confirm`";

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /restore", Right::ChangeInstallation, |request| Box::pin(show(request)))
            .summary("Read when the data was last restored, and which replicas have reported since")
            .answers::<RestoreStatus>(200),
        Endpoint::preview("POST /restore/confirmation", Right::ChangeInstallation, |request| {
            Box::pin(confirm(request))
        })
        .summary(
            "Assert after a restore that these are all the replicas, so that withdrawals can be confirmed",
        )
        .takes::<ReplicaList>()
        .answers::<RestoreStatus>(201),
    ]
}

/// The time of the restore, while the list has yet to be confirmed.
pub async fn unconfirmed_since(reader: &mut Reader) -> Result<Option<Time>> {
    Ok(reader.restored().await?.filter(|restored| restored.confirmed.is_none()).map(|restored| restored.at))
}

pub async fn status(reader: &mut Reader) -> Result<RestoreStatus> {
    let Some(restored) = reader.restored().await? else { return Ok(RestoreStatus::default()) };
    let epoch = reader.snapshot_head().await?.epoch;
    let mut replicas = Vec::new();
    // One that is being deleted has been declared dead.
    for replica in Replica::all(reader).await?.into_iter().filter(|replica| replica.phase == Phase::Ready) {
        let noted = replica.private.since_restore.within(epoch);
        replicas.push(ReplicaReturn {
            id: replica.address.id,
            name: replica.spec.name,
            role: replica.spec.role,
            report: noted.state,
            withdrawals: noted.withdrawals,
            last_contact_at: replica.private.contact.last_contact_at,
        });
    }
    replicas.sort_by(|one, other| one.name.cmp(&other.name));
    let (confirmed_at, confirmed_by) = restored.confirmed.unzip();
    let misses = misses(reader).await?.into_iter().map(|(_, miss)| miss).collect();
    Ok(RestoreStatus { restored_at: Some(restored.at), confirmed_at, confirmed_by, replicas, misses })
}

/// The withdrawals that had to be refused, and whose resources nobody has changed since.
pub async fn misses(reader: &mut Reader) -> Result<Vec<(Address, Miss)>> {
    let mut open = Vec::new();
    for (miss, id, sequence) in reader.restored().await?.unwrap_or_default().missed {
        if reader.last_change_of(&id).await?.sequence == sequence {
            open.extend(record_of(reader, &id).await?.map(|record| (record.address, miss)));
        }
    }
    Ok(open)
}

async fn show(request: Request) -> Result<Response> {
    Ok(Json(status(&mut request.plane.store.read().await?).await?).into_response())
}

async fn confirm(request: Request) -> Result<Response> {
    let once = Previewing::of(&request, "restore")?;
    let ReplicaList { replica_ids } = request.body_as()?;
    let mut writer = Writer::for_caller(&request.plane, &request.caller).await?;
    request.caller.as_of(&mut writer.tx).await?.authorize(Right::ChangeInstallation, "")?;
    if let Some(first) = once.replay(&mut writer.tx).await? {
        return Ok(first);
    }
    let Some(mut restored) = writer.tx.restored().await?.filter(|restored| restored.confirmed.is_none())
    else {
        return Err(Error::conflict("nothing_to_confirm", "no restore is waiting for its list of replicas"));
    };
    let replicas = status(&mut writer.tx).await?.replicas;
    check(&replicas, &replica_ids)?;
    restored.confirmed = Some((Time::now(), request.caller.subject.clone()));
    writer.tx.put_restored(&restored).await?;
    writer.audit_event("restore.confirm", json!({"replicas": replicas})).await?;
    let answer = status(&mut writer.tx).await?;
    once.finish(writer.tx, &answer).await
}

fn check(replicas: &[ReplicaReturn], asserted: &[String]) -> Result<()> {
    let awaited = replicas.iter().filter(|replica| replica.report.is_awaited());
    let awaited: Vec<_> = awaited.map(|replica| format!("{} ({})", replica.name, replica.id)).collect();
    if !awaited.is_empty() {
        let detail = format!(
            "these have yet to report, and may serve under a lease that pult knows nothing of: {}; \
             start each, or delete it if it is dead",
            awaited.join(", ")
        );
        return Err(Error::conflict("replicas_awaited", detail));
    }
    if replicas.iter().map(|replica| &replica.id).collect::<BTreeSet<_>>() != BTreeSet::from_iter(asserted) {
        let detail = "replicaIds must name exactly the replicas that GET /restore lists; one that you miss there \
                      must be started, or destroyed with its folder";
        return Err(Error::conflict("list_differs", detail));
    }
    Ok(())
}
