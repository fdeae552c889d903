//! The chain: each entry's hash covers the one before, and a head record says where both ends are.
//!
//! Both are keyed by the vault, so the database alone is not enough to make either.

use pult_api::audit::Anchor;
use pult_api::secret::random_bytes;
use pult_api::time::Time;
use pult_store::{AuditRow, Reader, Transaction};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::error::Result;
use crate::vault::Vault;

const HEAD: &str = "audit_head";
/// What the migration leaves in the head's place. Without it, entries are never chained afterwards.
const UNCHAINED: &[u8] = b"unchained";
pub const BATCH: usize = 500;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    /// What the oldest entry follows: a random start, or the last entry that was pruned.
    pub base: Anchor,
    pub last: Anchor,
    pub started_at: Option<Time>,
    /// How many entries were there at the start.
    pub adopted: u64,
    /// The first entry that was written without a sound head. Nothing clears it.
    pub lost_before: Option<i64>,
}

impl Head {
    /// None if it is missing, or not ours.
    pub async fn read(reader: &mut Reader, vault: &Vault) -> Result<Option<Self>> {
        let stored = reader.setting(HEAD).await?.unwrap_or_default();
        let signed = str::from_utf8(&stored).ok().and_then(|text| text.split_once(' '));
        let sound = signed.filter(|&(mac, document)| mac == head_mac(vault, document));
        Ok(sound.map(|(_, document)| serde_json::from_str(document)).transpose()?)
    }

    pub async fn write(&self, tx: &mut Transaction, vault: &Vault) -> Result<()> {
        let document = serde_json::to_string(self)?;
        Ok(tx.put_setting(HEAD, format!("{} {document}", head_mac(vault, &document)).as_bytes()).await?)
    }
}

fn head_mac(vault: &Vault, document: &str) -> String {
    vault.digest(format!("audit head\0{document}").as_bytes())
}

/// The hash that `row` must have if it follows `previous`.
pub fn hash(vault: &Vault, previous: &Anchor, row: &AuditRow) -> String {
    // Taken apart, so that a new column does not compile until it is hashed.
    let AuditRow { sequence, at, namespace, actor, action, resource, outcome, document, hash: _ } = row;
    let columns = json!([previous.hash, sequence, at.millis(), namespace, actor, action, resource, outcome]);
    vault.digest(format!("audit entry\0{columns}\0{document}").as_bytes())
}

pub fn anchor_of(row: &AuditRow) -> Anchor {
    Anchor { sequence: row.sequence, hash: row.hash.clone() }
}

/// Starts the chain, with the entries that an earlier version wrote. It does so once.
pub async fn start(tx: &mut Transaction, vault: &Vault) -> Result<()> {
    if tx.setting(HEAD).await?.as_deref() != Some(UNCHAINED) {
        return Ok(());
    }
    let base = Anchor { sequence: 0, hash: hex::encode(random_bytes::<32>()) };
    let mut head = Head { last: base.clone(), base, started_at: Some(Time::now()), ..Head::default() };
    loop {
        let rows = tx.audit_from(head.last.sequence.saturating_add(1), BATCH).await?;
        for row in &rows {
            head.last = Anchor { sequence: row.sequence, hash: hash(vault, &head.last, row) };
            tx.set_audit_hash(row.sequence, &head.last.hash).await?;
            head.adopted += 1;
        }
        if rows.len() < BATCH {
            break;
        }
    }
    if head.adopted > 0 {
        tracing::warn!(
            "chained {} audit entries as they are; expect this once, after an upgrade",
            head.adopted
        );
    }
    head.write(tx, vault).await
}

/// Numbers, hashes and stores `row`. A damaged log stops no command, and stays visibly damaged.
pub async fn link(tx: &mut Transaction, vault: &Vault, mut row: AuditRow) -> Result<()> {
    let (sequence, last_hash) = tx.last_audit().await?.unwrap_or_default();
    let mut head = Head::read(tx, vault).await?.unwrap_or_else(|| {
        tracing::error!("the audit log's head record is missing or forged; run `pult audit verify`");
        let last = Anchor { sequence, hash: last_hash };
        Head { last, lost_before: Some(sequence.saturating_add(1)), ..Head::default() }
    });
    row.sequence = head.last.sequence.max(sequence).saturating_add(1);
    row.hash = hash(vault, &head.last, &row);
    tx.append_audit(&row).await?;
    head.last = anchor_of(&row);
    head.write(tx, vault).await
}
