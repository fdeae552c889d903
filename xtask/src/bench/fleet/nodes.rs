//! What a node costs its machine, and what many cost their server.

use std::collections::HashSet;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;

use super::{Fleet, check_work, machine_id};
use crate::bench::process::{Process, proportional_bytes};
use crate::bench::report::{Finding, Report, Target, milliseconds, quantile};
use crate::bench::rig::{Cores, Rig};

const ROUNDS_OF_WORK: u32 = 10;
const READS: usize = 50;

/// By default a minute, in which a link that nobody kept alive would end.
fn rest(rig: &Rig) -> Duration {
    Duration::from_secs(30) * rig.seconds
}

/// Gives the share of one core that the process used meanwhile, in percent.
fn watch(process: &Process, rest: Duration) -> Result<f64> {
    let before = process.cpu_seconds()?;
    thread::sleep(rest);
    Ok((process.cpu_seconds()? - before) / rest.as_secs_f64() * 100.0)
}

pub fn idle(rig: &Rig, report: &mut Report) -> Result<()> {
    let fleet = Fleet::with_nodes(rig, 1)?;
    let (node, link) = (&fleet.nodes[0], fleet.links()?);
    let fresh = node.resident_bytes()? / 1e6;
    for round in 1..=ROUNDS_OF_WORK {
        fleet.configure(round)?;
        fleet.run_command(round)?;
    }
    check_work(&fleet.roots(), 1, ROUNDS_OF_WORK)?;
    let busy = watch(node, rest(rig))?;
    let (resident, proportional) = (node.resident_bytes()? / 1e6, proportional_bytes(node.id())? / 1e6);
    ensure!(fleet.links()? == link, "the idle node has lost its link");
    report.add(Finding::within("Memory of an idle node", "MB", resident.max(fresh), 15.0));
    report.note(format!(
        "An idle node: its resident set is {fresh:.1} MB once it has connected, and {resident:.1} MB after \
         {ROUNDS_OF_WORK} configures and jobs, when its proportional set is {proportional:.1} MB. It uses {busy:.2}% of a core."
    ));
    Ok(())
}

pub fn many(rig: &Rig, report: &mut Report) -> Result<()> {
    let (mut fleet, count) = (Fleet::start(rig)?, rig.simulated_nodes);
    let folder = fleet.folder.path().to_owned();
    fs::write(folder.join("tokens"), fleet.add_machines(count)?.join("\n"))?;
    let without_links = fleet.server.resident_bytes()?;
    let mut command = rig.command(Cores::Both, &rig.pult, &folder);
    command
        .args(["simulate-nodes", "--control-plane", &fleet.url(), "--tokens", "tokens"])
        .env("TMPDIR", &folder);
    fleet.nodes.push(Process::start(&mut command, &folder.join("nodes.log"))?);
    let connecting_ms = milliseconds(|| fleet.wait_for_nodes(count))?;
    let first: HashSet<_> = fleet.links()?.into_iter().collect();

    let busy = watch(&fleet.server, rest(rig))?;
    let resident = fleet.server.resident_bytes()?;
    let read = |number| {
        let machine =
            fleet.api.send(Method::GET, &format!("/machines/{}", machine_id(number % count)), None)?;
        ensure!(machine["state"]["status"] == "ready", "a machine is not ready: {machine}");
        Ok(())
    };
    let reads = (0..READS).map(|number| milliseconds(|| read(number))).collect::<Result<Vec<_>>>()?;
    let job_ms = milliseconds(|| fleet.run(&["job", "run", "--all", "--id", "all", "--", "true"]).map(drop))?;

    let job = fleet.api.send(Method::GET, "/jobs/all", None)?;
    let results = job["state"]["results"].as_array().context("the job has no results")?;
    let answered: HashSet<_> = results
        .iter()
        .filter(|it| it["status"] == "succeeded")
        .filter_map(|it| it["machineId"].as_str())
        .collect();
    let is_held = |link: &&(String, String)| first.contains(link) && answered.contains(link.0.as_str());
    let figures =
        [("held", fleet.links()?.iter().filter(is_held).count() as f64), ("simulated", count as f64)];
    report.add(Finding::new(
        "Nodes that keep their link and answer a job",
        "nodes",
        figures,
        Target::AtLeast(1.0),
    ));

    let fleet = fleet.restart(|_| Ok(()))?;
    let return_ms = milliseconds(|| fleet.wait_for_links(count, |link| !first.contains(link)))?;
    report.note(format!(
        "{count} nodes connected in {:.1} s. Over the next {} s the server used {busy:.1}% of a core, and then had {:.0} MB, \
         {:.0} KB more for each link. Reading a machine took {:.1} ms, and a job on all {:.1} s. \
         After a restart of the server, all were back in {:.1} s.",
        connecting_ms / 1e3,
        rest(rig).as_secs(),
        resident / 1e6,
        (resident - without_links) / count as f64 / 1e3,
        quantile(reads, 0.5),
        job_ms / 1e3,
        return_ms / 1e3,
    ));
    Ok(())
}
