//! What `pult artifact push` sends: a file as it is, a folder as an archive, or standard input.

use std::fs::File;
use std::io::{self, Read as _};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, bail, ensure};
use flate2::read::GzDecoder;
use pult_api::automation::artifact::{ArtifactType, Named, is_file_name, is_version};
use pult_api::selector::is_id;
use serde_json::Value;
use tempfile::{NamedTempFile, TempPath};

use crate::failure::Failure;
use crate::text;

const GZIP: [u8; 2] = [0x1f, 0x8b];
const MOST_FLOW_BYTES: u64 = 16 << 20;
/// With these, the same files make the same archive, and so no new version.
const TAR_OPTIONS: [&str; 7] =
    ["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "--exclude=.git", "-czf"];

pub struct Parcel {
    given: PathBuf,
    copy: Option<TempPath>,
    /// Empty where the server is to choose it.
    pub file_name: String,
    start: Vec<u8>,
}

fn base_name(path: &Path) -> Option<String> {
    let path = if path.is_dir() { path.canonicalize().ok()? } else { path.into() };
    Some(path.file_name()?.to_str()?.to_owned()).filter(|_| !text::is_stdin(&path))
}

pub fn name_of(path: &Path) -> anyhow::Result<Named> {
    base_name(path).and_then(|name| split(&name)).ok_or_else(|| {
        let name = text::name(path);
        Failure::new(format!("{name} gives no name"))
            .hint("say it: `pult artifact push FILE NAME[@VERSION]`")
            .into()
    })
}

/// `redis-1.2.3.tgz` is `redis` at `1.2.3`.
fn split(file_name: &str) -> Option<Named> {
    let is_extension =
        |text: &str| text.starts_with(char::is_alphabetic) && text.chars().all(char::is_alphanumeric);
    let stem =
        file_name.rsplit_once('.').filter(|(_, end)| is_extension(end)).map_or(file_name, |(stem, _)| stem);
    let stem = stem.strip_suffix(".tar").unwrap_or(stem);
    let is_semantic = |text: &str| {
        let numbers: Vec<_> = text.split(['-', '+']).next().unwrap_or_default().split('.').collect();
        is_version(text) && numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u64>().is_ok())
    };
    let dash = stem.match_indices('-').map(|(at, _)| at).find(|at| is_semantic(&stem[at + 1..]));
    let name = stem[..dash.unwrap_or(stem.len())].to_lowercase().replace(' ', "-");
    is_id(&name).then(|| Named { name, version: dash.map(|at| stem[at + 1..].into()) })
}

impl Parcel {
    pub fn of(given: &Path) -> anyhow::Result<Self> {
        let mut parcel = Self {
            given: given.into(),
            copy: None,
            file_name: base_name(given).unwrap_or_default(),
            start: Vec::new(),
        };
        let unreadable = || format!("cannot read {}", text::name(given));
        if text::is_stdin(given) {
            parcel.copy = Some(spool(&mut io::stdin()).with_context(unreadable)?);
        } else if given.is_dir() {
            parcel.copy = Some(pack(given)?);
            parcel.file_name += ".tar.gz";
        } else if !given.is_file() {
            parcel.copy =
                Some(File::open(given).and_then(|mut pipe| spool(&mut pipe)).with_context(unreadable)?);
        }
        if !is_file_name(&parcel.file_name) {
            parcel.file_name.clear();
        }
        File::open(parcel.path()).with_context(unreadable)?.take(64 << 10).read_to_end(&mut parcel.start)?;
        Ok(parcel)
    }

    pub fn path(&self) -> &Path {
        self.copy.as_deref().unwrap_or(&self.given)
    }

