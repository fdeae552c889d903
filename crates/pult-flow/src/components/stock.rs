//! Telling a stock component's code from any other.
//!
//! The hash is recomputed, and compared in full: the one that a node carries may be stale or forged,
//! and its 48 bits are few enough to match on purpose.

use pult_api::secret::Sha256;

const TABLE: &str = include_str!("stock.tsv");

/// One text of a component's code, and the first and last Langflow releases that have it.
pub(crate) struct Version {
    hash: &'static str,
    first: &'static str,
    last: &'static str,
    pub component: &'static str,
}

/// Those of one component are together, oldest first.
pub(crate) fn table() -> impl Iterator<Item = Version> {
    TABLE.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut cells = line.split('\t');
        Some(Version {
            hash: cells.next()?,
            first: cells.next()?,
            last: cells.next()?,
            component: cells.next()?,
        })
    })
}

fn find(component: &str, code: &str) -> Option<Version> {
    let hash = Sha256::of(code).to_string();
    table().find(|version| version.component == component && version.hash == hash)
}

fn latest(versions: impl Iterator<Item = Version>) -> &'static str {
    let numbers = |release: &&str| release.split('.').map(|it| it.parse::<u32>().ok()).collect::<Vec<_>>();
    versions.map(|version| version.last).max_by_key(numbers).unwrap_or_default()
}

pub(crate) fn is_stock(component: &str, code: &str) -> bool {
    find(component, code).is_some()
}

pub(crate) fn is_newest(component: &str, code: &str) -> bool {
    find(component, code).is_some_and(|version| version.last == newest())
}

/// The latest release that the table knows.
pub(crate) fn newest() -> &'static str {
    latest(table())
}

/// Such as `1.7 to 1.13.0`.
pub(crate) fn releases(component: &str) -> String {
    let versions = || table().filter(|version| version.component == component);
    match (versions().next().map(|version| version.first), latest(versions())) {
        (Some(first), last) if first != last => format!("{first} to {last}"),
        (_, last) => last.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_a_whole_hash() {
        assert_eq!(table().count(), TABLE.lines().filter(|line| !line.starts_with('#')).count());
        for Version { hash, .. } in table() {
            assert_eq!(serde_json::from_value::<Sha256>(hash.into()).unwrap().to_string(), hash);
        }
    }

    #[test]
    fn every_native_kind_is_known_up_to_the_release_that_the_tests_install() {
        let pin = format!("\nlfx=={}\n", newest());
        assert!(include_str!("../../../../e2e/lfx-requirements.txt").contains(&pin));
        for kind in crate::components::KINDS {
            assert!(releases(kind.name).ends_with(newest()), "{}", kind.name);
        }
    }
}
