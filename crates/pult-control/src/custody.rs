//! What only someone with the database and the master key can do. No route leads here.

use std::sync::Arc;

use pult_api::operation::OperationState;
use pult_store::{Address, Database, Schema, Store};
use secrecy::SecretString;
use serde_json::json;

use crate::access::Token;
use crate::error::{Error, Result};
use crate::model::{Kind as _, Writer};
use crate::plane::{OpenError, Plane, Settings};
use crate::vault::{self, MasterKey, Vault};

/// The installation's data, opened beside its server or without it.
pub struct Custody(Arc<Plane>);

impl Custody {
    pub async fn open(database: &Database, master: &MasterKey) -> Result<Self, OpenError> {
        let store = Store::connect(database).await?;
        // Migrating is left to the server, since an older one may be running.
        if store.schema().await? != Schema::Current {
            let advice =
                "this version of pult has not run on it yet; start its server once, or run `pult migrate`";
            return Err(OpenError::Other(advice.into()));
        }
        let vault = Vault::open(&store, master).await?;
        Ok(Self(Plane::new(Settings::default(), store, vault)?))
    }

    /// Makes `secret` an admin's token, and revokes the tokens `lost`, all or nothing. Returns the new
    /// token's id, and the operations that wait for the replicas.
    pub async fn recover_admin(
        &self,
        secret: &SecretString,
        lost: &[String],
    ) -> Result<(String, Vec<String>), OpenError> {
        let mut writer = Writer::for_system(&self.0).await?;
        let mut operations = Vec::new();
        for id in lost {
            let address = Address::new(Token::ABOUT.collection, "", id);
            let token = writer.tx.get(&address).await?.ok_or_else(|| Error::not_found(&address))?;
            operations.push(Token::start_revocation(&mut writer, &token).await?.operation_id);
        }
        let id = Token::add_admin(&mut writer, secret).await?.address.id;
        writer.audit_event("token.recover", json!({"tokenId": id, "revoked": lost, "uid": uid()})).await?;
        writer.tx.commit().await?;
        Ok((id, operations))
    }

    pub async fn has_leader(&self) -> Result<bool, OpenError> {
        Ok(crate::leader::is_anybody_leading(&self.0.store).await?)
    }

    pub async fn has_succeeded(&self, operation: &str) -> Result<bool, OpenError> {
        let journal = pult_engine::load(&mut self.0.store.read().await?, operation).await?;
        Ok(journal.is_some_and(|journal| journal.state == OperationState::Succeeded))
    }

    /// Lets `next` open the data too, in place of any other key that was waiting.
    pub async fn admit_key(&self, current: &MasterKey, next: &MasterKey) -> Result<(), OpenError> {
        let mut writer = Writer::for_system(&self.0).await?;
        vault::admit(&mut writer.tx, current, next).await?;
        writer.audit_event("master_key.prepare", json!({"uid": uid()})).await?;
        Ok(writer.tx.commit().await?)
    }

    /// Whether a key that is not yet the master key opens the data too.
    pub async fn has_waiting_key(&self) -> Result<bool, OpenError> {
        Ok(vault::has_waiting_key(&mut self.0.store.read().await?).await?)
    }

    /// If `key` is the one that waits, makes it the only master key. Tells whether it was.
    pub async fn switch_to(&self, key: &MasterKey) -> Result<bool, OpenError> {
        switch_to(&self.0, key).await
    }

    pub async fn dismiss_waiting_key(&self) -> Result<(), OpenError> {
        let mut writer = Writer::for_system(&self.0).await?;
        vault::dismiss(&mut writer.tx).await?;
        writer.audit_event("master_key.cancel", json!({"uid": uid()})).await?;
        Ok(writer.tx.commit().await?)
    }

    /// Clears the database's files of what a former key could open. False if they were too busy.
    pub async fn forget_former_keys(&self) -> Result<bool, OpenError> {
        Ok(self.0.store.forget_old_pages().await?)
    }

    pub async fn close(self) {
        self.0.store.close().await;
    }
}

pub async fn switch_to(plane: &Arc<Plane>, key: &MasterKey) -> Result<bool, OpenError> {
    let mut writer = Writer::for_system(plane).await?;
    if !vault::promote(&mut writer.tx, key).await? {
        return Ok(false);
    }
    writer.audit_event("master_key.rotate", json!({"uid": uid()})).await?;
    writer.tx.commit().await?;
    Ok(true)
}

/// All that is known of who acts.
pub fn uid() -> u32 {
    rustix::process::getuid().as_raw()
}
