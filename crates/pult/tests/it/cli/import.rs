//! Moving in from LiteLLM.

use std::time::Duration;

use pult_api::secret::Sha256;
use pult_api::time::Time;
use serde_json::{Value, json};

use super::shell::{Platform, Shell};
use crate::harness::{Answer, Api, Server, Upstream, wait_until};

const IMPORT: [&str; 7] = ["import", "litellm", "config.yaml", "--keys", "keys", "--teams", "teams"];

/// A call of the test's upstream costs 1.
fn config(url: &str) -> String {
    format!(
        "model_list:
  - model_name: chat
    litellm_params: &shared {{model: openai/x, api_base: '{url}', api_key: literal-secret, input_cost_per_token: 0.1}}
  - model_name: модель/大
    litellm_params: {{<<: *shared, model: hosted_vllm/y}}
router_settings: {{num_retries: 1, fallbacks: [{{chat: [модель/大]}}]}}
general_settings: {{master_key: master-secret}}
"
    )
}

fn row(name: &str, columns: Value) -> Value {
    let mut row = json!({"token": Sha256::of(format!("sk-{name}")), "key_alias": name, "key_name": "sk-...abcd", "models": []});
    json_patch::merge(&mut row, &columns);
    row
}

fn installation(keys: &[Value]) -> (Platform, Api, Upstream) {
    let (server, upstream) = (Server::start(), Upstream::start());
    let admin = server.with(&server.credential);
    let platform = Platform::around(server);
    platform.write("config.yaml", config(&upstream.url));
    platform.write("keys", json!({"keys": keys, "total_pages": 1}).to_string());
    platform.write("teams", "team_id,models,blocked,max_budget,spend\nshut,{},t,,0\npool,{chat},f,10,8.5\n");
    (platform, admin, upstream)
}

fn id_of(admin: &Api, name: &str) -> String {
    admin.items("keys").iter().find(|key| key["name"] == name).unwrap()["id"].as_str().unwrap().into()
}

#[test]
fn keys_keep_their_models_limits_budgets_and_expiry() {
    let (platform, admin, _upstream) = installation(&[
        row("free", json!({})),
        row("slow", json!({"rpm_limit": 1, "models": ["chat"]})),
        row("poor", json!({"max_budget": 5, "spend": 4.5, "budget_duration": "30d"})),
        row("brief", json!({"expires": "2999-01-01T00:00:00"})),
        row("one", json!({"team_id": "pool"})),
        row("two", json!({"team_id": "pool"})),
        row("blocked", json!({"blocked": true})),
        row("shut", json!({"team_id": "shut"})),
        row("stray", json!({"team_id": "unknown"})),
        row("old", json!({"expires": "2020-01-01T00:00:00"})),
        row("admin", json!({"allowed_routes": ["management_routes"]})),
        row("lost", json!({"models": ["gone"]})),
    ]);
    platform.pult(&IMPORT).exits(0).says("master key will not work").prints("keys left out: 6");
    let call = |name: &str, model| admin.with(&format!("sk-{name}")).chat(model).status;
    assert_eq!(call("brief", "chat"), 200);
    assert_eq!([call("free", "chat"), call("free", "модель/大")], [200, 200]);
    assert_eq!([call("slow", "модель/大"), call("slow", "chat"), call("slow", "chat")], [404, 200, 429]);
    assert_eq!([call("poor", "chat"), call("poor", "chat")], [200, 429]);
    assert_eq!(
        [call("one", "модель/大"), call("one", "chat"), call("two", "chat"), call("one", "chat")],
        [404, 200, 200, 429]
    );
    for name in ["blocked", "shut", "stray", "old", "admin", "lost"] {
        assert_eq!(call(name, "chat"), 401, "{name}");
    }
    for (bearer, header, value) in [
        ("sk-free", "x-api-key", "placeholder"),
        ("placeholder", "x-api-key", "sk-free"),
        ("placeholder", "api-key", "sk-free"),
        ("sk-other", "x-litellm-api-key", "Bearer sk-free"),
    ] {
        Answer::of(admin.with(bearer).request("GET", "/models").header(header, value)).is(200);
    }
    let shown = json!([admin.items("keys"), admin.items("audit"), admin.items("operations")]).to_string();
    assert!(shown.contains("sk-...abcd") && !shown.contains(&Sha256::of("sk-free").to_string()));

    assert_eq!(admin.read(&format!("keys/{}", id_of(&admin, "brief")))["expiresAt"], "2999-01-01T00:00:00Z");
    platform
        .write("keys", row("brief", json!({"expires": Time::now() + Duration::from_secs(4)})).to_string());
    platform.pult(&IMPORT).ok();
    wait_until("the key expires", || platform.gateway_status("sk-brief") == 401);
}

