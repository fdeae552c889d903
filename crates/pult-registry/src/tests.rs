use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse as _;
use futures_util::StreamExt as _;
use http_body::Frame;
use http_body_util::StreamBody;
use pult_api::secret::Sha256;
use pult_api::snapshot::{
    AgentEntry, AgentPolicyEntry, Entry, PROBE_HEADER, ReplicaRole, Table, TokenEntry, WorkloadRoute,
};
use pult_replica::testing::{Rig, Script, key, tier};
use reqwest::RequestBuilder;

use super::*;

const STREAM: &str = r#"{"id": "s1"}"#;

/// Tells what it received. The first segment of its URL stands for the workload's name.
async fn workload(request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    if head.uri.path().starts_with("/locked") {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if head.uri.path().ends_with(CARD_PATH) {
        let own = "http://127.0.0.1:1/";
        let card = json!({"name": "inner", "description": "Own words", "url": own, "supportedInterfaces": [{"url": own}]});
        return Json(card).into_response();
    }
    let events = [("content-type", "text/event-stream"), ("trailer", "pult-failed")];
    let held = |first: &'static str| {
        let first = futures_util::stream::iter([Ok::<_, std::io::Error>(first)]);
        (events, Body::from_stream(first.chain(futures_util::stream::pending()))).into_response()
    };
    let mark = HeaderMap::from_iter([("pult-failed".parse().unwrap(), 1.into())]);
    match str::from_utf8(&body).unwrap() {
        STREAM => return held("data: 1\n\n"),
        "half an event" => return held("data: "),
        "hang" => return std::future::pending().await,
        "fail" => return (mark, "{}").into_response(),
        "fail late" => {
            let frames = [Frame::data(Bytes::from("data: 1\n\n")), Frame::trailers(mark)];
            let frames = futures_util::stream::iter(frames.map(Ok::<_, std::io::Error>));
            return (events, Body::new(StreamBody::new(frames))).into_response();
        }
        _ => {}
    }
    let headers =
        Value::from_iter(head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap())));
    let seen = json!({"path": head.uri.path(), "headers": headers, "body": String::from_utf8_lossy(&body)});
    ([("x-workload", "inner")], Json(seen)).into_response()
}

