//! The installation's one certificate authority for the Model API. It rests in the store, with its key encrypted.

use pult_net::{Authority, Identity};
use pult_store::{Address, Reader, Transaction};
use secrecy::ExposeSecret as _;
use serde::{Deserialize, Serialize};

use crate::auth::Right;
use crate::error::{Error, Result};
use crate::fleet::machines::Environment;
use crate::http::{Command, Endpoint};
use crate::model::{Kind as _, Nothing, SINGLETON_ID, Started, programs};
use crate::plane::Plane;

const SETTING: &str = "model_api_authority";
const NAME: &str = "pult Model API";

#[derive(Serialize, Deserialize)]
pub struct Stored {
    pub certificate: String,
    key: String,
}

impl Stored {
    pub fn open(self, plane: &Plane) -> Result<Authority> {
        let key = plane.vault.decrypt_as(SETTING, &self.key)?.expose_secret().into();
        Authority::open(NAME, Identity { certificate: self.certificate, key }).map_err(Error::internal)
    }
}

async fn find(reader: &mut Reader) -> Result<Option<Stored>> {
    Ok(reader.setting(SETTING).await?.map(|json| serde_json::from_slice(&json)).transpose()?)
}

async fn replace(plane: &Plane, tx: &mut Transaction) -> Result<Stored> {
    let Identity { certificate, key } = Authority::generate(NAME).map_err(Error::internal)?;
    let stored = Stored { certificate, key: plane.vault.encrypt_as(SETTING, &key.into())? };
    tx.put_setting(SETTING, &serde_json::to_vec(&stored)?).await?;
    Ok(stored)
}

/// The first process to ask makes it.
pub async fn current(plane: &Plane) -> Result<Stored> {
    let found = find(&mut plane.store.read().await?).await?;
    if let Some(stored) = found {
        return Ok(stored);
    }
    let mut tx = plane.store.write().await?;
    let stored = match find(&mut tx).await? {
        Some(stored) => stored,
        None => replace(plane, &mut tx).await?,
    };
    tx.commit().await?;
    Ok(stored)
}

pub fn endpoints() -> Vec<Endpoint> {
    let route = "POST /environment:rotate-certificates";
    let endpoint = Endpoint::command(route, Right::ChangeInstallation, |command| Box::pin(rotate(command)));
    vec![
        endpoint
            .summary("Replace the Model API's authority, which ends every certificate that it has issued"),
    ]
}

/// Each request is checked against the stored authority, so the commit is the withdrawal.
async fn rotate(Command { request, writer }: &mut Command) -> Result<Started> {
    request.body_as::<Nothing>()?;
    replace(&request.plane, &mut writer.tx).await?;
    let address = Address::new(Environment::ABOUT.collection, "", SINGLETON_ID);
    let record = writer.tx.get(&address).await?.ok_or_else(|| Error::not_found(&address))?;
    let program = programs::confirm_only();
    let started = writer.start("rotate_certificates", (Some(&record), &record), &program, (), false).await?;
    // A configure of many machines may be ahead of it.
    writer.tx.hurry_operation(&started.operation_id).await?;
    Ok(started)
}
