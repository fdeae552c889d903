//! The workload on a real port and folder, against a mock gateway.

mod lifecycle;
mod protocol;
mod tasks;

use std::fs;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::*;
use crate::EXAMPLE;
use crate::testing::{KEY, MockGateway};

const REGISTRY_SECRET: &str = "the-registry";

fn prepare(flow: &str, gateway_url: &str, edit: impl FnOnce(&mut WorkloadSpec)) -> TempDir {
    let mut spec = WorkloadSpec {
        name: "assistant-1".into(),
        agent_id: "assistant".into(),
        version: "1.2.3".into(),
        flow_digest: Sha256::of(flow),
        gateway_url: gateway_url.into(),
        default_model: Some("chat".into()),
        registry_secret: Sha256::of(REGISTRY_SECRET),
        allowed_hosts: Vec::new(),
        search_url: None,
        data_folder: PathBuf::new(),
        lfx_python: None,
        secret_revisions: BTreeMap::new(),
    };
    let folder = tempfile::tempdir().unwrap();
    spec.data_folder = folder.path().join("data");
    edit(&mut spec);
    fs::write(folder.path().join(SPEC_FILE), serde_json::to_vec(&spec).unwrap()).unwrap();
    fs::write(folder.path().join(FLOW_FILE), flow).unwrap();
    folder
}

fn with_key(key: Option<&str>) -> Credentials {
    Credentials { key: key.map(Into::into), ..Credentials::default() }
}

async fn until<T>(mut found: impl AsyncFnMut() -> Option<T>) -> T {
    let poll = async {
        loop {
            match found().await {
                Some(value) => return value,
                None => tokio::time::sleep(Duration::from_millis(2)).await,
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.unwrap()
}

struct Workload {
    folder: TempDir,
    gateway: Arc<MockGateway>,
    url: String,
    http: reqwest::Client,
    terminate: CancellationToken,
    process: JoinHandle<Result<(), WorkloadError>>,
}

impl Workload {
    async fn start() -> Self {
        Self::start_with(|_| ()).await
    }

    /// Another version of the same agent.
    async fn successor(&self) -> Self {
        Self::start_with(|spec| spec.data_folder = self.folder.path().join("data")).await
    }

    async fn start_with(edit: impl FnOnce(&mut WorkloadSpec)) -> Self {
        let gateway = MockGateway::start().await;
        let folder = prepare(EXAMPLE, &gateway.url, edit);
        let terminate = CancellationToken::new();
        let (path, terminated) = (folder.path().to_owned(), terminate.clone().cancelled_owned());
        let process =
            tokio::spawn(async move { run_until(&path, LOOPBACK, with_key(Some(KEY)), terminated).await });
        let announced = until(async || fs::read(folder.path().join(RUNNING_FILE)).ok()).await;
        let Running { pid, url } = serde_json::from_slice(&announced).unwrap();
        assert_eq!(pid, std::process::id());
        Self { folder, gateway, url, http: pult_net::local_http_client().unwrap(), terminate, process }
    }

    fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url))
    }

    fn post(&self) -> RequestBuilder {
        self.anonymous(Method::POST, "/").bearer_auth(REGISTRY_SECRET)
    }

    fn call(&self, caller: &str, method: &str, params: Value) -> impl Future<Output = Value> + use<> {
        answer(self.request(caller, method, params))
    }

    /// The method tells the version.
    fn request(&self, caller: &str, method: &str, params: Value) -> RequestBuilder {
        let request = json!({"jsonrpc": "2.0", "id": "r1", "method": method, "params": params});
        self.post().header("pult-caller", caller).json(&request)
    }

    async fn health(&self) -> Health {
        serde_json::from_value(answer(self.anonymous(Method::GET, "/healthz")).await).unwrap()
    }
}

async fn answer(request: RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

fn message(text: &str) -> Value {
    json!({"message": {"messageId": "m1", "role": "ROLE_USER", "parts": [{"text": text}]}})
}

fn detached(text: &str) -> Value {
    json!({"message": message(text)["message"], "configuration": {"returnImmediately": true}})
}

pub(super) fn opening() -> a2a::Task {
    let message = a2a::Message::new(a2a::Role::User, vec![a2a::Part::text("hello")]);
    super::message::accept(message, store::Caller::new(b"ada"), false).unwrap().1
}
