use std::sync::Arc;
use std::time::Duration;

use pult_api::snapshot::{Adapter, Entry, ModelEntry, ProviderEntry, ReplicaRole, Table};
use pult_api::time::Time;
use pult_gateway::{Gateway, GatewaySettings, Port};
use pult_net::Listener;
use pult_replica::testing::{Rig, Script, key, tier};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWrite, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub const KEY: &str = "cpk_test";
pub const CREDENTIAL: &str = "sk-live-4f9Qz81LmXw7";
pub const CHAT: &str = "/v1/chat/completions";

/// The key may call `chat`, which is `up` at the upstream, and `org/echo:1`.
pub struct World {
    pub rig: Rig,
    pub upstream: TcpListener,
    pub address: std::net::SocketAddr,
    http: reqwest::Client,
}

impl World {
    pub async fn start() -> Self {
        Self::with(GatewaySettings::default()).await
    }

    pub async fn with(settings: GatewaySettings) -> Self {
        let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let rig = Rig::start(ReplicaRole::Gateway, |script| {
            script.set(Table::Tier, "tier", tier(1000, 100_000_000, None), None);
            set_provider(script, &format!("http://{}/v1", upstream.local_addr().unwrap()));
            let echo = ProviderEntry { adapter: Adapter::Echo, endpoint: None, ..ProviderEntry::default() };
            script.set(Table::Provider, "echo", Some(Entry::Provider(echo)), None);
            set_model(script, "m", "chat", "p", "up");
            set_model(script, "e", "org/echo:1", "echo", "any");
            grant(script, &["m", "e"]);
        })
        .await;
        let gateway = Gateway::new(rig.replica.clone(), settings).unwrap();
        let port = Arc::new(Port { gateway: Some(gateway), rest: axum::Router::new(), is_leaving: || false });
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), None).unwrap();
        let address = listener.address();
        tokio::spawn(port.serve(listener, CancellationToken::new(), Duration::ZERO));
        Self { rig, upstream, address, http: pult_net::local_http_client().unwrap() }
    }

    pub async fn change(&self, edit: impl FnOnce(&mut Script)) {
        self.rig.control.change(edit).await;
    }

    pub async fn limit(&self, requests: u64, tokens: u64, concurrent: Option<u32>) {
        self.change(|script| script.set(Table::Tier, "tier", tier(requests, tokens, concurrent), None)).await;
    }

    pub fn anonymous(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}{path}", self.address)).timeout(Duration::from_secs(20))
    }

    pub async fn get(&self, path: &str) -> Response {
        self.anonymous(Method::GET, path).bearer_auth(KEY).send().await.unwrap()
    }

    /// The call runs while the test plays the upstream.
    pub fn post(&self, path: &str, body: impl ToString) -> JoinHandle<Response> {
        let request = self.anonymous(Method::POST, path).bearer_auth(KEY).body(body.to_string());
        tokio::spawn(async { request.send().await.unwrap() })
    }

    pub fn chat(&self, fields: Value) -> JoinHandle<Response> {
        self.converse(CHAT, fields)
    }

    pub fn message(&self, mut fields: Value) -> JoinHandle<Response> {
        fields["max_tokens"] = 50.into();
        self.converse("/v1/messages", fields)
    }

    pub fn converse(&self, path: &str, mut fields: Value) -> JoinHandle<Response> {
        let object = fields.as_object_mut().unwrap();
        object.entry("model").or_insert("chat".into());
        object.entry("messages").or_insert(json!([{"role": "user", "content": "Say hello."}]));
        self.post(path, fields)
    }

    /// The status of a call that needs no upstream.
    pub async fn echo(&self) -> u16 {
        self.chat(json!({"model": "org/echo:1"})).await.unwrap().status().as_u16()
    }

    /// The next new connection to the upstream, with its first request read.
    pub async fn accept(&self) -> Peer<TcpStream> {
        let (stream, _) =
            tokio::time::timeout(Duration::from_secs(20), self.upstream.accept()).await.unwrap().unwrap();
        stream.set_nodelay(true).unwrap();
        Peer::receive(stream).await
    }

    /// A stream whose head has reached the caller.
    pub async fn stream(&self, mut fields: Value) -> (Peer<TcpStream>, Response) {
        fields["stream"] = true.into();
        self.begin(self.chat(fields)).await
    }

    pub async fn begin(&self, call: JoinHandle<Response>) -> (Peer<TcpStream>, Response) {
        let mut peer = self.accept().await;
        peer.begin("text/event-stream").await;
        (peer, call.await.unwrap())
    }

    /// Changes the provider of `chat`.
    pub async fn provide(&self, provider: ProviderEntry) {
        let endpoint = Some(format!("http://{}/v1", self.upstream.local_addr().unwrap()));
        let entry = Entry::Provider(ProviderEntry { endpoint, ..provider });
        self.change(|script| script.set(Table::Provider, "p", Some(entry), Some(CREDENTIAL))).await;
    }

    pub async fn with_anthropic() -> Self {
        let world = Self::start().await;
        world.provide(ProviderEntry { adapter: Adapter::Anthropic, ..ProviderEntry::default() }).await;
        world
    }

    /// A request whose body lacks its last `missing` bytes.
    pub async fn raw_post(&self, path: &str, body: &str, missing: usize) -> TcpStream {
        let (mut stream, length) = (TcpStream::connect(self.address).await.unwrap(), body.len() + missing);
        let head = format!(
            "POST {path} HTTP/1.1\r\nhost: x\r\nx-api-key: {KEY}\r\ncontent-length: {length}\r\n\r\n"
        );
        stream.write_all((head + body).as_bytes()).await.unwrap();
        stream
    }

    pub async fn revoke(&self) {
        self.change(|script| script.set(Table::Key, "default/k", None, None)).await;
    }
}

