//! `pult rule`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context as _;
use console::style;
use pult_api::automation::event::{Event, Firing, RuleTrial, RuleVerdict};
use pult_api::resource::{Resource, wire_name};
use serde_json::{Map, Value, json};

use super::parse_id;
use super::secret::parse_label;
use super::session::Session;
use crate::failure::Failure;
use crate::manifest::Manifest;
use crate::{text, ui};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Say what a rule would do with an event, and do nothing. It exits 1 unless the rule would act
    Test(Trial),
    /// List what a rule has fired on, and why
    History {
        /// The rule's id
        #[arg(value_parser = parse_id)]
        id: String,
        /// Also list the latest events that did not meet its condition
        #[arg(long)]
        unmatched: bool,
        /// How many to list, newest first
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// List the events that a source has stored
    Events {
        /// The source's id
        #[arg(value_parser = parse_id)]
        source: String,
        /// How many to list, newest first
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Switch a rule on. It then runs with your rights
    Enable {
        /// The rule's id
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Switch a rule off
    Disable {
        /// The rule's id
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Trial {
    /// The rule's id
    #[arg(value_parser = parse_id)]
    id: String,
    /// The sample: JSON, a file that holds it, or - for standard input
    #[arg(required_unless_present = "stored")]
    event: Option<String>,
    /// Take this stored event of the rule's source
    #[arg(long, value_name = "EVENT_ID", conflicts_with_all = ["event", "headers"])]
    stored: Option<String>,
    /// A header of the sample; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_label)]
    headers: Vec<(String, String)>,
    /// Take the rule from this file, and not from the server
    #[arg(long, short)]
    file: Option<PathBuf>,
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Test(trial) => return test(session, trial).await,
        Command::History { id, unmatched, limit } => history(session, &id, unmatched, limit).await?,
        Command::Events { source, limit } => events(session, &source, limit).await?,
        Command::Enable { id } => switch(session, &id, true).await?,
        Command::Disable { id } => switch(session, &id, false).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn test(
    session: &Session,
    Trial { id, event, stored, headers, file }: Trial,
) -> anyhow::Result<ExitCode> {
    let trial = RuleTrial {
        event: event.as_deref().map(read_sample).transpose()?,
        headers: headers.into_iter().collect(),
        event_id: stored,
        rule: file.map(|file| read_rule(file, &id)).transpose()?,
    };
    let command = pult_client::Command::post(session.link("rules").join(&id).verb("test"), &json!(trial));
    let verdict: RuleVerdict = session.client.command(&command).await?;
    session.print(&verdict, || describe(&verdict))?;
    verdict.warnings.iter().for_each(|warning| ui::warn(warning));
    let would_act = verdict.matches && verdict.actions.iter().all(|action| action.refusal.is_none());
    Ok(if would_act { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read_sample(given: &str) -> anyhow::Result<Value> {
    if given.trim_start().starts_with(['{', '[', '"']) {
        return serde_json::from_str(given).context("the sample is not JSON");
    }
    let path = Path::new(given.strip_prefix('@').unwrap_or(given));
    serde_json::from_str(&text::read(path)?).with_context(|| format!("{} is not JSON", text::name(path)))
}

fn read_rule(file: PathBuf, id: &str) -> anyhow::Result<Map<String, Value>> {
    let missing = Failure::new(format!("{} holds no Rule with the id {id}", text::name(&file)));
    let mut documents = Manifest::read(&[file])?.documents.into_iter().map(|document| document.fields);
    let is_it = |fields: &Map<String, Value>| {
        fields.get("kind").is_some_and(|it| it == "Rule") && fields.get("id").is_some_and(|it| it == id)
    };
    Ok(documents.find(is_it).ok_or(missing)?)
}

fn describe(verdict: &RuleVerdict) -> String {
    let lead = if verdict.matches { style("matches:").green() } else { style("does not match:").yellow() };
    let mut lines = vec![format!("{lead} {}", ui::line(&verdict.because))];
    for tried in &verdict.actions {
        lines.extend(tried.action.iter().map(|action| style(ui::line(action)).bold().to_string()));
        lines.extend(tried.body.iter().map(|body| ui::paragraphs(&format!("{body:#}"))));
        lines.extend(
            tried.refusal.iter().map(|why| format!("{} {}", style("would be refused:").red(), ui::line(why))),
        );
    }
    lines.join("\n")
}

async fn history(session: &Session, id: &str, unmatched: bool, limit: u32) -> anyhow::Result<()> {
    let link = session.link("rules").join(id).join("history").with("unmatched", unmatched.then_some("true"));
    let page = session.client.list_at_most::<Firing>(&link, limit as usize).await?;
    if page.items.is_empty() && session.format.is_none() {
        let hint = if unmatched {
            "no event has come to it yet"
        } else {
            "no event has matched; --unmatched shows the others"
        };
        ui::hint(hint);
        return Ok(());
    }
    session.print(&page, || {
        let mut table = ui::Table::new(["WHEN", "EVENT", "OUTCOME", "ACTION", "WHY"]);
        for firing in &page.items {
            table.push([
                ui::ago(firing.at),
                ui::line(&firing.event_id),
                ui::status(&wire_name(&firing.outcome)).to_string(),
                ui::line(firing.action.as_deref().unwrap_or("-")),
                ui::line(firing.reason.as_deref().unwrap_or(&firing.because)),
            ]);
        }
        table
    })
}

async fn events(session: &Session, source: &str, limit: u32) -> anyhow::Result<()> {
    let link = session.link("event-sources").join(source).join("events");
    let page = session.client.list_at_most::<Event>(&link, limit as usize).await?;
    if page.items.is_empty() && session.format.is_none() {
        ui::hint("no event has come in the last 7 days");
        return Ok(());
    }
    session.print(&page, || {
        let mut table = ui::Table::new(["WHEN", "ID", "EVENT"]);
        for Event { meta, body } in &page.items {
            table.push([
                ui::ago(meta.received_at),
                ui::line(&meta.id),
                ui::line(&format!("{:.200}", body.to_string())),
            ]);
        }
        table
    })
}

async fn switch(session: &Session, id: &str, enabled: bool) -> anyhow::Result<()> {
    let link = session.link("rules").join(id);
    let rule: Resource = session.client.get(&link).await?;
    let command = pult_client::Command::patch(link, rule.revision, &json!({"enabled": enabled}));
    let summary = format!("rules/{id} is {}", if enabled { "on" } else { "off" });
    session.execute(&command).await?.map_or(Ok(()), |operation| session.conclude(&operation, &summary))
}
