//! Packs a release: an archive for any Linux, and a Debian package. What they hold besides is in `deploy/`.

mod archive;
mod contents;
mod debian;
mod notices;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result};

use crate::e2e::{output_of, root};

#[derive(clap::Args)]
pub struct Args {
    /// Pack this binary instead of building one. It must run on this machine
    #[arg(long, value_name = "FILE")]
    pult: Option<PathBuf>,
    /// Where to put the files [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Compress as little as possible, for a trial
    #[arg(long)]
    quick: bool,
    /// Leave out the Debian package, which needs dpkg-dev
    #[arg(long)]
    no_deb: bool,
    /// Who answers for the Debian package
    #[arg(long, value_name = "NAME <ADDRESS>", default_value = "pult <pult@packages.invalid>")]
    maintainer: String,
    /// The time of every packed file, in seconds since 1970 [default: that of the last commit]
    #[arg(long, env = "SOURCE_DATE_EPOCH", value_name = "SECONDS")]
    time: Option<u64>,
}

/// All that the packed bytes depend on, besides the checkout.
struct Release {
    /// Stripped of its symbols.
    pult: PathBuf,
    version: String,
    time: u64,
    notices: String,
    is_quick: bool,
}

pub fn run(args: Args) -> Result<()> {
    let time = args.time.map_or_else(last_commit_time, Ok)?;
    let built = args.pult.map_or_else(crate::bench::rig::build, Ok)?;
    let scratch = tempfile::tempdir()?;
    let pult = scratch.path().join("pult");
    output_of(Command::new("strip").arg("--remove-section=.comment").arg("-o").arg(&pult).arg(built))?;
    let said = output_of(Command::new(&pult).arg("--version"))?;
    let version = said.trim().strip_prefix("pult ").context("that binary is not pult")?.to_owned();
    let release = Release { pult, version, time, notices: notices::text()?, is_quick: args.quick };

    let out = std::path::absolute(args.out.unwrap_or(root()?.join("target/dist")))?;
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    let mut files = vec![archive::pack(&release, scratch.path(), &out)?];
    if !args.no_deb {
        files.push(debian::pack(&release, &args.maintainer, scratch.path(), &out)?);
    }
    fs::write(out.join("SHA256SUMS"), checksums("sha256sum", &out, &files)?)?;
    for file in files {
        println!("{}", out.join(file).display());
    }
    Ok(())
}

fn last_commit_time() -> Result<u64> {
    let said = output_of(Command::new("git").args(["log", "-1", "--format=%ct"]).current_dir(root()?));
    Ok(said.context("outside a git checkout, set SOURCE_DATE_EPOCH")?.trim().parse()?)
}

fn checksums(program: &str, folder: &Path, files: &[PathBuf]) -> Result<String> {
    output_of(Command::new(program).arg("--").args(files).current_dir(folder))
}
