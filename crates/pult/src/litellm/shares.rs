//! The limits and budgets that the keys of a team or a user have in common.

use pult_api::budget::Scope;

use super::account::Account;
use super::keys::Candidate;
use super::limits::{self, Allowance, RATE_COLUMNS};

/// pult limits each key by itself, so a limit that several keys share is divided among them.
pub fn share_rates(account: &Account, keys: &mut [&mut Candidate], whole: bool, remarks: &mut Vec<String>) {
    for (index, limit) in account.rates.into_iter().enumerate() {
        let Some(limit) = limit else { continue };
        let (column, count) = (RATE_COLUMNS[index], keys.len() as u64);
        let mut own: Vec<_> = keys.iter().filter_map(|key| key.rates[index]).collect();
        own.sort_unstable();
        let all_fit = own.iter().fold(0u64, |sum, own| sum.saturating_add(*own)) <= limit;
        // Those that need less than their share leave the rest to the others.
        let (mut left, mut others) = (limit, count);
        for own in own {
            if all_fit || own <= left / others {
                (left, others) = (left - own, others - 1);
            }
        }
        let Some(share) = left.checked_div(others) else { continue };
        // A share of 0 would end a key that works.
        let cap = if whole { limit } else { share.max(1).min(limit) };
        for key in keys.iter_mut().filter(|key| !all_fit || key.rates[index].is_none()) {
            key.rates[index] = limits::lower(key.rates[index], Some(cap));
        }
        if count > 1 {
            let outcome = match whole || cap > share {
                true => "together they can exceed it",
                false => "--whole-rate-limits gives each all of it",
            };
            remarks.push(format!(
                "{column}: pult limits each key by itself, so {others} of its {count} keys get at most {cap} of the {limit}; {outcome}"
            ));
        }
    }
}

/// A key has one budget in pult: its owner's, or else its own, within its share of this one.
pub fn share_budget(
    account: &Account,
    is_team: bool,
    keys: &mut [&mut Candidate],
    remarks: &mut Vec<String>,
) {
    let Some(shared) = account.allowance else { return };
    let (count, share) = (keys.len(), shared.share(keys.len().max(1) as u64));
    let has_no_other = |key: &&mut Candidate| {
        let other = if is_team { key.user.filter(|_| key.is_under_users_budget) } else { key.team };
        key.allowance.is_none() && other.is_none_or(|other| is_team && other.allowance.is_none())
    };
    if keys.iter().all(has_no_other) {
        for key in keys {
            (key.allowance, key.is_teams) = (Some(Allowance { scope: Scope::Owner, ..shared }), is_team);
            key.share = Some(share);
        }
        return;
    }
    let sum = |part: fn(Allowance) -> u64| {
        let own = |key: &&mut Candidate| key.allowance.filter(|it| it.period == shared.period).map(part);
        keys.iter().try_fold(0u64, |sum, key| sum.checked_add(own(key)?))
    };
    if sum(|it| it.amount)
        .zip(sum(|it| it.left))
        .is_some_and(|(amount, left)| amount <= shared.amount && left <= shared.left)
    {
        return;
    }
    remarks.push(format!("max_budget: a key has one budget in pult, so each of its {count} keys is held to both its own and an equal share of this, {share}"));
    for key in keys {
        key.allowance = Some(key.allowance.map_or(share, |own| own.within(share)));
    }
}
