//! Whether the control plane's answers stay quick as its store grows.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pult_api::time::Time;
use reqwest::Method;
use serde_json::Value;

use super::installation::{Installation, id_of};
use super::mock::Mock;
use super::report::{Finding, Report, Target, quantile};
use super::rig::{Cores, Rig};

const KEYS_IN_USE: u32 = 1000;
pub const CALLS_A_ROUND: u32 = 20;
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);
const PAGE: usize = 100;
const CONSOLE_PAGE: usize = 50;

pub fn month_of_usage(rig: &Rig, report: &mut Report) -> Result<()> {
    let mock = Mock::start()?;
    let sizes = [rig.requests, rig.requests / 10];
    // Neither end is on a whole hour or day, so the report needs rows of every span.
    let to =
        pult_api::budget::Period::Minutes(24 * 60).window(Time::now()).start - Duration::from_secs(690 * 60);
    let start = |requests| {
        let usage = format!("{requests}:{}:{}", (to - MONTH).millis(), to.millis());
        Installation::with_usage(rig, &mock, KEYS_IN_USE, Some(&usage), Cores::Both)
    };
    let installations = [start(sizes[0])?, start(sizes[1])?];
    let check = |side: usize, answer: &Value| {
        let items = answer["items"].as_array().into_iter().flatten();
        let counted: u64 = items.filter_map(|item| item["requests"].as_u64()).sum();
        ensure!(
            counted == u64::from(sizes[side]),
            "{} requests were recorded, and {counted} reported",
            sizes[side]
        );
        Ok(())
    };
    let path = |groups| format!("/usage?from={}&to={to}&groupBy={groups}", to - MONTH);
    let [many, few] = medians(&installations, &path("model"), rig.rounds * CALLS_A_ROUND, check)?;
    let name = format!("A month's usage by model, {} requests beside {}", sizes[0], sizes[1]);
    report.add(Finding::new(&name, "ms", [("more", many), ("fewer", few)], Target::AtMost(2.0)));
    let [many, few] = medians(&installations, &path("key"), rig.rounds, check)?;
    report.note(format!("The same month by key, for {KEYS_IN_USE} keys: {many:.0} ms beside {few:.0} ms."));
    Ok(())
}

pub fn page_of_keys(rig: &Rig, report: &mut Report) -> Result<()> {
    let mock = Mock::start()?;
    let sizes = [rig.keys, 1000];
    let start = |keys| Installation::start(rig, &mock, keys, Cores::Both);
    let installations = [start(sizes[0])?, start(sizes[1])?];
    let check = |_, answer: &Value| {
        ensure!(answer["items"].as_array().map(Vec::len) == Some(PAGE), "a page of keys is not full");
        Ok(())
    };
    let [many, few] =
        medians(&installations, &format!("/keys?limit={PAGE}"), rig.rounds * CALLS_A_ROUND, check)?;
    let name = format!("A page of keys, {} keys beside {}", sizes[0], sizes[1]);
    report.add(Finding::new(&name, "ms", [("more", many), ("fewer", few)], Target::AtMost(2.0)));
    Ok(())
}

pub fn console(rig: &Rig, report: &mut Report) -> Result<()> {
    let mock = Mock::start()?;
    let sizes = [rig.keys / 10, 100];
    let start = |keys| Installation::start(rig, &mock, keys, Cores::Both);
    let installations = [start(sizes[0])?, start(sizes[1])?];
    let sessions = [installations[0].console_session()?, installations[1].console_session()?];
    // Every key matches the broad searches, which is the worst case for one that sorts its matches.
    for (what, search, rows) in [
        ("list of keys", "", CONSOLE_PAGE),
        ("search that all ids match", "key-", CONSOLE_PAGE),
        ("search that all owners match", "bench", CONSOLE_PAGE),
        ("search for one key", &id_of(99), 1),
    ] {
        let path = format!("/console/keys?search={search}");
        let ask = |side: usize| installations[side].api.console_page(&path, &sessions[side]);
        let check = |_, page: &String| {
            let found = page.matches("name=\"ids\"").count();
            ensure!(found == rows, "{path} has {found} rows, not {rows}");
            Ok(())
        };
        let [many, few] = in_turns(rig.rounds * CALLS_A_ROUND, ask, check)?;
        let name = format!("The console's {what}, {} keys beside {}", sizes[0], sizes[1]);
        report.add(Finding::new(&name, "ms", [("more", many), ("fewer", few)], Target::AtMost(2.0)));
    }
    Ok(())
}

fn medians(
    installations: &[Installation; 2],
    path: &str,
    calls: u32,
    check: impl Fn(usize, &Value) -> Result<()>,
) -> Result<[f64; 2]> {
    in_turns(calls, |side| installations[side].api.send(Method::GET, path, None), check)
}

/// Medians in milliseconds. The two sides take turns, so that whatever else the machine does meets both.
pub fn in_turns<T>(
    calls: u32,
    ask: impl Fn(usize) -> Result<T>,
    check: impl Fn(usize, &T) -> Result<()>,
) -> Result<[f64; 2]> {
    let mut took = [Vec::new(), Vec::new()];
    for _ in 0..calls {
        for (side, took) in took.iter_mut().enumerate() {
            let started = Instant::now();
            let answer = ask(side)?;
            took.push(started.elapsed().as_secs_f64() * 1e3);
            check(side, &answer)?;
        }
    }
    Ok(took.map(|took| quantile(took, 0.5)))
}
