//! The rows of keys, teams, users and budgets, which restrict a call in the same terms.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, ensure};
use pult_api::secret::Sha256;
use pult_api::time::Time;
use serde_json::Value;

use super::limits::{self, Allowance, Rates};
use super::table::{self, Row};
use super::{Notes, Sources};

const MINUTES_A_DAY: u64 = 24 * 60;
/// Restrictions in `metadata` that nothing in pult can stand in for.
const UNENFORCEABLE: [&str; 5] =
    ["guardrails", "policies", "enforced_params", "allowed_ips", "tag_rpm_limit"];

#[derive(Default)]
pub struct Account {
    pub place: String,
    pub id: String,
    pub models: Vec<String>,
    /// For a team: all that its members' own keys may call.
    pub member_models: Vec<String>,
    /// Names that have a budget of their own, or that an alias sends elsewhere.
    pub withheld: Vec<String>,
    pub rates: Rates,
    pub allowance: Option<Allowance>,
    pub is_blocked: bool,
    pub has_member_budget: bool,
    pub email: Option<String>,
    /// Why no key under it can be imported.
    pub obstacle: Option<String>,
    /// Where it is carried over, but not as it stood.
    pub remarks: Vec<String>,
}

pub struct KeyRow {
    pub account: Account,
    pub hash: Sha256,
    pub alias: Option<String>,
    pub hint: Option<String>,
    pub expires: Option<Time>,
    pub team_id: Option<String>,
    pub user_id: Option<String>,
    /// The row that `budget_id` names. An error holds the id of one that was not supplied.
    pub budget: Option<Result<Account, String>>,
}

#[derive(Default)]
pub struct Tables {
    pub keys: Vec<KeyRow>,
    pub teams: HashMap<String, Account>,
    pub users: HashMap<String, Account>,
}

impl Tables {
    pub fn read(sources: &Sources, notes: &mut Notes) -> Result<Self> {
        let Some(path) = &sources.keys else { return Ok(Self::default()) };
        let budgets = by_id(sources.budgets.as_deref(), "budget_id", "budgets", Ok)?;
        let accounts = |path, id, page| by_id(path, id, page, |row| Account::with_models(&row, id));
        let teams = accounts(sources.teams.as_deref(), "team_id", "teams")?;
        let users = accounts(sources.users.as_deref(), "user_id", "users")?;
        let usual = ["blocked", "expires", "team_id", "rpm_limit", "tpm_limit", "max_budget", "spend"];
        let rows = table::read(path, "token", "keys", |row| {
            Ok((KeyRow::of(&row, &budgets)?, usual.map(|column| row.has(column))))
        })?;
        let file = crate::text::name(path);
        let absent = usual.iter().enumerate().filter(|(index, _)| !rows.iter().any(|(_, has)| has[*index]));
        let absent: Vec<_> = absent.map(|(_, column)| *column).collect();
        if rows.is_empty() {
            notes.add(&file, "holds no key");
        } else if !absent.is_empty() {
            notes.add(&file, format!("has no column {}; each is taken as not set", absent.join(", ")));
        }
        let keys: Vec<_> = rows.into_iter().map(|(key, _)| key).collect();
        let mut hashes = HashSet::new();
        for key in &keys {
            ensure!(hashes.insert(key.hash), "{}: token: this key is listed twice", key.account.place);
        }
        if sources.users.is_none() && keys.iter().any(|key| key.user_id.is_some()) {
            notes.add(&file, "the model lists, limits and budgets of these keys' users do NOT apply; pass them with --users");
        }
        Ok(Self { keys, teams, users })
    }

    pub fn model_names(&self) -> BTreeSet<String> {
        let accounts =
            self.keys.iter().map(|key| &key.account).chain(self.teams.values()).chain(self.users.values());
        accounts.flat_map(|account| &account.models).cloned().collect()
    }
}

fn by_id<T>(
    path: Option<&Path>,
    id: &str,
    page: &str,
    read: impl Fn(Row) -> Result<T>,
) -> Result<HashMap<String, T>> {
    let mut rows = HashMap::new();
    let Some(path) = path else { return Ok(rows) };
    let identify = |row: Row| Ok((row.place.clone(), row.text(id).unwrap_or_default(), read(row)?));
    for (place, name, row) in table::read(path, id, page, identify)? {
        ensure!(rows.insert(name, row).is_none(), "{place}: {id}: it is listed twice");
    }
    Ok(rows)
}

