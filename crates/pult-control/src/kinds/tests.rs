use pult_api::resource::Page;
use pult_api::secret::{TOKEN_PREFIX, random_secret};
use pult_client::{Client, Command, Connection, Link};
use pult_store::testing::TestDatabase;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::ALL;
use crate::{ControlPlane, Limits, MasterKey, Settings};

#[tokio::test]
async fn one_module_and_one_line_give_a_kind_its_api() {
    let test = TestDatabase::new().await;
    let limits = Limits { body_bytes: 1024, flow_bytes: 0, json_depth: 8 };
    let settings = Settings { database: test.database.clone(), limits, ..Settings::default() };
    let control = ControlPlane::open(settings, &MasterKey::generate()).await.unwrap();
    let token = random_secret(TOKEN_PREFIX);
    control.add_admin_token(&token).await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = tokio::spawn(axum::serve(listener, control.router()).into_future());
    let client = Client::new(Connection { url, token, ca: None, insecure: false }).unwrap();

    let create = |text: &str| Command::post(Link::to("notices"), &json!({"id": "n", "text": text}));
    let refusal = client.command::<Value>(&create("")).await.unwrap_err();
    assert!(refusal.to_string().contains("must not be empty"), "{refusal}");
    client.command::<Value>(&create("hello")).await.unwrap();
    let notices: Vec<Value> = client.list(&Link::to("notices")).await.unwrap();
    assert_eq!(notices[0]["text"], "hello");

    // These two are all that the command line and the console know of a kind.
    let kinds = client.get::<Page<Value>>(&Link::to("kinds")).await.unwrap().items;
    assert!(kinds.iter().any(|kind| kind["collection"] == "notices" && kind["readable"] == true));
    let document: Value = client.get(&Link::to("openapi.json")).await.unwrap();
    assert!(document["paths"]["/notices/{id}"]["patch"].is_object());
    assert_eq!(document["components"]["schemas"]["Notice"]["properties"]["text"]["type"], "string");
    server.abort();
    control.close().await;
}

#[test]
fn the_example_is_the_one_in_the_architecture() {
    let page =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../ARCHITECTURE.md")).unwrap();
    let module = include_str!("notice.rs");
    assert!(page.contains(&module[module.find("pub struct Notice;").unwrap()..]));
}

#[test]
fn the_singletons_and_no_others_have_an_initial_spec() {
    for kind in ALL {
        let about = kind.about();
        assert_eq!(kind.initial_record().unwrap().is_some(), about.is_singleton(), "{}", about.kind);
    }
}
