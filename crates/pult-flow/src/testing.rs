//! Flows and a gateway for the tests.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::call::Call;
use crate::gateway::Gateway;
use crate::run::RunError;
use crate::services::Services;
use crate::{EXAMPLE, Finding, Flow};

pub(crate) const KEY: &str = "the agent's key";

pub(crate) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// A flow being edited.
#[derive(Clone, Debug)]
pub(crate) struct Draft(pub Value);

impl Draft {
    /// Its nodes are `question`, `instructions`, `model` and `answer`.
    pub fn example() -> Self {
        Self(serde_json::from_str(EXAMPLE).unwrap())
    }

    pub fn empty() -> Self {
        Self(json!({"data": {"nodes": [], "edges": []}}))
    }

    /// The caller's text goes into a field of the node `it`, and an output of that is the answer.
    pub fn around(component: &str, field: &str, output: &str) -> Self {
        let nodes =
            Self::empty().node("question", "ChatInput").node("it", component).node("answer", "ChatOutput");
        nodes.edge("question", "message", "it", field).edge("it", output, "answer", "input_value")
    }

    pub fn push(mut self, list: &str, item: Value) -> Self {
        self.0["data"][list].as_array_mut().unwrap().push(item);
        self
    }

    pub fn node(self, id: &str, component: &str) -> Self {
        self.push("nodes", json!({"id": id, "data": {"type": component, "node": {"template": {}}}}))
    }

    pub fn edge(self, source: &str, output: &str, target: &str, field: &str) -> Self {
        let ends = json!({
            "sourceHandle": {"id": source, "name": output},
            "targetHandle": {"id": target, "fieldName": field},
        });
        self.push("edges", json!({"data": ends}))
    }

    pub fn field(mut self, id: &str, name: &str, field: Value) -> Self {
        let nodes = self.0["data"]["nodes"].as_array_mut().unwrap();
        nodes.iter_mut().find(|node| node["id"] == id).unwrap()["data"]["node"]["template"][name] = field;
        self
    }

    pub fn set(self, id: &str, name: &str, value: impl Into<Value>) -> Self {
        self.field(id, name, json!({"value": value.into()}))
    }

    pub fn flow(&self) -> Flow {
        Flow::from_json(&self.0).unwrap()
    }

    pub fn findings(&self) -> Vec<Finding> {
        Flow::from_json(&self.0).err().unwrap_or_default()
    }

    /// Each finding as `Kind node.field`.
    pub fn places(&self) -> Vec<String> {
        let place = |Finding { kind, node, field, .. }| {
            format!("{kind:?} {}.{}", node.unwrap_or_default(), field.unwrap_or_default())
        };
        self.findings().into_iter().map(place).collect()
    }
}

/// Answers "re: " and the last message, unless it is given another reply.
pub(crate) struct MockGateway {
    pub url: String,
    pub requests: watch::Sender<Vec<Value>>,
    pub reply: Mutex<Option<(StatusCode, Value)>>,
    /// The deltas of streams to send first.
    pub script: Mutex<VecDeque<Vec<Value>>>,
    /// Requests wait while this is false.
    pub open: watch::Sender<bool>,
}

impl MockGateway {
    pub async fn start() -> Arc<Self> {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let mock = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: watch::Sender::default(),
            reply: Mutex::default(),
            script: Mutex::default(),
            open: watch::Sender::new(true),
        });
        let served = Arc::clone(&mock);
        let chat = async move |headers, Json(request)| served.chat(headers, request).await;
        let router = Router::new().route("/v1/chat/completions", post(chat));
        tokio::spawn(axum::serve(listener, router).into_future());
        mock
    }

    async fn chat(&self, headers: HeaderMap, request: Value) -> Response {
        assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
        let last = request["messages"].as_array().unwrap().last().unwrap();
        let content = format!("re: {}", crate::python::text(&last["content"]));
        self.requests.send_modify(|requests| requests.push(request));
        self.open.subscribe().wait_for(|open| *open).await.unwrap();
        if let Some(deltas) = self.script.lock().pop_front() {
            return ([("content-type", "text/event-stream")], events(&deltas)).into_response();
        }
        let echo = (StatusCode::OK, json!({"choices": [{"message": {"content": content}}]}));
        let (status, body) = self.reply.lock().clone().unwrap_or(echo);
        (status, Json(body)).into_response()
    }

    pub async fn wait_for_requests(&self, count: usize) {
        self.requests.subscribe().wait_for(|requests| requests.len() >= count).await.unwrap();
    }
}

pub(crate) fn events(deltas: &[Value]) -> String {
    let event = |delta| format!("data: {}\r\n\r\n", json!({"choices": [{"delta": delta}]}));
    deltas.iter().map(event).chain(["data: [DONE]\n\n".into()]).collect()
}

/// Runs flows as one caller, in one conversation.
pub(crate) struct Caller {
    pub mock: Arc<MockGateway>,
    pub services: Services,
    pub call: Call,
    pub streamed: Mutex<Vec<String>>,
    _folder: tempfile::TempDir,
}

impl Caller {
    pub async fn start() -> Self {
        let (mock, folder) = (MockGateway::start().await, tempfile::tempdir().unwrap());
        let services = Services {
            gateway: Gateway::new(&mock.url, Some(KEY.into()), Some("default".into())).unwrap(),
            secrets: Default::default(),
            outside: crate::outside::tests::outside(&[""]).into(),
            search_url: None,
            data_folder: folder.path().into(),
        };
        let call = Call {
            text: "".into(),
            files: Vec::new(),
            caller: pult_api::secret::Sha256::of("ada"),
            conversation: pult_api::secret::Sha256::of("c"),
        };
        Self { mock, services, call, streamed: Mutex::default(), _folder: folder }
    }

    pub async fn ask(&self, draft: &Draft, text: &str) -> Result<Vec<String>, RunError> {
        let call = Call { text: text.into(), ..self.call.clone() };
        let on_text = |piece: &str| self.streamed.lock().push(piece.into());
        Ok(draft.flow().run(&call, &self.services, &on_text).await?.iter().map(ToString::to_string).collect())
    }

    pub fn last_request(&self) -> Value {
        self.mock.requests.borrow().last().unwrap().clone()
    }
}
