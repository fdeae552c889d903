//! Tests pult against a real model and the official clients. The tests themselves are in `e2e/`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use serde_json::Value;

#[derive(clap::Args)]
pub struct Args {
    /// The folder whose `flows/` holds Langflow's starter flows [default: ../shared/samples]
    #[arg(long, env = "PULT_SAMPLES", value_name = "DIR")]
    samples: Option<PathBuf>,
    /// Passed to pytest, as in `cargo xtask e2e -- -k streamed`
    #[arg(last = true)]
    pytest: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is not in a workspace")?;
    let samples = args.samples.clone().unwrap_or_else(|| root.join("../shared/samples"));
    ensure!(
        samples.join("flows/basic-prompting.json").is_file(),
        "{} has no flows/basic-prompting.json; name the samples folder with --samples (see e2e/README.md)",
        samples.display()
    );

    output_of(Command::new(root.join("tools/test-model")).arg("install"))?;
    let python_bin = output_of(&mut Command::new(root.join("tools/python-env")))?;
    let pult = build(root)?;

    let status = Command::new(Path::new(python_bin.trim_end()).join("pytest"))
        .args(&args.pytest)
        .current_dir(root.join("e2e"))
        .env("E2E_PULT", pult)
        .env("E2E_SAMPLES", samples.canonicalize()?)
        .status()
        .context("cannot start pytest")?;
    ensure!(status.success(), "the end-to-end tests failed");
    Ok(())
}

/// Builds the debug binary, and asks cargo where it is.
fn build(root: &Path) -> anyhow::Result<PathBuf> {
    let messages = output_of(
        Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
            .args(["build", "--package", "pult", "--message-format", "json-render-diagnostics"])
            .current_dir(root),
    )?;
    messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}

pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
