//! What each key may do: what its own row, its budget, its team and its user all allow.

use std::collections::{BTreeMap, BTreeSet};

use pult_api::budget::PriorSpend;
use pult_api::secret::Sha256;
use pult_api::time::Time;
use serde_json::{Value, json};

use super::access::{self, ALL_TEAM_MODELS, NO_DEFAULT_MODELS};
use super::account::{Account, KeyRow, Tables};
use super::catalog::{Catalog, Offer};
use super::limits::{Allowance, Limits, RATE_COLUMNS, Rates};
use super::shares::{share_budget, share_rates};
use super::{Draft, Notes, ids};

const MOST_GRANTS: usize = 1024;
const WEB_LOGINS: &str = "litellm-dashboard";

pub struct Key {
    pub id: String,
    /// Its row, and what people call it.
    pub place: String,
    pub verdict: Verdict,
}

pub enum Verdict {
    Granted(Box<Grant>),
    /// LiteLLM refuses it, so pult must too.
    Ended,
    /// It may call none of the models that were imported.
    NoModel,
    /// It may work in LiteLLM, under restrictions that are unknown or that pult cannot keep.
    LeftOut,
}

pub struct Grant {
    name: String,
    pub owner: Value,
    hash: Sha256,
    hint: Option<String>,
    pub limits: Limits,
    pub model_ids: BTreeSet<String>,
    pub expires_at: Option<Time>,
    allowance: Option<Allowance>,
    /// Its part of the budget, if that is its owner's.
    share: Option<Allowance>,
}

impl Grant {
    pub fn prior_spend(&self) -> Option<PriorSpend> {
        self.allowance?.prior_spend()
    }

    pub fn is_spend_undated(&self) -> bool {
        self.allowance.is_some_and(|it| it.is_undated)
    }

    pub fn has_owners_budget(&self) -> bool {
        self.share.is_some()
    }

    /// Trades its owner's budget for a share of its own, which it returns.
    pub fn take_share(&mut self) -> Option<impl std::fmt::Display + use<>> {
        let share = self.share.take()?;
        (self.allowance, self.limits.budget) = (Some(share), Some(share.budget()));
        Some(share)
    }
}

impl Key {
    pub fn grant(&self) -> Option<&Grant> {
        if let Verdict::Granted(grant) = &self.verdict { Some(grant) } else { None }
    }

    pub fn draft(&self) -> Option<Draft> {
        let grant = self.grant()?;
        let spec = json!({
            "name": grant.name,
            "owner": grant.owner,
            "tierId": grant.limits.id(),
            "modelIds": grant.model_ids,
            "expiresAt": grant.expires_at,
            "priorSpend": grant.prior_spend(),
            "secretHash": grant.hash,
            "secretHint": grant.hint,
        });
        Some(Draft::new(&self.place, "Key", &self.id, spec))
    }
}

/// A key that works in LiteLLM, while its limits are being worked out.
pub(super) struct Candidate<'a> {
    row: &'a KeyRow,
    pub team: Option<&'a Account>,
    pub user: Option<&'a Account>,
    model_ids: BTreeSet<String>,
    pub rates: Rates,
    pub allowance: Option<Allowance>,
    pub share: Option<Allowance>,
    /// Whether the team's budget makes the team its owner.
    pub is_teams: bool,
    pub is_under_users_budget: bool,
}

pub fn convert(tables: &Tables, catalog: &Catalog, whole_rates: bool, notes: &mut Notes) -> Vec<Key> {
    let (mut keys, mut candidates) = (Vec::new(), Vec::new());
    for row in &tables.keys {
        match Candidate::of(row, tables, catalog, notes) {
            Ok(candidate) => candidates.push(candidate),
            Err((verdict, reason)) => keys.push(refused(row, verdict, &reason, notes)),
        }
    }
    for is_team in [true, false] {
        let mut pools = BTreeMap::<_, (_, Vec<_>)>::new();
        for candidate in &mut candidates {
            if let Some(account) = if is_team { candidate.team } else { candidate.user } {
                pools.entry(&account.id).or_insert((account, Vec::new())).1.push(candidate);
            }
        }
        for (account, mut members) in pools.into_values() {
            let place =
                format!("{}: {} {}", account.place, if is_team { "team" } else { "user" }, account.id);
            let mut remarks = account.remarks.clone();
            share_rates(account, &mut members, whole_rates, &mut remarks);
            members.retain(|key| is_team || key.is_under_users_budget);
            share_budget(account, is_team, &mut members, &mut remarks);
            remarks.iter().for_each(|remark| notes.add(&place, remark));
        }
    }
    keys.extend(candidates.into_iter().map(|candidate| candidate.finish(notes)));
    keys
}

