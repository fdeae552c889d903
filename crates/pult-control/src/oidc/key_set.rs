//! One reading of the issuer's keys, and which of them may have signed a token.

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use pult_api::time::Time;
use pult_client::issuer::{Issuer, IssuerError, Metadata};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A token without a key id is tried against each key.
const MOST_KEYS: usize = 100;

#[derive(Serialize, Deserialize)]
pub struct KeySet {
    pub metadata: Metadata,
    pub read_at: Time,
    keys: Vec<Key>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "Jwk", into = "Jwk")]
struct Key {
    published: Jwk,
    decoded: DecodingKey,
}

impl TryFrom<Jwk> for Key {
    type Error = jsonwebtoken::errors::Error;

    fn try_from(published: Jwk) -> Result<Self, Self::Error> {
        Ok(Self { decoded: DecodingKey::from_jwk(&published)?, published })
    }
}

impl From<Key> for Jwk {
    fn from(key: Key) -> Self {
        key.published
    }
}

impl Key {
    /// The key decides the algorithm, and never the token alone.
    fn signs_with(&self, algorithm: Algorithm) -> bool {
        let Jwk { common, algorithm: parameters } = &self.published;
        let suits = match parameters {
            AlgorithmParameters::RSA(_) => algorithm.family() == AlgorithmFamily::Rsa,
            AlgorithmParameters::EllipticCurve(key) => matches!(
                (&key.curve, algorithm),
                (EllipticCurve::P256, Algorithm::ES256) | (EllipticCurve::P384, Algorithm::ES384)
            ),
            AlgorithmParameters::OctetKeyPair(key) => {
                key.curve == EllipticCurve::Ed25519 && algorithm == Algorithm::EdDSA
            }
            _ => false,
        };
        suits
            && common.key_algorithm.is_none_or(|stated| stated == algorithm.into())
            && common.public_key_use.as_ref().is_none_or(|purpose| *purpose == PublicKeyUse::Signature)
            && common.key_operations.as_ref().is_none_or(|allowed| allowed.contains(&KeyOperations::Verify))
    }
}

impl KeySet {
    pub async fn read(issuer: &Issuer) -> Result<Self, IssuerError> {
        #[derive(Deserialize)]
        struct Published {
            keys: Vec<Value>,
        }
        let metadata = issuer.discover().await?;
        let Published { keys } = issuer.get("key set", &metadata.jwks_uri).await?;
        if keys.len() > MOST_KEYS {
            return Err(IssuerError::Unusable(format!("it publishes more than {MOST_KEYS} keys")));
        }
        // A key of a type that we do not know must not cost us the others.
        let keys = keys.into_iter().filter_map(|key| serde_json::from_value(key).ok()).collect();
        Ok(Self { metadata, read_at: Time::now(), keys })
    }

    pub fn candidates<'a>(&'a self, header: &'a Header) -> impl Iterator<Item = &'a DecodingKey> {
        self.keys
            .iter()
            .filter(|key| header.kid.is_none() || key.published.common.key_id == header.kid)
            .filter(|key| key.signs_with(header.alg))
            .map(|key| &key.decoded)
    }
}
