//! The Debian package.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use super::contents::{self, Layout};
use super::tree::{Tree, files};
use super::{Release, checksums};
use crate::e2e::{output_of, root};

const LAYOUT: Layout = Layout {
    prefix: "usr/",
    manual: "usr/share/doc/pult/",
    zsh_functions: "vendor-completions",
    program: "/usr/bin/pult",
};

/// Returns the name of the file that it has put in `out`.
pub fn pack(release: &Release, maintainer: &str, scratch: &Path, out: &Path) -> Result<PathBuf> {
    let (source, tree) = (root()?.join("deploy/debian"), Tree(scratch.join("debian/pult")));
    // To dpkg, only a tilde puts a candidate before its release.
    let version = release.version.replace('-', "~");
    let architecture = output_of(Command::new("dpkg").arg("--print-architecture"))?.trim().to_owned();
    let date = output_of(Command::new("date").args(["-uR", &format!("--date=@{}", release.time)]))?;

    contents::fill(&tree, release, &LAYOUT)?;
    tree.copy(&source.join("copyright"), "usr/share/doc/pult/copyright")?;
    tree.copy(&source.join("lintian-overrides"), "usr/share/lintian/overrides/pult")?;
    tree.write("usr/share/doc/pult/THIRD-PARTY-NOTICES", &release.notices)?;
    let changelog = format!(
        "pult ({version}) stable; urgency=medium\n\n  * Release {version}.\n\n -- {maintainer}  {date}"
    );
    tree.write("usr/share/doc/pult/changelog", changelog)?;
    let compressed = ["usr/share/man", "usr/share/doc/pult/changelog"];
    output_of(Command::new("gzip").args(["-9", "--no-name", "-r"]).args(compressed).current_dir(&tree.0))?;

    let packed = files(&tree.0)?;
    let mut kibibytes = 0;
    for file in &packed {
        kibibytes += tree.0.join(file).metadata()?.len().div_ceil(1024);
    }
    let (settings, others): (Vec<_>, Vec<_>) = packed.into_iter().partition(|file| file.starts_with("etc"));
    let conffiles: String = settings.iter().map(|file| format!("/{}\n", file.display())).collect();
    tree.write("DEBIAN/conffiles", conffiles)?;
    tree.write("DEBIAN/md5sums", checksums("md5sum", &tree.0, &others)?)?;
    for script in ["postinst", "postrm", "prerm"] {
        tree.copy(&source.join(script), &format!("DEBIAN/{script}"))?;
    }
    let control = fs::read_to_string(source.join("control"))?
        .replace("@VERSION@", &version)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@MAINTAINER@", maintainer)
        .replace("@SIZE@", &kibibytes.to_string())
        .replace("@LIBRARIES@", &libraries(scratch, &tree)?);
    tree.write("DEBIAN/control", control)?;
    tree.settle(release.time)?;

    let file = PathBuf::from(format!("pult_{version}_{architecture}.deb"));
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", if release.is_quick { "-Znone" } else { "-Zxz" }, "--build"]);
    output_of(dpkg.arg(&tree.0).arg(out.join(&file)).env("SOURCE_DATE_EPOCH", release.time.to_string()))?;
    Ok(file)
}

/// The packages that the binary links to, from the first versions that have its symbols.
fn libraries(scratch: &Path, tree: &Tree) -> Result<String> {
    // dpkg-shlibdeps works only in what looks like a source package.
    fs::write(scratch.join("debian/control"), "Source: pult\n")?;
    let mut shlibdeps = Command::new("dpkg-shlibdeps");
    let said = output_of(shlibdeps.arg("-O").arg(tree.0.join("usr/bin/pult")).current_dir(scratch))?;
    Ok(said.trim().strip_prefix("shlibs:Depends=").context("dpkg-shlibdeps found no library")?.into())
}
