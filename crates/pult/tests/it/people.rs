//! Self-service and offboarding.

use std::time::Duration;

use pult_api::time::Time;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Api, Server, text};

fn ada() -> Value {
    json!({"type": "human", "id": "ada"})
}

#[test]
fn the_policy_bounds_new_keys_and_leaves_issued_ones_alone() {
    let server = Server::start();
    server.set_up_models();
    let (user, other) = (server.user("ada", &[]), server.user("bob", &[]));
    assert_eq!(server.read("key-issuance-policy")["desiredState"], "disabled");
    user.post("me/keys", json!({"name": "x"})).problem(403, "key_issuance_disabled");
    assert_eq!((user.read("me")["keyIssuance"].clone(), user.items("me/models").len()), (Value::Null, 0));

    server.enable_self_service(json!({"maxLifetimeSeconds": 3600}));
    assert_eq!(
        user.items("me/models"),
        [
            json!({"id": "m", "gatewayName": "chat", "profile": "internal", "price": server.read("models/m")["price"]})
        ]
    );
    let late = Time::now() + Duration::from_secs(7200);
    let greedy = json!({"name": "x", "modelIds": ["m", "n"], "expiresAt": late});
    assert_eq!(user.post("me/keys", greedy).refused_fields(), ["expiresAt", "modelIds[1]"]);
    assert_eq!(
        user.post("me/keys", json!({"name": "x", "tierId": "t", "owner": ada()})).refused_fields(),
        ["owner", "tierId"]
    );

    let issued = user.post("me/keys", json!({"name": "laptop"})).is(201);
    let (id, key) = (text(&issued["id"]), server.with(text(&issued["oneTimeSecret"])));
    assert_eq!((&issued["owner"], &issued["modelIds"]), (&ada(), &json!(["m"])));
    assert!(text(&issued["expiresAt"]).parse::<Time>().unwrap() <= Time::now() + Duration::from_secs(3600));
    assert_eq!([key.chat("chat").status, key.chat("other").status], [200, 404]);
    assert_eq!(user.outcome(&issued)["state"], "succeeded");
    assert_eq!(
        [user.ids("me/keys"), other.ids("me/keys"), server.ids("me/keys")],
        [vec![id], vec![], vec![]]
    );
    other.post(&format!("me/keys/{id}:revoke"), json!({})).problem(404, "not_found");

    let rotated =
        server.with(text(&user.post(&format!("me/keys/{id}:rotate"), json!({})).is(200)["oneTimeSecret"]));
    server.enable_self_service(json!({"desiredState": "disabled", "modelIds": ["n"]}));
    assert_eq!([key.chat("chat").status, rotated.chat("chat").status], [401, 200]);
    user.post(&format!("me/keys/{id}:rotate"), json!({})).problem(403, "key_issuance_disabled");
    user.post(&format!("me/keys/{id}:revoke"), json!({})).is(200);
    assert_eq!(rotated.chat("chat").status, 401);
}

#[test]
fn the_limit_on_keys_holds_under_concurrent_requests_and_across_namespaces() {
    let server = Server::with_settings(&["--verification-timeout", "60s"], "");
    server.set_up_models();
    server.enable_self_service(json!({"maxKeysPerOwner": 3}));
    server.create("namespaces", json!({"id": "team"}));
    let user = server.user("ada", &[]);
    user.post("me/keys?namespace=team", json!({"name": "x"})).problem(403, "forbidden");
    server.grant("human:ada", "member", "namespace:team");
    let ask = |namespace| user.post(&format!("me/keys?namespace={namespace}"), json!({"name": "x"}));
    let mut answers = std::thread::scope(|scope| {
        let asking: Vec<_> =
            ["default", "team"].repeat(10).into_iter().map(|name| scope.spawn(move || ask(name))).collect();
        asking.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>()
    });
    let issued: Vec<_> =
        answers.extract_if(.., |answer| answer.status == 201).map(|answer| answer.body).collect();
    assert_eq!((issued.len(), &user.read("me")["workingKeys"]), (3, &json!(3)));
    answers.into_iter().for_each(|answer| drop(answer.problem(409, "key_limit_reached")));

    let (id, namespace) = (text(&issued[0]["id"]), text(&issued[0]["namespace"]));
    user.post(&format!("me/keys/{id}:revoke?namespace={namespace}"), json!({})).is(200);
    assert_eq!([ask("team").status, ask("team").status], [201, 409]);
}

