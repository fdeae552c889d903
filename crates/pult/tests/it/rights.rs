//! Who may call what, for every route in the OpenAPI document.

use serde_json::{Value, json};

use crate::fleet::harness::Node;
use crate::harness::{Answer, Api, Server, text, wait_until};

fn routes(document: &Value) -> Vec<(String, String)> {
    let paths = document["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| (method.to_uppercase(), path[1..].to_owned()))
        })
        .collect()
}

/// Who may call each route, apart from the admins of the installation. Ids are those of `set_up`.
#[rustfmt::skip]
const RIGHTS: &[(&str, &[&str])] = &[
    (
        "",
        &[
            "POST /tiers", "PATCH /tiers/{id}", "DELETE /tiers/{id}",
            "GET /providers", "POST /providers", "GET /providers/{id}", "PATCH /providers/{id}", "DELETE /providers/{id}",
            "PUT /providers/{id}/credential", "GET /providers/{id}/models",
            "POST /models", "PATCH /models/{id}", "DELETE /models/{id}",
            "POST /routes", "PATCH /routes/{id}", "DELETE /routes/{id}",
            "GET /namespaces", "POST /namespaces", "GET /namespaces/{id}", "PATCH /namespaces/{id}", "DELETE /namespaces/{id}",
            "PUT /agent-publication-policy", "PATCH /agent-publication-policy",
            "PUT /key-issuance-policy", "PATCH /key-issuance-policy",
            "GET /offboardings", "POST /offboardings", "GET /offboardings/{id}", "PATCH /offboardings/{id}", "DELETE /offboardings/{id}",
            "GET /replicas", "GET /replicas/{id}", "DELETE /replicas/{id}",
            "GET /recovery-previews", "GET /recovery-previews/{id}", "DELETE /recovery-previews/{id}",
            "GET /tiers/{id}/dependents", "GET /providers/{id}/dependents", "GET /models/{id}/dependents", "GET /routes/{id}/dependents",
            "GET /namespaces/{id}/dependents", "GET /offboardings/{id}/dependents", "GET /replicas/{id}/dependents",
            "GET /recovery-previews/{id}/dependents",
            "GET /backups", "POST /backups", "GET /backups/{id}", "GET /backups:download", "POST /backups/{id}:transfer",
            "GET /restore", "POST /restore/confirmation",
            "POST /recovery/previews", "POST /recovery/previews/{id}:execute",
        ],
    ),
    (
        "",
        &[
            "GET /service-configs", "POST /service-configs", "GET /service-configs/{id}", "PUT /service-configs/{id}",
            "PATCH /service-configs/{id}", "DELETE /service-configs/{id}", "GET /service-configs/{id}/dependents",
            "GET /service-configs/{id}/values", "POST /service-configs/{id}/values", "POST /service-configs/{id}:sync",
            "GET /service-configs/{id}/diff", "POST /service-configs/{id}/diff",
            "GET /service-patches", "POST /service-patches", "GET /service-patches/{id}", "PUT /service-patches/{id}",
            "PATCH /service-patches/{id}", "DELETE /service-patches/{id}", "GET /service-patches/{id}/dependents",
            "GET /cluster-profiles", "POST /cluster-profiles", "GET /cluster-profiles/{id}", "PATCH /cluster-profiles/{id}",
            "DELETE /cluster-profiles/{id}", "GET /cluster-profiles/{id}/dependents",
        ],
    ),
    (
        "",
        &[
            "GET /environment", "PUT /environment", "PATCH /environment", "POST /environment:rotate-certificates",
            "GET /machines", "POST /machines", "GET /machines/{id}", "PATCH /machines/{id}", "DELETE /machines/{id}", "GET /machines/{id}/dependents",
            "GET /nics", "POST /nics", "GET /nics/{id}", "PATCH /nics/{id}", "DELETE /nics/{id}", "GET /nics/{id}/dependents",
            "GET /disks", "POST /disks", "GET /disks/{id}", "PATCH /disks/{id}", "DELETE /disks/{id}", "GET /disks/{id}/dependents",
            "GET /networks", "POST /networks", "GET /networks/{id}", "PATCH /networks/{id}", "DELETE /networks/{id}", "GET /networks/{id}/dependents",
            "GET /columns", "POST /columns", "GET /columns/{id}", "PATCH /columns/{id}", "DELETE /columns/{id}", "GET /columns/{id}/dependents",
            "GET /hops", "POST /hops", "GET /hops/{id}", "PATCH /hops/{id}", "DELETE /hops/{id}", "GET /hops/{id}/dependents",
            "GET /config-rules", "POST /config-rules", "GET /config-rules/{id}", "PATCH /config-rules/{id}", "DELETE /config-rules/{id}", "GET /config-rules/{id}/dependents",
            "GET /jobs", "POST /jobs", "GET /jobs/{id}", "DELETE /jobs/{id}", "GET /jobs/{id}/dependents",
            "GET /machines/{id}/nics", "POST /machines/{id}/nics", "GET /machines/{id}/disks", "POST /machines/{id}/disks",
            "GET /machines/{id}/facts", "POST /machines/{id}:install", "GET /mesh",
            "POST /machines/{id}:configure", "POST /machines:configure", "POST /machines:diff",
            "GET /jobs/{id}/logs", "POST /jobs/{id}:cancel", "GET /operations/{id}/machines", "POST /operations/{id}:terminate",
        ],
    ),
    (
        "local_admin other_admin",
        &[
            "GET /tiers", "GET /tiers/{id}", "GET /models", "GET /models/{id}", "GET /routes", "GET /routes/{id}",
            "GET /key-issuance-policy",
        ],
    ),
    (
        "local_admin",
        &[
            "POST /keys", "PATCH /keys/{id}", "DELETE /keys/{id}", "POST /keys/{id}:rotate", "POST /keys/{id}:revoke", "POST /keys:lookup",
            "GET /secrets", "POST /secrets", "GET /secrets/{id}", "PATCH /secrets/{id}", "DELETE /secrets/{id}",
            "GET /keys/{id}/dependents", "GET /secrets/{id}/dependents", "GET /sources/{id}/dependents", "GET /bulk-previews/{id}/dependents",
            "GET /sources/{id}", "GET /sources/{id}/content", "DELETE /sources/{id}",
            "GET /operations/{id}", "POST /operations/{id}:cancel",
        ],
    ),
    ("local_admin other_admin publisher publishing_owner", &["GET /agent-publication-policy"]),
    ("local_admin publisher publishing_owner", &["GET /sources", "POST /sources", "POST /sources:check", "POST /agents"]),
    ("local_admin publisher publishing_owner", &["POST /blobs", "GET /blobs/{digest}"]),
    ("local_admin other_admin publisher publishing_owner", &["POST /plans"]),
    (
        "local_admin publishing_owner",
        &["POST /agents/{id}/versions", "POST /agents/{id}:publish", "POST /agents/{id}:rollback", "POST /agents/{id}:revalidate"],
    ),
    (
        "local_admin owner publishing_owner",
        &[
            "PATCH /agents/{id}", "POST /agents/{id}:unpublish", "POST /agents/{id}:transfer-owner", "POST /agents/{id}:transfer",
            "GET /agents/{id}/status", "GET /agents/{id}/logs", "GET /agents/{id}/versions", "GET /agents/{id}/versions/{version}",
            "GET /agents/{id}/versions/{version}/content", "GET /agents/{id}/relationships",
            "GET /agent-versions/{id}", "PATCH /relationships/{id}", "DELETE /relationships/{id}",
        ],
    ),
    ("local_admin owner publishing_owner invoker", &["GET /agents/{id}", "GET /relationships/{id}", "GET /relationships/{id}/dependents"]),
    ("local_admin user", &["GET /keys/{id}", "GET /keys/{id}/confirmations"]),
    ("user", &["GET /tokens/{id}", "GET /tokens/{id}/dependents", "DELETE /tokens/{id}", "POST /tokens/{id}:revoke"]),
    ("only user", &["GET /me/keys/{id}", "POST /me/keys/{id}:rotate", "POST /me/keys/{id}:revoke"]),
    ("local_admin", &["GET /health"]),
    (
        "local_admin",
        &["GET /schedules", "POST /schedules", "GET /schedules/{id}", "PATCH /schedules/{id}", "DELETE /schedules/{id}", "GET /schedules/{id}/dependents"],
    ),
    ("local_admin usage_reader", &["GET /usage"]),
    ("local_admin activity_reader", &["GET /activity"]),
    ("local_admin auditor", &["GET /audit"]),
    ("auditor", &["GET /audit:verify"]),
    (
        "local_admin",
        &["POST /bulk/previews", "POST /bulk/previews/{id}:execute", "GET /bulk-previews", "GET /bulk-previews/{id}", "DELETE /bulk-previews/{id}"],
    ),
    (
        "local_admin",
        &[
            "POST /agent-versions/{id}:transfer",
            "GET /pipelines", "POST /pipelines", "GET /pipelines/{id}", "PATCH /pipelines/{id}", "DELETE /pipelines/{id}", "GET /pipelines/{id}/dependents",
            "GET /stands", "GET /stands/{id}", "POST /stands/{id}:transfer",
            "GET /runs", "POST /runs", "GET /runs/{id}", "DELETE /runs/{id}", "GET /runs/{id}/dependents",
            "POST /runs/{id}:lead", "POST /runs/{id}:cancel", "GET /runs/{id}/steps", "GET /runs/{id}/logs",
            "GET /artifacts/{id}", "PATCH /artifacts/{id}", "DELETE /artifacts/{id}", "GET /artifacts/{id}/dependents", "GET /artifacts/{id}/content",
            "GET /processes", "POST /processes", "GET /processes/{id}", "PATCH /processes/{id}", "DELETE /processes/{id}", "GET /processes/{id}/dependents",
            "GET /processes/{id}/logs", "POST /processes/{id}:restart", "POST /processes/{id}:abandon",
            "GET /event-sources", "POST /event-sources", "GET /event-sources/{id}", "PATCH /event-sources/{id}", "DELETE /event-sources/{id}",
            "GET /event-sources/{id}/dependents", "GET /event-sources/{id}/events",
            "GET /rules", "POST /rules", "GET /rules/{id}", "PATCH /rules/{id}", "DELETE /rules/{id}", "GET /rules/{id}/dependents",
            "GET /rules/{id}/history", "POST /rules/{id}:test",
        ],
    ),
    ("local_admin publisher publishing_owner", &["GET /artifacts", "POST /artifacts"]),
    // These are for the run's own token, and the last for the source's secret.
    ("only", &["POST /runs/{id}/steps", "POST /runs/{id}/logs", "POST /runs/{id}:resign", "POST /runs/{id}:finish"]),
    ("no_token", &["POST /event-sources/{id}/events"]),
    // What these answer is narrowed to the caller, which other tests show.
    (
        "locals",
        &[
            "GET /keys", "GET /agents", "GET /agent-versions", "GET /relationships", "POST /relationships", "GET /operations",
            "GET /kinds", "GET /me", "GET /me/models", "GET /me/usage", "GET /me/activity", "GET /me/keys", "POST /me/keys", "GET /auth/can",
        ],
    ),
    ("locals other_admin", &["GET /tokens", "POST /tokens"]),
];

