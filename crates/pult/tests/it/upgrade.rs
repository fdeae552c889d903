//! Data of earlier schemas opens whole.

use std::fs;

use pult_store::testing::TestDatabase;
use serde_json::json;
use sqlx::Connection as _;

use crate::blobs::{ABC, download};
use crate::cli::shell::Run;
use crate::harness::{Api, Server, pult, text, wait_until};

const MASTER_KEY: &str = "ZHklMjffl3SZQDlLzaIqKBKlhTpG2yBj4fBl5QOCxp4=";
const ADMIN: &str = "cpt_made-up-for-the-admin-of-schema-1";

fn server_on(dump: &'static str) -> Server {
    Server::on_data(|data| {
        fs::write(data.join("master.key"), MASTER_KEY).unwrap();
        fs::write(data.join("admin.token"), ADMIN).unwrap();
        sqlx::any::install_default_drivers();
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let url = format!("sqlite:{}?mode=rwc", data.join("pult.db").display());
            let mut database = sqlx::AnyConnection::connect(&url).await.unwrap();
            sqlx::raw_sql(dump).execute(&mut database).await.unwrap();
            database.close().await.unwrap();
        });
    })
}

#[test]
fn the_first_schema_keeps_its_keys_rights_history_and_usage() {
    let server = server_on(include_str!("stored/schema-1.sql"));
    let [key, ada, lead] =
        ["cpk_made-up", "cpt_made-up-for-ada", "cpt_made-up-for-the-team"].map(|it| server.with(it));
    let usage = server.items("usage?from=2026-01-01&to=2027-01-01&groupBy=model");
    assert_eq!(
        (&usage[0]["model"], &usage[0]["requests"], &usage[0]["cost"]),
        (&json!("m"), &json!(3), &json!(0.000009))
    );
    assert_eq!(key.chat("chat").status, 200);
    wait_until("the old keys have their words", || server.ids("keys?search=ada") == ["gone", "k"]);
    assert_eq!(
        (ada.ids("me/keys"), &ada.read("me")["workingKeys"]),
        (vec!["gone".into(), "k".into()], &json!(1))
    );
    assert_eq!([ada.ids("agents"), ada.ids("tokens"), lead.ids("tokens")], [["a"], ["ada"], ["lead"]]);
    assert_eq!((ada.items("agents/a/versions").len(), ada.items("relationships").len()), (1, 2));
    assert_eq!(server.user("bob", &[]).ids("agents"), ["a"]);
    assert!(server.items("audit?limit=1000").iter().any(|entry| entry["action"] == "agent.unpublish"));
    server.done(server.publish("1.0.0"));
    ada.assert_agent_answers();

    let offboarding = server.create("offboardings", json!({"subject": {"type": "human", "id": "ada"}}));
    assert_eq!(server.read(text(&offboarding["resourceLink"]))["state"]["agentsToTransfer"][0]["id"], "a");
    assert_eq!([key.chat("chat").status, ada.get("me").status], [401, 401]);
}

/// The file is never written afresh: it stands for the backups that people have.
#[test]
fn a_backup_in_the_first_format_restores() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/stored/schema-6.pult-backup");
    let postgres = TestDatabase::is_postgres().then(TestDatabase::create);
    let database = postgres.as_ref().map(|postgres| format!("--database={}", postgres.url));
    let server = Server::launch(&[], "", postgres, |data| {
        fs::create_dir(data).unwrap();
        fs::write(data.join("master.key"), MASTER_KEY).unwrap();
        fs::write(data.join("admin.token"), ADMIN).unwrap();
        let mut restore = pult(&["restore", file, "--data"]);
        Run::of(restore.arg(data).arg("--master-key").arg(data.join("master.key")).args(database), "")
            .exits(0);
    });
    assert_eq!(server.ids("keys"), ["k"]);
    assert_eq!(download(&server, ABC).unwrap(), b"abc");
    let key = Api::key_body("new", json!({"tierId": "standard", "modelIds": ["chat"]}));
    server.issue("keys", key).chat("chat").is(200);
    Run::of(&mut server.cli(&["audit", "verify"]), "").exits(0);
}
