//! Walking the chain.

use axum::Json;
use axum::response::{IntoResponse as _, Response};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use pult_api::audit::{Anchor, Fault, FaultKind, Verification};
use pult_store::{AuditRow, Reader, Store};

use super::chain::{self, BATCH, Head};
use crate::auth::Right;
use crate::error::Result;
use crate::http::Request;
use crate::vault::Vault;

const BATCHES_A_PAGE: usize = 20;
const MOST_FAULTS: usize = 100;

pub async fn answer(request: Request) -> Result<Response> {
    // One chain runs through all namespaces.
    request.caller.authorize(Right::ReadAudit, "")?;
    let anchor = request.parameter_with("head", str::parse::<Anchor>)?;
    let cursor = request.parameter_with("cursor", read_cursor)?;
    let plane = &request.plane;
    Ok(Json(page(&plane.store, &plane.vault, anchor.as_ref(), cursor, (BATCHES_A_PAGE, BATCH)).await?)
        .into_response())
}

pub fn read_cursor(text: &str) -> Result<Anchor, &'static str> {
    let position = URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    position.ok_or("must be the nextCursor of the page before")
}

/// Each batch has a connection to itself, so the log may grow and be pruned meanwhile.
pub async fn page(
    store: &Store,
    vault: &Vault,
    anchor: Option<&Anchor>,
    mut position: Option<Anchor>,
    (batches, batch): (usize, usize),
) -> Result<Verification> {
    let mut report = Verification::default();
    for _ in 0..batches {
        let mut reader = store.read_at_length().await?;
        let head = Head::read(&mut reader, vault).await?;
        let base = head.as_ref().map(|head| head.base.clone()).unwrap_or_default();
        if position.is_none() {
            let first = reader.audit_from(i64::MIN, 1).await?.pop();
            report.faults.extend(first.filter(|row| row.sequence <= base.sequence).as_ref().map(altered));
        }
        let mut previous = position.filter(|position| position.sequence > base.sequence).unwrap_or(base);
        let rows = reader.audit_from(previous.sequence.saturating_add(1), batch).await?;
        for row in &rows {
            // With the head, the start of the chain is lost too, and the first entry cannot be judged.
            if !previous.hash.is_empty() || previous.sequence > 0 {
                report.faults.extend(check(vault, &previous, row));
            }
            previous = chain::anchor_of(row);
            report.checked += 1;
        }
        if let Some(head) = &head {
            report.head = Some(head.last.clone());
            (report.pruned_through, report.chain_started_at, report.adopted) =
                (head.base.sequence, head.started_at, head.adopted);
        }
        report.faults.truncate(MOST_FAULTS);
        if rows.len() < batch {
            report.faults.extend(check_end(head.as_ref(), &previous));
            if let Some(anchor) = anchor {
                report.faults.extend(check_anchor(&mut reader, head.unwrap_or_default(), anchor).await?);
            }
            return Ok(report);
        }
        position = Some(previous);
    }
    report.next_cursor = Some(URL_SAFE_NO_PAD.encode(serde_json::to_vec(&position)?));
    Ok(report)
}

pub fn check(vault: &Vault, previous: &Anchor, row: &AuditRow) -> Option<Fault> {
    if chain::hash(vault, previous, row) == row.hash {
        return None;
    }
    let expected = previous.sequence.saturating_add(1);
    Some(if row.sequence == expected { altered(row) } else { missing(expected, row.sequence - 1) })
}

fn check_end(head: Option<&Head>, end: &Anchor) -> Vec<Fault> {
    let fault = |sequence, detail: String| Fault { sequence, kind: FaultKind::Head, detail };
    let next = end.sequence.saturating_add(1);
    let Some(Head { last, lost_before, .. }) = head else {
        return vec![fault(
            next,
            "the head record is missing or forged, so entries may be gone from either end".into(),
        )];
    };
    let lost = lost_before.map(|sequence| {
        fault(sequence, format!("the head record was missing or forged when entry {sequence} was written"))
    });
    let misplaced = match last.sequence {
        _ if last == end => None,
        through if through >= next => Some(missing(next, through)),
        sequence => {
            let first = sequence.saturating_add(1).min(end.sequence);
            Some(fault(first, format!("the head record does not vouch for entry {first}")))
        }
    };
    lost.into_iter().chain(misplaced).collect()
}

async fn check_anchor(reader: &mut Reader, head: Head, anchor: &Anchor) -> Result<Option<Fault>> {
    let sequence = anchor.sequence;
    let held = reader.audit_from(sequence, 1).await?.first().map(chain::anchor_of);
    let detail = match held {
        _ if *anchor == head.base || held.as_ref() == Some(anchor) => return Ok(None),
        _ if sequence < head.base.sequence => {
            format!(
                "the anchor cannot be checked, since retention has removed entry {sequence}; use a newer one"
            )
        }
        None if sequence > head.base.sequence => {
            format!("the log ends before the anchor, entry {sequence}: it was cut or rolled back")
        }
        _ => format!(
            "entry {sequence} is not the anchor's: the log was rolled back, chained anew or is another's"
        ),
    };
    Ok(Some(Fault { sequence, kind: FaultKind::Anchor, detail }))
}

fn altered(row: &AuditRow) -> Fault {
    let sequence = row.sequence;
    Fault { sequence, kind: FaultKind::Altered, detail: format!("entry {sequence} was altered or forged") }
}

fn missing(first: i64, last: i64) -> Fault {
    let detail = if first == last {
        format!("entry {first} is missing")
    } else {
        format!("entries {first} to {last} are missing")
    };
    Fault { sequence: first, kind: FaultKind::Missing, detail }
}
