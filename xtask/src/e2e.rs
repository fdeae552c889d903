//! Tests pult against the real services, a real model and the official clients. Most tests are in `e2e/`.

mod build;
mod clock;
pub mod record;
mod suites;

use std::ffi::OsString;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{panic, thread};

use anyhow::{Context as _, ensure};

use self::build::Build;
use self::clock::Clock;

/// The tests' timeouts and ports are made for no more.
const MOST_LANES: usize = 5;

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
    let (samples, clock) = (samples(args.samples.clone())?, Clock::start());
    let outcome = run_phases(args, &samples, &clock);
    clock.print();
    outcome
}

fn run_phases(args: &Args, samples: &Path, clock: &Clock) -> anyhow::Result<()> {
    let is_whole = args.pytest.is_empty();
    let (build, _) = side_by_side(
        || clock.time("the build", || Build::with(if is_whole { "--tests" } else { "--test=it" })),
        || clock.time("installs", || install(is_whole)),
    )?;
    let pult = build.pult()?;
    let in_python = |name: &str, options: &[&str]| {
        clock.time(name, || {
            let status = pytest(&pult, samples)?.args(options).args(&args.pytest).status();
            let status = status.context("cannot start pytest")?;
            ensure!(status.success(), "pytest ended with {status}");
            Ok(())
        })
    };
    if !is_whole {
        return in_python("pytest", &[]);
    }
    let lanes = MOST_LANES.min(thread::available_parallelism().map_or(1, NonZero::get) + 1);
    let lanes = format!("--numprocesses={lanes}");
    // The lanes fill the cores, so anything beside them would only make tests time out.
    let in_lanes =
        in_python("pytest", &["-m", "not alone", &lanes, "--dist=loadgroup", "--no-loadscope-reorder"]);
    let alone = in_python("pytest, alone", &["-m", "alone"]);
    let in_rust = suites::run(&build, clock);
    let faults = clock.time("the fault test", || crate::faults::run_briefly(&pult));
    in_lanes.and(alone).and(in_rust).and(faults)
}

/// For a part of the tests, only what they cannot install for themselves.
fn install(is_whole: bool) -> anyhow::Result<()> {
    let tool = |name: &str| anyhow::Ok(Command::new(root()?.join("tools").join(name)));
    if is_whole {
        output_of(&mut tool("e2e-env")?)?;
    } else {
        output_of(tool("test-model")?.arg("install"))?;
        output_of(&mut tool("fleet-tools")?)?;
    }
    Ok(())
}

/// Both run to their ends, and no error is lost.
fn side_by_side<A, B: Send>(
    first: impl FnOnce() -> anyhow::Result<A>,
    second: impl FnOnce() -> anyhow::Result<B> + Send,
) -> anyhow::Result<(A, B)> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        match (first(), second.join().unwrap_or_else(|cause| panic::resume_unwind(cause))) {
            (Err(first), Err(second)) => Err(second.context(format!("{first:#}, and so did another"))),
            (first, second) => Ok((first?, second?)),
        }
    })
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

pub fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stderr(Stdio::inherit()).output().with_context(|| format!("cannot start {program}"))?;
    ensure!(output.status.success(), "{program} failed ({})", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
