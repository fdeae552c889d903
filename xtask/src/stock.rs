//! Regenerates the table by which the validator knows stock components.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, ensure};

pub fn run() -> anyhow::Result<()> {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = xtask.join("../crates/pult-flow/src");
    let cache = dirs::cache_dir().context("the user has no cache folder")?.join("pult/wheels");
    // This environment is sure to have pip.
    let python_bin = crate::e2e::output_of(&mut Command::new(xtask.join("../tools/python-env")))?;
    let status = Command::new(Path::new(python_bin.trim_end()).join("python"))
        .arg(xtask.join("src/stock.py"))
        .args([source.join("catalog/classes.tsv"), source.join("components/stock.tsv"), cache])
        .status()
        .context("cannot start Python")?;
    ensure!(status.success(), "the table was not written");
    Ok(())
}
