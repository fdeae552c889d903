//! Journals in the store.

use pult_api::operation::OperationState;
use pult_store::{NewOperation, OperationRow, Reader, Result, Store, Transaction, Wake};
use tokio::time::{Instant, timeout_at};

use crate::Journal;

/// Stores a new operation, in the transaction of the command that asks for it.
pub async fn enqueue(tx: &mut Transaction, journal: &Journal) -> Result<()> {
    let request = &journal.request;
    if request.is_withdrawal {
        for row in tx.open_operations(&request.resource).await? {
            let mut earlier = parse(&row)?;
            if earlier.cancel(format!("overtaken by {} ({})", request.type_name, journal.id)) {
                save(tx, &earlier).await?;
            }
        }
    }
    let document = serde_json::to_string(journal)?;
    tx.insert_operation(NewOperation {
        id: &journal.id,
        resource: &request.resource,
        namespace: request.namespace(),
        requester: &request.requester,
        skips_queue: request.is_withdrawal,
        document: &document,
    })
    .await
}

pub fn parse(row: &OperationRow) -> Result<Journal> {
    Ok(serde_json::from_str(&row.document)?)
}

pub async fn load(reader: &mut Reader, id: &str) -> Result<Option<Journal>> {
    reader.operation(id).await?.as_ref().map(parse).transpose()
}

/// Stores a journal that was loaded in this same transaction.
pub async fn save(tx: &mut Transaction, journal: &Journal) -> Result<()> {
    // A command takes effect when it is accepted, so its undo must not wait in the queue either.
    if journal.state == OperationState::Compensating {
        tx.hurry_operation(&journal.id).await?;
    }
    tx.update_operation(&journal.id, &serde_json::to_string(journal)?, journal.state.has_ended()).await
}

/// The operation, once it has ended or meets the condition, or else as it is at the deadline.
pub async fn wait_for(
    store: &Store,
    id: &str,
    deadline: Instant,
    condition: impl Fn(&Journal) -> bool,
) -> Result<Option<Journal>> {
    let mut wakes = store.subscribe();
    let wanted = Wake::Operation(id.into());
    loop {
        let journal = store.glance(|mut reader| async move { load(&mut reader, id).await }).await?;
        let settled = journal.as_ref().is_none_or(|journal| journal.state.has_ended() || condition(journal));
        if settled || Instant::now() >= deadline {
            return Ok(journal);
        }
        let _ = timeout_at(deadline, wakes.wait(|wake| *wake == wanted)).await;
    }
}