#[test]
fn a_second_import_only_takes_away() {
    let mut keys = ["revoked", "rotated", "deleted", "narrowed", "blocked"]
        .map(|name| row(name, json!({"max_budget": 99, "spend": 0.1})));
    let (platform, admin, _upstream) = installation(&keys);
    platform.pult(&IMPORT).ok();
    let operations = admin.ids("operations");
    let again = platform.pult(&IMPORT).exits(0).prints("0 created, 0 changed, 0 revoked");
    assert!(!again.stderr.contains("kept"), "{again:?}");
    assert_eq!(admin.ids("operations"), operations);

    for (verb, name) in [("revoke", "revoked"), ("rotate", "rotated"), ("revoke", "deleted")] {
        platform.pult(&["key", verb, &id_of(&admin, name)]).ok();
    }
    admin.done(admin.delete(&format!("keys/{}", id_of(&admin, "deleted"))));
    admin.done(admin.patch(&format!("keys/{}", id_of(&admin, "narrowed")), json!({"modelIds": ["chat"]})));
    keys[4]["blocked"] = true.into();
    platform.write("keys", json!(keys).to_string());
    platform.pult(&IMPORT).exits(0).says("never widens").prints("0 created, 0 changed, 1 revoked");
    for name in ["revoked", "rotated", "deleted", "blocked"] {
        assert_eq!(platform.gateway_status(&format!("sk-{name}")), 401, "{name}");
    }
    assert_eq!(admin.with("sk-narrowed").chat("модель/大").status, 404);
}

fn tier_of(admin: &Api, name: &str) -> Value {
    admin.read(&format!("keys/{}", id_of(admin, name)))["tierId"].clone()
}

#[test]
fn a_budget_that_a_team_gains_is_not_given_whole_to_each_member() {
    let member = |name| row(name, json!({"team_id": "t", "user_id": name}));
    let (platform, admin, _upstream) = installation(&[member("ada"), member("bob")]);
    platform.write("teams", "team_id,models,max_budget,spend\nt,{},,0\n");
    platform.pult(&IMPORT).ok();
    platform.write("teams", "team_id,models,max_budget,spend\nt,{},30,28.5\n");
    platform.write("keys", json!(["ada", "bob", "new"].map(member)).to_string());
    platform.pult(&IMPORT).exits(0).says("an equal share, 10 (total)");
    for name in ["ada", "bob", "new"] {
        assert_eq!(tier_of(&admin, name), "litellm-10usd-total");
        assert_eq!([(); 2].map(|()| admin.with(&format!("sk-{name}")).chat("chat").status), [200, 429]);
    }
    platform.pult(&IMPORT).exits(0).prints("0 created, 0 changed, 0 revoked");
}

#[test]
fn a_withdrawn_model_is_taken_away_unless_only_a_variable_is_missing() {
    let keys = [row("both", json!({})), row("one", json!({"models": ["модель/大"]}))];
    let (platform, admin, upstream) = installation(&keys[..1]);
    platform.pult(&IMPORT).ok();
    platform.write("keys", json!(keys).to_string());
    platform.pult(&IMPORT).ok();
    let import = |params| {
        platform.write("config.yaml", config(&upstream.url).replace("model: hosted_vllm/y}", params));
        platform.pult(&IMPORT).exits(0)
    };
    import("model: os.environ/UNSET_MODEL}").says("it KEEPS").prints("0 changed, 0 revoked");
    assert_eq!(admin.with("sk-one").chat("модель/大").status, 200);
    import("model: hosted_vllm/y}\n    model_info: {blocked: true}").prints("2 changed, 1 revoked");
    assert_eq!(["chat", "модель/大"].map(|model| admin.with("sk-both").chat(model).status), [200, 404]);
    assert_eq!(admin.read("routes/chat")["targets"].as_array().unwrap().len(), 1);
    assert_eq!(platform.gateway_status("sk-one"), 401);
}

#[test]
fn trouble_in_the_catalog_holds_up_no_revocation() {
    let (platform, admin, upstream) = installation(&[row("free", json!({}))]);
    let with_alias = |alias| {
        let settings = format!("model_group_alias: {{{alias}}}, num_retries");
        platform.write("config.yaml", config(&upstream.url).replace("num_retries", &settings));
    };
    with_alias("best: модель/大");
    platform.pult(&IMPORT).ok();
    let targets = admin.read("routes/best")["targets"].clone();
    platform
        .write("keys", json!([row("free", json!({})), row("few", json!({"models": ["chat"]}))]).to_string());
    with_alias("best: chat");
    platform.pult(&IMPORT).exits(0).says("routes/best has another targets");
    assert_eq!(admin.read("routes/best")["targets"], targets);

    admin.done(admin.patch("routes/best", json!({"labels": {"imported-from": null}})));
    platform.write("keys", row("free", json!({"blocked": true})).to_string());
    platform.pult(&IMPORT).exits(1).says("these ids are in use");
    assert_eq!(platform.gateway_status("sk-free"), 401);
}

