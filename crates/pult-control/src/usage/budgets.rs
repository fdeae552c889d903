//! Telling the gateways what each payer under a budget has spent on all of them.
//!
//! The totals travel in the snapshot, so they are on each gateway's disk too. They are kept running,
//! and summed from the usage table only when a window begins or a budget first asks for it.

use futures_util::future::BoxFuture;
use pult_api::budget::{Budget, Payer, Period, Scope, Spent};
use pult_api::money::Amount;
use pult_api::snapshot::{Entry, EntryId, SpendEntry, Table};
use pult_api::time::Time;
use pult_api::usage::UsageRow;
use pult_engine::StepResult;
use pult_store::{Address, Reader, SnapshotRow, Transaction};
use serde_json::json;

use super::fold::fold;
use crate::access::{Key, Tier};
use crate::automation::events;
use crate::error::Result;
use crate::model::programs::Attempt;
use crate::model::{Kind as _, Typed, find, typed};
use crate::replicas::{Demand, confirm_entry};

const KEYS_A_TRANSACTION: usize = 64;

/// One of the two payers of a key.
struct Account<'a> {
    key: &'a Typed<Key>,
    scope: Scope,
}

impl Account<'_> {
    fn payer(&self) -> Payer {
        match self.scope {
            Scope::Key => Payer::key(&format!("{}/{}", self.key.address.namespace, self.key.address.id)),
            Scope::Owner => Key::owner_as_payer(self.key),
        }
    }

    fn entry_id(&self) -> EntryId {
        EntryId { table: Table::Spend, id: self.payer().to_string() }
    }

    async fn windows(&self, reader: &mut Reader) -> Result<Vec<Spent>> {
        Ok(match reader.snapshot_entry(&self.entry_id()).await? {
            Some(Entry::Spend(entry)) => entry.windows,
            _ => Vec::new(),
        })
    }

    async fn sum(&self, reader: &mut Reader, period: Period) -> Result<Spent> {
        let (window, Address { namespace, id, .. }) = (period.window(Time::now()), &self.key.address);
        let name = if self.scope == Scope::Key { id.clone() } else { self.key.spec.owner.to_string() };
        let (since, prior) = (window.start, self.prior(window.start));
        let cost = reader.cost(namespace, self.scope, &name, window).await?;
        Ok(Spent { period, since, amount: cost.saturating_add(prior.unwrap_or_default()) })
    }

    /// What was spent outside pult, and counts in the window that starts then.
    fn prior(&self, start: Time) -> Option<Amount> {
        let prior = self.key.spec.prior_spend.filter(|prior| prior.scope == self.scope)?;
        prior.until.is_none_or(|until| start < until).then_some(prior.amount)
    }

    /// Once for each window, and again if the budget is raised and spent anew.
    async fn report_spent(&self, tx: &mut Transaction, budget: Budget, spent: &Spent) -> Result<()> {
        let id = format!(
            "budget.spent:{}:{}:{}:{}",
            self.payer(),
            budget.period,
            spent.since.millis(),
            budget.amount
        );
        let spec = &self.key.spec;
        let details =
            json!({"owner": spec.owner, "tierId": spec.tier_id, "budget": budget, "spent": spent.amount});
        events::emit_once(tx, Some(id), "budget.spent", &self.key.address, details).await
    }

    async fn publish(&self, tx: &mut Transaction, windows: Vec<Spent>) -> Result<()> {
        let entry = Some(Entry::Spend(SpendEntry { payer: self.payer(), windows }));
        Ok(tx.publish(&SnapshotRow { id: self.entry_id(), entry, secret: None }).await.map(drop)?)
    }
}

async fn budget_of(reader: &mut Reader, tier_id: &str) -> Result<Option<Budget>> {
    Ok(find::<Tier>(reader, &Address::new(Tier::ABOUT.collection, "", tier_id))
        .await?
        .and_then(|tier| tier.spec.budget))
}

