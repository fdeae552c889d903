use std::path::Path;
use std::sync::LazyLock;

use pult_api::API_ROOT;
use reqwest::blocking::{Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};

use super::{PATIENCE, text};

/// A client with one credential.
#[derive(Clone)]
pub struct Api {
    http: Client,
    pub url: String,
    pub credential: String,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    pub fn of(request: RequestBuilder) -> Self {
        let response = request.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.text().unwrap();
        Self { status, headers, body: serde_json::from_str(&body).unwrap_or(Value::String(body)) }
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    /// Checks that it is this problem, and returns its detail.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> String {
        assert_eq!(
            (self.status, &self.body["status"], &self.body["code"]),
            (status, &json!(status), &json!(code)),
            "{}",
            self.body
        );
        assert_eq!(self.headers["content-type"], "application/problem+json");
        text(&self.body["detail"]).to_owned()
    }

    /// The fields that a 400 names.
    #[track_caller]
    pub fn refused_fields(self) -> Vec<String> {
        let mut fields: Vec<_> = self.is(400)["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(|error| text(&error["field"]).to_owned())
            .collect();
        fields.sort();
        fields
    }
}

impl Api {
    pub fn new(url: &str, credential: &str, ca: Option<&Path>) -> Self {
        // Reading the system's authorities takes longer than most requests.
        static USUAL: LazyLock<pult_net::ClientConfig> =
            LazyLock::new(|| pult_net::client_tls(None).unwrap());
        let tls = ca.map_or_else(|| USUAL.clone(), |ca| pult_net::client_tls(Some(ca)).unwrap());
        let http = Client::builder().tls_backend_preconfigured(tls).no_proxy().timeout(PATIENCE);
        Self { http: http.build().unwrap(), url: url.into(), credential: credential.into() }
    }

    pub fn with(&self, credential: &str) -> Self {
        Self { credential: credential.into(), ..self.clone() }
    }

    pub fn at(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// A path that starts with a slash is absolute. Any other is below the management API.
    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let url = if path.starts_with('/') {
            format!("{}{path}", self.url)
        } else {
            format!("{}{API_ROOT}/{path}", self.url)
        };
        let request = self.http.request(method.parse().unwrap(), url);
        if self.credential.is_empty() { request } else { request.bearer_auth(&self.credential) }
    }

    pub fn command(&self, method: &str, path: &str) -> RequestBuilder {
        self.request(method, path).header("idempotency-key", pult_api::secret::random_id("test"))
    }

