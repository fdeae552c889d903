//! Sites on loopback, and a client that resolves no real name.

mod client;
mod guard;
mod home;
mod text;

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::body::to_bytes;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use super::Outside;
use crate::Secrets;
use crate::call::Call;
use crate::gateway::Gateway;
use crate::services::Services;
use crate::testing::Draft;

pub const SECRET: &str = "open/Sesame+1";

#[derive(Clone)]
pub struct Seen {
    pub method: String,
    /// With the query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Site {
    pub port: u16,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Site {
    pub async fn start<R: IntoResponse>(answer: impl Fn(&Seen) -> R + Send + Sync + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let site = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let (log, answer) = (site.seen.clone(), Arc::new(answer));
        let router = axum::Router::new().fallback(async move |request: axum::extract::Request| -> Response {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
            let seen = Seen {
                method: head.method.to_string(),
                path: head.uri.to_string(),
                headers: head.headers,
                body,
            };
            log.lock().push(seen.clone());
            answer(&seen).into_response()
        });
        tokio::spawn(async { axum::serve(listener, router).await });
        site
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.host())
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().clone()
    }
}

pub fn secrets() -> Secrets {
    [("token".to_owned(), SECRET.into())].into()
}

/// Every name is loopback to it.
pub fn outside(allowed_hosts: &[impl AsRef<str>]) -> Outside {
    Outside::new(allowed_hosts, &secrets()).resolving(|_| vec![Ipv4Addr::LOCALHOST.into()])
}

/// The caller's text goes to `input` of the node `it`, whose `output` is the answer.
pub fn between(component: &str, input: &str, output: &str) -> Draft {
    let draft =
        Draft::empty().node("question", "ChatInput").node("it", component).node("answer", "ChatOutput");
    draft.edge("question", "message", "it", input).edge("it", output, "answer", "input_value")
}

impl Site {
    /// A flow may not hold a loopback address.
    pub fn named(&self, path: &str) -> String {
        format!("http://site.test:{}{path}", self.port)
    }

    /// Runs a flow that may reach this site alone, which is its search engine too.
    pub async fn run(&self, draft: &Draft, text: &str) -> Result<String, String> {
        let services = Services {
            gateway: Gateway::new(&self.url(""), None, None).unwrap(),
            secrets: secrets(),
            outside: outside(&["site.test", &self.host()]).into(),
            search_url: Some(self.named("/")),
            data_folder: "unused".into(),
        };
        let call = Call {
            text: text.into(),
            files: Vec::new(),
            caller: pult_api::secret::Sha256::of("ada"),
            conversation: pult_api::secret::Sha256::of("c"),
        };
        let answers = draft.flow().run(&call, &services, &|_| ()).await.map_err(|error| error.to_string())?;
        Ok(answers[0].to_string())
    }
}
