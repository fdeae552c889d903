//! What the archive and the package both hold.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::Release;
use super::tree::{Tree, files};
use crate::e2e::{output_of, root};

pub struct Layout {
    /// The folder of `bin`, `lib` and `share`, within the tree.
    pub prefix: &'static str,
    /// The folder of the manual, within the tree.
    pub manual: &'static str,
    /// Where zsh looks under this prefix.
    pub zsh_functions: &'static str,
    /// The binary once it is installed.
    pub program: &'static str,
}

pub fn fill(tree: &Tree, release: &Release, layout: &Layout) -> Result<()> {
    let (root, Layout { prefix, manual, zsh_functions, program }) = (root()?, layout);
    let pult = || Command::new(&release.pult);
    fs::hard_link(&release.pult, tree.place(format!("{prefix}bin/pult"))?)?;

    output_of(pult().args(["describe", "man"]).arg(tree.0.join(format!("{prefix}share/man/man1"))))?;
    for (shell, file) in [
        ("bash", "bash-completion/completions/pult".into()),
        ("zsh", format!("zsh/{zsh_functions}/_pult")),
        ("fish", "fish/vendor_completions.d/pult.fish".into()),
    ] {
        tree.write(format!("{prefix}share/{file}"), output_of(pult().args(["completions", shell]))?)?;
    }

    let systemd = root.join("deploy/systemd");
    for unit in files(&systemd.join("units"))? {
        let text = fs::read_to_string(systemd.join("units").join(&unit))?.replace("/usr/bin/pult", program);
        tree.write(format!("{prefix}lib/systemd/system/{}", unit.display()), text)?;
    }
    tree.copy(&systemd.join("sysusers.conf"), &format!("{prefix}lib/sysusers.d/pult.conf"))?;
    tree.copy(&systemd.join("drop-ins"), &format!("{prefix}share/pult/drop-ins"))?;
    tree.copy(&systemd.join("settings"), "etc/pult")?;

    for part in ["README.md", "ARCHITECTURE.md", "docs", "examples"] {
        tree.copy(&root.join(part), &format!("{manual}{part}"))?;
    }
    Ok(())
}
