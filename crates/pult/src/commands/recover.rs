//! `pult recover`. It repairs only the items that are named, so nothing is ever cleaned up in bulk.

use std::process::ExitCode;

use pult_api::recovery::{Classification, RecoveryReport};
use pult_api::resource::wire_name;
use pult_client::{Command, Link};
use serde_json::json;

use super::parse_id;
use super::session::Session;
use crate::failure::Failure;
use crate::ui::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// The agents to look at [default: all, and the workloads that belong to none]
    #[arg(value_name = "AGENT", value_parser = parse_id, conflicts_with = "preview")]
    agents: Vec<String>,
    /// The preview that you have read
    #[arg(long, value_name = "ID", value_parser = parse_id, requires = "confirm")]
    preview: Option<String>,
    /// An item of that preview to repair; repeat it for several
    #[arg(long, value_name = "ITEM", requires = "preview")]
    confirm: Vec<String>,
}

/// A preview that finds something to repair exits with 1, as a check would.
pub async fn run(session: &Session, args: Args) -> anyhow::Result<ExitCode> {
    let previews = Link::to("recovery").join("previews");
    if let Some(id) = args.preview {
        let execute = Command::post(previews.join(&id).verb("execute"), &json!({"confirm": args.confirm}));
        if let Some(operation) = session.execute(&execute).await? {
            session.conclude(&operation, &ui::line(&format!("repaired {}", args.confirm.join(", "))))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let body = json!({"agentIds": (!args.agents.is_empty()).then_some(args.agents)});
    let preview: RecoveryReport = session.client.command(&Command::post(previews, &body)).await?;
    session.print(&preview, || {
        let mut table = Table::new(["item", "agent", "state", "detail", "repair"]);
        for item in &preview.items {
            let or_dash = |text: &Option<String>| ui::line(text.as_deref().unwrap_or("-"));
            let state = ui::status(&wire_name(&item.classification)).to_string();
            table.push([
                ui::line(&item.id),
                or_dash(&item.agent_id),
                state,
                ui::line(&item.detail),
                or_dash(&item.repair),
            ]);
        }
        table
    })?;
    let faults: Vec<_> =
        preview.items.iter().filter(|item| item.classification != Classification::Consistent).collect();
    let Some(first) = faults.first() else {
        ui::note("Everything is consistent.");
        return Ok(ExitCode::SUCCESS);
    };
    let message =
        format!("{} of {} items need a repair; nothing was changed", faults.len(), preview.items.len());
    let command = format!("pult recover --preview {} --confirm {}", preview.id, ui::line(&first.id));
    Err(Failure::new(message).hint(format!("repair one with `{command}`")).into())
}
