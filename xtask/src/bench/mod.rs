//! The speed and size of the gateway, of agents, of the fleet and of pipelines, each beside a peer or a limit. `docs/benchmarks.md` has the method.

mod agents;
pub mod api;
mod blobs;
mod chart;
mod commands;
mod fleet;
pub mod installation;
mod load;
pub mod mock;
mod operator;
mod peers;
mod pipelines;
pub mod process;
pub mod report;
mod restore;
mod revocation;
pub mod rig;
mod scale;
mod shared_limits;
mod streams;
mod throughput;

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use clap::{Args as _, FromArgMatches as _, ValueEnum};

use self::report::Report;
use self::rig::Rig;

#[derive(clap::Args)]
pub struct Args {
    /// Take only these measures
    #[arg(long, value_delimiter = ',', value_name = "MEASURE")]
    only: Vec<Measure>,
    /// How many times each side of a comparison is measured
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// How long each measurement lasts
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// How many agents run at once
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(2..))]
    agents: u32,
    /// How many requests the larger store of `usage` holds; the other has a tenth
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(10..))]
    requests: u32,
    /// How many keys the larger store of `key-page` and that of `restore` hold; that of `console` has a tenth
    #[arg(long, default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1000..))]
    keys: u32,
    /// On how many nodes, and how many hosts of Ansible's, `jobs` runs
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    nodes: u32,
    /// How many nodes `many-nodes` simulates
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    simulated_nodes: u32,
    /// How many finished tasks the larger store of `tasks` holds; the other has 100
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(100..))]
    tasks: u32,
    /// How many completed activities the larger run of `resume` has; the other has a tenth
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(20..100_000))]
    activities: u32,
    /// How large the blob of `blobs` is
    #[arg(long, default_value_t = 2048, value_parser = clap::value_parser!(u64).range(64..))]
    blob_megabytes: u64,
    /// Measure this binary instead of building one. `activities` and `resume` need `chain` beside it
    #[arg(long, value_name = "FILE")]
    pult: Option<PathBuf>,
    /// Draw the results in this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Measure {
    /// Requests of 200 B, beside nginx
    Small,
    /// Requests of 100 KB, beside nginx
    Large,
    /// Streams of 100 chunks, beside nginx
    Chunks,
    /// The control plane's CPU time for recording a request
    Recording,
    /// Requests of 200 B, beside LiteLLM and TensorZero
    Gateways,
    /// 1,000,000 keys beside 10
    Keys,
    /// The memory of an idle gateway, of 5,000 open streams, and of stalled readers
    Memory,
    /// A limit that 3 gateways share through Valkey, and their throughput beside local limits
    SharedLimits,
    /// Verified revocation, with 3 replicas and 100,000 keys
    Revocation,
    /// Commands a second on each store and engine, beside pgbench
    Commands,
    /// An agent's memory, call and start, beside `lfx serve`, and 200 agents at once
    Agents,
    /// A month's usage by model, at 10,000,000 requests beside 1,000,000
    Usage,
    /// A page of keys, at 1,000,000 keys beside 1,000
    KeyPage,
    /// The console's list of keys and a search in it, at 100,000 keys beside 100
    Console,
    /// Backing up and restoring 1,000,000 keys, on SQLite and on PostgreSQL
    Restore,
    /// The memory of an idle operator, on a test cluster. It needs root
    Operator,
    /// A rendered file and a command on 50 nodes, beside `ansible-playbook`
    Jobs,
    /// The memory of an idle node
    IdleNode,
    /// One server with 5,000 simulated nodes
    ManyNodes,
    /// Reading a machine and a page of tasks, at 100,000 finished tasks beside 100
    Tasks,
    /// A blob of 2 GB up and down, beside `sha256sum`, and the memory that it takes
    Blobs,
    /// An activity's overhead, beside Temporal
    Activities,
    /// Resuming a run of 10,000 completed activities, beside 1,000
    Resume,
}

impl Measure {
    const fn tools(self) -> &'static [&'static str] {
        match self {
            Self::Jobs | Self::Activities => &["python3"],
            Self::IdleNode | Self::ManyNodes | Self::Resume => &[],
            Self::Blobs => &["sha256sum"],
            Self::Tasks => &["python3", "curl"],
            _ => &["nginx", "wrk", "python3"],
        }
    }

    fn take(self, rig: &Rig, report: &mut Report) -> Result<()> {
        match self {
            Self::Small => throughput::beside_nginx(rig, report, load::SMALL),
            Self::Large => throughput::beside_nginx(rig, report, load::LARGE),
            Self::Chunks => throughput::beside_nginx(rig, report, load::STREAMED),
            Self::Recording => throughput::recording(rig, report),
            Self::Gateways => throughput::beside_gateways(rig, report),
            Self::Keys => throughput::many_keys(rig, report),
            Self::Memory => streams::memory(rig, report),
            Self::SharedLimits => shared_limits::beside_local_limits(rig, report),
            Self::Commands => commands::beside_pgbench(rig, report),
            Self::Agents => agents::beside_lfx(rig, report),
            Self::Usage => scale::month_of_usage(rig, report),
            Self::KeyPage => scale::page_of_keys(rig, report),
            Self::Console => scale::console(rig, report),
            Self::Restore => restore::until_a_key_answers(rig, report),
            Self::Operator => operator::memory(rig, report),
            Self::Revocation => revocation::latency(rig, report),
            Self::Jobs => fleet::jobs::beside_ansible(rig, report),
            Self::IdleNode => fleet::nodes::idle(rig, report),
            Self::ManyNodes => fleet::nodes::many(rig, report),
            Self::Tasks => fleet::tasks::reads(rig, report),
            Self::Blobs => blobs::up_and_down(rig, report),
            Self::Activities => pipelines::beside_temporal(rig, report),
            Self::Resume => pipelines::resume(rig, report),
        }
    }
}

/// For a task that takes no sizes. Without a binary, it builds one.
pub fn rig_for(pult: Option<PathBuf>) -> Result<Rig> {
    let defaults = Args::augment_args(clap::Command::new("bench")).try_get_matches_from(["bench"])?;
    Rig::new(&Args { pult, ..Args::from_arg_matches(&defaults)? })
}

pub fn run(args: &Args) -> Result<()> {
    let is_chosen = |measure: &&Measure| args.only.is_empty() || args.only.contains(measure);
    let chosen = Measure::value_variants().iter().filter(is_chosen);
    for tool in chosen.clone().flat_map(|measure| measure.tools()) {
        rig::find_tool(tool)?;
    }
    let rig = Rig::new(args)?;
    let (mut report, mut failures) = (Report::default(), Vec::new());
    for measure in chosen {
        let started = Instant::now();
        if let Err(error) = measure.take(&rig, &mut report) {
            failures.push(format!("{measure:?} could not be measured: {error:#}"));
        }
        eprintln!("{measure:?} took {:.0?}", started.elapsed());
    }
    print!("{report}");
    if let Some(file) = &args.chart {
        fs::write(file, chart::draw(&report.findings))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    let missed = report.findings.iter().filter(|finding| !finding.is_met());
    failures.extend(missed.map(|finding| format!("missed the target: {}", finding.name)));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
