//! Outgoing webhooks. Each try is noted before it is made, and all tries carry the same idempotency key.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pult_api::automation::event::FiringOutcome;
use pult_api::time::Time;
use pult_store::Wake;
use pult_store::events::Numbered;
use reqwest::header::CONTENT_TYPE;
use schemars::JsonSchema;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::task::{Id, JoinSet};
use url::Url;

use super::acting::{SWITCHED_OFF, runner};
use super::evaluation::Work;
use super::firing::StoredFiring;
use super::intake::TRAIL;
use super::webhook::{DELIVERY, SIGNATURE, signature};
use super::{Rule, address_guard, is_held};
use crate::agents::Secret;
use crate::auth::{Caller, Right};
use crate::error::{Error, Findings, Result};
use crate::plane::Plane;

const TIMEOUT: Duration = Duration::from_secs(10);
/// After this long, a try whose process has died is made again.
const LEASE: Duration = Duration::from_secs(15);
/// With pauses of 1 s that double, they span a little over an hour.
const MOST_TRIES: u32 = 13;
const AT_ONCE: usize = 64;
/// So a receiver that hangs holds up only its own rule.
const AT_ONCE_FOR_A_RULE: usize = 4;

/// A POST of JSON to another system.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "OutgoingWebhook")]
pub struct Webhook {
    /// It takes no template. Give this or `urlSecretId`.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    /// A secret that holds the URL, where knowing the URL is all that a sender needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url_secret_id: Option<String>,
    /// The secret by which the receiver knows pult.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_id: Option<String>,
    #[serde(default)]
    auth: Proof,
    /// With `{{ expressions }}` in its values. Left out, it holds the rule's id and the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<Value>,
    /// Lets it reach loopback and private networks. Only an admin of the installation may set it.
    #[serde(default)]
    allow_private: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "OutgoingWebhookAuth")]
enum Proof {
    /// The body's HMAC, in `X-Hub-Signature-256`.
    #[default]
    Hmac,
    Bearer,
}

impl Webhook {
    pub fn validate(&self, findings: &mut Findings) {
        match (&self.url, &self.url_secret_id) {
            (Some(url), None) if url.contains("{{") => findings.add("webhook.url", "takes no template"),
            (Some(url), None) => {
                if let Err(why) = address_guard::parse(url, self.allow_private) {
                    findings.add("webhook.url", why);
                }
            }
            (None, Some(_)) => {}
            _ => findings.add("webhook.url", "give a url or a urlSecretId, and not both"),
        }
        let has_proof = self.auth == Proof::Hmac || self.secret_id.is_some();
        findings.require(has_proof, "webhook.secretId", "is required for a bearer token");
    }

    pub fn admit(&self, caller: &Caller) -> Result<()> {
        if !self.allow_private {
            return Ok(());
        }
        caller.authorize(Right::ChangeInstallation, "").map_err(|_| {
            Error::new(
                403,
                "forbidden",
                "only an admin of the installation may let a webhook reach private addresses",
            )
        })
    }
}

/// How a try has left the firing, if not as a success.
struct Setback(FiringOutcome, String);

impl Setback {
    fn passing(reason: impl Into<String>) -> Self {
        Self(FiringOutcome::Waiting, reason.into())
    }

    fn bad_url(why: &str) -> Self {
        Self(FiringOutcome::Refused, format!("the URL {why}"))
    }
}

impl From<Error> for Setback {
    fn from(Error(problem): Error) -> Self {
        Self(
            if problem.status == 503 { FiringOutcome::Waiting } else { FiringOutcome::Refused },
            problem.detail,
        )
    }
}

pub async fn keep_sending(plane: &Arc<Plane>) {
    let (mut wakes, mut tries) = (plane.store.subscribe(), JoinSet::new());
    let mut busy: HashMap<Id, String> = HashMap::new();
    loop {
        // An error has been logged where it arose, and the next round tries again.
        for (row, firing) in take_due(plane, &busy).await.unwrap_or_default() {
            let rule = firing.rule_identity.clone();
            busy.insert(tries.spawn(Box::pin(deliver(Arc::clone(plane), row, firing))).id(), rule);
        }
        tokio::select! {
            () = wakes.wait(|wake| *wake == Wake::Events) => {}
            Some(ended) = tries.join_next_with_id() => {
                busy.remove(&ended.map_or_else(|error| error.id(), |(id, _)| id));
            }
        }
    }
}

/// `busy` has the rule of each try that is under way.
async fn take_due(plane: &Plane, busy: &HashMap<Id, String>) -> Result<Vec<(Numbered, StoredFiring)>> {
    let (mut reader, mut rows) = (plane.store.read().await?, Vec::new());
    for rule in reader.rules_with_due_webhooks().await? {
        let share = AT_ONCE_FOR_A_RULE - busy.values().filter(|other| **other == rule).count();
        let room = share.min(AT_ONCE - busy.len() - rows.len());
        if room > 0 {
            rows.extend(reader.due_webhooks(&rule, room).await?);
        }
    }
    drop(reader);
    if rows.is_empty() || is_held(plane).await? {
        return Ok(Vec::new());
    }
    let (mut tx, mut taken) = (plane.store.write().await?, Vec::new());
    for row in rows {
        let mut firing = StoredFiring::read(&row)?;
        firing.shown.attempts += 1;
        taken.extend(firing.replace(&mut tx, &row, Time::now() + LEASE).await?.map(|row| (row, firing)));
    }
    tx.commit().await?;
    Ok(taken)
}

