//! How far SpiceDB has got, as the store knows it.
//!
//! SpiceDB holds the same position as a relationship, the mark. Every write moves the mark, on condition that
//! it is where the writer left it. So a write that comes late is refused, and data that was lost shows.

use pult_store::{Reader, Transaction};
use serde::{Deserialize, Serialize};

use super::tuple::{Node, Tuple};
use super::{Fault, SpiceDb};
use crate::error::Result;
use crate::plane::Plane;

const SETTING: &str = "spicedb";
pub const DEFINITION: &str = "ledger";

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// It follows from the data key, so any backup has the same.
    pub installation: String,
    pub prefix: String,
    /// Of the snapshots. A restore starts another.
    pub epoch: u64,
    /// New for each rebuild.
    pub generation: String,
    /// Counts the generation's writes.
    pub position: u64,
    /// Of the last write.
    pub token: String,
    /// The rebuild has ended, so SpiceDB lacks only what is in the outbox.
    pub is_complete: bool,
}

impl Ledger {
    pub fn blank(plane: &Plane) -> Self {
        Self { installation: format!("{:.16}", plane.vault.digest(b"spicedb")), ..Self::default() }
    }

    /// `None` while the installation uses no SpiceDB.
    pub async fn load(reader: &mut Reader) -> Result<Option<Self>> {
        Ok(reader.setting(SETTING).await?.map(|text| serde_json::from_slice(&text)).transpose()?.flatten())
    }

    pub async fn save(&self, tx: &mut Transaction) -> Result<()> {
        Ok(tx.put_setting(SETTING, &serde_json::to_vec(self)?).await?)
    }

    pub fn is_usable(&self, spicedb: &SpiceDb, epoch: u64) -> bool {
        self.is_complete && self.prefix == spicedb.prefix && self.epoch == epoch
    }

    pub fn mark(&self) -> Tuple {
        let mark = format!("{}-{}-{}", self.installation, self.generation, self.position);
        Tuple::new(Node::new(DEFINITION, "main"), "position", Node::new("mark", &mark))
    }

    pub fn owns(&self, mark: &Tuple) -> bool {
        mark.subject.id.split('-').next() == Some(self.installation.as_str())
    }

    /// After one more write.
    pub fn next(&self) -> Self {
        Self { position: self.position + 1, ..self.clone() }
    }
}

impl SpiceDb {
    /// What a check must be as fresh as.
    pub(super) async fn last_write(&self, reader: &mut Reader) -> Result<String> {
        let epoch = reader.snapshot_head().await?.epoch;
        let ledger = Ledger::load(reader).await?.filter(|ledger| ledger.is_usable(self, epoch));
        Ok(ledger.ok_or(Fault::Behind)?.token)
    }
}

/// Turns the outbox on or off, as a starting server's settings say.
pub async fn switch(plane: &Plane, tx: &mut Transaction) -> Result<()> {
    match (&plane.spicedb, Ledger::load(tx).await?) {
        (Some(_), None) => Ledger::blank(plane).save(tx).await,
        (None, Some(_)) => {
            tracing::warn!(
                "SpiceDB was in use, and this server has no --spicedb: the store alone decides now"
            );
            tx.put_setting(SETTING, b"null").await?;
            Ok(tx.forget_relationship_updates(i64::MAX).await?)
        }
        _ => Ok(()),
    }
}
