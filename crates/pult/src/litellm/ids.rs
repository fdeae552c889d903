//! Ids that depend on one name alone, so that no other entry can shift them between imports.

use pult_api::secret::Sha256;
use pult_api::selector::is_id;

const LONGEST_STEM: usize = 54;

/// The name itself if it can be an id. Otherwise a digest tells apart what the spelling loses.
pub fn of(name: &str) -> String {
    if is_id(name) { name.into() } else { marked(name, name) }
}

/// What is readable of `name`, with a digest of `identity`.
pub fn marked(name: &str, identity: &str) -> String {
    let name = name.to_ascii_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').filter(|word| !word.is_empty());
    let stem = format!("{:.LONGEST_STEM$}", words.collect::<Vec<_>>().join("-"));
    let stem = stem.trim_matches(['-', '.']);
    format!("{}-{:.8}", if stem.is_empty() { "model" } else { stem }, Sha256::of(identity))
}

/// Ids are shown to many, so this is no part of the secret's hash.
pub fn of_key(hash: Sha256) -> String {
    format!("litellm-{:.16}", Sha256::of(hash.0))
}