async fn serve(router: Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

fn set_agent(script: &mut Script, id: &str, workloads: &str, selected: Option<&str>) {
    let route = |name: &str| WorkloadRoute {
        name: name.into(),
        version: "1.0.0".into(),
        url: format!("{workloads}/{name}"),
    };
    let agent = AgentEntry {
        owner: None,
        namespace: "team".into(),
        name: "Helper".into(),
        description: String::new(),
        selected: selected.map(route),
        withheld: vec![route("next")],
        probe: Sha256::of(format!("probe-{id}")),
    };
    script.set(Table::Agent, id, Some(Entry::Agent(agent)), Some("workload-secret"));
}

struct World {
    rig: Rig,
    url: String,
    workloads: String,
}

impl World {
    async fn start(public_url: Option<&str>) -> Self {
        Self::start_with(public_url, PATIENCE).await
    }

    async fn start_with(public_url: Option<&str>, patience: Patience) -> Self {
        let workloads = serve(Router::new().fallback(workload)).await;
        let rig = Rig::start(ReplicaRole::Registry, |script| {
            script.set(Table::Tier, "tier", tier(100, 100, None), None);
            set_agent(script, "a", &workloads, Some("current"));
            set_agent(script, "hidden", &workloads, None);
            script.set(Table::Key, "team/k", Some(Entry::Key(key("cpk_a", &["a", "hidden"]))), None);
            script.set(Table::Key, "team/other", Some(Entry::Key(key("cpk_other", &["b"]))), None);
            for (id, namespace) in [("root", None), ("team", Some("team")), ("foreign", Some("foreign"))] {
                let (hash, namespace) = (Sha256::of(format!("cpt_{id}")), namespace.map(Into::into));
                script.set(
                    Table::Token,
                    id,
                    Some(Entry::Token(TokenEntry { hash, namespace, expires_at: None })),
                    None,
                );
            }
        })
        .await;
        let settings =
            RegistrySettings { public_url: public_url.map(Into::into), tls: false, max_body_bytes: 100 };
        Self {
            url: serve(router_with(Arc::clone(&rig.replica), settings, patience).unwrap()).await,
            rig,
            workloads,
        }
    }

    fn request(&self, method: Method, path: &str, secret: &str) -> RequestBuilder {
        let url = format!("{}/agent-registry/agents{path}", self.url);
        pult_net::local_http_client().unwrap().request(method, url).bearer_auth(secret)
    }

    async fn call(&self, path: &str, secret: &str) -> u16 {
        self.request(Method::POST, path, secret).send().await.unwrap().status().as_u16()
    }
}

async fn json(request: RequestBuilder) -> Value {
    request.send().await.unwrap().json().await.unwrap()
}

#[tokio::test]
async fn the_credential_is_checked_first_and_then_the_grant() {
    let mut world = World::start(None).await;
    for (path, secret, status) in [
        ("/a", "cpk_a", 200),
        ("/a/", "cpt_root", 200),
        ("/a", "cpt_team", 200),
        ("/a", "probe-a", 200),
        ("/a", "cpt_foreign", 404),
        ("/a", "cpk_other", 404),
        ("/hidden", "cpk_a", 404),
        ("/hidden", "probe-hidden", 404),
        ("/unknown", "cpt_root", 404),
        ("/a/x", "cpk_a", 404),
        ("", "cpk_a", 405),
        ("/a", "probe-hidden", 401),
        ("/a", "workload-secret", 401),
        ("/unknown", "cpk_bad", 401),
        ("/%ff", "cpk_bad", 401),
        ("/a/x", "cpk_bad", 401),
    ] {
        assert_eq!(world.call(path, secret).await, status, "{path} {secret}");
    }
    let refused = world.request(Method::POST, "/a", "cpk_a").body("x".repeat(20 << 20)).send().await.unwrap();
    assert_eq!(refused.headers()["content-type"], "application/problem+json");
    assert_eq!(refused.json::<Value>().await.unwrap()["title"], "TooLarge");

    world.rig.stop.cancel();
    (&mut world.rig.following).await.unwrap().unwrap();
    assert_eq!(world.call("/a", "cpk_bad").await, 503);
    let usage = world.rig.control.until(|script| Some(script.usage.clone())).await;
    let mut rows: Vec<_> =
        usage.iter().map(|row| (row.caller.as_str(), row.agent.as_deref(), row.counts.requests)).collect();
    rows.sort_unstable();
    assert_eq!(rows, ["team/k", "team/token:root", "team/token:team"].map(|caller| (caller, Some("a"), 1)));
}

#[tokio::test]
async fn a_workload_sees_the_registrys_secret_and_only_probes_choose_it() {
    let world = World::start(None).await;
    let mut callers = std::collections::HashSet::from([Value::from("forged")]);
    for (secret, path) in [("cpk_a", "/current/"), ("cpt_root", "/current/"), ("probe-a", "/next/")] {
        let request = world.request(Method::POST, "/a", secret).body("{}").header(PROBE_HEADER, "next");
        let request =
            request.header("a2a-version", "1.0").header("pult-caller", "forged").header("cookie", secret);
        let response = request.send().await.unwrap();
        assert!(!response.headers().contains_key("x-workload"));
        let seen: Value = response.json().await.unwrap();
        assert_eq!((&seen["path"], &seen["body"]), (&path.into(), &"{}".into()));
        let headers = ["authorization", "a2a-version"].map(|name| &seen["headers"][name]);
        assert_eq!(headers, ["Bearer workload-secret", "1.0"]);
        assert!(callers.insert(seen["headers"]["pult-caller"].clone()));
        assert!(!seen.to_string().contains(secret));
    }
}

#[tokio::test]
async fn cards_and_the_list_name_the_public_address() {
    for public_url in [None, Some("https://pult.example/")] {
        let world = World::start(public_url).await;
        let url =
            format!("{}/agent-registry/agents/a", public_url.map_or(&*world.url, |_| "https://pult.example"));
        assert_eq!(
            json(world.request(Method::GET, &format!("/a{CARD_PATH}"), "cpk_a")).await,
            json!({"name": "Helper", "description": "Own words", "url": url, "supportedInterfaces": [{"url": url}]})
        );
        let item = json!({
            "id": "a", "name": "Helper", "description": "", "version": "1.0.0",
            "url": url, "cardUrl": format!("{url}{CARD_PATH}"),
        });
        assert_eq!(
            json(world.request(Method::GET, "", "cpk_a")).await,
            json!({"items": [item], "nextCursor": null})
        );
        assert_eq!(json(world.request(Method::GET, "", "cpt_foreign")).await["items"], json!([]));
    }
}

#[tokio::test]
async fn an_open_stream_holds_its_slot_and_probes_and_cards_are_free() {
    let world = World::start(None).await;
    let policy = Entry::AgentPolicy(AgentPolicyEntry { tier_id: Some("tier".into()) });
    world.rig.control.change(|script| script.set(Table::AgentPolicy, "main", Some(policy), None)).await;
    world.rig.control.change(|script| script.set(Table::Tier, "tier", tier(100, 100, Some(1)), None)).await;
    let mut open = Vec::new();
    for (secret, second) in [("cpk_a", 429), ("cpt_root", 429), ("probe-a", 200)] {
        let mut stream = world.request(Method::POST, "/a", secret).body(STREAM).send().await.unwrap();
        assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: 1\n\n");
        assert_eq!(world.call("/a", secret).await, second);
        assert_eq!(
            json(world.request(Method::GET, &format!("/a{CARD_PATH}"), secret)).await["name"],
            "Helper"
        );
        open.push(stream);
    }
    drop(open);
    assert_eq!(world.rig.control.usage(4).await.errors, 2);
    assert_eq!(world.call("/a", "cpk_a").await, 200);
}

#[tokio::test]
async fn a_revocation_ends_an_open_stream() {
    let world = World::start(None).await;
    world
        .rig
        .control
        .change(|script| script.set(Table::Key, "k", Some(Entry::Key(key("cpk_k", &["a"]))), None))
        .await;
    let mut stream = world.request(Method::POST, "/a", "cpk_k").body(STREAM).send().await.unwrap();
    assert_eq!(stream.chunk().await.unwrap().unwrap(), "data: 1\n\n");
    let mut torn = world.request(Method::POST, "/a", "cpk_k").body("half an event").send().await.unwrap();
    assert_eq!(torn.chunk().await.unwrap().unwrap(), "data: ");
    world.rig.control.change(|script| script.set(Table::Key, "k", None, None)).await;
    let last = stream.text().await.unwrap();
    let error = json!({"code": -32603, "message": "the key or token of this stream is no longer valid"});
    assert_eq!(last, format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": "s1", "error": error})));
    assert!(!torn.chunk().await.unwrap_err().is_timeout());
}

#[tokio::test]
async fn a_workload_that_hangs_is_given_up() {
    let brief = Duration::from_millis(50);
    let world = World::start_with(None, Patience { answer: brief, ..PATIENCE }).await;
    assert_eq!(json(world.request(Method::POST, "/a", "cpk_a").body("hang")).await["status"], 504);
    assert_eq!(world.rig.control.usage(1).await.errors, 1);

    let world = World::start_with(None, Patience { silence: brief, ..PATIENCE }).await;
    let stream = world.request(Method::POST, "/a", "cpk_a").body(STREAM).send().await.unwrap();
    assert!(stream.text().await.unwrap().contains("fell silent"));
    assert_eq!(world.rig.control.usage(1).await.errors, 1);
}

#[tokio::test]
async fn a_failure_that_the_workload_marks_counts_as_an_error() {
    let world = World::start(None).await;
    for body in ["fail", "fail late", "{}"] {
        let answer = world.request(Method::POST, "/a", "cpk_a").body(body).send().await.unwrap();
        assert!(answer.status() == 200 && !answer.headers().contains_key("pult-failed"));
        answer.bytes().await.unwrap();
    }
    assert_eq!(world.rig.control.usage(3).await.errors, 2);
}

#[tokio::test]
async fn a_card_that_the_caller_has_is_not_sent_again() {
    let world = World::start(None).await;
    let card = |secret| world.request(Method::GET, &format!("/a{CARD_PATH}"), secret);
    let tag = card("cpk_a").send().await.unwrap().headers()["etag"].clone();
    for (secret, status) in [("cpk_a", 304), ("cpk_other", 404)] {
        assert_eq!(card(secret).header("if-none-match", &tag).send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_failing_workload_is_502_without_its_address() {
    let world = World::start(None).await;
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    for workloads in [world.workloads.clone(), format!("http://{}", closed.local_addr().unwrap())] {
        world.rig.control.change(|script| set_agent(script, "a", &workloads, Some("locked"))).await;
        let problem = json(world.request(Method::POST, "/a", "cpk_a")).await;
        assert_eq!(problem["status"], 502);
        assert!(!problem.to_string().contains("127.0.0.1"));
    }
    assert_eq!(world.rig.control.usage(2).await.errors, 2);
}

#[tokio::test]
async fn a_body_holds_a_million_values_at_most() {
    for (values, status) in [(1_000_000, None), (1_000_001, Some(413))] {
        let mut body = Body::from(format!("[{}0]", "0,".repeat(values - 1)));
        let refusal = read(&mut body, 8 << 20).await.err();
        assert_eq!(refusal.map(|it| it.into_response().status().as_u16()), status);
    }
}
