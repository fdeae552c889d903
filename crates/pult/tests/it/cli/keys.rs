use super::shell::Platform;
use crate::harness::{Api, wait_until};

pub const CREATE: [&str; 9] =
    ["key", "create", "search", "--owner", "service:search", "--tier", "standard", "--model", "chat"];

#[test]
fn a_key_from_creation_to_revocation() {
    let it = Platform::example();
    let first = it.pult(&[&CREATE[..], &["--expires-in", "30d"]].concat()).ok();
    assert_eq!(it.gateway_status(&first), 200);
    it.pult(&["get", "key", "search"]).exits(0).prints("expiresAt");
    it.pult_reading(&["key", "lookup"], &first).exits(0).prints("search");

    let second = it.pult(&["key", "rotate", "search", "--grace", "1h"]).says("another 1h").ok();
    assert_eq!((it.gateway_status(&first), it.gateway_status(&second)), (200, 200));
    let third = it.pult(&["key", "rotate", "search"]).ok();
    assert_eq!((it.gateway_status(&second), it.gateway_status(&third)), (401, 200));

    let refusal = it.pult(&["key", "revoke", third.trim()]).exits(1).says("pult key lookup");
    assert!(!refusal.stderr.contains(third.trim()));
    it.pult(&["key", "revoke", "search"]).exits(0).says("revoked");
    assert_eq!(it.gateway_status(&third), 401);
    it.pult(&["delete", "key", "search"]).exits(0).says("is deleted");
}

#[test]
fn the_name_may_follow_the_models() {
    let it = Platform::example();
    it.pult_reading(&["apply", "-f", "-"], "{kind: Model, id: b, gatewayName: b, providerId: local}").ok();
    let create = |words: &'static str| {
        let start = ["key", "create", "--owner", "service:search", "--tier", "standard"];
        Vec::from_iter(start.into_iter().chain(words.split(' ')))
    };
    for words in
        ["--model b chat app", "--model b,chat app", "--model b app --model chat", "app --model b chat"]
    {
        let key = it.json(&create(words));
        assert_eq!(
            (&key["name"], &key["modelIds"]),
            (&"app".into(), &serde_json::json!(["b", "chat"])),
            "{words}"
        );
    }
    for words in ["--model b,chat", "--model b --model chat", "--model b chat --agent a app"] {
        it.pult(&create(words)).exits(2).says("NAME");
    }
}

#[test]
fn a_name_must_mean_one_working_key() {
    let it = Platform::example();
    for id in ["one", "two"] {
        it.pult(&[&CREATE[..], &["--id", id]].concat()).ok();
    }
    it.pult(&["key", "revoke", "search"]).exits(1).says("2 keys are named search");
    it.pult(&["key", "revoke", "one"]).ok();
    assert_eq!(it.json(&["key", "revoke", "search"])["id"], "two");
}

#[test]
fn reports_take_a_name_that_means_one_key_and_the_id_of_a_deleted_one() {
    let it = Platform::example();
    let secret = it.pult(&[&CREATE[..], &["--id", "one"]].concat()).ok();
    Api::new(it.url(), secret.trim(), None).chat("chat").is(200);
    let count = |report: &[&str]| it.json(report)["items"].as_array().unwrap().len();
    wait_until("the call is filed", || count(&["usage", "--key", "search"]) == 1);
    wait_until("the call is listed", || count(&["activity", "--key", "search"]) == 1);
    let first_row = |args: &[&str]| {
        let table = it.pult(&[&["usage", "--by", "key"], args].concat()).ok();
        table.lines().nth(1).unwrap().split_whitespace().take(3).collect::<Vec<_>>().join(" ")
    };
    assert_eq!([first_row(&[]), first_row(&["-A"])], ["one search 1"; 2]);
    assert!(first_row(&["-o", "csv"]).starts_with("one,1,"));
    it.pult(&["audit", "--resource", "keys/search"]).exits(0).prints("keys/one");
    it.pult(&["usage", "--key", secret.trim()]).exits(1).says("this is a secret");
    it.pult(&["usage", "--owner", "search"]).exits(2).says("TYPE:ID");

    it.pult(&[&CREATE[..], &["--id", "two"]].concat()).ok();
    it.pult(&["usage", "--key", "search"]).exits(1).says("2 keys are named search");
    it.pult(&["delete", "key", "one"]).ok();
    assert_eq!((count(&["usage", "--key", "one"]), count(&["usage", "--key", "search"])), (1, 0));
    assert_eq!(first_row(&[]), "one - 1");
}

#[test]
fn a_token_works_until_it_is_revoked() {
    let it = Platform::example();
    let token =
        it.pult(&["token", "create", "--role", "admin", "--subject", "human:ada", "--id", "ada"]).ok();
    it.pult(&["get", "tiers", "--token", token.trim()]).exits(0).prints("standard");
    it.pult(&["token", "revoke", "ada"]).ok();
    it.pult(&["get", "tiers", "--token", token.trim()]).exits(1).says("PULT_TOKEN");
}

#[test]
fn a_key_is_found_in_its_namespace_alone() {
    let it = Platform::example();
    it.pult_reading(&["apply", "-f", "-"], "{kind: Namespace, id: team}").ok();
    it.pult(&[&CREATE[..], &["-n", "team"]].concat()).ok();
    it.pult(&["key", "revoke", "search"]).exits(1);
    assert_eq!(it.json(&["key", "revoke", "search", "-n", "team"])["namespace"], "team");
}

#[test]
fn each_mistake_gets_one_line() {
    let it = Platform::empty();
    let refusal = it.pult(&CREATE).exits(1).says("\n  tierId: ").says("\n  modelIds[0]: ");
    assert_eq!(refusal.stderr.matches("tierId").count(), 1, "{refusal:?}");
}
