//! `pult operation` and `pult get operations`.

use anyhow::ensure;
use pult_api::operation::{Operation, OperationState, StepState};
use pult_api::resource::{resource_name, wire_name};
use pult_client::Link;
use serde_json::json;

use super::session::Session;
use super::{get, kinds, parse_id};
use crate::failure::Failure;
use crate::ui::{self, Detail, Table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop an operation, and undo the steps that it has taken
    Cancel {
        #[arg(value_parser = parse_id)]
        id: String,
    },
    /// Stop a configure or a job, and free its machines without waiting for them
    Terminate {
        #[arg(value_parser = parse_id)]
        id: String,
    },
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Cancel { id } => cancel(session, &id).await,
        Command::Terminate { id } => {
            let link = Link::to("operations").join(&id).verb("terminate");
            let answer: serde_json::Value =
                session.client.command(&pult_client::Command::post(link, &json!({}))).await?;
            let summary = format!("{id} holds no machine now; `pult get operations {id}` shows how it ends");
            session.conclude(&answer, &summary)
        }
    }
}

async fn cancel(session: &Session, id: &str) -> anyhow::Result<()> {
    let link = Link::to("operations").join(id);
    let answer: serde_json::Value =
        session.client.command(&pult_client::Command::post(link.verb("cancel"), &json!({}))).await?;
    if !session.waits {
        return session.conclude(&answer, &format!("{id} is being cancelled"));
    }
    let operation = session.follow(&link, Detail::TroubleOnly).await?;
    let state = wire_name(&operation.state);
    ensure!(operation.state == OperationState::Cancelled, "{id} {state} before it could be cancelled");
    if operation.steps.iter().any(|step| step.state == StepState::UndoFailed) {
        let failure = Failure::new(format!("{id} is cancelled, but not all of its steps could be undone"));
        return Err(failure.hint(format!("see them with `pult get operations {id}`")).into());
    }
    session.conclude(&operation, &format!("{id} is cancelled"))
}

pub async fn list(session: &Session, limit: usize) -> anyhow::Result<()> {
    let titles = ["id", "type", "resource", "state", "phase", "started"];
    get::list(session, &session.link("operations"), limit, titles, |operation: &Operation| {
        vec![
            ui::line(&operation.id),
            ui::line(&operation.type_name),
            ui::line(resource_name(&operation.resource_link)),
            ui::status(&wire_name(&operation.state)).to_string(),
            ui::line(&operation.phase),
            ui::ago(operation.created_at),
        ]
    })
    .await
}

/// With `watch`, it ends as the command that started the operation would have.
pub async fn show(session: &Session, id: &str, watch: bool) -> anyhow::Result<()> {
    let link = Link::to("operations").join(id);
    let operation: Operation =
        session.client.find(&link).await?.ok_or_else(|| kinds::not_found("operations", id))?;
    if watch {
        let operation = session.wait(&link.to_string(), Detail::EveryStep).await?;
        let summary = format!("{} of {} succeeded", operation.type_name, operation.resource_id);
        return session.conclude(&operation, &summary);
    }
    session.print(&operation, || describe(&operation))
}

fn describe(operation: &Operation) -> String {
    let mut steps = Table::new(["step", "state", "attempts", "took", "detail"]);
    for step in &operation.steps {
        let took = step.ended_at.zip(step.started_at).map(|(end, start)| ui::elapsed(end.since(start)));
        let error = step.undo_error.as_ref().or(step.error.as_ref()).map(|error| &error.message);
        steps.push([
            ui::line(&step.name),
            ui::status(&wire_name(&step.state)).to_string(),
            step.attempts.to_string(),
            took.unwrap_or_else(|| "-".into()),
            ui::line(error.or(step.detail.as_ref()).map_or("", String::as_str)),
        ]);
    }
    let error = operation.error.as_ref().map(|error| format!("{}\n", ui::line(&error.message)));
    format!(
        "{} of {}: {}\nAsked by {}, {}.\n{}\n{steps}",
        ui::line(&operation.type_name),
        ui::line(resource_name(&operation.resource_link)),
        ui::status(&wire_name(&operation.state)),
        ui::line(&operation.requester),
        ui::ago(operation.created_at),
        error.unwrap_or_default(),
    )
}
