//! Encryption at rest.
//!
//! The master key, which is not in the database, encrypts only the installation's data key, which
//! is. So changing the master key means rewriting one value. While it changes, the data key is there
//! twice: under the master key, and under the key that waits to replace it.

use aws_lc_rs::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use pult_api::resource::wire_name;
use pult_api::secret::{random_bytes, secret_from_bytes};
use pult_api::snapshot::EntryId;
use pult_store::{Reader, Store, Transaction};
use secrecy::{ExposeSecret as _, SecretString};

use crate::error::{Error, Result};
use crate::plane::OpenError;

const DATA_KEY: &str = "data_key";
const NEXT_DATA_KEY: &str = "data_key_next";
const FORMAT: &str = "v1:";

#[derive(PartialEq, Eq)]
pub struct MasterKey([u8; 32]);

#[derive(Debug, thiserror::Error)]
#[error("a master key is 32 bytes in base64")]
pub struct MasterKeyError;

impl MasterKey {
    pub fn generate() -> Self {
        Self(random_bytes())
    }

    pub fn parse(text: &str) -> Result<Self, MasterKeyError> {
        STANDARD
            .decode(text.trim())
            .ok()
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or(MasterKeyError)
    }

    pub fn to_text(&self) -> SecretString {
        STANDARD.encode(self.0).into()
    }
}

pub struct Vault(hmac::Key);

impl Vault {
    pub async fn open(store: &Store, master: &MasterKey) -> Result<Self, OpenError> {
        let mut tx = store.write().await?;
        let data_key = match data_key(&mut tx, master).await? {
            Some(data_key) => data_key,
            None => {
                let data_key = random_bytes::<32>();
                tx.put_setting(DATA_KEY, &seal(&master.0, DATA_KEY, &data_key)?).await?;
                tx.commit().await?;
                data_key.into()
            }
        };
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &data_key)))
    }

    /// From one of [`sealed_data_keys`]. None if that is under another master key.
    pub fn unseal(master: &MasterKey, sealed: Vec<u8>) -> Option<Self> {
        Some(Self(hmac::Key::new(hmac::HMAC_SHA256, &open(&master.0, DATA_KEY, sealed)?)))
    }

    /// `owner` names what the secret belongs to. Under another name it does not decrypt, so that
    /// one provider's credential cannot be moved to another.
    pub fn encrypt(&self, owner: &EntryId, secret: &SecretString) -> Result<String> {
        self.encrypt_as(&name_of(owner), secret)
    }

    pub fn encrypt_as(&self, owner: &str, secret: &SecretString) -> Result<String> {
        let sealed = seal(self.mac("encryption", b"").as_ref(), owner, secret.expose_secret().as_bytes())?;
        Ok(format!("{FORMAT}{}", STANDARD.encode(sealed)))
    }

    pub fn decrypt(&self, owner: &EntryId, encrypted: &str) -> Result<SecretString> {
        self.decrypt_as(&name_of(owner), encrypted)
    }

    pub fn decrypt_as(&self, owner: &str, encrypted: &str) -> Result<SecretString> {
        let sealed = encrypted.strip_prefix(FORMAT).and_then(|text| STANDARD.decode(text).ok());
        let plain = sealed.and_then(|sealed| open(self.mac("encryption", b"").as_ref(), owner, sealed));
        let text = plain.and_then(|plain| String::from_utf8(plain).ok());
        text.map(SecretString::from)
            .ok_or_else(|| Error::internal(format!("the secret of {owner} does not decrypt")))
    }

    /// A secret that need not be stored, because the same name always gives it again.
    pub fn derive(&self, prefix: &str, name: &str) -> SecretString {
        secret_from_bytes(prefix, self.mac("derivation", name.as_bytes()).as_ref())
    }

    /// A digest that says nothing about its input to someone who only has the database.
    pub fn digest(&self, bytes: &[u8]) -> String {
        hex::encode(self.mac("digest", bytes))
    }

    fn mac(&self, purpose: &str, bytes: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.0);
        for part in [purpose.as_bytes(), b"\0", bytes] {
            context.update(part);
        }
        context.sign()
    }
}

