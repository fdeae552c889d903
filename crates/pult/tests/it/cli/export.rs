use serde_json::{Value, json};

use super::keys::CREATE;
use super::shell::Platform;

const DOCUMENTS: &str = r#"
- {kind: Namespace, id: team, labels: {made: here}}
- {kind: Agent, id: helper, namespace: team, owner: {type: human, id: ada}}
- {kind: Relationship, id: bob, namespace: team, resource: "agent:helper", relation: invoker, subject: "human:bob"}
- {kind: Pipeline, id: nightly}
- {kind: Machine, id: gpu, column: rack, settings: {answer: "no"}}
- {kind: Nic, id: gpu.eth0, machineId: gpu}
- {kind: ConfigRule, id: motd, selector: {labels: {a: b}}, path: /etc/motd, template: "  {{ machine.id }}\n\n"}
- {kind: ServiceConfig, id: search, chart: "oci://charts.example/search", customvalues: {unwanted: null}}
- {kind: Schedule, id: tidy, cron: "0 3 * * *", action: {method: POST, path: "/machines/gpu:configure"}}
- {kind: EventSource, id: own, type: platform}
"#;

fn names(documents: &Value) -> Vec<String> {
    let name =
        |it: &Value| format!("{}/{}", it["kind"].as_str().unwrap(), it["id"].as_str().unwrap_or_default());
    documents.as_array().unwrap().iter().map(name).collect()
}

#[test]
fn an_export_changes_nothing_here_and_makes_the_same_elsewhere() {
    let it = Platform::example();
    it.pult_reading(&["apply", "-f", "-"], DOCUMENTS).ok();
    it.pult(&CREATE).ok();
    let passing = "[{kind: Column, id: lent}, {kind: Column, id: part, parent: columns/lent}]";
    it.pult_reading(&["apply", "-f", "-"], passing).ok();
    it.pult(&["transfer", "columns", "lent", "--to", "machines/gpu", "--ttl", "1h"]).ok();

    let exported = it.pult(&["export"]).says("Left out 2").ok();
    for absent in
        ["kind: Key\n", "kind: Token", "id: part", "createdAt", "guid", "pult.dev/", "relation: owner"]
    {
        assert!(!exported.contains(absent), "{absent}: {exported}");
    }
    it.pult_reading(&["diff", "-f", "-", "--exit-code"], &exported).ok();

    let other = Platform::empty();
    other.pult_reading(&["apply", "-f", "-"], &exported).ok();
    assert_eq!(other.pult(&["export"]).ok(), exported);
    assert_eq!(other.json(&["get", "config-rules", "motd"])["template"], "  {{ machine.id }}\n\n");
    assert_eq!(other.json(&["get", "service-configs", "search"])["customvalues"], json!({"unwanted": null}));

    let of_team = ["Agent/helper", "Relationship/bob"];
    assert_eq!(names(&it.json(&["export", "-n", "team"])), of_team);
    let token = it.pult(&["token", "create", "--role", "admin", "-n", "team"]).ok();
    assert_eq!(names(&it.json(&["export", "--token", token.trim()])), of_team);
    assert_eq!(names(&it.json(&["export", "-l", "made=here"])), ["Namespace/team"]);
    assert_eq!(names(&it.json(&["export", "model", "tiers"])), ["Tier/standard", "Model/chat"]);
    it.pult(&["export", "keys"]).exits(1).says("pult get keys");
}

#[test]
fn what_needs_something_that_is_left_out_is_left_out_and_named() {
    let it = Platform::empty();
    let documents = r#"
- {kind: Column, id: rack}
- {kind: Secret, id: lent, value: planted}
- {kind: Relationship, id: bob, resource: "secret:lent", relation: user, subject: "human:bob"}
- {kind: EventSource, id: hook, type: webhook, secretId: lent}
- {kind: EventSource, id: own, type: platform}
- {kind: Rule, id: far, sourceId: hook, action: {method: POST, path: "/keys/a:revoke"}}
- {kind: Rule, id: deep, sourceId: own, webhook: {urlSecretId: lent}}
- {kind: Tier, id: brief, requestsPerMinute: 1, tokensPerMinute: 1}
- {kind: Namespace, id: team, tierIds: [brief]}
- {kind: Secret, id: lent, namespace: team, value: planted}
- {kind: EventSource, id: hook, namespace: team, type: webhook, secretId: lent}
"#;
    it.pult_reading(&["apply", "-f", "-"], documents).ok();
    it.pult(&["transfer", "secrets", "lent", "--to", "columns/rack", "--ttl", "1h"]).ok();
    it.pult(&["export"]).says("left out rules/far in default, which needs event-sources/hook");
    it.pult(&["transfer", "tiers", "brief", "--to", "columns/rack", "--ttl", "1h"]).ok();
    it.pult(&["export"]).says("namespaces/team names tiers/brief, which is left out");
    assert!(names(&it.json(&["export"])).contains(&"EventSource/hook".into()));
    let mut kept = names(&it.json(&["export", "secrets", "relationships", "event-sources", "rules"]));
    kept.sort();
    assert_eq!(kept, ["EventSource/hook", "EventSource/own", "Secret/lent"]);

    it.write("data", "bytes");
    let parent = format!("artifacts/{}", it.json(&["artifact", "push", "data"])["id"].as_str().unwrap());
    let part = json!({"kind": "Secret", "id": "part", "value": "planted", "parent": parent});
    it.pult_reading(&["apply", "-f", "-"], &part.to_string()).ok();
    it.pult(&["export"]).says(&format!("secrets/part in default needs {parent}"));
}

#[test]
fn a_secret_is_exported_without_its_value() {
    let it = Platform::empty();
    it.pult_reading(&["apply", "-f", "-"], "{kind: Secret, id: crm, value: planted}").ok();
    let exported = it.pult(&["export", "secrets"]).says("valueFrom").ok();
    assert!(exported.contains("id: crm") && !exported.contains("planted"), "{exported}");
    it.pult_reading(&["apply", "-f", "-"], &exported).exits(0).prints("unchanged");
}
