//! What an activity costs beside Temporal, and how the time to resume grows with a run's history.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::fleet::{Fleet, machine_id};
use super::peers::install;
use super::report::{Finding, Report, Target, quantile};
use super::rig::{Cores, Rig};
use crate::services::{Kind, Service};

const TEMPORAL_SDK: &str = "temporalio==1.38.0";
/// In each round's run. The first is not timed.
const ACTIVITIES: u32 = 101;

/// What both sides' chains print.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Chain {
    count: u32,
    seconds_after_first: f64,
}

impl Chain {
    /// Also gives what it said on standard error.
    fn of(command: &mut Command, activities: u32) -> Result<(Self, String)> {
        let output = command.output()?;
        let said = String::from_utf8_lossy(&output.stderr).into_owned();
        let last_words = &said[said.ceil_char_boundary(said.len().saturating_sub(2000))..];
        ensure!(output.status.success(), "the chain failed: {last_words}");
        let chain: Self = serde_json::from_slice(&output.stdout).context("the chain printed no result")?;
        ensure!(chain.count == activities, "{activities} activities counted to {}", chain.count);
        Ok((chain, said))
    }

    fn ms_each(&self) -> f64 {
        self.seconds_after_first * 1e3 / f64::from(self.count - 1)
    }
}

fn fleet(rig: &Rig) -> Result<Fleet<'_>> {
    let fleet = Fleet::with_nodes(rig, 1)?;
    let pipeline = json!({"id": "chain", "grants": {"machineIds": [machine_id(0)]}});
    fleet.api.command(Method::POST, "/pipelines", pipeline)?;
    Ok(fleet)
}

fn leader(rig: &Rig, fleet: &Fleet<'_>, run: &str, activities: u32) -> Result<Command> {
    let binary = rig.pult.with_file_name("chain");
    ensure!(binary.is_file(), "{} is missing; build the package `chain` beside pult", binary.display());
    let input = json!({"machine": machine_id(0), "activities": activities});
    let mut command = fleet.admin_command(&binary);
    command.args(["--run", run, "--take-over", "--input", &input.to_string()]);
    Ok(command)
}

pub fn beside_temporal(rig: &Rig, report: &mut Report) -> Result<()> {
    let (python, folder) = (install(rig, "temporal", TEMPORAL_SDK)?.join("python"), rig.folder()?);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bench/temporal_chain.py");
    let temporal = rig.on_both_cores(|| Service::start_in(rig.folder()?, Kind::Temporal, &[]))?;
    let fleet = fleet(rig)?;
    let take_turns = |round: u32| {
        let (ours, _) =
            Chain::of(&mut leader(rig, &fleet, &format!("round-{round}"), ACTIVITIES)?, ACTIVITIES)?;
        let mut worker = rig.command(Cores::Both, &python, folder.path());
        worker.arg(&script).args([temporal.url(), ACTIVITIES.to_string()]);
        anyhow::Ok([ours.ms_each(), Chain::of(&mut worker, ACTIVITIES)?.0.ms_each()])
    };
    take_turns(0)?;
    let rounds = (1..=rig.rounds).map(take_turns).collect::<Result<Vec<_>>>()?;
    let name = "An activity's overhead, beside Temporal's development server";
    add(report, name, ["pult", "Temporal"], &rounds, Target::AtMost(0.2));
    Ok(())
}

pub fn resume(rig: &Rig, report: &mut Report) -> Result<()> {
    let (fleet, sizes) = (fleet(rig)?, [rig.activities, rig.activities / 10]);
    let lead = |size: u32| {
        let mut command = leader(rig, &fleet, &format!("of-{size}"), size)?;
        let started = Instant::now();
        let (chain, said) = Chain::of(command.env("CHAIN_LEAVE", "1"), size)?;
        anyhow::Ok((started.elapsed().as_secs_f64() * 1e3, chain, said))
    };
    let resume = |size: u32| {
        let (milliseconds, _, said) = lead(size)?;
        // The leader names each step that it did not find in the history.
        let is_replay = said.contains(&format!("after {} steps", size + 1)) && !said.contains("done ");
        ensure!(is_replay, "the run of {size} activities was not only replayed: {said:.500}");
        Ok(milliseconds)
    };
    let first_pass = lead(sizes[0])?.1.ms_each();
    lead(sizes[1])?;
    lead(1)?;
    let (mut rounds, mut starts) = (Vec::new(), Vec::new());
    for _ in 0..rig.rounds {
        rounds.push([resume(sizes[0])?, resume(sizes[1])?]);
        starts.push(resume(1)?);
    }
    let name = format!("Resuming {} completed activities, beside {}", sizes[0], sizes[1]);
    add(report, &name, ["large", "small"], &rounds, Target::AtMost(12.0));
    // A constant part could hide a replay that grows faster than the history.
    let start = quantile(starts, 0.5);
    let [large, small] = [0, 1].map(|side| quantile(rounds.iter().map(|round| round[side]), 0.5) - start);
    report.note(format!(
        "Resuming one activity takes {start:.1} ms. Without that, the two take {large:.1} ms and {small:.1} ms, a ratio of {:.1}. \
         The {} activities took {first_pass:.1} ms each when they ran.",
        large / small,
        sizes[0],
    ));
    Ok(())
}

fn add(report: &mut Report, name: &str, labels: [&'static str; 2], rounds: &[[f64; 2]], target: Target) {
    let ratio = |share| quantile(rounds.iter().map(|[ours, theirs]| ours / theirs), share);
    let figures = [0, 1].map(|side| (labels[side], quantile(rounds.iter().map(|round| round[side]), 0.5)));
    report.add(Finding { ratio: ratio(0.5), ..Finding::new(name, "ms", figures, target) });
    report.note(format!("{name}: the rounds' ratios are {:.3} to {:.3}.", ratio(0.0), ratio(1.0)));
}
