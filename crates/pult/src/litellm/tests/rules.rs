//! One small installation for each rule.

use pult_api::secret::Sha256;
use secrecy::ExposeSecret as _;

use crate::litellm::*;

const TWO_MODELS: &str = "
model_list:
  - {model_name: a, litellm_params: {model: openai/a}}
  - {model_name: b, litellm_params: {model: hosted_vllm/b, api_base: 'http://vllm.invalid/v1'}}
";

/// `files` holds the rows of each option. A row without `models` may call all.
fn converted(config: &str, mut files: Value) -> Conversion {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let mut file = |name: &str| {
        let content = files.get_mut(name)?;
        for (index, row) in content.as_array_mut().into_iter().flatten().enumerate() {
            row["token"] = json!(Sha256::of(index.to_string()));
            row.as_object_mut().unwrap().entry("models").or_insert(json!([]));
        }
        Some(write(name, content.to_string()))
    };
    let [keys, teams, users, budgets, prices] =
        ["keys", "teams", "users", "budgets", "prices"].map(&mut file);
    let (config, whole_rate_limits) = (write("config", config.into()), files["whole"] == true);
    convert(&Sources { config, keys, teams, users, budgets, prices, whole_rate_limits }, HashMap::new())
        .unwrap()
}

impl Conversion {
    fn grant(&self, index: usize) -> Option<&Grant> {
        let id = ids::of_key(Sha256::of(index.to_string()));
        self.keys.iter().find(|key| key.id == id).unwrap().grant()
    }

    /// Of each key in the order of the rows; `-` if it is left out.
    fn each(&self, show: impl Fn(&Grant) -> String) -> Vec<String> {
        (0..self.keys.len()).map(|index| self.grant(index).map_or("-".into(), &show)).collect()
    }

    fn models(&self) -> Vec<String> {
        self.each(|grant| Vec::from_iter(grant.model_ids.clone()).join(" "))
    }

    fn limits(&self) -> Vec<String> {
        self.each(|grant| grant.limits.id().replace("litellm-", ""))
    }

    fn draft(&self, id: &str) -> &Draft {
        self.catalog.iter().find(|draft| draft.text("id") == id).unwrap()
    }

    fn provider_of(&self, model: &str) -> &Draft {
        self.draft(self.draft(model).text("providerId"))
    }

    fn times_listed(&self, text: &str) -> usize {
        self.notes.0.iter().filter(|note| note.contains(text)).count()
    }
}

#[test]
fn what_cannot_be_known_or_kept_is_listed_once() {
    let metadata = json!({"model_itpm_limit": {"a": 1}, "model_otpm_limit": {"a": 1}});
    let keys = json!([
        {"team_id": "t", "user_id": "u", "max_budget": 1, "metadata": metadata},
        {"team_id": "t", "user_id": "u"},
    ]);
    let conversion = converted(TWO_MODELS, json!({"keys": keys, "teams": [{"team_id": "t"}], "users": []}));
    for text in [
        "teams: has no column blocked; if the export left that out, keys that LiteLLM refuses WILL WORK",
        "keys: has no column blocked, expires; if",
        "has no user u",
        "model_itpm_limit",
        "model_otpm_limit",
        "a team member's own allowed_models",
        "b has no price",
    ] {
        assert_eq!(conversion.times_listed(text), 1, "{text}: {:#?}", conversion.notes.0);
    }
    let sparse = converted(TWO_MODELS, json!({"keys": [{}, {"blocked": true, "expires": null}]}));
    assert_eq!(sparse.models(), ["a b", "-"]);
    assert_eq!(sparse.times_listed("WILL WORK"), 0);
}

