//! `router_settings`, `litellm_settings` and `general_settings`.

use std::collections::BTreeMap;

use super::Notes;
use super::config::{Config, Setting};

pub struct Routing {
    /// By the name that fails, or `*` for any.
    pub fallbacks: BTreeMap<String, Setting>,
    /// Whether a fallback is open only to keys that may call it by its name.
    pub checks_fallbacks: bool,
    pub aliases: Vec<(String, Setting)>,
    pub retries: Option<f64>,
    pub cooldown: Option<f64>,
    pub timeout: Option<f64>,
    pub user_budgets_bind_team_keys: bool,
    /// A key without a team may call only what one of its user's teams may.
    pub teams_bind_personal_keys: bool,
}

impl Routing {
    pub fn of(config: &mut Config, notes: &mut Notes) -> Self {
        let [mut router, mut library, mut general] =
            ["router_settings", "litellm_settings", "general_settings"].map(|name| config.section(name));
        let mut either = |name| router.take(name).or(library.take(name));
        let mut fallbacks = BTreeMap::new();
        for item in either("fallbacks").items() {
            if !item.value.is_object() {
                notes.add(&item.place(), "not carried over: expected a name with its list of fallbacks");
            }
            for (name, others) in item.entries() {
                fallbacks.entry(name).or_insert(others);
            }
        }
        if let Some(others) = Some(either("default_fallbacks")).filter(Setting::is_set) {
            fallbacks.entry("*".into()).or_insert(others);
        }
        let mut aliases = either("model_group_alias").entries();
        aliases.extend(either("model_alias_map").entries());
        for (_, target) in aliases.iter_mut().filter(|(_, target)| target.value.is_object()) {
            if target.take("hidden").flag() == Some(true) {
                notes.add(
                    &target.place(),
                    "hidden: not carried over: pult lists every name that a key may call",
                );
            }
            *target = target.take("model");
        }
        let timeout = either("timeout").or(either("request_timeout"));
        let [retries, cooldown, timeout] = [either("num_retries"), either("cooldown_time"), timeout]
            .map(|setting| config.variables.number(&setting, notes));
        let name = "personal_key_model_access_from_teams";
        let from_teams = library.take(name).or(general.take(name));
        let routing = Self {
            teams_bind_personal_keys: from_teams.is_set() && from_teams.flag() != Some(false),
            fallbacks,
            checks_fallbacks: general.take("enforce_fallback_model_access").flag() != Some(false),
            aliases,
            retries,
            cooldown,
            timeout,
            user_budgets_bind_team_keys: general.take("apply_user_budget_to_team_keys").flag() == Some(true),
        };
        for (name, setting) in [router, library, general].iter().flat_map(Setting::entries) {
            let is_as_in_pult = setting.value == "simple-shuffle" || !setting.is_set();
            if !is_as_in_pult {
                notes.add(&setting.place(), format!("not carried over: {}", reason(&name, &setting)));
            }
        }
        routing
    }

    /// The names that it refers to, which a wildcard may have served.
    pub fn model_names(&self) -> impl Iterator<Item = String> {
        let targets = self.fallbacks.values().chain(self.aliases.iter().map(|(_, target)| target));
        targets.flat_map(Setting::literals).chain(self.fallbacks.keys().cloned())
    }
}

fn reason(name: &str, setting: &Setting) -> &'static str {
    match name {
        "master_key" => {
            "the master key will not work in pult; give whatever calls models with it a key from `pult key create`"
        }
        "database_url" => {
            "the database is not read; export its tables for --keys, --teams, --users and --budgets"
        }
        "store_model_in_db" if setting.flag() != Some(false) => {
            "models in LiteLLM's database are not read; add them to model_list"
        }
        "routing_strategy" => "pult divides calls by weight",
        "context_window_fallbacks" | "content_policy_fallbacks" => {
            "pult hands a provider's complaint about a request to the caller"
        }
        "drop_params" => "pult forwards a request as the caller wrote it",
        "stream_timeout" => "pult has one timeout for the start of any answer",
        "max_budget" | "budget_duration" | "global_max_parallel_requests" => {
            "pult limits keys and owners, and not the installation as a whole"
        }
        "allowed_ips" | "allowed_routes" | "enforced_params" | "custom_auth" | "guardrails" => {
            "pult does not enforce this restriction; put it in front of the gateway"
        }
        _ if name.contains("callback") => "pult runs no callbacks; it has /metrics, traces and `pult usage`",
        _ => "pult has no such setting",
    }
}
