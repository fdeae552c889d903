//! Saying what an action would do to each item.

use std::collections::BTreeMap;

use axum::response::Response;
use pult_api::bulk::{BulkAction, BulkItem, BulkReport, Skip};
use pult_api::resource::{Phase, VerifiedState, wire_name};
use pult_api::secret::random_id;
use pult_api::selector::is_id;
use pult_store::{Address, Reader, Record};

use super::order::{BulkRequest, Order};
use super::{LIFETIME, MOST_ITEMS, Preview, PreviewState, Seen, Stamp};
use crate::access::{Key, Namespace, Tier};
use crate::error::{Error, Findings, Result};
use crate::http::{Previewing, Request};
use crate::model::{Kind as _, Reference, Typed, admission, blank, save, typed, view};

pub async fn make(request: Request) -> Result<Response> {
    let previewing = Previewing::of(&request, "bulk")?;
    if let Some(first) = previewing.replay(&mut request.plane.store.read().await?).await? {
        return Ok(first);
    }
    let (order, ids) = request.body_as::<BulkRequest>()?.validate()?;
    order.authorize(&request.caller, &request.namespace)?;
    let address = Address::new(Preview::ABOUT.collection, &request.namespace, &random_id("preview"));
    let home = Namespace::address(&request.namespace);

    let mut reader = request.plane.store.read().await?;
    let mut findings = Findings::default();
    let tier: Vec<_> = order.tier_id.iter().map(|id| Reference::to::<Tier>("tierId", id)).collect();
    check_home(&mut reader, &home).await?;
    admission::check_references(&mut reader, &address, &tier, &mut findings).await?;
    let records = match order.matches(&mut reader, &request.namespace).await? {
        Some(records) => records,
        None => named(&mut reader, &order, &request.namespace, &ids, &mut findings).await?,
    };
    if records.len() > MOST_ITEMS {
        findings.add(
            "labels",
            format!("match more than the {MOST_ITEMS} that one action takes; add a label, or send ids"),
        );
    }
    findings.into_result()?;
    let mut stamps: Vec<_> = records.iter().map(Stamp::of).collect();
    if let Some(id) = &order.tier_id {
        stamps
            .extend(reader.get(&Address::new(Tier::ABOUT.collection, "", id)).await?.as_ref().map(Stamp::of));
    }
    drop(reader);

    let items = records.iter().map(|record| item(&order, record)).collect::<Result<_>>()?;
    let preview = Typed::<Preview> {
        phase: Phase::Ready,
        // So that it does not keep its namespace from being deleted.
        parent: Some(home.clone()),
        state: PreviewState { items, executed_at: None },
        private: Seen { stamps },
        ..blank(address, order)
    };
    let report = BulkReport {
        id: preview.address.id.clone(),
        action: preview.spec.action,
        expires_at: preview.created_at + LIFETIME,
        items: preview.state.items.clone(),
    };
    let mut tx = request.plane.store.write().await?;
    preview.spec.authorize(&request.caller.as_of(&mut tx).await?, &request.namespace)?;
    check_home(&mut tx, &home).await?;
    save::<Preview>(&mut tx, &preview).await?;
    previewing.finish(tx, &report).await
}

async fn check_home(reader: &mut Reader, home: &Address) -> Result<()> {
    admission::unavailability(reader, home).await?.map_or(Ok(()), |why| Err(Error::invalid("namespace", why)))
}

/// Each once, by id, as a selector would list them.
async fn named(
    reader: &mut Reader,
    order: &Order,
    namespace: &str,
    ids: &[String],
    findings: &mut Findings,
) -> Result<Vec<Record>> {
    let mut records = BTreeMap::new();
    for (index, id) in ids.iter().enumerate() {
        let address = order.address(namespace, id);
        match reader.get(&address).await? {
            Some(record) => drop(records.insert(id, record)),
            None if is_id(id) => findings.add(format!("ids[{index}]"), admission::absence(&address)),
            // Text that is no id may be a secret, and is not repeated.
            None => findings
                .add(format!("ids[{index}]"), format!("must be the id of one of the {}", address.collection)),
        }
    }
    Ok(records.into_values().collect())
}

/// What is as asked but unconfirmed is not skipped, so that the execution waits for it too.
fn item(order: &Order, record: &Record) -> Result<BulkItem> {
    let field = |name: &str| record.spec[name].as_str().unwrap_or_default().to_owned();
    let is_available = matches!(record.phase, Phase::Creating | Phase::Ready);
    let is_confirmed = record.verified_state != Some(VerifiedState::Pending);
    let setting = |from: String, to: String| {
        let skipped = match (is_available, from == to && is_confirmed) {
            (false, _) => Some(Skip::Unavailable),
            (true, is_so) => is_so.then_some(Skip::AlreadySo),
        };
        (from, to, skipped)
    };
    let (name, (from, to, skipped)) = if order.action == BulkAction::SetModelState {
        (field("gatewayName"), setting(field("desiredState"), wire_name(&order.desired_state)))
    } else {
        let key = typed::<Key>(record)?;
        let (from, to, skipped) = match &order.tier_id {
            Some(tier) if !Key::is_user(&key) => (field("tierId"), tier.clone(), Some(Skip::KeyEnded)),
            Some(tier) => setting(field("tierId"), tier.clone()),
            None => {
                let is_refused = record.verified_state == Some(VerifiedState::Disabled);
                let why = if key.state.ended.is_some() { Skip::KeyEnded } else { Skip::Unavailable };
                let from = key.state.ended.map_or("active".into(), |ending| wire_name(&ending));
                (from, "revoked".into(), is_refused.then_some(why))
            }
        };
        let skipped = if Key::guard_owner(&key).is_err() { Some(Skip::AgentKey) } else { skipped };
        (field("name"), (from, to, skipped))
    };
    Ok(BulkItem {
        id: record.address.id.clone(),
        name,
        resource_link: view::link(&record.address),
        revision: record.revision,
        to: if skipped.is_some() { from.clone() } else { to },
        from,
        skipped,
    })
}