pub fn set_provider(script: &mut Script, endpoint: &str) {
    let provider = ProviderEntry {
        adapter: Adapter::Openai,
        endpoint: Some(endpoint.into()),
        ..ProviderEntry::default()
    };
    script.set(Table::Provider, "p", Some(Entry::Provider(provider)), Some(CREDENTIAL));
}

pub fn set_model(script: &mut Script, id: &str, name: &str, provider: &str, upstream: &str) {
    let model = ModelEntry {
        default_max_tokens: None,
        gateway_name: name.into(),
        provider_id: provider.into(),
        upstream_model: upstream.into(),
        price: Some(serde_json::from_value(json!({"input": 2, "cachedInput": 1, "output": 10})).unwrap()),
        created_at: Time::from_millis(7000),
    };
    script.set(Table::Model, id, Some(Entry::Model(model)), None);
}

pub fn grant(script: &mut Script, models: &[&str]) {
    script.set(Table::Key, "default/k", Some(Entry::Key(key(KEY, models))), None);
}

/// The upstream's end of one connection, and the last request on it.
pub struct Peer<S> {
    pub stream: S,
    pub head: String,
    pub body: String,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    pub async fn receive(stream: S) -> Self {
        let mut peer = Self { stream, head: String::new(), body: String::new() };
        peer.next_request().await;
        peer
    }

    pub async fn next_request(&mut self) {
        self.head.clear();
        while !self.head.ends_with("\r\n\r\n") {
            self.head.push(self.stream.read_u8().await.unwrap().into());
        }
        let length = self.head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        self.stream.read_exact(&mut body).await.unwrap();
        self.body = String::from_utf8(body).unwrap();
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    /// `headers` are whole lines.
    pub async fn answer(&mut self, status: u16, headers: &str, body: impl ToString) {
        let body = body.to_string();
        self.write(format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len()))
            .await;
    }

    /// Answers, and closes the connection.
    pub async fn complete(mut self, usage: Value) {
        self.answer(200, "connection: close\r\n", completion(usage)).await;
    }

    /// The head of a chunked answer.
    pub async fn begin(&mut self, content_type: &str) {
        self.write(format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ntransfer-encoding: chunked\r\n\r\n"
        ))
        .await;
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    /// Each is named after its `type`.
    pub async fn named_events(&mut self, events: impl IntoIterator<Item = Value>) {
        for event in events {
            self.chunk(format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).await;
        }
    }

    /// An empty one ends the body.
    pub async fn chunk(&mut self, data: impl AsRef<[u8]>) {
        self.write(framed(data.as_ref())).await;
    }

    pub async fn event(&mut self, data: impl std::fmt::Display) {
        self.chunk(format!("data: {data}\n\n")).await;
    }

    pub async fn is_closed(&mut self) -> bool {
        matches!(tokio::time::timeout(Duration::from_secs(20), self.stream.read_u8()).await, Ok(Err(_)))
    }
}

pub fn framed(data: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat()
}

pub fn usage(input: u64, output: u64) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output})
}

pub fn completion(usage: Value) -> Value {
    json!({"model": "up", "choices": [{"message": {"content": "Hello there."}, "finish_reason": "stop"}], "usage": usage})
}

pub fn delta(text: &str) -> Value {
    json!({"model": "up", "choices": [{"index": 0, "delta": {"content": text}, "finish_reason": null}]})
}

pub fn finish() -> Value {
    json!({"model": "up", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
}

/// The data of each event, with `[DONE]` as a string.
pub async fn events(response: Response) -> Vec<Value> {
    let text = response.text().await.unwrap();
    let data = text.split_terminator("\n\n").filter_map(|event| event.strip_prefix("data: "));
    data.map(|data| serde_json::from_str(data).unwrap_or_else(|_| data.into())).collect()
}

/// The status and the code of an error.
pub async fn fault(response: Response) -> (u16, String) {
    let status = response.status().as_u16();
    (status, response.json::<Value>().await.unwrap()["error"]["code"].as_str().unwrap().into())
}

/// The data of each event, whose name must be its `type`.
pub async fn named_events(response: Response) -> Vec<Value> {
    let text = response.text().await.unwrap();
    let events = text.split_terminator("\n\n").filter(|event| !event.starts_with(':'));
    events
        .map(|event| {
            let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
            let data: Value = serde_json::from_str(data).unwrap();
            assert_eq!(data["type"], name);
            data
        })
        .collect()
}

pub fn types(events: &[Value]) -> Vec<&str> {
    events.iter().map(|event| event["type"].as_str().unwrap()).collect()
}

pub async fn json_of(call: JoinHandle<Response>) -> Value {
    call.await.unwrap().json().await.unwrap()
}
