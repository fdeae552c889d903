//! `pult agent`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow};
use pult_api::agent::{AgentStatus, GateStatus, PublicationState};
use pult_api::automation::artifact::ArtifactType;
use pult_api::resource::{Resource, wire_name};
use pult_api::selector::{ID_RULE, is_id};
use pult_client::Command as Request;
use serde_json::{Value, json};

use super::secret::Subject;
use super::session::Session;
use super::{artifact, kinds, logs, parse_id};
use crate::failure::Failure;
use crate::text;
use crate::ui::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate a flow without a server, and show the engine, models and secrets that it needs
    Check(super::check::Args),
    /// Publish a Langflow flow as a version of an agent, which is created if it is missing
    Publish(Publish),
    /// Show an agent's state, and what each gate last observed
    Status(Agent),
    /// Print the latest lines of an agent's workload
    Logs {
        #[command(flatten)]
        agent: Agent,
        /// Go on printing, through restarts and upgrades
        #[arg(long, short)]
        follow: bool,
    },
    /// Give an agent another owner
    TransferOwner {
        #[command(flatten)]
        agent: Agent,
        /// Such as human:ada or service:search
        #[arg(value_name = "TYPE:ID")]
        owner: Subject,
    },
    /// Send an agent a message through the registry, and print its answer
    Call {
        #[command(flatten)]
        agent: Agent,
        /// The message, or - for standard input
        text: String,
    },
    /// Withdraw an agent's route, revoke its key and stop its workload
    Unpublish {
        #[command(flatten)]
        agent: Agent,
        /// Why; security_response withdraws at once, without letting calls finish
        #[arg(long, default_value = "user_requested")]
        #[arg(value_parser = ["user_requested", "security_response", "source_retired", "operational"])]
        reason: String,
    },
    /// Publish an earlier version again
    Rollback {
        #[command(flatten)]
        agent: Agent,
        /// The version to return to [default: the one that was active before]
        #[arg(long)]
        version: Option<String>,
    },
    /// Check every gate again, which is what lifts a suspension
    Revalidate {
        #[command(flatten)]
        agent: Agent,
        /// What has changed
        #[arg(long, default_value = "operator_recovery")]
        #[arg(value_parser = ["operator_recovery", "scope_restored", "provider_recovered"])]
        trigger: String,
    },
}

#[derive(clap::Args)]
pub struct Agent {
    /// The agent's id
    #[arg(value_parser = parse_id)]
    id: String,
}

#[derive(clap::Args)]
pub struct Publish {
    /// The flow as Langflow exports it, hub://NAME[@VERSION], or - for standard input
    flow: PathBuf,
    /// The agent's id
    #[arg(long, value_parser = |id: &str| if is_id(id) { Ok(id.to_owned()) } else { Err(ID_RULE) })]
    id: String,
    /// A semantic version, such as 1.0.0; once used, it stands for this flow for good
    #[arg(long, value_parser = parse_version)]
    version: String,
    /// A new agent's owner, who may call it and decides which secrets it gets
    #[arg(long, value_name = "TYPE:ID")]
    owner: Option<Subject>,
    /// The name on a new agent's card
    #[arg(long, value_name = "TEXT")]
    display_name: Option<String>,
    /// The description on a new agent's card
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

/// The server has the last word. This catches a slip before an agent, which stays for good, is created.
fn parse_version(text: &str) -> Result<String, &'static str> {
    let numbers: Vec<_> = text.split(['-', '+']).next().unwrap_or_default().split('.').collect();
    let is_plausible = numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u64>().is_ok());
    if is_plausible { Ok(text.into()) } else { Err("expected a semantic version, such as 1.0.0") }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    let (id, verb, body) = match command {
        Command::Check(_) => unreachable!("it runs without a session"),
        Command::Status(agent) => return show_status(session, &agent.id).await,
        Command::Call { agent, text } => return call(session, &agent.id, text).await,
        Command::Logs { agent, follow } => return logs::show(session, &agent.id, follow).await,
        Command::TransferOwner { agent, owner } => (agent.id, "transfer-owner", json!({"owner": owner})),
        Command::Publish(args) => {
            register(session, &args).await?;
            tell_what_is_frozen(session, &args).await?;
            (args.id, "publish", json!({"version": args.version}))
        }
        Command::Unpublish { agent, reason } => (agent.id, "unpublish", json!({"reasonCode": reason})),
        Command::Rollback { agent, version } => (agent.id, "rollback", given([("version", version)])),
        Command::Revalidate { agent, trigger } => (agent.id, "revalidate", json!({"trigger": trigger})),
    };
    let request = Request::post(session.link("agents").join(&id).verb(verb), &body);
    if session.execute(&request).await?.is_none() {
        return Ok(());
    }
    if verb == "transfer-owner" {
        // Its last owner no longer sees it.
        let agent: Option<Resource> = session.client.find(&session.link("agents").join(&id)).await?;
        return session
            .conclude(&agent, &ui::line(&format!("{id} now belongs to {}", ui::cell(&body["owner"]))));
    }
    let status = status(session, &id).await?;
    session.conclude(&status, &summary(&status))?;
    if verb == "publish" && session.format.is_none() {
        ui::hint(&format!("try it with `pult agent call {id} 'Hello'`"));
    }
    Ok(())
}

