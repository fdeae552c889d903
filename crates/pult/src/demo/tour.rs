//! The demo's steps.

use std::time::Duration;

use anyhow::{Context as _, anyhow, bail, ensure};
use console::style;
use pult_api::agent::PublicationState;
use pult_api::plan::PlanItem;
use pult_api::resource::{Resource, wire_name};
use pult_api::time::Time;
use pult_client::{Client, Command, Connection, Link};
use reqwest::StatusCode;
use secrecy::SecretString;
use serde_json::{Value, json};

use super::setup::{self, AGENT, Policy, Setup, TIER};
use super::upstream::Upstream;
use crate::commands::session::Session;
use crate::commands::{agent, apply, secret};
use crate::failure::Failure;
use crate::roles::Server;
use crate::ui;

pub const QUESTION: &str = "What is the capital of France?";
pub const KEY_LIFETIME_DAYS: u64 = 7;
const STEPS: usize = 8;

/// What the demo leaves for the user to try.
pub struct Leftovers {
    pub key: Key,
    pub gateway_name: String,
    pub has_agent: bool,
}

pub struct Key {
    pub id: String,
    pub secret: String,
}

struct Tour<'a> {
    server: &'a Server,
    session: Session,
    setup: Setup,
}

pub async fn run(server: &Server, upstream: Option<&Upstream>) -> anyhow::Result<Leftovers> {
    let token = server
        .admin_token()
        .cloned()
        .ok_or_else(|| anyhow::anyhow!("the demo needs an installation of its own"))?;
    let session = Session::new(Client::new(Connection {
        url: server.local_url().into(),
        token,
        ca: None,
        insecure: false,
    })?);
    let tour = Tour { setup: Setup::plan(&session, upstream).await?, server, session };
    let data = ui::line(&server.data().display().to_string());
    ui::print(format!("pult runs at {}, with its data in {data}", style(server.url()).bold()))?;

    heading(1, "Add a provider")?;
    let (id, name) = (&tour.setup.id, &tour.setup.gateway_name);
    let state = tour.store(&tour.setup.provider, upstream.and_then(|it| it.key.as_ref())).await?;
    match upstream {
        Some(it) => observed(&format!("provider {id} is {state}; its server offers the model {}", it.model))?,
        None => {
            observed(&format!("provider {id} is {state}"))?;
            remark("This is the echo adapter: there is no model, and each answer repeats its question.")?;
            remark("For real answers, name an OpenAI-compatible server with --upstream URL.")?;
        }
    }

    heading(2, "Offer its model")?;
    observed(&format!("model {name} is {}", tour.store(&tour.setup.model, None).await?))?;

    heading(3, "Issue a key")?;
    observed(&format!("tier {TIER} is {}", tour.store(&tour.setup.tier, None).await?))?;
    let key = tour.issue_key("demo-revoked", &[]).await?;
    observed(&format!("key {} is confirmed by the gateway, and may use {name} alone", key.id))?;

    heading(4, "Ask the model through the gateway")?;
    tour.ask_model(&key).await?;

    heading(5, "Publish a flow as an agent")?;
    let has_agent = tour.publish().await?;

    heading(6, "Ask the agent over A2A")?;
    if has_agent {
        tour.ask_agent().await?
    } else {
        remark("Skipped: no agent was published.")?
    }

    heading(7, "Revoke the key")?;
    secret::confirm(&tour.session, Link::to("keys").join(&key.id).verb("revoke"), &json!({})).await?;
    observed(&format!("key {} is revoked, and every replica has confirmed it", key.id))?;

    heading(8, "Ask again with the revoked key")?;
    let (status, answer) = tour.chat(&key).await?;
    ensure!(status == StatusCode::UNAUTHORIZED, "the gateway answered the revoked key with HTTP {status}");
    observed(&format!("refused with HTTP {status}: {}", error_message(&answer)))?;

    let key = tour.issue_key("demo", if has_agent { &[AGENT] } else { &[] }).await?;
    Ok(Leftovers { key, gateway_name: name.clone(), has_agent })
}

