//! Commands a second on each store and engine, and PostgreSQL's beside `pgbench`.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use pult_api::secret::random_id;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;

use super::api::Api;
use super::installation::serve;
use super::process::Process;
use super::report::{Finding, Report, Target, quantile, rounded};
use super::rig::{Cores, Rig, output_of};
use crate::services::{Kind, Service, program};

/// Also pgbench's scale, since its clients contend for one row at a smaller one.
const CLIENTS: usize = 16;

pub fn beside_pgbench(rig: &Rig, report: &mut Report) -> Result<()> {
    let start = |kind| rig.on_both_cores(|| Service::start_in(rig.folder()?, kind, &[]));
    let postgres = start(Kind::Postgres)?;
    let pgbench = Pgbench::prepare(&postgres)?;
    let journal = Plane::start(rig, &["--database", &new_database(&postgres, "journal")?])?;
    let rounds = (0..rig.rounds).map(|_| Ok([journal.rate(rig.seconds)?, pgbench.rate(rig.seconds)?]));
    let rounds = rounds.collect::<Result<Vec<_>>>()?;
    drop(journal);
    let [ours, theirs] = [0, 1].map(|side| quantile(rounds.iter().map(|round| round[side]), 0.5));
    let name = format!("Commands on PostgreSQL with the journal, beside pgbench, {CLIENTS} clients");
    report.add(Finding {
        ratio: quantile(rounds.iter().map(|[ours, theirs]| ours / theirs), 0.5),
        ..Finding::new(&name, "a second", [("pult", ours), ("pgbench", theirs)], Target::AtLeast(0.3))
    });

    let median = |options: &[&str]| {
        let plane = Plane::start(rig, options)?;
        let rates = (0..rig.rounds).map(|_| plane.rate(rig.seconds)).collect::<Result<Vec<_>>>()?;
        anyhow::Ok(rounded(quantile(rates, 0.5)))
    };
    let sqlite = median(&[])?;
    let temporal = start(Kind::Temporal)?;
    let sqlite_temporal = median(&["--temporal", &temporal.url()])?;
    let database = new_database(&postgres, "temporal")?;
    let postgres_temporal = median(&["--temporal", &temporal.url(), "--database", &database])?;
    report.note(format!(
        "Commands a second with the journal: {sqlite} on SQLite, {} on PostgreSQL. \
         With Temporal's development server: {sqlite_temporal} and {postgres_temporal}.",
        rounded(ours)
    ));
    Ok(())
}

fn new_database(postgres: &Service, name: &str) -> Result<String> {
    let url = postgres.url();
    output_of(program("psql")?.args([&url, "--command", &format!("CREATE DATABASE {name}")]))?;
    Ok(format!("{}{name}", url.trim_end_matches("postgres")))
}

struct Plane {
    _process: Process,
    address: SocketAddr,
    token: String,
    _folder: TempDir,
}

impl Plane {
    fn start(rig: &Rig, options: &[&str]) -> Result<Self> {
        let folder = rig.folder()?;
        let (process, address, token) = serve(rig, folder.path(), Cores::Both, options)?;
        let plane = Self { _process: process, address, token, _folder: folder };
        plane.rate(1).context("the warm-up failed")?;
        Ok(plane)
    }

    /// Each client creates a tier, waits until the replicas have confirmed it, and creates the next.
    /// A withdrawal would not do, since it does not wait for Temporal.
    fn rate(&self, seconds: u32) -> Result<f64> {
        let clients =
            (0..CLIENTS).map(|_| Api::new(self.address, &self.token)).collect::<Result<Vec<_>>>()?;
        let started = Instant::now();
        let work = |api: Api| {
            let mut succeeded = 0_u32;
            while started.elapsed() < Duration::from_secs(seconds.into()) {
                let tier = json!({"id": random_id("tier"), "requestsPerMinute": 60, "tokensPerMinute": 1000});
                api.command(Method::POST, "/tiers", tier)?;
                succeeded += 1;
            }
            anyhow::Ok(succeeded)
        };
        let succeeded = thread::scope(|scope| {
            let clients: Vec<_> = clients.into_iter().map(|api| scope.spawn(move || work(api))).collect();
            let counts =
                clients.into_iter().map(|client| client.join().map_err(|_| anyhow!("a client crashed"))?);
            counts.sum::<Result<u32>>()
        })?;
        Ok(f64::from(succeeded) / started.elapsed().as_secs_f64())
    }
}

struct Pgbench {
    url: String,
}

impl Pgbench {
    fn prepare(postgres: &Service) -> Result<Self> {
        let url = new_database(postgres, "pgbench")?;
        output_of(program("pgbench")?.args([
            "--initialize",
            "--quiet",
            &format!("--scale={CLIENTS}"),
            &url,
        ]))?;
        // Or the load's pages would be written out during the rounds.
        output_of(program("psql")?.args([&url, "--command", "CHECKPOINT"]))?;
        let pgbench = Self { url };
        pgbench.rate(1)?;
        Ok(pgbench)
    }

    fn rate(&self, seconds: u32) -> Result<f64> {
        let options =
            ["--no-vacuum", &format!("--client={CLIENTS}"), &format!("--time={seconds}"), &self.url];
        let summary = String::from_utf8(output_of(program("pgbench")?.args(options))?)?;
        let rate =
            summary.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()?.parse().ok());
        rate.with_context(|| format!("pgbench reported no rate:\n{summary}"))
    }
}
