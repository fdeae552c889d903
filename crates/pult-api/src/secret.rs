//! Making, hashing and sealing secrets.

use std::fmt;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use crypto_box::aead::OsRng;
use crypto_box::aead::rand_core::RngCore as _;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};

/// Starts a key for the data planes.
pub const KEY_PREFIX: &str = "cpk_";
/// Starts a token for the control plane.
pub const TOKEN_PREFIX: &str = "cpt_";

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    OsRng.fill_bytes(&mut bytes);
    bytes
}

/// A new id such as `op-3f9c0a6b1d2e4f58`.
pub fn random_id(prefix: &str) -> String {
    format!("{prefix}-{}", hex::encode(random_bytes::<8>()))
}

/// A new secret of 256 random bits.
pub fn random_secret(prefix: &str) -> SecretString {
    secret_from_bytes(prefix, &random_bytes::<32>())
}

pub fn secret_from_bytes(prefix: &str, bytes: &[u8]) -> SecretString {
    format!("{prefix}{}", URL_SAFE_NO_PAD.encode(bytes)).into()
}

/// The credential in an `Authorization` header.
pub fn bearer(header: Option<&[u8]>) -> Option<&str> {
    let (scheme, credential) = str::from_utf8(header?).ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| credential.trim())
}

/// A SHA-256 hash, in hex on the wire. Secrets are random, so they need no slower hash.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sha256(#[serde(with = "hex")] pub [u8; 32]);

impl Sha256 {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()).as_ref());
        Self(hash)
    }

    pub fn of_secret(secret: &SecretString) -> Self {
        Self::of(secret.expose_secret())
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&hex::encode(self.0))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self:.12}…")
    }
}

/// A secret that only the holder of one [`SealingKey`] can read (a NaCl sealed box).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sealed(#[serde(with = "hex")] Vec<u8>);

/// The public half of a [`SealingKey`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipient(#[serde(with = "hex")] [u8; 32]);

impl Recipient {
    pub fn seal(self, secret: &SecretString) -> Option<Sealed> {
        crypto_box::PublicKey::from(self.0)
            .seal(&mut OsRng, secret.expose_secret().as_bytes())
            .ok()
            .map(Sealed)
    }

    /// A replica's id comes from its key, so nobody else can receive secrets under that id.
    pub fn replica_id(self) -> String {
        format!("replica-{:.16}", Sha256::of(self.0))
    }
}

/// A replica's private key.
pub struct SealingKey(crypto_box::SecretKey);

impl SealingKey {
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(bytes.into())
    }

    pub fn recipient(&self) -> Recipient {
        Recipient(self.0.public_key().to_bytes())
    }

    pub fn open(&self, sealed: &Sealed) -> Option<SecretString> {
        String::from_utf8(self.0.unseal(&sealed.0).ok()?).ok().map(SecretString::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_recipient_opens_a_sealed_secret() {
        let (ours, theirs) = (SealingKey::from_bytes(random_bytes()), SealingKey::from_bytes(random_bytes()));
        let sealed = ours.recipient().seal(&"hunter2".into()).unwrap();
        assert_eq!(ours.open(&sealed).unwrap().expose_secret(), "hunter2");
        assert!(theirs.open(&sealed).is_none());
    }
}
