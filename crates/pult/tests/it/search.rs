//! Finding resources by a word, and finding what depends on one.

use serde_json::{Value, json};

use crate::harness::{Server, text};

#[test]
fn a_search_pages_through_each_match_once_and_keeps_to_the_audience() {
    let server = Server::start();
    server.set_up_models();
    let owner = |id| json!({"type": "human", "id": id});
    server.key("sea", json!({"name": "Search seats", "owner": owner("sean@example.com")}));
    server.key("b", json!({"name": "Big SEARCH", "owner": owner("ada"), "labels": {"env": "prod"}}));
    server.key("c", json!({"name": "Research 100%", "owner": owner("ada")}));
    server.key("d", json!({"name": "Überseal/seal", "owner": owner("bob")}));

    let (mut found, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = server.read(&format!("keys?search=sEa&limit=1&cursor={cursor}"));
        found.push(text(&page["items"][0]["id"]).to_owned());
        let Some(next) = page["nextCursor"].as_str() else { break };
        cursor = next.into();
    }
    assert_eq!(found, ["d", "sea", "b"]);
    for (query, ids) in [
        ("sean@example.c", &["sea"][..]),
        ("üBER", &["d"]),
        ("big s", &["b"]),
        ("%25", &[]),
        ("sea&labels=env=prod", &["b"]),
        ("sea&phase=deleting", &[]),
    ] {
        assert_eq!(server.ids(&format!("keys?search={query}")), ids, "{query}");
    }
    assert_eq!(server.user("ada", &[]).ids("keys?search=sea"), ["b"]);
    assert!(server.ids("tiers?search=sea").is_empty());
    assert_eq!(server.get("keys?search=a&watch=true").refused_fields(), ["search"]);

    server.done(server.patch("keys/b", json!({"name": "Renamed"})));
    assert_eq!([server.ids("keys?search=big"), server.ids("keys?search=ren")], [vec![], vec!["b"]]);
}

#[test]
fn dependents_are_the_subtree_and_its_users_as_far_as_the_caller_sees_them() {
    let server = Server::start();
    server.set_up_models();
    server
        .create("models", json!({"id": "x", "gatewayName": "x", "providerId": "p", "parent": "providers/p"}));
    server.key("child", json!({"modelIds": ["x"], "parent": "models/x"}));
    server.key("user", json!({"modelIds": ["x"]}));
    let names = |related: &Value| -> Vec<String> {
        let links = related["links"].as_array().unwrap().iter();
        links.map(|link| text(link).replace("/control-plane/api/v1/", "")).collect()
    };
    let found = server.read("providers/p/dependents");
    assert_eq!(names(&found["subtree"]), ["models/x", "keys/child"]);
    assert_eq!(names(&found["users"]), ["models/m", "models/n", "keys/user"]);

    let ada = server.user("ada", &[]);
    let token = format!("tokens/{}", text(&ada.read("me")["tokenId"]));
    server.key("unseen", json!({"parent": token}));
    let hidden = json!({"links": [], "hidden": true, "more": false});
    assert_eq!(ada.read(&format!("{token}/dependents"))["subtree"], hidden);
}

#[test]
fn each_reference_that_a_kind_declares_is_a_field_and_leads_to_a_kind() {
    let server = Server::start();
    let (kinds, document) = (server.items("kinds"), server.read("openapi.json"));
    for kind in &kinds {
        let fields = &document["components"]["schemas"][text(&kind["kind"])]["properties"];
        for reference in kind["references"].as_array().unwrap() {
            assert!(fields[text(&reference["field"]).split('.').next().unwrap()].is_object(), "{reference}");
            for collection in reference["collections"].as_array().unwrap() {
                assert!(kinds.iter().any(|kind| kind["collection"] == *collection), "{reference}");
            }
        }
    }
}
