//! Talking to the APIs and the gateways as a careful client does, and recording all of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use pult_api::API_ROOT;
use pult_api::operation::OperationState;
use pult_api::resource::etag;
use pult_api::secret::random_id;
use pult_client::Client;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::cluster::{Cluster, client};
use super::history::{Answer, Call, Command, Fact, History, Verb};

/// Shorter than a long freeze, so that a thawed API works on tries that were given up.
const TRY_TIMEOUT: Duration = Duration::from_millis(6_500);
/// Longer, so that a thawed gateway's first answers are seen.
const CALL_TIMEOUT: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_millis(200);
/// Every command's idempotency key starts so.
pub const KEY_START: &str = "fault-test";

#[derive(Clone)]
pub struct Secret {
    /// Of the command that issued it.
    pub number: u64,
    pub resource: String,
    text: String,
}

pub struct Clients {
    pub history: Arc<History>,
    pub apis: Vec<(String, Client)>,
    pub gateways: Vec<(String, Client)>,
    /// Oldest first.
    pub secrets: Mutex<Vec<Secret>>,
    /// Told of each 2xx to a command, the moment that it comes.
    pub successes: Notify,
    token: String,
    commands: AtomicU64,
}

/// How a command is sent. A duplicate must make no difference.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Once,
    ToBothAtOnce,
    AgainAfterItsAnswer,
}

impl Clients {
    pub fn new(cluster: &Cluster, token: &str, history: &Arc<History>) -> Result<Self> {
        let reach = |start| {
            let links = cluster.links(start);
            links.map(|(name, link)| Ok((name.to_owned(), client(&link.url())?))).collect::<Result<_>>()
        };
        Ok(Self {
            history: Arc::clone(history),
            apis: reach("clients>api")?,
            gateways: reach("clients>gateway")?,
            secrets: Mutex::default(),
            successes: Notify::new(),
            token: token.into(),
            commands: AtomicU64::new(1),
        })
    }

    /// Any number will do for `api`.
    pub fn request(&self, api: usize, method: Method, path: &str) -> RequestBuilder {
        let (_, client) = &self.apis[api % self.apis.len()];
        client.request(method, &format!("{API_ROOT}/{path}")).bearer_auth(&self.token)
    }

    /// A command that is no part of the history, before any fault. Gives its answer once it has succeeded.
    pub async fn set_up(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self.request(0, method, path).header("idempotency-key", random_id("set-up"));
        let answer: Value = request.json(&body).send().await?.json().await?;
        let operation = operation_of(&answer).with_context(|| format!("{path} was refused: {answer}"))?;
        let state = self.wait_for(&operation).await;
        ensure!(state == OperationState::Succeeded, "{path} did not succeed: {}", answer["detail"]);
        Ok(answer)
    }

    /// Asks until an API answers. None if there is no such thing.
    pub async fn read(&self, path: &str) -> Option<Value> {
        let mut api = fastrand::usize(..self.apis.len());
        loop {
            match exchange(self.request(api, Method::GET, path).timeout(TRY_TIMEOUT)).await {
                Some(Reply { status: 200, body, .. }) => return Some(body),
                Some(Reply { status: 404, .. }) => return None,
                _ => sleep(PAUSE).await,
            }
            api += 1;
        }
    }

    /// An operation that is gone counts as failed here. The checker has more to say of it.
    pub async fn wait_for(&self, operation: &str) -> OperationState {
        while let Some(mut seen) = self.read(&format!("operations/{operation}?wait=3")).await {
            let state = serde_json::from_value::<OperationState>(seen["state"].take()).ok();
            if let Some(state) = state.filter(|state| state.has_ended()) {
                self.history.record(Fact::Ended { operation: operation.into(), state });
                return state;
            }
        }
        OperationState::Failed
    }

    /// Sends it, to one API after the other, until it is known to be accepted or refused. A revocation
    /// goes on until it is confirmed.
    pub async fn command(
        &self,
        rng: &mut Rng,
        manner: Manner,
        (verb, resource): (Verb, &str),
        if_match: Option<i64>,
    ) -> Answer {
        let number = self.commands.fetch_add(1, Ordering::Relaxed);
        let command = Command { number, verb, resource: resource.into(), if_match };
        self.history.record(Fact::Sent(command.clone()));
        let is_last_word = |answer: &Answer| {
            let is_accepted = answer.operation.is_some();
            answer.is_refusal() || if verb == Verb::Revoke { answer.is_confirmation() } else { is_accepted }
        };
        let (mut api, width) =
            (rng.usize(..self.apis.len()), if manner == Manner::ToBothAtOnce { 2 } else { 1 });
        loop {
            let answers = join_all((api..api + width).map(|api| self.try_once(api, &command))).await;
            api += 1;
            if let Some(answer) = answers.into_iter().filter(is_last_word).max_by_key(Answer::is_confirmation)
            {
                if manner == Manner::AgainAfterItsAnswer {
                    self.try_once(api, &command).await;
                }
                return answer;
            }
            sleep(PAUSE).await;
        }
    }