/// An object of those fields that have a value.
fn given<const N: usize>(fields: [(&str, Option<String>); N]) -> Value {
    fields.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Makes sure that the source, the agent and the version exist. It may be run again.
async fn register(session: &Session, args: &Publish) -> anyhow::Result<()> {
    let Publish { flow, id, version, .. } = args;
    let source = upload(session, artifact::read_text(session, flow, ArtifactType::Flow).await?)
        .await
        .with_context(|| text::name(flow))?;

    let agent = session.link("agents").join(id);
    let mut card =
        given([("displayName", args.display_name.clone()), ("description", args.description.clone())]);
    args.owner.iter().for_each(|owner| card["owner"] = json!(owner));
    match session.client.find::<Resource>(&agent).await? {
        None => {
            let mut body = card;
            body["id"] = id.as_str().into();
            session.prepare(&Request::post(session.link("agents"), &body)).await?;
        }
        Some(found) => {
            if card
                .as_object()
                .into_iter()
                .flatten()
                .any(|(name, value)| found.fields.get(name) != Some(value))
            {
                ui::warn(&format!(
                    "{id} exists, and keeps its owner, name and description; `pult agent transfer-owner` and `pult apply` change them"
                ));
            }
        }
    }

    let versions = agent.join("versions");
    match session.client.find::<Resource>(&versions.join(version)).await? {
        None => {
            session
                .prepare(&Request::post(versions, &json!({"version": version, "sourceId": source})))
                .await?;
            Ok(())
        }
        Some(found) if found.fields.get("sourceId") == Some(&json!(source)) => Ok(()),
        Some(_) => {
            let failure =
                Failure::new(format!("version {version} of {id} holds another flow, and cannot change"));
            Err(failure.hint("publish this flow under a new --version").into())
        }
    }
}

/// The same version again keeps its models, which surprises whoever has changed the policy since.
async fn tell_what_is_frozen(session: &Session, Publish { id, version, .. }: &Publish) -> anyhow::Result<()> {
    let link = session.link("agents").join(id).join("versions").join(version);
    let frozen: Value = session.client.get(&link).await?;
    if frozen["llmRequired"] != true {
        return Ok(());
    }
    let (models, tier) = (ui::cell(&frozen["modelIds"]), ui::cell(&frozen["tierId"]));
    ui::note(ui::line(&format!("{id} {version} uses the model {models}, within the tier {tier}")));
    let policy: Resource = session.client.get(&session.link("agent-publication-policy")).await?;
    if frozen["policyRevision"] != policy.revision {
        ui::warn(
            "the publication policy has changed since this version was made; only a new --version follows it",
        );
    }
    Ok(())
}

/// Has the flow validated and stored, and returns its source's id.
pub async fn upload(session: &Session, flow: String) -> anyhow::Result<String> {
    Ok(session.prepare(&Request::post_raw(session.link("sources"), flow)).await?.resource_id)
}

pub async fn status(session: &Session, id: &str) -> anyhow::Result<AgentStatus> {
    let found = session.client.find(&session.link("agents").join(id).join("status")).await?;
    Ok(found.ok_or_else(|| kinds::not_found("agents", id))?)
}

/// Such as "helper 1.0.0 is active, with 15 of 15 gates passed".
pub fn summary(status: &AgentStatus) -> String {
    let version = status.active_version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let state = format!("{}{version} is {}", status.agent_id, wire_name(&status.publication_state));
    let count = |wanted| status.gates.iter().filter(|gate| gate.status == wanted).count();
    match status.gates.len() - count(GateStatus::NotApplicable) {
        _ if status.publication_state == PublicationState::Unpublished => state,
        applicable => format!("{state}, with {} of {applicable} gates passed", count(GateStatus::Passed)),
    }
}

async fn show_status(session: &Session, id: &str) -> anyhow::Result<()> {
    let status = status(session, id).await?;
    session.print(&status, || {
        let mut gates = Table::new(["gate", "status", "observer", "observed", "detail"]);
        for gate in &status.gates {
            gates.push([
                ui::line(&gate.name),
                ui::status(&wire_name(&gate.status)).to_string(),
                ui::line(&gate.observed_by),
                gate.observed_at.map_or_else(|| "-".into(), ui::ago),
                ui::line(gate.detail.as_deref().unwrap_or_default()),
            ]);
        }
        let heading = ui::line(&format!("{} (environment: {})", summary(&status), status.environment));
        if status.gates.is_empty() { heading } else { format!("{heading}\n\n{gates}") }
    })?;
    if status.publication_state == PublicationState::Suspended {
        ui::hint(&format!("once the cause is fixed, run `pult agent revalidate {id}`"));
    }
    Ok(())
}

async fn call(session: &Session, id: &str, message: String) -> anyhow::Result<()> {
    let message = if message == "-" { text::read(Path::new("-"))? } else { message };
    let spinner = ui::waiting(&format!("waiting for {id}"));
    let reply = match session.registry_client().await?.call_agent(id, &message).await {
        Err(pult_client::Error::Problem(problem)) if problem.status == 404 => {
            return Err(Failure::from(&*problem)
                .hint(format!("check it with `pult agent status {id}`"))
                .into());
        }
        reply => reply?,
    };
    drop(spinner);
    match (session.format, reply.answer()) {
        (None, Ok(answer)) => ui::print(ui::paragraphs(&answer)),
        (format, answer) => {
            if let Some(format) = format {
                ui::print(format.render(&reply)?)?;
            }
            answer.map(drop).map_err(|reason| anyhow!("{id} gave no answer: {reason}"))
        }
    }
}
