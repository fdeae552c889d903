//! A spec field that is stored encrypted, and never read back.

use pult_store::{Address, Record};
use secrecy::{ExposeSecret as _, SecretString};
use serde_json::Value;

use super::{Creation, kind_of};
use crate::error::{Findings, Result};
use crate::vault::Vault;

fn owner(address: &Address) -> String {
    format!("{}/{}/{}", address.collection, address.namespace, address.id)
}

/// Moves the field from the spec into the private part. The same value again changes nothing.
pub fn conceal(vault: &Vault, record: &mut Record, findings: &mut Findings) -> Result<()> {
    let about = kind_of(&record.address)?.about();
    // What has a secret keeps only its hash, and sees to that itself.
    let Some(field) = about.write_only.filter(|_| !matches!(about.creation, Creation::WithSecret(_))) else {
        return Ok(());
    };
    let sent = record.spec.as_object_mut().and_then(|spec| spec.shift_remove(field));
    let stored = record.private[field].as_str();
    let Some(Value::String(sent)) = sent else {
        findings.require(stored.is_some(), field, "is required");
        return Ok(());
    };
    let is_sent = |stored| reveal(vault, &record.address, stored).is_ok_and(|it| it.expose_secret() == sent);
    if !stored.is_some_and(is_sent) {
        record.private[field] = vault.encrypt_as(&owner(&record.address), &sent.into())?.into();
    }
    Ok(())
}

pub fn reveal(vault: &Vault, address: &Address, encrypted: &str) -> Result<SecretString> {
    vault.decrypt_as(&owner(address), encrypted)
}
