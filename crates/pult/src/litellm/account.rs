//! The rows of keys, teams, users and budgets, which restrict a call in the same terms.

use std::cell::Cell;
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

/// The columns whose absence lets a key do more.
const KEY_COLUMNS: [&str; 7] =
    ["blocked", "expires", "team_id", "rpm_limit", "tpm_limit", "max_budget", "spend"];
const TEAM_COLUMNS: [&str; 5] = ["blocked", "rpm_limit", "tpm_limit", "max_budget", "spend"];
const USER_COLUMNS: [&str; 4] = ["rpm_limit", "tpm_limit", "max_budget", "spend"];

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
    pub is_admin: bool,
    /// A user's teams, if the export has them.
    pub team_ids: Option<Vec<String>>,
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
        let mut accounts = |path: Option<&Path>, id, page, usual| -> Result<_> {
            let columns = Columns::new(usual);
            let accounts = by_id(path, id, page, |row| Account::with_models(columns.see(&row), id))?;
            if let Some(path) = path.filter(|_| !accounts.is_empty()) {
                columns.list_absent(path, notes);
            }
            Ok(accounts)
        };
        let teams = accounts(sources.teams.as_deref(), "team_id", "teams", &TEAM_COLUMNS)?;
        let users = accounts(sources.users.as_deref(), "user_id", "users", &USER_COLUMNS)?;
        let (file, columns) = (crate::text::name(path), Columns::new(&KEY_COLUMNS));
        let keys = table::read(path, "token", "keys", |row| KeyRow::of(columns.see(&row), &budgets))?;
        match keys.is_empty() {
            true => notes.add(&file, "holds no key"),
            false => columns.list_absent(path, notes),
        }
        let mut hashes = HashSet::new();
        for key in &keys {
            ensure!(hashes.insert(key.hash), "{}: token: this key is listed twice", key.account.place);
        }
        if sources.users.is_none() && keys.iter().any(|key| key.user_id.is_some()) {
            notes.add(&file, "the model lists, limits and budgets of these keys' users do NOT apply; pass them with --users");
        }
        if let Some(path) = &sources.users {
            for id in keys.iter().filter_map(|key| key.user_id.as_ref()).collect::<BTreeSet<_>>() {
                if !users.contains_key(id) {
                    let text =
                        format!("has no user {id}, whose models, limits and budget therefore do NOT apply");
                    notes.add(&crate::text::name(path), text);
                }
            }
        }
        let is_members = |key: &KeyRow| key.team_id.as_ref().is_some_and(|id| teams.contains_key(id));
        if keys.iter().any(is_members) {
            notes.add(&file, "a team member's own allowed_models, limits and budget (LiteLLM_TeamMembership) are not read, and do NOT apply");
        }
        Ok(Self { keys, teams, users })
    }

    pub fn model_names(&self) -> BTreeSet<String> {
        let accounts =
            self.keys.iter().map(|key| &key.account).chain(self.teams.values()).chain(self.users.values());
        accounts.flat_map(|account| &account.models).cloned().collect()
    }
}

/// Finds the columns that no row has. JSON may leave out what is null, so that is no mistake.
struct Columns(Vec<(&'static str, Cell<bool>)>);

impl Columns {
    fn new(names: &[&'static str]) -> Self {
        Self(names.iter().map(|name| (*name, Cell::new(false))).collect())
    }

    fn see<'a>(&self, row: &'a Row) -> &'a Row {
        self.0.iter().filter(|(name, _)| row.has(name)).for_each(|(_, is_seen)| is_seen.set(true));
        row
    }

    fn list_absent(&self, path: &Path, notes: &mut Notes) {
        let absent = self.0.iter().filter(|(_, is_seen)| !is_seen.get()).map(|(name, _)| *name);
        let (ending, others): (Vec<_>, _) = absent.partition(|name| ["blocked", "expires"].contains(name));
        for (names, outcome) in [
            (ending, "if the export left that out, keys that LiteLLM refuses WILL WORK in pult"),
            (others, "each is taken as not set"),
        ] {
            if !names.is_empty() {
                notes.add(&crate::text::name(path), format!("has no column {}; {outcome}", names.join(", ")));
            }
        }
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
        for name in ["model_itpm_limit", "model_otpm_limit"] {
            if !is_blank(&metadata[name].to_string()) || is_filled(row, name) {
                remarks
                    .push(format!("{name}: not carried over: pult limits input and output tokens together"));
            }
        }
        let (mut withheld, aliases) = (Vec::new(), aliases(row)?);
        for (column, by_name, reason) in [
            ("model_max_budget", &row.json("model_max_budget")?, "has no budget for one model"),
            ("aliases", &aliases, "has no aliases for one key or team"),
        ] {
            let names = Vec::from_iter(by_name.as_object().into_iter().flat_map(|it| it.keys().cloned()));
            if !names.is_empty() {
                remarks
                    .push(format!("{column}: pult {reason}, so these are not granted: {}", names.join(", ")));
            }
            withheld.extend(names);
        }
        for column in [
            "access_group_ids",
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
            is_admin: row.text("user_role").is_some_and(|role| role == "proxy_admin"),
            team_ids: row.list("teams").ok().filter(|_| row.has("teams")),
            obstacle: obstacle(row, &metadata, &aliases, id == "user_id")?,
            remarks,
        })
    }
}

/// A team's are in a table of their own, which an export may have joined or nested.
fn aliases(row: &Row) -> Result<Value> {
    match row.nested("litellm_model_table")? {
        Some(table) => table.json("model_aliases"),
        None => row.json("aliases"),
    }
}

fn is_blank(text: &str) -> bool {
    ["{}", "[]", "null", "false", "f"].contains(&text.to_lowercase().as_str())
}

fn is_filled(row: &Row, column: &str) -> bool {
    row.text(column).is_some_and(|text| !is_blank(&text))
}

fn obstacle(row: &Row, metadata: &Value, aliases: &Value, is_user: bool) -> Result<Option<String>> {
    let routes = row.list("allowed_routes")?;
    let is_for_models = !matches!(row.text("key_type").as_deref(), Some("management" | "read_only"));
    if !is_for_models || !routes.is_empty() && !routes.iter().any(|route| route == "llm_api_routes") {
        return Ok(Some("allowed_routes, and a key of pult opens every route of its models".into()));
    }
    if is_filled(row, "model_id") && !aliases.is_object() {
        let advice = "add the column aliases from LiteLLM_ModelTable";
        return Ok(Some(format!("model_id, whose aliases may send a name to another model; {advice}")));
    }
    // A user's organization does not bind the user's keys.
    let mut parents =
        ["organization_id", "org_id", "project_id", "agent_id"].into_iter().filter(|_| !is_user);
    if let Some(column) = parents.find(|column| is_filled(row, column)) {
        return Ok(Some(format!(
            "{column}, whose models and budget are not read; empty the column to do without them"
        )));
    }
    let in_column = ["policies", "budget_limits"].into_iter().find(|column| is_filled(row, column));
    let in_metadata = UNENFORCEABLE.into_iter().find(|name| !is_blank(&metadata[name].to_string()));
    Ok(in_column.or(in_metadata).map(|name| format!("{name}, which pult cannot enforce")))
}
