use serde_json::json;

use super::shell::Platform;
use crate::harness::Server;

#[test]
fn a_person_from_their_first_key_to_their_offboarding() {
    let server = Server::start();
    server.set_up_models();
    server.enable_self_service(json!({}));
    server.create("agents", json!({"id": "a", "owner": {"type": "human", "id": "ada"}}));
    let it = Platform::around(server);
    let token =
        it.pult(&["token", "create", "--role", "user", "--subject", "human:ada", "--group", "finance"]).ok();
    let ada = |args: &[&str]| it.pult(&[args, &["--token", token.trim()]].concat());

    ada(&["me"]).exits(0).prints("human:ada is owner of agent:a").prints("m (called as chat)");
    let first = ada(&["key", "create", "laptop"]).ok();
    let second = ada(&["key", "rotate", "laptop"]).ok();
    assert_eq!((it.gateway_status(&first), it.gateway_status(&second)), (401, 200));

    ada(&["auth", "can", "get", "usage"]).exits(1).prints("no: this needs the relation usage_reader");
    it.pult(&["auth", "grant", "group:finance", "usage_reader"]).ok();
    ada(&["auth", "can", "get", "usage"])
        .exits(0)
        .prints("yes: group:finance is usage_reader of control_plane:main");
    it.pult(&["auth", "revoke", "group:finance", "usage_reader"]).ok();
    ada(&["usage"]).exits(1).says("usage_reader");
    it.pult(&["auth", "can", "publish", "agents/a", "--as", "human:ada"]).exits(1).prints("publisher");
    it.pult(&["auth", "can", "call", "agents/a", "--as", "human:ada"]).exits(0).prints("owner of agent:a");
    it.pult(&["auth", "can", "call", "agents/a", "--as", "human:bob"]).exits(1).prints("no relationship");
    ada(&["auth", "can", "get", "keys", "--as", "human:bob"]).exits(1).says("admin");

    it.pult(&["offboard", "human:ada"]).exits(0).prints("needs a new owner").says("is offboarded");
    assert_eq!(it.gateway_status(&second), 401);
    ada(&["me"]).exits(1);
    it.pult(&["agent", "transfer-owner", "a", "human:bob"]).exits(0).says("human:bob");
}