/// Counts a row that has just been added to the usage table. An owner's total covers all of the
/// owner's keys, those whose own tier has no budget too.
pub async fn charge(tx: &mut Transaction, key: &Typed<Key>, row: &UsageRow) -> Result<()> {
    let budget = budget_of(tx, &key.spec.tier_id).await?;
    for account in [Scope::Key, Scope::Owner].map(|scope| Account { key, scope }) {
        let mut windows = account.windows(tx).await?;
        for spent in &mut windows {
            let current = spent.period.window(Time::now());
            if spent.since != current.start {
                *spent = account.sum(tx, spent.period).await?;
            } else if current.contains(&row.at) {
                spent.amount = spent.amount.saturating_add(row.counts.cost);
            }
        }
        if let Some(Budget { period, .. }) = budget.filter(|budget| budget.scope == account.scope)
            && !windows.iter().any(|spent| spent.period == period)
        {
            windows.push(account.sum(tx, period).await?);
        }
        if let Some(budget) = budget.filter(|budget| budget.scope == account.scope)
            && let Some(spent) =
                windows.iter().find(|it| it.period == budget.period && it.amount >= budget.amount)
        {
            Box::pin(account.report_spent(tx, budget, spent)).await?;
        }
        if !windows.is_empty() {
            account.publish(tx, windows).await?;
        }
    }
    Ok(())
}

/// Takes over a total that was counted before a restore, where that is the higher one.
pub async fn raise(tx: &mut Transaction, known: &SpendEntry) -> Result<()> {
    let id = EntryId { table: Table::Spend, id: known.payer.to_string() };
    let mut windows = match tx.snapshot_entry(&id).await? {
        Some(Entry::Spend(entry)) => entry.windows,
        _ => Vec::new(),
    };
    for &spent in known.windows.iter().filter(|spent| spent.since == spent.period.window(Time::now()).start) {
        match windows.iter_mut().find(|own| own.period == spent.period) {
            Some(own) if (own.since, own.amount) < (spent.since, spent.amount) => *own = spent,
            Some(_) => {}
            None => windows.push(spent),
        }
    }
    let entry = (!windows.is_empty()).then_some(Entry::Spend(SpendEntry { payer: known.payer, windows }));
    Ok(tx.publish(&SnapshotRow { id, entry, secret: None }).await.map(drop)?)
}

/// Publishes what a key's payer had spent before this budget applied. Returns the entry, if any is needed.
async fn catch_up(tx: &mut Transaction, key: &Typed<Key>, budget: Budget) -> Result<Option<EntryId>> {
    let account = Account { key, scope: budget.scope };
    let mut windows = account.windows(tx).await?;
    let known = windows.extract_if(.., |spent| spent.period == budget.period).last();
    if known.is_some() && account.prior(budget.period.window(Time::now()).start).is_none() {
        return Ok(Some(account.entry_id()));
    }
    let spent = account.sum(tx, budget.period).await?;
    if known.is_some_and(|known| known.since == spent.since && known.amount >= spent.amount) {
        return Ok(Some(account.entry_id()));
    }
    if spent.amount == Amount::default() {
        return Ok(None);
    }
    windows.push(spent);
    account.publish(tx, windows).await?;
    Ok(Some(account.entry_id()))
}

/// A budget is confirmed only once the gateways also know what has been spent against it.
pub fn brief_on_tier<'a>(attempt: &'a Attempt, tier: &'a Typed<Tier>) -> BoxFuture<'a, StepResult> {
    Box::pin(async move {
        let Some(budget) = tier.spec.budget else { return Ok(()) };
        fold(&attempt.app).await?;
        let (mut after, mut latest) = (None, None);
        loop {
            let mut tx = attempt.write().await?;
            let users = tx.referrers(&tier.address, after.as_ref(), KEYS_A_TRANSACTION).await?;
            let Some(last) = users.last() else { break };
            after = Some(last.address.clone());
            for key in users.iter().filter(|user| user.address.collection == Key::ABOUT.collection) {
                if let Some(id) = catch_up(&mut tx, &typed::<Key>(key)?, budget).await? {
                    latest = latest.max(Some((tx.last_change_of(&id).await?.sequence, id)));
                }
            }
            tx.commit().await?;
        }
        await_gateways(attempt, latest.map(|(_, id)| id)).await
    })
}

pub fn brief_on_key<'a>(attempt: &'a Attempt, key: &'a Typed<Key>) -> BoxFuture<'a, StepResult> {
    Box::pin(async move {
        let Some(budget) = budget_of(&mut attempt.app.store.read().await?, &key.spec.tier_id).await? else {
            return Ok(());
        };
        let mut tx = attempt.write().await?;
        let entry = catch_up(&mut tx, key, budget).await?;
        tx.commit().await?;
        await_gateways(attempt, entry).await
    })
}

async fn await_gateways(attempt: &Attempt, entry: Option<EntryId>) -> StepResult {
    let Some(id) = entry else { return Ok(()) };
    confirm_entry(attempt, &id, Demand::grant()).await.map(drop)
}
