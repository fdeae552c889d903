//! The audit log: what was done and what was refused, in a keyed hash chain.

mod chain;
mod entry;
mod list;
mod prune;
mod refusals;
#[cfg(test)]
mod tests;
mod throttle;
mod verify;

use std::sync::Arc;
use std::time::Duration;

pub use chain::start;
pub use entry::append;
use pult_api::audit::{AuditEntry, Verification};
use pult_api::resource::Page;
pub use refusals::{Attempt, Refusals, record_folded, refused};

use crate::auth::Right;
use crate::http::Endpoint;
use crate::plane::Plane;

const ROUND: Duration = Duration::from_secs(60);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::query("GET /audit", Right::ReadAudit, |request| Box::pin(list::answer(request)))
            .summary("List commands and refusals, newest first")
            .paged()
            .parameter("actor", "Only those of this subject: `human:ada`.")
            .parameter("action", "Only this action: `key.revoke`.")
            .parameter("resource", "Only those on `<collection>/<id>`.")
            .parameter("outcome", "`accepted` or `refused`.")
            .parameter("from", "An RFC 3339 time, or a date in UTC.")
            .parameter("to", "The end, which is not included.")
            .parameter("format", "`json`, or `csv` for every match at once, or as many as `limit` says.")
            .answers::<Page<AuditEntry>>(200),
        Endpoint::query("GET /audit:verify", Right::ReadAudit, |request| Box::pin(verify::answer(request)))
            .summary("Check the hash chain of the whole log, a stretch at a time")
            .parameter("head", "`SEQUENCE:HASH` of an earlier verification, which the log must still hold.")
            .parameter("cursor", "The `nextCursor` of the stretch before.")
            .answers::<Verification>(200),
    ]
}

/// Writes the refusals that this process has only counted.
pub async fn keep_recording(plane: &Arc<Plane>) {
    loop {
        tokio::time::sleep(ROUND).await;
        record_folded(plane).await;
    }
}

/// Applies the retention.
pub async fn keep(plane: &Arc<Plane>) {
    let Some(retention) = plane.settings.audit_retention else { return };
    let round = || prune::before(&plane.store, &plane.vault, crate::clock::settled() - retention);
    crate::schedules::PRUNING_AUDIT.repeat(plane, round).await;
}
