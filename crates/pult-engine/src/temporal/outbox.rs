//! Starts a workflow for each operation whose turn has come.
//!
//! The operations are the outbox. An offer is a lease that nobody renews, so an operation that no
//! activity takes is offered again, whatever has become of its workflow.

use futures_util::future::join_all;
use pult_api::time::Time;
use pult_store::{Reader, Result, Store, Wake};
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::{
    Client, UntypedWorkflow, WorkflowDescribeOptions, WorkflowIdConflictPolicy, WorkflowStartOptions,
};

use super::connection::in_time;
use super::workflow::{OperationWorkflow, Start, WORKFLOW_TASK_TIMEOUT};
use super::{OFFERED, TemporalTrouble, URGENT_PATIENCE, is_urgent, patience};
use crate::worker::{BEGUN, LEASE, has_begun};
use crate::{Journal, parse};

/// The most starts in flight. The next batch waits for this one, which spares a slow Temporal.
const BATCH: usize = 64;

pub(super) async fn relay(store: Store, client: Client, queue: String) {
    let mut wakes = store.subscribe();
    loop {
        let offered = offer(&store).await.unwrap_or_else(|error| {
            tracing::error!("cannot offer operations to Temporal: {error}");
            Vec::new()
        });
        let outcomes =
            join_all(offered.iter().map(|start| in_time(start_workflow(&client, &queue, start)))).await;
        if let Some(trouble) = outcomes.into_iter().find_map(std::result::Result::err) {
            tracing::warn!("Temporal did not start a workflow, and will be asked again: {trouble}");
        }
        if offered.len() < BATCH {
            wakes.wait(|wake| *wake == Wake::Queue).await;
        }
    }
}

async fn offer(store: &Store) -> Result<Vec<Start>> {
    // Most wakes find nothing, and should not stand in the writers' queue to learn that.
    if due(&mut store.read().await?, 1).await?.is_empty() {
        return Ok(Vec::new());
    }
    let mut tx = store.write().await?;
    let mut offered = Vec::new();
    for (id, journal) in due(&mut tx, BATCH).await? {
        let (holder, length) = match &journal {
            Some(journal) => {
                (if has_begun(&mut tx, journal).await? { BEGUN } else { OFFERED }, patience(journal))
            }
            None => (OFFERED, LEASE),
        };
        tx.lease_operation(&id, holder, Time::now() + length).await?;
        offered.extend(journal.as_ref().and_then(Start::of));
    }
    tx.commit().await?;
    Ok(offered)
}

/// Leaves out what is too urgent to wait for Temporal any longer. A journal that this version cannot read is `None`.
async fn due(reader: &mut Reader, limit: usize) -> Result<Vec<(String, Option<Journal>)>> {
    let is_overdue =
        |journal: &Journal| is_urgent(journal) && journal.created_at + URGENT_PATIENCE <= Time::now();
    let mut due = Vec::new();
    for id in reader.ready_operations(Time::now(), BATCH).await? {
        let journal = reader.operation(&id).await?.and_then(|row| parse(&row).ok());
        if !journal.as_ref().is_some_and(is_overdue) {
            due.push((id, journal));
        }
        if due.len() == limit {
            break;
        }
    }
    Ok(due)
}

/// An id may be used again once its workflow has closed, as it must be after a restore.
async fn start_workflow(
    client: &Client,
    queue: &str,
    start: &Start,
) -> std::result::Result<(), TemporalTrouble> {
    let mut on_conflict = WorkflowIdConflictPolicy::Fail;
    loop {
        let options = WorkflowStartOptions::new(queue, start.operation.as_str())
            .id_conflict_policy(on_conflict)
            .task_timeout(WORKFLOW_TASK_TIMEOUT)
            .enable_eager_workflow_start(true)
            .static_summary(start.summary.clone())
            .build();
        match client.start_workflow(OperationWorkflow::run, start.clone(), options).await {
            // A restore from before the queue had its name leaves workflows on a queue that nobody polls.
            Err(WorkflowStartError::AlreadyStarted { .. })
                if on_conflict == WorkflowIdConflictPolicy::Fail
                    && runs_elsewhere(client, queue, start).await =>
            {
                on_conflict = WorkflowIdConflictPolicy::TerminateExisting;
            }
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => return Ok(()),
            Err(WorkflowStartError::Rpc(status)) => return Err(status.into()),
            Err(_) => return Err(TemporalTrouble::Other("the workflow's input cannot be written".into())),
        }
    }
}

async fn runs_elsewhere(client: &Client, queue: &str, start: &Start) -> bool {
    let workflow = client.get_workflow_handle::<UntypedWorkflow>(start.operation.as_str());
    workflow.describe(WorkflowDescribeOptions::default()).await.is_ok_and(|found| found.task_queue() != queue)
}
