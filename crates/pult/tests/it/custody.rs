//! What the holder of the data folder can do: recover an admin's token, and change the master key.

use std::fs;

use serde_json::json;

use crate::cli::shell::Run;
use crate::harness::Server;

fn file(server: &Server, name: &str) -> String {
    fs::read_to_string(server.data().join(name)).unwrap().trim().into()
}

fn opens(server: &Server, key: &str) -> bool {
    let key = pult_control::MasterKey::parse(key).unwrap();
    let database = server.database();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        match pult_control::Custody::open(&database, &key).await {
            Err(pult_control::OpenError::WrongMasterKey) => false,
            custody => {
                custody.unwrap().close().await;
                true
            }
        }
    })
}

fn wrapped_key(server: &Server) -> Vec<u8> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = pult_store::Store::connect(&server.database()).await.unwrap();
        let wrapped = store.read().await.unwrap().setting("data_key").await.unwrap();
        store.close().await;
        wrapped.unwrap()
    })
}

fn lingers(server: &Server, value: &[u8]) -> bool {
    let files = ["pult.db", "pult.db-wal"].map(|name| fs::read(server.data().join(name)).unwrap_or_default());
    files.iter().any(|bytes| bytes.windows(value.len()).any(|window| window == value))
}

fn audited(server: &crate::harness::Api, action: &str) -> usize {
    server.items("audit").iter().filter(|entry| entry["action"] == action).count()
}

#[test]
fn a_token_is_recovered_with_the_master_key_whether_or_not_the_server_runs() {
    let mut server = Server::start();
    let wrong = server.data().join("wrong.key");
    fs::write(&wrong, server.run(&["master-key", "generate"]).ok()).unwrap();
    server
        .run(&["token", "recover", "--master-key-file", wrong.to_str().unwrap()])
        .exits(1)
        .says("is not the one");
    server.run(&["token", "recover", "--revoke", "absent"]).exits(1).says("does not exist");
    assert_eq!(server.ids("tokens"), ["admin"]);

    server.run(&["token", "recover", "--revoke", "admin"]).exits(0).says("token admin is revoked");
    server.get("tiers").is(401);
    server.with(&file(&server, "admin.token")).read("tiers");
    server.process.kill();
    server.run(&["token", "recover"]).ok();
    server.restart("");
    assert_eq!(audited(&server.with(&file(&server, "admin.token")), "token.recover"), 2);
}

#[test]
fn a_rotation_leaves_no_way_in_for_the_old_key() {
    let mut server = Server::on_sqlite();
    server.set_up_models();
    server.set_up_agent(&["1.0.0"]);
    server.done(server.publish("1.0.0"));
    let (old, wrapped) = (file(&server, "master.key"), wrapped_key(&server));
    assert!(opens(&server, &old) && lingers(&server, &wrapped));
    server.run(&["master-key", "rotate"]).ok();
    assert!(!lingers(&server, &wrapped) && !opens(&server, &old));
    server.key("k", json!({})).chat("chat").is(200);
    assert_eq!(audited(&server, "master_key.rotate"), 1);
    // An agent's key is derived from the data key.
    server.process.terminate();
    server.restart("");
    server.assert_agent_answers();
}

#[test]
fn after_a_crash_at_any_point_the_key_file_opens_the_data() {
    let mut server = Server::on_sqlite();
    for (point, is_replaced) in [("admitted", false), ("replaced", true), ("switched", true)] {
        let (old, wrapped) = (file(&server, "master.key"), wrapped_key(&server));
        let mut rotation = server.cli(&["master-key", "rotate"]);
        Run::of(rotation.env("FAILPOINTS", format!("master-key/{point}=return")), "").exits(137);
        server.restart("");
        server.read("tiers");
        assert_eq!(file(&server, "master.key") != old, is_replaced, "{point}");
        assert_eq!([lingers(&server, &wrapped), opens(&server, &old)], [!is_replaced; 2], "{point}");
    }
}

#[test]
fn a_key_that_pult_cannot_write_is_prepared_and_then_finished() {
    let server = Server::start();
    let (old, new) = (file(&server, "master.key"), server.run(&["master-key", "generate"]).ok());
    let prepare =
        |key: &str| Run::of(&mut server.cli(&["master-key", "prepare", "--new-key-file", "-"]), key);
    prepare("nonsense").exits(1).says("holds no master key");
    prepare(&old).exits(1).says("holds already");
    prepare(&new).ok();
    server.run(&["master-key", "cancel"]).ok();
    assert!(!opens(&server, &new));

    prepare(&new).ok();
    assert!(opens(&server, &old) && opens(&server, &new));
    server.run(&["master-key", "finish"]).exits(1).says("still holds the old key");
    let mounted = server.data().join("mounted.key");
    fs::write(&mounted, &new).unwrap();
    server.run(&["master-key", "finish", "--master-key-file", mounted.to_str().unwrap()]).ok();
    assert!(!opens(&server, &old) && opens(&server, &new));
}
