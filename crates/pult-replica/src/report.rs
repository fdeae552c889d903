//! Telling a restored control plane what was withdrawn after its backup, before taking its snapshot.

use std::sync::Arc;

use pult_api::replica::SnapshotNumber;
use pult_api::restore::{BaselineRequest, Lineage, MOST_IN_A_REPORT, Report, Withdrawn};
use pult_api::snapshot::{Entry, EntryId};
use pult_client::{Client, Error};

use crate::Replica;

impl Replica {
    /// `cursor` keeps the place for the next try. The snapshot does not change meanwhile.
    pub(crate) async fn report(
        self: &Arc<Self>,
        client: &Client,
        lineage: &Lineage,
        cursor: &mut Option<SnapshotNumber>,
    ) -> Result<(), Error> {
        let empty = |epoch| Report {
            recipient: self.recipient,
            lineage: lineage.clone(),
            epoch,
            withdrawn: Vec::new(),
            spent: Vec::new(),
            is_last: false,
        };
        let epoch = loop {
            let request =
                BaselineRequest { role: self.settings.role, lineage: lineage.clone(), cursor: *cursor };
            let page = client.baseline(&request).await?;
            let (entries, epoch) = (page.entries, page.reached.epoch);
            let withdrawn = self.blocking(move |replica| replica.withdrawn_of(entries)).await;
            for part in withdrawn.chunks(MOST_IN_A_REPORT) {
                client.report(&Report { withdrawn: part.to_vec(), ..empty(epoch) }).await?;
            }
            *cursor = Some(page.reached);
            if !page.more {
                break epoch;
            }
        };
        let spent = self.blocking(|replica| replica.keeper.lock().totals()).await.unwrap_or_else(|error| {
            tracing::warn!("cannot read what budgets had spent, and reports none of it: {error}");
            Vec::new()
        });
        for part in spent.chunks(MOST_IN_A_REPORT) {
            client.report(&Report { spent: part.to_vec(), ..empty(epoch) }).await?;
        }
        client.report(&Report { is_last: true, ..empty(epoch) }).await?;
        tracing::info!("has told the restored control plane what was withdrawn after its backup");
        Ok(())
    }

    fn withdrawn_of(&self, entries: Vec<(EntryId, Entry)>) -> Vec<(EntryId, Vec<Withdrawn>)> {
        let served = self.served.load_full();
        let compare = |(id, earlier): (EntryId, Entry)| {
            let withdrawn = Withdrawn::between(&earlier, served.snapshot.entry(&id).as_ref());
            (!withdrawn.is_empty()).then_some((id, withdrawn))
        };
        entries.into_iter().filter_map(compare).collect()
    }
}
