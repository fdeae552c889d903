//! Storing what a pass has found.

use pult_api::resource::Phase;
use pult_store::Record;

use super::catalog::{Catalog, Service};
use super::pass::Pass;
use super::state::{Outcome, ServiceState, Status};
use super::{ServiceConfig, ServicePatch, stale};
use crate::error::Result;
use crate::leader;
use crate::model::{put, untyped};

impl Pass<'_> {
    /// Writes only what has changed. If the same is still asked, it gives the present obstacle.
    pub async fn store(&mut self, outcome: Outcome) -> Result<Option<Option<Outcome>>> {
        (self.state.status, self.state.reason, self.state.message) =
            (outcome.status, outcome.reason, outcome.message);
        self.ledger.judged.clone_from(&self.service.marks.ask);
        if self.records(self.service)?.is_empty() && !self.ledger.is_applying && self.is_as_read().await? {
            return Ok(Some(self.obstacle.clone()));
        }
        let mut tx = self.plane.store.write().await?;
        if !leader::is_still_leading(self.plane, &mut tx).await? {
            return Ok(None);
        }
        let catalog = Catalog::read(self.plane, &mut tx).await?;
        let is_same = |current: &&Service| current.config.created_at == self.service.config.created_at;
        let Some(current) = catalog.get(self.service.id()).filter(is_same) else { return Ok(None) };
        for record in self.records(current)? {
            put(&mut tx, record).await?;
        }
        tx.commit().await?;
        Ok((current.marks.ask == self.service.marks.ask).then(|| catalog.obstacle(current)))
    }

    /// Whether nothing, not even this pass, has written the config since the pass read it.
    async fn is_as_read(&self) -> Result<bool> {
        let stored = self.plane.store.read().await?.get(&self.service.config.address).await?;
        Ok(stored == Some(untyped::<ServiceConfig>(&self.service.config)?))
    }

    /// The config and the patches, where they must change to say what this pass has found.
    fn records(&self, current: &Service) -> Result<Vec<Record>> {
        let mut state = ServiceState { mode: current.config.state.mode, ..self.state.clone() };
        if current.marks.ask != self.service.marks.ask {
            (state.status, state.reason, state.message) = (Status::Pending, None, None);
        }
        stale::keep_those_still_set(&mut state.stale_keys, &current.patches);
        let is_confirmed = !state.status.is_underway() && !state.status.is_trouble();
        let phase = |phase| if phase == Phase::Creating && is_confirmed { Phase::Ready } else { phase };

        let before = untyped::<ServiceConfig>(&current.config)?;
        let mut after = before.clone();
        (after.phase, after.verified_state) = (phase(before.phase), Some(state.status.verified()));
        (after.state, after.private["ledger"]) =
            (serde_json::to_value(&state)?, serde_json::to_value(&self.ledger)?);
        let mut changed = Vec::from_iter((after != before).then_some(after));
        for patch in &current.patches {
            let before = untyped::<ServicePatch>(patch)?;
            let mut after = Record { phase: phase(before.phase), ..before.clone() };
            let own = state.stale_keys.iter().filter(|key| key.patch_id == patch.address.id);
            after.state["staleKeys"] = own.map(|key| key.path.as_str()).collect();
            changed.extend((after != before).then_some(after));
        }
        Ok(changed)
    }
}
