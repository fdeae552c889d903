//! Retention: cutting the oldest end, and moving the chain's base along.

use pult_api::time::Time;
use pult_store::Store;

use super::chain::{self, BATCH, Head};
use super::verify;
use crate::error::Result;
use crate::vault::Vault;

/// It removes only what verifies. Otherwise a forged date would get an entry removed with a
/// checkpoint to show for it, and retention would clear away the traces of any other tampering.
pub async fn before(store: &Store, vault: &Vault, time: Time) -> Result<()> {
    loop {
        let mut reader = store.read().await?;
        let head = Head::read(&mut reader, vault).await?.filter(|head| head.lost_before.is_none());
        let Some(Head { base, .. }) = head else {
            tracing::error!("the audit log is not pruned, since its head record was lost");
            return Ok(());
        };
        let rows = reader.audit_from(base.sequence + 1, BATCH).await?;
        drop(reader);
        let mut through = base.clone();
        for row in rows.iter().take_while(|row| row.at < time) {
            if let Some(fault) = verify::check(vault, &through, row) {
                tracing::error!("the audit log is pruned no further, since {}", fault.detail);
                break;
            }
            through = chain::anchor_of(row);
        }
        if through == base {
            return Ok(());
        }
        let mut tx = store.write().await?;
        if let Some(head) = Head::read(&mut tx, vault).await?.filter(|head| head.base == base) {
            tx.prune_audit(base.sequence, through.sequence).await?;
            Head { base: through, ..head }.write(&mut tx, vault).await?;
            tx.commit().await?;
        }
    }
}
