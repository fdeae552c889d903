//! The gateway beside nginx as a plain proxy, on the same core and the same mock upstream.
//!
//! The load shares the machine, so the measure is requests for each second of a proxy's own CPU time.

mod load;
mod mock;
mod process;
mod proxies;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, bail, ensure};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use self::load::{Load, Sample};
use self::mock::Mock;
use self::proxies::{Proxy, Pult};

const BODY_SIZES: [(&str, usize); 2] = [("200 B", 200), ("100 KB", 100_000)];
const LEAST_RATIO: f64 = 0.5;
const MOST_IDLE_MB: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    /// How many times each proxy is measured at each body size
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each measurement lasts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Measure this binary instead of building one
    #[arg(long, value_name = "FILE")]
    pult: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let (nginx, wrk) = (find_tool("nginx")?, find_tool("wrk")?);
    let binary = args.pult.clone().map_or_else(build, Ok)?;
    let proxy_core = keep_to_one_core()?;
    let folder = tempfile::tempdir()?;

    let mock = Mock::start()?;
    let pult = Pult::start(&binary, folder.path(), proxy_core, &mock)?;
    let nginx = Proxy::nginx(&nginx, folder.path(), proxy_core, &mock)?;
    let idle_mb = [nginx.process.resident_mb()?, pult.gateway.process.resident_mb()?];

    println!(
        "| Body | Proxy | Requests a CPU second | CPU µs a request | Requests a second | p50 ms | p99 ms |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    let (mut answered, mut ratios) = (0, Vec::new());
    for (size, bytes) in BODY_SIZES {
        let load = Load::new(&wrk, folder.path(), bytes, &pult.key)?;
        load.measure(&nginx, 1)?;
        answered += load.measure(&pult.gateway, 1)?.requests;
        // In turns, so that a change in the machine's mood meets both.
        let rounds = (0..args.rounds)
            .map(|_| Ok([load.measure(&nginx, args.seconds)?, load.measure(&pult.gateway, args.seconds)?]))
            .collect::<Result<Vec<_>>>()?;
        answered += rounds.iter().map(|[_, ours]| ours.requests).sum::<u64>();
        for (index, proxy) in ["nginx", "pult"].into_iter().enumerate() {
            print_row(size, proxy, &rounds.iter().map(|round| &round[index]).collect::<Vec<_>>());
        }
        ratios.push((
            size,
            sorted(rounds.iter().map(|[theirs, ours]| ours.per_cpu_second / theirs.per_cpu_second)),
        ));
    }

    println!();
    for (size, ratios) in &ratios {
        let (least, most) = (ratios[0], ratios[ratios.len() - 1]);
        println!("{size}: {:.2} of nginx (rounds from {least:.2} to {most:.2})", median(ratios));
    }
    println!("Resident when idle: nginx {:.1} MB, pult {:.1} MB", idle_mb[0], idle_mb[1]);
    let loaded_mb = [nginx.process.resident_mb()?, pult.gateway.process.resident_mb()?];
    println!("Resident after the load: nginx {:.1} MB, pult {:.1} MB", loaded_mb[0], loaded_mb[1]);
    println!("Usage: {} requests counted, as served", pult.check_usage(answered, &mock)?);

    for (size, ratios) in &ratios {
        ensure!(median(ratios) >= LEAST_RATIO, "at {size}, the gateway is below {LEAST_RATIO} of nginx");
    }
    ensure!(idle_mb[1] <= MOST_IDLE_MB, "the idle gateway takes more than {MOST_IDLE_MB} MB");
    Ok(())
}

fn print_row(size: &str, proxy: &str, samples: &[&Sample]) {
    let middle = |figure: fn(&Sample) -> f64| median(&sorted(samples.iter().map(|sample| figure(sample))));
    let per_cpu_second = middle(|sample| sample.per_cpu_second);
    println!(
        "| {size} | {proxy} | {per_cpu_second:.0} | {:.1} | {:.0} | {:.2} | {:.2} |",
        1e6 / per_cpu_second,
        middle(|sample| sample.per_second),
        middle(|sample| sample.p50_ms),
        middle(|sample| sample.p99_ms),
    );
}

fn sorted(figures: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    figures
}

fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}

fn find_tool(name: &str) -> Result<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&path).chain(["/usr/sbin".into()]).map(|folder| folder.join(name));
    places.find(|place| place.is_file()).with_context(|| {
        format!("{name} is missing; on Debian or Ubuntu, run: sudo apt-get install nginx wrk")
    })
}

fn build() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .args(["build", "--release", "--package", "pult", "--message-format", "json-render-diagnostics"])
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the release build failed");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
    let mut executables =
        messages.flatten().filter_map(|message| message["executable"].as_str().map(PathBuf::from));
    executables.next().context("the release build made no binary")
}

/// Confines this thread, and whatever it starts, to one core. Returns another, for the proxies.
fn keep_to_one_core() -> Result<usize> {
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| allowed.is_set(*core)).collect();
    let [own, .., other] = cores[..] else { bail!("the benchmark needs two cores") };
    let mut only_own = CpuSet::new();
    only_own.set(own);
    sched_setaffinity(None, &only_own)?;
    Ok(other)
}