#[test]
fn a_teams_aliases_and_an_agent_leave_no_key_wider() {
    let teams = json!([
        {"team_id": "unknown", "model_id": 1},
        {"team_id": "joined", "model_id": 2, "aliases": r#"{"a": "b"}"#},
        {"team_id": "nested", "model_id": 3, "litellm_model_table": {"model_aliases": {"b": "a"}}},
    ]);
    let keys =
        json!([{"team_id": "unknown"}, {"team_id": "joined"}, {"team_id": "nested"}, {"agent_id": "x"}]);
    assert_eq!(converted(TWO_MODELS, json!({"keys": keys, "teams": teams})).models(), ["-", "b", "a", "-"]);
}

#[test]
fn a_personal_key_can_be_held_to_its_users_teams() {
    let files = json!({
        "keys": [{"user_id": "member"}, {"user_id": "alone"}, {"user_id": "admin"}, {"user_id": "absent"}, {}],
        "teams": [{"team_id": "t", "models": ["a"]}, {"team_id": "shut", "blocked": true}],
        "users": [
            {"user_id": "member", "teams": ["t", "shut"]},
            {"user_id": "alone", "teams": []},
            {"user_id": "admin", "teams": [], "user_role": "proxy_admin"},
        ],
    });
    assert_eq!(converted(TWO_MODELS, files.clone()).models(), ["a b"; 5]);
    let config = format!("{TWO_MODELS}litellm_settings: {{personal_key_model_access_from_teams: true}}");
    assert_eq!(converted(&config, files).models(), ["a", "-", "a b", "-", "a b"]);
}

#[test]
fn a_providers_pattern_covers_its_bare_names() {
    let config = "
model_list:
  - {model_name: gpt-4o, litellm_params: {model: openai/gpt-4o}}
  - {model_name: gpt-4.1, litellm_params: {model: openai/renamed}}
  - {model_name: gpt-oss, litellm_params: {model: openai/gpt-oss}}
  - {model_name: claude-opus-4, litellm_params: {model: anthropic/claude-opus-4}}
";
    let keys = json!([{"models": ["openai/*"]}, {"models": ["anthropic/*"]}]);
    assert_eq!(converted(config, json!({"keys": keys})).models(), ["gpt-4o", "claude-opus-4"]);
    let prices = json!({"gpt-4.1": {"litellm_provider": "openai"}});
    assert_eq!(converted(config, json!({"keys": keys, "prices": prices})).models(), ["gpt-4.1", "-"]);
}

#[test]
fn a_shared_rate_cuts_own_limits_only_if_they_exceed_it() {
    for (own, whole, expected) in [
        (json!([90, 10]), false, "90rpm 10rpm"),
        (json!([80, null, null]), false, "80rpm 10rpm 10rpm"),
        (json!([100, null]), false, "100rpm 1rpm"),
        (json!([10, 70, 500]), false, "10rpm 45rpm 45rpm"),
        (json!([null, null]), false, "50rpm 50rpm"),
        (json!([10, 70, 500, null]), true, "10rpm 70rpm 100rpm 100rpm"),
    ] {
        let keys: Value =
            own.as_array().unwrap().iter().map(|own| json!({"team_id": "t", "rpm_limit": own})).collect();
        let files = json!({"keys": keys, "teams": [{"team_id": "t", "rpm_limit": 100}], "whole": whole});
        assert_eq!(converted(TWO_MODELS, files).limits().join(" "), expected);
    }
}

#[test]
fn two_budgets_become_one_that_breaks_neither() {
    for (daily, duration, spend, expected, prior) in [
        (5, Some("30d"), 0, "5usd-day", None),
        (5, Some("30d"), 868, "5usd-day", Some("3")),
        (50, Some("30d"), 0, "30usd-day", None),
        (900, Some("30d"), 0, "900usd-month", None),
        (5, None, 0, "5usd-total", None),
    ] {
        let reset = "2999-01-01T00:00:00Z";
        let team = json!({"team_id": "t", "max_budget": 930, "spend": spend, "budget_duration": duration, "budget_reset_at": reset});
        let key = json!({"team_id": "t", "max_budget": daily, "budget_duration": "1d"});
        let conversion = converted(TWO_MODELS, json!({"keys": [key], "teams": [team]}));
        assert_eq!(conversion.limits(), [expected]);
        assert_eq!(conversion.times_listed("(day) becomes"), usize::from(expected != "5usd-day"));
        let spend = conversion.grant(0).unwrap().prior_spend();
        let spend = spend.map(|it| format!("{} until {}", it.amount, it.until.unwrap()));
        assert_eq!(spend, prior.map(|amount| format!("{amount} until {reset}")));
    }
}

#[test]
fn a_budget_row_fills_in_what_its_key_leaves_unset() {
    let budget = json!({"budget_id": "b", "max_budget": 9, "budget_duration": "7d", "rpm_limit": 5, "allowed_models": ["a"]});
    let keys = json!([{"budget_id": "b"}, {"budget_id": "b", "rpm_limit": 7, "max_budget": 2}, {"budget_id": "absent"}]);
    let conversion = converted(TWO_MODELS, json!({"keys": keys, "budgets": [budget]}));
    assert_eq!(conversion.limits(), ["5rpm-9usd-week", "7rpm-2usd-week", "-"]);
    assert_eq!(conversion.models(), ["a", "a", "-"]);
}

#[test]
fn the_price_list_fills_in_what_the_config_leaves_unset() {
    let config = "
model_list:
  - {model_name: listed, litellm_params: {model: groq/x}}
  - {model_name: based, litellm_params: {model: openai/y, input_cost_per_token: 0.000007}, model_info: {base_model: groq/x}}
";
    let prices = json!({"groq/x": {"input_cost_per_token": 2.5e-6, "output_cost_per_token": 1e-5}});
    let conversion = converted(config, json!({"prices": prices}));
    assert_eq!(conversion.draft("listed").fields["price"], json!({"input": 2.5, "output": 10.0}));
    assert_eq!(conversion.draft("based").fields["price"], json!({"input": 7.0, "output": 10.0}));
}

#[test]
fn azure_takes_its_address_key_and_version_from_the_credential_list() {
    let config = "
credential_list:
  - credential_name: eu
    credential_values: {api_base: 'https://eu.invalid/', api_key: os.environ/EU_KEY, api_version: '2024-10-21'}
model_list:
  - {model_name: named, litellm_params: {model: azure/prod, litellm_credential_name: eu}}
  - {model_name: plain, litellm_params: {model: azure/prod, api_base: 'https://us.invalid'}}
  - {model_name: stored, litellm_params: {model: azure/prod, litellm_credential_name: other}}
";
    let conversion = converted(config, json!({}));
    for (model, endpoint, version, variable) in [
        ("named", "https://eu.invalid", "2024-10-21", "EU_KEY"),
        ("plain", "https://us.invalid", "2025-02-01-preview", "AZURE_API_KEY"),
    ] {
        let provider = conversion.provider_of(model);
        assert_eq!(["endpoint", "apiVersion"].map(|field| provider.text(field)), [endpoint, version]);
        assert_eq!(provider.fields["adapter"], json!(pult_api::snapshot::Adapter::AzureOpenai));
        assert_eq!(provider.fields["credentialFrom"], json!({"env": variable}));
        assert_eq!(conversion.draft(model).text("upstreamModel"), "prod");
    }
    assert_eq!(conversion.times_listed("stored is left out: its credential other"), 1);
}

#[test]
fn a_new_entry_swaps_no_written_keys() {
    let mut secrets = HashMap::new();
    for names in [&["m"][..], &["m", "z"], &["a", "m", "z"], &["a", "z"]] {
        let entry =
            |name| json!({"model_name": name, "litellm_params": {"model": "openai/x", "api_key": name}});
        let config = json!({"model_list": names.iter().map(entry).collect::<Value>()});
        let conversion = converted(&config.to_string(), json!({}));
        for name in names {
            let provider = conversion.provider_of(name);
            assert_eq!(provider.secret.as_ref().unwrap().expose_secret(), *name);
            assert_eq!(secrets.entry(provider.text("id").to_owned()).or_insert(name), &name);
        }
    }
}
