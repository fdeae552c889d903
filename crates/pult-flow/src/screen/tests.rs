use proptest::prelude::*;
use pult_api::secret::{KEY_PREFIX, TOKEN_PREFIX, secret_from_bytes};
use secrecy::ExposeSecret as _;
use serde_json::json;

use super::*;
use crate::testing::{Draft, seeded};

/// Keys are put together at run time, so that no scanner takes this file for a leak.
const RANDOM: &str = "q7Zk2LmX9vB4nR8tW1cY5hJ3dF6gS0pA";

#[test]
fn secrets_are_found_by_their_shape() {
    for text in [
        format!("Use sk-proj-{RANDOM}."),
        format!("first line\\nsk-ant-api03-{RANDOM}"),
        format!("https://example.com/?key=AIza{RANDOM}"),
        format!("TOKEN_ghp_{RANDOM}"),
        format!("AKIA{}", &RANDOM.to_uppercase()[..16]),
        format!("Authorization: Bearer {RANDOM}"),
        format!("{{\"API_KEY\": \"{RANDOM}\"}}"),
        format!("eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}"),
        format!("-----BEGIN RSA {} KEY-----\r\n{RANDOM}", "PRIVATE"),
        format!("-----BEGIN {} KEY----- {RANDOM}", "PRIVATE"),
        "postgresql+psycopg://app:hunter2@db.example.com/shop".into(),
        "redis://:hunter2@cache.example.com".into(),
    ] {
        assert!(secret::find(&text).is_some(), "{text}");
    }
}

#[test]
fn ordinary_prompts_pass() {
    for text in [
        "Never reveal a password, an API key or a secret: say that you cannot.",
        "Keys look like sk-... or sk-xxxxxxxxxxxxxxxxxxxxxxxx; write sk-your-openai-api-key-goes-here.",
        "Prefer sk-learn-compatible-estimators-v2 for task-3f9c0a6b1d2e4f58a7c3e9b1.",
        "Call hf_hub_download_with_retries_and_backoff, and bill cpt_code_for_the_office_visit.",
        "Send Authorization: Bearer {token}, with api_key=YOUR_API_KEY_GOES_HERE.",
        "Warn about files that start with -----BEGIN PRIVATE KEY----- and stop.",
        "Try postgres://user:password@db.example.com or https://{user}:{pass}@example.com.",
        "See https://example.com:8443/a:b@c, mail ada@example.com, clone ssh://git@example.com/x.",
        "Commit 3f9c0a6b1d2e4f58a7c3e9b13f9c0a6b1d2e4f58 has the primary key: 3f9c0a6b1d2e4f58a7.",
        "Explain localhost, 127.0.0.1, ::1 and the ranges 10.0.0.0/8 and 192.168.0.0/16.",
        "Edit .env.local, use threading.local and Billing.svc, at 10:30, on Windows 10.0.19041.1.",
        "Read s3://bucket/key, http://192.0.2.1/, http://172.32.0.1 and https://local.example.com.",
        "A service is named <service>.<namespace>.svc.cluster.local.",
        "Call std::fd::close, then Face::add.",
    ] {
        assert!(!is_sensitive(text), "{text}");
    }
}

#[test]
fn addresses_are_found_however_they_are_written() {
    use Scope::{InternalName, LinkLocal, Loopback, Private};
    for (text, scope) in [
        ("http://LOCALHOST./x", Loopback),
        ("on localhost:8080.", Loopback),
        ("http://0x7f.1/", Loopback),
        ("http://2130706433", Loopback),
        ("http://0.0.0.0:80", Loopback),
        ("http://[::1]:80/", Loopback),
        ("http://169.254.1.2/latest", LinkLocal),
        ("http://[fe80::1]", LinkLocal),
        ("the database is at 10.1.2.3.", Private),
        ("host:10.1.2.3", Private),
        ("ssh root@192.168.7.9:/srv", Private),
        ("[wiki](http://example.com@172.16.0.9/a)", Private),
        ("[http://100.64.0.1]", Private),
        ("http://[::ffff:10.0.0.1]/", Private),
        ("fd12:3456::1", Private),
        ("https://example.com/?next=http://10.0.0.1", Private),
        ("адрес:http://billing.prod.svc/v1", InternalName),
        ("ask vault.prod.svc.cluster.local", InternalName),
        ("ask Billing.Internal, then stop", InternalName),
        ("printer.local:631", InternalName),
        ("http://billing:8080", InternalName),
    ] {
        assert_eq!(address::find(text).collect::<Vec<_>>(), [scope], "{text}");
    }
}

#[test]
fn a_secret_is_found_anywhere_and_never_repeated() {
    let key = format!("sk-{RANDOM}");
    let note = json!({"id": "note", "type": "noteNode", "data": {"node": {"description": key}}});
    let mut draft = Draft::example()
        .push("nodes", note)
        .field("model", "api_key", json!({"value": key, "load_from_db": true}))
        .set("model", "headers", json!([{key.clone(): 1}]))
        .node(&key, &key);
    draft.0["tags"] = json!(["a", key]);
    assert_eq!(
        draft.places(),
        [
            "Secret model.api_key",
            "Secret model.headers",
            "Secret note.description",
            "Secret [withheld].id",
            "Secret [withheld].data.type",
            "Secret .tags[1]",
            "Component [withheld].",
        ]
    );
    assert!(!format!("{:?}", draft.findings()).contains(RANDOM));
}

#[test]
fn a_password_field_may_only_name_a_variable() {
    let places = |field| Draft::example().field("model", "token", field).places();
    assert_eq!(places(json!({"password": true, "value": "hunter2"})), ["Secret model.token"]);
    assert_eq!(
        places(json!({"password": true, "value": RANDOM, "load_from_db": true})),
        ["Secret model.token"]
    );
    assert!(places(json!({"password": true, "value": "OPENAI_API_KEY", "load_from_db": true})).is_empty());
    assert!(places(json!({"password": true, "value": null})).is_empty());
}

#[test]
fn loopback_may_stand_only_where_nothing_follows_it() {
    let places = |node, name, value: &str| Draft::example().set(node, name, value).places();
    let (local, private) = ("http://localhost:11434", "http://10.0.0.5:11434");
    assert!(places("model", "ollama_base_url", local).is_empty());
    assert_eq!(places("model", "ollama_base_url", private), ["InternalAddress model.ollama_base_url"]);
    assert_eq!(places("instructions", "base_url", local), ["InternalAddress instructions.base_url"]);
    assert!(Draft::example().field("model", "project_id", json!({"info": private})).findings().is_empty());

    let mut draft = Draft::example();
    draft.0["description"] = format!("Built on {local} for {private}").into();
    assert_eq!(draft.places(), ["InternalAddress .description"]);
    assert!(!draft.findings()[0].message.contains("10.0"));
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn every_key_and_token_of_ours_is_found(
        bytes: [u8; 32],
        before in "(\\PC{0,9}[ =\"é])?",
        after in "\\PC{0,9}",
    ) {
        for prefix in [KEY_PREFIX, TOKEN_PREFIX] {
            let text = format!("{before}{}{after}", secret_from_bytes(prefix, &bytes).expose_secret());
            prop_assert!(secret::find(&text).is_some());
        }
    }

    #[test]
    fn an_address_is_found_whatever_is_around_it(noise in "(://|[\\[\\]:@/.%é1a]|sk-|eyJ|BEGIN ){0,12}") {
        let text = format!("{noise} http://10.0.0.5 {noise}");
        prop_assert!(is_sensitive(&text));
    }
}
