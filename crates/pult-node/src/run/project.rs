//! Laying out what a playbook takes from the hub, with the machine's `tar`.

use std::fs::{self, File};
use std::io::{self, Read as _};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::invocation;

const GZIP: [u8; 2] = [0x1f, 0x8b];
pub const PLAYBOOK: &str = "playbook.yml";
const USUAL_FILES: [&str; 6] = ["site.yml", "site.yaml", PLAYBOOK, "playbook.yaml", "main.yml", "main.yaml"];

/// Puts a playbook or a project in the folder, and gives the file to run.
pub fn lay_out(blob: &Path, file: Option<&str>, folder: &Path) -> io::Result<String> {
    let mut start = [0; 2];
    if File::open(blob)?.read_exact(&mut start).is_ok() && start == GZIP {
        unpack(blob, folder)?;
    } else if file.is_some() {
        return Err(io::Error::other("the artifact is a single playbook, so playbookFile must be left out"));
    } else {
        io::copy(&mut File::open(blob)?, &mut File::create(folder.join(PLAYBOOK))?)?;
    }
    let wanted = file.map_or(USUAL_FILES.to_vec(), |file| vec![file]);
    let found = wanted.iter().find(|file| folder.join(file).is_file());
    found.map(|file| (*file).into()).ok_or_else(|| {
        io::Error::other(format!(
            "the project has no {}; name its playbook in playbookFile",
            wanted.join(", ")
        ))
    })
}

/// Ansible looks beside the playbook before it looks among the machine's own collections.
pub fn install_collection(blob: &Path, beside: &Path) -> io::Result<()> {
    let unpacked = beside.join(".pult-collection");
    fs::create_dir(&unpacked)?;
    unpack(blob, &unpacked)?;
    let manifest = fs::read(unpacked.join("MANIFEST.json")).unwrap_or_default();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap_or_default();
    let is_word =
        |text: &&str| !text.is_empty() && text.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
    let part = |field: &str| manifest["collection_info"][field].as_str().filter(is_word);
    let (namespace, name) = part("namespace").zip(part("name")).ok_or_else(|| {
        io::Error::other(
            "a collection has no usable MANIFEST.json; make it with `ansible-galaxy collection build`",
        )
    })?;
    let home = beside.join("collections/ansible_collections").join(namespace);
    if home.join(name).exists() {
        return Err(io::Error::other(format!("the job has the collection {namespace}.{name} twice")));
    }
    fs::create_dir_all(&home)?;
    fs::rename(unpacked, home.join(name))
}

fn unpack(archive: &Path, folder: &Path) -> io::Result<()> {
    let mut tar = Command::new("tar");
    tar.args(["-xzf", "-", "--no-same-owner"]).current_dir(folder).env_clear().envs(invocation::inherited());
    let output = tar.stdin(File::open(archive)?).stdout(Stdio::null()).output();
    let output =
        output.map_err(|cause| io::Error::other(format!("cannot run tar on the machine: {cause}")))?;
    if output.status.success() {
        return Ok(());
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.trim().lines().next().unwrap_or_default();
    Err(io::Error::other(format!("an artifact cannot be unpacked: {complaint:.300}")))
}
