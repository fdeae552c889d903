//! The Model API's names for records.

use pult_api::secret::Sha256;
use pult_store::{Address, Reader, Record};
use schemars::JsonSchema;
use serde::Serialize;

use crate::error::Result;
use crate::model::Claim;

#[derive(Default, Serialize, JsonSchema)]
pub struct Guid {
    /// Its name in the Model API.
    guid: String,
}

impl Guid {
    pub fn of(address: &Address) -> Self {
        Self { guid: guid_of(address) }
    }
}

pub fn guid<Spec, State, Private>(record: &Record<Spec, State, Private>) -> String {
    guid_of(&record.address)
}

/// A UUID of version 8. It follows from the address, so it outlasts an export and an apply.
pub fn guid_of(address: &Address) -> String {
    let hex = Sha256::of(address.to_string()).to_string();
    format!("{}-{}-8{}-a{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}

/// What a kind claims so that [`by_guid`] finds its records.
pub fn guid_claim(address: &Address) -> Claim {
    claim(&guid_of(address))
}

fn claim(guid: &str) -> Claim {
    Claim::new("id", "guid", guid)
}

pub async fn by_guid(reader: &mut Reader, guid: &str) -> Result<Option<Record>> {
    Ok(reader.claimant(&claim(&guid.to_ascii_lowercase()).value).await?)
}