#[test]
fn a_later_import_takes_each_lower_limit_and_lists_absent_keys() {
    let undated = row("undated", json!({"max_budget": 5, "spend": 4, "budget_duration": "1d"}));
    let mixed = |rpm, tpm| row("mixed", json!({"rpm_limit": rpm, "tpm_limit": tpm}));
    let (platform, admin, _upstream) =
        installation(&[mixed(10, 900), undated.clone(), row("old", json!({}))]);
    platform.pult(&IMPORT).ok();
    let as_of_an_earlier_day = json!({"priorSpend": {"amount": 4, "until": "2020-01-01T00:00:00Z"}});
    admin.done(admin.patch(&format!("keys/{}", id_of(&admin, "undated")), as_of_an_earlier_day));
    platform.write("keys", json!([mixed(20, 500), undated]).to_string());
    let revoke = format!("pult key revoke {} -n default", id_of(&admin, "old"));
    platform.pult(&IMPORT).exits(0).says("key old: is not in the export").says(&revoke).prints(" 1 changed");
    assert_eq!(tier_of(&admin, "mixed"), "litellm-10rpm-500tpm");
    platform.pult(&revoke.split(' ').skip(1).collect::<Vec<_>>()).ok();
    let again = platform.pult(&IMPORT).exits(0).prints("0 created, 0 changed, 0 revoked");
    assert!(!again.stderr.contains("STILL WORKS"), "{again:?}");
}

#[test]
fn a_dry_run_holds_no_secret_and_can_be_applied() {
    let (platform, admin, _upstream) = installation(&[row("free", json!({}))]);
    let run = platform.pult(&[&IMPORT[..], &["--dry-run"]].concat()).exits(0);
    assert!(!format!("{run:?}").contains("-secret"), "{run:?}");
    platform.pult_reading(&["apply", "-f", "-"], &run.stdout).ok();
    assert_eq!(admin.with("sk-free").chat("chat").status, 200);
    platform.pult_reading(&["diff", "--exit-code", "-f", "-"], &run.stdout).ok();

    let key = |secret: &str| {
        let owner = json!({"type": "service", "id": "s"});
        json!({"owner": owner, "tierId": "litellm-unlimited", "modelIds": ["chat"], "secretHash": Sha256::of(secret)})
    };
    admin.post("keys", key("sk-free")).problem(409, "already_exists");
    admin.post("keys", key(&admin.credential)).problem(409, "already_exists");
    let bound = json!({"role": "admin", "subject": {"type": "human", "id": "ada"}, "namespace": "default"});
    admin.issue("tokens", bound).post("keys", key("sk-new")).is(403);
    assert!(admin.post("keys", key("sk-new")).is(201).get("oneTimeSecret").is_none());
}

#[test]
fn more_documents_than_one_plan_takes_are_checked_together() {
    let keys: Vec<_> = (0..1001).map(|index| row(&index.to_string(), json!({}))).collect();
    let (platform, ..) = installation(&keys);
    let documents = platform.pult(&[&IMPORT[..], &["--dry-run"]].concat()).ok();
    platform.write("all.yaml", documents);
    platform.pult(&["diff", "-f", "all.yaml"]).exits(0).says("1007 to create");
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let (shell, hash) = (Shell::new(), Sha256::of("sk-ключ"));
    let columns = json!({"models": ["chat", "a,b"], "max_budget": 1.5, "expires": "2999-01-02T03:04:05", "blocked": false});
    let (clean, key) = (config("http://127.0.0.1:9/v1"), row("ключ", columns));
    let documents = |config: &str, keys: &str| {
        shell.write("config.yaml", config);
        shell.write("keys", keys);
        shell.pult(&[&IMPORT[..5], &["--dry-run"]].concat())
    };
    let expected =
        documents(&clean, &json!([key]).to_string()).exits(0).prints("2999-01-02T03:04:05Z").stdout;
    let header = "token,key_alias,key_name,models,max_budget,expires,blocked";
    let psql =
        format!("{header}\n{hash},ключ,sk-...abcd,\"{{chat,\"\"a,b\"\"}}\",1.5,2999-01-02 03:04:05,f\n");
    let sheet = format!(
        "Keys\n{}\n;;;;;;\n {hash} ;ключ;sk-...abcd;\"{{chat,\"\"a,b\"\"}}\";1,5;2999-01-02 03:04:05;FALSE\n",
        header.to_uppercase().replace(',', "; ")
    );
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for keys in [&format!("\n{key}\n\n"), &format!("{:#}", json!({"keys": [key]})), &psql, &sheet] {
        assert_eq!(documents(&windows(&clean), &windows(keys)).ok(), expected, "{keys}");
    }
    shell.write("parts/models.yaml", format!("include: [../config.yaml]\n{}", clean.replace(": ", ":   ")));
    let including =
        "include: [parts/models.yaml]\nrouter_settings: {timeout: 1}\nrouter_settings: {timeout: 2}\n";
    assert_eq!(documents(including, &psql).ok(), expected);
    documents("include: [absent.yaml]", &psql)
        .exits(1)
        .says("config.yaml:1: include[0]: cannot read absent.yaml");
    documents(&clean, &psql.replace("2999-01-02", "1/2/2999"))
        .exits(1)
        .says("keys:2: expires: expected a time");
    documents(&clean, &psql.replace("models", "other")).exits(1).says("keys:2: models: is missing");
}
