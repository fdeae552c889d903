//! Records what later versions are held to. The work is in `e2e/record.py`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, ensure};

use super::build::Build;
use super::{output_of, root};

#[derive(clap::Subcommand)]
pub enum Subject {
    /// Renew the baselines of the API and the command line, unless that would record a break
    Interface,
    /// Have this version write a data folder, for every later one to open. It needs root
    Data,
}

pub fn run(subject: &Subject) -> anyhow::Result<()> {
    let (root, pult) = (root()?, Build::with("--test=it")?.pult()?);
    let python_bin = output_of(&mut Command::new(root.join("tools/python-env")))?;
    let mut python = Command::new(Path::new(python_bin.trim_end()).join("python"));
    python.arg(root.join("e2e/record.py")).env("E2E_PULT", pult).env("E2E_SAMPLES", "");
    match subject {
        Subject::Interface => python.arg("interface"),
        Subject::Data => {
            output_of(&mut Command::new(root.join("tools/fleet-tools")))?;
            python.arg("data")
        }
    };
    ensure!(python.status().context("cannot start Python")?.success(), "nothing was recorded");
    Ok(())
}