struct Stage {
    server: Server,
    actors: Vec<(&'static str, Api)>,
    node: Node,
    /// For a route, or else for its first segment.
    ids: Value,
    _backups: tempfile::TempDir,
}

/// One of each of the fleet's kinds, with the id `f`.
fn set_up_fleet(server: &Server) -> Node {
    server.create("machines", json!({"id": "f", "column": "f"}));
    let token = server.issue("tokens", json!({"role": "node", "machineId": "f"})).credential;
    let node = Node::start(&token, &["--control-plane", server.url()]);
    server.create("networks", json!({"id": "f"}));
    for part in ["nics", "disks", "hops"] {
        server.create(part, json!({"id": "f", "machineId": "f"}));
    }
    server.create("config-rules", json!({"id": "f", "path": "/f", "template": "f"}));
    server.create("jobs", json!({"id": "f", "machineIds": ["f"], "command": ["true"]}));
    wait_until("the node's facts", || server.get("machines/f/facts").status == 200);
    node
}

/// The same for automation.
fn set_up_automation(server: &Server) {
    let digest = server.post("blobs", json!({})).is(201)["digest"].clone();
    server.create("artifacts", json!({"id": "f", "digest": digest}));
    server.create("pipelines", json!({"id": "f"}));
    server.post("runs", json!({"id": "f", "pipelineId": "f"})).is(202);
    server
        .post("processes", json!({"id": "f", "machineId": "f", "command": ["true"], "restart": "never"}))
        .is(202);
    server.create("event-sources", json!({"id": "f", "type": "platform"}));
    let action = json!({"method": "POST", "path": "/keys/{{ event.id }}:revoke"});
    server.create("rules", json!({"id": "f", "sourceId": "f", "condition": "false", "action": action}));
}

fn set_up() -> Stage {
    let (server, backups) = crate::backup::with_destination(&[], "");
    server.set_up_models();
    server.set_up_agent(&["1.0.0"]);
    server.done(server.post("agents/a:transfer-owner", json!({"owner": {"type": "human", "id": "owner"}})));
    server.enable_self_service(json!({}));
    server.create("namespaces", json!({"id": "team"}));
    server.create("routes", json!({"id": "r", "gatewayName": "any", "targets": [{"modelId": "m"}]}));
    let secret = server.create("secrets", json!({"id": "s", "value": "v"}));
    server.create("offboardings", json!({"id": "o", "subject": {"type": "human", "id": "gone"}}));
    server.key("k", json!({"owner": {"type": "human", "id": "user"}}));
    let invoker = server.grant("human:invoker", "invoker", "agent:a");
    let mut actors = vec![
        ("admin", server.with(&server.credential)),
        ("related_admin", server.user("sso", &["admins"])),
        ("local_admin", server.issue("tokens", json!({"role": "admin", "namespace": "default"}))),
        ("other_admin", server.issue("tokens", json!({"role": "admin", "namespace": "team"}))),
        ("replica", server.issue("tokens", json!({"role": "replica"}))),
        ("publishing_owner", server.user("owner", &["publisher"])),
    ];
    server.grant("group:admins", "admin", "control_plane:main");
    for relation in ["publisher", "usage_reader", "activity_reader", "auditor"] {
        server.grant(&format!("group:{relation}"), relation, "control_plane:main");
        actors.push((relation, server.user(relation, &[relation])));
    }
    actors.extend(["user", "owner", "invoker"].map(|name| (name, server.user(name, &[]))));
    let node = set_up_fleet(&server);
    set_up_automation(&server);
    let configure = server.post("machines/f:configure", json!({})).is(202);
    assert_eq!(server.outcome(&configure)["state"], "succeeded");
    let mut ids = json!({
        "operations/{id}/machines": configure["operationId"],
        "operations/{id}:terminate": configure["operationId"],
        "tiers": "t", "providers": "p", "models": "m", "routes": "r", "namespaces": "team", "secrets": "s",
        "agents": "a", "keys": "k", "me": "k", "offboardings": "o", "schedules": "pult.retention",
        "service-configs": server.create("service-configs", json!({"chart": "c"}))["resourceId"],
        "service-patches": server.create("service-patches", json!({"serviceConfigId": server.ids("service-configs")[0]}))["resourceId"],
        "cluster-profiles": server.create("cluster-profiles", json!({}))["resourceId"],
        "relationships": invoker["resourceId"],
        "operations": secret["operationId"],
        "tokens": actors.iter().find(|(name, _)| *name == "user").unwrap().1.read("me")["tokenId"],
        "backups": server.create("backups", json!({}))["resourceId"],
        "blobs": server.post("blobs", json!({})).is(201)["digest"],
        "sources": server.ids("sources")[0],
        "agent-versions": server.ids("agent-versions")[0],
        "replicas": server.ids("replicas")[0],
        "recovery": server.post("recovery/previews", json!({})).is(201)["id"],
        "recovery-previews": server.ids("recovery-previews")[0],
        "bulk": server.post("bulk/previews", json!({"action": "revoke_keys", "ids": ["k"]})).is(201)["id"],
        "bulk-previews": server.ids("bulk-previews")[0],
    });
    let fleet = ["machines", "nics", "disks", "networks", "columns", "hops", "config-rules", "jobs"];
    let automation = ["artifacts", "pipelines", "stands", "runs", "processes", "event-sources", "rules"];
    for collection in fleet.into_iter().chain(automation) {
        ids[collection] = "f".into();
    }
    Stage { server, actors, node, ids, _backups: backups }
}

#[test]
fn every_route_lets_in_exactly_those_that_the_table_names() {
    let Stage { server, actors, node, ids, _backups } = set_up();
    let key = server.key("for-models", json!({}));
    let routes = routes(&server.with("").read("openapi.json"));
    let mut faults = Vec::new();
    for (method, template) in &routes {
        let route = format!("{method} /{template}");
        // A tree is for those who may read its root, and a transfer for those who may delete it.
        let like = match (template.strip_suffix("/tree"), template.strip_suffix(":transfer")) {
            (Some(root), _) => format!("GET /{root}"),
            (_, Some(root)) => format!("DELETE /{root}"),
            _ => route.clone(),
        };
        let row_of = |route: &str| RIGHTS.iter().find(|(_, routes)| routes.contains(&route));
        let row = row_of(&route).or_else(|| row_of(&like));
        let Some((allowed, _)) = row else {
            faults.push(format!("{route} has no row"));
            continue;
        };
        let allowed: Vec<_> = allowed.split(' ').collect();
        let id = ids
            .get(template)
            .unwrap_or(&ids[template.split('/').next().unwrap()])
            .as_str()
            .unwrap_or_default();
        let path = template.replace("{id}", id).replace("{digest}", id).replace("{version}", "1.0.0");
        // A stale ETag or an unknown field stops a command just after it has been allowed.
        let call = |api: &Api| {
            let request = api.command(method, &format!("{path}?namespace=default"));
            let request =
                if path.starts_with("me/") { request } else { request.header("if-match", "\"r0\"") };
            Answer::of(if method == "GET" { request } else { request.json(&json!({"unknown": 1})) })
        };
        for stranger in [&server.with(""), &server.with("cpt_wrong"), &key] {
            assert_eq!(call(stranger).status, 401, "{route}");
        }
        let status = call(&server.with(&node.token)).status;
        assert!([401, 403, 404].contains(&status), "{route} with a node's token: {status}");
        for (name, api) in &actors {
            if allowed == ["no_token"] {
                assert_eq!(call(api).status, 401, "{route} as {name}");
                continue;
            }
            let is_expected = allowed.contains(name)
                || ["admin", "related_admin"].contains(name) && !allowed.contains(&"only")
                || !["other_admin", "replica"].contains(name) && allowed.contains(&"locals");
            let status = call(api).status;
            if status >= 500 || status == 401 || is_expected == [403, 404].contains(&status) {
                faults.push(format!("{route} as {name}: {status}"));
            }
            // These are decided by their handlers, on more than a resource's record.
            let has_own_rule = ["me/keys/", "operations", "bulk"].iter().any(|start| path.starts_with(start))
                || allowed == ["only"];
            if !has_own_rule && like == route && !["other_admin", "replica"].contains(name) {
                let decision = api.read(&format!("auth/can?method={method}&path=/{path}"));
                if decision["allowed"] != is_expected {
                    faults.push(format!("{route} as {name} is explained as {decision}"));
                }
            }
        }
    }
    let is_gone = |row: &&&str| !routes.iter().any(|(method, path)| **row == format!("{method} /{path}"));
    faults.extend(
        RIGHTS.iter().flat_map(|(_, rows)| *rows).filter(is_gone).map(|row| format!("{row} is no route")),
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    let elsewhere = server.user("elsewhere", &[]);
    server.grant("human:elsewhere", "admin", "namespace:team");
    for path in ["activity", "audit", "audit:verify"] {
        for namespace in ["", "default", "team"] {
            let is_allowed = namespace == "team" && path != "audit:verify";
            assert_eq!(elsewhere.get(&format!("{path}?namespace={namespace}")).status == 200, is_allowed);
            let decision = elsewhere.read(&format!("auth/can?path=/{path}&namespace={namespace}"));
            assert_eq!(decision["allowed"], is_allowed, "{decision}");
        }
    }

    for (name, api) in &actors {
        let opens_metrics = name.ends_with("admin") || *name == "replica";
        assert_eq!(api.get("/metrics").status, if opens_metrics { 200 } else { 401 }, "{name}");
        assert_eq!(
            api.post("replication/sync", json!({})).status,
            if *name == "replica" { 400 } else { 403 },
            "{name}"
        );
    }
    for stranger in [&server.with(""), &key, &server.with(&node.token)] {
        assert_eq!(stranger.get("/metrics").status, 401);
    }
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
    let types = |items: Vec<Value>, field: &str| {
        items.iter().map(|item| text(&item[field]).to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(types(bound.items("operations"), "type"), ["key.create", "token.create"]);
    assert!(
        !bound.read("audit").to_string().contains(text(&theirs["operationLink"]).rsplit('/').next().unwrap())
    );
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
    let (server, _backups) = crate::backup::with_destination(&[], "");
    server.create("backups", json!({}));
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
    server
        .post("bulk/previews", json!({"action": "set_model_state", "desiredState": "disabled", "ids": ["m"]}))
        .is(201);
    server.create("offboardings", json!({"subject": {"type": "human", "id": "gone"}}));
    server.create("service-configs", json!({"id": "web", "chart": "web"}));
    server.create("service-patches", json!({"serviceConfigId": "web"}));
    server.create("cluster-profiles", json!({}));
    let _node = set_up_fleet(&server);
    set_up_automation(&server);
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
