//! What models and routes have in common: callers name either, and a grant names either.

use pult_store::{Reader, Record};

use super::{Model, Route};
use crate::error::{Findings, Result};
use crate::model::{Claim, Kind as _, Reference};

fn id_claim(id: &str) -> Claim {
    Claim::new("id", "offer", id)
}

fn name_claim(gateway_name: &str) -> Claim {
    Claim::new("gatewayName", "gateway-name", gateway_name)
}

pub fn claims(id: &str, gateway_name: &str) -> Vec<Claim> {
    vec![id_claim(id), name_claim(gateway_name)]
}

/// Says whether it is valid.
pub fn validate_name(name: &str, findings: &mut Findings) -> bool {
    let is_valid = (1..=256).contains(&name.chars().count())
        && !name.chars().any(|c| c.is_whitespace() || c.is_control());
    findings.require(is_valid, "gatewayName", "must be 1 to 256 characters, without spaces");
    is_valid
}

/// For a `modelIds` field, each of whose ids may be a model's or a route's.
pub fn references(ids: &[String]) -> impl Iterator<Item = Reference> {
    Reference::to_each::<Model>("modelIds", ids)
        .map(|model| Reference { alternative: Some(Route::ABOUT.collection), ..model })
}

pub async fn id_of_name(reader: &mut Reader, gateway_name: &str) -> Result<Option<String>> {
    Ok(reader.claimant(&name_claim(gateway_name).value).await?.map(|offer| offer.address.id))
}

pub async fn by_id(reader: &mut Reader, id: &str) -> Result<Option<Record>> {
    Ok(reader.claimant(&id_claim(id).value).await?)
}

/// The names of those that exist.
pub async fn gateway_names(reader: &mut Reader, ids: &[String]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for id in ids {
        let offer = by_id(reader, id).await?;
        names.extend(offer.and_then(|offer| offer.spec["gatewayName"].as_str().map(String::from)));
    }
    Ok(names)
}
