//! The licences of what is compiled or embedded into the binary, which must travel with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};
use serde::Deserialize;

use super::tree::files;
use crate::e2e::{output_of, root};

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    /// None for pult's own crates.
    source: Option<String>,
    license: Option<String>,
    authors: Vec<String>,
    repository: Option<String>,
    manifest_path: PathBuf,
}

/// Each text once, with all that it covers.
type Texts = BTreeMap<String, BTreeSet<String>>;

pub fn text() -> Result<String> {
    let linked = cargo(&["tree", "--package=pult", "--edges=normal,no-proc-macro", "--prefix=none"])?;
    let metadata: Metadata =
        serde_json::from_str(&cargo(&["metadata", "--format-version=1", "--filter-platform=host-tuple"])?)?;
    let (mut list, mut texts) = (BTreeSet::new(), Texts::new());
    for package in &metadata.packages {
        let folder = package.manifest_path.parent().context("a crate has no folder")?;
        let name = format!("{} v{}", package.name, package.version);
        if package.name == "utoipa-swagger-ui-vendored" {
            add_swagger_ui(&folder.join("res"), &mut texts)?;
        } else if !linked.lines().any(|line| line.split(" (").next() == Some(&name)) {
            continue;
        } else if package.source.is_some() {
            add_files(&name, folder, &mut texts)?;
            let facts = package.license.iter().chain(&package.repository).chain(&package.authors);
            list.insert(format!("{name}: {}\n", facts.cloned().collect::<Vec<_>>().join("; ")));
        } else if folder.join("licenses").exists() {
            // Kept there for what comes without a licence of its own.
            for file in files(&folder.join("licenses"))? {
                let text = fs::read(folder.join("licenses").join(&file))?;
                add(&file.with_extension("").to_string_lossy(), &text, &mut texts);
            }
        }
    }
    let mut all =
        String::from("pult contains these Rust crates, each with its licence, source and authors.\n\n");
    all.extend(list);
    for (text, covered) in texts {
        all += &format!("\n{:=<79}\n{}\n{0:-<79}\n{text}\n", "", Vec::from_iter(covered).join("\n"));
    }
    Ok(all)
}

fn cargo(arguments: &[&str]) -> Result<String> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    output_of(
        cargo.args(arguments).args(["--locked", "--quiet", "--features=pult/full"]).current_dir(root()?),
    )
}

fn is_notice(file: &str) -> bool {
    let name = file.to_uppercase();
    ["COPYING", "COPYRIGHT", "LICENCE", "LICENSE", "NOTICE"].iter().any(|start| name.starts_with(start))
}

fn add(covered: &str, text: &[u8], texts: &mut Texts) {
    let text = String::from_utf8_lossy(text).replace('\r', "");
    texts.entry(text.trim().into()).or_default().insert(covered.into());
}

fn add_files(name: &str, folder: &Path, texts: &mut Texts) -> Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_file() && is_notice(&entry.file_name().to_string_lossy()) {
            add(name, &fs::read(entry.path())?, texts);
        }
    }
    Ok(())
}

/// The API's documentation page. Its files are embedded from an archive in a crate that only the build uses.
fn add_swagger_ui(folder: &Path, texts: &mut Texts) -> Result<()> {
    for file in files(folder)? {
        let mut archive = zip::ZipArchive::new(File::open(folder.join(file))?)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let path = entry.enclosed_name().unwrap_or_default();
            if let Some((release, file)) = path.to_string_lossy().split_once('/')
                && is_notice(file)
            {
                add(release, io::read_to_string(entry)?.as_bytes(), texts);
            }
        }
    }
    Ok(())
}
