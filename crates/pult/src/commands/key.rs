//! `pult key`.

use std::io::{self, IsTerminal as _};
use std::path::Path;
use std::time::Duration;

use clap::error::ErrorKind;
use clap::{ArgMatches, FromArgMatches};
use console::Term;
use pult_api::resource::{Resource, VerifiedState};
use pult_api::secret::{KEY_PREFIX, TOKEN_PREFIX};
use pult_client::Link;
use serde::Serialize;
use serde_json::json;

use super::me::Me;
use super::secret::{self, Issue, Subject, confirm, hand_over};
use super::session::Session;
use super::{get, kinds, parse_id};
use crate::failure::Failure;
use crate::{text, ui};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a key, and print its secret once; without --owner it is your own, within the key issuance policy
    #[command(override_usage = "pult key create [OPTIONS] <NAME>")]
    Create(Named),
    /// Give a key a new secret, and withdraw the old one
    Rotate {
        /// The key's id or name
        #[arg(value_parser = parse_id)]
        key: String,
        /// How long the old secret goes on working, such as 10m
        #[arg(long, value_name = "DURATION", default_value = "0s", value_parser = secret::parse_duration)]
        grace: Duration,
    },
    /// Withdraw a key for good; succeeds once no replica will accept it again
    Revoke {
        /// The key's id or name
        #[arg(value_parser = parse_id)]
        key: String,
    },
    /// Find the key that a leaked secret belongs to
    Lookup {
        /// The secret [default: read from standard input, which keeps it out of the shell's history]
        secret: Option<String>,
    },
}

#[derive(clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
#[command(group = clap::ArgGroup::new("grants").multiple(true))]
pub struct NewKey {
    /// What the key is for
    name: Option<String>,
    /// Whom it belongs to: service:ID, human:ID or group:ID
    #[arg(long, value_name = "TYPE:ID", requires_all = ["tier_id", "grants"])]
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<Subject>,
    /// The tier whose limits it has
    #[arg(long = "tier", value_name = "ID", requires = "owner")]
    #[serde(skip_serializing_if = "Option::is_none")]
    tier_id: Option<String>,
    /// The models that it may use
    #[arg(long = "model", value_name = "ID", num_args = 1.., group = "grants")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    model_ids: Vec<String>,
    /// The agents that it may call
    #[arg(long = "agent", value_name = "ID", num_args = 1.., group = "grants", requires = "owner")]
    #[serde(skip_serializing_if = "Vec::is_empty")]
    agent_ids: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    issue: Issue,
}

/// `--model` and `--agent` take all the words that follow them, so a name there has to be taken back.
pub struct Named(NewKey);

impl FromArgMatches for Named {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut key = NewKey::from_arg_matches(matches)?;
        let [mut models, mut agents]: [Vec<Vec<&String>>; 2] = ["model_ids", "agent_ids"].map(|id| {
            matches.get_occurrences::<String>(id).into_iter().flatten().map(Vec::from_iter).collect()
        });
        if key.name.is_none() {
            let mut longer = models.iter_mut().chain(&mut agents).filter(|words| words.len() > 1);
            let (Some(words), None) = (longer.next(), longer.next()) else {
                let message = "the key needs a NAME; put it before --model and --agent";
                return Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message));
            };
            key.name = words.pop().cloned();
        }
        [key.model_ids, key.agent_ids] = [models, agents].map(|flags| {
            flags.into_iter().flatten().flat_map(|word| word.split(',')).map(String::from).collect()
        });
        Ok(Self(key))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for Named {
    fn augment_args(command: clap::Command) -> clap::Command {
        NewKey::augment_args(command)
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        NewKey::augment_args_for_update(command)
    }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    let keys = session.link("keys");
    match command {
        Command::Create(Named(key)) => {
            let keys = if key.owner.is_some() { keys } else { session.link("me").join("keys") };
            let created = confirm(session, keys, &serde_json::to_value(key)?).await?;
            hand_over(session, &created, &format!("{} is created and confirmed", title(&created.resource)))
        }
        Command::Rotate { key, grace } => {
            let key = resolve(session, &key).await?;
            let body = json!({"graceSeconds": grace.as_secs()});
            let rotated = confirm(session, managed(session, &key).await?.verb("rotate"), &body).await?;
            let old = match rotated.unconfirmed_replicas.as_deref() {
                Some(replicas @ [_, ..]) => {
                    ui::warn(&format!(
                        "these replicas may still accept the old secret: {}",
                        replicas.join(", ")
                    ));
                    "is being withdrawn".into()
                }
                Some([]) => "is being withdrawn, which is not confirmed yet".into(),
                _ if grace.as_secs() == 0 => "is refused".into(),
                _ => format!("works for another {}", humantime::format_duration(grace)),
            };
            hand_over(session, &rotated, &format!("{} has a new secret, and the old one {old}", title(&key)))
        }
        Command::Revoke { key } => {
            let key = resolve(session, &key).await?;
            let revoked = confirm(session, managed(session, &key).await?.verb("revoke"), &json!({})).await?;
            session
                .conclude(&revoked, &format!("{} is revoked: no replica will accept it again", title(&key)))
        }
        Command::Lookup { secret } => {
            let secret = secret.map_or_else(read_secret, Ok)?;
            let command = pult_client::Command::post(keys.verb("lookup"), &json!({"secret": secret.trim()}));
            let key: Resource = session.client.command(&command).await?;
            session.print(&key, || get::describe(&key))
        }
    }
}

