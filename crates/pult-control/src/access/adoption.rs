//! Keys whose secret was made elsewhere, and of which pult is told only the hash.

use pult_api::resource::Phase;

use super::key::KnownSecret;
use super::{Ending, Key, Token};
use crate::auth::{Caller, Right};
use crate::error::{Error, Findings, Result};
use crate::model::{Claim, Typed, Writer};

const LONGEST_HINT: usize = 16;

/// Moves `secretHash` and `secretHint` out of the spec. On a key that exists they change nothing, so
/// a document that is applied again cannot undo a rotation.
pub fn take_hash(key: &mut Typed<Key>, is_new: bool, findings: &mut Findings) {
    let (hash, hint) = (key.spec.secret_hash.take(), key.spec.secret_hint.take());
    let Some(hash) = hash else {
        return findings.require(hint.is_none() || !is_new, "secretHint", "goes only with secretHash");
    };
    let Ok(hash) = serde_json::from_value(hash.into()) else {
        return findings.add("secretHash", "must be the SHA-256 of the secret, as 64 hex digits");
    };
    if !is_new {
        let rule = "cannot be changed; rotate the key for a new secret";
        return findings.require(key.private.secret_hash == Some(hash), "secretHash", rule);
    }
    let hint = hint.unwrap_or_else(|| "...".into());
    let is_hint = hint.len() <= LONGEST_HINT && hint.bytes().all(|byte| byte.is_ascii_graphic());
    findings.require(is_hint, "secretHint", "must be at most 16 printable characters, such as sk-...abcd");
    key.private.secret_hash = Some(hash);
    key.private.current = Some(KnownSecret { hash, hint });
}

/// Whoever chooses a hash could take one that is meant for another namespace, or learn that it is in use.
pub fn authorize(key: &Typed<Key>, caller: &Caller) -> Result<()> {
    let is_adoption = key.phase == Phase::Creating && key.private.secret_hash.is_some();
    let is_made_here = caller.run().is_some_and(|run| run.is_issuing_key);
    if is_adoption && !is_made_here { caller.authorize(Right::ChangeInstallation, "") } else { Ok(()) }
}

/// A secret that was revoked or rotated away stays refused after its key is deleted.
pub async fn track(writer: &mut Writer, key: &Typed<Key>, is_new: bool) -> Result<()> {
    let Some(hash) = key.private.secret_hash else { return Ok(()) };
    let mark = format!("withdrawn-key:{hash}");
    if is_new && writer.tx.setting(&mark).await?.is_some() {
        return Err(Error::conflict(
            "secret_withdrawn",
            "this secret was revoked or rotated in pult, for good",
        ));
    }
    if is_new && writer.tx.claimant(&Claim::of_secret::<Token>(hash).value).await?.is_some() {
        return Err(Error::conflict("already_exists", "this secret is taken by a token"));
    }
    let is_rotated = key.private.current.as_ref().is_some_and(|current| current.hash != hash);
    if key.phase == Phase::Deleting && (is_rotated || key.state.ended == Some(Ending::Revoked)) {
        writer.tx.put_setting(&mark, b"1").await?;
    }
    Ok(())
}
