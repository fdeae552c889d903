//! Ed25519 keys. Each follows from a secret, so no private key is ever stored.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::hmac;
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair as _, UnparsedPublicKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use secrecy::{ExposeSecret as _, SecretString};
use serde::{Deserialize, Serialize};

/// The DER before an Ed25519 key in a SubjectPublicKeyInfo (RFC 8410).
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// These begin what is signed, so that a signature for one use is good for no other.
const ENDORSEMENT: &[u8] = b"pult control plane\0";
const PASSAGE: &[u8] = b"pult hop\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct PublicKey(#[serde(with = "hex")] [u8; 32]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature(#[serde(with = "hex")] [u8; 64]);

#[derive(Debug, thiserror::Error)]
#[error("a key is 64 hexadecimal digits, as `pult mesh key` prints it")]
pub struct InvalidKey;

pub struct Identity {
    pair: Ed25519KeyPair,
    public: PublicKey,
}

impl Identity {
    /// The secret is the HMAC's message and not its key: a long key would be replaced by its SHA-256,
    /// which is just what the store holds of a token.
    pub fn of(secret: &SecretString) -> Result<Self, rustls::Error> {
        let label = hmac::Key::new(hmac::HMAC_SHA256, b"pult link key");
        let seed = hmac::sign(&label, secret.expose_secret().trim().as_bytes());
        let pair = Ed25519KeyPair::from_seed_unchecked(seed.as_ref()).map_err(unusable)?;
        let public = PublicKey(pair.public_key().as_ref().try_into().map_err(unusable)?);
        Ok(Self { pair, public })
    }

    pub const fn public(&self) -> PublicKey {
        self.public
    }

    /// Says that the token behind this identity was issued by the holder of `control_plane`.
    pub fn endorse(&self, control_plane: PublicKey) -> Signature {
        self.sign(ENDORSEMENT, &control_plane.0)
    }

    /// Says that this hop carries the circuit for which the control plane chose `nonce`.
    pub(crate) fn prove_passage(&self, nonce: &[u8]) -> Signature {
        self.sign(PASSAGE, nonce)
    }

    pub(super) fn to_pkcs8(&self) -> Result<PrivatePkcs8KeyDer<'static>, rustls::Error> {
        Ok(self.pair.to_pkcs8v1().map_err(unusable)?.as_ref().to_vec().into())
    }

    fn sign(&self, context: &[u8], subject: &[u8]) -> Signature {
        let mut bytes = [0; 64];
        bytes.copy_from_slice(self.pair.sign(&[context, subject].concat()).as_ref());
        Signature(bytes)
    }
}

fn unusable(cause: impl fmt::Display) -> rustls::Error {
    rustls::Error::General(format!("cannot make a key: {cause}"))
}

impl PublicKey {
    pub(super) fn has_endorsed(self, control_plane: Self, signature: &Signature) -> bool {
        self.has_signed(ENDORSEMENT, &control_plane.0, signature)
    }

    pub(super) fn has_proved_passage(self, nonce: &[u8], signature: &Signature) -> bool {
        self.has_signed(PASSAGE, nonce, signature)
    }

    pub(super) fn to_spki(self) -> Vec<u8> {
        [&SPKI_PREFIX[..], &self.0].concat()
    }

    pub(super) fn from_spki(der: &[u8]) -> Option<Self> {
        der.strip_prefix(&SPKI_PREFIX)?.try_into().ok().map(Self)
    }

    fn has_signed(self, context: &[u8], subject: &[u8], signature: &Signature) -> bool {
        UnparsedPublicKey::new(&ED25519, self.0).verify(&[context, subject].concat(), &signature.0).is_ok()
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        let digits = text.trim_start_matches('\u{feff}').trim();
        hex::FromHex::from_hex(digits).map(Self).map_err(|_| InvalidKey)
    }
}