/// Where the caller may rotate and revoke the key.
async fn managed(session: &Session, key: &Resource) -> anyhow::Result<Link> {
    let me: Me = session.client.get(&session.link("me")).await?;
    let keys = if me.has("admin") { session.link("keys") } else { session.link("me").join("keys") };
    Ok(keys.join(&key.id))
}

fn read_secret() -> anyhow::Result<String> {
    let terminal = Term::stderr();
    if !io::stdin().is_terminal() || !terminal.is_term() {
        return text::read(Path::new("-"));
    }
    terminal.write_str("Secret: ")?;
    Ok(terminal.read_secure_line()?)
}

pub fn name(key: &Resource) -> Option<&str> {
    key.fields.get("name")?.as_str()
}

fn title(key: &Resource) -> String {
    match name(key) {
        Some(name) if name != key.id => format!("key {name} ({})", key.id),
        _ => format!("key {}", key.id),
    }
}

/// The key with this id, or else the only one with this name. Keys that no longer work give way.
pub async fn resolve(session: &Session, wanted: &str) -> anyhow::Result<Resource> {
    refuse_secret(wanted)?;
    let keys = session.link("keys");
    if let Some(key) = session.client.find(&keys.join(wanted)).await? {
        return Ok(key);
    }
    let (withdrawn, working): (Vec<_>, Vec<_>) = (session.client.list::<Resource>(&keys).await?.into_iter())
        .filter(|key| name(key) == Some(wanted))
        .partition(|key| key.verified_state == Some(VerifiedState::Disabled));
    let only = at_most_one(if working.is_empty() { withdrawn } else { working }, wanted)?;
    Ok(only.ok_or_else(|| kinds::not_found("keys", wanted))?)
}

/// The id of the key with this name, for a report's filter. Any other text stays as it is, since
/// reports also cover keys that are deleted, or that their reader may not see.
pub async fn id_in_reports(session: &Session, wanted: &str) -> anyhow::Result<String> {
    refuse_secret(wanted)?;
    let search = session.link("keys").with("search", wanted);
    let mut found: Vec<Resource> = session.client.list(&search).await.unwrap_or_default();
    let is_id = found.iter().any(|key| key.id == wanted);
    found.retain(|key| !is_id && name(key) == Some(wanted));
    Ok(at_most_one(found, wanted)?.map_or_else(|| wanted.into(), |key| key.id))
}

fn refuse_secret(wanted: &str) -> Result<(), Failure> {
    if wanted.starts_with(KEY_PREFIX) || wanted.starts_with(TOKEN_PREFIX) {
        let failure = Failure::new("this is a secret, where a key's id or name is expected");
        return Err(failure.hint("find the key that it belongs to with `pult key lookup`"));
    }
    Ok(())
}

fn at_most_one(mut keys: Vec<Resource>, name: &str) -> Result<Option<Resource>, Failure> {
    if keys.len() < 2 {
        return Ok(keys.pop());
    }
    let owner = |key: &Resource| key.fields.get("owner").map(ui::cell).unwrap_or_default();
    let choices = keys.iter().map(|key| format!("{}  {}  {}", key.id, owner(key), ui::ago(key.created_at)));
    let failure = Failure::new(format!("{} keys are named {name}", keys.len()));
    Err(failure.details(choices).hint("name one of them by its id"))
}