    async fn try_once(&self, api: usize, command: &Command) -> Answer {
        let (method, path, body) = spell(command);
        let key = format!("{KEY_START}-{:08}", command.number);
        let mut request = self.request(api, method, &path).header("idempotency-key", key);
        if let Some(revision) = command.if_match {
            request = request.header("if-match", etag(revision));
        }
        if !body.is_null() {
            request = request.json(&body);
        }
        let api = self.apis[api % self.apis.len()].0.clone();
        let mut answer = Answer { command: command.number, api, ..Answer::default() };
        if let Some(Reply { status, is_replay, body }) = exchange(request.timeout(TRY_TIMEOUT)).await {
            let secret = body["oneTimeSecret"].as_str().map(|text| Secret {
                number: command.number,
                resource: command.resource.clone(),
                text: text.into(),
            });
            answer = Answer {
                status: Some(status),
                code: body["code"].as_str().map(String::from),
                operation: operation_of(&body),
                is_replay,
                has_secret: secret.is_some(),
                unconfirmed: serde_json::from_value(body["unconfirmedReplicas"].clone()).unwrap_or_default(),
                ..answer
            };
            self.secrets.lock().extend(secret);
            if (200..300).contains(&status) {
                self.successes.notify_waiters();
            }
        }
        self.history.record(Fact::Answered(answer.clone()));
        answer
    }

    /// Asks a model. None if no answer came.
    pub async fn call(&self, gateway: usize, secret: &Secret) -> Option<Call> {
        let body = json!({"model": "chat", "messages": [{"role": "user", "content": "Hello"}]});
        let request = self.gateways[gateway].1.request(Method::POST, "/v1/chat/completions").json(&body);
        self.present(gateway, secret, request).await
    }

    /// Lists models, which tries the secret and needs no provider.
    pub async fn knock(&self, gateway: usize, secret: &Secret) -> Option<Call> {
        self.present(gateway, secret, self.gateways[gateway].1.request(Method::GET, "/v1/models")).await
    }

    async fn present(&self, gateway: usize, secret: &Secret, request: RequestBuilder) -> Option<Call> {
        let began = self.history.now();
        let Reply { status, body, .. } =
            exchange(request.bearer_auth(&secret.text).timeout(CALL_TIMEOUT)).await?;
        let (gateway, code) =
            (self.gateways[gateway].0.clone(), body["error"]["code"].as_str().map(String::from));
        let call = Call { gateway, secret: secret.number, began, status, code };
        self.history.record(Fact::Called(call.clone()));
        Some(call)
    }
}

struct Reply {
    status: u16,
    is_replay: bool,
    body: Value,
}

async fn exchange(request: RequestBuilder) -> Option<Reply> {
    let response = request.send().await.ok()?;
    let is_replay = response.headers().get("idempotency-replayed").is_some_and(|value| value == "true");
    let (status, body) = (response.status().as_u16(), response.bytes().await.ok()?);
    Some(Reply { status, is_replay, body: serde_json::from_slice(&body).unwrap_or_default() })
}

fn operation_of(answer: &Value) -> Option<String> {
    Some(answer["operationLink"].as_str()?.rsplit_once('/')?.1.into())
}

/// A creation or a change signs the resource with a label, and alters what the gateways enforce.
fn spell(Command { number, verb, resource, .. }: &Command) -> (Method, String, Value) {
    let (collection, id) = resource.split_once('/').unwrap_or_default();
    let (changing, lasting) = match collection {
        "keys" => (
            json!({"tierId": format!("roomy-{}", number % 2)}),
            json!({"owner": {"type": "service", "id": "faults"}, "modelIds": ["chat"]}),
        ),
        "tiers" => (json!({"requestsPerMinute": number}), json!({"tokensPerMinute": 1000})),
        _ => {
            (json!({"upstreamModel": format!("m{number}")}), json!({"gatewayName": id, "providerId": "mock"}))
        }
    };
    let mut body = changing;
    body["labels"] = json!({"command": number.to_string()});
    match verb {
        Verb::Create => {
            body["id"] = id.into();
            for (name, value) in lasting.as_object().into_iter().flatten() {
                body[name] = value.clone();
            }
            (Method::POST, collection.into(), body)
        }
        Verb::Change => (Method::PATCH, resource.clone(), body),
        Verb::Rotate => (Method::POST, format!("{resource}:rotate"), json!({"graceSeconds": 0})),
        Verb::Revoke => (Method::POST, format!("{resource}:revoke"), json!({})),
        Verb::Delete => (Method::DELETE, resource.clone(), Value::Null),
    }
}