    pub fn guess(&self) -> ArtifactType {
        let (entry, start) = (self.first_entry(), String::from_utf8_lossy(&self.start));
        let has = |name: &str| self.given.join(name).exists();
        let is_play = |line: &str| {
            let key = line.strip_prefix("- ").or(line.strip_prefix("  ")).unwrap_or_default();
            key.starts_with("hosts:")
                || key.trim_start_matches("ansible.builtin.").starts_with("import_playbook:")
        };
        let is_list = start.trim_start_matches('\u{feff}').lines().any(|line| line.starts_with("- "));
        let is_yaml = self.file_name.ends_with(".yml") || self.file_name.ends_with(".yaml");
        if entry.ends_with("/Chart.yaml") {
            ArtifactType::Chart
        } else if entry == "MANIFEST.json" {
            ArtifactType::Collection
        } else if ["site.yml", "site.yaml", "playbook.yml", "playbook.yaml", "roles"].into_iter().any(has)
            || (is_yaml && is_list && start.trim_start_matches('\u{feff}').lines().any(is_play))
        {
            ArtifactType::Playbook
        } else if self.file_name.ends_with(".json") && self.is_flow() {
            ArtifactType::Flow
        } else {
            ArtifactType::File
        }
    }

    /// Catches the wrong file before it is sent. What uses it has the last word.
    pub fn check(&self, content: ArtifactType) -> anyhow::Result<()> {
        let is_archive = self.start.starts_with(&GZIP) && !self.given.is_dir();
        match content {
            ArtifactType::Chart if !is_archive => bail!("a chart is the archive that `helm package` makes"),
            ArtifactType::Collection if !is_archive => {
                bail!("a collection is the archive that `ansible-galaxy collection build` makes")
            }
            ArtifactType::Flow if !self.is_flow() => {
                bail!("a flow is the JSON that Langflow exports, up to 16 MiB")
            }
            ArtifactType::Playbook | ArtifactType::Pipeline if self.start.is_empty() => bail!("it is empty"),
            _ => Ok(()),
        }
    }

    fn is_flow(&self) -> bool {
        let is_small = self.path().metadata().is_ok_and(|file| file.len() <= MOST_FLOW_BYTES);
        let document = || serde_json::from_str::<Value>(&text::read(self.path()).ok()?).ok();
        is_small && document().is_some_and(|flow| flow["data"]["nodes"].is_array())
    }

    /// A tar.gz starts with the name of its first file, and both helm and ansible-galaxy put their manifest there.
    fn first_entry(&self) -> String {
        let mut name = [0; 100];
        if self.given.is_dir() || GzDecoder::new(self.start.as_slice()).read_exact(&mut name).is_err() {
            return String::new();
        }
        String::from_utf8_lossy(&name).trim_end_matches('\0').into()
    }
}

fn spool(source: &mut impl io::Read) -> io::Result<TempPath> {
    let mut copy = NamedTempFile::new()?;
    io::copy(source, &mut copy).map(|_| copy.into_temp_path())
}

fn pack(folder: &Path) -> anyhow::Result<TempPath> {
    for (marker, tool) in [("Chart.yaml", "helm package"), ("galaxy.yml", "ansible-galaxy collection build")]
    {
        if folder.join(marker).exists() {
            let failure = Failure::new(format!("{} has a {marker}, and is not packaged", folder.display()));
            return Err(failure.hint(format!("push the archive that `{tool}` makes of it")).into());
        }
    }
    let archive = NamedTempFile::new()?.into_temp_path();
    let mut tar = Command::new("tar");
    let output = tar.args(TAR_OPTIONS).arg(&archive).arg(".").current_dir(folder).output();
    let output = output.context("pushing a folder needs GNU tar")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot pack {}: {}", folder.display(), complaint.trim());
    Ok(archive)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_and_a_version_come_from_the_file() {
        for (file, named) in [
            ("site.yml", "site"),
            ("Basic Prompting.json", "basic-prompting"),
            ("gpu-operator-24.9.0-rc.1.tgz", "gpu-operator@24.9.0-rc.1"),
            ("community-general-9.0.0.tar.gz", "community-general@9.0.0"),
            ("tool-1.2.3", "tool@1.2.3"),
            ("llama-3.1", "llama-3.1"),
            ("report-2026-01-02.csv", "report-2026-01-02"),
        ] {
            assert_eq!(split(file).unwrap().to_string(), named);
        }
        assert_eq!(["отчёт.txt", ".env", "-1.2.3"].map(split), [None, None, None]);
    }
}
