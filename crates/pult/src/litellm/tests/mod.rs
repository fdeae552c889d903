//! No key gains a model, judged by LiteLLM's rules written a second time.

mod rules;

use proptest::prelude::*;
use proptest::sample::subsequence;

use super::*;

const CONFIG: &str = "
model_list:
  - {model_name: a-1, litellm_params: {model: openai/a-1}, model_info: {access_groups: [beta]}}
  - {model_name: a-2, litellm_params: {model: openai/a-2}}
  - {model_name: b, litellm_params: {model: openai/b}, model_info: {access_groups: [beta]}}
  - {model_name: lost, litellm_params: {model: bedrock/lost}}
router_settings: {fallbacks: [{a-1: [b]}, {'*': [a-2]}], model_group_alias: {best: b}}
";
const ITEMS: [&str; 12] = [
    "a-1",
    "a-2",
    "b",
    "best",
    "lost",
    "beta",
    "a-*",
    "z*",
    "*",
    "all-proxy-models",
    "all-team-models",
    "no-default-models",
];

fn opens(list: &[&str], name: &str) -> bool {
    let items: &[&str] = match name {
        "a-1" => &["a-1", "a-*", "beta"],
        "a-2" => &["a-2", "a-*"],
        "b" => &["b", "beta"],
        _ => &["best", "b", "beta"],
    };
    list.is_empty()
        || list.iter().any(|item| items.contains(item) || ["*", "all-proxy-models"].contains(item))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_key_has_just_its_models_and_reaches_no_other(
        keys in prop::collection::vec((subsequence(&ITEMS, 0..3), any::<bool>()), 1..4),
        team in subsequence(&ITEMS, 0..3),
        user in subsequence(&ITEMS, 0..3),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let write = |name: &str, text: String| {
            std::fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name)
        };
        let hash = |index: usize| pult_api::secret::Sha256::of(index.to_string());
        let rows = keys.iter().enumerate().map(|(index, (models, in_team))| {
            json!({"token": hash(index), "models": models, "user_id": "u", "team_id": in_team.then_some("t")})
        });
        let sources = Sources {
            config: write("config", CONFIG.into()),
            keys: Some(write("keys", rows.collect::<Value>().to_string())),
            teams: Some(write("teams", json!({"team_id": "t", "models": team}).to_string())),
            users: Some(write("users", json!({"user_id": "u", "models": user}).to_string())),
            ..Sources::default()
        };
        let conversion = convert(&sources, HashMap::new()).unwrap();
        let document = |id: &str| conversion.catalog.iter().find(|draft| draft.text("id") == id).unwrap();
        for (index, (own, in_team)) in keys.iter().enumerate() {
            let may_call = |name: &str| {
                let by_other = match in_team {
                    true => team.contains(&"all-team-models") || opens(&team, name),
                    false => !user.contains(&"no-default-models") && opens(&user, name),
                };
                by_other && (own.contains(&"all-team-models") || opens(own, name))
            };
            let key = conversion.keys.iter().find(|key| key.id == ids::of_key(hash(index))).unwrap();
            for name in ["a-1", "a-2", "b", "best"] {
                let is_granted = key.grant().is_some_and(|grant| grant.model_ids.contains(name));
                prop_assert_eq!(is_granted, may_call(name), "{}", name);
                for target in document(name).fields["targets"].as_array().unwrap().iter().filter(|_| is_granted) {
                    let reached = document(target["modelId"].as_str().unwrap()).text("upstreamModel");
                    prop_assert!(may_call(reached) || (name, reached) == ("best", "b"), "{} reaches {}", name, reached);
                }
            }
        }
    }

    #[test]
    fn any_name_has_an_id_of_its_own(name in "\\PC{0,80}") {
        prop_assert!(pult_api::selector::is_id(&ids::of(&name)));
        prop_assert_ne!(ids::of(&format!("{name}/a")), ids::of(&format!("{name}/A")));
    }
}
