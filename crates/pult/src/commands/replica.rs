//! `pult replica`: the list of replicas after a restore.

use clap::Subcommand;
use pult_api::resource::{Resource, wire_name};
use pult_api::restore::{ReplicaReturn, ReportState, RestoreStatus};
use pult_client::Link;
use serde_json::json;

use super::session::Session;
use crate::failure::Failure;
use crate::ui::{self, Table};

#[derive(Subcommand)]
pub enum Command {
    /// List the replicas, and which have reported since the last restore
    Status,
    /// Assert that the list is complete, so that withdrawals are confirmed again
    Confirm {
        /// Also assert that those which have not called since the restore are dead, and delete them
        #[arg(long)]
        delete_absent: bool,
    },
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    let status: RestoreStatus = session.client.get(&Link::to("restore")).await?;
    match command {
        Command::Confirm { delete_absent } if status.awaits_confirmation() => {
            confirm(session, status, delete_absent).await
        }
        _ => show(session, &status),
    }
}

fn show(session: &Session, status: &RestoreStatus) -> anyhow::Result<()> {
    let Some(restored_at) = status.restored_at else {
        let summary = "this installation has never been restored; `pult get replicas` lists its replicas";
        return session.conclude(status, summary);
    };
    print(session, status)?;
    if !status.misses.is_empty() {
        ui::warn(&format!("withdrawals that could not be made again: {}; repeat them", status.misses.len()));
    }
    for miss in &status.misses {
        ui::note(format!("  {}", ui::line(&format!("{}: {}", miss.resource_link, miss.reason))));
    }
    match status.confirmed_at.zip(status.confirmed_by.as_ref()) {
        Some((at, by)) => ui::done(&format!("{by} confirmed the list {}", ui::ago(at))),
        None => {
            ui::warn(&format!(
                "restored {}; no withdrawal is reported done yet, and users' schedules wait",
                ui::ago(restored_at)
            ));
            ui::hint("once every replica that exists is listed and has called, run `pult replica confirm`");
        }
    }
    Ok(())
}

fn print(session: &Session, status: &RestoreStatus) -> anyhow::Result<()> {
    session.print(status, || {
        let mut table = Table::new(["id", "name", "role", "report", "withdrawals", "last contact"]);
        for replica in &status.replicas {
            table.push([
                ui::line(&replica.id),
                ui::line(&replica.name),
                wire_name(&replica.role),
                wire_name(&replica.report),
                replica.withdrawals.to_string(),
                ui::ago(replica.last_contact_at),
            ]);
        }
        table
    })
}

async fn confirm(session: &Session, status: RestoreStatus, delete_absent: bool) -> anyhow::Result<()> {
    let (absent, present): (Vec<_>, Vec<_>) =
        status.replicas.iter().partition(|replica| replica.report == ReportState::Absent);
    if !absent.is_empty() && !delete_absent {
        print(session, &status)?;
        let failure = Failure::new(format!("these have not called since the restore: {}", names(&absent)));
        return Err(failure.hint("start them; or if they are dead, add --delete-absent").into());
    }
    for replica in absent {
        let link = Link::to("replicas").join(&replica.id);
        let record: Resource = session.client.get(&link).await?;
        session.prepare(&pult_client::Command::delete(link, record.revision)).await?;
        ui::done(&format!("{} ({}) is deleted as dead", replica.name, replica.id));
    }
    let body = json!({"replicaIds": present.iter().map(|replica| &replica.id).collect::<Vec<_>>()});
    let command = pult_client::Command::post(Link::to("restore").join("confirmation"), &body);
    let status: RestoreStatus = session.client.command(&command).await?;
    let too_old: Vec<_> = status.replicas.iter().filter(|it| it.report == ReportState::TooOld).collect();
    if !too_old.is_empty() {
        ui::warn(&format!(
            "these are too old to report, so what only they knew is lost: {}",
            names(&too_old)
        ));
    }
    show(session, &status)
}

fn names(replicas: &[&ReplicaReturn]) -> String {
    ui::line(&replicas.iter().map(|replica| replica.name.as_str()).collect::<Vec<_>>().join(", "))
}