fn place(row: &KeyRow) -> String {
    let name = row.alias.clone().or(row.hint.clone()).unwrap_or_else(|| ids::of_key(row.hash));
    format!("{}: key {name}", row.account.place)
}

fn refused(row: &KeyRow, verdict: Verdict, reason: &str, notes: &mut Notes) -> Key {
    notes.add(&place(row), format!("left out: {reason}"));
    Key { id: ids::of_key(row.hash), place: place(row), verdict }
}

impl<'a> Candidate<'a> {
    fn of(
        row: &'a KeyRow,
        tables: &'a Tables,
        catalog: &Catalog,
        notes: &mut Notes,
    ) -> Result<Self, (Verdict, String)> {
        let team = row.team_id.as_ref().and_then(|id| tables.teams.get(id));
        let user = row.user_id.as_ref().and_then(|id| tables.users.get(id));
        let budget = row.budget.as_ref().and_then(|budget| budget.as_ref().ok());
        let accounts =
            [("it", Some(&row.account)), ("its team", team), ("its user", user), ("its budget", budget)];
        let accounts = || accounts.iter().filter_map(|(who, account)| Some((who, (*account)?)));
        if let Some((who, _)) = accounts().find(|(_, account)| account.is_blocked) {
            return Err((Verdict::Ended, format!("{who} is blocked, so pult refuses it too")));
        }
        if row.expires.is_some_and(|end| end <= Time::now()) {
            return Err((Verdict::Ended, "it has expired".into()));
        }
        let is_held_to_teams = catalog.routing.teams_bind_personal_keys
            && row.team_id.is_none()
            && row.user_id.is_some()
            && !user.is_some_and(|user| user.is_admin);
        let users_teams = user.filter(|_| is_held_to_teams).and_then(|user| {
            user.team_ids.as_ref()?.iter().map(|id| tables.teams.get(id)).collect::<Option<Vec<_>>>()
        });
        let obstacle = match (&row.team_id, team, &row.budget) {
            (Some(id), ..) if id == WEB_LOGINS => Some("it is a login to LiteLLM's web pages".into()),
            (Some(id), None, _) => Some(format!("its team {id} may restrict it, and is not in --teams")),
            (.., Some(Err(id))) => Some(format!("its budget {id} may restrict it, and is not in --budgets")),
            (_, Some(team), _) if team.has_member_budget && row.user_id.is_some() => Some(
                "its team has a team_member_budget_id, and what each member has spent is not read".into(),
            ),
            _ if is_held_to_teams && users_teams.is_none() => Some(
                "personal_key_model_access_from_teams holds it to its user's teams, which are not all in --users and --teams".into(),
            ),
            _ => accounts()
                .find_map(|(who, account)| Some(format!("{who} has {}", account.obstacle.as_ref()?))),
        };
        if let Some(reason) = obstacle {
            return Err((Verdict::LeftOut, reason));
        }

        let own = &row.account.models;
        let defers = |list: &[String]| list.iter().any(|item| item == ALL_TEAM_MODELS);
        let personal = user.filter(|_| team.is_none()).map(|user| &user.models);
        let lists = [
            Some(own).filter(|list| !defers(list)),
            team.map(|team| &team.models).filter(|list| !defers(list)),
            team.filter(|_| row.user_id.is_some()).map(|team| &team.member_models),
            personal,
            budget.map(|budget| &budget.models),
        ];
        let has_none = personal.is_some_and(|list| list.iter().any(|item| item == NO_DEFAULT_MODELS));
        let is_withheld =
            |offer| accounts().flat_map(|(_, it)| &it.withheld).any(|name| is_called(offer, name));
        let offers = catalog.offers.values().filter(|offer| {
            !has_none && lists.iter().flatten().all(|list| access::allows(list, offer)) && !is_withheld(offer)
        });
        let opens = |team: &Account, offer: &Offer| {
            !team.is_blocked
                && team.obstacle.is_none()
                && [&team.models, &team.member_models].iter().all(|list| access::allows(list, offer))
                && !team.withheld.iter().any(|name| is_called(offer, name))
        };
        let offers = offers.filter(|offer| {
            users_teams.as_ref().is_none_or(|teams| teams.iter().any(|team| opens(team, offer)))
        });
        let model_ids: BTreeSet<_> = offers.map(|offer| offer.id.clone()).collect();
        if model_ids.is_empty() {
            return Err((Verdict::NoModel, "it may call none of the models that were imported".into()));
        }
        let is_unknown = |item: &&str| {
            *item != ALL_TEAM_MODELS && !catalog.offers.values().any(|it| access::covers(item, it))
        };
        let unknown: Vec<_> = own.iter().map(String::as_str).filter(is_unknown).collect();
        if !unknown.is_empty() {
            notes.add(&place(row), format!("models: no imported model answers to {}", unknown.join(", ")));
        }
        for remark in row
            .account
            .remarks
            .iter()
            .chain(budget.iter().flat_map(|it| &it.remarks))
            .collect::<BTreeSet<_>>()
        {
            notes.add(&place(row), remark);
        }
        let Account { rates, allowance, .. } = row.account;
        let is_under_users_budget = team.is_none() || catalog.routing.user_budgets_bind_team_keys;
        Ok(Self {
            row,
            team,
            user,
            model_ids,
            rates,
            allowance,
            share: None,
            is_teams: false,
            is_under_users_budget,
        })
    }

