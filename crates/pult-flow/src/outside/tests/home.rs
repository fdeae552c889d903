use serde_json::{Value, json};

use super::{SECRET, Site, between};
use crate::testing::Draft;
use crate::tool::TOOL_OUTPUT;

const NODES: [(&str, &str, &str); 2] =
    [("APIRequest", "url_input", "data"), ("URLComponent", "urls", "raw_results")];

fn keyed(draft: Draft) -> Draft {
    draft.set("it", "headers", json!({"X-Key": "{{TOKEN}}"}))
}

fn variable() -> Value {
    json!({"value": "TOKEN", "load_from_db": true})
}

#[test]
fn a_node_with_a_secret_needs_a_url_of_its_own() {
    for (component, field, output) in NODES {
        let agent = Draft::empty().node("agent", "Agent").node("answer", "ChatOutput").node("it", component);
        let tool = agent.edge("agent", "response", "answer", "input_value").edge(
            "it",
            TOOL_OUTPUT,
            "agent",
            "tools",
        );
        for draft in [tool, between(component, field, output)] {
            assert_eq!(draft.places(), [""; 0]);
            let relayed = (draft.clone().node("key", "TextInput").field("key", "input_value", variable()))
                .node("relay", "TextInput")
                .edge("key", "text", "relay", "input_value")
                .edge("relay", "text", "it", "headers");
            for draft in [keyed(draft), relayed] {
                for homeless in [draft.clone(), draft.clone().set("it", field, " ")] {
                    assert_eq!(homeless.places(), [format!("Component it.{field}")]);
                }
                assert_eq!(draft.clone().set("it", field, "api.example").places(), [""; 0]);
                assert_eq!(draft.field("it", field, variable()).places(), [""; 0]);
            }
        }
    }
    let query = between("APIRequest", "url_input", "data").field("it", "query_params", variable());
    assert_eq!(query.places(), ["Component it.url_input"]);
}

#[tokio::test]
async fn a_caller_picks_the_path_and_not_the_origin() {
    for (component, field, output) in NODES {
        let site = Site::start(|_| "here").await;
        let draft = keyed(between(component, field, output));
        let housed = draft.clone().set("it", field, site.named("/"));
        // The second's variable holds some other origin.
        for (draft, url) in
            [(&housed, site.url("/")), (&draft.field("it", field, variable()), site.named("/"))]
        {
            assert!(site.run(draft, &url).await.unwrap_err().contains("carries a secret"));
        }
        site.run(&housed, &site.named("/other")).await.unwrap();
        let [seen] = &site.seen()[..] else { panic!("not one request") };
        assert_eq!((&*seen.path, seen.headers["x-key"].to_str().unwrap()), ("/other", SECRET));
    }
}

#[test]
fn no_edge_picks_an_mcp_server() {
    let draft = between("MCPTools", "mcp_server", "response").set("it", "tool", "add");
    let draft = draft.set("it", "mcp_server", json!({"config": {"url": "https://mcp.example"}}));
    assert_eq!(keyed(draft).places(), ["Structure it.mcp_server"]);
}
