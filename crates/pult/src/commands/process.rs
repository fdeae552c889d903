//! `pult process`: programs that nodes keep running. They are made with `pult apply`, or by a pipeline.

use std::process::ExitCode;

use pult_client::Link;
use serde_json::json;

use super::job::print_logs;
use super::parse_id;
use super::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a process's latest output
    Logs {
        #[arg(value_parser = parse_id)]
        id: String,
        /// Go on until it has ended for good
        #[arg(long, short)]
        follow: bool,
        /// Begin at most this many bytes before the end
        #[arg(long, value_name = "BYTES")]
        tail: Option<u64>,
    },
    /// Stop a process if it runs, start it afresh, and wait until it is ready
    Restart {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Finish a failed deletion without seeing the process gone, for a machine that will not come back
    Abandon {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<ExitCode> {
    let link = |id: &str| session.link("processes").join(id);
    match command {
        Command::Logs { id, follow, tail } => {
            let logs = link(&id).join("logs").with("tail", tail.map(|bytes| bytes.to_string()).as_deref());
            print_logs(session, &logs, follow, true).await?;
        }
        Command::Restart { id } => act(session, link(&id).verb("restart"), &format!("{id} is ready")).await?,
        Command::Abandon { id } => {
            let summary = format!("{id} is deleted; it was not seen to stop");
            act(session, link(&id).verb("abandon"), &summary).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn act(session: &Session, link: Link, summary: &str) -> anyhow::Result<()> {
    match session.execute(&pult_client::Command::post(link, &json!({}))).await? {
        Some(operation) => session.conclude(&operation, summary),
        None => Ok(()),
    }
}