    pub fn get(&self, path: &str) -> Answer {
        Answer::of(self.request("GET", path))
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.get(path).is(200)
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.read(path)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn ids(&self, path: &str) -> Vec<String> {
        self.items(path).iter().map(|item| text(&item["id"]).to_owned()).collect()
    }

    pub fn post(&self, path: &str, body: Value) -> Answer {
        Answer::of(self.command("POST", path).json(&body))
    }

    /// A command with the resource's current ETag.
    pub fn conditional(&self, method: &str, path: &str, body: Value) -> Answer {
        Answer::of(self.command(method, path).header("if-match", &self.get(path).headers["etag"]).json(&body))
    }

    pub fn patch(&self, path: &str, body: Value) -> Answer {
        self.conditional("PATCH", path, body)
    }

    pub fn delete(&self, path: &str) -> Answer {
        self.conditional("DELETE", path, json!({}))
    }

    /// Waits for the end of the operation that an answer links to.
    #[track_caller]
    pub fn outcome(&self, answer: &Value) -> Value {
        self.read(&format!("{}?wait=80", text(&answer["operationLink"])))
    }

    /// Checks that a command was accepted and succeeded, and returns its answer.
    #[track_caller]
    pub fn done(&self, answer: Answer) -> Value {
        let accepted = answer.is(202);
        let operation = self.outcome(&accepted);
        assert_eq!(operation["state"], "succeeded", "{operation}");
        accepted
    }

    #[track_caller]
    pub fn create(&self, path: &str, body: Value) -> Value {
        self.done(self.post(path, body))
    }

    /// A tier `t`, and the models `m` (named `chat`) and `n` (named `other`) on an echo provider `p`.
    pub fn set_up_models(&self) {
        self.create(
            "tiers",
            json!({"id": "t", "requestsPerMinute": 100_000, "tokensPerMinute": 100_000_000}),
        );
        self.create("providers", json!({"id": "p", "adapter": "echo"}));
        self.create("models", json!({"id": "m", "gatewayName": "chat", "providerId": "p", "price": {"input": 0.1, "output": 0.2}}));
        self.create("models", json!({"id": "n", "gatewayName": "other", "providerId": "p"}));
    }

    /// Turns the provider `p` from an echo into this one.
    pub fn point_at(&self, upstream: &super::Upstream) {
        self.done(self.patch("providers/p", json!({"adapter": "openai", "endpoint": upstream.url})));
    }

    pub fn key_body(id: &str, extra: Value) -> Value {
        let mut body = json!({"id": id, "name": id, "owner": {"type": "service", "id": "search"}, "tierId": "t", "modelIds": ["m"]});
        json_patch::merge(&mut body, &extra);
        body
    }

    /// A client with a new key or token.
    #[track_caller]
    pub fn issue(&self, path: &str, body: Value) -> Self {
        self.with(text(&self.post(path, body).is(201)["oneTimeSecret"]))
    }

    #[track_caller]
    pub fn key(&self, id: &str, extra: Value) -> Self {
        self.issue("keys", Self::key_body(id, extra))
    }

    /// A client with a user's token for `human:NAME`.
    #[track_caller]
    pub fn user(&self, name: &str, groups: &[&str]) -> Self {
        self.issue(
            "tokens",
            json!({"role": "user", "subject": {"type": "human", "id": name}, "groups": groups}),
        )
    }

    #[track_caller]
    pub fn grant(&self, subject: &str, relation: &str, resource: &str) -> Value {
        let namespace = resource.strip_prefix("namespace:").unwrap_or_default();
        let body = json!({"resource": resource, "relation": relation, "subject": subject});
        self.create(&format!("relationships?namespace={namespace}"), body)
    }

    pub fn enable_self_service(&self, extra: Value) {
        let mut policy = json!({"desiredState": "enabled", "tierId": "t", "modelIds": ["m"]});
        json_patch::merge(&mut policy, &extra);
        self.done(self.conditional("PUT", "key-issuance-policy", policy));
    }

    pub fn chat(&self, model: &str) -> Answer {
        let body = json!({"model": model, "messages": [{"role": "user", "content": "hello there"}]});
        Answer::of(self.request("POST", "/v1/chat/completions").json(&body))
    }

    /// Enables the policy, and makes the agent `a` with these versions of the example flow.
    pub fn set_up_agent(&self, versions: &[&str]) {
        let policy = json!({"desiredState": "enabled", "tierId": "t", "modelIds": ["m", "n"]});
        self.done(self.conditional("PUT", "agent-publication-policy", policy));
        let source = self.create("sources", serde_json::from_str(pult_flow::EXAMPLE).unwrap());
        self.create("agents", json!({"id": "a", "name": "a", "displayName": "Agent A"}));
        for version in versions {
            self.create("agents/a/versions", json!({"version": version, "sourceId": source["resourceId"]}));
        }
    }

    pub fn publish(&self, version: &str) -> Answer {
        self.post("agents/a:publish", json!({"version": version}))
    }

    pub fn ask_agent(&self) -> Answer {
        let message = json!({"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "ping 42"}]});
        let call =
            json!({"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}});
        Answer::of(self.request("POST", "/agent-registry/agents/a").header("A2A-Version", "1.0").json(&call))
    }

    #[track_caller]
    pub fn assert_agent_answers(&self) {
        let reply = self.ask_agent().is(200);
        let answer = reply["result"]["task"]["artifacts"][0]["parts"][0]["text"].as_str();
        assert!(answer.is_some_and(|answer| answer.contains("ping 42")), "{reply}");
    }

    /// The ids of the keys that are not confirmed as disabled.
    pub fn live_keys(&self) -> Vec<String> {
        let keys = self.items("keys");
        keys.iter()
            .filter(|key| key["verifiedState"] != "disabled")
            .map(|key| text(&key["id"]).to_owned())
            .collect()
    }

    /// The newest operation, once one of its steps reports this detail.
    pub fn operation_reporting(&self, detail: &str) -> Value {
        super::wait_for(detail, || {
            let newest = self.items("operations?limit=1").remove(0);
            let is_reporting =
                newest["steps"].as_array().unwrap().iter().any(|step| step["detail"] == detail);
            is_reporting
                .then(|| json!({"operationLink": format!("{API_ROOT}/operations/{}", text(&newest["id"]))}))
        })
    }
}
