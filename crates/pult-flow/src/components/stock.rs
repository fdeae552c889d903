//! Telling a stock component's code from any other.
//!
//! The hash is recomputed, and compared in full: the one that a node carries may be stale or forged,
//! and its 48 bits are few enough to match on purpose.

use pult_api::secret::Sha256;

const TABLE: &str = include_str!("stock.tsv");

/// The hash and the release of each known version of a component.
fn versions(component: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        let (hash, rest) = line.split_once('\t')?;
        let (release, name) = rest.split_once('\t')?;
        (name == component).then_some((hash, release))
    })
}

pub(super) fn is_stock(component: &str, code: &str) -> bool {
    let hash = Sha256::of(code).to_string();
    versions(component).any(|(known, _)| known == hash)
}

pub(super) fn releases(component: &str) -> Vec<&'static str> {
    versions(component).map(|(_, release)| release).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_component_has_a_whole_hash() {
        for kind in crate::components::KINDS {
            let hashes: Vec<_> = versions(kind.name).map(|(hash, _)| hash).collect();
            assert!(!hashes.is_empty(), "{}", kind.name);
            for hash in hashes {
                assert_eq!(serde_json::from_value::<Sha256>(hash.into()).unwrap().to_string(), hash);
            }
        }
    }
}
