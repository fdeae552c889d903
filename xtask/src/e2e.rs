//! Tests pult against the real services, a real model and the official clients. Most tests are in `e2e/`.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use serde_json::Value;

use crate::services::{Kind, Service};

/// One selection for every build here, so that cargo compiles each crate once.
const WITH_EVERY_FEATURE: [&str; 5] =
    ["--package=pult", "--package=evaluation", "--package=chain", "--features=pult/full", "--quiet"];
/// The first three kill the server again and again, and on a shared store each kill costs a lease's 6 s.
/// The fault test does that on PostgreSQL. The table of rights is decided by code that reads no store.
const ONLY_ON_SQLITE: [&str; 4] =
    ["--skip=crashes::", "--skip=chaos::", "--skip=lifecycle::", "--skip=rights::every_route"];
/// A task's step may last for hours, and holds locks by its lease.
const TASKS_ON_TEMPORAL: [&str; 3] =
    ["fleet::jobs::a_timeout_a_cancel", "fleet::config::a_rollout_stops", "fleet::tasks::a_configure_holds"];

#[derive(clap::Args)]
pub struct Args {
    /// The folder whose `flows/` holds Langflow's starter flows [default: ../shared/samples]
    #[arg(long, env = "PULT_SAMPLES", value_name = "DIR")]
    samples: Option<PathBuf>,
    /// Passed to pytest, which then runs alone, as in `cargo xtask e2e -- -k streamed`
    #[arg(last = true)]
    pytest: Vec<OsString>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (root, samples) = (root()?, samples(args.samples.clone())?);
    output_of(Command::new(root.join("tools/test-model")).arg("install"))?;
    output_of(&mut Command::new(root.join("tools/fleet-tools")))?;
    let pult = build(root)?;
    let mut pytest = pytest(&pult, &samples)?;
    if args.pytest.is_empty() {
        run_suites_on_services(root)?;
        crate::faults::run_briefly(&pult)?;
        // Two installs at once would meet at apt's lock.
        output_of(&mut Command::new(root.join("tools/browser")))?;
        output_of(Command::new(root.join("tools/test-cluster")).arg("install"))?;
        // The tests mostly wait, so one process takes the cluster's and the other the rest.
        pytest.args(["--numprocesses=2", "--dist=loadgroup"]);
    }
    let status = pytest.args(&args.pytest).status().context("cannot start pytest")?;
    ensure!(status.success(), "the end-to-end tests failed");
    Ok(())
}

pub fn root() -> anyhow::Result<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask is not in a workspace")
}

pub fn samples(named: Option<PathBuf>) -> anyhow::Result<PathBuf> {
    let samples = named.unwrap_or(root()?.join("../shared/samples"));
    ensure!(
        samples.join("flows/basic-prompting.json").is_file(),
        "{} has no flows/basic-prompting.json; name the samples folder in PULT_SAMPLES (see e2e/README.md)",
        samples.display()
    );
    Ok(samples.canonicalize()?)
}

/// Installs pytest, if it is missing, and sets it up to test this binary.
pub fn pytest(pult: &Path, samples: &Path) -> anyhow::Result<Command> {
    let python_bin = output_of(&mut Command::new(root()?.join("tools/python-env")))?;
    let mut command = Command::new(Path::new(python_bin.trim_end()).join("pytest"));
    command.current_dir(root()?.join("e2e")).env("E2E_PULT", pult).env("E2E_SAMPLES", samples);
    Ok(command)
}

fn cargo(root: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.arg(subcommand).args(WITH_EVERY_FEATURE).current_dir(root);
    command
}

/// Builds the debug binary, with the pipelines beside it, and asks cargo where it is.
fn build(root: &Path) -> anyhow::Result<PathBuf> {
    output_of(cargo(root, "build").args(["--test=it", "--bins", "--message-format=json-render-diagnostics"]))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "pult")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}

/// The suites of `cargo test`, unchanged, on each part's other implementation.
fn run_suites_on_services(root: &Path) -> anyhow::Result<()> {
    let postgres = Service::start(Kind::Postgres, &["--fsync=off"])?;
    let (temporal, valkey) = (Service::start(Kind::Temporal, &[])?, Service::start(Kind::Valkey, &[])?);
    let on_postgres = ("PULT_TEST_POSTGRES", postgres.url());
    let (on_temporal, on_valkey) =
        (("PULT_TEST_TEMPORAL", temporal.url()), ("PULT_TEST_VALKEY", valkey.url()));
    let spicedb = Service::start(Kind::SpiceDb, &[])?;
    let on_spicedb = ("PULT_TEST_SPICEDB", spicedb.url());
    let suites: [(&[_], &[_], &[_]); 6] = [
        (&[&on_postgres], &["--package=pult-store", "--package=pult-engine", "--lib"], &[]),
        (&[&on_postgres, &on_temporal], &["--package=pult-engine", "--lib"], &[]),
        (&[&on_valkey], &["--package=pult-replica", "--lib"], &["limit_tests"]),
        (&[&on_postgres], &["--test=it"], &ONLY_ON_SQLITE),
        (&[&on_temporal], &["--test=it"], &TASKS_ON_TEMPORAL),
        (&[&on_spicedb], &["--test=it"], &["permissions::", "rights::"]),
    ];
    for (variables, selection, filters) in suites {
        let names: Vec<_> = variables.iter().map(|(name, _)| *name).collect();
        let suite = format!("{} with {}", selection.join(" "), names.join(" and "));
        println!("{suite}");
        let mut test = cargo(root, "test");
        test.args(selection).arg("--").args(filters).envs(variables.iter().map(|(name, url)| (name, url)));
        ensure!(test.status()?.success(), "the tests failed: {suite}");
    }
    Ok(())
}

pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