    fn finish(self, notes: &mut Notes) -> Key {
        let row = self.row;
        if let Some((_, column)) = self.rates.iter().zip(RATE_COLUMNS).find(|(rate, _)| **rate == Some(0)) {
            return refused(
                row,
                Verdict::LeftOut,
                &format!("its {column}, or its team's or user's, is 0"),
                notes,
            );
        }
        if self.model_ids.len() > MOST_GRANTS {
            return refused(
                row,
                Verdict::LeftOut,
                &format!("a key grants at most {MOST_GRANTS} models"),
                notes,
            );
        }
        if let Some((own, held)) = row.account.allowance.zip(self.allowance)
            && own.budget() != held.budget()
        {
            notes.add(&place(row), format!("max_budget: {own} becomes {held}, to stay within its share too"));
        }
        let (limits, id) = (Limits::new(self.rates, self.allowance), ids::of_key(row.hash));
        let person = self.user.and_then(|user| user.email.as_ref()).or(row.user_id.as_ref());
        let (category, owner) = match (person.filter(|_| !self.is_teams), &row.team_id) {
            (Some(person), _) => ("human", person),
            (None, Some(team)) => ("group", team),
            (None, None) => ("service", row.alias.as_ref().unwrap_or(&id)),
        };
        let grant = Grant {
            name: one_line(row.alias.as_ref().or(row.hint.as_ref()).unwrap_or(&id)),
            owner: json!({"type": category, "id": one_line(owner)}),
            hash: row.hash,
            hint: row.hint.clone(),
            limits,
            model_ids: self.model_ids,
            expires_at: row.expires.filter(|end| *end < Time::NEVER),
            allowance: self.allowance,
            share: self.share,
        };
        Key { id, place: place(row), verdict: Verdict::Granted(Box::new(grant)) }
    }
}

/// A budget for one model may name it with or without its provider.
fn is_called(offer: &Offer, name: &str) -> bool {
    let mut names = [&offer.name].into_iter().chain(&offer.alias_of);
    names.any(|own| own.rsplit('/').next() == name.rsplit('/').next())
}

fn one_line(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { '_' } else { c }).take(256).collect()
}
