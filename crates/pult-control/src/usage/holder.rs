//! Whom the calls of a key or a token count for.

use pult_store::{Address, Reader};
use serde::Deserialize as _;

use crate::access::{Key, Token};
use crate::auth::Subject;
use crate::error::Result;
use crate::model::Kind as _;

/// A key's owner, or the subject of `token:ID`. It is still known for an hour after a deletion.
pub async fn holder_of(reader: &mut Reader, namespace: &str, caller: &str) -> Result<Option<String>> {
    let (address, field) = match caller.strip_prefix("token:") {
        Some(id) => (Address::new(Token::ABOUT.collection, "", id), "subject"),
        None => (Key::address(namespace, caller), "owner"),
    };
    let record = match reader.get(&address).await? {
        None => reader.last_seen(&address).await?,
        found => found,
    };
    Ok(record
        .and_then(|record| Subject::deserialize(&record.spec[field]).ok())
        .map(|holder| holder.to_string()))
}
