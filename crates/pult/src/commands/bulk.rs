//! `pult bulk`.

use std::io::{IsTerminal as _, stderr, stdin};

use pult_api::bulk::{BulkAction, BulkReport, Skip};
use pult_client::Command as Call;
use serde_json::json;

use super::parse_id;
use super::session::Session;
use crate::failure::Failure;
use crate::ui::{self, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Revoke keys, for good
    RevokeKeys(Choice),
    /// Move keys to another tier
    SetKeyTier {
        /// The tier to move them to
        #[arg(long, value_name = "ID")]
        tier: String,
        #[command(flatten)]
        choice: Choice,
    },
    /// Enable or disable models
    SetModelState {
        /// The state to put them in
        #[arg(long, value_parser = ["enabled", "disabled"])]
        state: String,
        #[command(flatten)]
        choice: Choice,
    },
}

#[derive(clap::Args)]
pub struct Choice {
    /// The ids of the items
    #[arg(value_name = "ID", value_parser = parse_id, required_unless_present = "labels")]
    ids: Vec<String>,
    /// Those with all of these labels
    #[arg(long, short, value_name = "KEY=VALUE", conflicts_with = "ids", value_parser = parse_labels)]
    labels: Vec<String>,
    /// Show the preview, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

/// An unset shell variable must not widen the choice.
fn parse_labels(text: &str) -> Result<String, &'static str> {
    if text.split(',').all(|term| term.contains('=')) { Ok(text.into()) } else { Err("expected KEY=VALUE") }
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    let (mut body, choice, (verb, done, noun)) = match command {
        Command::RevokeKeys(choice) => {
            (json!({"action": BulkAction::RevokeKeys}), choice, ("Revoke", "revoked", "key"))
        }
        Command::SetKeyTier { tier, choice } => {
            (json!({"action": BulkAction::SetKeyTier, "tierId": tier}), choice, ("Move", "moved", "key"))
        }
        Command::SetModelState { state, choice } => {
            let words = if state == "enabled" {
                ("Enable", "enabled", "model")
            } else {
                ("Disable", "disabled", "model")
            };
            (json!({"action": BulkAction::SetModelState, "desiredState": state}), choice, words)
        }
    };
    if choice.labels.is_empty() {
        body["ids"] = json!(choice.ids);
    } else {
        body["labels"] = json!(choice.labels.join(","));
    }
    let previews = session.link("bulk").join("previews");
    let preview: BulkReport = session.client.command(&Call::post(previews.clone(), &body)).await?;
    let count = preview.items.iter().filter(|item| item.skipped.is_none()).count();
    let these = format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let stops = choice.dry_run || count == 0;
    match session.format {
        None if preview.items.is_empty() => {}
        None => ui::print(table(&preview))?,
        Some(format) if stops => ui::print(format.render(&preview)?)?,
        // A program gets one document, which will be the operation.
        Some(_) => ui::note(table(&preview)),
    }
    if preview.items.is_empty() && !choice.dry_run {
        let failure = Failure::new(format!("no {noun} has these labels; nothing was changed"));
        return Err(failure.hint(format!("see a {noun}'s labels with `pult get {noun}s ID`")).into());
    }
    if stops {
        ui::note(format!("{these} would be {done}; nothing was changed."));
        return Ok(());
    }
    if !choice.yes {
        ask(&format!("{verb} {these}?"))?;
    }
    let execute = Call::post(previews.join(&preview.id).verb("execute"), &json!({}));
    match session.execute(&execute).await? {
        Some(operation) => {
            session.conclude(&operation, &format!("{these} {done}, and confirmed by the replicas"))
        }
        None => Ok(()),
    }
}

fn table(preview: &BulkReport) -> Table {
    let mut table = Table::new(["id", "name", "from", "to", "skipped"]);
    for item in &preview.items {
        let skipped = match item.skipped {
            None => "-",
            Some(Skip::AgentKey) => "an agent's key",
            Some(Skip::KeyEnded) => "revoked or expired",
            Some(Skip::AlreadySo) => "already so",
            Some(Skip::Unavailable) => "being deleted, or never created",
        };
        table.push([&item.id, &item.name, &item.from, &item.to, skipped].map(ui::line));
    }
    table
}

fn ask(question: &str) -> anyhow::Result<()> {
    if !(stdin().is_terminal() && stderr().is_terminal()) {
        let failure = Failure::new("nothing was changed, since there is no terminal to ask on");
        return Err(failure.hint("add --yes to go ahead, or --dry-run to only look").into());
    }
    console::Term::stderr().write_str(&format!("{question} [y/N] "))?;
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    anyhow::ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
