//! How a resource of any kind keeps blobs from being collected.

use pult_api::automation::artifact::{ArtifactType, Digest};
use pult_store::{Address, Reader, Transaction};

use super::Artifact;
use crate::error::{Error, Result};
use crate::model::{Typed, admission, fetch};

/// Keeps these blobs of the namespace, in place of any that the holder kept before, for as long as its record exists.
/// Each comes with the field that names it. One that is not there is refused. Returns their sizes.
pub async fn hold(
    tx: &mut Transaction,
    holder: &Address,
    namespace: &str,
    digests: &[(&str, &str)],
) -> Result<Vec<u64>> {
    release(tx, holder).await?;
    let mut sizes = Vec::new();
    for &(field, digest) in digests {
        let digest = digest.parse::<Digest>().map_err(|rule| Error::invalid(field, rule))?.to_string();
        sizes.push(tx.blob_size(namespace, &digest).await?.ok_or_else(|| {
            Error::invalid(field, format!("the namespace {namespace} has no blob {digest}; upload it first"))
        })?);
        tx.use_blob(holder, namespace, &digest).await?;
    }
    Ok(sizes)
}

/// For a holder whose record stays. One that is removed needs no call.
pub async fn release(tx: &mut Transaction, holder: &Address) -> Result<()> {
    Ok(tx.release_blobs(holder).await?)
}

/// The artifact that a field names, which must be of this type.
pub async fn artifact(
    reader: &mut Reader,
    namespace: &str,
    (field, id): (&str, &str),
    wanted: ArtifactType,
) -> Result<Typed<Artifact>> {
    let address = Artifact::address(namespace, id);
    if let Some(reason) = admission::unavailability(reader, &address).await? {
        return Err(Error::invalid(field, reason));
    }
    let artifact = fetch::<Artifact>(reader, &address).await?;
    match artifact.spec.content {
        found if found == wanted => Ok(artifact),
        found => {
            Err(Error::invalid(field, format!("{address} has the type {found}, and this needs a {wanted}")))
        }
    }
}
