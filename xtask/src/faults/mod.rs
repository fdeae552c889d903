//! Clients against a whole installation while its parts fail, and a check of what they saw.
//! `docs/reference/fault-test.md` has the method.

mod check;
mod clients;
mod cluster;
mod history;
mod inspect;
mod link;
mod node;
mod plan;
mod run;
mod sabotage;
mod story;
mod traffic;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use clap::ValueEnum;
use tempfile::TempDir;

use self::cluster::Cluster;
use self::history::History;
use self::sabotage::Sabotage;
use crate::bench::mock::Mock;

const HISTORY: &str = "history.jsonl";
/// How long anything may take while no fault is in force.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(clap::Args)]
pub struct Args {
    /// Chooses the faults and what the clients do
    #[arg(long, default_value_t = 1, value_name = "N")]
    seed: u64,
    /// How many faults strike
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u16).range(..=2000))]
    faults: u16,
    /// Test this binary instead of building one
    #[arg(long, value_name = "FILE")]
    pult: Option<PathBuf>,
    /// What runs the operations
    #[arg(long, value_enum, default_value_t = Engine::Temporal)]
    engine: Engine,
    /// After a run that passed, break these guarantees (all, if none is named), and expect the checker to say so
    #[arg(long, value_name = "WHAT", value_delimiter = ',', num_args = 0..)]
    sabotage: Option<Vec<Sabotage>>,
    /// Keep the history and the logs also if the run passes
    #[arg(long)]
    keep: bool,
    /// Only check the history of an earlier run
    #[arg(long, value_name = "FILE", exclusive = true)]
    check: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Engine {
    Journal,
    Temporal,
}

impl Args {
    fn sabotages(&self) -> Result<Vec<Sabotage>> {
        let Some(named) = &self.sabotage else { return Ok(Vec::new()) };
        let is_possible =
            |what: &Sabotage| *what != Sabotage::OpenWorkflow || self.engine == Engine::Temporal;
        ensure!(named.iter().all(is_possible), "--sabotage open-workflow needs --engine temporal");
        let all = Sabotage::value_variants().iter().copied().filter(is_possible);
        Ok(all.filter(|what| named.is_empty() || named.contains(what)).collect())
    }
}

/// Two rounds of faults, and then every sabotage.
pub fn run_briefly(pult: &Path) -> Result<()> {
    run(&Args {
        seed: 1,
        faults: 2 * plan::ROUND as u16,
        pult: Some(pult.into()),
        engine: Engine::Temporal,
        sabotage: Some(Vec::new()),
        keep: false,
        check: None,
    })
}

pub fn run(args: &Args) -> Result<()> {
    if let Some(file) = &args.check {
        return run::expect_no_violation(&history::load(file)?);
    }
    let sabotages = args.sabotages()?;
    let pult = args.pult.clone().map_or_else(crate::bench::rig::build, Ok)?;
    // Not under `/tmp`, which may be in memory, where a commit takes no time for a fault to fall into.
    let cache = dirs::cache_dir().context("the user has no cache folder")?.join("pult");
    fs::create_dir_all(&cache)?;
    let folder = TempDir::with_prefix_in("faults-", cache)?;
    let file = folder.path().join(HISTORY);
    let (history, mock) = (Arc::new(History::create(&file)?), Mock::start()?);
    let mut cluster = Cluster::new(folder.path(), &pult, args.engine, &history)?;

    let outcome = tokio::runtime::Runtime::new()?.block_on(async move {
        let outcome = tokio::select! {
            outcome = run::conduct(args, &sabotages, &mut cluster, &mock, &history) => outcome,
            _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
        };
        cluster.stop().await;
        outcome
    });
    if outcome.is_err() || args.keep {
        println!("the history is {}, beside the logs", folder.keep().join(HISTORY).display());
    }
    outcome.with_context(|| format!("the fault test failed with seed {}", args.seed))
}
