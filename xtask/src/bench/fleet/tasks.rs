//! Whether machines and tasks are read as quickly with many finished tasks as with few.

use std::fs;

use anyhow::{Context as _, Result, ensure};
use reqwest::Method;
use serde_json::Value;

use super::{Fleet, check_work, machine_id};
use crate::bench::installation::work_on_store;
use crate::bench::report::{Finding, Report, Target, quantile};
use crate::bench::rig::{Cores, Rig, output_of};
use crate::bench::scale::{CALLS_A_ROUND, in_turns};

const FEW: usize = 100;
/// Of jobs, which are half of the tasks, so that the smaller store fills it too.
const PAGE: usize = 50;
const LONGEST_PAGE: usize = 10_000;

pub fn reads(rig: &Rig, report: &mut Report) -> Result<()> {
    let fleets = [with_tasks(rig, rig.tasks)?, with_tasks(rig, FEW)?];
    let machine = format!("/machines/{}", machine_id(0));
    let guid = fleets[0].api.send(Method::GET, &machine, None)?["guid"].take();
    let guid = guid.as_str().context("the machine has no guid")?;
    let count = |items: &Value, pointer, status| {
        items
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it.pointer(pointer).is_some_and(|it| it == status))
            .count()
    };
    let through_model_api = |path: &str, is_right: &dyn Fn(&Value) -> bool| {
        let mut took = [Vec::new(), Vec::new()];
        for _ in 0..rig.rounds {
            for (fleet, took) in fleets.iter().zip(&mut took) {
                // The first call pays for the handshake.
                for call in curl(fleet, path, CALLS_A_ROUND + 1)?.into_iter().skip(1) {
                    ensure!(is_right(&call.answer), "{path} gave {}", call.answer);
                    took.push(call.milliseconds);
                }
            }
        }
        Ok(took.map(|took| quantile(took, 0.5)))
    };
    let through_api = |path: &str, is_right: &dyn Fn(&Value) -> bool| {
        let check = |_, answer: &Value| {
            ensure!(is_right(answer), "{path} gave {answer}");
            Ok(())
        };
        in_turns(rig.rounds * CALLS_A_ROUND, |side| fleets[side].api.send(Method::GET, path, None), check)
    };
    for (what, [many, few]) in [
        ("A machine", through_api(&machine, &|it| it["guid"] == guid)?),
        (
            "A page of jobs",
            through_api(&format!("/jobs?limit={PAGE}"), &|it| {
                count(&it["items"], "/state/status", "succeeded") == PAGE
            })?,
        ),
        (
            "A machine by the Model API",
            through_model_api(&format!("/model/machine/{guid}/"), &|it| it["machine"]["guid"] == guid)?,
        ),
        (
            "A page of tasks by the Model API",
            through_model_api(&format!("/model/task/?limit={FEW}"), &|it| {
                count(&it["task"], "/status", "SUCCESS") == FEW
            })?,
        ),
    ] {
        let name = format!("{what}, {} tasks beside {FEW}", rig.tasks);
        report.add(Finding::new(&name, "ms", [("more", many), ("fewer", few)], Target::AtMost(2.0)));
    }
    // Only now, so that it also shows that none were pruned meanwhile.
    for (fleet, stored) in fleets.iter().zip([rig.tasks, FEW]) {
        let listed = count_tasks(fleet)?;
        ensure!(listed == stored, "{stored} tasks were stored, and {listed} are listed");
    }
    Ok(())
}

/// One configure and one job really run on its machine. The other tasks are copies of those two.
fn with_tasks(rig: &Rig, tasks: usize) -> Result<Fleet<'_>> {
    let fleet = Fleet::with_nodes(rig, 1)?;
    fleet.configure(1)?;
    fleet.run_command(1)?;
    check_work(&fleet.roots(), 1, 1)?;
    let earlier = fleet.links()?;
    let fleet = fleet.restart(|folder| work_on_store(folder, "clone-tasks", tasks).map(drop))?;
    fleet.wait_for_links(1, |link| !earlier.contains(link))?;
    fleet.server.wait_until_quiet()?;
    Ok(fleet)
}

fn count_tasks(fleet: &Fleet) -> Result<usize> {
    let (mut next, mut count) = (Some(format!("limit={LONGEST_PAGE}")), 0);
    while let Some(query) = next {
        let page = curl(fleet, &format!("/model/task/?{query}"), 1)?.pop().context("curl made no call")?;
        count += page.answer["task"].as_array().map_or(0, Vec::len);
        next = page.link.split(['?', '>']).nth(1).map(String::from);
    }
    Ok(count)
}

struct Call {
    answer: Value,
    milliseconds: f64,
    link: String,
}

/// Calls the Model API several times on one connection, as timed by curl.
fn curl(fleet: &Fleet, path: &str, times: u32) -> Result<Vec<Call>> {
    let data = fleet.folder.path().join("data");
    let url = fs::read_to_string(data.join("model-api.url"))?.trim().trim_end_matches('/').to_owned() + path;
    let mut command = fleet.rig.command(Cores::Both, "curl", &data.join("ssl"));
    command.args(["--disable", "--silent", "--show-error", "--fail", "--fail-early"]);
    command.args(["--cacert", "ca.cert", "--cert", "machine.cert", "--key", "machine.key"]);
    // No answer holds these control characters as they are.
    command
        .args(["--write-out", "\u{1f}%{time_total}\u{1f}%header{link}\u{1e}"])
        .args(vec![url; times as usize]);
    let parse = |call: &str| {
        let [answer, seconds, link] = call.split('\u{1f}').collect::<Vec<_>>()[..] else {
            anyhow::bail!("curl printed {call:?}");
        };
        Ok(Call {
            answer: serde_json::from_str(answer)?,
            milliseconds: seconds.parse::<f64>()? * 1e3,
            link: link.into(),
        })
    };
    String::from_utf8(output_of(&mut command)?)?.split_terminator('\u{1e}').map(parse).collect()
}