async fn deliver(plane: Arc<Plane>, row: Numbered, mut firing: StoredFiring) -> Result<()> {
    let (tries, late) = (firing.shown.attempts, Setback::passing("the receiver did not answer in 10 s"));
    match tokio::time::timeout(TIMEOUT, try_once(&plane, &firing)).await.unwrap_or(Err(late)) {
        Ok(()) => firing.set_outcome(FiringOutcome::Succeeded, None),
        Err(Setback(FiringOutcome::Waiting, reason)) if tries >= MOST_TRIES => {
            firing.set_outcome(FiringOutcome::Failed, Some(reason));
        }
        Err(Setback(outcome, reason)) => firing.set_outcome(outcome, Some(reason)),
    }
    let mut tx = plane.store.write().await?;
    firing
        .replace(&mut tx, &row, Time::now() + Duration::from_secs(1 << (tries.min(MOST_TRIES) - 1)))
        .await?;
    Ok(tx.commit().await?)
}

/// It goes where the rule says now, so mending a wrong URL helps those that wait.
async fn try_once(plane: &Arc<Plane>, firing: &StoredFiring) -> Result<(), Setback> {
    let rule =
        firing.find_rule(&mut plane.store.read().await.map_err(Error::from)?).await?.filter(Rule::is_on);
    let webhook = rule.as_ref().and_then(|rule| rule.spec.webhook.as_ref());
    let (Some(rule), Some(webhook), Some(Work::Webhook(body))) = (&rule, webhook, &firing.work) else {
        return Err(Setback(FiringOutcome::Cancelled, SWITCHED_OFF.into()));
    };
    let namespace = &rule.address.namespace;
    webhook.admit(&runner(plane, rule.private.editor.as_ref(), namespace).await?)?;
    let secret_url = open(plane, namespace, webhook.url_secret_id.as_deref()).await?;
    let url =
        secret_url.as_ref().map(|url| url.expose_secret()).or(webhook.url.as_deref()).unwrap_or_default();
    let url = address_guard::parse(url, webhook.allow_private).map_err(Setback::bad_url)?;

    let content = body.to_string();
    let request = client_for(&url, webhook.allow_private).await?.post(url);
    let request = match (open(plane, namespace, webhook.secret_id.as_deref()).await?, webhook.auth) {
        (Some(secret), Proof::Hmac) => request.header(SIGNATURE, signature(&secret, content.as_bytes())),
        (Some(secret), Proof::Bearer) => request.bearer_auth(secret.expose_secret().trim()),
        (None, _) => request,
    };
    let request = request.header(CONTENT_TYPE, "application/json").header(DELIVERY, &firing.key);
    // reqwest's own messages hold the URL.
    let answer = request.header(TRAIL, firing.trail.join(",")).body(content).send().await;
    let status = answer
        .map_err(|_| Setback::passing("the receiver cannot be reached, or its certificate is not trusted"))?
        .status();
    match status.as_u16() {
        200..=299 => Ok(()),
        408 | 429 | 500.. => Err(Setback::passing(format!("the receiver answered {status}"))),
        _ => Err(Setback(FiringOutcome::Failed, format!("the receiver answered {status}"))),
    }
}

async fn open(plane: &Plane, namespace: &str, id: Option<&str>) -> Result<Option<SecretString>> {
    let Some(id) = id else { return Ok(None) };
    let mut reader = plane.store.read().await?;
    Ok(Some(Secret::open(plane, &mut reader, &Secret::address(namespace, id)).await?.0))
}

/// One that reaches only the addresses that were checked, and follows no redirect.
async fn client_for(url: &Url, allows_private: bool) -> Result<reqwest::Client, Setback> {
    static TLS: OnceCell<rustls::ClientConfig> = OnceCell::const_new();
    let tls = TLS.get_or_try_init(|| async { pult_net::client_tls(None) }).await.map_err(Error::internal)?;
    let mut builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.clone())
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .user_agent(concat!("pult/", env!("CARGO_PKG_VERSION")));
    if let Some(name) = url.domain() {
        let found = tokio::net::lookup_host((name, 0)).await;
        let addresses: Vec<_> =
            found.map_err(|_| Setback::passing("the URL's host name does not resolve"))?.collect();
        address_guard::check_resolved(&addresses, allows_private).map_err(Setback::bad_url)?;
        builder = builder.resolve_to_addrs(name, &addresses);
    }
    Ok(builder.build().map_err(Error::internal)?)
}
