//! Stopping a task, and freeing its machines without waiting for them.

use pult_store::{Address, Transaction};

use crate::auth::Right;
use crate::error::{Error, Result};
use crate::fleet::units;
use crate::http::{Command, Endpoint};
use crate::model::{Started, Writer};

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint =
        Endpoint::command("POST /operations/{id}:terminate", Right::ChangeInstallation, |command| {
            let Command { request, writer } = command;
            Box::pin(terminate(writer, &request.path[0]))
        });
    vec![endpoint.summary("Cancel a configure or a job, and free its machines at once")]
}

/// A task that has ended is left as it is. One that is being undone goes on with that, but holds nothing.
pub async fn terminate(writer: &mut Writer, id: &str) -> Result<Started> {
    let row = writer.tx.task(id).await?.ok_or_else(|| Error::not_found(&Address::new("tasks", "", id)))?;
    let mut journal = pult_engine::parse(&row)?;
    if !journal.state.has_ended() {
        if journal.cancel(format!("terminated by {}", writer.actor())) {
            pult_engine::save(&mut writer.tx, &journal).await?;
        }
        stop_work(&mut writer.tx, id).await?;
        super::release(&mut writer.tx, id).await?;
        writer.audit("operation.terminate", &journal, None, None).await?;
    }
    Ok(Started { address: journal.request.resource, operation_id: journal.id, secret: None })
}

/// Withdraws what a task has sent out. Its undo would too, but there may be no worker to run that.
pub async fn stop_work(tx: &mut Transaction, task: &str) -> Result<()> {
    for unit in tx.units_of(task).await? {
        if unit.status != units::Status::Ended {
            units::stop(tx, &unit.id).await?;
        }
    }
    Ok(())
}