/// None where the data has no key yet.
pub async fn data_key(reader: &mut Reader, master: &MasterKey) -> Result<Option<Vec<u8>>, OpenError> {
    let stored = sealed_data_keys(reader).await?;
    if stored.is_empty() {
        return Ok(None);
    }
    stored
        .into_iter()
        .find_map(|sealed| open(&master.0, DATA_KEY, sealed))
        .map(Some)
        .ok_or(OpenError::WrongMasterKey)
}

/// The data key under each master key that opens it.
pub async fn sealed_data_keys(reader: &mut Reader) -> pult_store::Result<Vec<Vec<u8>>> {
    let current = reader.setting(DATA_KEY).await?;
    Ok([current, reader.setting(NEXT_DATA_KEY).await?].into_iter().flatten().collect())
}

/// Lets `next` open the data too.
pub async fn admit(tx: &mut Transaction, current: &MasterKey, next: &MasterKey) -> Result<(), OpenError> {
    let stored = tx.setting(DATA_KEY).await?;
    let data_key = stored.and_then(|it| open(&current.0, DATA_KEY, it)).ok_or(OpenError::WrongMasterKey)?;
    dismiss(tx).await?;
    Ok(tx.put_setting(NEXT_DATA_KEY, &seal(&next.0, DATA_KEY, &data_key)?).await?)
}

pub async fn has_waiting_key(reader: &mut Reader) -> Result<bool> {
    Ok(reader.setting(NEXT_DATA_KEY).await?.is_some())
}

pub async fn dismiss(tx: &mut Transaction) -> Result<()> {
    Ok(tx.shred_settings(&[NEXT_DATA_KEY]).await?)
}

/// If `key` is the one that waits, shuts out every other. Tells whether it was.
pub async fn promote(tx: &mut Transaction, key: &MasterKey) -> Result<bool> {
    let waiting = tx.setting(NEXT_DATA_KEY).await?;
    let Some(sealed) = waiting.filter(|sealed| open(&key.0, DATA_KEY, sealed.clone()).is_some()) else {
        return Ok(false);
    };
    tx.shred_settings(&[DATA_KEY, NEXT_DATA_KEY]).await?;
    tx.put_setting(DATA_KEY, &sealed).await?;
    Ok(true)
}

fn name_of(owner: &EntryId) -> String {
    format!("{}/{}", wire_name(&owner.table), owner.id)
}

fn cipher(key: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&CHACHA20_POLY1305, key).ok().map(LessSafeKey::new)
}

fn seal(key: &[u8], owner: &str, plain: &[u8]) -> Result<Vec<u8>> {
    let (nonce, mut sealed) = (random_bytes::<NONCE_LEN>(), plain.to_vec());
    cipher(key)
        .and_then(|cipher| {
            cipher
                .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(owner), &mut sealed)
                .ok()
        })
        .ok_or_else(|| Error::internal("encryption failed"))?;
    Ok([&nonce, &*sealed].concat())
}

fn open(key: &[u8], owner: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
    let (nonce, rest) = sealed.split_first_chunk_mut()?;
    Some(
        cipher(key)?
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(owner), rest)
            .ok()?
            .to_vec(),
    )
}

pub async fn is_made(reader: &mut Reader) -> pult_store::Result<bool> {
    Ok(reader.setting(DATA_KEY).await?.is_some())
}

#[cfg(test)]
mod tests {
    use pult_api::snapshot::Table;

    use super::*;

    #[test]
    fn a_secret_decrypts_only_for_its_owner() {
        let vault = Vault(hmac::Key::new(hmac::HMAC_SHA256, b"key"));
        let [provider, agent] =
            [Table::Provider, Table::Agent].map(|table| EntryId { table, id: "a".into() });
        let encrypted = vault.encrypt(&provider, &"hunter2".into()).unwrap();
        assert_ne!(encrypted, vault.encrypt(&provider, &"hunter2".into()).unwrap());
        assert_eq!(vault.decrypt(&provider, &encrypted).unwrap().expose_secret(), "hunter2");
        assert!(vault.decrypt(&agent, &encrypted).is_err());
        assert!(vault.decrypt(&provider, "v1:AAAA").is_err());
    }
}