impl KeyRow {
    fn of(row: &Row, budgets: &HashMap<String, Row>) -> Result<Self> {
        let hash = serde_json::from_value(row.text("token").into());
        let hash = hash.map_err(|_| row.mistake("token", "the key's SHA-256, as 64 hex digits"))?;
        let mut account = Account::with_models(row, "")?;
        let (nested, budget_id) = (row.nested("litellm_budget_table")?, row.text("budget_id"));
        let budget = match budget_id.as_ref().and_then(|id| budgets.get(id)).or(nested.as_ref()) {
            None => budget_id.map(Err),
            Some(shared) => {
                // Each key counts against the row by itself, and what the key sets comes first.
                let budget = Account::of(shared, "budget_id")?;
                account.rates = std::array::from_fn(|index| account.rates[index].or(budget.rates[index]));
                account.allowance = Allowance::read(&[row, shared], &mut account.remarks)?;
                Some(Ok(Account {
                    models: shared.list("allowed_models")?,
                    rates: Rates::default(),
                    ..budget
                }))
            }
        };
        let is_hint = |name: &String| {
            name.starts_with("sk-...") && name.len() <= 10 && name.bytes().all(|it| it.is_ascii_graphic())
        };
        Ok(Self {
            account,
            hash,
            alias: row.text("key_alias"),
            hint: row.text("key_name").filter(is_hint),
            expires: row.time("expires")?,
            team_id: row.text("team_id"),
            user_id: row.text("user_id"),
            budget,
        })
    }
}

impl Account {
    fn with_models(row: &Row, id: &str) -> Result<Self> {
        ensure!(
            row.has("models"),
            "{}: models: is missing, and would mean every model; export all columns",
            row.place
        );
        Self::of(row, id)
    }

    fn of(row: &Row, id: &str) -> Result<Self> {
        let (metadata, mut remarks) = (row.json("metadata")?, Vec::new());
        let mut rates =
            [row.count("rpm_limit")?, row.count("tpm_limit")?, row.count("max_parallel_requests")?];
        for (rate, name) in rates.iter_mut().zip(["model_rpm_limit", "model_tpm_limit"]) {
            let column = row.json(name)?;
            let by_model = [&metadata[name], &column].into_iter().filter_map(Value::as_object).flatten();
            let limit = |value: &Value| value.as_f64().or_else(|| value.as_str()?.parse().ok());
            if let Some(lowest) = by_model.filter_map(|(_, value)| limit(value)).map(|it| it as u64).min() {
                remarks.push(format!("{name}: pult has no limit for one model, so the lowest holds for all"));
                *rate = limits::lower(*rate, Some(lowest));
            }
        }
        if let Some(daily) = row.count("tpd_limit")? {
            remarks.push("tpd_limit: pult has no limit for a day, so it is spread over the minutes".into());
            rates[1] = limits::lower(rates[1], Some(daily / MINUTES_A_DAY));
        }
        let mut withheld = Vec::new();
        for (column, reason) in
            [("model_max_budget", "has no budget for one model"), ("aliases", "has no aliases for one key")]
        {
            let names =
                Vec::from_iter(row.json(column)?.as_object().into_iter().flat_map(|it| it.keys().cloned()));
            if !names.is_empty() {
                remarks
                    .push(format!("{column}: pult {reason}, so these are not granted: {}", names.join(", ")));
            }
            withheld.extend(names);
        }
        for column in [
            "access_group_ids",
            "model_id",
            "router_settings",
            "config",
            "budget_fallbacks",
            "soft_budget",
            "auto_rotate",
        ] {
            if is_filled(row, column) {
                remarks.push(format!("{column}: not carried over: pult has no such setting"));
            }
        }
        Ok(Self {
            place: row.place.clone(),
            id: row.text(id).unwrap_or_default(),
            models: row.list("models")?,
            member_models: row.list("default_team_member_models")?,
            withheld,
            rates,
            allowance: Allowance::read(&[row], &mut remarks)?,
            is_blocked: row.flag("blocked")? || metadata["scim_active"] == false,
            has_member_budget: !metadata["team_member_budget_id"].is_null(),
            email: row.text("user_email"),
            obstacle: obstacle(row, &metadata, id == "user_id")?,
            remarks,
        })
    }
}

fn is_blank(text: &str) -> bool {
    ["{}", "[]", "null", "false", "f"].contains(&text.to_lowercase().as_str())
}

fn is_filled(row: &Row, column: &str) -> bool {
    row.text(column).is_some_and(|text| !is_blank(&text))
}

fn obstacle(row: &Row, metadata: &Value, is_user: bool) -> Result<Option<String>> {
    let routes = row.list("allowed_routes")?;
    let is_for_models = !matches!(row.text("key_type").as_deref(), Some("management" | "read_only"));
    if !is_for_models || !routes.is_empty() && !routes.iter().any(|route| route == "llm_api_routes") {
        return Ok(Some("allowed_routes, and a key of pult opens every route of its models".into()));
    }
    // A user's organization does not bind the user's keys.
    let mut parents = ["organization_id", "org_id", "project_id"].into_iter().filter(|_| !is_user);
    if let Some(column) = parents.find(|column| is_filled(row, column)) {
        return Ok(Some(format!(
            "{column}, whose models and budget are not read; empty the column to do without them"
        )));
    }
    let in_column = ["policies", "budget_limits"].into_iter().find(|column| is_filled(row, column));
    let in_metadata = UNENFORCEABLE.into_iter().find(|name| !is_blank(&metadata[name].to_string()));
    Ok(in_column.or(in_metadata).map(|name| format!("{name}, which pult cannot enforce")))
}
