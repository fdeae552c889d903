use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::schema::parameters;
use super::session::{data_of, decoder};
use crate::outside::tests::{SECRET, Seen, Site, between};
use crate::testing::Draft;

/// Lists `add` on its second page, and answers a call with its arguments.
fn serve(seen: &Seen, streams: bool) -> Response {
    let message: Value = serde_json::from_str(&seen.body).unwrap_or_default();
    let schema = json!({"properties": {"a": {"type": "integer"}, "b": {"properties": {"c": {"type": "string"}}, "type": "object"}}});
    let result = match (message["method"].as_str(), &message["params"]) {
        (Some("initialize"), _) => json!({"protocolVersion": "2025-06-18"}),
        (Some("tools/list"), params) if params["cursor"] == "2" => {
            json!({"tools": [{"name": "add", "inputSchema": schema}]})
        }
        (Some("tools/list"), _) => json!({"tools": [{"name": "fail"}], "nextCursor": "2"}),
        (Some("tools/call"), params) if params["name"] == "fail" => {
            json!({"isError": true, "content": [{"type": "text", "text": format!("bad {SECRET}")}]})
        }
        (Some("tools/call"), _) => json!({"content": [{"type": "text", "text": r#"{"sum": 42}"#}]}),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    let reply = json!({"jsonrpc": "2.0", "id": message["id"], "result": result});
    let (kind, body) = match streams {
        true => (
            "text/event-stream",
            format!(
                ": hi\r\n\r\ndata: {}\r\n\r\ndata: {reply}\r\n\r\n",
                json!({"id": "p", "method": "ping"})
            ),
        ),
        false => ("application/json", reply.to_string()),
    };
    ([("content-type", kind), ("mcp-session-id", "s1")], body).into_response()
}

fn node(config: Value, tool: &str) -> Draft {
    let draft =
        between("MCPTools", "a", "response").set("it", "a", "").set("it", "b.c", "7").set("it", "tool", tool);
    draft.set("it", "mcp_server", json!({"name": "server", "config": config}))
}

#[tokio::test]
async fn a_tool_is_called_in_a_session_that_is_ended() {
    for streams in [false, true] {
        let (ended, mut has_ended) = tokio::sync::watch::channel(false);
        let site = Site::start(move |seen| {
            ended.send_modify(|ended| *ended |= seen.method == "DELETE");
            serve(seen, streams)
        })
        .await;
        let draft = node(json!({"url": site.named("/mcp"), "headers": {"X-Key": "{{TOKEN}}"}}), "add");
        assert!(site.run(&draft, "6").await.unwrap().contains("42"));
        has_ended.wait_for(|ended| *ended).await.unwrap();

        let seen = site.seen();
        assert!(seen.iter().all(|seen| seen.headers["x-key"] == SECRET));
        assert!(seen[1..].iter().all(|seen| seen.headers["mcp-session-id"] == "s1"));
        assert_eq!(seen.iter().any(|seen| seen.body.contains(r#""id":"p","result":{}"#)), streams);
        let call = seen.iter().find(|seen| seen.body.contains("tools/call")).unwrap();
        assert_eq!(call.headers["mcp-protocol-version"], "2025-06-18");
        assert!(call.body.contains(r#""arguments":{"a":6,"b":{"c":"7"}}"#), "{}", call.body);
    }
}

#[tokio::test]
async fn a_failure_names_its_cause() {
    let site = Site::start(|seen| match &*seen.path {
        "/page" => "<html>".into_response(),
        "/locked" => StatusCode::UNAUTHORIZED.into_response(),
        "/endless" => serve(&Seen { body: seen.body.replace("cursor", "x"), ..seen.clone() }, false),
        _ => serve(seen, true),
    })
    .await;
    for (url, tool, cause) in [
        (site.named("/"), "fail", "MCP tool 'fail' failed: bad [secret]"),
        (site.named("/"), "absent", "has no tool absent"),
        (site.named("/page"), "add", "does not answer as MCP"),
        (site.named("/locked"), "add", "HTTP 401"),
        (site.named("/endless"), "add", "pages"),
        ("https://other.test".into(), "add", "allowedHosts"),
    ] {
        let failure = site.run(&node(json!({"url": url}), tool), "1").await.unwrap_err();
        assert!(failure.contains(cause), "{failure}");
    }
}

#[test]
fn only_streamable_http_is_accepted() {
    for (config, named) in [
        (json!({"command": "uvx", "url": "https://site.test"}), "stdio"),
        (json!({"mode": "SSE", "url": "https://site.test"}), "SSE"),
        (json!({}), "where the server is"),
    ] {
        let findings = node(config, "add").findings();
        assert!(findings.iter().any(|finding| finding.to_string().contains(named)), "{findings:?}");
    }
    let named = node(json!({"url": "MCP_URL", "headers": {"a": "MY_KEY", "b": "ON"}}), "add").flow();
    assert_eq!(named.variables().iter().map(|used| &*used.name).collect::<Vec<_>>(), ["MCP_URL", "MY_KEY"]);
}

#[test]
fn a_schema_is_reduced_and_bounded() {
    let schema = json!({"required": ["a"], "properties": {
        "a": {"type": "integer", "title": "A", "description": "First"},
        "b": {"type": "string", "default": "x"},
    }});
    let expected = json!({"type": "object", "required": ["a"], "properties": {
        "a": {"type": "integer", "description": "First"},
        "b": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": "x"},
    }});
    assert_eq!(parameters(&schema), expected);

    let branch = json!({"$ref": "#/$defs/tree", "description": "x".repeat(10_000)});
    let branches: Value = (0..30).map(|name| (name.to_string(), branch.clone())).collect();
    let circular =
        json!({"properties": branches, "$defs": {"tree": {"type": "object", "properties": branches}}});
    assert!(parameters(&circular).to_string().len() < 200_000);
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn events_survive_any_split(
        sent in prop::collection::vec("[a-zé: \n]{0,8}", 0..5),
        end in "\n|\r|\r\n",
        piece in 1..9_usize,
    ) {
        let event = |data: &String| format!("event: message\ndata: {}\n\n", data.replace('\n', "\ndata: "));
        let stream = sent.iter().map(event).collect::<String>().replace('\n', &end);
        let mut events = decoder();
        prop_assert_eq!(stream.as_bytes().chunks(piece).flat_map(|bytes| Vec::from_iter(data_of(&mut events, bytes))).collect::<Vec<_>>(), sent);
    }
}
