//! The content hub: blobs, which are named by their bytes, and artifacts, which give them names and versions.

use std::fmt;
use std::str::FromStr;

use aws_lc_rs::digest::{Context, SHA256};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::resource::{Resource, wire_name};
use crate::secret::Sha256;
use crate::selector::is_id;
use crate::time::Time;

/// Each artifact has it, with its name as the value.
pub const NAME_LABEL: &str = "pult.dev/artifact";
/// Marks an artifact where a file or a URL could stand too.
pub const SCHEME: &str = "hub://";
pub const VERSION_RULE: &str = "must be 1 to 64 letters, digits, '.', '_', '+' and '-', start with a letter or a digit, and not be `latest`";

/// `sha256:` and 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(pub Sha256);

impl Digest {
    pub fn file_name(self) -> String {
        format!("sha256-{}", self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "sha256:{}", self.0)
    }
}

impl FromStr for Digest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        let bytes = text.strip_prefix("sha256:").and_then(|digits| hex::FromHex::from_hex(digits).ok());
        bytes.map(|bytes| Self(Sha256(bytes))).ok_or("a digest is sha256: and 64 hex digits")
    }
}

pub struct Hasher(Context);

impl Default for Hasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Hasher {
    pub fn add(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// It then starts afresh.
    pub fn take(&mut self) -> Sha256 {
        let mut hash = Sha256::default();
        hash.0.copy_from_slice(std::mem::take(self).0.finish().as_ref());
        hash
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StoredBlob {
    /// `sha256:` and 64 hex digits.
    pub digest: String,
    pub size: u64,
}

/// One version of a name. Its content never changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ArtifactSpec {
    /// What `POST /blobs` answered in this namespace: `sha256:…`.
    pub digest: String,
    /// What its versions share. The id by default.
    #[serde(default)]
    pub name: String,
    /// By default the name's next number, from 1.
    #[serde(default)]
    pub version: String,
    #[serde(default, rename = "type")]
    pub content: ArtifactType,
    /// What a download is called. The name by default.
    #[serde(default)]
    pub file_name: String,
    #[serde(default)]
    pub description: String,
}

/// What it is for. All versions of a name have the same type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ArtifactType {
    #[default]
    File,
    /// What a run has found.
    Report,
    /// As Langflow exports it.
    Flow,
    /// A pipeline's binary.
    Pipeline,
    /// As `helm package` makes it.
    Chart,
    /// YAML, or a tar.gz of a folder with playbooks and roles.
    Playbook,
    /// As `ansible-galaxy collection build` makes it.
    Collection,
}

impl fmt::Display for ArtifactType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&wire_name(self))
    }
}

impl FromStr for ArtifactType {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        serde_json::from_value(text.into())
            .map_err(|_| "expected file, report, flow, pipeline, chart, playbook or collection")
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ArtifactState {
    /// In bytes.
    pub size: u64,
    pub pushed_by: String,
    /// Its place among the name's versions. The latest has the highest.
    pub sequence: u64,
}

/// An artifact as clients read it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Artifact {
    pub id: String,
    #[serde(flatten)]
    pub spec: ArtifactSpec,
    pub state: ArtifactState,
    pub created_at: Time,
}

impl TryFrom<&Resource> for Artifact {
    type Error = serde_json::Error;

    fn try_from(resource: &Resource) -> Result<Self, Self::Error> {
        serde_json::from_value(serde_json::to_value(resource)?)
    }
}

impl fmt::Display for Artifact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}@{}", self.spec.name, self.spec.version)
    }
}

/// `NAME` or `NAME@VERSION`, perhaps after `hub://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    pub name: String,
    /// None for the latest.
    pub version: Option<String>,
}

impl FromStr for Named {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.strip_prefix(SCHEME).unwrap_or(text);
        let (name, version) = text.split_once('@').unwrap_or((text, "latest"));
        if !is_id(name) {
            return Err(format!(
                "expected NAME or NAME@VERSION, where the name {}",
                crate::selector::ID_RULE
            ));
        }
        if version != "latest" && !is_version(version) {
            return Err(format!("the version {VERSION_RULE}"));
        }
        Ok(Self { name: name.into(), version: (version != "latest").then(|| version.into()) })
    }
}

impl fmt::Display for Named {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(formatter, "@{version}"))
    }
}

pub fn is_version(text: &str) -> bool {
    text.len() <= 64
        && text != "latest"
        && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "._+-".contains(it))
}

/// Safe as a file's name in any folder, and in a header.
pub fn is_file_name(text: &str) -> bool {
    (1..=255).contains(&text.len())
        && !text.starts_with('.')
        && !text.chars().any(|it| it.is_control() || "/\\".contains(it))
}

/// One more than the highest version that is a number.
pub fn next_version<'a>(versions: impl IntoIterator<Item = &'a str>) -> String {
    let highest = versions.into_iter().filter_map(|version| version.parse::<u64>().ok()).max();
    (u128::from(highest.unwrap_or(0)) + 1).to_string()
}

/// The id that `pult artifact push` gives: `NAME-VERSION`, or with a hash where that is no id.
pub fn id_of(name: &str, version: &str) -> String {
    let plain = format!("{name}-{version}");
    if is_id(&plain) { plain } else { format!("{name:.46}-{:.16}", Sha256::of(format!("{name}@{version}"))) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_next_version_counts_only_numbers() {
        assert_eq!(next_version([]), "1");
        assert_eq!(next_version(["9", "10", "11.0", "rc"]), "11");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn whatever_is_named_reads_back_and_has_an_id(text in "(hub://)?[a-z.-]{0,70}(@[a-zA-Z1+/.]{0,70})?") {
            if let Ok(named) = text.parse::<Named>() {
                prop_assert_eq!(named.to_string().parse(), Ok(named.clone()));
                prop_assert!(is_id(&id_of(&named.name, named.version.as_deref().unwrap_or("1"))));
            }
        }
    }
}
