//! What keys and tokens share: an owner, an expiry, and a secret that is shown once.

use std::time::Duration;

use pult_api::resource::Confirmed;
use pult_api::time::Time;
use pult_client::{Command, Link};
use serde::Serialize;
use serde_json::Value;

use super::session::Session;
use crate::failure::Failure;
use crate::ui;

pub const SHOWN_ONCE: &str = "Save the secret now: pult keeps only its hash, and cannot show it again.";

/// A person, service, group or agent.
#[derive(Clone, Serialize)]
pub struct Subject {
    r#type: String,
    id: String,
}

impl std::str::FromStr for Subject {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (r#type, id) =
            text.split_once(':').ok_or("expected TYPE:ID, such as service:search or human:ada")?;
        Ok(Self { r#type: r#type.into(), id: id.into() })
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.r#type, self.id)
    }
}

/// The flags that both `create` commands have.
#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Issue {
    /// How long it works, such as 12h or 90d [default: until it is revoked]
    #[arg(long = "expires-in", value_name = "DURATION", value_parser = parse_expiry)]
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Time>,
    /// Its id [default: chosen by the server]
    #[arg(long)]
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// A label to find it by; may be repeated
    #[arg(long = "label", short, value_name = "KEY=VALUE", value_parser = parse_label)]
    #[serde(serialize_with = "as_map", skip_serializing_if = "Vec::is_empty")]
    labels: Vec<(String, String)>,
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "expected a duration with its unit, such as 90s, 12h or 30d")
}

fn parse_expiry(text: &str) -> Result<Time, &'static str> {
    parse_duration(text).map(|lifetime| Time::now() + lifetime)
}

pub fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

fn as_map<S: serde::Serializer>(pairs: &[(String, String)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(key, value)| (key, value)))
}

/// Sends a command that answers only once the replicas have confirmed it.
pub async fn confirm(session: &Session, link: Link, body: &Value) -> anyhow::Result<Confirmed> {
    let _spinner = ui::waiting("waiting for the replicas to confirm");
    Ok(session.client.command(&Command::post(link, body)).await?)
}

/// The secret in an answer. It is missing where the first answer was lost and this is its replay.
pub fn of(confirmed: &Confirmed) -> Result<&str, Failure> {
    confirmed.one_time_secret.as_deref().ok_or_else(|| lost(confirmed))
}

fn lost(confirmed: &Confirmed) -> Failure {
    let (kind, id) = (confirmed.resource.kind.to_lowercase(), &confirmed.resource.id);
    Failure::new(format!("the {kind} {id} is in force, but its secret was lost on the way")).hint(
        match &*kind {
            "key" => format!("get a new secret with `pult key rotate {id}`"),
            _ => format!("revoke it with `pult {kind} revoke {id}`, and create another"),
        },
    )
}

/// Prints the secret alone on stdout, for `KEY=$(pult key create …)`.
pub fn hand_over(session: &Session, confirmed: &Confirmed, summary: &str) -> anyhow::Result<()> {
    let secret = of(confirmed)?;
    let text = match session.format {
        Some(format) => format.render(confirmed)?,
        None => {
            ui::done(summary);
            ui::note(SHOWN_ONCE);
            ui::line(secret)
        }
    };
    match ui::deliver(text) {
        Ok(true) => Ok(()),
        Ok(false) | Err(_) => Err(lost(confirmed).into()),
    }
}
