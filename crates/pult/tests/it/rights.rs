//! Who may call what, for every route in the OpenAPI document.

use serde_json::{Value, json};

use crate::harness::{Answer, Api, Server, text};

fn routes(document: &Value) -> Vec<(String, String)> {
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path[1..].to_owned()))
        })
        .collect()
}

#[test]
fn every_route_refuses_strangers_replicas_and_admins_of_a_namespace_as_it_should() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    let (key, replica) = (server.key("k", json!({})), server.issue("tokens", json!({"role": "replica"})));
    let bound = server.issue("tokens", json!({"role": "admin", "namespace": "team"}));
    let routes = routes(&server.with("").read("openapi.json"));
    assert!(routes.len() > 50, "{routes:?}");
    for (method, path) in routes {
        let status = |api: &Api, query: &str| {
            Answer::of(
                api.request(&method, &(path.replace("{id}", "x").replace("{version}", "1.0.0") + query)),
            )
            .status
        };
        assert_eq!(
            [&server.with(""), &server.with("cpt_wrong"), &key, &replica].map(|api| status(api, "")),
            [401, 401, 401, 403],
            "{method} {path}"
        );
        let collection = path.split(['/', ':']).next().unwrap();
        match (collection, method.as_str()) {
            ("providers" | "tokens" | "replicas" | "namespaces" | "recovery-previews", "GET") => {
                assert_eq!(status(&bound, ""), 404, "{path}")
            }
            ("tiers" | "models" | "routes" | "agent-publication-policy" | "kinds", "GET") => {
                assert_eq!(status(&bound, ""), status(&server, ""), "{path}")
            }
            (
                "providers"
                | "tokens"
                | "replicas"
                | "namespaces"
                | "tiers"
                | "models"
                | "routes"
                | "recovery"
                | "recovery-previews"
                | "agent-publication-policy",
                _,
            ) => {
                assert_eq!(status(&bound, ""), 403, "{method} {path}");
            }
            (
                "keys" | "secrets" | "relationships" | "sources" | "agents" | "agent-versions" | "usage"
                | "audit",
                _,
            )
            | ("operations", "GET") => {
                assert_eq!(status(&bound, "?namespace=default"), 404, "{method} {path}");
            }
            ("plans" | "operations", _) => assert_eq!(status(&bound, ""), 400, "{path}"),
            _ => panic!("{method} {path} has no expected rights"),
        }
    }
    assert_eq!(server.post("replication/sync", json!({})).status, 403);
    assert_eq!(
        [server.with("").get("/metrics").status, key.get("/metrics").status, server.get("/metrics").status],
        [401, 401, 200]
    );
}

#[test]
fn a_namespace_hides_its_own_and_grants_only_what_it_lists() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team", "modelIds": ["n"]}));
    let bound = server.issue("tokens", json!({"id": "bound", "role": "admin", "namespace": "team"}));
    let theirs = server.post("keys", Api::key_body("k", json!({}))).is(201);
    assert_eq!(bound.post("keys", Api::key_body("k", json!({}))).refused_fields(), ["modelIds[0]"]);
    bound
        .post("keys", Api::key_body("k", json!({"modelIds": ["n"], "parent": "tiers/t"})))
        .problem(403, "forbidden");
    let ours = bound.key("k", json!({"modelIds": ["n"]}));
    assert_eq!([ours.chat("other").status, ours.chat("chat").status], [200, 404]);

    assert_eq!(bound.read("keys/k")["namespace"], "team");
    bound.get(text(&theirs["operationLink"])).problem(404, "not_found");
    bound.post("keys:lookup", json!({"secret": theirs["oneTimeSecret"]})).problem(404, "not_found");
    assert_eq!((bound.items("operations").len(), bound.items("audit").len()), (1, 1));
    assert_eq!(
        bound.post("plans", json!({"documents": [{"kind": "Namespace", "id": "team"}]})).refused_fields(),
        ["documents[0]"]
    );
    server.create("agents", json!({"id": "a"}));
    bound.post("agents", json!({"id": "a"})).problem(409, "already_exists");
    server.delete("namespaces/team").problem(409, "in_use");

    let watch = bound.request("GET", "tiers?watch=true").send().unwrap();
    assert_eq!(server.post("tokens/bound:revoke", json!({})).is(200)["verifiedState"], "disabled");
    server.done(server.patch("tiers/t", json!({"displayName": "unseen"})));
    assert!(!watch.text().unwrap().contains("unseen"));
    bound.get("keys").problem(401, "unauthenticated");
}

#[test]
fn the_openapi_document_is_whole_and_its_page_is_served() {
    let server = Server::start();
    let document = server.with("").read("openapi.json");
    let json = document.to_string();
    for name in json.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name} is not defined");
    }
    server.set_up_models();
    server.key("k", json!({}));
    server.set_up_agent(&["1.0.0"]);
    server.create("routes", json!({"gatewayName": "any", "targets": [{"modelId": "m"}]}));
    server.create("secrets", json!({"id": "s", "value": "v"}));
    server
        .create("relationships", json!({"resource": "secret:s", "relation": "user", "subject": "human:ada"}));
    server.post("recovery/previews", json!({})).is(201);
    for kind in server.items("kinds").iter().filter(|kind| kind["singleton"] == false) {
        let schema = &document["components"]["schemas"][text(&kind["kind"])];
        let item = server.items(text(&kind["collection"])).remove(0);
        assert!(
            item.as_object().unwrap().keys().all(|field| schema["properties"][field] != Value::Null),
            "{item} is not {schema}"
        );
        assert!(
            schema["required"].as_array().unwrap().iter().all(|field| item.get(text(field)).is_some()),
            "{item} is not {schema}"
        );
    }
    let page = server.with("").read("/control-plane/docs");
    let assets: Vec<_> = text(&page).split('"').filter(|part| part.starts_with('/')).collect();
    assert_eq!(assets.iter().map(|asset| server.with("").get(asset).status).collect::<Vec<_>>(), [200; 4]);
    assert!(!text(&page).contains("//"));
}

#[test]
fn a_token_mints_none_that_outlasts_it() {
    let server = Server::start();
    let brief = server.issue("tokens", json!({"role": "admin", "expiresAt": "2900-01-01T00:00:00Z"}));
    assert_eq!(brief.post("tokens", json!({"role": "admin"})).is(201)["expiresAt"], "2900-01-01T00:00:00Z");
    brief
        .post("tokens", json!({"role": "replica", "expiresAt": "2901-01-01T00:00:00Z"}))
        .problem(403, "forbidden");
}
