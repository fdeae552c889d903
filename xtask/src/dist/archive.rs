//! The release archive, whose `bin`, `lib` and `share` belong in `/usr/local`.

use std::env::consts::ARCH;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::contents::{self, Layout};
use super::tree::{Tree, files};
use super::{Release, checksums};
use crate::e2e::{output_of, root};

const LAYOUT: Layout =
    Layout { prefix: "", manual: "", zsh_functions: "site-functions", program: "/usr/local/bin/pult" };

/// Returns the name of the file that it has put in `out`.
pub fn pack(release: &Release, scratch: &Path, out: &Path) -> Result<PathBuf> {
    let name = format!("pult-{}-{ARCH}-linux", release.version);
    let tree = Tree(scratch.join(&name));
    contents::fill(&tree, release, &LAYOUT)?;
    tree.copy(&root()?.join("LICENSE"), "LICENSE")?;
    tree.write("THIRD-PARTY-NOTICES", &release.notices)?;
    tree.write("SHA256SUMS", checksums("sha256sum", &tree.0, &files(&tree.0)?)?)?;
    tree.settle(release.time)?;

    let file = PathBuf::from(format!("{name}.tar.gz"));
    let gzip = format!("--use-compress-program=gzip --no-name -{}", if release.is_quick { 1 } else { 9 });
    let mut tar = Command::new("tar");
    tar.args(["--create", "--format=gnu", "--sort=name", "--owner=root:0", "--group=root:0", &gzip]);
    output_of(tar.arg("--file").arg(out.join(&file)).arg(name).current_dir(scratch))?;
    Ok(file)
}