impl Tour<'_> {
    /// Stores a resource, and returns the state that it is then in.
    async fn store(&self, item: &PlanItem, credential: Option<&SecretString>) -> anyhow::Result<String> {
        apply::carry_out(&self.session, item, credential).await?;
        let stored: Resource = self.session.client.get(&Link::to(&item.collection).join(&item.id)).await?;
        Ok(stored.verified_state.map_or_else(|| wire_name(&stored.phase), |state| wire_name(&state)))
    }

    async fn issue_key(&self, name: &str, agents: &[&str]) -> anyhow::Result<Key> {
        let key = json!({
            "name": name, "owner": {"type": "service", "id": "demo"}, "labels": setup::labels(),
            "tierId": TIER, "modelIds": [self.setup.id], "agentIds": agents,
            "expiresAt": Time::now() + Duration::from_hours(24 * KEY_LIFETIME_DAYS),
        });
        let created = secret::confirm(&self.session, Link::to("keys"), &key).await?;
        Ok(Key { secret: secret::of(&created)?.into(), id: created.resource.id })
    }

    async fn chat(&self, key: &Key) -> anyhow::Result<(StatusCode, Value)> {
        let _spinner = ui::waiting("waiting for the model");
        let messages = json!([{"role": "user", "content": QUESTION}]);
        let response = pult_net::local_http_client()?
            .post(format!("{}/v1/chat/completions", self.server.local_url()))
            .bearer_auth(&key.secret)
            .json(&json!({"model": self.setup.gateway_name, "messages": messages, "max_completion_tokens": 1024}))
            .send()
            .await
            .context("the gateway did not answer")?;
        Ok((response.status(), response.json().await.context("the gateway's answer is not JSON")?))
    }

    async fn ask_model(&self, key: &Key) -> anyhow::Result<()> {
        quote('>', QUESTION)?;
        let (status, answer) = self.chat(key).await?;
        if !status.is_success() {
            let failure =
                Failure::new(format!("the gateway answered HTTP {status}: {}", error_message(&answer)));
            let hint = "if the upstream needs an API key, set PULT_UPSTREAM_KEY; --upstream-model picks another model";
            return Err(failure.hint(hint).into());
        }
        let Some(text) = answer["choices"][0]["message"]["content"].as_str() else {
            bail!("the model's answer holds no text; choose another with --upstream-model");
        };
        quote('<', text)?;
        match (answer["usage"]["prompt_tokens"].as_u64(), answer["usage"]["completion_tokens"].as_u64()) {
            (Some(input), Some(output)) => {
                observed(&format!("answered, for {input} input and {output} output tokens"))
            }
            _ => observed("answered"),
        }
    }

    /// False where an admin's policy rules it out.
    async fn publish(&self) -> anyhow::Result<bool> {
        match &self.setup.policy {
            Policy::Ours(item) => drop(apply::carry_out(&self.session, item, None).await?),
            Policy::Admins { enabled: true } => {
                remark("Your own publication policy stays as it is, so the agent uses its default model.")?;
            }
            Policy::Admins { enabled: false } => {
                remark("Skipped: your own publication policy is disabled, and stays as it is.")?;
                return Ok(false);
            }
        }
        let source = agent::upload(&self.session, pult_flow::EXAMPLE.into()).await?;
        apply::carry_out(&self.session, &self.setup.agent, None).await?;

        // A version freezes its model, which may differ from that of the last run.
        let link = Link::to("agents").join(AGENT);
        let taken: Vec<Value> = self.session.client.list(&link.join("versions")).await?;
        let mut versions = (0..).map(|patch| format!("1.0.{patch}"));
        let version = versions.find(|version| taken.iter().all(|it| it["version"] != *version));
        let new_version = json!({"version": version, "sourceId": source});
        self.session.prepare(&Command::post(link.join("versions"), &new_version)).await?;
        self.session.execute(&Command::post(link.verb("publish"), &json!({"version": version}))).await?;

        let status = agent::status(&self.session, AGENT).await?;
        ensure!(status.publication_state == PublicationState::Active, "agent {}", agent::summary(&status));
        observed(&format!("agent {}", agent::summary(&status)))?;
        Ok(true)
    }

    async fn ask_agent(&self) -> anyhow::Result<()> {
        quote('>', QUESTION)?;
        let spinner = ui::waiting("waiting for the agent");
        let reply = self.session.client.call_agent(AGENT, QUESTION).await?;
        drop(spinner);
        quote('<', &reply.answer().map_err(|reason| anyhow!("the agent gave no answer: {reason}"))?)?;
        observed("answered through the registry")
    }
}

fn error_message(answer: &Value) -> &str {
    answer["error"]["message"].as_str().unwrap_or("no reason given")
}

fn heading(number: usize, title: &str) -> anyhow::Result<()> {
    ui::print(format!("\n{} {}", style(format!("{number}/{STEPS}")).dim(), style(title).bold()))
}

fn observed(fact: &str) -> anyhow::Result<()> {
    ui::print(format!("  {} {}", style("✓").green(), ui::line(fact)))
}

fn remark(text: &str) -> anyhow::Result<()> {
    ui::print(format!("    {}", style(text).yellow()))
}

fn quote(direction: char, text: &str) -> anyhow::Result<()> {
    let text = ui::paragraphs(text.trim()).replace('\n', "\n    ");
    ui::print(format!("  {} {}", style(direction).dim(), style(text).cyan()))
}