#[test]
fn offboarding_is_done_only_once_every_replica_refuses_the_keys() {
    let server = Server::start();
    server.set_up_models();
    server.create("namespaces", json!({"id": "team"}));
    server.create("agents", json!({"id": "a", "owner": ada()}));
    server.grant("human:ada", "publisher", "control_plane:main");
    let keys = [
        server.key("k", json!({"owner": ada()})),
        server.issue("keys?namespace=team", Api::key_body("k2", json!({"owner": ada()}))),
    ];
    let (kept, token) = (server.key("kept", json!({})), server.user("ada", &[]));
    let admin = server.issue("tokens", json!({"role": "admin", "subject": ada()}));
    admin.issue("tokens", json!({"id": "spare", "role": "admin"}));
    let gateway = server.replica("gateway", "far", &[]);
    gateway.signal(Signal::STOP);

    let accepted = server.post("offboardings", json!({"id": "ada", "subject": ada()})).is(202);
    token.get("me").problem(401, "unauthenticated");
    crate::harness::wait_until("the wait for the replica", || {
        server.read(text(&accepted["operationLink"]))["steps"][0]["detail"] == "waiting for far"
    });
    assert_eq!(server.read("offboardings/ada")["phase"], "creating");
    server
        .post(&format!("{}:cancel", text(&accepted["operationLink"])), json!({}))
        .problem(409, "withdrawal_not_cancellable");
    gateway.signal(Signal::CONT);
    assert_eq!(server.outcome(&accepted)["state"], "succeeded");
    for key in &keys {
        assert_eq!([key.chat("chat").status, key.at(&gateway.url).chat("chat").status], [401, 401]);
    }
    assert_eq!((kept.chat("chat").status, server.live_keys()), (200, vec!["kept".into()]));
    let state = &server.read("offboardings/ada")["state"];
    assert_eq!(
        state["revokedKeys"],
        json!([{"id": "k", "namespace": "default"}, {"id": "k2", "namespace": "team"}])
    );
    assert_eq!(state["tokensToReview"], json!([{"id": "spare"}]));
    assert_eq!(state["agentsToTransfer"], json!([{"id": "a", "namespace": "default"}]));

    server.post("keys", Api::key_body("again", json!({"owner": ada()}))).problem(409, "offboarded");
    server.post("tokens", json!({"role": "user", "subject": ada()})).problem(409, "offboarded");
    server.post("agents", json!({"owner": ada()})).problem(409, "offboarded");
    server.done(server.post("agents/a:transfer-owner", json!({"owner": {"type": "human", "id": "bob"}})));
    server.done(server.delete("offboardings/ada"));
    assert_eq!(
        [server.user("ada", &[]).get("me").status, token.get("me").status, keys[0].chat("chat").status],
        [200, 401, 401]
    );
    assert_eq!(
        server.post("offboardings", json!({"subject": {"type": "service", "id": "admin"}})).refused_fields(),
        ["subject"]
    );
}

#[test]
fn ones_own_usage_shows_no_label_of_a_later_key_with_the_same_id() {
    let server = Server::start();
    server.set_up_models();
    let user = server.user("ada", &[]);
    server.key("k", json!({"owner": ada(), "labels": {"team": "hers"}})).chat("chat").is(200);
    let teams = || {
        user.items("me/usage?groupBy=label:team")
            .iter()
            .map(|item| item["labels"]["team"].clone())
            .collect::<Vec<_>>()
    };
    crate::harness::wait_until("the call to be counted", || teams() == ["hers"]);
    server.done(server.delete("keys/k"));
    server.key("k", json!({"labels": {"team": "theirs"}}));
    assert_eq!(teams(), [""]);
}
